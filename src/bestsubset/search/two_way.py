"""A factor of many levels that need not be in the model: two problems, with it and without."""

from dataclasses import dataclass
from functools import cached_property

from bestsubset.linalg.observations import Ints
from bestsubset.search.problem import Evaluation, Problem, Support


@dataclass(frozen=True, eq=False, kw_only=True)
class TwoWayProblem(Problem):
    """A problem in two branches: `absorbing` has the factor forced in, and `without` forbids it.

    Its own data is that of `without`, where one dummy holds the factor's place, so solvers are
    given only its `branches`.
    """

    term: int
    absorbing: Problem
    without: Problem

    @property
    def branches(self) -> tuple[Problem, ...]:
        return self.absorbing, self.without

    def branch_of(self, support: Support) -> Problem:
        return self.absorbing if self.term in support else self.without

    def evaluate(self, support: Support) -> Evaluation:
        return self.branch_of(support).evaluate(support)

    @cached_property
    def highest_ranks(self) -> Ints:
        ranks = self.widths.copy()
        ranks[self.term] += self.absorbing.data.structure.rank
        return ranks

    @cached_property
    def lowest_deviance(self) -> float:
        return self.absorbing.lowest_deviance

    @cached_property
    def is_full_rank(self) -> bool:
        return self.absorbing.is_full_rank

    @cached_property
    def is_contingency_table(self) -> bool:
        return self.absorbing.is_contingency_table
