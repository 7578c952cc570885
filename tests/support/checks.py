"""Holds a solver's answers and bounds against brute force."""

import math
from dataclasses import dataclass

import numpy as np

from bestsubset.criteria.definitions import Criterion
from bestsubset.search.deadline import Deadline, Stop
from bestsubset.search.goal import Goal, Incumbents
from bestsubset.search.interface import Search
from tests.support import oracle


@dataclass
class Countdown(Deadline):
    """Runs out after a number of looks, whatever the clock says."""

    looks: int = 0

    @property
    def stop(self):
        self.looks -= 1
        return None if self.looks > 0 else Stop.TIME_LIMIT


def run(solve, problem, goal, options):
    incumbents = Incumbents(problem, goal)
    return incumbents, solve(Search(problem, goal, incumbents, options))


def check_ranking(ranking, bound, values, label):
    """`values` maps every permitted model to its true value. The ranking must be proved."""
    top = ranking.top()
    best = sorted(value for value in values.values() if value < math.inf)[: ranking.capacity]
    assert len(top) == len(best), label
    for entry, value in zip(top, best, strict=True):
        assert values[entry.support] <= value * (1 + 1e-6), (label, "not the optimum")
    kept = {entry.support for entry in top}
    others = min((value for model, value in values.items() if model not in kept), default=math.inf)
    assert bound.value <= others * (1 + 1e-6), (label, "the bound is too high")
    assert bound.value >= ranking.cutoff * (1 - 1e-6), (label, "not proved")


def check_search(solve, problem, options, criteria=(), nbest=1, sizes=None):
    """The whole path, each size alone, and each criterion."""
    data = problem.data
    sizes = tuple(sizes or range(problem.terms + 1))
    models = oracle.all_models(problem, sizes)
    for asked in [sizes, *((size,) for size in sizes)]:
        incumbents, outcome = run(solve, problem, Goal(asked, None, nbest), options)
        for size in asked:
            values = {
                model.support: max(model.objective, data.exact_rss)
                for model in models
                if len(model.support) == size
            }
            check_ranking(incumbents.by_size[size], outcome.by_size[size], values, (asked, size))
    for name in () if problem.objective.ridge else criteria:
        variance = data.total / data.rows / 5
        criterion = Criterion(
            name, data.rows, problem.terms, data.total, data.exact_rss, data.intercept, variance
        )
        incumbents, outcome = run(solve, problem, Goal(sizes, criterion, nbest), options)
        values = {
            model.support: float(criterion.score(model.objective, model.rank, len(model.support)))
            for model in models
        }
        check_ranking(incumbents.by_criterion, outcome.overall, values, name)


def coded_rows(coding, rows):
    """The matrix by which a model predicts these rows, one column at a time."""
    units = np.eye(len(coding.column_names))
    return np.column_stack([coding.combine(rows, unit) for unit in units])
