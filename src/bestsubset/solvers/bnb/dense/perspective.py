"""The perspective bound.

With Q = G − D positive semidefinite, any γ and any τ, the RSS that r more terms remove is at most

    γ'Qγ + rτ² + Σ_terms max(score − τ², 0),    score = Σ_columns (c − Qγ)_j² / d_j.

So γ and τ need not be optimal: some sweeps of coordinate descent on the relaxation
γ'Qγ − 2c'γ + Σ_terms (Σ_columns d_j γ_j² / z + τ²z), with 0 ≤ z ≤ 1, are enough.

Where a criterion charges for coefficients, r may count columns instead, and a term's τ² is then
multiplied by its width. Terms that share a dependence are scored together; see groups.py.
"""

import math

from bestsubset.compiling.kernels import kernel
from bestsubset.compiling.simd import LANES, at, copy_row, subtract_row
from bestsubset.compiling.structs import IntPointer, Pointer
from bestsubset.solvers.bnb.core.bounds import weight
from bestsubset.solvers.bnb.dense.groups import list_groups, score_group
from bestsubset.solvers.bnb.dense.node import DenseNode, DenseTree, first_index

_SWEEPS = 4  # between looks at the bound
_CONSTANTS = 4  # for each column: √d, g, 1/q and 1/g
_SOFTENING = 0.6  # of a group member's d; with all of it, γ settles on whole terms too soon


@kernel
def relax(
    tree: DenseTree, node: DenseNode, fewest: int, most: int, high_cutoff: float, low_cutoff: float
) -> float:
    """Improve γ and τ, fill `tree.score`, and return the lower bound for r = 0.

    r runs from `fewest`, whose cutoff is `high_cutoff`, to `most`. There are `tree.rounds` of
    sweeps at most, while each closes `tree.progress` of the way to the cutoffs.
    """
    stride, count = node.stride, node.columns
    residual, constants = tree.panel, at(tree.panel, stride)  # the residual is c − Gγ
    list_groups(tree, node)
    if not node.has_diagonal:
        return -math.inf
    copy_row(residual, node.cross, count)
    for i in range(count):
        d, g, own = node.diagonal[i], node.gram[i * stride + i], at(constants, _CONSTANTS * i)
        own[0], own[1], own[2], own[3] = math.sqrt(d), g, 1 / max(g - d, 1e-300), 1 / g
        if node.relaxed[i]:
            subtract_row(residual, residual, node.relaxed[i], at(node.gram, i * stride), count)
    # Over several sizes, the best multiplier is the rate at which their cutoffs fall.
    fall = high_cutoff - low_cutoff if high_cutoff > low_cutoff else 0.0  # both may be infinite
    natural = math.sqrt(fall / max(most - fewest, 1))
    slack, used, sensitivity = math.inf, 0.0, 0.0
    for _ in range(tree.rounds):
        _soften_groups(tree, node, constants)
        for _ in range(_SWEEPS):
            if sensitivity:
                low = 1 + 0.9 * (used - most) / sensitivity
                high = 1 + 0.9 * (used - fewest) / sensitivity
                node.sqrt_multiplier *= min(
                    max(min(max(natural / node.sqrt_multiplier, low), high), 0.7), 1.4
                )
            used, sensitivity = _sweep(tree, node, residual, constants)
        base = node.rss - _most_gained(tree, node, residual)
        multiplier, before = node.sqrt_multiplier**2, slack
        slack = max(low_cutoff + most * multiplier, high_cutoff + fewest * multiplier) - base
        if slack < 0 or abs(before - slack) < tree.progress * slack:
            break
    return base


@kernel
def _soften_groups(tree: DenseTree, node: DenseNode, constants: Pointer) -> None:
    """Give each member about the d that it would have alone, since sweeps know only a diagonal.

    The members that γ uses count as in, and the others as out. This only steers γ.
    """
    members, held = tree.members, tree.scratch
    while members[0]:
        size = members[0]
        total = max(node.anchor[members[1]], 0.0)
        for k in range(1, size + 1):
            i = members[k]
            share = min(
                abs(node.relaxed[i]) * constants[_CONSTANTS * i] / node.sqrt_multiplier, 1.0
            )
            held[k] = (1 - 0.8 * share) * node.diagonal[i] * node.direction[i] * node.direction[i]
            total += held[k]
        for k in range(1, size + 1):
            i = members[k]
            own, others, d = at(constants, _CONSTANTS * i), abs(total - held[k]), node.diagonal[i]
            d *= _SOFTENING * others / (others + d * node.direction[i] * node.direction[i])
            own[0], own[2] = math.sqrt(d), 1 / max(own[1] - d, 1e-300)
        members = at(members, size + 1)


