"""The loop that repeats a selection on bootstrap samples, for `stability` and `bootstrap`."""

from collections.abc import Callable
from functools import partial
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from bestsubset.design.candidate_set import CandidateSet
from bestsubset.design.weights import Subsample
from bestsubset.errors import BestSubsetError, InputError, Message
from bestsubset.keywords import check_whole
from bestsubset.results import Result
from bestsubset.validation import cases
from bestsubset.validation.folds import bootstrap_sample
from bestsubset.validation.workers import Workers, until_interrupted

T = TypeVar("T")
_NODES_FOR_THREADS = 1000
MOST_RESAMPLES = 100_000
_MOST_FAILING = 0.5  # past this share, the samples that are left say little of the table


class Repeated(NamedTuple, Generic[T]):
    outcomes: dict[int, T]  # by number, of those that gave a model
    failures: list[BestSubsetError]
    asked: int

    @property
    def interrupted(self) -> bool:
        return len(self.outcomes) + len(self.failures) < self.asked


def check_resamples(resamples: int, least: int) -> int:
    if check_whole("resamples", resamples, least) > MOST_RESAMPLES:
        raise InputError("`resamples` can be {:,} at most.", MOST_RESAMPLES)
    return int(resamples)


def is_small_search(result: Result) -> bool:
    """Whether a search like this one ends before other threads can help."""
    return result.is_fully_proved and result.nodes < _NODES_FOR_THREADS


def drawn(candidates: CandidateSet, seed: int, number: int) -> Subsample:
    """The rows of the bootstrap sample of this number."""
    return bootstrap_sample(candidates, np.random.default_rng([seed, number]))


def left_out(candidates: CandidateSet, sample: Subsample) -> Subsample:
    """The rows, or the cases, that a bootstrap sample did not draw."""
    rows, weights = candidates.data.rows, candidates.outcome.weights
    if sample.frequencies is None or sample.copies is None:
        return Subsample(np.flatnonzero(np.bincount(sample.rows, minlength=rows) == 0))
    taken = np.bincount(sample.rows, sample.frequencies / sample.copies, rows)
    own = np.flatnonzero(left := cases.distinct_cases(weights) - taken)
    return cases.with_cases(weights, own, left[own])


def resample(candidates: CandidateSet, seed: int, number: int) -> CandidateSet:
    """The bootstrap sample of this number, coded by what its own rows teach."""
    return candidates.on_rows(drawn(candidates, seed, number))


def repeat(task: Callable[[int], T], count: int, workers: Workers) -> Repeated[T]:
    """Run the numbered selections. Ctrl-C keeps those that are done, and a few may fail."""
    done = until_interrupted(workers.run(partial(_attempt, task), count))
    failures = [each for each in done.values() if isinstance(each, BestSubsetError)]
    if len(failures) > _MOST_FAILING * len(done):
        raise InputError(
            "The selection failed on {:,} of {:,} samples of the rows: {}",
            len(failures),
            len(done),
            failures[0],
        )
    outcomes = {key: each for key, each in done.items() if not isinstance(each, BestSubsetError)}
    return Repeated(outcomes, failures, count)


def _attempt(task: Callable[[int], T], number: int) -> T | BestSubsetError:
    try:
        return task(number)
    except BestSubsetError as error:
        return error


def resampling_notes(candidates: CandidateSet, repeated: Repeated[T], unproved: int) -> list[str]:
    """How the samples were drawn, and which of their selections fell short."""
    done, notes = len(repeated.outcomes), candidates.dependence.resampling_notes()
    if unproved:
        notes.append(f"{unproved} of {done} selections are the best found, but not proved.")
    if failures := repeated.failures:
        text = "Left out {} of the samples, on which the selection failed: {}"
        notes.append(Message(text, len(failures), failures[0]))
    if repeated.interrupted:
        notes.append(f"Interrupted after {done + len(failures)} of {repeated.asked} samples.")
    return notes
