"""The curvature that a row's deviance is sure to have while its linear predictor is in a range."""

from typing import Any

import numpy as np

from bestsubset.compiling import Compiled
from bestsubset.compiling.elementary import exp, if_below, larger, log, magnitude
from bestsubset.compiling.kernels import kernel
from bestsubset.compiling.simd import LANES, at, load, splat, store
from bestsubset.compiling.structs import as_floats
from bestsubset.linalg.observations import Floats
from bestsubset.losses import BINOMIAL, POISSON
from bestsubset.losses.objective import Objective
from bestsubset.solvers.bnb.scopes import GLM_KERNELS, require

_SHORT = 1e-3  # a shorter move loses too many digits in the exact formula
_LONG = 300.0  # past this the exponential is cut short, which only lowers the result
_FARTHEST = 1e100  # a longer move is taken to have no end
_EXP_ERROR, _LOG_ERROR = 1e-12, 1e-15  # relative; and absolute, near 1
_SMALL = 1e-4  # ln(1 + x) is bounded by its series up to here
_ROUNDING = 1e-8


def secant_curvatures(objective: Objective, predictor: Floats, low: Floats, high: Floats) -> Floats:
    """c such that b(η + t) ≥ b(η) + b′(η)t + ct²/2 wherever η + t is from `low` to `high`.

    b″ has one peak at most, so the t at which a given c holds form an interval. It is enough to
    look at the two ends. The result is 0 for a range without end, and never above b″(η).
    """
    require(GLM_KERNELS, objective)
    if objective.loss not in (BINOMIAL, POISSON):
        raise NotImplementedError(f"No curvature is known for the {objective.loss.name} loss.")
    rows = len(predictor)
    table = np.zeros((3, -(-rows // LANES) * LANES))
    table[0, :rows], table[1, :rows], table[2, :rows] = predictor, low, high
    run(table.ctypes.data, table.shape[1], objective.loss == BINOMIAL)
    return table[0, :rows]


def fill_secants(address: int, count: int, is_binomial: bool) -> None:
    """The table's rows are the predictor, which the result replaces, and the two ends."""
    table, zero, one = as_floats(address), splat(0.0), splat(1.0)
    for i in range(0, count, LANES):
        eta, sign = load(table, i), one
        if is_binomial:  # by symmetry, η can be taken as negative
            sign, odds = if_below(zero, eta, zero - one, one), exp(zero - magnitude(eta))
            mean = odds / (one + odds)
            variance = mean * (one - mean)
        else:
            mean = variance = exp(eta)
        least = variance
        for end in range(1, 3):
            move = sign * (load(at(table, end * count), i) - eta)
            length = magnitude(move)
            secant = splat(2.0) * _rise(mean, move, is_binomial) / (move * move)
            # b″ changes by a factor of e^|t| at most.
            secant = if_below(length, splat(_SHORT), variance * splat(1 - _SHORT), secant)
            secant = if_below(length, splat(_FARTHEST), secant, zero)
            least = if_below(least, secant, least, secant)
        least = if_below(magnitude(eta), splat(_LONG), larger(zero, least), zero)
        store(table, i, least * splat(1 - _ROUNDING))


run = Compiled(fill_secants, "(int64, int64, boolean)")


@kernel
def _rise(mean: Any, move: Any, is_binomial: bool) -> Any:
    """At most b(η + t) − b(η) − b′(η)t, where b′(η) is the mean."""
    one, grown = splat(1.0), exp(if_below(move, splat(_LONG), move, splat(_LONG)))
    x = mean * (grown * splat(1 - _EXP_ERROR) - splat(1 + _EXP_ERROR))
    if is_binomial:
        series = x - x * x * (splat(0.5) + magnitude(x))
        x = if_below(magnitude(x), splat(_SMALL), series, log(one + x) - splat(_LOG_ERROR))
    return x - mean * move - splat(_EXP_ERROR) * (magnitude(x) + mean * magnitude(move))
