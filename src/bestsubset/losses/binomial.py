"""Logistic regression: a response of 0 or 1, or a proportion of `weights` trials."""

import numpy as np
from scipy.special import expit, gammaln, logit, xlogy

from bestsubset.linalg.observations import Floats, Observations
from bestsubset.losses.criteria import Numbers
from bestsubset.losses.family import Family


class BinomialLoss(Family):
    name = family = "binomial"
    link_name, ratio, highest_mean = "logit", "odds ratio", 1.0
    events_name = "cases of the rarer class"

    def link(self, mean: Floats) -> Floats:
        return logit(mean)

    def mean(self, predictor: Floats) -> Floats:
        return expit(predictor)

    def variance(self, predictor: Floats) -> Floats:
        odds = np.exp(-np.abs(predictor))
        return odds / np.square(1 + odds)

    def skewness(self, predictor: Floats) -> Floats:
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

    def residuals(self, y: Floats, predictor: Floats) -> Floats:
        smaller = expit(-np.abs(predictor))
        return np.where(predictor > 0, y - 1 + smaller, y - smaller)

    def starting_mean(self, data: Observations) -> Floats:
        return (data.row_weights * data.y + 0.5) / (data.row_weights + 1)

    def saturated_log_likelihood(self, data: Observations) -> float:
        trials, events = data.precisions, data.precisions * data.y
        ways = gammaln(trials + 1) - gammaln(events + 1) - gammaln(trials - events + 1)
        return float(data.multiplicities @ (ways + trials * self.conjugate(data.y)))


BINOMIAL = BinomialLoss()


def roc_curve(y: Floats, weights: Floats, predictor: Floats) -> tuple[Floats, Floats]:
    """The weight of non-events and of events at or above each value of the predictor, from 0."""
    places = np.unique(-predictor, return_inverse=True)[1] + 1
    return np.bincount(places, weights * (1 - y)).cumsum(), np.bincount(
        places, weights * y
    ).cumsum()


def area_under(false: Floats, true: Floats) -> float:
    """The weight of the pairs of an event and a non-event that are in order; a tie counts half."""
    return float(np.trapezoid(true, false))
