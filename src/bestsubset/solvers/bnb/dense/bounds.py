"""Applying the drop bound and the perspective bound to a node."""

import math

from bestsubset.compiling.kernels import kernel
from bestsubset.solvers.bnb.core.bounds import apply_scores, open_range
from bestsubset.solvers.bnb.core.node import IN
from bestsubset.solvers.bnb.dense.node import DenseNode, DenseTree, first_index
from bestsubset.solvers.bnb.dense.perspective import relax


@kernel
def _drop_bound(node: DenseNode) -> float:
    return (
        max(math.sqrt(node.full_rss) - node.rounding_error, 0.0) ** 2 if node.has_inverse else 0.0
    )


@kernel
def apply_drop_bound(tree: DenseTree, node: DenseNode) -> None:
    """No model below the node beats the fit on all of its terms."""
    lower = _drop_bound(node)
    for size in range(node.smallest, node.largest + 1):
        node.lower[size] = max(node.lower[size], lower)


@kernel
def fix_by_drop_costs(tree: DenseTree, node: DenseNode) -> bool:
    """A term is in if the full fit without it is of no interest; whether any was."""
    highest = 0.0
    for size in range(node.smallest, node.largest + 1):
        highest = max(highest, tree.cutoff[size])
    slack = (math.sqrt(highest) + node.rounding_error) ** 2 - node.full_rss
    fixed = False
    for t in range(tree.free_terms):
        if node.cost[first_index(tree, tree.free[t])] > slack:
            tree.verdict[tree.free[t]] = IN
            fixed = True
    return fixed


@kernel
def apply_perspective_bound(tree: DenseTree, node: DenseNode) -> bool:
    """Whether any term was fixed."""
    fewest, most, high_cutoff, low_cutoff = open_range(tree, node, _drop_bound(node))
    base = relax(tree, node, fewest, most, high_cutoff, low_cutoff)
    node.is_relaxed, node.has_diagonal = True, math.isfinite(base + node.sqrt_multiplier)
    return node.has_diagonal and apply_scores(tree, node, base)
