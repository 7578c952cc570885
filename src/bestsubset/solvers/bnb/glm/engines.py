"""Which engine takes a subtree of a logistic or Poisson problem."""

import numpy as np

from bestsubset.search.interface import Search
from bestsubset.solvers.bnb.cutoffs import Cutoffs
from bestsubset.solvers.bnb.frontier import Subtree
from bestsubset.solvers.bnb.glm.engine import GlmEngine
from bestsubset.solvers.bnb.glm.perspective import PerspectiveEngine
from bestsubset.solvers.bnb.scheduler import Engine
from bestsubset.solvers.bnb.tuning import TUNING

_MOST_WORK = 3e10  # rows × columns², of one pass that the clock and Ctrl-C have to wait for


def start(search: Search, cutoffs: Cutoffs, subtree: Subtree) -> Engine:
    if subtree.region is None and not _may_count_terms(search, subtree):
        return GlmEngine(search, cutoffs, subtree)
    if not np.isfinite(cutoffs.of_subtree(subtree)).all():
        return _UntilCutoffs(search, cutoffs, subtree)
    return PerspectiveEngine(search, cutoffs, subtree)


def _may_count_terms(search: Search, subtree: Subtree) -> bool:
    """Whether the perspective bound without ridge is worth a try."""
    problem, rows = search.problem, search.problem.data.rows
    columns = len(problem.columns(np.append(subtree.chosen, subtree.free)))
    return (
        not subtree.dense
        and problem.is_maximum_likelihood
        and len(subtree.free) >= TUNING.perspective_terms
        and subtree.terms_left > 1
        and rows >= TUNING.perspective_rows * columns
        and rows * columns**2 <= _MOST_WORK
    )


class _UntilCutoffs(GlmEngine):
    """Searches only until every size has a cutoff, which the perspective bound needs."""

    def __init__(self, search: Search, cutoffs: Cutoffs, subtree: Subtree) -> None:
        super().__init__(search, cutoffs, subtree)
        self._whole = subtree

    def advance(self) -> bool:
        return super().advance() and not np.isfinite(self._cutoffs.of_subtree(self._whole)).all()

    def rest(self) -> list[Subtree]:
        return [part._replace(dense=False) for part in super().rest()]
