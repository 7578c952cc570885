"""The models that a search may choose among: rows, terms and rules, fixed once."""

import copy
import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bestsubset.design.coding.coding import Coding
from bestsubset.design.coding.model_matrix import INTERCEPT, ModelMatrix, assemble, narrowed
from bestsubset.design.coding.recipes import Variables
from bestsubset.design.coding.splines import Intervals, basis_of
from bestsubset.design.dependence import Dependence, renumbered
from bestsubset.design.filling.filler import Rows
from bestsubset.design.filling.gaps import in_any, without_blanks
from bestsubset.design.frame.sample import check_levels
from bestsubset.design.frame.table import check_cells
from bestsubset.design.model_frame import ModelFrame
from bestsubset.design.options import CandidateOptions
from bestsubset.design.outliers import check_outliers
from bestsubset.design.random_groups import random_intercept
from bestsubset.design.record import Provenance, record_of, set_aside_notes
from bestsubset.design.response import Response
from bestsubset.design.restrictions import TermIndex, correlation_rows, stated_rows
from bestsubset.design.weights import Subsample, Weights, check_meaning
from bestsubset.errors import InputError, Message, listed, quoted
from bestsubset.keywords import check_count
from bestsubset.linalg.absorption import absorb
from bestsubset.linalg.observations import Flags, Floats, Ints, Observations
from bestsubset.linalg.random_intercept import RandomIntercept
from bestsubset.linalg.weights import check_weights
from bestsubset.losses.family import Family
from bestsubset.losses.objective import Loss
from bestsubset.rules import feasibility
from bestsubset.rules.counting import Count, count_models
from bestsubset.rules.linear_rules import LinearRules, Row
from bestsubset.rules.stated import names_of


