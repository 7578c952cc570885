"""What is minimised, over which models: arrays, blocks and linear rules; names only as labels."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple, get_args

import numpy as np

from bestsubset.linalg.compression import compress
from bestsubset.linalg.least_squares import LeastSquares, fit_compressed
from bestsubset.linalg.observations import Ints, Observations
from bestsubset.linalg.standard_form import StandardForm
from bestsubset.linalg.weights import check_weights_for_absolute_loss
from bestsubset.losses.criteria import Criterion
from bestsubset.losses.objective import Objective, PenalisedFit, fit_objective
from bestsubset.rules.linear_rules import LinearRules

Support = tuple[int, ...]  # the selected terms, ascending
# From the weakest claim to the strongest.
Status = Literal["interrupted", "time_limit", "heuristic", "box_optimal", "gap_limit", "optimal"]

OPTIMAL_GAP = 1e-6  # a model is optimal when proved to this relative gap
TIE = 1e-10  # among models this close the smaller wins, then the earlier columns


def weakest(statuses: Iterable[Status]) -> Status:
    return min(statuses, key=get_args(Status).index, default="optimal")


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
    objective: Objective = field(default_factory=Objective)

    def __post_init__(self) -> None:
        if self.objective.loss == "absolute":
            check_weights_for_absolute_loss(self.data)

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
        if self.objective.loss == "absolute":
            return float(np.sqrt(self.data.rows * self.data.mean_weight * self.data.exact_rss))
        return self.data.exact_rss

    def columns(self, terms: Sequence[int] | Ints) -> Ints:
        """The columns of these terms, in their order."""
        terms = np.asarray(terms, dtype=np.intp)
        if self.starts[-1] == self.terms:
            return terms
        widths = self.widths[terms]
        offsets = self.starts[terms] - (np.cumsum(widths) - widths)
        return np.repeat(offsets, widths) + np.arange(widths.sum())

    def least_squares(self, support: Support) -> LeastSquares:
        """A model's fit, at a cost that does not depend on the number of rows."""
        columns = self.columns(support)
        return fit_compressed(self.standard.compressed or compress(self.data, columns), columns)

    def penalised(self, support: Support) -> PenalisedFit:
        """A model's fit under an objective other than least squares."""
        columns = self.columns(support)
        compressed = self.standard.compressed or compress(self.data, columns)
        return fit_objective(compressed, columns, self.owners[columns], self.objective)

    def evaluate(self, support: Support) -> Evaluation:
        fit = self.least_squares(support)
        if self.objective.is_least_squares:
            return Evaluation(fit.rss, fit.rank)
        return Evaluation(self.penalised(support).objective, fit.rank)


@dataclass(frozen=True)
class Goal:
    """The `nbest` best models of each size or, given a criterion, over all these sizes at once."""

    sizes: tuple[int, ...]  # ascending
    criterion: Criterion | None = None  # only for a least-squares objective
    nbest: int = 1
    # Where terms differ in width: ranks each size's models, in place of their objective.
    weighing: Criterion | None = None

    @property
    def scoring(self) -> Criterion | None:
        """What turns an objective into the value that models are ranked by."""
        return self.criterion or self.weighing
