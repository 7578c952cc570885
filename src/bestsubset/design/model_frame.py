"""A table and its options, settled into a response, terms and the rows that all models share."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bestsubset.design.coding import TRUTH
from bestsubset.design.columns import (
    COUNTER_NAME,
    MOST_LEVELS,
    Factor,
    SetAside,
    check_no_missing_code,
    may_be_code,
    numbers_rows,
    read_column,
    read_quantity,
)
from bestsubset.design.frame import Frame
from bestsubset.design.offset import Offset
from bestsubset.design.options import CandidateOptions
from bestsubset.design.recipes import (
    Input,
    Recipe,
    Variables,
    columns_of,
    inputs_of,
    width_of,
)
from bestsubset.design.response import (
    check_response,
    family_notes,
    indicator,
    read_levels,
    read_response,
)
from bestsubset.design.terms import Part, Terms, is_column, loose_name
from bestsubset.errors import InputError, Message, capital, joined, listed, message_of, quoted
from bestsubset.keywords import unknown
from bestsubset.linalg.observations import Flags, Floats, Ints
from bestsubset.losses import BINOMIAL, FAMILIES, SQUARED

# Beyond these, sums of squares and their products leave the range of a double.
LARGEST = 1e100
SMALLEST = 1e-100
_AS_LEVEL = Message(
    "; if a file's NA means 'none' in a column of text, `na=''` keeps it as a level"
)
_COUNTS_ROWS = Message("it only numbers the rows; name it in `include` to use it")


class RowCounts(NamedTuple):
    used: Ints  # positions in the table
    dropped: int
    missing: dict[str, int]  # by column
    zero_weight: int


class Sample:
    """Columns of a numeric type stay together in `block`, which may be the user's own array."""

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
        """Those of these numeric columns whose lowest or highest value may be a missing code."""
        odd = may_be_code(self.block.min(axis=0)) | may_be_code(self.block.max(axis=0))
        names = (*(self._block_names[n] for n in np.flatnonzero(odd)), *self._numeric_others())
        return {name: self.numbers(name) for name in names if name in needed}

    def set_aside_counters(self, wanted: Collection[str], first: str) -> None:
        for name in filter(COUNTER_NAME.fullmatch, (*self.in_block, *self._numeric_others())):
            if name not in wanted and numbers_rows(name, self.numbers(name), name == first):
                self.set_aside[name] = _COUNTS_ROWS

    def set_aside_constants(self, keep_ones: bool) -> None:
        """Without an intercept, a constant other than 0 is a term like any other."""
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
        """The rows where each of these columns has no value, for those that have any."""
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
            if name in needed and isinstance(values := self.others.get(name), Factor):
                check_levels(values, name)
            elif name in needed:
                check_range(self.numbers(name), f"column {quoted(name)}", row_numbers)


def check_levels(factor: Factor, name: str) -> Factor:
    if len(factor.levels) > MOST_LEVELS:
        raise InputError(
            f"Factor {quoted(name)} has {len(factor.levels):,} levels; the limit is "
            f"{MOST_LEVELS:,}. Exclude it, or pool its rare levels."
        )
    return factor


def _sums_of_squares(x: Floats) -> Floats:
    """One pass that shows gaps, infinities and wild scales, with no copy."""
    with np.errstate(all="ignore"):
        return np.einsum("ij,ij->j", x, x)


def check_range(values: Floats, what: str, row_numbers: Ints) -> None:
    row = int(np.abs(values).argmax())
    size = abs(values[row])
    if np.isinf(size):
        raise InputError(f"{capital(what)} is infinite in row {row_numbers[row] + 1:,}.")
    if size > LARGEST or 0 < size < SMALLEST:
        raise InputError(
            f"The largest value of {what} is {values[row]:g}, in row "
            f"{row_numbers[row] + 1:,}; rescale it to between {SMALLEST:g} and {LARGEST:g}."
        )


def _constant_columns(x: Floats) -> Ints:
    """Columns with at most one value, gaps aside. Most are ruled out in the first rows."""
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


