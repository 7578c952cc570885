"""Stepwise procedures: one term in or out at a time, scored by updates where they can be."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal, NamedTuple

import numpy as np
from scipy.special import betaln, chdtrc, fdtrc, gammaln

from bestsubset.baselines.refitted import Profiled, Refitted
from bestsubset.criteria.definitions import Criterion
from bestsubset.criteria.scale import Scale
from bestsubset.heuristics.updating_fit import Fitter, UpdatingFit
from bestsubset.linalg.observations import Floats, Ints
from bestsubset.rules.linear_rules import Violations
from bestsubset.search.problem import TIE, Problem, Support
from bestsubset.verifier.significance import Test, joint_test

Action = Literal["start", "add", "drop"]
Current = UpdatingFit | Refitted
RobustTests = Callable[[Support, Sequence[int]], list[Test]]  # of some of a model's terms
OwnDeviance = Callable[[Support], float]  # of a model with parameters of its own
_PLAIN = Scale()


class Levels(NamedTuple):
    """A term enters at a p-value under `enter`, and leaves at one over `remove`."""

    enter: float
    remove: float


Judge = Criterion | Levels | None  # None ranks moves by the RSS, and never calls one worthwhile


class Visit(NamedTuple):
    action: Action
    term: int | None
    support: Support  # after the step
    rss: float  # here and below, a family's deviance stands in for it
    rank: int
    test: Test | None  # of the term
    permitted: bool


class Move(NamedTuple):
    fit: Current
    step: Visit


class Walk:
    """A current model and the steps that led to it. No step makes it break more of the rules."""

    def __init__(
        self,
        problem: Problem,
        judge: Judge,
        full: bool,
        scale: Scale = _PLAIN,
        robust: RobustTests | None = None,
        own: OwnDeviance | None = None,
    ) -> None:
        """Starts from all terms if `full`, and otherwise from the forced ones."""
        self.problem, self.judge, self._robust = problem, judge, robust
        self._violations = Violations(problem.rules)
        self._is_free = ~np.isin(np.arange(problem.terms), problem.rules.forced)
        self._scale, self.unit = scale, 1.0 if problem.family or own else problem.data.total
        self._test = partial(joint_test, problem, scale)
        terms = range(problem.terms) if full else problem.rules.forced
        self.fit: Current
        if own is not None:
            self.fit = Profiled(problem, terms, own)
        else:
            self.fit = Refitted(problem, terms) if problem.family else Fitter(problem).fit(terms)
        self.steps = [self._step("start", None, self.fit, None)]
        self._visited = {self.fit.support}

    @property
    def size(self) -> int:
        return len(self.fit.support)

    def take(self, move: Move) -> None:
        self.fit = move.fit
        self.steps.append(move.step)
        self._visited.add(move.fit.support)

    def take_while(self, propose: Callable[[], Move | None]) -> None:
        while (move := propose()) is not None:
            self.take(move)

    def addition(self) -> Move | None:
        """The best term to add, whether or not it is worthwhile."""
        fit = self.fit
        terms = fit.outside.nonzero()[0]
        terms = self._allowed(terms, self._violations.after_adding(fit.terms)[terms])
        if not len(terms):
            return None
        gains = fit.gains()
        rss, rank = self._rss(fit.loss - gains.loss[terms]), fit.rank + gains.rank[terms]
        order = self._order(rss, rank, self.size + 1)
        if self._robust and isinstance(self.judge, Levels):
            larger = ((tuple(sorted((*fit.support, term))), [term]) for term in terms.tolist())
            order = _p_values([self._robust(*each)[0] for each in larger])
        return self.moving(int(terms[_leaders(order, rss)[0]]))

    def removal(self) -> Move | None:
        """The best term to drop; of equals, the last."""
        fit = self.fit
        free = self._is_free[fit.terms].nonzero()[0]
        indices = self._allowed(free, self._violations.after_dropping(fit.terms)[free])
        if not len(indices):
            return None
        costs = fit.costs()
        rss, rank = self._rss(fit.loss + costs.loss[indices]), fit.rank - costs.rank[indices]
        order = self._order(rss, rank, self.size - 1)
        if self._robust and isinstance(self.judge, Levels):
            order = -_p_values(self.tests())[indices]
        return self.moving(fit.support[indices[_leaders(order, rss)[-1]]])

    def tests(self) -> list[Test]:
        """Test each term of the current model, given the others."""
        fit = self.fit
        if self._robust:
            return self._robust(tuple(sorted(fit.support)), fit.support)
        rss, costs = fit.loss * self.unit, fit.costs()
        return [
            self._test((rss + loss * self.unit, fit.rank - rank), (rss, fit.rank))
            for loss, rank in zip(costs.loss, costs.rank, strict=True)
        ]

    def moving(self, term: int) -> Move:
        """Drops the term if it is in the model, and adds it if not."""
        leaves = term in self.fit.support
        fit = self.fit.minus(term) if leaves else self.fit.plus(term)
        small, big = (fit, self.fit) if leaves else (self.fit, fit)
        if self._robust:
            (test,) = self._robust(tuple(sorted(big.support)), [term])
        else:
            test = self._test(*((each.loss * self.unit, each.rank) for each in (small, big)))
        return Move(fit, self._step("drop" if leaves else "add", term, fit, test))

    def is_worthwhile(self, move: Move) -> bool:
        """Whether the judge accepts the move. No model is visited twice, so no walk can loop."""
        step, judge = move.step, self.judge
        if judge is None or step.support in self._visited:
            return False
        if isinstance(judge, Levels):
            assert step.test is not None
            if step.action == "add":
                return step.test.p < judge.enter
            return not step.test.p <= judge.remove  # so a term that has no test leaves
        if step.action == "drop" and math.isinf(self.score(self.steps[-1])):
            return True  # the model has more coefficients than the criterion allows
        # A tie goes to the smaller model.
        margin = 1 - TIE if step.action == "add" else 1 + TIE
        return self.score(step) < self.score(self.steps[-1]) * margin

    def score(self, step: Visit, judge: Judge = None) -> float:
        """Score a step by the walk's own judge, unless another is given. Lower is better."""
        if isinstance(judge := judge or self.judge, Criterion):
            return float(judge.score(step.rss, step.rank, len(step.support)))
        return max(step.rss, self.problem.exact_objective)

    def best_by_size(self) -> dict[int, Visit]:
        """The best permitted model visited at each size, smallest size first."""
        permitted = (step for step in self.steps if step.permitted)
        ranked = sorted(permitted, key=lambda step: (len(step.support), -self.score(step)))
        return {len(step.support): step for step in ranked}

    def _order(self, rss: Floats, rank: Ints, size: int) -> Floats:
        """The judge's figure for each move to a model of this size. Lower is better."""
        fit, rows = self.fit, self.problem.data.cases
        if self.judge is None:
            return rss
        if isinstance(self.judge, Levels):
            if self.problem.family:
                chi2 = self._scale.chi_squared(np.abs(rss - fit.loss))
                return (size - self.size) * log_chi2_p(chi2, np.abs(rank - fit.rank))
            if size > self.size:
                return log_p(rss / self._rss(fit.loss), rank - fit.rank, rows - rank)
            return -log_p(self._rss(fit.loss) / rss, fit.rank - rank, np.asarray(rows - fit.rank))
        scores = self.judge.score(rss, rank, size)
        if np.isfinite(scores).any():
            return scores
        # Too many coefficients for the criterion. Generalised cross-validation still weighs them.
        with np.errstate(divide="ignore"):
            return rss / np.maximum(rows - rank, 0) ** 2

    def _allowed(self, choices: Ints, violations: Floats) -> Ints:
        """Moves to permitted models or, from a model that is not one, the nearest to that."""
        least = 0.0 if self.steps[-1].permitted else violations.min(initial=np.inf)
        return choices[violations <= least]

    def _rss(self, loss: Floats | float) -> Floats:
        return np.maximum(loss * self.unit, self.problem.exact_objective)

    def _step(self, action: Action, term: int | None, fit: Current, test: Test | None) -> Visit:
        rss, permitted = fit.loss * self.unit, not self._violations.of(fit.terms)
        return Visit(action, term, fit.support, rss, fit.rank, test, permitted)


