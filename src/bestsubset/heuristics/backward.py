"""Backward elimination in a family, from one fit of all terms (Lawless and Singhal 1978)."""

import numpy as np

from bestsubset.search.interface import Search
from bestsubset.search.problem import Support


def eliminated(search: Search) -> Support | None:
    """The model on the backward path that the criterion prefers, by Wald statistics.

    None where the fit of all terms is not a sound one.
    """
    problem, criterion = search.problem, search.goal.criterion
    full = problem.full_likelihood if problem.is_full_rank else None
    if criterion is None or full is None or full.separated.any():
        return None
    factor = problem.linearised(full).covariance_factor[int(problem.data.intercept) :]
    errors = np.linalg.norm(factor, axis=1)
    factor = factor / errors[:, None]
    correlations, scores = factor @ factor.T, full.coefficients / errors
    is_free = np.ones(problem.terms, bool)
    is_free[problem.rules.forced] = False
    dropped, deviances = [], [full.objective]
    while is_free.any():
        variances = np.maximum(correlations.diagonal(), 1e-12)
        costs = np.bincount(problem.owners, scores**2 / variances) / problem.widths
        term, deviance = int(np.where(is_free, costs, np.inf).argmin()), deviances[-1]
        for column in range(problem.starts[term], problem.starts[term + 1]):
            variance = max(correlations[column, column], 1e-12)
            deviance += scores[column] ** 2 / variance
            shares = correlations[column] / variance
            scores = scores - shares * scores[column]
            correlations = correlations - shares[:, None] * correlations[column]
        is_free[term] = False
        dropped.append(term)
        deviances.append(deviance)
    sizes = problem.terms - np.arange(len(deviances))
    ranks = problem.starts[-1] + problem.data.base_rank - np.cumsum([0, *problem.widths[dropped]])
    values = criterion.score(np.array(deviances), ranks, sizes)
    step = int(np.where(np.isin(sizes, search.goal.sizes), values, np.inf).argmin())
    return tuple(sorted(set(range(problem.terms)).difference(dropped[:step])))
