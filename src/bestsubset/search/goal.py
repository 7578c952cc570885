"""Which models are wanted, how they are ranked, and the best that are known so far."""

import bisect
import math
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import numpy as np

from bestsubset.criteria.definitions import Criterion, Numbers
from bestsubset.linalg.observations import Ints
from bestsubset.search.problem import Evaluation, Problem, Support
from bestsubset.search.tolerance import Tolerance

T = TypeVar("T")
_TIES_KEPT = 64
_EVALUATIONS_KEPT = 20_000


class Entry(NamedTuple):
    value: float  # what it is ranked by: the objective (never below an exact fit's) or the score
    support: Support
    objective: float
    rank: int


class Ranking:
    """The `capacity` best entries. Their order does not depend on the order of arrival."""

    def __init__(self, capacity: int, tolerance: Tolerance) -> None:
        self.capacity, self.tolerance = capacity, tolerance
        self._entries: list[Entry] = []
        self.cutoff = math.inf  # what a newcomer has to beat or tie; infinite while there is room
        self._highest_kept = math.inf

    def add(self, entry: Entry) -> bool:
        """Rank the entry, and return whether it is kept."""
        if entry.value > self._highest_kept or entry.value == math.inf:
            return False
        place = bisect.bisect_left(self._entries, entry)
        if self._entries[place : place + 1] == [entry]:
            return False
        entries = [*self._entries[:place], entry, *self._entries[place:]]
        cutoff = math.inf
        if len(entries) >= self.capacity:
            cutoff = entries[self.capacity - 1].value
            self._highest_kept = self.tolerance.highest_rival(cutoff)
        if len(entries) > self.capacity:
            rivals = [each for each in entries[self.capacity :] if each.value <= self._highest_kept]
            if len(rivals) > _TIES_KEPT:  # the lowest, and those that would win a tie
                rivals[1:] = sorted(sorted(rivals[1:], key=_precedence)[:_TIES_KEPT])
            entries[self.capacity :] = rivals
        self._entries = entries  # one assignment, so that readers need no lock
        self.cutoff = cutoff
        return True

    def held(self) -> list[Entry]:
        """All that it has kept, with the ties; the lowest value first."""
        return self._entries[:]

    @property
    def best(self) -> Entry | None:
        entries = self._entries
        if len(entries) > 1:
            entries = self._in_order(entries, 1)
        return entries[0] if entries else None

    def top(self) -> list[Entry]:
        """Best first; among ties the smaller model, then the earlier columns."""
        entries = self._entries
        return entries[:] if len(entries) < 2 else self._in_order(entries, self.capacity)

    def close_rival(self, entry: Entry) -> Entry | None:
        """The lowest later entry that is closer to this one than rounding can tell apart.

        `entry` is one of `top`. It cannot be called optimal while it has such a rival.
        """
        if self.tolerance.slack(entry.value) >= 0:
            return None
        top = self.top()
        placed, needed = top[: top.index(entry) + 1], self.tolerance.needed_bound(entry.value)
        return next((e for e in self._entries if e.value < needed and e not in placed), None)

    def _in_order(self, entries: list[Entry], count: int) -> list[Entry]:
        """The first of these sorted entries, with ties put in order of precedence."""
        ordered: list[Entry] = []
        while len(ordered) < min(count, len(entries)):
            first, last = len(ordered), len(ordered) + 1
            highest = self.tolerance.highest_tie(entries[first].value)
            while last < len(entries) and entries[last].value <= highest:
                last += 1
            tied = entries[first:last]
            ordered += sorted(tied, key=_precedence) if len(tied) > 1 else tied
        return ordered[:count]


