"""The stages of a search, for each kind of goal: what runs, in which order, and for how long.

Every stage works on the same `SearchState`, and skips what is proved already. So a stage can be
cut short, repeated or resumed in a later call, and no claim depends on these lists.
"""

import math
from collections.abc import Callable, Iterable
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from bestsubset.search.deadline import Deadline
from bestsubset.search.tuning import TUNING

if TYPE_CHECKING:
    from bestsubset.selection.near_best import ListSearch
    from bestsubset.selection.searching import Searcher
    from bestsubset.selection.steps import Steps

_SHARE_FOR_BEST = 0.9  # of the time, when a whole path is wanted too
_SHARE_IF_RESUMED = 0.1  # of its usual share, for a side stage that an earlier call went through
SHARE_BEFORE_LIST = 0.5  # for the best model, before the list of those near it


class Stage(NamedTuple):
    """Some work, or a list of stages, with its part of the time that is left when it begins."""

    work: "Callable[[Deadline], object] | list[Stage]"
    share: float = 1.0
    seconds: float | Callable[[], float] = math.inf  # at most
    when: Callable[[], bool] | bool = True  # a function is asked when the stage's turn comes
    unless: Callable[[], bool] | bool = False


def run_stages(stages: Iterable[Stage], deadline: Deadline) -> None:
    """Run each stage in turn. A stage runs even after the deadline, and then does the least."""
    for work, share, seconds, when, unless in stages:
        if not (when() if callable(when) else when) or (unless() if callable(unless) else unless):
            continue
        most = seconds() if callable(seconds) else seconds
        if share < 1:
            most = min(most, share * deadline.seconds_left)
        own = deadline.within(most) if most < math.inf else deadline
        if callable(work):
            work(own)
        else:
            run_stages(work, own)


def for_criterion(steps: "Steps") -> list[Stage]:
    """The criterion's optimum over all sizes at once, and then the path."""
    whole, glance = steps.plan.whole_path, TUNING.glance_seconds
    best = _best_by_criterion(steps) if steps.can_pause else steps.search_criterion
    cheap_path = [
        Stage(steps.end_path_near_best),
        Stage(_path(steps), seconds=steps.seconds_for_extras, unless=steps.is_too_late_for_extras),
        # A family's warm start can use up that time, and is poorest at the smallest sizes.
        Stage(
            steps.prove_sizes_in_order,
            seconds=lambda: min(steps.seconds_for_extras(), glance),
            when=steps.can_pause and bool(steps.problem.family),
        ),
    ]
    return [
        Stage(steps.search_path, 0.05, glance, when=whole and steps.path_would_prove_best()),
        Stage(best, _SHARE_FOR_BEST if whole else 0.97, unless=steps.is_criterion_proved),
        Stage(steps.drop_path, when=steps.is_path_needless),
        Stage(_path(steps) if whole else cheap_path, when=steps.has_open_sizes),
        Stage(steps.mend_path, when=steps.has_open_sizes),
    ]


def _best_by_criterion(steps: "Steps") -> list[Stage]:
    """If the criterion is not proved soon, prove what can be: small sizes, a box, nearby models."""
    attempt, side = partial(steps.search_criterion, may_give_up=True), _side_share(steps)
    in_full = [
        Stage(steps.search_nearby, 0.2, when=steps.needs_nearby),
        Stage(steps.search_box, 0.3, when=steps.needs_box, unless=steps.is_best_boxed),
        Stage(steps.prove_sizes_in_order, 0.5),
        Stage(steps.search_criterion),
    ]
    if_unproved = [
        Stage(steps.search_nearby, 0.3 * side, TUNING.nearby_seconds, when=steps.needs_nearby),
        Stage(steps.prove_sizes_in_order, 0.35 * side, partial(_small_sizes_seconds, steps)),
        Stage(steps.search_box, 0.3 * side, TUNING.box_seconds, when=steps.needs_box),
        Stage(attempt),
        Stage(steps.search_nearby, 0.3, TUNING.nearby_seconds, when=steps.has_lost_nearby),
        Stage(in_full, when=not steps.options.may_end_early, unless=steps.is_criterion_proved),
    ]
    return [
        Stage(attempt, 0.3, TUNING.first_stage_seconds),
        Stage(if_unproved, unless=steps.is_criterion_proved),
    ]


