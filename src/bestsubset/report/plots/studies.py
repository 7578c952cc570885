"""Pictures of comparisons, intervals, stability and simulations."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from bestsubset.errors import InputError
from bestsubset.report.document import Record
from bestsubset.report.plots import canvas
from bestsubset.report.plots.canvas import (
    ACCENT,
    COLOURS,
    GREY,
    MAIN,
    MOST_NAMES,
    arrays,
)
from bestsubset.report.studies import MEASURES, method_name, scenarios

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from bestsubset.results.studies import Comparison, Inference, Stability


def comparison(study: Comparison, ax: Axes) -> None:
    rows = study.methods
    error, spread = arrays(rows, "error", "std_error")
    ax.errorbar(error, range(len(rows)), xerr=spread, fmt="o", c=MAIN, capsize=3)
    ax.axvline(np.nanmin(error), c=ACCENT, ls=":", lw=1)
    canvas.name_rows(ax, [f"{method_name(row['method'])} (size {row['size']})" for row in rows])
    canvas.label(ax, "Test error on the same folds", "test error ± one standard error")
    ax.locator_params(axis="x", nbins=5)


def intervals(study: Inference, ax: Axes) -> None:
    """In standard errors, because the columns' own units have no common scale."""
    rows = [row for row in study.tests["coefficients"] if row["name"] != "(Intercept)"]
    rows = rows[:MOST_NAMES]
    estimate, high, unit = arrays(rows, "estimate", "high", "std_error")
    unit[unit == 0] = np.nan
    reach = (high - estimate) / unit
    ax.errorbar(estimate / unit, range(len(rows)), xerr=reach, fmt="o", c=MAIN, capsize=3)
    ax.axvline(0, c=GREY, lw=1)
    canvas.name_rows(ax, [row["name"] for row in rows])
    title = f"{100 * study.level:.10g}% intervals on the held-out rows"
    canvas.label(ax, title, "coefficient, in its standard errors")


def stability(study: Stability, ax: Axes) -> None:
    terms = study.terms[:MOST_NAMES]
    frequency, spread, selected = arrays(terms, "frequency", "std_error", "selected")
    for flag, colour, name in ((1, MAIN, "selected on all rows"), (0, "#b9c0c9", "not selected")):
        if len(rows := np.flatnonzero(selected == flag)):
            ax.barh(rows, frequency[rows], xerr=spread[rows], color=colour, ecolor=GREY, label=name)
    canvas.name_rows(ax, [term["name"] for term in terms])
    ax.set_xlim(0, 1.02)
    ax.xaxis.set_major_formatter("{x:.0%}")
    canvas.label(ax, "How often each term is selected", "share of bootstrap resamples")
    canvas.legend(ax)


def simulation(summary: Sequence[Record], ax: Axes, measure: str = "relative_test_error") -> None:
    """A measure against the signal-to-noise ratio, in the summary's first scenario."""
    if measure not in MEASURES:
        raise InputError(f"measure must be one of {', '.join(MEASURES)}, not {measure!r}.")
    if not summary:
        raise InputError("No repetition of this study has finished.")
    name, rows = next(iter(scenarios(summary).items()))
    methods = dict.fromkeys(row["method"] for row in rows)
    # Methods often agree exactly: dashes and hollow markers let the one beneath show through.
    for method, colour, style in zip(methods, COLOURS, ("o-", "s--", "D-", "^--"), strict=False):
        own = sorted((row for row in rows if row["method"] == method), key=lambda row: row["snr"])
        snr, mean, spread = arrays(own, "snr", measure, f"{measure}_se")
        label = method_name(method)
        ax.errorbar(snr, mean, spread, fmt=style, c=colour, mfc="none", lw=1.2, label=label)
    ratios = sorted({row["snr"] for row in rows})
    ticks = ratios[:: -(-len(ratios) // 10)]
    ax.set_xscale("log")
    ax.set_xticks(ticks, [f"{ratio:.2g}" for ratio in ticks])
    ax.set_xticks([], minor=True)
    canvas.label(ax, name, "signal-to-noise ratio", MEASURES[measure])
    canvas.legend(ax)
