"""Numbers as people read them, and users' text made harmless to a terminal or a spreadsheet."""

import math
import re
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, TypeGuard

from bestsubset.errors import joined

if TYPE_CHECKING:
    import pandas as pd

MISSING = "-"

# Control characters, lone surrogates, line separators and changes of writing direction.
_ACTIVE = re.compile(
    r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]",
)


def visible(text: object) -> str:
    """Return the text on one line, with each character that a terminal would obey spelled out."""
    return _ACTIVE.sub(lambda match: ascii(match.group())[1:-1], str(text))


def spreadsheet_text(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    text = visible(text)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def is_finite(value: float | None) -> TypeGuard[float]:
    return value is not None and math.isfinite(value)


def number(value: float | None, digits: int = 6) -> str:
    """Round to significant digits, but never within the whole part of an everyday number."""
    if not is_finite(value):
        return MISSING
    if 10**digits - 1 <= abs(value) < 1e12:
        return f"{value:.0f}"
    return f"{value + 0.0:.{digits}g}"


def aligned(values: Iterable[float | None], digits: int = 6) -> list[str]:
    """Format numbers with their decimal points in line, if their magnitudes allow it."""
    values = list(values)
    sizes = [abs(value) for value in values if value and math.isfinite(value)]
    if not sizes or not 1e-3 <= min(sizes) <= max(sizes) < min(1e12, 1e4 * min(sizes)):
        return [number(value, digits) for value in values]
    decimals = max(0, digits - 1 - math.floor(math.log10(max(sizes))))
    return [fixed(value, decimals) for value in values]


def fixed(value: float | None, decimals: int) -> str:
    if not is_finite(value):
        return MISSING
    return f"{value:z.{decimals}f}" if abs(value) < 1e9 else number(value, 4)


def percent(share: float | None) -> str:
    if not is_finite(share):
        return MISSING
    if 0.99 < share < 1:  # nearly all is not all
        return f"{math.floor(1000 * share) / 10}%"
    return f"{100 * share:.0f}%" if abs(share) >= 0.1 else f"{100 * share + 0.0:.2g}%"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(names: Iterable[str], limit: int | None = None) -> str:
    return joined(", ", names, limit)


def as_csv(frame: "pd.DataFrame") -> str:
    worded = [name for name, kind in frame.dtypes.items() if kind.kind not in "biufc"]
    safe = frame.assign(**{name: frame[name].map(_cell) for name in worded})
    return safe.rename(columns=_cell).to_csv(index=False, na_rep="NA", lineterminator="\n")


def _cell(value: Any) -> Any:
    if isinstance(value, list | tuple):  # a model's terms
        value = " + ".join(value)
    return spreadsheet_text(value) if isinstance(value, str) else value
