"""The loss that given coefficients reach on the original rows. Nothing is fitted here."""

import math
from collections.abc import Sequence

import numpy as np

from bestsubset.fitting.newton import FamilyEstimate
from bestsubset.fitting.table import FitTable
from bestsubset.linalg.compensated import shifted_dot
from bestsubset.linalg.least_squares import Estimate
from bestsubset.linalg.observations import Flags, Floats, Ints, Observations
from bestsubset.losses import SQUARED
from bestsubset.losses.family import Family
from bestsubset.losses.likelihood import Likelihood
from bestsubset.losses.objective import Loss
from bestsubset.search.problem import TIE, Problem

_ACCURACY = 1e-11  # of a loss
_NEAR_LIMIT = 1e-6
_FAR = 1e6  # times a typical residual
_ROUNDING = 4e-16  # of a residual, relative to the sizes of its terms


def losses(data: Observations, equations: Sequence[Estimate], loss: Loss) -> Floats:
    """Each equation's loss. One matrix product serves all, and those left in doubt are redone."""
    columns, slopes = _side_by_side(equations)
    intercepts = np.array([equation.exact_intercept for equation in equations]).T
    sums, doubtful, constants = summed_losses(data, columns, slopes, *intercepts, loss=loss)
    for place in np.flatnonzero(doubtful).tolist():
        residuals = _exact_residuals(data, equations[place], float(constants[place]))
        sums[place] = data.row_weights @ loss.errors(residuals)
    return sums


def checked_deviances(problem: Problem, table: FitTable) -> Floats:
    """What each model's coefficients reach on the rows.

    NaN where it has none, where that is not the deviance in the table, or where rounding matters.
    """
    data, deviances = problem.data, np.full(len(table), np.nan)
    if np.isnan(table.deviances).all():
        return deviances
    matrix, columns = table.dense_matrix(), table.used[0]
    fitted = np.flatnonzero(np.isfinite(table.deviances + matrix.sum(axis=1)))
    if not len(fitted):
        return deviances
    first = int(data.intercept)
    intercepts, slopes = matrix[fitted, :first].sum(axis=1), matrix[fitted, first:]
    columns, loss = columns[first:], problem.objective.loss
    sums, doubtful, _ = summed_losses(data, columns, slopes, intercepts, 0 * intercepts, loss=loss)
    is_sound = ~doubtful & (np.abs(sums - table.deviances[fitted]) <= TIE * sums)
    # Far from 0, the intercept needs more digits than a stack gives it.
    reach = np.abs(slopes) @ np.abs(data.reference_row(columns)[:-1])
    is_sound &= reach <= _FAR * np.sqrt(sums / (data.rows * data.mean_weight))
    deviances[fitted[is_sound]] = sums[is_sound]
    return deviances


def summed_losses(
    data: Observations, columns: Ints, slopes: Floats, high: Floats, low: Floats, *, loss: Loss
) -> tuple[Floats, Flags, Floats]:
    """For each row of `slopes`, whose intercept is `high` + `low`: the loss, whether rounding
    leaves that in doubt, and the residual of the reference row.
    """
    # Residuals are [x, y] @ slopes + constants, with everything measured from one of the rows.
    origin, is_family = data.reference_row(columns), isinstance(loss, Family)
    slopes = np.column_stack([-slopes, np.full(len(slopes), not is_family)])
    # Far from 0, a double cannot hold the intercept. Only that rounding is made good.
    low = np.clip(low, -np.spacing(np.abs(high)), np.spacing(np.abs(high)))
    point = np.append(origin, [-1.0, -1.0])
    constants = shifted_dot(np.column_stack([slopes, high, low]), np.zeros(len(point)), point)

    sums, squares = np.zeros((2, len(slopes))), np.zeros(len(origin))
    for rows in data.row_chunks(max(len(origin), len(slopes))):
        shifted = data.values(rows, columns)
        shifted -= origin
        residuals, weights = shifted @ slopes.T, data.row_weights[rows]
        residuals += constants
        if is_family:  # y had no slope, so this is the linear predictor with its sign changed
            sums += weights @ loss.errors(
                data.y[rows, None], data.row_offsets[rows, None] - residuals
            )
        elif loss == SQUARED:
            sums += weights @ np.square(residuals, out=residuals)
        else:
            sums += [weights @ np.square(residuals), weights @ loss.errors(residuals)]
        squares += weights @ np.square(shifted, out=shifted)

    error, length = _ROUNDING * (np.abs(slopes) @ np.sqrt(squares)), np.sqrt(sums[0])
    surely_exact = length + error < math.sqrt(data.exact_rss)
    return sums[1], (error > _ACCURACY * length) & ~surely_exact, constants


def deviance(family: Likelihood, data: Observations, fit: FamilyEstimate) -> float:
    """The fit's deviance. A separated row counts as 0 only if the coefficients bring it there."""
    if not fit.separated_rows.any() or data.has_group_effects:
        return family.total(data, fit.linear_predictor(data))
    rows = data.row_weights * family.errors(data.y, fit.linear_predictor(data))
    limit = float(rows[~fit.separated_rows].sum())
    reached = rows[fit.separated_rows].sum() <= _NEAR_LIMIT * (limit + data.mean_weight)
    return limit if reached else float(rows.sum())


def _exact_residuals(data: Observations, equation: Estimate, constant: float) -> Floats:
    columns, slopes = equation.columns, np.append(-equation.coefficients, 1.0)
    origin, last_bits = data.reference_row(columns), np.spacing(np.abs(equation.coefficients))
    remainders = np.clip(equation.remainders, -last_bits, last_bits)  # at most a last bit counts
    residuals, missed = np.empty((2, data.rows))
    for rows in data.row_chunks(len(columns)):
        values = data.values(rows, columns)
        residuals[rows] = shifted_dot(values, origin, slopes, constant)
        missed[rows] = (values - origin)[:, :-1] @ remainders
    return residuals - (missed - data.mean(missed) * data.intercept)


def ridge_penalties(problem: Problem, equations: Sequence[Estimate]) -> Floats:
    """`ridge` times the squared lengths of the terms' centred contributions, for each equation."""
    data = problem.data
    columns, slopes = _side_by_side(equations)
    owners = problem.owners[columns]
    alone = problem.widths[owners] == 1
    origin, means = data.reference_row(columns)[:-1], np.zeros(len(columns))
    if data.intercept:
        for rows in data.row_chunks(len(columns)):
            means += data.row_weights[rows] @ (data.x[rows, columns] - origin)
    means /= data.rows * data.mean_weight
    penalties = np.zeros(len(equations))
    for rows in data.row_chunks(max(len(columns), len(equations))):
        centred, weights = data.x[rows, columns] - origin - means, data.row_weights[rows]
        lengths = np.sqrt(weights @ np.square(centred[:, alone]))
        penalties += np.square(slopes[:, alone] * lengths).sum(axis=1)
        for own in (owners == term for term in np.unique(owners[~alone])):
            penalties += weights @ np.square(centred[:, own] @ slopes[:, own].T)
    return problem.objective.ridge * penalties


def _side_by_side(equations: Sequence[Estimate]) -> tuple[Ints, Floats]:
    """The columns that any equation uses, and each equation's coefficients on them."""
    used = np.concatenate([equation.columns for equation in equations])
    columns, indices = np.unique(used, return_inverse=True)
    rows = np.repeat(np.arange(len(equations)), [len(equation.columns) for equation in equations])
    slopes = np.zeros((len(equations), len(columns)))
    slopes[rows, indices] = np.concatenate([equation.coefficients for equation in equations])
    return columns, slopes
