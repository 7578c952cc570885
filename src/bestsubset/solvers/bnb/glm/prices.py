"""The best linear part of a charge under a given D, by Newton's method. It only steers.

With p for that part and λ = τ², a quadratic R − 2c'β + β'Gβ plus λ × count is at least

    R − (c − p)'(G − D)⁻¹(c − p) + Σ over terms and groups of  min over subsets S of  λ|S| − gain,

where gain = Σ_S p²/d + (Σ_S pv)² / (A + Σ_others dv²), and v = 0 outside groups. That is concave
in p and λ, and smooth once each minimum is softened to −T ln Σ exp(−value/T).

The least-squares engine finds p by coordinate descent, as if a group's members stood alone. That
fails where D is far below G, as it is under a proved curvature.
"""

import math

from bestsubset.compiling.kernels import kernel
from bestsubset.compiling.simd import LANES, at, clear_row, copy_row, dot, subtract_row
from bestsubset.compiling.structs import IntPointer, Pointer
from bestsubset.solvers.bnb.core.bounds import weight
from bestsubset.solvers.bnb.core.cholesky import factor_panel
from bestsubset.solvers.bnb.dense.diagonal import invert, subtract_diagonal
from bestsubset.solvers.bnb.dense.node import DenseNode, DenseTree

_COOLING = 0.3  # of T, once a step promises little
_MOST_STEPS, _HALVINGS = 60, 20
_LEAST_ANCHOR = 1e-4  # of the least dv²: stands in for an exact dependence's anchor of 0
_LISTED = 5  # members; a larger group has only the subsets that are the best at some m
_UNLIKELY = 18.0  # times T: a subset that is so much worse than the best is left out
_CLEAR = 0.2  # of λ: a bound this far past the cutoffs is good enough


class PriceTree(DenseTree):
    fewest: int  # terms, or columns, that can be added
    most: int
    high_cutoff: float  # at the fewest
    low_cutoff: float
    # These have a last place for λ.
    prices: Pointer
    gradient: Pointer
    hessian: Pointer  # negated
    response: Pointer  # (G − D)⁻¹
    subsets: Pointer  # room for four numbers for each subset of one group, and three by member


@kernel
def fit_prices(tree: PriceTree, node: DenseNode, warmest: float, coolest: float) -> bool:
    """Improve `tree.prices`, with T falling between these shares of λ. Also sets γ and τ."""
    stride, count, prices = node.stride, node.columns, tree.prices
    move, trial, anchors = tree.scratch, at(tree.scratch, stride), at(tree.scratch, 2 * stride)
    least = math.inf
    for i in range(count):
        if node.anchor[i] < 0 < node.group[i]:
            least = min(least, _LEAST_ANCHOR * node.diagonal[i] * node.direction[i] ** 2)
    for i in range(count):
        anchors[i] = least if node.anchor[i] < 0 < node.group[i] else node.anchor[i]
    lift = 2 * least if least < math.inf else 0.0
    subtract_diagonal(tree, node, node.diagonal, anchors, lift, tree.response)
    if not invert(tree.response, stride, count, tree.panel):
        return False
    share = warmest
    for _ in range(_MOST_STEPS):
        temperature = share * prices[count]
        value = _smoothed(tree, node, prices, anchors, temperature, True)
        if value > _CLEAR * prices[count] or not math.isfinite(value):
            break
        # A barrier keeps λ positive.
        tree.gradient[count] += temperature / prices[count]
        tree.hessian[count * stride + count] += temperature / prices[count] ** 2
        promise, length = _newton_step(tree, node, move), 1.0
        for _ in range(_HALVINGS):
            subtract_row(trial, prices, -length, move, count + 1)
            if trial[count] > 0.3 * prices[count]:
                gain = _smoothed(tree, node, trial, anchors, temperature, False) - value
                gain += temperature * math.log(trial[count] / prices[count])
                if gain > 0.1 * length * promise:
                    copy_row(prices, trial, count + 1)
                    break
            length /= 2
        if promise * min(8 * length, 1.0) < temperature:
            if share <= coolest:
                break
            share = max(_COOLING * share, coolest)
    node.sqrt_multiplier = math.sqrt(prices[count])
    return math.isfinite(_respond(tree, node, prices))


