"""Numbers, missing values and dates, as people write them in cells of text."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

Cells: TypeAlias = pa.Array | pa.ChunkedArray  # of text, unless said; null where missing

# Missing wherever they stand, unless the user gives a list.
MISSING = ("NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "<NA>", "#N/A", "#NA", "\\N", "?")
SHEET_ERRORS = ("#DIV/0!", "#VALUE!", "#REF!", "#NUM!", "#NAME?", "#NULL!", "#SPILL!", "#CALC!")
# Missing only among numbers: elsewhere `None` or `-` can be a level.
MISSING_NUMBER = (
    *MISSING,
    *("", ".", "..", "-", "--", "–", "—", "na", "n.a.", "NAN", "Null", "None", "none", "missing"),
    *SHEET_ERRORS,
    "*",
)

_CURRENCY = "[A-Z]{0,2}[$€£¥₹]|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|SEK|NOK|DKK|PLN"
_PARTS = (
    rf"^(?P<open>[-+(]?) ?(?P<currency>{_CURRENCY}|) ?(?P<minus>-?)"
    r"(?P<digits>(?:[\d.,][\d.,' ]*)?\d[.,]?(?:[eE][-+]?\d+)?)"
    r" ?(?P<unit>(?:[A-Za-z%$\x80-\x{ffff}][A-Za-z/^\x80-\x{ffff}]{0,7})?)(?P<close>[-)]?)$"
)
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_ZONE = r" ?(?:z|utc|gmt|[-+]\d\d(?::?\d\d)?)?"
_TIME = rf"\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)? ?(?:[ap]m)?{_ZONE}"
_DATE = re.compile(
    rf"(?:\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](?:\d\d){{1,2}}|[12]\d{{3}}-[01]\d"
    rf"|\d\d?[- ./]*{_MONTH}[- ,/]*\d{{2,4}}|{_MONTH} \d\d?,? \d{{4}}"
    r"|[12]\d{3}[01]\d[0-3]\d(?=[t _]))"  # eight digits alone are a number
    rf"(?:[t ,:_]+(?:{_TIME}|(?:\d\d){{1,3}}(?:\.\d+)?{_ZONE}))?|{_TIME}",
    re.IGNORECASE,
)
_FEW_LEVELS = 10
_PROBE = 20
_OTHER_MARK = {  # where it cannot be grouping thousands
    decimal: re.compile(rf"^\W*0[{other}]|[{other}](?!\d{{3}}(?![\deE])|\d\d,)")
    for decimal, other in [(".", ","), (",", ".")]
}
NUMBER_START = re.compile(rf"\W*(({_CURRENCY})?\W*\d|inf(inity)?$)", re.IGNORECASE)


class Numbers(NamedTuple):
    values: NDArray[np.float64]  # NaN where missing
    cells: Cells  # what they were read from
    mark: str = "."  # the decimal mark
    unit: str = ""  # written in every cell, and dropped

    def with_commas(self) -> "Numbers | None":
        """The other reading of the same cells, if there is one: `1,234` has two."""
        return infer_numbers(self.cells, ",") if self.mark == "." else None


def infer_numbers(cells: Cells, marks: str | None = None) -> Numbers | None:
    """The numbers that all these cells spell, by the first decimal mark that suits them.

    Unless `marks` names it, a decimal comma is tried only where there is a comma, so that
    `10.100.100.101` stays an address.
    """
    if numbers := _read_numbers(cells, (marks or ".")[0]):
        return numbers
    commas = marks == ".," if marks else contains(cells, ",")
    return _read_numbers(cells, ",") if commas else None


def plain_numbers(cells: Cells) -> NDArray[np.float64] | None:
    """The values, if all are written as a program would write them."""
    try:
        # A cast that fails pays dearly for every cell, so one cell is tried first.
        float((cells[0].as_py() if len(cells) else None) or 0)
        return cells.cast(pa.float64()).to_numpy(zero_copy_only=False)
    except ValueError:
        return None


def _read_numbers(cells: Cells, decimal: str) -> Numbers | None:
    """The values, if every cell is a number with this decimal mark."""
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
    return _dressed_numbers(cells, decimal)


def look_numeric(cells: Cells) -> Cells:
    """Which cells hold a number, with any decimal mark, sign or unit."""
    return pc.match_substring_regex(_tidied(cells), _PARTS + r"|(?i)^[-+]?inf(inity)?$")


def contains(cells: Cells, text: str) -> bool:
    return bool(pc.any(pc.match_substring(cells, text)).as_py())


def without(cells: Cells, markers: Sequence[str]) -> tuple[Cells, list[str]]:
    """The cells with these markers made missing, and the markers that were there."""
    marked = pc.is_in(cells, pa.array(markers, cells.type))
    found = pc.unique(cells.filter(marked)).to_pylist()
    if not found:
        return cells, []
    return pc.if_else(marked, pa.scalar(None, cells.type), cells), [text for text in found if text]


def are_dates(texts: Iterable[str]) -> bool:
    dates = [_DATE.fullmatch(text) is not None for text in texts]
    return sum(dates) > len(dates) / 2


def _tidied(cells: Cells) -> Cells:
    """With full-width digits, odd spaces and typographic signs made plain."""
    if pc.all(pc.string_is_ascii(cells)).as_py():
        return cells
    # Normalising would turn a power into one more digit.
    cells = pc.replace_substring_regex(cells, "[¹²³⁰-⁹]", "^")
    cells = pc.replace_substring_regex(pc.utf8_normalize(cells, "NFKD"), "[−–]", "-")
    return pc.replace_substring(cells, "’", "'")


def _dressed_numbers(cells: Cells, decimal: str) -> Numbers | None:
    """Numbers with grouped thousands, an accountant's sign, or one unit throughout."""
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
