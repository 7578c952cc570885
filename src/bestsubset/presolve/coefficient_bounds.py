"""Intervals for the coefficients of every model whose objective is at most a cutoff."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from bestsubset.errors import SolverError
from bestsubset.linalg.least_squares import unit_rows
from bestsubset.linalg.linear_program import load_program, solve_program
from bestsubset.linalg.observations import Floats
from bestsubset.losses import ABSOLUTE, SQUARED
from bestsubset.losses.objective import Loss
from bestsubset.presolve.subproblem import Subproblem, root_moved, undeclared_loss
from bestsubset.search.deadline import Deadline

# Past these, a solver's tolerances of about 1e-7 could hide a model.
_LEAST_SINGULAR_VALUE = 3e-4
_LONGEST_RESPONSE = 1e4  # in the units of the box
_USELESS_SINGULAR_VALUE = 1e-6  # the intervals are then too wide to be written down


@dataclass(frozen=True, eq=False)
class Box:
    """lower ≤ β ≤ upper, where β is a standard coefficient divided by `scale`.

    A formulation minimises an excess, and the objective is `offset` + `unit` × excess. The
    excess of a model under the cutoff is at most 1.
    """

    subproblem: Subproblem
    lower: Floats
    upper: Floats
    length: float  # no β is longer
    scale: float
    offset: float
    unit: float
    proved: bool  # False for a guess, or where the conditioning is too poor for a solver
    centre: Floats | None = None  # a fit on all the columns, if rounding leaves it known
    noise: float = 0.0  # the most that rounding moves the square root of the objective

    def excess(self, objective: float) -> float:
        """The highest excess that a model with this objective can show."""
        return (root_moved(objective, self.noise) - self.offset) / self.unit

    def objective(self, excess: float) -> float:
        """The lowest objective that a model showing this excess can have."""
        return root_moved(self.offset + self.unit * excess, -self.noise)

    def to_user_units(self) -> sparse.csr_array:
        """The matrix that turns β into the coefficients of all the problem's columns."""
        standard = self.subproblem.problem.standard
        mixing = standard.transform[:, self.subproblem.quadratic.columns]
        return sparse.csr_array(mixing * (standard.y_length * self.scale))

    def coefficient_rows(self) -> tuple[sparse.csr_array, Floats]:
        """The user's bounds and constraints, as normals @ β ≥ levels."""
        problem = self.subproblem.problem
        normals, levels = problem.objective.sparse_inequalities(np.arange(problem.starts[-1]))
        normals, levels = unit_rows(normals @ self.to_user_units(), levels)
        return sparse.csr_array(normals), levels

    def absolute_rows(self) -> tuple[Floats, Floats, Floats]:
        """(design, y, weights), such that the excess is weights @ |y − design @ β − intercept|."""
        data = self.subproblem.problem.data
        weights = data.row_weights
        centred = data.centre(np.column_stack([data.x, data.y]))[0] / np.sqrt(weights)[:, None]
        centred *= weights.sum() / self.unit  # a typical residual is 1
        design = centred[:, :-1] @ self.to_user_units()
        return design, centred[:, -1], weights / weights.sum()


def coefficient_box(subproblem: Subproblem, cutoff: float, deadline: Deadline) -> Box:
    """Bound the coefficients of every model with an objective up to `cutoff`.

    The bounds come from the ellipsoid (β − b)'G(β − b) ≤ Δ, or from the hull of one for each column
    basis.
    """
    quadratic, objective = subproblem.quadratic, subproblem.problem.objective
    if objective.loss not in _BOX_FOR_LOSS:
        raise undeclared_loss(subproblem.problem, "bounds on coefficients")
    scaled_cutoff, total = subproblem.to_standard(cutoff), float(quadratic.y @ quadratic.y)
    # The ellipsoid is tight, so rounding would cut off models that lie on it.
    slack = max(1.001 * (scaled_cutoff - quadratic.floor), 1e-4 * scaled_cutoff, 1e-12 * total)
    scale = math.sqrt(slack)
    ellipsoids = quadratic.ellipsoids
    centre, useless = None, objective.limits_coefficients and not _is_one_to_one(subproblem)
    if ellipsoids is None or ellipsoids.smallest < _USELESS_SINGULAR_VALUE or useless:
        reach = np.full(len(quadratic.columns), _guess(subproblem) / scale)
        lower, upper, length, proved = -reach, reach, math.inf, False
    else:
        centres, radii = ellipsoids.centres / scale, np.sqrt(ellipsoids.variances)
        lower, upper = (centres - radii).min(axis=0), (centres + radii).max(axis=0)
        length = np.linalg.norm(centres, axis=1).max() + 1 / ellipsoids.smallest
        centre, proved = centres[0], ellipsoids.smallest >= _LEAST_SINGULAR_VALUE
        proved = bool(proved and total <= slack * _LONGEST_RESPONSE**2)
    y_length = subproblem.problem.standard.y_length
    offset, unit = quadratic.floor * y_length**2, slack * y_length**2
    noise = quadratic.noise * y_length
    box = Box(subproblem, lower, upper, length, scale, offset, unit, proved, centre, noise)
    return _BOX_FOR_LOSS[objective.loss](box, cutoff, deadline)


