"""The dense engine's node and tree, and how a node lies in the arena."""

from bestsubset.compiling.kernels import kernel
from bestsubset.compiling.simd import at
from bestsubset.compiling.structs import (
    IntPointer,
    IntVector,
    Pointer,
    Struct,
    Vector,
    as_pointers,
    reinterpret,
)
from bestsubset.solvers.bnb.core.node import FREE, Node, Tree

LARGEST_INVERSE = 1200  # columns; inverting more would keep Ctrl-C and the clock waiting


class DenseNode(Node):
    """Vectors and matrices have an entry for each free column, in no fixed order."""

    stride: int
    rss: float  # at most the chosen terms' RSS
    rss_floor: float  # below this, `rss` has lost too many digits
    full_rss: float  # with every free term too
    rounding_error: float  # in √full_rss
    renewed_at: float  # the work done when the bounds were last renewed
    scan_size: int  # how far a scan of pairs or triples has come
    scan_row: int
    scan_needed: float
    stale: bool  # the matrices have to be computed afresh
    fresh: bool  # doing that again would change nothing
    has_inverse: bool
    has_exact_dependence: bool  # among the free terms, when H was computed
    obstacles: int  # how many of those dependences fit no group
    has_diagonal: bool

    vectors: Pointer  # the first of those below
    column: IntVector  # which column is at each index
    cross: Vector  # c: products with y, given the chosen terms
    coefficient: Vector  # b = Hc
    diagonal: Vector  # D, with G − D positive semidefinite
    relaxed: Vector  # γ, the relaxation's coefficients
    gain: Vector  # at a term's first column: the RSS that including it removes
    cost: Vector  # likewise, the RSS that excluding it adds to the full fit
    floor: Vector  # a pivot of G under this has lost too many digits; negative if aliased
    inverse_floor: Vector  # the same for H
    group: Vector  # a label that the columns of one dependence share, or 0; see groups.py
    direction: Vector  # v
    anchor: Vector  # its group's A
    gram: Pointer  # G: cross-products, given the chosen terms
    inverse: Pointer  # H = G⁻¹


class DenseTree(Tree):
    factor: Pointer  # y, then one row for each column
    rows: int  # the length of those, padded
    tolerance: Pointer  # by column: a remainder under this is aliased
    error: Pointer  # by column: its rounding error, in units of `precision`
    precision: float
    ridge: float
    exact_rss: float
    rounds: int  # how hard the relaxation is solved; see perspective.relax
    progress: float
    patience: float  # a node is renewed when the work below it is this many times the cost
    arena_length: int
    # Guessed cutoffs; see guesses.py.
    guesses: int
    most_guesses: int
    guess_margin: float
    guessed_terms: IntPointer
    guessed_indices: IntPointer  # in the cutoff table
    guessed_rss: Pointer
    score_factors: Pointer  # like the cutoff table: a model scores its RSS × factor + offset
    score_offsets: Pointer
    is_one_ranking: bool  # all sizes compete
    # About the node in hand.
    index: IntPointer  # by column
    members: IntPointer  # its groups; see groups.list_groups
    left_out: float  # the longest remainder that `refactor` treated as nothing


NODE, TREE = Struct(DenseNode), Struct(DenseTree)
as_node, as_tree = reinterpret(NODE), reinterpret(TREE)

# In the arena, a node is its fields, `lower`, its vectors, and then G and H.
HEADER_LENGTH, VECTORS = NODE.length, len(NODE.vectors)
_VECTOR_FIELDS = tuple(NODE.fields[name][0] for name in NODE.vectors)


@kernel
def lay_out(tree: DenseTree, base: Pointer, stride: int) -> None:
    """Point the fields of the node at `base` to its own memory."""
    node = as_node(base)
    node.stride = stride
    node.lower = at(base, HEADER_LENGTH)
    node.vectors = start = at(node.lower, tree.sizes)
    for field in _VECTOR_FIELDS:
        as_pointers(base)[field] = start
        start = at(start, stride)
    node.gram = start
    node.inverse = at(start, stride * stride)


def node_length(sizes: int, stride: int) -> int:
    matrices = 2 if stride <= LARGEST_INVERSE else 1
    return HEADER_LENGTH + sizes + (VECTORS + matrices * stride) * stride


compiled_node_length = kernel(node_length)


@kernel
def list_free_terms(tree: DenseTree, node: DenseNode) -> None:
    """Fill `place` and `free`, and clear the free terms' verdicts."""
    count = 0
    for i in range(node.columns):
        column = node.column[i]
        term = tree.owner[column]
        tree.index[column] = i
        tree.verdict[term] = FREE
        tree.free[count] = term
        count += tree.first[term] == column
    tree.free_terms = count


@kernel
def first_index(tree: DenseTree, term: int) -> int:
    """The place of a term's first column."""
    return tree.index[tree.first[term]]
