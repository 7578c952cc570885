"""Models with θ or a random intercept, and a brute force that shares no code with them.

Likelihoods come from scipy.stats, and are maximised by a general optimiser.
"""

from typing import NamedTuple

import numpy as np
from scipy import optimize, stats


class Fitted(NamedTuple):
    beta: np.ndarray
    theta: float
    log_likelihood: float


def log_density(family, y, mean, theta):
    return stats.nbinom.logpmf(y, theta, theta / (theta + mean))


def fitted(family, x, y):
    def cost(point):
        return -log_density(family, y, np.exp(x @ point[1:]), np.exp(point[0])).sum()

    found = optimize.minimize(cost, np.zeros(1 + x.shape[1]), jac="3-point")
    return Fitted(found.x[1:], np.exp(found.x[0]), -found.fun)
