"""What all plots share: axes and files to draw on, colours, and labels that stay text."""

from __future__ import annotations

import io
import math
import threading
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, TypeVar

import numpy as np

from bestsubset.files import FilePath, replacing
from bestsubset.report.document import Record
from bestsubset.report.plain import visible

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#555555")
MAIN, ACCENT, GREY = COLOURS[0], "#d55e00", "#8a8a8a"
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}  # `$x$` is a name, not a formula
MOST_NAMES = 40
_LONGEST_NAME = 32
_WIDTH, _HEIGHT = 5.6, 4.2  # inches, of one panel
_TITLE_PAD, _LEGEND_LINE = 7, 13  # points
_LEGEND_WIDTH, _LEGEND_MARK = 70, 7  # characters
_LEVEL_WIDTH = 48  # characters that fit along an axis

# matplotlib's settings and Python's warning filters belong to the process, not to a thread.
_DRAWING = threading.RLock()

Subject = TypeVar("Subject")
Panels = list[Callable[..., "Axes"]]  # each draws on the Axes that it is given


def draw(
    plot: Callable[[Subject, Axes], None], subject: Subject, ax: Axes | None, **choices: Any
) -> Axes:
    """Draw a plot on `ax`, or on a new pyplot figure."""
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(layout="constrained")[1]
    plot(subject, ax, **choices)
    return ax


def as_svg(panels: Panels) -> bytes:
    """Draw the panels as SVG. Text is left to the browser, which has fonts for every script."""
    from matplotlib import rc_context

    image = io.BytesIO()
    with _DRAWING, warnings.catch_warnings(), rc_context({"svg.fonttype": "none"}):
        warnings.filterwarnings("ignore", "Glyph .* missing")
        _write(panels, image, "svg", across=1)
    return image.getvalue()


def save(panels: Panels, target: FilePath) -> None:
    with replacing(target) as temporary, temporary.open("wb") as image:
        _write(panels, image, Path(target).suffix[1:].lower(), across=3)


def _write(panels: Panels, image: IO[bytes], file_format: str, across: int) -> None:
    from matplotlib.figure import Figure

    with _DRAWING:
        lay_out(panels, Figure, across).savefig(image, format=file_format, dpi=150)


def lay_out(panels: Panels, new_figure: Callable[..., Any], across: int) -> Any:
    across = min(across, len(panels))
    down = math.ceil(len(panels) / across)
    figure = new_figure(figsize=(_WIDTH * across, _HEIGHT * down), layout="constrained")
    for place, panel in enumerate(panels):
        panel(figure.add_subplot(down, across, place + 1))
    return figure


def finite(values: Sequence[Any]) -> np.ndarray:
    """Return the values with NaN, which is not drawn, for None and infinities."""
    numbers = np.array(values, float)
    return np.where(np.isfinite(numbers), numbers, np.nan)


def arrays(rows: Sequence[Record], *keys: str) -> list[np.ndarray]:
    return [finite([row[key] for row in rows]) for key in keys]


def short(name: str) -> str:
    """Cut a long name in the middle, since a factor's columns differ only at their ends."""
    name, end = visible(name), _LONGEST_NAME // 2
    return name if len(name) <= _LONGEST_NAME else f"{name[: end - 1]}…{name[-end:]}"


def part_of(shown: int, total: int) -> str:
    """Return what a title adds when only some of the terms or models are drawn."""
    return f" ({shown} of {total:,})" if shown < total else ""


def label(ax: Axes, title: str, x: str, y: str = "", legend: bool = False) -> None:
    """Set the title and the axes' names. A legend goes under the title, clear of the data."""
    pad = _TITLE_PAD + (_LEGEND_LINE * _legend(ax) if legend else 0)
    ax.set_title(visible(title), loc="left", pad=pad, size="medium", weight="bold", **LITERAL)
    ax.set_xlabel(visible(x), **LITERAL)
    ax.set_ylabel(visible(y), **LITERAL)
    ax.spines[["top", "right"]].set_visible(False)


def _legend(ax: Axes) -> int:
    """Draw the legend above the axes, and return its number of lines."""
    marks, names = ax.get_legend_handles_labels()
    if not marks:
        return 0
    widths = sorted((len(name) + _LEGEND_MARK for name in names), reverse=True)
    across = max(int(np.count_nonzero(np.cumsum(widths) <= _LEGEND_WIDTH)), 1)
    lines = math.ceil(len(names) / across)
    legend = ax.legend(
        marks,
        names,
        loc="lower left",
        bbox_to_anchor=(0, 1),
        ncols=math.ceil(len(names) / lines),
        fontsize="small",
        frameon=False,
        borderpad=0,
        borderaxespad=0.4,
        columnspacing=1.2,
        handletextpad=0.5,
    )
    for text in legend.get_texts():
        text.set(**LITERAL)
    return lines


def name_rows(ax: Axes, names: Sequence[str]) -> None:
    """Label the rows 0, 1, ... with these names, from the top down."""
    labels = [short(name) for name in names]
    ax.set_yticks(range(len(names)), labels, fontsize=_size_for(names), **LITERAL)
    ax.set_ylim(max(len(names), 1) - 0.5, -0.5)


def name_columns(ax: Axes, names: Sequence[str]) -> None:
    """Label the places 0, 1, ... along the axis with these names, slanted if they are long."""
    labels, slant = [short(name) for name in names], dict[str, Any]()
    if len(labels) * (max(map(len, labels)) + 1) > _LEVEL_WIDTH:
        slant = {"rotation": 45 if len(labels) <= 20 else 90, "rotation_mode": "anchor"}
        slant |= {"ha": "right", "va": "top" if len(labels) <= 20 else "center"}
    ax.set_xticks(range(len(names)), labels, fontsize=_size_for(names), **slant, **LITERAL)
    ax.set_xlim(-0.5, len(names) - 0.5)


def _size_for(names: Sequence[str]) -> str:
    return "medium" if len(names) <= 16 else "small" if len(names) <= 26 else "x-small"


def rug(ax: Axes, values: np.ndarray) -> None:
    """Mark where the data lie, along the foot of the axes."""
    along_the_foot = ax.get_xaxis_transform()
    ax.vlines(values, 0, 0.03, transform=along_the_foot, color="#555555", lw=0.6, alpha=0.6)


def whole_ticks(ax: Axes) -> None:
    ax.locator_params("x", nbins=10, integer=True, min_n_ticks=1, steps=[1, 2, 5, 10])


def mark_choice(ax: Axes, x: float, y: float, text: str) -> None:
    ax.plot([x], [y], "o", ms=13, mfc="none", mec=ACCENT, mew=2, label=text, zorder=5)
