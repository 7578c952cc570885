"""Fits with a random intercept: the groups' effects, and their variance by maximum likelihood.

In a family the likelihood is Laplace's approximation, as in R's lme4.
"""

from __future__ import annotations

import math
from dataclasses import replace
from functools import cache, cached_property, partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy.linalg import lapack

from bestsubset.fitting.coordinates import Coordinates
from bestsubset.fitting.linearised import Linearised
from bestsubset.fitting.newton import minimise
from bestsubset.fitting.partial import WorkingRows
from bestsubset.linalg.compression import Compressed, compress_quickly, triangle
from bestsubset.linalg.least_squares import Estimate, fit_compressed
from bestsubset.linalg.observations import Flags, Floats, Ints, Observations
from bestsubset.linalg.random_intercept import RandomIntercept

if TYPE_CHECKING:
    from bestsubset.losses.family import Family
    from bestsubset.losses.objective import Loss, Objective

_SETTLED = 1e-6  # a step of the effects; what is left after it is about its square
_MOST_STEPS = 200
_RATIOS = np.append(0.0, np.geomspace(1e-2, 1e12, 15))  # times the weight of an average group
_NUDGE = 1e-4  # for a numerical derivative
_NO_GAIN = 1e-7  # in −2 ln(likelihood)
_HUGE = 1e100


def _random_of(data: Observations) -> RandomIntercept:
    assert data.random is not None
    return data.random


def _working_rows(
    random: RandomIntercept, design: Floats, weights: Floats, scores: Floats, effects: Floats
) -> WorkingRows:
    """The rows less the part that the effects take, and then a row for each group's penalty."""
    means = _shrunken_means(random, design, weights)
    rows = means.take(np.concatenate([random.codes, np.arange(len(means))]), axis=0)
    np.subtract(design, rows[: len(design)], out=rows[: len(design)])
    return WorkingRows(
        rows,
        np.concatenate([weights, np.full(len(means), 1 / random.variance)]),
        np.concatenate([scores, effects / random.variance]),
    )


def _shrunken_means(random: RandomIntercept, design: Floats, weights: Floats) -> Floats:
    """By group: how far its effect falls as each column's coefficient rises."""
    totals = random.totals(weights) + 1 / random.variance
    return random.column_totals(weights, design) / totals[:, None]


class Modes:
    """The groups' likeliest effects, given the rest of the linear predictor."""

    def __init__(
        self, loss: Loss, data: Observations, fixed: Floats, start: Floats | None = None
    ) -> None:
        self._loss, self._data, self.random = loss, data, _random_of(data)
        random, weights, variance = self.random, data.row_weights, self.random.variance
        effects, self._is_settled = np.zeros(random.groups) if start is None else start, False
        for _ in range(_MOST_STEPS):
            predictor = fixed + effects[random.codes]
            slopes = variance * random.totals(weights * loss.scores(data.y, predictor)) - effects
            bends = 1 + variance * random.totals(weights * loss.curvatures(data.y, predictor))
            if loss.outcome == "numbers":
                effects, self._is_settled = effects + slopes / bends, True
                break
            # Curvature changes by e^|step| at most, so a step that is cut to this always gains.
            lengths = np.abs(slopes / bends)
            lengths[~np.isfinite(lengths)] = 1.0
            effects = effects + np.copysign(np.log1p(lengths), slopes)
            if lengths.max() < _SETTLED:
                self._is_settled = True
                break
        self.effects, self.predictor = effects, fixed + effects[random.codes]

    @cached_property
    def deviance(self) -> float:
        """The deviance with the penalty on the effects; infinite if they were not found."""
        if not self._is_settled:
            return math.inf
        return self._loss.total(self._data, self.predictor) + self.random.penalty(self.effects)

    @property
    def row_losses(self) -> Floats:
        """Each row's weighted loss, with its share of its group's penalty."""
        data, random, weights = self._data, self.random, self._data.row_weights
        penalties = np.square(self.effects) / (random.variance * random.totals(weights))
        errors = self._loss.held_out_errors(data.y, self.predictor)
        return weights * (errors + penalties[random.codes])

    @cached_property
    def scores(self) -> Floats:
        return self._data.row_weights * self._loss.scores(self._data.y, self.predictor)

    @cached_property
    def curvatures(self) -> Floats:
        return self._data.row_weights * self._loss.curvatures(self._data.y, self.predictor)

    def working_rows(self, design: Floats, damping: float = 0.0) -> WorkingRows:
        """Newton's rows for these columns. No row's weight is below `damping` times its score."""
        weights = np.maximum(self.curvatures, damping * np.abs(self.scores))
        return _working_rows(self.random, design, weights, self.scores, self.effects)


