"""Groups of columns that share a dependence, exact or near, in the perspective bound.

Little or no diagonal fits under a G that is singular along a direction v. On v's columns, D is

    e'De = min over m of  Σ d_j (e_j − m v_j)² + A m²,

a diagonal less a matrix of rank one. A full set of dummies has cross-products of just this form,
with A = 0. Including a member takes it out of the sum, and excluding one adds d_j v_j² to the
anchor A, so the form holds down the tree. The bound needs only G − D ⪰ 0, whatever v is.

While an exact dependence is whole, A is slightly negative, which leaves room for rounding. Every
model then has a least-squares fit in which some member's coefficient is 0, and only those count.
"""

import math

from bestsubset.compiling.kernels import kernel
from bestsubset.compiling.simd import at
from bestsubset.compiling.structs import IntPointer, Pointer
from bestsubset.solvers.bnb.dense.node import DenseNode, DenseTree

OBSTACLE = -1  # in place of a group: the column has to be settled before there can be a D
_LEAST_MULTIPLE = 1e-3  # of the largest in an exact dependence
_STARTS_GROUP, _JOINS_GROUP = 0.4, 0.2  # squared partial correlations


@kernel
def group_exact_dependence(
    tree: DenseTree, node: DenseNode, multiples: Pointer, last: int, rounding: float
) -> None:
    """Group a dependence's terms, if each has one column, and a clear part in this one only."""
    smallest, largest, fits, blocked = 1.0, 1.0, True, False
    for j in range(last + 1):
        multiple = abs(multiples[j])
        if multiple > rounding:
            smallest, largest = min(smallest, multiple), max(largest, multiple)
            fits &= tree.width[tree.owner[node.column[j]]] == 1
    fits &= smallest > _LEAST_MULTIPLE * largest
    for j in range(last + 1):
        if abs(multiples[j]) > rounding:
            if fits and node.group[j] == 0:
                node.group[j], node.anchor[j] = node.column[last] + 1, -1.0
                node.direction[j] = multiples[j] / largest
            else:
                node.group[j], blocked = OBSTACLE, True
    node.obstacles += blocked


@kernel
def group_near_dependences(tree: DenseTree, node: DenseNode) -> None:
    """Join a column to those that predict it, given all the others: v is its row of H.

    D stays valid, since a positive anchor can only lower it.
    """
    stride, count, inverse = node.stride, node.columns, node.inverse
    scales, merits = tree.scratch, at(tree.scratch, stride)
    for i in range(count):
        pivot = inverse[i * stride + i]
        is_alone = node.group[i] == 0 and tree.width[tree.owner[node.column[i]]] == 1
        scales[i] = 1 / pivot if is_alone and pivot > node.inverse_floor[i] else 0.0
    for i in range(count):
        total = highest = 0.0
        if scales[i]:
            for j in range(count):
                square = inverse[i * stride + j] * inverse[i * stride + j] * scales[i] * scales[j]
                if square > _JOINS_GROUP and j != i:
                    total, highest = total + square, max(highest, square)
        merits[i] = total if highest > _STARTS_GROUP else 0.0
    while True:
        first = 0
        for i in range(count):
            first = i if merits[i] > merits[first] else first
        if not merits[first] > 0:
            return
        row, scale, anchor, size = at(inverse, first * stride), scales[first], 0.0, 0
        for j in range(count):
            if row[j] * row[j] * scale * scales[j] > _JOINS_GROUP:
                tree.members[size], node.direction[j] = j, row[j] * scale
                anchor += node.diagonal[j] * node.direction[j] * node.direction[j]
                size += 1
        merits[first] = 0.0
        # Scoring a group takes size² steps, which must not outweigh the sweeps.
        if 1 < size * size <= 4 * count:
            for k in range(size):
                j = tree.members[k]
                node.group[j], node.anchor[j] = node.column[first] + 1, anchor
                scales[j] = merits[j] = 0.0


@kernel
def list_groups(tree: DenseTree, node: DenseNode) -> None:
    """Fill `tree.members` with each group's size and then its indices, and end it with 0."""
    members, group = tree.members, node.group
    for i in range(node.columns):
        own = group[i]
        if own > 0:
            size = 0
            for j in range(node.columns):
                if group[j] == own:
                    if j < i:
                        break
                    size += 1
                    members[size] = j
            if size > 1:
                members[0] = size
                members = at(members, size + 1)
            elif size:  # a last member is a column like any other
                group[i], d, anchor = 0, node.diagonal[i], node.anchor[i]
                if node.floor[i] < 0:  # it is aliased, and stands as a unit column on its own
                    node.diagonal[i] = 0.5
                else:
                    node.diagonal[i] = d * anchor / (anchor + d * node.direction[i] ** 2)
                    node.has_diagonal &= anchor > 0
    members[0] = 0


