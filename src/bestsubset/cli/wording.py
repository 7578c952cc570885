"""Messages name Python's keywords. The command's users need its flags."""

import re

_KEYWORDS = (
    "alpha_enter|alpha_remove|at_least|at_most|beta_type|inner_cv|keep_codes|max_correlation|max_dropped"
    "|max_size|min_size|nbest|one_se|sample_size|skip_rows|solver_options"
    "|split_factors|time_limit|warm_start"
)
_CHOICES = "criterion|formulation|hierarchy|loss|solver"
_SUBCOMMANDS = {"all_subsets": "all-subsets", "bestsubset.infer": "bestsubset infer"}
_MENTION = re.compile(
    r"""(?<!\w)(?:'[^']*'|"[^"]*")"""  # the user's own text, which stays as it is
    rf"|(?<![\w/.-])(?:(?P<name>{_KEYWORDS}|{_CHOICES})='?(?P<value>\w+)'?"
    rf"|(?P<word>{_KEYWORDS}|{'|'.join(_SUBCOMMANDS)})(?![./-]?\w))"
)


def in_flags(message: str) -> str:
    return _MENTION.sub(_reworded, message)


def _reworded(mention: re.Match[str]) -> str:
    name = mention["name"] or mention["word"]
    if name is None:
        return mention[0]
    if name in _SUBCOMMANDS:
        return _SUBCOMMANDS[name]
    return f"--{name.replace('_', '-')} {mention['value'] or ''}".strip()
