"""What `ridge="auto"` tries, and how it chooses from the errors on held-out rows.

A ridge brings a subset's predictions near the lasso's (Mazumder, Radchenko and Dedieu 2023).
"""

from collections.abc import Sequence

import numpy as np

from bestsubset.criteria.scale import Scale
from bestsubset.heuristics.forward import forward_fits
from bestsubset.heuristics.linearised import linearised
from bestsubset.linalg.observations import Floats
from bestsubset.search.deadline import Deadline
from bestsubset.search.goal import Goal, Incumbents
from bestsubset.search.interface import Search
from bestsubset.search.problem import Problem, Support
from bestsubset.selection.searching import within_size_criterion
from bestsubset.validation.cross_validation import Setting
from bestsubset.validation.model_path import ModelPath
from bestsubset.verifier import Verifier

# A ridge of 1 halves the coefficient of a term that is alone in its model.
_RIDGES = (3.0, 1.0, 0.3, 0.1, 0.03, 0.01, 1e-3)
_WEAK_RIDGES = (1e-4, 1e-6)
_EVENTS_FOR_WEAK_RIDGES = 10  # for each column; with fewer, such fits are nearly separated
_USUAL_MOST_TERMS, _ROWS_PER_TERM, _MOST_TERMS = 35, 5, 200
_SIZES_PER_STEP = 5  # a step from one size to the next is this share of the size, or 1
SHARE_FOR_PROOF = 1 / 12  # of the time, unless the user has set the limit of a single selection

# In units of the held-out rows' total deviance, over its dispersion. Both were set on wide tables.
_TEMPERATURE = 6.0  # a setting that is this much worse has 1/e of the weight
_CLEAR_GAIN = 10.0  # which the best setting needs over the smallest size


def ridges_to_try(problem: Problem) -> tuple[float, ...]:
    """From the strongest. In a family they are scaled to shrink as much as in least squares."""
    if (family := problem.family) is None:
        return _RIDGES + _WEAK_RIDGES
    information = 1 / linearised(problem.with_ridge(1.0), ()).objective.ridge
    has_many_events = family.events(problem.data) >= _EVENTS_FOR_WEAK_RIDGES * problem.starts[-1]
    ridges = _RIDGES + _WEAK_RIDGES if has_many_events else _RIDGES
    return tuple(float(f"{information * ridge:.2g}") for ridge in ridges)


def largest_size(problem: Problem) -> int:
    """The cap, unless the user gives `max_size`."""
    rows = problem.data.cases
    free = min(max(_USUAL_MOST_TERMS, rows // _ROWS_PER_TERM), _MOST_TERMS, rows)
    return min(len(problem.rules.forced) + free, problem.terms)


def sizes_to_try(permitted: Sequence[int]) -> tuple[int, ...]:
    """Every small size, and ever fewer of the larger ones, which differ little in their errors."""
    sizes, place = [], 0
    while place < len(permitted) - 1:
        sizes.append(permitted[place])
        place += max(place // _SIZES_PER_STEP, 1)
    return (*sizes, permitted[-1])


def forward_paths(
    problem: Problem,
    ridges: Sequence[float],
    sizes: Sequence[int],
    deadline: Deadline,
    scale: Scale,
) -> list[tuple[ModelPath, list[Setting]]]:
    """Fit a model of each size under each ridge, by forward selection. Ridges share the time."""
    paths = []
    for done, ridge in enumerate(ridges):
        own, share = problem.with_ridge(ridge), deadline.share(1 / (len(ridges) - done))
        supports = forward_models(own, sizes, share, scale)
        settings = [(float(len(support)), -ridge) for support in supports]
        paths.append((ModelPath.of_supports(own, supports), settings))
    return paths


def forward_models(
    problem: Problem, sizes: Sequence[int], deadline: Deadline, scale: Scale
) -> list[Support]:
    """The model of each size that forward selection reaches in time."""
    criterion = within_size_criterion(problem, scale=scale) if len(sizes) > 1 else None
    goal, supports = Goal(tuple(sizes), within_size_criterion=criterion), []
    for fit in forward_fits(Search(problem, goal, Incumbents(problem, goal), deadline=deadline)):
        if problem.penalised(fit.support).objective < np.inf:  # it can meet the constraints
            supports.append(fit.support)
        if deadline.stop and supports:
            break
    return supports


def central_setting(
    verifier: Verifier, settings: Sequence[Setting], errors: Floats, held_out_weight: float
) -> int:
    """The place of the setting in the middle of those with low errors."""
    unit = verifier.scale.divisor / held_out_weight
    if not verifier.problem.family:  # the lowest error estimates the variance
        unit *= errors.min() * verifier.data.row_weights.sum() / verifier.rows
    return middle_of_the_best(settings, errors, unit)


def middle_of_the_best(settings: Sequence[Setting], errors: Floats, unit: float) -> int:
    """Take the weighted median of the ridges, and then that of the sizes under this ridge.

    Among so many settings, the lowest error is mostly luck, and weak ridges have the most luck. So
    each setting is weighted by its error, and by the square root of its ridge. `unit` is what one
    unit of scaled deviance adds to an error.
    """
    sizes, ridges = np.abs(settings).T
    excess = (errors - errors.min()) / max(unit, 1e-300)
    is_smallest = sizes == sizes.min()
    eligible = is_smallest if excess[is_smallest].min() < _CLEAR_GAIN else ~is_smallest
    weights = np.exp(-excess / _TEMPERATURE) * eligible
    ridge = ridges[_median(ridges, weights * np.sqrt(ridges))]
    return _median(sizes, weights * (ridges == ridge))


def _median(values: Floats, weights: Floats) -> int:
    """The place of the weighted median."""
    order = np.argsort(values, kind="stable")
    totals = weights[order].cumsum()
    return int(order[np.searchsorted(totals, totals[-1] / 2)])
