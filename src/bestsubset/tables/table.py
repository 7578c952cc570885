"""A table as it was read."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice

import numpy as np
import pandas as pd
from numpy.typing import NDArray

_LONGEST_QUOTE = 60


@dataclass(frozen=True, eq=False)
class Table:
    frame: pd.DataFrame
    notes: tuple[str, ...] = ()  # what reading it took
    kept: NDArray[np.bool_] | None = None  # which rows of the file are in `frame`; None for all

    def every_row(self) -> pd.DataFrame:
        """One row for each of the file's, with missing values in those that were skipped."""
        if self.kept is None or self.kept.all():
            return self.frame
        return self.frame.set_axis(np.flatnonzero(self.kept)).reindex(range(len(self.kept)))


def quoted(text: str) -> str:
    """A user's text inside a message: short, and with control characters spelt out."""
    return repr(text if len(text) <= _LONGEST_QUOTE else text[:_LONGEST_QUOTE] + "…")


def listed(texts: Iterable[str], most: int = 6) -> str:
    """The first few of a user's names or values."""
    texts = list(texts)
    shown = ", ".join(map(quoted, islice(texts, most)))
    return shown if len(texts) <= most else f"{shown} and {len(texts) - most:,} more"
