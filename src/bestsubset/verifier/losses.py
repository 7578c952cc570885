"""The loss that given coefficients reach on the original rows. Nothing is fitted here."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bestsubset.problem import Problem
from bestsubset.regression.compensated import Pair, exact_dot, shifted_dot
from bestsubset.regression.observations import Floats, Ints, Observations

_ACCURACY = 1e-11  # of a loss
_ROUNDING = 4e-16  # of a residual, relative to the sizes of its terms


class Equation(NamedTuple):
    columns: Ints
    intercept: Pair
    coefficients: Floats


class Losses(NamedTuple):
    """Weighted sums over the rows, one for each equation."""

    squared: Floats
    absolute: Floats


def losses(data: Observations, equations: Sequence[Equation]) -> Losses:
    """One matrix product serves all equations; only those that it leaves in doubt are redone."""
    columns = np.unique(np.concatenate([equation.columns for equation in equations]))
    # Residuals are [x, y] @ slopes + constants, with everything measured from one of the rows.
    slopes = np.zeros((len(equations), len(columns) + 1))
    slopes[:, -1] = 1.0
    for row, equation in zip(slopes, equations, strict=True):
        row[np.searchsorted(columns, equation.columns)] = -equation.coefficients
    origin = np.append(data.x[data.heaviest, columns], data.y[data.heaviest]) * data.intercept
    constants = np.array(
        [
            exact_dot(origin, row, *_negated(equation.intercept)).high
            for row, equation in zip(slopes, equations, strict=True)
        ]
    )

    sums, squares = np.zeros((2, len(equations))), np.zeros(len(origin))
    for rows in data.row_chunks(max(len(origin), len(equations))):
        shifted = _values(data, rows, columns)
        shifted -= origin
        sums += _summed(data, rows, shifted @ slopes.T + constants)
        squares += _weights(data, rows) @ np.square(shifted, out=shifted)

    error, length = _ROUNDING * (np.abs(slopes) @ np.sqrt(squares)), np.sqrt(sums[0])
    surely_exact = length + error < math.sqrt(data.exact_rss)
    for place in np.flatnonzero((error > _ACCURACY * length) & ~surely_exact).tolist():
        own, used = equations[place].columns, slopes[place] != 0
        used[np.searchsorted(columns, own)] = True
        sums[:, place] = 0.0
        for rows in data.row_chunks(len(own)):
            values = _values(data, rows, own)
            residuals = shifted_dot(values, origin[used], slopes[place, used], constants[place])
            sums[:, place] += _summed(data, rows, residuals)
    return Losses(*sums)


def ridge_penalty(problem: Problem, equation: Equation) -> float:
    """`ridge` times the squared length of each term's centred contribution."""
    data, owners = problem.data, problem.owners[equation.columns]
    centred = data.centre(data.x[:, equation.columns])[0]
    edges = np.flatnonzero(np.diff(owners, prepend=-1, append=-1))
    parts = (centred[:, a:b] @ equation.coefficients[a:b] for a, b in itertools.pairwise(edges))
    return problem.objective.ridge * sum(float(part @ part) for part in parts)


def _negated(intercept: Pair) -> tuple[float, float]:
    """Far from the origin, a double cannot hold the intercept. Only that rounding is made good."""
    limit = math.ulp(intercept.high)
    return -intercept.high, -min(max(intercept.low, -limit), limit)


def _values(data: Observations, rows: slice, columns: Ints) -> Floats:
    return np.column_stack([data.x[rows, columns], data.y[rows]])


def _weights(data: Observations, rows: slice) -> Floats:
    return np.ones(len(data.y[rows])) if data.weights is None else data.weights[rows]


def _summed(data: Observations, rows: slice, residuals: Floats) -> Floats:
    weights = _weights(data, rows)
    return np.array([weights @ np.square(residuals), weights @ np.abs(residuals)])
