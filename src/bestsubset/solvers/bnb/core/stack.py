"""What the compiled engines share on the Python side: a stack of nodes in memory that it owns."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import numpy as np
from scipy import sparse

from bestsubset.compiling.simd import LANES
from bestsubset.compiling.structs import Struct
from bestsubset.linalg.observations import Floats, Ints
from bestsubset.search.interface import Search
from bestsubset.search.problem import Problem
from bestsubset.solvers.bnb.core.node import DONE, FOUND, NO_ROOM, PAUSED
from bestsubset.solvers.bnb.cutoffs import Cutoffs
from bestsubset.solvers.bnb.frontier import FIRST_SQRT_MULTIPLIER, Subtree
from bestsubset.solvers.bnb.tuning import TUNING

# Between slices a thread needs the GIL, so they grow with the work that an engine has done.
_SLICES_PER_STEP, _MOST_STEPS = 4, 12


class Memory:
    """A struct that kernels read, and the arrays that it points to."""

    def __init__(self, struct: Struct) -> None:
        self._struct, self._block = struct, np.zeros(1, struct.layout)
        self.address, self.fields = self._block.ctypes.data, self._block[0]
        self.arrays: dict[str, Any] = {}

    def copy(self) -> "Memory":
        """Return a struct that points to the same arrays."""
        other = Memory(self._struct)
        other._block.view(np.uint8)[:], other.arrays = self._block.view(np.uint8), dict(self.arrays)
        return other

    def update(self, **values: Any) -> None:
        for name, value in values.items():
            if isinstance(value, np.ndarray):
                self.arrays[name], value = value, value.ctypes.data
            self.fields[name] = value


class Stack(ABC):
    """One subtree's search. `columns` are the standard columns that the kernel numbers from 0."""

    node_type: ClassVar[Struct]
    tree_type: ClassVar[Struct]

    def __init__(self, search: Search, cutoffs: Cutoffs, subtree: Subtree, columns: Ints) -> None:
        problem = search.problem
        self._search, self._cutoffs, self._columns = search, cutoffs, columns
        terms, owner = np.concatenate([subtree.chosen, subtree.free]), problem.owners[columns]
        width, first = (
            np.bincount(owner, minlength=problem.terms),
            np.zeros(problem.terms, np.int64),
        )
        first[terms] = np.cumsum(width[terms]) - width[terms]
        chosen, has_blocks = np.zeros(cutoffs.sizes, np.int64), bool(width.max() > 1)
        chosen[: len(subtree.chosen)] = subtree.chosen
        position = np.full(problem.terms, problem.terms)
        position[subtree.free] = np.arange(len(subtree.free))
        self._memory = Memory(self.tree_type)
        self._memory.update(
            owner=owner,
            first=first,
            width=width,
            local_terms=terms,
            term_count=len(terms),
            has_blocks=has_blocks,
            by_columns=has_blocks and cutoffs.rank_decides(),
            add_rank_up_to=cutoffs.add_rank_up_to,
            lowest_excess=cutoffs.lowest_excess,
            sizes=cutoffs.sizes,
            excess_ranks=cutoffs.table.shape[1],
            cutoff_table=cutoffs.table,
            tie_shares=cutoffs.tie_shares,
            rivals=cutoffs.rivals,
            chosen=chosen,
            position=position,
            verdict=np.zeros(problem.terms, np.int64),
            score=np.zeros(problem.terms),
            cutoff=np.zeros(cutoffs.sizes),
            **_rules(problem, subtree),
        )
        self._tree, self._arrays = self._memory.fields, self._memory.arrays
        self._slices = 0

    @abstractmethod
    def _explore(self, work: float) -> int: ...

    @abstractmethod
    def _subtree(self, depth: int) -> Subtree:
        """A node as plain data."""

    @property
    def nodes(self) -> int:
        return int(self._tree["nodes"])

    def advance(self) -> bool:
        most_steps = 1 if self._search.deadline.slices else _MOST_STEPS  # counted ones are equal
        steps = min(1 + self._slices // _SLICES_PER_STEP, most_steps)
        event = self._explore(TUNING.slice_work * steps)
        self._slices += event == PAUSED
        if event == FOUND:
            self._cutoffs.offer(self._arrays["chosen"][: self._tree["found_size"]])
        return event not in (DONE, NO_ROOM)

    def open_bounds(self) -> list[tuple[int, Floats]]:
        return [self._bounds(depth) for depth in self._open_depths()]

    def shed(self, wanted: bool) -> list[Subtree]:
        depths = self._open_depths() if wanted else []
        return [self._take(depths[0])] if len(depths) > 1 else []

    def rest(self) -> list[Subtree]:
        return [self._take(depth) for depth in self._open_depths()]

    def _take(self, depth: int) -> Subtree:
        subtree = self._subtree(depth)
        self._header(depth)["largest"] = -1
        return subtree

    def _open_depths(self) -> list[int]:
        nodes = map(self._header, range(self._tree["depth"] + 1))
        return [depth for depth, node in enumerate(nodes) if node["smallest"] <= node["largest"]]

    def _frame(self, depth: int) -> Floats:
        """The arena from a node on: its fields, its bounds by size, then its vectors."""
        return self._arrays["arena"][self._arrays["offsets"][depth] :]

    def _header(self, depth: int) -> Any:
        return np.frombuffer(
            self._arrays["arena"], self.node_type.layout, 1, 8 * self._arrays["offsets"][depth]
        )[0]

    def _bounds(self, depth: int) -> tuple[int, Floats]:
        """A node's smallest open size, and its bounds from that size on."""
        node, lower = self._header(depth), self._frame(depth)[self.node_type.length :]
        return int(node["smallest"]), lower[node["smallest"] : node["largest"] + 1].copy()

    def _chosen(self, depth: int) -> Ints:
        return self._arrays["chosen"][: self._header(depth)["size"]].copy()

    def _start(self, subtree: Subtree, vector_length: int) -> Any:
        """Lay down the first node, with its vectors cleared, and return its fields."""
        self._frame(0)[: self.node_type.length + self._tree["sizes"] + vector_length] = 0.0
        self._frame(0)[self.node_type.length :][subtree.smallest : subtree.largest + 1] = (
            subtree.lower
        )
        node = self._header(0)
        node["size"], node["smallest"] = len(subtree.chosen), subtree.smallest
        node["largest"], node["sqrt_multiplier"] = subtree.largest, FIRST_SQRT_MULTIPLIER
        node["columns"] = node["most_columns"] = self._arrays["width"][subtree.free].sum()
        node["nullity"] = node["columns"]
        return node


def aligned(length: int) -> Floats:
    """Memory that starts on a cache line. Pages that are never touched cost nothing."""
    memory = np.empty(length + 2 * LANES)
    return memory[-memory.ctypes.data // 8 % LANES :]


def live_columns(problem: Problem, terms: Ints) -> Ints:
    """The terms' columns, without those that add nothing to their own term. Each term keeps one."""
    live = problem.standard.live.copy()
    live[problem.starts[:-1]] |= ~np.logical_or.reduceat(live, problem.starts[:-1])
    columns = problem.columns(terms)
    return columns[live[columns]]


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
        "rules": len(limits),
        "rule_starts": starts.astype(np.int64),
        "rule_terms": terms.astype(np.int64),
        "rule_values": values,
        "rule_limits": limits,
    }
