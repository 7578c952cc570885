"""The last terms of a model, tried all at once. A scan either clears a size or names a term."""

import math

from bestsubset.compiling.kernels import kernel
from bestsubset.compiling.simd import at, padded
from bestsubset.solvers.bnb.core.scans import CLEAR, UNFINISHED, is_row_clear
from bestsubset.solvers.bnb.dense.node import DenseNode, DenseTree, first_index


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
    scale = 1 / math.sqrt(needed)
    for j in range(padded(count)):
        cross[j] = node.cross[j] * scale if j < count else 0.0
        square[j] = node.gram[j * stride + j] - cross[j] * cross[j] if j < count else math.inf
        if square[j] <= 0:
            return tree.owner[node.column[j]]

    for a in range(min(node.scan_row, count - 1), 0, -1):
        if not is_row_clear(tree, node.gram, at(node.gram, a * stride), stride, count, a, triples):
            return tree.owner[node.column[a]]
        node.scan_row = a - 1
        if tree.work > tree.pause_at:
            return UNFINISHED
    return CLEAR
