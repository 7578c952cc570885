"""Forward selection under any objective, for the many paths that validating a ridge takes."""

from collections.abc import Iterator
from dataclasses import replace

from bestsubset.heuristics.linearised import linearised
from bestsubset.heuristics.local_search import LocalSearch
from bestsubset.heuristics.updating_fit import UpdatingFit
from bestsubset.heuristics.warm_start import permitted
from bestsubset.search.interface import Search

_GROWTH = 1.5  # of the size, after which a family's deviance is linearised again
_MENDING_SWAPS = 10


def forward_fits(search: Search) -> Iterator[UpdatingFit]:
    """Yield a permitted model for each of the goal's sizes in turn, where one is found.

    In a family, the fit is that of the weighted least squares that chose its terms.
    """
    problem = search.problem
    support = tuple(problem.rules.forced.tolist())
    local, next_linearisation = None, 0.0
    for size in search.goal.sizes:
        if local is None or (problem.family and len(support) >= next_linearisation):
            quadratic = linearised(problem, support) if problem.family else problem
            local = LocalSearch(replace(search, problem=quadratic))
            fit = local.fitter.fit(support)
            next_linearisation = _GROWTH * len(support) + 1
        while len(fit.support) < size:
            fit = local.grown(fit)
        if local.has_rules:
            fit = permitted(local, fit, _MENDING_SWAPS)
        support = fit.support
        if not (local.has_rules and local.violations.of(fit.terms)):
            yield fit
