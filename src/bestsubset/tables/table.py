"""What a user can say about a file, and the dataset that comes back."""

import os
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bestsubset.errors import InputError

_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}


class Unreadable(InputError):
    """Why a file holds no table, as a clause. `read_table` adds the file's name."""


def too_large(most_bytes: int) -> Unreadable:
    return Unreadable(f"it holds more than {most_bytes >> 30} GiB, the limit for a file")


@dataclass(frozen=True)
class ReadOptions:
    """How `read_table` reads a file. What is left out is worked out from the file.

    Attributes:
        sep: The separator: one character, "tab" or "space".
        decimal: The decimal mark, "." or ",".
        encoding: The text's encoding, such as "cp1252".
        na: Text or numbers that mean a missing value. "educ=98", or {"educ": [98]}, is for one
            column only.
        sheet: A workbook's sheet: its name, or its number from 1.
        skip_rows: The number of rows above the header.
        header: False if there is none. The columns are then x0, x1 and so on.
        labels: False keeps the codes of a Stata, SAS or SPSS file, in place of their labels.
        catalog: The .sas7bcat file with a SAS data set's value labels.
    """

    sep: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    na: Collection[str] | None = None
    sheet: str | int | None = None
    skip_rows: int | None = None
    # Columns to keep as text, with values that are never missing: a model's `coding.text_levels`.
    levels: Mapping[str, Collection[str]] = field(default_factory=dict)
    header: bool | None = None
    labels: bool = True
    catalog: str | os.PathLike[str] | None = None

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
        if not isinstance(self.labels, bool):
            raise InputError("`labels` must be True or False, not {!r}.", self.labels)
        object.__setattr__(self, "na", _na_texts(self.na) or None)


def _na_texts(given: Any) -> tuple[str, ...]:
    """Return `na` as the command would be given it."""
    if isinstance(given, Mapping):
        return tuple(f"{name}={text}" for name, own in given.items() for text in _na_texts(own))
    if given is None:
        return ()
    texts = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    return tuple(str(text).strip() for text in texts)


class Labelled(NamedTuple):
    """A column with value labels, in both of its forms."""

    codes: pd.Series
    levels: pd.Series
    labels: frozenset[str]  # all that the file declares


@dataclass(frozen=True, eq=False)
class Dataset:
    frame: pd.DataFrame
    notes: tuple[str, ...] = ()  # what reading it took
    kept: NDArray[np.bool_] | None = None  # which rows of the file are in `frame`; None for all
    labelled: Mapping[str, Labelled] = field(default_factory=dict, repr=False)
    weight_by: str | None = None  # the column that an SPSS file is weighted by

    def as_fitted(self, factors: Mapping[str, Collection[str]]) -> "Dataset":
        """Use labels where a model's `factors` have them as levels, and codes elsewhere.

        A few new rows cannot show which of the two a column is.
        """
        if not self.labelled:
            return self
        frame = self.frame.copy(deep=False)
        alike = {name.casefold(): levels for name, levels in factors.items()}
        for name, column in self.labelled.items():
            fitted = factors.get(name) or alike.get(name.casefold(), ())
            other = column.codes if column.labels.isdisjoint(fitted) else column.levels
            # A column that the user has changed since it was read is left alone.
            if name in frame and any(map(frame[name].equals, (column.codes, column.levels))):
                frame[name] = other
        return replace(self, frame=frame)

    def every_row(self) -> pd.DataFrame:
        """Return a row for each of the file's, with missing values in those that were skipped."""
        if self.kept is None or self.kept.all():
            return self.frame
        return self.frame.set_axis(np.flatnonzero(self.kept)).reindex(range(len(self.kept)))
