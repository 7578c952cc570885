"""Where a relaxation starts, and a diagonal D for a large matrix that raises the bound itself.

Most terms are far from entering and need hardly any of D, which leaves much more for the few that
are close. A barrier on A − D keeps it positive definite, and one on D keeps some for every term.
"""

import math

import numpy as np

from bestsubset.compiling import Compiled
from bestsubset.compiling.simd import LANES, at, clear_row, copy_row, subtract_row
from bestsubset.compiling.structs import as_floats
from bestsubset.linalg.observations import Floats
from bestsubset.search.interface import Search
from bestsubset.solvers.bnb.core.coordinate_step import improve_entry
from bestsubset.solvers.bnb.core.node import stride_for
from bestsubset.solvers.bnb.frontier import FIRST_SQRT_MULTIPLIER, Relaxed, Subtree
from bestsubset.solvers.bnb.sparse import nogil_lapack
from bestsubset.solvers.bnb.sparse.projection import Projection
from bestsubset.solvers.bnb.tuning import TUNING

_PASSES = 8
_RESTART = 0.95  # of the old D, which lies too near the boundary to move
_BARRIER = 3.0  # the barriers cost the bound about this many times the gap that is left
_LOG_WEIGHT = 0.2  # of the barrier on D, beside that on A − D
_IMPROVING = 0.6  # of the last gap


def first_relaxation(search: Search, subtree: Subtree, projection: Projection) -> Relaxed:
    """Start the relaxation at the incumbent, since the optimum is usually near it."""
    problem, standard = search.problem, search.problem.standard
    ridge, point, tau = problem.objective.ridge, np.zeros(standard.width), FIRST_SQRT_MULTIPLIER
    leaders = search.incumbents.ranking(search.goal, subtree.largest).top()
    if leaders and leaders[0].support:
        best = leaders[0]
        own = problem.columns(best.support)
        x = standard.columns(own)
        penalty = (ridge + 1e-9) * np.eye(len(own))
        point[own] = np.linalg.solve(x.T @ x + penalty, standard.y @ x)
        explained = max(1 - best.objective / standard.y_length**2, 1e-6)
        tau = math.sqrt(explained / len(best.support)) / 2
    diagonal = np.full(standard.width, ridge)
    if projection.is_tall and (found := _even_diagonal(projection)) is not None:
        diagonal[projection.columns] = found
    return Relaxed(diagonal, point, tau)


def renewed(search: Search, subtree: Subtree, projection: Projection, cutoffs: Floats) -> Relaxed:
    """Fit D again, to the subtree's terms and the point that its relaxation has reached."""
    relaxed, columns = subtree.relaxation, projection.columns
    assert relaxed is not None
    multiplier = relaxed.sqrt_multiplier**2
    gap = float((cutoffs - subtree.lower).max()) / multiplier
    found = None
    if not (relaxed.diagonal[columns] > search.problem.objective.ridge).any():
        found = _even_diagonal(projection)
    elif 0 < gap < math.inf:
        terms_left = np.arange(subtree.smallest, subtree.largest + 1) - len(subtree.chosen)
        allowed = projection.total - float((cutoffs + multiplier * terms_left).max())
        is_chosen = np.isin(search.problem.owners[columns], subtree.chosen)
        multipliers = np.where(is_chosen, 1e-9 * multiplier, multiplier)
        found = _fitted_diagonal(search, projection, relaxed, multipliers, allowed, gap)
    diagonal = relaxed.diagonal.copy()
    diagonal[columns] = diagonal[columns] if found is None else found
    improving = found is not None and gap < _IMPROVING * relaxed.gap
    return relaxed._replace(diagonal=diagonal, gap=gap, is_improving=improving)


def _even_diagonal(projection: Projection) -> Floats | None:
    """d = α / diag(H), with α from the largest eigenvalue of H scaled to a unit diagonal."""
    if (root := _factor(projection.matrix, 0.0)) is None or not len(root):
        return None
    nogil_lapack.invert_triangle(root)
    root = np.triu(root)
    variances = np.einsum("ij,ij->i", root, root)
    root /= np.sqrt(variances)[:, None]
    vector = np.random.default_rng(0).normal(size=len(root))
    for _ in range(20):
        vector = root @ (vector / np.linalg.norm(vector) @ root)
    diagonal = 1 / (np.linalg.norm(vector) * variances)
    tried = (_proved(projection, share * diagonal) for share in (0.9, 0.7))
    return next((found for found in tried if found is not None), None)


