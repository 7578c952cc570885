"""The best models known so far, shared by warm starts, solvers and threads."""

import bisect
import math
import threading
from collections.abc import Iterable
from typing import NamedTuple

from bestsubset.losses.criteria import Criterion
from bestsubset.search.problem import TIE, Evaluation, Problem, Support

_TIES_KEPT = 64
_EVALUATIONS_KEPT = 20_000


class Entry(NamedTuple):
    value: float  # what it is ranked by: the objective (never below an exact fit's) or the score
    support: Support
    objective: float
    rank: int


class Ranking:
    """The `capacity` best entries. Their order does not depend on the order of arrival."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self._entries: list[Entry] = []

    @property
    def cutoff(self) -> float:
        """The value that a newcomer has to beat or tie; infinite while there is room."""
        entries = self._entries
        return entries[self.capacity - 1].value if len(entries) >= self.capacity else math.inf

    def add(self, entry: Entry) -> bool:
        """Returns whether the entry is kept."""
        place = bisect.bisect_left(self._entries, entry)
        repeated = self._entries[place : place + 1] == [entry]
        if repeated or entry.value > self.cutoff * (1 + TIE) or entry.value == math.inf:
            return False
        entries = [*self._entries[:place], entry, *self._entries[place:]]
        if len(entries) > self.capacity:
            limit = entries[self.capacity - 1].value * (1 + TIE)
            tied = [other for other in entries[self.capacity :] if other.value <= limit]
            entries[self.capacity :] = sorted(sorted(tied, key=_precedence)[:_TIES_KEPT])
        self._entries = entries  # one assignment, so that readers need no lock
        return True

    def top(self) -> list[Entry]:
        """Best first; among ties the smaller model, then the earlier columns."""
        entries = self._entries
        ordered: list[Entry] = []
        while len(ordered) < min(self.capacity, len(entries)):
            first = len(ordered)
            limit = entries[first].value * (1 + TIE)
            last = bisect.bisect_right(entries, limit, key=lambda entry: entry.value)
            ordered += sorted(entries[first:last], key=_precedence)
        return ordered[: self.capacity]


def _precedence(entry: Entry) -> tuple[int, Support]:
    return len(entry.support), entry.support


class Incumbents:
    """Checks each model offered against the rules, refits it, and ranks it."""

    def __init__(
        self,
        problem: Problem,
        sizes: Iterable[int],
        criterion: Criterion | None,
        nbest: int = 1,
        weighing: Criterion | None = None,
    ) -> None:
        self.problem = problem
        self.criterion, self.weighing = criterion, weighing
        self.by_size = {size: Ranking(nbest) for size in sizes}
        self.by_criterion = Ranking(nbest)  # empty without a criterion
        self.version = 0  # grows whenever a ranking changes
        self._evaluations: dict[Support, Evaluation] = {}
        self._lock = threading.Lock()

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
        if self.weighing is not None:
            if self.problem.objective.ridge:  # the penalty gives an aliased column a part to play
                live = self.problem.standard.live[self.problem.columns(support)]
                rank = int(live.sum()) + self.problem.data.intercept
            value = float(self.weighing.score(objective, rank, size))
        with self._lock:
            kept = self.by_size[size].add(Entry(value, support, objective, rank))
            if self.criterion is not None:
                score = float(self.criterion.score(objective, rank, size))
                kept |= self.by_criterion.add(Entry(score, support, objective, rank))
            self.version += kept
            if len(self._evaluations) >= _EVALUATIONS_KEPT:
                self._evaluations.clear()
            self._evaluations[support] = evaluation
        return evaluation