def log_p(ratio: Floats, df: Ints, df_residual: Ints) -> Floats:
    """The logarithm of the F test's p-value, which does not underflow; 0 where there is no test.

    p is the incomplete beta function I(ratio; a, b), for the ratio of the two RSS. In the far
    tail, the first convergent of its continued fraction is enough.
    """
    a, b, ratio = df_residual / 2, df / 2, np.minimum(ratio, 1.0)
    with np.errstate(all="ignore"):
        near = np.log(fdtrc(df, df_residual, (1 / ratio - 1) * a / b))
        far = a * np.log(ratio) + b * np.log1p(-ratio) - np.log(a) - betaln(a, b)
        far -= np.log1p(-(a + b) * ratio / (a + 1))
    return np.where((a > 0) & (b > 0), np.where(near > -600, near, far), 0.0)


def log_chi2_p(chi2: Floats, df: Ints) -> Floats:
    """As `log_p`, for the χ² distribution: the incomplete gamma function's first convergent."""
    a, x = df / 2, chi2 / 2
    with np.errstate(all="ignore"):
        near, far = np.log(chdtrc(df, chi2)), a * np.log(x) - x - gammaln(a) - np.log(x + 1 - a)
    return np.where(a > 0, np.where(near > -600, near, far), 0.0)


