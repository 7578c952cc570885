"""Fits under an objective other than plain least squares."""

import math
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
from scipy import linalg, sparse

from bestsubset.errors import InputError, Message, SolverError
from bestsubset.linalg.compensated import shifted_dot
from bestsubset.linalg.compression import Compressed, triangle
from bestsubset.linalg.least_squares import (
    dependence,
    fit_compressed,
    independent_columns,
    intercept_from,
    refined,
    residuals_from,
)
from bestsubset.linalg.observations import ALIASING, Floats, Ints, Observations
from bestsubset.losses.absolute import least_absolute_deviation

_CANCELLED = 1e-10  # of the sizes of a sum's terms: the sum is then 0 but for rounding


@dataclass(frozen=True, eq=False)
class CoefficientRules:
    """lower ≤ matrix @ β ≤ upper, on the coefficients of all columns, in the user's units."""

    matrix: sparse.csr_array
    lower: Floats
    upper: Floats


@dataclass(frozen=True, eq=False)
class Objective:
    """The loss, plus `ridge` times the squared length of each term's centred contribution.

    The absolute loss is the sum of weight × |residual|.
    """

    loss: Literal["squared", "absolute"] = "squared"
    ridge: float = 0.0
    bounds: tuple[Floats, Floats] | None = None  # (lower, upper) for every column
    constraints: CoefficientRules | None = None

    def __post_init__(self) -> None:
        if self.loss == "absolute" and self.ridge:
            raise InputError(
                Message(
                    "`ridge` is in the units of a sum of squares, so it cannot be added to "
                    "the absolute loss. Use `bounds` to limit the coefficients, or the "
                    "squared loss."
                )
            )

    @property
    def limits_coefficients(self) -> bool:
        return self.bounds is not None or self.constraints is not None

    @property
    def is_unconstrained_quadratic(self) -> bool:
        return self.loss == "squared" and not self.limits_coefficients

    @property
    def is_least_squares(self) -> bool:
        return self.is_unconstrained_quadratic and self.ridge == 0

    def within_bounds(self, columns: Ints, coefficients: Floats) -> Floats:
        """Rounding must not show as a broken bound."""
        if self.bounds is None:
            return coefficients
        return np.clip(coefficients, self.bounds[0][columns], self.bounds[1][columns])

    def inequalities(self, columns: Ints) -> tuple[sparse.csr_array, Floats]:
        """Bounds and constraints as normals @ β ≥ levels, when only these columns are in."""
        rows, lower, upper = [sparse.csr_array((0, len(columns)))], [np.empty(0)], [np.empty(0)]
        if self.bounds is not None:
            rows.append(sparse.eye_array(len(columns), format="csr"))
            lower.append(self.bounds[0][columns])
            upper.append(self.bounds[1][columns])
        if self.constraints is not None:
            rows.append(self.constraints.matrix[:, columns])
            lower.append(self.constraints.lower)
            upper.append(self.constraints.upper)
        normals = sparse.vstack([*rows, *(-part for part in rows)], format="csr")
        normals.eliminate_zeros()
        levels = np.concatenate([*lower, -np.concatenate(upper)])
        binding = np.where(np.diff(normals.indptr) > 0, np.isfinite(levels), levels > 0)
        return normals[np.flatnonzero(binding)], levels[binding]


class PenalisedFit(NamedTuple):
    objective: float  # infinite if no coefficients meet the constraints
    coefficients: Floats
    origin: Floats  # as in LeastSquares
    level: float
    remainders: Floats | None = None

    @property
    def intercept(self) -> float:
        return intercept_from(self.origin, self.level, self.coefficients).high


