"""All that the searches for one goal have found and proved. Every stage works on it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from bestsubset.search.deadline import Stop
from bestsubset.search.dominance import terms_add_rank_up_to
from bestsubset.search.goal import Incumbents
from bestsubset.search.interface import Bound


class Remainder(NamedTuple):
    """What one search left open."""

    kind: str
    sizes: frozenset[int]  # it says nothing of any other
    frontier: Any


class OpenSubtrees:
    """For each kind of search and each size, what the latest one left open."""

    def __init__(self) -> None:
        self._all: list[Remainder] = []

    def __iter__(self) -> Iterator[Remainder]:
        return iter(self._all)

    def get(self, kind: str, sizes: Iterable[int]) -> Any:
        """The frontier of the search that covered all these sizes; None if none did."""
        covering = (r for r in self._all if r.kind == kind and r.sizes.issuperset(sizes))
        return next((remainder.frontier for remainder in covering), None)

    def put(self, kind: str, sizes: Iterable[int], frontier: Any) -> None:
        """Replace what was known of these sizes. A frontier of None forgets them."""
        own = frozenset(sizes)
        others = (r._replace(sizes=r.sizes - own) if r.kind == kind else r for r in self._all)
        every = (*others, Remainder(kind, own, frontier))
        self._all = [r for r in every if r.sizes and r.frontier is not None]

    def groups(self, kind: str, sizes: Sequence[int]) -> list[tuple[int, ...]]:
        """The sizes, parted into those that can go on together."""
        owners = {size: r.sizes for r in self._all if r.kind == kind for size in r.sizes}
        groups: dict[frozenset[int] | None, list[int]] = {}
        for size in sizes:
            groups.setdefault(owners.get(size), []).append(size)
        return [tuple(group) for group in groups.values()]


class SearchState:
    """The incumbents, bounds on all the other models, and the subtrees that are still open."""

    def __init__(self, incumbents: Incumbents) -> None:
        self.incumbents, self.problem, self.goal = incumbents, incumbents.problem, incumbents.goal
        sizes, lowest = self.goal.sizes, self.problem.lowest_objective
        self.by_size = dict.fromkeys(sizes, Bound(lowest, Stop.NOT_TRIED))
        self.finished: set[int] = set()  # the sizes whose own search has ended
        # From the search of all sizes at once: its bound, and that on each size's scores.
        self.by_criterion = Bound(0.0, Stop.NOT_TRIED)
        self.scores = np.zeros(len(sizes))
        self.boxes: dict[int, float] = {}  # by size, the last that was searched
        self.open_subtrees = OpenSubtrees()
        self.earlier_calls = 0  # that have worked on it
        self.save: Callable[[], None] | None = None  # is called whenever it has advanced

    @cached_property
    def full_rank_up_to(self) -> int:
        """The largest size at which the models that matter have a rank for each term."""
        problem = self.problem
        return problem.terms if problem.is_full_rank else terms_add_rank_up_to(problem, self.goal)