@kernel
def move_anchor(node: DenseNode, i: int, d: float, is_whole: bool) -> None:
    """Add d v² for column i. Unless its dependence `is_whole`, the anchor must stay positive."""
    anchor = node.anchor[i] + d * node.direction[i] * node.direction[i]
    if not (is_whole or anchor > 0):
        node.has_diagonal, anchor = False, 1.0
    for j in range(node.columns):
        if node.group[j] == node.group[i]:
            node.anchor[j] = anchor


@kernel
def lower_diagonal(node: DenseNode, i: int, margin: float) -> None:
    """Take at least margin × e_i² off D."""
    if node.group[i] > 0:  # e² ≤ 2(e − mv)² + 2m²v²
        margin *= 2
        move_anchor(node, i, -margin, node.anchor[i] < 0)
    node.diagonal[i] -= margin
    node.has_diagonal &= node.diagonal[i] > 0


@kernel
def score_group(
    tree: DenseTree, node: DenseNode, indices: IntPointer, size: int, residual: Pointer
) -> float:
    """The most that any subset of the group gains, less τ² each. Also sets the members' scores,
    as τ² plus how much more the best subset with a member gains than the best without it.

    With r = c − Gγ and u = r + dγ, leaving a member out loses (u + m d v)² / d and saves τ². At
    each m the choices are independent, and they change only where a loss crosses τ². So the best
    subset is one of those that start at a crossing, and its loss is a quadratic in m.
    """
    masses, gradients, losses = tree.scratch, at(tree.scratch, size), at(tree.scratch, 2 * size)
    if_in, if_out = at(tree.scratch, 3 * size), at(tree.scratch, 4 * size)
    crossings = at(tree.scratch, 5 * size)
    multiplier, anchor, tilt, gained = (
        node.sqrt_multiplier * node.sqrt_multiplier,
        node.anchor[indices[0]],
        0.0,
        0.0,
    )
    for k in range(size):
        i = indices[k]
        d, v, r, point = node.diagonal[i], node.direction[i], residual[i], node.relaxed[i]
        u = r + d * point
        masses[k], gradients[k], losses[k] = d * v * v, u * v, u * u / d - multiplier
        middle, reach = -gradients[k] / masses[k], node.sqrt_multiplier / math.sqrt(masses[k])
        crossings[2 * k], crossings[2 * k + 1] = middle - reach, middle + reach
        tilt -= r * v
        gained += point * (node.cross[i] + r) + r * r / d - multiplier
    all_in = math.inf
    for k in range(size):
        if_out[k] = _least(anchor + masses[k], tilt + gradients[k], losses[k])
        all_in = min(all_in, if_out[k])
    if anchor > 0:
        all_in = _least(anchor, tilt, 0.0)
    else:  # some member is aliased, up to rounding
        gained += 2 * node.rounding_error * math.sqrt(abs(node.rss))
    for k in range(size):
        if_in[k] = all_in
    for start in range(2 * size):
        m, curvature, slope, loss, left_out = crossings[start], anchor, tilt, 0.0, 0
        for k in range(size):
            out = (crossings[2 * k] <= m) & (m < crossings[2 * k + 1])
            curvature, slope = curvature + out * masses[k], slope + out * gradients[k]
            loss, left_out = loss + out * losses[k], left_out + out
        same = _least(curvature, slope, loss)
        if left_out:
            for k in range(size):
                out = (crossings[2 * k] <= m) & (m < crossings[2 * k + 1])
                sign = 1.0 - 2.0 * out
                flipped = _least(
                    curvature + sign * masses[k],
                    slope + sign * gradients[k],
                    loss + sign * losses[k],
                )
                flipped = flipped if left_out > out else all_in
                if_in[k] = min(if_in[k], flipped if out else same)
                if_out[k] = min(if_out[k], same if out else flipped)
    least = all_in
    for k in range(size):
        least = min(least, min(if_in[k], if_out[k]))
        tree.score[tree.owner[node.column[indices[k]]]] = multiplier + (if_out[k] - if_in[k])
    tree.work += 8 * size * size
    return gained - least


@kernel
def _least(curvature: float, slope: float, constant: float) -> float:
    """Of curvature × m² + 2 slope × m + constant."""
    return constant - slope * slope / curvature if curvature > 0 else -math.inf
