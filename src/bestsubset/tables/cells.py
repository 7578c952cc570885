"""What cells of text hold: numbers as people write them, flags, dates, levels, or nothing."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from functools import cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from bestsubset.errors import Message, listed, quoted
from bestsubset.tables.table import ReadOptions, Unreadable

Cells: TypeAlias = pa.Array | pa.ChunkedArray  # of text, unless said; null where missing

# Missing wherever they stand, unless the user gives a list.
MISSING = ("NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "<NA>", "#N/A", "#NA", "\\N", "?")
SHEET_ERRORS = ("#DIV/0!", "#VALUE!", "#REF!", "#NUM!", "#NAME?", "#NULL!", "#SPILL!", "#CALC!")
# These are missing only among numbers: elsewhere `None` or `-` can be a level.
_DASHES = ("-", "--", "–", "—")
_MISSING_WORDS = ("na", "n.a.", "NAN", "Null", "None", "none", "missing")
MISSING_NUMBER = (*MISSING, "", ".", "..", *_DASHES, *_MISSING_WORDS, *SHEET_ERRORS, "*")

CURRENCY = "[A-Z]{0,2}[$€£¥₹]|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|SEK|NOK|DKK|PLN"
_PARTS = (
    rf"^(?P<open>[-+(]?) ?(?P<currency>{CURRENCY}|) ?(?P<minus>-?)"
    r"(?P<digits>(?:[\d.,][\d.,' ]*)?\d[.,]?(?:[eE][-+]?\d+)?)"
    r" ?(?P<unit>(?:[A-Za-z%$\x80-\x{ffff}][A-Za-z/^\x80-\x{ffff}]{0,7})?)(?P<close>[-)]?)$"
)
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_ZONE = r" ?(?:z|utc|gmt|[-+]\d\d(?::?\d\d)?)?"
_TIME = rf"\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)? ?(?:[ap]m)?{_ZONE}"
_DATE = re.compile(
    rf"(?:\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](?:\d\d){{1,2}}|[12]\d{{3}}-[01]\d"
    rf"|\d\d?[- ./]*{_MONTH}[- ,/]*\d{{2,4}}|{_MONTH} \d\d?,? \d{{4}}"
    rf"|[12]\d{{3}}[- ]?(?:{_MONTH}|q[1-4]|w[0-5]\d)"
    r"|[12]\d{3}[01]\d[0-3]\d(?=[t _]))"  # eight digits alone are a number
    rf"(?:[t ,:_]+(?:{_TIME}|(?:\d\d){{1,3}}(?:\.\d+)?{_ZONE}))?|{_TIME}",
    re.IGNORECASE,
)
_FLAGS = {"TRUE", "True", "true", "FALSE", "False", "false"}
_SPACES = " \t\r\n\0\xa0\u200b\u202f\u3000\ufeff"
_CODE = re.compile("[A-Z]{2,5}")
_FEW_LEVELS = 10
_PROBE = 20
_OTHER_MARK = {  # where it cannot be grouping thousands
    decimal: re.compile(rf"^\W*0[{other}]|[{other}](?!\d{{3}}(?![\deE])|\d\d,)")
    for decimal, other in [(".", ","), (",", ".")]
}
NUMBER_START = re.compile(rf"\W*(({CURRENCY})?\W*\d|inf(inity)?$)", re.IGNORECASE)


class Numbers(NamedTuple):
    values: NDArray[np.float64]  # NaN where missing
    cells: Cells  # what they were read from
    mark: str = "."  # the decimal mark
    unit: str = ""  # written in every cell, and dropped

    def with_commas(self) -> "Numbers | None":
        """Return the reading with a decimal comma, if there is one: `1,234` has two."""
        return infer_numbers(self.cells, ",") if self.mark == "." else None


def infer_numbers(cells: Cells, marks: str | None = None) -> Numbers | None:
    """Read the cells as numbers, by the first decimal mark that suits them all.

    Unless `marks` names it, a decimal comma is tried only where there is a comma, so that
    `10.100.100.101` stays an address.
    """
    if numbers := _read_numbers(cells, (marks or ".")[0]):
        return numbers
    commas = marks == ".," if marks else contains(cells, ",")
    return _read_numbers(cells, ",") if commas else None


def plain_numbers(cells: Cells) -> NDArray[np.float64] | None:
    """Return the values, if all are written as a program would write them."""
    try:
        # A cast that fails pays dearly for every cell, so one cell is tried first.
        float((cells[0].as_py() if len(cells) else None) or 0)
        return cells.cast(pa.float64()).to_numpy(zero_copy_only=False)
    except ValueError:
        return None


def _read_numbers(cells: Cells, decimal: str) -> Numbers | None:
    """Return the values, if every cell is a number with this decimal mark."""
    head = list(filter(None, cells[:_PROBE].to_pylist()))
    if not all(map(NUMBER_START.match, head)):
        return None
    if any(map(_OTHER_MARK[decimal].search, head)):
        return None
    if decimal == "." or not contains(cells, "."):
        values = plain_numbers(cells if decimal == "." else pc.replace_substring(cells, ",", "."))
        if values is not None:
            return Numbers(values, cells, decimal)
    if len(cells) > 1000 and not pc.all(look_numeric(cells[:100]), min_count=0).as_py():
        return None
    return _formatted_numbers(cells, decimal)


def look_numeric(cells: Cells) -> Cells:
    """Mark the cells that hold a number, with any decimal mark, sign or unit."""
    return pc.match_substring_regex(_tidied(cells), _PARTS + r"|(?i)^[-+]?inf(inity)?$")


def two_readings(cells: Cells) -> Message:
    """Describe a column in which `1,234` could be either of two numbers."""
    example = cells.filter(pc.match_substring_regex(cells, "[.,]"))[0].as_py()
    return (
        f"holds {quoted(example)}, where the mark could set off decimals or thousands; "
        + Message("convert it, or give `decimal='.'` or `decimal=','` to read its file")
    )


def contains(cells: Cells, text: str) -> bool:
    return bool(pc.any(pc.match_substring(cells, text)).as_py())


def without(cells: Cells, markers: Sequence[str]) -> tuple[Cells, list[str]]:
    """Return the cells with these markers made missing, and the markers that were there."""
    marked = pc.is_in(cells, pa.array(markers, cells.type))
    found = pc.unique(cells.filter(marked)).to_pylist()
    if not found:
        return cells, []
    return pc.if_else(marked, pa.scalar(None, cells.type), cells), [text for text in found if text]


def are_dates(texts: Iterable[str]) -> bool:
    dates = [_DATE.fullmatch(text) is not None for text in texts]
    return sum(dates) > len(dates) / 2


def _tidied(cells: Cells) -> Cells:
    """Make full-width digits, odd spaces and typographic signs plain."""
    if pc.all(pc.string_is_ascii(cells)).as_py():
        return cells
    # Normalising would turn a power into one more digit.
    cells = pc.replace_substring_regex(cells, "[¹²³⁰-⁹]", "^")
    cells = pc.replace_substring_regex(pc.utf8_normalize(cells, "NFKD"), "[−–]", "-")
    return pc.replace_substring(cells, "’", "'")


def _formatted_numbers(cells: Cells, decimal: str) -> Numbers | None:
    """Read numbers with grouped thousands, an accountant's sign, or one unit throughout."""
    parts = pc.extract_regex(_tidied(cells), _PARTS)
    if parts.null_count > cells.null_count:
        return None
    opening, currency, minus, digits, unit, closing = parts.flatten()
    units = pc.unique(pc.binary_join_element_wise(currency, unit, pa.scalar("", unit.type)))
    units = units.drop_null().to_pylist()
    group = "[,' ]" if decimal == "." else "[.' ]"
    whole = rf"(\d*|[1-9]\d{{0,2}}({group}\d{{3}})+|[1-9]\d?(,\d\d)+,\d{{3}})"
    wellformed = pc.match_substring_regex(digits, rf"^{whole}(\{decimal}\d*)?([eE].*)?$")
    balanced = pc.equal(pc.equal(opening, "("), pc.equal(closing, ")"))
    if len(units) != 1 or not pc.all(pc.and_(wellformed, balanced)).as_py():
        return None
    # A few values such as `3G` and `4G`, or `36 months` and `60 months`, are levels.
    few = pc.count_distinct(digits).as_py() <= _FEW_LEVELS
    if units[0].isalpha() and few and not contains(digits, decimal):
        return None
    digits = pc.replace_substring(pc.replace_substring_regex(digits, group, ""), ",", ".")
    values = plain_numbers(digits)
    if values is None:
        return None
    negative = pc.or_(
        pc.or_(pc.equal(opening, "-"), pc.equal(minus, "-")), pc.not_equal(closing, "")
    )
    signed = np.where(np.asarray(negative.fill_null(False)), -values, values)
    return Numbers(signed, cells, decimal, units[0])


