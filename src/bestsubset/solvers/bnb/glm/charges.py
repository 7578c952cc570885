"""Finding a strong charge for a node's terms, with the least-squares engine's D and its groups.

The kernels of dense/ are given a quadratic in the counted columns, as if it were a sum of squares.
That only steers: a charge holds for any positive D and any prices p, and counting.py proves that
the sum is convex.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from bestsubset.compiling import Compiled
from bestsubset.compiling.kernels import kernel
from bestsubset.compiling.simd import LANES, at, clear_row, copy_row, dot
from bestsubset.compiling.structs import IntPointer, Struct, reinterpret
from bestsubset.linalg.observations import Floats, Ints
from bestsubset.solvers.bnb.core.bounds import weight
from bestsubset.solvers.bnb.core.node import stride_for
from bestsubset.solvers.bnb.core.stack import Memory, aligned
from bestsubset.solvers.bnb.dense.diagonal import fit_diagonal
from bestsubset.solvers.bnb.dense.groups import list_groups, score_group
from bestsubset.solvers.bnb.dense.node import (
    HEADER_LENGTH,
    NODE,
    VECTORS,
    DenseNode,
    as_node,
    lay_out,
    list_free_terms,
)
from bestsubset.solvers.bnb.glm.counting import Charge, Quadratic
from bestsubset.solvers.bnb.glm.node_design import NodeDesign
from bestsubset.solvers.bnb.glm.prices import PriceTree, fit_prices

_SHRINKING, _ATTEMPTS = 0.7, 8  # of a D that is too large for a new quadratic
_ROUNDING = 1e-9  # of the sizes of what a group's constant is summed from
# D is fitted at every node, so an idle term needs little. A large D would also stretch the
# ellipsoid, which costs the more curvature the wider the gap is for each column.
_LEAST_WEIGHT, _GAP_CAUTION, _GROUP_CAUTION = 0.1, 15.0, 2.0
_WARMEST, _WARM, _COOLEST = 0.5, 0.15, 0.015  # temperatures; see prices.py
_MANY_COLUMNS = 120  # with more, fitting a charge costs more than passing over the rows
# Labels of groups: the kernels make the lowest, and each range is longer than any table is wide.
_NEAR, _EXACT = 2**20, 2**21
_KEPT = [
    NODE.vectors.index(name)
    for name in ("diagonal", "relaxed", "group", "direction", "anchor", "coefficient")
]


class ChargeTree(PriceTree):
    caution: float  # see `fit_diagonal`
    coolest: float
    is_hasty: bool  # the last γ and one pass will do for D


TREE = Struct(ChargeTree)
as_tree = reinterpret(TREE)


class Diagonal(NamedTuple):
    """Where the search for a charge was left."""

    columns: Ints  # in the layout
    vectors: Floats  # those of a dense node that are `_KEPT`
    tau: float


class Counts(NamedTuple):
    """The least and the greatest count that a node's models can have, and the cutoff at each."""

    fewest: int
    most: int
    high_cutoff: float
    low_cutoff: float


class Proposal(NamedTuple):
    """A charge, and what the model says of each counted column."""

    charge: Charge
    least: float  # the model's minimum
    costs: Floats  # of dropping it from the fit of all terms; 0 in an exact group
    uses: Floats  # the square of what it adds to the relaxation's fit


