"""Sets a subtree up for the compiled search, and reads its open nodes back."""

import math
import time

import numpy as np

from bestsubset.compiling import Compiled
from bestsubset.compiling.simd import LANES
from bestsubset.linalg.observations import ALIASING, Floats
from bestsubset.search.interface import Search
from bestsubset.solvers.bnb.core.node import PAUSED, stride_for
from bestsubset.solvers.bnb.core.stack import Stack, aligned, live_columns
from bestsubset.solvers.bnb.cutoffs import Cutoffs
from bestsubset.solvers.bnb.dense.guesses import Guesses, can_guess
from bestsubset.solvers.bnb.dense.node import (
    HEADER_LENGTH,
    LARGEST_INVERSE,
    NODE,
    TREE,
    VECTORS,
    node_length,
)
from bestsubset.solvers.bnb.dense.tree import explore
from bestsubset.solvers.bnb.frontier import Relaxed, Subtree
from bestsubset.solvers.bnb.tuning import TUNING

_RENEW_AT_ONCE = 600  # columns; a larger root waits until the search has cost as much
_COLUMNS_PER_TERM = 8  # so does one of a few wide factors, which the drop bound soon settles
run = Compiled(explore, "(int64, float64)")


class DenseEngine(Stack):
    node_type, tree_type = NODE, TREE

    def __init__(self, search: Search, cutoffs: Cutoffs, subtree: Subtree) -> None:
        problem, standard = search.problem, search.problem.standard
        columns = live_columns(problem, np.concatenate([subtree.chosen, subtree.free]))
        super().__init__(search, cutoffs, subtree, columns)
        count, rows = len(columns), -(-standard.rows // LANES) * LANES
        factor = aligned((count + 1) * rows)[: (count + 1) * rows].reshape(-1, rows)
        factor[:, standard.rows :] = 0.0
        factor[0, : standard.rows] = standard.y
        factor[1:, : standard.rows] = standard.columns(columns).T
        stride, amplification = stride_for(count), standard.amplification[columns]
        depth = subtree.terms_left + 2
        # A narrower node can be longer, since it has room for an inverse.
        length = max(node_length(cutoffs.sizes, s) for s in (stride, min(stride, LARGEST_INVERSE)))
        arena_length = min(depth * length, max(TUNING.arena_length, 3 * length))
        self._memory.update(
            factor=factor,
            rows=rows,
            tolerance=ALIASING * amplification,
            error=np.where(problem.widths[self._arrays["owner"]] > 1, amplification, 1.0),
            precision=standard.precision,
            ridge=problem.objective.ridge,
            exact_rss=problem.data.exact_rss / cutoffs.unit,
            rounds=16,
            progress=0.2,
            patience=TUNING.dense_patience,
            arena=aligned(arena_length),
            arena_length=arena_length,
            offsets=np.zeros(depth + 1, np.int64),
            index=np.zeros(count, np.int64),
            free=np.zeros(count + 1, np.int64),
            members=np.zeros(2 * count + 2, np.int64),
            scratch=aligned((count + 12) * (rows + stride + LANES)),
            panel=aligned((count + 5) * (stride + LANES)),
        )
        self._root, self._confirmed_at = subtree, time.monotonic()
        self._guesses = Guesses(search, cutoffs, self._memory) if can_guess(search) else None
        self._push_root(subtree)

    def _explore(self, work: float) -> int:
        if self._guesses:
            self._guesses.follow()
        event = run(self._memory.address, work)
        if event == PAUSED and time.monotonic() < self._confirmed_at + TUNING.report_seconds:
            return event
        return event if self._confirm_guesses() else PAUSED

    def _open_depths(self) -> list[int]:
        self._confirm_guesses()  # nothing that rests on a guess may leave the engine
        return super()._open_depths()

    def _confirm_guesses(self) -> bool:
        """Whether the guessed cutoffs held. If not, the search starts again without any."""
        have_held = self._guesses is None or self._guesses.confirm()
        if not have_held:
            self._guesses, self._tree["depth"] = None, 0
            self._push_root(self._root)
        self._confirmed_at = time.monotonic()
        return have_held

    def _subtree(self, depth: int) -> Subtree:
        node, vectors = self._header(depth), self._vectors(depth)
        local, width = vectors["column"].view(np.int64), self._search.problem.standard.width
        relaxation = None
        # Another engine may blank out a different column of a block, and D would not fit that.
        in_block = self._arrays["width"][self._arrays["owner"][local]] > 1
        is_plain = node["has_diagonal"] and not (vectors["group"] > 0).any()
        if is_plain and (vectors["floor"][in_block] >= 0).all():
            relaxation = Relaxed(np.ones(width), np.zeros(width), node["sqrt_multiplier"])
            relaxation.diagonal[self._columns[local]] = vectors["diagonal"]
            relaxation.coefficients[self._columns[local]] = vectors["relaxed"]
        free = np.unique(self._arrays["owner"][local])
        return Subtree(self._chosen(depth), free, *self._bounds(depth), relaxation, dense=True)

    def _vectors(self, depth: int) -> dict[str, Floats]:
        node, start = self._header(depth), HEADER_LENGTH + self._tree["sizes"]
        rows = self._frame(depth)[start : start + VECTORS * node["stride"]].reshape(VECTORS, -1)
        return dict(zip(NODE.vectors, rows[:, : node["columns"]], strict=True))

    def _push_root(self, subtree: Subtree) -> None:
        local = np.arange(self._arrays["width"][subtree.chosen].sum(), len(self._columns))
        node = self._start(subtree, VECTORS * stride_for(len(local)))
        node["stride"], node["stale"] = stride_for(len(local)), True
        vectors = self._vectors(0)
        vectors["column"].view(np.int64)[:] = local
        if subtree.relaxation is not None and subtree.relaxation.diagonal.any():
            node["has_diagonal"], node["sqrt_multiplier"] = True, subtree.relaxation.sqrt_multiplier
            vectors["diagonal"][:] = subtree.relaxation.diagonal[self._columns[local]]
            vectors["relaxed"][:] = subtree.relaxation.coefficients[self._columns[local]]
        elif len(local) <= min(_RENEW_AT_ONCE, _COLUMNS_PER_TERM * len(subtree.free)):
            node["renewed_at"] = -math.inf
