"""What is said and drawn of the models near the best, and of their average."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from bestsubset.errors import Message
from bestsubset.report import canvas, models
from bestsubset.report.candidate_set import headline
from bestsubset.report.canvas import MOST_NAMES
from bestsubset.report.document import Column, Document, Paragraph, Section, table_of
from bestsubset.report.models import LABELS, listed_columns
from bestsubset.report.plain import counted, number
from bestsubset.report.proofs import models_searched, what_is_fixed
from bestsubset.report.selection import describe_best_subset
from bestsubset.report.terms import estimates, membership, shares

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from bestsubset.results.average import Average
    from bestsubset.results.near_best import NearBestResult

_MODELS_IN_BRIEF, _MODELS_SHOWN, _MODELS_DRAWN = 10, 20, 60
_IN_THE_BEST = "in the best model", "not in it"
_CAVEATS = [
    "A term's importance is the weight of the listed models that have it. It is no probability "
    "that the term has an effect, and correlated terms share it.",
    "The standard errors include the spread between the listed models, but not the choice of that "
    "list from these rows, so tests and intervals made from them are too optimistic.",
]


def describe_near_best(result: NearBestResult) -> Document:
    base = describe_best_subset(result)
    brief = base.shown(full=False)
    completeness = Section("The list", [_completeness(result)])
    averages, notes, caveats = [], [], []
    if result.has_weights:
        average = result.average()
        averages, notes, caveats = _tables(average), _notes(average), _CAVEATS
    # The list of models takes the place of the sizes near the best.
    chosen, coefficients, *_, rest = brief.evidence
    short_list = _model_list(result, _MODELS_IN_BRIEF)
    return replace(
        base,
        evidence=[*base.evidence, _model_list(result, _MODELS_SHOWN), *averages],
        answer=[*base.answer, completeness],
        notes=[*base.notes, *notes],
        caveats=[*base.caveats, *caveats],
        brief=replace(
            brief,
            evidence=[chosen, coefficients, short_list, completeness, *averages, rest],
            notes=[*brief.notes, *notes],
        ),
    )


def _model_list(result: NearBestResult, most: int) -> Section:
    name, shown = str(result.criterion), result.top[:most]
    earlier = [None, *[result.best] * (len(shown) - 1)]
    table = table_of(
        Column("place", [str(place + 1) for place in range(len(shown))]),
        Column("size", [str(fit.size) for fit in shown]),
        models.figure_column(name, [getattr(fit, name) for fit in shown]),
        Column("delta", [f"{fit.delta:.{2 if result.has_weights else 4}f}" for fit in shown]),
        Column("weight", ["" if fit.weight is None else f"{fit.weight:.3f}" for fit in shown]),
        models.term_column(shown, earlier, result.candidates.included),
        chosen=0,
    )
    more = []
    if hidden := len(result.top) - len(shown):
        rest = Message("{}: `to_frame()|--output` has them all.", counted(hidden, "more model"))
        more.append(Paragraph(rest, tone="quiet"))
    return Section("The models near the best", [table, *more])


def _completeness(result: NearBestResult) -> Paragraph:
    label, count = LABELS[str(result.criterion)], counted(len(result.top), "model")
    text = f"{count} within {result.within:g} of the best {label}"
    if result.complete:
        text += f". No other {models_searched(result)} is as near{what_is_fixed(result)}."
        return Paragraph(text, lead="Proved complete:", tone="good")
    text += ", found before the search was cut short."
    if result.complete_within:
        text += f" None is missing within {number(result.complete_within, 3)}."
    remedy = Message(" A lower `within` or `max_size`, or a longer `time_limit`, would help.")
    return Paragraph(text + remedy, lead="The list may be incomplete:", tone="warning")


def describe_average(average: Average) -> Document:
    listed = listed_columns(average.coefficients, average.candidates)[0]
    rows = average.intervals().loc[listed].rename_axis("name").reset_index().to_dict("records")
    ratios = models.ratio_section(rows, average.candidates.loss, "95% low", "95% high")
    narrow = Paragraph(
        "These limits ignore the choice of the list, so are too narrow.", tone="quiet"
    )
    evidence = [*_tables(average), *(replace(each, parts=[*each.parts, narrow]) for each in ratios)]
    if not average.complete:
        warning = Paragraph("The search was cut short.", "The list may be incomplete.", "warning")
        evidence.append(Section("The list", [warning]))
    return Document(
        f"Model average for {headline(average.candidates)}",
        evidence=evidence,
        notes=[*average.candidates.notes, *_notes(average)],
        caveats=_CAVEATS,
    )


def _tables(average: Average) -> list[Section]:
    importance = table_of(
        Column("term", list(average.importance), words=True),
        Column("importance", [f"{share:.3f}" for share in average.importance.values()]),
    )
    figures = {
        "average": average.coefficients,
        "std error": average.std_errors,
        "conditional": average.conditional,
        "its std error": average.conditional_std_errors,
    }
    columns, unlisted = listed_columns(average.coefficients, average.candidates)
    coefficients = table_of(
        Column("column", columns, words=True),
        *(Column(name, [number(each[c], 5) for c in columns]) for name, each in figures.items()),
    )
    meaning = Paragraph(
        f"{LABELS[average.criterion]} weights, over the {counted(len(average.models), 'model')} "
        "listed and no others. The average counts a column as 0 where it is absent; the "
        "conditional one is over the models that have it.",
        lead="Averaged:",
    )
    return [
        Section("The importance of each term", [importance]),
        Section("The averaged coefficients", [coefficients, *unlisted, meaning]),
    ]


def _notes(average: Average) -> list[str]:
    notes = []
    if average.candidates.dependence.clusters is not None:
        notes.append("Each model's standard errors are clustered.")
    elif average.candidates.dependence.is_survey:
        notes.append("Each model's standard errors allow for the survey weights.")
    if parts := average.models[0].scale.parts():
        named = [f"the {name} ({value:.4g})" for name, value in parts.items()]
        notes.append(f"The weights of the models allow for {' and '.join(named)}.")
    if aliased := average.count_with("not_identifiable"):
        notes.append(
            f"Columns are aliased in {counted(aliased, 'listed model')}. The later ones count as "
            "absent there, so the averaged coefficients depend on the order of the columns."
        )
    if separated := average.count_with("separated"):
        notes.append(
            f"There is separation in {counted(separated, 'listed model')}, for which Firth's "
            "estimates are averaged."
        )
    return notes


def plot_importance(average: Average, ax: Axes) -> None:
    shares(ax, average.importance, average.models[0].terms, _IN_THE_BEST)
    part = canvas.part_of(MOST_NAMES, len(average.importance))
    axis = (
        f"sum of {LABELS[average.criterion]} weights over {counted(len(average.models), 'model')}"
    )
    canvas.label(ax, f"Importance of each term{part}", axis, legend=True)


def plot_coefficients(average: Average, ax: Axes, level: float) -> None:
    """Draw the columns of the most important terms first."""
    terms = filter(average.candidates.is_listed, average.importance)
    names = [name for term in terms for name in average.candidates.coding.recipe(term).columns]
    table = average.intervals(level).loc[names]
    table["chosen"] = table.index.isin(list(average.models[0].coefficients))
    title = f"Averages, with unconditional {100 * level:.10g}% limits"
    estimates(ax, table, average.candidates.loss, title, _IN_THE_BEST)


def plot_models(result: NearBestResult, ax: Axes) -> None:
    """Draw one column for each model, as wide as its weight."""
    fits = result.top[:_MODELS_DRAWN]
    terms = list(dict.fromkeys(term for fit in fits for term in fit.terms))[:MOST_NAMES]
    edges = np.cumsum([0, *(1.0 if fit.weight is None else fit.weight for fit in fits)])
    membership(ax, terms, [fit.terms for fit in fits], 0, edges)
    part = canvas.part_of(len(fits), len(result.top))
    axis = "cumulative weight" if result.has_weights else "models, in order"
    canvas.label(ax, f"Terms in the nearest models{part}", f"{axis}; the best is orange")