class DeltaRanking(Ranking):
    """Every entry within `reach` of the best by a criterion, with all its ties.

    Past `most` entries it narrows to the better half.
    Searches see only the best entry, as `top`, and a cutoff that no number of ties can move.
    """

    def __init__(
        self, criterion: Criterion, reach: float, tolerance: Tolerance, most: int = sys.maxsize
    ) -> None:
        super().__init__(sys.maxsize, tolerance)
        self.reach, self.most, self.is_narrowed = reach, most, False
        self.limit = math.inf  # the highest score that is listed
        self._criterion = criterion
        self._members: dict[Support, Entry] = {}

    def __len__(self) -> int:
        return len(self._members)

    def __contains__(self, support: Support) -> bool:
        return support in self._members

    def add(self, entry: Entry) -> bool:
        """Keep the entry if it is near enough, and return whether the cutoff moved."""
        if entry.value > self.limit or entry.value == math.inf:
            return False
        before, self._members[entry.support] = self.limit, entry
        if not self._entries or entry < self._entries[0]:
            self._entries = [entry]
            self._set_limit(self.limit_for(entry.value))
        if len(self._members) > self.most:
            self._narrow()
        return self.limit != before

    def held(self) -> list[Entry]:
        return sorted(self._members.values())

    def limit_for(self, best: float) -> float:
        """The highest score within `reach` of this one, with all that rounding leaves in doubt."""
        return self.tolerance.highest_rival(self._criterion.worsened(best, self.reach))

    def narrow_to(self, limit: float) -> None:
        """Lower the limit. One under the best ends the search, and keeps its ties."""
        self.is_narrowed = True
        if min(limit, self.limit) <= self._entries[0].value:
            self.limit = self.cutoff = 0.0
        else:
            self._set_limit(limit)

    def listed(self) -> list[Entry]:
        """Best first; among ties the smaller model, then the earlier columns."""
        return self._in_order(sorted(self._members.values()), len(self._members))

    def _set_limit(self, limit: float) -> None:
        self.limit = limit = min(limit, self.limit)
        if limit < math.inf:  # past it by more than a proof's tolerance, so no model on it is lost
            self.cutoff = limit + 2 * max(limit - self.tolerance.needed_bound(limit), 0.0)
        self._members = {key: e for key, e in self._members.items() if e.value <= self.limit}

    def _narrow(self) -> None:
        middle = sorted(entry.value for entry in self._members.values())[self.most // 2]
        tied = max(self.tolerance.highest_rival(middle) - middle, math.ulp(middle))
        self.narrow_to(middle - 2 * tied)

    @property
    def width(self) -> float:
        """From the best to the limit, in the criterion's units."""
        if not self.limit:
            return 0.0
        value = self._criterion.value_of_score
        return abs(float(value(self.limit) - value(self._entries[0].value)))


def _precedence(entry: Entry) -> tuple[int, Support]:
    return len(entry.support), entry.support


@dataclass(frozen=True)
class Goal:
    """The `nbest` best models of each size or, given a criterion, over all these sizes at once."""

    sizes: tuple[int, ...]  # ascending
    criterion: Criterion | None = None  # only for an objective that is the RSS or a deviance
    nbest: int = 1
    # Where terms differ in width: ranks each size's models, in place of their objective.
    within_size_criterion: Criterion | None = None
    within: float | None = None  # in place of `nbest`: all models this near the criterion's best
    tolerance: Tolerance = field(default_factory=Tolerance)

    @property
    def scoring(self) -> Criterion | None:
        return self.criterion or self.within_size_criterion

    @property
    def may_skip_dominated(self) -> bool:
        """Whether a model can be passed over once another is known to be at least as good."""
        return self.nbest == 1 and self.within is None

    def new_ranking(self, criterion: Criterion | None = None) -> Ranking:
        """A ranking for the models of one size or, given a criterion, for those of all sizes."""
        tolerance = self.tolerance.for_scores(criterion)
        if criterion is not None and self.within is not None:
            return DeltaRanking(criterion, self.within, tolerance)
        return Ranking(self.nbest, tolerance)

    def value(self, objective: Numbers, rank: Numbers, size: Numbers) -> Numbers:
        """What a model is ranked by. It never falls as the objective or the rank rises."""
        return objective if self.scoring is None else self.scoring.score(objective, rank, size)

    def tying_objective(self, value: Numbers, rank: Numbers, size: Numbers) -> Numbers:
        """The highest objective at which a model reaches `value`; negative if none does."""
        return value if self.scoring is None else self.scoring.tying_rss(value, rank, size)


class Incumbents:
    """Shared by warm starts, solvers and threads. Checks, refits and ranks each model offered."""

    def __init__(self, problem: Problem, goal: Goal) -> None:
        self.problem, self.goal = problem, goal
        self.by_size = {size: goal.new_ranking() for size in goal.sizes}
        self.by_criterion = goal.new_ranking(goal.criterion)  # empty without a criterion
        self.version = 0  # grows whenever a ranking changes
        self.start: Support | None = None  # the user's own first model
        self.on_change: Callable[[int], None] = lambda size: None  # is told of each model kept
        self._evaluations: dict[Support, Evaluation] = {}
        self._unscored: list[tuple[Support, float, int]] | None = None
        self._derived: dict[Callable[[], Any], Any] = {}
        self._lock = threading.Lock()

    def ranking(self, goal: Goal, size: int) -> Ranking:
        """The one in which this goal's models of this size compete."""
        return self.by_criterion if goal.criterion else self.by_size[size]

    def rankings(self, goal: Goal) -> list[Ranking]:
        """All those in which this goal's models compete."""
        return [self.by_criterion] if goal.criterion else [self.by_size[k] for k in goal.sizes]

    def take_from(self, other: "Incumbents") -> None:
        """Offer the best models that another search has found, and their close rivals."""
        for ranking in (*other.by_size.values(), other.by_criterion):
            top = ranking.top()
            for entry in top:
                self.offer(entry.support)
            for rival in filter(None, map(ranking.close_rival, top)):
                self.offer(rival.support)

    def derived(self, make: Callable[[], T]) -> T:
        """`make()`, called once: what a solver or a heuristic keeps beside these models."""
        if make not in self._derived:
            self._derived[make] = make()
        return self._derived[make]

    def collect(self, terms: Ints) -> None:
        """As `offer`, for a caller that needs no answer. A long list can fit many together."""
        self.offer(terms)

    def flush(self) -> None:
        """Rank all that has been collected."""
        with self._lock:
            if not self._unscored or self.goal.criterion is None:
                return
            supports, objectives, ranks = zip(*self._unscored, strict=True)
            self._unscored = []
            sizes = np.array(list(map(len, supports)))
            scores = self.goal.criterion.score(np.array(objectives), np.array(ranks), sizes)
            for entry in map(Entry, scores.tolist(), supports, objectives, ranks):
                self.version += self.by_criterion.add(entry)

    @contextmanager
    def scoring_together(self) -> Iterator[None]:
        """Put off the criterion's ranking during a search by size, which does not read it."""
        self._unscored = None if self.goal.criterion is None else []
        try:
            yield
        finally:
            self.flush()
            self._unscored = None

    def offer(self, terms: Iterable[int]) -> Evaluation | None:
        """The model's true objective, or None if its size or the rules forbid it."""
        support = tuple(sorted(map(int, terms)))
        if (known := self._evaluations.get(support)) is not None:
            return known
        size = len(support)
        if size not in self.by_size or self.problem.rules.broken(support):
            return None
        objective, rank = evaluation = self.problem.evaluate(support)
        value = max(objective, self.problem.exact_objective)
        if self.goal.within_size_criterion is not None:
            if self.problem.objective.ridge:  # the penalty gives an aliased column a part to play
                live = self.problem.standard.live[self.problem.columns(support)]
                rank = int(live.sum()) + self.problem.data.base_rank
            value = float(self.goal.within_size_criterion.score(objective, rank, size))
        with self._lock:
            kept = self.by_size[size].add(Entry(value, support, objective, rank))
            if self._unscored is not None:
                self._unscored.append((support, objective, rank))
            elif self.goal.criterion is not None:
                score = float(self.goal.criterion.score(objective, rank, size))
                kept |= self.by_criterion.add(Entry(score, support, objective, rank))
            self.version += kept
            if len(self._evaluations) >= _EVALUATIONS_KEPT:
                self._evaluations.clear()
            self._evaluations[support] = evaluation
        if kept:
            self.on_change(size)
        if self._unscored and len(self._unscored) >= _EVALUATIONS_KEPT:
            self.flush()
        return evaluation
