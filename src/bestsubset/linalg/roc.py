"""The ROC curve of weighted rows, and the area under it."""

import numpy as np

from bestsubset.linalg.observations import Floats


def roc_curve(y: Floats, weights: Floats, predictor: Floats) -> tuple[Floats, Floats]:
    """The weight of non-events and of events at or above each value of the predictor, from 0."""
    indices = np.unique(-predictor, return_inverse=True)[1] + 1
    return np.bincount(indices, weights * (1 - y)).cumsum(), np.bincount(
        indices, weights * y
    ).cumsum()


def area_under(false: Floats, true: Floats) -> float:
    """The weight of the pairs of an event and a non-event that are in order; a tie counts half."""
    return float(np.trapezoid(true, false))
