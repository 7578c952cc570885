"""What a user can say about a file, and the dataset that comes back."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bestsubset.errors import InputError

_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}


class Unreadable(InputError):
    """Why a file holds no table, as a clause. `read_table` adds the file's name."""


@dataclass(frozen=True)
class ReadOptions:
    sep: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    na: Sequence[str] | None = None  # missing everywhere, and the only missing text among levels
    sheet: str | int | None = None  # a name, or a number from 1
    skip_rows: int | None = None  # the rows above the header
    # Columns to keep as text, with values that are never missing: a model's `coding.text_levels`.
    levels: Mapping[str, Collection[str]] = field(default_factory=dict)
    header: bool | None = None  # without one, the columns are x0, x1 and so on

    def __post_init__(self) -> None:
        if self.sep is not None:
            sep = _SEPARATOR_NAMES.get(self.sep, self.sep)
            if len(sep) != 1 or not sep.isascii() or sep in '"\r\n\0':
                raise InputError("`sep` must be one character, 'tab' or 'space', not {!r}.", sep)
            object.__setattr__(self, "sep", sep)
        if self.decimal not in (None, ".", ","):
            raise InputError("`decimal` must be '.' or ',', not {!r}.", self.decimal)
        if self.skip_rows is not None and self.skip_rows < 0:
            raise InputError("`skip_rows` must be 0 or more, not {}.", self.skip_rows)
        if self.header is not None and not isinstance(self.header, bool):
            raise InputError("`header` must be True or False, not {!r}.", self.header)
        given = [self.na] if isinstance(self.na, str | float | int) else self.na or ()
        object.__setattr__(self, "na", tuple(str(text).strip() for text in given) or None)


@dataclass(frozen=True, eq=False)
class Dataset:
    frame: pd.DataFrame
    notes: tuple[str, ...] = ()  # what reading it took
    kept: NDArray[np.bool_] | None = None  # which rows of the file are in `frame`; None for all

    def every_row(self) -> pd.DataFrame:
        """One row for each of the file's, with missing values in those that were skipped."""
        if self.kept is None or self.kept.all():
            return self.frame
        return self.frame.set_axis(np.flatnonzero(self.kept)).reindex(range(len(self.kept)))
