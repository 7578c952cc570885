"""The perspective relaxation within a box, solved on a working set of terms.

Write A = G + ridge = Q + D, with Q positive semidefinite and D one number d for each term. For any
γ, with u = c − Qγ, a model's objective is at least y'y − γ'Qγ less the scores of its terms:

    score = the largest 2u·b − d|b|² over the coefficients b that the box allows.

Either a positive d or a finite box keeps that finite. At a multiplier P for each term, r more terms
score at most rP + Σ max(score − P, 0). Neither γ nor P has to be optimal.
"""

import math

from bestsubset.compiling.kernels import kernel
from bestsubset.compiling.simd import LANES, at, clear_row, copy_row, padded, subtract_row
from bestsubset.compiling.structs import IntPointer, Pointer, Struct, reinterpret
from bestsubset.solvers.bnb.core.bounds import boxed_score, weight
from bestsubset.solvers.bnb.core.cholesky import factor_panel
from bestsubset.solvers.bnb.sparse.node import SparseNode, SparseTree

LARGEST_SYSTEM = 400  # columns in a step of Newton's method
_NEWTON_STEPS = 6
_SWEEPS_PER_NEWTON = 1.5  # in work
_OVERSHOOT = 0.25  # of a step: over-relaxation, which speeds sweeps over correlated columns
_OVERSIZE = 0.2  # a logarithm
_LEAST_MULTIPLIER = 1e-14
_LONGEST_SOLVE = 2e8  # units of work, which the clock and Ctrl-C have to wait for


class WorkingSet:
    """The terms whose cross-products are at hand. A term's columns take consecutive slots."""

    total: float  # y'y
    projected: int  # the first chosen terms, which are taken out of y and of every column
    independent: bool  # every column adds to a model's rank
    boxed: bool  # there is no D, so only the box limits the scores
    target_active_size: (
        float  # if so, the multiplier is kept high enough to leave about this many columns in use
    )
    thorough: bool  # solve the next relaxation fully, whether or not it can close its node
    trims: bool  # aim it at the largest sizes
    patience: Pointer  # by a node's columns: the work after which it is better started afresh
    # By term.
    slot: IntPointer  # its first, or −1
    diagonal: Pointer  # d
    curvature: Pointer  # at least the largest eigenvalue of its part of A
    lowest: Pointer
    highest: Pointer  # for a term of several columns, the limit on their length
    # By column.
    products: Pointer  # c; or, without `outer`, c − Aγ at the `anchor`
    slopes: Pointer  # u
    outer: Pointer  # for each slot, a row of A
    has_outer: bool
    outer_stride: int  # 0 if every term has slots
    outer_error: float  # of an entry
    # By slot.
    slots: int
    stride: int
    members: IntPointer  # the terms that have slots
    member_count: int
    cross: Pointer  # c
    residual: Pointer  # c − Aγ
    inner: Pointer  # A
    anchor: Pointer
    # Slopes that were found for one node's terms alone: its depth, or −1, and the nodes so far.
    anchor_depth: int
    anchor_nodes: int
    is_solved: bool  # γ is as good as it will get, and has been waiting for `products`
    is_focus: bool  # it is a part of another working set; see focus.py
    origin: IntPointer  # if so, the other one's slots
    point: Pointer  # and γ
    # See scans.py.
    may_scan: bool
    scan_share: float  # of a scan's cost: the work on a node before one, while scans succeed
    scan_patience: Pointer  # by terms to choose: that work, for each entry of A
    chosen_rows: Pointer
    scanned: Pointer  # room for another A
    # About the node in hand.
    active: IntPointer  # its members: first the chosen, then the free
    chosen_count: int
    active_count: int
    used: float  # Σz, the number of terms that γ uses
    sensitivity: float  # how fast that falls with ln P
    primal: float  # the relaxation's objective at γ
    length: float  # Σ|γ|
    free_counts: IntPointer  # by depth
    system: Pointer
    unknowns: IntPointer


WORKING_SET = Struct(WorkingSet)
as_working_set = reinterpret(WORKING_SET)


