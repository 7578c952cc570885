"""What is minimised: a loss, a ridge penalty, and limits on the coefficients."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np
from scipy import sparse

from bestsubset.criteria.definitions import CRITERIA, Numbers
from bestsubset.fitting.linearised import Factorise, Linearised, LinearisedLeastSquares
from bestsubset.linalg.compression import Compressed
from bestsubset.linalg.least_squares import Estimate
from bestsubset.linalg.observations import Floats, Ints, Observations
from bestsubset.rules.linear_rules import LinearRules

CANCELLED = 1e-10  # of the sizes of a sum's terms: the sum is then 0 but for rounding
Predict = Callable[[Observations, slice], Floats]  # for these rows, a column for each model


@dataclass(frozen=True)
class Loss(ABC):
    """A function of the rows' linear predictors. Nothing is assumed of a new one: see `Scope`.

    By default it is a weighted sum of `errors`. One that ties rows together replaces the methods
    that take the `data`.
    """

    name: ClassVar[str]
    label: ClassVar[str]  # for the value that it sums to, when nothing is added to it
    criteria: ClassVar[tuple[str, ...]] = CRITERIA  # those that can choose under it
    family: ClassVar[str] = "gaussian"
    link_name: ClassVar[str] = "identity"
    fitting: ClassVar[str] = "least-squares"  # how the family's plain fit is made
    # What a response is, which decides its intervals, folds and plots. Numbers have errors that are
    # added to the linear predictor. With None, a model has no prediction intervals.
    outcome: ClassVar[Literal["numbers", "classes", "counts", "times", "matched"] | None] = None
    fitting_error: ClassVar[float] = 2e-9  # the most that rounding moves a difference of two fits
    has_intercept: ClassVar[bool] = True  # False where only differences between rows count
    takes_ridge: ClassVar[bool] = False
    is_monotone: ClassVar[bool] = False  # dropping a term never lowers the least value of a fit
    power: ClassVar[float] = 1.0  # −2 ln(likelihood) is n × power × ln(loss), up to a constant
    # The fields that each model estimates beside its coefficients. They are 0 until then.
    estimated: ClassVar[tuple[str, ...]] = ()

    @abstractmethod
    def errors(self, y: Floats, predictor: Numbers = 0.0) -> Floats:
        """Each row's loss at its linear predictor, before its weight."""

    @abstractmethod
    def fit(
        self, compressed: Compressed, columns: Ints, owners: Ints, objective: "Objective"
    ) -> Estimate | None:
        """The best coefficients for ascending `columns`; None if none meet the limits."""

    @abstractmethod
    def deviance(self, rss: Numbers, objective: Numbers, rows: int) -> Numbers:
        """What stands for the RSS in AIC and its kin; `rss` is the plain refit's deviance."""

    @abstractmethod
    def highest_loss(self, rss: float, data: Observations) -> float:
        """The highest loss of coefficients with this RSS, which puts rounding in its units."""

    @property
    def plain(self) -> "Objective":
        """The loss with no penalty and no limits."""
        return Objective(self)

    @property
    def unfitted(self) -> "Loss":
        """The loss before any of its parameters is estimated."""
        return self

    def is_a(self, named: "Loss | type[Loss]") -> bool:
        return isinstance(self, named) if isinstance(named, type) else self == named

    def check(self, data: Observations) -> None:  # noqa: B027
        """Refuse what it cannot take, beyond what a candidate set has checked for its family."""

    def check_response(self, y: Floats, what: str) -> None:  # noqa: B027
        """Refuse a response that is in range, but that the family cannot have."""

    def prepare(self, notify: Callable[[], None]) -> None:  # noqa: B027
        """Load any compiled code that its fits need. `notify` is called before compiling."""

    def total(self, data: Observations, predictor: Floats) -> float:
        """Its value at this linear predictor."""
        return float(data.row_weights @ self.errors(data.y, predictor))

    def sample_size(self, data: Observations) -> int:
        """The n of the criteria."""
        return data.cases

    def held_out_errors(self, y: Floats, predictor: Floats) -> Floats:
        return self.errors(y, predictor)

    def batch_losses(
        self, data: Observations, predict: Predict, models: int, batches: Ints
    ) -> tuple[Floats, Floats]:
        """Some models' losses on each batch of held-out rows, and each batch's weight."""
        weights = data.row_weights
        totals = np.bincount(batches, weights).astype(float)
        sums = np.zeros((len(totals), models))
        for rows in data.row_chunks(models):
            misses = self.held_out_errors(data.y[rows, None], predict(data, rows))
            sums += ((batches[rows] == np.arange(len(totals))[:, None]) * weights[rows]) @ misses
        return sums, totals

    def mean(self, predictor: Floats) -> Floats:
        """The prediction at this linear predictor."""
        return predictor

    def scores(self, y: Floats, predictor: Floats) -> Floats:
        """The slope of each row's log-likelihood in its linear predictor, before its weight."""
        return y - predictor

    def curvatures(self, y: Floats, predictor: Floats) -> Floats:
        """How fast that slope falls."""
        return np.ones_like(predictor)

    def information(self, predictor: Floats) -> Floats:
        """The variance of a row's slope."""
        return np.ones_like(predictor)

    def linearised(
        self,
        data: Observations,
        columns: Ints,
        predict: Callable[[], Floats],
        factorise: Factorise | None = None,
    ) -> Linearised:
        """The family's own fit of these columns, as weighted least squares."""
        return LinearisedLeastSquares(self, data, columns, predict, factorise)

    def log_likelihood(self, deviance: Floats, data: Observations) -> Floats:
        """The log-likelihood of the family's own fit with this deviance, as R's logLik."""
        variance = np.maximum(deviance, data.exact_rss) / data.cases
        spread = data.total_log_weight - (data.random.correction if data.random else 0.0)
        return (spread - data.cases * (np.log(2 * math.pi * variance) + 1)) / 2

    def exact_loss(self, data: Observations) -> float:
        """A fit with a loss this low is exact: what is left is rounding."""
        return self.highest_loss(data.exact_rss, data)

    def highest_rss(self, loss: float, data: Observations) -> float:
        """The highest RSS of coefficients with this loss, so that bounds on the RSS serve it."""
        return math.inf

    def lowest_loss(self, rss: float, data: Observations) -> float:
        """The lowest loss of coefficients with this RSS."""
        return 0.0

    def dense_rows(self, rows: int, columns: int) -> int:
        """How many rows a fit, or a Pyomo model, has to work on."""
        return rows


