"""Cover cuts for the deviance and the absolute loss, from sets of terms that are proved too poor.

Residuals r with X'r = 0 on a set's columns bound the set's loss from below, by duality: by
`Family.dual_bound` if they leave the means in range, and by y'r if no |r| is above its row's
weight. A fit that stops early therefore gives a weaker cut, and never a wrong one.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from bestsubset.fitting.newton import backtrack
from bestsubset.linalg.observations import ALIASING, Flags, Floats, Ints
from bestsubset.losses import ABSOLUTE
from bestsubset.losses.family import Family
from bestsubset.losses.mixed import MixedLikelihood
from bestsubset.losses.objective import Scope
from bestsubset.losses.partial import PartialLikelihood
from bestsubset.presolve.subproblem import Subproblem, undeclared_loss
from bestsubset.search.problem import Problem
from bestsubset.search.tuning import TUNING

# Any family, since the bound comes from its own `dual_bound`, which needs only convexity.
DEVIANCE_DUAL = Scope((Family,), bounds=True, constraints=True)
ABSOLUTE_DUAL = Scope((ABSOLUTE,), ridge=False, bounds=True, constraints=True)
# A set's bound is its own fit, where that spans the fits of all its subsets.
REFITTED = Scope((PartialLikelihood, MixedLikelihood), bounds=True, constraints=True)
IN_RANGE = 0.9  # the longest step in the linear predictor at which a dual point is tried
_LONGEST_STEP = 4.0
_LIGHT = 1e-6  # a row with a residual and a variance under this share of a typical one is left out
_DEPENDENT = 1e-13  # of a column's length
_SVD_ERROR = 1e-15  # in a singular value
_ROUNDING = 1e-13  # of the sums in a bound, and of the columns
_FITTING_ERROR = 1e-9  # of a fit's objective
_TO_THE_EDGE = 0.9  # of the way, in an interior-point step
_MIDDLE = 0.3  # the share of the residuals that shows their density at 0


class UnweightedRows(NamedTuple):
    """The data, without its weights folded in."""

    columns: Floats  # the standard ones
    null: Floats  # the linear predictor with no terms
    rounding: float  # of a family's dual bound


def unweighted_rows(problem: Problem) -> UnweightedRows:
    data, family = problem.data, problem.family
    columns = data.centre(data.x)[0] @ problem.standard.transform
    columns /= np.sqrt(data.row_weights)[:, None]
    null, rounding = np.zeros(data.rows), 0.0
    if family:
        null = problem.maximum_likelihood(()).linear_predictor(data)
        rounding = (
            _ROUNDING * data.row_weights @ (1 + np.abs(data.y) * (1 + np.log1p(np.abs(data.y))))
        )
    return UnweightedRows(columns, null, float(rounding))


class _Fit(NamedTuple):
    """A set's bound, and the quadratic model of the loss near its fit."""

    bound: float
    predictor: Floats
    scores: Floats
    curvatures: Floats


