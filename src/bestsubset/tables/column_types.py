"""What each column of a file holds: numbers, true and false, or text; and what is missing."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bestsubset.errors import Message
from bestsubset.tables.cells import (
    MISSING,
    MISSING_NUMBER,
    SHEET_ERRORS,
    Cells,
    Numbers,
    contains,
    infer_numbers,
    plain_numbers,
    without,
)
from bestsubset.tables.table import ReadOptions, Unreadable, listed, quoted

_FLAGS = {"TRUE", "True", "true", "FALSE", "False", "false"}
_SPACES = " \t\r\n\0\xa0\u200b\u202f\u3000\ufeff"
_CODE = re.compile("[A-Z]{2,5}")


class ColumnReader:
    """Reads the columns of one file, and says each assumption once, with its columns."""

    def __init__(self, options: ReadOptions) -> None:
        self.options = options
        self._assumed: dict[tuple[str, str], dict[str, None]] = defaultdict(dict)
        self._unmatched = dict.fromkeys(filter(None, options.na or ()))

    def notes(self) -> list[str]:
        notes = [
            f"{what} in {listed(names)}" + tip + "." for (what, tip), names in self._assumed.items()
        ]
        return notes + [
            Message("`na={}` matches no value.", quoted(code)) for code in self._unmatched
        ]

    def frame(self, names: Sequence[str], columns: Sequence[Cells], mark: str) -> pd.DataFrame:
        """Some columns may be floats already, read with the decimal `mark`."""
        # Numbers go straight to their row. Rows that are left over are never touched, and are free.
        block = np.empty((len(columns), len(columns[0])))
        numeric: dict[int, Numbers] = {}
        others: dict[int, Any] = {}
        for place, (name, cells) in enumerate(zip(names, columns, strict=True)):
            column = self._read(name, cells, mark, block[len(numeric)])
            (numeric if isinstance(column, Numbers) else others)[place] = column
        if self.options.decimal is None:
            self._settle_marks(names, numeric)
        for place, numbers in numeric.items():
            if numbers.unit:
                self._note(f"Read numbers without the unit {quoted(numbers.unit)}", names[place])
        commas = [names[place] for place, numbers in numeric.items() if numbers.mark == ","]
        for name in commas if self.options.decimal is None else ():
            self._note("Read decimal commas", name)

        frame = pd.DataFrame(block[: len(numeric)].T, columns=list(numeric), copy=False)
        if others:
            frame = pd.concat([frame, pd.DataFrame(others)], axis=1).sort_index(axis=1)
        frame.columns = pd.Index(names)
        self.mask_codes(frame, "," if commas else ".")
        return frame

    def mask_codes(self, frame: pd.DataFrame, mark: str = ".") -> None:
        """Make the user's codes missing, with numbers matched by value: `-200,0` is -200."""
        for code in filter(None, self.options.na or ()):
            number = infer_numbers(pa.array([code]), mark) or infer_numbers(pa.array([code]))
            value = number.values.item() if number else np.nan
            for place, (name, column) in enumerate(frame.items()):
                rows = column == value if column.dtype.kind in "fiu" else column.isin([code])
                if code not in self.options.levels.get(name, ()) and rows.any():
                    frame.isetitem(place, column.mask(rows))
                    self._note_missing([code], str(name))

    def _note(self, what: str, name: str, tip: str = "") -> None:
        self._assumed[what, tip][name] = None

    def _note_missing(self, markers: list[str], name: str, tip: str = "") -> None:
        for marker in markers:
            self._unmatched.pop(marker, None)
            self._note(
                f"Read {quoted(marker)} as missing", name, "" if marker in SHEET_ERRORS else tip
            )

    def _read(self, name: str, cells: Cells, mark: str, row: np.ndarray) -> Any:
        """A Series, or `Numbers` whose values are in `row`."""
        if cells.type == pa.float64():
            np.concatenate([part.to_numpy(zero_copy_only=False) for part in cells.chunks], out=row)
            self._note_missing(["NaN"] if np.isnan(row).sum() > cells.null_count else [], name)
            return Numbers(row, cells, mark)
        if name in self.options.levels:
            return self._text(name, pc.utf8_trim(cells, _SPACES))
        values = None if self.options.na or self.options.decimal == "," else plain_numbers(cells)
        if values is not None and np.isnan(values).sum() == cells.null_count:
            numbers: Numbers | None = Numbers(values, cells)
        else:
            cells = pc.utf8_trim(cells, _SPACES)
            numbers = self._numbers(name, cells)
        if numbers is None:
            return self._text(name, cells)
        if _are_padded(numbers):
            return _text_series(numbers.cells)
        row[:] = numbers.values
        return numbers._replace(values=row)

    def _numbers(self, name: str, cells: Cells) -> Numbers | None:
        """Numbers as people write them, among text that means missing."""
        given, decimal = self.options.na or (), self.options.decimal
        known, found = without(cells, (*MISSING_NUMBER, *given))
        numbers = infer_numbers(known, decimal or (None if self.options.sep == "," else ".,"))
        # With the user's own list, `None` among 1, 2 and 3 can still become a level.
        unlisted = set(found) - {*(given or MISSING), *SHEET_ERRORS}
        digits = given and unlisted and pc.all(pc.ascii_is_decimal(known)).as_py()
        if numbers is None or digits or (unlisted and known.null_count == len(known)):
            return None
        self._note_missing(found, name)
        return numbers

    def _text(self, name: str, cells: Cells) -> pd.Series:
        levels = set(pc.unique(cells).drop_null()[:1000].to_pylist()) - {""}
        given, fitted = self.options.na, self.options.levels.get(name)
        markers = {*(given or MISSING), *SHEET_ERRORS, ""}.difference(fitted or ())
        if not (given or fitted) and _are_codes(levels - markers):
            markers.remove("NA")
            if "NA" in levels:
                self._note("Kept 'NA' as a level", name, Message(" (`na='NA'` makes it missing)"))
        cells, found = without(cells, list(markers))
        self._note_missing(found, name, "" if given else Message(" (`na=''` keeps it a level)"))
        if levels - markers <= _FLAGS and not fitted:
            flags = pc.equal(pc.utf8_lower(cells), "true")
            return flags.to_pandas(types_mapper={pa.bool_(): pd.BooleanDtype()}.get)
        return _text_series(cells)

    def _settle_marks(self, names: Sequence[str], numeric: dict[int, Numbers]) -> None:
        """`1.234` and `1,234` read both ways: the file's other columns decide."""
        commas = any(numbers.mark == "," for numbers in numeric.values())
        if self.options.sep == "," and not commas:
            return
        points, doubtful = False, {}
        for place, numbers in numeric.items():
            other = numbers.with_commas() if numbers.cells.type == pa.string() else None
            points |= other is None and numbers.mark == "."
            if other and not np.array_equal(other.values, numbers.values, equal_nan=True):
                doubtful[place] = other
        for place, other in doubtful.items():
            cells, values = other.cells, numeric[place].values
            if commas and not points:
                values[:], numeric[place] = other.values, other
                continue
            no_lead = not points and (self.options.sep == ";" or contains(cells, ","))
            # Bare hundreds beside `1.624` and `3.449` suggest thousands, whatever the rest says.
            same = values == other.values
            bare = abs(values[same]).max(initial=0) > 10 * np.nanmedian(abs(values[~same]))
            if commas or no_lead or bare:
                example = cells.filter(pc.match_substring_regex(cells, "[.,]"))[0].as_py()
                raise Unreadable(
                    "column {} holds {}, where the mark could set off decimals or "
                    "thousands; give `decimal='.'` or `decimal=','`",
                    quoted(names[place]),
                    quoted(example),
                )


def _are_padded(numbers: Numbers) -> bool:
    """Whole numbers with leading zeros may be codes, and `01` need not mean `1`."""
    cells, head = numbers.cells, numbers.values[:8]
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
