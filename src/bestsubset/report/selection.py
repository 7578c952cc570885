"""What is said of a selection, by any method: which model, how good, and is it proved."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from typing import TYPE_CHECKING, Literal

from bestsubset.criteria.definitions import figure_of
from bestsubset.errors import Message
from bestsubset.losses import LOSSES
from bestsubset.report import brief, models
from bestsubset.report.candidate_set import headline
from bestsubset.report.document import Column, Document, Paragraph, Section, Table, table_of
from bestsubset.report.models import LABELS
from bestsubset.report.plain import aligned, counted, is_finite, listed, number, percent

if TYPE_CHECKING:
    from bestsubset.results import Fit, Result
    from bestsubset.results.records import StepRecord, Validation

_PROOF = (
    "A proof says that no permitted model does better on these rows, by this measure. It does not "
    "show that the model is true, or that its terms cause the response."
)
_CAVEATS = [
    Message(
        "The terms were chosen because they fit these rows, so the fit and the calibration shown "
        "are optimistic, and the coefficients tend to lie too far from 0. "
        "`bootstrap()|--bootstrap` corrects the scores, and gives the coefficients' percentiles."
    ),
    Message(
        "Ordinary p-values and intervals are not valid after selection, so none is shown. "
        "`bestsubset.infer|bestsubset infer` selects on some rows and tests on the others."
    ),
    Message(
        "Other subsets may fit nearly as well, above all where terms are correlated. `within` "
        "lists them, and `bestsubset.stability|bestsubset stability` shows how often "
        "each term is selected."
    ),
]
_WHY_UNPROVED = {
    "gap_limit": "The search stopped at the gap that was asked for",
    "time_limit": "This is the best model found within the time limit",
    "interrupted": "This is the best model found before the search was interrupted",
    "box_optimal": "This is the best model of its size with coefficients in a limited range",
    "heuristic": "This is the best model found",
}
_HEURISTIC = Paragraph(
    "This is a heuristic: another subset of the same size may fit better.",
    lead="Not proved.",
    tone="warning",
)
_TUNED: tuple[Literal["penalty", "relaxation", "ridge"], ...] = ("penalty", "relaxation", "ridge")


def describe_best_subset(result: Result) -> Document:
    sizes, runners_up = [], []
    if len(result.path) > 1:
        sizes.append(Section("The best model of each size", [_path_table(result)]))
    if len(top := result.best.top or ()) > 1:
        runners_up.append(Section("The runners-up", [_top_table(result, top)]))
    nearby = sizes
    if sizes and "nbest" not in result.options:
        table = brief.nearby_sizes(result, shown_criterion(result))
        nearby = [Section("The sizes near the best", [table])]
    return replace(
        _document(result, [*sizes, *runners_up], _proof(result)),
        brief=_brief(result, [*nearby, *runners_up], [_verdict(result)]),
    )


def _title(result: Result) -> str:
    return f"{result.method.capitalize()} for {headline(result.candidates)}"


def _choice(result: Result) -> Paragraph:
    best, criterion = result.best, result.criterion
    word = "Best" if result.kind == "selection" else "Chosen"
    how = f"by {LABELS[criterion]}" if criterion else f"model of size {best.size}"
    if result.options.get("ridge") == "auto":
        how += f", with ridge {number(result.details['validation']['chosen']['ridge'])}"
    terms = f"{models.terms_of(best.terms, result.candidates.included)} ({models.size_of(best)})"
    return Paragraph(terms, lead=f"{word} {how}:", breaks=rf"{models.AFTER_COMMAS}| (?=\(\d)")


def _document(
    result: Result, evidence: Sequence[Section], remarks: Sequence[Paragraph]
) -> Document:
    """Say everything about a method's choice of one model."""
    best = result.best
    parts = [
        _choice(result),
        *models.equation(best),
        models.figures(best, [shown_criterion(result)]),
        *remarks,
    ]
    return Document(
        _title(result),
        evidence=[
            *evidence,
            *_validation_sections(result.details.get("validation")),
            *models.beyond_the_equation(best, result.candidates.forced_columns),
        ],
        answer=[Section("The chosen model", parts)],
        notes=list(dict.fromkeys([*result.candidates.notes, *result.notes])),
        coefficients=[models.coefficient_section(best, result.candidates.forced_columns)],
        caveats=[_PROOF, *_CAVEATS] if result.kind == "selection" else _CAVEATS,
    )