class DualCovers:
    """Makes cover cuts from dual bounds.

    A cut gives 1 to each term outside a poor set. A model under the cutoff has one of them.
    """

    def __init__(self, subproblem: Subproblem) -> None:
        problem = subproblem.problem
        if DEVIANCE_DUAL.holds(problem.objective):
            self._bound = self._deviance_bound
        elif ABSOLUTE_DUAL.holds(problem.objective):
            self._bound = self._absolute_bound
        elif REFITTED.holds(problem.objective):
            self._bound = self._refitted_bound
        else:
            raise undeclared_loss(problem, "dual bound")
        self._data, self._subproblem = problem.data, subproblem
        self._rows = problem.derived(unweighted_rows)
        self._owners, self._roots = subproblem.owners, np.sqrt(problem.data.row_weights)
        self._quadratic = subproblem.quadratic
        self._columns = self._rows.columns[:, subproblem.quadratic.columns]
        self.is_dear = len(self._owners) > TUNING.dual_columns
        shape = problem.data.rows, int(problem.data.intercept)
        self._ones = np.full(shape, 1 / np.linalg.norm(self._roots))

    def cut(self, model: Ints, cutoff: float, frequency: Floats) -> Floats | None:
        """Add the least useful terms to the model while its bound stays above `cutoff`."""
        terms = np.isin(np.arange(len(frequency)), model)
        if (fit := self._bound(terms, self._rows.null, cutoff)) is None:
            return None
        while order := self._affordable(terms, fit, fit.bound - cutoff, frequency):
            while order:
                larger = terms.copy()
                larger[order] = True
                if found := self._bound(larger, fit.predictor, cutoff):
                    terms, fit = larger, found
                    break
                order = order[: len(order) * 2 // 3]
            if not order or terms[self._owners].sum() > TUNING.dual_columns:
                break
        return (~terms).astype(float)

    def _design(self, terms: Flags) -> Floats:
        return np.hstack([self._ones, self._columns[:, terms[self._owners]]])

    def _affordable(self, terms: Flags, fit: _Fit, room: float, frequency: Floats) -> list[int]:
        """Further terms, least useful first, whose score statistics add up to less than `room`."""
        tried = ~terms
        if tried[self._owners].sum() > TUNING.dual_columns:
            alone = np.bincount(self._owners, (fit.scores @ self._columns) ** 2, len(terms))
            ranked = np.argsort(np.where(terms, np.inf, alone / frequency))
            widths = np.bincount(self._owners, minlength=len(terms))
            tried[ranked[np.cumsum(widths[ranked]) > TUNING.dual_columns]] = False
        outside = tried[self._owners]
        design = np.hstack([self._design(terms), self._columns[:, outside]])
        scores, gram = fit.scores @ design, design.T * fit.curvatures @ design
        gram += (1e-9 * gram.diagonal().max(initial=0.0) + 1e-100) * np.eye(len(gram))
        count, owners, order = len(gram) - outside.sum(), self._owners[outside], []
        parts = np.linalg.solve(gram[:count, :count], gram[:count, count:])
        gram, scores = gram[count:, count:] - gram[count:, :count] @ parts, scores[count:]
        barred = np.where(tried, 0.0, np.inf)
        while True:
            gains = barred + np.bincount(owners, scores**2 / np.abs(gram.diagonal()), len(terms))
            term = int(np.where(gains < room, gains / frequency, np.inf).argmin())
            if not (room := room - gains[term]) > 0:
                break
            order.append(term)
            barred[term] = np.inf
            for column in np.flatnonzero(owners == term):
                shares = gram[column] / gram[column, column]
                scores, gram = (
                    scores - shares * scores[column],
                    gram - np.outer(shares, gram[column]),
                )
                gram[column, column] = 1.0
        return order

    def _deviance_bound(self, terms: Flags, predictor: Floats, cutoff: float) -> _Fit | None:
        """Bound a set's deviance by Newton's method, from the predictor of a subset.

        None unless the bound is above `cutoff`.
        """
        data, family, kept = self._data, self._subproblem.problem.glm, None
        design = self._design(terms)
        light = _LIGHT * min(float(data.mean(family.information(self._rows.null))), 1.0)
        value = self._deviance(predictor)[1]
        for _ in range(TUNING.dual_steps):
            if value <= cutoff:
                break
            residuals, variances = (
                family.scores(data.y, predictor),
                family.curvatures(data.y, predictor),
            )
            # No row's deviance is negative, so any may be left out. Separated rows have to be.
            heavy = np.maximum(np.abs(residuals), variances) > light
            if kept is None or (heavy != kept).any():
                kept, (basis, span_error) = heavy, self._basis(design, heavy)
            weights, scores = (
                data.row_weights * variances * kept,
                data.row_weights * residuals * kept,
            )
            factor, failed = lapack.dpotrf(basis.T * weights @ basis)
            if failed or not basis.shape[1]:
                break
            step = basis @ lapack.dpotrs(factor, scores @ basis)[0]
            longest, dual = np.abs(step[kept]).max(), scores - weights * step
            if longest < IN_RANGE:
                # What rounding leaves of X'r could be removed by one more step, this short.
                error = (
                    np.abs(basis[kept] @ lapack.dpotrs(factor, dual @ basis)[0]).max() + span_error
                )
                sizes = (weights + np.abs(dual)) @ (1 + np.abs(predictor - data.row_offsets))
                bound = family.dual_bound(data, dual / data.row_weights, predictor)
                bound -= self._rows.rounding + 4 * error * sizes
                is_close = value - bound < max(0.1 * (bound - cutoff), 1e-9 * value)
                if longest + error < 1 and is_close:
                    return _Fit(bound, predictor, scores, weights) if bound > cutoff else None
            step *= min(1.0, _LONGEST_STEP / (longest or 1.0))
            lower = np.nextafter(value, -np.inf)
            trial = backtrack(self._deviance, predictor, step, lower, tries=10, shrinkage=3.0)
            if trial is None:
                break
            predictor, value = trial.point, trial.value
        return None

    def _deviance(self, predictor: Floats) -> tuple[None, float]:
        """The deviance as `backtrack` takes it, with no state."""
        return None, self._subproblem.problem.glm.total(self._data, predictor)

    def _refitted_bound(self, terms: Flags, predictor: Floats, cutoff: float) -> _Fit | None:
        problem, support = self._subproblem.problem, self._subproblem.support(terms)
        if not (problem.is_full_rank or problem.spans_every_subset(problem.least_squares(support))):
            return None
        fit = problem.penalised(support)
        bound = fit.objective * (1 - _FITTING_ERROR) - problem.exact_objective
        if not bound > cutoff:
            return None
        linearised = problem.linearised(fit)
        return _Fit(bound, linearised.predictor, linearised.scores, linearised.weights)

    def _absolute_bound(self, terms: Flags, predictor: Floats, cutoff: float) -> _Fit | None:
        """Bound a set's absolute loss by affine scaling on the dual (Vanderbei et al. 1986)."""
        data, weights = self._data, self._data.row_weights
        basis, span_error = self._basis(self._design(terms), np.ones(data.rows, bool))
        y = data.centre(data.y[:, None])[0][:, 0] / self._roots
        residuals, dual = y, np.zeros(data.rows)
        for _step in range(TUNING.dual_steps):
            slack = np.square(weights - np.abs(dual)) / weights
            if basis.shape[1]:
                factor, failed = lapack.dpotrf(basis.T * slack @ basis)
                if failed:
                    break
                residuals = residuals - basis @ lapack.dpotrs(factor, slack * residuals @ basis)[0]
            value, direction = weights @ np.abs(residuals), slack * residuals
            if value <= cutoff or not direction.any():
                return None
            room = weights - np.sign(direction) * dual
            dual += direction * (_TO_THE_EDGE / (np.abs(direction) / room).max())
            if value - (reached := residuals @ dual) < max(0.2 * (reached - cutoff), 1e-7 * value):
                break
        # Rounding has moved the dual off its constraints.
        dual -= weights * (basis @ (dual @ basis))
        dual /= max(np.abs(dual / weights).max(), 1.0)
        longest = np.sqrt(data.total) + cutoff / self._roots.min()  # of a fit under the cutoff
        bound = y @ dual - (span_error + _ROUNDING) * longest * np.linalg.norm(dual / self._roots)
        if not bound > cutoff:
            return None
        # On average the loss is quadratic, with the density of the residuals at 0 as curvature.
        index = basis.shape[1] + int(_MIDDLE * (data.rows - basis.shape[1]))
        near = np.sort(np.abs(residuals))[min(index, data.rows - 1)] + 1e-12 * value
        return _Fit(float(bound), y - residuals, dual, weights * 2 * _MIDDLE / near)

    def _basis(self, design: Floats, rows: Flags) -> tuple[Floats, float]:
        """A basis of the columns' span on these rows, and the relative error in it.

        A set can be all but dependent though its subsets are not. The direction that is dropped
        then still counts for their fits, in proportion to their coefficients.
        """
        weighted = design[rows] * self._roots[rows, None]
        _, values, right = np.linalg.svd(weighted, full_matrices=False)
        real = values > _DEPENDENT
        span_error = _SVD_ERROR / values[real].min(initial=1.0)
        if not real.all():
            smallest = max(self._quadratic.least_singular_value, ALIASING / 2)
            span_error += (values[~real].max() + _SVD_ERROR) / smallest
        return design @ (right[real].T / values[real]), span_error
