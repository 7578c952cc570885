"""Tunes any method by its error on held-out rows, with the whole method repeated in each fold."""

import threading
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Literal, NamedTuple

import numpy as np

from bestsubset.design.candidate_set import CandidateSet
from bestsubset.errors import InfeasibleError
from bestsubset.linalg.blas import blas_threads
from bestsubset.linalg.observations import Floats
from bestsubset.losses.objective import Loss
from bestsubset.results.records import CurvePoint, Tuning, Validation
from bestsubset.search.deadline import Deadline, catching_interrupts, leaving_at_interrupt
from bestsubset.search.problem import TIE
from bestsubset.validation.folds import Folds
from bestsubset.validation.model_path import HeldOutLosses, ModelPath
from bestsubset.validation.workers import Workers
from bestsubset.verifier.profile import with_pilot_parameters

# The first number orders the settings, simplest first; the second is any other tuning value.
Setting = tuple[float, float]

_SHARE_FOR_FOLDS = 0.7  # of the time
_MOST_FOR_FOLDS = 0.9  # setting up very many folds can overrun; then the rest are left out
# For folds that must not be cut short: none begins after this share, or takes more than that.
_SHARE_FOR_WHOLE_FOLDS, _MOST_FOR_WHOLE_FOLD = 0.5, 0.3


class Trained(NamedTuple):
    """What a method makes of the training rows."""

    candidates: CandidateSet  # as the method coded them
    models: ModelPath
    settings: Sequence[Setting]  # one for each model


Method = Callable[[CandidateSet, Deadline], Sequence[Trained]]
# The place of a setting, from the settings, their errors and the total weight of the held-out rows.
Chooser = Callable[[Sequence[Setting], Floats, float], int]


class _Score(NamedTuple):
    places: dict[Setting, int]  # each setting's column in `losses`
    losses: HeldOutLosses
    proved: list[bool]


def _subset_tuning(setting: Setting) -> Tuning:
    """Name the parts of a setting, which is (size, −ridge) so that the simplest sorts first."""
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
    whole_folds: bool = False,
    central: Chooser | None = None,
) -> tuple[Setting, Validation]:
    """The chosen setting, and the curve.

    The folds share most of a `deadline`'s time, and the clock or Ctrl-C leaves the choice to those
    that are done. Without one, every fold is scored and Ctrl-C raises. With `whole_folds`, a
    lack of time leaves folds out sooner than it hurries them. Unless `one_se`, a `central` rule
    chooses in place of the lowest error.
    """
    loss = loss or candidates.loss

    def score(seconds: float, interrupted: threading.Event | None, fold: int) -> _Score:
        training, held_out = folds.split(fold)
        with blas_threads(candidates.data):
            rows = with_pilot_parameters(candidates.on_rows(training))
            own = rows.loss if loss.estimated else loss
            clock = Deadline(time.monotonic() + seconds, interrupted or threading.Event())
            paths = method(rows, clock)
            losses = HeldOutLosses.side_by_side(
                path.models.losses(path.candidates.held_out(held_out), own, folds.batches)
                for path in paths
            )
        settings = (setting for path in paths for setting in path.settings)
        proved = [proved for path in paths for proved in path.models.proved]
        return _Score({setting: place for place, setting in enumerate(settings)}, losses, proved)

    scores = _scores(score, len(folds.held_out), workers, deadline, whole_folds)
    common = set(scores[0].places if among is None else among)
    settings = sorted(common.intersection(*(score.places for score in scores)))
    if not settings:
        raise InfeasibleError("No size that was asked for has a permitted model in every fold.")
    held_out = HeldOutLosses.stacked(
        losses._replace(means=losses.means[:, [places[setting] for setting in settings]])
        for places, losses, _ in scores
    )
    errors, std_errors = held_out.summary()
    curve: list[CurvePoint] = [
        {**describe(setting), "error": float(error), "std_error": float(std_error)}
        for setting, error, std_error in zip(settings, errors, std_errors, strict=True)
    ]
    lowest = _simplest(settings, errors, 0.0)
    rule: Literal["minimum", "one_se", "median"]
    if one_se:
        rule, chosen = "one_se", _simplest(settings, errors, std_errors[errors.argmin()])
    elif central is not None:
        rule, chosen = "median", central(settings, errors, float(held_out.weights.sum()))
    else:
        rule, chosen = "minimum", lowest
    proved = [proved for score in scores for proved in score.proved]
    return settings[chosen], {
        "scheme": folds.scheme,
        "folds": len(scores),
        "parameter": "penalty" if "penalty" in curve[0] else "size",
        "loss": loss.name,
        "rule": rule,
        "share_proved": sum(proved) / len(proved) if proved else None,
        "chosen": curve[chosen],
        "minimum": curve[lowest],
        "curve": curve,
    }


def _scores(
    score: Callable[..., _Score],
    count: int,
    workers: Workers,
    deadline: Deadline | None,
    whole_folds: bool,
) -> list[_Score]:
    clock = deadline or Deadline()
    seconds = _SHARE_FOR_FOLDS * clock.seconds_left * min(max(workers.jobs, 1), count) / count
    for_folds = clock.share(_MOST_FOR_FOLDS)
    if whole_folds:
        seconds = max(seconds, _MOST_FOR_WHOLE_FOLD * clock.seconds_left)
        for_folds = clock.share(_SHARE_FOR_WHOLE_FOLDS)
    # Only in this process can a fold see Ctrl-C.
    task = partial(score, seconds, clock.interrupted if workers.is_serial else None)
    watching = catching_interrupts if workers.is_serial else leaving_at_interrupt
    scores = {}
    with watching(deadline) if deadline else nullcontext():
        for fold, outcome in workers.run(task, count, for_folds):
            scores[fold] = outcome
            if for_folds.stop:
                break
    if not scores:  # the clock or Ctrl-C came before any worker finished; one fold is scored here
        with catching_interrupts(clock):
            return [score(min(seconds, clock.seconds_left / 2), clock.interrupted, 0)]
    return [scores[fold] for fold in sorted(scores)]


def _simplest(settings: Sequence[Setting], errors: Floats, margin: float) -> int:
    """The place of the simplest setting whose error is within `margin` of the lowest."""
    # Errors of exact fits differ only by rounding.
    slack = np.fmax(max(TIE * errors.min(), 1e-20 * min(errors.max(), 1e6 * errors[0])), margin)
    simplest = settings[int(np.argmax(errors <= errors.min() + slack))][0]
    peers = [place for place, setting in enumerate(settings) if setting[0] == simplest]
    return min(peers, key=errors.__getitem__)
