"""Negative binomial regression: counts with the variance μ + μ²/θ, as in R's MASS::glm.nb."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import betaln, digamma, expit, xlog1py

from bestsubset.criteria.definitions import Numbers
from bestsubset.errors import InputError
from bestsubset.fitting.coordinates import Coordinates
from bestsubset.fitting.newton import minimise
from bestsubset.linalg.observations import Floats, Observations, are_whole
from bestsubset.losses.binomial import BINOMIAL
from bestsubset.losses.family import Family
from bestsubset.losses.poisson import POISSON

_LEAST_THETA = 1e-8
_POISSON_THETA = 1e4  # times a typical mean: a larger θ gains under 1e-8 for each row, and is ∞
_CONVERGED = 1e-8  # the change in ln θ
_MOST_ROUNDS = 200


@dataclass(frozen=True)
class NegativeBinomial(Family):
    """Counts with the variance μ + μ²/θ, under the log link.

    An infinite θ is the Poisson limit, and 0 is not yet estimated.
    """

    theta: float = 0.0

    name = family = "negbin"
    link_name, ratio = "log", "rate ratio"
    is_monotone, outcome, estimated = True, "counts", ("theta",)

    @property
    def unfitted(self) -> "NegativeBinomial":
        return NEGATIVE_BINOMIAL

    @property
    def statsmodels_family(self) -> tuple[str, dict[str, float]] | None:
        if self.theta == math.inf:
            return POISSON.statsmodels_family
        return "NegativeBinomial", {"alpha": 1 / self.theta}

    def check_response(self, y: Floats, what: str) -> None:
        if not are_whole(y):
            raise InputError(
                "With `family='negbin'`, {} must be whole numbers, but it has {:g}. For a rate, "
                "give the count as the response, and the log of its exposure as `offset`.",
                what,
                y[(y != np.rint(y)).argmax()],
            )

    def link(self, mean: Floats) -> Floats:
        return POISSON.link(mean)

    def mean(self, predictor: Floats) -> Floats:
        return POISSON.mean(predictor)

    def mean_slope(self, predictor: Floats) -> Floats:
        return self.mean(predictor)

    def starting_mean(self, data: Observations) -> Floats:
        return POISSON.starting_mean(data)

    def variance(self, mean: Floats) -> Floats:
        return mean * (1 + mean / self.theta)

    def _share(self, predictor: Floats) -> Floats:
        """θ / (μ + θ), by which a row says less than a Poisson count."""
        return expit(math.log(self.theta) - predictor)

    def information(self, predictor: Floats) -> Floats:
        if self.theta == math.inf:
            return self.mean(predictor)
        return self.theta * expit(predictor - math.log(self.theta))

    def information_growth(self, predictor: Floats) -> Floats:
        return self._share(predictor)

    def scores(self, y: Floats, predictor: Floats) -> Floats:
        return y * self._share(predictor) - self.information(predictor)

    def curvatures(self, y: Floats, predictor: Floats) -> Floats:
        if self.theta == math.inf:
            return self.mean(predictor)
        return (y + self.theta) * BINOMIAL.mean_slope(predictor - math.log(self.theta))

    def errors(self, y: Floats, predictor: Numbers = 0.0) -> Floats:
        theta = self.theta
        if theta == math.inf:
            return POISSON.errors(y, predictor)
        # As a binomial deviance, in which neither a large count nor a large θ cancels.
        odds = predictor - math.log(theta)
        curved = (y + theta) * np.log1p(np.exp(-np.abs(odds)))
        straight = np.where(odds > 0, theta, -y) * odds
        return 2 * np.maximum(curved + straight + _by_count(self._saturated_kernel, y), 0.0)

    def _saturated_kernel(self, y: Floats) -> Floats:
        """y ln p + θ ln(1 − p), at p = y / (y + θ)."""
        ratios = self.theta / np.maximum(y, 1e-100)
        return -xlog1py(y, ratios) - self.theta * np.log1p(y / self.theta)

    def saturated_log_likelihood(self, data: Observations) -> float:
        y, theta = data.y, self.theta
        if theta == math.inf:
            return POISSON.saturated_log_likelihood(data)
        ways = _by_count(lambda y: -np.log(y + theta) - betaln(theta, y + 1), y)
        return float(data.row_weights @ (ways + _by_count(self._saturated_kernel, y)))

    def as_canonical(self, data: Observations) -> tuple[Family, Observations]:
        """The binomial rows with the same deviance: y events in y + θ trials, at η − ln θ."""
        if self.theta == math.inf:
            return POISSON, data
        raw, trials = data.raw, data.y + self.theta
        offset = raw.row_offsets - math.log(self.theta)
        rows = Observations(raw.x, raw.y / trials, raw.row_weights * trials, raw.intercept, offset)
        return BINOMIAL, data.structure.on_rows(rows, slice(None), from_response=False)

    def with_spreads(self, spreads: Floats, data: Observations) -> "NegativeBinomial":
        """Set θ from 1/√θ, the standard deviation of a count's own mean relative to the model's."""
        excess = float(spreads[0]) ** 2
        return NegativeBinomial(1 / excess if excess * _highest_theta(data) > 1 else math.inf)

    def fitted(self, space: Coordinates) -> tuple["NegativeBinomial", Floats]:
        """Alternate between the coefficients and θ, which are nearly independent of one another."""
        family, point = NegativeBinomial(1.0), None
        for _ in range(_MOST_ROUNDS):
            point = minimise(family, space, point)
            assert point is not None
            predictor = space.linear(point) + space.data.row_offsets
            before = family.theta
            family = NegativeBinomial(_best_theta(space.data, self.mean(predictor), before))
            if math.isclose(family.theta, before, rel_tol=_CONVERGED):
                break
        return family, predictor


NEGATIVE_BINOMIAL = NegativeBinomial()


def _by_count(function: Callable[[Floats], Floats], y: Floats) -> Floats:
    """A slow function of each count, from a table of its values if that is shorter than `y`."""
    largest = y.max(initial=0.0)
    if largest < y.size / 2 - 1 and y.min() >= 0 and are_whole(y):
        return function(np.arange(largest + 1.0))[y.astype(np.intp)]
    return function(y)


def _highest_theta(data: Observations) -> float:
    return _POISSON_THETA * max(float(data.mean(np.square(data.y))) ** 0.5, 1.0)


def _best_theta(data: Observations, means: Floats, start: float) -> float:
    """The maximum of the likelihood at these means that lies uphill from `start`."""
    from scipy.optimize import brentq

    y, means = data.y, np.minimum(means, 1e100)

    def slope(log_theta: float) -> float:
        theta = math.exp(log_theta)
        rows = _by_count(lambda y: digamma(y + theta) - digamma(theta), y) - np.log1p(means / theta)
        return theta * float(data.row_weights @ (rows + (means - y) / (means + theta)))

    lowest, highest = math.log(_LEAST_THETA), math.log(_highest_theta(data))
    near = min(math.log(start), highest)
    is_rising, step = slope(near) > 0, 0.25
    while True:
        far = min(near + step, highest) if is_rising else max(near - step, lowest)
        if (slope(far) > 0) != is_rising:
            return math.exp(brentq(slope, near, far, xtol=_CONVERGED / 10))
        if far in (lowest, highest):
            return math.inf if is_rising else _LEAST_THETA
        near, step = far, 2 * step
