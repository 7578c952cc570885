"""What each case, or each cluster of rows, does to a least-squares estimate."""

import numpy as np

from bestsubset.linalg.observations import Floats, Ints

_FULL_LEVERAGE = 1 - 1e-9


def jackknife(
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


def concentration(shares: Floats, frequencies: Floats) -> Floats:
    """1 over Kish's effective number of cases, for each column of rows' shares that add up to 1."""
    return np.einsum("i,ij,ij->j", 1 / frequencies, shares, shares)


def crossed(first: Ints, second: Ints) -> Ints:
    """Number the combinations of two groupings of the rows."""
    return np.unique(first * (int(second.max()) + 1) + second, return_inverse=True)[1]
