"""What to say of formulas that other packages take, and that stand for models not offered here."""

import difflib
import re
from collections.abc import Collection

from bestsubset.errors import InputError, Message

_SMOOTH = (
    "Penalised smooths, as in a GAM, are not offered. For a curve, write a spline with a fixed "
    "number of columns, such as ns(x, df=4); offer x too, and the criterion chooses between them."
)
_COMPETING = "Competing risks are not offered. For one cause, write Surv(time, status == 1)."
_TIME_VARYING = "Effects that change over time are not offered. A factor can go in strata()."
_MIXED = Message(
    "For a random intercept, write (1 | g). Otherwise give the grouping column as `groups`, to "
    "allow for rows that belong together, and also in `include` for an effect of each group."
)
SECOND_GROUPING = (
    "A second grouping, nested or crossed, is not offered: a model has one random intercept. Keep "
    "it for the grouping with the most levels, and make the other a term."
)
_BAR_TERM = re.compile(r"(?:^|\+)\s*\(((?:[^()|]|\([^()]*\))*)\|+([^()]*)\)\s*(?=$|[-+])")
_CLUSTER = Message("For rows that belong together, give their column as `groups`.")
_MODELS = {
    **dict.fromkeys(["s", "te", "ti", "t2", "lo", "pb", "pspline"], _SMOOTH),
    "Hist": _COMPETING,
    **dict.fromkeys(["Error", "frailty"], _MIXED),
    "tt": _TIME_VARYING,
    "cluster": _CLUSTER,
}
_INSTEAD = {
    "rcs": "write ns(x, df=4) for a restricted cubic spline",
    "cr": "write ns(x, df=4) for a natural cubic spline",
    "ln": "write log()",
    "pmin": "write minimum()",
    "pmax": "write maximum()",
    "ifelse": "write a comparison, such as I(x > 3), or a product with one",
    "as.numeric": "write I(1 * x) for a logical as a number",
    "interaction": "write a:b",
    "ordered": "write factor()",
    "relevel": Message("`reference` sets a factor's reference level"),
}


def check_model_is_offered(functions: Collection[str]) -> None:
    """Refuse a formula for another kind of model."""
    for function in functions:
        if advice := _MODELS.get(function.rpartition("::")[2]):
            raise InputError("The formula has {}(). {}", function, advice)


def split_random_intercept(right_side: str) -> tuple[str, str | None]:
    """The other terms, and the g of (1 | g) if there is one. Names are stand-ins like _0_."""
    found, rest = _BAR_TERM.findall(right_side), _BAR_TERM.sub("", right_side)
    if re.search(r"\(\s*[^()|]*\|[^()]*\)", re.sub(r"_\d+_\s*\([^()]*\)", "", rest)):
        raise InputError(
            "Write a random intercept as a term of its own, + (1 | g), where g is one column."
        )
    if not found:
        return right_side, None
    if any(effects.strip() != "1" for effects, _ in found):
        raise InputError(
            "Random slopes, as in (x | g), are not offered. Write (1 | g) for a random intercept. "
            "For a fixed slope in each group, add x:g."
        )
    if len(found) > 1 or not re.fullmatch(r"_\d+_", group := found[0][1].strip()):
        raise InputError("The formula has more than (1 | g) for one column g. {}", SECOND_GROUPING)
    return rest if rest.strip() else "1", group


def unknown_function(name: str, known: Collection[str]) -> str:
    """Say, as a clause, what to write in place of a function that formulas lack."""
    advice = _INSTEAD.get(name)
    if advice is None and (near := difflib.get_close_matches(name.lower(), known, 1, cutoff=0.7)):
        advice = f"the nearest is {near[0]}()"
    return f"there is no function {name}(); " + (
        advice or "add its values to the table as a column"
    )
