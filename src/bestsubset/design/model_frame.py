"""A table and its options, settled into a response, terms and the rows that all models share."""

from collections.abc import Collection
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from bestsubset.design.coding.coding import TRUTH
from bestsubset.design.coding.recipes import (
    Input,
    Recipe,
    Variables,
    columns_of,
    inputs_of,
    width_of,
)
from bestsubset.design.dependence import on_used_rows, read_groups, read_order
from bestsubset.design.formula.terms import Part, Terms, is_column, loose_name
from bestsubset.design.frame.columns import (
    check_no_missing_code,
    read_quantity,
)
from bestsubset.design.frame.sample import Sample, check_range, fix_rows, gap_list
from bestsubset.design.frame.table import Frame
from bestsubset.design.offset import Offset
from bestsubset.design.options import CandidateOptions
from bestsubset.design.response import (
    check_response,
    family_notes,
    indicator,
    read_levels,
    read_response,
)
from bestsubset.errors import InputError, capital, listed, quoted
from bestsubset.keywords import unknown
from bestsubset.linalg.observations import Floats
from bestsubset.losses import BINOMIAL, FAMILIES, SQUARED
from bestsubset.losses.family import Family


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
            from bestsubset.design.formula.parser import Formula

            formula = Formula(options.formula, frame.place)
        left = formula.response if formula else None
        self._asked = FAMILIES[options.family] if options.family else None
        self.classes: tuple[str, ...] = ()  # of a response that is not numbers; the event is last
        self.response, numbers = self._read_response(frame.spelt(response), left)
        self.loss = self._asked or (BINOMIAL if self.classes else SQUARED)
        offset = Offset(frame, options.offset, formula)
        self.roles = dict.fromkeys(offset.columns, "it is the offset") | self.roles
        self.weights_name, weights = self._read_weights(options.weights)
        self.groups = read_groups(frame, options.groups)
        self.order = read_order(frame, options.order_by)
        labels = self._label_columns(formula.columns.values() if formula else ())
        left_out = self.roles.keys() | labels.keys() | set(options.exclude)
        columns = [name for name in frame.places if name not in left_out]
        if formula is None:
            self.terms = Terms(columns)
        else:
            products, intercept = formula.expand(columns)
            self.terms = Terms(products=[parts for parts in products if not parts[0].is_offset])
            self.intercept &= intercept
            if frame.labelled:
                self._use_codes_in([part for parts in products for part in parts])
            if self.terms.made_of([self.response]) and self.roles:
                raise InputError(f"{quoted(self.response.label)} is both the response and a term.")
        self.absent |= {name: why for name, why in labels.items() if name not in self.terms.names}
        self._exclude()
        by_column = {columns_of(read)[0]: values for read, values in numbers.items()}
        self._fix_sample(by_column, weights, written=formula.columns.values() if formula else ())

        used = self.rows.used
        self.groups = on_used_rows(self.groups, used, "groups")
        self.order = on_used_rows(self.order, used, "order_by")
        self.weights = None if weights is None else weights[used]
        self.outcome = Variables(numbers, {}).on_rows(used)
        recipe = Recipe((self.response.label,), (self.response.expression,))
        self.response_recipe = recipe.learned(self.outcome)
        self.y = self.response_recipe.product(self.outcome, used)[:, 0]
        self.offset_name = offset.name
        self.offset, self.offset_recipe = offset.on_rows(used)
        self._check_response()

    def _use_codes_in(self, parts: list[Part]) -> None:
        computed = (part.expression for part in parts if not isinstance(part.expression, str))
        for read in dict.fromkeys(read for each in computed for read in inputs_of(each)):
            if isinstance(read, str) and read not in self.options.factors:
                self.frame.use_codes(read)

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
            if self._asked not in (None, BINOMIAL):
                self.frame.use_codes(own)
            elif self._asked is None and own in self.frame.labelled:
                _check_not_a_scale(self.frame.column(own), own)
            values = self._read_outcome(self.frame.column(own), own, part.categorical)
            return Part(own, own) if part.categorical else part, {own: values}
        reads = inputs_of(part.expression)
        numbers = {read: self._read_input(read) for read in reads}
        if len(reads) == 1 and part.expression in (reads[0], ("-", 1.0, reads[0])):
            self.classes = TRUTH if self._asked in (None, BINOMIAL) else ()
        return part, numbers

    def _read_outcome(self, column: pd.Series, name: str, declared: bool = False) -> Floats:
        in_table = name in self.roles  # a vector may only share a predictor's name
        reference = self.options.reference.get(name) if in_table else None
        declared |= (in_table and name in self.options.factors) or reference is not None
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

    def _label_columns(self, written: Collection[str]) -> dict[str, str]:
        """The columns of groups and times, which are candidates only where the user names them."""
        options, columns = self.options, {}
        for labels, why in (
            (self.groups, "it gives the groups"),
            (self.order, "it orders the rows"),
        ):
            if labels is not None and labels.in_table:
                columns[labels.name] = why
        if self.groups is not None and (name := self.groups.name) in options.include:
            is_time = self.order is not None and self.order.name == name
            if self.groups.in_table and not is_time and name not in (*written, *options.factors):
                # A group's number is a label: forced in, it means an effect for each group.
                self.options = replace(options, factors=(*options.factors, name))
        return {name: why for name, why in columns.items() if name not in options.include}

    def _read_column(self, name: str, role: str) -> Floats:
        if name in self.options.factors:
            raise InputError(f"{capital(role)} {quoted(name)} cannot be a factor.")
        self.roles[name] = f"it is {role}"
        self.frame.use_codes(name)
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
            self.notes.append(
                f"Also excluded, as they need an excluded term: {listed(sorted(following))}."
            )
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
        for labels in filter(None, (self.groups, self.order)):
            required[labels.name] = required.get(labels.name, False) | (labels.codes < 0)
        gaps = sample.missing(set(self.terms.sources()))
        self.rows = rows = fix_rows(required, gaps, zero_weight, options.max_dropped)
        sample.keep_rows(rows.used)
        if rows.dropped:
            causes = [f"missing values in {gap_list(rows.missing)}"] * bool(rows.missing)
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
        nothing = y[0] if self.intercept or self.loss == BINOMIAL else 0
        # Given an offset, one count or proportion in every row still says something.
        if isinstance(self.loss, Family) and self.offset is not None:
            nothing = y[0] if self.loss.pulls(y)[0] else np.nan
        if (y == nothing).all():
            value = quoted(self.classes[int(y[0])]) if self.classes else f"{y[0]:g}"
            raise InputError(
                f"{capital(what)} is {value} in every row, so there is nothing to explain."
            )


def _check_not_a_scale(response: pd.Series, name: str) -> None:
    if response.dtype == "category" and (count := response.nunique()) > 2:
        raise InputError(
            "The response {} has {:,} labelled values. If they are a scale, `family='gaussian'` "
            "fits its codes. To set one against the rest, write it in a formula as I({} == {}).",
            *(quoted(name), count, name, quoted(response.dropna().iloc[0])),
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
        groups=frame.spelt(options.groups),
        order_by=frame.spelt(options.order_by),
    )
