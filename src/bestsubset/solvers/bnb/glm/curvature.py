"""The curvature that a row's deviance is sure to have while its linear predictor is in a range."""

import numpy as np

from bestsubset.linalg.observations import Floats
from bestsubset.losses import BINOMIAL, POISSON
from bestsubset.losses.objective import Objective
from bestsubset.solvers.bnb.scopes import GLM_KERNELS, require

_SHORT = 1e-3  # a shorter move loses too many digits in the exact formula
_LONG = 300.0  # past this the exponential is cut short, which only lowers the result
_ROUNDING = 1e-8


def secant_curvatures(objective: Objective, predictor: Floats, low: Floats, high: Floats) -> Floats:
    """c such that b(η + t) ≥ b(η) + b′(η)t + ct²/2 wherever η + t is from `low` to `high`.

    b″ has one peak at most, so the t at which a given c holds form an interval. It is enough to
    look at the two ends. The result is 0 for a range without end, and never above b″(η).
    """
    require(GLM_KERNELS, objective)
    moves = np.stack([low - predictor, high - predictor])
    is_finite = np.isfinite(moves).all(axis=0)
    moves[:, ~is_finite] = 0.0
    if objective.loss == BINOMIAL:
        moves *= np.where(predictor > 0, -1.0, 1.0)  # by symmetry, η can be taken as negative
        odds = np.exp(-np.abs(predictor))
        mean = odds / (1 + odds)
        variance = mean * (1 - mean)
        rises = np.log1p(mean * np.expm1(np.minimum(moves, _LONG))) - mean * moves
    elif objective.loss == POISSON:
        variance = np.exp(predictor)
        rises = variance * (np.expm1(np.minimum(moves, _LONG)) - moves)
    else:
        raise NotImplementedError(f"No curvature is known for the {objective.loss.name} loss.")
    squares = np.maximum(np.square(moves), _SHORT**2)
    # b″ changes by a factor of e^|t| at most.
    secants = np.where(np.abs(moves) < _SHORT, variance * (1 - _SHORT), 2 * rises / squares)
    return np.clip(secants.min(axis=0), 0.0, variance) * (1 - _ROUNDING) * is_finite