def fit_objective(
    compressed: Compressed, columns: Ints, owners: Ints, objective: Objective
) -> PenalisedFit:
    """The best coefficients for ascending `columns`; `owners` has each one's term."""
    normals, levels = np.empty((0, len(columns))), np.empty(0)
    if objective.limits_coefficients:
        rows, levels = objective.inequalities(columns)
        normals = rows.toarray()
    coefficients, least = None, math.inf
    if normals.any(axis=1).all():
        if objective.loss == "absolute":
            coefficients, least = _fit_absolute(compressed, columns, normals, levels)
        else:
            ridge = objective.ridge
            coefficients = _fit_squared(compressed, columns, owners, ridge, normals, levels)
    places = np.searchsorted(compressed.columns, columns)
    origin = compressed.data.reference_row(columns)
    if coefficients is None:
        return PenalisedFit(math.inf, np.full(len(columns), np.nan), origin, math.nan)
    coefficients = objective.within_bounds(columns, coefficients)
    if objective.loss == "absolute":
        # Rounded to doubles, the large coefficients of near-copies fall short of the least loss,
        # and a bound must rest on the least.
        reached = _absolute_fit_at(compressed.data, columns, origin, coefficients)
        return reached._replace(objective=min(reached.objective, least))
    firsts = np.flatnonzero(np.diff(owners, prepend=-1))
    by_term = np.add.reduceat(compressed.factor[:, places] * coefficients, firsts, axis=1)
    rss = float(np.square(compressed.factor[:, -1] - by_term.sum(axis=1)).sum())
    met = normals @ coefficients - levels <= _CANCELLED * (np.abs(normals) @ np.abs(coefficients))
    # Ridge keeps the coefficients small, and the residuals alone do not say where to step.
    fixed = np.eye(len(columns)) if objective.ridge else normals[met]
    fit = refined(
        compressed, places, coefficients, rss, lambda: _free_directions(compressed, places, fixed)
    )
    value = fit.rss + objective.ridge * float(np.square(by_term).sum())
    coefficients = objective.within_bounds(columns, fit.coefficients)
    return PenalisedFit(value, coefficients, fit.origin, fit.level, fit.remainders)


def _free_directions(compressed: Compressed, places: Ints, fixed: Floats) -> Floats:
    """Steps that leave fixed @ β alone, and whose fitted values are orthonormal."""
    lengths = compressed.reference_lengths[places]
    free = np.eye(len(places))
    if len(fixed):
        free = linalg.null_space(unit_rows(fixed / lengths, np.zeros(len(fixed)))[0])
    design = compressed.factor[:, places] / lengths @ free
    kept, _, inverse = independent_columns(design, np.zeros(len(design)))
    return free[:, kept] @ inverse / lengths[:, None]


def unit_rows(normals: Any, levels: Floats) -> tuple[Any, Floats]:
    """The same inequalities, dense or sparse, with normals of unit length."""
    lengths = np.sqrt((normals * normals).sum(axis=1))
    lengths[lengths == 0] = 1.0
    return normals / lengths[:, None], levels / lengths


def _with_ridge(centred: Floats, lengths: Floats, owners: Ints, ridge: float) -> Floats:
    """The centred columns, above rows whose squares are the penalty.

    The penalty tells apart columns of different terms, so only a column's own term can alias it.
    """
    centred, penalty = centred.copy(), np.zeros((len(owners), len(owners)))
    for members in np.split(np.arange(len(owners)), np.flatnonzero(np.diff(owners)) + 1):
        if len(members) and ridge:
            own = centred[:, members] / lengths[members]
            kept, factor, inverse = independent_columns(own, np.zeros(len(own)))
            centred[:, members[~kept]] = 0.0
            block = factor[: len(inverse), :-1] * lengths[members[kept]]
            penalty[np.ix_(members[kept], members[kept])] = np.sqrt(ridge) * block
    return np.vstack([centred, penalty])


def _fit_squared(
    compressed: Compressed,
    columns: Ints,
    owners: Ints,
    ridge: float,
    normals: Floats,
    levels: Floats,
) -> Floats | None:
    places = np.searchsorted(compressed.columns, columns)
    centred, lengths = compressed.factor[:, places], compressed.reference_lengths[places]
    centred_lengths = compressed.lengths[places]
    design = _with_ridge(centred, lengths, owners, ridge)
    spreads = np.where(centred_lengths < ALIASING * lengths, lengths, centred_lengths)
    lengths = spreads if ridge else lengths
    y = np.append(compressed.factor[:, -1], np.zeros(len(columns)))
    kept, factor, inverse = independent_columns(design / lengths, y)
    coefficients = np.zeros(len(columns))
    rank = len(inverse)  # a product with it would lose the fit between near-copies
    coefficients[kept] = linalg.solve_triangular(factor[:rank, :rank], factor[:rank, -1])
    coefficients /= lengths
    if (normals @ coefficients < levels).any():
        from bestsubset.linalg.constrained import constrained_least_squares

        rows = unit_rows(normals / spreads, levels)
        solution = constrained_least_squares(design / spreads, y, *rows)
        return None if solution is None else solution / spreads
    return coefficients


