"""A sum of squares without limits that lies under one with them, so that covers see the limits.

Take any g that is positive only where a coefficient has an upper limit, and negative only where it
has a lower one. Within the limits, 2g'(β − limit) is never positive, and can be added to the
objective. With X'u = g, that turns y into y − u, and adds a constant. The best g for the fit of all
terms is its gradient, and the fit of all terms without limits is then the same as with them.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.optimize import lsq_linear

from bestsubset.linalg.observations import Floats
from bestsubset.presolve.subproblem import NOTHING_LEFT, SUM_OF_SQUARES, Subproblem
from bestsubset.search.tuning import TUNING

_LONGEST_SHIFT = 2.0  # of y, whose length is at most 1
_LEAST_SHIFT = 1e-6
_FIT_WORK = 4e9  # steps × rows × columns², which the clock has to wait for; any g is valid


class Tilt(NamedTuple):
    vectors: Floats  # as `Quadratic.vectors`, with y − u last
    constant: float
    noise: float  # as `Quadratic.noise`

    def cutoff(self, scaled_cutoff: float) -> float:
        """The highest value that a model under this cutoff can have on `vectors`."""
        # Its fitted values, and so its residuals from y − u, are no longer than this.
        length = 1 + _LONGEST_SHIFT + math.sqrt(scaled_cutoff)
        return scaled_cutoff - self.constant + 4 * length * self.noise + self.noise**2


def tilt_for(subproblem: Subproblem) -> Tilt | None:
    """None unless there are more rows than columns, and the fit of them all meets a limit."""
    problem, quadratic = subproblem.problem, subproblem.quadratic
    matrix, (rows, width) = quadratic.matrix, quadratic.matrix.shape
    if problem.objective.bounds is None or not SUM_OF_SQUARES.holds(problem.objective):
        return None
    if not 0 < width < rows or rows * width**2 > TUNING.affordable_cover_work:
        return None
    # A term that is left out has a coefficient of 0, whatever its limits.
    owners = problem.owners[quadratic.columns]
    lower, upper = (side[owners] for side in problem.standard_bounds)
    lower, upper = np.minimum(lower, -1e-300), np.maximum(upper, 0.0)  # SciPy wants room
    design = np.vstack([matrix, math.sqrt(quadratic.ridge) * np.eye(width)])
    target = np.append(quadratic.y, np.zeros(width))
    steps = min(math.ceil(_FIT_WORK / (rows * width**2)), width)
    fit = lsq_linear(design, target, (lower, upper), "bvls", max_iter=steps)
    gradient = (target - design @ fit.x) @ design
    limits = np.where(gradient > 0, upper, lower)
    is_held = (fit.active_mask != 0) & np.isfinite(limits)
    gradient, limits = gradient * is_held, np.where(is_held, limits, 0.0)

    shift = np.linalg.lstsq(matrix.T, gradient)[0]
    if not _LEAST_SHIFT < np.linalg.norm(shift) <= _LONGEST_SHIFT:
        return None
    # What X'u misses of g acts through the coefficients, as the rounding in the columns does.
    missed = float(np.abs(shift @ matrix - gradient).max())
    noise = quadratic.noise * (2 + missed / NOTHING_LEFT)
    constant = 2 * shift @ quadratic.y - shift @ shift - 2 * gradient @ limits
    constant -= NOTHING_LEFT * width * (1 + np.abs(gradient) @ np.abs(limits))
    return Tilt(np.vstack([quadratic.vectors[:-1], quadratic.y - shift]), float(constant), noise)
