"""Pictures of selections and of studies. Matplotlib is loaded when the first one is drawn."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, Literal

import numpy as np
from scipy.special import ndtri

from bestsubset.criteria.definitions import figure_of
from bestsubset.design.coding.model_matrix import INTERCEPT
from bestsubset.errors import InputError
from bestsubset.linalg.observations import Floats
from bestsubset.linalg.quantiles import case_quantiles
from bestsubset.linalg.roc import area_under, roc_curve
from bestsubset.report import canvas
from bestsubset.report.canvas import ACCENT, COLOURS, GREY, MAIN, MOST_NAMES, arrays, finite
from bestsubset.report.document import Record
from bestsubset.report.models import LABELS, is_open
from bestsubset.report.plain import is_finite, listed
from bestsubset.report.selection import error_name, shown_criterion
from bestsubset.report.studies import MEASURES, method_name, scenarios
from bestsubset.report.terms import SELECTED, membership, shares

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

    from bestsubset.results import Result
    from bestsubset.results.studies import Comparison, Inference, Stability

_MOST_NAMED_STEPS = 25
_EVEN_UP_TO = 10  # differences in a criterion; larger ones are drawn on a log scale
_MOST_POINTS = 4000
_EXTREMES = 100
_GROUPS = 10


def criteria(result: Result, ax: Axes) -> None:
    """Draw AIC, BIC and Cp by size, each as its height above its own lowest value."""
    best, contenders = result.best, result.contenders
    path = sorted(contenders or result.path, key=lambda model: model.size)
    chooser = shown_criterion(result, "aicc" if contenders else "bic")
    # A contender is the best of its size by one criterion, and says nothing of the others.
    alone = contenders or chooser == "adj_r2"
    others = [figure_of(name, result.best.divisor) for name in ("bic", "aic", "cp")]
    names = [chooser] if alone else list(dict.fromkeys([chooser, *others]))
    sizes = np.array([model.size for model in path])
    unproved = np.array([is_open(model) for model in path])
    for name, colour in zip(names, COLOURS, strict=False):
        values = finite([getattr(model, name) for model in [*path, best]])
        if np.isnan(values).all():
            continue
        if chooser != "adj_r2":
            values -= np.nanmin(values)
        weight = 2 if name == chooser else 1
        ax.plot(sizes, values[:-1], "o-", c=colour, lw=weight, ms=2 + weight, label=LABELS[name])
        if name == chooser:
            canvas.mark_choice(ax, best.size, values[-1], f"chosen: size {best.size}")
            if unproved.any():
                open_values = values[:-1][unproved]
                ax.plot(sizes[unproved], open_values, "o", c=colour, mfc="w", label="not proved")
    if chooser == "adj_r2":
        title, height = "Adjusted R² against size", LABELS[chooser]
    else:
        top = ax.get_ylim()[1]
        if top > 5 * _EVEN_UP_TO:
            ax.set_yscale("symlog", linthresh=_EVEN_UP_TO)
            powers = 10 ** np.arange(1, np.log10(top))
            low_ticks = [0, 5] if len(powers) < 6 else [0]
            ticks = [*low_ticks, *powers[:: math.ceil(len(powers) / 8)]]
            ax.set_yticks(ticks, [f"{tick:g}" for tick in ticks])
            ax.set_ylim(-len(powers) / 2, 1.3 * top)
        title, height = "Criteria against size", "above the criterion's lowest value"
    canvas.whole_ticks(ax)
    canvas.label(ax, title, "terms", height, legend=True)


def terms(result: Result, ax: Axes) -> None:
    """Draw each model's terms as a column, with one for a chosen model that is off the path."""
    best, models = result.best, list(result.path)
    if all(model.terms != best.terms for model in models):
        models.append(best)
    models.sort(key=lambda model: model.size)
    chosen = [model.terms for model in models].index(best.terms)
    entered = list(dict.fromkeys(term for model in models for term in model.terms))
    forced = set(result.candidates.included)
    wanted = sorted(dict.fromkeys([*best.terms, *entered]), key=forced.__contains__)
    shown = set(wanted[:MOST_NAMES])
    rows = [term for term in entered if term in shown]
    edges = np.arange(len(models) + 1) - 0.5
    membership(ax, rows, [model.terms for model in models], chosen, edges)
    step = math.ceil(len(models) / 16)
    ticks = range(chosen % step, len(models), step)
    ax.set_xticks(ticks, [str(models[column].size) for column in ticks])
    part = canvas.part_of(len(rows), len(entered))
    canvas.label(ax, f"Terms in each model{part}", "size; the chosen model is orange")
    ax.tick_params(length=0)


