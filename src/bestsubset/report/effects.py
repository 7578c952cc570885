"""The picture of one term's effect."""

from __future__ import annotations

from typing import TYPE_CHECKING

from bestsubset.report import canvas
from bestsubset.report.canvas import COLOURS, short

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from bestsubset.results.effects import Effect

_DODGE = 0.08  # between the points of one level
_ROOM_FOR_RUG, _MARGIN = 0.08, 0.05  # shares of the range of the predictions


def effect(shown: Effect, ax: Axes) -> None:
    """Draw a curve for a number, or points for a factor, for each value of a second variable."""
    along, *others = (shown.variables[name] for name in shown.variables)
    is_factor, banded = along.dtype.kind != "f", "low" in shown.values
    levels = list(dict.fromkeys(along))
    lines = list(shown.values.groupby(others[0], sort=False)) if others else [("", shown.values)]
    for place, ((value, own), colour) in enumerate(zip(lines, COLOURS, strict=False)):
        x, y = along[own.index], own["prediction"]
        name = _line_name(str(others[0].name), value) if others else None
        if is_factor:
            x = x.map(levels.index).astype(float) + _DODGE * (place - (len(lines) - 1) / 2)
            ax.plot(x, y, "o", c=colour, label=name)
            if banded:
                ax.vlines(x, own["low"], own["high"], color=colour)
        else:
            ax.plot(x, y, c=colour, marker="o" if len(x) <= 3 else "", label=name)
            if banded:
                ax.fill_between(x, own["low"], own["high"], color=colour, alpha=0.15, lw=0)
    if is_factor:
        canvas.name_columns(ax, levels)
    elif len(levels) <= 3:
        ax.set_xticks(levels)
    else:
        canvas.rug(ax, shown.observed)
    low, high = shown.extent
    if high > low:
        ax.set_ylim(low - _ROOM_FOR_RUG * (high - low), high + _MARGIN * (high - low))
    title = f"Effect of {short(shown.term)}"
    if banded:
        title += f", with {100 * shown.level:.10g}% limits"
    height = f"predicted {short(shown.response)}"
    canvas.label(ax, title, short(str(along.name)), height, legend=True)


def _line_name(variable: str, value: object) -> str:
    text = f"{value:.4g}" if isinstance(value, float) else str(value)
    # matplotlib leaves out of a legend any name that starts with an underscore.
    return f" {short(variable)} = {short(text)}"
