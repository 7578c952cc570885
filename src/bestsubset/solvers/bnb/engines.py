"""Which engine takes a subtree."""

from collections.abc import Callable
from functools import partial

import numpy as np

from bestsubset.linalg.observations import Floats
from bestsubset.search.deadline import Stop
from bestsubset.search.interface import Search
from bestsubset.search.problem import Problem
from bestsubset.solvers.bnb import splitting
from bestsubset.solvers.bnb.cutoffs import Cutoffs
from bestsubset.solvers.bnb.dense import engine as dense_engine
from bestsubset.solvers.bnb.dense.engine import DenseEngine
from bestsubset.solvers.bnb.frontier import Subtree
from bestsubset.solvers.bnb.generic import GenericEngine
from bestsubset.solvers.bnb.glm.minorant import is_tall
from bestsubset.solvers.bnb.mixed import MixedEngine
from bestsubset.solvers.bnb.partial import PartialEngine
from bestsubset.solvers.bnb.scheduler import Engine
from bestsubset.solvers.bnb.scopes import (
    GLM_KERNELS,
    LEAST_SQUARES_KERNELS,
    MIXED_BOUND,
    PARTIAL_BOUND,
    require,
)
from bestsubset.solvers.bnb.sparse import engine
from bestsubset.solvers.bnb.sparse.diagonal import first_relaxation, improve, renewed
from bestsubset.solvers.bnb.sparse.engine import SparseEngine
from bestsubset.solvers.bnb.sparse.projection import Projection
from bestsubset.solvers.bnb.splitting import SplitEngine
from bestsubset.solvers.bnb.tuning import TUNING

_DENSE_WORK = 1.5e10  # columns² × rows, of a node's own cross-products
_MOST_UNLIMITED = 8  # terms that no box holds, which are settled before the others
_WEAK_BESIDE_A_SCAN = 0.85  # of the cutoff
_SMALL_OVERRUN = 0.1  # seconds


