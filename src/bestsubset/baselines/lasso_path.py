"""The lasso's path on standardised terms, and its relaxations."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bestsubset.baselines.group_lasso import group_lasso_path
from bestsubset.heuristics.updating_fit import Basis, Fitter
from bestsubset.linalg.observations import Floats, Ints
from bestsubset.search.problem import Problem
from bestsubset.validation.model_path import ModelPath

PENALTIES = 100
RELAXATIONS = (1.0, 0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3, 0.2, 0.1, 0.0)
_ROUGH = 1e-5  # a duality gap above this share of the RSS with no terms is worth a note
_ROUNDING = 1e-9


class LassoModels(NamedTuple):
    models: ModelPath  # for each penalty in turn, one for each relaxation
    rough: Sequence[bool]  # for each penalty: the solver stopped short of the optimum


def penalty_shares(problem: Problem) -> Floats:
    """Of the least penalty that keeps every term out; glmnet's range."""
    rows, width = problem.data.x.shape
    return np.geomspace(1, 1e-4 if rows > width else 1e-2, PENALTIES)


class Lasso:
    """Minimises ½|y − Σ X_t β_t|² + λ Σ √rank_t |β_t| over orthonormal terms X_t.

    Forced terms carry no penalty, so they are projected out of the others and the response.
    """

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.design = design = Fitter(problem)
        standard = problem.standard
        self._forced = design.fit(problem.rules.forced)
        free = standard.live & ~np.isin(problem.owners, problem.rules.forced)
        self._columns = np.flatnonzero(free)
        self._terms, self._widths = np.unique(problem.owners[free], return_counts=True)
        vectors = self._forced.basis.vectors
        self._x = np.asfortranarray(standard.columns(self._columns))
        self._y = standard.y - self._forced.explained @ vectors
        if len(vectors):
            self._x -= vectors.T @ (vectors @ self._x)
        pull = np.bincount(problem.owners[free], (self._y @ self._x) ** 2, problem.terms)
        self._largest = float(np.sqrt(pull[self._terms] / self._widths).max(initial=0.0))

    @property
    def is_grouped(self) -> bool:
        return len(self._terms) < len(self._columns)

    @property
    def largest_penalty(self) -> float:
        """In the units of glmnet and scikit-learn, for columns of variance 1."""
        data = self.problem.data
        return self._largest * float(np.sqrt(data.total / (data.rows * data.mean_weight)))

    def models(self, shares: Floats, relaxations: Sequence[float] = (1.0,)) -> LassoModels:
        """At these falling shares of the largest penalty.

        A model is relaxation × the lasso + (1 − relaxation) × least squares on the lasso's terms.
        """
        problem, forced = self.problem, self._forced
        shrunken, rough = self._solve(shares)
        active = shrunken != 0
        entered = active.any(axis=0)
        owners = problem.owners[self._columns]
        supports = [tuple(np.union1d(forced.terms, owners[row]).tolist()) for row in active]
        union = problem.columns(sorted(set().union(*supports)))
        lasso = np.zeros((len(shares), len(union)))
        lasso[:, np.searchsorted(union, self._columns[entered])] = shrunken[:, entered]
        left = forced.explained - lasso @ forced.products[:, union].T
        lasso[:, np.searchsorted(union, forced.basis.columns)] = left @ forced.basis.inverse.T
        blend = np.array(relaxations)[:, None]
        standard = lasso[:, None] * blend
        if min(relaxations) < 1:
            refits = {support: self._refit(support, union) for support in set(supports)}
            standard += np.array([refits[support] for support in supports])[:, None] * (1 - blend)
        coefficients = standard.reshape(len(shares) * len(blend), len(union))
        repeated = [support for support in supports for _ in relaxations]
        return LassoModels(
            ModelPath(union, *self._in_users_units(coefficients, union), repeated), rough
        )

    def _solve(self, shares: Floats) -> tuple[Floats, list[bool]]:
        """(shares, free columns)"""
        coefficients, rough = np.zeros((len(shares), len(self._columns))), [False] * len(shares)
        first = int(np.count_nonzero(shares >= 1))
        if first < len(shares) and self._largest**2 > self.design.exact:
            penalties = shares[first:] * self._largest
            path, gaps = group_lasso_path(self._x, self._y, self._widths, penalties)
            coefficients[first:], rough[first:] = path, (gaps > _ROUGH).tolist()
        # A column on the point of entering can pick up a coefficient that is only rounding.
        coefficients[np.abs(coefficients) < _ROUNDING * self._largest] = 0.0
        return coefficients, rough

    def _refit(self, support: Sequence[int], union: Ints) -> Floats:
        standard = self.problem.standard
        basis = self.design.extended(Basis.empty(standard.rows), support)
        coefficients = np.zeros(len(union))
        places = np.searchsorted(union, basis.columns)
        coefficients[places] = basis.inverse @ (basis.vectors @ standard.y)
        return coefficients

    def _in_users_units(self, coefficients: Floats, union: Ints) -> tuple[Floats, Floats]:
        """The coefficients and the intercepts."""
        standard, data = self.problem.standard, self.problem.data
        coefficients = (standard.transform[:, union][union] @ coefficients.T).T * standard.y_length
        if not data.intercept:
            return coefficients, np.zeros(len(coefficients))
        return coefficients, data.mean(data.y) - coefficients @ data.mean(data.x[:, union])
