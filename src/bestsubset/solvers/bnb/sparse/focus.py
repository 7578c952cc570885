"""Relaxations in a large working set, solved on a copy of the few terms that matter to the node.

Every step of coordinate descent updates a whole row of cross-products, so short rows pay.
"""

from bestsubset.compiling.kernels import kernel
from bestsubset.compiling.simd import at, clear_row
from bestsubset.solvers.bnb.core.bounds import weight
from bestsubset.solvers.bnb.core.node import compiled_stride_for
from bestsubset.solvers.bnb.sparse.node import SparseNode, SparseTree
from bestsubset.solvers.bnb.sparse.relaxation import (
    WorkingSet,
    inner_bound,
    list_active,
    relax_members,
)

FOCUS_SLOTS = 600
_NEAR = 0.8  # of the multiplier: a term that scores this much may soon be in use
_TRIES = 4


@kernel
def relax(
    tree: SparseTree,
    node: SparseNode,
    work: WorkingSet,
    focus: WorkingSet,
    fewest: int,
    most: int,
    high: float,
    low: float,
) -> float:
    """As `relax_members`. The bound always comes from the whole working set."""
    point, bound, shortfall = node.relaxed, 0.0, 0.0
    for attempt in range(_TRIES + 1):
        list_active(tree, node, work)
        bound = inner_bound(tree, node, work)[0]
        multiplier = node.sqrt_multiplier**2
        slack = max(low + most * multiplier, high + fewest * multiplier) - bound
        settled = attempt and shortfall > 0 and slack < 1.3 * shortfall
        if slack < 0 or settled or attempt == _TRIES:
            break
        chosen = focus if _gather(tree, node, work, focus) else work
        node.relaxed = focus.point if chosen.is_focus else point
        reached = relax_members(tree, node, chosen, fewest, most, high, low)
        node.relaxed = point
        if not chosen.is_focus:
            return reached
        multiplier = node.sqrt_multiplier**2
        shortfall = max(low + most * multiplier, high + fewest * multiplier) - reached
        for i in range(focus.slots):
            point[focus.origin[i]] = focus.point[i]
    return bound


@kernel
def _gather(tree: SparseTree, node: SparseNode, work: WorkingSet, focus: WorkingSet) -> bool:
    """Copy the terms in use, and those near it; False if they are too many for that to pay."""
    count, terms, near = 0, 0, _NEAR * node.sqrt_multiplier**2
    for a in range(work.active_count):
        term = work.active[a]
        first, width = work.slot[term], tree.width[term]
        used = a < work.chosen_count or tree.score[term] > near * weight(tree, term)
        for i in range(first, first + width):
            used |= node.relaxed[i] != 0
        if used:
            if count + width > min(FOCUS_SLOTS, 0.4 * work.slots):
                return False
            focus.members[terms], focus.slot[term] = term, count
            terms += 1
            for i in range(first, first + width):
                focus.origin[count], focus.point[count] = i, node.relaxed[i]
                focus.cross[count] = work.cross[i]
                count += 1
    for s in range(node.size):
        if work.slot[tree.chosen[s]] < 0:
            focus.slot[tree.chosen[s]] = -1
    focus.slots, focus.member_count, focus.stride = count, terms, compiled_stride_for(count)
    focus.thorough, focus.target_active_size = work.thorough, work.target_active_size
    for a in range(count):
        source, target = (
            at(work.inner, focus.origin[a] * work.stride),
            at(focus.inner, a * focus.stride),
        )
        clear_row(at(target, focus.stride - 8), 1)
        for b in range(count):
            target[b] = source[focus.origin[b]]
    tree.work += 2 * count * count
    return True