def _fit_absolute(
    compressed: Compressed, columns: Ints, normals: Floats, levels: Floats
) -> tuple[Floats | None, float]:
    """The coefficients and the least loss.

    Solved for a step from the least-squares fit, along orthonormal directions.
    Between near-copies such a direction is so long that the solver loses sight of a constraint
    on it. The step is then taken again, along directions in whose length that row counts too.
    """
    data, start = compressed.data, fit_compressed(compressed, columns)
    weights = np.ones(data.rows) if data.weights is None else data.weights
    places = np.searchsorted(compressed.columns, columns)
    x, origin = data.x[:, columns], data.reference_row(columns)
    offsets = data.mean(x - origin[:-1]) * data.intercept
    spread = np.abs(x - origin[:-1] - offsets).max(axis=0)
    spread[spread == 0] = 1.0

    basis = np.zeros((len(columns), int(start.kept.sum())))
    basis[start.kept] = start.inverse_factor * np.sqrt(weights.sum())
    # Aliased columns change no fit, but can help to meet a constraint.
    aliased = np.flatnonzero(~start.kept & bool(len(levels)))
    reference = compressed.reference_lengths[places]
    idle = np.zeros((len(columns), len(aliased)))
    for direction, column in zip(idle.T, aliased.tolist(), strict=True):
        multiples = dependence(compressed.factor[:, places] / reference, start.kept, column)
        direction[:] = multiples / reference * reference[column] / spread[column]
    whole = directions = np.column_stack([idle, basis])

    coefficients, counted = start.coefficients, np.zeros(len(levels), bool)
    while True:
        residuals = residuals_from(data, columns, origin, coefficients)
        level = float(data.mean(residuals)) * data.intercept
        design = np.zeros((data.rows, whole.shape[1] + 1))
        design[:, -1] = data.intercept
        for place, direction in enumerate(directions.T[len(aliased) :], len(aliased)):
            design[:, place] = shifted_dot(x, origin[:-1], direction, -offsets @ direction)
        rates = np.column_stack([normals @ directions, np.zeros(len(levels))])
        # A step that changes no fit is free, so a rate that is only rounding would meet any limit.
        free, sizes = rates[:, : len(aliased)], abs(normals) @ abs(directions[:, : len(aliased)])
        free[np.abs(free) < _CANCELLED * sizes] = 0.0
        rows = unit_rows(rates, levels - normals @ coefficients)
        try:
            step = least_absolute_deviation(design, residuals - level, weights, *rows)
        except SolverError:
            if counted.all():
                raise
            step = None
        if step is None:
            if counted.all():
                return None, math.inf
            broken = (normals @ coefficients < levels) & ~counted
            counted |= broken if broken.any() else True
            coefficients = np.zeros(len(columns))
        else:
            coefficients = coefficients + directions @ step[:-1]
            errors = np.abs(residuals - level - design @ step)
            rounding = 1e-9 * errors.mean() / spread + 1e-14 * np.abs(coefficients)
            broken = (normals @ coefficients + np.abs(normals) @ rounding < levels) & ~counted
            if not broken.any():
                return coefficients, float(weights @ errors)
            counted |= broken
        lengths = unit_rows(normals / spread, levels)[0][counted] * spread @ whole
        factor = triangle(np.vstack([np.eye(whole.shape[1]), lengths]))
        directions = linalg.solve_triangular(factor, whole.T, trans="T").T


def _absolute_fit_at(
    data: Observations, columns: Ints, origin: Floats, coefficients: Floats
) -> PenalisedFit:
    """These coefficients with their best intercept, the weighted median of what they leave."""
    residuals = residuals_from(data, columns, origin, coefficients)
    weights = np.ones(data.rows) if data.weights is None else data.weights
    order = np.argsort(residuals)
    running = np.cumsum(weights[order])
    level = float(residuals[order[np.searchsorted(running, running[-1] / 2)]]) * data.intercept
    return PenalisedFit(float(weights @ np.abs(residuals - level)), coefficients, origin, level)
