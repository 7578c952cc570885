"""The fits of many models of one width in a family, by Newton's method on all of them at once."""

from __future__ import annotations

from typing import TYPE_CHECKING, cast

import numpy as np

from bestsubset.linalg.compression import Compressed
from bestsubset.linalg.observations import Floats, Ints
from bestsubset.linalg.stacked import StackedFits

if TYPE_CHECKING:
    from bestsubset.losses.family import Family
    from bestsubset.losses.likelihood import Likelihood

_CELLS = 1 << 18  # of the designs that are worked on together
_MOST_STEPS = 12
_SETTLED = 1e-4  # a step this short in every row leaves the deviance an error of its fourth power
_FULLY_SETTLED = 1e-7  # the variances come from before the last step, and have its first power
_LONGEST_STEP = 5.0  # in any row's linear predictor
_SMALLEST_PIVOT = 1e-7
_DAMPING = 1e-12


def batch_fits(
    family: Likelihood, compressed: Compressed, columns: Ints, start: Floats, only_deviances: bool
) -> StackedFits:
    """Fit each row of `columns`, from the linear predictor `start`."""
    settled = _SETTLED if only_deviances else _FULLY_SETTLED
    (count, width), data = columns.shape, compressed.data
    fits = StackedFits.in_doubt(count, width + data.intercept)
    step = max(_CELLS // (data.rows * (width + 1)), 1)
    # Its steps use the expected information, which is slow to settle under any other link.
    if not width or not data.structure.is_dense or not family.has_canonical_link:
        return fits
    for first in range(0, count, step):
        part = slice(first, first + step)
        found = _settled(cast("Family", family), compressed, columns[part], start, settled)
        for whole, values in zip(fits, found, strict=True):
            whole[part] = values
    return fits


def _settled(
    family: Family, compressed: Compressed, columns: Ints, start: Floats, settled: float
) -> StackedFits:
    data, indices = compressed.data, np.searchsorted(compressed.columns, columns)
    (count, width), weights, first = columns.shape, data.row_weights, int(data.intercept)
    height, lengths = weights.sum() ** -0.5, compressed.reference_lengths[indices]
    design = np.full((count, first + width, data.rows), height)
    design[:, first:] = data.x.T[columns] - compressed.origin[indices][..., None]
    design[:, first:] -= compressed.offsets[indices][..., None]
    design[:, first:] /= lengths[..., None]
    predictor, identity = start[None], np.eye(first + width)
    deviances, models = np.full(count, np.nan), np.arange(count)
    points, covariances = np.zeros((count, first + width)), np.zeros((count, *identity.shape))
    for number in range(_MOST_STEPS):
        curvatures = weights * family.information(predictor)
        scores = weights * family.scores(data.y, predictor)
        if not number:  # the start need not be a fit of these columns
            scores += curvatures * (start - data.row_offsets)
        scale = curvatures.max(axis=1)[:, None, None] / weights.min() + 1e-300
        information = (design * curvatures[:, None]) @ design.mT / scale
        damped = information + _DAMPING * identity
        step = np.linalg.solve(damped, design @ scores[..., None] / scale)
        change = (step.mT @ design)[:, 0]
        reach = np.abs(change).max(axis=1) if number else np.full(count, np.inf)
        if number:
            shares = (_LONGEST_STEP / np.maximum(reach, _LONGEST_STEP))[:, None]
            predictor += change * shares
            points[models] += step[..., 0] * shares
        else:
            predictor, points = change + data.row_offsets, step[..., 0]
        if (done := reach < settled).any():
            # What is left of a column after all the others is 1 / its entry of the inverse.
            inverse = np.linalg.inv(damped[done])
            apart = (np.abs(inverse.diagonal(0, 1, 2)) < 1 / _SMALLEST_PIVOT).all(axis=1)
            reached = family.errors(data.y, predictor[done]) @ weights
            deviances[models[done]] = np.where(apart, reached, np.nan)
            undamped = inverse + _DAMPING * inverse @ inverse
            covariances[models[done]] = undamped / scale[done]
        if not (going := ~done & (np.abs(predictor).max(axis=1) < 200)).any():
            break
        if not going.all():
            design, predictor, models = design[going], predictor[going], models[going]
    to_coefficients = (
        identity * np.column_stack([np.full((count, first), height), 1 / lengths])[:, None]
    )
    if first:
        to_coefficients[:, 0, 1:] = -compressed.means[indices] / lengths
    variances = (to_coefficients @ covariances * to_coefficients).sum(axis=2)
    return StackedFits(deviances, (to_coefficients @ points[..., None])[..., 0], variances)
