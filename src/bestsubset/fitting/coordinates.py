"""The coordinates in which a model is fitted, with or without an absorbed factor."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, cast

import numpy as np
from scipy import linalg
from scipy.linalg import lapack

from bestsubset.fitting.separation import separate, separate_within
from bestsubset.linalg.absorption import Absorbed
from bestsubset.linalg.compensated import careful_dot, exact_dot, shifted_dot
from bestsubset.linalg.compression import Compressed, triangle
from bestsubset.linalg.least_squares import Estimate, independent_columns, unit_rows
from bestsubset.linalg.observations import ALIASING, Flags, Floats, Ints, row_chunks

if TYPE_CHECKING:
    from bestsubset.losses.family import Family
    from bestsubset.losses.objective import Objective

_SMALLEST_PIVOT = 1e-5  # of the largest: under it, a Cholesky factor has lost too many digits
FAR = 30.0  # on the scale of the linear predictor
_LIGHTEST = 1e-300  # a level's total weight
_UNMOVED = 1e-9  # of the length of a row, or of a column
_LEAST_NOISE, _ROUNDING = 1e-12, 1e-14  # of a unit column
_MAGNIFIED = 1e5  # a column that magnifies rounding more than this is summed with compensation


def _orthonormalising(
    scaled: Floats, is_fitted: Flags, owners: Ints, objective: Objective
) -> tuple[Floats, Flags, Flags]:
    """How the columns are recombined, which of the new ones are live, and which bear the ridge."""
    by_term = bool(objective.ridge) or objective.limits_coefficients
    cuts = np.flatnonzero(np.diff(owners)) + 1 if by_term else owners[:0]
    is_free = (owners[:, None] == np.array(objective.unpenalised)).any(axis=1)
    if len(cuts) == len(owners) - 1 > 0 and not objective.limits_coefficients:  # lone columns
        lengths = np.linalg.norm(scaled, axis=0)
        kept = lengths >= ALIASING
        return np.eye(len(owners))[:, kept] / lengths[kept], kept[kept], ~is_free[kept]
    blocks, live, penalised = [], [], []
    for own in np.split(np.arange(len(owners)), cuts):
        kept, _, inverse = independent_columns(scaled[:, own], np.zeros(len(scaled)))
        # A constant column changes no fit, but can help to meet a constraint.
        idle = objective.limits_coefficients and kept.tolist() == [False] and is_fitted[own[0]]
        blocks.append(np.eye(1) if idle else np.eye(len(own))[:, kept] @ inverse)
        live.append(np.full(blocks[-1].shape[1], not idle))
        penalised.append(live[-1] & ~is_free[own].any())
    mixing = linalg.block_diag(*blocks) if len(blocks) > 1 else blocks[0]
    return mixing, np.concatenate(live), np.concatenate(penalised)


class Coordinates:
    """A model's columns, centred and recombined: `design` @ point is the linear predictor.

    The intercept comes first. The other columns are orthonormal, all together or, where ridge or
    limits can tell aliased terms apart, within each term. Ridge is then a plain sum of squares.
    """

    def __init__(
        self, compressed: Compressed, columns: Ints, owners: Ints, objective: Objective
    ) -> None:
        self.data = data = compressed.data
        self.columns, self._objective = columns, objective
        self.first = first = int(data.intercept and data.structure.is_dense)
        indices = np.searchsorted(compressed.columns, columns)
        lengths = compressed.reference_lengths[indices]
        is_fitted = data.structure.has_slope(columns)
        scaled = compressed.factor[:, indices] / lengths * is_fitted
        mixing, live, penalised = _orthonormalising(scaled, is_fitted, owners, objective)
        self.basis = mixing / lengths[:, None]  # coefficients, from a point
        # Telling near-copies apart magnifies rounding. Less than this, in a unit column, is noise.
        self.noise = max(_LEAST_NOISE, _ROUNDING * np.abs(mixing).max(initial=0.0))
        self._mixing = mixing
        self.origin, self.centre = compressed.origin[indices], compressed.offsets[indices]
        self.height = (data.rows * data.mean_weight) ** -0.5  # of the intercept's column
        self.design = np.empty((data.rows, first + self.basis.shape[1]))
        self.design[:, :first] = self.height
        magnified = np.flatnonzero(np.abs(mixing).max(axis=0, initial=0.0) > _MAGNIFIED)
        for rows in data.row_chunks(len(columns)):
            values = data.x[rows] if len(columns) == data.x.shape[1] else data.x[rows, columns]
            centred = values - self.origin
            centred -= self.centre
            np.matmul(centred, self.basis, out=self.design[rows, first:])
            for place, slopes in zip(first + magnified, self.basis.T[magnified], strict=True):
                shift = exact_dot(self.centre, -slopes).high
                self.design[rows, place] = shifted_dot(values, self.origin, slopes, shift)
        self.design[:, first:][:, ~live] = 0.0
        self.ridge = np.append(np.zeros(first), objective.ridge * penalised.astype(float))
        normals, levels = objective.inequalities(columns)
        normals = np.hstack([np.zeros((len(levels), first)), normals @ self.basis])
        self.normals, self.levels = unit_rows(normals, levels)
        self._factored: tuple[Floats, Floats] | None = None  # the last weights, and their factor

    @property
    def to_coefficients(self) -> Floats:
        """The matrix that turns a point into the intercept, if any, and the coefficients."""
        slopes = np.hstack([np.zeros((len(self.basis), self.first)), self.basis])
        intercept = -(self.origin + self.centre) @ slopes
        intercept[: self.first] = self.height
        return np.vstack([intercept, slopes]) if self.data.intercept else slopes

    @property
    def size(self) -> int:
        """The length of a point."""
        return self.design.shape[1]

    def linear(self, point: Floats) -> Floats:
        """The linear predictor, without the offset."""
        return self.design @ point

    def longest_move(self, step: Floats) -> float:
        """The most that the columns' part of a step moves a row's linear predictor."""
        return float(np.abs(self.design @ step[: self.design.shape[1]]).max())

    def centred(self, weights: Floats, values: Floats | None = None) -> Floats:
        """The design, or other columns, less what a point fits beside the design: here, nothing."""
        return self.design if values is None else values

    def penalty(self, point: Floats) -> float:
        """What the objective adds to the deviance."""
        return float(self.ridge @ np.square(point[: len(self.ridge)]))

    def evaluated(self, family: Family, point: Floats) -> tuple[Floats, float]:
        """The linear predictor, and the deviance with the ridge penalty."""
        predictor = self.linear(point) + self.data.row_offsets
        deviance = self.data.row_weights @ family.errors(self.data.y, predictor)
        return predictor, float(deviance) + self.penalty(point)

    def estimate(self, point: Floats, objective: float) -> Estimate:
        product = careful_dot if self.noise > _LEAST_NOISE else np.matmul
        coefficients = product(self.basis, point[self.first :])
        level = self.height * point[: self.first].sum() - self.centre @ coefficients
        coefficients = self._objective.within_bounds(self.columns, coefficients)
        return Estimate(
            self.columns, objective, coefficients, np.append(self.origin, 0.0), float(level)
        )

    def factor(
        self, design: Floats, weights: Floats, scores: Floats, point: Floats
    ) -> tuple[Floats, Floats]:
        """R and c, such that Newton's step from `point` minimises |c − R step|.

        `weights` is each row's curvature, and `scores` the downward slope of its loss.
        """
        if (factor := self._cholesky(design, weights)) is not None:
            slope = scores @ design - self.ridge * point
            return factor, lapack.dtrtrs(factor, slope, trans=1)[0]
        roots = np.sqrt(weights)
        targets = np.divide(scores, roots, out=np.zeros(len(roots)), where=roots > 0)
        factor = np.sqrt(self.ridge)[:, None] * np.column_stack([np.eye(len(point)), -point])
        for rows in row_chunks(len(design), len(point)):
            weighted = np.column_stack([design[rows] * roots[rows, None], targets[rows]])
            factor = triangle(np.vstack([factor, weighted]))
        return factor[: len(point), :-1], factor[: len(point), -1]

    def _cholesky(self, design: Floats, weights: Floats) -> Floats | None:
        """The factor of the curvature; None if it has lost too many digits."""
        if self._factored and self._factored[0] is weights and design is self.design:
            return self._factored[1]
        roots, curvature = np.sqrt(weights), np.diag(self.ridge)
        for rows in row_chunks(*design.shape):
            weighted = design[rows] * roots[rows, None]
            curvature += weighted.T @ weighted
        factor, failed = lapack.dpotrf(curvature)
        if failed or not factor.diagonal().min() > _SMALLEST_PIVOT * factor.diagonal().max():
            return None
        if design is self.design:
            self._factored = weights, factor
        return factor

    def inverse_factor(self, weights: Floats) -> Floats:
        """U, with UU′ the inverse of the information. The columns must be orthonormal together."""
        origin = np.zeros(self.design.shape[1])
        if not len(origin):
            return np.empty((0, 0))
        weights = np.maximum(weights, 1e-100)
        factor = self.factor(self.centred(weights), weights, np.zeros(len(weights)), origin)[0]
        return lapack.dtrtri(factor)[0]

    def leverages(self, weights: Floats, inverse_factor: Floats) -> Floats:
        chunks, design = self.data.row_chunks(len(inverse_factor)), self.centred(weights)
        squares = [np.square(design[rows] @ inverse_factor).sum(axis=1) for rows in chunks]
        return weights * np.concatenate(squares)

    def log_information(self, weights: Floats, inverse_factor: Floats) -> float:
        """The logarithm of its determinant."""
        return -2 * float(np.log(np.abs(inverse_factor.diagonal())).sum())

    def near_limits(self, family: Family, point: Floats) -> Floats:
        """A start from which the deviance reaches its infimum sooner, if one is known."""
        return point

    def separated(self, signs: Floats, point: Floats) -> tuple[Flags, Flags]:
        """The rows that are fitted exactly in the limit, and the coefficients that have none."""
        return self.separated_on(self.design, signs, point)

    def separated_on(self, design: Floats, signs: Floats, point: Floats) -> tuple[Flags, Flags]:
        """The same for other rows, such as differences of the design's."""
        noise = max(self.noise, _UNMOVED)
        rows, directions = separate(design, signs, self.normals, self.ridge > 0, point, noise)
        return rows, self._moved(self.to_coefficients, directions)

    def _moved(self, to_coefficients: Floats, directions: Floats) -> Flags:
        reach = np.linalg.norm(to_coefficients @ directions, axis=1)
        return reach > max(1e-7, 10 * self.noise) * np.linalg.norm(to_coefficients, axis=1)

    def _noise_along(self, directions: Floats) -> Floats:
        """As `noise`, for each of these unit directions.

        Near-copies magnify rounding only along what tells them apart. Another direction can have
        little curvature and still be real: that of a column whose outlier is fitted exactly.
        """
        slopes, sizes = directions[:, self.first :], np.abs(self._mixing).max(axis=0, initial=0.0)
        stored = np.abs(slopes @ self._mixing.T).max(axis=1, initial=0.0)
        summed = np.abs(slopes) @ np.where(sizes > _MAGNIFIED, 0.0, sizes)
        return np.clip(_ROUNDING * (stored + summed), _LEAST_NOISE, self.noise)

    def step(self, weights: Floats, scores: Floats, point: Floats) -> tuple[Floats, float] | None:
        """Newton's step within the limits, and the gain that it promises; None if none is."""
        return self.step_on(self.centred(weights), weights, scores, point)

    def step_on(
        self, design: Floats, weights: Floats, scores: Floats, point: Floats
    ) -> tuple[Floats, float] | None:
        """The same, where the curvature and the slope come from other rows than the design's."""
        if not len(point):
            return point, 0.0
        factor, target = self.factor(design, weights, scores, point)
        pivots = np.abs(factor.diagonal())
        if pivots.min() > _SMALLEST_PIVOT * pivots.max():
            step = lapack.dtrtrs(factor, target)[0]
        else:
            left, values, right = np.linalg.svd(factor)
            kept = values > self._noise_along(right) * values[0]
            factor, target = values[kept, None] * right[kept], target @ left[:, kept]
            step = target / values[kept] @ right[kept]
        slack = self.levels - self.normals @ point
        if (self.normals @ step < slack).any():
            from bestsubset.linalg.linear_program import constrained_least_squares

            size = np.abs(factor).max(initial=0.0) or 1.0
            # A point that has been stepped to meets the limits, but for rounding.
            slack = np.minimum(slack, 0.0) if point.any() else slack
            step = constrained_least_squares(factor / size, target / size, self.normals, slack)
            if step is None:
                return None
        moved = factor @ step
        return step, float(moved @ (2 * target - moved))


