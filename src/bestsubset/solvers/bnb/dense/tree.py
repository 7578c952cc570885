"""The depth-first search. Every node on the stack is a whole subproblem that is still to do."""

import math

from bestsubset.compiling.kernels import kernel
from bestsubset.compiling.simd import at, copy_row
from bestsubset.solvers.bnb.core.bounds import close_sizes, set_cutoffs
from bestsubset.solvers.bnb.core.node import (
    AGAIN,
    CLOSED,
    DONE,
    FIXED,
    FOUND,
    IN,
    NO_ROOM,
    OUT,
    PAUSED,
    compiled_stride_for,
)
from bestsubset.solvers.bnb.core.rules import has_verdicts, propagate
from bestsubset.solvers.bnb.core.scans import CLEAR, UNFINISHED
from bestsubset.solvers.bnb.dense.bounds import (
    apply_drop_bound,
    apply_perspective_bound,
    fix_by_drop_costs,
)
from bestsubset.solvers.bnb.dense.groups import OBSTACLE
from bestsubset.solvers.bnb.dense.guesses import guess_cutoffs, next_forward_term
from bestsubset.solvers.bnb.dense.node import (
    HEADER_LENGTH,
    DenseNode,
    DenseTree,
    as_node,
    as_tree,
    compiled_node_length,
    first_index,
    lay_out,
    list_free_terms,
)
from bestsubset.solvers.bnb.dense.perspective import contribution
from bestsubset.solvers.bnb.dense.renewal import is_nearly_done, maintain, start_child
from bestsubset.solvers.bnb.dense.scans import scan_columns, scan_terms
from bestsubset.solvers.bnb.dense.sweeps import exclude, include, inherit, move_to_end

_FEW_NEARLY_SPANNED = 8
_WIDE_TERM = 40  # columns


def explore(address: int, work: float) -> int:
    """Search until `work` more is done, or a model is found that Python should look at."""
    tree = as_tree(address)
    lay_out(tree, tree.arena, as_node(tree.arena).stride)
    tree.pause_at = tree.work + work
    while tree.depth >= 0:
        if tree.work > tree.pause_at:
            return PAUSED
        node = as_node(at(tree.arena, tree.offsets[tree.depth]))
        step = _examine(tree, node)
        if step == FOUND:
            return FOUND
        if step == CLOSED:
            tree.depth -= 1
        elif step == FIXED:
            _apply_verdicts(tree, node)
        elif step >= 0 and not _branch(tree, node, step):
            return NO_ROOM
    return DONE


