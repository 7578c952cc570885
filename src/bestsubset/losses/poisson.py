"""Poisson regression: counts, with the log link."""

import numpy as np
from scipy.special import gammaln, xlogy

from bestsubset.criteria.definitions import Numbers
from bestsubset.linalg.observations import Floats, Observations
from bestsubset.losses.family import CanonicalFamily

_HUGE = 1e200  # a deviance past this counts as infinite, so that no weighted sum overflows


class PoissonLoss(CanonicalFamily):
    name = family = "poisson"
    link_name, ratio, statsmodels_name = "log", "rate ratio", "Poisson"
    is_monotone, outcome, for_overdispersion = True, "counts", "negbin"

    def link(self, mean: Floats) -> Floats:
        return np.log(mean)

    def mean(self, predictor: Floats) -> Floats:
        with np.errstate(over="ignore"):
            return np.exp(predictor)

    def variance(self, mean: Floats) -> Floats:
        return mean

    def mean_slope(self, predictor: Floats) -> Floats:
        return self.mean(predictor)

    def information_growth(self, predictor: Floats) -> Floats:
        return np.ones_like(predictor)

    def conjugate(self, mean: Floats) -> Floats:
        return xlogy(mean, mean) - mean

    def errors(self, y: Floats, predictor: Numbers = 0.0) -> Floats:
        # In terms of ln(mean / y), large counts lose no digits.
        counted = y > 0
        excess = predictor - np.log(np.where(counted, y, 1.0))
        with np.errstate(over="ignore", invalid="ignore"):
            halves = np.where(counted, y * (np.expm1(excess) - excess), np.exp(excess))
        return 2 * np.where(halves < _HUGE, halves, np.inf)

    def starting_mean(self, data: Observations) -> Floats:
        return data.y + 0.1 * min(float(data.mean(data.y)) or 1.0, 1.0)

    def saturated_log_likelihood(self, data: Observations) -> float:
        return float(data.row_weights @ (self.conjugate(data.y) - gammaln(data.y + 1)))


POISSON = PoissonLoss()
