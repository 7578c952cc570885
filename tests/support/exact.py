"""Fits in exact rational arithmetic, for any loss and limits. Nothing here is ever rounded."""

import itertools
import math
from fractions import Fraction

import numpy as np

_FORBIDDEN = 2**600  # the price of breaking a limit: above any multiplier of these problems


def rational(values):
    return np.frompyfunc(Fraction, 1, 1)(np.asarray(values).astype(object))


def _whole(rows):
    """Each row in whole numbers, and what it was multiplied by."""
    scales = np.array([math.lcm(*(v.denominator for v in row)) for row in rows], object)
    return np.frompyfunc(int, 1, 1)(rows * scales[:, None]), scales


def _pivot(table, row, column, divisor):
    """Gauss-Jordan elimination in whole numbers; `divisor` is the pivot before this one."""
    own = table[row].copy()
    table[:] = (table * own[column] - np.outer(table[:, column], own)) // divisor
    table[row] = own
    return own[column]


def _solve(system):
    """A solution of the augmented system, or None."""
    table, divisor, pivots = _whole(system)[0], 1, {}
    for column in range(len(table)):
        for row in range(len(table)):
            if row not in pivots and table[row, column]:
                divisor, pivots[row] = _pivot(table, row, column, divisor), column
                break
    if any(table[row, -1] for row in range(len(table)) if row not in pivots):
        return None
    solution = rational(np.zeros(len(table)))
    for row, column in pivots.items():
        solution[column] = Fraction(table[row, -1], divisor)
    return solution


def cross_products(x, y, weights, intercept):
    """Of the centred [x, y]."""
    both = np.column_stack([x, y])
    if intercept:
        both = both - weights @ both / weights.sum()
    return both.T * weights @ both


def least_squares(products, ridge, normals, levels):
    """The least penalised RSS with normals @ β ≥ levels, from the active set that is optimal."""
    gram, cross, width = products[:-1, :-1].copy(), products[:-1, -1], len(products) - 1
    gram[np.diag_indices(width)] *= 1 + Fraction(ridge)
    for count in range(min(width, len(levels)) + 1):
        for active in map(list, itertools.combinations(range(len(levels)), count)):
            top = np.column_stack([gram, -normals[active].T, cross])
            zeros = np.zeros((count, count), object)
            solution = _solve(
                np.vstack([top, np.column_stack([normals[active], zeros, levels[active]])])
            )
            if solution is not None:
                beta, multipliers = solution[:width], solution[width:]
                if (multipliers >= 0).all() and (normals @ beta >= levels).all():
                    return float(products[-1, -1] - 2 * cross @ beta + beta @ gram @ beta)
    return math.inf


def least_absolute(design, y, weights, normals, levels):
    """The least Σ weight × |y − design @ β| with normals @ β ≥ levels, by the simplex method."""
    rows, scales = _whole(np.column_stack([np.vstack([design, normals]), np.append(y, levels)]))
    count, width = len(rows), design.shape[1]
    above = np.append(weights, rational([_FORBIDDEN] * len(levels))) / scales
    below = np.append(weights, rational([0] * len(levels))) / scales
    (costs,), (unit,) = _whole(np.concatenate([[0] * 2 * width, above, below, [0]])[None])
    identity = np.eye(count, dtype=int).astype(object)
    table = np.column_stack([rows[:, :-1], -rows[:, :-1], identity, -identity, rows[:, -1]])
    negative = rows[:, -1] < 0
    table[negative] *= -1
    basis = 2 * width + np.arange(count) + count * negative
    table, divisor, stalled = np.vstack([table, costs - costs[basis] @ table]), 1, False
    while len(better := np.flatnonzero(table[-1, :-1] < 0)):
        column = better[0] if stalled else table[-1, :-1].argmin()  # Bland's rule cannot cycle
        step, _, row = min(
            (Fraction(table[row, -1], table[row, column]), basis[row], row)
            for row in np.flatnonzero(table[:-1, column] > 0)
        )
        divisor, basis[row], stalled = _pivot(table, row, column, divisor), column, step == 0
    value = Fraction(-table[-1, -1], divisor * unit)
    return float(value) if value < math.isqrt(_FORBIDDEN) else math.inf
