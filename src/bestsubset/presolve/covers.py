"""Lifted cover cuts for a sum of squares. They need no big-M, and so hold on any design.

If a set T of terms fits worse than the cutoff, a model needs a term outside T. If T with any
one, two or three more columns is still worse, it needs several: those columns then count for a
half, a third or a quarter. Columns that would be enough together are given more, one after
another, as in the sequential lifting of knapsack covers (Balas 1975; Wolsey 1975).
"""

import numpy as np

from bestsubset.compiling import Compiled
from bestsubset.linalg.observations import Floats, Ints
from bestsubset.presolve.projection import grow
from bestsubset.presolve.subproblem import SUM_OF_SQUARES, Subproblem, undeclared_loss
from bestsubset.presolve.tilt import Tilt
from bestsubset.search.tuning import TUNING

WHOLE = 840  # weights are rounded up to these parts, so that no solver's tolerance matters
_PARTS = 12  # a half, a third and a quarter are whole numbers of these
_DEPENDENT = 1e-5  # of a column's square: with less left of it, a gain is not known well enough
_GAIN_ERROR, _VALUE_ERROR = 1e-4, 1e-9  # relative, at that degree of dependence
_PAIRS_COLUMNS = 2500
_BEST_TRIES = 5
# How many of a model's weakest terms stay outside T, and the share of the room that T grows by.
_MANY_TRIES = tuple((spare, share) for spare in (1, 2, 3, 4) for share in (0.0, 0.1, 0.3, 0.6))


def in_parts(weights: Floats) -> Ints:
    """Round weights up to whole parts of `WHOLE`. Twelfths stay exact."""
    return np.ceil(np.minimum(weights, 1.0) * WHOLE - 1e-9).astype(np.intp)


class Covers:
    """Makes cover cuts for a sum of squares.

    A cut is a weight for each open term. Those of a model under the cutoff add up to 1.
    """

    def __init__(
        self, subproblem: Subproblem, lifted: bool = True, tilt: Tilt | None = None
    ) -> None:
        if not SUM_OF_SQUARES.holds(subproblem.problem.objective):
            raise undeclared_loss(subproblem.problem, "cover cut")
        self.subproblem, self._tilt = subproblem, tilt
        self._vectors = tilt.vectors if tilt else subproblem.quadratic.vectors
        rows, columns = subproblem.quadratic.matrix.shape
        work = rows * columns**2
        pairs = columns <= _PAIRS_COLUMNS and work <= TUNING.affordable_cover_work
        self.is_dear = work > TUNING.affordable_cover_work
        # So many columns outside T are always taken to be enough.
        self._enough = (
            2 + pairs + (pairs and columns <= TUNING.triple_lifting_columns) if lifted else 1
        )
        self._tries = _MANY_TRIES if work <= TUNING.cheap_cover_work else ((self._enough - 1, 0.2),)
        if subproblem.quadratic.is_wide and columns > TUNING.few_cover_columns:
            self._tries = ((self._enough - 1, 0.0),)  # T would take in few of so many columns
        self._wins, self._turn = np.zeros(len(self._tries)), 0

    def cut(self, model: Ints, cutoff: float, frequency: Floats) -> Floats | None:
        """A cut for this model, which lists its strongest terms first; None if it fits too well.

        `frequency` says how often each term is in the models that are still to be cut, and the best
        cut gives those terms the least.
        """
        scaled_cutoff, found = self.subproblem.to_standard(cutoff), []
        if self._tilt:
            scaled_cutoff = self._tilt.cutoff(scaled_cutoff)
        # The ways that have done best, and two others in turn.
        self._turn += 2
        in_turn = (self._turn + np.arange(2)) * 5 % len(self._wins)
        ways = {*np.argsort(-self._wins)[:_BEST_TRIES], *in_turn} if self._enough > 1 else set()
        for way in sorted(ways):
            spare, share = self._tries[way]
            weights = self._cut(model, max(len(model) - spare, 0), scaled_cutoff, frequency, share)
            if weights is not None and weights[model].sum() < 1 - 1e-9:
                found.append((weights @ frequency, way, weights))
        if not found or len(self._tries) > 1:
            weights = self._cut(model, len(model), scaled_cutoff, frequency, 1.0)
            found += [] if weights is None else [(weights @ frequency, -1, weights)]
        if not found:
            return None
        _, way, weights = min(found, key=lambda each: each[0])
        self._wins = 0.95 * self._wins + (np.arange(len(self._wins)) == way)
        return weights

    def _cut(
        self, model: Ints, kept: int, scaled_cutoff: float, frequency: Floats, share: float
    ) -> Floats | None:
        subproblem, ridge = self.subproblem, self.subproblem.quadratic.ridge
        vectors, inside = self._vectors.copy(), np.zeros(len(frequency), bool)
        inside[model[:kept]] = True
        value = grow(vectors, subproblem.starts, inside, frequency, ridge, scaled_cutoff, share)
        if not value > scaled_cutoff:
            return None
        room = (value - scaled_cutoff) * (1 - _GAIN_ERROR) - _VALUE_ERROR * value
        if share == 1 or room <= 0:
            return (~inside).astype(float)
        columns = np.flatnonzero(~inside[subproblem.owners])
        owners, slopes = subproblem.owners[columns], (vectors @ vectors[-1])[columns]
        squares = np.einsum("ij,ij->i", vectors, vectors)[columns] + ridge + 1e-28
        gains = slopes**2 / squares
        # The model's own columns are lifted first, and so get the least.
        is_own = np.zeros(len(inside), bool)
        is_own[model] = True
        priority = np.where(is_own[owners], -1.0, gains / frequency[owners])
        order = np.argsort(priority, kind="stable")
        order = order[gains[order] < room]
        parts = np.full(len(columns), _PARTS)
        parts[order] = _PARTS // 2
        if self._enough > 2:
            gram = (some := vectors[columns[order]]) @ some.T
            np.fill_diagonal(gram, squares[order])
            parts[order] = lift(gram, slopes[order], room, self._enough)
        return np.minimum(np.bincount(owners, parts, len(inside)), _PARTS) / _PARTS


def _lift(gram: Floats, slopes: Floats, room: float, enough: int) -> Ints:
    """Parts for each column, such that any columns that gain `room` together have a whole.

    No column gains that much alone.
    """
    count = len(slopes)
    parts, squares, rest = np.empty(count, np.intp), np.empty(count), np.empty(count)
    for last in range(count):
        need, row, pivot = _PARTS // enough, gram[last], gram[last, last]
        left = room - slopes[last] ** 2 / pivot
        for other in range(last):
            rest[other] = slopes[other] - slopes[last] * row[other] / pivot
            squares[other] = gram[other, other] - row[other] ** 2 / pivot
            unknown = squares[other] <= _DEPENDENT * gram[other, other]
            if unknown or rest[other] ** 2 >= left * squares[other]:
                need = max(need, _PARTS - parts[other])
        for second in range(last if enough > 3 else 0):
            if _PARTS - parts[second] - _PARTS // enough <= need:
                continue  # as it does for any column that `last` nearly repeats
            still = left - rest[second] ** 2 / squares[second]
            for third in range(second):
                short = _PARTS - parts[second] - parts[third]
                if short > need:
                    cross = gram[second, third] - row[second] * row[third] / pivot
                    square = squares[third] - cross**2 / squares[second]
                    slope = rest[third] - rest[second] * cross / squares[second]
                    if square <= _DEPENDENT * gram[third, third] or slope**2 >= still * square:
                        need = short
        parts[last] = need
    return parts


lift = Compiled(_lift, "intp[::1](f8[:, ::1], f8[::1], f8, intp)")
