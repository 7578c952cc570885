"""The test of all pairs or triples of columns at once.

A set of single columns gains `needed` or more only if its part of M = G − cc'/needed is not
positive definite. For a pair, that takes a correlation in M of 1. For a triple it takes, by
Gershgorin's theorem, one of ½, so only the few pairs that reach ½ are tried with every third.

The tree's panel has four rows, `stride` apart: c/√needed, M's diagonal, and two that are spare.
A column whose diagonal entry is infinite takes no part.
"""

import math

from bestsubset.compiling.kernels import kernel
from bestsubset.compiling.simd import LANES, at, load, not_below, splat, store
from bestsubset.compiling.structs import Pointer
from bestsubset.solvers.bnb.core.node import Tree

CLEAR, UNFINISHED = -1, -2  # in place of a term that may gain enough


@kernel
def is_row_clear(
    tree: Tree, gram: Pointer, own_row: Pointer, stride: int, count: int, a: int, triples: bool
) -> bool:
    """Whether no pair of column a and an earlier one, or no triple that it answers for, gains
    enough. `own_row` is row a of `gram`; for pairs no other is read, and that one only up to a."""
    cross, square = tree.panel, at(tree.panel, stride)
    row, left = at(tree.panel, 2 * stride), at(tree.panel, 3 * stride)
    own, entry, strong = square[a], splat(cross[a]), splat(0.249 if triples else 1.0)
    reciprocal = splat(1 / math.sqrt(own))
    square[a] = math.inf
    tree.work += 10 + count / 4
    for j in range(0, count if triples else a, LANES):
        # Row a of M's Cholesky factor, and what it leaves of the diagonal.
        factor = (load(own_row, j) - entry * load(cross, j)) * reciprocal
        store(row, j, factor)
        store(left, j, load(square, j) - factor * factor)
    for j in range(0, a, LANES):
        pairs = not_below(load(row, j) * load(row, j), strong * load(square, j))
        b = j
        while pairs and b < a:
            if pairs & 1 and not (
                triples and _clears(tree, at(gram, b * stride), stride, count, b)
            ):
                square[a] = own
                return False
            pairs >>= 1
            b += 1
    square[a] = own
    return True


@kernel
def _clears(tree: Tree, gram_row: Pointer, stride: int, count: int, b: int) -> bool:
    """Whether M is positive definite on the column in hand, column b, and any third."""
    cross, row, left = tree.panel, at(tree.panel, 2 * stride), at(tree.panel, 3 * stride)
    own = left[b]
    entry, factor, pivot = splat(cross[b]), splat(row[b]), splat(own)
    left[b] = math.inf
    hits = 0
    for j in range(0, count, LANES):
        product = load(gram_row, j) - entry * load(cross, j) - factor * load(row, j)
        hits |= not_below(product * product, pivot * load(left, j))
    left[b] = own
    tree.work += 20 + count / 4
    return own > 0 and not hits
