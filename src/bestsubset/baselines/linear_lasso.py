"""The lasso for least squares: a group lasso on the standardised terms."""

import numpy as np
from scipy import sparse

from bestsubset.baselines.group_lasso import group_lasso_path
from bestsubset.heuristics.updating_fit import Basis, Fitter
from bestsubset.linalg.observations import Floats, Ints
from bestsubset.search.problem import Problem, Support
from bestsubset.validation.model_path import ModelPath

_ROUGH = 1e-5  # a duality gap above this share of the RSS with no terms is worth a note
_ROUNDING = 1e-9


class Lasso:
    """Minimises ½|y − Σ X_t β_t|² + λ Σ √rank_t |β_t| over orthonormal terms X_t.

    Forced terms carry no penalty, so they are projected out of the others and the response.
    """

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        standard = problem.standard
        self._forced = Fitter(problem).fit(problem.rules.forced)
        # The penalty is on a term's whole spread, in the rows as they were given.
        scaled = problem.raw.standard
        free = scaled.live & ~np.isin(problem.owners, problem.rules.forced)
        self._columns = np.flatnonzero(free)
        self._terms, self._widths = np.unique(problem.owners[free], return_counts=True)
        vectors = self._forced.basis.vectors
        self._transform = standard.transform
        if scaled is standard:
            self._x = np.asfortranarray(standard.columns(self._columns))
        else:
            self._transform = sparse.csc_array(standard.transform * ~free + scaled.transform * free)
            self._x = np.asfortranarray(
                standard.centred(slice(None))[0] @ scaled.transform[:, free]
            )
        self._along = vectors @ self._x
        self._y = standard.y - self._forced.explained @ vectors
        if len(vectors):
            self._x -= vectors.T @ self._along
        gradient = np.bincount(problem.owners[free], (self._y @ self._x) ** 2, problem.terms)
        self._largest = float(np.sqrt(gradient[self._terms] / self._widths).max(initial=0.0))
        self.is_grouped, data = len(self._terms) < len(self._columns), problem.data
        # In the units of glmnet and scikit-learn, for columns of variance 1.
        unit = float(np.sqrt(data.total / (data.rows * data.mean_weight)))
        self.largest_penalty = self._largest * unit or 1.0

    def path(self, shares: Floats) -> tuple[ModelPath, list[bool]]:
        """At falling shares of the largest penalty; and where it stopped short of the optimum."""
        problem, forced = self.problem, self._forced
        shrunken, rough = self._solve(shares)
        active = shrunken != 0
        entered = active.any(axis=0)
        owners = problem.owners[self._columns]
        supports = [tuple(np.union1d(forced.terms, owners[row]).tolist()) for row in active]
        union = problem.columns(sorted(set().union(*supports)))
        lasso = np.zeros((len(shares), len(union)))
        lasso[:, np.searchsorted(union, self._columns[entered])] = shrunken[:, entered]
        left = forced.explained - shrunken @ self._along.T
        lasso[:, np.searchsorted(union, forced.basis.columns)] = left @ forced.basis.inverse.T
        return self._in_users_units(union, lasso, supports, self._transform), rough

    def refits(self, supports: list[Support]) -> ModelPath:
        """As `ModelPath.of_supports`, but sooner, since the columns are standard already."""
        union, y = self.problem.columns(sorted(set().union(*supports))), self.problem.standard.y
        coefficients = np.zeros((len(supports), len(union)))
        for row, support in zip(coefficients, supports, strict=True):
            basis = self._forced.fitter.extended(Basis.empty(len(y)), support)
            row[np.searchsorted(union, basis.columns)] = basis.inverse @ (basis.vectors @ y)
        return self._in_users_units(union, coefficients, supports, self.problem.standard.transform)

    def _in_users_units(
        self, union: Ints, beta: Floats, supports: list[Support], transform: sparse.csc_array
    ) -> ModelPath:
        standard, data = self.problem.standard, self.problem.data
        slopes = beta @ transform[:, union][union].T * standard.y_length
        intercepts = (data.mean(data.y) - slopes @ data.mean(data.x[:, union])) * data.intercept
        return ModelPath(union, slopes, intercepts, supports)

    def _solve(self, shares: Floats) -> tuple[Floats, list[bool]]:
        """The free coefficients at each share, a row for each; and where the solver fell short."""
        coefficients, rough = np.zeros((len(shares), len(self._columns))), [False] * len(shares)
        first = int(np.count_nonzero(shares >= 1))
        if first < len(shares) and self._largest**2 > self._forced.fitter.exact:
            penalties = shares[first:] * self._largest
            path, gaps = group_lasso_path(self._x, self._y, self._widths, penalties)
            coefficients[first:], rough[first:] = path, (gaps > _ROUGH).tolist()
        # A column on the point of entering can pick up a coefficient that is only rounding.
        coefficients[np.abs(coefficients) < _ROUNDING * self._largest] = 0.0
        return coefficients, rough
