"""An intercept for each level of a factor, taken out of the rows in place of its dummy columns.

Least squares on rows less their level's means has the slopes and the residuals of the fit with
the dummies (Frisch, Waugh and Lovell). A family's fit also moves the levels' effects: see
`LevelCoordinates`.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from bestsubset.linalg.compensated import exact_dot
from bestsubset.linalg.observations import Flags, Floats, Ints, Observations
from bestsubset.linalg.structure import Structure

_COLUMNS_AT_A_TIME, _CELLS_AT_A_TIME = 4, 1 << 16
_LEAST_SHARE = 1e-9  # of a level's weight: with less, none of it is left
_UNMOVED = 1e-9  # of the terms of a sum


@dataclass(frozen=True, eq=False)
class Absorbed(Structure):
    """What `absorb` took from the rows: `origin`, and the `centres` of each row's level.

    The factor keeps one column, the dummy of one level. That is orthogonal to the demeaned ones
    and changes no fit, so searches see an ordinary forced term in a design of full rank.
    """

    is_dense = False

    raw: Observations  # before anything was taken; the factor's column holds zeros
    column: int
    codes: Ints  # each row's level
    shares: Floats  # each level's, of the weight
    origin: Floats  # by column, and then for y
    centres: Floats  # (levels, columns + 1); a level with no rows has the average
    lengths: Floats  # of the raw columns: aliasing is judged against these

    @cached_property
    def rank(self) -> int:
        return max(int(np.count_nonzero(self.shares)) - self.raw.intercept - 1, 0)

    @property
    def levels(self) -> int:
        return len(self.shares)

    @property
    def row_labels(self) -> tuple[Ints, ...]:
        return (self.codes,)

    def has_slope(self, columns: Ints) -> Flags:
        return columns != self.column

    def totals(self, values: Floats) -> Floats:
        """The sum of each level's rows."""
        return np.asarray(np.bincount(self.codes, values, len(self.shares)), float)

    def means(self, weights: Floats, values: Floats) -> Floats:
        """Of each level's rows; 0 where they have no weight."""
        totals = self.totals(weights)
        shares = weights / np.where(totals > 0, totals, 1.0)[self.codes]
        return level_sums(self.codes, len(totals), shares, values)

    def demeaned(self, weights: Floats, values: Floats) -> Floats:
        means = self.means(weights, values).take(self.codes, axis=0)
        return np.subtract(values, means, out=means)

    def completed(self, effects: Floats) -> Floats:
        """The effects, with their average for a level that has no rows."""
        return np.where(self.shares > 0, effects, self.shares @ effects)

    def explained_squares(self, roots: Floats, vectors: Any) -> float:
        heights = roots / np.sqrt(self.totals(roots**2))[self.codes]
        dummies = sparse.csr_array((heights, (np.arange(len(roots)), self.codes)))
        return float((vectors @ dummies).power(2).sum())

    def fitted_effects(self, weights: Floats, values: Floats) -> Floats:
        return self.completed(self.means(weights, values))

    def row_effects(self, effects: Floats | None, rows: slice = slice(None)) -> Floats | float:
        return 0.0 if effects is None else effects.T[self.codes[rows]]

    def limit_signs(self, signs: Floats) -> Floats:
        """By level, the sign that all its rows have; 0 if they differ."""
        counts = np.maximum(np.bincount(self.codes, minlength=self.levels), 1)
        return np.trunc(self.totals(signs) / counts)

    def without_settled_levels(self, signs: Floats) -> Observations | None:
        raw, rows = self.raw, np.flatnonzero(self.limit_signs(signs)[self.codes] == 0)
        if len(rows) in (0, raw.rows):
            return None
        weights, offset = (None if v is None else v[rows] for v in (raw.weights, raw.offset))
        kept = Observations(raw.x[rows], raw.y[rows], weights, raw.intercept, offset)
        return self.on_rows(kept, rows, from_response=False)

    def on_rows(self, raw: Observations, rows: Any, from_response: bool) -> Observations:
        return absorb(raw, self.column, self.codes[rows], len(self.shares), from_response)

    def on_other_rows(self, raw: Observations, codes: Ints) -> Observations:
        """Take from new rows what their levels' own rows lost, so that the same fits serve."""
        x = raw.x - self.origin[:-1] - self.centres[codes, :-1]
        y = raw.y - self.origin[-1] - self.centres[codes, -1]
        return replace(raw, x=x, y=y, absorbed=replace(self, raw=raw, codes=codes))

    def place(self, columns: Ints) -> int:
        """The index of the factor's column among a model's."""
        return int(np.searchsorted(columns, self.column))

    def coefficients(self, columns: Ints, values: Floats, effects: Floats | None) -> Floats:
        """The intercept, if any, and the coefficients of the raw columns and of the dummies.

        `values` are the same on the demeaned columns, and `effects` any that the levels add.
        """
        first = int(self.raw.intercept)
        slopes = values[first:]
        levels = self.centres[:, -1] - self.centres[:, columns] @ slopes
        levels += 0.0 if effects is None else effects
        shift = (self.origin[-1], *values[:first], *levels[:first])
        constant = exact_dot(self.origin[columns], -slopes, *shift).high
        levels = np.append(constant, levels[1:] - levels[0]) if first else levels + constant
        return self.by_coefficient(columns, slopes, levels)

    def linear_parts(self, columns: Ints, values: Floats) -> tuple[float, Floats, Floats]:
        """An intercept of 0, the slopes, and the effects, which include the true intercept."""
        first, start = int(self.raw.intercept), self.place(columns) + self.raw.intercept
        end = start + len(self.shares) - first
        slopes = np.concatenate([values[first:start], [0.0], values[end:]])
        constant = exact_dot(self.origin[columns], slopes, -self.origin[-1], *values[:first]).high
        levels = np.append([0.0] * first, values[start:end]) + constant
        return 0.0, slopes, levels + self.centres[:, columns] @ slopes - self.centres[:, -1]

    def by_coefficient(self, columns: Ints, by_column: Any, by_level: Any) -> Any:
        """Put figures for columns and for levels in the order that users see.

        An intercept goes with the first level, so `by_column` need not have one.
        """
        by_column = by_column[-len(columns) :]
        first, place = int(self.raw.intercept), self.place(columns)
        levels = np.broadcast_to(by_level, self.shares.shape)
        parts = levels[:first], by_column[:place], levels[first:], by_column[place + 1 :]
        return np.concatenate(parts)

    def undetermined(self, columns: Ints, directions: Floats, own: Flags, rows: Flags) -> Flags:
        """Flag the coefficients that these rows leave open.

        A level is open if its effect makes up for the slopes, or if it has none of the rows.
        """
        present = self.shares > 0
        lost = present & (self.totals(rows.astype(float)) == 0)
        if own.any():
            means = self.means(rows.astype(float), self.raw.x[:, columns[own]])
            moves, sizes = means @ directions[own], np.abs(means) @ np.abs(directions[own])
            moves[1:] -= moves[0] * self.raw.intercept
            lost |= present & (np.abs(moves) > _UNMOVED * sizes.max(axis=0)).any(axis=1)
        if self.raw.intercept and present[0] and not rows[self.codes == 0].any():
            lost = present  # all are measured from that level
        return self.by_coefficient(columns, own, lost)

    def for_jackknife(
        self, design: Floats, residuals: Floats, clusters: Ints | None, roots: Floats
    ) -> tuple[Floats, Floats, Ints | None]:
        """Adjust the rows, since leaving out some of a level's also moves its means.

        With s their weighted sum and W the weight that the level keeps, the information loses ss′/W
        more, as if they had one more row, s/√W. A single case is scaled up to the same effect.
        """
        totals = self.totals(roots**2)
        if clusters is None:
            kept = 1 - roots**2 / self.raw.row_frequencies / totals[self.codes]
            scales = np.where(kept > _LEAST_SHARE, kept, np.inf) ** -0.5
            return design * scales[:, None], residuals * scales, None
        cells, indices = np.unique(clusters * self.levels + self.codes, return_inverse=True)
        owners, own = np.divmod(cells, self.levels)
        left = totals[own] - np.bincount(indices, roots**2)
        shared = left > _LEAST_SHARE * totals[own]
        sums = level_sums(indices, len(cells), roots, np.column_stack([design, residuals]))[shared]
        sums /= np.sqrt(left[shared, None])
        clusters = np.append(clusters, owners[shared])
        return np.vstack([design, sums[:, :-1]]), np.append(residuals, sums[:, -1]), clusters


