"""Validation error over a method's settings, with the whole method repeated in each fold."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from bestsubset.design.candidate_set import CandidateSet
from bestsubset.errors import InfeasibleError
from bestsubset.linalg.blas import blas_threads
from bestsubset.linalg.observations import Floats
from bestsubset.results.records import Record
from bestsubset.search.problem import TIE
from bestsubset.validation.folds import Folds
from bestsubset.validation.model_path import Losses, ModelPath, joined

# The first number orders the settings, simplest first; the second is any other tuning value.
Setting = tuple[float, float]


class Offer(NamedTuple):
    """What a method makes of the training rows."""

    candidates: CandidateSet  # as the method coded them
    models: ModelPath
    settings: Sequence[Setting]  # one for each model
    proved: Sequence[bool] = ()  # likewise, for a method that proves anything


class Score(NamedTuple):
    settings: list[Setting]
    losses: Losses
    proved: list[bool]


Method = Callable[[CandidateSet], Sequence[Offer]]


def scoring(
    candidates: CandidateSet, method: Method, folds: Folds, loss: str = "squared"
) -> Callable[[int], Score]:
    """The task that scores one fold."""
    return partial(_score, candidates, method, folds, loss)


def _score(candidates: CandidateSet, method: Method, folds: Folds, loss: str, fold: int) -> Score:
    training, held_out = folds.split(fold)
    alone = len(folds.held_out) == 1
    with blas_threads(candidates.data):
        offers = method(candidates.on_rows(training))
        parts = [
            offer.models.losses(offer.candidates.held_out(held_out), loss, batched=alone)
            for offer in offers
        ]
    return Score(
        [setting for offer in offers for setting in offer.settings],
        Losses(np.hstack([part.means for part in parts]), parts[0].weights),
        [proved for offer in offers for proved in offer.proved],
    )


@dataclass(frozen=True, eq=False)
class Curve:
    """Only the settings that gave a model in every fold, in ascending order."""

    settings: list[Setting]
    errors: Floats
    std_errors: Floats
    folds: int
    share_proved: float | None

    @classmethod
    def from_scores(
        cls, by_fold: Mapping[int, Score], among: Iterable[Setting] | None = None
    ) -> "Curve":
        scores = [by_fold[fold] for fold in sorted(by_fold)]
        common = set(scores[0].settings if among is None else among)
        settings = sorted(common.intersection(*(score.settings for score in scores)))
        if not settings:
            raise InfeasibleError("No size that was asked for has a permitted model in every fold.")
        parts = []
        for score in scores:
            places = {setting: place for place, setting in enumerate(score.settings)}
            means = score.losses.means[:, [places[setting] for setting in settings]]
            parts.append(Losses(means, score.losses.weights))
        proved = [proved for score in scores for proved in score.proved]
        share = sum(proved) / len(proved) if proved else None
        return cls(settings, *joined(parts).summary(), len(scores), share)

    def choice(self, one_se: bool) -> int:
        """The lowest error or, with `one_se`, the simplest within a standard error of it."""
        lowest = int(self.errors.argmin())
        # Errors of exact fits differ only by rounding.
        slack = max(TIE * self.errors[lowest], 1e-20 * self.errors.max())
        if one_se:
            slack = np.fmax(slack, self.std_errors[lowest])
        simplest = self.settings[int(np.argmax(self.errors <= self.errors[lowest] + slack))][0]
        peers = [place for place, setting in enumerate(self.settings) if setting[0] == simplest]
        return min(peers, key=self.errors.__getitem__)

    def record(
        self, folds: Folds, one_se: bool, describe: Callable[[Setting], Record], loss: str
    ) -> Record:
        points = [
            {**describe(setting), "error": error, "std_error": std_error}
            for setting, error, std_error in zip(
                self.settings, self.errors.tolist(), self.std_errors.tolist(), strict=True
            )
        ]
        return {
            "scheme": folds.scheme,
            "folds": self.folds,
            "parameter": "penalty" if "penalty" in points[0] else "size",
            "loss": loss,
            "rule": "one_se" if one_se else "minimum",
            "share_proved": self.share_proved,
            "chosen": points[self.choice(one_se)],
            "minimum": points[self.choice(False)],
            "curve": points,
        }