class CandidateSet:
    """The permitted models for one response.

    `table` is a pandas or polars DataFrame, an array, a mapping of columns, or a file's path.
    `response` is a column's name or a vector; a `formula` can name it instead. An array of
    float64 is used in place, so do not change it while the candidate set is in use.

    Keyword Args:
        formula: The response and terms as in R, such as "log(y) ~ . + a:b".
        include, exclude: Terms that every model has; columns or terms that no model has.
        factors: Columns to take as factors, whatever they hold.
        split_factors: Select a factor's dummy columns one by one.
        reference: {factor: its reference level}.
        hierarchy: Which main effects an interaction needs: strong (all), weak (one) or none.
        rules: Rules such as `at_most(1, [...])`, and paths of TOML files of rules.
        min_size: The fewest terms that a model may have.
        family: gaussian, binomial, poisson or negbin. By default, a response of two values is
            binomial, and other numbers are gaussian.
        weights: Precision weights, or a proportion's trials: a column's name, or a vector.
        frequencies: Likewise, the number of identical cases that each row stands for.
        survey_weights: Likewise, sampling weights.
        offset: As in R's lm and glm.
        groups, order_by: Each row's group or time, for rows that are not independent.
        random: Each row's group, for a random intercept. A formula can have (1 | g) instead.
        event: For Cox's model, which of the response's times end in the event: a column's name, a
            test such as "status == 2", or a vector. A formula can have Surv(time, event) instead.
        strata: Columns or a vector, within whose levels rows are compared. Each has a baseline
            hazard; with a yes/no response, the model is conditional logistic regression.
        intercept: Whether the models have one.
        missing: For missing predictors: drop their rows; fill each gap from the row's other
            predictors; or auto, which drops up to 5% of the rows, and otherwise fills.
        max_dropped: The largest share of rows to drop. Alone, it implies `missing="drop"`.
        keep_codes: Treat values such as -999 as data, and not as codes for missing values.
    """

    def __init__(self, table: Any, response: Any = None, **keywords: Any) -> None:
        model = ModelFrame(table, response, CandidateOptions.from_keywords(keywords))
        self.options = options = model.options
        design = ModelMatrix(model)
        self.coding: Coding = design.coding
        self.response, self.terms = self.coding.response, self.coding.terms
        self.min_size = options.min_size
        self.outcome: Response = model.response
        self.absorbed = design.absorbed  # a factor that is fitted without its dummies
        self._variables, self._whole = design.variables, design.whole
        self._gaps = design.gaps
        self.ruled_out: tuple[str, ...] = ()  # terms that would mislead the default criterion
        raw = self.outcome.observations(design.x, model.intercept)
        check_weights(raw)
        # A partial likelihood has no precisions: R's coxph too takes weights as those of a sample.
        is_survey = raw.weight_kind == "survey" or (
            raw.has_arbitrary_scale and not self.loss.has_intercept
        )
        self.dependence = Dependence(
            model.groups, model.order, is_survey, self.outcome.matched_sets, model.is_random
        )
        self._hold(raw)
        if self.loss.outcome != "numbers":
            check_outliers(self.loss, self.data, self.layout.column_names, self.used_rows)
        self.rows_dropped, self.weight_names = model.rows.dropped, model.weight_names
        self.table_rows = model.frame.rows  # a part keeps this, and `used_rows` lie below it
        self._notes = (*model.notes, *design.notes, *set_aside_notes(model.sample.set_aside))

        split = {name: list(pieces.values()) for name, pieces in design.pieces.items()}
        self._index = TermIndex(design.coding, split, model.absent)
        margins = design.margins()
        self._stated_rows = stated_rows(options, self._index, margins)
        self._labels = design.labels
        self._parent: CandidateSet | None = None
        hierarchy = options.hierarchy if margins else None
        self._provenance = Provenance(model.rows, model.sample.set_aside, design.filled, hierarchy)
        feasibility.check_some_model(self.linear_rules)
        if (self.is_two_way and not self._can_branch()) or model.is_random:
            vars(self).update(vars(self.with_dummies()))

    @property
    def column_names(self) -> tuple[str, ...]:
        return self.coding.column_names

    @property
    def loss(self) -> Loss:
        """The family's own loss."""
        return self.outcome.loss

    @property
    def family(self) -> str:
        return self.loss.family

    @property
    def notes(self) -> tuple[str, ...]:
        """What was assumed, dropped or set aside."""
        return (*self.outcome.notes, *self._notes)

    @property
    def used_rows(self) -> Ints:
        """Positions in the table."""
        return self.outcome.row_numbers

    @property
    def offset(self) -> Floats | None:
        return self.outcome.offset

    @property
    def starts(self) -> Ints:
        """Term t owns columns starts[t] to starts[t + 1] of `data.x`."""
        return self.layout.starts

    @property
    def variables(self) -> Variables:
        """The columns that its recipes read, on its rows."""
        return self._variables

    @property
    def is_filled(self) -> bool:
        """Whether gaps in the table's predictors were filled."""
        return bool(self._provenance.filled)

    @property
    def is_part(self) -> bool:
        """Whether it came from `on_rows`."""
        return self._parent is not None

    @cached_property
    def linear_rules(self) -> LinearRules:
        rows = list(self._stated_rows)
        if caps := [rule.limit for rule in self.options.rules if rule.kind == "max_correlation"]:
            rows += correlation_rows(self.data, self.starts, self.terms, min(caps))
        return LinearRules.from_rows(len(self.terms), rows)

    def support_of(self, names: str | Iterable[str]) -> tuple[int, ...]:
        """The positions of these terms, ascending. Every model has the strata, named or not."""
        strata = self.outcome.strata.names if self.outcome.strata else ()
        terms = (n for n in names_of(names, "A model") if n not in strata or n in self.coding.index)
        return tuple(self._index.present(terms))

    def is_numeric(self, term: int) -> bool:
        """Whether a term is one column that no factor or cut() takes part in."""
        recipe = self.coding.recipes.get(self.terms[term])
        if recipe is None:
            return True
        cut = any(isinstance(basis_of(each), Intervals) for each in recipe.numbers)
        return len(recipe.columns) == 1 and not (recipe.factors or cut)

    def explain_bases(self, terms: Iterable[str]) -> list[str]:
        """What the columns of the splines and intervals in these terms are."""
        meanings = {}
        for term in terms:
            recipe = self.coding.recipe(term)
            for label, expression in zip(self._labels.get(term, ()), recipe.numbers, strict=False):
                if basis := basis_of(expression):
                    meanings[label] = basis.meaning(label)
        return list(meanings.values())

    def count(self, size: int | None = None, max_size: int | None = None) -> Count:
        """The number of permitted models: an int, which is an upper bound if `.exact` is false."""
        low, high = 0, len(self.terms)
        if size is not None:
            low = high = check_count("size", size)
        if max_size is not None:
            high = min(high, check_count("max_size", max_size))
        return count_models(self.linear_rules, low, high)

    def permitted_sizes(self, sizes: Iterable[int]) -> tuple[int, ...]:
        """The sizes that the rules leave open. If there are none, the error names the conflict."""
        return feasibility.permitted_sizes(self.linear_rules, sizes)

    def on_rows(self, rows: Subsample | Sequence[int] | Ints) -> "CandidateSet":
        """The same terms and columns on some of the used rows, which may repeat.

        Means, scales, polynomials, knots, filling and the correlation cap are learned from these
        rows alone.
        """
        rows = _as_subsample(rows)
        part = self._part(rows.rows, self.outcome.on_rows(rows))
        recipes = {term: r.learned(part._variables) for term, r in self.coding.recipes.items()}
        if recipes != self.coding.recipes:
            part.coding = replace(self.coding, recipes=recipes)
        if part._gaps and part._gaps.filler:
            unfilled = self._unfilled(self.terms, rows.rows).counted(part._variables.frequencies)
            part._gaps = part._gaps.learned(unfilled, part.coding, self._whole.values())
        x, variables = part._code_parent_rows(rows.rows)
        part._variables = part._variables._replace(filled=variables.filled, blends=variables.blends)
        part._hold(part.outcome.observations(x, self.data.intercept))
        if any(rule.kind == "max_correlation" for rule in self.options.rules):
            part.__dict__.pop("linear_rules", None)
        return part

    def without_rows(self, left_out: Flags) -> "CandidateSet":
        """The other rows, coded exactly as here, but for any blank level that none of them has."""
        rows = np.flatnonzero(~left_out)
        part = self._part(rows, self.outcome.on_rows(Subsample(rows), self.outcome.recipe))
        part._hold(part.outcome.observations(self.data.raw.x[rows], self.data.intercept))
        recipes = {
            term: recipe
            if term == self.absorbed
            else without_blanks(recipe, self.coding, part.variables)
            for term, recipe in self.coding.recipes.items()
        }
        other = copy.copy(part)
        other.coding = replace(self.coding, recipes=recipes)
        return part._coded_again(other)

    def _part(self, rows: Ints, outcome: Response) -> "CandidateSet":
        part = copy.copy(self)
        part._parent, part.outcome = self, outcome
        vars(part).pop("_two_branches", None)
        part.dependence = self.dependence.on_rows(rows)
        part._gaps = self._gaps and self._gaps.on_rows(rows)
        frequencies = outcome.weights.frequencies
        part._variables = self._variables.on_rows(rows)._replace(frequencies=frequencies)
        return part

    def held_out(self, rows: Subsample | Sequence[int] | Ints) -> Observations:
        """Rows of the set that `on_rows` was called on, coded by what this part learned.

        A level that this part never saw is given the average of the levels that it did see.
        """
        if self._parent is None:
            raise InputError("held_out is for a candidate set that on_rows returned.")
        rows = _as_subsample(rows)
        positions, outcome = rows.rows, self._parent.outcome.on_rows(rows, self.outcome.recipe)
        x, held = self._code_parent_rows(positions)
        data = outcome.observations(x, self.data.intercept)
        dummies = {recipe.factors for recipe in self.layout.recipes.values() if recipe.coded}
        for factors, shares in self.cell_shares().items():
            unseen = np.flatnonzero(shares[self._parent._variables.cells[factors][positions]] == 0)
            if not len(unseen) or factors not in dummies:
                continue
            variables = held.on_rows(unseen)
            for term, recipe in self.coding.recipes.items():
                if recipe.factors == factors and term != self.absorbed:
                    average = shares[list(recipe.coded)]
                    product = recipe.product(variables, unseen)
                    data.x[unseen, self.layout.span(term)] = np.kron(average, product)
        if self.data.random and (whole := self._parent.data.random):
            codes = renumbered(whole.codes[positions])
            return replace(data, random=RandomIntercept(codes, self.data.random.variance))
        if self.data.risk_sets:
            return outcome.risk_sets(data, self.data.risk_sets).uncentred()
        if self.absorbed is None or self.data.absorbed is None:
            return data
        cells = self._parent._variables.cells[self.coding.recipes[self.absorbed].factors]
        return self.data.absorbed.on_other_rows(data, cells[positions])

    def gaps_in(self, terms: Iterable[str]) -> dict[str, Flags]:
        """The rows that were filled, for each column behind these terms that had gaps."""
        if self._gaps is None:
            return {}
        return self._gaps.of(name for term in terms for name in self.coding.recipe(term).sources)

    def filled_rows(self, terms: Iterable[str]) -> Flags:
        """Mark the rows in which any of these terms was filled."""
        return in_any(self.gaps_in(terms), self.data.rows)

    def coding_of(self, terms: Iterable[str]) -> Coding:
        """How a model of these terms codes new rows, and fills their gaps."""
        coding = self.coding.restricted(terms)
        if self._gaps is None or not coding.terms:
            return coding
        return replace(coding, filler=self._gaps.for_model(self._unfilled(coding.terms), coding))

    def _unfilled(self, terms: Iterable[str], rows: Ints | None = None) -> Rows:
        """These terms' predictors, with NaN where a number was filled."""
        rows = np.arange(self.data.rows) if rows is None else rows
        names = [term for term in terms if term not in self.coding.recipes]
        columns = self.starts[[self.coding.index[name] for name in names]]
        own = Rows(self.data.raw.x[np.ix_(rows, columns)], names, self._variables.on_rows(rows))
        return self._gaps.on_rows(rows).emptied(own) if self._gaps else own

    def variables_of(self, terms: Iterable[str]) -> pd.DataFrame:
        """The table's columns behind these terms, on the rows used; factors are categorical.

        A number that was filled is NaN.
        """
        coding = self.coding.restricted(terms)
        plain = self._unfilled(coding.terms)
        numbers = dict(zip(plain.names, plain.block.T, strict=True))
        columns: dict[str, Any] = {}
        for term in coding.terms:
            if term in coding.recipes:
                reads = [read for read in coding.recipes[term].inputs if isinstance(read, str)]
                columns |= {read: self._variables.numbers[read] for read in reads}
            else:
                columns[term] = numbers[term]
        for factors, known in coding.cells.items():
            for name, levels in zip(factors, zip(*known, strict=True), strict=True):
                values = np.array(levels, object)[self._variables.cells[factors]]
                columns[name] = pd.Categorical(values, list(dict.fromkeys(levels)))
        return pd.DataFrame(columns)

    def cell_shares(self) -> dict[tuple[str, ...], Floats]:
        """Each level's share of the rows, by weight; for an interaction, each combination's."""
        totals = {
            factors: np.bincount(self._variables.cells[factors], self.data.weights, len(known))
            for factors, known in self.coding.cells.items()
        }
        return {factors: total / total.sum() for factors, total in totals.items()}

    def reference_free(self) -> "CandidateSet":
        """With a column for every cell of each interaction, as a penalty on each term needs."""
        whole = {term: recipe for term, recipe in self._whole.items() if term in self.coding.index}
        if not whole:
            return self
        whole = {term: recipe.learned(self._variables) for term, recipe in whole.items()}
        other = copy.copy(self)
        other._whole = {}
        other._parent = self._parent and self._parent.reference_free()
        other.coding = replace(self.coding, recipes={**self.coding.recipes, **whole})
        return self._coded_again(other)

    def requiring(self, terms: Iterable[int], why: str) -> "CandidateSet":
        """With these terms in every model."""
        rows = [Row({term: 1}, 1, np.inf, f"{self.terms[term]} is in, as {why}") for term in terms]
        return self._with_rules(rows)

    def ruling_out(self, terms: Iterable[int], why: str) -> "CandidateSet":
        """With these terms in no model, and a note that says why."""
        names = {term: self.terms[term] for term in sorted(terms)}
        rows = [Row({term: 1}, -np.inf, 0, f"{name} is ruled out") for term, name in names.items()]
        other = self._with_rules(rows)
        other.ruled_out = tuple(dict.fromkeys([*self.ruled_out, *names.values()]))
        note = Message(
            "Left out of every model: {}. {} Naming a `criterion` turns this check off.",
            listed(names.values()),
            why,
        )
        other._notes = (*self._notes, note)
        return other

    def _with_rules(self, rows: Sequence[Row]) -> "CandidateSet":
        other = copy.copy(self)
        vars(other).pop("_two_branches", None)
        other.linear_rules = self.linear_rules.joined(LinearRules.from_rows(len(self.terms), rows))
        return other

    @property
    def parameters(self) -> dict[str, float]:
        """Those that each model estimates beside its coefficients, at the values that it holds."""
        own = {name: getattr(self.loss, name) for name in self.loss.estimated}
        return own | ({"group_variance": self.data.random.variance} if self.data.random else {})

    @property
    def has_open_parameters(self) -> bool:
        """Whether it holds no values for them yet. A part of the rows never inherits any."""
        if self.data.random:
            return math.isnan(self.data.random.variance)
        return bool(self.parameters) and self.loss == self.loss.unfitted

    def holding(self, loss: Loss, random: RandomIntercept | None) -> "CandidateSet":
        """With the parameters of this loss, and of this random intercept if it has one."""
        other = copy.copy(self)
        if random is not None:
            other.data = replace(self.data, random=random)
        other.outcome, other.coding = (
            replace(self.outcome, loss=loss),
            replace(self.coding, loss=loss),
        )
        return other

    def released(self) -> "CandidateSet":
        """With its parameters open, to be estimated anew."""
        random = self.data.random and RandomIntercept(self.data.random.codes)
        return self.holding(self.loss.unfitted, random) if self.parameters else self

    def check_meaning_of_weights(self) -> None:
        if "weights" in self.weight_names and not self.is_part:
            name, outcome = self.weight_names["weights"], self.outcome
            check_meaning(name, outcome.weights, self.data, outcome.is_yes_no)

    def for_least_squares(self) -> "CandidateSet":
        """With a response of two numbers as numbers, unless it was stated to be classes."""
        return self._with_outcome(self.outcome.as_numbers) if self.outcome.as_numbers else self

    def with_weights_as_frequencies(self) -> "CandidateSet":
        weights = Weights(frequencies=self.outcome.weights.precision)
        other = self._with_outcome(replace(self.outcome, weights=weights))
        other.weight_names = {"frequencies": self.weight_names["weights"]}
        return other

    def _with_outcome(self, outcome: Response) -> "CandidateSet":
        other = copy.copy(self)
        vars(other).pop("_two_branches", None)
        other.outcome = outcome
        other.coding = replace(self.coding, loss=outcome.loss, classes=outcome.classes)
        other._hold(outcome.observations(self.data.raw.x, self.data.intercept))
        return other

    def with_dummies(self) -> "CandidateSet":
        """With a column for each level of an absorbed factor, for what cannot do without them."""
        if self.absorbed is None:
            return self
        for name in self.coding.recipes[self.absorbed].factors:
            check_levels(len(self.coding.levels[name]), name)
        dummies = len(self.coding.recipes[self.absorbed].columns)
        advice = f". {quoted(self.absorbed)} has {dummies:,} of them, which this call needs"
        check_cells(self.data.rows, len(self.column_names), advice)
        other = copy.copy(self)
        other.absorbed, other._parent = None, self._parent and self._parent.with_dummies()
        return self._coded_again(other)

    def is_listed(self, term: str) -> bool:
        """Whether tables and plots show its coefficients. An absorbed factor has too many."""
        return term != self.absorbed

    def able_to_fit(self, support: Iterable[int]) -> "CandidateSet":
        """With dummies, if this model lacks the absorbed factor."""
        has_factor = self.absorbed is None or self.coding.index[self.absorbed] in support
        return self if has_factor else self.with_dummies()

    def coded_columns(self, columns: Ints) -> Ints:
        """The places in `column_names` of these columns of `data.x`."""
        if self.absorbed is None or self.data.absorbed is None:
            return columns
        span, place = self.coding.span(self.absorbed), self.data.absorbed.place(columns)
        later = columns[place + 1 :] + (span.stop - span.start - 1)
        return np.concatenate([columns[:place], np.arange(span.start, span.stop), later])

    def coefficient_names(self, columns: Ints) -> list[str]:
        """The names of the coefficients of the model with these columns of `data.x`."""
        names, coded = self.column_names, self.coded_columns(columns).tolist()
        slopes = [names[column] for column in coded]
        return [INTERCEPT, *slopes] if self.data.intercept else slopes

    def named(self, columns: Ints, values: Floats, effects: Floats | None) -> dict[str, float]:
        """A model's coefficients, from its intercept and slopes on `data`, and levels' effects."""
        values = self.data.structure.coefficients(columns, values, effects)
        return dict(zip(self.coefficient_names(columns), values.tolist(), strict=True))

    @property
    def is_two_way(self) -> bool:
        """Whether there are models both with the absorbed factor and without it."""
        absorbed = self.absorbed
        return absorbed is not None and self.coding.index[absorbed] not in self.linear_rules.forced

    @property
    def branches(self) -> tuple["CandidateSet", ...]:
        """Itself or, if it is two-way, its models with the factor and then those without."""
        return self._two_branches if self.is_two_way else (self,)

    def branch_of(self, support: Sequence[int]) -> "CandidateSet":
        """The one of its `branches` that has this model."""
        has_factor = self.absorbed is not None and self.coding.index[self.absorbed] in support
        return self.branches[0 if has_factor else -1]

    @cached_property
    def _two_branches(self) -> tuple["CandidateSet", "CandidateSet"]:
        absorbing, without, name = copy.copy(self), self._without_absorbed(), str(self.absorbed)
        for branch, low, high in ((absorbing, 1, np.inf), (without, -np.inf, 0)):
            row = Row({self.coding.index[name]: 1}, low, high, f"the models with or without {name}")
            rule = LinearRules.from_rows(len(self.terms), [row])
            branch.linear_rules = self.linear_rules.joined(rule)
        return absorbing, without

    def _without_absorbed(self) -> "CandidateSet":
        """The branch that lacks the factor. One of its dummies holds its place among the terms."""
        other, name = copy.copy(self), str(self.absorbed)
        other.absorbed, other._parent = None, self._parent and self._parent._two_branches[1]
        recipe = self.coding.recipes[name]
        recipe = replace(recipe, columns=recipe.columns[:1], coded=recipe.coded[:1])
        other.coding = replace(self.coding, recipes={**self.coding.recipes, name: recipe})
        return self._coded_again(other)

    def _can_branch(self) -> bool:
        """Whether the models with the absorbed factor, and those without, can be searched apart.

        The box of a wide search needs all models on one set of rows, and two searches pay only if
        the factor has most of the columns.
        """
        is_ruled = self.coding.index[str(self.absorbed)] in self.linear_rules.matrix.indices
        is_wide = 2 * self.data.x.shape[1] > min(self.data.rows - 1, len(self.column_names))
        return not (is_ruled or is_wide or self.parameters)

    def _coded_again(self, other: "CandidateSet") -> "CandidateSet":
        vars(other).pop("_two_branches", None)
        firsts = dict(zip(self.terms, self.starts[:-1].tolist(), strict=True))
        layout, raw = narrowed(other.coding, other.absorbed), self.data.raw
        other._hold(
            replace(raw, x=assemble(layout, self._variables, raw.x, firsts, self.used_rows))
        )
        other.linear_rules = self.linear_rules
        return other

    def _hold(self, raw: Observations) -> None:
        """Set `data` from these rows, with its random intercept, risk sets or absorbed factor.

        `layout` names the columns of `data.x`, and `coding` those of a model's coefficients.
        """
        if self.dependence.is_random and self.dependence.groups and raw.random is None:
            raw = replace(raw, random=random_intercept(self.dependence.groups, self.used_rows))
        self.layout, self.data = narrowed(self.coding, self.absorbed), raw
        if not self.loss.has_intercept:
            self.data = self.outcome.risk_sets(raw).centred()
        if self.absorbed is not None:
            factors = self.coding.recipes[self.absorbed].factors
            codes, levels = self._variables.cells[factors], len(self.coding.cells[factors])
            column = int(self.layout.span(self.absorbed).start)
            self.data = absorb(raw, column, codes, levels, not isinstance(self.loss, Family))

    @property
    def included(self) -> list[str]:
        return [self.terms[term] for term in self.support_of(self.options.include)]

    @property
    def forced_columns(self) -> list[str]:
        spans = (self.coding.span(self.terms[term]) for term in self.linear_rules.forced.tolist())
        return [name for span in spans for name in self.column_names[span]]

    def to_dict(self, size: int | None = None, max_size: int | None = None) -> dict[str, Any]:
        """The plain record in which the candidate set states itself."""
        return record_of(self, self._provenance, self.count(size, max_size))

    def __repr__(self) -> str:
        return (
            f"<CandidateSet for {self.response!r}: {self.data.rows:,} rows, "
            f"{len(self.terms):,} terms in {len(self.column_names):,} columns>"
        )

    def _code_parent_rows(self, positions: Ints) -> tuple[Floats, Variables]:
        parent = self._parent
        assert parent is not None
        numbers = parent.used_rows[positions]
        if self._gaps and self._gaps.filler:
            block, names, variables = self._gaps.filled(parent._unfilled(self.terms, positions))
            layout = narrowed(self.coding, self.absorbed)
            indices = {name: place for place, name in enumerate(names)}
            return assemble(layout, variables, block, indices, numbers), variables
        x, variables = parent.data.raw.x[positions], parent._variables.on_rows(positions)
        if self.coding is not parent.coding:
            for term, recipe in self.coding.recipes.items():
                if recipe is not parent.coding.recipes[term]:
                    recipe.fill(x[:, parent.layout.span(term)], variables, numbers)
        return x, variables


def _as_subsample(rows: Subsample | Sequence[int] | Ints) -> Subsample:
    return rows if isinstance(rows, Subsample) else Subsample(np.asarray(rows, np.intp))
