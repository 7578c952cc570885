"""The open part of a search, as plain data that can be saved or sent."""

import itertools
import math
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from bestsubset.linalg.observations import Floats, Ints
from bestsubset.search.deadline import Stop
from bestsubset.search.dominance import needless_copies
from bestsubset.search.interface import Search
from bestsubset.search.problem import Problem

FIRST_SQRT_MULTIPLIER = 0.03
_CELLS_PER_SECOND = 2e7
ONE_TREE_TERMS = 45  # a path over this few terms is over at once
_BAND_ENDS = (3, 7, 12, 18, 36, 72, 144)
_UNPRUNED_BAND_ENDS = (3, 4, 5, 6, 7, 8)  # where each size costs far more than the one before


class Relaxed(NamedTuple):
    """The perspective relaxation's state, by standard column."""

    diagonal: Floats
    coefficients: Floats
    sqrt_multiplier: float
    gap: float = math.inf  # in multipliers, when D was last renewed
    is_improving: bool = False  # that gap was far below the one before
    nodes: int = 0  # searched on the way to it
    is_whole: bool = False  # that search came to need all cross-products


class Subtree(NamedTuple):
    """Models with all of `chosen`, some of `free`, and a size from `smallest` on."""

    chosen: Ints
    free: Ints
    smallest: int
    lower: Floats  # a bound for each of its sizes, in standard units
    relaxation: Relaxed | None = None
    dense: bool = False  # each of its nodes is to have its own cross-products, however wide
    renew: bool = False  # enough work has gone into it to pay for a better D
    obstacle: Stop | None = None  # why no engine can search it
    region: Any = None  # where its models of interest lie; see glm/perspective.py
    # That engine has left it, until the cutoff at this size is under this value.
    retry: tuple[int, float] | None = None

    @property
    def largest(self) -> int:
        return self.smallest + len(self.lower) - 1

    @property
    def terms_left(self) -> int:
        return self.largest - len(self.chosen)

    def within(self, cutoffs: Floats) -> "Subtree":
        """Without the sizes at either end whose bounds are past these cutoffs."""
        still_open = self.smallest + np.flatnonzero(self.lower <= cutoffs)
        return self.with_sizes(*(still_open[[0, -1]].tolist() if len(still_open) else (0, -1)))

    def with_sizes(self, smallest: int, largest: int) -> "Subtree":
        """Only those of its sizes that are in this range, and that its terms can make."""
        smallest = max(smallest, self.smallest, len(self.chosen))
        end = max(min(largest, len(self.chosen) + len(self.free)) + 1, smallest)
        lower = self.lower[smallest - self.smallest : end - self.smallest]
        return self._replace(smallest=smallest, lower=lower)


def root_subtrees(search: Search, add_rank_up_to: int) -> list[Subtree]:
    """The subtrees that hold all models, without copies up to the size where they could pay."""
    problem, goal = search.problem, search.goal
    largest = add_rank_up_to if goal.scoring else goal.sizes[-1]
    copies = needless_copies(problem, goal, largest >= 0)
    if not len(copies) or largest >= goal.sizes[-1]:
        return _bands(search, copies)
    parts = [band.with_sizes(0, largest) for band in _bands(search, copies)]
    parts += [band.with_sizes(largest + 1, band.largest) for band in _bands(search, copies[:0])]
    return [part for part in parts if len(part.lower)]


def _bands(search: Search, left_out: Ints) -> list[Subtree]:
    """Cut a long path into bands of sizes, easiest first.

    One tree would be little slower, but with bands a search that runs out of time has proved some.
    """
    problem, sizes = search.problem, search.goal.sizes
    chosen = problem.rules.forced
    free = np.delete(np.arange(problem.terms), np.append(chosen, left_out))
    floor = problem.lowest_objective / problem.standard.y_length**2
    whole = Subtree(chosen, free, sizes[0], np.full(sizes[-1] + 1 - sizes[0], floor))
    ends = [-1, len(free)]
    if search.goal.criterion is None and len(free) > ONE_TREE_TERMS:
        most = min(whole.terms_left, len(free))
        if problem.standard.width < problem.standard.rows:
            ends[1:1] = [end for end in _BAND_ENDS if 1.25 * end < most]
        else:
            ends[1:1] = [end for end in _UNPRUNED_BAND_ENDS if end < most]
    bands = [
        whole.with_sizes(len(chosen) + before + 1, len(chosen) + last)
        for before, last in itertools.pairwise(ends)
    ]
    return [band for band in bands if len(band.lower)]


