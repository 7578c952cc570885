"""The fields that every compiled engine's node and tree begin with.

Each engine extends both. Its nodes lie on a stack in one flat arena, each as its fields, then
`lower`, then whatever else it declares.
"""

from bestsubset.compiling.kernels import kernel
from bestsubset.compiling.structs import IntPointer, Pointer

FREE, IN, OUT = 0, 1, 2  # verdicts on terms
# Why a search returned to Python, and what became of a node. Negative, unlike a term to branch on.
DONE, PAUSED, FOUND, NO_ROOM, NEEDS_TERMS, NEEDS_SLOPES, DUE, CLOSED, FIXED, AGAIN = range(-12, -2)


class Node:
    """The terms chosen so far, the free terms, and the sizes still open below them."""

    size: int  # terms chosen
    rank: int  # at most their rank, without the intercept
    columns: int  # of the free terms
    smallest: int  # the open sizes, both ends included
    largest: int
    most_columns: int  # that a model of interest can still add
    nullity: int  # at least the free columns' loss of rank
    sqrt_multiplier: float  # τ, where τ² is the perspective relaxation's multiplier for each term
    is_relaxed: bool  # the relaxation is up to date
    lower: Pointer  # by size: no model below this node has a lower objective


class Tree:
    """One engine's subproblem. Terms keep the problem's numbers; columns have their own."""

    # The problem.
    owner: IntPointer  # by column
    first: IntPointer  # by term: its first column
    width: IntPointer  # by term
    local_terms: IntPointer
    term_count: int
    has_blocks: bool
    add_rank_up_to: int  # up to this size, a model with a term that adds no rank is not wanted
    by_columns: bool  # the relaxation's multiplier is for each column, and not for each term
    rules: int  # Σ values × z ≤ limit, as compressed sparse rows over terms
    rule_starts: IntPointer
    rule_terms: IntPointer
    rule_values: Pointer
    rule_limits: Pointer
    # What has to be beaten; see cutoffs.py.
    sizes: int  # the length of arrays indexed by size
    excess_ranks: int
    lowest_excess: int
    cutoff_table: Pointer
    tie_shares: Pointer
    rivals: IntPointer
    # The stack.
    arena: Pointer
    offsets: IntPointer  # by depth
    depth: int
    chosen: IntPointer  # a node's chosen terms are the first `size` of these
    found_size: int
    work: float  # about one unit for each vector operation
    pause_at: float
    nodes: int
    # About the node in hand.
    free: IntPointer  # its free terms
    free_terms: int
    position: IntPointer  # by term: where it is in `free`, for engines that use free_terms.py
    verdict: IntPointer  # by term
    score: Pointer  # by term
    cutoff: Pointer  # by size: the highest objective that is still of interest
    scratch: Pointer
    panel: Pointer


def stride_for(columns: int) -> int:
    """Whole vectors, and never a multiple of 64, at which a column would fill one cache set."""
    stride = (columns + 7) // 8 * 8
    return stride + 8 if stride % 64 == 0 else stride


compiled_stride_for = kernel(stride_for)
