"""How long the rest of a search would take, so that a hopeless one can end early."""

import math
import time
from collections.abc import Callable, Sequence

import numpy as np

from bestsubset.search.interface import Search
from bestsubset.solvers.bnb.frontier import Subtree
from bestsubset.solvers.bnb.scheduler import Engine
from bestsubset.solvers.bnb.tuning import TUNING

# An unbiased estimate is this many times too high in one run of so many at most (Markov).
_PLAINLY = 30.0
_BY_A_GUESS = 4.0  # a guess from the gaps is seldom this many times too high
_RUNS = 2
_SAMPLE, _SLICES = 3, 2
_SECONDS_PER_SCANNED_SET = 1e-10


def has_no_bound(search: Search) -> bool:
    """Whether nearly every model has to be tried: far more columns than rows, no ridge or box."""
    problem = search.problem
    lowest, highest = problem.standard_bounds
    limited = problem.objective.ridge or np.isfinite(highest - lowest).any()
    return not limited and problem.standard.width >= 1.5 * problem.standard.rows


def is_out_of_reach(
    search: Search, parts: Sequence[Subtree], start: Callable[[Subtree], Engine], seconds: float
) -> bool:
    """Whether these parts plainly need more than `seconds` on one thread."""
    if has_no_bound(search):
        sets = sum(math.comb(len(part.free), max(_hardest(part) - 1, 0)) for part in parts)
        return sets > 3 * seconds / _SECONDS_PER_SCANNED_SET
    # Nodes that count terms can be too slow to sample, so they carry a guess of their own.
    prospects = [part.region.prospect for part in parts if part.region and part.region.prospect]
    if sum(prospect.guessed_seconds() for prospect in prospects) > _BY_A_GUESS * seconds:
        return True
    parts = [part for part in parts if not part.region]
    rng = np.random.default_rng(search.options.seed)
    return all(_passes(search, parts, start, _PLAINLY * seconds, rng) for _ in range(_RUNS))


def _hardest(part: Subtree) -> int:
    return min(part.terms_left, len(part.free) // 2)


def _passes(
    search: Search,
    parts: Sequence[Subtree],
    start: Callable[[Subtree], Engine],
    seconds: float,
    rng: np.random.Generator,
) -> bool:
    """Whether an estimate of the work passes `seconds` before the sample of the tree dies out.

    As in Knuth's estimate of a tree's size, a part that is drawn with probability q stands for
    1/q parts. Each is searched briefly, and what is left of it is drawn from in turn.
    """
    # On the processor's clock, or a busy machine would never come to a verdict.
    end, estimate = time.thread_time() + TUNING.sampling_seconds, 0.0
    weights = np.ones(len(parts))
    while (
        len(parts) and estimate < seconds and time.thread_time() < end and not search.deadline.stop
    ):
        sizes = np.log(weights) + [_guessed_size(part) for part in parts]
        chances = np.exp(sizes - sizes.max())
        chances /= chances.sum()
        drawn = rng.multinomial(_SAMPLE, chances)
        left: list[tuple[Subtree, float]] = []
        for index in np.flatnonzero(drawn).tolist():
            weight = weights[index] * drawn[index] / (_SAMPLE * chances[index])
            engine = start(parts[index])
            engine.advance()  # setting up is not counted: a real search seldom does it
            began = time.thread_time()
            for _ in range(_SLICES):
                engine.advance()
            estimate += weight * (time.thread_time() - began)
            left += [(part, weight) for part in engine.rest() if not part.obstacle]
        parts, weights = [part for part, _ in left], np.array([weight for _, weight in left])
    return estimate >= seconds


def _guessed_size(part: Subtree) -> float:
    """Guess the logarithm of its work. A poor guess adds noise to the estimate, but no bias."""
    return 0.25 * math.log(math.comb(len(part.free), _hardest(part)))
