"""Pictures with a row for each term or column: how often it is chosen, and its coefficient."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from bestsubset.report import canvas
from bestsubset.report.canvas import ACCENT, GREY, MAIN, MOST_NAMES
from bestsubset.report.models import ratio_name

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

    from bestsubset.losses.objective import Loss

SELECTED = "selected on all rows", "not selected"
_PALE = "#b9c0c9"
_FARTHEST = 50  # the log of a ratio
_MOST_TICKS = 7
# The multiples of a power of ten that get a tick, and the step between such powers.
_TICK_STEPS = (([1, 1.5, 2, 3, 5, 7], 1), ([1, 2, 5], 1), ([1], 1), ([1], 2), ([1], 4), ([1], 8))


def shares(
    ax: Axes,
    values: Mapping[str, float],
    chosen: Collection[str],
    names: tuple[str, str],
    errors: Sequence[float] | None = None,
) -> None:
    """Draw a bar for each of the first terms. `names` are of the chosen ones, and of the rest."""
    terms = list(values)[:MOST_NAMES]
    for is_chosen, colour, name in zip((True, False), (MAIN, _PALE), names, strict=True):
        if rows := [row for row, term in enumerate(terms) if (term in chosen) == is_chosen]:
            lengths = [values[terms[row]] for row in rows]
            spread = None if errors is None else [errors[row] for row in rows]
            ax.barh(rows, lengths, xerr=spread, color=colour, ecolor=GREY, label=name)
    canvas.name_rows(ax, terms)
    ax.set_xlim(0, 1.02)


def membership(
    ax: Axes, terms: Sequence[str], models: Sequence[Sequence[str]], chosen: int, edges: np.ndarray
) -> None:
    """Draw a tile for each term of each model. The models are columns, between these edges."""
    from matplotlib.colors import ListedColormap

    grid = np.zeros((max(len(terms), 1), len(models)))
    for column, model in enumerate(map(set, models)):
        shade = 2 if column == chosen else 1
        grid[: len(terms), column] = [shade if term in model else 0 for term in terms]
    ax.pcolormesh(
        edges,
        np.arange(len(grid) + 1) - 0.5,
        grid,
        cmap=ListedColormap(["#f1f1f1", MAIN, ACCENT]),
        vmin=0,
        vmax=2,
        edgecolors="white" if len(models) <= 70 else "face",
        linewidth=0.6,
        rasterized=grid.size > 1500,
    )
    canvas.name_rows(ax, terms)
    ax.spines[:].set_visible(False)


def estimates(
    ax: Axes, table: pd.DataFrame, loss: Loss, title: str, names: tuple[str, str]
) -> None:
    """Draw estimates and intervals on one scale: per standard deviation, or as ratios of that.

    `table` has `estimate`, `low`, `high`, `sd` and `chosen`, by column. `names` are of the chosen
    columns, and of the rest.
    """
    part, table = canvas.part_of(MOST_NAMES, len(table)), table.head(MOST_NAMES)
    scaled = table[["estimate", "low", "high"]].mul(table["sd"].fillna(1.0), axis=0).to_numpy()
    ratio, chosen = ratio_name(loss), table["chosen"].to_numpy()
    if ratio:
        scaled = np.exp(scaled.clip(-_FARTHEST, _FARTHEST))
        ax.set_xscale("log")
    ax.axvline(1 if ratio else 0, c=GREY, lw=1)
    size = 6 if len(table) <= 20 else 4
    for own, colour, face, name in (
        (chosen, MAIN, MAIN, names[0]),
        (~chosen, GREY, "white", names[1]),
    ):
        if len(rows := np.flatnonzero(own)):
            estimate, low, high = scaled[rows].T
            ax.hlines(rows, low, high, color=colour, lw=1.5)
            ax.plot(estimate, rows, "o", c=colour, mfc=face, ms=size, label=name)
    if ratio:
        _ratio_ticks(ax)
    canvas.name_rows(ax, list(table.index))
    across, is_indicator = ratio or "coefficient", table["sd"].isna()
    if not is_indicator.all():
        across += " per SD, or for 1 against 0" if is_indicator.any() else " per SD"
    canvas.label(ax, title + part, across, legend=True)


def _ratio_ticks(ax: Axes) -> None:
    """Label a logarithmic axis with round numbers, written out."""
    from matplotlib.ticker import MaxNLocator

    low, high = ax.get_xlim()
    # With these steps, 1 is a tick.
    ticks = np.array(MaxNLocator(_MOST_TICKS, steps=[1, 2, 5, 10]).tick_values(low, high))
    if high > 4 * low:
        for steps, stride in _TICK_STEPS:
            ticks = np.outer(10.0 ** np.arange(-24, 25, stride), steps).ravel()
            if np.count_nonzero((low <= ticks) & (ticks <= high)) <= _MOST_TICKS:
                break
    ticks = ticks[(low <= ticks) & (ticks <= high)]
    ax.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
    ax.set_xticks([], minor=True)