@kernel
def _newton_step(tree: PriceTree, node: DenseNode, move: Pointer) -> float:
    stride, count = node.stride, node.columns + 1
    promise = factor_panel(tree.panel, tree.hessian, stride, tree.gradient, node.floor, 0, count)[0]
    clear_row(move, count)
    for i in range(count):
        row = at(tree.panel, (count - 1 - i) * (stride + LANES))
        if row[i]:
            move[i] = (row[stride] - dot(row, move, i)) / row[i]
    return promise


@kernel
def _respond(tree: PriceTree, node: DenseNode, prices: Pointer) -> float:
    """Set γ = (G − D)⁻¹(c − p), and return the bound without the subsets' part."""
    count, left = node.columns, at(tree.scratch, 3 * node.stride)
    subtract_row(left, node.cross, 1.0, prices, count + 1)
    left[count] = 0.0
    for i in range(count):
        node.relaxed[i] = dot(at(tree.response, i * node.stride), left, count)
    return node.rss - dot(node.relaxed, left, count)


@kernel
def _smoothed(
    tree: PriceTree,
    node: DenseNode,
    prices: Pointer,
    anchors: Pointer,
    temperature: float,
    derives: bool,
) -> float:
    """The softened bound less the cutoffs; and if it `derives`, its gradient and Hessian."""
    stride, count = node.stride, node.columns
    value, span = _respond(tree, node, prices), tree.most - tree.fewest
    high = tree.high_cutoff + tree.fewest * prices[count]
    low = tree.low_cutoff + tree.most * prices[count]
    odds = math.exp(-abs(high - low) / temperature)
    value -= max(high, low) + temperature * math.log1p(odds)
    if derives:
        for i in range(count):
            row, tree.gradient[i] = at(tree.response, i * stride), 2 * node.relaxed[i]
            subtract_row(at(tree.hessian, i * stride), row, -1.0, row, i + 1)
        clear_row(at(tree.hessian, count * stride), count + 1)
        chance = (1.0 if low > high else odds) / (1 + odds)
        tree.gradient[count] = -tree.fewest - span * chance
        tree.hessian[count * stride + count] = span * span * chance * (1 - chance) / temperature
    for term in range(tree.term_count):
        if node.group[tree.first[term]] <= 0:
            value += _add_term(tree, node, prices, term, temperature, derives)
    members = tree.members
    while members[0]:
        anchor = anchors[members[1]]
        value += _add_group(tree, node, prices, members, anchor, temperature, derives)
        members = at(members, members[0] + 1)
    return value


@kernel
def _add_term(
    tree: PriceTree, node: DenseNode, prices: Pointer, term: int, temperature: float, derives: bool
) -> float:
    count, first, own_weight = node.columns, tree.first[term], weight(tree, term)
    end, value = first + tree.width[term], own_weight * prices[count]
    for i in range(first, end):
        value -= prices[i] * prices[i] / node.diagonal[i]
    if value > _UNLIKELY * temperature:
        return 0.0
    odds = math.exp(-abs(value) / temperature)
    chance = (1.0 if value < 0 else odds) / (1 + odds)
    if derives:
        variance, last = chance * (1 - chance) / temperature, at(tree.hessian, count * node.stride)
        tree.gradient[count] += chance * own_weight
        last[count] += variance * own_weight * own_weight
        for i in range(first, end):
            row, slope = at(tree.hessian, i * node.stride), 2 * prices[i] / node.diagonal[i]
            tree.gradient[i] -= chance * slope
            last[i] -= variance * own_weight * slope
            row[i] += 2 * chance / node.diagonal[i]
            for j in range(first, i + 1):
                row[j] += variance * slope * 2 * prices[j] / node.diagonal[j]
    return min(value, 0.0) - temperature * math.log1p(odds)