@kernel
def _examine(tree: DenseTree, node: DenseNode) -> int:
    """Cheap tests first; if none settles the node, the term to branch on."""
    if node.smallest > node.largest:
        return CLOSED
    list_free_terms(tree, node)
    tree.work += 100 + 10 * node.columns
    if not _has_open_sizes(tree, node):
        return CLOSED
    work, is_blocked = tree.work, maintain(tree, node)
    if tree.work > work and not _has_open_sizes(tree, node):
        return CLOSED

    if node.smallest == node.size:
        node.smallest += 1
        tree.found_size = node.size
        if node.rss <= tree.cutoff[node.size]:
            needs_fit = propagate(tree, node, 0) and not guess_cutoffs(tree, node)
            return FOUND if needs_fit else AGAIN
        if not close_sizes(tree, node):
            return CLOSED
    terms_left = node.largest - node.size
    if tree.rules:
        if not propagate(tree, node, terms_left):
            return CLOSED
        if has_verdicts(tree):
            return FIXED
    if _is_spent(tree, node) and node.rss <= tree.cutoff[node.smallest]:
        return _earliest_term(tree)
    if node.has_inverse and terms_left > 1 and fix_by_drop_costs(tree, node):
        return FIXED
    if node.has_diagonal and not node.is_relaxed and not is_nearly_done(tree, node):
        fixed = apply_perspective_bound(tree, node)
        if not close_sizes(tree, node):
            return CLOSED
        if fixed:
            return FIXED

    fewest = node.smallest - node.size
    needed = node.rss - tree.cutoff[node.smallest]
    if tree.has_blocks and terms_left > 1:
        widest = _widest_term(tree)
        if tree.width[widest] >= max(_WIDE_TERM, node.columns // 4):  # it slows every step
            return widest
    if needed == -math.inf and tree.most_guesses:
        return next_forward_term(tree, node)
    if fewest == 1:
        term = scan_terms(tree, node, needed)
    elif fewest <= 3 and node.columns == tree.free_terms:
        term = scan_columns(tree, node, needed)
    else:
        return _choose_term(tree, node, is_blocked)
    node.smallest += term == CLEAR
    return AGAIN if term in (CLEAR, UNFINISHED) else term


@kernel
def _has_open_sizes(tree: DenseTree, node: DenseNode) -> bool:
    set_cutoffs(tree, node)
    if node.has_inverse:
        apply_drop_bound(tree, node)
    return close_sizes(tree, node)


@kernel
def _is_spent(tree: DenseTree, node: DenseNode) -> bool:
    """Whether no free term can lower the RSS. The earliest terms then win every tie."""
    if node.rss_floor < 0:  # the fit is exact
        return True
    for i in range(node.columns):  # noqa: SIM110  (kernels take no generators)
        if node.floor[i] >= 0:
            return False
    return True


@kernel
def _earliest_term(tree: DenseTree) -> int:
    earliest = tree.free[0]
    for t in range(tree.free_terms):
        earliest = min(earliest, tree.free[t])
    return earliest


@kernel
def _widest_term(tree: DenseTree) -> int:
    widest = tree.free[0]
    for t in range(tree.free_terms):
        widest = tree.free[t] if tree.width[tree.free[t]] > tree.width[widest] else widest
    return widest


@kernel
def _choose_term(tree: DenseTree, node: DenseNode, is_blocked: bool) -> int:
    """The term that matters most, of those that are an obstacle to D if they are to go first."""
    best, highest, close = tree.free[0], -1.0, 0
    if node.has_inverse and not node.has_diagonal:
        for i in range(node.columns):
            close += _is_nearly_spanned(node, i)
    for t in range(tree.free_terms):
        term = tree.free[t]
        i = first_index(tree, term)
        merit = 0.2 * node.gain[i]
        if node.has_inverse:
            merit += 0.55 * node.cost[i]
        if node.has_diagonal and node.is_relaxed:
            merit += 0.3 * contribution(tree, node, term, node.gram, node.stride + 1)
            if node.group[i] > 0:
                merit += 0.7 * max(tree.score[term], 0.0)
        if is_blocked:
            for column in range(tree.first[term], tree.first[term] + tree.width[term]):
                if node.group[tree.index[column]] == OBSTACLE:
                    merit += 10.0
                    break
        if 0 < close <= _FEW_NEARLY_SPANNED and _is_nearly_spanned(node, i):
            merit += 5.0
        if merit > highest:
            best, highest = term, merit
    return best


@kernel
def _is_nearly_spanned(node: DenseNode, i: int) -> bool:
    """Whether the others leave so little of a column that no D can be proved while it is free."""
    return 10 * node.inverse[i * node.stride + i] * node.floor[i] > 1


@kernel
def _apply_verdicts(tree: DenseTree, node: DenseNode) -> None:
    keep = node.columns
    for t in range(tree.free_terms):
        if tree.verdict[tree.free[t]] == OUT:
            keep = move_to_end(tree, node, tree.free[t], keep)
    if keep < node.columns:
        exclude(tree, node, keep)
    for t in range(tree.free_terms):
        if tree.verdict[tree.free[t]] == IN:
            if node.size == node.largest:
                node.smallest = node.largest + 1
                return
            keep = move_to_end(tree, node, tree.free[t], keep)
            tree.chosen[node.size] = tree.free[t]
            node.size += 1
    if keep < node.columns:
        node.smallest = max(node.smallest, node.size)
        include(tree, node, node, keep)


@kernel
def _branch(tree: DenseTree, node: DenseNode, term: int) -> bool:
    """Push the node with the term in, and leave it out of this one; False if the arena is full."""
    depth = tree.depth
    keep = move_to_end(tree, node, term, node.columns)
    tree.nodes += 1
    stride = compiled_stride_for(keep)
    offset = tree.offsets[depth] + compiled_node_length(tree.sizes, node.stride)
    if offset + compiled_node_length(tree.sizes, stride) > tree.arena_length:
        return False
    tree.depth += 1
    tree.offsets[tree.depth] = offset
    base = at(tree.arena, offset)
    copy_row(base, at(tree.arena, tree.offsets[depth]), HEADER_LENGTH + node.largest + 1)
    lay_out(tree, base, stride)
    child = as_node(base)
    tree.chosen[node.size] = term
    child.size += 1
    start_child(tree, node, child)
    inherit(node, child, keep)
    include(tree, node, child, keep)
    exclude(tree, node, keep)
    return True
