"""The formulations with a quadratic objective."""

import math

import numpy as np
from scipy import linalg

from bestsubset.formulations.builder import Builder, Expression, Variables, cleaned, dot
from bestsubset.linalg.compression import triangle
from bestsubset.linalg.observations import Floats


def big_m(builder: Builder) -> Expression:
    """The MIQP of Bertsimas, King and Mazumder, on proved intervals."""
    builder.link_by_big_m()
    _limit_l1_norm(builder)
    return _quadratic_excess(builder)


def _limit_l1_norm(builder: Builder) -> None:
    """|β|₁ ≤ √(nonzeros) × |β|₂, where that says more than the intervals do."""
    subproblem, box, beta = builder.subproblem, builder.box, builder.beta
    largest = np.maximum(np.abs(box.lower), np.abs(box.upper))
    nonzeros = np.sort(subproblem.widths)[::-1][: subproblem.terms_left].sum()
    implied = np.sort(subproblem.by_term(largest))[::-1][: subproblem.terms_left].sum()
    if not box.proved or (limit := math.sqrt(nonzeros) * box.length) >= implied:
        return
    magnitude = builder.add_variables("magnitude", 0.0, largest)
    pairs = zip(magnitude, beta, strict=True)
    rows = [dot([1, sign], pair) >= 0 for pair in pairs for sign in (1, -1)]
    builder.add_rows("l1", [*rows, dot(np.ones(len(beta)), magnitude) <= float(limit)])


def sos1(builder: Builder) -> Expression:
    """State the choice with special ordered sets, which need no bound on the coefficients."""
    builder.link_by_sos1()
    return _quadratic_excess(builder)


def fitted_values(builder: Builder) -> Expression:
    """For p > n: the fitted values are variables, so the loss has only n squares."""
    # Each is measured from its response, so that no large squares cancel.
    quadratic, box = builder.quadratic, builder.box
    builder.link_by_sos1()
    y, constant = quadratic.y / box.scale, -box.offset / box.unit
    loss = _residual_squares(builder, quadratic.matrix, y, constant)
    return loss + _squares(quadratic.ridge, builder.beta)


def perspective(builder: Builder) -> Expression:
    """The separable part of the loss, Σ dβ², is replaced by Σ dβ²/z."""
    quadratic, box = builder.quadratic, builder.box
    builder.link_by_big_m()
    diagonal, ellipsoids = quadratic.diagonal, quadratic.ellipsoids
    if diagonal is None or ellipsoids is None:  # a singular G has no separable part
        return _quadratic_excess(builder)

    # Measured from the full fit b, each part lies between 0 and 1, and no large squares cancel.
    centre, beta, z = ellipsoids.centres[0] / box.scale, builder.beta, builder.z
    shift = builder.add_variables("shift", -(diagonal**-0.5), diagonal**-0.5)
    rows = (dot([1, -b, -1], own) == 0 for b, *own in zip(centre, beta, z, shift, strict=True))
    builder.add_rows("shifted", rows)
    square = builder.add_variables("square", np.zeros(len(beta)), 1.0)
    cones = zip(diagonal.tolist(), shift, square, z, strict=True)
    builder.add_rows("cones", (d * s * s - v * on <= 0 for d, s, v, on in cones))

    factor = quadratic.matrix
    if not quadratic.is_wide:
        factor = linalg.cholesky(quadratic.gram - np.diag(diagonal))
    dropped = diagonal * centre**2
    loss = _residual_squares(builder, factor, factor @ centre, 0.0)
    return loss + dot(np.ones(len(z)), square) + float(dropped.sum()) - dot(dropped, z)


def _residual_squares(
    builder: Builder, factor: Floats, target: Floats, constant: float
) -> Expression:
    """|factor @ β − target|² + constant, which is at most the excess, and so at most 1.

    Each entry gets a variable, since solvers do far better with separate squares.
    """
    beta, farthest = builder.beta, math.sqrt(max(1 - constant, 0.0))
    residual = builder.add_variables("residual", np.full(len(target), -farthest), farthest)
    rows = zip(cleaned(factor), residual, target.tolist(), strict=True)
    builder.add_rows("fit", (dot([*row, 1], [*beta, left]) == value for row, left, value in rows))
    return _squares(1.0, residual) + constant


def _quadratic_excess(builder: Builder) -> Expression:
    """The squared loss and the ridge penalty, through a triangular factor."""
    quadratic, box, width = builder.quadratic, builder.box, len(builder.beta)
    both = np.column_stack([quadratic.matrix, quadratic.y / box.scale])
    apart = quadratic.ridge if quadratic.is_wide else 0.0
    if quadratic.ridge and not apart:
        both = np.vstack([both, math.sqrt(quadratic.ridge) * np.eye(width, width + 1)])
    factor = triangle(both)
    constant = float(np.square(factor[width:, -1]).sum() - box.offset / box.unit)
    loss = _residual_squares(builder, factor[:width, :-1], factor[:width, -1], constant)
    return loss + _squares(apart, builder.beta)


def _squares(weights: Floats | float, variables: Variables) -> Expression:
    pairs = zip(np.broadcast_to(weights, len(variables)).tolist(), variables, strict=True)
    return sum(weight * variable * variable for weight, variable in pairs if weight)