def pause_scale(search: Search) -> float:
    """How much rarer pauses are on large data, where a lost working set is slow to rebuild."""
    return max(search.problem.standard.stored.size / _CELLS_PER_SECOND, 1)


@dataclass
class Frontier:
    """The open subtrees. Between slices of work, they hold every model that is not ruled out."""

    waiting: deque[Subtree]
    floors: Floats  # by size: bounds that hold for all its models, found apart from the tree
    set_aside: list[Subtree] = field(default_factory=list)
    seconds: float = 0.0  # spent on it so far
    is_hopeless: bool = False  # it has been judged out of reach
    lent: dict[object, list[Subtree]] = field(default_factory=dict)  # to a cluster's workers
    # Its bounds are in the objective's own units, and it holds nothing of any engine's.
    is_bare: bool = False

    def __iter__(self) -> Iterator[Subtree]:
        return itertools.chain(*self.lent.values(), self.waiting, self.set_aside)

    @property
    def is_open(self) -> bool:
        return bool(self.waiting or self.lent)

    def for_sizes(self, sizes: Sequence[int]) -> "Frontier":
        """Copy it for a search of these sizes, with every subtree waiting."""
        parts = (part.with_sizes(sizes[0], sizes[-1])._replace(obstacle=None) for part in self)
        waiting = deque(part for part in parts if len(part.lower))
        return replace(self, waiting=waiting, floors=self.floors.copy(), set_aside=[], lent={})

    def bare(self, unit: float) -> "Frontier":
        """Strip what belongs to one engine. `unit` is the objective at a standard value of 1."""
        return self if self.is_bare else replace(self._scaled(unit), is_bare=True)

    def in_units_of(self, unit: float) -> "Frontier":
        return replace(self._scaled(1 / unit), is_bare=False) if self.is_bare else self

    def _scaled(self, factor: float) -> "Frontier":
        parts = deque(Subtree(p.chosen, p.free, p.smallest, p.lower * factor) for p in self)
        return replace(self, waiting=parts, floors=self.floors * factor, set_aside=[], lent={})

    def to_record(self, problem: Problem) -> dict[str, Any]:
        """Convert it for JSON. Free terms are the bits of a hexadecimal text, the first on top."""
        bare, parts = self.bare(problem.standard.y_length**2), []
        for part in bare:
            flags = np.zeros(problem.terms, bool)
            flags[part.free] = True
            free = np.packbits(flags).tobytes().hex()
            parts.append([part.chosen.tolist(), free, int(part.smallest), part.lower.tolist()])
        return {"seconds": self.seconds, "floors": bare.floors.tolist(), "subtrees": parts}

    @classmethod
    def from_record(cls, record: Any, problem: Problem, largest: int) -> "Frontier":
        """Read a record, and raise on whatever is out of range, since kernels check no index."""
        parts: deque[Subtree] = deque()
        for chosen, text, smallest, lower in record["subtrees"]:
            free = np.flatnonzero(np.unpackbits(np.frombuffer(bytes.fromhex(text), np.uint8)))
            part = Subtree(
                np.array(chosen, np.intp), free, int(smallest), np.fromiter(lower, float)
            )
            terms = np.sort(np.concatenate([[-1], part.chosen, free]))
            are_terms = terms[0] == -1 and terms[-1] < problem.terms and np.diff(terms).all()
            are_sizes = 0 <= part.smallest <= problem.terms + 1
            if not (are_terms and are_sizes) or np.isnan(part.lower).any():
                raise ValueError("not a subtree")
            parts.append(part)
        floors = np.fromiter(record["floors"], float)
        if len(floors) <= largest:
            raise ValueError("a size has no floor")
        return cls(parts, floors, seconds=float(record["seconds"]), is_bare=True)

    def add(self, subtrees: Iterable[Subtree]) -> None:
        """Add subtrees, of which the last is taken up first."""
        for subtree in subtrees:
            if subtree.obstacle:
                self.set_aside.append(subtree)
            else:
                self.waiting.appendleft(subtree)


def lowest_by_size(parts: Iterable[tuple[int, Floats]], sizes: int) -> Floats:
    """The lowest bound at each size. Each part is its smallest size and its bounds from there."""
    bounds = np.full(sizes, np.inf)
    for smallest, lower in parts:
        own = slice(smallest, smallest + len(lower))
        bounds[own] = np.minimum(bounds[own], lower)
    return bounds
