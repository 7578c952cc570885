"""Firth's (1993) estimates, which are finite where the maximum-likelihood ones are not.

They maximise ln(likelihood) + ½ ln det(information). With a canonical link that is the plain fit
to rows that each gain half their leverage as events and, for a proportion, as non-events.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from bestsubset.fitting.coordinates import MakeCoordinates, coordinates
from bestsubset.fitting.newton import backtrack, first_point
from bestsubset.linalg.compression import Compressed
from bestsubset.linalg.least_squares import Estimate
from bestsubset.linalg.observations import Floats, Ints, Observations

if TYPE_CHECKING:
    from bestsubset.losses.family import Family
    from bestsubset.losses.objective import Objective

T = TypeVar("T")
_CONVERGED = 1e-15  # what a step still promises, in units of deviance
_NEARLY = 1e-10  # the same: a step that then fails has met only rounding
_MOST_STEPS = 2000
_REMEMBERED = 6  # steps


def augmented(family: Family, data: Observations, leverages: Floats) -> Observations:
    """The rows whose plain fit is Firth's, at these leverages."""
    weights = data.row_weights + leverages / family.highest_mean
    return replace(data, y=(data.row_weights * data.y + leverages / 2) / weights, weights=weights)


def fit_firth(
    family: Family,
    compressed: Compressed,
    columns: Ints,
    owners: Ints,
    objective: Objective,
    make: MakeCoordinates = coordinates,
) -> Estimate:
    """Fit within the objective's limits, which must be possible to meet.

    The estimate's objective is the plain deviance.
    """
    data, unit = compressed.data, compressed.data.unit_weight
    space = plain = make(compressed, columns, owners, objective)
    if objective.ridge or objective.limits_coefficients:
        plain = make(compressed, columns, owners, family.plain)

    def evaluated(point: Floats) -> tuple[tuple[Floats, Floats], float]:
        """The linear predictor with the inverse information's factor; the penalised deviance."""
        predictor, value = space.evaluated(family, point)
        if not np.isfinite(value):
            return (predictor, point), np.inf
        weights = data.row_weights * family.information(predictor)
        inverse = plain.inverse_factor(weights)
        return (predictor, inverse), value / unit - plain.log_information(weights, inverse)

    def propose(point: Floats, state: tuple[Floats, Floats]) -> tuple[Floats, float]:
        predictor, inverse = state
        information = family.information(predictor)
        leverages = unit * plain.leverages(data.row_weights * information, inverse)
        scores = data.row_weights * family.scores(data.y, predictor)
        scores += leverages * family.information_growth(predictor) / 2
        weights = augmented(family, data, leverages).row_weights
        curvatures = np.maximum(family.curvatures(data.y, predictor), information) * weights
        found = space.step(np.maximum(curvatures, 1e-3 * np.abs(scores)), scores, point)
        assert found is not None
        return found[0], found[1] / unit

    start = first_point(family, space)
    assert start is not None
    point, (predictor, _) = minimise_penalised(evaluated, propose, start, objective)
    return space.estimate(point, family.total(data, predictor))


def minimise_penalised(
    evaluate: Callable[[Floats], tuple[T, float]],
    propose: Callable[[Floats, T], tuple[Floats, float]],
    point: Floats,
    objective: Objective,
) -> tuple[Floats, T]:
    """The point with the least penalised deviance, and its state. See `damped_newton`."""
    state, value = evaluate(point)
    history: deque[tuple[Floats, Floats]] = deque(maxlen=_REMEMBERED)
    for _ in range(_MOST_STEPS):
        step, gain = propose(point, state)
        if gain <= _CONVERGED:
            break
        history.append((point, step))
        highest, trial = value + 1e-13 * (1 + abs(value)), None
        if len(history) > 1 and not objective.limits_coefficients:
            trial = backtrack(evaluate, point, _extrapolated(history) - point, highest, tries=1)
        if trial is None:
            trial = backtrack(evaluate, point, step, highest, tries=20 if gain > _NEARLY else 1)
        if trial is None:
            break
        point, state, value = trial.point, trial.state, trial.value
    return point, state


def _extrapolated(history: Sequence[tuple[Floats, Floats]]) -> Floats:
    """Where these steps from these points are heading, by Anderson acceleration.

    A step holds the leverages fixed, so steps alone close in only by a constant share each.
    """
    points, steps = (np.array(each) for each in zip(*history, strict=True))
    shares = np.linalg.lstsq(np.diff(steps, axis=0).T, steps[-1], rcond=1e-8)[0]
    return points[-1] + steps[-1] - shares @ np.diff(points + steps, axis=0)
