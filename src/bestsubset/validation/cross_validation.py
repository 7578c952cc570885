"""Tunes any method by its error on held-out rows, with the whole method repeated in each fold."""

import numbers
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from bestsubset.design.candidate_set import CandidateSet
from bestsubset.errors import InfeasibleError, InputError
from bestsubset.linalg.blas import blas_threads
from bestsubset.linalg.observations import Floats, Ints
from bestsubset.losses import BINOMIAL
from bestsubset.losses.objective import Loss
from bestsubset.results.records import CurvePoint, Tuning, Validation
from bestsubset.search.deadline import Deadline, catching_interrupts, leaving_at_interrupt
from bestsubset.search.problem import TIE
from bestsubset.validation.model_path import HeldOutLosses, ModelPath
from bestsubset.validation.workers import Workers

# The first number orders the settings, simplest first; the second is any other tuning value.
Setting = tuple[float, float]

DEFAULT_FOLDS = 10
_SHARE_FOR_FOLDS = 0.7  # of the time
_MOST_FOR_FOLDS = 0.9  # setting up very many folds can overrun; then the rest are left out


class Folds(NamedTuple):
    """Rows are positions among the candidate set's used rows."""

    scheme: str
    rows: int
    held_out: list[Ints]
    training: list[Ints] | None = None  # None: all the other rows

    def split(self, fold: int) -> tuple[Ints, Ints]:
        """The training rows and the held-out rows."""
        held_out = self.held_out[fold]
        if self.training is not None:
            return self.training[fold], held_out
        return np.delete(np.arange(self.rows), held_out), held_out


def strata(candidates: CandidateSet) -> Floats | None:
    """Each row's class, where parts of the rows have to keep the classes in proportion."""
    return BINOMIAL.pulls(candidates.data.y) if candidates.loss == BINOMIAL else None


def make_folds(candidates: CandidateSet, cv: Any, seed: int) -> Folds:
    """`cv` is a number of folds, a share to hold out, a splitter, or (training, held-out) pairs."""
    rows = candidates.data.rows
    # Copies of one row, as in a bootstrap sample, stay on one side.
    _, firsts, origin = np.unique(candidates.used_rows, return_index=True, return_inverse=True)
    distinct, classes = len(firsts), strata(candidates)
    places = np.random.default_rng(seed).permutation(distinct)
    if classes is not None:  # dealt out class by class
        places = np.argsort(np.lexsort((places, classes[firsts])))
    places, stratified = places[origin], "stratified " * (classes is not None)
    if cv is None:
        cv = min(DEFAULT_FOLDS, distinct)
    if isinstance(cv, numbers.Integral) and 2 <= int(cv) <= distinct:
        fold = places % int(cv)
        order = np.argsort(fold, kind="stable")
        held_out = np.split(order, np.cumsum(np.bincount(fold))[:-1])
        folds = Folds(f"{stratified}{cv}-fold cross-validation", rows, held_out)
    elif isinstance(cv, numbers.Real) and 0 < float(cv) < 1:
        held = np.flatnonzero(places < round(float(cv) * distinct))
        if classes is not None:
            held = np.flatnonzero(np.rint((places + 1) * float(cv)) > np.rint(places * float(cv)))
        folds = Folds(f"a {stratified}holdout of {len(held):,} rows", rows, [held])
    elif not isinstance(cv, str | bytes) and (hasattr(cv, "split") or isinstance(cv, Iterable)):
        folds = _users_folds(candidates, cv)
    else:
        raise InputError(
            "`cv` must be a number of folds from 2 to {}, a share to hold out such as "
            "0.25, or a splitter, not {!r}.",
            distinct,
            cv,
        )
    trained = map(len, folds.training) if folds.training else [rows - max(map(len, folds.held_out))]
    if min(trained) < 2 or min(map(len, folds.held_out)) < 1:
        raise InputError(
            f"Each split of the {rows:,} usable rows needs 2 rows to train on and 1 to hold out."
        )
    return folds


def _users_folds(candidates: CandidateSet, cv: Any) -> Folds:
    """The user numbers the rows of the table as given; those that were dropped are skipped."""
    used = candidates.used_rows
    total = max(len(used) + candidates.rows_dropped, int(used.max()) + 1)
    response = np.full(total, np.nan if strata(candidates) is None else 0.0)
    response[used] = candidates.data.y
    try:
        pairs = cv.split(np.zeros((total, 1)), response) if hasattr(cv, "split") else cv
        splits = [(_among(used, total, train), _among(used, total, test)) for train, test in pairs]
    except (TypeError, ValueError, IndexError) as error:
        raise InputError(
            "`cv` must give pairs of (training, held-out) positions among the table's "
            "{:,} rows; for groups, pass list(splitter.split(table, groups=...)). It "
            "failed: {}",
            total,
            error,
        ) from error
    if any(len(np.intersect1d(*split)) for split in splits):
        raise InputError.of("`cv` holds out rows that the same split also trains on.")
    splits = [split for split in splits if len(split[1])]
    if not splits:
        raise InputError.of("`cv` gave no split that holds out a usable row.")
    training, held_out = map(list, zip(*splits, strict=True))
    return Folds(f"the {len(splits)} splits given", len(used), held_out, training)


