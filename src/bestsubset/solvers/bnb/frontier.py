"""The open part of a search, as plain data that can be saved or sent."""

import itertools
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from bestsubset.linalg.observations import Floats, Ints
from bestsubset.search.deadline import Stop
from bestsubset.search.dominance import needless_copies
from bestsubset.search.interface import Search

FIRST_PRICE = 0.03
_ONE_TREE_TERMS = 45  # a path over this few terms is over at once
_BAND_ENDS = (3, 7, 12, 18, 36, 72, 144)
_UNPRUNED_BAND_ENDS = (3, 4, 5, 6, 7, 8)  # where each size costs far more than the one before


class Relaxed(NamedTuple):
    """The perspective relaxation's state, by standard column."""

    diagonal: Floats
    coefficients: Floats
    price: float


class Subtree(NamedTuple):
    """Models with all of `chosen`, some of `free`, and a size from `smallest` on."""

    chosen: Ints
    free: Ints
    smallest: int
    lower: Floats  # a bound for each of its sizes, in standard units
    relaxation: Relaxed | None = None
    dense: bool = False  # it is for the compiled search, however wide
    obstacle: Stop | None = None  # why no engine can search it

    @property
    def largest(self) -> int:
        return self.smallest + len(self.lower) - 1

    @property
    def places(self) -> int:
        return self.largest - len(self.chosen)

    def with_sizes(self, smallest: int, largest: int) -> "Subtree":
        """Only those of its sizes that are in this range, and that its terms can make."""
        smallest = max(smallest, self.smallest, len(self.chosen))
        end = max(min(largest, len(self.chosen) + len(self.free)) + 1, smallest)
        lower = self.lower[smallest - self.smallest : end - self.smallest]
        return self._replace(smallest=smallest, lower=lower)


def root_subtrees(search: Search, terms_add_rank: bool) -> list[Subtree]:
    """One tree serves many sizes for little more than the hardest costs. A long path is still cut
    into bands, easiest first, so that a search that runs out of time has proved what it could."""
    problem, sizes = search.problem, search.goal.sizes
    chosen, copies = problem.rules.forced, needless_copies(problem, search.goal, terms_add_rank)
    free = np.delete(np.arange(problem.terms), np.append(chosen, copies))
    whole = Subtree(chosen, free, sizes[0], np.zeros(sizes[-1] + 1 - sizes[0]))
    ends = [-1, len(free)]
    if search.goal.criterion is None and len(free) > _ONE_TREE_TERMS:
        most = min(whole.places, len(free))
        if problem.standard.width < problem.standard.rows:
            ends[1:1] = [end for end in _BAND_ENDS if 1.25 * end < most]
        else:
            ends[1:1] = [end for end in _UNPRUNED_BAND_ENDS if end < most]
    bands = [
        whole.with_sizes(len(chosen) + before + 1, len(chosen) + last)
        for before, last in itertools.pairwise(ends)
    ]
    return [band for band in bands if len(band.lower)]


@dataclass
class Frontier:
    """Between slices of work, every model that is not ruled out lies in one of its subtrees."""

    waiting: deque[Subtree]
    set_aside: list[Subtree] = field(default_factory=list)

    def __iter__(self) -> Iterator[Subtree]:
        return itertools.chain(self.waiting, self.set_aside)

    def add(self, subtrees: Iterable[Subtree]) -> None:
        """The last one is taken up first."""
        for subtree in subtrees:
            (self.set_aside.append if subtree.obstacle else self.waiting.appendleft)(subtree)
