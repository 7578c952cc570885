"""Weights so uneven that the lighter rows would be lost in the rounding of the heavier ones."""

from dataclasses import replace

import numpy as np

from bestsubset.errors import InputError
from bestsubset.linalg.compression import compress_quickly
from bestsubset.linalg.least_squares import LeastSquares, fit_compressed
from bestsubset.linalg.observations import Observations

_HARMLESS = 1e6  # largest weight / smallest
_MOST_WITHOUT_FULL_FIT = 1e8  # largest weight / a typical one
_LEAST_RESIDUAL = 1e-14  # of the total sum of squares


def check_weights(data: Observations) -> None:
    """Refuse weights that by themselves alias a column, or leave the fit next to no residual."""
    weights = data.weights
    if weights is None or weights.max() <= _HARMLESS * weights.min():
        return
    if data.rows <= data.x.shape[1] + data.intercept:
        check_spread(data, _MOST_WITHOUT_FULL_FIT, "with so few rows for each column")
        return
    fit = _full_fit(data)
    if fit.kept.all() and fit.rss > _LEAST_RESIDUAL * data.total:
        return
    even = replace(data, weights=None)
    plain = _full_fit(even)
    # Much nearer to an exact fit than the data is by itself, or exact where the data is not.
    share, plain_share = fit.rss / (data.total or 1.0), plain.rss / (even.total or 1.0)
    swamped = share < _LEAST_RESIDUAL and plain.rss > even.exact_rss
    swamped = swamped and (share * _HARMLESS < plain_share or fit.rss <= data.exact_rss)
    if fit.rank < plain.rank or swamped:
        raise InputError(
            f"The weights run from {weights.min():.3g} to {weights.max():.3g}, and the lighter "
            "rows would be lost in the rounding of the heavier ones. Bring the weights closer "
            "together, or give weight 0 to rows that should not count."
        )


def check_spread(data: Observations, most: float, where: str) -> None:
    """Refuse weights whose largest is over `most` times that of a typical row.

    A typical row is the median one, or the heaviest that no model can fit exactly.
    """
    weights = data.row_weights
    place = data.rows - 1 - min(data.rows // 2, data.x.shape[1] + 1)
    spread = weights.max() / np.partition(weights, place)[place]
    if spread > most:
        raise InputError(
            f"The largest of the weights is {spread:.3g} times a typical one, and {where} the "
            f"limit is {most:g}: the lighter rows would be lost in rounding. Bring the weights "
            "closer together."
        )


def _full_fit(data: Observations) -> LeastSquares:
    columns = np.arange(data.x.shape[1])
    return fit_compressed(compress_quickly(data, columns), columns)
