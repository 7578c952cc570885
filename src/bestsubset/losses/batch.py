"""The deviances of many models of one width, by Newton's method on all of them at once."""

import numpy as np

from bestsubset.linalg.compression import Compressed
from bestsubset.linalg.observations import Floats, Ints
from bestsubset.losses.family import Family

_CELLS = 1 << 18  # of the designs that are worked on together
_MOST_STEPS = 12
_SETTLED = 1e-4  # a step this short in every row leaves an error of its fourth power
_LONGEST_STEP = 5.0  # in any row's linear predictor
_SMALLEST_PIVOT = 1e-7


def batch_deviances(family: Family, compressed: Compressed, columns: Ints, start: Floats) -> Floats:
    """For each row of `columns`, from the linear predictor `start`; NaN where in doubt.

    A model that is not in doubt has full rank and finite estimates. The others need their own fit.
    """
    count, step = len(columns), max(1, _CELLS // (compressed.data.rows * (columns.shape[1] + 1)))
    deviances = np.full(count, np.nan)
    if columns.shape[1] and step > 1:
        for first in range(0, count, step):
            part = slice(first, first + step)
            deviances[part] = _settled(family, compressed, columns[part], start)
    return deviances


def _settled(family: Family, compressed: Compressed, columns: Ints, start: Floats) -> Floats:
    data, places = compressed.data, np.searchsorted(compressed.columns, columns)
    (count, width), weights = columns.shape, data.row_weights
    design = np.full((count, width + data.intercept, data.rows), weights.sum() ** -0.5)
    design[:, :width] = data.x.T[columns] - compressed.origin[places][..., None]
    design[:, :width] -= compressed.offsets[places][..., None]
    design[:, :width] /= compressed.reference_lengths[places][..., None]
    deviances, models = np.full(count, np.nan), np.arange(count)
    predictor, identity = np.tile(start, (count, 1)), np.eye(design.shape[1])
    for number in range(_MOST_STEPS):
        curvatures = weights * family.variance(predictor)
        scores = weights * family.residuals(data.y, predictor)
        if not number:  # the start need not be a fit of these columns
            scores += curvatures * (start - data.row_offsets)
        scale = curvatures.max(axis=1)[:, None, None] / weights.min() + 1e-300
        information = (design * curvatures[:, None]) @ design.mT / scale + 1e-12 * identity
        step = np.linalg.solve(information, design @ scores[..., None] / scale)
        change = (step.mT @ design)[:, 0]
        reach = np.abs(change).max(axis=1)
        if number:
            predictor += change * (_LONGEST_STEP / np.maximum(reach, _LONGEST_STEP))[:, None]
        else:
            predictor, reach = change + data.row_offsets, np.full(count, np.inf)
        if (done := reach < _SETTLED).any():
            pivots = np.linalg.cholesky(information[done]).diagonal(0, 1, 2).min(axis=1) ** 2
            reached = family.errors(data.y, predictor[done]) @ weights
            deviances[models[done]] = np.where(pivots > _SMALLEST_PIVOT, reached, np.nan)
        if not (going := ~done & (np.abs(predictor).max(axis=1) < 200)).any():
            break
        if not going.all():
            design, predictor, models = design[going], predictor[going], models[going]
    return deviances
