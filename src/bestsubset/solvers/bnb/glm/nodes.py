"""The stack of nodes. A node's free terms are the first so many of `tree.free`."""

from bestsubset.compiling.simd import at, copy_row, kernel
from bestsubset.compiling.structs import as_integers
from bestsubset.solvers.bnb.core.state import (
    FREE,
    HEADER_LENGTH,
    IN,
    Node,
    Tree,
    as_node,
)
from bestsubset.solvers.bnb.glm.rows import Rows
from bestsubset.solvers.bnb.glm.step import (
    DROPPED,
    STEP_LENGTH,
    Step,
    as_step,
    hold_within_limits,
    pin,
)


@kernel
def node_at(tree: Tree, rows: Rows) -> tuple[Node, Step]:
    base = at(tree.arena, tree.offsets[tree.depth])
    node, start = as_node(base), at(base, HEADER_LENGTH + tree.sizes)
    node.lower, step = at(base, HEADER_LENGTH), as_step(start)
    step.point = at(start, STEP_LENGTH)
    step.move = at(step.point, node.stride)
    step.column = as_integers(at(step.move, rows.capacity))
    step.role = at(step.column, rows.capacity)
    step.room = at(step.move, 3 * rows.capacity)
    return node, step


@kernel
def apply_verdicts(tree: Tree, node: Node, rows: Rows, step: Step) -> bool:
    """Whether there were any."""
    before = tree.free_terms
    for t in range(tree.free_terms - 1, -1, -1):
        term = tree.free[t]
        if tree.verdict[term] != FREE:
            remove(tree, node, rows, step, term)
            if tree.verdict[term] != IN:
                drop(tree, node, rows, step, term)
            elif node.size < node.largest:
                choose(tree, node, step, term)
            else:
                node.smallest = node.largest + 1
                break
    return tree.free_terms < before


@kernel
def remove(tree: Tree, node: Node, rows: Rows, step: Step, term: int) -> None:
    """Swap it just past the node's free terms, which leaves those of every ancestor in place."""
    step.free_terms = tree.free_terms = end = tree.free_terms - 1
    last, place = tree.free[end], rows.position[term]
    tree.free[place], rows.position[last] = last, place
    tree.free[end], rows.position[term] = term, end
    node.columns -= tree.width[term]


@kernel
def choose(tree: Tree, node: Node, step: Step, term: int) -> None:
    tree.chosen[node.size] = term
    node.size += 1
    node.smallest = max(node.smallest, node.size)
    node.most_columns -= tree.width[term]
    step.chosen_columns += tree.width[term]
    node.is_relaxed, node.scan_row = False, 0
    if step.is_scan:
        step.is_current, step.is_changed = False, True


@kernel
def drop(tree: Tree, node: Node, rows: Rows, step: Step, term: int) -> None:
    if node.has_diagonal and abs(step.point[tree.first[term]]) > 1e-50:
        node.is_relaxed, node.scan_row = False, 0
    if not step.is_scan:
        step.is_changed = True
        for i in range(step.count if step.is_current else 0):
            if tree.owner[step.column[i]] == term:
                pin(tree, step, i, 0.0, DROPPED)
        if rows.has_limits and step.is_current:
            hold_within_limits(tree, rows, step)


@kernel
def push(tree: Tree, node: Node, rows: Rows, step: Step) -> tuple[Node, Step]:
    """A copy on top of the node. It shares the inverse and the rows until it has its own."""
    source, length = tree.offsets[tree.depth], node.stride + 3 * rows.capacity
    tree.depth += 1
    tree.nodes += 1
    step.is_obstructed = False
    length += HEADER_LENGTH + tree.sizes + STEP_LENGTH
    copy_row(at(tree.arena, tree.offsets[tree.depth]), at(tree.arena, source), length)
    tree.work += length / 4
    return node_at(tree, rows)
