"""A goal -> sets of models that are each ranked by their objective alone."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from bestsubset.linalg.observations import Flags, Ints
from bestsubset.presolve.subproblem import Subproblem
from bestsubset.search.deadline import Progress
from bestsubset.search.dominance import terms_add_rank_up_to
from bestsubset.search.goal import Ranking
from bestsubset.search.interface import Search
from bestsubset.search.tuning import TUNING

_TIES = 1e-9  # a cutoff sits this far below the cutoff, so that ties need not be listed
_FAR_FROM_ORIGIN = 1e3  # mean / spread; such a column can be aliased with no clear partner


@dataclass(frozen=True, eq=False)
class Stratum:
    """The models of one size. Under a criterion, those that it charges for a rank of `rank`."""

    search: Search
    size: int
    rank: int = 0
    counts: Ints | None = None  # each term's columns, of which these models have `columns`
    columns: tuple[int, int] = (0, 0)  # from, to
    aliased: Flags | None = None  # these models have at least two of these terms

    @property
    def ranking(self) -> Ranking:
        return self.search.incumbents.ranking(self.search.goal, self.size)

    @property
    def target_bound(self) -> float:
        """The bound to prove, on the objective or on the score."""
        cutoff, gap = self.ranking.cutoff, self.search.options.gap
        target_bound = max(cutoff * (1 - _TIES), self.ranking.tolerance.target_bound(cutoff))
        return min(target_bound, cutoff * (1 - gap * (1 - _TIES))) if gap else target_bound

    def cutoff(self) -> float:
        """The highest objective of any model that matters; negative if none does."""
        goal = self.search.goal
        exact = goal.scoring is None and self.ranking.cutoff <= self.search.problem.exact_objective
        return (
            -1.0 if exact else float(goal.tying_objective(self.target_bound, self.rank, self.size))
        )

    def value(self, objective: float) -> float:
        """A bound on the objective, in the units of the ranking."""
        return float(self.search.goal.value(objective, self.rank, self.size))

    @property
    def promise(self) -> float:
        """Under a criterion, the best score known at this size. Sizes alone keep their order."""
        goal, best = self.search.goal, self.search.incumbents.by_size[self.size].top()
        if goal.criterion is None or not best:
            return math.inf
        return float(goal.value(best[0].objective, best[0].rank, self.size))

    def report(self, bound: float) -> None:
        """Show the best model of its ranking beside this bound, in the units of the ranking."""
        size = None if self.search.goal.criterion else self.size
        if best := self.ranking.best:
            self.search.deadline.report(Progress(size, best.value, min(bound, best.value)))

    def restrict(self, subproblem: Subproblem) -> Subproblem:
        if self.counts is not None:
            subproblem = subproblem.with_rule(self.counts, *self.columns)
        if self.aliased is not None:
            subproblem = subproblem.with_rule(self.aliased, 2, np.inf)
        return subproblem


def list_strata(search: Search) -> Iterator[Stratum]:
    """A stratum for each size and, under a criterion, each count of columns and loss of rank.

    A stratum may hold models of a higher rank than it assumes. That only makes it look further.
    """
    problem, goal = search.problem, search.goal
    if goal.scoring is None:
        yield from (Stratum(search, size) for size in goal.sizes)
        return
    live, base = problem.standard.live, problem.data.base_rank
    counts = np.bincount(problem.owners[live], minlength=problem.terms)
    uniform = bool((counts == 1).all())
    shortfall, aliased = _dependences(search)
    dominated = terms_add_rank_up_to(problem, goal) if uniform else -1
    reachable = _column_counts(counts, max(goal.sizes, default=0))
    step = (
        1 if uniform else 1 + sum(len(reachable[size]) for size in goal.sizes) // TUNING.most_strata
    )
    rule = None if uniform else counts
    for size in goal.sizes:
        for first in range(0, len(reachable[size]), step):
            some = reachable[size][first : first + step]
            fewest, columns = some[0], (some[0], some[-1])
            yield Stratum(search, size, base + fewest, rule, columns)
            if shortfall and size > max(dominated, 1):
                lowest = base + max(fewest - shortfall, min(fewest, 1))
                yield Stratum(search, size, lowest, rule, columns, aliased)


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
    if problem.standard.compressed is None or (full := problem.full) is None:
        return int(live.sum()), None
    shortfall = int(live.sum()) + problem.data.base_rank - full.rank
    if problem.standard.amplification.max() > _FAR_FROM_ORIGIN:
        return shortfall, None
    return shortfall, np.isin(np.arange(problem.terms), problem.owners[live & ~full.identifiable])
