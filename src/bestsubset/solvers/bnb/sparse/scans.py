"""The last three terms under limits on coefficients, tried all at once.

Within a box, the relaxation credits each term still to be chosen with far more than any column
could gain, so it cannot rule out weak terms. A scan tests their fits exactly, by core/scans.py,
but without the limits. A chosen coefficient at its limit pays its Lagrange multiplier instead.
"""

import math

from bestsubset.compiling.kernels import kernel
from bestsubset.compiling.simd import LANES, at, copy_row, load, padded, splat, store, subtract_row
from bestsubset.compiling.structs import Pointer
from bestsubset.solvers.bnb.core.scans import CLEAR, UNFINISHED, is_row_clear
from bestsubset.solvers.bnb.sparse.node import SparseNode, SparseTree
from bestsubset.solvers.bnb.sparse.relaxation import WorkingSet, list_active

MOST_CHOSEN_COLUMNS = 64
_LONGEST_SCAN = 1e8  # units of work, which the clock and Ctrl-C have to wait for
_ROUNDING = 1e-15  # of an entry, in one step of elimination


@kernel
def is_scan_due(tree: SparseTree, node: SparseNode, work: WorkingSet) -> bool:
    """Whether the node's smallest size can be scanned, and enough work has gone into the node."""
    fewest = node.smallest - node.size
    if not work.may_scan or work.outer_stride or not 0 < fewest <= 3:
        return False
    cost = work.scan_patience[fewest] * node.columns * work.slots
    return node.columns == tree.free_terms and tree.work - node.scanned_at >= cost


@kernel
def scan(tree: SparseTree, node: SparseNode, work: WorkingSet) -> int:
    """A term of some model of the smallest size that may be of interest, CLEAR or UNFINISHED."""
    fewest, began = node.smallest - node.size, tree.work
    term = _suspect_term(tree, node, work, fewest)
    # Scans that fail come to take a small share of the time.
    cost = (tree.work - began) / (node.columns * work.slots) if fewest > 1 else 0.0
    longer = 2 * max(work.scan_patience[fewest], cost)
    work.scan_patience[fewest] = work.scan_share * cost if term == CLEAR else min(longer, 8 * cost)
    node.scanned_at = tree.work
    return term


@kernel
def _suspect_term(tree: SparseTree, node: SparseNode, work: WorkingSet, fewest: int) -> int:
    stride, count, longest = work.stride, work.slots, tree.work + _LONGEST_SCAN
    cross, square = tree.panel, at(tree.panel, stride)
    pivots, rss = _fit_chosen(tree, node, work)
    needed = rss - tree.cutoff[node.smallest]
    if pivots < 0 or not needed > 0:
        return UNFINISHED

    scale, left, best, lowest = 1 / math.sqrt(needed), at(tree.panel, 2 * stride), CLEAR, 0.0
    copy_row(left, square, count)
    for i in range(padded(count)):
        cross[i], square[i] = cross[i] * scale if i < count else 0.0, math.inf
    for t in range(tree.free_terms):
        i = work.slot[tree.free[t]]
        square[i] = left[i] - cross[i] * cross[i]
        if not square[i] > lowest:
            best, lowest = tree.free[t], min(square[i], 0.0)
    if best != CLEAR or fewest == 1:
        return best

    triples = fewest == 3
    if triples:
        for t in range(tree.free_terms):
            a = work.slot[tree.free[t]]
            _project_row(tree, work, pivots, a, count, at(work.scanned, a * stride))
    for t in range(tree.free_terms):
        a = work.slot[tree.free[t]]
        row = at(work.scanned, a * stride if triples else 0)
        if not triples:
            _project_row(tree, work, pivots, a, a, row)
        if not is_row_clear(tree, work.scanned, row, stride, count, a, triples):
            return tree.free[t]
        if tree.work > longest:
            return UNFINISHED
    return CLEAR


@kernel
def _fit_chosen(tree: SparseTree, node: SparseNode, work: WorkingSet) -> tuple[int, float]:
    """Eliminate the chosen columns. Returns their number, or −1 if that fails, and the RSS.

    Their Cholesky rows go to `work.chosen_rows`, and what they leave of c and of A's diagonal to
    the panel. The diagonal and the RSS are first lowered by more than rounding can add.
    """
    stride, count = work.stride, work.slots
    cross, square = tree.panel, at(tree.panel, stride)
    list_active(tree, node, work)
    copy_row(cross, work.cross, count)
    rss, largest, columns = work.total, 1.0, 0
    for a in range(work.chosen_count):
        term = work.active[a]
        i, columns = work.slot[term], columns + tree.width[term]
        # For β within its limits, 2λ(β − limit) is not positive, whatever the size of λ.
        multiplier = work.residual[i]
        limit = work.highest[term] if multiplier > 0 else work.lowest[term]
        if tree.width[term] == 1 and node.relaxed[i] == limit:
            cross[i] -= multiplier
            rss -= 2 * multiplier * limit
            largest += abs(multiplier) * (1 + 2 * abs(limit))
    if columns > MOST_CHOSEN_COLUMNS:
        return -1, 0.0
    order = columns + 4
    for i in range(count):
        square[i] = work.inner[i * stride + i]
        largest = max(largest, square[i])
    shift = 4 * order * (tree.precision + order * _ROUNDING) * largest
    for i in range(count):
        square[i] -= shift
    rss -= shift
    tree.work += 10 * count

    pivots = 0
    for a in range(work.chosen_count):
        first = work.slot[work.active[a]]
        for i in range(first, first + tree.width[work.active[a]]):
            if not square[i] > 0:
                return -1, 0.0
            row, scale = at(work.chosen_rows, pivots * stride), 1 / math.sqrt(square[i])
            _project_row(tree, work, pivots, i, count, row)
            for j in range(count):
                row[j] *= scale
                square[j] -= row[j] * row[j]
            entry = cross[i] * scale
            subtract_row(cross, cross, entry, row, count)
            rss -= entry * entry
            pivots += 1
    return pivots, rss


@kernel
def _project_row(
    tree: SparseTree, work: WorkingSet, pivots: int, a: int, end: int, target: Pointer
) -> None:
    """Row a of A up to `end`, less what the first `pivots` chosen columns explain of it."""
    stride, source = work.stride, at(work.inner, a * work.stride)
    for j in range(0, end, LANES):
        entries = load(source, j)
        for s in range(pivots):
            row = at(work.chosen_rows, s * stride)
            entries = entries - splat(row[a]) * load(row, j)
        store(target, j, entries)
    for j in range(work.slots, padded(end)):
        target[j] = 0.0
    tree.work += 10 + end * (2 + pivots) / LANES
