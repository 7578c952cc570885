"""The depth-first search. A node's free terms are the first so many of `tree.free`."""

import math

from bestsubset.compiling.kernels import kernel
from bestsubset.compiling.simd import at, copy_row
from bestsubset.solvers.bnb.core.bounds import apply_scores, close_sizes, open_range, set_cutoffs
from bestsubset.solvers.bnb.core.free_terms import add_chosen_term, remove_free_term
from bestsubset.solvers.bnb.core.node import (
    AGAIN,
    CLOSED,
    DONE,
    DUE,
    FIXED,
    FOUND,
    FREE,
    IN,
    NEEDS_SLOPES,
    NEEDS_TERMS,
    PAUSED,
)
from bestsubset.solvers.bnb.core.rules import has_verdicts, propagate
from bestsubset.solvers.bnb.core.scans import CLEAR, UNFINISHED
from bestsubset.solvers.bnb.sparse.focus import relax
from bestsubset.solvers.bnb.sparse.node import (
    HEADER_LENGTH,
    SparseNode,
    SparseTree,
    as_tree,
    node_at,
)
from bestsubset.solvers.bnb.sparse.relaxation import (
    WorkingSet,
    as_working_set,
    inner_bound,
    list_active,
    outer_excess,
)
from bestsubset.solvers.bnb.sparse.scans import is_scan_due, scan

_WORTH_ADDING = 0.25  # of a node's gap: what the terms without slots may take off its bound
_TRIM = 0.4  # of the range of the cutoffs
_MOST_REQUESTS = 12  # for more terms, by one node


def explore(tree_address: int, work_address: int, focus_address: int, amount: float) -> int:
    """Search until `amount` more work is done, or Python has a model or terms to see to."""
    tree, work = as_tree(tree_address), as_working_set(work_address)
    tree.pause_at = tree.work + amount
    while tree.depth >= 0:
        if tree.work > tree.pause_at:
            return PAUSED
        node = node_at(tree, tree.depth)
        tree.free_terms = work.free_counts[tree.depth]
        step = _examine(tree, node, work, as_working_set(focus_address))
        if step in (FOUND, NEEDS_TERMS, NEEDS_SLOPES, DUE):
            return step
        if step == CLOSED:
            tree.depth -= 1
        elif step == FIXED:
            _apply_verdicts(tree, node, work)
        elif step >= 0:
            _remove(tree, node, work, step)
            _choose(tree, _push(tree, node, work), work, step)
    return DONE


@kernel
def _examine(tree: SparseTree, node: SparseNode, work: WorkingSet, focus: WorkingSet) -> int:
    """Bounds first; if none settles the node, the term to branch on."""
    if node.smallest > node.largest:
        return CLOSED
    tree.work += 200 + 2 * tree.free_terms
    set_cutoffs(tree, node)
    if not close_sizes(tree, node):
        return CLOSED
    terms_left = node.largest - node.size
    if not terms_left:
        tree.free_terms = work.free_counts[tree.depth] = node.columns = 0
    for t in range(tree.free_terms):
        tree.verdict[tree.free[t]] = FREE
    if tree.rules:
        if not propagate(tree, node, terms_left):
            return CLOSED
        if has_verdicts(tree):
            return FIXED
    # A scan for one term is far quicker than the relaxation.
    if (node.is_relaxed or terms_left == 1) and is_scan_due(tree, node, work):
        term = scan(tree, node, work)
        if term == CLEAR:
            node.smallest += 1
            return AGAIN
        if term != UNFINISHED and node.is_relaxed:
            return term
    if not node.is_relaxed:
        return _bound(tree, node, work, focus)
    if not terms_left:
        node.smallest += 1
        tree.found_size = node.size
        return FOUND
    if node.smallest == node.size:  # the chosen terms alone get a node of their own
        _push(tree, node, work).largest = node.size
        node.smallest += 1
        return AGAIN
    # A fresh start has to branch at least once, or it might never get anywhere.
    has_branched = tree.nodes or node.started_at < 0
    if has_branched and tree.work - node.started_at > work.patience[node.columns]:
        return DUE
    return _term_to_branch_on(tree, node, work)


