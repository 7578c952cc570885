"""Including and excluding terms, as Schur complements of G and of H.

Rounding never makes a bound too high. G starts with its diagonal lowered, and H with its diagonal
raised, by more than all later sweeps can add in error (see refactor.py). So while its pivots are
positive, a sweep of G overstates what a term gains and a sweep of H understates what it costs.
"""

import math

from bestsubset.compiling.simd import (
    LANES,
    at,
    copy_row,
    kernel,
    load,
    padded,
    splat,
    store,
    subtract_row,
)
from bestsubset.compiling.structs import Pointer
from bestsubset.solvers.bnb.core.state import VECTORS, Node, Tree, lead
from bestsubset.solvers.bnb.dense.groups import move_anchor


@kernel
def move_to_end(tree: Tree, node: Node, term: int, end: int) -> int:
    """Put a term's columns just before `end`, and return where they start."""
    vectors = at(node.cross, -node.stride)
    for column in range(tree.first[term], tree.first[term] + tree.width[term]):
        end -= 1
        place = tree.place[column]
        if place != end:
            tree.place[node.column[end]] = place
            tree.place[column] = end
            _swap_columns(vectors, node.stride, VECTORS, place, end)
            if not node.stale:
                _swap(node.gram, node.stride, node.columns, place, end)
            if node.has_inverse:
                _swap(node.inverse, node.stride, node.columns, place, end)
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
def factor_panel(
    panel: Pointer,
    matrix: Pointer,
    stride: int,
    vector: Pointer,
    floor: Pointer,
    keep: int,
    count: int,
) -> tuple[float, int]:
    """Cholesky rows for pivots `keep` to `count`, each with the vector's entry at [stride].

    Returns v'M⁻¹v over those pivots, and how many were left out for being under their floor.
    """
    quadratic, skipped = 0.0, 0
    step = stride + LANES
    for t in range(count - keep):
        place = count - 1 - t
        row, source = at(panel, t * step), at(matrix, place * stride)
        entry = vector[place]
        for s in range(t):
            earlier = at(panel, s * step)
            subtract_row(row, source, earlier[place], earlier, place + 1)
            entry -= earlier[place] * earlier[stride]
            source = row
        usable = source[place] > max(floor[place], 0.0)
        scale = 1 / math.sqrt(source[place]) if usable else 0.0
        for j in range(0, place + 1, LANES):
            store(row, j, load(source, j) * splat(scale))
        row[stride] = entry * scale
        quadratic += row[stride] * row[stride]
        skipped += not usable
    return quadratic, skipped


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
    """target = source − panel'panel on the first `keep` places, two pivots to a pass."""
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
def include(tree: Tree, node: Node, child: Node, keep: int) -> None:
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
def exclude(tree: Tree, node: Node, keep: int) -> None:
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
def inherit(node: Node, child: Node, keep: int) -> None:
    """Copy what including a term leaves as it is."""
    source, target = node.stride, child.stride
    for k in range(-1, VECTORS - 1):
        copy_row(at(child.cross, k * target), at(node.cross, k * source), keep)
    if child.has_inverse:
        for i in range(keep):
            copy_row(at(child.inverse, i * target), at(node.inverse, i * source), keep)


@kernel
def measure_terms(
    tree: Tree,
    node: Node,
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
            places = at(tree.place, first)
            for a in range(width):
                entries[a], floors[a] = vector[places[a]], floor[places[a]]
                store(block, a * step + (a & -LANES), splat(0.0))
                for b in range(a + 1):
                    block[a * step + b] = matrix[places[a] * stride + places[b]]
            value, skipped = factor_panel(tree.panel, block, step, entries, floors, 0, width)
            result[lead(tree, term)] = value + (if_doubtful if skipped else 0.0)
            tree.work += width * (20 + 2 * width)