@kernel
def score(work: WorkingSet, term: int, low: float, high: float) -> float:
    """The highest score for any slope between `low` and `high`."""
    return boxed_score(work.diagonal[term], work.lowest[term], work.highest[term], low, high)


@kernel
def _huber_penalty(
    work: WorkingSet, term: int, side: float, multiplier: float
) -> tuple[float, float, float]:
    """The length at which z reaches 1, half of the penalty's slope up to there, and the limit."""
    d = work.diagonal[term]
    limit = work.highest[term] if side > 0 else -work.lowest[term]
    huber_threshold = min(math.sqrt(multiplier / d), limit)
    return huber_threshold, 0.5 * (d * huber_threshold + multiplier / huber_threshold), limit


@kernel
def _signed_length(vector: Pointer, width: int) -> float:
    """The length of a block, or the entry itself for a single column."""
    if width == 1:
        return vector[0]
    square = 0.0
    for k in range(width):
        square += vector[k] * vector[k]
    return math.sqrt(square)


@kernel
def list_active(tree: SparseTree, node: SparseNode, work: WorkingSet) -> None:
    """List the node's members, clear γ for terms that are out, and recompute the residual."""
    count, point, kept = 0, node.relaxed, tree.scratch
    for s in range(work.projected, node.size):
        work.active[count] = tree.chosen[s]
        count += work.slot[tree.chosen[s]] >= 0
    work.chosen_count = count
    for m in range(work.member_count):
        work.active[count] = work.members[m]
        count += tree.position[work.members[m]] < tree.free_terms
    work.active_count = count
    copy_row(kept, point, work.slots)
    clear_row(point, work.slots)
    copy_row(work.residual, work.cross, work.slots)
    for a in range(count):
        first = work.slot[work.active[a]]
        for i in range(first, first + tree.width[work.active[a]]):
            _move(tree, work, point, i, kept[i])


@kernel
def _move(tree: SparseTree, work: WorkingSet, point: Pointer, i: int, new: float) -> None:
    if new != point[i]:
        row = at(work.inner, i * work.stride)
        subtract_row(work.residual, work.residual, new - point[i], row, work.slots)
        point[i] = new
        tree.work += 30 + work.slots / 5


@kernel
def _sweep(tree: SparseTree, node: SparseNode, work: WorkingSet) -> None:
    """Each term in turn goes to its best coefficients, given the others."""
    point, gradients, multiplier = node.relaxed, tree.scratch, node.sqrt_multiplier**2
    for a in range(work.active_count):
        term = work.active[a]
        first, width, curvature = work.slot[term], tree.width[term], work.curvature[term]
        for k in range(width):
            gradients[k] = work.residual[first + k] + curvature * point[first + k]
        gradient, own_multiplier = _signed_length(gradients, width), multiplier * weight(tree, term)
        new = min(max(gradient / curvature, work.lowest[term]), work.highest[term])
        if a >= work.chosen_count:
            if score(work, term, gradient, gradient) <= own_multiplier:
                new = 0.0
            else:
                huber_threshold, slope, _ = _huber_penalty(work, term, gradient, own_multiplier)
                shrunk = (abs(gradient) - slope) / max(curvature - work.diagonal[term], 1e-300)
                new = math.copysign(max(min(shrunk, max(huber_threshold, abs(new))), 0.0), gradient)
                if width == 1 and new * point[first] > 0 and abs(new) < huber_threshold:
                    ahead = new + _OVERSHOOT * (new - point[first])
                    new = ahead if ahead * new > 0 and abs(ahead) < huber_threshold else new
        for k in range(width):
            own = new if width == 1 or not new else new / gradient * gradients[k]
            _move(tree, work, point, first + k, own)
    tree.work += 12 * work.active_count


