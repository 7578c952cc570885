"""Including and excluding terms, as Schur complements of G and of H.

Rounding never makes a bound too high. G starts with its diagonal lowered, and H with its diagonal
raised, by more than all later sweeps can add in error (see refactor.py). So while its pivots are
positive, a sweep of G overstates what a term gains and a sweep of H understates what it costs.
"""

import math

from bestsubset.compiling.kernels import kernel
from bestsubset.compiling.simd import LANES, at, copy_row, load, padded, splat, store, subtract_row
from bestsubset.compiling.structs import Pointer
from bestsubset.solvers.bnb.core.cholesky import factor_panel
from bestsubset.solvers.bnb.dense.groups import move_anchor
from bestsubset.solvers.bnb.dense.node import VECTORS, DenseNode, DenseTree, first_index


@kernel
def move_to_end(tree: DenseTree, node: DenseNode, term: int, end: int) -> int:
    """Put a term's columns just before `end`, and return where they start."""
    for column in range(tree.first[term], tree.first[term] + tree.width[term]):
        end -= 1
        index = tree.index[column]
        if index != end:
            tree.index[node.column[end]] = index
            tree.index[column] = end
            _swap_columns(node.vectors, node.stride, VECTORS, index, end)
            if not node.stale:
                _swap(node.gram, node.stride, node.columns, index, end)
            if node.has_inverse:
                _swap(node.inverse, node.stride, node.columns, index, end)
    return end


@kernel
def _swap_columns(matrix: Pointer, stride: int, rows: int, a: int, b: int) -> None:
    for i in range(rows):
        row = at(matrix, i * stride)
        row[a], row[b] = row[b], row[a]


@kernel
def _swap(matrix: Pointer, stride: int, count: int, a: int, b: int) -> None:
    for j in range(0, count, LANES):
        held = load(matrix, a * stride + j)
        store(matrix, a * stride + j, load(matrix, b * stride + j))
        store(matrix, b * stride + j, held)
    _swap_columns(matrix, stride, count, a, b)


@kernel
def apply_panel(
    panel: Pointer,
    pivots: int,
    keep: int,
    source: Pointer,
    source_vector: Pointer,
    stride: int,
    target: Pointer,
    target_vector: Pointer,
    target_stride: int,
) -> None:
    """target = source − panel'panel on the first `keep` columns, two pivots to a pass."""
    step = stride + LANES
    for t in range(pivots):
        row = at(panel, t * step)
        subtract_row(target_vector, source_vector, row[stride], row, keep)
        source_vector = target_vector
    for i in range(keep):
        old, new = at(source, i * stride), at(target, i * target_stride)
        if pivots % 2:
            subtract_row(new, old, panel[i], panel, keep)
            old = new
        for t in range(pivots % 2, pivots, 2):
            one, two = at(panel, t * step), at(panel, (t + 1) * step)
            a, b = splat(one[i]), splat(two[i])
            for j in range(0, keep, LANES):
                store(new, j, load(old, j) - a * load(one, j) - b * load(two, j))
            old = new


@kernel
def include(tree: DenseTree, node: DenseNode, child: DenseNode, keep: int) -> None:
    """Sweep the columns from `keep` on into `child`: the node itself, or a copy of its child."""
    stride, count = node.stride, node.columns
    child.fresh = child.is_relaxed = False
    child.scan_size = 0
    child.most_columns -= count - keep
    if child.largest == child.size:
        child.columns = 0
        child.has_inverse = False
    else:
        child.columns = keep
    if child.stale:
        return
    gain, skipped = factor_panel(tree.panel, node.gram, stride, node.cross, node.floor, keep, count)
    if skipped:
        child.stale = True
        child.has_inverse = False
        return
    child.rss -= gain
    for i in range(keep, count):
        child.rank += node.floor[i] >= 0
    pivots, keep = count - keep, child.columns
    apply_panel(
        tree.panel,
        pivots,
        keep,
        node.gram,
        node.cross,
        stride,
        child.gram,
        child.cross,
        child.stride,
    )
    tree.work += keep * (4 + pivots * padded(keep) / LANES)
    measure_terms(tree, child, child.gram, child.cross, child.floor, child.gain, math.inf)


@kernel
def exclude(tree: DenseTree, node: DenseNode, keep: int) -> None:
    """Remove the columns from `keep` on."""
    stride, count = node.stride, node.columns
    for i in range(keep, count):
        node.is_relaxed &= node.relaxed[i] == 0 and node.group[i] <= 0
        if node.group[i] > 0:
            move_anchor(node, i, node.diagonal[i], False)
    node.columns = keep
    if node.has_inverse:
        inverse, coefficient = node.inverse, node.coefficient
        cost, skipped = factor_panel(
            tree.panel, inverse, stride, coefficient, node.inverse_floor, keep, count
        )
        node.full_rss += cost
        node.fresh &= not skipped
        apply_panel(
            tree.panel,
            count - keep,
            keep,
            inverse,
            coefficient,
            stride,
            inverse,
            coefficient,
            stride,
        )
        tree.work += keep * (4 + (count - keep) * padded(keep) / LANES)
        measure_terms(tree, node, inverse, coefficient, node.inverse_floor, node.cost, 0.0)


@kernel
def inherit(node: DenseNode, child: DenseNode, keep: int) -> None:
    """Copy what including a term leaves as it is."""
    source, target = node.stride, child.stride
    for k in range(VECTORS):
        copy_row(at(child.vectors, k * target), at(node.vectors, k * source), keep)
    if child.has_inverse:
        for i in range(keep):
            copy_row(at(child.inverse, i * target), at(node.inverse, i * source), keep)


@kernel
def measure_terms(
    tree: DenseTree,
    node: DenseNode,
    matrix: Pointer,
    vector: Pointer,
    floor: Pointer,
    result: Pointer,
    if_doubtful: float,
) -> None:
    """v'M⁻¹v for each free term, plus `if_doubtful` where a pivot had to be left out."""
    stride = node.stride
    for i in range(node.columns):
        pivot = matrix[i * stride + i]
        result[i] = vector[i] * vector[i] / pivot if pivot > max(floor[i], 0.0) else if_doubtful
    if not tree.has_blocks:
        return
    for i in range(node.columns):
        term = tree.owner[node.column[i]]
        width, first = tree.width[term], tree.first[term]
        if width > 1 and node.column[i] == first:
            step = padded(width)
            entries, floors, block = (
                tree.scratch,
                at(tree.scratch, step),
                at(tree.scratch, 2 * step),
            )
            indices = at(tree.index, first)
            for a in range(width):
                entries[a], floors[a] = vector[indices[a]], floor[indices[a]]
                store(block, a * step + (a & -LANES), splat(0.0))
                for b in range(a + 1):
                    block[a * step + b] = matrix[indices[a] * stride + indices[b]]
            value, skipped = factor_panel(tree.panel, block, step, entries, floors, 0, width)
            result[first_index(tree, term)] = value + (if_doubtful if skipped else 0.0)
            tree.work += width * (20 + 2 * width)
