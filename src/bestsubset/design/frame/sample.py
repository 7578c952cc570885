"""The predictors as they are read, and the rows that all models share."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from bestsubset.design.frame.columns import (
    COUNTER_NAME,
    MOST_LEVELS,
    Factor,
    SetAside,
    labels_groups,
    may_be_code,
    numbers_rows,
    read_column,
)
from bestsubset.design.frame.table import Frame
from bestsubset.errors import InputError, Message, capital, joined, message_of, quoted
from bestsubset.linalg.observations import Flags, Floats, Ints

# Beyond these, sums of squares and their products leave the range of a double.
LARGEST = 1e100
SMALLEST = 1e-100
_AS_LEVEL = Message(
    "; if a file's NA means 'none' in a column of text, `na=''` keeps it as a level"
)
_COUNTS_ROWS = Message("it only numbers the rows; name it in `include` to use it")
_LABELS_GROUPS = Message(
    "its numbers look like labels; if rows that share one are related, name it in `groups`"
)


class RowCounts(NamedTuple):
    used: Ints  # positions in the table
    dropped: int
    missing: dict[str, int]  # by column
    zero_weight: int


class Sample:
    """The predictors' values. Numeric ones are in `block`, which may be the user's own array."""

    def __init__(self, frame: Frame, names: Sequence[str], declared: Collection[str]) -> None:
        for name in frame.repeated.intersection(names):
            frame.place(name)

        self.set_aside: dict[str, str] = {}
        self.others: dict[str, Floats | Factor] = {}
        places = np.array([frame.places[name] for name in names], np.intp)
        plain = frame.numeric[places]
        if declared:
            plain &= [name not in declared for name in names]
        places = np.sort(places[plain])
        self.block = frame.numbers(places.tolist())
        self.in_block = {frame.names[place]: order for order, place in enumerate(places.tolist())}
        for name in (names[order] for order in np.flatnonzero(~plain).tolist()):
            try:
                self.others[name] = read_column(
                    frame.column(name), name, name in declared, frame.notes
                )
            except SetAside as reason:
                self.set_aside[name] = message_of(reason)
        self._block_names = list(self.in_block)
        self._squares = _sums_of_squares(self.block)

    def numbers(self, name: str) -> Floats:
        values = self.block[:, self.in_block[name]] if name in self.in_block else self.others[name]
        if isinstance(values, Factor):
            raise InputError(f"{quoted(name)} is a factor, so a formula cannot compute with it.")
        return values

    def _numeric_others(self) -> list[str]:
        return [name for name, values in self.others.items() if not isinstance(values, Factor)]

    def far_reaching(self, needed: Collection[str]) -> dict[str, Floats]:
        """Return the `needed` columns whose lowest or highest value may be a missing code."""
        odd = may_be_code(np.fmin.reduce(self.block)) | may_be_code(np.fmax.reduce(self.block))
        names = (*(self._block_names[n] for n in np.flatnonzero(odd)), *self._numeric_others())
        return {name: self.numbers(name) for name in names if name in needed}

    def set_aside_counters(self, wanted: Collection[str], first: str) -> None:
        for name in filter(COUNTER_NAME.fullmatch, (*self.in_block, *self._numeric_others())):
            if name in wanted:
                continue
            if numbers_rows(name, self.numbers(name), name == first):
                self.set_aside[name] = _COUNTS_ROWS
            elif labels_groups(name, self.numbers(name)):
                self.set_aside[name] = _LABELS_GROUPS

    def set_aside_constants(self, keep_ones: bool) -> None:
        """Set aside constant and empty columns. With `keep_ones`, a constant other than 0 stays."""
        constant = {self._block_names[order] for order in _constant_columns(self.block)}
        for name, values in self.others.items():
            if not isinstance(values, Factor):
                constant |= {name} if len(_constant_columns(values[:, None])) else set()
            elif (levels := np.count_nonzero(values.counts)) < 2:
                self.set_aside.setdefault(name, "it has one level" if levels else "it is empty")
        for name in sorted(constant):
            known = self.numbers(name)[~np.isnan(self.numbers(name))]
            if not len(known):
                self.set_aside.setdefault(name, "it is empty")
            elif not (keep_ones and known[0]):
                self.set_aside.setdefault(name, "it is constant")

    def missing(self, needed: Collection[str]) -> dict[str, Flags]:
        """Mark the rows where each of these columns has no value, for those that have any."""
        suspects = [self._block_names[order] for order in np.flatnonzero(np.isnan(self._squares))]
        found = {}
        for name in filter(needed.__contains__, (*suspects, *self.others)):
            values = self.others.get(name)
            gaps = values.codes < 0 if isinstance(values, Factor) else np.isnan(self.numbers(name))
            if gaps.any():
                found[name] = gaps
        return found

    def keep_rows(self, rows: Ints) -> None:
        if len(rows) < len(self.block):
            self.block = self.block[rows]
            self._squares = _sums_of_squares(self.block)
        for name, values in self.others.items():
            self.others[name] = values.on_rows(rows) if isinstance(values, Factor) else values[rows]

    def check_ranges(self, needed: Collection[str], row_numbers: Ints) -> None:
        odd = np.flatnonzero(~((self._squares < LARGEST**2) & (self._squares > SMALLEST)))
        for name in (*(self._block_names[order] for order in odd), *self.others):
            if name in needed and not isinstance(self.others.get(name), Factor):
                check_range(self.numbers(name), f"column {quoted(name)}", row_numbers)


def check_levels(levels: int, name: str) -> None:
    if levels > MOST_LEVELS:
        raise InputError(
            f"Factor {quoted(name)} has {levels:,} levels; the limit is {MOST_LEVELS:,}. "
            + Message(
                "Only one factor can have more: it must be in `include`, and the call must not "
                "need its dummies, as `ridge` does. Exclude it, or pool its rare levels."
            )
        )


def _sums_of_squares(x: Floats) -> Floats:
    """Sum each column's squares, which shows gaps, infinities and wild scales in one pass."""
    with np.errstate(all="ignore"):
        return np.einsum("ij,ij->j", x, x)


