"""The built-in branch and bound, for squared loss with or without ridge."""

import os
from dataclasses import replace

import numpy as np

from bestsubset.heuristics.warm_start import warm_start
from bestsubset.linalg.blas import one_blas_thread
from bestsubset.search.interface import Bound, Outcome, Search
from bestsubset.search.problem import Status
from bestsubset.solvers.bnb.cutoffs import Cutoffs
from bestsubset.solvers.bnb.entry import prepare
from bestsubset.solvers.bnb.schedule import Schedule
from bestsubset.solvers.bnb.task import root_tasks

__all__ = ["prepare", "solve"]

_WARM_SHARE = 0.5  # of the time, at most


def solve(search: Search) -> Outcome:
    prepare()
    if search.options.warm_start and not _has_incumbents(search):
        deadline = search.deadline.within(_WARM_SHARE * search.deadline.seconds_left)
        warm_start(replace(search, deadline=deadline))
    cutoffs = Cutoffs(search)
    tasks = root_tasks(search, cutoffs.terms_add_rank)
    schedule = Schedule(search, cutoffs, tasks, search.options.threads or _cores())
    with one_blas_thread():
        schedule.run()

    lower = schedule.lower_bounds()
    lowest = cutoffs.lowest_values(lower)
    reason: Status = "time_limit" if schedule.short_of_time else "heuristic"
    stop = (search.deadline.stop or reason) if np.isfinite(lower).any() else None
    if search.goal.criterion is not None:
        value = min(cutoffs.proved[None], *lowest.values())
        return Outcome({}, Bound(value, stop or "gap_limit"), schedule.nodes)
    bounds = {
        size: Bound(
            min(cutoffs.proved[size], lowest[size]),
            stop if stop and lowest[size] < cutoffs.proved[size] else "gap_limit",
        )
        for size in search.goal.sizes
    }
    return Outcome(bounds, None, schedule.nodes)


def _has_incumbents(search: Search) -> bool:
    """From an earlier search of the same problem."""
    if search.goal.criterion is not None:
        return bool(search.incumbents.by_criterion.top())
    return all(search.incumbents.by_size[size].top() for size in search.goal.sizes)


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
