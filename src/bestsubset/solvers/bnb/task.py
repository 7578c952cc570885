"""What a cluster's worker does: some subtrees for a while, and then a report of what is left."""

import time
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bestsubset.linalg.blas import one_blas_thread
from bestsubset.linalg.observations import Floats
from bestsubset.search.box import within_box
from bestsubset.search.deadline import Deadline
from bestsubset.search.goal import Entry, Goal, Incumbents
from bestsubset.search.interface import Search, SolverOptions
from bestsubset.search.problem import Problem, Support
from bestsubset.solvers.bnb.cutoffs import Cutoffs
from bestsubset.solvers.bnb.engines import prepare, starter
from bestsubset.solvers.bnb.frontier import Frontier, Subtree
from bestsubset.solvers.bnb.scheduler import Engine, Scheduler

_NEWS_SECONDS = 0.05  # a better model is reported at once, but no sooner than this


class Task(NamedTuple):
    """All that a worker needs but the problem. It keeps nothing from one task to the next, so
    what it rules out rests only on models that are in this task or in its reply."""

    parts: list[Subtree]
    seconds: float  # the budget, which may be overrun to get past a slow node
    seconds_left: float  # of the whole search
    goal: Goal
    gap: float
    box: float | None
    leaders: list[Entry]
    cutoff_values: Floats  # see Cutoffs


class Reply(NamedTuple):
    left: list[Subtree]  # the most urgent last
    found: list[Support]
    nodes: int


def prepared(problem: Problem) -> Problem:
    prepare(problem, lambda: None)
    return problem


def carry_out(task: Task, problem: Problem, bounded: Problem) -> Reply:
    """Search a task's subtrees, on a worker.

    `bounded` is what the engines bound: the problem, or a sum of squares under its deviance.
    """
    goal, incumbents = task.goal, Incumbents(problem, task.goal)
    options = SolverOptions("bnb", gap=task.gap, threads=1, warm_start=False)
    deadline = Deadline().within(task.seconds_left)
    problem, bounded = within_box(problem, task.box), within_box(bounded, task.box)
    search = Search(problem, goal, incumbents, options, deadline)
    with one_blas_thread():
        for entry in task.leaders:
            if goal.nbest == 1:
                incumbents.ranking(goal, len(entry.support)).add(entry)
            else:  # fitted on two machines, one model could take two places
                incumbents.offer(entry.support)
        cutoffs = Cutoffs(search, bounded.standard.y_length**2, task.cutoff_values)
        frontier = Frontier(deque(task.parts), np.zeros(cutoffs.sizes))
        scheduler = _TaskScheduler(
            search, cutoffs, frontier, starter(replace(search, problem=bounded), cutoffs)
        )
        scheduler.run(task.seconds)
    found = {entry.support for ranking in incumbents.rankings(goal) for entry in ranking.held()}
    found -= {entry.support for entry in task.leaders}
    return Reply([*frontier.set_aside, *reversed(frontier.waiting)], sorted(found), scheduler.nodes)


class _TaskScheduler(Scheduler):
    """One thread, which gets somewhere however small its budget, and ends early with news."""

    def __init__(
        self,
        search: Search,
        cutoffs: Cutoffs,
        frontier: Frontier,
        start: Callable[[Subtree], Engine],
    ) -> None:
        super().__init__(search, cutoffs, frontier, start, threads=1)
        self._is_patient, self._has_begun = True, False
        self._version = search.incumbents.version

    def _drive(self, thread: int, subtree: Subtree) -> Engine:
        self._has_begun = True
        return super()._drive(thread, subtree)

    def _is_paused(self) -> bool:
        has_news = self._search.incumbents.version != self._version
        is_early = has_news and time.monotonic() > self._started + _NEWS_SECONDS
        return self._has_begun and (is_early or super()._is_paused())