def absorb(
    raw: Observations, column: int, codes: Ints, levels: int, from_response: bool
) -> Observations:
    """The rows less their level's weighted means. A family's response stays as it is."""
    weights, width = raw.row_weights, raw.x.shape[1]
    totals = np.bincount(codes, weights, levels)
    shares, divisors = totals / totals.sum(), np.where(totals > 0, totals, 1.0)[:, None]
    # Measured from its heaviest row, a level loses no digits, and a constant is exactly 0.
    anchors = np.zeros(levels, np.intp)
    heaviest = np.zeros(levels)
    np.maximum.at(heaviest, codes, weights)
    chosen = np.flatnonzero(weights == heaviest[codes])
    anchors[codes[chosen]] = chosen
    x, y = np.empty(raw.x.shape, order="F"), raw.y.copy()
    origin, centres = np.zeros(width + 1), np.zeros((levels, width + 1))

    def demean(values: Floats, out: Floats, part: slice) -> None:
        origin[part], firsts = values[raw.heaviest], values[anchors]
        shifted = values - firsts.take(codes, axis=0)
        means = level_sums(codes, levels, weights, shifted) / divisors
        np.subtract(shifted, means.take(codes, axis=0), out=out)
        centres[:, part] = firsts - origin[part] + means

    step = max(_COLUMNS_AT_A_TIME, _CELLS_AT_A_TIME // raw.rows)
    for start in range(0, width, step):
        part = slice(start, min(start + step, width))
        demean(raw.x[:, part], x[:, part], part)
    if from_response:
        demean(raw.y[:, None], y[:, None], slice(width, None))
    own = int(totals.argmax())
    x[:, column], centres[own, column] = codes == own, -1.0
    centres[totals == 0] = average = shares @ centres

    between = totals @ np.square(centres - average if raw.intercept else centres + origin)[:, :-1]
    between[column] = 0.0
    lengths = np.sqrt(between + np.einsum("ij,ij,i->j", x, x, weights))
    lengths = raw.reference_lengths(np.arange(width), lengths, (origin + average)[:-1])
    absorbed = Absorbed(raw, column, codes, shares, origin, centres, lengths)
    return replace(raw, x=x, y=y, absorbed=absorbed)


def level_sums(codes: Ints, levels: int, weights: Floats, values: Floats) -> Floats:
    return np.asarray(level_adder(codes, levels, weights) @ values)


def level_adder(codes: Ints, levels: int, weights: Floats) -> sparse.csc_array:
    """The matrix that adds up the weighted rows of each level."""
    return sparse.csc_array((weights, codes, np.arange(len(codes) + 1)), (levels, len(codes)))
