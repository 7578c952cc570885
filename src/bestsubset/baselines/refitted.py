"""A model in a family, whose neighbours are scored by refits, as R's step does."""

from collections.abc import Callable, Iterable
from functools import cached_property

import numpy as np

from bestsubset.fitting.table import FitTable
from bestsubset.heuristics.updating_fit import Changes
from bestsubset.linalg.observations import Floats, Ints
from bestsubset.search.many_fits import fit_many
from bestsubset.search.problem import Problem, Support

_TERMS_AT_A_TIME = 64  # in wide data, which has no factor of all columns


class Refitted:
    """A model that moves as an `UpdatingFit` does, by refitting. `loss` is the deviance."""

    def __init__(self, problem: Problem, terms: Iterable[int]) -> None:
        self.problem = problem
        self.support: Support = tuple(sorted(map(int, terms)))
        self.terms = np.array(self.support, np.intp)
        self.outside = ~np.isin(np.arange(problem.terms), self.terms)
        self.loss, self.rank = self._fitted_loss(), problem.least_squares(self.support).rank

    def _fitted_loss(self) -> float:
        self._fit = self.problem.maximum_likelihood(self.support)
        return self._fit.objective

    def _with(self, terms: Iterable[int]) -> "Refitted":
        return Refitted(self.problem, terms)

    def plus(self, term: int) -> "Refitted":
        return self._with([*self.support, term])

    def minus(self, term: int) -> "Refitted":
        return self._with(set(self.support) - {term})

    def gains(self) -> Changes:
        """The effect of adding each term of the problem."""
        gains = Changes(np.zeros(self.problem.terms), np.zeros(self.problem.terms, np.intp))
        outside = np.flatnonzero(self.outside)
        deviances, ranks = self._moving(outside)
        gains.loss[outside], gains.rank[outside] = self.loss - deviances, ranks - self.rank
        return gains

    def costs(self) -> Changes:
        """The effect of dropping each of its own terms."""
        return self._costs

    @cached_property
    def _costs(self) -> Changes:
        deviances, ranks = self._moving(self.terms)
        return Changes(deviances - self.loss, self.rank - ranks)

    def _moving(self, terms: Ints) -> tuple[Floats, Ints]:
        """The deviance and the rank once each of these terms has entered or left."""
        if not len(terms):
            return np.empty(0), np.empty(0, np.intp)
        supports = [tuple(sorted({*self.support} ^ {term})) for term in terms.tolist()]
        # A separated fit is no start for a stack, so each of its neighbours is fitted alone.
        start = None if self._fit.separated.any() else self._fit.linear_predictor(self.problem.data)
        tables = [
            fit_many(
                self.problem, supports[first : first + _TERMS_AT_A_TIME], start, only_deviances=True
            )
            for first in range(0, len(supports), _TERMS_AT_A_TIME)
        ]
        table = FitTable.joined(tables)
        return table.deviances, table.ranks


class Profiled(Refitted):
    """A model with parameters of its own, such as θ. `loss` is what `deviance` gives for it."""

    def __init__(
        self, problem: Problem, terms: Iterable[int], deviance: Callable[[Support], float]
    ) -> None:
        self._deviance = deviance
        super().__init__(problem, terms)

    def _fitted_loss(self) -> float:
        return self._deviance(self.support)

    def _with(self, terms: Iterable[int]) -> "Profiled":
        return Profiled(self.problem, terms, self._deviance)

    def _moving(self, terms: Ints) -> tuple[Floats, Ints]:
        others = [self._with({*self.support} ^ {term}) for term in terms.tolist()]
        ranks = np.array([other.rank for other in others], np.intp)
        return np.array([other.loss for other in others]), ranks
