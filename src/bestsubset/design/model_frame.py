"""A table and its options, settled into a response, terms and the rows that all models share."""

from collections.abc import Collection
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bestsubset.design.coding.recipes import inputs_of
from bestsubset.design.dependence import on_used_rows, read_groups, read_order
from bestsubset.design.events import Strata, has_few_rows, read_strata, strata_of
from bestsubset.design.filling.gaps import MOSTLY_EMPTY, in_any, mostly_empty, should_fill
from bestsubset.design.formula.terms import Part, Terms, is_column, loose_name
from bestsubset.design.frame.columns import (
    Factor,
    as_factor,
    check_no_missing_code,
    distinct,
    read_quantity,
)
from bestsubset.design.frame.sample import Sample, check_range, fix_rows, gap_list
from bestsubset.design.frame.table import Frame
from bestsubset.design.offset import Offset
from bestsubset.design.options import ROW_KEYWORDS, CandidateOptions
from bestsubset.design.random_groups import check_random, read_random
from bestsubset.design.response_columns import ResponseColumns
from bestsubset.design.weights import WEIGHT_KEYWORDS
from bestsubset.errors import InputError, Message, listed, quoted
from bestsubset.keywords import unknown
from bestsubset.linalg.observations import Flags, Floats, Ints, are_whole

if TYPE_CHECKING:
    from bestsubset.design.formula.parser import Formula


_TOO_FEW_ROWS = 5  # for each level: other effects are then overstated by over a quarter


