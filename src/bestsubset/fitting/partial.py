"""Fits of a partial likelihood, whose information ties the rows of a risk set together."""

from __future__ import annotations

from abc import ABC, abstractmethod
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy.linalg import lapack

from bestsubset.fitting.coordinates import Coordinates
from bestsubset.fitting.firth import minimise_penalised
from bestsubset.fitting.linearised import Linearised
from bestsubset.fitting.newton import FamilyEstimate, damped_newton, not_converged
from bestsubset.linalg.compression import Compressed
from bestsubset.linalg.least_squares import Estimate
from bestsubset.linalg.observations import Flags, Floats, Ints

if TYPE_CHECKING:
    from bestsubset.losses.objective import Objective
    from bestsubset.losses.partial import PartialLikelihood

# Gaps between the linear predictors of two compared rows. No fit with an infinite coefficient ends
# before one is past the first, and those past the second may be growing without limit.
_SURELY_FINITE, _MAY_GROW = 10.0, 5.0
_NUDGE = 1e-4  # of the linear predictor, for a numerical derivative
_LEAST_WEIGHT = 1e-100


class WorkingRows(NamedTuple):
    """Rows whose weighted least-squares problem is Newton's step.

    With X the design, the gradient is X′ scores, and the information X′ diag(weights) X.
    """

    design: Floats
    weights: Floats
    scores: Floats

    def whitened(self) -> tuple[Floats, Floats]:
        """A design and a response whose least-squares fit is Newton's step."""
        roots = np.sqrt(np.maximum(self.weights, _LEAST_WEIGHT))
        return self.design * roots[:, None], self.scores / roots


class Expansion(ABC):
    """A partial likelihood to second order, at one linear predictor."""

    deviance: float

    @property
    @abstractmethod
    def expected(self) -> Floats:
        """By row, the events that are expected of it, times its weight."""

    @property
    @abstractmethod
    def variances(self) -> Floats:
        """By row, about the diagonal of the information. No proof or covariance rests on it."""

    @property
    @abstractmethod
    def information(self) -> float:
        """The number of events that would be as informative, if none could be foreseen."""

    @abstractmethod
    def working_rows(self, design: Floats, damping: float = 0.0) -> WorkingRows:
        """Newton's rows for these columns. No weight is below `damping` times its score."""

    @abstractmethod
    def score_residuals(self, design: Floats) -> Floats:
        """By row, its part in the gradient of the log-likelihood along each column."""


class Pairs(NamedTuple):
    """Pairs of rows. No comparison gets worse while each `higher` row gains on its `lower`."""

    higher: Ints
    lower: Ints
    is_tied: Flags  # neither may gain on the other


def fit_partial(
    loss: PartialLikelihood,
    compressed: Compressed,
    columns: Ints,
    owners: Ints,
    objective: Objective,
) -> FamilyEstimate | None:
    """Fit a model, with any ridge or limits; None if no coefficients meet the limits.

    Where the likelihood is monotone, the deviance is within rounding of its infimum.
    """
    space, data = Coordinates(compressed, columns, owners, objective), compressed.data
    if (start := _first_point(space)) is None:
        return None

    def evaluate(point: Floats) -> tuple[Expansion, float]:
        expansion = loss.expansion(data, space.linear(point) + data.row_offsets)
        return expansion, expansion.deviance + float(space.ridge @ np.square(point))

    def propose(point: Floats, expansion: Expansion, damping: float) -> tuple[Floats, float]:
        found = space.step_on(*expansion.working_rows(space.design, damping), point)
        assert found is not None
        return found

    if (point := damped_newton(evaluate, propose, start, loss.exact_loss(data), space)) is None:
        raise not_converged(loss.name)
    return FamilyEstimate(
        **vars(space.estimate(point, evaluate(point)[1])),
        separated_rows=np.broadcast_to(False, data.rows),
        separated=_without_finite_estimate(loss, space, point),
    )


def _first_point(space: Coordinates) -> Floats | None:
    """No effects or, if the limits rule that out, the nearest point within them."""
    origin = np.zeros(space.size)
    if (space.levels <= 0).all():
        return origin
    found = space.step(space.data.row_weights, np.zeros(space.data.rows), origin)
    return None if found is None else found[0]


