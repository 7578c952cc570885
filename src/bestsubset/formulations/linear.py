"""The formulations that are mixed-integer linear programs."""

import numpy as np
from pyomo.core import Binary

from bestsubset.formulations.builder import Builder, Expression, Variables, cleaned, dot


def normal_equations(builder: Builder) -> Expression:
    """State the normal equations, under which the RSS is linear in the coefficients.

    The slope c − Gβ is 0 for a selected column, unless its coefficient is at a bound.
    """
    quadratic, box = builder.quadratic, builder.box
    builder.link_by_big_m(limited=False)
    steepest = np.sqrt(np.square(quadratic.matrix).sum(axis=0) + quadratic.ridge) + 1e-6
    slope = builder.add_variables("slope", -steepest, steepest)
    _define_slopes(builder, slope)

    # slope = (a part that is 0 when z is 1) − Σ normal × multiplier
    weights, parts = [[1.0] for _ in slope], [[each] for each in slope]
    beta, z = builder.beta, builder.z
    normals, levels = box.coefficient_rows()
    entries = normals.tocoo()
    columns, signs, levels = entries.col, entries.data, levels[entries.row]
    reachable = np.where(signs > 0, box.lower[columns], -box.upper[columns]) < levels
    columns, signs, levels = columns[reachable], signs[reachable], levels[reachable]
    multiplier = builder.add_variables("multiplier", 0.0, steepest[columns])
    at_bound = builder.add_variables("at_bound", 0.0, np.ones(len(columns)))
    rows = []
    for j, sign, level, force, binds in zip(
        columns.tolist(), signs, levels.tolist(), multiplier, at_bound, strict=True
    ):
        binds.domain = Binary
        weights[j].append(sign)
        parts[j].append(force)
        reach = max(sign * box.lower[j], sign * box.upper[j], level, 0.0)
        rows += [
            dot([sign, -level], [beta[j], z[j]]) >= 0,
            dot([sign, reach - level], [beta[j], binds]) <= reach,
            dot([1, -steepest[j]], [force, binds]) <= 0,
            dot([1, -1], [binds, z[j]]) <= 0,
        ]
    builder.add_rows("complementarity", rows)
    stationary = (
        dot([*(sign * np.array(weights[j])), most], [*parts[j], z[j]]) <= most
        for j, most in enumerate(steepest.tolist())
        for sign in (1, -1)
    )
    builder.add_rows("stationary", stationary)

    # RSS = y'y − c'β − β'slope, and β'slope = −Σ level × multiplier.
    binding = dot(levels, multiplier)
    if box.centre is not None:
        # y'y − c'β = (the full fit's RSS) + b'slope, in which no large numbers cancel.
        return dot(box.centre, slope) + binding
    y = quadratic.y / box.scale
    return float(y @ y - box.offset / box.unit) + dot(-y @ quadratic.matrix, beta) + binding


def _define_slopes(builder: Builder, slope: Variables) -> None:
    quadratic, beta = builder.quadratic, builder.beta
    matrix, y = cleaned(quadratic.matrix), quadratic.y / builder.box.scale
    if len(beta) <= 2 * len(y):
        rows = zip(cleaned(quadratic.gram), slope, (y @ matrix).tolist(), strict=True)
        builder.add_rows("normal", (dot([*row, 1], [*beta, own]) == c for row, own, c in rows))
        return
    # Through the residuals, so that no columns × columns matrix is formed.
    residual = builder.add_variables("residual", np.full(len(y), -np.inf), np.inf)
    rows = zip(matrix, residual, y.tolist(), strict=True)
    builder.add_rows("fit", (dot([*row, 1], [*beta, own]) == value for row, own, value in rows))
    normal = (
        dot([*column, -quadratic.ridge, -1], [*residual, beta[j], slope[j]]) == 0
        for j, column in enumerate(matrix.T)
    )
    builder.add_rows("normal", normal)


def absolute(builder: Builder) -> Expression:
    """Least absolute deviation."""
    design, y, weights = builder.box.absolute_rows()
    builder.link_by_big_m()
    free = np.array([np.inf if builder.subproblem.problem.data.intercept else 0.0])
    (intercept,) = builder.add_variables("intercept", -free, free)
    over = builder.add_variables("over", np.zeros(len(y)), np.inf)
    under = builder.add_variables("under", np.zeros(len(y)), np.inf)
    rows = (
        dot([*row, 1, 1, -1], [*builder.beta, intercept, over[i], under[i]]) == float(y[i])
        for i, row in enumerate(cleaned(design))
    )
    builder.add_rows("fit", rows)
    return dot(np.append(weights, weights), [*over, *under])
