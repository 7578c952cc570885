"""What a node has to beat, as arrays that running kernels read, in standard units."""

import math
import threading
import time
from collections import Counter
from functools import cached_property

import numpy as np

from bestsubset.linalg.observations import Floats, Ints
from bestsubset.search.dominance import terms_add_rank_up_to
from bestsubset.search.goal import Ranking
from bestsubset.search.interface import Search
from bestsubset.search.problem import OPTIMAL_GAP, TIE
from bestsubset.solvers.bnb.frontier import Subtree

_SPARE_RANKS = 8
_HIGHEST_EXCESS = 300  # of a rank over its size, unless the table stays small
_SMALL_TABLE = 50_000  # cells
# Tied models are compared one by one, until they prove to be many. From then on a node that can
# at best tie is searched only if it could hold earlier terms, and in the end not at all.
_MANY_TIES = 20
_TIE_SECONDS = 2.0


class Cutoffs:
    """The cutoffs by size and rank. Kernels read them without a lock: any value seen is valid.

    `cutoff_values` has the highest value of interest at each of the goal's sizes. One search can
    pass its own to another, which then needs to know none of the models that set them.
    """

    def __init__(
        self, search: Search, unit: float | None = None, cutoff_values: Floats | None = None
    ) -> None:
        self._search, problem, goal = search, search.problem, search.goal
        self._given = np.full(len(goal.sizes), np.inf) if cutoff_values is None else cutoff_values
        # Up to this size, every term of a model that is wanted adds to its rank.
        self.add_rank_up_to, lost = terms_add_rank_up_to(problem, goal), 0
        if goal.scoring and self.add_rank_up_to < goal.sizes[-1]:
            if problem.is_full_rank:
                self.add_rank_up_to = goal.sizes[-1]
            elif problem.standard.width < problem.standard.rows and problem.full is not None:
                lost = problem.standard.width + problem.data.base_rank - problem.full.rank
        # `table[size, k]` is for ranks of at least size + lowest_excess + k; k = 0, for any rank.
        self.lowest_excess = -min(lost + _SPARE_RANKS, _HIGHEST_EXCESS)
        self.unit = unit or problem.standard.y_length**2
        self.sizes = (goal.sizes[-1] + 8) // 8 * 8
        highest = max(_HIGHEST_EXCESS, _SMALL_TABLE // self.sizes)
        excess = min(int(problem.starts[-1]) - problem.terms, highest)
        ranks = excess + 1 - self.lowest_excess if goal.scoring else 1
        self.table = np.full((self.sizes, ranks), -1.0)
        self._sizes = np.array(goal.sizes)[:, None]
        self._ranks = np.maximum(self._sizes + self.lowest_excess + np.arange(ranks), 0)
        self._ranks[:, 0] = 0
        self._ranks += problem.data.base_rank
        # A node that cannot hold earlier terms than `rivals` has to beat this share of the cutoff.
        self.tie_shares = np.ones(self.sizes)
        self.rivals = np.zeros((self.sizes, self.sizes), np.int64)
        # By size, or under None for the criterion: no model below this was ruled out.
        self.proved: dict[int | None, float] = {}
        self._ties: Counter[int | None] = Counter()
        self._all_ties = 0
        self._crowded: set[int | None] = set()  # the rankings that have tied since ties were many
        self._exact_since: dict[int, float] = {}
        keys = [None] if goal.criterion else goal.sizes
        self._rankings = dict(zip(keys, search.incumbents.rankings(goal), strict=True))
        self._values = np.empty(len(keys))  # the highest of interest in each ranking
        self._seen: dict[int | None, float] = {}  # the rankings' cutoffs at the last refresh
        self._version = -1
        self._lock = threading.Lock()
        self.refresh()

    @cached_property
    def lines(self) -> tuple[Floats, Floats]:
        """Like `table`: a least-squares model ranks by its objective × the first + the second."""
        factors, offsets = np.ones(self.table.shape), np.zeros(self.table.shape)
        if scoring := self._search.goal.scoring:
            sizes = self._sizes[:, 0]
            factors[sizes], offsets[sizes] = scoring.line(self._ranks, self._sizes)
        return factors, offsets / self.unit

    def of_subtree(self, subtree: Subtree, lost: int = _HIGHEST_EXCESS) -> Floats:
        """The highest objective of interest at each of its sizes, with `lost` columns aliased at
        most."""
        sizes = np.arange(subtree.smallest, subtree.largest + 1)
        excess = -self.lowest_excess - lost * (sizes > self.add_rank_up_to)
        return self.table[sizes, np.clip(excess, 0, self.table.shape[1] - 1)]

    def at(self, sizes: Ints, ranks: Ints) -> Floats:
        """The highest objective of interest at these sizes, with at least these ranks."""
        ranks = np.maximum(ranks, np.where(sizes <= self.add_rank_up_to, sizes, 0))
        excess = ranks - sizes - self.lowest_excess
        return self.table[sizes, np.clip(excess, 0, self.table.shape[1] - 1)]

    def rank_decides(self) -> bool:
        """Whether the criterion's charge for coefficients limits models, and not their size."""
        goal, best = self._search.goal, self._search.incumbents.by_criterion.top()
        if goal.criterion is None or goal.sizes[-1] - goal.sizes[0] >= len(goal.sizes):
            return False
        return all(len(entry.support) < goal.sizes[-1] for entry in best)

    def lowest_values(self, lower: Floats) -> dict[int, float]:
        """By size: what the goal's models rank as at best, with these bounds on their objective."""
        problem, goal = self._search.problem, self._search.goal
        sizes = np.array(goal.sizes)
        ranks = problem.data.base_rank + sizes * (sizes <= self.add_rank_up_to)
        values = goal.value(lower[sizes] * self.unit, ranks, sizes)
        return dict(zip(goal.sizes, values.tolist(), strict=True))

    def offer(self, terms: Ints) -> None:
        """Fit and rank a model that the search could not rule out."""
        incumbents = self._search.incumbents
        key = None if self._search.goal.criterion else len(terms)
        ranking = incumbents.ranking(self._search.goal, len(terms))
        before = ranking.cutoff
        incumbents.collect(terms)
        is_near = before * (1 - OPTIMAL_GAP) <= ranking.cutoff < math.inf
        if is_near and ranking.cutoff >= before * (1 - _tie_gap(ranking, before)):
            self._ties[key] += 1
            if self._ties[key] > ranking.capacity:  # the incumbents themselves are found too
                self._all_ties += 1
                if self._all_ties >= _MANY_TIES and key not in self._crowded:
                    self._crowded.add(key)
                    self._version = -1

    def refresh(self) -> None:
        incumbents, goal, now = self._search.incumbents, self._search.goal, time.monotonic()
        with self._lock:
            if self._version != incumbents.version:
                self._version = incumbents.version
                for index, (key, ranking) in enumerate(self._rankings.items()):
                    # A tie changes the model to precede, and not the cutoff.
                    if ranking.cutoff != self._seen.get(key) or self._has_rival(key, ranking):
                        self._seen[key] = ranking.cutoff
                        self._values[index] = self._cutoff_of(key, ranking)
                self.cutoff_values = np.minimum(self._values, self._given)
                tying = goal.tying_objective(self.cutoff_values[:, None], self._ranks, self._sizes)
                self.table[self._sizes[:, 0]] = tying / self.unit
            for size, since in self._exact_since.items():
                if now > since + _TIE_SECONDS:
                    self.table[size] = self.cutoff_values[self._sizes[:, 0] == size] = -1.0

    def _has_rival(self, key: int | None, ranking: Ranking) -> bool:
        return key in self._crowded or ranking.cutoff <= self._search.problem.exact_objective

    def _cutoff_of(self, key: int | None, ranking: Ranking) -> float:
        """The highest value of interest in a ranking; also sets up its ties."""
        value, gap = ranking.cutoff, self._search.options.gap
        self.proved[key] = value * (1 - gap)
        if value == math.inf:
            return value
        exact = value <= self._search.problem.exact_objective
        if gap and not exact:
            return self.proved[key]
        target, tie_gap = ranking.tolerance.target_bound(value), _tie_gap(ranking, value)
        self.proved[key] = max(value, target)
        if exact or (tie_gap > 0 and key in self._crowded):
            rival = ranking.top()[-1].support
            size = len(rival)
            self.proved[key] = value if exact else value * (1 - tie_gap)
            self.rivals[size, :size] = rival
            self.tie_shares[size] = -1.0 if exact else 1 - tie_gap / 2
            if exact:
                self._exact_since.setdefault(size, time.monotonic())
        return max(value * (1 + TIE), target)


def _tie_gap(ranking: Ranking, value: float) -> float:
    """The share of `value` that may be given up once ties are many; not positive if none may."""
    return (1 - ranking.tolerance.target_bound(value) / value) / 5 if value else 0.0