class ChargeFitter:
    """One thread's memory for the kernels, for nodes of up to so many columns.

    The arena has one dense node, then the proved matrix, and a row for the products to go with it.
    """

    def __init__(self, columns: int) -> None:
        stride = stride_for(columns + 1) + LANES
        self._memory = Memory(TREE)
        self._memory.update(
            arena=aligned(_length(stride)),
            scratch=aligned((stride + 12) * (stride + LANES)),
            panel=aligned((stride + 5) * (stride + LANES)),
            members=np.zeros(2 * stride + 2, np.int64),
            score=np.zeros(stride),
            gradient=np.zeros(stride),
            hessian=aligned(stride * stride),
            response=aligned(stride * stride),
            subsets=np.zeros(12 * stride + 256),
            **{
                name: np.zeros(stride, np.int64)
                for name in ("owner", "first", "width", "index", "free", "verdict")
            },
        )
        self._tree, self._arrays = self._memory.fields, self._memory.arrays
        self._node = np.frombuffer(self._arrays["arena"], NODE.layout, 1)[0]

    def start(
        self, design: NodeDesign, by_columns: bool, counts: Counts, last: Diagonal | None
    ) -> None:
        """Take up a node, from where its parent's search was left."""
        self._design, count, tree, node = design, len(design.counted), self._tree, self._node
        stride = stride_for(count + 1)
        rows = self._arrays["arena"][: _length(stride)]
        rows[:] = 0.0
        rows = rows[HEADER_LENGTH:].reshape(-1, stride)[:, :count]
        self._vectors = dict(zip(NODE.vectors, rows, strict=False))
        self._rows = rows
        self._gram, self._inverse, self._proved = (
            rows[VECTORS + k * stride :][:count] for k in range(3)
        )
        self._arrays["width"][: len(design.widths)] = design.widths
        tree["by_columns"], tree["term_count"] = by_columns, len(design.widths)
        tree["fewest"], tree["most"], tree["high_cutoff"], tree["low_cutoff"] = counts
        node["columns"], node["stride"] = count, stride
        if last is not None:
            rows[_KEPT], node["sqrt_multiplier"] = _inherited(last, design), last.tau
        group, direction, anchor = (self._vectors[key] for key in ("group", "direction", "anchor"))
        group[(anchor <= 0) | (group >= _EXACT)] = 0
        if len(design.groups):
            own, members = design.groups.nonzero()
            group[members], direction[members] = _EXACT + own, design.groups[own, members]
        node["has_diagonal"] = self._vectors["diagonal"].min() > 0

    def propose(
        self, model: Quadratic, proved: Floats, tau: float, levels: float
    ) -> Proposal | None:
        """Find the charge that suits `model`, and that leaves the `proved` matrix convex.

        `tau` is a guess, and `levels` about the gap in multiples of τ².
        """
        design, tree, node, vectors = self._design, self._tree, self._node, self._vectors
        (outer, failed), (inner, is_flat) = lapack.dpotrf(model.matrix.T), lapack.dpotrf(proved.T)
        if failed or is_flat:
            return None
        # The kernels get what the uncounted columns leave of each quadratic.
        whitened, first = lapack.dtrtrs(outer, model.products, trans=1)[0], design.first_counted
        outer, inner, own = outer[first:, first:], inner[first:, first:], len(whitened) - first
        left = self._with_references(outer)
        self._gram[:], vectors["cross"][:] = left.T @ left, whitened[first:] @ left
        left, root = self._with_references(inner), lapack.dtrtri(inner)[0]
        self._proved[:], self._inverse[:] = left.T @ left, 0.0
        self._inverse[:own, :own] = root @ root.T
        is_exact, share = vectors["group"] >= _EXACT, levels / len(whitened)
        vectors["anchor"][is_exact] = -1.0
        node["rss"] = model.constant - whitened[:first] @ whitened[:first]
        node["sqrt_multiplier"] = node["sqrt_multiplier"] or tau
        tree["caution"], tree["is_hasty"] = 1 + _GAP_CAUTION * share, own > _MANY_COLUMNS
        tree["coolest"] = min(max(_COOLEST, share / 2), _WARM) if tree["is_hasty"] else _COOLEST
        if not math.isfinite(constant := run(self._memory.address)):
            return None

        terms, squares = len(design.terms), self._gram.diagonal()
        charge = Charge(
            constant,
            self._arrays["gradient"][:own],
            self._inverse[:own, :own],
            float(node["sqrt_multiplier"]),
            vectors["gain"],
            self._arrays["score"][:terms],
            vectors["group"][self._arrays["first"][:terms]] > 0,
        )
        root, costs = lapack.dtrtri(outer)[0], np.zeros(len(squares))
        costs[:own] = np.square(root @ whitened[first:]) / np.einsum("ij,ij->i", root, root)
        costs[is_exact] = 0.0
        least = float(node["rss"] - whitened[first:] @ whitened[first:])
        return Proposal(charge, least, costs, squares * np.square(vectors["relaxed"]))

    def diagonal(self) -> Diagonal:
        vectors, columns = self._rows[_KEPT], self._design.counted
        labels = vectors[2].astype(np.intp)
        if (is_new := (labels > 0) & (labels < _NEAR)).any():
            vectors[2, is_new] = _NEAR + columns[labels[is_new] - 1]
        if len(self._design.groups):  # what is left of these will be near dependences
            references = columns[len(columns) - len(self._design.groups) :]
            vectors[2, labels >= _EXACT] = _NEAR + references[labels[labels >= _EXACT] - _EXACT]
        return Diagonal(columns, vectors, float(self._node["sqrt_multiplier"]))

    def _with_references(self, factor: Floats) -> Floats:
        groups = self._design.groups
        return np.hstack([factor, -factor @ groups[:, : len(factor)].T]) if len(groups) else factor


def _length(stride: int) -> int:
    return HEADER_LENGTH + (VECTORS + 3 * stride + 1) * stride


def _inherited(last: Diagonal, design: NodeDesign) -> Floats:
    """The last vectors, for this node's columns. An excluded member adds to its group's anchor."""
    width = design.dependences.parts.shape[1]
    vectors, is_present = np.zeros((len(_KEPT), width)), np.zeros(width, bool)
    vectors[:, last.columns] = last.vectors
    is_present[design.basis] = is_present[design.counted] = True
    diagonal, _, group, direction, anchor, _ = vectors
    for column in (~is_present & (group > 0)).nonzero()[0]:
        anchor[group == group[column]] += diagonal[column] * direction[column] ** 2
    return vectors[:, design.counted]


