"""Terms that seem to matter only because they make up for what another term's filled values miss.

Filling is never exact. A column that is correlated with a filled one is credited with the error,
and with enough rows any criterion admits it. In the rows where that one is known, it gains nothing.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
from scipy import linalg

from bestsubset.criteria.definitions import Criterion
from bestsubset.criteria.scale import forward_pilot
from bestsubset.linalg.observations import Flags, Floats, Ints

if TYPE_CHECKING:
    from bestsubset.search.problem import Problem, Support

_TEMPTING = 0.8  # of a criterion's charge: a term that gains this much may be in the best model
_CORRELATED = 0.1  # partial correlation
_LEAST_KNOWN = 0.4  # of a term's information; with less, the known rows cannot overrule the rest
_SPANNED = 1e-8  # of a column's squares
_CELLS_PER_BLOCK = 1 << 22


def find_stand_ins(
    whole: Problem, filled_rows: Callable[[int], Flags], criterion: Criterion
) -> dict[int, Support]:
    """Return each term that stands in for filled values, with the terms that have them.

    Such a term would enter, or nearly, beside stronger terms with gaps that it is correlated with.
    But where those are known, its coefficient is too small to pay the criterion's charge.
    """
    support, found = whole.derived(forward_pilot), dict[int, "Support"]()
    is_free = whole.highest_ranks == 1
    is_free[whole.rules.forced] = False
    while True:
        problem = whole.branch_of(support)
        gaps = {term: rows for term in support if (rows := filled_rows(term)).any()}
        rank, size = problem.least_squares(support).rank, min(len(support), whole.terms - 1)
        with_term, without = (criterion.value(1.0, rank + more, size + more) for more in (1, 0))
        is_exact = problem.plain_fit(support).objective <= problem.exact_deviance
        if not gaps or is_exact or not np.isfinite(with_term):
            return found
        charge = max(float(with_term - without), 0.0)
        model = _WeightedModel(problem, support, criterion.divisor)
        for column in model.tempting(np.flatnonzero(is_free[problem.owners]), _TEMPTING * charge):
            if partners := model.stood_in_for(column, gaps, charge):
                term = int(problem.owners[column])
                found[term], is_free[term] = partners, False
        if found.keys().isdisjoint(support):
            return found
        # Another term may stand in once these are gone.
        support = tuple(term for term in support if term not in found)


class _WeightedModel:
    """A fitted model as least squares with errors of variance 1, to which a column can be added."""

    def __init__(self, problem: Problem, support: Support, divisor: float) -> None:
        self._data = data = problem.data
        self._owners = problem.owners
        fit, plain = problem.plain_fit(support), problem.least_squares(support)
        linearised = problem.linearised(fit)
        self._weights, self._roots = linearised.weights, np.sqrt(linearised.weights)
        is_fitted = plain.kept & data.structure.has_slope(plain.columns)
        self._columns, variance = plain.columns[is_fitted], divisor
        if not problem.family:
            variance *= plain.rss / max(data.cases - plain.rank, 1)
        self._design = self._centred(self._columns)
        self._residuals = linearised.residuals / variance**0.5
        self._slopes = fit.coefficients[is_fitted] / variance**0.5
        self._basis, factor = linalg.qr(self._design, mode="economic")
        self._inverse = np.linalg.pinv(factor)

    def _centred(self, columns: Ints) -> Floats:
        data = self._data
        x = data.structure.demeaned(self._weights, data.x[:, columns])
        if data.intercept:
            x = x - self._weights @ x / self._weights.sum()
        return self._roots[:, None] * x

    def tempting(self, columns: Ints, least_gain: float) -> list[int]:
        """Return those of these columns that are in the model, or would gain this much in it."""
        is_inside = np.isin(columns, self._columns)
        found, outside = columns[is_inside].tolist(), columns[~is_inside]
        for block in np.array_split(
            outside, len(outside) * self._data.rows // _CELLS_PER_BLOCK + 1
        ):
            x = self._centred(block)
            squares = np.square(x).sum(axis=0)
            left = squares - np.square(self._basis.T @ x).sum(axis=0)
            gains = np.square(self._residuals @ x)
            found += block[(left > _SPANNED * squares) & (gains > least_gain * left)].tolist()
        return found

    def stood_in_for(self, column: int, gaps: dict[int, Flags], charge: float) -> Support:
        """Return the terms whose gaps explain this column's gain; none if the gain is its own."""
        own, slopes, covariance, residuals = self._with(column)
        errors = np.sqrt(covariance.diagonal()).clip(1e-300)
        place = int(np.append(self._columns, column).tolist().index(column))
        t, correlations = (
            np.abs(slopes) / errors,
            np.abs(covariance[place]) / errors / errors[place],
        )
        is_known, partners = np.ones(len(own), bool), []
        for other in np.argsort(-correlations * t).tolist():
            if t[other] <= t[place] or correlations[other] < _CORRELATED:
                continue
            term = int(self._owners[self._columns[other]])
            if term in gaps and np.square(own) @ (is_known & ~gaps[term]) >= _LEAST_KNOWN:
                is_known &= ~gaps[term]
                partners.append(term)
        if not partners:
            return ()
        # Gaps that depend on the response also move the intercept and these terms' own slopes.
        refitted = self._design[:, np.isin(self._owners[self._columns], partners)]
        design = np.column_stack([own, self._roots, refitted])[is_known]
        lengths = np.linalg.norm(design, axis=0).clip(1e-300)
        change = np.linalg.lstsq(design / lengths, residuals[is_known])[0][0] / lengths[0]
        is_confirmed = t[place] + np.sign(slopes[place]) * change > charge**0.5
        return () if is_confirmed else tuple(sorted(set(partners)))

    def _with(self, column: int) -> tuple[Floats, Floats, Floats, Floats]:
        """Fit the model with this column, which comes last if it is new.

        Return what the others leave of it, at a length of 1; the slopes; their covariance; and the
        residuals.
        """
        inverse, slopes, residuals = self._inverse, self._slopes, self._residuals
        if (places := np.flatnonzero(self._columns == column)).size:
            own = self._basis @ inverse[places[0]]
            return own / (np.linalg.norm(own) or 1.0), slopes, inverse @ inverse.T, residuals
        x = self._centred(np.array([column]))[:, 0]
        shares = self._basis.T @ x
        own = x - self._basis @ shares
        length = np.linalg.norm(own)
        own /= length
        added, t = np.append(-inverse @ shares, 1.0) / length, float(own @ residuals)
        covariance = np.pad(inverse @ inverse.T, (0, 1)) + np.outer(added, added)
        return own, np.append(slopes, 0.0) + t * added, covariance, residuals - t * own