@kernel
def _add_group(
    tree: PriceTree,
    node: DenseNode,
    prices: Pointer,
    members: IntPointer,
    anchor: float,
    temperature: float,
    derives: bool,
) -> float:
    count, size, indices = node.columns, members[0], at(members, 1)
    subsets = 1 << size if size <= _LISTED else 2 * size
    values, tilts = tree.subsets, at(tree.subsets, subsets)
    masses, crossings = at(tree.subsets, 2 * subsets), at(tree.subsets, 3 * subsets)
    for a in range(subsets):
        values[a], tilts[a], masses[a] = 0.0, 0.0, anchor
    for k in range(size if size > _LISTED else 0):
        d, v = node.diagonal[indices[k]], node.direction[indices[k]]
        middle, reach = -prices[indices[k]] / (d * v), math.sqrt(prices[count] / d) / abs(v)
        crossings[2 * k], crossings[2 * k + 1] = middle - reach, middle + reach
    for k in range(size):
        p, d, v = prices[indices[k]], node.diagonal[indices[k]], node.direction[indices[k]]
        value, tilt, mass = prices[count] - p * p / d, p * v, d * v * v
        for a in range(subsets):
            is_in = _has(crossings, size, a, k)
            values[a] += is_in * value
            tilts[a] += is_in * tilt
            masses[a] += (1 - is_in) * mass
    least, total = math.inf, 0.0
    for a in range(subsets):
        values[a] -= tilts[a] * tilts[a] / masses[a]
        least = min(least, values[a])
    for a in range(subsets):
        excess = (values[a] - least) / temperature
        values[a] = math.exp(-excess) if excess < _UNLIKELY else 0.0
        total += values[a]
    if derives:
        indices[size], after = count, indices[size]  # λ is one more variable
        slopes = at(tree.subsets, 4 * subsets)
        mean, along = at(slopes, size + 1), at(slopes, 2 * size + 2)
        for k in range(size + 1):
            mean[k] = 0.0
        for a in range(subsets):
            if values[a]:
                chance, slopes[size] = values[a] / total, 0.0
                for k in range(size):
                    i, is_in = indices[k], _has(crossings, size, a, k)
                    along[k] = is_in * node.direction[i]
                    own = is_in * prices[i] / node.diagonal[i]
                    slopes[k] = -2 * (own + along[k] * tilts[a] / masses[a])
                    slopes[size] += is_in
                    tree.hessian[i * node.stride + i] += 2 * is_in * chance / node.diagonal[i]
                for k in range(size + 1):
                    mean[k] += chance * slopes[k]
                _add_square(tree, node, indices, size + 1, chance / temperature, slopes)
                _add_square(tree, node, indices, size, 2 * chance / masses[a], along)
        _add_square(tree, node, indices, size + 1, -1 / temperature, mean)
        for k in range(size + 1):
            tree.gradient[indices[k]] += mean[k]
        indices[size] = after
    return least - temperature * math.log(total)


@kernel
def _has(crossings: Pointer, size: int, subset: int, member: int) -> int:
    """Whether a subset has this member: by its bits, or as in `score_group`."""
    if size <= _LISTED:
        return (subset >> member) & 1
    m = crossings[subset]
    return int((m < crossings[2 * member]) | (m >= crossings[2 * member + 1]))


@kernel
def _add_square(
    tree: PriceTree, node: DenseNode, indices: IntPointer, size: int, scale: float, vector: Pointer
) -> None:
    """Add a multiple of vector × vector' to the Hessian's lower triangle. The indices ascend."""
    for a in range(size):
        if vector[a]:
            row, own = at(tree.hessian, indices[a] * node.stride), scale * vector[a]
            for b in range(a + 1):
                row[indices[b]] += own * vector[b]
