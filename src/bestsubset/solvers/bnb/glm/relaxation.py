"""The perspective relaxation within a box, for nodes of many columns.

With a ridge or finite limits, any means q in range give a bound, once the intercept's residual is
0: g(q), less the scores of a model's terms (see duality.py). With a multiplier P, r more
terms score at most rP + Σ max(score − P, 0). Coordinate descent on the terms in use finds good q.
"""

import math

from bestsubset.compiling.kernels import kernel
from bestsubset.compiling.simd import at, clear_row, dot, subtract_row
from bestsubset.compiling.structs import as_floats
from bestsubset.solvers.bnb.core.node import Tree
from bestsubset.solvers.bnb.glm.duality import score
from bestsubset.solvers.bnb.glm.node import GlmNode
from bestsubset.solvers.bnb.glm.rows import (
    ROOM,
    Rows,
    combine,
    correlate,
    dual_value,
    linearise,
    multiply,
    shift_dual,
)
from bestsubset.solvers.bnb.glm.step import Step

_JUST_ADMITTED = 1e-100  # the coefficient that marks a term for the next round
_LINEARISATIONS, _SWEEPS = 6, 6
_SOLVED, _SWEPT = 0.1, 0.01  # of the multiplier: a gain too small to go on with either
_BATCH = 20
_LEAST_MULTIPLIER = 1e-14


@kernel
def list_active(tree: Tree, node: GlmNode, rows: Rows, step: Step) -> int:
    """The chosen terms, then the free ones that have a coefficient."""
    for s in range(node.size):
        rows.active[s] = tree.chosen[s]
    count = node.size
    for t in range(tree.free_terms):
        rows.active[count] = tree.free[t]
        count += step.point[tree.first[tree.free[t]]] != 0
    return count


@kernel
def _list_columns(tree: Tree, rows: Rows, terms: int) -> int:
    count = 0
    for a in range(terms):
        first = tree.first[rows.active[a]]
        for column in range(first, first + tree.width[rows.active[a]]):
            rows.wanted[count], rows.listed[count] = column, rows.address[column]
            count += 1
    return count


@kernel
def _linearise_at_point(tree: Tree, rows: Rows, step: Step, count: int) -> None:
    """Linearise at the point, after shrinking it if it fits worse than no term at all."""
    if rows.intercept >= 0:
        rows.wanted[count], rows.listed[count] = rows.intercept, rows.address[rows.intercept]
        count += 1
    clear_row(rows.floors, rows.count)
    for _ in range(60):
        for i in range(count):
            rows.moves[i] = step.point[rows.wanted[i]]
        combine(rows, rows.predictor, rows.moves, count)
        step.deviance, step.curvature = linearise(rows, step.residuals, step.weights)
        tree.work += rows.count * (count + 60) / 8
        if step.deviance <= 1.001 * rows.null_deviance:
            return
        for i in range(count):
            step.point[rows.wanted[i]] /= 2


@kernel
def _sweep(
    tree: Tree, node: GlmNode, rows: Rows, step: Step, terms: int
) -> tuple[float, float, float]:
    """Each term goes to its best coefficients in the quadratic model, given the others.

    Returns the number of terms that they use, how fast that falls with ln P, and the gain.
    """
    multiplier, gradients, length = node.sqrt_multiplier**2, rows.slopes, rows.count
    used, sensitivity, gain = 0.0, 0.25, 0.0
    for a in range(terms):
        first, width = tree.first[rows.active[a]], tree.width[rows.active[a]]
        curvature, ridge, square = rows.curvatures[a], rows.ridge[first], 0.0
        for k in range(width):
            gradients[k] = dot(as_floats(rows.address[first + k]), step.residuals, length)
            gradients[k] += curvature * step.point[first + k]
            square += gradients[k] ** 2
        gradient = math.sqrt(square)
        limit = rows.highest[first] if gradients[0] > 0 else -rows.lowest[first]
        new = min(gradient / (curvature + ridge), limit)
        if a >= node.size and new:
            huber_threshold = min(
                math.sqrt(multiplier / ridge), limit
            )  # the length at which it counts as a whole term
            slope = (ridge * huber_threshold + multiplier / huber_threshold) / 2
            new = max(min((gradient - slope) / curvature, max(huber_threshold, new)), 0.0)
            used += min(new / huber_threshold, 1.0)
            if 0 < new < huber_threshold:
                softness = min(slope / (huber_threshold * curvature), 8.0)
                sensitivity += (
                    softness if huber_threshold == limit else (new / huber_threshold + softness) / 2
                )
        for k in range(width):
            change = (new / gradient * gradients[k] if new else 0.0) - step.point[first + k]
            gain += _move(rows, step, first + k, change) * curvature
        tree.work += width * length / 3
    if rows.intercept >= 0 and step.curvature:
        slope = dot(as_floats(rows.address[rows.intercept]), step.residuals, length)
        gain += _move(rows, step, rows.intercept, slope / step.curvature) * step.curvature
    return used, sensitivity, gain