class RandomCoordinates(Coordinates):
    """Coordinates in which a point ends with the groups' effects, under a ridge of 1 / variance."""

    def __init__(
        self, compressed: Compressed, columns: Ints, owners: Ints, objective: Objective
    ) -> None:
        super().__init__(compressed, columns, owners, objective)
        self.random = _random_of(self.data)

    def parts(self, point: Floats) -> tuple[Floats, Floats]:
        return point[: self.design.shape[1]], point[self.design.shape[1] :]

    @property
    def size(self) -> int:
        return self.design.shape[1] + self.random.groups

    def linear(self, point: Floats) -> Floats:
        slopes, effects = self.parts(point)
        return self.design @ slopes + effects[self.random.codes]

    def penalty(self, point: Floats) -> float:
        return super().penalty(point) + self.random.penalty(self.parts(point)[1])

    def centred(self, weights: Floats, values: Floats | None = None) -> Floats:
        values = self.design if values is None else values
        return values - _shrunken_means(self.random, values, weights)[self.random.codes]

    def estimate(self, point: Floats, objective: float) -> Estimate:
        """The fit at this point, without the effects, which follow from it: see `Modes`."""
        return super().estimate(self.parts(point)[0], objective)

    def inverse_factor(self, weights: Floats) -> Floats:
        origin, effects = self.parts(np.zeros(self.size))
        if not len(origin):
            return np.empty((0, 0))
        weights = np.maximum(weights, 1e-100)
        rows = _working_rows(self.random, self.design, weights, np.zeros(len(weights)), effects)
        return lapack.dtrtri(self.factor(*rows, origin)[0])[0]

    def separated(self, signs: Floats, point: Floats) -> tuple[Flags, Flags]:
        return super().separated(signs, self.parts(point)[0])

    def step(self, weights: Floats, scores: Floats, point: Floats) -> tuple[Floats, float] | None:
        random, (slopes, effects) = self.random, self.parts(point)
        rows = _working_rows(random, self.design, weights, scores, effects)
        if (found := self.step_on(*rows, slopes)) is None:
            return None
        step, gain = found
        gradient = random.totals(scores) - effects / random.variance
        own = gradient / (random.totals(weights) + 1 / random.variance)
        moves = own - rows.design[len(weights) :] @ step
        return np.append(step, moves), gain + float(gradient @ own)


class LinearisedMixed(Linearised):
    """A fit whose predictor and residuals include the groups' effects. Covariances are marginal."""

    @cached_property
    def predictor(self) -> Floats:
        return Modes(self.loss, self.data, self._predict()).predictor

    @cached_property
    def space(self) -> Coordinates:
        owners = np.zeros_like(self.columns)
        space = RandomCoordinates(self.compressed, self.columns, owners, self.loss.plain)
        space.random = _random_of(self.data)  # a factor of the rows may be another model's
        return space

    @cached_property
    def _leverages_on_effects(self) -> Floats:
        random = _random_of(self.data)
        return self.weights / (random.totals(self.weights) + 1 / random.variance)[random.codes]

    @cached_property
    def row_leverages(self) -> Floats:
        return self.space.leverages(self.weights, self.whitening) + self._leverages_on_effects

    @property
    def free_weights(self) -> Floats:
        return self.weights * (1 - self._leverages_on_effects)

    def freedom(self, rank: int) -> float:
        """The residual degrees of freedom. The effects take some, though less than one each."""
        return self.data.cases - float(self.row_leverages.sum())


class Fitted(NamedTuple):
    """One model's parameters, by maximum likelihood."""

    loss: Loss
    random: RandomIntercept | None
    log_likelihood: float


def rounded(value: float) -> float:
    """Drop the digits that differ between machines, since a checkpoint is for one value."""
    return float(f"{value:.7g}")


