"""Ways to replace a subtree that no compiled engine should take by smaller ones."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np

from bestsubset.linalg.observations import Floats, Ints
from bestsubset.search.deadline import Stop
from bestsubset.search.interface import Search
from bestsubset.solvers.bnb.cutoffs import Cutoffs
from bestsubset.solvers.bnb.frontier import Subtree
from bestsubset.solvers.bnb.sparse.projection import Projection
from bestsubset.solvers.bnb.tuning import TUNING

_BLOCK_WORK = 4e9  # flops in one step of screening
_LEAST_LEFT = 0.02  # a column with a smaller share of its entry in M is looked at by itself


class SplitEngine:
    """An engine whose one step is to replace a subtree by some parts."""

    def __init__(self, subtree: Subtree, divide: Callable[[Subtree], list[Subtree]]) -> None:
        self.nodes, self._parts, self._divide = 0, [subtree], divide

    def advance(self) -> bool:
        parts = self._divide(self._parts[0])
        self.nodes, self._parts = 1, [part for part in parts if len(part.lower)]
        return False

    def open_bounds(self) -> list[tuple[int, Floats]]:
        return [(part.smallest, part.lower) for part in self._parts]

    def shed(self, wanted: bool) -> list[Subtree]:
        return []

    def rest(self) -> list[Subtree]:
        return self._parts


class BranchingEngine(ABC):
    """A depth-first search in Python, whose nodes are subtrees."""

    def __init__(self, subtree: Subtree) -> None:
        self.nodes, self._open = 0, [subtree]

    @abstractmethod
    def _children(self, node: Subtree) -> list[Subtree]:
        """What is left of a node after one step, the most urgent last."""

    def _takes(self, node: Subtree) -> bool:
        """Whether to go on with this node. If not, all that is open goes back to the frontier."""
        return True

    def advance(self) -> bool:
        if self._open and self._takes(self._open[-1]):
            self.nodes += 1
            parts = self._children(self._open.pop())
            self._open += [part for part in parts if len(part.lower)]
        return bool(self._open) and self._takes(self._open[-1])

    def open_bounds(self) -> list[tuple[int, Floats]]:
        return [(part.smallest, part.lower) for part in self._open]

    def shed(self, wanted: bool) -> list[Subtree]:
        return [self._open.pop(0)] if wanted and len(self._open) > 1 else []

    def rest(self) -> list[Subtree]:
        return self._open


def on_term(subtree: Subtree, term: int) -> SplitEngine:
    return SplitEngine(subtree, lambda whole: branches(whole, np.array([term])))


def branches(subtree: Subtree, terms: Ints) -> list[Subtree]:
    """The models with none of these terms; and for each, those in which it is the first."""
    others = subtree.free[~np.isin(subtree.free, terms)]
    parts = [subtree._replace(free=others)] + [
        subtree._replace(
            chosen=np.append(subtree.chosen, term), free=np.append(others, terms[k + 1 :])
        )
        for k, term in reversed(list(enumerate(terms)))
    ]
    return [part.with_sizes(0, subtree.largest) for part in parts]


def smallest_size_first(subtree: Subtree) -> list[Subtree]:
    size = subtree.smallest
    return [subtree.with_sizes(size + 1, subtree.largest), subtree.with_sizes(size, size)]


def in_groups(subtree: Subtree) -> list[Subtree]:
    """Since r terms miss one of r + 1 groups, one part without each group."""
    if subtree.smallest - len(subtree.chosen) > TUNING.most_terms_in_groups:
        return [subtree._replace(obstacle=Stop.OUT_OF_REACH)]
    if subtree.smallest < subtree.largest:
        return smallest_size_first(subtree)
    if 0 < len(subtree.free) <= subtree.terms_left:
        return branches(subtree, subtree.free[:1])
    groups = np.array_split(np.arange(len(subtree.free)), subtree.terms_left + 1)
    return [subtree._replace(free=np.delete(subtree.free, group)) for group in groups]


def can_screen(search: Search, subtree: Subtree) -> bool:
    return bool((search.problem.widths[subtree.free] == 1).all()) and not subtree.dense


def screened(search: Search, cutoffs: Cutoffs, subtree: Subtree) -> list[Subtree]:
    """Screen a subtree with up to two terms left, by the test that core/scans.py explains.

    It ignores limits on coefficients, which only make a fit worse.
    """
    if not subtree.terms_left:
        cutoffs.offer(subtree.chosen)
        return []
    projection = Projection(search, subtree, ignoring_limits=True)
    if not projection.is_accurate:
        return [subtree._replace(dense=True)]
    cutoff = float(cutoffs.of_subtree(subtree)[0])
    # Rounding is made to overstate every gain.
    error = 4 * projection.precision
    needed, squares = projection.total - cutoff - error, projection.squares
    gains = (np.abs(projection.products) + error) ** 2 / np.maximum(squares - error, 1e-300)
    if subtree.terms_left == 1 or needed <= 0:
        order = np.argsort(-gains)
        suspects = subtree.free[order[gains[order] >= needed]]
        if len(suspects) <= TUNING.screen_block // 4:
            return [subtree._replace(free=suspects, dense=True).with_sizes(0, subtree.largest)]
        # The best one lowers the cutoff for the rest.
        return branches(subtree, suspects[:1])

    left = squares * (1 - gains / needed) - error
    alone = np.flatnonzero(left < _LEAST_LEFT * np.maximum(squares, 1e6 * error))
    if len(alone):
        return branches(
            subtree, subtree.free[alone[np.argsort(-gains[alone])][: TUNING.least_screen_block]]
        )
    rows = search.problem.standard.rows
    count = int(
        np.clip(
            _BLOCK_WORK / (2 * rows * len(left)), TUNING.least_screen_block, TUNING.screen_block
        )
    )
    crosses, scales = projection.products / np.sqrt(needed), 1 / np.sqrt(left)
    margin = 1 - 4 * 6e-8 * (rows + 4) / _LEAST_LEFT - 1e-5

    def scaled(indices: Ints, sign: float) -> np.ndarray:
        stacked = np.vstack([projection.values(indices), sign * crosses[indices]])
        return (stacked * scales[indices]).astype(np.float32)

    block, *others = np.split(np.arange(len(left)), range(count, len(left), TUNING.screen_block))
    own, largest = scaled(block, -1.0).T, np.zeros(len(block))
    for indices in (block, *others):
        correlations = own @ scaled(indices, 1.0)
        if indices is block:
            np.fill_diagonal(correlations, 0.0)
        largest = np.maximum.reduce([largest, correlations.max(axis=1), -correlations.min(axis=1)])
    kept = np.append(block[largest >= margin], np.arange(len(block), len(left)))
    return branches(
        subtree._replace(free=subtree.free[kept]), subtree.free[block[largest >= margin]]
    )
