"""What a column is: numbers, a factor, or something to set aside."""

import re
from collections import defaultdict
from collections.abc import Mapping
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from bestsubset.design.factors import Factor, as_factor, distinct, label, merge_spellings
from bestsubset.errors import InputError, Message, capital
from bestsubset.linalg.observations import Flags, Floats, Ints
from bestsubset.tables import cells
from bestsubset.tables.table import listed, quoted

_FEW_CODES = 20
_PROBE = 200
_UNNAMED = re.compile(r"|Unnamed: \d+(\.\d+)?|\.\.\.1|__index_level_0__")
_IDENTIFIER = re.compile(r"(?i:(.*[\W_])?id)|.*[a-z](Id|ID)")
_COUNTER = re.compile(
    r"(index|level_0|row.?names|obs|observation|row|case|record|serial|no|nr|#)"
    r"([ _.]?(no|nr|num|number))?\.?",
    re.IGNORECASE,
)
_ANY_COUNTER = re.compile(f"{_IDENTIFIER.pattern}|(?i:{_COUNTER.pattern})|{_UNNAMED.pattern}")
_NINES = [float("9" * whole + "." + "9" * places) for whole in range(2, 11) for places in range(4)]


class SetAside(Exception):
    """A column cannot be a term; the message says why."""


def read_column(column: pd.Series, name: str, declared: bool, notes: list[str]) -> Floats | Factor:
    """A column that is not of a numeric type, or that the user `declared` a factor."""
    categorical = isinstance(column.dtype, pd.CategoricalDtype)
    inferred = not declared and not categorical
    if inferred:
        if column.dtype.kind == "m":
            notes.append(f"The durations in {quoted(name)} are counted in seconds.")
            return _seconds(column)
        if column.dtype.kind == "M" or isinstance(column.dtype, pd.PeriodDtype):
            raise SetAside(_DATES)
        if column.dtype.kind == "c":
            raise InputError(f"Column {quoted(name)} holds complex numbers.")
    codes, values = distinct(column, name)
    if inferred:
        if values and all(map(_is_number, values)):
            return _spread(np.array(values, float), codes)
        if are_dates(values):
            raise SetAside(_DATES)
        numbers = _numbers_in_text(codes, values, name, notes)
        if numbers is not None:
            return numbers
    if not declared:
        _check_not_identifier(codes)
    factor = as_factor(codes, values, categorical)
    if len(factor.levels) < sum(
        1 for value in values if not isinstance(value, str) or value.strip()
    ):
        notes.append(f"In {quoted(name)}, levels that differ only in spaces or form were merged.")
    return merge_spellings(factor, name, not inferred, notes)


def read_quantity(column: pd.Series, what: str, notes: list[str]) -> Floats:
    """A column that has to be numbers: a response, weights, or a numeric term's new values."""
    if column.dtype.kind in "fiub":
        return column.to_numpy(np.float64, na_value=np.nan)
    if column.dtype.kind == "m":
        return _seconds(column)
    codes, values = distinct(column, what)
    if all(map(_is_number, values)):
        return _spread(np.array(values, float), codes)
    texts, found = _texts(values)
    numbers = _parse(texts, what)
    if numbers is None:
        raise InputError(f"{capital(what)} is not numeric: {_strays(texts, codes)}.")
    if found:
        notes.append(f"Read {listed(found)} as missing in {what}.")
    return _spread(numbers.values, codes)


def are_dates(values: list[Any]) -> bool:
    return cells.are_dates(label(value) for value in values[:_PROBE])


def may_number_rows(name: str) -> bool:
    return _ANY_COUNTER.fullmatch(name) is not None


def numbers_rows(name: str, values: Floats, first: bool) -> bool:
    """Whether a column with such a name is an index that pandas, R or a database wrote."""
    values = values[np.isfinite(values)]
    rows, different = len(values), len(np.unique(values))
    if not rows or (values != np.rint(values)).any():
        return False
    if _UNNAMED.fullmatch(name):
        return first or different == rows
    if _IDENTIFIER.fullmatch(name):
        return different > rows / 2
    # `index` or `obs` may be a measurement, unless it counts upward or leaves few gaps.
    return different == rows and bool((np.diff(values) > 0).all() or np.ptp(values) < 2 * rows)


def may_be_code(values: Floats) -> Flags:
    """Codes for a missing value are runs of nines, or negative whole numbers."""
    return np.isin(np.abs(values), _NINES) | ((values <= -9) & (values == np.rint(values)))


