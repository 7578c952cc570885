"""One run of the built-in search, from its warm start to its bounds."""

import math
from collections import deque
from dataclasses import replace

import numpy as np

from bestsubset.heuristics.intensify import effort_so_far, intensify
from bestsubset.heuristics.warm_start import warm_start
from bestsubset.linalg.blas import one_blas_thread
from bestsubset.losses.squared import QUADRATIC
from bestsubset.search.deadline import Stop
from bestsubset.search.interface import Bound, Outcome, Search
from bestsubset.solvers.bnb.cutoffs import Cutoffs
from bestsubset.solvers.bnb.dense.guesses import can_guess
from bestsubset.solvers.bnb.effort import has_no_bound, is_out_of_reach
from bestsubset.solvers.bnb.engines import starter, suits_dense_engine
from bestsubset.solvers.bnb.frontier import (
    ONE_TREE_TERMS,
    Frontier,
    Subtree,
    lowest_by_size,
    pause_scale,
    root_subtrees,
)
from bestsubset.solvers.bnb.glm.minorant import minorant
from bestsubset.solvers.bnb.scheduler import Scheduler
from bestsubset.solvers.bnb.scopes import GLM_KERNELS
from bestsubset.solvers.bnb.tuning import TUNING

_WARM_SHARE = 0.5  # of the time, at most
_MOST_FOR_FLOORS = 1.0
_FEW, _FEW_WITH_GAP = 30, 20  # terms, which are proved sooner than a warm start orders them
_AMPLE, _GROWTH = 0.1, 1.4  # seconds for the lower number, and the factor for each term more
_SECONDS_PER_CUBED_COLUMN = 2e-9  # for the dense engine's first node
_LONG_RUN = 1e8  # seconds: about a day of a thousand threads


def solve(search: Search) -> Outcome:
    goal = search.goal
    tops = (search.incumbents.ranking(goal, size).top() for size in goal.sizes)
    started = all(any(entry.support != search.incumbents.start for entry in top) for top in tops)
    if search.options.warm_start and not started and not _is_start_needless(search):
        warm_start(replace(search, deadline=search.deadline.share(_WARM_SHARE)))
    with one_blas_thread():
        return _Run(search).finish()


def _is_start_needless(search: Search) -> bool:
    """Whether the search will be done sooner without a warm start, and well within its time."""
    problem, standard = search.problem, search.problem.standard
    ties_terms_together = problem.rules.matrix.nnz > len(problem.rules) if problem.rules else False
    if ties_terms_together or not QUADRATIC.holds(problem.objective) or standard.compressed is None:
        return False
    if search.options.gap:  # it lets a start stand
        is_small, seconds = problem.terms <= _FEW_WITH_GAP, _AMPLE
    elif can_guess(search):  # the dense engine's first dive is forward selection
        is_small = problem.terms <= ONE_TREE_TERMS
        seconds = _AMPLE + _SECONDS_PER_CUBED_COLUMN * standard.width**3
    else:
        is_small = problem.terms <= _FEW and problem.is_full_rank
        seconds = _AMPLE * _GROWTH ** max(min(problem.terms, _FEW) - _FEW_WITH_GAP, 0)
    is_dense = suits_dense_engine(problem.terms, standard.width)
    return is_small and is_dense and search.deadline.seconds_left > seconds