class ModelFrame:
    """As R's model.frame: the variables and rows, before any factor is coded."""

    def __init__(self, table: Any, response: Any, options: CandidateOptions) -> None:
        self.frame = frame = Frame(table)
        self.options = options = _with_weight_by(_as_spelt(options, frame), frame, response)
        self.notes = frame.notes
        self.intercept = bool(options.intercept)
        self.absent: dict[str, str] = {}  # names that cannot be in a model, and why
        self.unmatched: list[str] = []  # exclusions that may name a column of a split factor
        for name in (*options.factors, *map(str, options.reference)):
            frame.place(name)

        formula = None
        if options.formula is not None:
            from bestsubset.design.formula.parser import Formula

            formula = Formula(options.formula, frame.place)
        self.strata = read_strata(frame, options.strata, formula.strata() if formula else ())
        written = formula.response if formula else None
        outcome = ResponseColumns(frame, options, response, written, self.strata)
        offset = Offset(frame, options.offset, formula)
        # The columns that are not predictors.
        self.roles = dict.fromkeys(offset.columns, "it is the offset") | outcome.roles
        self.weight_names = outcome.weight_names
        random = read_random(frame, options, formula.random if formula else None)
        self.is_random = random is not None
        self.groups = random or read_groups(frame, options.groups)
        self.order = read_order(frame, options.order_by)
        labels = self._label_columns(formula)
        left_out = self.roles.keys() | labels.keys() | set(options.exclude)
        columns = [name for name in frame.places if name not in left_out]
        if formula is None:
            self.terms = Terms(columns)
        else:
            products, intercept = formula.expand(columns)
            self.terms = Terms(
                products=[
                    parts for parts in products if not (parts[0].is_offset or parts[0].strata)
                ]
            )
            self.intercept &= intercept
            if frame.labelled:
                self._use_codes_in(
                    [part for parts in products for part in parts if not part.strata]
                )
            if self.terms.made_of([outcome.part]) and self.roles:
                raise InputError(f"{quoted(outcome.part.label)} is both the response and a term.")
        self.intercept |= self.strata is not None or outcome.has_events  # as the baseline is one
        self.absent |= {name: why for name, why in labels.items() if name not in self.terms.names}
        self._exclude()
        self._fix_sample(outcome, written=formula.columns.values() if formula else ())

        used = self.rows.used
        self.groups = on_used_rows(self.groups, used, "random" if self.is_random else "groups")
        self.order = on_used_rows(self.order, used, "order_by")
        self.offset_name = offset.name
        offsets, self.offset_recipe = offset.on_rows(used, outcome.weights.frequencies)
        self.response = outcome.on_rows(used, offsets, self.intercept)
        if self.groups is not None and self.is_random:
            check_random(self.groups, self.response)
        if options.strata is None and self.strata is None and self.response.takes_strata:
            self._condition_on_forced_levels()
        if not self.response.loss.has_intercept:
            self._check_comparisons()

    def _condition_on_forced_levels(self) -> None:
        """Make strata of a forced factor with too few rows to estimate its levels' effects."""
        factors = {
            name: found for name in self.options.include if (found := self._forced_factor(name))
        }
        if not factors or len(self.terms.names) < 2:
            return
        name = max(factors, key=lambda name: factors[name][1].levels)
        (term, strata), weights = factors[name], self.response.weights
        counts = weights.product if weights.kind == "counts" else weights.frequencies
        cases = len(strata.codes) if counts is None else counts.sum()
        within = self.response.within(strata._replace(are_forced_levels=True))
        if not has_few_rows(cases, strata.levels) or not within.varies_in(strata.codes >= 0):
            return
        if obstacle := self._obstacle_to_strata(name, term, strata.names[0]):
            if cases >= _TOO_FEW_ROWS * strata.levels:
                if self.response.events is None:  # in Cox's model the bias is then slight
                    self._allow_for_small_levels(name, np.bincount(strata.codes, counts), obstacle)
                return
            raise InputError(
                "{} has only {:.2g} cases for each level, and a coefficient for each would "
                "overstate the other effects. Its levels cannot be strata, because of {}. Leave "
                "that out, or give `strata=''` to fit the coefficients all the same.",
                quoted(name),
                cases / strata.levels,
                obstacle,
            )
        self.response, self.strata = within, within.strata
        self.terms.remove([term])
        self.absent |= dict.fromkeys([name, term], "its levels are the strata")
        include = tuple(other for other in self.options.include if other != name)
        self.options = replace(self.options, include=include)
        self.notes.append(
            Message(
                "{} has only {:.2g} cases for each level, and a coefficient for each would "
                "overstate the other effects. So its levels are strata{}, and it is not counted as "
                "a term. `strata=''` fits the coefficients.",
                quoted(name),
                cases / strata.levels,
                ", as in conditional logistic regression" if within.events is None else "",
            )
        )

    def _allow_for_small_levels(self, name: str, sizes: Floats | Ints, obstacle: str) -> None:
        """Record the bias: each level's coefficient takes one case's worth of its information."""
        informative = sizes[sizes > 1]
        bias = float(informative.sum() / (informative - 1).sum())
        self.response = replace(self.response, level_bias=bias)
        self.notes.append(
            Message(
                "{} has only {:.2g} cases for each level, and cannot be strata, because of {}. "
                "Maximum likelihood would overstate the other effects, so the criteria allow for "
                "that, and the coefficients are Firth's. `strata=''` turns this off.",
                quoted(name),
                sizes[sizes > 0].mean(),
                obstacle,
            )
        )

    def _obstacle_to_strata(self, name: str, term: str, column: str) -> str | None:
        obstacles = {
            "the weights": not self.response.can_be_conditioned,
            "the random intercept": self.is_random,
            "another term that uses it": self.terms.using([column]) != [term],
            "a rule that names it": any({name, term} & set(r.terms) for r in self.options.rules),
        }
        return next((obstacle for obstacle, is_there in obstacles.items() if is_there), None)

    def _forced_factor(self, name: str) -> tuple[str, Strata] | None:
        """The term that `include` names so, and its levels, if it is a factor."""
        terms, sample = self.terms, self.sample
        written = (term for term in terms.parts if loose_name(term) == loose_name(name))
        if (term := name if name in sample.others else next(written, None)) not in terms.names:
            return None
        part, *others = terms.parts_of(term)
        column = part.expression
        if others or not isinstance(column, str):
            return None
        if not isinstance(factor := sample.others.get(column), Factor):
            if not part.categorical:
                return None
            factor = as_factor(*distinct(pd.Series(sample.numbers(column)), column))
        return term, strata_of(
            column, factor.with_blank_level() if factor.codes.min() < 0 else factor
        )

    def _check_comparisons(self) -> None:
        if self.response.varies_in(np.ones(len(self.rows.used), bool)):
            return
        within = f" of its stratum of {quoted(self.strata.name)}" if self.strata else ""
        if self.response.events is None:
            raise InputError(f"No case has a control{within}, so there is nothing to compare.")
        raise InputError(
            f"No event is outlasted by another row{within}, so there is nothing to compare."
        )

    def _use_codes_in(self, parts: list[Part]) -> None:
        computed = (part.expression for part in parts if not isinstance(part.expression, str))
        for read in dict.fromkeys(read for each in computed for read in inputs_of(each)):
            if isinstance(read, str) and read not in self.options.factors:
                self.frame.use_codes(read)

    def _label_columns(self, formula: "Formula | None") -> dict[str, str]:
        """The columns of groups and times, which are candidates only where the user names them."""
        options, columns = self.options, {}
        for labels, why in (
            (self.groups, "it gives the groups"),
            (self.order, "it orders the rows"),
        ):
            if labels is not None and labels.in_table:
                columns[labels.name] = why
        if self.strata is not None and self.strata.in_table:
            columns |= dict.fromkeys(self.strata.names, "it gives the strata")
            # Every model allows for the strata already.
            include = tuple(name for name in options.include if name not in self.strata.names)
            self.options = options = replace(options, include=include)
        if self.groups is not None and (name := self.groups.name) in options.include:
            is_time = self.order is not None and self.order.name == name
            is_number = is_time or (formula is not None and formula.computes_with(name))
            if self.groups.in_table and not is_number and name not in options.factors:
                # A group's number is a label: forced in, it means an effect for each group.
                self.options = replace(options, factors=(*options.factors, name))
        return {name: why for name, why in columns.items() if name not in options.include}

    def _exclude(self) -> None:
        """Remove the terms and columns that `exclude` names.

        A term goes with those that need it; any other column, with all terms that use it.
        """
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
        if excluded and lost:
            for name in terms.parts:
                margins = terms.margins(name)
                if margins and lost(m in excluded or m in following for m in margins):
                    following.add(name)
        if following := following - excluded:
            self.notes.append(
                f"Also excluded, as they need an excluded term: {listed(sorted(following))}."
            )
        self.absent |= self.roles | dict.fromkeys(excluded | columns | following, "it is excluded")
        terms.remove(excluded | following)

    def _fix_sample(self, outcome: ResponseColumns, written: Collection[str]) -> None:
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

        response, required, weights = outcome.columns, outcome.gaps(), outcome.weights
        zero_weight = (
            np.zeros(frame.rows, bool) if weights.product is None else weights.product == 0
        )
        for labels in (self.groups, self.order, self.strata):
            if labels is not None:
                required[labels.name] = required.get(labels.name, False) | (labels.codes < 0)
        gaps = sample.missing(set(self.terms.sources()))
        cases = np.where(zero_weight | in_any(required, frame.rows), 0.0, 1.0)
        if weights.frequencies is not None:
            cases *= np.nan_to_num(weights.frequencies)
        if options.missing != "drop":
            gaps = self._without_mostly_empty(gaps, cases, written)
        self.fills = should_fill(options, gaps, cases)
        self.rows = rows = fix_rows(
            required,
            {} if self.fills else gaps,
            zero_weight,
            options.max_dropped,
            weights.frequencies,
        )
        sample.keep_rows(rows.used)
        if rows.dropped:
            causes = []
            if rows.missing:
                causes.append(f"missing values in {gap_list(rows.missing)}")
            if rows.zero_weight:
                causes.append(f"a weight of 0 ({rows.zero_weight:,})")
            self.notes.append(
                f"Dropped {rows.dropped:,} of {frame.rows:,} rows for {' and '.join(causes)}."
            )
            self._drop_unusable()
        sample.check_ranges(set(self.terms.sources()), rows.used)
        for name, values in response.items():
            check_range(values[rows.used], f"the response {quoted(name)}", rows.used)
        if frame.named and not options.keep_codes:
            self._check_codes(response, weights.frequencies)

    def _without_mostly_empty(
        self, gaps: dict[str, Flags], cases: Floats, written: Collection[str]
    ) -> dict[str, Flags]:
        """Set aside numeric columns that would be mostly a blend of the others, unless named."""
        options, sample = self.options, self.sample
        named = {*options.include, *written, *(n for rule in options.rules for n in rule.terms)}
        for name in mostly_empty(gaps, cases):
            if name not in named and not isinstance(sample.others.get(name), Factor):
                sample.set_aside[name] = MOSTLY_EMPTY
        self._remove_set_aside()
        needed = set(self.terms.sources())
        return {name: lacking for name, lacking in gaps.items() if name in needed}

    def _check_codes(self, response: dict[str, Floats], frequencies: Floats | None) -> None:
        parts = (part for parts in self.terms.parts.values() for part in parts)
        levels = {part.expression for part in parts if part.categorical}
        columns = {name: values[self.rows.used] for name, values in response.items()}
        columns |= self.sample.far_reaching({*self.terms.sources()} - levels)
        check_no_missing_code(columns, None if frequencies is None else frequencies[self.rows.used])

    def _drop_unusable(self) -> None:
        self.sample.set_aside_constants(keep_ones=not self.intercept)
        self._remove_set_aside()

    def _remove_set_aside(self) -> None:
        set_aside = self.sample.set_aside
        unusable = self.terms.using(set_aside)
        self.absent |= dict.fromkeys(unusable, "a column that it uses is set aside") | set_aside
        self.terms.remove(unusable)


