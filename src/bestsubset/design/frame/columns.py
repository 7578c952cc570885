"""What a column is: numbers, a factor with its levels, or something to set aside."""

import itertools
import re
import unicodedata
from collections import defaultdict
from collections.abc import Mapping
from decimal import Decimal
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from bestsubset.errors import Detail, InputError, Message, capital, listed, naming, quoted
from bestsubset.linalg.observations import Flags, Floats, Ints
from bestsubset.tables import cells

MOST_LEVELS = 10_000
BLANK = "(blank)"  # the other level of a flag that is set or left empty

_FEW_CODES = 20
_MANY_LABELS = 100
_PROBE = 200
_UNNAMED = re.compile(r"|Unnamed: \d+(\.\d+)?|\.\.\.1|__index_level_0__")
_IDENTIFIER = re.compile(r"(?i:(.*[\W_])?id)|.*[a-z](Id|ID)")
# As in `PC 17599`, `V57.1`, `id_12`, `4F2A`, `221B` and `007`; but not `about 3`, or `5K`.
_MIXED_CODE = re.compile(
    rf"(?!{cells.CURRENCY})[A-Z][A-Z./ -]*\d|[a-z]{{1,2}}[-_]?\d"
    r"|\d+(?![eE]\d+$)[A-Za-z]+\d|\d+[A-JLN-Z]$|0\d"
)
_FLAG_SET = ("y", "yes", "x", "t", "true", "checked", "✓")
_TRACE = ("T", "Tr", "tr", "trace", "Trace", "TRACE")
_COUNTER = re.compile(
    r"(index|level_0|row.?names|obs|observation|row|case|record|serial|no|nr|#)"
    r"([ _.]?(no|nr|num|number))?\.?",
    re.IGNORECASE,
)
COUNTER_NAME = re.compile(f"{_IDENTIFIER.pattern}|(?i:{_COUNTER.pattern})|{_UNNAMED.pattern}")
_MOST_CODES = 5  # for missing values, at one end of a column
_NINES = [float("9" * whole + "." + "9" * places) for whole in range(2, 11) for places in range(4)]
_NINES += [float(np.float32(code)) for code in _NINES if code % 1 and code < 1e5]
# Surveys use 77, 88, 97 and 98, and the same with more digits, beside 99.
_CODES = _NINES + [
    float(code)
    for digits in range(2, 11)
    for code in ("7" * digits, "8" * digits, 10**digits - 3, 10**digits - 2)
]
_SORTED_CODES = np.sort(_CODES)
_PUNCTUATION = " _-,;:!?.'\"()[]{}@*/\\&#%`^+<=>|~$"  # in the order of Unicode's collation
_LETTERS = str.maketrans({"ø": "o", "đ": "d", "ł": "l", "æ": "ae", "œ": "oe"})
_SORT_FIRST = str.maketrans(_PUNCTUATION, "".join(map(chr, range(len(_PUNCTUATION)))))
_DATES = Message("it holds dates or times; derive a number from it, or name it in `factors`")


class Factor(NamedTuple):
    codes: Ints  # each row's place in `levels`; -1 where missing
    levels: tuple[str, ...]

    @property
    def counts(self) -> Ints:
        return np.bincount(self.codes + 1, minlength=len(self.levels) + 1)[1:]

    def relabelled(self, labels: list[str], order: list[str]) -> "Factor":
        """Give each level a new label. Labels left out of `order` become missing."""
        indices = {label: place for place, label in enumerate(order)}
        moves = np.array([*(indices.get(label, -1) for label in labels), -1], np.intp)
        return Factor(moves[self.codes], tuple(order))

    def on_rows(self, rows: Ints | slice) -> "Factor":
        """Keep only these rows, and only the levels that they have."""
        part = Factor(self.codes[rows], self.levels)
        present = part.counts > 0
        if present.all():
            return part
        return part.relabelled(list(self.levels), [self.levels[i] for i in np.flatnonzero(present)])

    def with_blank_level(self) -> "Factor":
        """Make the missing values a level, which comes first."""
        return Factor(self.codes + 1, (BLANK, *self.levels))


def label(value: Any) -> str:
    """Return a level's name, which is the same for 4, 4.0 and ' 4'."""
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    if isinstance(value, str):
        return " ".join(unicodedata.normalize("NFC", value).split())
    whole = isinstance(value, float | np.floating) and float(value).is_integer()
    return str(int(value) if whole and abs(float(value)) < 1e16 else value)


def spelling(level: str) -> str:
    """Return a level without its case, its width or a final full stop."""
    folded = unicodedata.normalize("NFKC", level).casefold()
    return re.sub(r"(?<=[^\W\d])\.$", "", folded) if "." in folded else folded


