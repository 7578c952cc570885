"""Whatever table or array a user hands over, as named columns."""

import os
from collections import Counter
from collections.abc import Collection, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from bestsubset.errors import InputError, capital, listed, quoted
from bestsubset.keywords import unknown
from bestsubset.linalg.observations import Floats
from bestsubset.tables.reading import read_table
from bestsubset.tables.table import Dataset, ReadOptions

MOST_COLUMNS = 1_000_000
MOST_CELLS = 1_000_000_000  # of a design that has to be built; a user's own array may be larger


class Frame:
    """Columns by name. An array's are x0, x1 and so on, and an array of floats is not copied."""

    def __init__(
        self,
        given: Any,
        options: ReadOptions | None = None,
        fitted: Mapping[str, Collection[str]] | None = None,
    ) -> None:
        """Read a table. Rows to predict come with the `fitted` levels of the model's factors."""
        if isinstance(given, str | os.PathLike):
            given = read_table(given, options)
        self.notes = list(given.notes) if isinstance(given, Dataset) else []
        self.labelled = given.labelled if isinstance(given, Dataset) else {}
        self.weight_by = given.weight_by if isinstance(given, Dataset) else None
        data = given
        if isinstance(given, Dataset):
            data = given.frame if fitted is None else given.as_fitted(fitted).every_row()
        self.data, self.named = _as_pandas(data)
        self.rows, self.width = self.data.shape
        self.indexed = isinstance(given, pd.DataFrame | pd.Series)
        if self.named:
            self.names = [_name(label) for label in self.data.columns.tolist()]
        else:
            self.names = [f"x{place}" for place in range(self.width)]
        self.places = dict(zip(self.names, range(self.width), strict=True))
        self.repeated = self._find_repeats() if len(self.places) < self.width else set()
        self.numeric = np.array([dtype.kind in "fiub" for dtype in self.data.dtypes.tolist()], bool)

    def spelt(self, name: Any) -> Any:
        """Return the name as the table spells it, if one column matches it but for case."""
        if not isinstance(name, str) or name in self.places:
            return name
        return self._by_lower_case.get(name.casefold(), name)

    @cached_property
    def _by_lower_case(self) -> dict[str, str]:
        counts = Counter(map(str.casefold, self.places))
        return {name.casefold(): name for name in self.places if counts[name.casefold()] == 1}

    def place(self, name: str) -> int:
        if name not in self.places:
            if name in self.data.index.names:
                raise InputError(
                    f"{quoted(name)} is in the table's index; reset_index() makes it a column."
                )
            raise unknown(name, self.places, "column")
        if name in self.repeated:
            raise InputError(f"Two different columns are named {quoted(name)}; rename one.")
        return self.places[name]

    def column(self, name: str) -> pd.Series:
        return self.data.iloc[:, self.place(name)]

    def is_logical(self, name: str) -> bool:
        """Whether a column holds True and False, with or without gaps."""
        return name in self._logical_columns

    @cached_property
    def _logical_columns(self) -> set[str]:
        return {
            self.names[place]
            for place, dtype in enumerate(self.data.dtypes.tolist())
            if dtype.kind in "bO"
            and pd.api.types.infer_dtype(self.data.iloc[:, place]) == "boolean"
        }

    def use_codes(self, name: str) -> None:
        """Replace a column's value labels by its codes, where it has to be numbers."""
        both = self.labelled.get(name)
        if both and both.codes.dtype.kind == "f" and self.column(name).equals(both.levels):
            self.data = self.data.copy(deep=False)
            self.data[name] = both.codes
            self.numeric[self.place(name)] = True
            gaps = listed(both.levels[both.codes.isna()].dropna().unique().tolist())
            self.notes.append(
                f"{quoted(name)} has to be numbers, so its codes are used in place of its labels"
                + (f", and {gaps} is missing." if gaps else ".")
            )

    def numbers(self, indices: list[int]) -> Floats:
        """Return columns of a numeric type as a matrix, with NaN where missing."""
        first = indices[0] if indices else 0
        run = range(first, first + len(indices))
        # A slice is a view.
        is_run = indices == list(run)
        part = (
            self.data.iloc[:, run.start : run.stop] if is_run else self.data.take(indices, axis=1)
        )
        try:
            return part.to_numpy(np.float64)
        except (TypeError, ValueError):  # a nullable type that holds pd.NA
            return part.astype(np.float64).to_numpy()

    def vector(self, given: Any, what: str) -> pd.Series:
        """Return a vector given beside the table, checked to match it row for row."""
        if isinstance(given, pd.DataFrame) and given.shape[1] == 1:
            given = given.iloc[:, 0]
        if isinstance(given, pd.Series):
            ours, theirs = self.data.index, given.index
            differ = self.indexed and len(ours) == len(theirs) and not ours.equals(theirs)
            if differ and set(ours) == set(theirs):
                raise InputError(
                    f"{capital(what)} has the table's row labels in another order; put both "
                    "in one order, or pass its .to_numpy() to match rows by position."
                )
            series = given
        else:
            values, _ = _as_pandas(given)
            if values.shape[1] != 1:
                raise InputError(
                    f"{capital(what)} must be one vector, not {values.shape[1]:,} columns."
                )
            series = values.iloc[:, 0].rename(getattr(given, "name", None) or None)
        if len(series) != self.rows:
            raise InputError(f"{capital(what)} has {len(series):,} values for {self.rows:,} rows.")
        return series

    def _find_repeats(self) -> set[str]:
        """Return the names that different columns share. An exact repeat counts once."""
        differing = set()
        counts = Counter(self.names)
        for place, name in enumerate(self.names):
            last = self.places[name]
            if place != last and not self.data.iloc[:, place].equals(self.data.iloc[:, last]):
                differing.add(name)
        same = [name for name, count in counts.items() if count > 1 and name not in differing]
        self.notes += [f"Column {quoted(name)} is given twice, and counts once." for name in same]
        return differing


