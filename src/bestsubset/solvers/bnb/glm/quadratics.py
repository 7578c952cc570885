"""Passes over a node's rows: quadratics for its deviance, and ranges for its linear predictor."""

import numpy as np

from bestsubset.linalg.observations import Floats
from bestsubset.search.problem import Problem
from bestsubset.solvers.bnb.glm.counting import Ellipsoid, Quadratic
from bestsubset.solvers.bnb.glm.curvature import secant_curvatures
from bestsubset.solvers.bnb.glm.node_design import NodeDesign

_ROUNDING = 1e-9  # of the sizes of what a quadratic's constant is summed from
_WIDENING = 1e-5  # of a range, for the rounding in the inverse of a factor
_CELLS_PER_CHUNK = 1 << 17


class Deviance:
    """The deviance of a node's rows, in the units of the cutoffs. The others count for 0."""

    def __init__(self, problem: Problem, unit: float, design: NodeDesign) -> None:
        assert problem.family is not None
        self._family, self._objective, self._data = problem.family, problem.objective, problem.data
        self._values, self._is_kept = design.values, design.rows
        self._weights = problem.data.row_weights * design.rows / unit

    def predictor(self, point: Floats) -> Floats:
        return np.where(self._is_kept, point @ self._values + self._data.row_offsets, 0.0)

    def at(self, predictor: Floats) -> float:
        return float(self._weights @ self._family.errors(self._data.y, predictor))

    def scores(self, predictor: Floats) -> Floats:
        return self._values @ (self._weights * self._family.scores(self._data.y, predictor))

    def model(self, predictor: Floats) -> Quadratic:
        """Taylor's quadratic at this predictor."""
        return self._quadratic(predictor, self._family.information(predictor))

    def minorant(self, predictor: Floats, low: Floats, high: Floats) -> Quadratic:
        """A quadratic that is under the deviance wherever every row is in its range."""
        return self._quadratic(predictor, secant_curvatures(self._objective, predictor, low, high))

    def ranges(self, found: Ellipsoid, gap: float) -> tuple[Floats, Floats]:
        """The range of each row's predictor over the ellipsoid."""
        squares = np.empty(len(self._weights))
        for rows in self._chunks():
            whitened = found.root.T @ self._values[:, rows]
            squares[rows] = np.einsum("ij,ij->j", whitened, whitened)
        radii = np.where(
            self._is_kept, (1 + _WIDENING) * np.sqrt(gap * squares) + _WIDENING, np.inf
        )
        middle = self.predictor(found.centre)
        return middle - radii, middle + radii

    def _quadratic(self, predictor: Floats, curvatures: Floats) -> Quadratic:
        linear, curvatures = predictor - self._data.row_offsets, self._weights * curvatures
        scores = self._weights * self._family.scores(self._data.y, predictor)
        matrix, roots = np.zeros((len(self._values),) * 2), np.sqrt(curvatures)
        for rows in self._chunks():
            weighted = self._values[:, rows] * roots[rows]
            matrix += weighted @ weighted.T
        linear_part = 2 * float(scores @ linear)
        positive = self.at(predictor) + float(curvatures @ np.square(linear))
        constant = positive + linear_part - _ROUNDING * (positive + abs(linear_part))
        return Quadratic(constant, self._values @ (scores + curvatures * linear), matrix)

    def _chunks(self) -> list[slice]:
        step = max(_CELLS_PER_CHUNK // len(self._values), 512)
        return [slice(first, first + step) for first in range(0, len(self._weights), step)]