class GroupSquares:
    """Least squares with a random intercept, for any model among these ascending columns.

    The rows are reduced once, to factors of their cross-products within groups and between them.
    """

    def __init__(self, loss: Loss, data: Observations, columns: Ints) -> None:
        self._loss, self._data, self._random = loss, replace(data, random=None), _random_of(data)
        self._compressed = compress_quickly(data, columns)
        random, weights = self._random, data.row_weights
        shifted = data.values(slice(None), columns) - data.reference_row(columns)
        both = np.hstack([np.ones((data.rows, int(data.intercept))), shifted])
        self._within = triangle(random.deviations(weights, both) * np.sqrt(weights)[:, None])
        totals = random.totals(weights)
        means = random.column_totals(weights, both) / totals[:, None]
        # Groups of one weight, of which there are mostly few, can share a factor of their means.
        self._sizes, indices, self._counts = np.unique(
            totals, return_inverse=True, return_counts=True
        )
        classes = np.split(means[indices.argsort()], self._counts.cumsum()[:-1])
        factors = [triangle(own) if len(own) > both.shape[1] else own for own in classes]
        self._between = np.vstack(factors)
        self._row_sizes = self._sizes.repeat(list(map(len, factors)))
        self._mean_size = float(totals.mean())

    def fit(self, columns: Ints) -> Fitted:
        """The coefficients and the residual variance follow from the ratio of the variances."""
        from scipy.optimize import brentq

        first, grid = int(self._data.intercept), _RATIOS / self._mean_size
        kept = columns[fit_compressed(self._compressed, columns).kept]
        indices = np.r_[:first, first + self._compressed.columns.searchsorted(kept), -1]
        within, between = triangle(self._within[:, indices]), self._between[:, indices]
        profile = cache(partial(self._profile, within, between))

        def slope(ratio: float) -> float:
            """Scaled to be nearly straight, so that its root is found in a few steps."""
            return profile(ratio)[2] * (1 + ratio * self._mean_size) ** 2

        def fitted(ratio: float) -> Fitted:
            rss, correction, _ = profile(ratio)
            likelihood = self._loss.log_likelihood(np.array(rss), self._data) - correction / 2
            random = RandomIntercept(self._random.codes, ratio, correction)
            return Fitted(self._loss, random, float(likelihood))

        # The likelihood can have a maximum at 0, and others beyond it.
        floor = float(np.square(within[len(indices) - 1 :, -1]).sum())
        last = next(
            (ratio for ratio in grid if self._is_past(ratio, floor / profile(ratio)[0])), grid[-1]
        )
        grid = grid[grid <= last]
        is_falling = np.array([slope(ratio) < 0 for ratio in grid])
        ratios = [] if is_falling[0] else [0.0]
        for low in np.flatnonzero(is_falling[:-1] & ~is_falling[1:]).tolist():
            ratios.append(brentq(slope, *grid[low : low + 2], xtol=1e-300, rtol=1e-9, disp=False))
        if is_falling[-1]:
            ratios.append(grid[-1])
        return max(map(fitted, map(rounded, ratios)), key=lambda fit: fit.log_likelihood)

    def _is_past(self, ratio: float, within_share: float) -> bool:
        """Whether the likelihood falls from here on, with this share of the RSS within groups.

        The ratio times the slope of −2 ln(likelihood) is at least the left side less the right, and
        that difference grows with the ratio.
        """
        shrinkage = 1 - 1 / (1 + ratio * self._sizes)
        return bool(self._counts @ shrinkage > self._data.cases * (1 - within_share) + _NO_GAIN)

    def _profile(self, within: Floats, between: Floats, ratio: float) -> tuple[float, float, float]:
        """The RSS, the log of the covariance's determinant, and the slope of −2 ln(likelihood)."""
        data, sizes, width = self._data, self._sizes, within.shape[1] - 1
        shares = self._row_sizes / (1 + ratio * self._row_sizes)
        factor = triangle(np.vstack([within, between * np.sqrt(shares)[:, None]]))
        rss = max(float(factor[width:, -1] @ factor[width:, -1]), data.exact_rss)
        misses = between[:, -1]
        if width:
            slopes = lapack.dtrtrs(factor[:width, :width], factor[:width, -1])[0]
            misses = misses - between[:, :-1] @ slopes
        gain = data.cases * np.square(shares * misses).sum() / rss
        slope = self._counts @ (sizes / (1 + ratio * sizes)) - gain
        return rss, float(self._counts @ np.log1p(ratio * sizes)), float(slope)


