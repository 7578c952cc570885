"""What is left to decide about the models of one size."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from bestsubset.linalg.observations import Flags, Floats, Ints
from bestsubset.presolve.quadratic import Quadratic
from bestsubset.search.problem import Problem, Support


@dataclass(frozen=True, eq=False)
class Subproblem:
    """Add `places` of the open `terms` to those `chosen`, with lower ≤ rules @ z ≤ upper."""

    problem: Problem
    quadratic: Quadratic  # of the open terms' columns, with the chosen ones fitted
    terms: Ints
    places: int
    rules: sparse.csr_array  # (rows, open terms); each row's largest entry is about 1
    lower: Floats
    upper: Floats
    chosen: Support = ()

    @classmethod
    def of(cls, problem: Problem, quadratic: Quadratic, size: int) -> "Subproblem":
        none = sparse.csr_array((0, problem.terms))
        whole = cls(problem, quadratic, np.arange(problem.terms), size, none, *np.empty((2, 0)))
        return whole.with_rules(problem.rules.matrix, problem.rules.lower, problem.rules.upper)

    @cached_property
    def owners(self) -> Ints:
        """For each column of `quadratic`, its term's place in `terms`."""
        return np.searchsorted(self.terms, self.problem.owners[self.quadratic.columns])

    @cached_property
    def widths(self) -> Ints:
        return np.bincount(self.owners, minlength=len(self.terms))

    def by_term(self, values: Floats) -> Floats:
        """Sums of a value for each column."""
        return np.bincount(self.owners, values, len(self.terms)).astype(float)

    def support(self, selected: Flags) -> Support:
        return tuple(sorted([*self.chosen, *self.terms[selected].tolist()]))

    def to_standard(self, objective: float) -> float:
        """The highest value of `quadratic` that a model with this objective can have."""
        rss = self.problem.objective.loss.highest_rss(objective, self.problem.data)
        return self.quadratic.above(rss / self.problem.standard.y_length**2)

    def to_objective(self, value: float) -> float:
        """The lowest objective that a model with this value of `quadratic` can have."""
        squares = self.quadratic.below(value) * self.problem.standard.y_length**2
        return self.problem.objective.loss.lowest_loss(squares, self.problem.data)

    def with_rules(self, matrix: sparse.sparray, lower: Floats, upper: Floats) -> "Subproblem":
        if not len(lower):
            return self
        largest = abs(matrix).max(axis=1).toarray() if matrix.nnz else np.zeros(len(lower))
        scales = 1 / np.where(largest > 0, largest, 1.0)
        return replace(
            self,
            rules=sparse.vstack([self.rules, sparse.diags_array(scales) @ matrix], format="csr"),
            lower=np.append(self.lower, scales * lower),
            upper=np.append(self.upper, scales * upper),
        )

    def with_rule(self, weights: Floats | Ints | Flags, lower: float, upper: float) -> "Subproblem":
        row = sparse.csr_array(weights[None].astype(float))
        return self.with_rules(row, np.array([lower]), np.array([upper]))

    def fixed(self, inside: Flags, outside: Flags) -> "Subproblem":
        """With these open terms settled. Only for a quadratic with no limits on coefficients."""
        kept = ~(inside | outside)
        used = self.rules @ inside.astype(float)
        return Subproblem(
            self.problem,
            self.quadratic.given(inside[self.owners], kept[self.owners]),
            self.terms[kept],
            self.places - int(inside.sum()),
            self.rules[:, np.flatnonzero(kept)],
            self.lower - used,
            self.upper - used,
            self.support(inside),
        )
