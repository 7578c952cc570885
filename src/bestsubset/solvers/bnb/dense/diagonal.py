"""Finding a D with G − D positive definite that makes the perspective bound strong.

With W = (G − D)⁻¹ and any slopes u, the terms gain at most (c − u)'W(c − u) + Σ max(u²/d − τ², 0)
beyond τ² each. Coordinate descent on d and u lowers that, less Σ w_j log d_j so that D also
suits the nodes below, and less a barrier μ log det(G − D). The point γ = W(c − u) moves along.
"""

import math

from bestsubset.compiling.kernels import kernel
from bestsubset.compiling.simd import LANES, at, clear_row, copy_row, subtract_row
from bestsubset.compiling.structs import IntPointer, Pointer
from bestsubset.solvers.bnb.core.bounds import weight
from bestsubset.solvers.bnb.core.cholesky import factor_panel
from bestsubset.solvers.bnb.core.coordinate_step import add_outer, improve_entry
from bestsubset.solvers.bnb.dense.groups import group_near_dependences, list_groups, lower_diagonal
from bestsubset.solvers.bnb.dense.node import DenseNode, DenseTree
from bestsubset.solvers.bnb.dense.perspective import contribution
from bestsubset.solvers.bnb.dense.refactor import FLOOR

_BARRIERS = (1.3, 0.55, 0.24)  # μ, for each pass
_RESTART = 0.85  # of the old D, which lies too near the boundary to move
_BOUND_WEIGHT = 3.0  # of the node's own bound, in units of τ²
_LEAST_WEIGHT, _GROUP_WEIGHT = 0.3, 0.8
_SPARE = 0.01  # of the least d v² in an exact dependence: how far its anchor is below 0


@kernel
def renew_diagonal(tree: DenseTree, node: DenseNode) -> None:
    """Fit D to the node. Settled terms leave room for a larger D, so this pays down the tree."""
    fit_diagonal(tree, node, _LEAST_WEIGHT, 1.0, 1.0, len(_BARRIERS))


@kernel
def fit_diagonal(
    tree: DenseTree,
    node: DenseNode,
    least_weight: float,
    caution: float,
    group_caution: float,
    passes: int,
) -> bool:
    """Improve the node's D, or find a first one; whether that succeeded.

    `least_weight` is the w of an idle term. The cautions multiply μ, outside groups and in them.
    """
    stride, count = node.stride, node.columns
    if node.has_diagonal and node.has_inverse:
        group_near_dependences(tree, node)
    if not node.has_diagonal:
        for i in range(count):
            if node.anchor[i] > 0:  # it was part of the D that is lost
                node.group[i] = 0
    list_groups(tree, node)
    if not (node.has_diagonal or node.has_inverse):
        return False
    diagonal, anchors, slopes = tree.scratch, at(tree.scratch, stride), at(tree.scratch, 2 * stride)
    point, multipliers = at(tree.scratch, 3 * stride), at(tree.scratch, 4 * stride)
    weights, matrix = at(tree.scratch, 5 * stride), at(tree.scratch, 6 * stride)
    _start(node, diagonal, anchors, slopes, point)
    _weigh(tree, node, diagonal, slopes, multipliers, weights, least_weight)
    tree.work += (passes + 1.3) * count * count * (2 + count / LANES)

    subtract_diagonal(tree, node, diagonal, anchors, 1.0, matrix)
    if not invert(matrix, stride, count, tree.panel):
        return False
    own = _BOUND_WEIGHT if node.has_diagonal else 0.0  # or there is no γ to go by
    for turn in range(len(_BARRIERS) - passes, len(_BARRIERS)):
        barrier, members = _BARRIERS[turn], tree.members
        while members[0]:
            _improve_group(
                tree, node, matrix, members, diagonal, anchors, weights, group_caution * barrier
            )
            members = at(members, members[0] + 1)
        for i in range(count):
            if node.group[i] <= 0:
                improve_entry(
                    matrix, stride, count, i, diagonal, slopes, point, tree.panel,
                    multipliers[i], own, weights[i], caution * barrier,
                )  # fmt: skip

    # W may have drifted: only a Cholesky factor proves that D is valid.
    subtract_diagonal(tree, node, diagonal, anchors, 0.0, matrix)
    if factor_panel(tree.panel, matrix, stride, weights, node.floor, 0, count)[1]:
        return False
    node.has_diagonal, node.is_relaxed = True, False
    copy_row(node.diagonal, diagonal, count)
    copy_row(node.anchor, anchors, count)
    for i in range(count):
        lower_diagonal(node, i, 4 * abs(node.floor[i]) / FLOOR)
    return node.has_diagonal