def alphabetical(level: str) -> tuple[str, str, str]:
    """Return the key that sorts text as R does in an English locale.

    Punctuation comes before digits and letters. Accents, and then case, only break ties.
    """
    letters = folded = level.casefold()
    if not level.isascii():
        folded = unicodedata.normalize("NFKD", folded)
        letters = "".join(c for c in folded if not unicodedata.combining(c)).translate(_LETTERS)
    return letters.translate(_SORT_FIRST), folded, level.swapcase()


def distinct(column: pd.Series, name: str) -> tuple[Ints, list[Any]]:
    """Return each row's place among the column's values, and those values."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return column.cat.codes.to_numpy(np.intp), column.cat.categories.tolist()
    try:
        codes, values = column.array.factorize()
    except (TypeError, NotImplementedError):
        raise InputError(f"Column {quoted(name)} holds lists or objects; exclude it.") from None
    return np.asarray(codes, np.intp), values.tolist()


def as_factor(codes: Ints, values: list[Any], in_order: bool = False) -> Factor:
    """Make a factor, with its levels sorted unless they came in an order. Blanks are missing."""
    labels = [label(value) for value in values]
    order = labels
    if not in_order:
        if all(issubclass(kind, Real | Decimal) for kind in set(map(type, values))):
            order = [labels[place] for place in sorted(range(len(values)), key=values.__getitem__)]
        else:
            order = sorted(labels, key=alphabetical)
    return Factor(codes, ()).relabelled(labels, list(filter(None, dict.fromkeys(order))))


def merge_spellings(factor: Factor, name: str, declared: bool, notes: list[str]) -> Factor:
    """Join `north` to `North`. Short codes such as `Aa` and `AA` may be meant to differ."""
    groups = defaultdict(list)
    for level in factor.levels:
        groups[spelling(level)].append(level)
    clashes = [group for group in groups.values() if len(group) > 1]
    if not clashes:
        return factor
    shown = "; ".join(listed(group) for group in clashes[:3])
    if declared:
        notes.append(f"In {quoted(name)}, levels that differ only in case are kept apart: {shown}.")
        return factor
    if not all(_is_word(level) for group in clashes for level in group):
        raise InputError(
            f"Column {quoted(name)} has levels that differ only in case: {shown}; make them the "
            + Message("same, or keep them apart by naming the column in `factors`.")
        )
    notes.append(
        f"In {quoted(name)}, levels that differ only in case or punctuation were merged: {shown} "
        + Message("(naming the column in `factors` keeps them apart).")
    )
    counts = dict(zip(factor.levels, factor.counts.tolist(), strict=True))
    labels = [max(groups[spelling(level)], key=counts.__getitem__) for level in factor.levels]
    return factor.relabelled(labels, sorted(set(labels), key=alphabetical))


def _is_word(level: str) -> bool:
    words = re.findall(r"[^\W\d_]+", level)
    usual = all(word in (word.lower(), word.upper(), word.capitalize()) for word in words)
    return usual and (len(spelling(level)) > 2 or spelling(level) in ("no", "ok"))


class SetAside(Exception):
    """A column cannot be a term; the message says why."""


def read_column(column: pd.Series, name: str, declared: bool, notes: list[str]) -> Floats | Factor:
    """Read a column that is not of a numeric type, or that the user `declared` a factor."""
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
            return _by_row(np.array(values, float), codes)
        if cells.are_dates(map(label, values[:_PROBE])):
            raise SetAside(_DATES)
        numbers = _numbers_in_text(codes, values, name, notes)
        if numbers is not None:
            return numbers
    if not declared:
        _check_not_identifier(codes)
    factor = as_factor(codes, values, categorical)
    filled = [value for value in values if not isinstance(value, str) or value.strip()]
    if len(factor.levels) < len(filled):
        notes.append(
            Detail("In {}, levels that differ only in spaces or form were merged.", quoted(name))
        )
    factor = merge_spellings(factor, name, not inferred, notes)
    if (
        len(factor.levels) == 1
        and spelling(factor.levels[0]) in _FLAG_SET
        and (factor.codes < 0).any()
    ):
        notes.append(f"{quoted(name)} is {quoted(factor.levels[0])} or blank, so blank is a level.")
        return factor.with_blank_level()
    return factor


def read_quantity(column: pd.Series, what: str, notes: list[str]) -> Floats:
    """Read a column that has to be numbers: a response, weights, or a term's new values."""
    if column.dtype.kind in "fiub":
        return column.to_numpy(np.float64, na_value=np.nan)
    if column.dtype.kind == "m":
        return _seconds(column)
    codes, values = distinct(column, what)
    if all(map(_is_number, values)):
        return _by_row(np.array(values, float), codes)
    numbers, texts, found = _parse(values, what, notes)
    if numbers is None:
        raise InputError(f"{capital(what)} is not numeric: {_describe_stray_text(texts, codes)}.")
    if found:
        notes.append(f"Read {listed(found)} as missing in {what}.")
    return _by_row(numbers.values, codes)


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


