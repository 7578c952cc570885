"""Which engine takes a subtree of a logistic or Poisson problem."""

from collections.abc import Callable

import numpy as np

from bestsubset.search.interface import Search
from bestsubset.search.problem import Problem
from bestsubset.solvers.bnb.cutoffs import Cutoffs
from bestsubset.solvers.bnb.frontier import Subtree
from bestsubset.solvers.bnb.glm import charges, curvature, engine
from bestsubset.solvers.bnb.glm.engine import GlmEngine
from bestsubset.solvers.bnb.glm.perspective import PerspectiveEngine
from bestsubset.solvers.bnb.scheduler import Engine
from bestsubset.solvers.bnb.tuning import TUNING

# Of one step that the clock and Ctrl-C have to wait for.
_MOST_WORK = 3e10  # rows × columns²
_MOST_COLUMNS = 1000


def prepare(problem: Problem, notify: Callable[[], None]) -> None:
    """Load the kernels that the problem may need; `notify` is called before each is compiled."""
    engine.run.prepare(notify)
    if problem.terms >= TUNING.perspective_terms and can_count_terms(problem, 2):
        charges.run.prepare(notify)
        curvature.run.prepare(notify)


def can_count_terms(problem: Problem, rows_per_column: float, columns: int | None = None) -> bool:
    """Whether the perspective bound without ridge can take a node with so many columns, or all."""
    rows, columns = problem.data.rows, columns or problem.standard.width
    is_affordable = rows * columns**2 <= _MOST_WORK and columns <= _MOST_COLUMNS
    return problem.is_maximum_likelihood and rows >= rows_per_column * columns and is_affordable


def start(search: Search, cutoffs: Cutoffs, subtree: Subtree) -> Engine:
    if subtree.region is None and not _may_count_terms(search, subtree):
        return GlmEngine(search, cutoffs, subtree)
    if len(unset := np.flatnonzero(np.isinf(cutoffs.of_subtree(subtree)))):
        subtree = subtree._replace(retry=(subtree.smallest + int(unset[-1]), np.inf))
    if not _is_due(cutoffs, subtree.retry):
        return _UntilDue(search, cutoffs, subtree)
    return PerspectiveEngine(search, cutoffs, subtree._replace(retry=None))


def _is_due(cutoffs: Cutoffs, retry: tuple[int, float] | None) -> bool:
    return retry is None or cutoffs.table[retry[0], 0] < retry[1]


def _may_count_terms(search: Search, subtree: Subtree) -> bool:
    """Whether the perspective bound without ridge is worth a try."""
    columns = len(search.problem.columns(np.append(subtree.chosen, subtree.free)))
    return (
        len(subtree.free) >= TUNING.perspective_terms
        and subtree.terms_left > 1
        and can_count_terms(search.problem, TUNING.perspective_rows, columns)
    )


class _UntilDue(GlmEngine):
    """The compiled search, until the cutoffs are low enough to try the perspective bound."""

    def __init__(self, search: Search, cutoffs: Cutoffs, subtree: Subtree) -> None:
        super().__init__(search, cutoffs, subtree)
        self._retry = subtree.retry

    def advance(self) -> bool:
        return super().advance() and not _is_due(self._cutoffs, self._retry)

    def _subtree(self, depth: int) -> Subtree:
        return super()._subtree(depth)._replace(retry=self._retry)
