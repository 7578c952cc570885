"""The built-in branch and bound, for squared loss with or without ridge."""

import os
from collections import deque
from dataclasses import replace

from bestsubset.heuristics.warm_start import warm_start
from bestsubset.linalg.blas import one_blas_thread
from bestsubset.search.deadline import Stop
from bestsubset.search.interface import Bound, Outcome, Search
from bestsubset.solvers.bnb.cutoffs import Cutoffs
from bestsubset.solvers.bnb.entry import prepare
from bestsubset.solvers.bnb.frontier import Frontier, root_subtrees
from bestsubset.solvers.bnb.scheduler import Scheduler
from bestsubset.solvers.bnb.wide import Wide

__all__ = ["prepare", "solve"]

_WARM_SHARE = 0.5  # of the time, at most


def solve(search: Search) -> Outcome:
    prepare()
    if search.options.warm_start and not _has_incumbents(search):
        deadline = search.deadline.within(_WARM_SHARE * search.deadline.seconds_left)
        warm_start(replace(search, deadline=deadline))
    cutoffs = Cutoffs(search)
    frontier = Frontier(deque(root_subtrees(search, cutoffs.terms_add_rank)))
    threads = search.options.threads or _cores()
    scheduler = Scheduler(search, cutoffs, frontier, Wide(search, cutoffs).start, threads)
    with one_blas_thread():
        scheduler.run()

    obstacles = [part.obstacle for part in frontier if part.obstacle]
    stop = search.deadline.stop or min(obstacles, default=Stop.FINISHED)
    bounds = {}
    for size, lower in scheduler.lower_bounds().items():
        proved = cutoffs.proved[None if search.goal.criterion else size]
        bounds[size] = Bound(lower, stop) if lower < proved else Bound(proved, Stop.FINISHED)
    return Outcome(bounds, scheduler.nodes)


def _has_incumbents(search: Search) -> bool:
    """From an earlier search of the same problem."""
    return all(search.incumbents.ranking(search.goal, size).top() for size in search.goal.sizes)


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
