"""The perspective bound.

With Q = G − D positive semidefinite, any γ and any τ, the RSS that r more terms remove is at most

    γ'Qγ + rτ² + Σ_terms max(score − τ², 0),    score = Σ_columns (c − Qγ)_j² / d_j.

So γ and τ need not be optimal: some sweeps of coordinate descent on the relaxation
γ'Qγ − 2c'γ + Σ_terms (Σ_columns d_j γ_j² / z + τ²z), with 0 ≤ z ≤ 1, are enough.

Where a criterion charges for coefficients, r may count columns instead, and a term's τ² is then
multiplied by its width. Terms that share a dependence are scored together; see groups.py.
"""

import math

from bestsubset.compiling.simd import LANES, at, copy_row, kernel, subtract_row
from bestsubset.compiling.structs import IntPointer, Pointer
from bestsubset.solvers.bnb.core.state import Node, Tree, lead
from bestsubset.solvers.bnb.dense.groups import list_groups, score_group

_SWEEPS = 4  # between looks at the bound
_CONSTANTS = 4  # for each column: √d, g, 1/q and 1/g
_SOFTENING = 0.6  # of a group member's d; with all of it, γ settles on whole terms too soon


@kernel
def weight(tree: Tree, term: int) -> int:
    """What the term adds to r."""
    return tree.width[term] if tree.by_columns else 1


@kernel
def boxed_score(d: float, lowest: float, highest: float, low: float, high: float) -> float:
    """The largest 2ub − db², for b from `lowest` to `highest` and u from `low` to `high`."""
    inverse = 1 / (d + 1e-200)
    up = min(max(high * inverse, lowest), highest)
    down = min(max(low * inverse, lowest), highest)
    return max(up * (2 * high - d * up), down * (2 * low - d * down))


@kernel
def relax(
    tree: Tree, node: Node, fewest: int, most: int, high_limit: float, low_limit: float
) -> float:
    """Improve γ and τ, fill `tree.score`, and return the lower bound for r = 0.

    r runs from `fewest`, whose limit is `high_limit`, to `most`. There are `tree.rounds` of
    sweeps at most, while each closes `tree.progress` of the way to the limits.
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
    # Over several sizes, the best price is the rate at which their limits fall.
    fall = high_limit - low_limit if high_limit > low_limit else 0.0  # both may be infinite
    natural = math.sqrt(fall / max(most - fewest, 1))
    slack, used, sensitivity = math.inf, 0.0, 0.0
    for _ in range(tree.rounds):
        _soften_groups(tree, node, constants)
        for _ in range(_SWEEPS):
            if sensitivity:
                low = 1 + 0.9 * (used - most) / sensitivity
                high = 1 + 0.9 * (used - fewest) / sensitivity
                node.price *= min(max(min(max(natural / node.price, low), high), 0.7), 1.4)
            used, sensitivity = _sweep(tree, node, residual, constants)
        base = node.rss - _most_gained(tree, node, residual)
        price, before = node.price**2, slack
        slack = max(low_limit + most * price, high_limit + fewest * price) - base
        if slack < 0 or abs(before - slack) < tree.progress * slack:
            break
    return base


@kernel
def _soften_groups(tree: Tree, node: Node, constants: Pointer) -> None:
    """Sweeps know only a diagonal, so a member gets about the d that it would have alone, once the
    members that γ uses are in and the others out. This steers γ, and is no part of the proof."""
    members, held = tree.members, tree.scratch
    while members[0]:
        size = members[0]
        total = max(node.anchor[members[1]], 0.0)
        for k in range(1, size + 1):
            i = members[k]
            share = min(abs(node.relaxed[i]) * constants[_CONSTANTS * i] / node.price, 1.0)
            held[k] = (1 - 0.8 * share) * node.diagonal[i] * node.direction[i] * node.direction[i]
            total += held[k]
        for k in range(1, size + 1):
            i = members[k]
            own, others, d = at(constants, _CONSTANTS * i), abs(total - held[k]), node.diagonal[i]
            d *= _SOFTENING * others / (others + d * node.direction[i] * node.direction[i])
            own[0], own[2] = math.sqrt(d), 1 / max(own[1] - d, 1e-300)
        members = at(members, size + 1)


@kernel
def _most_gained(tree: Tree, node: Node, residual: Pointer) -> float:
    gained, price, members = 0.0, node.price**2, tree.members
    while members[0]:
        gained += score_group(tree, node, at(members, 1), members[0], residual)
        members = at(members, members[0] + 1)
    for t in range(tree.free_terms):
        term = tree.free[t]
        if node.group[lead(tree, term)] > 0:
            continue
        score = 0.0
        for column in range(tree.first[term], tree.first[term] + tree.width[term]):
            i = tree.place[column]
            slope = residual[i] + node.diagonal[i] * node.relaxed[i]
            gained += node.relaxed[i] * (node.cross[i] - slope)
            score += slope * slope / node.diagonal[i]
        tree.score[term] = score
        gained += max(score - price * weight(tree, term), 0.0)
    return gained


@kernel
def _sweep(tree: Tree, node: Node, residual: Pointer, constants: Pointer) -> tuple[float, float]:
    """Returns Σz, and roughly how fast it falls with log τ."""
    stride, count, price = node.stride, node.columns, node.price
    relaxed, gram, per_price = node.relaxed, node.gram, 1 / price
    used, sensitivity, updates = 0.0, 0.5, 0
    for t in range(tree.free_terms):
        term = tree.free[t]
        places, width = at(tree.place, tree.first[term]), tree.width[term]
        if width == 1:
            i = places[0]
            own, old = at(constants, _CONSTANTS * i), relaxed[i]
            pull = residual[i] + own[1] * old
            excess = abs(pull) - price * own[0]
            if old == 0 and excess <= 0:
                continue
            length = min(max(excess, 0.0) * own[2], abs(pull) * own[3])
            new = math.copysign(length, pull)
            subtract_row(residual, residual, new - old, at(gram, i * stride), count)
            relaxed[i] = new
            share, softness = min(length * own[0] * per_price, 1.0), own[0] * own[0] * own[2]
        else:
            own_price = price * math.sqrt(weight(tree, term))
            share, softness = _block_share(node, residual, constants, places, width, own_price)
            for k in range(width):
                i = places[k]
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
    node: Node, residual: Pointer, constants: Pointer, places: IntPointer, width: int, price: float
) -> tuple[float, float]:
    """z for a block, were Q diagonal within it: Newton's method on 1/√score(z) = 1/τ."""
    share = softness = 0.0
    for _ in range(3):
        score = slope = 0.0
        for k in range(width):
            i = places[k]
            d, g = node.diagonal[i], constants[_CONSTANTS * i + 1]
            reciprocal = 1 / ((g - d) * share + d)
            part = d * ((residual[i] + g * node.relaxed[i]) * reciprocal) ** 2
            score += part
            slope += part * (g - d) * reciprocal
        excess = math.sqrt(score) / price - 1
        if excess <= 0:
            break
        softness = score / max(slope, 1e-300)
        share = min(share + excess * softness, 1.0)
    return share, softness


@kernel
def contribution(tree: Tree, node: Node, term: int, scales: Pointer, step: int) -> float:
    """Σ scale × γ² over a term's columns, whose scales are `step` apart."""
    square = 0.0
    for column in range(tree.first[term], tree.first[term] + tree.width[term]):
        i = tree.place[column]
        square += scales[i * step] * node.relaxed[i] ** 2
    return square