def check_no_missing_code(columns: Mapping[str, Floats]) -> None:
    """Stop at a code that is repeated, and lies far from the rest of its columns."""
    found: dict[float, dict[str, int]] = defaultdict(dict)
    for name, values in columns.items():
        ends = np.array([values.min(), values.max()])
        for code in ends[may_be_code(ends)].tolist():
            rest = values[values != code]
            if len(rest) and (spread := np.ptp(rest)):
                far = np.abs(rest - code).min() > 2 * spread
                if far or (-code in _NINES and rest.min() >= 0):
                    found[code][name] = len(values) - len(rest)
    for code, counts in found.items():
        if (times := sum(counts.values())) > 1:
            raise InputError(
                "{} appears {:,} times in {}, far from the other values, and looks like "
                "a code for a missing value. Give `na={}` to read it as missing (in a "
                "DataFrame, replace it by NaN), or fit it as data with `keep_codes`.",
                label(code),
                times,
                listed(counts),
                label(code),
            )


_DATES = Message("it holds dates or times; derive a number from it, or name it in `factors`")


def _is_number(value: Any) -> bool:
    too_large = isinstance(value, int) and value.bit_length() > 1000
    return isinstance(value, Real | Decimal | np.bool_) and not too_large


def _seconds(column: pd.Series) -> Floats:
    return column.dt.total_seconds().to_numpy(np.float64, na_value=np.nan)


def _spread(values: Floats, codes: Ints) -> Floats:
    return np.append(values, np.nan)[codes]


def _texts(values: list[Any]) -> tuple[pa.Array, list[str]]:
    texts = [label(value).encode(errors="replace") for value in values]
    return cells.without(pa.array(texts, pa.string()), cells.MISSING_NUMBER)


def _parse(texts: pa.Array, what: str) -> cells.Numbers | None:
    numbers = cells.infer_numbers(texts)
    if numbers and cells.contains(texts, ",") and numbers.with_commas():
        raise InputError(
            "{} holds text such as '1,234', where the comma could set off decimals or "
            "thousands; convert it to numbers, or read its file with `decimal`.",
            capital(what),
        )
    return numbers


def _numbers_in_text(codes: Ints, values: list[Any], name: str, notes: list[str]) -> Floats | None:
    """The numbers that a column of text spells, or None if it is a factor."""
    if not any(cells.NUMBER_START.match(str(value)) for value in values[:_PROBE]):
        return None
    texts, found = _texts(values)
    what = f"column {quoted(name)}"
    numbers = _parse(texts, what)
    if numbers is None:
        _check_not_mostly_numbers(texts, codes, what)
        return None
    spelt = texts.drop_null().to_pylist()
    if not found and all(map(str.isdecimal, spelt)):
        twice = len(np.unique(numbers.values[~np.isnan(numbers.values)])) < len(set(spelt))
        if twice or len(spelt) <= min(_FEW_CODES, len(codes) / 2):
            notes.append(f"The digits in {quoted(name)} are text, so they are levels of a factor.")
            return None
    missing = f", and {listed(found)} as missing" if found else ""
    notes.append(f"Read the text in {quoted(name)} as numbers{missing}.")
    return _spread(numbers.values, codes)


def _check_not_mostly_numbers(texts: pa.Array, codes: Ints, what: str) -> None:
    numeric = np.asarray(cells.look_numeric(texts).fill_null(False))
    bare = np.array([text is not None and text[-1].isdigit() for text in texts.to_pylist()], bool)
    counts = np.bincount(codes + 1, minlength=len(texts) + 1)[1:]
    known = counts[np.asarray(texts.is_valid())].sum()
    # Few values with letters, such as `1st` and `2nd`, are ordinary levels.
    counted = numeric if numeric.sum() > _FEW_CODES else numeric & bare
    if counts[counted].sum() > known / 2 or counted.sum() > max(10, len(texts) / 2):
        raise InputError(
            "{} is mostly numbers, but {}; mend it, give that text to `na` if it means "
            "missing, or name the column in `factors` or `exclude`.",
            capital(what),
            _strays(texts, codes),
        )


def _strays(texts: pa.Array, codes: Ints) -> str:
    """Where a column stops being numbers."""
    odd = ~np.asarray(cells.look_numeric(texts).fill_null(True))
    if not odd.any():
        # The shortest run of values that cannot be read alike ends in one that is out of step.
        low, high = 0, len(texts)
        while high - low > 1:
            middle = (low + high) // 2
            alike = cells.infer_numbers(texts[:middle], ".,")
            low, high = (middle, high) if alike else (low, middle)
        odd[low] = True
    rows = np.flatnonzero(np.append(odd, False)[codes])
    if not len(rows):
        return "its categories hold text"
    others = f" ({len(rows) - 1:,} more rows hold text)" if len(rows) > 1 else ""
    return f"row {rows[0] + 1:,} holds {quoted(texts[codes[rows[0]]].as_py())}{others}"


def _check_not_identifier(codes: Ints) -> None:
    counts = np.bincount(codes + 1)[1:]
    levels, rows = np.count_nonzero(counts), counts.sum()
    if levels == rows > 2 or (levels > rows / 2 and levels > 10):
        raise SetAside(
            Message(
                "it looks like an identifier, with {:,} values in {:,} rows; name it in "
                "`factors` to use it",
                levels,
                rows,
            )
        )
