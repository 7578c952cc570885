"""The pieces of work, and the conditions, that the stages of one selection are made of."""

import time
from dataclasses import replace

import numpy as np

from bestsubset.criteria.definitions import Criterion
from bestsubset.search.deadline import Deadline, Stop
from bestsubset.search.problem import Support
from bestsubset.search.tuning import TUNING
from bestsubset.selection.claims import Certifier
from bestsubset.selection.plan import Plan

_SIZES_PAST_BEST = 2  # on a path that holds only what comes cheaply
_SIZES_AT_A_TIME = 8
_MENDING_SECONDS = 0.1  # at least, even when the time is up


class Steps:
    """The searches of one selection. `stages.py` puts them in order, and gives each its time.

    `searcher` has the path. `choice` has the models that the choice is made among: the same ones
    or, where terms differ in width, the best of each size by the criterion, its contenders.
    """

    def __init__(
        self,
        searcher: Certifier,
        choice: Certifier,
        plan: Plan,
        criterion: Criterion | None,
        deadline: Deadline,
        size: int | None,
        only_best: bool,
    ) -> None:
        self.searcher, self.choice, self.plan, self.criterion = searcher, choice, plan, criterion
        self.problem, self.options, self.size = searcher.problem, searcher.options, size
        self._deadline, self._only_best, self._began = deadline, only_best, time.monotonic()
        self.has_contenders = choice is not searcher
        self.path_sizes = plan.sizes  # those that the result shows
        self.unsearched_sizes: list[int] = []  # past those, and still able to hold the choice
        # Each of these models is the best of its size among those within this box.
        self.boxes: dict[Support, float] = {}
        # Each of these is the best of the models whose linear predictor is near its own.
        self.best_nearby: set[Support] = set()
        # Only the built-in search can be paused for other work without loss.
        self.can_pause = self.options.solver == "bnb"
        # With more columns than rows, nothing else gives a bound. The Pyomo route has its own.
        rows, columns = self.problem.data.x.shape
        self.needs_box = self.can_pause and self.problem.is_least_squares and columns >= rows
        # What a size is told at its stage's deadline: time is no reason if nobody asked for it.
        is_extra = criterion is not None and not plan.whole_path
        self.late = Stop.NOT_TRIED if is_extra else Stop.TIME_LIMIT

    def search_criterion(self, deadline: Deadline, may_give_up: bool = False) -> None:
        self.searcher.search_criterion(deadline, may_give_up)

    def search_size(self, deadline: Deadline) -> None:
        self.choice.search_sizes([self.best_size()], deadline)

    def search_path(self, deadline: Deadline) -> None:
        self.searcher.search_sizes(self.path_sizes, deadline, self.late)

    def search_contenders(self, deadline: Deadline) -> None:
        self.choice.search_sizes(self.path_sizes, deadline, self.late)

    def prove_sizes_in_order(self, deadline: Deadline, late: Stop = Stop.NOT_TRIED) -> None:
        self.searcher.prove_sizes_in_order(self.path_sizes, deadline, late)

    def share_models(self, deadline: Deadline) -> None:
        self.searcher.share_models(self.choice)

    def search_box(self, deadline: Deadline) -> None:
        """Try to prove the best model within a box, by the measure that the choice is made by."""
        choice, size = self.choice, self.best_size()
        self.share_models(deadline)
        if not choice.proved(size) and (box := choice.search_in_box(size, deadline)):
            ranking = choice.incumbents.by_size[size]
            if ranking.best and not ranking.close_rival(ranking.best):
                self.boxes[ranking.best.support] = box
        self.share_models(deadline)

    def search_nearby(self, deadline: Deadline) -> None:
        """Try to prove that no better model predicts much as the best one does."""
        owner = self.choice if self.criterion is None else self.searcher
        if (support := owner.search_nearby(self.best_size(), deadline)) is not None:
            self.best_nearby.add(support)

    def mend_path(self, deadline: Deadline) -> None:
        """Replace models that fit worse than the size before. It gets a moment even when late."""
        seconds = min(max(self._deadline.seconds_left, _MENDING_SECONDS), TUNING.most_extra_seconds)
        overtime = replace(deadline, end=time.monotonic() + seconds)
        self.searcher.mend_path(self.path_sizes, overtime)

    def drop_path(self, deadline: Deadline) -> None:
        self.path_sizes = ()

    def end_path_near_best(self, deadline: Deadline) -> None:
        last = max(self.best_size() + _SIZES_PAST_BEST, self.searcher.proved_path_end)
        self.path_sizes = tuple(size for size in self.path_sizes if size <= last)

    def search_sizes_that_could_win(self, deadline: Deadline) -> None:
        """Search ever larger sizes, until not even the fit of all terms would let them win."""
        choice, sizes, criterion = self.choice, self.plan.sizes, self.criterion
        assert criterion is not None
        loss = self.problem.objective.loss
        deviance = loss.deviance(self.problem.lowest_deviance, 0.0, criterion.rows)
        lowest = choice.lowest_scores(criterion, deviance, sizes)
        done, end = 0, len(sizes) if self.plan.whole_path else self._promising_sizes(criterion)
        while True:
            choice.search_sizes(sizes[done:end], deadline)
            done, end, path = end, end + _SIZES_AT_A_TIME, choice.path(sizes[:end])
            cutoff = choice.ranked_on_path(path, criterion).cutoff
            could_win = [sizes[i] for i in np.flatnonzero(lowest < cutoff).tolist() if i >= done]
            if not could_win or (deadline.stop and path):
                break
        choice.give_up(could_win, deadline)
        self.path_sizes, self.unsearched_sizes = sizes[:done], could_win

    def _promising_sizes(self, criterion: Criterion) -> int:
        """How many sizes to search first, so that time does not run out below the winner's size."""
        choice, sizes, end = self.choice, self.plan.sizes, _SIZES_AT_A_TIME
        while self.options.warm_start:
            choice.fill(sizes[:end], self._deadline)
            leaders = choice.ranked_on_path(choice.path(sizes[:end]), criterion).top()
            largest = max((len(entry.support) for entry in leaders), default=sizes[-1])
            needed = largest + _SIZES_PAST_BEST + 1 - sizes[0]
            if end >= min(needed, len(sizes)) or (self._deadline.stop and leaders):
                return min(needed, end)
            end *= 2
        return end

    def best_size(self) -> int:
        """The size that was asked for, or the largest among the criterion's best so far."""
        if self.size is not None:
            return self.size
        leaders = self.searcher.incumbents.by_criterion.top()
        return max((len(entry.support) for entry in leaders), default=self.plan.sizes[0])

    def seconds_for_extras(self) -> float:
        """The time for what was not asked for: about a tenth of what the answer took."""
        seconds = max((time.monotonic() - self._began) / 10, TUNING.least_extra_seconds)
        return min(seconds, TUNING.most_extra_seconds)

    def is_too_late_for_extras(self) -> bool:
        """Whether the time is up, and even a family's warm start would take long."""
        rows, columns = self.problem.data.x.shape
        is_slow = rows * columns * min(rows, columns) > TUNING.late_family_work
        has_best = self.searcher.incumbents.by_criterion.best is not None
        return bool(self.problem.family) and is_slow and has_best and self._deadline.is_overdue

    def has_time_for_small_sizes(self) -> bool:
        """Whether the path's search is long enough to be paused for its smallest sizes."""
        seconds = self._deadline.seconds_left
        if self.late == Stop.NOT_TRIED:
            seconds = min(seconds, self.seconds_for_extras())
        return self.can_pause and seconds > 2 * TUNING.first_stage_seconds

    def has_open_sizes(self) -> bool:
        """Whether any size of the path, or its contender, has still to be searched."""
        sizes = self.path_sizes
        return bool(sizes) and (self.has_contenders or not self.searcher.are_finished(sizes))

    def path_would_prove_best(self) -> bool:
        """Whether the criterion's optimum is on the path, since ranks follow from sizes."""
        one_column_each = self.problem.terms == self.problem.highest_ranks.sum()
        return self.can_pause and one_column_each and self.problem.is_full_rank

    def is_criterion_proved(self) -> bool:
        return self.searcher.is_criterion_proved

    def is_hopeless(self) -> bool:
        return self.choice.is_hopeless

    def is_box_all_in_reach(self) -> bool:
        """Whether the proof within a box is as much as this call will get."""
        return bool(self.boxes) and self.choice.is_hopeless and self.options.may_end_early

    def is_best_boxed(self) -> bool:
        best = self.searcher.incumbents.by_criterion.best
        return best is not None and best.support in self.boxes

    def needs_nearby(self) -> bool:
        """Whether the best model is unproved, and has yet to get the lesser proof of a family."""
        if self.criterion is None:
            best = self.choice.incumbents.by_size[self.best_size()].best
            is_proved = self.choice.proved(self.best_size())
        else:
            best, is_proved = self.searcher.incumbents.by_criterion.best, self.is_criterion_proved()
        if is_proved or best is None or best.support in self.best_nearby:
            return False
        return self.can_search_nearby()

    def can_search_nearby(self) -> bool:
        if not (self.can_pause and self.problem.family):
            return False
        from bestsubset.solvers.bnb.glm.nearby import can_search_nearby

        return can_search_nearby(self.problem)

    def has_lost_nearby(self) -> bool:
        """Whether the model that had that proof has since been beaten."""
        return bool(self.best_nearby) and self.needs_nearby()

    def is_path_needless(self) -> bool:
        """Whether only the best model is wanted, and there is one without the path."""
        if not self._only_best:
            return False
        if self.criterion is None:
            return self.choice.incumbents.by_size[self.best_size()].best is not None
        if self.searcher.goal.criterion is not None:
            return self.searcher.incumbents.by_criterion.best is not None
        ranking = self.choice.ranked_on_path(self.choice.path(self.path_sizes), self.criterion)
        return ranking.cutoff < np.inf