def _proved(projection: Projection, diagonal: Floats) -> Floats | None:
    """D less a margin for rounding, if a Cholesky factor shows that A − D is definite."""
    margin = (projection.precision + 1e-15) * len(diagonal)
    valid = diagonal.min() > 10 * margin and _factor(projection.matrix, diagonal) is not None
    return diagonal - margin if valid else None


def _factor(matrix: Floats, diagonal: Floats | float) -> Floats | None:
    """The upper Cholesky factor of the matrix less this diagonal; None if it is not definite."""
    rest = matrix.T.copy("F")
    rest[np.diag_indices(len(rest))] -= diagonal
    return rest if nogil_lapack.cholesky(rest) else None


def _fitted_diagonal(
    search: Search,
    projection: Projection,
    relaxed: Relaxed,
    multipliers: Floats,
    allowed: float,
    gap: float,
) -> Floats | None:
    """Passes over the columns, until the relaxation gains less than is `allowed`, or stalls."""
    matrix, products, count = projection.matrix, projection.products, len(multipliers)
    start = _RESTART * relaxed.diagonal[projection.columns]
    if (inverse := _factor(matrix, start)) is None:
        return None
    nogil_lapack.invert_product(inverse)
    rows = np.zeros((count + 2 * TUNING.diagonal_block + 5, stride_for(max(count, 3 * LANES))))
    whole, panel, scaled, vectors = np.split(
        rows[:, :count], count + TUNING.diagonal_block * np.arange(3)
    )
    whole[:] = np.where(np.tri(count, dtype=bool), inverse.T, inverse)
    diagonal, slopes, point = vectors[:3]
    diagonal[:], point[:], vectors[3] = start, relaxed.coefficients[projection.columns], multipliers
    slopes[:], left = products - matrix @ point + diagonal * point, math.inf
    update, address = nogil_lapack.product_adder(whole.T, scaled.T, panel.T), rows.ctypes.data
    for turn in range(_PASSES):
        gained = (
            point @ (products - slopes) + np.maximum(slopes**2 / diagonal - multipliers, 0).sum()
        )
        before, left = left, (gained - allowed) / relaxed.sqrt_multiplier**2
        if left < 0 or (turn > 2 and left > 0.97 * before) or search.deadline.stop:
            break
        gap = min(gap, left)
        barrier = min(max(_BARRIER * gap / count, 5e-4), 0.3)
        for first in range(0, count, TUNING.diagonal_block):
            improve(address, count, rows.shape[1], first, TUNING.diagonal_block, barrier)
            update()
    return _proved(projection, diagonal)


def _improve(rows: int, count: int, stride: int, first: int, block: int, barrier: float) -> None:
    """One step for each column of a block. Each adds αww' to W = (A − D)⁻¹, which is left to do.

    The rows at that address: W; the block's w, and then its αw; d, u, γ and τ²; a spare one.
    """
    inverse = as_floats(rows)
    panel, scaled = at(inverse, count * stride), at(inverse, (count + block) * stride)
    diagonal = at(scaled, block * stride)
    slopes, point, multipliers = (
        at(diagonal, stride),
        at(diagonal, 2 * stride),
        at(diagonal, 3 * stride),
    )
    entry = at(multipliers, stride)  # W and γ at the one column, which is all that its step reads
    moved, spare = at(entry, LANES), at(entry, 2 * LANES)
    clear_row(scaled, block * stride)
    for k in range(min(block, count - first)):
        i, column = first + k, at(panel, k * stride)
        copy_row(column, at(inverse, i * stride), count)
        for j in range(k):
            subtract_row(column, column, -scaled[j * stride + i], at(panel, j * stride), count)
        entry[0], moved[0], before = column[i], point[i], diagonal[i]
        weights = multipliers[i], 1.0, _LOG_WEIGHT * barrier, barrier
        improve_entry(entry, LANES, 1, 0, at(diagonal, i), at(slopes, i), moved, spare, *weights)
        subtract_row(point, point, (point[i] - moved[0]) / column[i], column, count)
        change, own = diagonal[i] - before, at(scaled, k * stride)
        subtract_row(own, own, change / (change * column[i] - 1), column, count)


improve = Compiled(_improve, "(int64, int64, int64, int64, int64, float64)")