def _small_sizes_seconds(steps: "Steps") -> float:
    if steps.can_search_nearby():
        return TUNING.small_sizes_seconds_beside_nearby
    return TUNING.small_sizes_seconds


def for_size(steps: "Steps") -> list[Stage]:
    """One size, given or chosen by validation, and then any others on the path."""
    has_path = len(steps.plan.sizes) > 1
    with_box = [
        Stage(steps.search_size, 0.1, TUNING.glance_seconds),
        Stage(steps.search_size, _SHARE_FOR_BEST, unless=steps.is_hopeless),
        Stage(steps.search_box, 0.5),
    ]
    with_nearby = [
        Stage(steps.search_size, 0.3, 2 * TUNING.first_stage_seconds),
        Stage(steps.search_nearby, 0.3, TUNING.nearby_seconds, when=steps.needs_nearby),
    ]
    best = [
        Stage(with_box, when=steps.needs_box),
        Stage(with_nearby, when=steps.can_search_nearby),
        Stage(steps.search_size, unless=steps.is_box_all_in_reach),
    ]
    return [
        Stage(best, 0.8 if has_path else 1.0),
        Stage(steps.drop_path, when=steps.is_path_needless),
        Stage(_path(steps), when=has_path, unless=steps.is_path_needless),
    ]


def for_choice_along_path(steps: "Steps") -> list[Stage]:
    """Under ridge, limits or another loss, a criterion chooses among the best of each size."""
    seconds = math.inf if steps.plan.whole_path else steps.seconds_for_extras
    return [
        Stage(steps.search_sizes_that_could_win, _SHARE_FOR_BEST if steps.has_contenders else 1.0),
        Stage(_path(steps), 1.0, seconds, steps.has_contenders, unless=steps.is_path_needless),
    ]


def _path(steps: "Steps") -> list[Stage]:
    """The best model of each size and, where terms differ in width, its best by the criterion."""
    small_sizes_first = [
        Stage(steps.search_path, seconds=2 * TUNING.first_stage_seconds),
        Stage(
            partial(steps.prove_sizes_in_order, late=steps.late),
            0.25 * _side_share(steps),
            TUNING.small_sizes_seconds,
        ),
    ]
    return [
        Stage(steps.search_contenders, 0.5, when=steps.has_contenders),
        Stage(small_sizes_first, when=steps.has_time_for_small_sizes),
        Stage(steps.search_path),
        Stage(
            [Stage(steps.share_models), Stage(steps.search_contenders)], when=steps.has_contenders
        ),
        Stage(steps.mend_path, when=steps.searcher.goal.criterion is None),
    ]


def _side_share(steps: "Steps") -> float:
    return _SHARE_IF_RESUMED if steps.searcher.state.earlier_calls else 1.0


def for_list(search: "ListSearch") -> list[Stage]:
    """Every model within a distance of the best, once `SHARE_BEFORE_LIST` has gone to that."""
    warm_start = search.options.warm_start
    proof = [
        Stage(search.list_nearest),
        Stage(search.list_all, when=search.was_narrowed),
    ]
    return [
        Stage(proof, 0.85 if warm_start else 1.0),
        # A tree that is cut short can miss models that are one term away from those it has.
        Stage(
            search.add_neighbours,
            seconds=1.0 if search.may_give_up else math.inf,
            when=warm_start,
            unless=search.is_complete,
        ),
    ]


def for_fold(searcher: "Searcher") -> list[Stage]:
    """The best model of every size, on the training rows of a fold."""
    problem, sizes = searcher.problem, searcher.goal.sizes
    stages = []
    if problem.family and not problem.branches[0].data.structure.is_dense:
        # A sum of squares can bound a size that fits well, but not along with far smaller ones.
        stages.append(Stage(partial(searcher.fill, sizes)))
        for done, size in enumerate(sizes):
            stages.append(Stage(partial(searcher.search_sizes, [size]), 2 / (len(sizes) - done)))
    return [*stages, Stage(partial(searcher.search_sizes, sizes))]
