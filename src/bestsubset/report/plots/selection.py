"""Pictures of a selection: its path, its search, its tuning and its model's residuals."""

from __future__ import annotations

from collections import Counter
from functools import partial
from typing import TYPE_CHECKING, Literal

import numpy as np
from scipy.special import ndtri

from bestsubset.errors import InputError
from bestsubset.linalg.observations import Floats
from bestsubset.losses.criteria import CRITERIA
from bestsubset.report.models import LABELS, is_open
from bestsubset.report.plain import is_finite, listed
from bestsubset.report.plots import canvas
from bestsubset.report.plots.canvas import (
    ACCENT,
    COLOURS,
    GREY,
    LITERAL,
    MAIN,
    MOST_NAMES,
    Panels,
    arrays,
    draw,
    finite,
)
from bestsubset.report.selection import error_name

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from bestsubset.results import Result

_MOST_NAMED_STEPS = 25
_EVEN_UP_TO = 10  # differences in a criterion; larger ones are drawn on a log scale
_MOST_POINTS = 4000
_EXTREMES = 100


def pictures_of(result: Result) -> dict[str, Panels]:
    wanted = {
        validation: "validation" in result.details,
        steps: "steps" in result.details,
        criteria: result.kind == "selection" and len(result.path) > 1,
        terms: len(result.path) > 1,
        search: len(result.trace) > 2,
    }
    diagnostics = result.best.diagnostics()
    return {
        **{plot.__name__: [partial(draw, plot, result)] for plot in wanted if wanted[plot]},
        **{plot.__name__: [partial(draw, plot, diagnostics)] for plot in (residuals, quantiles)},
    }