def _without_finite_estimate(loss: PartialLikelihood, space: Coordinates, point: Floats) -> Flags:
    """By column: whether the likelihood keeps rising as its coefficient grows without limit."""
    linear, none = space.linear(point), np.zeros(len(space.columns), bool)
    if np.ptp(linear) + np.ptp(space.data.row_offsets) < _SURELY_FINITE:
        return none
    higher, lower, is_tied = loss.pairs(space.data)
    predictor = linear + space.data.row_offsets
    gaps = predictor[higher] - predictor[lower]
    if gaps.max(initial=0.0) < _SURELY_FINITE:
        return none
    differences = space.design[higher] - space.design[lower]
    return space.separated_on(differences, ((gaps > _MAY_GROW) & ~is_tied).astype(float), point)[1]


def fit_partial_firth(
    loss: PartialLikelihood,
    compressed: Compressed,
    columns: Ints,
    owners: Ints,
    objective: Objective,
) -> Estimate:
    """Firth's estimates, as Heinze and Schemper (2001) apply them to a monotone likelihood."""
    data, unit = compressed.data, compressed.data.unit_weight
    space = Coordinates(compressed, columns, owners, objective)
    plain = Coordinates(compressed, columns, owners, loss.plain)

    def evaluate(point: Floats) -> tuple[tuple[Floats, Floats], float]:
        predictor = space.linear(point) + data.row_offsets
        expansion = loss.expansion(data, predictor)
        whitening = _whitening(plain, expansion)
        value = expansion.deviance + float(space.ridge @ np.square(point))
        return (predictor, whitening), value / unit + 2 * np.log(np.abs(whitening.diagonal())).sum()

    def propose(point: Floats, state: tuple[Floats, Floats]) -> tuple[Floats, float]:
        predictor, whitening = state
        white = plain.design @ whitening

        def trace(nudge: Floats) -> float:
            rows = loss.expansion(data, predictor + nudge).working_rows(white)
            return float(np.einsum("ij,ij,i->", rows.design, rows.design, rows.weights))

        # With the information whitened, ln(determinant) has the derivative of the trace.
        nudges = _NUDGE / np.abs(white).max(axis=0)
        slopes = np.array([trace(each) - trace(-each) for each in (white * nudges).T]) / (
            2 * nudges
        )
        both = np.column_stack([space.design, white @ slopes * unit / 2])
        design, weights, scores = loss.expansion(data, predictor).working_rows(both)
        found = space.step_on(design[:, :-1], weights, scores + weights * design[:, -1], point)
        assert found is not None
        return found[0], found[1] / unit

    start = _first_point(space)
    assert start is not None
    point, (predictor, _) = minimise_penalised(evaluate, propose, start, objective)
    return space.estimate(point, loss.expansion(data, predictor).deviance)


def _whitening(space: Coordinates, expansion: Expansion) -> Floats:
    """U, with UU′ the inverse of the information."""
    if not space.size:
        return np.empty((0, 0))
    design, weights, scores = expansion.working_rows(space.design)
    weights, origin = np.maximum(weights, _LEAST_WEIGHT), np.zeros(space.size)
    return lapack.dtrtri(space.factor(design, weights, scores, origin)[0])[0]


class LinearisedPartial(Linearised):
    """A partial likelihood's fit, with exact scores (martingale residuals) and covariances.

    Weights and leverages by row are those of a model in which the baseline is known.
    """

    loss: PartialLikelihood

    @cached_property
    def expansion(self) -> Expansion:
        return self.loss.expansion(self.data, self.predictor)

    @cached_property
    def weights(self) -> Floats:
        return np.maximum(self.expansion.variances, _LEAST_WEIGHT)

    @property
    def information(self) -> float:
        return self.expansion.information

    @cached_property
    def scores(self) -> Floats:
        return self.data.row_weights * self.data.y - self.expansion.expected

    @cached_property
    def whitening(self) -> Floats:
        return _whitening(self.space, self.expansion)

    @property
    def design(self) -> Floats:
        centred = self.data.structure.demeaned(self.weights, self.space.design @ self.whitening)
        return np.sqrt(self.weights)[:, None] * centred

    @cached_property
    def row_leverages(self) -> Floats:
        return np.square(self.design).sum(axis=1)

    @property
    def score_residuals(self) -> Floats:
        """Each row's part in the gradient, in coordinates where the information is the identity."""
        return self.expansion.score_residuals(self.space.design @ self.whitening)
