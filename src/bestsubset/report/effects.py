"""The picture of one term's effect."""

from __future__ import annotations

from typing import TYPE_CHECKING

from bestsubset.report import canvas
from bestsubset.report.canvas import COLOURS, LITERAL, short

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from bestsubset.results.effects import Effect

_DODGE = 0.08  # between the points of one level


def effect(shown: Effect, ax: Axes) -> None:
    """Draw a curve for a number, or points for a factor, for each value of a second variable."""
    along, *others = (shown.variables[name] for name in shown.variables)
    is_factor, banded = along.dtype.kind != "f", "low" in shown.values
    levels = list(dict.fromkeys(along))
    lines = list(shown.values.groupby(others[0], sort=False)) if others else [("", shown.values)]
    marks = []
    for place, ((_, own), colour) in enumerate(zip(lines, COLOURS, strict=False)):
        x = along[own.index]
        if is_factor:
            y = x.map(levels.index).astype(float) + _DODGE * (place - (len(lines) - 1) / 2)
            marks += ax.plot(own["prediction"], y, "o", c=colour)
            if banded:
                ax.hlines(y, own["low"], own["high"], color=colour)
        else:
            marks += ax.plot(x, own["prediction"], c=colour, marker="o" if len(x) <= 3 else "")
            if banded:
                ax.fill_between(x, own["low"], own["high"], color=colour, alpha=0.15, lw=0)
    title = f"Effect of {short(shown.term)}"
    if banded:
        title += f", with {100 * shown.level:.10g}% limits"
    axes = short(str(along.name)), f"predicted {short(shown.response)}"
    canvas.label(ax, title, *(axes[::-1] if is_factor else axes))
    if is_factor:
        canvas.name_rows(ax, levels)
    if others:
        names = [f"{value:.4g}" if isinstance(value, float) else str(value) for value, _ in lines]
        legend = ax.legend(marks, ["-"] * len(marks), fontsize="small", edgecolor="none")
        for text, name in zip(legend.get_texts(), names, strict=True):
            text.set(text=f"{short(str(others[0].name))} = {short(name)}", **LITERAL)
