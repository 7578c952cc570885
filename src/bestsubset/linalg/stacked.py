"""The least-squares fits of many models of one width, as stacked arrays."""

from typing import NamedTuple

import numpy as np

from bestsubset.linalg.compression import Compressed
from bestsubset.linalg.least_squares import keeps_its_digits
from bestsubset.linalg.observations import ALIASING, Floats, Ints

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


def stacked_least_squares(compressed: Compressed, columns: Ints) -> StackedFits:
    """Each row of `columns` is a model. Any that is near aliasing or an exact fit is in doubt."""
    data, (count, width) = compressed.data, columns.shape
    fits = StackedFits.in_doubt(count, width + data.intercept)
    step = max(1, _CELLS // (len(compressed.factor) * (width + 1)))
    for first in range(0, count if width < len(compressed.factor) else 0, step):
        part = slice(first, first + step)
        with np.errstate(all="ignore"):
            found = _solved(compressed, compressed.columns.searchsorted(columns[part]))
        for whole, values in zip(fits, found, strict=True):
            whole[part] = values
    return fits


def _solved(compressed: Compressed, places: Ints) -> StackedFits:
    data, (count, width) = compressed.data, places.shape
    with_y = np.column_stack([places, np.full(count, -1)])
    # R lies transposed under the diagonal. With models last, each step below is one long loop.
    packed = np.linalg.qr(compressed.factor.T[with_y].mT, mode="raw")[0][:, :, : width + 1]
    factor = np.ascontiguousarray(packed.T)
    inverse, slopes = np.zeros((width, width, count)), np.empty((width, count))
    for j in reversed(range(width)):
        row, later = factor[j, j + 1 : width], slice(j + 1, width)
        slopes[j] = (factor[j, -1] - np.einsum("km,km->m", row, slopes[later])) / factor[j, j]
        inverse[j, j] = 1 / factor[j, j]
        inverse[j, later] = np.einsum("km,klm->lm", row, inverse[later, later]) * -inverse[j, j]
    rss, variances = np.square(factor[-1, -1]), np.einsum("jkm,jkm->jm", inverse, inverse)
    # What is left of a column after all the others is 1 / |its row of the inverse|.
    apart = variances * np.square(10 * ALIASING * compressed.reference_lengths[places.T]) < 1
    reach = (np.abs(slopes) * compressed.lengths[places.T]).sum(axis=0)
    sound = apart.all(axis=0) & (rss > _NEARLY_EXACT * data.total)
    sound &= keeps_its_digits(compressed, reach, rss)
    if data.intercept:
        means = compressed.means[places.T]
        at_origin = np.square(np.einsum("jm,jkm->km", means, inverse)).sum(axis=0)
        variances = np.vstack([1 / (data.rows * data.mean_weight) + at_origin, variances])
        slopes = np.vstack([compressed.means[-1] - (means * slopes).sum(axis=0), slopes])
    return StackedFits(np.where(sound, rss, np.nan), slopes.T, variances.T)
