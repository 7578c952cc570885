"""A lower bound that counts terms, for a quadratic, and the ellipsoid that comes with it.

A charge is a concave quadratic in β that is never above τ² × the count of β's terms. So

    quadratic(β) + τ² × count  ≥  quadratic(β) + charge(β).

If the right side is convex, its minimum is a bound, and the coefficients that could beat a cutoff
lie in an ellipsoid. With the best charge this is the perspective bound; charges.py finds it.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from bestsubset.linalg.observations import Flags, Floats, Ints

_MARGIN = 1e-11  # of the diagonal, for each column: covers rounding in the matrix and its factor
_ROUNDING = 1e-7  # of a square that the inverse of a factor gives


class Quadratic(NamedTuple):
    """constant − 2 products'β + β' matrix β"""

    constant: float
    products: Floats
    matrix: Floats

    def with_matrix(self, matrix: Floats, point: Floats) -> "Quadratic":
        """The quadratic with this matrix that has the same value and gradient at the point."""
        moved = (matrix - self.matrix) @ point
        return Quadratic(self.constant + float(point @ moved), self.products + moved, matrix)


def lowered(matrix: Floats) -> Floats:
    """A copy with room for the rounding in the matrix, and in a Cholesky factor of it."""
    matrix = matrix.copy()
    matrix.flat[:: len(matrix) + 1] *= 1 - _MARGIN * len(matrix)
    return matrix


class Charge(NamedTuple):
    """constant + 2 products'β − β' matrix β, for the counted columns of the basis.

    Outside groups, a term of weight ω has the part 2τ√ω u'β − (u'β)².
    """

    constant: float
    products: Floats
    matrix: Floats
    tau: float
    # These cover the groups' references too.
    slopes: Floats  # u, by column
    # By term.
    surplus: Floats  # in a group: how much more it can be charged if it is in; if out, when < 0
    is_grouped: Flags


class Ellipsoid(NamedTuple):
    """quadratic(β) + τ² × count ≥ least + |root⁻¹(β − centre)|²"""

    least: float
    centre: Floats
    root: Floats  # upper triangular


def ellipsoid(quadratic: Quadratic, charge: Charge | None = None) -> Ellipsoid | None:
    """Prove the bound for this charge; None if the sum is not convex."""
    constant, products, matrix = quadratic.constant, quadratic.products, lowered(quadratic.matrix)
    if charge is not None:
        first, products = len(products) - len(charge.products), products.copy()
        constant += charge.constant
        products[first:] -= charge.products
        matrix[first:, first:] -= charge.matrix
    factor, failed = lapack.dpotrf(matrix.T, overwrite_a=True)
    if failed:
        return None
    root = lapack.dtrtri(factor, overwrite_c=True)[0]
    whitened = products @ root
    least = constant - (whitened @ whitened) * (1 + _ROUNDING)
    return Ellipsoid(least, root @ whitened, root) if math.isfinite(least) else None


def rises(
    found: Ellipsoid, charge: Charge, widths: Ints, weights: Ints, groups: Floats
) -> tuple[Floats, Floats]:
    """By counted term, how much the bound rises at least: if the term is in, and if it is out.

    Outside groups, a term that is in adds (τ√ω − u'β)², which the charge left out. One that is
    out has β = 0, unless it belongs to one of the exact `groups`, whose basis mixes its members.
    """
    first, count = len(found.centre) - len(charge.products), len(charge.slopes)
    root, centre = np.zeros((count, len(found.centre))), np.zeros(count)
    root[: len(charge.products)], centre[: len(charge.products)] = (
        found.root[first:],
        found.centre[first:],
    )
    own = np.where(groups.any(axis=0), 0.0, centre)
    used, squares = charge.slopes * centre, np.square(own)
    moves_in, moves_out = charge.slopes[:, None] * root, own[:, None] * root
    if count > len(widths):
        starts = np.cumsum(widths) - widths
        used, squares, moves_in, moves_out = (
            np.add.reduceat(values, starts) for values in (used, squares, moves_in, moves_out)
        )
    unused = np.square(charge.tau * np.sqrt(weights) - used)
    if_in = unused / (1 + np.einsum("ij,ij->i", moves_in, moves_in))
    if_in = np.where(charge.is_grouped, np.maximum(charge.surplus, 0.0), if_in)
    if_out = np.square(squares) / np.maximum(np.einsum("ij,ij->i", moves_out, moves_out), 1e-300)
    if_out -= np.minimum(charge.surplus, 0.0)
    return if_in * (1 - 100 * _ROUNDING), if_out * (1 - 100 * _ROUNDING)