@kernel
def _newton_step(tree: SparseTree, node: SparseNode, work: WorkingSet) -> bool:
    """Towards the optimum of the terms in use, as far as the first kink; whether one stopped it.

    Between correlated columns, sweeps alone would take thousands of turns.
    """
    point, multiplier, stride, count = (
        node.relaxed,
        node.sqrt_multiplier**2,
        LARGEST_SYSTEM + LANES,
        0,
    )
    slopes, bends, floors = tree.scratch, at(tree.scratch, stride), at(tree.scratch, 2 * stride)
    lows, highs = at(tree.scratch, 3 * stride), at(tree.scratch, 4 * stride)
    for a in range(work.active_count):
        term = work.active[a]
        first, width = work.slot[term], tree.width[term]
        now = _signed_length(at(point, first), width)
        low, high, push, bend = work.lowest[term], work.highest[term], 0.0, 0.0
        if not low < now < high or (a >= work.chosen_count and not now):
            continue
        if count + width > LARGEST_SYSTEM:
            return False
        if a >= work.chosen_count:
            huber_threshold, slope, limit = _huber_penalty(
                work, term, now, multiplier * weight(tree, term)
            )
            low, high = (
                (0.0, huber_threshold) if abs(now) < huber_threshold else (huber_threshold, limit)
            )
            low, high = (low, high) if now > 0 else (-high, -low)
            if abs(now) < huber_threshold:
                push = slope / abs(now) - work.diagonal[term]
                bend = -work.diagonal[term] if width == 1 else push
        for i in range(first, first + width):
            work.unknowns[count], bends[count], floors[count] = i, bend, 1e-12
            slopes[count] = work.residual[i] - push * point[i]
            lows[count], highs[count] = (low, high) if width == 1 else (-math.inf, math.inf)
            count += 1
    step = padded(count)
    for a in range(count):
        source, target = at(work.inner, work.unknowns[a] * work.stride), at(work.system, a * step)
        clear_row(at(target, a & -LANES), 1)
        for b in range(a + 1):
            target[b] = source[work.unknowns[b]]
        target[a] += bends[a]
    factor_panel(tree.panel, work.system, step, slopes, floors, 0, count)
    share, blocked = 1.0, -1
    for a in range(count):
        row = at(tree.panel, (count - 1 - a) * (step + LANES))
        change = row[step]
        for b in range(a):
            change -= row[b] * slopes[b]
        slopes[a] = change = change / row[a] if row[a] else 0.0
        room = (highs[a] if change > 0 else lows[a]) - point[work.unknowns[a]]
        if change and room / change < share:
            share, blocked = room / change, a
    for a in range(count):
        new = point[work.unknowns[a]] + share * slopes[a]
        if a == blocked:
            new = highs[a] if slopes[a] > 0 else lows[a]
        _move(tree, work, point, work.unknowns[a], new)
    tree.work += _newton_work(count)
    return blocked >= 0


@kernel
def _newton_work(count: int) -> float:
    return count * (100 + count * (6 + count / 20))


@kernel
def inner_bound(tree: SparseTree, node: SparseNode, work: WorkingSet) -> tuple[float, int]:
    """The bound for r = 0 were there no other terms, and the number of columns in use.

    Fills the members' scores, and what `work` says about γ.
    """
    point, slopes, multiplier = node.relaxed, tree.scratch, node.sqrt_multiplier**2
    work.length, count = 0.0, 0
    for i in range(work.slots):
        work.length += abs(point[i])
        count += point[i] != 0
    error = tree.precision * (1 + work.length)
    bound = work.total - error * (1 + work.length)
    work.used, work.sensitivity, work.primal = 0.0, 0.25, work.total
    for a in range(work.active_count):
        term = work.active[a]
        first, width, d = work.slot[term], tree.width[term], work.diagonal[term]
        for k in range(width):
            i = first + k
            slopes[k] = work.residual[i] + d * point[i]
            bound -= point[i] * (work.cross[i] - slopes[k])
            work.primal -= point[i] * (work.cross[i] + work.residual[i])
        slope, own = _signed_length(slopes, width), weight(tree, term)
        tree.score[term] = score(work, term, slope - error, slope + error)
        bound -= (
            tree.score[term]
            if a < work.chosen_count
            else max(tree.score[term] - own * multiplier, 0.0)
        )
        now = _signed_length(at(point, first), width)
        if now and a >= work.chosen_count:
            huber_threshold, half_slope, limit = _huber_penalty(work, term, now, own * multiplier)
            share = min(abs(now) / huber_threshold, 1.0)
            work.used += own * share
            work.primal += d * now * now * (1 / share - 1)
            if share < 1:
                softness = min(
                    half_slope / (huber_threshold * max(work.curvature[term] - d, 1e-300)), 8.0
                )
                work.sensitivity += own * (
                    softness if huber_threshold == limit else (share + softness) / 2
                )
    tree.work += 30 * work.active_count + 40 * count
    return bound, count