def _is_one_to_one(subproblem: Subproblem) -> bool:
    """Whether the columns are independent.

    A limit on one column can make a fit use an aliased one, so no basis holds every fit.
    """
    quadratic = subproblem.quadratic
    independent = bool(quadratic.ridge) or quadratic.inverse_root is not None
    return independent and bool(subproblem.problem.standard.live.all())


def _guess(subproblem: Subproblem) -> float:
    """Twice the largest coefficient of a greedy fit, and at least twice what one column needs."""
    quadratic = subproblem.quadratic
    matrix, y = quadratic.matrix, quadratic.y
    chosen = np.zeros(len(subproblem.terms), bool)
    largest, residual = float(np.linalg.norm(y)), y
    for _ in range(subproblem.terms_left):
        chosen[np.where(chosen, -1, subproblem.by_term((residual @ matrix) ** 2)).argmax()] = True
        columns = matrix[:, chosen[subproblem.owners]]
        coefficients = np.linalg.lstsq(columns, y, rcond=_LEAST_SINGULAR_VALUE)[0]
        largest = max(largest, np.abs(coefficients).max(initial=0.0))
        residual = y - columns @ coefficients
    return 2 * largest


def _absolute_box(box: Box, cutoff: float, deadline: Deadline) -> Box:
    """Two linear programs for each column: its extremes at a loss of at most the cutoff."""
    problem = box.subproblem.problem
    unit = max(1.001 * cutoff, 1e3 * problem.exact_objective)
    # Scaled so that the entries of the design are about 1.
    scale = unit / math.sqrt(problem.data.rows * problem.data.mean_weight)
    scale /= problem.standard.y_length
    lower, upper = box.lower * box.scale / scale, box.upper * box.scale / scale
    box = Box(box.subproblem, lower, upper, math.inf, scale, 0.0, unit, box.proved)
    if not box.proved:
        return box

    design, y, weights = box.absolute_rows()
    rows, width = design.shape
    identity, free = sparse.eye_array(rows), np.inf if problem.data.intercept else 0.0
    matrix = sparse.block_array(
        [
            [design, np.ones((rows, 1)), identity, -identity],
            [None, None, weights[None], weights[None]],
        ]
    )
    lowest = np.concatenate([lower, [-free], np.zeros(2 * rows)])
    highest = np.concatenate([upper, [free], np.full(2 * rows, np.inf)])
    limits = (np.append(y, 0.0), np.append(y, 1.0))
    highs = load_program(np.zeros(len(lowest)), (lowest, highest), matrix, limits)
    highs.setOptionValue("simplex_strategy", 4)  # primal: only the costs change
    highs.setOptionValue("time_limit", deadline.seconds_left)
    extremes = np.array([lower, upper])
    for side, column in np.ndindex(2, width):
        sign = 1.0 - 2 * side
        highs.changeColCost(column, sign)
        try:
            if deadline.stop or not solve_program(highs):
                break
        except SolverError:  # out of time or of precision: the wider intervals still hold
            break
        extreme = sign * highs.getObjectiveValue()
        extremes[side, column] = extreme - sign * 1e-5 * (1 + abs(extreme))
        highs.changeColCost(column, 0.0)
    return replace(box, lower=extremes[0], upper=extremes[1])


# The ellipsoid holds for any loss that limits the RSS; each loss then states it in its own units.
_BOX_FOR_LOSS: dict[Loss, Callable[[Box, float, Deadline], Box]] = {
    SQUARED: lambda box, cutoff, deadline: box,
    ABSOLUTE: _absolute_box,
}
