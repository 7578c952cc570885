"""Passes over a node's rows: quadratics for its deviance, and ranges for its linear predictor."""

import math
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from bestsubset.linalg.observations import Floats
from bestsubset.search.problem import Problem
from bestsubset.solvers.bnb.glm.counting import Ellipsoid, Quadratic
from bestsubset.solvers.bnb.glm.curvature import secant_curvatures
from bestsubset.solvers.bnb.glm.layout import Layout
from bestsubset.solvers.bnb.glm.node_design import NodeDesign

_ROUNDING = 1e-9  # of the sizes of what a quadratic's constant is summed from
_WIDENING = 1e-5  # of a range, for the rounding in the inverse of a factor
_SINGLE_ROUNDING = 2.0**-23  # twice the relative error of one operation in single precision
_TOLERATED = 0.02  # of the typical range: past this, rounding calls for double precision
_CELLS_PER_CHUNK = 1 << 16


class Deviance:
    """The deviance of a node's rows, in the units of the cutoffs. The others count for 0."""

    def __init__(self, problem: Problem, unit: float, design: NodeDesign) -> None:
        assert problem.family is not None
        self._family, self._objective, self._data = problem.family, problem.objective, problem.data
        self._values, self._is_kept = design.values, design.rows
        self._weights = problem.data.row_weights * design.rows / unit
        self._row_lengths = problem.derived(Layout).row_lengths

    def predictor(self, point: Floats) -> Floats:
        return np.where(self._is_kept, point @ self._values + self._data.row_offsets, 0.0)

    def at(self, predictor: Floats) -> float:
        return float(self._weights @ self._family.errors(self._data.y, predictor))

    def scores(self, predictor: Floats) -> Floats:
        return self._values @ (self._weights * self._family.scores(self._data.y, predictor))

    def curvatures(self, predictor: Floats) -> Floats:
        return self._weights * self._family.information(predictor)

    def proved_curvatures(self, predictor: Floats, low: Floats, high: Floats) -> Floats:
        """Those of a quadratic that is under the deviance wherever every row is in its range."""
        return self._weights * secant_curvatures(self._objective, predictor, low, high)

    def quadratic(self, predictor: Floats, curvatures: Floats) -> Quadratic:
        """The quadratic with these curvatures that touches the deviance at this predictor."""
        linear = predictor - self._data.row_offsets
        scores = self._weights * self._family.scores(self._data.y, predictor)
        linear_part = 2 * float(scores @ linear)
        positive = self.at(predictor) + float(curvatures @ np.square(linear))
        constant = positive + linear_part - _ROUNDING * (positive + abs(linear_part))
        products = self._values @ (scores + curvatures * linear)
        return Quadratic(constant, products, self.matrix(curvatures))

    def matrix(self, curvatures: Floats) -> Floats:
        return _cross_products(self._values, curvatures)

    def whitened(self, found: Ellipsoid) -> "Whitened":
        """The rows in an ellipsoid's own coordinates, in single precision if that will do."""
        root, count = found.root, len(found.root)
        # A sum of products is off by at most its count × the rounding × the factors' lengths.
        error = _SINGLE_ROUNDING * (count + 2)
        errors = error * np.linalg.norm(root) * self._row_lengths
        for kind in (np.float32, np.float64):
            values, factor = np.empty(self._values.shape, kind), root.T.astype(kind)
            half = count // 2  # the factor is triangular
            for rows in _chunks(values):
                own = self._values[:, rows].astype(kind, copy=False)
                np.matmul(factor[:half, :half], own[:half], out=values[:half, rows])
                np.matmul(factor[half:], own, out=values[half:, rows])
            lengths = np.sqrt(np.einsum("ij,ij->j", values, values), dtype=float)
            if kind is np.float32 and errors.sum() < _TOLERATED * lengths.sum() < np.inf:
                return Whitened(values, lengths * (1 + error) + errors + 1e-18 * count, root)
        return Whitened(values, lengths, root)

    def ranges(self, found: Ellipsoid, lengths: Floats, gap: float) -> tuple[Floats, Floats]:
        """The range of each row's predictor over the ellipsoid, from its whitened length."""
        radii = (1 + _WIDENING) * math.sqrt(gap) * lengths + _WIDENING
        middle, radii = self.predictor(found.centre), np.where(self._is_kept, radii, np.inf)
        return middle - radii, middle + radii


class Whitened(NamedTuple):
    values: np.ndarray  # root' × the columns
    lengths: Floats  # by row: at least its length
    root: Floats

    def rough_matrix(self, curvatures: Floats) -> Floats:
        """`Deviance.matrix`, good enough to steer by. Whitened rows need few digits for that."""
        factor = lapack.dtrtri(self.root)[0]
        return factor.T @ _cross_products(self.values, curvatures) @ factor


def _cross_products(values: np.ndarray, weights: Floats) -> Floats:
    matrix, roots = np.zeros((len(values),) * 2), np.sqrt(weights).astype(values.dtype, copy=False)
    for rows in _chunks(values):
        weighted = values[:, rows] * roots[rows]
        matrix += weighted @ weighted.T
    return matrix


def _chunks(values: np.ndarray) -> list[slice]:
    step = max(_CELLS_PER_CHUNK // len(values), 512)
    return [slice(first, first + step) for first in range(0, values.shape[1], step)]