def check_range(values: Floats, what: str, row_numbers: Ints) -> None:
    row = int(np.fmax(np.abs(values), 0).argmax())  # a gap counts as 0
    size = abs(values[row])
    if np.isinf(size):
        raise InputError(f"{capital(what)} is infinite in row {row_numbers[row] + 1:,}.")
    if size > LARGEST or 0 < size < SMALLEST:
        raise InputError(
            f"The largest value of {what} is {values[row]:g}, in row "
            f"{row_numbers[row] + 1:,}; rescale it to between {SMALLEST:g} and {LARGEST:g}."
        )


def varies_within_range(x: Floats) -> Flags:
    """Mark the columns that are not constant, and that `check_range` would pass."""
    lowest, highest = x.min(axis=0), x.max(axis=0)
    size = np.maximum(highest, -lowest)
    return (lowest < highest) & (size >= SMALLEST) & (size <= LARGEST)


def _constant_columns(x: Floats) -> Ints:
    """Find the columns with at most one value, gaps aside. The first rows rule out most."""
    suspects = np.arange(x.shape[1])
    seen = np.full(len(suspects), np.nan)
    first, step = 0, 4
    while len(suspects) and first < len(x):
        piece = np.vstack([seen, x[first : first + step, suspects]])
        seen = np.fmin.reduce(piece)
        same = ~(seen < np.fmax.reduce(piece))
        suspects, seen = suspects[same], seen[same]
        first += step
        step = max(4, min(4 * step, (1 << 20) // max(len(suspects), 1)))
    return suspects


def fix_rows(
    required: dict[str, Flags],
    predictors: dict[str, Flags],
    zero_weight: Flags,
    max_dropped: float,
    frequencies: Floats | None,
) -> RowCounts:
    """Keep rows with a weight and no gap in the `required` columns or the predictors."""
    usable = ~zero_weight
    for gaps in required.values():
        usable &= ~gaps
    complete = usable.copy()
    for gaps in predictors.values():
        complete &= ~gaps
    counts = {name: int(gaps.sum()) for name, gaps in (required | predictors).items() if gaps.any()}
    missing = dict(sorted(counts.items(), key=lambda entry: -entry[1]))
    used, offered = np.flatnonzero(complete), int(usable.sum())
    if len(used) < 2:
        cause = f"; missing values are in {gap_list(missing)}" if missing else ""
        cause += f"; {zero_weight.sum():,} rows have weight 0" if zero_weight.any() else ""
        if predictors:
            cause += Message(". Use `missing='fill'`, or `exclude` the worst columns{}", _AS_LEVEL)
        raise InputError(f"A fit needs 2 rows or more, and has {len(used)}" + cause + ".")
    unit, kept = "rows", len(used)
    if frequencies is not None:
        unit, offered, kept = "cases", int(frequencies[usable].sum()), int(frequencies[used].sum())
    if offered - kept > max_dropped * offered:
        at_fault = {name: count for name, count in missing.items() if name in predictors}
        raise InputError(
            f"{offered - kept:,} of {offered:,} {unit} would be dropped for missing values in "
            f"{gap_list(at_fault)}; exclude the worst of these columns, "
            + Message("use `missing='fill'`, or allow the loss with `max_dropped=1`{}.", _AS_LEVEL)
        )
    return RowCounts(used, len(complete) - len(used), missing, int(zero_weight.sum()))


def gap_list(missing: dict[str, int], most: int = 8) -> str:
    return joined(", ", (f"{quoted(name)} ({count:,})" for name, count in missing.items()), most)
