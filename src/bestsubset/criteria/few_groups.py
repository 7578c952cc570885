"""Terms that are constant within groups, and that only fit a few groups' effects by chance.

With G groups, such a term lowers a random intercept's −2 ln(likelihood) by about
G ln(1 + t²/df), which is far above a χ² if G is small. Its F test among the groups' effects is not.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy.special import chdtrc, fdtrc

from bestsubset.linalg.observations import Floats, Observations

if TYPE_CHECKING:
    from bestsubset.search.problem import Problem, Support

_ENOUGH_GROUPS = 50
_TEMPTING = 0.8  # of BIC's charge: a term that gains this much may be in the best model


class _Test(NamedTuple):
    excess: float  # its p-value, over the rate at which BIC admits an idle term of its width
    is_tempting: bool


def find_chance_terms(problem: Problem, data: Observations, pilot: Support) -> list[int]:
    """Return the terms that BIC might admit, but that their test among the groups does not.

    `data` has the plain rows, and `problem` holds the parameters of the `pilot` model.
    """
    if data.random is None or data.random.groups >= _ENOUGH_GROUPS:
        return []
    is_between = np.logical_and.reduceat(data.random.are_between(data.x), problem.starts[:-1])
    between = np.flatnonzero(is_between).tolist()
    model = [term for term in between if term in problem.rules.forced]
    if not (free := [term for term in between if term not in model]):
        return []
    effects, forced = _GroupEffects(problem, data, pilot, between), len(model)
    crowded_out: list[int] = []
    # Real terms can hide one another, so all enter while half the groups are left to test them.
    while free:
        free.remove(best := min(free, key=lambda term: effects.test(term, model).excess))
        has_room = effects.fit([*model, best])[1] <= data.random.groups // 2 + 1
        (model if has_room else crowded_out).append(best)
    tempting, dropped = set(crowded_out), crowded_out
    while tests := {term: effects.test(term, model) for term in model[forced:]}:
        weakest = max(tests, key=lambda term: tests[term].excess)
        if tests[weakest].excess < 1:
            break
        model.remove(weakest)
        dropped.append(weakest)
        if tests[weakest].is_tempting:
            tempting.add(weakest)
    last = {term: effects.test(term, model) for term in sorted(dropped)}
    return [t for t, own in last.items() if own.excess >= 1 and (own.is_tempting or t in tempting)]


class _GroupEffects:
    """Weighted least squares of the groups' unshrunken effects on the terms between groups."""

    def __init__(
        self, problem: Problem, data: Observations, pilot: Support, between: list[int]
    ) -> None:
        assert data.random is not None
        random, fit = data.random, problem.finite_plain_fit(pilot)
        weights, working = data.row_weights, data.y
        if problem.family:
            linearised = problem.linearised(fit)
            weights = linearised.weights
            working = linearised.predictor + linearised.scores / weights
        is_between = np.isin(problem.owners[fit.columns], between)
        residuals = working - fit.linear_predictor(data)
        residuals += data.x[:, fit.columns[is_between]] @ fit.coefficients[is_between]
        totals = random.totals(weights)
        roots = (random.variance + 1 / totals) ** -0.5
        firsts = np.unique(random.codes, return_index=True)[1]
        self._problem, self._charge = problem, math.log(data.cases)
        self._y = roots * random.totals(weights * residuals) / totals
        self._ones = roots[:, None] * np.ones(int(data.intercept))
        self._x: Floats = roots[:, None] * (data.x[firsts] - data.x[0] * data.intercept)

    def fit(self, terms: list[int]) -> tuple[float, int]:
        """Return the RSS and the rank."""
        design = np.hstack([self._ones, self._x[:, self._problem.columns(terms)]])
        design /= np.linalg.norm(design, axis=0).clip(1e-300)
        slopes, _, rank, _ = np.linalg.lstsq(design, self._y, rcond=1e-10)
        return max(float(np.square(self._y - design @ slopes).sum()), 1e-300), int(rank)

    def test(self, term: int, model: list[int]) -> _Test:
        """Test a term, given the model's others."""
        others, groups = [other for other in model if other != term], len(self._y)
        (before, fewer), (after, rank) = self.fit(others), self.fit([*others, term])
        width, freedom = rank - fewer, groups - rank
        if not (width and freedom):
            return _Test(math.inf, bool(width))
        p = fdtrc(width, freedom, max(before / after - 1, 0.0) * freedom / width)
        level = max(chdtrc(width, width * self._charge), 1e-300)
        gain = groups * math.log(before / after)
        return _Test(float(p / level), gain > _TEMPTING * width * self._charge)
