"""Subproblems with too many columns for a matrix of cross-products.

The perspective relaxation is solved on a working set of terms. One pass over the data then turns
it into a bound over all of them, which usually rules out most. What stays too wide is divided.
"""

import math
import threading
from collections.abc import Callable
from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from bestsubset.linalg.observations import Floats, Ints
from bestsubset.search.deadline import Stop
from bestsubset.search.interface import Search
from bestsubset.solvers.bnb.cutoffs import Cutoffs
from bestsubset.solvers.bnb.frontier import FIRST_PRICE, Relaxed, Subtree
from bestsubset.solvers.bnb.state import LARGEST_INVERSE
from bestsubset.solvers.bnb.worker import Worker

_NARROW = 300  # columns; the compiled search takes these as they are
_DENSE, _DENSE_WORK = 4500, 1.5e10  # its limits: columns, and columns² × rows
_QUICK_WORK = 5e8
_LARGEST_DIAGONAL = 6000  # columns of a tall design
_MOST_PLACES_DIVIDED = 3
_WIDE_TERM = 200  # columns
_WEAK_BOUND, _WEAK_BESIDE_A_SCAN = 0.5, 0.85  # of the cutoff
_SMALL_OVERRUN = 0.1  # seconds
_ROUNDS = 8
_FIRST_TERMS = 60


class Division:
    """An engine whose one step is to replace a subtree by some parts."""

    def __init__(self, subtree: Subtree, divide: Callable[[Subtree], list[Subtree]]) -> None:
        self.nodes, self._parts, self._divide = 0, [subtree], divide

    def advance(self) -> bool:
        self.nodes, self._parts = 1, self._divide(self._parts[0])
        return False

    def open_bounds(self) -> list[tuple[int, Floats]]:
        return [(part.smallest, part.lower) for part in self._parts]

    def spare(self) -> None:
        return None

    def rest(self) -> list[Subtree]:
        return self._parts