@kernel
def _bound(tree: SparseTree, node: SparseNode, work: WorkingSet, focus: WorkingSet) -> int:
    fewest, most, high, low = open_range(tree, node, 0.0)
    trims = work.trims and most > fewest + 2 and math.inf > high > low
    if trims:  # a multiplier just under the rate at which the cutoffs fall rules out large sizes
        low += _TRIM * (high - low)
    if work.is_solved:
        list_active(tree, node, work)
        bound, work.is_solved = inner_bound(tree, node, work)[0], False
    else:
        bound = relax(tree, node, work, focus, fewest, most, high + node.margin, low + node.margin)
    multiplier = node.sqrt_multiplier**2
    slack = max(low + most * multiplier, high + fewest * multiplier) - bound
    needs_pass = work.outer_stride > 0 and not work.has_outer
    if needs_pass:
        if slack > multiplier and fewest == most and tree.nodes:  # it would exclude no term
            node.is_relaxed = True
            return AGAIN
        if not _has_its_slopes(tree, node, work):
            work.is_solved = True
            return NEEDS_SLOPES
    excess = outer_excess(tree, node, work) if work.outer_stride else 0.0
    sizes = node.largest - node.smallest
    fixed = math.isfinite(bound - excess) and apply_scores(tree, node, bound - excess)
    if not close_sizes(tree, node):
        return CLOSED
    # Far fewer sizes call for another multiplier.
    settled = node.largest - node.smallest >= 0.8 * sizes
    node.is_relaxed = settled and not trims
    work.trims = trims and not settled
    if fixed:
        _apply_verdicts(tree, node, work)
    margin, node.margin = node.margin, 0.0
    # Within a box, a node that cannot be closed gains little from a better bound.
    worth = math.inf if work.boxed and slack > 0 and not work.thorough else _WORTH_ADDING * slack
    if excess > max(worth, 0.0) and node.requests < _MOST_REQUESTS:
        node.is_relaxed = False
        if slack < 0 and not margin and not needs_pass:  # more sweeps may cover the excess
            node.margin = excess
            return AGAIN
        node.requests += 1
        return NEEDS_TERMS
    return AGAIN


@kernel
def _has_its_slopes(tree: SparseTree, node: SparseNode, work: WorkingSet) -> bool:
    """Whether the last pass over the data was at the node's γ, and covered its terms."""
    for i in range(work.slots):
        if node.relaxed[i] != work.anchor[i]:
            return False
    is_same_node = tree.depth == work.anchor_depth and tree.nodes == work.anchor_nodes
    return work.anchor_depth < 0 or is_same_node


@kernel
def _term_to_branch_on(tree: SparseTree, node: SparseNode, work: WorkingSet) -> int:
    """The free member that the relaxation leans on most."""
    best, highest = NEEDS_TERMS, -1.0
    for m in range(work.member_count):
        term = work.members[m]
        if tree.position[term] < tree.free_terms:
            merit = 0.0
            for i in range(work.slot[term], work.slot[term] + tree.width[term]):
                merit += work.curvature[term] * node.relaxed[i] ** 2
            # A term that is wholly in already would change the bound only by going out.
            merit *= 1 - 0.7 * min(
                math.sqrt(work.diagonal[term] * merit) / node.sqrt_multiplier, 1.0
            )
            merit += 1e-9 * min(tree.score[term], 1.0)
            if not merit <= highest:
                best, highest = term, merit
    return best


@kernel
def _apply_verdicts(tree: SparseTree, node: SparseNode, work: WorkingSet) -> None:
    for t in range(tree.free_terms - 1, -1, -1):
        term = tree.free[t]
        if tree.verdict[term] != FREE:
            _remove(tree, node, work, term)
            if tree.verdict[term] == IN:
                if node.size == node.largest:
                    node.smallest = node.largest + 1
                    return
                _choose(tree, node, work, term)


@kernel
def _remove(tree: SparseTree, node: SparseNode, work: WorkingSet, term: int) -> None:
    remove_free_term(tree, node, term)
    work.free_counts[tree.depth] = tree.free_terms
    if work.slot[term] >= 0 and node.relaxed[work.slot[term]]:
        node.is_relaxed = False


@kernel
def _choose(tree: SparseTree, node: SparseNode, work: WorkingSet, term: int) -> None:
    add_chosen_term(tree, node, term)
    if work.independent:
        node.rank += tree.width[term]


@kernel
def _push(tree: SparseTree, node: SparseNode, work: WorkingSet) -> SparseNode:
    """A copy of the node, on top of it."""
    source = at(tree.arena, tree.offsets[tree.depth])
    work.thorough = False
    tree.depth += 1
    tree.nodes += 1
    work.free_counts[tree.depth] = tree.free_terms
    node.requests = 0
    copy_row(at(tree.arena, tree.offsets[tree.depth]), source, HEADER_LENGTH + node.largest + 1)
    child = node_at(tree, tree.depth)
    copy_row(child.relaxed, node.relaxed, work.slots)
    child.started_at, child.scanned_at, child.is_relaxed = tree.work, tree.work, False
    return child
