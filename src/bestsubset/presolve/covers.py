"""Cover cuts: if a set of terms fits worse than the ceiling, a model needs a term outside it.

They need no big-M, and only QR arithmetic, so they hold on any design.
"""

from collections.abc import Callable

import numpy as np

from bestsubset.linalg.observations import Flags, Floats
from bestsubset.presolve.dual_sets import dual_sets
from bestsubset.presolve.fixing import RULE_SLACK
from bestsubset.presolve.subproblem import Subproblem, absorb
from bestsubset.search.deadline import Deadline
from bestsubset.search.goal import Incumbents

MUCH_LOWER = 0.9  # a ceiling that has fallen to this share is worth a new presolve
_WALKERS = 16
_WORKING_CELLS = 1 << 20
_PATIENCE = 12  # steps without a new cut


class Covers:
    """Each row of `rows` marks terms of which a model under the ceiling needs at least one.

    A model that is too good to cut in this way is offered to the incumbents and then cut off
    alone, by the row of all the terms that it lacks.
    """

    def __init__(
        self,
        subproblem: Subproblem,
        incumbents: Incumbents,
        ceiling: Callable[[], float],
        seed: int = 0,
    ) -> None:
        self.subproblem, self.incumbents, self.ceiling = subproblem, incumbents, ceiling
        self.rows = np.empty((0, len(subproblem.terms)), bool)
        if subproblem.problem.family:
            self.rows = ~dual_sets(subproblem.problem).above(ceiling(), subproblem.places)
        self._rules = subproblem.rules.tocoo()
        self._rng = np.random.default_rng(seed)

    def known(self) -> Flags:
        """The incumbents of this size that presolve has left in, one to a row."""
        subproblem = self.subproblem
        entries = self.incumbents.by_size[len(subproblem.chosen) + subproblem.places].top()
        models = np.array([np.isin(subproblem.terms, entry.support) for entry in entries], bool)
        models = models.reshape(len(entries), len(subproblem.terms))
        return models[models.sum(axis=1) == subproblem.places]

    def cut(self, models: Flags, deadline: Deadline) -> None:
        """Cut off each of these models, one to a row, and as many others as can be."""
        if not len(models):
            return
        subproblem = self.subproblem
        ceiling = max(self.ceiling(), 0.0)
        if subproblem.problem.family:
            grown, poor = dual_sets(subproblem.problem).grow(
                subproblem.problem, models, ceiling, deadline
            )
        else:
            grown, poor = _grow(subproblem, models, subproblem.to_standard(ceiling), deadline)
        for model in models[~poor]:
            self.incumbents.offer(subproblem.support(model))
        self.rows = np.vstack([self.rows, np.unique(~grown, axis=0)])

    def harvest(self, most: int, deadline: Deadline) -> bool:
        """Walk by swaps in search of models that no row cuts off yet, and cut them off.

        Returns whether the walk ran out of such models before it had added `most` rows. That
        proves nothing: the solver has to show that none is left.
        """
        subproblem = self.subproblem
        most += len(self.rows)
        cells = max(subproblem.quadratic.matrix.size, subproblem.places * self._rules.nnz, 1)
        start = [*self.known(), np.arange(len(subproblem.terms)) < subproblem.places][0]
        walkers = np.tile(start, (max(1, min(_WALKERS, _WORKING_CELLS // cells)), 1))
        idle, first_ceiling = 0, self.ceiling()
        self._weights = np.ones(0, np.float32)
        while idle < _PATIENCE + min(len(self.rows) // 8, 300):
            outdated = self.ceiling() < MUCH_LOWER * first_ceiling
            if len(self.rows) >= most or deadline.stop or outdated:
                return False
            open_ = self._step(walkers)
            if open_.any():
                self.cut(np.unique(walkers[open_], axis=0), deadline)
            idle = 0 if open_.any() else idle + 1
        return True

    def _step(self, walkers: Flags) -> Flags:
        """Make the swap that breaks the fewest rows and rules. Returns who now breaks none."""
        count, terms = walkers.shape
        places = self.subproblem.places
        members = np.nonzero(walkers)[1].reshape(count, places)
        rows = self.rows.T.astype(np.float32)
        hits = walkers.astype(np.float32) @ rows
        # A row that walkers keep missing weighs more, which drives them out of dead ends.
        new = np.ones(len(self.rows) - len(self._weights), np.float32)
        self._weights = np.append(self._weights, new)
        self._weights += (hits == 0).any(axis=0)
        missed = (hits[:, None, :] == rows[members]).reshape(count * places, len(self.rows))
        broken = (missed @ ((1 - rows) * self._weights).T).reshape(count, places, terms)
        if len(self.subproblem.lower):
            broken += self._broken_rules(walkers, members) * self._weights.max(initial=1.0)
        noisy = (broken + 0.1) * (1 + self._rng.random(broken.shape, np.float32))
        noisy[np.broadcast_to(walkers[:, None, :], noisy.shape)] = np.inf
        place, term = np.divmod(noisy.reshape(count, -1).argmin(axis=1), terms)
        each = np.arange(count)
        walkers[each, members[each, place]] = False
        walkers[each, term] = True
        return broken[each, place, term] == 0

    def _broken_rules(self, walkers: Flags, members: np.ndarray) -> Floats:
        """(walkers, term dropped, term added)"""
        subproblem, rules = self.subproblem, self._rules
        lower, upper = subproblem.lower - RULE_SLACK, subproblem.upper + RULE_SLACK
        without = np.repeat(walkers, members.shape[1], axis=0).astype(float)
        without[np.arange(members.size), members.ravel()] = 0.0
        activity = (subproblem.rules @ without.T).T
        before = (activity < lower) | (activity > upper)
        moved = activity[:, rules.row] + rules.data
        after = (moved < lower[rules.row]) | (moved > upper[rules.row])
        broken = np.tile(before.sum(axis=1, dtype=float), (walkers.shape[1], 1))
        np.add.at(broken, rules.col, (after.astype(float) - before[:, rules.row]).T)
        return broken.T.reshape(*members.shape, -1)


def _grow(
    subproblem: Subproblem, models: Flags, limit: float, deadline: Deadline
) -> tuple[Flags, Flags]:
    """Add the least useful terms to each model while its value stays above `limit`.

    Returns the grown sets, and which models were above the limit to begin with.
    """
    quadratic, widths = subproblem.quadratic, subproblem.widths
    firsts = np.cumsum(widths) - widths
    whole = np.column_stack([quadratic.matrix, quadratic.y])
    left = np.repeat(whole[None], len(models), axis=0)

    def add(terms: np.ndarray) -> None:
        for offset in range(widths[terms].max()):
            present = offset < widths[terms]
            columns = left[np.arange(len(left)), :, (firsts[terms] + offset) * present]
            absorb(left, columns * present[:, None], quadratic.ridge)

    for terms in np.nonzero(models)[1].reshape(len(models), subproblem.places).T:
        add(terms)
    poor = np.square(left[:, :, -1]).sum(axis=1) > limit
    grown, growing, left = models.copy(), np.flatnonzero(poor), left[poor]
    while len(growing) and not deadline.stop:
        squares = np.einsum("bij,bij->bj", left, left)[:, :-1] + quadratic.ridge
        gains = (left[:, None, :, -1] @ left)[:, 0, :-1] ** 2 / np.maximum(squares, 1e-24)
        totals = np.column_stack([np.zeros(len(gains)), np.cumsum(gains, axis=1)])
        gains = np.where(grown[growing], np.inf, totals[:, firsts + widths] - totals[:, firsts])
        terms = gains.argmin(axis=1)
        add(terms)
        still = (np.square(left[:, :, -1]).sum(axis=1) > limit) & ~grown[growing, terms]
        if not still.all():
            growing, terms, left = growing[still], terms[still], left[still]
        grown[growing, terms] = True
    return grown, poor
