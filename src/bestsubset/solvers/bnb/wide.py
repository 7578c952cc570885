"""Subproblems with too many columns for a matrix of cross-products.

The perspective relaxation is solved on a working set of terms. One pass over the data then turns
it into a bound over all of them, which usually rules out most. What stays too wide is divided.
"""

import math
import threading
from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from bestsubset.linalg.observations import Floats, Ints
from bestsubset.search.interface import Search
from bestsubset.solvers.bnb.cutoffs import Cutoffs
from bestsubset.solvers.bnb.state import LARGEST_INVERSE
from bestsubset.solvers.bnb.task import FIRST_PRICE, Relaxation, Task
from bestsubset.solvers.bnb.worker import Worker

_NARROW = 300  # columns; the compiled search takes these as they are
_DENSE, _DENSE_WORK = 4500, 1.5e10  # its limits: columns, and columns² × rows
_QUICK_WORK = 5e8
_LARGEST_DIAGONAL = 6000  # columns of a tall design
_MOST_PLACES_DIVIDED = 3
_WIDE_TERM = 200  # columns
_WEAK_BOUND, _WEAK_BESIDE_A_SCAN = 0.5, 0.85  # of the cutoff
_ROUNDS = 8
_FIRST_TERMS = 60


class Wide:
    def __init__(self, search: Search, cutoffs: Cutoffs) -> None:
        self._search, self._cutoffs = search, cutoffs
        self._problem = search.problem
        self._lock = threading.Lock()

    def takes(self, task: Task) -> bool:
        """Otherwise the compiled search does."""
        if task.dense or self._width(task) <= _NARROW:
            return False
        if not task.places or self._has_wide_term(task) or not self._fits_densely(task):
            return True
        with self._lock:
            return self._diagonal is not None

    def is_out_of_reach(self, task: Task) -> bool:
        """With no bound to prune by, and far too many models to try."""
        few = task.places <= _MOST_PLACES_DIVIDED or task.smallest < task.largest
        if few or not self.takes(task) or self._has_wide_term(task):
            return False
        return self._diagonal is None

    def divide(self, task: Task) -> list[Task]:
        """Tasks that cover every model of interest in this one, the most urgent last."""
        task = self._without_closed_sizes(task)
        if not len(task.lower):
            return []
        if not task.places:
            self._search.incumbents.offer(task.chosen)
            return []
        if self._has_wide_term(task):
            return _branches(task, int(task.free[self._problem.widths[task.free].argmax()]))
        with self._lock:
            diagonal = self._diagonal
        is_path = self._search.goal.criterion is None and task.smallest < task.largest
        if is_path or diagonal is None:
            return self._in_parts(task)
        if task.relaxation is None:
            task = task._replace(relaxation=self._first_relaxation(task, diagonal))
        narrowed, strongest = self._narrow(task)
        if not len(narrowed.lower):
            return []
        if len(narrowed.chosen) > len(task.chosen) or self._search.deadline.stop:
            return [narrowed]
        if not narrowed.places or not self.takes(narrowed):
            return [narrowed]
        if self._is_better_dense(narrowed):
            return [narrowed._replace(dense=True)]
        return _branches(narrowed, strongest)

    def _fits_densely(self, task: Task) -> bool:
        width = self._width(task)
        return width <= _DENSE and width**2 * self._problem.standard.rows <= _DENSE_WORK

    def _is_better_dense(self, task: Task) -> bool:
        """Where the compiled search has a stronger bound, or this one achieves little."""
        standard, width = self._problem.standard, self._width(task)
        if standard.width < standard.rows and width <= LARGEST_INVERSE:
            return True
        quick = task.places <= _MOST_PLACES_DIVIDED and width**2 * standard.rows < _QUICK_WORK
        share = _WEAK_BESIDE_A_SCAN if quick else _WEAK_BOUND
        return bool((task.lower < share * self._limits(task)).all()) and self._fits_densely(task)

    def _has_wide_term(self, task: Task) -> bool:
        """A factor with this many levels makes every step slow until it is settled."""
        widths = self._problem.widths[task.free]
        return bool(widths.max() > _WIDE_TERM or len(widths) <= task.places + 1)

    def _width(self, task: Task) -> int:
        return int(self._problem.widths[task.free].sum())

    def _in_parts(self, task: Task) -> list[Task]:
        """One for each size; or, since r terms miss one of r + 1 groups, one without each group."""
        if task.smallest < task.largest:
            return [
                task.with_sizes(size, size) for size in range(task.largest, task.smallest - 1, -1)
            ]
        if task.places > _MOST_PLACES_DIVIDED:
            return [task]
        groups = np.array_split(np.arange(len(task.free)), task.places + 1)
        return [task._replace(free=np.delete(task.free, group)) for group in groups]

    @cached_property
    def _diagonal(self) -> Floats | None:
        """A D that leaves G − D positive semidefinite, if a useful one is cheap to find."""
        standard, ridge = self._problem.standard, self._problem.objective.ridge
        if standard.width < min(standard.rows, _LARGEST_DIAGONAL):
            gram = standard.gram + np.diag(ridge + ~standard.live)
            if (diagonal := _scaled_diagonal(gram)) is not None:
                return diagonal
        return np.full(standard.width, ridge) if ridge > 1e-6 else None

    def _first_relaxation(self, task: Task, diagonal: Floats) -> Relaxation:
        """At the incumbent, where the relaxation's optimum is usually near."""
        problem, incumbents = self._problem, self._search.incumbents
        by_size = self._search.goal.criterion is None
        ranking = incumbents.by_size.get(task.largest) if by_size else incumbents.by_criterion
        coefficients, price = np.zeros(len(diagonal)), FIRST_PRICE
        for entry in ranking.top()[:1] if ranking else ():
            columns = problem.columns(np.setdiff1d(entry.support, task.chosen))
            if len(columns):
                coefficients[columns] = self._fit(
                    problem.standard.columns(columns), problem.standard.y
                )
                price = float(np.median(np.abs(coefficients * np.sqrt(diagonal))[columns])) or price
        return Relaxation(diagonal, coefficients, price)

    def _fit(self, matrix: Floats, target: Floats) -> Floats:
        penalty = (self._problem.objective.ridge + 1e-12) * np.eye(matrix.shape[1])
        return np.linalg.solve(matrix.T @ matrix + penalty, target @ matrix).astype(float)

    def _limits(self, task: Task) -> Floats:
        sizes = np.arange(task.smallest, task.largest + 1)
        return self._cutoffs.limits(sizes)

    def _without_closed_sizes(self, task: Task) -> Task:
        still_open = task.smallest + np.flatnonzero(task.lower <= self._limits(task))
        return task.with_sizes(*(still_open[[0, -1]].tolist() if len(still_open) else (0, -1)))

    def _narrow(self, task: Task) -> tuple[Task, int]:
        """The task with its bounds raised and its terms fixed, and the term to branch on."""
        starts = self._problem.starts[:-1]
        slack = math.inf
        for round_ in range(_ROUNDS):
            assert task.relaxation is not None
            diagonal, coefficients, price = task.relaxation
            used = np.add.reduceat(diagonal * coefficients**2, starts)
            base, scores = self._certificate(task, task.free[used[task.free] > 0])
            task, before, slack = self._fixed(task, base, scores), slack, 0.0
            if not len(task.lower) or not task.places or not len(task.free):
                break
            slack = float((self._limits(task) - task.lower).max())
            idle = task.free[used[task.free] == 0]
            wanted = idle[scores[idle] > 1.05 * price**2] if round_ else idle
            converged = round_ and (not len(wanted) or 0.9 * before < slack < before)
            if converged or self._width(task) <= _NARROW // 2 or self._search.deadline.stop:
                break
            working = task.free[used[task.free] > 0]
            room = max(_FIRST_TERMS, len(working) // 2)
            working = np.append(working, _highest(wanted, scores[wanted], room))
            working = _highest(working, (used + scores)[working], LARGEST_INVERSE)
            trial = task._replace(free=np.sort(working))
            solved = Worker(self._search, self._cutoffs, trial).relaxed().relaxation
            if solved is None:
                break
            task = task._replace(relaxation=solved._replace(diagonal=diagonal))
        merits = (used + 1e-6 * scores)[task.free]
        return task, int(task.free[merits.argmax()]) if len(merits) else -1

    def _certificate(self, task: Task, active: Ints) -> tuple[float, Floats]:
        """No model's objective is under the first result less its free terms' scores.

        This is the bound of perspective.py, from the columns and not from their cross-products.
        """
        problem, standard = self._problem, self._problem.standard
        assert task.relaxation is not None
        diagonal, ridge = task.relaxation.diagonal, problem.objective.ridge
        columns = problem.columns(np.concatenate([task.chosen, active]))
        matrix, point = standard.columns(columns), task.relaxation.coefficients[columns]
        chosen = int(problem.widths[task.chosen].sum())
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
        return float(base - scores[task.chosen].sum()), scores

    def _fixed(self, task: Task, base: float, scores: Floats) -> Task:
        """With r places the bound takes the r highest scores; a term that is forced in or out
        changes places with the last of those, or with the next."""
        if not np.isfinite(base + scores.sum()):
            return task
        own = scores[task.free]
        ranked = np.append(-np.sort(-own[_highest(np.arange(len(own)), own, task.places + 1)]), 0.0)
        places = np.arange(task.smallest, task.largest + 1) - len(task.chosen)
        lower = base - np.append(0.0, np.cumsum(ranked))[places]
        task = task._replace(lower=np.maximum(task.lower, lower))
        limits = self._limits(task)
        still_open = task.lower <= limits
        if not still_open.any():
            return task.with_sizes(0, -1)
        slack, places = (limits - lower)[still_open], places[still_open]
        needed = (np.append(math.inf, ranked)[places] - np.where(places, slack, 0.0)).min()
        certain = own > (ranked[places] + slack).max()
        task = task._replace(
            chosen=np.append(task.chosen, task.free[certain]),
            free=task.free[(own >= needed) & ~certain],
        )
        return self._without_closed_sizes(task.with_sizes(0, task.largest))


def _branches(task: Task, term: int) -> list[Task]:
    without = task._replace(free=task.free[task.free != term])
    with_it = without._replace(chosen=np.append(task.chosen, term))
    parts = [part.with_sizes(0, task.largest) for part in (without, with_it)]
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