class MissingCodes:
    """The user's `na` for one table. `educ=98` is for one column, if the table has `educ`."""

    def __init__(self, given: Collection[str], names: Iterable[str]) -> None:
        # Each code, with the entry of `na` that gave it.
        self._everywhere: dict[str, str] = {}
        self._by_column: dict[str, dict[str, str]] = defaultdict(dict)
        exact = {name: name for name in names} if given else {}
        columns = {name.casefold(): name for name in exact}
        for entry in given:
            for sign in re.finditer("=", entry):
                written, code = entry[: sign.start()].strip(), entry[sign.end() :].strip()
                if name := exact.get(written) or columns.get(written.casefold()):
                    self._by_column[name][code] = entry
                    break
            else:
                self._everywhere[entry] = entry

    def of(self, name: str) -> dict[str, str]:
        """Return the codes that apply to a column, each with the entry that gave it."""
        return self._everywhere | self._by_column.get(name, {})


class ColumnReader:
    """Reads the columns of one file, and says each assumption once, with its columns."""

    def __init__(self, options: ReadOptions, names: Sequence[str]) -> None:
        self.options = options
        self._names = names
        self._codes = MissingCodes(options.na or (), names)
        self._assumed: dict[tuple[str, str], dict[str, None]] = defaultdict(dict)
        self._matched: set[str] = set()  # entries of `na`

    def notes(self) -> list[str]:
        notes = [
            f"{what} in {listed(names)}" + tip + "." for (what, tip), names in self._assumed.items()
        ]
        for entry in dict.fromkeys(self.options.na or ()):
            if entry and not entry.endswith("=") and entry not in self._matched:
                notes.append(Message("`na={}` matches no value.", quoted(entry)))
        return notes

    def frame(self, columns: Sequence[Cells], mark: str) -> pd.DataFrame:
        """Make the table. Some columns may be floats already, read with the decimal `mark`."""
        names = self._names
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
        if self.options.decimal is None:
            for name in commas:
                self._note("Read decimal commas", name)

        frame = pd.DataFrame(block[: len(numeric)].T, columns=list(numeric), copy=False)
        if others:
            frame = pd.concat([frame, pd.DataFrame(others)], axis=1).sort_index(axis=1)
        frame.columns = pd.Index(names)
        self.mask_codes(frame, "," if commas else ".")
        return frame

    def mask_codes(self, frame: pd.DataFrame, mark: str = ".") -> None:
        """Make the user's codes missing, with numbers matched by value: `-200,0` is -200."""
        if not self.options.na:
            return
        for place, (name, column) in enumerate(list(frame.items())):
            for code in self._codes.of(str(name)):
                if not code or code in self.options.levels.get(name, ()):
                    continue
                rows = _holds_code(column, code, _code_value(code, mark))
                if rows.any():
                    column = column.mask(rows)
                    frame.isetitem(place, column)
                    self._note_missing([code], str(name))

    def _note(self, what: str, name: str, tip: str = "") -> None:
        self._assumed[what, tip][name] = None

    def _note_missing(self, markers: list[str], name: str, tip: str = "") -> None:
        for marker in markers:
            self._matched.add(self._codes.of(name).get(marker, ""))
            self._note(
                f"Read {quoted(marker)} as missing", name, "" if marker in SHEET_ERRORS else tip
            )

    def _read(self, name: str, cells: Cells, mark: str, row: np.ndarray) -> Any:
        """Read a column as a Series, or as `Numbers` whose values are in `row`."""
        if cells.type == pa.float64():
            row[:] = cells.to_numpy(zero_copy_only=False)
            if np.count_nonzero(np.isnan(row)) > cells.null_count:
                self._note_missing(["NaN"], name)
            return Numbers(row, cells, mark)
        if name in self.options.levels:
            return self._text(name, pc.utf8_trim(cells, _SPACES))
        is_special = self._codes.of(name) or self.options.decimal == ","
        values = None if is_special else plain_numbers(cells)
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
        """Read numbers as people write them, among text that means missing."""
        given, decimal = self._codes.of(name), self.options.decimal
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
        given, fitted = self._codes.of(name), self.options.levels.get(name)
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
        """Decide from the other columns whether `1.234` and `1,234` are decimals or thousands."""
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
                raise Unreadable(f"column {quoted(names[place])} " + two_readings(cells))