def _among(used: Ints, total: int, positions: Any) -> Ints:
    chosen = np.zeros(total, dtype=bool)
    chosen[np.asarray(positions)] = True
    return np.flatnonzero(chosen[used])


class Trained(NamedTuple):
    """What a method makes of the training rows."""

    candidates: CandidateSet  # as the method coded them
    models: ModelPath
    settings: Sequence[Setting]  # one for each model


Method = Callable[[CandidateSet, Deadline], Sequence[Trained]]


class _Score(NamedTuple):
    places: dict[Setting, int]  # each setting's column in `losses`
    losses: HeldOutLosses
    proved: list[bool]


def _subset_tuning(setting: Setting) -> Tuning:
    """A setting of a subset method is (size, −ridge), so that the simplest sorts first."""
    return {"size": int(setting[0]), "ridge": abs(setting[1])}


def cross_validate(
    candidates: CandidateSet,
    method: Method,
    folds: Folds,
    workers: Workers,
    one_se: bool,
    *,
    loss: Loss | None = None,
    among: Iterable[Setting] | None = None,
    describe: Callable[[Setting], Tuning] = _subset_tuning,
    deadline: Deadline | None = None,
) -> tuple[Setting, Validation]:
    """The chosen setting, and the curve.

    The folds share most of a `deadline`'s time, and the clock or Ctrl-C leaves the choice to those
    that are done. Without one, every fold is scored and Ctrl-C raises.
    """
    loss = loss or candidates.loss

    def score(seconds: float, interrupted: threading.Event | None, fold: int) -> _Score:
        (training, held_out), lone = folds.split(fold), len(folds.held_out) == 1
        with blas_threads(candidates.data):
            rows = candidates.on_rows(training)
            clock = Deadline(time.monotonic() + seconds, interrupted or threading.Event())
            paths = method(rows, clock)
            losses = HeldOutLosses.side_by_side(
                path.models.losses(path.candidates.held_out(held_out), loss, lone) for path in paths
            )
        settings = (setting for path in paths for setting in path.settings)
        proved = [proved for path in paths for proved in path.models.proved]
        return _Score({setting: place for place, setting in enumerate(settings)}, losses, proved)

    scores = _scores(score, len(folds.held_out), workers, deadline)
    common = set(scores[0].places if among is None else among)
    settings = sorted(common.intersection(*(score.places for score in scores)))
    if not settings:
        raise InfeasibleError("No size that was asked for has a permitted model in every fold.")
    errors, std_errors = HeldOutLosses.stacked(
        losses._replace(means=losses.means[:, [places[setting] for setting in settings]])
        for places, losses, _ in scores
    ).summary()
    curve: list[CurvePoint] = [
        {**describe(setting), "error": float(error), "std_error": float(std_error)}
        for setting, error, std_error in zip(settings, errors, std_errors, strict=True)
    ]
    chosen = _simplest(settings, errors, std_errors[errors.argmin()] if one_se else 0.0)
    proved = [proved for score in scores for proved in score.proved]
    return settings[chosen], {
        "scheme": folds.scheme,
        "folds": len(scores),
        "parameter": "penalty" if "penalty" in curve[0] else "size",
        "loss": loss.name,
        "rule": "one_se" if one_se else "minimum",
        "share_proved": sum(proved) / len(proved) if proved else None,
        "chosen": curve[chosen],
        "minimum": curve[_simplest(settings, errors, 0.0)],
        "curve": curve,
    }


def _scores(
    score: Callable[..., _Score], count: int, workers: Workers, deadline: Deadline | None
) -> list[_Score]:
    clock = deadline or Deadline()
    seconds = _SHARE_FOR_FOLDS * clock.seconds_left * min(max(workers.jobs, 1), count) / count
    # Only in this process can a fold see Ctrl-C.
    task = partial(score, seconds, clock.interrupted if workers.is_serial else None)
    watching = catching_interrupts if workers.is_serial else leaving_at_interrupt
    for_folds, scores = clock.within(_MOST_FOR_FOLDS * clock.seconds_left), {}
    with watching(deadline) if deadline else nullcontext():
        for fold, outcome in workers.run(task, count):
            scores[fold] = outcome
            if for_folds.stop:
                break
    if not scores:  # Ctrl-C came before any worker finished; heuristics score one fold here
        with catching_interrupts(clock):
            return [score(seconds, clock.interrupted, 0)]
    return [scores[fold] for fold in sorted(scores)]


def _simplest(settings: Sequence[Setting], errors: Floats, margin: float) -> int:
    """The place of the simplest setting whose error is within `margin` of the lowest."""
    # Errors of exact fits differ only by rounding.
    slack = np.fmax(max(TIE * errors.min(), 1e-20 * min(errors.max(), 1e6 * errors[0])), margin)
    simplest = settings[int(np.argmax(errors <= errors.min() + slack))][0]
    peers = [place for place, setting in enumerate(settings) if setting[0] == simplest]
    return min(peers, key=errors.__getitem__)
