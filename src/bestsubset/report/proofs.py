"""What is proved of a selection, in words."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import groupby
from typing import TYPE_CHECKING

from bestsubset.errors import Message
from bestsubset.report import models
from bestsubset.report.document import Paragraph
from bestsubset.report.models import LABELS
from bestsubset.report.plain import counted, is_finite, listed, number

if TYPE_CHECKING:
    from bestsubset.results import Result


SHORT_BY_ROUNDING = (
    "The search finished, but double precision cannot show that no model is better by more than "
    "0.01 of the criterion. With very many cases, that happens where two models fit equally well: "
    "leave out terms that repeat or nearly repeat others."
)
_WHY_UNPROVED = {
    "gap_limit": "The search stopped at the gap that was asked for",
    "time_limit": "This is the best model found within the time limit",
    "interrupted": "This is the best model found before the search was interrupted",
    "box_optimal": "This is the best model of its size with coefficients in a limited range",
    "heuristic": "This is the best model found",
}


def is_by_criterion(result: Result) -> bool:
    return result.chosen_by in ("criterion", "path")


def verdict(result: Result) -> Paragraph:
    """Say in a sentence how sure the choice is and, if it is unproved, what to do next."""
    best = result.best
    if best.status == "optimal":
        return Paragraph(_claim(result), lead="Proved optimal:", tone="good")
    text = _WHY_UNPROVED[best.status]
    if result.proved_radius is not None:
        text += f"; a better one would have to {_far_change(result)}{_conditions(result)}."
    elif result.proved_up_to and result.proved_up_to >= best.size:
        text += f"; a better one would need more than {counted(result.proved_up_to, 'term')}"
        text += f"{_conditions(result)}."
    else:
        text += "; a better one may exist."
    if result.advice and best.status not in ("interrupted", "gap_limit"):
        text += " " + _next_step(result, result.advice)
    return Paragraph(text, lead="Not proved.", tone="warning")


def _next_step(result: Result, advice: str) -> str:
    """Pick the one thing to do about an unproved model, where the built-in search found it."""
    has_auto_ridge = result.options.get("ridge") == "auto"
    if result.solver != "bnb" or has_auto_ridge or SHORT_BY_ROUNDING in advice:
        return advice
    if result.status == "time_limit":
        return Message("A longer `time_limit` searches further.")
    if "time_limit" not in result.options:
        return Message("A proof looked out of reach; give `time_limit` to search for longer.")
    return advice


def proof_in_full(result: Result) -> list[Paragraph]:
    best, path = result.best, result.path
    if best.status == "optimal":
        claim = Paragraph(_claim(result), lead="Proved optimal:", tone="good")
    else:
        text = f"{_WHY_UNPROVED[best.status]} ({best.status}).{_what_is_known(result)}"
        claim = Paragraph(text, lead="Not proved.", tone="warning")
    solver = str(result.solver)
    solver += f" ({'built in' if solver == 'bnb' else result.formulation or 'presolve only'})"
    run = f"Solver {solver}, {result.seconds:.2f} s."
    if len(path) < 2:
        sizes = Paragraph(run)
    elif unproved := [model.size for model in path if model.status != "optimal"]:
        harmless = " That does not affect the choice." if best.status == "optimal" else ""
        text = f"{_ranges(unproved)}. The table shows the best models found there.{harmless} {run}"
        sizes = Paragraph(text, lead="Unproved sizes:", tone="warning")
    else:
        held = _among_kept(result) + models.what_is_held(result.candidates)
        sizes = Paragraph(f"The best model of each size shown is proved{held}. {run}")
    return [claim, sizes, *([Paragraph(result.advice)] if result.advice else [])]


def models_searched(result: Result) -> str:
    """Name the models among which a criterion chose."""
    words = "permitted model"
    if result.cap is not None:
        words += f" up to size {result.cap}"
    if (size := result.options.get("size")) is not None:
        words += f" of size {size}"
    if result.most_coefficients is not None:
        words += f" with up to {result.most_coefficients:,} coefficients"
    if result.kept:
        words += f" that has {listed(result.kept)}"
    return words + _without_ruled_out(result)


def what_is_fixed(result: Result) -> str:
    """Say, at the end of a claim, what it holds fixed."""
    table = " on the filled table" if result.candidates.is_filled else ""
    held = table + models.what_is_held(result.candidates)
    if count := result.refitted_rivals:
        return f"{held}, except {counted(count, 'model')} that a full refit shows to be worse"
    return held


def _among_kept(result: Result) -> str:
    kept = f" that have {listed(result.kept)}" if result.kept else ""
    which = kept + _without_ruled_out(result)
    return f" among models{which}" if which else ""


def _without_ruled_out(result: Result) -> str:
    terms = result.candidates.ruled_out
    return f" without {listed(terms)}" if terms else ""


def _conditions(result: Result) -> str:
    """As `what_is_fixed`, for a claim that does not name the `models_searched`."""
    return _among_kept(result) + what_is_fixed(result)


def _claim(result: Result) -> str:
    objective, criterion = LABELS[result.objective], result.criterion or ""
    if result.chosen_by == "criterion":
        better = "higher" if criterion == "adj_r2" else "lower"
        figure = LABELS[criterion] + what_is_fixed(result)
        return f"no {models_searched(result)} has a {better} {figure}."
    narrow = " and no more coefficients" if result.contenders else ""
    claim = f"no permitted model of this size{narrow} has a lower {objective}"
    if result.objective not in models.fit_figures(result.candidates):
        claim += f" than {number(result.best.objective, 7)}"
    if criterion and result.options.get("ridge") == "auto":
        claim += " under this ridge"
    claim += _conditions(result)
    if not criterion:
        return f"{claim}."
    return f"{claim}. The size was chosen by {LABELS[criterion]}."


def _far_change(result: Result) -> str:
    """Say how far from the chosen model's predictions the lesser proof reaches."""
    assert result.proved_radius is not None
    fitted = "odds" if result.candidates.coding.loss.outcome == "classes" else "mean count"
    factor = math.exp(result.proved_radius)
    return f"change some row's fitted {fitted} by a factor of more than {factor:.0f}"


