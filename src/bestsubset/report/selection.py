"""What is said of a selection, by any method: which model, and how good it is."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Literal

from bestsubset.criteria.definitions import figure_of
from bestsubset.errors import Message
from bestsubset.losses import LOSSES
from bestsubset.report import brief, models, proofs
from bestsubset.report.candidate_set import headline
from bestsubset.report.document import Column, Document, Paragraph, Section, Table, table_of
from bestsubset.report.models import LABELS
from bestsubset.report.plain import aligned, is_finite, listed, number, percent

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
        _document(result, [*sizes, *runners_up], proofs.proof_in_full(result)),
        brief=_brief(result, [*nearby, *runners_up], [proofs.verdict(result)]),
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
        *_figure_columns(result, top, proofs.is_by_criterion(result)),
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
        units = [
            in_criterion_units or (m is result.best and proofs.is_by_criterion(result))
            for m in fits
        ]
        columns.append(Column("gap", list(map(models.gap_of, fits, units))))
        columns.append(Column("status", [model.status for model in fits]))
    return columns


def shown_criterion(result: Result, otherwise: str = "bic") -> str:
    """Return the criterion that chose, if it is a figure of each model."""
    if result.criterion in (None, "cv", "p"):
        return figure_of(otherwise, result.best.divisor)
    return str(result.criterion)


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
