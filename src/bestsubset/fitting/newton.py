"""Damped Newton's method, and a family's fit by it, down to the infimum of its deviance."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Generic, NamedTuple, TypeVar

import numpy as np

from bestsubset.errors import SolverError
from bestsubset.fitting.coordinates import FAR, Coordinates, MakeCoordinates, coordinates
from bestsubset.linalg.compression import Compressed
from bestsubset.linalg.least_squares import Estimate
from bestsubset.linalg.observations import Flags, Floats, Ints

if TYPE_CHECKING:
    from bestsubset.losses.family import Family
    from bestsubset.losses.objective import Objective

T = TypeVar("T")
_CONVERGED = 1e-12  # what a step still promises, as a share of the objective
_STALLED = 1e-7  # the same, where rounding keeps a step from gaining anything
_SUFFICIENT = 1e-4  # of the promised gain, so that a step that is lost in rounding fails
_STILL_MOVING = 0.5  # each step takes a row that is fitted exactly in the limit about 1 further
_WORTH_A_LEAP = 100  # times what counts as converged
_ROUNDING_IN_NOISE = 1e-3  # `Coordinates.noise` has this much room over one rounding
_MOST_STEPS, _MOST_TRIES = 1000, 25
_LEAST_DAMPING, _FIRST_DAMPING, _MOST_DAMPING = 1e-12, 1e-3, 0.1
_FITTED_EXACTLY = 1e-6  # a row with this share of the deviance may be on its way to none
_FAR_UNDER_AVERAGE = 1e-2  # but among many rows, only if it has this share of the average
_DEAR_STEP = 1e8  # rows × columns²
_SAME_CURVATURE = 0.2  # a dear step keeps the last one's curvatures while none changes by more


class Trial(NamedTuple, Generic[T]):
    """Where a share of a step leads, and what the function's evaluation gave there."""

    point: Floats
    state: T
    value: float
    share: float


@dataclass(frozen=True, eq=False, kw_only=True)
class FamilyEstimate(Estimate):
    """A family's fit, with what is separated in it.

    Under separation the objective is an infimum, and the coefficients only come close to it.
    """

    separated_rows: Flags  # those that are fitted exactly in the limit
    separated: Flags  # with no finite estimate: for each of the model's coefficients


def fit_family(
    family: Family,
    compressed: Compressed,
    columns: Ints,
    owners: Ints,
    objective: Objective,
    make: MakeCoordinates = coordinates,
) -> FamilyEstimate | None:
    """Fit a model, with any ridge or limits; None if no coefficients meet the limits."""
    space, data = make(compressed, columns, owners, objective), compressed.data
    point = minimise(family, space)
    if point is None:
        return None
    deviances = data.row_weights * family.errors(data.y, space.linear(point) + data.row_offsets)
    share = min(_FITTED_EXACTLY, _FAR_UNDER_AVERAGE / data.rows)
    suspects = deviances < share * (deviances.sum() + data.mean_weight)
    rows, separated = space.separated(family.limit_signs(data.y) * suspects, point)
    value = float(deviances[~rows].sum()) + space.penalty(point)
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


def minimise(family: Family, space: Coordinates, start: Floats | None = None) -> Floats | None:
    """The point with the least deviance; None if no point meets the limits."""
    data = space.data
    if start is None:
        if (start := first_point(family, space)) is None:
            return None
        start = space.near_limits(family, start)
    # Only coordinates without effects keep their last factor.
    is_dear = space.size == space.design.shape[1] and data.rows * space.size**2 > _DEAR_STEP
    last = np.zeros(data.rows)

    def propose(point: Floats, predictor: Floats, damping: float) -> tuple[Floats, float]:
        nonlocal last
        scores = family.scores(data.y, predictor)
        # Far from its response a row's loss is almost straight, and would invite a huge step.
        curvatures = np.maximum(family.curvatures(data.y, predictor), damping * np.abs(scores))
        weights = data.row_weights * curvatures
        if not is_dear or (np.abs(weights - last) > _SAME_CURVATURE * last).any():
            last = weights
        found = space.step(last, data.row_weights * scores, point)
        assert found is not None
        return found

    evaluate = partial(space.evaluated, family)
    if (point := damped_newton(evaluate, propose, start, family.exact_loss(data), space)) is None:
        raise not_converged(family.name)
    return point