@kernel
def _most_gained(tree: DenseTree, node: DenseNode, residual: Pointer) -> float:
    gained, multiplier, members = 0.0, node.sqrt_multiplier**2, tree.members
    while members[0]:
        gained += score_group(tree, node, at(members, 1), members[0], residual)
        members = at(members, members[0] + 1)
    for t in range(tree.free_terms):
        term = tree.free[t]
        if node.group[first_index(tree, term)] > 0:
            continue
        score = 0.0
        for column in range(tree.first[term], tree.first[term] + tree.width[term]):
            i = tree.index[column]
            slope = residual[i] + node.diagonal[i] * node.relaxed[i]
            gained += node.relaxed[i] * (node.cross[i] - slope)
            score += slope * slope / node.diagonal[i]
        tree.score[term] = score
        gained += max(score - multiplier * weight(tree, term), 0.0)
    return gained


@kernel
def _sweep(
    tree: DenseTree, node: DenseNode, residual: Pointer, constants: Pointer
) -> tuple[float, float]:
    """Returns Σz, and roughly how fast it falls with log τ."""
    stride, count, tau = node.stride, node.columns, node.sqrt_multiplier
    relaxed, gram, per_tau = node.relaxed, node.gram, 1 / tau
    used, sensitivity, updates = 0.0, 0.5, 0
    for t in range(tree.free_terms):
        term = tree.free[t]
        indices, width = at(tree.index, tree.first[term]), tree.width[term]
        if width == 1:
            i = indices[0]
            own, old = at(constants, _CONSTANTS * i), relaxed[i]
            gradient = residual[i] + own[1] * old
            excess = abs(gradient) - tau * own[0]
            if old == 0 and excess <= 0:
                continue
            length = min(max(excess, 0.0) * own[2], abs(gradient) * own[3])
            new = math.copysign(length, gradient)
            subtract_row(residual, residual, new - old, at(gram, i * stride), count)
            relaxed[i] = new
            share, softness = min(length * own[0] * per_tau, 1.0), own[0] * own[0] * own[2]
        else:
            own_tau = tau * math.sqrt(weight(tree, term))
            share, softness = _block_share(node, residual, constants, indices, width, own_tau)
            for k in range(width):
                i = indices[k]
                d, old, g = node.diagonal[i], relaxed[i], constants[_CONSTANTS * i + 1]
                new = (residual[i] + g * old) * (share / ((g - d) * share + d))
                if new != old:
                    subtract_row(residual, residual, new - old, at(gram, i * stride), count)
                    relaxed[i] = new
        used += share * weight(tree, term)
        updates += width
        sensitivity += (share + min(softness, 4.0)) * weight(tree, term) if 0 < share < 1 else 0.0
    tree.work += 6 * count + updates * (16 + count / LANES)
    return used, sensitivity


@kernel
def _block_share(
    node: DenseNode,
    residual: Pointer,
    constants: Pointer,
    indices: IntPointer,
    width: int,
    tau: float,
) -> tuple[float, float]:
    """z for a block, were Q diagonal within it: Newton's method on 1/√score(z) = 1/τ."""
    share = softness = 0.0
    for _ in range(3):
        score = slope = 0.0
        for k in range(width):
            i = indices[k]
            d, g = node.diagonal[i], constants[_CONSTANTS * i + 1]
            reciprocal = 1 / ((g - d) * share + d)
            part = d * ((residual[i] + g * node.relaxed[i]) * reciprocal) ** 2
            score += part
            slope += part * (g - d) * reciprocal
        excess = math.sqrt(score) / tau - 1
        if excess <= 0:
            break
        softness = score / max(slope, 1e-300)
        share = min(share + excess * softness, 1.0)
    return share, softness


@kernel
def contribution(tree: DenseTree, node: DenseNode, term: int, scales: Pointer, step: int) -> float:
    """Σ scale × γ² over a term's columns, whose scales are `step` apart."""
    square = 0.0
    for column in range(tree.first[term], tree.first[term] + tree.width[term]):
        i = tree.index[column]
        square += scales[i * step] * node.relaxed[i] ** 2
    return square