class Wide:
    def __init__(self, search: Search, cutoffs: Cutoffs) -> None:
        self._search, self._cutoffs = search, cutoffs
        self._problem = search.problem
        self._lock = threading.Lock()

    def start(self, subtree: Subtree) -> Division | Worker:
        if self.takes(subtree):
            return Division(subtree, lambda whole: list(map(self._marked, self.divide(whole))))
        if self._seconds_to_start(subtree) > self._search.deadline.seconds_left + _SMALL_OVERRUN:
            return Division(subtree, lambda whole: [whole._replace(obstacle=Stop.TIME_LIMIT)])
        return Worker(self._search, self._cutoffs, subtree)

    def _marked(self, part: Subtree) -> Subtree:
        return part._replace(obstacle=Stop.NOT_TRIED) if self.is_out_of_reach(part) else part

    def _seconds_to_start(self, subtree: Subtree) -> float:
        """A worker cannot pause until it has projected out the chosen columns from the free."""
        chosen, free = self._problem.widths[subtree.chosen].sum(), self._width(subtree)
        return (1.6e-10 * chosen + 2e-11 * free) * (chosen + free) * self._problem.standard.rows

    def takes(self, subtree: Subtree) -> bool:
        """Otherwise the compiled search does."""
        if subtree.dense or self._width(subtree) <= _NARROW:
            return False
        if not subtree.places or self._has_wide_term(subtree) or not self._fits_densely(subtree):
            return True
        with self._lock:
            return self._diagonal is not None

    def is_out_of_reach(self, subtree: Subtree) -> bool:
        """With no bound to prune by, and far too many models to try."""
        few = subtree.places <= _MOST_PLACES_DIVIDED or subtree.smallest < subtree.largest
        if few or not self.takes(subtree) or self._has_wide_term(subtree):
            return False
        return self._diagonal is None

    def divide(self, subtree: Subtree) -> list[Subtree]:
        """Subtrees that cover every model of interest in this one, the most urgent last."""
        subtree = self._without_closed_sizes(subtree)
        if not len(subtree.lower):
            return []
        if not subtree.places:
            self._search.incumbents.offer(subtree.chosen)
            return []
        if self._has_wide_term(subtree):
            return _branches(
                subtree, int(subtree.free[self._problem.widths[subtree.free].argmax()])
            )
        with self._lock:
            diagonal = self._diagonal
        is_path = self._search.goal.criterion is None and subtree.smallest < subtree.largest
        if is_path or diagonal is None:
            return self._in_parts(subtree)
        if subtree.relaxation is None:
            subtree = subtree._replace(relaxation=self._first_relaxation(subtree, diagonal))
        narrowed, strongest = self._narrow(subtree)
        if not len(narrowed.lower):
            return []
        if len(narrowed.chosen) > len(subtree.chosen) or self._search.deadline.stop:
            return [narrowed]
        if not narrowed.places or not self.takes(narrowed):
            return [narrowed]
        if self._is_better_dense(narrowed):
            return [narrowed._replace(dense=True)]
        return _branches(narrowed, strongest)

    def _fits_densely(self, subtree: Subtree) -> bool:
        width = self._width(subtree)
        return width <= _DENSE and width**2 * self._problem.standard.rows <= _DENSE_WORK

    def _is_better_dense(self, subtree: Subtree) -> bool:
        """Where the compiled search has a stronger bound, or this one achieves little."""
        standard, width = self._problem.standard, self._width(subtree)
        if standard.width < standard.rows and width <= LARGEST_INVERSE:
            return True
        quick = subtree.places <= _MOST_PLACES_DIVIDED and width**2 * standard.rows < _QUICK_WORK
        share = _WEAK_BESIDE_A_SCAN if quick else _WEAK_BOUND
        return bool((subtree.lower < share * self._limits(subtree)).all()) and self._fits_densely(
            subtree
        )

    def _has_wide_term(self, subtree: Subtree) -> bool:
        """A factor with this many levels makes every step slow until it is settled."""
        widths = self._problem.widths[subtree.free]
        return bool(widths.max() > _WIDE_TERM or len(widths) <= subtree.places + 1)

    def _width(self, subtree: Subtree) -> int:
        return int(self._problem.widths[subtree.free].sum())

    def _in_parts(self, subtree: Subtree) -> list[Subtree]:
        """One for each size; or, since r terms miss one of r + 1 groups, one without each group."""
        if subtree.smallest < subtree.largest:
            return [
                subtree.with_sizes(size, size)
                for size in range(subtree.largest, subtree.smallest - 1, -1)
            ]
        if subtree.places > _MOST_PLACES_DIVIDED:
            return [subtree]
        groups = np.array_split(np.arange(len(subtree.free)), subtree.places + 1)
        return [subtree._replace(free=np.delete(subtree.free, group)) for group in groups]

    @cached_property
    def _diagonal(self) -> Floats | None:
        """A D that leaves G − D positive semidefinite, if a useful one is cheap to find."""
        standard, ridge = self._problem.standard, self._problem.objective.ridge
        if standard.width < min(standard.rows, _LARGEST_DIAGONAL):
            gram = standard.gram + np.diag(ridge + ~standard.live)
            if (diagonal := _scaled_diagonal(gram)) is not None:
                return diagonal
        return np.full(standard.width, ridge) if ridge > 1e-6 else None

    def _first_relaxation(self, subtree: Subtree, diagonal: Floats) -> Relaxed:
        """At the incumbent, where the relaxation's optimum is usually near."""
        problem, incumbents = self._problem, self._search.incumbents
        by_size = self._search.goal.criterion is None
        ranking = incumbents.by_size.get(subtree.largest) if by_size else incumbents.by_criterion
        coefficients, price = np.zeros(len(diagonal)), FIRST_PRICE
        for entry in ranking.top()[:1] if ranking else ():
            columns = problem.columns(np.setdiff1d(entry.support, subtree.chosen))
            if len(columns):
                coefficients[columns] = self._fit(
                    problem.standard.columns(columns), problem.standard.y
                )
                price = float(np.median(np.abs(coefficients * np.sqrt(diagonal))[columns])) or price
        return Relaxed(diagonal, coefficients, price)

    def _fit(self, matrix: Floats, target: Floats) -> Floats:
        penalty = (self._problem.objective.ridge + 1e-12) * np.eye(matrix.shape[1])
        return np.linalg.solve(matrix.T @ matrix + penalty, target @ matrix).astype(float)

    def _limits(self, subtree: Subtree) -> Floats:
        sizes = np.arange(subtree.smallest, subtree.largest + 1)
        return self._cutoffs.limits(sizes)

    def _without_closed_sizes(self, subtree: Subtree) -> Subtree:
        still_open = subtree.smallest + np.flatnonzero(subtree.lower <= self._limits(subtree))
        return subtree.with_sizes(*(still_open[[0, -1]].tolist() if len(still_open) else (0, -1)))

    def _narrow(self, subtree: Subtree) -> tuple[Subtree, int]:
        """The subtree with its bounds raised and its terms fixed, and the term to branch on."""
        starts = self._problem.starts[:-1]
        slack = math.inf
        for round_ in range(_ROUNDS):
            assert subtree.relaxation is not None
            diagonal, coefficients, price = subtree.relaxation
            used = np.add.reduceat(diagonal * coefficients**2, starts)
            base, scores = self._certificate(subtree, subtree.free[used[subtree.free] > 0])
            subtree, before, slack = self._fixed(subtree, base, scores), slack, 0.0
            if not len(subtree.lower) or not subtree.places or not len(subtree.free):
                break
            slack = float((self._limits(subtree) - subtree.lower).max())
            idle = subtree.free[used[subtree.free] == 0]
            wanted = idle[scores[idle] > 1.05 * price**2] if round_ else idle
            converged = round_ and (not len(wanted) or 0.9 * before < slack < before)
            if converged or self._width(subtree) <= _NARROW // 2 or self._search.deadline.stop:
                break
            working = subtree.free[used[subtree.free] > 0]
            room = max(_FIRST_TERMS, len(working) // 2)
            working = np.append(working, _highest(wanted, scores[wanted], room))
            working = _highest(working, (used + scores)[working], LARGEST_INVERSE)
            trial = subtree._replace(free=np.sort(working))
            solved = Worker(self._search, self._cutoffs, trial).relaxed().relaxation
            if solved is None:
                break
            subtree = subtree._replace(relaxation=solved._replace(diagonal=diagonal))
        merits = (used + 1e-6 * scores)[subtree.free]
        return subtree, int(subtree.free[merits.argmax()]) if len(merits) else -1

    def _certificate(self, subtree: Subtree, active: Ints) -> tuple[float, Floats]:
        """No model's objective is under the first result less its free terms' scores.

        This is the bound of perspective.py, from the columns and not from their cross-products.
        """
        problem, standard = self._problem, self._problem.standard
        assert subtree.relaxation is not None
        diagonal, ridge = subtree.relaxation.diagonal, problem.objective.ridge
        columns = problem.columns(np.concatenate([subtree.chosen, active]))
        matrix, point = standard.columns(columns), subtree.relaxation.coefficients[columns]
        chosen = int(problem.widths[subtree.chosen].sum())
        point[:chosen] = self._fit(
            matrix[:, :chosen], standard.y - matrix[:, chosen:] @ point[chosen:]
        )
        fitted, rest = matrix @ point, (ridge - diagonal[columns]) * point
        residual = standard.y - fitted
        slopes = np.abs(standard.correlate(residual))
        slopes += standard.correlation_error * np.linalg.norm(residual)
        slopes[columns] = residual @ matrix - rest
        scores = np.add.reduceat(slopes**2 / diagonal, problem.starts[:-1]) * (1 + 1e-9)
        rounding = (1e-13 + standard.precision) * (1 + np.abs(point).sum()) ** 2
        base = standard.y @ standard.y - fitted @ fitted - rest @ point - rounding
        return float(base - scores[subtree.chosen].sum()), scores

    def _fixed(self, subtree: Subtree, base: float, scores: Floats) -> Subtree:
        """With r places the bound takes the r highest scores; a term that is forced in or out
        changes places with the last of those, or with the next."""
        if not np.isfinite(base + scores.sum()):
            return subtree
        own = scores[subtree.free]
        ranked = np.append(
            -np.sort(-own[_highest(np.arange(len(own)), own, subtree.places + 1)]), 0.0
        )
        places = np.arange(subtree.smallest, subtree.largest + 1) - len(subtree.chosen)
        lower = base - np.append(0.0, np.cumsum(ranked))[places]
        subtree = subtree._replace(lower=np.maximum(subtree.lower, lower))
        limits = self._limits(subtree)
        still_open = subtree.lower <= limits
        if not still_open.any():
            return subtree.with_sizes(0, -1)
        slack, places = (limits - lower)[still_open], places[still_open]
        needed = (np.append(math.inf, ranked)[places] - np.where(places, slack, 0.0)).min()
        certain = own > (ranked[places] + slack).max()
        subtree = subtree._replace(
            chosen=np.append(subtree.chosen, subtree.free[certain]),
            free=subtree.free[(own >= needed) & ~certain],
        )
        return self._without_closed_sizes(subtree.with_sizes(0, subtree.largest))


def _branches(subtree: Subtree, term: int) -> list[Subtree]:
    without = subtree._replace(free=subtree.free[subtree.free != term])
    with_it = without._replace(chosen=np.append(subtree.chosen, term))
    parts = [part.with_sizes(0, subtree.largest) for part in (without, with_it)]
    return [part for part in parts if len(part.lower)]


def _highest(terms: Ints, merits: Floats, count: int) -> Ints:
    return terms if len(terms) <= count else terms[np.argpartition(-merits, count)[:count]]


def _scaled_diagonal(gram: Floats) -> Floats | None:
    """d = α / diag(H), with α from the largest eigenvalue of H scaled to a unit diagonal."""
    factor, failed = lapack.dpotrf(gram)
    if failed:
        return None
    root = lapack.dtrtri(factor, overwrite_c=True)[0]
    variances = np.einsum("ij,ij->i", root, root)
    root /= np.sqrt(variances)[:, None]
    vector = np.random.default_rng(0).normal(size=len(gram))
    for _ in range(20):
        vector = root @ (vector / np.linalg.norm(vector) @ root)
    diagonal = 1 / (np.linalg.norm(vector) * variances)
    for share in (0.9, 0.7):
        if diagonal.min() > 1e-7 and not lapack.dpotrf(gram - np.diag(share * diagonal))[1]:
            return 0.99 * share * diagonal
    return None