@kernel
def relax_members(
    tree: SparseTree,
    node: SparseNode,
    work: WorkingSet,
    fewest: int,
    most: int,
    high: float,
    low: float,
) -> float:
    """Improve γ and P, and return the members' bound for r = 0.

    r runs from `fewest`, whose cutoff is `high`, to `most`, whose cutoff is `low`. It stops once
    the bound passes those, or cannot get much nearer to them.
    """
    list_active(tree, node, work)
    # Over several sizes, the best multiplier is the rate at which their cutoffs fall.
    natural = (high - low) / max(most - fewest, 1) if math.inf > high > low else 0.0
    started = polished = tree.work
    bound, change, count = 0.0, 0.0, 0
    for i in range(work.slots):
        count += node.relaxed[i] != 0
    for _ in range(tree.rounds * (20 if work.thorough else 1)):
        node.sqrt_multiplier = max(
            node.sqrt_multiplier * math.exp(change / 2), math.sqrt(_LEAST_MULTIPLIER)
        )
        _sweep(tree, node, work)
        if tree.work - polished > _SWEEPS_PER_NEWTON * _newton_work(count):
            for _ in range(_NEWTON_STEPS):
                if not _newton_step(tree, node, work):
                    break
            polished = tree.work
        _sweep(tree, node, work)
        bound, count = inner_bound(tree, node, work)
        multiplier = node.sqrt_multiplier**2
        slack = max(low + most * multiplier, high + fewest * multiplier) - bound
        if not slack >= 0 or tree.work > started + _LONGEST_SOLVE:
            break
        used, oversize = work.used, -math.inf
        wanted = max(math.log(max(natural / multiplier, 1e-9)), (used - most) / work.sensitivity)
        wanted = min(wanted, (used - fewest) / work.sensitivity)
        if work.boxed and not work.thorough:
            # A box's best multiplier draws in so many columns that branching is cheaper.
            oversize = math.log(max(count, 1) / work.target_active_size)
            if oversize > _OVERSIZE:
                change = 0.15
                continue
            if oversize > -_OVERSIZE or (used <= most and work.primal <= low):
                wanted = max(wanted, 0.0)
            wanted = max(wanted, 0.4 * oversize) if wanted < 0 else wanted
        change = min(max(0.8 * wanted, -0.7), 0.7)
        # What more sweeps could add to the bound, and roughly what a better multiplier would.
        by_sweeps = work.primal + multiplier * used - bound
        by_multiplier = multiplier * abs(
            ((most if multiplier > natural else fewest) - used) * change
        )
        if by_sweeps + by_multiplier <= tree.progress * slack * (0.1 if work.thorough else 1.0):
            break
        if by_sweeps > 4 * by_multiplier:
            change = 0.0
    return bound


@kernel
def outer_excess(tree: SparseTree, node: SparseNode, work: WorkingSet) -> float:
    """What the terms without slots take off the bound. Fills their scores."""
    count, slopes, multiplier = work.outer_stride, work.slopes, node.sqrt_multiplier**2
    copy_row(slopes, work.products, count)
    if work.has_outer:
        for i in range(work.slots):
            if node.relaxed[i]:
                subtract_row(slopes, slopes, node.relaxed[i], at(work.outer, i * count), count)
                tree.work += count / 3
    error, excess = (tree.precision + work.outer_error) * (1 + work.length), 0.0
    for t in range(-(node.size - work.projected), tree.free_terms):
        term = tree.free[t] if t >= 0 else tree.chosen[node.size + t]
        if work.slot[term] < 0:
            width = tree.width[term]
            slope = _signed_length(at(slopes, tree.first[term]), width)
            tree.score[term] = own = score(work, term, slope - width * error, slope + width * error)
            excess += own if t < 0 else max(own - multiplier * weight(tree, term), 0.0)
    tree.work += 8 * tree.free_terms
    return excess
