"""The engine for a partial likelihood: the generic one, with a bound in place of each full fit.

The log of a sum of exponentials lies above each of its tangents, less the divergence of the
tangent's chances from its own. After Newton's step δ, give each outcome the chance
p(1 + δ − mean δ). Those tangents add up to a constant over all the node's models, and each
divergence is at most the variance of δ. So no model has a deviance below the present one less twice
the gain that the step promises, provided that no chance is negative. From the parent's fit, one or
two steps are enough.
"""

from typing import NamedTuple, cast

import numpy as np
from scipy.linalg import lapack

from bestsubset.fitting.mixed import Modes
from bestsubset.fitting.partial import Expansion
from bestsubset.linalg.observations import Floats, Ints
from bestsubset.losses.partial import PartialLikelihood
from bestsubset.search.interface import Search
from bestsubset.search.problem import Problem, Support
from bestsubset.solvers.bnb.cutoffs import Cutoffs
from bestsubset.solvers.bnb.frontier import Subtree
from bestsubset.solvers.bnb.generic import GenericEngine, NodeFit
from bestsubset.solvers.bnb.scopes import PARTIAL_BOUND, require

_MOST_STEPS = 6
_FEW_COLUMNS = 30  # so many are fitted, however few the rows
_WIDEST_GAP = 0.9  # under 1, every chance is positive
_CLOSE = 0.05  # in deviance: a bound this close to a fit is not improved
_SMALLEST_PIVOT = 1e-4  # of the largest: under it, the step has lost too many digits
_ROUNDING = 1e-9  # of the deviance


class _Solved(NamedTuple):
    terms: frozenset[int]
    columns: Ints
    point: Floats
    covariance: Floats
    fit: NodeFit


def _root(problem: Problem) -> list[_Solved]:
    """The fit of all terms, once an engine has made it. Later engines start from it."""
    return []


def _standard_columns(problem: Problem) -> Floats:
    return np.ascontiguousarray(problem.data.x @ problem.standard.transform)


def _most_columns(problem: Problem) -> float:
    """The most columns to fit: past that, a partial likelihood is slow, and nearly exact."""
    if (risk_sets := problem.data.risk_sets) is None:
        return max(problem.data.rows / 2, _FEW_COLUMNS)
    return max((len(risk_sets.blocks.rows) - risk_sets.blocks.opens.sum()) / 2, _FEW_COLUMNS)


def _first_needs(problem: Problem) -> Floats:
    """By term, about its score statistic beside the forced terms."""
    scores = problem.linearised(problem.plain_fit(tuple(problem.rules.forced.tolist()))).scores
    gains = np.square(scores @ problem.data.x @ problem.standard.transform)
    return np.bincount(problem.owners, gains) / problem.widths


class PartialEngine(GenericEngine):
    """Bounds each node by a dual point, after a step or two from its parent's fit.

    Where the bound fails, as it does near a monotone likelihood, a node gets the full fit.
    """

    _scope, _bounds_single_models = PARTIAL_BOUND, True

    def __init__(self, search: Search, cutoffs: Cutoffs, subtree: Subtree) -> None:
        require(self._scope, search.problem.objective)
        super().__init__(search, cutoffs, subtree)
        self._loss = cast(PartialLikelihood, search.problem.objective.loss)
        self._root = search.problem.derived(_root)
        self._ancestors = list(self._root)

    def _design(self) -> Floats:
        return self._problem.derived(_standard_columns)

    def _columns(self, support: Support) -> Ints:
        return self._problem.columns(support)

    def _expansion(self, predictor: Floats) -> Expansion | Modes:
        return self._loss.expansion(self._problem.data, predictor)

    def _widest_gap(self, change: Floats) -> float:
        return self._loss.widest_gap(self._problem.data, change)

    def _fit(self, node: Subtree, support: Support) -> NodeFit:
        terms, ancestors = frozenset(support), self._ancestors
        while ancestors and not terms <= ancestors[-1].terms:
            ancestors.pop()
        if ancestors and terms == ancestors[-1].terms:
            return ancestors[-1].fit
        problem, columns = self._problem, self._columns(support)
        if len(columns) > problem.derived(_most_columns):
            aliased = 0 if problem.is_full_rank else len(columns)
            return NodeFit(0.0, aliased, problem.derived(_first_needs))
        if not problem.is_well_conditioned:
            return super()._fit(node, support)
        cutoff = self._cutoffs.of_subtree(node).max() * self._cutoffs.unit
        design = self._design().take(columns, axis=1)
        solved = (
            self._solve(terms, columns, design, self._start(columns), cutoff) if ancestors else None
        )
        if solved is None:
            data, full = problem.data, problem.maximum_likelihood(support)
            if not full.separated.any():
                linear = full.linear_predictor(data) - data.row_offsets
                point = np.asarray(np.linalg.lstsq(design, linear)[0], float)
                solved = self._solve(terms, columns, design, point, cutoff)
        if solved is None:
            return super()._fit(node, support)
        ancestors.append(solved)
        if len(terms) == problem.terms:
            self._root[:] = [solved]
        return solved.fit

    def _start(self, columns: Ints) -> Floats:
        """The best point for these columns, by the nearest ancestor's quadratic."""
        _, known, point, covariance, _ = self._ancestors[-1]
        kept, is_dropped = np.searchsorted(known, columns), np.ones(len(known), bool)
        is_dropped[kept] = False
        ties = covariance[is_dropped]
        return (point - np.linalg.solve(ties[:, is_dropped], point[is_dropped]) @ ties)[kept]

    def _solve(
        self, terms: frozenset[int], columns: Ints, design: Floats, point: Floats, cutoff: float
    ) -> _Solved | None:
        """Take Newton's steps until the bound passes `cutoff`, or is close; None if they fail."""
        problem, data, last = self._problem, self._problem.data, np.inf
        for _ in range(_MOST_STEPS):
            expansion = self._expansion(design @ point + data.row_offsets)
            contrasts, weights, scores = expansion.working_rows(design)
            slope = scores @ contrasts
            contrasts *= np.sqrt(weights)[:, None]
            factor, failed = lapack.dpotrf(contrasts.T @ contrasts)
            pivots, deviance = factor.diagonal(), expansion.deviance
            if failed or not (pivots.min() > _SMALLEST_PIVOT * pivots.max() and deviance < last):
                return None
            inverse = lapack.dtrtri(factor)[0]
            whitened = slope @ inverse
            step, slack = inverse @ whitened, 2 * float(whitened @ whitened)
            point, last = point + step, deviance
            lowest = deviance * (1 - _ROUNDING) - slack - problem.exact_objective
            is_enough = lowest > cutoff or slack < _CLOSE * data.unit_weight
            if is_enough and self._widest_gap(design @ step) < _WIDEST_GAP:
                covariance = inverse @ inverse.T
                statistics = point**2 / covariance.diagonal()
                is_term = columns < len(problem.owners)
                owners = problem.owners[columns[is_term]]
                needs = np.bincount(owners, statistics[is_term], problem.terms)
                fit = NodeFit(lowest, 0, needs / problem.widths)
                return _Solved(terms, columns, point, covariance, fit)
        return None
