"""A problem's rows, laid out for the kernels."""

import math
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import xlogy

from bestsubset.compiling.simd import LANES
from bestsubset.linalg.observations import ALIASING, Floats
from bestsubset.losses import BINOMIAL
from bestsubset.search.problem import Problem
from bestsubset.solvers.bnb.core.node import stride_for
from bestsubset.solvers.bnb.core.stack import aligned, live_columns
from bestsubset.solvers.bnb.scopes import GLM_KERNELS, require

_LIGHT, _CHEAP = 1e-5, 1e-2  # of a typical row's deviance
_LEAST_RIDGE = 1e-9  # of the curvature; a smaller one is left out, which only lowers bounds
_CELLS_PER_CHUNK = 1 << 19


class Layout:
    """What all threads read: the standard columns at a root mean square of 1, on every row.

    Weights are scaled so that deviances come in the units of the cutoffs.
    """

    def __init__(self, problem: Problem) -> None:
        data, standard = problem.data, problem.standard
        require(GLM_KERNELS, problem.objective)
        weights = data.row_weights / standard.y_length**2
        height = math.sqrt(data.row_weights.sum())  # of a column, over its standard length
        self._rows = data.rows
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
        self.nullity = usable - (full.rank - data.base_rank if full else 0)

    @cached_property
    def row_lengths(self) -> Floats:
        values = self.matrix[:, : self._rows]
        return np.sqrt(np.einsum("ij,ij->j", values, values))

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
