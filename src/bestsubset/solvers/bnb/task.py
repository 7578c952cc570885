"""A subproblem, in a form that any thread can pick up."""

import itertools
from typing import NamedTuple

import numpy as np

from bestsubset.linalg.observations import Flags, Floats, Ints
from bestsubset.search.interface import Search

FIRST_PRICE = 0.03
_SAME_KEY = 1e-12
_ONE_TREE_TERMS = 45  # a path over this few terms is over at once
_BAND_ENDS = (3, 7, 12, 18, 36, 72, 144)
_UNPRUNED_BAND_ENDS = (3, 4, 5, 6, 7, 8)  # where each size costs far more than the one before


class Relaxation(NamedTuple):
    """The perspective relaxation's state, by standard column."""

    diagonal: Floats
    coefficients: Floats
    price: float


class Task(NamedTuple):
    """Models with all of `chosen`, some of `free`, and a size from `smallest` on."""

    chosen: Ints
    free: Ints
    smallest: int
    lower: Floats  # a bound for each of its sizes, in standard units
    relaxation: Relaxation | None = None
    dense: bool = False  # it is for the compiled search, however wide

    @property
    def largest(self) -> int:
        return self.smallest + len(self.lower) - 1

    @property
    def places(self) -> int:
        return self.largest - len(self.chosen)

    def with_sizes(self, smallest: int, largest: int) -> "Task":
        """Only those of its sizes that are in this range, and that its terms can make."""
        smallest = max(smallest, self.smallest, len(self.chosen))
        end = max(min(largest, len(self.chosen) + len(self.free)) + 1, smallest)
        lower = self.lower[smallest - self.smallest : end - self.smallest]
        return self._replace(smallest=smallest, lower=lower)


def root_tasks(search: Search, terms_add_rank: bool) -> list[Task]:
    """One tree serves many sizes for little more than the hardest costs. A long path is still cut
    into bands, easiest first, so that a search that runs out of time has proved what it could."""
    problem, sizes = search.problem, search.goal.sizes
    chosen = problem.rules.forced
    free = np.delete(np.arange(problem.terms), np.append(chosen, _copies(search, terms_add_rank)))
    whole = Task(chosen, free, sizes[0], np.zeros(sizes[-1] + 1 - sizes[0]))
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


def _copies(search: Search, terms_add_rank: bool) -> Ints:
    """Columns that repeat an earlier one, where no best model needs them."""
    problem, goal, standard = search.problem, search.goal, search.problem.standard
    eligible = (problem.widths == 1) & standard.live[problem.starts[:-1]]
    eligible[problem.rules.forced] = False
    terms = np.flatnonzero(eligible)
    # A model with both of two copies may win a criterion that rewards size, or sets a least one.
    charged = goal.scoring is not None and not terms_add_rank
    ruled = len(problem.rules) > len(problem.rules.forced)
    if goal.nbest > 1 or problem.objective.ridge or ruled or charged:
        return terms[:0]
    probe = np.random.default_rng(0).normal(size=standard.rows)
    keys = np.abs(standard.correlate(probe))[problem.starts[terms]]
    order = np.argsort(keys)
    copies: list[int] = []
    for group in _runs(order, np.diff(keys[order]) < _SAME_KEY):
        first, *others = np.sort(terms[group])
        # Only to the last bit: beside a near-copy, even a rounding error changes the fit.
        columns = problem.data.x[:, problem.starts[[first, *others]]]
        copies += list(np.compress((columns[:, 1:] == columns[:, :1]).all(axis=0), others))
    # Past the number of distinct terms, a size can only be filled with copies.
    if goal.sizes[-1] > problem.terms - len(copies) and goal.criterion is None:
        return terms[:0]
    return np.array(copies, dtype=np.intp)


def _runs(items: Ints, joined: Flags) -> list[Ints]:
    """Stretches of two or more items, each `joined` to the next."""
    edges = np.flatnonzero(np.diff(joined, prepend=False, append=False)).reshape(-1, 2)
    return [items[start : end + 1] for start, end in edges]