def _brief(result: Result, evidence: Sequence[Section], remarks: Sequence[Paragraph]) -> Document:
    """Say on one screen which model was chosen, how sure that is, and what came close."""
    best = result.best
    notes = brief.main_notes(result.candidates.notes, result.notes)
    hidden = len({*result.candidates.notes, *result.notes}) - len(notes)
    fit = models.figures(best, [shown_criterion(result)])
    return Document(
        _title(result),
        evidence=[
            Section("The chosen model", [_choice(result), *remarks]),
            Section("Its coefficients", [*brief.coefficients(best), fit]),
            *evidence,
            *_validation_sections(result.details.get("validation"), whole=False),
            Section("The rest", [brief.where_the_rest_is(hidden)]),
        ],
        notes=notes,
    )


def _path_table(result: Result) -> Table:
    """Tabulate each size's best model, its runners-up, and the chosen model if it differs."""
    best, forced = result.best, result.candidates.included
    firsts = {fit.size: fit for fit in result.path}
    previous = dict(zip(firsts, [None, *result.path], strict=False))
    fits = [fit for fit in result.listed_models() if fit.size in firsts]
    leads = [fit.terms == firsts[fit.size].terms for fit in fits]
    earlier = [(previous if lead else firsts)[f.size] for f, lead in zip(fits, leads, strict=True)]
    sizes = [str(fit.size) if lead else "" for fit, lead in zip(fits, leads, strict=True)]
    chosen = next((row for row, model in enumerate(fits) if model.terms == best.terms), None)
    if chosen is not None and not leads[chosen]:
        fits[chosen] = best  # what matters about it is the criterion's proof
    return table_of(
        Column("size", sizes),
        *_figure_columns(result, fits, in_criterion_units=False),
        models.term_column(fits, earlier, forced),
        chosen=chosen,
    )


def _top_table(result: Result, top: Sequence[Fit]) -> Table:
    return table_of(
        Column("place", [str(place + 1) for place in range(len(top))]),
        Column("size", [str(model.size) for model in top]),
        *_figure_columns(result, top, _by_criterion(result)),
        models.term_column(top, [None, *[top[0]] * (len(top) - 1)], result.candidates.included),
        chosen=0,
    )


def _figure_columns(
    result: Result, fits: Sequence[Fit], in_criterion_units: bool
) -> list[Column | None]:
    columns = [models.count_column(fits)]
    plain = models.fit_figures(result.candidates)
    if result.objective not in plain:
        values = aligned((model.objective for model in fits), 7)
        columns.append(Column(LABELS[result.objective], values))
    unproved = any(map(models.is_open, fits))
    roomy = not unproved and result.objective == "rss"
    extra = ["adj_r2", "cp"] if roomy else []
    names = [*plain, *extra, *result.candidates.parameters, shown_criterion(result)]
    for name in dict.fromkeys(names):
        columns.append(models.figure_column(name, [getattr(model, name) for model in fits]))
    if unproved:
        units = [in_criterion_units or (m is result.best and _by_criterion(result)) for m in fits]
        columns.append(Column("gap", list(map(models.gap_of, fits, units))))
        columns.append(Column("status", [model.status for model in fits]))
    return columns


def shown_criterion(result: Result, otherwise: str = "bic") -> str:
    """Return the criterion that chose, if it is a figure of each model."""
    if result.criterion in (None, "cv", "p"):
        return figure_of(otherwise, result.best.divisor)
    return str(result.criterion)


def _by_criterion(result: Result) -> bool:
    return result.chosen_by in ("criterion", "path")


def _verdict(result: Result) -> Paragraph:
    """Say in a sentence how sure the choice is and, if it is unproved, what to do next."""
    best = result.best
    if best.status == "optimal":
        return Paragraph(_claim(result), lead="Proved optimal:", tone="good")
    text = _WHY_UNPROVED[best.status]
    if result.proved_radius is not None:
        text += f"; a better one would have to {_far_change(result)}{what_is_fixed(result)}."
    elif result.proved_up_to and result.proved_up_to >= best.size:
        text += f"; a better one would need more than {counted(result.proved_up_to, 'term')}"
        text += f"{what_is_fixed(result)}."
    else:
        text += "; a better one may exist."
    if result.advice and best.status not in ("interrupted", "gap_limit"):
        text += " " + _next_step(result, result.advice)
    return Paragraph(text, lead="Not proved.", tone="warning")


def _next_step(result: Result, advice: str) -> str:
    """Pick the one thing to do about an unproved model, where the built-in search found it."""
    if result.solver != "bnb" or result.options.get("ridge") == "auto":
        return advice
    if result.status == "time_limit":
        return Message("A longer `time_limit` searches further.")
    if "time_limit" not in result.options:
        return Message("A proof looked out of reach; give `time_limit` to search for longer.")
    return advice


def _proof(result: Result) -> list[Paragraph]:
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
        held = models.what_is_held(result.candidates)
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
    return words


