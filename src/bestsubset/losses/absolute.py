"""Least absolute deviation."""

import math

import numpy as np
from scipy import linalg

from bestsubset.criteria.definitions import LIKELIHOOD_CRITERIA, Numbers
from bestsubset.errors import SolverError
from bestsubset.linalg.compensated import shifted_dot
from bestsubset.linalg.compression import Compressed, triangle
from bestsubset.linalg.least_squares import (
    Estimate,
    dependence,
    fit_compressed,
    residuals_from,
    unit_rows,
)
from bestsubset.linalg.observations import Floats, Ints, Observations
from bestsubset.linalg.weights import check_spread
from bestsubset.losses.objective import CANCELLED, Loss, Objective

_MOST_SPREAD = 1e6  # of the weights: a heavy row's rounding error counts in full, and not squared
_CANCELLATION = 1e3  # a step that shrinks the coefficients this much has cost them three digits


class AbsoluteLoss(Loss):
    """Σ weight × |residual|: the likelihood of Laplace errors."""

    name, label, power = "absolute", "absolute", 2.0
    criteria, outcome = LIKELIHOOD_CRITERIA, "numbers"

    def errors(self, y: Floats, predictor: Numbers = 0.0) -> Floats:
        return np.abs(y - predictor)

    def deviance(self, rss: Numbers, objective: Numbers, rows: int) -> Numbers:
        return objective**2 / rows

    def highest_loss(self, rss: float, data: Observations) -> float:
        return math.sqrt(data.rows * data.mean_weight * rss)

    def check(self, data: Observations) -> None:
        check_spread(data, _MOST_SPREAD, "under the absolute loss")

    def highest_rss(self, loss: float, data: Observations) -> float:
        return loss**2 / float(data.row_weights.min())  # Σwr² ≤ (Σw|r|)² / min w

    def lowest_loss(self, rss: float, data: Observations) -> float:
        return math.sqrt(rss * data.row_weights.min())

    def fit(
        self, compressed: Compressed, columns: Ints, owners: Ints, objective: Objective
    ) -> Estimate | None:
        coefficients, least = _coefficients(compressed, columns, *objective.inequalities(columns))
        if coefficients is None:
            return None
        data, coefficients = compressed.data, objective.within_bounds(columns, coefficients)
        origin, weights = data.reference_row(columns), data.row_weights
        residuals = residuals_from(data, columns, origin, coefficients)
        median = float(np.quantile(residuals, 0.5, weights=weights, method="inverted_cdf"))
        median *= data.intercept
        # Rounded to doubles, the large coefficients of near-copies fall short of the least loss,
        # and a bound must rest on the least.
        reached = float(weights @ np.abs(residuals - median))
        return Estimate(columns, min(reached, least), coefficients, origin, median)


ABSOLUTE = AbsoluteLoss()


def _coefficients(
    compressed: Compressed, columns: Ints, normals: Floats, levels: Floats
) -> tuple[Floats | None, float]:
    """The coefficients and the least loss.

    Solved for a step from the least-squares fit, along orthonormal directions.
    Between near-copies such a direction is so long that the solver loses sight of a constraint
    on it. The step is then taken again, along directions in whose length that row counts too.
    """
    data, start = compressed.data, fit_compressed(compressed, columns)
    weights = data.row_weights
    indices = np.searchsorted(compressed.columns, columns)
    x, origin = data.x[:, columns], data.reference_row(columns)
    offsets = data.mean(x - origin[:-1]) * data.intercept
    spread = np.abs(x - origin[:-1] - offsets).max(axis=0)
    spread[spread == 0] = 1.0

    basis = np.zeros((len(columns), int(start.kept.sum())))
    basis[start.kept] = start.inverse_factor * np.sqrt(weights.sum())
    # Aliased columns change no fit, but can help to meet a constraint.
    aliased = np.flatnonzero(~start.kept & bool(len(levels)))
    reference = compressed.reference_lengths[indices]
    idle = np.zeros((len(columns), len(aliased)))
    for direction, column in zip(idle.T, aliased.tolist(), strict=True):
        multiples = dependence(compressed.factor[:, indices] / reference, start.kept, column)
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
        free[np.abs(free) < CANCELLED * sizes] = 0.0
        rows = unit_rows(rates, levels - normals @ coefficients)
        try:
            step = _linear_program(design, residuals - level, weights, *rows)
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
            reach = np.abs(coefficients) @ spread
            coefficients = coefficients + directions @ step[:-1]
            errors = np.abs(residuals - level - design @ step)
            rounding = 1e-9 * errors.mean() / spread + 1e-14 * np.abs(coefficients)
            broken = (normals @ coefficients + np.abs(normals) @ rounding < levels) & ~counted
            # A step that cancels far larger coefficients leaves their rounding, for one more step.
            has_cancelled = reach > _CANCELLATION * (np.abs(coefficients) @ spread + errors.mean())
            if not (broken.any() or has_cancelled):
                return coefficients, float(weights @ errors)
            counted |= broken
        lengths = unit_rows(normals / spread, levels)[0][counted] * spread @ whole
        factor = triangle(np.vstack([np.eye(whole.shape[1]), lengths]))
        directions = linalg.solve_triangular(factor, whole.T, trans="T").T


def _linear_program(
    design: Floats, y: Floats, weights: Floats, normals: Floats, levels: Floats
) -> Floats | None:
    """Minimise weights @ |y − design @ x| subject to normals @ x ≥ levels; None if no x can.

    Solves the dual, which has a row for each column and not for each observation: maximise
    y'u + levels'μ with design'u + normals'μ = 0, |u| ≤ weights and μ ≥ 0.
    """
    from bestsubset.linalg.linear_program import load_program, solve_program  # loads HiGHS

    scale = max(np.abs(y).mean(), levels.max(initial=0.0)) or 1.0
    weights = weights / weights.mean()
    none, origin = np.zeros(len(levels)), np.zeros(design.shape[1])
    highs = load_program(
        -np.append(y, levels) / scale,
        (np.append(-weights, none), np.append(weights, none + np.inf)),
        np.vstack([design, normals]).T,
        (origin, origin),
    )
    return -scale * np.array(highs.getSolution().row_dual) if solve_program(highs) else None
