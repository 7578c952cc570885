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
    "Random effects, as in a mixed model, are not offered. Give the grouping column as `groups` to "
    "allow for rows that belong together, and also in `include` for an effect of each group."
)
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


def check_model_is_offered(functions: Collection[str], right_side: str) -> None:
    """Refuse a formula for another kind of model. In `right_side`, names are stand-ins like _0_."""
    for function in functions:
        if advice := _MODELS.get(function.rpartition("::")[2]):
            raise InputError("The formula has {}(). {}", function, advice)
    if re.search(r"\(\s*[^()|]*\|[^()]*\)", re.sub(r"_\d+_\s*\([^()]*\)", "", right_side)):
        raise InputError("The formula has a term such as (1 | group). {}", _MIXED)


def unknown_function(name: str, known: Collection[str]) -> str:
    """Say, as a clause, what to write in place of a function that formulas lack."""
    advice = _INSTEAD.get(name)
    if advice is None and (near := difflib.get_close_matches(name.lower(), known, 1, cutoff=0.7)):
        advice = f"the nearest is {near[0]}()"
    return f"there is no function {name}(); " + (
        advice or "add its values to the table as a column"
    )
