"""The squared loss, with ridge or limits. Plain least squares is in linalg/."""

from dataclasses import replace
from functools import partial

import numpy as np
from scipy import linalg

from bestsubset.criteria.definitions import Numbers
from bestsubset.linalg.compression import Compressed
from bestsubset.linalg.least_squares import (
    Estimate,
    independent_columns,
    refined,
    solve_triangle,
    unit_rows,
)
from bestsubset.linalg.observations import ALIASING, Floats, Ints, Observations
from bestsubset.losses.objective import CANCELLED, Loss, Objective, Scope


class SquaredLoss(Loss):
    """Σ weight × residual²: the likelihood of normal errors."""

    name, label, takes_ridge = "squared", "rss", True
    is_monotone, outcome = True, "numbers"

    def errors(self, y: Floats, predictor: Numbers = 0.0) -> Floats:
        return np.square(y - predictor)

    def deviance(self, rss: Numbers, objective: Numbers, rows: int) -> Numbers:
        return rss

    def highest_loss(self, rss: float, data: Observations) -> float:
        return rss

    def highest_rss(self, loss: float, data: Observations) -> float:
        return loss

    def lowest_loss(self, rss: float, data: Observations) -> float:
        return rss

    def dense_rows(self, rows: int, columns: int) -> int:
        return min(rows, columns)

    def fit(
        self, compressed: Compressed, columns: Ints, owners: Ints, objective: Objective
    ) -> Estimate | None:
        normals, levels = objective.inequalities(columns)
        indices, ridge = np.searchsorted(compressed.columns, columns), objective.ridge
        coefficients = _coefficients(compressed, indices, owners, ridge, normals, levels)
        if coefficients is None:
            return None
        coefficients = objective.within_bounds(columns, coefficients)
        firsts = np.flatnonzero(np.diff(owners, prepend=-1))
        by_term = np.add.reduceat(compressed.factor[:, indices] * coefficients, firsts, axis=1)
        rss = float(np.square(compressed.factor[:, -1] - by_term.sum(axis=1)).sum())
        rounding = CANCELLED * (np.abs(normals) @ np.abs(coefficients))
        met = normals @ coefficients - levels <= rounding
        while True:
            # Ridge keeps the coefficients small, and the residuals alone do not say where to step.
            fixed = np.eye(len(columns)) if ridge else normals[met]
            directions = partial(_free_directions, compressed, indices, fixed)
            fit = refined(compressed, indices, coefficients, rss, directions)
            # Between near-copies, rounding can hide that a limit binds. The step then crosses it.
            crossed = ~met & (normals @ fit.coefficients < levels)
            if not crossed.any():
                break
            met |= crossed
        value = fit.objective + ridge * float(np.square(by_term).sum())
        coefficients = objective.within_bounds(columns, fit.coefficients)
        return replace(fit, objective=value, coefficients=coefficients)


SQUARED = SquaredLoss()
QUADRATIC = Scope((SQUARED,))
LEAST_SQUARES = Scope((SQUARED,), ridge=False)


def _free_directions(compressed: Compressed, indices: Ints, fixed: Floats) -> Floats:
    """Steps that leave fixed @ β alone, and whose fitted values are orthonormal."""
    lengths = compressed.reference_lengths[indices]
    free = np.eye(len(indices))
    if len(fixed):
        free = linalg.null_space(unit_rows(fixed / lengths, np.zeros(len(fixed)))[0])
    design = compressed.factor[:, indices] / lengths @ free
    kept, _, inverse = independent_columns(design, np.zeros(len(design)))
    return free[:, kept] @ inverse / lengths[:, None]


def _with_ridge(centred: Floats, lengths: Floats, owners: Ints, ridge: float) -> Floats:
    """The centred columns, above rows whose squares are the penalty.

    The penalty tells apart columns of different terms, so only a column's own term can alias it.
    """
    if not ridge:
        return np.vstack([centred, np.zeros((len(owners), len(owners)))])
    spreads = np.linalg.norm(centred, axis=0)
    live = spreads >= ALIASING * lengths
    centred, penalty = centred * live, np.diag(spreads * live)
    for term in set(owners[1:][owners[1:] == owners[:-1]].tolist()):
        members = np.flatnonzero(owners == term)
        own = centred[:, members] / lengths[members]
        kept, factor, inverse = independent_columns(own, np.zeros(len(own)))
        centred[:, members[~kept]] = penalty[members] = 0.0
        block = factor[: len(inverse), :-1] * lengths[members[kept]]
        penalty[np.ix_(members[kept], members[kept])] = block
    return np.vstack([centred, np.sqrt(ridge) * penalty])


def _coefficients(
    compressed: Compressed,
    indices: Ints,
    owners: Ints,
    ridge: float,
    normals: Floats,
    levels: Floats,
) -> Floats | None:
    centred, lengths = compressed.factor[:, indices], compressed.reference_lengths[indices]
    centred_lengths = compressed.lengths[indices]
    design = _with_ridge(centred, lengths, owners, ridge)
    spreads = np.where(centred_lengths < ALIASING * lengths, lengths, centred_lengths)
    lengths = spreads if ridge else lengths
    y = np.append(compressed.factor[:, -1], np.zeros(len(indices)))
    kept, factor, inverse = independent_columns(design / lengths, y)
    coefficients = np.zeros(len(indices))
    rank = len(inverse)  # a product with it would lose the fit between near-copies
    coefficients[kept] = solve_triangle(factor[:rank, :rank], factor[:rank, -1])
    coefficients /= lengths
    if (normals @ coefficients < levels).any():
        from bestsubset.linalg.linear_program import constrained_least_squares

        rows = unit_rows(normals / spreads, levels)
        solution = constrained_least_squares(design / spreads, y, *rows)
        return None if solution is None else solution / spreads
    return coefficients
