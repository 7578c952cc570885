"""Greedy moves between models. Each takes the least violation of the rules, then the least loss."""

import heapq
import time
from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from bestsubset.criteria.definitions import Numbers
from bestsubset.heuristics.updating_fit import Fitter, UpdatingFit
from bestsubset.linalg.observations import Floats, Ints
from bestsubset.losses.squared import QUADRATIC
from bestsubset.rules.feasibility import Undecided, permitted_model
from bestsubset.rules.linear_rules import Violations
from bestsubset.search.interface import Search
from bestsubset.search.problem import TIE, Support

# A scan for swaps tries the terms that are cheapest to drop: this many, within this many cells.
_LEAVING = 32
_LEAVING_WITH_BLOCKS = 8
_SWAP_CELLS = 1 << 21
_UNDEFINED = 1e300  # the merit of a model that has no score: last, but not barred
_LEAST_FOR_RULES = 1.0  # seconds, even when the time is up

Standing = tuple[float, float]  # the violation of the rules, then the loss: lower is better


class LocalSearch:
    """Notes the permitted models that it meets; `submit` offers the best of them."""

    def __init__(self, search: Search) -> None:
        self.search = search
        self.fitter = fitter = Fitter(search.problem)
        self.violations = Violations(search.problem.rules)
        self.has_rules = len(search.problem.rules) > 0
        self._sizes = frozenset(search.goal.sizes)
        self._noted: dict[int, dict[Support, float]] = defaultdict(dict)
        self._local_optima: set[Support] = set()
        most = _LEAVING_WITH_BLOCKS if fitter.blocks else _LEAVING
        self._leaving = max(2, min(most, _SWAP_CELLS // max(fitter.standard.width, 1)))
        self._seconds_for_rules = max(_LEAST_FOR_RULES, search.deadline.seconds_left / 2)

    def permitted_model(self, size: int) -> Support | None:
        """A model of this size that meets the rules; None if none is found in time."""
        began = time.monotonic()
        try:
            return permitted_model(self.search.problem.rules, size, self._seconds_for_rules)
        except Undecided:
            return None
        finally:
            self._seconds_for_rules -= time.monotonic() - began

    def standing(self, fit: UpdatingFit) -> Standing:
        return self.violations.of(fit.terms), self._merit(fit)

    def grown(self, fit: UpdatingFit, barred: Collection[int] = ()) -> UpdatingFit:
        """The fit with one more term, which is among `barred` only if nothing else is left."""
        gains, size = fit.gains(), len(fit.support) + 1
        losses = self._charged(fit.loss - gains.loss, fit.rank + gains.rank, size)
        losses[list(barred)] = 2 * _UNDEFINED
        losses[fit.terms] = np.inf
        violations = self.violations.after_adding(fit.terms) if self.has_rules else None
        return fit.plus(lowest(losses, violations))

    def shrunk(self, fit: UpdatingFit) -> UpdatingFit:
        violations = self.violations.after_dropping(fit.terms) if self.has_rules else None
        costs, size = fit.costs(), len(fit.support) - 1
        losses = self._charged(fit.loss + costs.loss, fit.rank - costs.rank, size)
        # Reversed, so that a tie keeps the earlier columns.
        index = lowest(losses[::-1], None if violations is None else violations[::-1])
        return fit.minus(fit.support[-1 - index])

    def swaps(self, fit: UpdatingFit, pinned: Collection[int] = ()) -> "Swaps":
        """The exchanges worth a look, none of which drops a `pinned` term."""
        leaving = fit.terms
        if pinned or self.has_rules:
            fixed = {*pinned, *self.search.problem.rules.forced.tolist()}
            leaving = np.array([term for term in fit.support if term not in fixed], np.intp)
        if len(leaving) > self._leaving:
            indices = np.searchsorted(fit.terms, leaving)
            violations = self.violations.after_dropping(fit.terms)[indices]
            leaving = leaving[np.lexsort((fit.costs().loss[indices], violations))[: self._leaving]]
        if not len(leaving) or len(fit.support) == self.search.problem.terms:
            return Swaps(fit, leaving, np.full((1, 1), np.inf), None)
        after = self.violations.after_swapping(fit.terms, leaving) if self.has_rules else None
        losses = fit.swaps(leaving)
        if self.search.goal.within_size_criterion is not None:
            losses = self._charged(losses, self._ranks_after(fit, leaving), len(fit.support))
            losses[:, fit.terms] = np.inf
        return Swaps(fit, leaving, losses, after)

    def descend(
        self, fit: UpdatingFit, moves: int = 100, pinned: Collection[int] = ()
    ) -> UpdatingFit:
        """Swap terms while that helps."""
        goal, size = self.search.goal, len(fit.support)
        self.note(fit)
        for _ in range(moves):
            if fit.support in self._local_optima or self.search.deadline.stop:
                break
            violation, loss = self.standing(fit)
            cutoff = violation, -1.0 if loss <= self.fitter.exact else loss * (1 - TIE)
            swaps = self.swaps(fit, pinned)
            if not goal.may_skip_dominated and size in self._sizes:  # runners-up are wanted
                for support, merit in swaps.permitted(goal.nbest):
                    self._noted[size].setdefault(support, merit)
            moved = swaps.best(cutoff)
            if moved is None or self.standing(moved) >= cutoff:
                if not pinned:
                    self._local_optima.add(fit.support)
                break
            fit = moved
            self.note(fit)
        return fit

    def score(self, fit: UpdatingFit) -> float:
        """The fit's score by the goal's criterion."""
        return float(self._scores(fit.loss, fit.rank, len(fit.support)))

    def descend_by_criterion(self, fit: UpdatingFit) -> None:
        """Add, drop and swap terms while that improves a permitted model's score."""
        while not self.search.deadline.stop:
            size, gains, costs = len(fit.support), fit.gains(), fit.costs()
            scores = self._scores(fit.loss - gains.loss, fit.rank + gains.rank, size + 1)
            barred = (self.violations.after_adding(fit.terms) > 0) | (size + 1 not in self._sizes)
            scores[barred] = np.inf
            dropped = self._scores(fit.loss + costs.loss, fit.rank - costs.rank, size - 1)
            barred = (self.violations.after_dropping(fit.terms) > 0) | (size - 1 not in self._sizes)
            scores[fit.terms] = np.where(barred, np.inf, dropped)
            cutoff = self.score(fit) * (1 - TIE)
            if scores.min(initial=np.inf) < cutoff:
                term = int(scores.argmin())
                moved = fit.minus(term) if term in fit.support else fit.plus(term)
            else:
                moved = self._swapped_by_criterion(fit)
            if self.score(moved) >= cutoff:
                break
            fit = moved
            self.note(fit)
        # With blocks, the best score of a size need not have its least loss.
        self.search.incumbents.offer(fit.support)

    def _swapped_by_criterion(self, fit: UpdatingFit) -> UpdatingFit:
        swaps = self.swaps(fit)
        if not np.isfinite(swaps.losses).any():
            return fit
        ranks = self._ranks_after(fit, swaps.leaving)
        scores = self._scores(np.maximum(swaps.losses, 0.0), ranks, len(fit.support))
        moved = swaps._replace(losses=scores).best((0.0, np.inf))
        return fit if moved is None else moved

    def note(self, fit: UpdatingFit) -> None:
        if len(fit.support) in self._sizes and not self.violations.of(fit.terms):
            self._noted[len(fit.support)][fit.support] = self._merit(fit)

    def submit(self) -> None:
        """Offer those of the models noted that can enter the rankings."""
        search = self.search
        has_choice = search.goal.criterion and search.incumbents.by_criterion.top()
        quadratic = QUADRATIC.holds(search.incumbents.problem.objective)
        # Under another objective, least squares ranks the models only roughly.
        count = search.goal.nbest + (0 if quadratic else 2)
        for size, noted in self._noted.items():
            ranking = search.incumbents.by_size[size]
            for support in heapq.nsmallest(count, noted, key=noted.__getitem__):
                if search.deadline.stop and ranking.top() and not (quadratic and count == 1):
                    break
                if not quadratic and search.deadline.is_overdue and has_choice:
                    break  # each of its fits reads all the rows
                if noted[support] * search.problem.data.total < ranking.cutoff or not quadratic:
                    search.incumbents.offer(support)
        self._noted.clear()

    def _ranks_after(self, fit: UpdatingFit, leaving: Ints) -> Ints:
        widths = self.search.problem.widths
        return fit.rank - widths[leaving, None] + widths

    def _merit(self, fit: UpdatingFit) -> float:
        return float(self._charged(fit.loss, fit.rank, len(fit.support)))

    def _charged(self, losses: Numbers, ranks: Numbers, size: int) -> Numbers:
        """The losses, raised by the charge for coefficients if the goal makes one."""
        if self.search.goal.within_size_criterion is None:
            return losses
        scores = self._scores(np.maximum(losses, 0.0), ranks, size)
        return np.minimum(scores / (self.search.problem.data.total or 1.0), _UNDEFINED)

    def _scores(self, losses: Numbers, ranks: Numbers, size: int) -> Numbers:
        criterion = self.search.goal.scoring
        assert criterion is not None
        size = min(max(size, 0), self.search.problem.terms)
        return criterion.score(losses * self.search.problem.standard.y_length**2, ranks, size)


class Swaps(NamedTuple):
    """The loss and the violation after each exchange of a `leaving` term for any other."""

    fit: UpdatingFit
    leaving: Ints
    losses: Floats
    violations: Floats | None

    def best(self, cutoff: Standing = (np.inf, np.inf)) -> UpdatingFit | None:
        """The best exchange, if it promises a (violation, loss) under `cutoff`."""
        index = divmod(lowest(self.losses, self.violations), self.losses.shape[1])
        violation = 0.0 if self.violations is None else self.violations[index]
        if self.losses[index] == np.inf or (violation, max(self.losses[index], 0.0)) >= cutoff:
            return None
        return self.fit.minus(int(self.leaving[index[0]])).plus(index[1])

    def permitted(self, count: int) -> list[tuple[Support, float]]:
        """The best exchanges that meet the rules, and their losses."""
        losses = self.losses
        if self.violations is not None:
            losses = np.where(self.violations > 0, np.inf, losses)
        best = np.argpartition(losses, min(count, losses.size) - 1, axis=None)[:count]
        found = []
        for row, entering in zip(*np.unravel_index(best, losses.shape), strict=True):
            if losses[row, entering] < np.inf:
                terms = {*self.fit.support, int(entering)} - {self.leaving[row]}
                found.append((tuple(sorted(terms)), float(losses[row, entering])))
        return found


def lowest(losses: Floats, violations: Floats | None) -> int:
    """The flat index of the least loss, among the finite ones with the least violation."""
    if violations is not None:
        violations = np.where(losses < np.inf, violations, np.inf)
        losses = np.where(violations == violations.min(), losses, np.inf)
    return int(losses.argmin())
