"""The best models known so far, shared by warm starts, solvers and threads."""

import threading
from collections.abc import Iterable

from bestsubset.search.goal import Entry, Goal, Ranking
from bestsubset.search.problem import Evaluation, Problem, Support

_EVALUATIONS_KEPT = 20_000


class Incumbents:
    """Checks each model offered against the rules, refits it, and ranks it."""

    def __init__(self, problem: Problem, goal: Goal) -> None:
        self.problem = problem
        self.criterion, self.weighing = goal.criterion, goal.weighing
        self.by_size = {size: goal.new_ranking() for size in goal.sizes}
        self.by_criterion = goal.new_ranking()  # empty without a criterion
        self.version = 0  # grows whenever a ranking changes
        self._evaluations: dict[Support, Evaluation] = {}
        self._lock = threading.Lock()

    def ranking(self, goal: Goal, size: int) -> Ranking:
        """The one in which this goal's models of this size compete."""
        return self.by_criterion if goal.criterion else self.by_size[size]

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
