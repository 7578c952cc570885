"""Closing a node's sizes, and fixing its terms, by comparing bounds with cutoffs."""

import math

from bestsubset.compiling.simd import at, kernel
from bestsubset.solvers.bnb.core.state import IN, OUT, Node, Tree, lead
from bestsubset.solvers.bnb.dense.perspective import relax, weight


@kernel
def _cutoff(tree: Tree, node: Node, size: int, columns: int, terms: int) -> float:
    """The highest objective of interest at this size, for a model that adds at least so many
    columns, and so many terms that are sure to add rank."""
    rank = node.rank + max(columns - node.nullity, terms)
    excess = min(max(rank - size - tree.lowest_excess, 0), tree.excess_ranks - 1)
    return tree.cutoffs[size * tree.excess_ranks + excess]


@kernel
def _cutoff_by_columns(tree: Tree, node: Node, columns: int) -> float:
    """The same over the open sizes that so many columns can make.

    At one rank the penalty is concave in the size, so it is lowest at one end.
    """
    smallest = node.size + columns - (node.columns - tree.free_terms)
    smallest = min(max(smallest, node.smallest), node.largest)
    largest = max(min(node.size + columns, node.largest), smallest)
    terms = (smallest - node.size) * (largest <= tree.add_rank_up_to)
    return max(
        _cutoff(tree, node, smallest, columns, terms), _cutoff(tree, node, largest, columns, terms)
    )


@kernel
def set_limits(tree: Tree, node: Node) -> None:
    """Fill `tree.limit` for the open sizes, from the least rank that each could have."""
    node.largest = min(node.largest, node.size + min(tree.free_terms, node.most_columns))
    narrowest, narrow_terms = 1, tree.free_terms
    if tree.has_blocks and tree.excess_ranks > 1:
        narrowest = node.columns + 1
        for t in range(tree.free_terms):
            width = tree.width[tree.free[t]]
            narrow_terms = 1 if width < narrowest else narrow_terms + (width == narrowest)
            narrowest = min(narrowest, width)
    for size in range(node.smallest, node.largest + 1):
        more = size - node.size
        columns = more * narrowest + max(more - narrow_terms, 0)
        tree.limit[size] = _cutoff(tree, node, size, columns, more * (size <= tree.add_rank_up_to))
        if tree.tie_shares[size] < 1 and tree.limit[size] > 0 and not can_precede(tree, node, size):
            tree.limit[size] *= tree.tie_shares[size]


@kernel
def close_sizes(tree: Tree, node: Node) -> bool:
    """Trim the open sizes from both ends; whether any is left."""
    while node.smallest <= node.largest and node.lower[node.largest] > tree.limit[node.largest]:
        node.largest -= 1
    while node.smallest < node.largest and node.lower[node.smallest] > tree.limit[node.smallest]:
        node.smallest += 1
    return node.smallest <= node.largest


@kernel
def can_precede(tree: Tree, node: Node, size: int) -> bool:
    """Whether the node's earliest model of this size has earlier terms than the incumbent."""
    rival = at(tree.rivals, size * tree.sizes)
    places, previous = size - node.size, -1
    for k in range(size):
        earliest, is_free = rival[k] + 1, False
        for s in range(node.size):
            if previous < tree.chosen[s] < earliest:
                earliest = tree.chosen[s]
        for t in range(tree.free_terms if places else 0):
            if previous < tree.free[t] < earliest:
                earliest, is_free = tree.free[t], True
        if earliest != rival[k]:
            return earliest < rival[k]
        previous = earliest
        places -= is_free
    return False


@kernel
def _drop_bound(node: Node) -> float:
    return max(math.sqrt(node.full_rss) - node.slop, 0.0) ** 2 if node.has_inverse else 0.0


@kernel
def apply_drop_bound(tree: Tree, node: Node) -> None:
    """No model below the node beats the fit on all of its terms."""
    lower = _drop_bound(node)
    for size in range(node.smallest, node.largest + 1):
        node.lower[size] = max(node.lower[size], lower)


@kernel
def fix_by_drop_costs(tree: Tree, node: Node) -> bool:
    """A term is in if the full fit without it is of no interest; whether any was."""
    highest = 0.0
    for size in range(node.smallest, node.largest + 1):
        highest = max(highest, tree.limit[size])
    slack = (math.sqrt(highest) + node.slop) ** 2 - node.full_rss
    fixed = False
    for t in range(tree.free_terms):
        if node.cost[lead(tree, tree.free[t])] > slack:
            tree.verdict[tree.free[t]] = IN
            fixed = True
    return fixed


@kernel
def open_range(tree: Tree, node: Node) -> tuple[int, int, float, float]:
    """The fewest and the most terms, or columns, that can be added, and the limit at each."""
    fewest, most = node.smallest - node.size, node.largest - node.size
    low_limit = tree.limit[node.largest]
    if tree.by_columns:
        lowest = _drop_bound(node)
        most = min(node.most_columns, most + node.columns - tree.free_terms)
        while most > fewest and _cutoff_by_columns(tree, node, most) < lowest:
            most -= 1
        node.most_columns = most
        low_limit = _cutoff_by_columns(tree, node, most)
    return fewest, most, tree.limit[node.smallest], low_limit


@kernel
def apply_perspective_bound(tree: Tree, node: Node) -> bool:
    """Whether any term was fixed."""
    fewest, most, high_limit, low_limit = open_range(tree, node)
    base = relax(tree, node, fewest, most, high_limit, low_limit)
    node.is_relaxed, node.has_diagonal = True, math.isfinite(base + node.price)
    return node.has_diagonal and apply_scores(tree, node, base)


@kernel
def apply_scores(tree: Tree, node: Node, base: float) -> bool:
    """Raise the lower bounds, and fix terms; whether any was fixed.

    `base` is the bound for adding nothing, and each term, or column, takes τ² off it. Forcing a
    term in raises the bound by τ² − score, and forcing it out by score − τ².
    """
    price, slack = node.price**2, 0.0
    if tree.by_columns:
        most = 0
        for columns in range(node.smallest - node.size, node.most_columns + 1):
            room = _cutoff_by_columns(tree, node, columns) - (base - columns * price)
            if room >= 0:
                most, slack = columns, max(slack, room)
        node.most_columns = most
        node.largest = min(node.largest, node.size + most)
        for size in range(node.smallest, node.largest + 1):
            columns = min(size - node.size + node.columns - tree.free_terms, most)
            node.lower[size] = max(node.lower[size], base - columns * price)
    else:
        for size in range(node.smallest, node.largest + 1):
            lower = base - (size - node.size) * price
            node.lower[size] = max(node.lower[size], lower)
            if node.lower[size] <= tree.limit[size]:
                slack = max(slack, tree.limit[size] - lower)
    fixed = False
    for t in range(tree.free_terms):
        term = tree.free[t]
        excess = tree.score[term] - price * weight(tree, term)
        too_wide = tree.width[term] > node.most_columns
        if too_wide or abs(excess) > slack:
            tree.verdict[term] = OUT if too_wide or excess < 0 else IN
            fixed = True
    return fixed