def _p_values(tests: Sequence[Test]) -> Floats:
    return np.nan_to_num([test.p for test in tests], nan=1.0)


def _leaders(order: Floats, rss: Floats) -> Ints:
    """The places that tie for the lowest `order`, and among those for the lowest RSS."""
    lowest = float(order.min())
    tied = order <= (lowest + TIE * abs(lowest) if math.isfinite(lowest) else lowest)
    return np.flatnonzero(tied & (rss <= rss[tied].min() * (1 + TIE)))


def settle(walk: Walk, direction: str, lowest: int, highest: int) -> Visit:
    """Take worthwhile steps within these sizes, after any that the rules or the sizes demand."""

    def demanded() -> Move | None:
        unmet = not walk.steps[-1].permitted
        if direction == "backward":
            return walk.removal() if walk.size > highest or (unmet and walk.size > lowest) else None
        return walk.addition() if walk.size < lowest or (unmet and walk.size < highest) else None

    def worthwhile() -> Move | None:
        moves = [
            walk.removal() if direction != "forward" and walk.size > lowest else None,
            walk.addition() if direction != "backward" and walk.size < highest else None,
        ]
        good = [move for move in moves if move is not None and walk.is_worthwhile(move)]
        if isinstance(walk.judge, Levels):
            return next(iter(good), None)  # Efroymson's order: removals come first
        return min(good, key=lambda move: walk.score(move.step), default=None)

    walk.take_while(demanded)
    if walk.steps[-1].permitted:
        walk.take_while(worthwhile)
    return walk.steps[-1]


def run_on(walk: Walk, direction: str, lowest: int, highest: int) -> None:
    """Go on to the last size in this direction, worthwhile or not.

    Two-way selection also drops a term whenever that beats every model it has seen of that size.
    """
    if direction == "backward":
        walk.take_while(lambda: walk.removal() if walk.size > lowest else None)
        return

    def better_removal() -> Move | None:
        move = walk.removal()
        if move is None or not move.step.permitted:
            return None
        rival = walk.best_by_size().get(walk.size - 1)
        better = rival is not None and walk.score(move.step) < walk.score(rival) * (1 - TIE)
        return move if better else None

    while walk.size < highest and (move := walk.addition()) is not None:
        walk.take(move)
        if direction == "both":
            walk.take_while(better_removal)


def top_down(
    problem: Problem,
    level: float,
    scale: Scale = _PLAIN,
    robust: RobustTests | None = None,
    own: OwnDeviance | None = None,
) -> Walk:
    """Keep the terms that are significant among all; if none is, the best that is so alone."""
    alpha, forced = 1 - level, set(problem.rules.forced.tolist())
    walk = Walk(problem, Levels(alpha, alpha), True, scale, robust, own)
    # Terms that stand in for each other have no test, and would all be lost.
    while spare := set(walk.fit.terms[walk.fit.costs().rank == 0].tolist()) - forced:
        walk.take(walk.moving(max(spare)))
    for term, test in zip(walk.fit.support, walk.tests(), strict=True):
        if term not in forced and not test.p < alpha:
            move = walk.moving(term)
            walk.take(Move(move.fit, move.step._replace(test=test)))
    if walk.size == len(forced) and (alone := walk.addition()) is not None:
        assert alone.step.test is not None
        if alone.step.test.p < alpha:
            walk.take(alone)
    return walk
