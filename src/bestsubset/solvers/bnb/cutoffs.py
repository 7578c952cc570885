"""What a node has to beat, as arrays that running kernels read, in standard units."""

import math
import threading
import time
from collections import Counter

import numpy as np

from bestsubset.linalg.observations import Floats, Ints
from bestsubset.search.incumbents import Ranking
from bestsubset.search.interface import Search
from bestsubset.search.problem import OPTIMAL_GAP, TIE

# `table[size, k]` is for models whose rank is at least size + LOWEST_EXCESS + k; k = 0, any rank.
LOWEST_EXCESS = -8
_HIGHEST_EXCESS = 300
# Tied models are compared one by one, until they prove to be many. From then on a node that can
# at best tie is searched only if it could hold earlier terms, and in the end not at all.
_MANY_TIES = 100
_TIE_GAP = OPTIMAL_GAP / 10
_TIE_SECONDS = 2.0


class Cutoffs:
    """Kernels read the arrays without a lock: every value that they can see is a valid one."""

    def __init__(self, search: Search) -> None:
        self._search = search
        problem, goal = search.problem, search.goal
        self.terms_add_rank = _terms_add_rank(search)
        self.unit = problem.standard.y_length**2
        self.sizes = (goal.sizes[-1] + 8) // 8 * 8
        excess = min(int(problem.starts[-1]) - problem.terms, _HIGHEST_EXCESS)
        ranks = excess + 1 - LOWEST_EXCESS if goal.scoring else 1
        self.table = np.full((self.sizes, ranks), -1.0)
        # A node that cannot hold earlier terms than `rivals` has to beat this share of the cutoff.
        self.tie_shares = np.ones(self.sizes)
        self.rivals = np.zeros((self.sizes, self.sizes), np.int64)
        # By size, or under None for the criterion: no model below this was ruled out.
        self.proved: dict[int | None, float] = {}
        self._ties: Counter[int | None] = Counter()
        self._exact_since: dict[int, float] = {}
        self._version = -1
        self._lock = threading.Lock()
        self.refresh()

    def limits(self, sizes: Ints) -> Floats:
        """The highest objective of interest at each size, whatever the rank."""
        return self.table[sizes, -LOWEST_EXCESS * self.terms_add_rank]

    def rank_decides(self) -> bool:
        """Whether the criterion's charge for coefficients limits models, and not the size cap."""
        goal, best = self._search.goal, self._search.incumbents.by_criterion.top()
        if goal.criterion is None or not goal.criterion.charges_every_term(goal.sizes[-1]):
            return False
        return self.terms_add_rank and all(len(entry.support) < goal.sizes[-1] for entry in best)

    def lowest_values(self, lower: Floats) -> dict[int, float]:
        """By size: what the goal's models rank as at best, with these bounds on their objective."""
        problem, goal = self._search.problem, self._search.goal
        sizes = np.array(goal.sizes)
        values = lower[sizes]
        if goal.scoring is not None:
            ranks = problem.data.intercept + sizes * self.terms_add_rank
            values = goal.scoring.score(values, ranks, sizes)
        return dict(zip(goal.sizes, values.tolist(), strict=True))

    def offer(self, terms: Ints) -> None:
        """A model that the search could not rule out."""
        incumbents = self._search.incumbents
        key = None if self._search.goal.criterion else len(terms)
        ranking = incumbents.by_criterion if key is None else incumbents.by_size[key]
        before = ranking.cutoff
        incumbents.offer(terms)
        if ranking.cutoff >= before * (1 - _TIE_GAP) and before < math.inf:
            self._ties[key] += 1
            if self._ties[key] == _MANY_TIES + ranking.capacity:
                self._version = -1

    def refresh(self) -> None:
        incumbents, goal, now = self._search.incumbents, self._search.goal, time.monotonic()
        with self._lock:
            if self._version != incumbents.version:
                self._version = incumbents.version
                if goal.criterion is None:
                    values = [self._limit(size, incumbents.by_size[size]) for size in goal.sizes]
                else:
                    values = [self._limit(None, incumbents.by_criterion)]
                sizes, limits = np.array(goal.sizes)[:, None], np.array(values)[:, None]
                if goal.scoring is not None:
                    ranks = np.maximum(sizes + LOWEST_EXCESS + np.arange(self.table.shape[1]), 0)
                    ranks[:, 0] = 0
                    limits = goal.scoring.tying_rss(limits, ranks + goal.scoring.intercept, sizes)
                self.table[sizes[:, 0]] = limits / self.unit
            for size, since in self._exact_since.items():
                if now > since + _TIE_SECONDS:
                    self.table[size] = -1.0

    def _limit(self, key: int | None, ranking: Ranking) -> float:
        """The highest value of interest in a ranking; also sets up its ties."""
        value, gap = ranking.cutoff, self._search.options.gap
        self.proved[key] = value * (1 - gap)
        if value == math.inf:
            return value
        exact = value <= self._search.problem.exact_objective
        if gap and not exact:
            return self.proved[key]
        if exact or self._ties[key] >= _MANY_TIES + ranking.capacity:
            rival = ranking.top()[-1].support
            size = len(rival)
            self.proved[key] = value if exact else value * (1 - _TIE_GAP)
            self.rivals[size, :size] = rival
            self.tie_shares[size] = -1.0 if exact else 1 - _TIE_GAP / 2
            if exact:
                self._exact_since.setdefault(size, time.monotonic())
        return value * (1 + TIE)


def _terms_add_rank(search: Search) -> bool:
    """Whether dropping a term that adds no rank always gives a permitted, better model."""
    problem, goal, rules = search.problem, search.goal, search.problem.rules
    if goal.weighing is not None:
        return problem.objective.ridge > 0 and bool(problem.standard.live.all())
    if goal.criterion is None or goal.nbest > 1:
        return False
    if not goal.criterion.charges_every_term(goal.sizes[-1]):
        return False
    if goal.sizes[0] > len(rules.forced) or goal.sizes[-1] - goal.sizes[0] >= len(goal.sizes):
        return False
    if not len(rules):
        return True
    forced = rules.matrix[:, rules.forced].sum(axis=1)
    if rules.matrix.min() < 0 or (forced < rules.limits[0]).any():
        return False
    if not len(rules.forced):
        return True
    # In a dependence, it may be the forced term that adds no rank.
    if problem.standard.width >= problem.standard.rows:
        return False
    full = problem.least_squares(tuple(range(problem.terms)))
    return bool(full.identifiable[problem.columns(rules.forced)].all())