def solve(address: int) -> float:
    """Fit D, relax the node, and make the charge. Returns its constant; not finite on failure."""
    tree = as_tree(address)
    node = as_node(tree.arena)
    lay_out(tree, tree.arena, node.stride)
    column = 0
    for term in range(tree.term_count):
        tree.first[term] = column
        for _ in range(tree.width[term]):
            tree.owner[column], node.column[column] = term, column
            column += 1
    list_free_terms(tree, node)
    node.has_inverse = True
    list_groups(tree, node)
    clear_row(tree.response, node.stride * node.stride)
    tree.prices = node.coefficient
    tree.prices[node.columns] = node.sqrt_multiplier**2
    # D is fitted to the bound, which takes a γ; and that takes a D.
    is_steered = node.has_diagonal and (tree.is_hasty or fit_prices(tree, node, _WARMEST, _WARM))
    if not (is_steered or (_renew(tree, node, 2) and fit_prices(tree, node, _WARMEST, _WARM))):
        return math.nan
    if not _renew(tree, node, 1 if tree.is_hasty else 3):
        return math.nan
    return _make_charge(tree, node) if fit_prices(tree, node, _WARM, tree.coolest) else math.nan


run = Compiled(solve, "(int64,)")


@kernel
def _renew(tree: ChargeTree, node: DenseNode, passes: int) -> bool:
    """Fit D under the proved matrix, for a quadratic that has the model's gradient at γ."""
    stride, count, model, cross = node.stride, node.columns, node.gram, node.cross
    node.gram = at(node.inverse, stride * stride)
    node.cross = at(node.gram, stride * stride)
    copy_row(node.cross, cross, count)
    for i in range(count):
        node.cross[i] += dot(at(node.gram, i * stride), node.relaxed, count)
        node.cross[i] -= dot(at(model, i * stride), node.relaxed, count)
    is_found = False
    for attempt in range(_ATTEMPTS + 1):
        for i in range(count):
            node.anchor[i] = -1.0 if node.group[i] >= _EXACT else node.anchor[i]
        node.has_diagonal &= attempt < _ATTEMPTS
        is_found = fit_diagonal(
            tree, node, _LEAST_WEIGHT, tree.caution, _GROUP_CAUTION * tree.caution, passes
        )
        if is_found:
            break
        for i in range(count):
            node.diagonal[i] *= _SHRINKING
            node.anchor[i] *= _SHRINKING
    node.gram, node.cross = model, cross
    return is_found


@kernel
def _make_charge(tree: ChargeTree, node: DenseNode) -> float:
    """Return the constant. The matrix replaces H, the products the gradient, and u the gains.

    Each term's surplus replaces its score.
    """
    stride, prices = node.stride, tree.prices
    clear_row(node.inverse, node.columns * stride)
    clear_row(node.gain, node.columns)
    for term in range(tree.term_count):
        first, end = tree.first[term], tree.first[term] + tree.width[term]
        if node.group[first] > 0:
            continue
        root, score = node.sqrt_multiplier * math.sqrt(weight(tree, term)), 0.0
        for i in range(first, end):
            score += prices[i] ** 2 / node.diagonal[i]
        for i in range(first, end):
            # This u is the least that does as well as D, which keeps the ellipsoid small.
            node.gain[i] = prices[i] * root / max(score, root * root)
            tree.gradient[i] = root * node.gain[i]
            for j in range(first, i + 1):
                square = node.gain[i] * node.gain[j]
                node.inverse[i * stride + j] = node.inverse[j * stride + i] = square
        tree.score[term] = 0.0
    constant, members, relaxed = 0.0, tree.members, node.relaxed
    node.relaxed = node.floor  # zeros, since the charge is written about β = 0
    while members[0]:
        constant += _charge_group(tree, node, at(members, 1), members[0])
        members = at(members, members[0] + 1)
    node.relaxed = relaxed
    return constant


@kernel
def _charge_group(tree: ChargeTree, node: DenseNode, indices: IntPointer, size: int) -> float:
    """τ² × count ≥ least + 2p'β − β'Dβ, where `score_group` finds the least."""
    prices, first, last, tilt = tree.prices, indices[0], indices[size - 1], 0.0
    if node.group[first] >= _EXACT:
        # Neither D nor p may change along the dependence. Then its reference can be taken as 0.
        for k in range(size):
            node.anchor[indices[k]] = 0.0
            tilt += prices[indices[k]] * node.direction[indices[k]]
        prices[last] -= tilt / node.direction[last]
    elif not node.anchor[first] > 0:
        return math.nan
    total, multiplier, sizes = node.anchor[first], node.sqrt_multiplier**2, 0.0
    for k in range(size):
        i = indices[k]
        if not node.diagonal[i] > 0:
            return math.nan
        total += node.diagonal[i] * node.direction[i] ** 2
        sizes += prices[i] ** 2 / node.diagonal[i] + multiplier
    least = -score_group(tree, node, indices, size, prices)
    for k in range(size):
        i = indices[k]
        row, own = at(node.inverse, i * node.stride), node.diagonal[i] * node.direction[i] / total
        for other in range(size):
            j = indices[other]
            row[j] = node.diagonal[j] * ((i == j) - own * node.direction[j])
        tree.gradient[i] = prices[i]
        tree.score[tree.owner[i]] = multiplier - tree.score[tree.owner[i]]
    return least - _ROUNDING * (sizes + abs(least))
