"""What `ridge="auto"` tries, and how it chooses from the errors on held-out rows.

A ridge brings a subset's predictions near the lasso's (Mazumder, Radchenko and Dedieu 2023).
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from bestsubset.criteria.scale import Scale
from bestsubset.heuristics.forward import forward_fits
from bestsubset.heuristics.linearised import linearised
from bestsubset.linalg.observations import Floats
from bestsubset.losses.family import CanonicalFamily
from bestsubset.search.deadline import Deadline
from bestsubset.search.goal import Goal, Incumbents
from bestsubset.search.interface import Search
from bestsubset.search.problem import Problem, Support
from bestsubset.selection.searching import within_size_criterion
from bestsubset.validation.cross_validation import Setting
from bestsubset.validation.model_path import ModelPath
from bestsubset.verifier import Verifier

# A ridge of 1 halves the coefficient of a term that is alone in its model.
_RIDGES = (3.0, 1.0, 0.3, 0.1, 0.03, 0.01, 3e-3, 1e-3)
_WEAK_RIDGES = (1e-4, 1e-6)
_EVENTS_FOR_WEAK_RIDGES = 10  # for each column; with fewer, such fits are nearly separated
_USUAL_MOST_TERMS, _ROWS_PER_TERM, _MOST_TERMS = 35, 5, 200
_SIZES_PER_STEP = 5  # a step from one size to the next is this share of the size, or 1
_SLICES_FOR_PROOF = 1000  # of the built-in search, at a millisecond or two each
_FIT_WORK_PER_SLICE = 3e6  # rows × columns²
_SHARE_FOR_PROOF = 1 / 12  # of the time, for another solver

# In units of the held-out rows' total deviance, over its dispersion. All were set by trial.
# A setting that is so much worse has 1/e of the weight: with few terms, and with 4 for each case.
_LOW_TEMPERATURE, _HIGH_TEMPERATURE = 3.0, 6.0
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


def brief_search(
    problem: Problem, size: int, solver: str, deadline: Deadline, seconds: float
) -> Deadline:
    """The limit on the search for the final model, in a selection that was given `seconds`.

    The built-in search gets a fixed amount of work, so a busy machine finds the same model.
    """
    if solver != "bnb":
        return deadline.within(_SHARE_FOR_PROOF * seconds)
    (rows, columns), work = problem.data.x.shape, 0.0
    if problem.family:  # a slice is at least one fit, of all columns or of a compiled working set
        has_working_set = isinstance(problem.family, CanonicalFamily) and columns >= rows
        work = rows * (size if has_working_set else columns) ** 2
    return replace(deadline, slices=math.ceil(_SLICES_FOR_PROOF / (1 + work / _FIT_WORK_PER_SLICE)))


def central_setting(
    verifier: Verifier, settings: Sequence[Setting], errors: Floats, held_out_weight: float
) -> int:
    """The place of the setting in the middle of those with low errors."""
    divisor, lowest = verifier.scale.divisor, errors.min()
    for_each_case = lowest * verifier.data.row_weights.sum() / verifier.rows
    noise = for_each_case  # in least squares, the lowest error estimates the variance
    if verifier.problem.family:
        # Where the classes are nearly separated, all good settings have a deviance near 0. Its
        # standard error is then smaller too, or a far worse setting would count as a tie.
        left = max(for_each_case / divisor, lowest / max(errors[0], 1e-300))
        noise = np.sqrt(min(left, 1.0))
    unit = noise * divisor / held_out_weight
    return middle_of_the_best(settings, errors, unit, verifier.problem.terms / verifier.rows)


def middle_of_the_best(
    settings: Sequence[Setting], errors: Floats, unit: float, terms_per_case: float
) -> int:
    """Take the weighted median of the ridges, and then that of the sizes under this ridge.

    Among so many settings, the lowest error is mostly luck, and weak ridges have the most luck. So
    each setting is weighted by its error, and by the square root of its ridge. `unit` is what one
    unit of scaled deviance adds to an error. The more candidate terms, the more luck there is.
    """
    sizes, ridges = np.abs(settings).T
    excess = (errors - errors.min()) / max(unit, 1e-300)
    is_smallest = sizes == sizes.min()
    eligible = is_smallest if excess[is_smallest].min() < _CLEAR_GAIN else ~is_smallest
    temperature = min(_LOW_TEMPERATURE * np.sqrt(max(terms_per_case, 1)), _HIGH_TEMPERATURE)
    weights = np.exp(-excess / temperature) * eligible
    ridge = ridges[_median(ridges, weights * np.sqrt(ridges))]
    return _median(sizes, weights * (ridges == ridge))


def _median(values: Floats, weights: Floats) -> int:
    """The place of the weighted median."""
    order = np.argsort(values, kind="stable")
    totals = weights[order].cumsum()
    return int(order[np.searchsorted(totals, totals[-1] / 2)])
