"""A goal -> sets of models that are each ranked by their objective alone."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from bestsubset.linalg.observations import Flags, Ints
from bestsubset.losses.criteria import Criterion
from bestsubset.presolve.subproblem import Subproblem
from bestsubset.search.incumbents import Ranking
from bestsubset.search.interface import Search

_TIES = 1e-9  # a ceiling sits this far below the cutoff, so that ties need not be listed
_MOST_TASKS = 600  # about; past this, a task takes several counts of columns
_FAR_FROM_ORIGIN = 1e3  # mean / spread; such a column can be aliased with no clear partner


@dataclass(frozen=True, eq=False)
class Task:
    """The models of one size. Under a criterion, those that it charges for a rank of `rank`."""

    search: Search
    size: int
    rank: int = 0
    counts: Ints | None = None  # each term's columns, of which these models have `columns`
    columns: tuple[int, int] = (0, 0)  # from, to
    aliased: Flags | None = None  # these models have at least two of these terms

    @property
    def criterion(self) -> Criterion | None:
        return self.search.goal.scoring

    @property
    def ranking(self) -> Ranking:
        incumbents = self.search.incumbents
        pooled = self.search.goal.criterion is not None
        return incumbents.by_criterion if pooled else incumbents.by_size[self.size]

    @property
    def target(self) -> float:
        """The bound to prove, on the objective or on the score."""
        return self.ranking.cutoff * (1 - max(self.search.options.gap * (1 - _TIES), _TIES))

    def ceiling(self) -> float:
        """Only models with an objective up to this matter. Negative if none does."""
        if self.criterion is None:
            exact = self.ranking.cutoff <= self.search.problem.exact_objective
            return -1.0 if exact else self.target
        if self.value(0.0) == math.inf:
            return -1.0
        return float(self.criterion.tying_rss(self.target, self.rank, self.size))

    def value(self, objective: float) -> float:
        """A bound on the objective, in the units of the ranking."""
        if self.criterion is None:
            return objective
        return float(self.criterion.score(objective, self.rank, self.size))

    @property
    def promise(self) -> float:
        """Under a criterion, the best score known at this size. Sizes alone keep their order."""
        best = self.search.incumbents.by_size[self.size].top()
        if self.criterion is None or not best:
            return math.inf
        return float(self.criterion.score(best[0].objective, best[0].rank, self.size))

    def restrict(self, subproblem: Subproblem) -> Subproblem:
        if self.counts is not None:
            subproblem = subproblem.with_rule(self.counts, *self.columns)
        if self.aliased is not None:
            subproblem = subproblem.with_rule(self.aliased, 2, np.inf)
        return subproblem


def list_tasks(search: Search) -> Iterator[Task]:
    """Under a criterion, a task for each size and count of columns, and each shortfall of rank.

    A task may hold models of a higher rank than it assumes. That only makes it look further.
    """
    problem, goal = search.problem, search.goal
    if goal.scoring is None:
        yield from (Task(search, size) for size in goal.sizes)
        return
    live, intercept = problem.standard.live, int(problem.data.intercept)
    counts = np.bincount(problem.owners[live], minlength=problem.terms)
    uniform = bool((counts == 1).all())
    shortfall, aliased = _dependences(search)
    dominated = _aliasing_never_wins(search) if uniform and goal.criterion else set()
    reachable = _column_counts(counts, max(goal.sizes, default=0))
    step = 1 if uniform else 1 + sum(len(reachable[size]) for size in goal.sizes) // _MOST_TASKS
    rule = None if uniform else counts
    for size in goal.sizes:
        for first in range(0, len(reachable[size]), step):
            some = reachable[size][first : first + step]
            fewest, columns = some[0], (some[0], some[-1])
            yield Task(search, size, intercept + fewest, rule, columns)
            if shortfall and size > 1 and size not in dominated:
                lowest = intercept + max(fewest - shortfall, min(fewest, 1))
                yield Task(search, size, lowest, rule, columns, aliased)


def _column_counts(counts: Ints, largest: int) -> list[list[int]]:
    """For each size, the numbers of columns that its models can have."""
    reachable = [1] + [0] * largest  # sets of numbers, as bits
    for count, terms in enumerate(np.bincount(counts).tolist()):
        for _ in range(min(terms, largest)):
            reachable[1:] = [a | b << count for a, b in zip(reachable[1:], reachable, strict=False)]
    return [[n for n in range(bits.bit_length()) if bits >> n & 1] for bits in reachable]


def _dependences(search: Search) -> tuple[int, Flags | None]:
    """The most by which a model's rank can fall short of its columns, and the terms at fault."""
    problem = search.problem
    live = problem.standard.live
    if problem.standard.compressed is None:
        return int(live.sum()), None
    full = problem.least_squares(tuple(range(problem.terms)))
    shortfall = int(live.sum()) + problem.data.intercept - full.rank
    if problem.standard.amplification.max() > _FAR_FROM_ORIGIN:
        return shortfall, None
    return shortfall, np.isin(np.arange(problem.terms), problem.owners[live & ~full.identifiable])


def _aliasing_never_wins(search: Search) -> set[int]:
    """Sizes at which dropping an aliased column always gives a permitted model that is no worse."""
    problem, goal = search.problem, search.goal
    forced = tuple(problem.rules.forced.tolist())
    if goal.nbest > 1 or (np.diff(problem.rules.matrix.indptr) > 1).any():
        return set()
    if problem.least_squares(forced).rank < len(forced) + problem.data.intercept:
        return set()
    assert goal.criterion is not None
    return {size + 1 for size in goal.sizes if goal.criterion.charges_every_term(size + 1)}