def suits_dense_engine(terms: int, width: int) -> bool:
    """Whether nodes can afford their own cross-products. A few wide factors are soon settled."""
    narrow = TUNING.narrow_columns
    return width <= narrow or (terms <= narrow // 2 and width <= 3 * narrow)


def may_use_sparse_engine(problem: Problem) -> bool:
    width, rows = problem.data.x.shape[::-1]
    return width > min(TUNING.narrow_columns, rows - 1) or problem.objective.bounds is not None


def prepare(problem: Problem | None, notify: Callable[[], None]) -> None:
    """Load the engines that the problem may need; `notify` is called before each is compiled."""
    if problem is not None and not LEAST_SQUARES_KERNELS.holds(problem.objective):
        problem = problem.as_canonical or problem
        if not GLM_KERNELS.holds(problem.objective):
            return
        from bestsubset.solvers.bnb.glm import engines as glm_engines

        if not problem.data.absorbed:
            glm_engines.prepare(problem, notify)
        if not is_tall(problem):
            return
    dense_engine.run.prepare(notify)
    if problem is not None and may_use_sparse_engine(problem):
        engine.run.prepare(notify)
        improve.prepare(notify)


def starter(search: Search, cutoffs: Cutoffs) -> Callable[[Subtree], Engine]:
    """Return what makes an engine for each of the search's subtrees."""
    problem = search.problem
    if TUNING.uses_kernels and LEAST_SQUARES_KERNELS.holds(problem.objective):
        return LeastSquaresEngines(search, cutoffs).start
    if TUNING.uses_kernels and GLM_KERNELS.holds(problem.objective) and not problem.data.absorbed:
        from bestsubset.solvers.bnb.glm.engines import start

        return partial(start, search, cutoffs)
    if TUNING.uses_kernels and PARTIAL_BOUND.holds(problem.objective):
        return partial(PartialEngine, search, cutoffs)
    if TUNING.uses_kernels and MIXED_BOUND.holds(problem.objective):
        return partial(MixedEngine, search, cutoffs)
    return partial(GenericEngine, search, cutoffs)


class LeastSquaresEngines:
    """Chooses among the dense engine, the sparse engine and the ways to split a subtree."""

    def __init__(self, search: Search, cutoffs: Cutoffs) -> None:
        require(LEAST_SQUARES_KERNELS, search.problem.objective)
        self._search, self._cutoffs, self._problem = search, cutoffs, search.problem
        self._limited = bool(np.isfinite(search.problem.standard_bounds).any())

    def start(self, subtree: Subtree) -> Engine:
        problem, width = self._problem, self._width(subtree)
        # With more columns than rows, only the sparse engine gets a bound from a ridge.
        is_wide = problem.standard.compressed is None and width >= problem.standard.rows
        tries_ridge = is_wide and problem.objective.ridge and subtree.relaxation is None
        is_small = suits_dense_engine(len(subtree.free), width) and not tries_ridge
        if subtree.dense or (is_small and not self._limited):
            return self._dense_or_split(subtree)
        subtree = subtree.within(self._cutoffs.of_subtree(subtree))
        if not len(subtree.lower) or not subtree.terms_left:
            return SplitEngine(subtree, self._offer)
        widths = self._problem.widths[subtree.free]
        if widths.max() > TUNING.wide_term_columns:  # it makes every step slow until it is settled
            return splitting.on_term(subtree, subtree.free[widths.argmax()])
        return self._sparse(subtree) or self._dense_or_split(subtree)

    def _sparse(self, subtree: Subtree) -> Engine | None:
        """Start the sparse engine; None where its relaxation has nothing to offer."""
        search, width = self._search, self._width(subtree)
        is_wide = width + len(subtree.chosen) >= self._problem.standard.rows
        if is_wide and not self._limited and self._is_ridge_weak(subtree):
            return None
        projection = Projection(search, subtree)
        if not projection.is_accurate:
            return None
        relaxed, at_once = subtree.relaxation, False
        if relaxed is None:
            relaxed, at_once = first_relaxation(search, subtree, projection), projection.is_tall
        elif subtree.renew and projection.is_tall:
            relaxed = renewed(search, subtree, projection, self._cutoffs.of_subtree(subtree))
            at_once = relaxed.is_improving
        open_ended = subtree.free[~projection.is_boxed(subtree.free)]
        if not relaxed.diagonal[projection.columns].all() and not projection.is_boxed().all():
            if not self._limited or not 0 < len(open_ended) <= _MOST_UNLIMITED:
                return None
            return splitting.on_term(subtree, open_ended[0])
        thorough = subtree.renew or (subtree.relaxation is None and not self._limited)
        subtree = subtree._replace(relaxation=relaxed, renew=thorough)
        patience = self._patience(width, projection.is_tall)
        return SparseEngine(search, self._cutoffs, subtree, projection, patience, at_once)

    def _patience(self, width: int, is_tall: bool) -> Floats:
        """By a node's columns: the work after which a new D, or another engine, would pay."""
        columns, rows = np.arange(width + 1.0), self._problem.standard.rows
        patience = TUNING.restart_patience * (1e7 + 10 * columns * rows)
        if is_tall:
            patience = TUNING.renewal_patience * (1e7 + columns**3 / 2)
        elif self._limited:  # starting again helps only by leaving columns behind
            patience[width // 4 :] = np.inf
            patience *= 10
        else:  # or by handing over to a scan
            patience[max(width // 4, TUNING.dense_columns) :] *= 20
        if not self._limited:
            # Where descent is nearly as quick, fewer starts in Python leave the GIL free.
            start = 4e7 if is_tall else 2e6
            patience[: TUNING.narrow_columns + 1] = (
                start + columns[: TUNING.narrow_columns + 1] ** 2 * rows / 4
            )
        return patience

    def _is_ridge_weak(self, subtree: Subtree) -> bool:
        """With more columns than rows: whether scanning is better than a bound from the ridge."""
        ridge, rows = self._problem.objective.ridge, self._problem.standard.rows
        cutoffs, scannable = (
            self._cutoffs.of_subtree(subtree),
            subtree.terms_left <= TUNING.scanned_terms,
        )
        if subtree.relaxation is None:
            # An exact fit costs the relaxation less than ridge × rows / terms left.
            return not ridge or (scannable and ridge * rows < subtree.terms_left * cutoffs.min())
        share = _WEAK_BESIDE_A_SCAN if scannable else TUNING.weak_bound_share
        weak = subtree.renew and bool((subtree.lower / share < cutoffs).all())
        return weak and (subtree.terms_left < TUNING.scanned_terms or self._fits_densely(subtree))

    def _dense_or_split(self, subtree: Subtree) -> Engine:
        search, width = self._search, self._width(subtree)
        few_terms_left = subtree.smallest - len(subtree.chosen) <= 2
        if (
            width > TUNING.screened_columns
            and few_terms_left
            and subtree.smallest < subtree.largest
        ):
            return SplitEngine(subtree, splitting.smallest_size_first)
        if (
            width > TUNING.screened_columns
            and few_terms_left
            and splitting.can_screen(search, subtree)
        ):
            return SplitEngine(
                subtree, lambda whole: splitting.screened(search, self._cutoffs, whole)
            )
        if not self._fits_densely(subtree):
            return SplitEngine(subtree, splitting.in_groups)
        # The dense engine cannot pause until it has projected out the chosen columns from the free.
        chosen, rows = self._problem.widths[subtree.chosen].sum(), self._problem.standard.rows
        seconds = (1.6e-10 * chosen + 2e-11 * width) * (chosen + width) * rows
        if seconds > search.deadline.seconds_left + _SMALL_OVERRUN:
            return SplitEngine(subtree, lambda whole: [whole._replace(obstacle=Stop.TIME_LIMIT)])
        return DenseEngine(search, self._cutoffs, subtree)

    def _offer(self, subtree: Subtree) -> list[Subtree]:
        if len(subtree.lower):
            self._cutoffs.offer(subtree.chosen)
        return []

    def _fits_densely(self, subtree: Subtree) -> bool:
        width = self._width(subtree)
        return (
            width <= TUNING.dense_columns and width**2 * self._problem.standard.rows <= _DENSE_WORK
        )

    def _width(self, subtree: Subtree) -> int:
        return int(self._problem.widths[subtree.free].sum())
