"""Logistic regression: a response of 0 or 1, or a proportion of `weights` trials."""

import numpy as np
from scipy.special import expit, gammaln, logit, xlogy

from bestsubset.criteria.definitions import Numbers
from bestsubset.linalg.observations import Floats, Observations
from bestsubset.losses.family import CanonicalFamily


class BinomialLoss(CanonicalFamily):
    name = family = "binomial"
    link_name, ratio, highest_mean = "logit", "odds ratio", 1.0
    events_name, statsmodels_name = "cases of the rarer class", "Binomial"
    is_monotone, outcome = True, "classes"

    def link(self, mean: Floats) -> Floats:
        return logit(mean)

    def mean(self, predictor: Floats) -> Floats:
        return expit(predictor)

    def variance(self, mean: Floats) -> Floats:
        return mean * (1 - mean)

    def mean_slope(self, predictor: Floats) -> Floats:
        odds = np.exp(-np.abs(predictor))
        return odds / np.square(1 + odds)

    def information_growth(self, predictor: Floats) -> Floats:
        return -np.tanh(predictor / 2)

    def conjugate(self, mean: Floats) -> Floats:
        if not np.any(mean * (1 - mean)):  # most responses are 0 or 1, and logarithms are slow
            return np.zeros(np.shape(mean))
        return xlogy(mean, mean) + xlogy(1 - mean, 1 - mean)

    def errors(self, y: Floats, predictor: Numbers = 0.0) -> Floats:
        # Written so that nothing cancels in a row that is fitted almost exactly.
        straight = ((predictor > 0) - y) * predictor
        curved = np.log1p(np.exp(-np.abs(predictor)))
        return 2 * np.maximum(straight + curved + self.conjugate(y), 0.0)

    def scores(self, y: Floats, predictor: Floats) -> Floats:
        odds, is_likely = np.exp(-np.abs(predictor)), ~np.signbit(predictor)
        return y - is_likely + np.copysign(odds / (1 + odds), predictor)

    def starting_mean(self, data: Observations) -> Floats:
        return (data.row_weights * data.y + 0.5) / (data.row_weights + 1)

    def saturated_log_likelihood(self, data: Observations) -> float:
        trials, events = data.precisions, data.precisions * data.y
        ways = gammaln(trials + 1) - gammaln(events + 1) - gammaln(trials - events + 1)
        return float(data.multiplicities @ (ways + trials * self.conjugate(data.y)))


BINOMIAL = BinomialLoss()
