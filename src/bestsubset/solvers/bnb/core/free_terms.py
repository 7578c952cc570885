"""Free terms kept as one list for the whole stack: a node's are the first so many of it."""

from bestsubset.compiling.kernels import kernel
from bestsubset.solvers.bnb.core.node import Node, Tree


@kernel
def remove_free_term(tree: Tree, node: Node, term: int) -> None:
    """Swap it just past the node's free terms, which leaves those of every ancestor in place."""
    tree.free_terms = end = tree.free_terms - 1
    last, position = tree.free[end], tree.position[term]
    tree.free[position], tree.position[last] = last, position
    tree.free[end], tree.position[term] = term, end
    node.columns -= tree.width[term]


@kernel
def add_chosen_term(tree: Tree, node: Node, term: int) -> None:
    tree.chosen[node.size] = term
    node.size += 1
    node.smallest = max(node.smallest, node.size)
    node.most_columns -= tree.width[term]
    node.is_relaxed = False