def what_is_fixed(result: Result) -> str:
    """Say, at the end of a claim, what it holds fixed."""
    table = " on the filled table" if result.candidates.is_filled else ""
    held = table + models.what_is_held(result.candidates)
    if count := result.refitted_rivals:
        return f"{held}, except {counted(count, 'model')} that a full refit shows to be worse"
    return held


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
    claim += what_is_fixed(result)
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
        known += f" A better model would have to {_far_change(result)}{what_is_fixed(result)}."
    if result.proved_up_to:
        known += (
            f" No model of up to {counted(result.proved_up_to, 'term')} is better"
            f"{what_is_fixed(result)}; larger ones were not all ruled out."
        )
    return known + _bound_in_words(result)


def _bound_in_words(result: Result) -> str:
    best, by_criterion = result.best, _by_criterion(result)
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
        f"{what_is_fixed(result)}: the gap is {models.gap_of(best, by_criterion)}."
    )


def _ranges(sizes: Sequence[int]) -> str:
    """Write ascending sizes as ranges, such as "3, 5 to 9"."""
    runs = [list(run) for _, run in groupby(sizes, key=lambda size: size - sizes.index(size))]
    return ", ".join(f"{run[0]} to {run[-1]}" if run[1:] else str(run[0]) for run in runs)


def describe_stepwise(result: Result) -> Document:
    steps, criterion = result.details["steps"], result.criterion or ""
    table = table_of(
        Column("step", [str(step["step"]) for step in steps]),
        Column("size", [str(step["size"]) for step in steps]),
        models.figure_column(result.objective, [step["deviance"] for step in steps]),
        Column(LABELS.get(criterion, ""), [models.figure(criterion, s["value"]) for s in steps]),
        Column("F", [number(step["f"], 4) for step in steps]),
        Column("χ²", [number(step.get("chi2"), 4) for step in steps]),
        Column("df", [number(step["df"]) for step in steps]),
        Column("nominal p", [models.p_value(step["p"]) for step in steps]),
        Column("change", [_change(step) for step in steps], words=True),
    )
    last_steps = Section("The last steps", [brief.around_the_choice(table)])
    return replace(
        _document(result, [Section("The steps", [table])], [_HEURISTIC]),
        brief=_brief(result, [last_steps], [_HEURISTIC]),
    )


def _change(step: StepRecord) -> str:
    return "start" if step["action"] == "start" else f"{step['action']} {listed(step['terms'], 6)}"


def describe_lasso(result: Result) -> Document:
    tuning = number(result.details["penalty"], 4)
    if result.options.get("relaxed"):
        tuning += f", relaxation {number(result.details['relaxation'], 3)}"
    name, value = LABELS[result.objective], number(result.best.objective, 7)
    remark = Paragraph(f"{tuning}. The {name} of the shrunken coefficients is {value}.", "Penalty:")
    return replace(_document(result, [], [remark]), brief=_brief(result, [], [remark]))


def error_name(validation: Validation) -> str:
    loss = validation["loss"]
    return f"mean {loss} error" if loss in LOSSES else "mean deviance"


def _validation_sections(validation: Validation | None, whole: bool = True) -> list[Section]:
    """Tabulate one point for each size: the chosen point, or else that size's best."""
    if validation is None:
        return []
    chosen = validation["chosen"]
    scored = [point for point in validation["curve"] if is_finite(point["error"])]
    by_size = {point["size"]: point for point in sorted(scored, key=lambda p: -p["error"])}
    by_size[chosen["size"]] = chosen
    points = [by_size[size] for size in sorted(by_size)]
    tuned = [
        Column(name, [number(point[name], 4) for point in points])
        for name in _TUNED
        if len({point.get(name) for point in validation["curve"]}) > 1
    ]
    table = table_of(
        Column("size", [str(point["size"]) for point in points]),
        *tuned,
        Column(error_name(validation), aligned(point["error"] for point in points)),
        Column("std error", aligned((point["std_error"] for point in points), 3)),
        chosen=points.index(chosen),
    )
    table = table if whole else brief.around_the_choice(table)
    return [Section("Validation", [table, _summary(validation)])]


def _summary(validation: Validation) -> Paragraph:
    rule = "the lowest error"
    if validation["rule"] == "one_se":
        rule = "the simplest model within one standard error of the lowest"
    if validation["rule"] == "median":
        rule = "in the middle of those with low errors, or the smallest if none is clearly better"
    text = f"{validation['scheme']}; the choice is {rule}."
    if (proved := validation["share_proved"]) is not None and proved < 1:
        text += f" Only {percent(proved)} of the folds' models were proved."
    return Paragraph(text, lead="Validation:")
