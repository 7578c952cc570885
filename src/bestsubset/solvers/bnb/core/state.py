"""The tree's memory: a stack of nodes in one flat arena, and what all nodes share."""

from bestsubset.compiling.simd import at, kernel
from bestsubset.compiling.structs import IntPointer, Pointer, Struct, as_integers, reinterpret

FREE, IN, OUT = 0, 1, 2  # verdicts on terms
# Why a search returned to Python, and what became of a node. Negative, unlike a term to branch on.
DONE, PAUSED, FOUND, NO_ROOM, NEEDS_TERMS, NEEDS_SLOPES, DUE, CLOSED, FIXED, AGAIN = range(-12, -2)
LARGEST_INVERSE = 1200  # columns; inverting more would keep Ctrl-C and the clock waiting


class Node:
    """The terms chosen so far, the free terms, and the sizes still open below them.

    Vectors and matrices have one place for each free column, in no fixed order.
    """

    size: int  # terms chosen
    rank: int  # at most their rank, without the intercept
    columns: int  # of the free terms
    stride: int
    smallest: int  # the open sizes, both ends included
    largest: int
    most_columns: int  # that a model of interest can still add
    nullity: int  # at least the free columns' loss of rank
    rss: float  # at most the chosen terms' RSS
    rss_floor: float  # below this, `rss` has lost too many digits
    full_rss: float  # with every free term too
    slop: float  # the error in √full_rss
    price: float  # τ of the perspective relaxation
    strengthened: float  # the work done when the bounds were last renewed
    scan_size: int  # how far a scan of pairs or triples has come
    scan_row: int
    scan_needed: float
    stale: bool  # the matrices have to be computed afresh
    fresh: bool  # doing that again would change nothing
    has_inverse: bool
    tangled: bool  # when H was computed, some free terms shared an exact dependence
    obstacles: int  # how many of those dependences fit no group
    has_diagonal: bool
    is_relaxed: bool  # the relaxation is up to date

    lower: Pointer  # by size: no model below this node has a lower objective
    column: IntPointer  # which column is in each place
    cross: Pointer  # c: products with y, given the chosen terms
    coefficient: Pointer  # b = Hc
    diagonal: Pointer  # D, with G − D positive semidefinite
    relaxed: Pointer  # γ, the relaxation's coefficients
    gain: Pointer  # at a term's first column: the RSS that including it removes
    cost: Pointer  # likewise, the RSS that excluding it adds to the full fit
    floor: Pointer  # a pivot of G under this has lost too many digits; negative if aliased
    inverse_floor: Pointer  # the same for H
    group: Pointer  # a label that the columns of one dependence share, or 0; see groups.py
    direction: Pointer  # v
    anchor: Pointer  # its group's A
    gram: Pointer  # G: cross-products, given the chosen terms
    inverse: Pointer  # H = G⁻¹


class Tree:
    """One worker's subproblem. Terms keep the problem's numbers; columns have their own."""

    # The problem.
    factor: Pointer  # y, then one row for each column
    rows: int  # the length of those, padded
    owner: IntPointer  # by column
    tolerance: Pointer  # by column: a remainder under this is aliased
    error: Pointer  # by column: its rounding error, in units of `precision`
    precision: float
    first: IntPointer  # by term: its first column
    width: IntPointer  # by term
    local_terms: IntPointer
    term_count: int
    has_blocks: bool
    ridge: float
    exact_rss: float
    add_rank_up_to: int  # up to this size, a model with a term that adds no rank is not wanted
    by_columns: bool  # the relaxation puts its price on columns, and not on terms
    rules: int  # Σ values × z ≤ limit, as compressed sparse rows over terms
    rule_starts: IntPointer
    rule_terms: IntPointer
    rule_values: Pointer
    rule_limits: Pointer
    # What has to be beaten; see cutoffs.py.
    sizes: int  # the length of arrays indexed by size
    excess_ranks: int
    lowest_excess: int
    cutoffs: Pointer
    tie_shares: Pointer
    rivals: IntPointer
    # How hard the relaxation is solved; see perspective.relax.
    rounds: int
    progress: float
    patience: float  # a node is renewed when the work below it is this many times the price
    # The stack.
    arena: Pointer
    arena_length: int
    offsets: IntPointer  # by depth
    depth: int
    chosen: IntPointer  # a node's chosen terms are the first `size` of these
    found_size: int
    work: float  # about one unit for each vector operation
    pause_at: float
    nodes: int
    # About the node in hand.
    place: IntPointer  # by column
    free: IntPointer  # its free terms
    free_terms: int
    members: IntPointer  # its groups; see groups.list_groups
    verdict: IntPointer  # by term
    score: Pointer  # by term
    limit: Pointer  # by size: the highest objective that is still of interest
    left_out: float  # the longest remainder that `refactor` treated as nothing
    scratch: Pointer
    panel: Pointer


NODE, TREE = Struct(Node).layout, Struct(Tree).layout
as_node, as_tree = reinterpret(Struct(Node)), reinterpret(Struct(Tree))

# In the arena, a node is its fields, `lower`, these vectors, and then G and H.
HEADER_LENGTH = -(-NODE.itemsize // 64) * 8
VECTOR_NAMES = list(Node.__annotations__)[-14:-2]
VECTORS = len(VECTOR_NAMES)


@kernel
def lay_out(tree: Tree, base: Pointer, stride: int) -> None:
    node = as_node(base)
    node.stride = stride
    node.lower = at(base, HEADER_LENGTH)
    vectors = at(node.lower, tree.sizes)
    node.column = as_integers(vectors)
    node.cross = at(vectors, stride)
    node.coefficient = at(vectors, 2 * stride)
    node.diagonal = at(vectors, 3 * stride)
    node.relaxed = at(vectors, 4 * stride)
    node.gain = at(vectors, 5 * stride)
    node.cost = at(vectors, 6 * stride)
    node.floor = at(vectors, 7 * stride)
    node.inverse_floor = at(vectors, 8 * stride)
    node.group = at(vectors, 9 * stride)
    node.direction = at(vectors, 10 * stride)
    node.anchor = at(vectors, 11 * stride)
    node.gram = at(vectors, VECTORS * stride)
    node.inverse = at(node.gram, stride * stride)


def stride_for(columns: int) -> int:
    """Whole vectors, and never a multiple of 64, at which a column would crowd one cache set."""
    stride = (columns + 7) // 8 * 8
    return stride + 8 * (stride % 64 == 0)


def node_length(sizes: int, stride: int) -> int:
    matrices = 2 if stride <= LARGEST_INVERSE else 1
    return HEADER_LENGTH + sizes + (VECTORS + matrices * stride) * stride


compiled_stride_for = kernel(stride_for)
compiled_node_length = kernel(node_length)


@kernel
def list_free_terms(tree: Tree, node: Node) -> None:
    """Fill `place` and `free`, and clear the free terms' verdicts."""
    count = 0
    for i in range(node.columns):
        column = node.column[i]
        term = tree.owner[column]
        tree.place[column] = i
        tree.verdict[term] = FREE
        tree.free[count] = term
        count += tree.first[term] == column
    tree.free_terms = count


@kernel
def lead(tree: Tree, term: int) -> int:
    """The place of a term's first column."""
    return tree.place[tree.first[term]]