def _with_weight_by(options: CandidateOptions, frame: Frame, response: Any) -> CandidateOptions:
    """Apply an SPSS file's WEIGHT BY, unless the user gives weights or excludes its column."""
    name = frame.weight_by
    if name is None or name not in frame.places or name in options.exclude:
        return options
    given = [getattr(options, option) for option in WEIGHT_KEYWORDS]
    named = [each for each in (*given, frame.spelt(response)) if isinstance(each, str)]
    if name in named:
        return options
    if any(each is not None for each in given):
        frame.notes.append(
            f"The file is weighted by {quoted(name)}. The weights that you gave replace it, and it "
            "is not a candidate."
        )
        return (
            options
            if name in options.include
            else replace(options, exclude=(*options.exclude, name))
        )
    frame.use_codes(name)
    values = read_quantity(frame.column(name), f"the weight {quoted(name)}", [])
    if are_whole(values[~np.isnan(values)]):
        kind = "frequencies"
        meaning = Message(
            "each row's number of cases. If they are sampling weights, name the column in "
            "`survey_weights`."
        )
    else:
        kind, meaning = "survey_weights", Message("survey weights, as they are not whole numbers.")
    frame.notes.append(
        Message(
            "The file is weighted by {} (WEIGHT BY), taken as {} For no weights, `exclude` it.",
            quoted(name),
            meaning,
        )
    )
    changes: dict[str, Any] = {kind: name}
    return replace(options, **changes)


def _as_spelt(options: CandidateOptions, frame: Frame) -> CandidateOptions:
    """With the columns that the options name in the table's own case."""
    return replace(
        options,
        include=tuple(map(frame.spelt, options.include)),
        exclude=tuple(map(frame.spelt, options.exclude)),
        factors=tuple(map(frame.spelt, options.factors)),
        reference={frame.spelt(name): level for name, level in options.reference.items()},
        **{name: frame.spelt(getattr(options, name)) for name in ROW_KEYWORDS},
    )