class _Run:
    """The search in stretches of doubling length, between which it takes stock."""

    def __init__(self, search: Search) -> None:
        self.search, remainder = search, search.remainder
        self.cutoffs = Cutoffs(search)
        # What the engines bound: the problem itself, the same in a family that has kernels, or a
        # sum of squares under its deviance.
        self.bounded, problem = search, search.problem.as_canonical or search.problem
        if GLM_KERNELS.holds(problem.objective) and (remainder is None or remainder.is_bare):
            highest = self.cutoffs.table.max() * self.cutoffs.unit
            problem = minorant(replace(search, problem=problem), highest) or problem
        if problem is not search.problem:
            self.bounded = replace(search, problem=problem)
            self.cutoffs = Cutoffs(search, problem.standard.y_length**2)
        self.start = starter(self.bounded, self.cutoffs)
        self.threads = 1 if search.deadline.slices else search.options.thread_count
        if remainder is None:
            self.frontier = Frontier(deque(self._roots()), np.zeros(self.cutoffs.sizes))
        else:
            self.frontier = remainder.for_sizes(search.goal.sizes).in_units_of(self.cutoffs.unit)

    def finish(self) -> Outcome:
        scheduler = self._scheduler()
        if self.search.deadline.slices:
            scheduler.run()
        else:
            self._run_in_stretches(scheduler)
        return self._outcome(scheduler)

    def _run_in_stretches(self, scheduler: Scheduler) -> None:
        search, frontier, deadline = self.search, self.frontier, self.search.deadline
        first = TUNING.floor_seconds * pause_scale(search)
        stretch = 0.0 if frontier.seconds else min(first, deadline.seconds_left / 3)
        if has_no_bound(search):
            frontier.is_hopeless = self._is_out_of_reach(self._smallest_open())
        while True:
            scheduler.run(stretch)
            if not frontier.is_open or deadline.stop:
                break
            if not frontier.floors.any():
                self._raise_floors()
            if frontier.seconds >= TUNING.first_estimate_seconds or has_no_bound(search):
                frontier.is_hopeless = self._is_out_of_reach(self._smallest_open())
            if frontier.is_hopeless and search.may_give_up:
                break
            stretch = max(frontier.seconds, TUNING.first_estimate_seconds - frontier.seconds)
            if search.keep:
                search.keep(self._remainder())
                stretch = min(stretch, TUNING.save_seconds * pause_scale(search))
        if list(frontier) and search.options.warm_start and search.problem.box is None:
            self._exhaust_heuristics(scheduler)

    def _outcome(self, scheduler: Scheduler) -> Outcome:
        search, frontier, deadline = self.search, self.frontier, self.search.deadline
        obstacles = [part.obstacle or Stop.OUT_OF_REACH for part in frontier]
        stop = deadline.stop or min(obstacles, default=Stop.FINISHED)
        self.cutoffs.refresh()
        bounds = {}
        for size, lower in scheduler.lower_bounds().items():
            proved = self.cutoffs.proved[None if search.goal.criterion else size]
            bounds[size] = Bound(lower, stop) if lower < proved else Bound(proved, Stop.FINISHED)
        hopeless, remainder = frontier.is_hopeless, self._remainder()
        return Outcome(bounds, scheduler.nodes, is_hopeless=hopeless, remainder=remainder)

    def _scheduler(self) -> Scheduler:
        shared = self.search, self.cutoffs, self.frontier, self.start, self.threads
        if (cluster := self.search.options.long_run.cluster) is None:
            return Scheduler(*shared)
        from bestsubset.solvers.bnb.spreading import Spread

        return Spread(*shared, cluster, self.bounded.problem)

    def _remainder(self) -> Frontier:
        """Copy the frontier, without any relaxations that belong to a minorant."""
        copy = self.frontier.for_sizes(self.search.goal.sizes)
        return copy if self.bounded is self.search else copy.bare(self.cutoffs.unit)

    def _roots(self) -> list[Subtree]:
        return root_subtrees(self.bounded, self.cutoffs.add_rank_up_to)

    def _smallest_open(self) -> list[Subtree]:
        """The open subtrees; on a path, only at the next size, which is worth proving by itself."""
        parts = [
            part.within(self.cutoffs.of_subtree(part))
            for part in self.frontier
            if not part.obstacle
        ]
        parts = [part for part in parts if len(part.lower)]
        if self.search.goal.criterion is None and parts:
            size = min(part.smallest for part in parts)
            return [part.with_sizes(size, size) for part in parts if part.smallest == size]
        return parts

    def _is_out_of_reach(self, parts: list[Subtree]) -> bool:
        search = self.search  # its deadline may be for one stage of the call only
        if any(search.options.long_run):  # only a count of the models can be so far out
            return has_no_bound(search) and is_out_of_reach(search, parts, self.start, _LONG_RUN)
        seconds = self.threads * (search.options.time_limit - self.frontier.seconds)
        return seconds < math.inf and is_out_of_reach(self.search, parts, self.start, seconds)

    def _raise_floors(self) -> None:
        """Solve the roots' relaxations: waiting sizes have none yet, and a box's is only rough."""
        search, floors = self.search, self.frontier.floors
        floors[:] = np.finfo(float).tiny
        roots, deadline = self._roots(), search.deadline.share(0.2).within(_MOST_FOR_FLOORS)
        limited = search.problem.objective.bounds is not None and search.problem.box is None
        if not limited and (len(roots) <= 1 or has_no_bound(search)):
            return
        for root in roots:
            engine = self.start(root._replace(renew=True))
            while not (deadline.stop or engine.nodes) and engine.advance():
                pass
            lower = lowest_by_size(engine.open_bounds(), len(floors))
            floors[root.smallest : root.largest + 1] = lower[root.smallest : root.largest + 1]
            if deadline.stop:
                break

    def _exhaust_heuristics(self, scheduler: Scheduler) -> None:
        """Spend the time left on finding better models, once no more can be proved."""
        search, effort, before = self.search, effort_so_far(self.search), -1.0
        next_save = 0.0
        while effort.seconds > before and not search.deadline.stop:
            if search.may_give_up and effort.seconds >= max(
                2 * effort.last_gain, TUNING.quiet_seconds
            ):
                return
            if search.keep and effort.seconds >= next_save:
                next_save = effort.seconds + TUNING.save_seconds
                search.keep(self._remainder())
            search.deadline.report(scheduler.progress())
            before = effort.seconds
            intensify(search, TUNING.report_seconds)
