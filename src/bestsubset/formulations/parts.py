"""Pieces that several formulations share. Rows are built from Python floats, for speed."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from pyomo.core import ConcreteModel, ConstraintList, SOSConstraint, Var
from pyomo.core.expr import LinearExpression, MonomialTermExpression
from scipy import sparse

from bestsubset.linalg.compression import triangle
from bestsubset.linalg.observations import Floats
from bestsubset.presolve.coefficient_bounds import Box, coefficient_rows
from bestsubset.presolve.subproblem import Subproblem

Expression = Any  # Pyomo has no common type for variables and expressions
Variables = Sequence[Any]


def dot(weights: Floats | Sequence[float], variables: Variables) -> Expression:
    pairs = zip(np.asarray(weights, float).tolist(), variables, strict=True)
    return LinearExpression([MonomialTermExpression(pair) for pair in pairs if pair[0]])


def dots(matrix: sparse.csr_array, variables: Variables) -> Iterator[Expression]:
    for first, last in itertools.pairwise(matrix.indptr):
        yield dot(matrix.data[first:last], [variables[j] for j in matrix.indices[first:last]])


def finite_limits(lower: Any, upper: Any) -> list[tuple[float | None, ...]]:
    """Pairs as Pyomo takes them. At least one side must be an array."""
    pairs = np.column_stack(np.broadcast_arrays(lower, upper)).tolist()
    return [tuple(side if math.isfinite(side) else None for side in pair) for pair in pairs]


def cleaned(matrix: Floats) -> Floats:
    """Without the rounding errors that stand where a matrix of entries up to about 1 has zeros."""
    return np.where(np.abs(matrix) < 1e-14, 0.0, matrix)


def add_variables(model: ConcreteModel, name: str, lower: Any, upper: Any) -> Variables:
    limits = finite_limits(lower, upper)
    model.add_component(name, Var(range(len(limits)), bounds=lambda _, index: limits[index]))
    return list(model.component(name).values())


def add_rows(model: ConcreteModel, name: str, rows: Iterable[Expression]) -> None:
    model.add_component(name, constraints := ConstraintList())
    for row in rows:
        constraints.add(row)


def indicators(model: ConcreteModel, subproblem: Subproblem) -> Variables:
    """Each column's term's indicator."""
    z = list(model.z.values())
    return [z[owner] for owner in subproblem.owners]


def add_coefficients(model: ConcreteModel, box: Box) -> Variables:
    return add_variables(model, "beta", np.minimum(box.lower, 0), np.maximum(box.upper, 0))


def link_by_big_m(model: ConcreteModel, subproblem: Subproblem, box: Box) -> Variables:
    """β, with lower × z ≤ β ≤ upper × z."""
    beta = add_coefficients(model, box)
    pairs = list(zip(beta, indicators(model, subproblem), strict=True))
    add_rows(model, "above", (dot([1, -box.lower[j]], pair) >= 0 for j, pair in enumerate(pairs)))
    add_rows(model, "below", (dot([1, -box.upper[j]], pair) <= 0 for j, pair in enumerate(pairs)))
    return beta


def link_by_sos1(model: ConcreteModel, subproblem: Subproblem, box: Box) -> Variables:
    """β, with at most one of β and 1 − z away from 0. A guessed box is left out."""
    if box.proved:
        beta = add_coefficients(model, box)
    else:
        beta = add_variables(model, "beta", np.full(len(box.lower), -np.inf), np.inf)
    out = add_variables(model, "out", np.zeros(len(subproblem.terms)), 1.0)
    pairs = zip(out, model.z.values(), strict=True)
    add_rows(model, "complement", (dot([1, 1], pair) == 1 for pair in pairs))
    sets = list(zip(beta, [out[owner] for owner in subproblem.owners], strict=True))
    model.either = SOSConstraint(range(len(sets)), sos=1, rule=lambda _, j: (sets[j], [1, 2]))
    return beta


def limit_coefficients(
    model: ConcreteModel, subproblem: Subproblem, box: Box, beta: Variables
) -> None:
    """The user's bounds and constraints. A row on no column that can be fitted is a constant."""
    normals, levels = coefficient_rows(subproblem, box)
    rows = zip(dots(normals, beta), levels.tolist(), strict=True)
    add_rows(model, "limits", (body >= level for body, level in rows if body.nargs()))


def squares(weights: Floats | float, variables: Variables) -> Expression:
    pairs = zip(np.broadcast_to(weights, len(variables)).tolist(), variables, strict=True)
    return sum(weight * variable * variable for weight, variable in pairs if weight)


def residual_squares(
    model: ConcreteModel, factor: Floats, target: Floats, constant: float
) -> Expression:
    """|factor @ β − target|² + constant, which is at most the excess, and so at most 1.

    Each entry gets a variable, since solvers do far better with separate squares.
    """
    beta, farthest = list(model.beta.values()), math.sqrt(max(1 - constant, 0.0))
    residual = add_variables(model, "residual", np.full(len(target), -farthest), farthest)
    rows = zip(cleaned(factor), residual, target.tolist(), strict=True)
    add_rows(model, "fit", (dot([*row, 1], [*beta, left]) == value for row, left, value in rows))
    return squares(1.0, residual) + constant


def quadratic_excess(
    model: ConcreteModel, subproblem: Subproblem, box: Box, beta: Variables
) -> Expression:
    """The squared loss and the ridge penalty, through a triangular factor."""
    quadratic, width = subproblem.quadratic, len(beta)
    both = np.column_stack([quadratic.matrix, quadratic.y / box.scale])
    apart = quadratic.ridge if quadratic.is_wide else 0.0
    if quadratic.ridge and not apart:
        both = np.vstack([both, math.sqrt(quadratic.ridge) * np.eye(width, width + 1)])
    factor = triangle(both)
    constant = float(np.square(factor[width:, -1]).sum() - box.offset / box.unit)
    loss = residual_squares(model, factor[:width, :-1], factor[:width, -1], constant)
    return loss + squares(apart, beta)
