"""What is said and drawn of a selection that was repeated on bootstrap samples."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from bestsubset.errors import Message
from bestsubset.report import canvas, terms
from bestsubset.report.canvas import ACCENT, GREY, MAIN, MOST_NAMES
from bestsubset.report.document import Column, Document, Paragraph, Section, Table, table_of
from bestsubset.report.models import AFTER_COMMAS, ratio_section, terms_of
from bestsubset.report.plain import counted, fixed, is_finite, number, percent

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

    from bestsubset.results.bootstrap import Bootstrap

_MEASURES = {
    "r2": "R²",
    "rmse": "root mean squared error",
    "mae": "mean absolute error",
    "deviance": "deviance",
    "auc": "AUC",
    "concordance": "concordance",
    "brier": "Brier score",
    "calibration_slope": "calibration slope",
}
_IN_OWN_UNITS = ("rmse", "mae", "deviance")
_OFTEN, _MOST_OTHERS = 0.2, 10  # of the terms left out, those that one screen lists
_OVERFITTED = 0.9  # a calibration slope
_CAVEATS = [
    "The percentiles show how much the whole procedure varies. They are not exact confidence "
    "limits, and a coefficient is 0 in each resample that leaves its term out.",
    "An inclusion share is not a p-value. Resampling repeats rows, so a term with no effect is "
    "selected more often than it would be in new samples; correlated terms share their inclusion.",
    "The corrected figures are for new rows from the same source as these.",
]


def describe_bootstrap(study: Bootstrap) -> Document:
    result = study.selection
    listed = _in_order(study)
    main = _main_rows(listed)
    whole = Document(
        f"Bootstrap of {result.method} for {result.candidates.response}: "
        + counted(study.resamples, "resample"),
        evidence=_coefficient_sections(study, listed),
        answer=[Section("The model, and how well it predicts", _performance(study))],
        notes=list(dict.fromkeys([*result.candidates.notes, *result.notes, *study.notes])),
        caveats=_CAVEATS,
    )
    evidence = _coefficient_sections(study, main)
    if hidden := listed["term"].nunique() - main["term"].nunique():
        text = "`to_text(full=True)|--full` also lists {} that fewer resamples select."
        rest = Paragraph(Message(text, counted(hidden, "term")), tone="quiet")
        evidence[0] = replace(evidence[0], parts=[*evidence[0].parts, rest])
    return replace(whole, brief=replace(whole, evidence=evidence, notes=study.notes))


def _in_order(study: Bootstrap) -> pd.DataFrame:
    """The model's columns, and then those of any resample's, the commonest first."""
    table = study.coefficients
    chosen = table["term"].isna() | table["term"].isin(study.selection.best.terms)
    table = table.assign(chosen=chosen)[chosen | (table["inclusion"] > 0)]
    return table.sort_values(["chosen", "inclusion"], ascending=False, kind="stable")


def _main_rows(table: pd.DataFrame) -> pd.DataFrame:
    rivals = table["term"][~table["chosen"] & (table["inclusion"] >= _OFTEN)].unique()
    return table[table["chosen"] | table["term"].isin(rivals[:_MOST_OTHERS])]


def _coefficient_sections(study: Bootstrap, table: pd.DataFrame) -> list[Section]:
    tail = 100 * (1 - study.level) / 2
    low, high = f"{tail:.6g}%", f"{100 - tail:.6g}%"
    estimates = zip(table["estimate"], table["chosen"], strict=True)
    coefficients = table_of(
        Column("column", list(table.index), words=True),
        Column("selected in", [percent(share) for share in table["inclusion"]]),
        Column("estimate", [number(value, 4) if chosen else "" for value, chosen in estimates]),
        Column("median", [number(value, 4) for value in table["median"]]),
        Column(low, [number(value, 4) for value in table["low"]]),
        Column(high, [number(value, 4) for value in table["high"]]),
    )
    key = Paragraph(
        "The estimate is the model's, on all rows. The median and the percentiles are over the "
        "resamples, with 0 where a term is left out.",
        tone="quiet",
    )
    rows = table[table["chosen"] & table["term"].notna()].rename_axis("name").reset_index()
    ratios = ratio_section(rows.to_dict("records"), study.selection.candidates.loss, low, high)
    return [Section("Coefficients", [coefficients, key]), *ratios]


def _performance(study: Bootstrap) -> list[Paragraph | Table]:
    table, result = study.performance, study.selection
    columns = [
        Column(
            name,
            [number(v, 5) if key in _IN_OWN_UNITS else fixed(v, 3) for key, v in own.items()],
        )
        for name, own in table.items()
    ]
    how = "for optimism" if study.correction == "optimism" else f"by {study.correction}"
    text = f"Apparent figures are on the fitted rows. Corrected {how}, they are for new rows."
    if study.horizon is not None:
        text += f" The Brier score is of the risk by time {number(study.horizon, 4)}."
    if (slope := table.at["calibration_slope", "corrected"]) < _OVERFITTED and result.best.terms:
        text += (
            f" The predictions are too extreme: about {max(slope, 0):.0%} of their spread holds."
        )
    model = terms_of(result.best.terms, result.candidates.included)
    return [
        Paragraph(f"{model} ({result.status})", "Selected:", breaks=AFTER_COMMAS),
        table_of(Column("measure", [_MEASURES[key] for key in table.index], words=True), *columns),
        Paragraph(text, tone="quiet"),
    ]


def plot_coefficients(study: Bootstrap, ax: Axes) -> None:
    table = _main_rows(_in_order(study)).dropna(subset="term")
    title = f"Estimates, with the middle {100 * study.level:.10g}% of resamples"
    terms.estimates(ax, table, study.selection.candidates.loss, title, terms.SELECTED)


def plot_inclusion(study: Bootstrap, ax: Axes) -> None:
    terms.shares(ax, study.inclusion, study.selection.best.terms, terms.SELECTED)
    ax.xaxis.set_major_formatter("{x:.0%}")
    title = f"How often each term is selected{canvas.part_of(MOST_NAMES, len(study.inclusion))}"
    canvas.label(ax, title, "share of bootstrap resamples", legend=True)


def plot_calibration(study: Bootstrap, ax: Axes) -> None:
    assert study.calibration is not None
    curves, slopes = study.calibration, study.performance.loc["calibration_slope"]
    predicted = curves["predicted"]
    ax.plot(predicted, predicted, c=GREY, lw=1, label="perfect")
    for name, colour, style in (("apparent", MAIN, "--"), ("corrected", ACCENT, "-")):
        label = f"{name}: slope {slopes[name]:.2f}" if is_finite(slopes[name]) else name
        marker = "o" if len(curves) < 10 else ""
        ax.plot(predicted, curves[name], c=colour, ls=style, lw=2, marker=marker, label=label)
    mean = canvas.short(study.selection.candidates.coding.mean_name)
    if study.horizon is not None:
        mean = f"risk by time {number(study.horizon, 4)}"
    canvas.label(ax, "Calibration", f"predicted {mean}", "observed", legend=True)
