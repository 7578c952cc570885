"""The least-squares fit of one set of columns, and the one rule for aliasing."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.linalg import lapack

from bestsubset.linalg.compensated import Pair, careful_dot, exact_dot, shifted_dot, two_sum
from bestsubset.linalg.compression import Compressed, compress, triangle
from bestsubset.linalg.observations import ALIASING, Flags, Floats, Ints, Observations

_RSS_ACCURACY = 1e-11


@dataclass(frozen=True, eq=False)
class Estimate:
    """Fitted coefficients, in the order of `columns`."""

    columns: Ints
    objective: float  # infinite if no coefficients meet the constraints
    coefficients: Floats
    origin: Floats  # a point among the rows, y's last; zeros without an intercept
    level: float  # the intercept, when the columns and y are measured from `origin`
    remainders: Floats | float = 0.0  # what rounding took from the coefficients, where it matters
    effects: Floats | None = None  # in a family, those of the design's structure

    @property
    def intercept(self) -> float:
        """0 when the model has none."""
        return self.exact_intercept.high

    @cached_property
    def exact_intercept(self) -> Pair:
        return exact_dot(self.origin[:-1], -self.coefficients, self.origin[-1], self.level)

    def linear_predictor(self, data: Observations) -> Floats:
        """On these rows, with their offset; only that, if no coefficients meet the limits."""
        if not np.isfinite(self.objective):
            return data.row_offsets.copy()
        columns, origin = self.columns, self.origin[:-1]
        values, constant = data.row_offsets.copy(), self.origin[-1] + self.level
        values += data.structure.row_effects(self.effects)
        for rows in data.row_chunks(len(columns)):
            values[rows] += careful_dot(data.x[rows, columns], self.coefficients, constant, origin)
        return values


@dataclass(frozen=True, eq=False, kw_only=True)
class LeastSquares(Estimate):
    rank: int  # it includes `data.base_rank`
    kept: Flags  # a basis: of aliased columns, the earlier ones stay, and the others get 0
    identifiable: Flags  # False for every column that takes part in an exact dependence
    inverse_factor: Floats  # U, with UU' the inverse of the kept columns' centred cross-products
    means: Floats

    @property
    def rss(self) -> float:
        return self.objective

    def unit_error_factor(self, data: Observations) -> Floats:
        """U, with UU′ the covariance of the intercept, if any, and the coefficients, for errors of
        variance 1.
        """
        factor = np.zeros((1 + len(self.columns), 1 + len(self.inverse_factor)))
        factor[0, 0] = (data.rows * data.mean_weight) ** -0.5
        factor[0, 1:] = -self.means[self.kept] @ self.inverse_factor
        factor[1:, 1:][self.kept] = self.inverse_factor
        return factor if data.intercept else factor[1:, 1:]


def residuals_from(
    data: Observations, columns: Ints, origin: Floats, coefficients: Floats
) -> Floats:
    """With the columns and y measured from `origin`; right even where large coefficients cancel."""
    weights, residuals = np.append(-coefficients, 1.0), np.empty(data.rows)
    for rows in data.row_chunks(len(columns)):
        residuals[rows] = shifted_dot(data.values(rows, columns), origin, weights)
    return residuals


def least_squares(data: Observations, columns: Ints) -> LeastSquares:
    """Fit ascending `columns` by QR."""
    return fit_compressed(compress(data, columns), columns)


def fit_compressed(compressed: Compressed, columns: Ints) -> LeastSquares:
    """Fit ascending `columns`, which must be among those compressed."""
    data = compressed.data
    indices = compressed.columns.searchsorted(columns)
    lengths = compressed.reference_lengths[indices]
    scaled = compressed.factor[:, indices] / lengths  # take() would copy a Fortran array whole
    kept, factor, inverse = independent_columns(scaled, compressed.factor[:, -1])
    rank, lengths, left = len(inverse), lengths[kept], factor[len(inverse) :, -1]
    solution = solve_triangle(factor[:rank, :rank], factor[:rank, -1])
    coefficients = np.zeros(len(columns))
    coefficients[kept] = solution / lengths
    rss, inverse_factor = float(left @ left), inverse / lengths[:, None]
    estimate = refined(
        compressed, indices, coefficients, rss, lambda: np.eye(len(kept))[:, kept] @ inverse_factor
    )
    identifiable = kept.copy()
    if 0 < rank < len(kept):
        identifiable[kept] = np.abs(aliased_shares(scaled, kept)[0]).max(axis=1) < np.sqrt(ALIASING)
    return LeastSquares(
        **vars(estimate),
        rank=rank + data.base_rank,
        kept=kept,
        identifiable=identifiable,
        inverse_factor=inverse_factor,
        means=compressed.means[indices],
    )


def keeps_its_digits(compressed: Compressed, reach: Any, rss: Any) -> Any:
    """Whether the factor can be trusted for a fit with this RSS, and this Σ|β||x|; or many."""
    # Rounding moves the residual by about precision × (|y| + Σ|β||x|).
    error, length = compressed.precision * (reach + compressed.data.total**0.5), rss**0.5
    return (error <= _RSS_ACCURACY * length) | ((length + error) ** 2 <= compressed.data.exact_rss)


def refined(
    compressed: Compressed,
    indices: Ints,
    coefficients: Floats,
    rss: float,
    free_directions: Callable[[], Floats],
) -> Estimate:
    """The fit as it is or, where the factor has lost digits, after a step of iterative refinement.

    The step is along `free_directions()`, whose fitted values must be orthonormal.
    """
    data, columns = compressed.data, compressed.columns[indices]
    if keeps_its_digits(compressed, float(np.abs(coefficients) @ compressed.lengths[indices]), rss):
        level = compressed.offsets[-1] - compressed.offsets[indices] @ coefficients
        origin = np.concatenate([compressed.origin[indices], compressed.origin[-1:]])
        return Estimate(columns, rss, coefficients, origin, float(level))
    origin = data.reference_row(columns)
    residuals = residuals_from(data, columns, origin, coefficients)
    weighted = residuals - data.mean(residuals) * data.intercept
    weighted *= 1.0 if data.weights is None else data.weights
    chunks, directions = list(data.row_chunks(len(columns))), free_directions()
    gradient = sum(weighted[rows] @ (data.x[rows, columns] - origin[:-1]) for rows in chunks)
    step = directions @ (gradient @ directions)
    for rows in chunks:
        residuals[rows] -= (data.x[rows, columns] - origin[:-1]) @ step
    left, mean = data.centre(residuals[:, None])
    coefficients, remainders = two_sum(coefficients, step)
    level = mean[0] + (compressed.means[indices] - origin[:-1]) @ remainders
    rss = float(np.square(left).sum())
    return Estimate(columns, rss, coefficients, origin, float(level), remainders)


def independent_columns(scaled: Floats, y: Floats) -> tuple[Flags, Floats, Floats]:
    """Apply the aliasing rule to centred columns that were divided by their reference lengths.

    Returns the columns kept, R of [kept columns, y], and the inverse of the kept columns' R.
    """
    kept = np.ones(scaled.shape[1], dtype=bool)
    factor = triangle(np.concatenate([scaled, y[:, None]], axis=1))
    while True:
        rank = factor.shape[1] - 1
        sound = np.abs(factor.diagonal()[:rank]) >= ALIASING
        if np.count_nonzero(sound) < rank:
            # Pivots after the first tiny one mean nothing, but a column that the columns
            # before that one already span can go in the same step.
            first = int(np.append(sound, False).argmin())
            gone = np.linalg.norm(factor[first:, :rank], axis=0) < ALIASING
            gone[:first] = False
        else:
            inverse = invert_triangle(factor[:rank, :rank])
            # What is left of a column after all the others is 1 / |its row of the inverse|.
            spanned = (np.square(inverse).sum(axis=1) > ALIASING**-2).nonzero()[0]
            if not len(spanned):
                return kept, factor, inverse
            first = spanned[-1]
            gone = np.arange(rank) == first
        kept[kept] = ~gone
        factor = factor[:, np.append(~gone, True)]
        if first < len(factor):
            tail = triangle(factor[first:, first:])
            factor = factor[: first + len(tail)]
            factor[first:, first:] = tail


def solve_triangle(factor: Floats, right: Floats) -> Floats:
    return lapack.dtrtrs(factor, right)[0] if len(factor) else right


def invert_triangle(factor: Floats) -> Floats:
    """U with RU = I to within rounding, so that the columns times U are orthonormal.

    `dtrtri` makes UR = I instead. With two pairs of near-copies, its RU can be far from I.
    """
    return solve_triangle(factor, np.eye(len(factor), order="F"))


def aliased_shares(scaled: Floats, kept: Flags) -> tuple[Floats, Floats]:
    """Each aliased column as multiples of the kept ones, and the length that they leave of it."""
    rank = int(kept.sum())
    factor = triangle(np.column_stack([scaled[:, kept], scaled[:, ~kept]]))
    shares = solve_triangle(factor[:rank, :rank], factor[:rank, rank:])
    return shares, np.linalg.norm(factor[rank:, rank:], axis=0)


def dependence(scaled: Floats, kept: Flags, aliased: int) -> Floats:
    """Multiples of the `scaled` columns that add up to nothing, with 1 for the `aliased` one.

    Between near-copies, rounding gives a share to columns that take no part. Theirs is made 0.
    """

    def fitted(members: Ints) -> tuple[Floats, Floats, float]:
        """The shares, what would be left without each, and what is left."""
        factor, rank = triangle(scaled[:, np.append(members, aliased)]), len(members)
        shares = solve_triangle(factor[:rank, :rank], factor[:rank, -1])
        needs = np.abs(shares) / np.linalg.norm(invert_triangle(factor[:rank, :rank]), axis=1)
        return shares, needs, float(np.linalg.norm(factor[rank:, -1]))

    members = np.flatnonzero(kept)
    shares, needs, left = fitted(members)
    allowed = max(2 * left, 1e-3 * ALIASING * (1 + np.abs(shares).sum()))
    while len(members) and needs.min() < allowed:
        fewer = members[needs >= allowed]
        if fitted(fewer)[2] > 2 * allowed:  # near-copies stand in for each other: one must stay
            fewer = np.delete(members, needs.argmin())
        members, (shares, needs, _) = fewer, fitted(fewer)
    multiples = np.zeros(len(kept))
    multiples[members], multiples[aliased] = -shares, 1.0
    return multiples


def unit_rows(normals: Any, levels: Floats) -> tuple[Any, Floats]:
    """The same inequalities, dense or sparse, with normals of unit length."""
    lengths = np.sqrt((normals * normals).sum(axis=1))
    lengths[lengths == 0] = 1.0
    return normals / lengths[:, None], levels / lengths