@kernel
def _move(rows: Rows, step: Step, column: int, change: float) -> float:
    if change:
        step.point[column] += change
        multiply(rows.dual, as_floats(rows.address[column]), step.weights, rows.count)
        subtract_row(step.residuals, step.residuals, change, rows.dual, rows.count)
    return change * change


@kernel
def descend(
    tree: Tree, node: GlmNode, rows: Rows, step: Step, fewest: int, most: int, natural: float
) -> None:
    """Improve the point and the multiplier, for `fewest` to `most` more terms.

    Between those, the best multiplier is the `natural` one, the rate at which the cutoffs fall.
    """
    terms = list_active(tree, node, rows, step)
    step.residuals = at(step.room, rows.capacity * rows.capacity)
    step.weights = at(step.residuals, rows.count)
    for _ in range(_LINEARISATIONS):
        _linearise_at_point(tree, rows, step, _list_columns(tree, rows, terms))
        for a in range(terms):
            first, rows.curvatures[a] = tree.first[rows.active[a]], 1e-100
            for column in range(first, first + tree.width[rows.active[a]]):
                values = as_floats(rows.address[column])
                multiply(rows.dual, values, step.weights, rows.count)
                rows.curvatures[a] += dot(rows.dual, values, rows.count)
        moved = 0.0
        for _ in range(_SWEEPS):
            used, sensitivity, gain = _sweep(tree, node, rows, step, terms)
            multiplier = node.sqrt_multiplier**2
            wanted = math.log(max(natural / multiplier, 1e-9))
            wanted = min(max(wanted, (used - most) / sensitivity), (used - fewest) / sensitivity)
            change = min(max(0.8 * wanted, -0.7), 0.7)
            node.sqrt_multiplier = math.sqrt(max(multiplier * math.exp(change), _LEAST_MULTIPLIER))
            gain += multiplier * sensitivity * change * change
            moved += gain
            if gain < _SWEPT * multiplier:
                break
        if moved < _SOLVED * node.sqrt_multiplier**2:
            break


@kernel
def relaxed_bound(tree: Tree, node: GlmNode, rows: Rows, step: Step) -> float:
    """g(q) less the chosen terms' scores, at the point's means. Fills the free terms' scores."""
    _linearise_at_point(
        tree, rows, step, _list_columns(tree, rows, list_active(tree, node, rows, step))
    )
    source, misfit, ones = step.residuals, math.inf, rows.address[max(rows.intercept, 0)]
    rows.listed[0], rounding = ones, rows.precision * rows.spread
    for _ in range(6):
        slope = dot(as_floats(ones), source, rows.count) if rows.intercept >= 0 else 0.0
        rows.moves[0] = slope / step.curvature if slope else 0.0
        combine(rows, rows.predictor, rows.moves, 1)
        clipped, source = shift_dual(rows, source, step.weights), rows.dual
        if not clipped:
            misfit = 2 * rounding
            break
    for t in range(tree.free_terms):
        rows.active[node.size + t] = tree.free[t]
    terms = node.size + tree.free_terms
    count = _list_columns(tree, rows, terms)
    correlate(rows, rows.slopes, rows.dual, count)
    tree.work += count * (rows.count / 4 + 20)
    error, index = 3 * rounding * math.sqrt(step.curvature) * rows.longest, 0
    bound = dual_value(rows) - 2 * misfit * rows.reach
    for a in range(terms):
        term, own = rows.active[a], 0.0
        for column in range(tree.first[term], tree.first[term] + tree.width[term]):
            own += score(rows, column, rows.slopes[index] - error, rows.slopes[index] + error)
            index += 1
        tree.score[term] = own
        bound -= own if a < node.size else 0.0
    return bound if misfit <= ROOM * math.sqrt(rows.light) else -math.inf


@kernel
def ranked_score(tree: Tree, step: Step, rank: int, idle_only: bool) -> float:
    """Just under the `rank`th highest score of the free terms, or of those not in use."""
    low = high = 0.0
    for t in range(tree.free_terms):
        high = max(high, tree.score[tree.free[t]])
    for _ in range(30):
        middle, count = (low + high) / 2, 0
        for t in range(tree.free_terms):
            term = tree.free[t]
            count += tree.score[term] > middle and not (idle_only and step.point[tree.first[term]])
        low, high = (middle, high) if count >= rank else (low, middle)
        if count == rank:
            break
    tree.work += 40 * tree.free_terms
    return low


@kernel
def admit(tree: Tree, node: GlmNode, step: Step, in_use: int) -> tuple[float, float]:
    """Mark the best of the idle terms that score above the multiplier.

    Returns what the free terms take off the bound, and how much of that is due to idle ones.
    """
    multiplier, excess, idle = node.sqrt_multiplier**2, 0.0, 0.0
    least = max(multiplier, ranked_score(tree, step, _BATCH + in_use // 2, True))
    for t in range(tree.free_terms):
        own, first = tree.score[tree.free[t]], tree.first[tree.free[t]]
        excess += max(own - multiplier, 0.0)
        if not step.point[first]:
            idle += max(own - multiplier, 0.0)
            step.point[first] = _JUST_ADMITTED if own > least else 0.0
    return excess, idle
