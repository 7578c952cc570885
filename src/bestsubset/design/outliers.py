"""Values so far from the rest of their column that a likelihood would lose the rest in rounding.

A likelihood can fit far rows exactly, and then only the differences among the other rows count.
Every fit and bound centres and scales a column as a whole, which leaves those too few digits.
"""

from collections.abc import Iterator, Sequence
from typing import cast

import numpy as np

from bestsubset.errors import InputError, quoted
from bestsubset.linalg.observations import Floats, Ints, Observations, row_chunks
from bestsubset.losses.family import Family
from bestsubset.losses.objective import Loss
from bestsubset.losses.partial import PartialLikelihood

_FARTHEST = 1e9  # times the spread of the other values
_SAMPLED_ROWS = 32
_FEW_CODES = 3


def check_outliers(loss: Loss, data: Observations, names: Sequence[str], row_numbers: Ints) -> None:
    """Refuse a column whose far rows some model might fit exactly.

    They are those that the column itself separates, and codes, which other terms may help to fit.
    Far rows of any other kind hold the coefficient near 0, as in a column of p-values.
    """
    x = data.raw.x
    for column, centre, resolution in _tight_clusters(x):
        values = x[:, column]
        steps = np.trunc((values - centre) / resolution)
        far, varying = np.flatnonzero(steps), np.count_nonzero(values[steps == 0] != centre)
        are_codes = len(far) <= varying and len(np.unique(steps[far])) <= _FEW_CODES
        if are_codes or _separates(loss, data, steps):
            row = int(np.abs(steps).argmax())
            raise InputError(
                f"Column {quoted(names[column])} is {values[row]:g} in row "
                f"{row_numbers[row] + 1:,}, over {_FARTHEST:g} times the spread of its values near "
                f"{centre:.3g}, whose effect would be lost in rounding. If that is a code, declare "
                "it as missing. Otherwise round the column, or take its logarithm."
            )


def _tight_clusters(x: Floats) -> Iterator[tuple[int, float, float]]:
    """Yield each column that has different values too close to tell apart at its scale.

    With it come one of those values, and that distance. A sample of the rows clears most columns.
    """
    resolutions = np.ptp(x, axis=0) / _FARTHEST
    sample = np.sort(x[:: max(len(x) // _SAMPLED_ROWS, 1)], axis=0)
    gaps = np.diff(sample, axis=0)
    is_tight = (gaps > 0) & (gaps < resolutions)
    is_seen = is_tight.any(axis=0)
    # Where a value recurs, the few rows that differ a little from it may not be in the sample.
    suspects = np.flatnonzero(is_seen | (gaps == 0).any(axis=0))
    places = np.where(is_seen, is_tight.argmax(axis=0), len(sample) // 2)[suspects]
    centres, resolutions = sample[places, suspects], resolutions[suspects]
    has_cluster = np.zeros(len(suspects), bool)
    for rows in row_chunks(len(x), len(suspects)):
        distances = np.abs(x[rows].take(suspects, axis=1) - centres)
        has_cluster |= ((distances > 0) & (distances < resolutions)).any(axis=0)
    for place in np.flatnonzero(has_cluster).tolist():
        yield int(suspects[place]), float(centres[place]), float(resolutions[place])


def _separates(loss: Loss, data: Observations, moves: Floats) -> bool:
    """Whether these moves of the linear predictor, or their opposites, make no row fit worse."""
    if isinstance(loss, PartialLikelihood):
        higher, lower, is_tied = loss.pairs(data)
        moves, signs = moves[higher] - moves[lower], np.where(is_tied, 0.0, 1.0)
    else:
        signs = cast(Family, loss).limit_signs(data.y)
    agreements = (np.sign(moves) * signs)[moves != 0]
    return bool(len(agreements) and abs(agreements.sum()) == len(agreements))