def labels_groups(name: str, values: Floats) -> bool:
    """Whether a column named like `firm_id` holds the numbers of many groups."""
    labels = np.unique(values[np.isfinite(values)])
    is_whole = bool((labels == np.rint(labels)).all())
    return bool(_IDENTIFIER.fullmatch(name)) and is_whole and len(labels) > _MANY_LABELS


def may_be_code(values: Floats) -> Flags:
    """Mark the values that are usual codes for a missing value, such as 99, 77 and -8."""
    sizes = np.abs(values)
    is_listed = _SORTED_CODES.take(_SORTED_CODES.searchsorted(sizes), mode="clip") == sizes
    return is_listed | ((values <= -7) & (values == np.rint(values)))


def check_no_missing_code(columns: Mapping[str, Floats], frequencies: Floats | None) -> None:
    """Stop at codes that are repeated, and lie far from the rest of their columns."""
    found: dict[float, dict[str, int]] = defaultdict(dict)
    for name, values in columns.items():
        if may_be_code(np.array([np.nanmin(values), np.nanmax(values)])).any():
            for code in _far_codes(np.unique(values[~np.isnan(values)])):
                found[code][name] = int(
                    np.sum(values == code if frequencies is None else frequencies[values == code])
                )
    repeated = {n for counts in found.values() if sum(counts.values()) > 1 for n in counts}
    pairs = [(name, code) for code in sorted(found) for name in found[code] if name in repeated]
    if not pairs:
        return
    names = list(dict.fromkeys(name for name, _ in pairs))
    shown = {
        code: f"{code:.7g}" if code % 1 and abs(code) < 1e4 else label(code) for _, code in pairs
    }
    times = sum(found[code][name] for name, code in pairs)
    if len(pairs) <= _MOST_CODES:  # 77 may be a code in one column, and an age in another
        entries = [f"{name}={shown[code]}" for name, code in pairs]
    else:
        entries = list(shown.values())
    appear, look_like, them = "appears", "looks like a code for a missing value", "it"
    if len(shown) > 1:
        appear, look_like, them = "appear", "look like codes for missing values", "them"
    raise InputError(
        f"{' and '.join(shown.values())} {appear} {times:,} times in {listed(names)}, far from "
        f"the other values, and {look_like}. Give "
        + naming("na", entries)
        + f" to read {them} as missing (in a DataFrame, replace {them} by NaN), or fit {them} as "
        + Message("data with `keep_codes`.")
    )


def _far_codes(values: Floats) -> list[float]:
    """Find the most codes at the two ends of these sorted values that stand apart from the rest.

    They are taken together, since each would hide the others.
    """
    most_low = np.cumprod(may_be_code(values[:_MOST_CODES])).sum()
    most_high = np.cumprod(may_be_code(values[::-1][:_MOST_CODES])).sum()
    for low, high in itertools.product(range(most_low, -1, -1), range(most_high, -1, -1)):
        rest = values[low : max(len(values) - high, 0)]
        if len(rest) < 2:
            continue
        below, above, reach = values[:low], values[len(values) - high :], 2 * np.ptp(rest)
        is_usual = np.isin(-below, _NINES).any() or (low > 1 and below[0] == -9)
        only_negatives = rest[0] >= 0 and is_usual
        low_is_far = not low or only_negatives or (rest[0] - below[-1] > reach and below[0] <= -9)
        if low_is_far and (not high or above[0] - rest[-1] > reach):
            return [*below.tolist(), *above.tolist()]
    return []


def _is_number(value: Any) -> bool:
    too_large = isinstance(value, int) and value.bit_length() > 1000
    return isinstance(value, Real | Decimal | np.bool_) and not too_large


def _seconds(column: pd.Series) -> Floats:
    return column.dt.total_seconds().to_numpy(np.float64, na_value=np.nan)


def _by_row(values: Floats, codes: Ints) -> Floats:
    return np.append(values, np.nan)[codes]


def _parse(
    values: list[Any], what: str, notes: list[str]
) -> tuple[cells.Numbers | None, pa.Array, list[str]]:
    """Return the numbers if the values spell any, their text, and the markers of missing found."""
    labels = pa.array([label(value).encode(errors="replace") for value in values], pa.string())
    texts, found = cells.without(labels, cells.MISSING_NUMBER)
    numbers = cells.infer_numbers(texts) or _amounts_with_traces(texts, what, notes)
    if numbers and cells.contains(texts, ",") and numbers.with_commas():
        raise InputError(f"{capital(what)} " + cells.two_readings(texts) + ".")
    return numbers, texts, found