@kernel
def _improve_group(
    tree: DenseTree,
    node: DenseNode,
    inverse: Pointer,
    members: IntPointer,
    diagonal: Pointer,
    anchors: Pointer,
    weights: Pointer,
    barrier: float,
) -> None:
    """Ascent on the group's log det D: a step for its anchor (k = 0), then one for each member.

    Each changes D by a multiple of some qq'. That multiple is 1 / (1/own + 1/most), where `own` is
    proportional to the anchor or the member's d.
    """
    stride, count, size = node.stride, node.columns, members[0]
    row, along = tree.panel, at(tree.panel, stride)
    for k in range(int(node.anchor[members[1]] < 0), size + 1):
        others = 0.0
        for a in range(1, size + 1):
            along[a] = diagonal[members[a]] * node.direction[members[a]] * (a != k)
            others += along[a] * node.direction[members[a]]
        i = members[max(k, 1)]
        own, most, log_weight = anchors[i] / (others * others), 1 / others, _GROUP_WEIGHT
        if k:
            most = (others + anchors[i]) / (node.direction[i] * node.direction[i])
            own, log_weight = diagonal[i], weights[i] + _GROUP_WEIGHT - _LEAST_WEIGHT
            along[k] = -most * node.direction[i]
        scale, w = 1 / along[k] if k else 1.0, 0.0
        clear_row(row, count)
        for a in range(1, size + 1):
            subtract_row(row, row, -scale * along[a], at(inverse, members[a] * stride), count)
        for a in range(1, size + 1):
            w += scale * along[a] * row[members[a]]
        old = 1 / (1 / own + 1 / most)
        new = min((old + 1 / w) * log_weight / (log_weight + barrier), max(0.85 * most, old))
        add_outer(inverse, stride, count, (new - old) / (1 - (new - old) * w), row)
        own = 1 / (1 / new - 1 / most)
        if k:
            diagonal[i] = own
        for a in range(1, 1 if k else size + 1):
            anchors[members[a]] = own * others * others


@kernel
def _start(
    node: DenseNode, diagonal: Pointer, anchors: Pointer, slopes: Pointer, point: Pointer
) -> None:
    stride, count = node.stride, node.columns
    copy_row(slopes, node.cross, count)
    for i in range(count):
        if node.has_diagonal:
            diagonal[i], point[i] = _RESTART * node.diagonal[i], node.relaxed[i]
            anchors[i] = _RESTART * max(node.anchor[i], 0.0)
            subtract_row(slopes, slopes, point[i], at(node.gram, i * stride), count)
            slopes[i] += diagonal[i] * point[i]
        else:
            # Gershgorin's theorem, on H scaled to a unit diagonal. A member that H has left out
            # is the reference for the others, and any d will do for it.
            row, reach = at(node.inverse, i * stride), 0.0
            for j in range(count):
                if row[j]:
                    reach += abs(row[j]) * math.sqrt(row[i] / node.inverse[j * stride + j])
            diagonal[i] = 0.9 / reach if reach else node.gram[i * stride + i]
            anchors[i] = point[i] = 0.0


@kernel
def _weigh(
    tree: DenseTree,
    node: DenseNode,
    diagonal: Pointer,
    slopes: Pointer,
    multipliers: Pointer,
    weights: Pointer,
    least_weight: float,
) -> None:
    """Share each term's multiplier among its columns, and weigh most the terms that γ half uses."""
    for t in range(tree.free_terms):
        term = tree.free[t]
        indices, width = at(tree.index, tree.first[term]), tree.width[term]
        log_weight = float(weight(tree, term))
        multiplier, score = node.sqrt_multiplier * node.sqrt_multiplier * log_weight, 0.0
        if node.has_diagonal:
            share = min(
                math.sqrt(contribution(tree, node, term, node.diagonal, 1) / multiplier), 1.0
            )
            log_weight *= least_weight + 4 * share * (1 - share)
        for k in range(width):
            i = indices[k]
            multipliers[i] = slopes[i] * slopes[i] / diagonal[i] + 0.1 * multiplier / width
            score += multipliers[i]
        for k in range(width):
            multipliers[indices[k]] *= multiplier / score
            weights[indices[k]] = log_weight / width


@kernel
def subtract_diagonal(
    tree: DenseTree,
    node: DenseNode,
    diagonal: Pointer,
    anchors: Pointer,
    lift: float,
    matrix: Pointer,
) -> None:
    """matrix = G − D, which an exact dependence with an anchor of 0 leaves singular.

    So either `lift` × vv' is added, which no step of the ascent sees, or the anchor is lowered.
    """
    stride, count, members = node.stride, node.columns, tree.members
    for i in range(count):
        copy_row(at(matrix, i * stride), at(node.gram, i * stride), count)
        matrix[i * stride + i] -= diagonal[i]
    while members[0]:
        size, is_whole = members[0], node.anchor[members[1]] < 0
        total, least = 0.0, math.inf
        for a in range(1, size + 1):
            mass = diagonal[members[a]] * node.direction[members[a]] * node.direction[members[a]]
            total, least = total + mass, min(least, mass)
        for a in range(1, size + 1):
            i = members[a]
            if is_whole and not lift:
                anchors[i] = -_SPARE * least
            for b in range(1, size + 1):
                j = members[b]
                scale = diagonal[i] * diagonal[j] / (total + anchors[i]) + lift * is_whole
                matrix[i * stride + j] += scale * node.direction[i] * node.direction[j]
        members = at(members, size + 1)


@kernel
def invert(matrix: Pointer, stride: int, count: int, row: Pointer) -> bool:
    """Invert in place, by bordering; False unless the matrix is positive definite."""
    for k in range(count):
        new = at(matrix, k * stride)
        for j in range(k + LANES):
            row[j] = 0.0
        for j in range(k):
            subtract_row(row, row, new[j], at(matrix, j * stride), k)
        pivot = new[k]
        for j in range(k):
            pivot += new[j] * row[j]
        if not pivot > 0:
            return False
        row[k] = 1.0
        for j in range(k + 1):
            new[j] = matrix[j * stride + k] = 0.0
        for j in range(k + 1, k + LANES):
            row[j] = 0.0
        add_outer(matrix, stride, k + 1, 1 / pivot, row)
    return True