def check_cells(rows: int, columns: int, advice: str = "") -> None:
    if columns > MOST_COLUMNS:
        raise InputError(f"There are {columns:,} columns; the limit is {MOST_COLUMNS:,}{advice}.")
    if rows * columns > MOST_CELLS:
        raise InputError(
            f"{rows:,} rows by {columns:,} coded columns would take "
            f"{rows * columns * 8 / 1000000000.0:,.1f} GB; the limit is {MOST_CELLS:,} "
            f"numbers{advice}."
        )


def _name(label: Any) -> str:
    return " ".join(filter(None, map(str, label))) if isinstance(label, tuple) else str(label)


def _as_pandas(given: Any) -> tuple[pd.DataFrame, bool]:
    """Return a DataFrame, and whether its columns came with names."""
    if type(given).__name__ == "LazyFrame":
        given = given.collect()
    if hasattr(given, "to_pandas"):
        given = given.to_pandas()
    if sparse.issparse(given):
        check_cells(*given.shape)
        given = given.toarray()
    if isinstance(given, pd.Series):
        return given.to_frame(), given.name is not None
    if isinstance(given, pd.DataFrame):
        check_cells(0, given.shape[1])
        return given, True
    try:
        return _from_containers(given)
    except InputError:
        raise
    except (TypeError, ValueError) as error:
        kind = type(given).__name__
        raise InputError(f"This {kind} is not a table or an array of rows: {error}.") from None


def _from_containers(given: Any) -> tuple[pd.DataFrame, bool]:
    if isinstance(given, Mapping):
        one_row = all(np.ndim(value) == 0 for value in given.values())
        return pd.DataFrame([given] if one_row else given), True
    if isinstance(given, list | tuple):
        if len({len(row) for row in given if isinstance(row, list | tuple | np.ndarray)}) > 1:
            raise ValueError("its rows differ in length")
        return pd.DataFrame(list(given)), len(given) > 0 and isinstance(given[0], Mapping)
    if isinstance(given, pd.Categorical | pd.Index | pd.api.extensions.ExtensionArray):
        return pd.DataFrame({0: given}), False
    array = given if isinstance(given, np.ma.MaskedArray) else np.asarray(given)
    if array.ndim not in (1, 2):
        raise ValueError(f"it has {array.ndim} dimensions")
    check_cells(0, array.shape[1] if array.ndim == 2 else 1)
    if not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder("="))
    return pd.DataFrame(array, copy=False), array.dtype.names is not None