class _Laplace:
    """−2 ln(likelihood), of a point that ends with the groups' SD and the family's own spreads.

    It is even in those, so a spread of 0 is a point like any other.
    """

    def __init__(self, family: Family, data: Observations, design: Floats, start: Floats) -> None:
        self._family, self._data, self._design, self._start = family, data, design, start
        self._effects: Floats | None = None
        self._saturated = cache(lambda family: family.saturated_log_likelihood(data))

    def parts(self, point: Floats) -> tuple[Family, float, Floats]:
        """The family, the groups' variance, and the linear predictor without their effects."""
        width = self._design.shape[1]
        family = self._family.with_spreads(point[width + 1 :], self._data)
        return family, float(point[width]) ** 2, self._start + self._design @ point[:width]

    def _evaluated(
        self, family: Family, variance: float, fixed: Floats
    ) -> tuple[float, Modes, Floats]:
        data = self._data
        random = RandomIntercept(_random_of(data).codes, variance)
        modes = Modes(family, replace(data, random=random), fixed, self._effects)
        weights = data.row_weights * family.information(modes.predictor)
        value = modes.deviance + np.log1p(variance * random.totals(weights)).sum()
        if math.isfinite(value):
            self._effects = modes.effects
        return value - 2 * self._saturated(family), modes, weights

    def value(self, point: Floats) -> float:
        return self._evaluated(*self.parts(point))[0]

    def with_gradient(self, point: Floats) -> tuple[float, Floats]:
        family, variance, fixed = self.parts(point)
        value, modes, weights = self._evaluated(family, variance, fixed)
        if not math.isfinite(value):
            return _HUGE, np.zeros(len(point))
        random, width = modes.random, self._design.shape[1]
        information, scores = random.totals(weights), random.totals(modes.scores)
        inflation = 1 + variance * information
        # The correction moves with each row's predictor, and so with its group's effect too.
        direct = (variance / inflation)[random.codes] * weights
        direct *= family.information_growth(modes.predictor)
        through = random.totals(direct) / (1 + variance * random.totals(modes.curvatures))
        by_row = direct - 2 * modes.scores - variance * through[random.codes] * modes.curvatures
        by_variance = (information / inflation + (through - scores) * scores).sum()
        nudges = _NUDGE * np.eye(len(point))[width + 1 :]
        by_spread = [(self.value(point + h) - self.value(point - h)) / (2 * _NUDGE) for h in nudges]
        return value, np.r_[by_row @ self._design, 2 * point[width] * by_variance, by_spread]


def fit_laplace(family: Family, compressed: Compressed, columns: Ints) -> Fitted:
    """For a family: the coefficients, the variance and its own parameters, all together."""
    from scipy.optimize import minimize

    data, codes = compressed.data, _random_of(compressed.data).codes
    space = RandomCoordinates(compressed, columns, np.zeros_like(columns), family.plain)

    def joint_mode(family: Family, variance: float, start: Floats | None = None) -> Floats:
        space.random = RandomIntercept(codes, variance)
        point = minimise(family, space, start)
        assert point is not None
        return point

    spreads = np.full(len(family.estimated), 0.5)
    first = family.with_spreads(spreads, data)
    mode = joint_mode(first, 1.0)
    slopes, predictor = space.parts(mode)[0], space.linear(mode) + data.row_offsets
    # In these units, the likelihood is about equally curved in every direction.
    whitening = space.inverse_factor(data.row_weights * first.information(predictor))
    units = np.r_[np.ones(len(slopes)), space.random.groups**-0.5, spreads * 2 * data.rows**-0.5]
    fixed = space.design @ slopes + data.row_offsets
    laplace = _Laplace(family, data, space.design @ whitening, fixed)

    def scaled(point: Floats) -> tuple[float, Floats]:
        value, gradient = laplace.with_gradient(point * units)
        return value, gradient * units

    start, stops = np.r_[0 * slopes, 1.0, spreads], {"ftol": 1e-14, "gtol": 1e-5, "maxcor": 30}
    with np.errstate(over="ignore", invalid="ignore"):
        found = minimize(scaled, start / units, jac=True, method="L-BFGS-B", options=stops)
    point, value = found.x * units, float(found.fun)
    for place in range(len(slopes), len(point)):
        at_zero = np.where(np.arange(len(point)) == place, 0.0, point)
        if (reached := laplace.value(at_zero)) <= value + _NO_GAIN:
            point, value = at_zero, reached
    family, variance, _ = laplace.parts(point)
    family, variance = family.rounded(), rounded(variance)
    if not variance:
        return Fitted(family, RandomIntercept(codes, 0.0), -value / 2)
    slopes = slopes + whitening @ point[: len(slopes)]
    point = np.append(slopes, space.parts(mode)[1])
    least = space.evaluated(family, joint_mode(family, variance, point))[1]
    correction = value + 2 * family.saturated_log_likelihood(data) - least
    random = RandomIntercept(codes, variance, correction, space.estimate(point, least))
    return Fitted(family, random, -value / 2)
