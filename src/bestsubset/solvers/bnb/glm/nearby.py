"""A lesser proof: that no better model has a linear predictor near the best one's.

The rows' ranges are then given, and need not be proved, so most of the curvature is kept.
"""

from collections import deque
from dataclasses import replace
from functools import partial

import numpy as np

from bestsubset.linalg.blas import one_blas_thread
from bestsubset.linalg.observations import Floats
from bestsubset.search.interface import Search
from bestsubset.search.problem import Problem
from bestsubset.solvers.bnb.cutoffs import Cutoffs
from bestsubset.solvers.bnb.frontier import Frontier, root_subtrees
from bestsubset.solvers.bnb.glm.engines import can_count_terms, start
from bestsubset.solvers.bnb.glm.perspective import Region
from bestsubset.solvers.bnb.scheduler import Scheduler
from bestsubset.solvers.bnb.scopes import GLM_KERNELS


def can_search_nearby(problem: Problem) -> bool:
    is_plain = GLM_KERNELS.holds(problem.objective) and not problem.branches[0].data.absorbed
    return is_plain and can_count_terms(problem, 2)


def search_nearby(search: Search, predictor: Floats, radius: float) -> bool:
    """Search the models whose linear predictor is within `radius` of this one on every row.

    Returns whether that was finished. Any model may be offered to the incumbents on the way.
    """
    # A bound for these models does not hold for the others, so none is reported.
    search = replace(search, deadline=replace(search.deadline, report=lambda progress: None))
    cutoffs = Cutoffs(search)
    region = Region(predictor - radius, predictor + radius, None, predictor, is_assumed=True)
    roots = [root._replace(region=region) for root in root_subtrees(search, cutoffs.add_rank_up_to)]
    frontier = Frontier(deque(roots), np.zeros(cutoffs.sizes))
    starter, threads = partial(start, search, cutoffs), search.options.thread_count
    with one_blas_thread():
        Scheduler(search, cutoffs, frontier, starter, threads).run()
    return not list(frontier)