@dataclass(frozen=True, eq=False)
class Objective:
    """The loss, plus `ridge` times the squared length of each term's centred contribution."""

    loss: Loss
    ridge: float = 0.0
    bounds: tuple[Floats, Floats] | None = None  # by column; finite only for one-column terms
    constraints: LinearRules | None = None  # on the coefficients of all columns
    unpenalised: tuple[int, ...] = ()  # terms that a family's fit leaves out of the ridge

    @property
    def limits_coefficients(self) -> bool:
        return self.bounds is not None or self.constraints is not None

    def fit(self, compressed: Compressed, columns: Ints, owners: Ints) -> Estimate:
        """Fit these columns, whose terms are `owners`. With no fit, the objective is infinite."""
        origin, nothing = compressed.data.reference_row(columns), np.full(len(columns), np.nan)
        possible = self.constraints is None or self.inequalities(columns)[0].any(axis=1).all()
        fit = self.loss.fit(compressed, columns, owners, self) if possible else None
        return fit or Estimate(columns, math.inf, nothing, origin, math.nan)

    def within_bounds(self, columns: Ints, coefficients: Floats) -> Floats:
        """Clip coefficients to their bounds, so that rounding does not show as a broken one."""
        if self.bounds is None:
            return coefficients
        return np.clip(coefficients, self.bounds[0][columns], self.bounds[1][columns])

    def inequalities(self, columns: Ints) -> tuple[Floats, Floats]:
        """Bounds and constraints as normals @ β ≥ levels, when only these columns are in."""
        if not self.limits_coefficients:
            return np.empty((0, len(columns))), np.empty(0)
        return self._inequalities(columns, np.eye, np.vstack, sparse.csr_array.toarray)

    def sparse_inequalities(self, columns: Ints) -> tuple[sparse.csr_array, Floats]:
        """The same, for very many columns."""
        stack = partial(sparse.vstack, format="csr")
        return self._inequalities(columns, sparse.eye_array, stack, sparse.csr_array)

    def _inequalities(
        self, columns: Ints, eye: Any, stack: Any, convert: Any
    ) -> tuple[Any, Floats]:
        """Build the inequalities, with three functions that make dense matrices or sparse ones."""
        rows, lower, upper = [eye(0, len(columns))], [np.empty(0)], [np.empty(0)]
        if self.bounds is not None:
            rows.append(eye(len(columns)))
            lower.append(self.bounds[0][columns])
            upper.append(self.bounds[1][columns])
        if self.constraints is not None:
            rows.append(convert(self.constraints.matrix[:, columns]))
            lower.append(self.constraints.lower)
            upper.append(self.constraints.upper)
        normals = stack([*rows, *(-part for part in rows)])
        levels = np.concatenate([*lower, -np.concatenate(upper)])
        binding = np.where(abs(normals).sum(axis=1) > 0, np.isfinite(levels), levels > 0)
        return normals[np.flatnonzero(binding)], levels[binding]


class Scope(NamedTuple):
    """The objectives for which a bound, a cut, a shortcut or a formulation holds."""

    losses: tuple[Loss | type[Loss], ...]  # a class stands for every loss of that kind
    ridge: bool = True
    bounds: bool = False
    constraints: bool = False

    def obstacle(self, objective: Objective) -> str | None:
        """The part of the objective that lies outside it."""
        outside = {
            f"{objective.loss.name} loss": not any(map(objective.loss.is_a, self.losses)),
            "ridge": objective.ridge and not self.ridge,
            "bounds on coefficients": objective.bounds is not None and not self.bounds,
            "general constraints on coefficients": objective.constraints and not self.constraints,
        }
        return next((part for part, is_outside in outside.items() if is_outside), None)

    def holds(self, objective: Objective) -> bool:
        return self.obstacle(objective) is None