def _amounts_with_traces(texts: pa.Array, what: str, notes: list[str]) -> cells.Numbers | None:
    """Read amounts, as of rain, that start at 0 and where `T` is too little to measure."""
    measured, traces = cells.without(texts, _TRACE)
    numbers = cells.infer_numbers(measured) if traces else None
    if numbers is None or np.nanmin(numbers.values, initial=1) != 0:
        return None
    if not (numbers.values % 1 > 0).any():
        return None
    notes.append(f"Read {listed(traces)} in {what} as a trace, which counts as 0.")
    is_missing = np.asarray(texts.is_null())
    return numbers._replace(values=np.where(is_missing, np.nan, np.nan_to_num(numbers.values)))


def _numbers_in_text(codes: Ints, values: list[Any], name: str, notes: list[str]) -> Floats | None:
    """Return the numbers that a column of text spells, or None if it is a factor."""
    if not any(cells.NUMBER_START.match(str(value)) for value in values[:_PROBE]):
        return None
    what = f"column {quoted(name)}"
    numbers, texts, found = _parse(values, what, notes)
    if numbers is None:
        if _is_mostly_numbers(texts, codes):
            _check_not_a_measurement(texts, codes, name, notes)
        return None
    spelt = texts.drop_null().to_pylist()
    if not found and all(map(str.isdecimal, spelt)):
        twice = len(np.unique(numbers.values[~np.isnan(numbers.values)])) < len(set(spelt))
        if twice or len(spelt) <= min(_FEW_CODES, len(codes) / 2):
            notes.append(f"The digits in {quoted(name)} are text, so they are levels of a factor.")
            return None
    missing = f", and {listed(found)} as missing" if found else ""
    notes.append(Detail("Read the text in {} as numbers{}.", quoted(name), missing))
    return _by_row(numbers.values, codes)


def _is_mostly_numbers(texts: pa.Array, codes: Ints) -> bool:
    numeric = np.asarray(cells.look_numeric(texts).fill_null(False))
    bare = np.array([text is not None and text[-1].isdigit() for text in texts.to_pylist()], bool)
    counts = np.bincount(codes + 1, minlength=len(texts) + 1)[1:]
    known = counts[np.asarray(texts.is_valid())].sum()
    # Few values with letters, such as `1st` and `2nd`, are ordinary levels.
    counted = numeric if numeric.sum() > _FEW_CODES else numeric & bare
    return bool(counts[counted].sum() > known / 2 or counted.sum() > max(10, len(texts) / 2))


def _check_not_a_measurement(texts: pa.Array, codes: Ints, name: str, notes: list[str]) -> None:
    """Stop at stray text among numbers, unless the column holds a few levels, or codes."""
    spelt, rows = texts.drop_null().to_pylist(), np.count_nonzero(codes >= 0)
    words = texts.filter(_is_text(texts)).to_pylist() or [t for t in spelt if t[-1].isalpha()]
    few = min(_FEW_CODES, max(rows / 4, min(5, rows / 2)))
    if words and len(spelt) <= few:
        notes.append(
            f"{quoted(name)} has {listed(words, 3)} among a few numbers, so it is a factor."
        )
        return
    mixed = [text for text in spelt if _MIXED_CODE.match(text)]
    if len(mixed) >= max(3, len(spelt) / 20) or _IDENTIFIER.fullmatch(name):
        return
    stray = _describe_stray_text(texts, codes)
    problem = f"Column {quoted(name)} is mostly numbers, but {stray}; fix it, "
    if 0 < len(words) <= _MOST_CODES and max(map(len, words)) < 40:
        problem += "give " + naming("na", [f"{name}={word}" for word in words])
    else:
        problem += Message("give that text to `na`")
    raise InputError(
        problem + Message(" if it means missing, or name the column in `factors` or `exclude`.")
    )


def _is_text(texts: pa.Array) -> Flags:
    return ~np.asarray(cells.look_numeric(texts).fill_null(True))


def _describe_stray_text(texts: pa.Array, codes: Ints) -> str:
    """Say where a column stops being numbers."""
    odd = _is_text(texts)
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
    is_free_text = levels > max(rows / 4, _MANY_LABELS) and np.sum(counts == 1) > levels / 2
    if levels == rows > 2 or (levels > rows / 2 and levels > 10) or is_free_text:
        raise SetAside(
            f"it looks like an identifier, with {levels:,} values in {rows:,} rows; "
            + Message("name it in `factors` to use it")
        )
