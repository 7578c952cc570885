"""This engine's node, and the moves on it. In the arena, a `Step` follows each node's bounds."""

from bestsubset.compiling.kernels import kernel
from bestsubset.compiling.simd import at, copy_row
from bestsubset.compiling.structs import Struct, as_integers, reinterpret
from bestsubset.solvers.bnb.core.free_terms import add_chosen_term, remove_free_term
from bestsubset.solvers.bnb.core.node import FREE, IN, Node, Tree
from bestsubset.solvers.bnb.glm.rows import Rows
from bestsubset.solvers.bnb.glm.step import (
    DROPPED,
    STEP_LENGTH,
    Step,
    as_step,
    hold_within_limits,
    pin,
)


class GlmNode(Node):
    stride: int  # of the step's point
    uses_relaxation: bool  # the bound from a ridge or from limits is still worth its cost
    rounds: int  # of that relaxation, on the present terms


NODE, TREE = Struct(GlmNode), Struct(Tree)
as_node, as_tree = reinterpret(NODE), reinterpret(TREE)
HEADER_LENGTH = NODE.length


def step_length(stride: int, capacity: int) -> int:
    """The doubles in a step's fields and vectors, which a child copies."""
    return STEP_LENGTH + stride + 3 * capacity


_step_length = kernel(step_length)


@kernel
def node_at(tree: Tree, rows: Rows) -> tuple[GlmNode, Step]:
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
def apply_verdicts(tree: Tree, node: GlmNode, rows: Rows, step: Step) -> bool:
    """Include and exclude the terms that have verdicts; whether there were any."""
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
def remove(tree: Tree, node: GlmNode, rows: Rows, step: Step, term: int) -> None:
    remove_free_term(tree, node, term)
    step.free_terms = tree.free_terms


@kernel
def choose(tree: Tree, node: GlmNode, step: Step, term: int) -> None:
    add_chosen_term(tree, node, term)
    step.chosen_columns += tree.width[term]
    node.rounds = 0
    if step.is_scan:
        step.is_current, step.is_changed = False, True


@kernel
def drop(tree: Tree, node: GlmNode, rows: Rows, step: Step, term: int) -> None:
    if node.uses_relaxation and abs(step.point[tree.first[term]]) > 1e-50:
        node.is_relaxed, node.rounds = False, 0
    if not step.is_scan:
        step.is_changed = True
        if step.is_current:
            for i in range(step.count):
                if tree.owner[step.column[i]] == term:
                    pin(tree, step, i, 0.0, DROPPED)
        if rows.has_limits and step.is_current:
            hold_within_limits(tree, rows, step)


@kernel
def push(tree: Tree, node: GlmNode, rows: Rows, step: Step) -> tuple[GlmNode, Step]:
    """A copy on top of the node. It shares the inverse and the rows until it has its own."""
    source = tree.offsets[tree.depth]
    tree.depth += 1
    tree.nodes += 1
    step.is_obstructed = False
    length = HEADER_LENGTH + tree.sizes + _step_length(node.stride, rows.capacity)
    copy_row(at(tree.arena, tree.offsets[tree.depth]), at(tree.arena, source), length)
    tree.work += length / 4
    return node_at(tree, rows)