def _fix_rows(
    required: dict[str, Flags], predictors: dict[str, Flags], zero_weight: Flags, max_dropped: float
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
        cause = f"; missing values are in {_gap_list(missing)}" if missing else ""
        cause += f"; {zero_weight.sum():,} rows have weight 0" if zero_weight.any() else ""
        cause += Message(". Give the worst columns to `exclude`{}", _AS_LEVEL) if missing else ""
        raise InputError(f"A fit needs 2 rows or more, and has {len(used)}" + cause + ".")
    if offered - len(used) > max_dropped * offered:
        at_fault = {name: count for name, count in missing.items() if name in predictors}
        raise InputError(
            f"{offered - len(used):,} of {offered:,} rows would be dropped for missing values in "
            f"{_gap_list(at_fault)}; exclude the worst of these columns, or allow the loss with "
            + Message("`max_dropped=1`{}.", _AS_LEVEL)
        )
    return RowCounts(used, len(complete) - len(used), missing, int(zero_weight.sum()))


def _gap_list(missing: dict[str, int]) -> str:
    return joined(", ", (f"{quoted(name)} ({count:,})" for name, count in missing.items()), 8)


class ModelFrame:
    """As R's model.frame: the variables and rows, before any factor is coded."""

    def __init__(self, table: Any, response: Any, options: CandidateOptions) -> None:
        self.frame = frame = Frame(table)
        self.options = options = _as_spelt(options, frame)
        self.notes = frame.notes
        self.intercept = bool(options.intercept)
        self.absent: dict[str, str] = {}  # names that cannot be in a model, and why
        self.unmatched: list[str] = []  # exclusions that may name a column of a split factor
        self.roles: dict[str, str] = {}  # columns that are not predictors
        for name in (*options.factors, *map(str, options.reference)):
            frame.place(name)

        formula = None
        if options.formula is not None:
            from bestsubset.design.formula import Formula

            formula = Formula(options.formula, frame.place)
        left = formula.response if formula else None
        self._asked = FAMILIES[options.family] if options.family else None
        self.classes: tuple[str, ...] = ()  # of a response that is not numbers; the event is last
        self.response, numbers = self._read_response(frame.spelt(response), left)
        self.loss = self._asked or (BINOMIAL if self.classes else SQUARED)
        offset = Offset(frame, options.offset, formula)
        self.roles = dict.fromkeys(offset.columns, "it is the offset") | self.roles
        self.weights_name, weights = self._read_weights(options.weights)
        left_out = self.roles.keys() | set(options.exclude)
        columns = [name for name in frame.places if name not in left_out]
        if formula is None:
            self.terms = Terms(columns)
        else:
            products, intercept = formula.expand(columns)
            self.terms = Terms(products=[parts for parts in products if not parts[0].is_offset])
            self.intercept &= intercept
            if self.terms.made_of([self.response]) and self.roles:
                raise InputError(f"{quoted(self.response.label)} is both the response and a term.")
        self._exclude()
        by_column = {columns_of(read)[0]: values for read, values in numbers.items()}
        self._fix_sample(by_column, weights, written=formula.columns.values() if formula else ())

        used = self.rows.used
        self.weights = None if weights is None else weights[used]
        self.outcome = Variables(numbers, {}).on_rows(used)
        recipe = Recipe((self.response.label,), (self.response.expression,))
        self.response_recipe = recipe.learned(self.outcome)
        self.y = self.response_recipe.product(self.outcome, used)[:, 0]
        self.offset_name, self.offset_recipe = offset.name, offset.recipe(used)
        self.offset = offset.values(used)
        self._check_response()

    def _read_response(self, given: Any, left: Part | None) -> tuple[Part, dict[Input, Floats]]:
        if isinstance(given, str) and "~" in given and given not in self.frame.places:
            raise InputError(f"{quoted(given)} is not a column; give it as the formula instead.")
        if isinstance(given, str | Integral):
            part = left or Part(str(given), str(given))
            if str(given) not in columns_of(part.expression):
                raise InputError(
                    f"The response is given as {given!r}, but the formula's is {part.label!r}."
                )
        elif given is not None:
            if left is not None:
                raise InputError("The response is given twice: as a vector, and in the formula.")
            name, series = self._read_vector(given, "the response")
            name = name or "y"
            return Part(name, name), {name: self._read_outcome(series, name)}
        elif left is None:
            raise InputError("There is no response: name its column, or write it before the ~.")
        else:
            part = left
        if width_of(part.expression) > 1 or part.is_offset:
            raise InputError(f"The response {quoted(part.label)} must be one numeric column.")
        self.roles |= dict.fromkeys(columns_of(part.expression), "it is the response")
        if isinstance(own := part.expression, str):
            values = self._read_outcome(self.frame.column(own), own, part.categorical)
            return Part(own, own) if part.categorical else part, {own: values}
        reads = inputs_of(part.expression)
        numbers = {read: self._read_input(read) for read in reads}
        if len(reads) == 1 and part.expression in (reads[0], ("-", 1.0, reads[0])):
            self.classes = TRUTH if self._asked in (None, BINOMIAL) else ()
        return part, numbers

    def _read_outcome(self, column: pd.Series, name: str, declared: bool = False) -> Floats:
        reference = self.options.reference.get(name)
        declared |= name in self.options.factors or reference is not None
        values, self.classes = read_response(
            column, name, self._asked, declared, reference, self.notes
        )
        return values

    def _read_input(self, read: Input) -> Floats:
        if isinstance(read, str):
            return self._read_column(read, "the response")
        _, name, level = read
        levels = read_levels(
            self.frame.column(name), name, name in self.options.factors, self.notes
        )
        return indicator(levels, level, name)

    def _read_weights(self, given: Any) -> tuple[str | None, Floats | None]:
        if given is None:
            return None, None
        if isinstance(given, str | Integral):
            name: str | None = str(given)
            weights = self._read_column(str(given), "the weights column")
        else:
            name, series = self._read_vector(given, "the weights vector")
            weights = read_quantity(series, "the weights vector", self.notes)
        for row in np.flatnonzero(weights < 0)[:1]:
            raise InputError(
                "`weights` cannot be negative, but row {:,} has {:g}.", row + 1, weights[row]
            )
        return name or "weights", weights

    def _read_column(self, name: str, role: str) -> Floats:
        if name in self.options.factors:
            raise InputError(f"{capital(role)} {quoted(name)} cannot be a factor.")
        self.roles[name] = f"it is {role}"
        return read_quantity(self.frame.column(name), f"{role} {quoted(name)}", self.notes)

    def _read_vector(self, given: Any, role: str) -> tuple[str | None, pd.Series]:
        series = self.frame.vector(given, role)
        name = None if series.name is None else str(series.name)
        if name in self.frame.places:
            column = self.frame.column(name).reset_index(drop=True)
            if column.equals(series.reset_index(drop=True)):
                self.roles[name] = f"it is {role}"
                self.notes.append(f"Column {quoted(name)} is {role}, so it is not a candidate.")
        return name, series

    def _exclude(self) -> None:
        """A term goes with those that need it; any other column, with all terms that use it."""
        terms, excluded = self.terms, set()
        written = terms.parts.items() if self.options.exclude else ()
        made = {loose_name(name): name for name, parts in written if not is_column(parts)}
        columns = set()
        for name in self.options.exclude:
            if name in terms.parts or (name not in self.frame.places and loose_name(name) in made):
                excluded.add(name if name in terms.parts else made[loose_name(name)])
            elif name in self.frame.places:
                columns.add(name)
            elif self.options.split_factors:
                self.unmatched.append(name)
            else:
                raise unknown(name, [*self.frame.places, *made.values()], "column or term")
        following = set(terms.using(columns))
        lost = {"strong": any, "weak": all}.get(self.options.hierarchy)
        for name in terms.parts if excluded and lost else ():
            margins = terms.margins(name)
            if lost and margins and lost(m in excluded or m in following for m in margins):
                following.add(name)
        if following := following - excluded:
            self.notes.append(f"Excluded with what they are made of: {listed(sorted(following))}.")
        self.absent |= self.roles | dict.fromkeys(excluded | columns | following, "it is excluded")
        terms.remove(excluded | following)

    def _fix_sample(
        self, response: dict[str, Floats], weights: Floats | None, written: Any
    ) -> None:
        frame, options = self.frame, self.options
        declared = {*options.factors, *map(str, options.reference)}
        for parts in self.terms.parts.values():
            columns = (str(part.expression) for part in parts if part.categorical)
            declared.update(name for name in columns if not frame.numeric[frame.places[name]])
        sources = self.terms.sources()
        self.sample = sample = Sample(frame, sources, declared)
        if frame.named and sources:
            sample.set_aside_counters({*options.include, *written}, frame.names[0])
        self._drop_unusable()

        required = {name: np.isnan(values) for name, values in response.items()}
        zero_weight = np.zeros(frame.rows, bool)
        if weights is not None:
            required[str(self.weights_name)], zero_weight = np.isnan(weights), weights == 0
        gaps = sample.missing(set(self.terms.sources()))
        self.rows = rows = _fix_rows(required, gaps, zero_weight, options.max_dropped)
        sample.keep_rows(rows.used)
        if rows.dropped:
            causes = [f"missing values in {_gap_list(rows.missing)}"] * bool(rows.missing)
            causes += [f"a weight of 0 ({rows.zero_weight:,})"] * bool(rows.zero_weight)
            self.notes.append(
                f"Dropped {rows.dropped:,} of {frame.rows:,} rows for {' and '.join(causes)}."
            )
            self._drop_unusable()
        sample.check_ranges(set(self.terms.sources()), rows.used)
        for name, values in response.items():
            check_range(values[rows.used], f"the response {quoted(name)}", rows.used)
        if frame.named and not options.keep_codes:
            self._check_codes(response)

    def _check_codes(self, response: dict[str, Floats]) -> None:
        parts = (part for parts in self.terms.parts.values() for part in parts)
        levels = {part.expression for part in parts if part.categorical}
        columns = {name: values[self.rows.used] for name, values in response.items()}
        check_no_missing_code(columns | self.sample.far_reaching({*self.terms.sources()} - levels))

    def _drop_unusable(self) -> None:
        self.sample.set_aside_constants(keep_ones=not self.intercept)
        set_aside = self.sample.set_aside
        unusable = self.terms.using(set_aside)
        self.absent |= dict.fromkeys(unusable, "a column that it uses is set aside") | set_aside
        self.terms.remove(unusable)

    def _check_response(self) -> None:
        what = f"the response {quoted(self.response.label)}"
        check_range(self.y, what, self.rows.used)
        if self.weights is not None:
            check_range(self.weights, "the weight", self.rows.used)
        check_response(self.y, self.weights, self.loss, what, self.rows.used)
        self.notes += family_notes(self.y, self.weights, self._asked, self.loss)
        y = self.y
        if self.offset is not None and self.loss == SQUARED:
            y, what = y - self.offset, what + ", less the offset,"
            check_range(y, what, self.rows.used)
        # A constant count still says something about rates, given an offset.
        varies = (
            self.offset is not None
            and self.loss != SQUARED
            and y[0] not in (0, self.loss == BINOMIAL)
        )
        if (y == (y[0] if self.intercept or self.loss == BINOMIAL else 0)).all() and not varies:
            value = quoted(self.classes[int(y[0])]) if self.classes else f"{y[0]:g}"
            raise InputError(
                f"{capital(what)} is {value} in every row, so there is nothing to explain."
            )


def _as_spelt(options: CandidateOptions, frame: Frame) -> CandidateOptions:
    """With the columns that the options name in the table's own case."""
    return replace(
        options,
        include=tuple(map(frame.spelt, options.include)),
        exclude=tuple(map(frame.spelt, options.exclude)),
        factors=tuple(map(frame.spelt, options.factors)),
        reference={frame.spelt(name): level for name, level in options.reference.items()},
        weights=frame.spelt(options.weights),
        offset=frame.spelt(options.offset),
    )
