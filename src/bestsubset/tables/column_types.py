"""Which columns of a file hold numbers, and with which decimal mark."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bestsubset.errors import InputError
from bestsubset.tables.cells import (
    MISSING,
    MISSING_NUMBER,
    SHEET_ERRORS,
    Cells,
    Numbers,
    contains,
    plain_numbers,
    read_numbers,
    without,
)
from bestsubset.tables.options import ReadOptions
from bestsubset.tables.table import Table, listed, quoted

_FLAGS = {"TRUE", "True", "true", "FALSE", "False", "false"}
_SPACES = " \t\r\n\0\xa0\u200b\u202f\u3000\ufeff"
_CODE = re.compile("[A-Z]{2,5}")


def typed_table(
    names: Sequence[str], columns: Sequence[Cells], options: ReadOptions, mark: str
) -> Table:
    """Numbers as floats, TRUE and FALSE as booleans, and the rest as text.

    Some columns may be floats already, read with the decimal `mark`.
    """
    return _Typing(names, options).table(columns, mark)


def stated_table(frame: pd.DataFrame, options: ReadOptions) -> Table:
    """The table of a file that states its columns' names and types."""
    if options.header is False:
        raise InputError("it names its columns, so --no-header does not apply")
    typing = _Typing(list(map(str, frame.columns)), options)
    for place in range(frame.shape[1]) if options.na else ():
        for code in options.na or ():
            typing.mask(frame, place, frame.iloc[:, place].isin([code]), code)
    return typing.finished(frame)