def criteria(result: Result, ax: Axes) -> None:
    """AIC, BIC and Cp are on one scale, so each is drawn as its height above its own lowest."""
    best, contenders = result.best, result.contenders
    path = sorted(contenders or result.path, key=lambda model: model.size)
    chooser = result.criterion if result.criterion in CRITERIA else "aicc" if contenders else "bic"
    # A contender is the best of its size by one criterion, and says nothing of the others.
    alone = contenders or chooser == "adj_r2"
    names = [chooser] if alone else list(dict.fromkeys([chooser, "bic", "aic", "cp"]))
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
        canvas.label(ax, "Adjusted R² against size", "terms", LABELS[chooser])
    else:
        top = ax.get_ylim()[1]
        if top > 5 * _EVEN_UP_TO:
            ax.set_yscale("symlog", linthresh=_EVEN_UP_TO)
            powers = 10 ** np.arange(1, np.log10(top))
            ticks = [0, *[5] * (len(powers) < 6), *powers[:: -(-len(powers) // 8)]]
            ax.set_yticks(ticks, [f"{tick:g}" for tick in ticks])
            ax.set_ylim(-len(powers) / 2, 1.3 * top)
        canvas.label(ax, "Criteria against size", "terms", "above the criterion's lowest value")
    canvas.whole_ticks(ax)
    canvas.legend(ax)


def terms(result: Result, ax: Axes) -> None:
    """One column for each model. A chosen model that is not on the path gets one of its own."""
    from matplotlib.colors import ListedColormap

    best, models = result.best, list(result.path)
    if all(model.terms != best.terms for model in models):
        models.append(best)
    models.sort(key=lambda model: model.size)
    chosen = [model.terms for model in models].index(best.terms)
    entered = list(dict.fromkeys(term for model in models for term in model.terms))
    forced = set(result.candidates.included)
    wanted = sorted(dict.fromkeys([*best.terms, *entered]), key=forced.__contains__)
    shown = set(wanted[:MOST_NAMES])
    rows = {term: row for row, term in enumerate(term for term in entered if term in shown)}
    grid = np.zeros((max(len(rows), 1), len(models)))
    for column, model in enumerate(models):
        grid[[rows[t] for t in model.terms if t in rows], column] = 1 + (column == chosen)
    ax.pcolormesh(
        np.arange(len(models) + 1) - 0.5,
        np.arange(len(grid) + 1) - 0.5,
        grid,
        cmap=ListedColormap(["#f1f1f1", MAIN, ACCENT]),
        vmin=0,
        vmax=2,
        edgecolors="white" if len(models) <= 70 else "face",
        linewidth=0.6,
        rasterized=grid.size > 1500,
    )
    step = -(-len(models) // 16)
    ticks = range(chosen % step, len(models), step)
    ax.set_xticks(ticks, [str(models[column].size) for column in ticks])
    canvas.name_rows(ax, list(rows))
    part = f" ({len(rows)} of {len(entered)})" * (len(rows) < len(entered))
    canvas.label(ax, f"Terms in each model{part}", "size; the chosen model is orange")
    ax.spines[:].set_visible(False)
    ax.tick_params(length=0)


def search(result: Result, ax: Axes) -> None:
    """The part of the search that took the longest: the criterion, or one size."""
    if not result.trace:
        raise InputError("This result comes from no search for a proof, so it has no bound.")
    size = Counter(point.size for point in reversed(result.trace)).most_common(1)[0][0]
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
    canvas.label(ax, f"The search for {subject}", "seconds", name)
    ax.set_xlim(left=0)
    ax.ticklabel_format(axis="y", useOffset=False)
    canvas.legend(ax)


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
    canvas.label(ax, title, "fitted value", "residual")


def quantiles(diagnostics: dict[str, Floats], ax: Axes) -> None:
    values = diagnostics["standardized"]
    values = np.sort(values[np.isfinite(values)])
    places = np.arange(len(values))
    if len(values) > _MOST_POINTS:  # thinned most in the middle, and not at all at the ends
        lower = np.geomspace(1, len(values) / 2, _MOST_POINTS // 2).astype(int) - 1
        places = np.union1d(lower, len(values) - 1 - lower)
    ax.axline((0, 0), slope=1, c=GREY, lw=1)
    _scatter(ax, ndtri((places + 0.5) / max(len(values), 1)), values[places])
    canvas.label(ax, "Residuals against the normal", "normal quantile", "standardized residual")


def _scatter(ax: Axes, x: np.ndarray, y: np.ndarray) -> None:
    crowded = len(x) > 600
    ax.plot(x, y, "o", c=MAIN, ms=2.5 if crowded else 4, alpha=0.55, mew=0, rasterized=crowded)


def validation(result: Result, ax: Axes) -> None:
    """One curve for each value of ridge or of the relaxation, with a band on the chosen one."""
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
            name = f"{other} {value:.3g}" if values[1:] else "error"
            ax.plot(x, error, c=MAIN, marker="o" * (len(x) < 60), ms=3.5, label=name, zorder=3)
            if np.isfinite(spread).any():
                low, high, name = error - spread, error + spread, "± one standard error"
                ax.fill_between(x, low, high, color=MAIN, alpha=0.15, lw=0, label=name)
        else:
            ax.plot(x, error, c=GREY, lw=0.7)
    if values[1:]:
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
    canvas.label(ax, "Validation error", "terms" if along == "size" else along, error_name(found))
    canvas.legend(ax)


def steps(result: Result, ax: Axes) -> None:
    taken = result.details["steps"]
    by_criterion = any(is_finite(step["value"]) for step in taken)
    x, y = arrays(taken, "step", "value" if by_criterion else "rss")
    ax.plot(x, y, "o-", c=MAIN, ms=4)
    if len(taken) <= _MOST_NAMED_STEPS:
        signs = {"add": "+", "drop": "−"}
        names = [
            canvas.short(signs[s["action"]] + listed(s["terms"])) if s["step"] else "start"
            for s in taken
        ]
        ax.set_xticks(x, names, rotation=45, ha="right", rotation_mode="anchor", **LITERAL)
    canvas.label(
        ax,
        "The steps",
        "step",
        LABELS[result.criterion if by_criterion and result.criterion else "rss"],
    )
