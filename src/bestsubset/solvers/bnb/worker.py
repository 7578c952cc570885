"""One subproblem set up for the compiled search, which Python runs a slice at a time."""

import math
from typing import Any

import numpy as np
from scipy import sparse

from bestsubset.linalg.least_squares import ALIASING
from bestsubset.linalg.observations import Floats, Ints
from bestsubset.search.interface import Search
from bestsubset.search.problem import Problem
from bestsubset.solvers.bnb.cutoffs import Cutoffs
from bestsubset.solvers.bnb.entry import run
from bestsubset.solvers.bnb.frontier import FIRST_PRICE, Relaxed, Subtree
from bestsubset.solvers.bnb.machine import LANES
from bestsubset.solvers.bnb.state import (
    HEADER_LENGTH,
    LARGEST_INVERSE,
    NODE,
    TREE,
    VECTOR_NAMES,
    VECTORS,
    node_length,
    stride_for,
)
from bestsubset.solvers.bnb.tree import DONE, FOUND, NO_ROOM

_SLICE = 2e6  # units of work: about a millisecond
_ARENA_LENGTH = 1 << 25
_RENEW_AT_ONCE = 300  # columns; a larger root waits until the search has cost as much


class Worker:
    def __init__(self, search: Search, cutoffs: Cutoffs, subtree: Subtree) -> None:
        problem, self._cutoffs = search.problem, cutoffs
        terms = np.concatenate([subtree.chosen, subtree.free])
        self._columns = _live_columns(problem, terms)
        self._width = problem.standard.width
        arrays = _design(problem, terms, self._columns) | _rules(problem, subtree)
        count, rows = len(self._columns), arrays["factor"].shape[1]
        stride = stride_for(count)
        depth = subtree.largest - len(subtree.chosen) + 2
        # A narrower node can be longer, since it has room for an inverse.
        length = max(node_length(cutoffs.sizes, s) for s in (stride, min(stride, LARGEST_INVERSE)))
        arena_length = min(depth * length, max(_ARENA_LENGTH, 3 * length))
        self._arrays = arrays | {
            "cutoffs": cutoffs.table,
            "tie_shares": cutoffs.tie_shares,
            "rivals": cutoffs.rivals,
            "arena": _aligned(arena_length),
            "offsets": np.zeros(depth + 1, np.int64),
            "chosen": np.zeros(cutoffs.sizes, np.int64),
            "place": np.zeros(count, np.int64),
            "free": np.zeros(count + 1, np.int64),
            "verdict": np.zeros(problem.terms, np.int64),
            "score": np.zeros(problem.terms),
            "limit": np.zeros(cutoffs.sizes),
            "scratch": _aligned((count + 8) * (rows + stride + LANES)),
            "panel": _aligned((count + 5) * (stride + LANES)),
        }
        memory = np.zeros(1, TREE)
        self._address, self._tree = memory.ctypes.data, memory[0]
        fields = {name: array.ctypes.data for name, array in self._arrays.items()} | {
            "rounds": 16,
            "progress": 0.2,
            "sizes": cutoffs.sizes,
            "excess_ranks": cutoffs.table.shape[1],
            "arena_length": arena_length,
            "rows": rows,
            "rules": len(arrays["rule_limits"]),
            "term_count": len(terms),
            "ridge": problem.objective.ridge,
            "precision": problem.standard.precision,
            "exact_rss": problem.data.exact_rss / cutoffs.unit,
            "has_blocks": count > len(terms),
            "by_columns": count > len(terms) and cutoffs.rank_decides(),
            "terms_add_rank": cutoffs.terms_add_rank,
        }
        for name, value in fields.items():
            self._tree[name] = value
        self._push_root(subtree)

    @property
    def nodes(self) -> int:
        return int(self._tree["nodes"])

    def advance(self) -> bool:
        event = run(self._address, _SLICE)
        if event == FOUND:
            self._cutoffs.offer(self._arrays["chosen"][: self._tree["found_size"]])
        return event not in (DONE, NO_ROOM)

    def open_bounds(self) -> list[tuple[int, Floats]]:
        return [self.lower_bounds(depth) for depth in self.open_depths()]

    def spare(self) -> Subtree | None:
        depths = self.open_depths()
        return self.take(depths[0]) if len(depths) > 1 else None

    def rest(self) -> list[Subtree]:
        return [self.take(depth) for depth in self.open_depths()]

    def relaxed(self) -> Subtree:
        """The subtree with its relaxation solved thoroughly, and nothing else done."""
        self._tree["rounds"], self._tree["progress"] = 50, 0.01
        self._tree["by_columns"] = False
        run(self._address, 0.0)
        return self.take(0)

    def open_depths(self) -> list[int]:
        nodes = [self._node(depth)[0] for depth in range(self._tree["depth"] + 1)]
        return [depth for depth, node in enumerate(nodes) if node["smallest"] <= node["largest"]]

    def lower_bounds(self, depth: int) -> tuple[int, Floats]:
        """A node's smallest open size, and its bounds from that size on."""
        node, vectors = self._node(depth)
        return int(node["smallest"]), vectors["lower"][
            node["smallest"] : node["largest"] + 1
        ].copy()

    def take(self, depth: int) -> Subtree:
        """Remove a node from the stack, for another worker or for later."""
        node, vectors = self._node(depth)
        local = vectors["column"].view(np.int64)
        relaxation = None
        # Another worker may blank out a different column of a block, and D would not fit that.
        in_block = self._arrays["width"][self._arrays["owner"][local]] > 1
        if node["has_diagonal"] and (vectors["floor"][in_block] >= 0).all():
            relaxation = Relaxed(np.ones(self._width), np.zeros(self._width), node["price"])
            relaxation.diagonal[self._columns[local]] = vectors["diagonal"]
            relaxation.coefficients[self._columns[local]] = vectors["relaxed"]
        chosen = self._arrays["chosen"][: node["size"]].copy()
        free = np.unique(self._arrays["owner"][local])
        subtree = Subtree(chosen, free, *self.lower_bounds(depth), relaxation, dense=True)
        node["largest"] = -1
        return subtree

    def _node(self, depth: int) -> tuple[Any, dict[str, Floats]]:
        """Views of a node's fields and of its vectors."""
        memory = self._arrays["arena"][self._arrays["offsets"][depth] :]
        node = memory[: NODE.itemsize // 8].view(NODE)[0]
        start, stride = HEADER_LENGTH + self._tree["sizes"], node["stride"]
        rows = memory[start : start + VECTORS * stride].reshape(VECTORS, stride)
        vectors = dict(zip(VECTOR_NAMES, rows[:, : node["columns"]], strict=True))
        return node, vectors | {"lower": memory[HEADER_LENGTH:start]}

    def _push_root(self, subtree: Subtree) -> None:
        self._arrays["chosen"][: len(subtree.chosen)] = subtree.chosen
        local = np.arange(self._arrays["width"][subtree.chosen].sum(), len(self._columns))
        self._arrays["arena"][
            : HEADER_LENGTH + self._tree["sizes"] + VECTORS * stride_for(len(local))
        ] = 0.0
        node = self._node(0)[0]
        node["size"], node["columns"] = len(subtree.chosen), len(local)
        node["stride"], node["nullity"] = stride_for(len(local)), len(local)
        node["smallest"], node["largest"] = subtree.smallest, subtree.largest
        node["most_columns"] = len(local)
        node["stale"], node["price"] = True, FIRST_PRICE
        vectors = self._node(0)[1]
        vectors["lower"][subtree.smallest : subtree.largest + 1] = subtree.lower
        vectors["column"].view(np.int64)[:] = local
        if subtree.relaxation is not None:
            node["has_diagonal"], node["price"] = True, subtree.relaxation.price
            vectors["diagonal"][:] = subtree.relaxation.diagonal[self._columns[local]]
            vectors["relaxed"][:] = subtree.relaxation.coefficients[self._columns[local]]
        elif len(local) <= _RENEW_AT_ONCE:
            node["strengthened"] = -math.inf


def _aligned(length: int) -> Floats:
    """Memory that starts on a cache line. Pages that are never touched cost nothing."""
    memory = np.empty(length + 2 * LANES)
    return memory[-memory.ctypes.data // 8 % LANES :]


def _live_columns(problem: Problem, terms: Ints) -> Ints:
    """Without those that add nothing to their own term, though every term keeps one."""
    live = problem.standard.live.copy()
    live[problem.starts[:-1]] |= ~np.logical_or.reduceat(live, problem.starts[:-1])
    columns = problem.columns(terms)
    return columns[live[columns]]


def _design(problem: Problem, terms: Ints, columns: Ints) -> dict[str, Any]:
    standard = problem.standard
    rows = -(-standard.rows // LANES) * LANES
    factor = _aligned((len(columns) + 1) * rows)[: (len(columns) + 1) * rows].reshape(-1, rows)
    factor[:, standard.rows :] = 0.0
    factor[0, : standard.rows] = standard.y
    factor[1:, : standard.rows] = standard.columns(columns).T
    owner = problem.owners[columns]
    width = np.bincount(owner, minlength=problem.terms)
    first = np.zeros(problem.terms, np.int64)
    first[terms] = np.cumsum(width[terms]) - width[terms]
    amplification = standard.amplification[columns]
    return {
        "factor": factor,
        "owner": owner,
        "tolerance": ALIASING * amplification,
        "error": np.where(problem.widths[owner] > 1, amplification, 1.0),
        "first": first,
        "width": width,
        "local_terms": terms,
    }


def _rules(problem: Problem, subtree: Subtree) -> dict[str, Any]:
    """Each limit that the subtree's free terms could still break, as Σ values × z ≤ limit."""
    starts, terms, values, limits = np.zeros(1), np.zeros(0), np.zeros(0), np.zeros(0)
    if len(problem.rules):
        lower, upper = problem.rules.limits
        matrix = sparse.vstack([problem.rules.matrix, -problem.rules.matrix], format="csr")
        limits = np.concatenate([upper, -lower]) - matrix[:, subtree.chosen].sum(axis=1)
        matrix = matrix[:, subtree.free]
        binding = matrix.maximum(0).sum(axis=1) > limits
        matrix, limits = matrix[binding], limits[binding]
        starts, terms, values = matrix.indptr, subtree.free[matrix.indices], matrix.data
    return {
        "rule_starts": starts.astype(np.int64),
        "rule_terms": terms.astype(np.int64),
        "rule_values": values,
        "rule_limits": limits,
    }
