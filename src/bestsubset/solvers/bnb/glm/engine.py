"""Lays the rows out for the compiled search, and sets a subtree up on them."""

import math
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from scipy.special import xlogy

from bestsubset.compiling import Compiled
from bestsubset.compiling.simd import LANES
from bestsubset.linalg.observations import ALIASING, Floats, Ints
from bestsubset.losses import BINOMIAL
from bestsubset.search.interface import Search
from bestsubset.search.problem import Problem
from bestsubset.solvers.bnb.core.node import stride_for
from bestsubset.solvers.bnb.core.stack import Memory, Stack, aligned, live_columns
from bestsubset.solvers.bnb.cutoffs import Cutoffs
from bestsubset.solvers.bnb.frontier import Relaxed, Subtree
from bestsubset.solvers.bnb.glm.node import HEADER_LENGTH, NODE, TREE, step_length
from bestsubset.solvers.bnb.glm.rows import CHUNK, ROWS, TILE
from bestsubset.solvers.bnb.glm.step import STEP, STEP_LENGTH
from bestsubset.solvers.bnb.glm.tree import explore
from bestsubset.solvers.bnb.scopes import GLM_KERNELS, require
from bestsubset.solvers.bnb.tuning import TUNING

_LARGEST_MODEL = 500  # columns; a larger model is fitted outside the compiled code
_LIGHT, _CHEAP = 1e-5, 1e-2  # of a typical row's deviance
_LEAST_RIDGE = 1e-9  # of the curvature; a smaller one is left out, which only lowers bounds
_TIE = 5e-8  # of the score of a single coefficient
_CELLS_PER_CHUNK = 1 << 19
run = Compiled(explore, "(int64, int64, float64)")


class Layout:
    """What all threads read: the standard columns at a root mean square of 1, on every row.

    Weights are scaled so that deviances come in the units of the cutoffs.
    """

    def __init__(self, problem: Problem) -> None:
        data, standard = problem.data, problem.standard
        require(GLM_KERNELS, problem.objective)
        weights = data.row_weights / standard.y_length**2
        height = math.sqrt(data.row_weights.sum())  # of a column, over its standard length
        self.count = count = -(-data.rows // LANES) * LANES
        self.matrix = _columns(problem, height)

        null = problem.maximum_likelihood(())
        events, offset = weights * data.y, data.row_offsets + null.intercept
        deviance = null.objective / standard.y_length**2
        is_binomial = problem.objective.loss == BINOMIAL
        if is_binomial:
            others = weights * (1 - data.y)
            constant = 2 * (xlogy(events, events) + xlogy(others, others)).sum()
            primal_constant = constant - 2 * xlogy(weights, weights).sum()
            size = np.abs(xlogy(events, events)) + np.abs(xlogy(others, others))
        else:
            others, offset = np.full(data.rows, 1e300), offset + np.log(weights)
            constant = primal_constant = 2 * (xlogy(events, events) - events).sum()
            size = np.abs(xlogy(events, events)) + events
        precision = float(np.finfo(float).eps * (16 + count / LANES))
        light = _LIGHT * min(deviance / data.rows, float(np.median(weights))) + 1e-100
        is_binary = is_binomial and not (events * others).any()
        extremes = np.log([weights.max(), events.sum() + light, light])
        self.fields: dict[str, Any] = {
            "count": count,
            "is_binomial": is_binomial,
            "events": self._padded(events, 0.0),
            "non_events": self._padded(others, 0.0),
            "offset": self._padded(offset, -600.0),
            "primal_constant": primal_constant,
            "dual_constant": constant - 2 * precision * size.sum(),
            "null_deviance": deviance + 4 * precision * size.sum() + light,
            "light": light,
            "cheap": light * _CHEAP / _LIGHT,
            "separating": math.log(4) * weights.min() if is_binary else 0.0,
            "link_range": 20 + np.ptp(extremes) + (0.0 if is_binomial else np.abs(extremes).max()),
            "precision": precision,
            "longest": max(self.matrix.max(), -self.matrix.min()),
            "has_limits": problem.objective.bounds is not None,
        }

        # By column, the intercept last.
        ridge = problem.objective.ridge * weights.sum()
        if ridge <= _LEAST_RIDGE * max(weights.sum(), events.sum()):
            ridge = 0.0
        self.ridge = np.append(np.full(standard.width, ridge), 0.0)
        lower, upper = (side[problem.owners] for side in problem.standard_bounds)
        # The limits of a term that may be out include 0.
        self.lowest = np.append(np.minimum(lower * standard.y_length / height, 0.0), -np.inf)
        self.highest = np.append(np.maximum(upper * standard.y_length / height, 0.0), np.inf)
        self.rounding = np.append(standard.amplification, 0.0) * ALIASING / 3
        # The most by which a model's rank can fall short of its columns.
        full = problem.full if standard.width < data.rows else None
        usable = len(live_columns(problem, np.arange(problem.terms)))
        self.nullity = usable - (full.rank - data.intercept if full else 0)

    def _padded(self, values: Floats, filler: float) -> Floats:
        padded = aligned(self.count)[: self.count]
        padded[: len(values)], padded[len(values) :] = values, filler
        return padded


def _columns(problem: Problem, height: float) -> Floats:
    """One row for each column, and a last for the intercept."""
    data, transform = problem.data, problem.standard.transform * height
    width, stride = problem.standard.width, stride_for(data.rows)
    matrix = aligned((width + 1) * stride)[: (width + 1) * stride].reshape(-1, stride)
    matrix[:, data.rows :], matrix[width, : data.rows] = 0.0, 1.0
    origin, step = data.x[data.heaviest] * data.intercept, max(_CELLS_PER_CHUNK // (width + 1), 64)
    chunks = [slice(first, min(first + step, data.rows)) for first in range(0, data.rows, step)]
    means = sum(data.row_weights[rows] @ (data.x[rows] - origin) for rows in chunks) / height**2
    for rows in chunks:
        matrix[:width, rows] = transform.T @ (data.x[rows] - origin - means * data.intercept).T
    return matrix


_layouts: WeakKeyDictionary[Problem, Layout] = WeakKeyDictionary()


def layout_of(problem: Problem) -> Layout:
    if problem not in _layouts:
        _layouts[problem] = Layout(problem)
    return _layouts[problem]


class GlmEngine(Stack):
    node_type, tree_type = NODE, TREE

    def __init__(self, search: Search, cutoffs: Cutoffs, subtree: Subtree) -> None:
        problem = search.problem
        layout = layout_of(problem)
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
