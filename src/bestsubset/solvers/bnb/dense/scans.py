"""The last terms of a model, tried all at once. A scan either clears a size or names a term.

A set of single columns gains `needed` or more only if its part of M = G − cc'/needed is not
positive definite. For a pair, that takes a correlation in M of 1. For a triple it takes, by
Gershgorin's theorem, one of ½, so only the few pairs that reach ½ are tried with every third.
"""

import math

from bestsubset.compiling.kernels import kernel
from bestsubset.compiling.simd import LANES, at, load, not_below, padded, splat, store
from bestsubset.compiling.structs import Pointer
from bestsubset.solvers.bnb.dense.node import DenseNode, DenseTree, first_index

CLEAR, UNFINISHED = -1, -2


@kernel
def scan_terms(tree: DenseTree, node: DenseNode, needed: float) -> int:
    """The free term that gains most, if it gains `needed`."""
    best = CLEAR
    for t in range(tree.free_terms):
        gain = node.gain[first_index(tree, tree.free[t])]
        if gain >= needed:
            best, needed = tree.free[t], gain
    return best


@kernel
def scan_columns(tree: DenseTree, node: DenseNode, needed: float) -> int:
    """A term of some pair or triple that may gain `needed` at the node's smallest size.

    Rows are done from the last up, and the scan goes on from there after a pause or an exclusion.
    """
    stride, count, triples = node.stride, node.columns, node.smallest - node.size == 3
    # Which pair answers for a triple depends on M, so a new cutoff starts the scan again.
    if node.scan_size != node.smallest or node.scan_needed != needed:
        node.scan_size, node.scan_row, node.scan_needed = node.smallest, count, needed
    if needed <= 0:
        return scan_terms(tree, node, needed)
    cross, square = tree.panel, at(tree.panel, stride)  # c/√needed, and M's diagonal
    row, left = at(tree.panel, 2 * stride), at(tree.panel, 3 * stride)
    scale = 1 / math.sqrt(needed)
    for j in range(padded(count)):
        cross[j] = node.cross[j] * scale if j < count else 0.0
        square[j] = node.gram[j * stride + j] - cross[j] * cross[j] if j < count else math.inf
        if square[j] <= 0:
            return tree.owner[node.column[j]]

    strong = splat(0.249 if triples else 1.0)
    for a in range(min(node.scan_row, count - 1), 0, -1):
        own, entry = square[a], splat(cross[a])
        reciprocal = splat(1 / math.sqrt(own))
        square[a] = math.inf
        tree.work += 10 + count / 4
        for j in range(0, count if triples else a, LANES):
            # Row a of M's Cholesky factor, and what it leaves of the diagonal.
            factor = (load(node.gram, a * stride + j) - entry * load(cross, j)) * reciprocal
            store(row, j, factor)
            store(left, j, load(square, j) - factor * factor)
        for j in range(0, a, LANES):
            pairs = not_below(load(row, j) * load(row, j), strong * load(square, j))
            b = j
            while pairs and b < a:
                if pairs & 1 and not (triples and _clears(tree, node, b, cross, row, left)):
                    return tree.owner[node.column[a]]
                pairs >>= 1
                b += 1
        square[a] = own
        node.scan_row = a - 1
        if tree.work > tree.pause_at:
            return UNFINISHED
    return CLEAR


@kernel
def _clears(
    tree: DenseTree, node: DenseNode, b: int, cross: Pointer, row: Pointer, left: Pointer
) -> bool:
    """Whether M is positive definite on `row`'s column, column b, and any third."""
    gram, own = at(node.gram, b * node.stride), left[b]
    entry, factor, pivot = splat(cross[b]), splat(row[b]), splat(own)
    left[b] = math.inf
    hits = 0
    for j in range(0, node.columns, LANES):
        product = load(gram, j) - entry * load(cross, j) - factor * load(row, j)
        hits |= not_below(product * product, pivot * load(left, j))
    left[b] = own
    tree.work += 20 + node.columns / 4
    return own > 0 and not hits
