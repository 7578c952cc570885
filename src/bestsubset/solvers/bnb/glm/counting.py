"""A lower bound that counts terms, for a quadratic, and the ellipsoid that comes with it.

Whatever u is, a term with the coefficients β counts for at least 1 − (1 − u'β/τ)², which is 0 if
the term is out and at most 1 if it is in. So with the multiplier τ²,

    quadratic(β) + τ² × count  ≥  quadratic(β) + Σ_terms [2τ u'β − (u'β)²].

The right side is a quadratic too. If it is convex, its minimum is a bound, and the coefficients
that could beat a cutoff lie in an ellipsoid. With the best u this is the perspective bound at its
best diagonal. A term that counts ω times has τ√ω in place of τ.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from bestsubset.linalg.observations import Floats, Ints

_MARGIN = 1e-11  # of the diagonal, for each column: covers rounding in the matrix and its factor
_SHARES = (1.0, 0.97, 0.9, 0.8, 0.65, 0.5, 0.25, 0.0)  # of u, tried in turn
_ROUNDING = 1e-7  # of a square that the inverse of a factor gives
_NEWTON_STEPS = 6
_SOLVED = 0.03  # of the gap: a step that promises less is not taken
_BARRIER = 1.5  # the barrier's weight, as a multiple of the gap for each column


class Quadratic(NamedTuple):
    """constant − 2 products'β + β' matrix β"""

    constant: float
    products: Floats
    matrix: Floats


class Terms:
    """The counted terms, whose columns come last and in order."""

    def __init__(self, first: int, widths: Ints, weights: Ints) -> None:
        self.first, self.widths, self.weights = first, widths, weights
        self.roots = np.sqrt(weights).repeat(widths)  # by column
        self._starts = np.cumsum(widths) - widths
        owners = np.arange(len(widths)).repeat(widths)
        self.pairs = np.nonzero(owners[:, None] == owners)  # of columns in one term
        self._has_blocks = len(owners) > len(widths)

    def totals(self, values: Floats, axis: int = 0) -> Floats:
        """Sum over each term's columns."""
        return np.add.reduceat(values, self._starts, axis) if self._has_blocks else values

    def spread_totals(self, values: Floats, axis: int = 0) -> Floats:
        """Sum over each term's columns, and repeat the sum for each of them."""
        return self.totals(values, axis).repeat(self.widths, axis) if self._has_blocks else values

    def less_squares(self, matrix: Floats, slopes: Floats) -> Floats:
        """A copy of the matrix, less uu' for each term."""
        (rows, columns), less = self.pairs, matrix.copy()
        less[self.first + rows, self.first + columns] -= slopes[rows] * slopes[columns]
        return less

    def less_slopes(self, products: Floats, slopes: Floats, tau: float) -> Floats:
        less = products.copy()
        less[self.first : self.first + len(slopes)] -= tau * self.roots * slopes
        return less


class Ellipsoid(NamedTuple):
    """quadratic(β) + τ² × count ≥ least + |root⁻¹(β − centre)|²"""

    least: float
    centre: Floats
    root: Floats  # upper triangular
    slopes: Floats  # the u that it rests on


_NO_TERMS, _NO_SLOPES = Terms(0, np.zeros(0, np.intp), np.zeros(0, np.intp)), np.zeros(0)


def ellipsoid(
    quadratic: Quadratic, terms: Terms = _NO_TERMS, slopes: Floats = _NO_SLOPES, tau: float = 0.0
) -> Ellipsoid | None:
    """Prove the bound for these u, shrunk if they have to be; None if even u = 0 fails."""
    matrix = quadratic.matrix.copy()
    matrix[np.diag_indices(len(matrix))] *= 1 - _MARGIN * len(matrix)
    if (found := _feasible(matrix, terms, slopes)) is None:
        return None
    slopes, factor = found
    root = lapack.dtrtri(factor)[0]
    whitened = terms.less_slopes(quadratic.products, slopes, tau) @ root
    least = quadratic.constant - (whitened @ whitened) * (1 + _ROUNDING)
    return Ellipsoid(least, root @ whitened, root, slopes) if math.isfinite(least) else None


def rises(found: Ellipsoid, terms: Terms, tau: float) -> tuple[Floats, Floats]:
    """By term, how much the bound rises at least: if the term is in, and if it is out.

    A term that is in adds (τ − u'β)², which the bound left out. One that is out has β = 0.
    """
    root, centre = found.root[terms.first :], found.centre[terms.first :]
    unused = tau * np.sqrt(terms.weights) - terms.totals(found.slopes * centre)
    variances = np.square(terms.totals(found.slopes[:, None] * root)).sum(axis=1)
    if_in = np.square(unused) / (1 + variances)
    variances = np.square(terms.totals(centre[:, None] * root)).sum(axis=1)
    if_out = np.square(terms.totals(np.square(centre))) / np.maximum(variances, 1e-300)
    return if_in * (1 - 100 * _ROUNDING), if_out * (1 - 100 * _ROUNDING)


def _factor(matrix: Floats) -> Floats | None:
    factor, failed = lapack.dpotrf(matrix.T)
    return None if failed else factor


