"""What each case, or each cluster of rows, does to a least-squares estimate."""

import numpy as np

from bestsubset.linalg.absorption import level_sums
from bestsubset.linalg.observations import Floats, Ints, Observations

_FULL_LEVERAGE = 1 - 1e-9


def sandwich_moves(
    data: Observations,
    design: Floats,
    residuals: Floats,
    clusters: Ints | None,
    roots: Floats | None = None,
) -> tuple[Floats, Floats, int]:
    """M with M′M the robust covariance; the directions that it cannot judge; and the units' number.

    The design has orthonormal columns. It and the residuals are multiplied by `roots`, the square
    roots of the working weights, which an absorbed factor needs.
    A unit is a cluster or, without any, a case.
    """
    units = data.cases if clusters is None else int(clusters.max()) + 1
    rows = design, residuals, clusters
    if data.absorbed and roots is not None:
        rows = _with_level_means(data, *rows, roots)
    moves, lone = _jackknife(*rows, data.row_frequencies)
    if data.weight_kind != "survey":
        return moves * (1.0 if clusters is None else (1 - 1 / units) ** 0.5), lone, units
    if clusters is None:
        moves = design * (residuals / np.sqrt(data.row_frequencies))[:, None]
    else:
        moves = level_sums(clusters, units, residuals, design)
    return moves * (units / max(units - 1, 1)) ** 0.5, lone, units


def robust_freedom(data: Observations, units: int, rank: int) -> int:
    """Degrees of freedom under clusters or survey weights; svyglm's, where it has any left."""
    return units - rank if data.weight_kind == "survey" and units > rank else units - 1


def _with_level_means(
    data: Observations, design: Floats, residuals: Floats, clusters: Ints | None, roots: Floats
) -> tuple[Floats, Floats, Ints | None]:
    """Leaving out some of an absorbed level's rows also moves its means.

    With s their weighted sum and W the weight that the level keeps, the information loses ss′/W
    more, as if they had one more row, s/√W. A single case is scaled up to the same effect.
    """
    assert data.absorbed is not None
    levels = data.absorbed.codes
    totals = np.bincount(levels, roots**2)
    if clusters is None:
        kept = 1 - roots**2 / data.row_frequencies / totals[levels]
        scales = np.where(kept > 1 - _FULL_LEVERAGE, kept, np.inf) ** -0.5
        return design * scales[:, None], residuals * scales, None
    cells, places = np.unique(clusters * len(totals) + levels, return_inverse=True)
    owners, own = np.divmod(cells, len(totals))
    left = totals[own] - np.bincount(places, roots**2)
    shared = left > (1 - _FULL_LEVERAGE) * totals[own]
    sums = level_sums(places, len(cells), roots, np.column_stack([design, residuals]))[shared]
    sums /= np.sqrt(left[shared, None])
    clusters = np.append(clusters, owners[shared])
    return np.vstack([design, sums[:, :-1]]), np.append(residuals, sums[:, -1]), clusters


def _jackknife(
    design: Floats, residuals: Floats, clusters: Ints | None, frequencies: Floats
) -> tuple[Floats, Floats]:
    """Each cluster's move, and the directions that only one cluster can estimate; both in rows."""
    if clusters is None:
        leverages = np.einsum("ij,ij->i", design, design) / frequencies
        is_lone = leverages > _FULL_LEVERAGE
        steps = residuals / np.sqrt(frequencies) / np.where(is_lone, np.inf, 1 - leverages)
        return design * steps[:, None], design[is_lone]
    sizes, order = np.bincount(clusters), np.argsort(clusters, kind="stable")
    firsts, moves, lone = np.cumsum(sizes) - sizes, [], []
    for size in np.unique(sizes):  # clusters of one size are decomposed together
        rows = order[firsts[sizes == size, None] + np.arange(size)]
        left, roots, axes = np.linalg.svd(design[rows], full_matrices=False)
        is_lone = roots**2 > _FULL_LEVERAGE
        scores = np.einsum("gij,gi->gj", left, residuals[rows]) * roots
        steps = scores / np.where(is_lone, np.inf, 1 - roots**2)
        moves.append(np.einsum("gj,gjk->gk", steps, axes))
        lone.append(axes[is_lone])
    return np.vstack(moves), np.vstack(lone)
