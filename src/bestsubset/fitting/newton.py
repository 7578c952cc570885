"""A family's fit by Newton's method, with ridge or limits, down to the infimum of its deviance."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from bestsubset.errors import SolverError
from bestsubset.fitting.coordinates import FAR, Coordinates, coordinates
from bestsubset.linalg.compression import Compressed
from bestsubset.linalg.least_squares import Estimate
from bestsubset.linalg.observations import Flags, Floats, Ints

if TYPE_CHECKING:
    from bestsubset.losses.family import Family
    from bestsubset.losses.objective import Objective

_CONVERGED = 1e-12  # what a step still promises, as a share of the objective
_STALLED = 1e-7  # the same, where rounding keeps a step from gaining anything
_MOST_STEPS = 1000
_LEAST_DAMPING, _FIRST_DAMPING = 1e-12, 1e-3
_FITTED_EXACTLY = 1e-6  # a row with this share of the deviance may be on its way to none
_FAR_UNDER_AVERAGE = 1e-2  # but among many rows, only if it has this share of the average


@dataclass(frozen=True, eq=False, kw_only=True)
class FamilyEstimate(Estimate):
    """Under separation the objective is an infimum, and the coefficients only come close to it."""

    separated_rows: Flags  # those that are fitted exactly in the limit
    separated: Flags  # with no finite estimate: for each of the model's coefficients


def fit_family(
    family: Family, compressed: Compressed, columns: Ints, owners: Ints, objective: Objective
) -> FamilyEstimate | None:
    """None if no coefficients meet the limits."""
    space, data = coordinates(compressed, columns, owners, objective), compressed.data
    point = _minimise(family, space)
    if point is None:
        return None
    deviances = data.row_weights * family.errors(data.y, space.linear(point) + data.row_offsets)
    share = min(_FITTED_EXACTLY, _FAR_UNDER_AVERAGE / data.rows)
    suspects = deviances < share * (deviances.sum() + data.mean_weight)
    rows, separated = space.separated(family.limit_signs(data.y) * suspects, point)
    value = float(deviances[~rows].sum() + space.ridge @ np.square(point[: len(space.ridge)]))
    estimate = vars(space.estimate(point, value))
    if not rows.any():  # a search keeps many estimates, and this view takes no memory
        rows = np.broadcast_to(False, rows.shape)
    return FamilyEstimate(**estimate, separated_rows=rows, separated=separated)


def first_point(family: Family, space: Coordinates) -> Floats | None:
    """The weighted least-squares fit to the link of the responses, within the limits."""
    data = space.data
    predictor = family.link(family.starting_mean(data))
    origin, target = np.zeros(space.size), predictor - data.row_offsets
    # A fit that a few huge counts decide can overflow on the other rows. Then all count alike.
    for weights in (data.row_weights * family.information(predictor), data.row_weights):
        if (step := space.step(weights, weights * target, origin)) is None:
            return None
        if (space.linear(step[0]) + data.row_offsets).max() < predictor.max() + FAR:
            break
    assert step is not None
    return step[0]


def _minimise(family: Family, space: Coordinates) -> Floats | None:
    data, point = space.data, first_point(family, space)
    if point is None:
        return None

    point = space.near_limits(family, point)
    predictor, value = space.evaluated(family, point)
    exact, damping = family.exact_loss(data), _FIRST_DAMPING
    for _ in range(_MOST_STEPS if math.isfinite(value) else 0):
        residuals = family.scores(data.y, predictor)
        # Far from its response a row's loss is almost straight, and would invite a huge step.
        curvatures = np.maximum(family.curvatures(data.y, predictor), damping * np.abs(residuals))
        found = space.step(data.row_weights * curvatures, data.row_weights * residuals, point)
        assert found is not None
        (step, gain), share = found, 1.0
        done = gain <= _CONVERGED * value + exact / 100
        if done and damping < _STALLED:
            # The last step gains less than rounding shows, but doubles the coefficients' digits.
            reached = space.evaluated(family, point + step)[1]
            return point + step if reached <= value + 100 * abs(gain) else point
        while share > 1e-15:
            trial = space.evaluated(family, point + share * step)
            if value - trial[1] >= 1e-4 * share * gain:  # so that a step lost in rounding fails
                point, (predictor, value) = point + share * step, trial
                break
            share = 0.0 if done else share / 4
        if share <= 1e-15 and not done and gain <= _STALLED * value + exact:
            return point
        eased = _LEAST_DAMPING if done else max(damping / 30, _LEAST_DAMPING)
        damping = eased if share == 1 or done else min(max(damping / share, 1e-6), 0.1)
    raise SolverError(
        f"A {family.name} fit did not converge. Look for extreme values in the offset or the "
        "bounds: both are on the scale of the linear predictor."
    )