def _inverse(factor: Floats) -> Floats:
    root = lapack.dtrtri(factor)[0]
    return root @ root.T


def _feasible(matrix: Floats, terms: Terms, slopes: Floats) -> tuple[Floats, Floats] | None:
    """u, shrunk until the matrix less its squares is definite, and the factor of that."""
    for share in _SHARES:
        if (factor := _factor(terms.less_squares(matrix, share * slopes))) is not None:
            return share * slopes, factor
    return None


class Fitted(NamedTuple):
    slopes: Floats
    tau: float
    point: Floats  # at which the bound's quadratic is least
    inverse: Floats  # of that quadratic's matrix


def fit_slopes(
    model: Quadratic, proved: Floats, terms: Terms, slopes: Floats, tau: float,
    counts: Floats, cutoffs: Floats,
) -> Fitted | None:  # fmt: skip
    """Improve u and τ by Newton's method. Nothing here has to be exact.

    The bound is that of `model`, which has the deviance's own curvature. A barrier keeps the
    `proved` curvature, less the squares, far from singular, so that the ellipsoid is small.
    A model with one of the `counts` is of interest up to the matching one of the `cutoffs`.
    """
    if (found := _feasible(proved, terms, slopes)) is None:
        return None
    (slopes, inner), own = found, slice(terms.first, None)
    if (outer := _factor(terms.less_squares(model.matrix, slopes))) is None:
        return None
    for step in range(_NEWTON_STEPS + 1):
        inverse = _inverse(outer)
        if slopes.any():
            tau = _best_tau(model, inverse, terms, slopes, tau, counts, cutoffs)
        products = terms.less_slopes(model.products, slopes, tau)
        point = inverse @ products
        gap = (cutoffs + tau**2 * counts).max() - (model.constant - products @ point)
        if step == _NEWTON_STEPS or gap < -0.2 * tau**2 or not len(slopes):
            break
        barrier = _BARRIER * max(gap, 0.3 * tau**2) / len(point)
        move, promise = _newton_step(
            terms, slopes, tau, point[own], inverse[own, own], barrier, _inverse(inner)[own, own]
        )
        if promise < _SOLVED * max(gap, tau**2):
            break
        before = 2 * barrier * np.log(inner.diagonal()).sum() - products @ point
        for share in 0.5 ** np.arange(8):
            trial = slopes + share * move
            if (new_inner := _factor(terms.less_squares(proved, trial))) is None:
                continue
            if (new_outer := _factor(terms.less_squares(model.matrix, trial))) is None:
                continue
            products = terms.less_slopes(model.products, trial, tau)
            whitened = lapack.dtrtrs(new_outer, products, trans=1)[0]
            after = 2 * barrier * np.log(new_inner.diagonal()).sum() - whitened @ whitened
            if after > before + 0.3 * share * promise:
                slopes, inner, outer = trial, new_inner, new_outer
                break
        else:
            break
    return Fitted(slopes, tau, point, inverse)


def _newton_step(
    terms: Terms, slopes: Floats, tau: float, point: Floats, inverse: Floats,
    barrier: float, proved_inverse: Floats,
) -> tuple[Floats, float]:  # fmt: skip
    """The step in u for the bound plus barrier × log det, and the gain that it promises."""
    unused = tau * terms.roots - terms.spread_totals(slopes * point)
    leaning = terms.spread_totals(proved_inverse * slopes, 1)
    gradient = unused * point - barrier * leaning.diagonal()
    half = unused[:, None] * inverse - point[:, None] * terms.spread_totals(
        slopes[:, None] * inverse
    )
    hessian = half * unused - terms.spread_totals(half * slopes, 1) * point
    hessian += barrier * (
        proved_inverse * terms.spread_totals(slopes[:, None] * leaning) + leaning * leaning.T
    )
    rows, columns = terms.pairs
    hessian[rows, columns] += point[rows] * point[columns] + barrier * proved_inverse[rows, columns]
    if (factor := _factor(hessian)) is None:
        return gradient, 0.0
    move = lapack.dpotrs(factor, gradient)[0]
    return move, float(move @ gradient)


def _best_tau(
    model: Quadratic, inverse: Floats, terms: Terms, slopes: Floats, tau: float,
    counts: Floats, cutoffs: Floats,
) -> float:  # fmt: skip
    """The τ, within a factor of two of this one, that leaves the least gap with these u."""
    direction = terms.less_slopes(np.zeros(len(inverse)), slopes, -1.0)
    moved = inverse @ direction
    candidates = tau * 2.0 ** np.linspace(-1, 1, 33)
    if len(counts) > 1 and cutoffs[0] > cutoffs[-1] and counts[-1] > counts[0]:
        kink = math.sqrt((cutoffs[0] - cutoffs[-1]) / (counts[-1] - counts[0]))
        candidates = np.append(candidates, kink)
    highest = (cutoffs + np.square(candidates)[:, None] * counts).max(axis=1)
    gaps = highest + candidates * (candidates * (direction @ moved) - 2 * model.products @ moved)
    return float(candidates[gaps.argmin()])