class _Typing:
    def __init__(self, names: Sequence[str], options: ReadOptions) -> None:
        self.names = names
        self.options = options
        self.remarks: dict[tuple[str, str], list[str]] = defaultdict(list)  # with their columns
        self.numbers: dict[int, Numbers] = {}
        self.cells: dict[int, Cells] = {}  # what each column of numbers was read from
        self.with_commas: set[int] = set()
        self.others: dict[int, Any] = {}
        self.unmatched = dict.fromkeys(filter(None, options.na or ()))

    def table(self, columns: Sequence[Cells], mark: str) -> Table:
        floats = {place for place, cells in enumerate(columns) if cells.type == pa.float64()}
        # Numbers go straight to their row. Rows that are left over are never touched, and are free.
        block = np.empty((len(columns), len(columns[0])))
        places: list[int] = []
        for place, cells in enumerate(columns):
            row = block[len(places)]
            if place in floats:
                pieces = [piece.to_numpy(zero_copy_only=False) for piece in cells.chunks]
                if np.isnan(np.concatenate(pieces, out=row)).sum() > cells.null_count:
                    self._report_missing(["NaN"], place)
            else:
                self._read(place, cells, row)
            if place not in self.others:
                places.append(place)
        self.with_commas |= floats if mark == "," else set()
        if self.options.decimal is None:
            self._settle_marks(with_points=bool(floats) and mark == ".")
        for place, numbers in self.numbers.items():
            if numbers.unit:
                self._remark(f"Read numbers without the unit {quoted(numbers.unit)}", place)
        if self.with_commas and self.options.decimal is None:
            self._remark("Read decimal commas", *sorted(self.with_commas))

        frame = pd.DataFrame(block[: len(places)].T, columns=places, copy=False)
        if self.others:
            frame = pd.concat([frame, pd.DataFrame(self.others)], axis=1).sort_index(axis=1)
        frame.columns = pd.Index(self.names)
        return self.finished(frame)

    def finished(self, frame: pd.DataFrame) -> Table:
        """With numeric codes matched by value, since `-200,0` is -200, and with the notes."""
        first, second = ",." if self.with_commas or self.options.decimal == "," else ".,"
        for code in filter(None, self.options.na or ()):
            number = read_numbers(pa.array([code]), first) or read_numbers(pa.array([code]), second)
            for place, dtype in enumerate(frame.dtypes):
                if number and dtype.kind in "fiu":
                    self.mask(frame, place, frame.iloc[:, place] == number.values.item(), code)
        notes = [
            f"{what} in {listed(dict.fromkeys(names))}{advice}."
            for (what, advice), names in self.remarks.items()
        ]
        notes += [f"--na {quoted(code)} matches no value." for code in self.unmatched]
        return Table(frame, tuple(notes))

    def mask(self, frame: pd.DataFrame, place: int, rows: pd.Series, code: str) -> None:
        if rows.any():
            frame.isetitem(place, frame.iloc[:, place].mask(rows))
            self._report_missing([code], place)

    def _remark(self, what: str, *places: int, advice: str = "") -> None:
        self.remarks[what, advice] += [self.names[place] for place in places]

    def _read(self, place: int, cells: Cells, row: np.ndarray) -> None:
        given, decimal = self.options.na or (), self.options.decimal
        if self.names[place] in self.options.levels:
            return self._read_text(place, pc.utf8_trim(cells, _SPACES))
        values = None if given or decimal == "," else plain_numbers(cells)
        found: list[str] = []
        if values is not None and np.isnan(values).sum() == cells.null_count:
            known, numbers = cells, Numbers(values)
        else:
            cells = pc.utf8_trim(cells, _SPACES)
            known, found = without(cells, (*MISSING_NUMBER, *given))
            read = read_numbers(known, decimal or ".")
            if read is None and decimal is None and self._may_have_commas(known):
                read = read_numbers(known, ",")
                self.with_commas |= {place} if read else set()
            # With the user's own list, `None` among 1, 2 and 3 can still become a level.
            unlisted = set(found) - {*(given or MISSING), *SHEET_ERRORS}
            digits = bool(given and unlisted and pc.all(pc.ascii_is_decimal(known)).as_py())
            if read is None or digits or (unlisted and known.null_count == len(known)):
                return self._read_text(place, cells)
            numbers = read
        if _are_padded(known, numbers):
            self.others[place] = _text_series(known)
        else:
            row[:] = numbers.values
            self.numbers[place], self.cells[place] = Numbers(row, numbers.unit), known
        self._report_missing(found, place)

    def _may_have_commas(self, cells: Cells) -> bool:
        """In a comma-separated file, `10.100.100.101` is an address."""
        return self.options.sep != "," or contains(cells, ",")

    def _read_text(self, place: int, cells: Cells) -> None:
        levels = set(pc.unique(cells).drop_null()[:1000].to_pylist()) - {""}
        fitted = self.options.levels.get(self.names[place])
        markers = {*(self.options.na or MISSING), *SHEET_ERRORS, ""}.difference(fitted or ())
        if not (self.options.na or fitted) and _are_codes(levels - markers):
            markers.remove("NA")
            if "NA" in levels:
                self._remark("Kept 'NA' as a level", place, advice=" (--na NA makes it missing)")
        cells, found = without(cells, list(markers))
        self._report_missing(found, place, "" if self.options.na else " (--na '' keeps it a level)")
        if levels - markers <= _FLAGS and not fitted:
            flags = pc.equal(pc.utf8_lower(cells), "true")
            self.others[place] = flags.to_pandas(types_mapper={pa.bool_(): pd.BooleanDtype()}.get)
        else:
            self.others[place] = _text_series(cells)

    def _report_missing(self, markers: list[str], place: int, advice: str = "") -> None:
        for marker in markers:
            self.unmatched.pop(marker, None)
            tip = "" if marker in SHEET_ERRORS else advice
            self._remark(f"Read {quoted(marker)} as missing", place, advice=tip)

    def _settle_marks(self, with_points: bool) -> None:
        """`1.234` and `1,234` read both ways: the file's other columns decide."""
        if self.options.sep == "," and not self.with_commas:
            return
        doubtful: dict[int, Numbers] = {}
        for place in sorted(self.numbers.keys() - self.with_commas):
            other = read_numbers(self.cells[place], ",")
            if other is None:
                with_points = True
            elif not np.array_equal(other.values, self.numbers[place].values, equal_nan=True):
                doubtful[place] = other
        if self.with_commas and not with_points:
            for place, other in doubtful.items():
                self.numbers[place].values[:] = other.values
            self.with_commas |= doubtful.keys()
            return
        for place, other in doubtful.items():
            cells, values = self.cells[place], self.numbers[place].values
            no_lead = not with_points and (self.options.sep == ";" or contains(cells, ","))
            # Bare hundreds beside `1.624` and `3.449` suggest thousands, whatever the rest says.
            same = values == other.values
            bare = abs(values[same]).max(initial=0) > 10 * np.nanmedian(abs(values[~same]))
            if self.with_commas or no_lead or bare:
                example = cells.filter(pc.match_substring_regex(cells, "[.,]"))[0].as_py()
                raise InputError(
                    f"column {quoted(self.names[place])} holds {quoted(example)}, where the mark "
                    "could set off decimals or thousands; give --decimal . or --decimal ,"
                )


def _are_padded(cells: Cells, numbers: Numbers) -> bool:
    """Whole numbers with leading zeros may be codes, and `01` need not mean `1`."""
    head = numbers.values[:8]
    if (np.rint(head) < head).any() or (np.rint(head) > head).any():
        return False
    zero_first = pc.starts_with(cells, "0").fill_null(False).to_numpy(zero_copy_only=False)
    if not (numbers.values[zero_first] >= 1).any():
        return False
    return bool(pc.all(pc.ascii_is_decimal(cells)).as_py())


def _are_codes(levels: set[str]) -> bool:
    """Among `EU` and `APAC`, `NA` is North America."""
    return all(map(_CODE.fullmatch, levels)) and any(len(code) == 2 for code in levels - {"NO"})


def _text_series(cells: Cells) -> pd.Series:
    return pd.Series(pd.array(cells, dtype=pd.StringDtype("pyarrow")))
