"""Closing a node's sizes, and fixing its terms, by comparing bounds with cutoffs."""

from bestsubset.compiling.kernels import kernel
from bestsubset.compiling.simd import at
from bestsubset.solvers.bnb.core.node import IN, OUT, Node, Tree


@kernel
def weight(tree: Tree, term: int) -> int:
    """What the term adds to r."""
    return tree.width[term] if tree.by_columns else 1


@kernel
def boxed_score(d: float, lowest: float, highest: float, low: float, high: float) -> float:
    """The largest 2ub − db², for b from `lowest` to `highest` and u from `low` to `high`."""
    inverse = 1 / (d + 1e-200)
    up = min(max(high * inverse, lowest), highest)
    down = min(max(low * inverse, lowest), highest)
    return max(up * (2 * high - d * up), down * (2 * low - d * down))


@kernel
def cutoff_index(tree: Tree, size: int, rank: int) -> int:
    """Where the cutoff table has the models of this size with at least this rank."""
    excess = min(max(rank - size - tree.lowest_excess, 0), tree.excess_ranks - 1)
    return size * tree.excess_ranks + excess


@kernel
def _cutoff(tree: Tree, node: Node, size: int, columns: int, terms: int) -> float:
    """The highest objective of interest at this size, for a model that adds at least so many
    columns, and so many terms that are sure to add rank."""
    rank = node.rank + max(columns - node.nullity, terms)
    return tree.cutoff_table[cutoff_index(tree, size, rank)]


@kernel
def _cutoff_by_columns(tree: Tree, node: Node, columns: int) -> float:
    """The same over the open sizes that so many columns can make.

    At one rank the penalty is concave in the size, so it is lowest at one end.
    """
    smallest = node.size + columns - (node.columns - tree.free_terms)
    smallest = min(max(smallest, node.smallest), node.largest)
    largest = max(min(node.size + columns, node.largest), smallest)
    terms = smallest - node.size if largest <= tree.add_rank_up_to else 0
    return max(
        _cutoff(tree, node, smallest, columns, terms), _cutoff(tree, node, largest, columns, terms)
    )


@kernel
def set_cutoffs(tree: Tree, node: Node) -> None:
    """Fill `tree.cutoff` for the open sizes, from the least rank that each could have."""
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
        ranked = more if size <= tree.add_rank_up_to else 0
        tree.cutoff[size] = _cutoff(tree, node, size, columns, ranked)
        if (
            tree.tie_shares[size] < 1
            and tree.cutoff[size] > 0
            and not can_precede(tree, node, size)
        ):
            tree.cutoff[size] *= tree.tie_shares[size]


@kernel
def close_sizes(tree: Tree, node: Node) -> bool:
    """Trim the open sizes from both ends; whether any is left."""
    while node.smallest <= node.largest and node.lower[node.largest] > tree.cutoff[node.largest]:
        node.largest -= 1
    while node.smallest < node.largest and node.lower[node.smallest] > tree.cutoff[node.smallest]:
        node.smallest += 1
    return node.smallest <= node.largest


@kernel
def can_precede(tree: Tree, node: Node, size: int) -> bool:
    """Whether the node's earliest model of this size has earlier terms than the incumbent."""
    rival = at(tree.rivals, size * tree.sizes)
    terms_left, previous = size - node.size, -1
    for k in range(size):
        earliest, is_free = rival[k] + 1, False
        for s in range(node.size):
            if previous < tree.chosen[s] < earliest:
                earliest = tree.chosen[s]
        if terms_left:
            for t in range(tree.free_terms):
                if previous < tree.free[t] < earliest:
                    earliest, is_free = tree.free[t], True
        if earliest != rival[k]:
            return earliest < rival[k]
        previous = earliest
        terms_left -= is_free
    return False


@kernel
def open_range(tree: Tree, node: Node, lowest: float) -> tuple[int, int, float, float]:
    """The fewest and the most terms, or columns, that can be added, and the cutoff at each.

    `lowest` is a bound for all of the node's models.
    """
    fewest, most = node.smallest - node.size, node.largest - node.size
    low_cutoff = tree.cutoff[node.largest]
    if tree.by_columns:
        most = min(node.most_columns, most + node.columns - tree.free_terms)
        while most > fewest and _cutoff_by_columns(tree, node, most) < lowest:
            most -= 1
        node.most_columns = most
        low_cutoff = _cutoff_by_columns(tree, node, most)
    return fewest, most, tree.cutoff[node.smallest], low_cutoff


@kernel
def apply_scores(tree: Tree, node: Node, base: float) -> bool:
    """Raise the lower bounds, and fix terms; whether any was fixed.

    `base` is the bound for adding nothing, and each term, or column, takes τ² off it. Forcing a
    term in raises the bound by τ² − score, and forcing it out by score − τ².
    """
    multiplier, slack = node.sqrt_multiplier**2, 0.0
    if tree.by_columns:
        most = 0
        for columns in range(node.smallest - node.size, node.most_columns + 1):
            room = _cutoff_by_columns(tree, node, columns) - (base - columns * multiplier)
            if room >= 0:
                most, slack = columns, max(slack, room)
        node.most_columns = most
        node.largest = min(node.largest, node.size + most)
        for size in range(node.smallest, node.largest + 1):
            columns = min(size - node.size + node.columns - tree.free_terms, most)
            node.lower[size] = max(node.lower[size], base - columns * multiplier)
    else:
        for size in range(node.smallest, node.largest + 1):
            lower = base - (size - node.size) * multiplier
            node.lower[size] = max(node.lower[size], lower)
            if node.lower[size] <= tree.cutoff[size]:
                slack = max(slack, tree.cutoff[size] - lower)
    fixed = False
    for t in range(tree.free_terms):
        term = tree.free[t]
        excess = tree.score[term] - multiplier * weight(tree, term)
        too_wide = tree.width[term] > node.most_columns
        if too_wide or abs(excess) > slack:
            tree.verdict[term] = OUT if too_wide or excess < 0 else IN
            fixed = True
    return fixed