class LevelCoordinates(Coordinates):
    """Coordinates with an absorbed factor: a point ends with its effects, and has no intercept.

    Their block of the information is diagonal. Eliminating it leaves the design less its levels'
    weighted means, so a step costs little more than without them.
    """

    @property
    def _absorbed(self) -> Absorbed:
        return cast(Absorbed, self.data.absorbed)

    def _totals(self, weights: Floats) -> Floats:
        return np.maximum(self._absorbed.totals(weights), _LIGHTEST)

    def _parts(self, point: Floats) -> list[Floats]:
        return np.split(point, [self.design.shape[1]])

    @property
    def size(self) -> int:
        return self.design.shape[1] + self._absorbed.levels

    def linear(self, point: Floats) -> Floats:
        slopes, effects = self._parts(point)
        return self.design @ slopes + effects[self._absorbed.codes]

    def centred(self, weights: Floats, values: Floats | None = None) -> Floats:
        return self._absorbed.demeaned(weights, self.design if values is None else values)

    def estimate(self, point: Floats, objective: float) -> Estimate:
        slopes, effects = self._parts(point)
        fit = super().estimate(slopes, objective)
        return replace(fit, effects=self._absorbed.completed(effects))

    def leverages(self, weights: Floats, inverse_factor: Floats) -> Floats:
        totals = self._totals(weights)
        return super().leverages(weights, inverse_factor) + weights / totals[self._absorbed.codes]

    def log_information(self, weights: Floats, inverse_factor: Floats) -> float:
        totals = self._totals(weights)[self._absorbed.shares > 0]
        return super().log_information(weights, inverse_factor) + float(np.log(totals).sum())

    def near_limits(self, family: Family, point: Floats) -> Floats:
        """Move far out the effects of levels with no events, or only events: they are infinite."""
        slopes, effects = self._parts(point)
        signs = self._absorbed.limit_signs(family.limit_signs(self.data.y))
        return np.append(slopes, effects + FAR * signs)

    def separated(self, signs: Floats, point: Floats) -> tuple[Flags, Flags]:
        absorbed, noise = self._absorbed, max(self.noise, _UNMOVED)
        rows, directions = separate_within(
            self.design, absorbed.codes, signs, self.normals, self._parts(point)[0], noise
        )
        own = self._moved(self.basis, directions)
        return rows, absorbed.undetermined(self.columns, self.basis @ directions, own, ~rows)

    def step(self, weights: Floats, scores: Floats, point: Floats) -> tuple[Floats, float] | None:
        if (found := super().step(weights, scores, self._parts(point)[0])) is None:
            return None
        (step, gain), totals = found, self._totals(weights)
        slopes = self._absorbed.totals(scores)
        effects = (slopes - self._absorbed.totals(weights * (self.design @ step))) / totals
        return np.append(step, effects), gain + float(slopes @ (slopes / totals))


MakeCoordinates = Callable[[Compressed, Ints, Ints, "Objective"], Coordinates]


def coordinates(
    compressed: Compressed, columns: Ints, owners: Ints, objective: Objective
) -> Coordinates:
    kind = LevelCoordinates if compressed.data.absorbed else Coordinates
    return kind(compressed, columns, owners, objective)
