"""Pictures of a path of models, and of the search that proved it."""

from collections import Counter

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap

from bestsubset.errors import InputError
from bestsubset.report.document import Record
from bestsubset.report.models import LABELS
from bestsubset.report.plots import marks
from bestsubset.report.plots.marks import ACCENT, COLOURS, GREY, MAIN, MOST_NAMES

_EVEN_UP_TO = 10  # differences in a criterion; larger ones are drawn on a log scale


def criteria(record: Record, ax: Axes) -> None:
    """AIC, BIC and Cp are on one scale, so each is drawn as its height above its own lowest."""
    best, contenders = record["best"], record.get("contenders")
    path = sorted(contenders or record["path"], key=lambda model: model["size"])
    chooser = (
        record["criterion"] if record["criterion"] in best else "aicc" if contenders else "bic"
    )
    # A contender is the best of its size by one criterion, and says nothing of the others.
    alone = contenders or chooser == "adj_r2"
    names = [chooser] if alone else list(dict.fromkeys([chooser, "bic", "aic", "cp"]))
    sizes = np.array([model["size"] for model in path])
    unproved = np.array([m["status"] != "optimal" and m["bound"] is not None for m in path])
    for name, colour in zip(names, COLOURS, strict=False):
        values = np.array([model[name] for model in [*path, best]], float)
        if np.isnan(values).all():
            continue
        if chooser != "adj_r2":
            values -= np.nanmin(values)
        weight = 2 if name == chooser else 1
        ax.plot(sizes, values[:-1], "o-", c=colour, lw=weight, ms=2 + weight, label=LABELS[name])
        if name == chooser:
            marks.mark_choice(ax, best["size"], values[-1], f"chosen: size {best['size']}")
            if unproved.any():
                open_values = values[:-1][unproved]
                ax.plot(sizes[unproved], open_values, "o", c=colour, mfc="w", label="not proved")
    if chooser == "adj_r2":
        marks.label(ax, "Adjusted R² against size", "terms", LABELS[chooser])
    else:
        top = ax.get_ylim()[1]
        if top > 5 * _EVEN_UP_TO:
            ax.set_yscale("symlog", linthresh=_EVEN_UP_TO)
            powers = 10 ** np.arange(1, np.log10(top))
            ticks = [0, *[5] * (len(powers) < 6), *powers[:: -(-len(powers) // 8)]]
            ax.set_yticks(ticks, [f"{tick:g}" for tick in ticks])
            ax.set_ylim(-len(powers) / 2, 1.3 * top)
        marks.label(ax, "Criteria against size", "terms", "above the criterion's lowest value")
    marks.whole_ticks(ax)
    marks.legend(ax)


def terms(record: Record, ax: Axes) -> None:
    """One column for each model. A chosen model that is not on the path gets one of its own."""
    best, models = record["best"], list(record["path"])
    if all(model["terms"] != best["terms"] for model in models):
        models.append(best)
    models.sort(key=lambda model: model["size"])
    chosen = [model["terms"] for model in models].index(best["terms"])
    entered = list(dict.fromkeys(term for model in models for term in model["terms"]))
    forced = set(record["candidates"]["include"])
    wanted = sorted(dict.fromkeys([*best["terms"], *entered]), key=forced.__contains__)
    shown = set(wanted[:MOST_NAMES])
    rows = {term: row for row, term in enumerate(term for term in entered if term in shown)}
    grid = np.zeros((max(len(rows), 1), len(models)))
    for column, model in enumerate(models):
        grid[[rows[t] for t in model["terms"] if t in rows], column] = 1 + (column == chosen)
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
    ax.set_xticks(ticks, [str(models[column]["size"]) for column in ticks])
    marks.name_rows(ax, list(rows))
    part = f" ({len(rows)} of {len(entered)})" * (len(rows) < len(entered))
    marks.label(ax, f"Terms in each model{part}", "size; the chosen model is orange")
    ax.spines[:].set_visible(False)
    ax.tick_params(length=0)


def search(record: Record, ax: Axes) -> None:
    """The part of the search that took the longest: the criterion, or one size."""
    if not record.get("trace"):
        raise InputError("This result comes from no search for a proof, so it has no bound.")
    size = Counter(point["size"] for point in reversed(record["trace"])).most_common(1)[0][0]
    points = [point for point in record["trace"] if point["size"] == size]
    seconds, incumbent, bound = (
        np.array([point[key] for point in points], float)
        for key in ("seconds", "incumbent", "bound")
    )
    # The first bounds can lie so far off that they would flatten the rest.
    distance = np.abs(incumbent - bound)
    if (distance > 0).any():
        bound[distance > 10 * np.median(distance[distance > 0])] = np.nan
    marker = "o" if len(points) < 30 else ""
    ax.fill_between(seconds, bound, incumbent, step="post", color=GREY, alpha=0.15, label="gap")
    ax.step(seconds, incumbent, where="post", c=MAIN, marker=marker, ms=7, label="best model found")
    ax.step(seconds, bound, where="post", c=ACCENT, marker=marker, ms=3, label="proved bound")
    name = LABELS[record["criterion"] if size is None else record["objective"]]
    subject = name if size is None else f"size {size}"
    marks.label(ax, f"The search for {subject}", "seconds", name)
    ax.set_xlim(left=0)
    ax.ticklabel_format(axis="y", useOffset=False)
    marks.legend(ax)
