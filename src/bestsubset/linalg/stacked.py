"""The least-squares fits of many models, as stacked arrays."""

from typing import NamedTuple

import numpy as np

from bestsubset.linalg.compression import Compressed
from bestsubset.linalg.least_squares import keeps_its_digits
from bestsubset.linalg.observations import ALIASING, Flags, Floats, Ints

_CELLS = 1 << 18  # of the matrices that are factorised together
_NEARLY_EXACT = 1e-8  # of the total sum of squares


class StackedFits(NamedTuple):
    """A row for each model. Those in doubt have the objective NaN, and need a fit of their own.

    The others have full rank and finite estimates.
    """

    objectives: Floats
    coefficients: Floats  # the intercept, if any, comes first
    unit_variances: Floats  # of the same, at an error variance of 1

    @classmethod
    def in_doubt(cls, count: int, coefficients: int) -> "StackedFits":
        return cls(np.full(count, np.nan), *np.full((2, count, coefficients), np.nan))


def stacked_least_squares(compressed: Compressed, columns: Ints, widths: Ints) -> StackedFits:
    """Fit a model to the first `widths` entries in each row of `columns`.

    Any that is near aliasing or an exact fit is in doubt.
    """
    data, (count, width) = compressed.data, columns.shape
    fits = StackedFits.in_doubt(count, width + data.intercept)
    if width >= len(compressed.factor):
        return fits
    step = max(1, _CELLS // (len(compressed.factor) * (width + 1)))
    for first in range(0, count, step):
        part = slice(first, first + step)
        with np.errstate(all="ignore"):
            found = _solved(
                compressed, compressed.columns.searchsorted(columns[part]), widths[part]
            )
        for whole, values in zip(fits, found, strict=True):
            whole[part] = values
    return fits


def stacked_rss(compressed: Compressed, columns: Ints, widths: Ints) -> Floats:
    """The RSS alone of such models, in a problem so well conditioned that none is in doubt."""
    step = max(1, _CELLS // (len(compressed.factor) * (columns.shape[1] + 1)))
    rss, indices = np.empty(len(columns)), compressed.columns.searchsorted(columns)
    for first in range(0, len(columns), step):
        part = slice(first, first + step)
        packed, is_padding = _factorised(compressed, indices[part], widths[part])
        rss[part] = _rss(packed[:, -1].T, is_padding)
    return rss


def _factorised(compressed: Compressed, indices: Ints, widths: Ints) -> tuple[Floats, Flags]:
    """Each model's R, transposed and with y last; and by column and model, which are padding."""
    count, width = indices.shape
    is_padding = np.arange(width)[:, None] >= widths
    systems = compressed.factor.T[np.column_stack([indices, np.full(count, -1)])]
    systems[:, :width][is_padding.T] = 0.0
    return np.linalg.qr(systems.mT, mode="raw")[0][:, :, : width + 1], is_padding


def _rss(last_column: Floats, is_padding: Flags) -> Floats:
    # A column of zeros reflects nothing, so its row holds a part of the residual.
    return np.square(last_column[-1]) + np.square(last_column[:-1] * is_padding).sum(axis=0)


def _solved(compressed: Compressed, indices: Ints, widths: Ints) -> StackedFits:
    data, width = compressed.data, indices.shape[1]
    packed, is_padding = _factorised(compressed, indices, widths)
    # With the models last, as in all arrays below, each step is one long loop.
    factor, diagonal = np.ascontiguousarray(packed.T), np.arange(width)
    rss = _rss(factor[:, -1], is_padding)
    reciprocals = np.where(is_padding, 0.0, 1 / factor[diagonal, diagonal])
    factor[:width] *= -reciprocals[:, None]
    # Back-substitution gives the inverse of R, and in its last column the slopes.
    solved = np.zeros_like(factor)
    solved[diagonal, diagonal], solved[-1, -1] = reciprocals, -1.0
    for j in reversed(range(width)):
        later = slice(j + 1, None)
        solved[j, later] = np.einsum("km,klm->lm", factor[j, later], solved[later, later])
    inverse, slopes = solved[:width, :width], solved[:width, -1]
    variances = np.einsum("jkm,jkm->jm", inverse, inverse)
    # What is left of a column after all the others is 1 / |its row of the inverse|.
    apart = variances * np.square(10 * ALIASING * compressed.reference_lengths[indices.T]) < 1
    reach = (np.abs(slopes) * compressed.lengths[indices.T]).sum(axis=0)
    sound = apart.all(axis=0) & (rss > _NEARLY_EXACT * data.total)
    sound &= keeps_its_digits(compressed, reach, rss)
    if data.intercept:
        means = compressed.means[indices.T]
        at_origin = np.square(np.einsum("jm,jkm->km", means, inverse)).sum(axis=0)
        variances = np.vstack([1 / (data.rows * data.mean_weight) + at_origin, variances])
        slopes = np.vstack([compressed.means[-1] - (means * slopes).sum(axis=0), slopes])
    return StackedFits(np.where(sound, rss, np.nan), slopes.T, variances.T)
