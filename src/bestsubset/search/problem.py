"""What is minimised, over which models: arrays, blocks and linear rules; names only as labels."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bestsubset.linalg.compression import compress
from bestsubset.linalg.least_squares import Estimate, LeastSquares, fit_compressed, keeps_its_digits
from bestsubset.linalg.observations import Floats, Ints, Observations
from bestsubset.linalg.standard_form import StandardForm
from bestsubset.losses.objective import Objective
from bestsubset.losses.squared import LEAST_SQUARES, QUADRATIC, SQUARED
from bestsubset.rules.linear_rules import LinearRules

Support = tuple[int, ...]  # the selected terms, ascending
_WIDE_FULL_FIT = 3e6  # rows² × columns, up to which a wide model with all terms is fitted
_ESTIMATES_KEPT = 256
_LEAST_SQUARES = Objective(SQUARED)
OPTIMAL_GAP = 1e-6  # a model is optimal when proved to this relative gap
TIE = 1e-10  # among models this close the smaller wins, then the earlier columns


class Evaluation(NamedTuple):
    objective: float  # in the user's units; infinite if no coefficients meet the constraints
    rank: int  # the intercept counts


@dataclass(frozen=True, eq=False)
class Problem:
    """Term t owns columns starts[t] to starts[t + 1] of `data.x`, and has one indicator."""

    data: Observations
    starts: Ints
    rules: LinearRules
    names: Sequence[str]  # of the terms
    objective: Objective = _LEAST_SQUARES

    def __post_init__(self) -> None:
        self.objective.loss.check(self.data)

    @property
    def terms(self) -> int:
        return len(self.starts) - 1

    @cached_property
    def widths(self) -> Ints:
        return np.diff(self.starts)

    @cached_property
    def owners(self) -> Ints:
        """Each column's term."""
        return np.repeat(np.arange(self.terms), self.widths)

    @cached_property
    def standard(self) -> StandardForm:
        return StandardForm(self.data, self.starts)

    @cached_property
    def exact_objective(self) -> float:
        """Objectives up to this are exact fits, and tie with each other."""
        return self.objective.loss.highest_loss(self.data.exact_rss, self.data)

    @cached_property
    def is_least_squares(self) -> bool:
        return LEAST_SQUARES.holds(self.objective)

    @cached_property
    def full(self) -> LeastSquares | None:
        """The least-squares fit of all terms; None for large wide data, where it is saturated."""
        rows, width = self.data.x.shape
        if width + self.data.intercept >= rows and rows * rows * width > _WIDE_FULL_FIT:
            return None
        return self.least_squares(tuple(range(self.terms)))

    @cached_property
    def is_full_rank(self) -> bool:
        """If so, no subset has an aliased column, or less RSS than `full`."""
        rank = self.data.x.shape[1] + self.data.intercept
        return rank < self.data.rows and self.full is not None and self.full.rank == rank

    @cached_property
    def is_well_conditioned(self) -> bool:
        """If so, the compressed rows give every model's RSS accurately, with no refinement."""
        compressed, full = self.standard.compressed, self.full
        if compressed is None or full is None or not self.is_full_rank:
            return False
        # In any subset, |β| is at most |y| times the length of its row of the full inverse factor.
        largest = np.linalg.norm(full.inverse_factor, axis=1) * self.data.total**0.5
        return self.lowest_rss > 4 * self.data.exact_rss and keeps_its_digits(
            compressed, float(largest @ compressed.lengths), full.rss
        )

    @property
    def lowest_rss(self) -> float:
        """No model has less. Where columns are aliased, rounding leaves that too uncertain."""
        return self.full.rss * (1 - 1e-9) if self.is_full_rank and self.full else 0.0

    @cached_property
    def standard_bounds(self) -> tuple[Floats, Floats]:
        """By term, the bounds on its standard coefficient, a little widened for rounding."""
        if self.objective.bounds is None:
            return np.full(self.terms, -np.inf), np.full(self.terms, np.inf)
        firsts = self.starts[:-1]
        scales = self.standard.scales[firsts] * self.standard.y_length
        lower, upper = (
            side[firsts] / np.where(scales, scales, 1.0) for side in self.objective.bounds
        )
        return lower - 1e-12 * np.abs(lower), upper + 1e-12 * np.abs(upper)

    def columns(self, terms: Sequence[int] | Ints) -> Ints:
        """The columns of these terms, in their order."""
        terms = np.asarray(terms, dtype=np.intp)
        if self.starts[-1] == self.terms:
            return terms
        widths = self.widths[terms]
        offsets = (self.starts[terms] + widths - widths.cumsum()).repeat(widths)
        return offsets + np.arange(len(offsets))

    def least_squares(self, support: Support) -> LeastSquares:
        """A model's fit, at a cost that does not depend on the number of rows."""
        columns = self.columns(support)
        return fit_compressed(self.standard.compressed or compress(self.data, columns), columns)

    def penalised(self, support: Support) -> Estimate:
        """A model's fit under an objective other than least squares."""
        if (fit := self._estimates.get(support)) is None:
            columns = self.columns(support)
            compressed = self.standard.compressed or compress(self.data, columns)
            fit = self.objective.fit(compressed, columns, self.owners[columns])
            if len(self._estimates) >= _ESTIMATES_KEPT:
                self._estimates.clear()
            self._estimates[support] = fit
        return fit

    @cached_property
    def _estimates(self) -> dict[Support, Estimate]:
        """The models that a search has fitted are wanted again, to be verified or scored."""
        return {}

    def evaluate(self, support: Support) -> Evaluation:
        if self.is_well_conditioned:
            columns = self.columns(support)
            if self.is_least_squares or QUADRATIC.holds(self.objective):
                value = self.standard.lowest_loss(columns, self.objective.ridge) * self.data.total
            else:
                value = self.penalised(support).objective
            return Evaluation(value, len(columns) + self.data.intercept)
        fit = self.least_squares(support)
        estimate = fit if self.is_least_squares else self.penalised(support)
        return Evaluation(estimate.objective, fit.rank)