def _what_is_known(result: Result) -> str:
    known = ""
    if result.box is not None:
        known += (
            f" In that range, the standard deviation of each term's contribution is at most "
            f"{result.box:g} times the response's."
        )
    if result.proved_radius is not None:
        known += f" A better model would have to {_far_change(result)}{_conditions(result)}."
    if result.proved_up_to:
        known += (
            f" No model of up to {counted(result.proved_up_to, 'term')} is better"
            f"{_conditions(result)}; larger ones were not all ruled out."
        )
    return known + _bound_in_words(result)


def _bound_in_words(result: Result) -> str:
    best, by_criterion = result.best, is_by_criterion(result)
    # With more columns than rows, all that is known may be that the RSS is not negative.
    useless = 10 * result.candidates.data.rows if by_criterion else 1 - 1e-4
    if not is_finite(best.bound) or (best.gap or 0) > useless:
        return ""
    name = result.criterion if by_criterion and result.criterion else result.objective
    side = "above" if name == "adj_r2" else "below"
    scope = {"criterion": "", "path": " on the path"}.get(result.chosen_by, " of this size")
    if result.contenders and not by_criterion:
        scope += " and no more coefficients"
    return (
        f" No model{scope} has {LABELS[name]} {side} {number(best.bound, 7)}"
        f"{_conditions(result)}: the gap is {models.gap_of(best, by_criterion)}."
    )


def _ranges(sizes: Sequence[int]) -> str:
    """Write ascending sizes as ranges, such as "3, 5 to 9"."""
    runs = [list(run) for _, run in groupby(sizes, key=lambda size: size - sizes.index(size))]
    return ", ".join(f"{run[0]} to {run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
