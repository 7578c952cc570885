"""Sets a subtree up for the compiled search, and reads its open nodes back."""

from typing import Any

import numpy as np

from bestsubset.compiling import Compiled
from bestsubset.compiling.simd import LANES
from bestsubset.linalg.observations import Floats, Ints
from bestsubset.search.interface import Search
from bestsubset.solvers.bnb.core.node import stride_for
from bestsubset.solvers.bnb.core.stack import Memory, Stack, aligned, live_columns
from bestsubset.solvers.bnb.cutoffs import Cutoffs
from bestsubset.solvers.bnb.frontier import Relaxed, Subtree
from bestsubset.solvers.bnb.glm.layout import Layout
from bestsubset.solvers.bnb.glm.node import HEADER_LENGTH, NODE, TREE, step_length
from bestsubset.solvers.bnb.glm.rows import CHUNK, ROWS, TILE
from bestsubset.solvers.bnb.glm.step import STEP, STEP_LENGTH
from bestsubset.solvers.bnb.glm.tree import explore
from bestsubset.solvers.bnb.tuning import TUNING

_LARGEST_MODEL = 500  # columns; a larger model is fitted outside the compiled code
_TIE = 5e-8  # of the score of a single coefficient
run = Compiled(explore, "(int64, int64, float64)")


class GlmEngine(Stack):
    node_type, tree_type = NODE, TREE

    def __init__(self, search: Search, cutoffs: Cutoffs, subtree: Subtree) -> None:
        problem = search.problem
        layout = problem.derived(Layout)
        columns = live_columns(problem, np.concatenate([subtree.chosen, subtree.free]))
        super().__init__(search, cutoffs, subtree, columns)
        self._all = every = np.append(columns, problem.standard.width)
        widths, rows = self._arrays["width"], problem.data.rows
        # Past this, the fit on all of a node's terms is all but exact.
        widest = min(
            rows // 2 if layout.fields["is_binomial"] else rows - 2, TUNING.widest_glm_node
        )
        widest = TUNING.widest_glm_node if layout.ridge.any() else widest
        largest = min(np.sort(widths)[::-1][: subtree.largest].sum(), _LARGEST_MODEL)
        self._capacity = capacity = stride_for(min(max(widest, largest), len(columns)) + 1)
        stride, depth = stride_for(len(every)), subtree.terms_left + 2
        own_length = step_length(stride, capacity)
        length = HEADER_LENGTH + cutoffs.sizes + own_length + capacity**2 + 3 * layout.count
        self._memory.update(
            owner=np.append(self._arrays["owner"], problem.terms),
            score=np.zeros(problem.terms + 1),
            by_columns=False,
            arena=aligned(depth * length),
            offsets=np.arange(depth) * length,
            free=subtree.free.astype(np.int64),
            scratch=aligned(capacity + LANES),
            panel=aligned(3 * capacity + LANES),
        )
        self._remainders = aligned(capacity * layout.count)
        self._rows = Memory(ROWS)
        self._rows.update(
            **layout.fields,
            intercept=len(columns) if problem.data.intercept else -1,
            address=layout.matrix.ctypes.data + every * layout.matrix.strides[0],
            ridge=layout.ridge[every],
            lowest=layout.lowest[every],
            highest=layout.highest[every],
            rounding=layout.rounding[every],
            tie=_TIE * float(search.goal.value(0.0, 1, 1)) / cutoffs.unit
            if search.goal.scoring
            else 0.0,
            capacity=capacity,
            widest=widest,
            predictor=aligned(layout.count),
            floors=aligned(layout.count),
            dual=aligned(layout.count),
            weighted=aligned(TILE * CHUNK),
            remainders=self._remainders.ctypes.data,
            listed=np.zeros(stride + 1, np.int64),
            wanted=np.zeros(stride + 1, np.int64),
            active=np.zeros(problem.terms + 1, np.int64),
            curvatures=np.zeros(problem.terms),
            slopes=aligned(stride + LANES),
            moves=aligned(stride + LANES),
            cleared=aligned(stride + LANES),
            mixing=np.zeros(capacity * (capacity + LANES) + LANES),
        )

        node = self._start(subtree, own_length)
        step = self._step(0)
        step["free_terms"], step["leaving"], step["is_changed"] = len(subtree.free), -1, True
        step["chosen_columns"] = widths[subtree.chosen].sum()
        self._no_floors = np.zeros(2 * layout.count)
        step["weights"] = self._no_floors.ctypes.data
        node["stride"], node["nullity"] = stride, layout.nullity
        node["sqrt_multiplier"] = 1e50
        is_limited = np.isfinite(layout.highest - layout.lowest) | (layout.ridge > 0)
        node["uses_relaxation"] = is_limited[columns].all() and not subtree.dense
        if subtree.relaxation is not None:
            self._point(0)[:] = subtree.relaxation.coefficients[every]
            node["sqrt_multiplier"] = subtree.relaxation.sqrt_multiplier

    def _explore(self, work: float) -> int:
        return run(self._memory.address, self._rows.address, work)

    def _subtree(self, depth: int) -> Subtree:
        node, coefficients = self._header(depth), np.zeros(self._search.problem.standard.width + 1)
        coefficients[self._all] = self._point(depth)
        start = Relaxed(np.empty(0), coefficients, node["sqrt_multiplier"])
        bounds, dense = self._bounds(depth), not node["uses_relaxation"]
        return Subtree(self._chosen(depth), self._free(depth), *bounds, start, dense)

    def _free(self, depth: int) -> Ints:
        return np.sort(self._arrays["free"][: self._step(depth)["free_terms"]])

    def _own(self, depth: int) -> Floats:
        return self._frame(depth)[HEADER_LENGTH + self._tree["sizes"] :]

    def _step(self, depth: int) -> Any:
        return self._own(depth)[: len(STEP.fields)].view(STEP.layout)[0]

    def _point(self, depth: int) -> Floats:
        return self._own(depth)[STEP_LENGTH:][: len(self._all)]