def not_converged(name: str) -> SolverError:
    return SolverError(
        f"A {name} fit did not converge. Look for extreme values in the offset or the bounds: "
        "both are on the scale of the linear predictor."
    )


def damped_newton(
    evaluate: Callable[[Floats], tuple[T, float]],
    propose: Callable[[Floats, T, float], tuple[Floats, float]],
    point: Floats,
    exact: float,
    space: Coordinates,
) -> Floats | None:
    """Minimise a convex function that is never negative; None if that does not converge.

    `evaluate(point)` gives a state, such as the linear predictor, and the value there.
    `propose(point, state, damping)` gives Newton's step and the gain that it promises. The damping
    rises to 0.1 while steps have to be shortened. Values up to `exact` are mere rounding.
    """
    state, value = evaluate(point)
    if not math.isfinite(value):
        return None
    damping = _FIRST_DAMPING
    for _ in range(_MOST_STEPS):
        step, gain = propose(point, state, damping)
        is_converged = gain <= _CONVERGED * value + exact / 100
        if is_converged and damping < _STALLED:
            if found := _past_outliers(evaluate, propose, point, step, value, exact, space):
                point, state, value = found.point, found.state, found.value
                continue
            # The last step gains less than rounding shows, but doubles the coefficients' digits.
            reached = evaluate(point + step)[1]
            return point + step if reached <= value + 100 * abs(gain) else point
        tries = 1 if is_converged else _MOST_TRIES
        found = backtrack(evaluate, point, step, value, _SUFFICIENT * gain, tries)
        if found is not None:
            point, state, value = found.point, found.state, found.value
        elif not is_converged and gain <= _STALLED * value + exact:
            return point
        if is_converged:
            damping = _LEAST_DAMPING
        elif found is None:
            damping = _MOST_DAMPING
        elif found.share == 1:
            damping = max(damping / 30, _LEAST_DAMPING)
        else:
            damping = min(max(damping / found.share, 1e-6), _MOST_DAMPING)
    return None


def _past_outliers(
    evaluate: Callable[[Floats], tuple[T, float]],
    propose: Callable[[Floats, T, float], tuple[Floats, float]],
    point: Floats,
    step: Floats,
    value: float,
    exact: float,
    space: Coordinates,
) -> Trial[T] | None:
    """A clearly better point that the last, converged step does not show, if there is one.

    That step still moves any rows that are on their way to an exact fit. If they are outliers, what
    is left of their curvature hides the others' gain. So take the curvature from further on.
    """
    if (move := space.longest_move(step)) < _STILL_MOVING:
        return None
    further, reached = evaluate(point + FAR / move * step)
    if not reached <= value * (1 + _STALLED) + exact:
        return None
    leap, gain = propose(point, further, _LEAST_DAMPING)
    least = _WORTH_A_LEAP * (_CONVERGED * value + exact)
    rounding = _ROUNDING_IN_NOISE * space.noise * space.longest_move(leap) * value
    if not gain > least + rounding:
        return None
    return backtrack(evaluate, point, leap, value - least, rounding)


def backtrack(
    evaluate: Callable[[Floats], tuple[T, float]],
    point: Floats,
    step: Floats,
    value: float,
    least_gain: float = 0.0,
    tries: int = 20,
    shrinkage: float = 4.0,
) -> Trial[T] | None:
    """Shorten a step until it gets under `value` by its share of `least_gain`, or give up."""
    share = 1.0
    for _ in range(tries):
        trial = point + share * step
        state, reached = evaluate(trial)
        if value - reached >= share * least_gain:
            return Trial(trial, state, reached, share)
        share /= shrinkage
    return None
