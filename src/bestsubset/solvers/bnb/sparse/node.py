"""The sparse engine's node and tree. A node keeps only the point that its relaxation reached."""

from bestsubset.compiling.kernels import kernel
from bestsubset.compiling.simd import at
from bestsubset.compiling.structs import Struct, Vector, reinterpret
from bestsubset.solvers.bnb.core.node import Node, Tree


class SparseNode(Node):
    started_at: float  # the work done when the node was made
    scanned_at: float  # or last scanned
    requests: int  # how often it has asked for more terms in the working set
    margin: float  # by which its next relaxation is to pass the cutoffs
    relaxed: Vector  # γ, by slot


class SparseTree(Tree):
    precision: float
    rounds: int  # how hard the relaxation is solved; see relaxation.relax_members
    progress: float


NODE, TREE = Struct(SparseNode), Struct(SparseTree)
as_node, as_tree = reinterpret(NODE), reinterpret(TREE)
HEADER_LENGTH = NODE.length


@kernel
def node_at(tree: SparseTree, depth: int) -> SparseNode:
    base = at(tree.arena, tree.offsets[depth])
    node = as_node(base)
    node.lower = at(base, HEADER_LENGTH)
    node.relaxed = at(node.lower, tree.sizes)
    return node
