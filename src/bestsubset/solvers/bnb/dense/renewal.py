"""When a node's matrices and its diagonal are worth computing afresh."""

import math

from bestsubset.compiling.kernels import kernel
from bestsubset.compiling.simd import LANES
from bestsubset.solvers.bnb.dense.diagonal import renew_diagonal
from bestsubset.solvers.bnb.dense.node import LARGEST_INVERSE, DenseNode, DenseTree
from bestsubset.solvers.bnb.dense.refactor import refactor

_FEW_OBSTACLES = 6
_QUICK_TRIPLES = 200  # columns; with fewer, scanning triples is quicker than any bound


@kernel
def is_nearly_done(tree: DenseTree, node: DenseNode) -> bool:
    few = not tree.has_blocks and node.columns <= _QUICK_TRIPLES
    return node.largest - node.size <= 2 + few


@kernel
def _is_due(tree: DenseTree, node: DenseNode) -> bool:
    """Whether to renew the node's bounds.

    The work already done below a node predicts the work still to come, so renewing whenever
    that is a few times the cost of renewing spends a fixed share of the time on it.
    """
    cost = (node.columns + node.rank) ** 2 * (node.columns + tree.rows) / LANES
    return tree.work - node.renewed_at > tree.patience * cost and not is_nearly_done(tree, node)


@kernel
def maintain(tree: DenseTree, node: DenseNode) -> bool:
    """Refactor a node that has lost digits, and renew its bounds when that is due.

    Returns whether a dependence that fits no group stands in the way of the perspective bound.
    """
    count = node.columns
    terms_left = node.largest - node.size
    far, due = not is_nearly_done(tree, node), _is_due(tree, node)
    drifted = node.stale
    if not node.fresh:
        drifted |= node.rss < node.rss_floor
        if terms_left > 1 and not drifted:
            for i in range(count):
                drifted |= node.gram[i * node.stride + i] <= node.floor[i]
    invertible = node.stride <= LARGEST_INVERSE and count + node.rank < tree.rows
    invert = (
        due
        and invertible
        and (not node.has_inverse or (node.has_exact_dependence and not node.fresh))
    )
    if node.has_inverse:
        for i in range(count):
            invert |= node.inverse[i * node.stride + i] <= node.inverse_floor[i] < math.inf
    if drifted or invert:
        refactor(tree, node, invert or (invertible and far))
    blocked = node.has_inverse and node.obstacles > 0
    if due and not blocked:
        if node.has_diagonal or node.has_inverse:
            renew_diagonal(tree, node)
        node.renewed_at = tree.work
    return due and blocked


@kernel
def start_child(tree: DenseTree, node: DenseNode, child: DenseNode) -> None:
    """Few obstacles are removed in both branches; many would take too many refactorings."""
    is_blocked = node.has_inverse and node.obstacles > 0 and _is_due(tree, node)
    if not is_blocked or node.obstacles > _FEW_OBSTACLES:
        child.renewed_at = tree.work
    child.has_inverse &= not is_nearly_done(tree, child)