def search(result: Result, ax: Axes) -> None:
    """Draw the best value and the bound over time, for the part that took the longest."""
    if not result.trace:
        raise InputError("This result comes from no search for a proof, so it has no bound.")
    spent = dict.fromkeys((point.size for point in reversed(result.trace)), 0.0)
    for point, following in pairwise(result.trace):
        spent[point.size] += following.seconds - point.seconds
    size = max(spent, key=spent.__getitem__)
    points = [point for point in result.trace if point.size == size]
    seconds, incumbent, bound = finite([(p.seconds, p.incumbent, p.bound) for p in points]).T
    # The first bounds can lie so far off that they would flatten the rest.
    distance = np.abs(incumbent - bound)
    if (distance > 0).any():
        bound[distance > 10 * np.median(distance[distance > 0])] = np.nan
    marker = "o" if len(points) < 30 else ""
    ax.fill_between(seconds, bound, incumbent, step="post", color=GREY, alpha=0.15, label="gap")
    ax.step(seconds, incumbent, where="post", c=MAIN, marker=marker, ms=7, label="best model found")
    ax.step(seconds, bound, where="post", c=ACCENT, marker=marker, ms=3, label="proved bound")
    name = LABELS[result.criterion if size is None and result.criterion else result.objective]
    subject = name if size is None else f"size {size}"
    canvas.label(ax, f"The search for {subject}", "seconds", name, legend=True)
    ax.set_xlim(left=0)
    ax.ticklabel_format(axis="y", useOffset=False)


def residuals(diagnostics: dict[str, Floats], ax: Axes) -> None:
    fitted, left = diagnostics["fitted"], diagnostics["residuals"]
    title = "Residuals against fitted values"
    if len(left) > _MOST_POINTS:
        largest = np.argpartition(np.abs(left), -_EXTREMES)[-_EXTREMES:]
        sample = np.random.default_rng(0).choice(len(left), _MOST_POINTS, replace=False)
        rows = np.union1d(sample, largest)
        fitted, left = fitted[rows], left[rows]
        title = f"Residuals: a sample, and the {_EXTREMES} largest"
    ax.axhline(0, c=GREY, lw=1)
    _scatter(ax, fitted, left)
    canvas.label(
        ax, title, "fitted value", "deviance residual" if "observed" in diagnostics else "residual"
    )


