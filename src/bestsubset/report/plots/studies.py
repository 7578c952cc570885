"""Pictures of validation, stepwise steps, comparisons, intervals, stability and simulations."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import NullLocator, PercentFormatter

from bestsubset.errors import InputError, Message
from bestsubset.report.document import Record
from bestsubset.report.models import LABELS
from bestsubset.report.plain import listed
from bestsubset.report.plots import marks
from bestsubset.report.plots.marks import ACCENT, COLOURS, GREY, LITERAL, MAIN, MOST_NAMES
from bestsubset.report.studies import MEASURES, method_name, scenarios
from bestsubset.report.validation import error_name

_MOST_NAMED_STEPS = 25


def validation(record: Record, ax: Axes) -> None:
    """One curve for each value of ridge or of the relaxation, with a band on the chosen one."""
    if "validation" not in record:
        raise InputError(
            Message("This result has no validation curve: select with `criterion='cv'`.")
        )
    found = record["validation"]
    along, chosen, lowest = found["parameter"], found["chosen"], found["minimum"]
    other = "ridge" if along == "size" else "relaxation"
    values = list(dict.fromkeys(point[other] for point in found["curve"]))
    for value in values:
        points = [point for point in found["curve"] if point[other] == value]
        x, error, spread = _arrays(points, along, "error", "std_error")
        if value == chosen[other]:
            name = f"{other} {value:.3g}" if values[1:] else "error"
            ax.plot(x, error, c=MAIN, marker="o" * (len(x) < 60), ms=3.5, label=name, zorder=3)
            if np.isfinite(spread).any():
                low, high, name = error - spread, error + spread, "± one standard error"
                ax.fill_between(x, low, high, color=MAIN, alpha=0.15, lw=0, label=name)
        else:
            ax.plot(x, error, c=GREY, lw=0.7)
    if values[1:]:
        ax.plot([], [], c=GREY, lw=0.7, label=f"other values of {other}")
    if found["rule"] == "one_se" and lowest["std_error"] is not None:
        ax.axhline(lowest["error"] + lowest["std_error"], c=ACCENT, ls=":", lw=1)
    marks.mark_choice(ax, chosen[along], chosen["error"], f"chosen: size {chosen['size']}")
    (errors,) = _arrays(found["curve"], "error")
    if np.nanmax(errors) > 10 * np.nanmin(errors) > 0:
        ax.set_yscale("log")
    if along == "size":
        marks.whole_ticks(ax)
    elif chosen[along] > 0:
        ax.set_xscale("log")
        ax.invert_xaxis()  # models grow to the right, as they do by size
    marks.label(ax, "Validation error", "terms" if along == "size" else along, error_name(found))
    marks.legend(ax)


def steps(record: Record, ax: Axes) -> None:
    taken = record["steps"]
    by_criterion = any(step["value"] is not None for step in taken)
    x, y = _arrays(taken, "step", "value" if by_criterion else "rss")
    ax.plot(x, y, "o-", c=MAIN, ms=4)
    if len(taken) <= _MOST_NAMED_STEPS:
        signs = {"add": "+", "drop": "−"}
        names = [
            marks.short(signs[s["action"]] + listed(s["terms"])) if s["step"] else "start"
            for s in taken
        ]
        ax.set_xticks(x, names, rotation=45, ha="right", rotation_mode="anchor", **LITERAL)
    marks.label(ax, "The steps", "step", LABELS[record["criterion"] if by_criterion else "rss"])


def comparison(record: Record, ax: Axes) -> None:
    rows = record["methods"]
    error, spread = _arrays(rows, "error", "std_error")
    ax.errorbar(error, range(len(rows)), xerr=spread, fmt="o", c=MAIN, capsize=3)
    ax.axvline(np.nanmin(error), c=ACCENT, ls=":", lw=1)
    marks.name_rows(ax, [f"{method_name(row['method'])} (size {row['size']})" for row in rows])
    marks.label(ax, "Test error on the same folds", "test error ± one standard error")
    ax.locator_params(axis="x", nbins=5)


def intervals(record: Record, ax: Axes) -> None:
    """In standard errors, because the columns' own units have no common scale."""
    rows = [row for row in record["tests"]["coefficients"] if row["name"] != "(Intercept)"]
    rows = rows[:MOST_NAMES]
    estimate, high, unit = _arrays(rows, "estimate", "high", "std_error")
    unit[unit == 0] = np.nan
    reach = (high - estimate) / unit
    ax.errorbar(estimate / unit, range(len(rows)), xerr=reach, fmt="o", c=MAIN, capsize=3)
    ax.axvline(0, c=GREY, lw=1)
    marks.name_rows(ax, [row["name"] for row in rows])
    title = f"{100 * record['level']:.10g}% intervals on the held-out rows"
    marks.label(ax, title, "coefficient, in its standard errors")


def stability(record: Record, ax: Axes) -> None:
    terms = record["terms"][:MOST_NAMES]
    frequency, spread, selected = _arrays(terms, "frequency", "std_error", "selected")
    for flag, colour, name in ((1, MAIN, "selected on all rows"), (0, "#b9c0c9", "not selected")):
        if len(rows := np.flatnonzero(selected == flag)):
            ax.barh(rows, frequency[rows], xerr=spread[rows], color=colour, ecolor=GREY, label=name)
    marks.name_rows(ax, [term["name"] for term in terms])
    ax.set_xlim(0, 1.02)
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    marks.label(ax, "How often each term is selected", "share of bootstrap resamples")
    marks.legend(ax)


def simulation(record: Record, ax: Axes, measure: str = "relative_test_error") -> None:
    """A measure against the signal-to-noise ratio, in the record's first scenario."""
    if measure not in MEASURES:
        raise InputError(f"measure must be one of {', '.join(MEASURES)}, not {measure!r}.")
    if not record["summary"]:
        raise InputError("No repetition of this study has finished.")
    name, rows = next(iter(scenarios(record).items()))
    methods = dict.fromkeys(row["method"] for row in rows)
    # Methods often agree exactly: dashes and hollow markers let the one beneath show through.
    for method, colour, style in zip(methods, COLOURS, ("o-", "s--", "D-", "^--"), strict=False):
        own = sorted((row for row in rows if row["method"] == method), key=lambda row: row["snr"])
        snr, mean, spread = _arrays(own, "snr", measure, f"{measure}_se")
        label = method_name(method)
        ax.errorbar(snr, mean, spread, fmt=style, c=colour, mfc="none", lw=1.2, label=label)
    ratios = sorted({row["snr"] for row in rows})
    ticks = ratios[:: -(-len(ratios) // 10)]
    ax.set_xscale("log")
    ax.set_xticks(ticks, [f"{ratio:.2g}" for ratio in ticks])
    ax.xaxis.set_minor_locator(NullLocator())
    marks.label(ax, name, "signal-to-noise ratio", MEASURES[measure])
    marks.legend(ax)


def _arrays(rows: Sequence[Record], *keys: str) -> list[np.ndarray]:
    """With NaN, which is not drawn, for None."""
    return [np.array([row[key] for row in rows], float) for key in keys]
