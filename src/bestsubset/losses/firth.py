"""Firth's (1993) estimates, which are finite where the maximum-likelihood ones are not.

They maximise ln(likelihood) + ½ ln det(information). With a canonical link that is the plain fit
to rows that each gain half their leverage as events and, for a proportion, as non-events.
"""

from dataclasses import replace

import numpy as np

from bestsubset.linalg.compression import Compressed
from bestsubset.linalg.least_squares import Estimate
from bestsubset.linalg.observations import Floats, Ints, Observations
from bestsubset.losses.family import Family
from bestsubset.losses.newton import coordinates, first_point
from bestsubset.losses.objective import Objective

_CONVERGED = 1e-15  # what a step still promises, in units of deviance
_NEARLY = 1e-10  # the same: a step that then fails has met only rounding
_MOST_STEPS = 2000


def augmented(family: Family, data: Observations, leverages: Floats) -> Observations:
    weights = data.row_weights + leverages / family.highest_mean
    return replace(data, y=(data.row_weights * data.y + leverages / 2) / weights, weights=weights)


def fit_firth(
    family: Family, compressed: Compressed, columns: Ints, owners: Ints, objective: Objective
) -> Estimate:
    """Within the objective's limits, which must be possible to meet. Its value is the deviance."""
    data, unit = compressed.data, compressed.data.unit_weight
    space = plain = coordinates(compressed, columns, owners, objective)
    if objective.ridge or objective.limits_coefficients:
        plain = coordinates(compressed, columns, owners, Objective(family))

    def evaluated(point: Floats) -> tuple[float, Floats, Floats]:
        """The penalised deviance, the linear predictor, and the inverse information's factor."""
        predictor, value = space.evaluated(family, point)
        if not np.isfinite(value):
            return np.inf, predictor, point
        inverse = plain.inverse_factor(weights := data.row_weights * family.variance(predictor))
        return value / unit - plain.log_information(weights, inverse), predictor, inverse

    point = first_point(family, space)
    assert point is not None
    value, predictor, inverse = evaluated(point)
    for _ in range(_MOST_STEPS):
        variances = family.variance(predictor)
        rows = augmented(
            family, data, unit * plain.leverages(data.row_weights * variances, inverse)
        )
        residuals = family.residuals(rows.y, predictor)
        curvatures = np.maximum(variances, 1e-3 * np.abs(residuals))
        found = space.step(rows.row_weights * curvatures, rows.row_weights * residuals, point)
        assert found is not None
        step, gain = found[0], found[1] / unit
        if gain <= _CONVERGED:
            break
        for share in 0.25 ** np.arange(20 if gain > _NEARLY else 1):
            trial = evaluated(point + share * step)
            if trial[0] <= value + 1e-13 * (1 + abs(value)):
                break
        else:
            break
        point, (value, predictor, inverse) = point + share * step, trial
    return space.estimate(point, float(data.row_weights @ family.errors(data.y, predictor)))