def quantiles(diagnostics: dict[str, Floats], ax: Axes) -> None:
    values = diagnostics["standardized"]
    values = np.sort(values[np.isfinite(values)])
    indices = np.arange(len(values))
    if len(values) > _MOST_POINTS:  # thinned most in the middle, and not at all at the ends
        lower = np.geomspace(1, len(values) / 2, _MOST_POINTS // 2).astype(int) - 1
        indices = np.union1d(lower, len(values) - 1 - lower)
    ax.axline((0, 0), slope=1, c=GREY, lw=1)
    _scatter(ax, ndtri((indices + 0.5) / max(len(values), 1)), values[indices])
    canvas.label(ax, "Residuals against the normal", "normal quantile", "standardized residual")


def calibration(diagnostics: dict[str, Floats], ax: Axes) -> None:
    """Draw observed against fitted means, in groups of rows. Equal means stay together."""
    fitted, observed, weights = (diagnostics[key] for key in ("fitted", "observed", "weights"))
    cases = diagnostics["frequencies"]
    edges = case_quantiles(fitted, cases, np.linspace(0, 1, _GROUPS + 1)[1:-1])
    groups = np.unique(np.searchsorted(edges, fitted), return_inverse=True)[1]
    totals = np.bincount(groups, weights)
    x, y = (np.bincount(groups, weights * values) / totals for values in (fitted, observed))
    spread = np.sqrt(np.bincount(groups, np.square(weights * (observed - fitted)) / cases)) / totals
    ax.axline((x.mean(), x.mean()), slope=1, c=GREY, lw=1, label="perfect calibration")
    ax.errorbar(x, y, spread, fmt="o", c=MAIN, capsize=3, label="a group, ± one standard error")
    title = "Calibration on the fitted rows, which flatter it"
    across = "fitted mean; bootstrap gives the curve for new rows"
    canvas.label(ax, title, across, "observed mean", legend=True)


def roc(diagnostics: dict[str, Floats], ax: Axes) -> None:
    keys = ("observed", "weights", "linear_predictor")
    false, true = roc_curve(*(diagnostics[key] for key in keys))
    area = area_under(false, true) / (false[-1] * true[-1])
    shown = np.unique(np.linspace(0, len(false) - 1, _MOST_POINTS).astype(int))
    ax.plot([0, 1], [0, 1], c=GREY, lw=1, label="chance")
    ax.plot(false[shown] / false[-1], true[shown] / true[-1], c=MAIN, label=f"AUC {area:.3f}")
    title = "ROC curve on the fitted rows"
    canvas.label(ax, title, "false positive rate", "true positive rate", legend=True)


def survival(curves: pd.DataFrame, ax: Axes) -> None:
    """Draw observed and predicted survival for each group of rows."""
    for (name, own), colour in zip(curves.groupby("risk", sort=False), COLOURS, strict=False):
        label = "all rows" if name == "all" else f"{name} risk"
        ax.step(own["time"], own["observed"], where="post", c=colour, label=label)
        ax.step(own["time"], own["predicted"], where="post", c=colour, ls="--", lw=1)
    ax.plot([], [], c=GREY, ls="--", lw=1, label="predicted")
    ax.set_ylim(0, 1.02)
    canvas.label(ax, "Survival of the fitted rows", "time", "share without the event", legend=True)


DIAGNOSTICS = {  # by the loss's outcome
    "numbers": (residuals, quantiles),
    "classes": (calibration, roc),
    "counts": (calibration, residuals),
    "times": (residuals,),
    "matched": (calibration,),
    None: (calibration, residuals),
}


def _scatter(ax: Axes, x: np.ndarray, y: np.ndarray) -> None:
    crowded = len(x) > 600
    ax.plot(x, y, "o", c=MAIN, ms=2.5 if crowded else 4, alpha=0.55, mew=0, rasterized=crowded)


def validation(result: Result, ax: Axes) -> None:
    """Draw a curve of errors for each ridge or relaxation, with a band on the chosen one."""
    if "validation" not in result.details:
        raise InputError.of("This result has no validation curve: select with `criterion='cv'`.")
    found = result.details["validation"]
    along, chosen, lowest = found["parameter"], found["chosen"], found["minimum"]
    other: Literal["ridge", "relaxation"] = "ridge" if along == "size" else "relaxation"
    values = list(dict.fromkeys(point[other] for point in found["curve"]))
    for value in values:
        points = [point for point in found["curve"] if point[other] == value]
        x, error, spread = arrays(points, along, "error", "std_error")
        if value == chosen[other]:
            name = f"{other} {value:.3g}" if len(values) > 1 else "error"
            ax.plot(
                x, error, c=MAIN, marker="o" if len(x) < 60 else "", ms=3.5, label=name, zorder=3
            )
            if np.isfinite(spread).any():
                low, high, name = error - spread, error + spread, "± one standard error"
                ax.fill_between(x, low, high, color=MAIN, alpha=0.15, lw=0, label=name)
        else:
            ax.plot(x, error, c=GREY, lw=0.7)
    if len(values) > 1:
        ax.plot([], [], c=GREY, lw=0.7, label=f"other values of {other}")
    if found["rule"] == "one_se" and is_finite(lowest["std_error"]):
        ax.axhline(lowest["error"] + lowest["std_error"], c=ACCENT, ls=":", lw=1)
    canvas.mark_choice(ax, chosen[along], chosen["error"], f"chosen: size {chosen['size']}")
    (errors,) = arrays(found["curve"], "error")
    if np.nanmax(errors) > 10 * np.nanmin(errors) > 0:
        ax.set_yscale("log")
    if along == "size":
        canvas.whole_ticks(ax)
    elif chosen[along] > 0:
        ax.set_xscale("log")
        ax.invert_xaxis()  # models grow to the right, as they do by size
    across = "terms" if along == "size" else along
    canvas.label(ax, "Validation error", across, error_name(found), legend=True)


def steps(result: Result, ax: Axes) -> None:
    taken = result.details["steps"]
    by_criterion = any(is_finite(step["value"]) for step in taken)
    x, y = arrays(taken, "step", "value" if by_criterion else "deviance")
    ax.plot(x, y, "o-", c=MAIN, ms=4)
    if len(taken) <= _MOST_NAMED_STEPS:
        signs = {"add": "+", "drop": "−"}
        names = [
            canvas.short(signs[s["action"]] + listed(s["terms"])) if s["step"] else "start"
            for s in taken
        ]
        ax.set_xticks(x, names, rotation=45, ha="right", rotation_mode="anchor", **canvas.LITERAL)
    name = result.criterion if by_criterion and result.criterion else result.objective
    canvas.label(ax, "The steps", "step", LABELS[name])


def comparison(study: Comparison, ax: Axes) -> None:
    rows = study.methods
    error, spread = arrays(rows, "error", "std_error")
    ax.errorbar(error, range(len(rows)), xerr=spread, fmt="o", c=MAIN, capsize=3)
    ax.axvline(np.nanmin(error), c=ACCENT, ls=":", lw=1)
    canvas.name_rows(ax, [f"{method_name(row['method'])} (size {row['size']})" for row in rows])
    canvas.label(ax, "Test error on the same folds", "test error ± one standard error")
    ax.locator_params(axis="x", nbins=5)


def intervals(study: Inference, ax: Axes) -> None:
    """Draw the intervals in standard errors, since the columns' units have no common scale."""
    rows = [row for row in study.tests["coefficients"] if row["name"] != INTERCEPT]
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
    frequencies = {term["name"]: term["frequency"] for term in study.terms}
    errors = [term["std_error"] for term in study.terms]
    shares(ax, frequencies, study.selected, SELECTED, errors)
    ax.xaxis.set_major_formatter("{x:.0%}")
    canvas.label(ax, "How often each term is selected", "share of bootstrap resamples", legend=True)


def simulation(summary: Sequence[Record], ax: Axes, measure: str = "relative_test_error") -> None:
    """Draw a measure against the signal-to-noise ratio, in the summary's first scenario."""
    if measure not in MEASURES:
        raise InputError(f"measure must be one of {', '.join(MEASURES)}, not {measure!r}.")
    if not summary:
        raise InputError("No repetition of this study has finished.")
    name, rows = next(iter(scenarios(summary).items()))
    methods = dict.fromkeys(row["method"] for row in rows)
    # Methods often agree exactly: dashes and hollow markers let the one beneath show through.
    styles = ("o-", "s--", "D-", "^--", "v-")
    for method, colour, style in zip(methods, COLOURS, styles, strict=False):
        own = sorted((row for row in rows if row["method"] == method), key=lambda row: row["snr"])
        snr, mean, spread = arrays(own, "snr", measure, f"{measure}_se")
        label = method_name(method)
        ax.errorbar(snr, mean, spread, fmt=style, c=colour, mfc="none", lw=1.2, label=label)
    ratios = sorted({row["snr"] for row in rows})
    ticks = ratios[:: math.ceil(len(ratios) / 10)]
    ax.set_xscale("log")
    ax.set_xticks(ticks, [f"{ratio:.2g}" for ratio in ticks])
    ax.set_xticks([], minor=True)
    canvas.label(ax, name, "signal-to-noise ratio", MEASURES[measure], legend=True)