@cache
def _code_value(code: str, mark: str) -> float | None:
    number = infer_numbers(pa.array([code]), mark) or infer_numbers(pa.array([code]))
    return number.values.item() if number else None


def _holds_code(column: pd.Series, code: str, value: float | None) -> NDArray[np.bool_]:
    """Mark the rows that hold a code, as text or as a number of any type."""
    if value is None or column.dtype.kind in "bmM":
        return column.isin([code]).to_numpy(bool)
    if column.dtype.kind in "fiu":
        return (column == value).to_numpy(bool, na_value=False)
    if pd.api.types.infer_dtype(column) == "decimal":
        return column.astype(float).to_numpy() == value
    return column.isin([code, value]).to_numpy(bool)


def _are_padded(numbers: Numbers) -> bool:
    """Whether whole numbers have leading zeros, so that `01` need not mean `1`."""
    cells, head = numbers.cells, numbers.values[:8]
    if (np.rint(head) < head).any() or (np.rint(head) > head).any():
        return False
    zero_first = pc.starts_with(cells, "0").fill_null(False).to_numpy(zero_copy_only=False)
    if not (numbers.values[zero_first] >= 1).any():
        return False
    return bool(pc.all(pc.ascii_is_decimal(cells)).as_py())


def _are_codes(levels: set[str]) -> bool:
    """Whether levels are short codes such as `EU` and `APAC`, among which `NA` is a level."""
    return all(map(_CODE.fullmatch, levels)) and any(len(code) == 2 for code in levels - {"NO"})


def _text_series(cells: Cells) -> pd.Series:
    return pd.Series(pd.array(cells, dtype=pd.StringDtype("pyarrow")))
