"""How well a model predicts some rows: its errors, its discrimination and its calibration."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bestsubset.errors import SolverError
from bestsubset.linalg.compression import compress
from bestsubset.linalg.observations import Floats, Observations
from bestsubset.linalg.quantiles import case_quantiles
from bestsubset.linalg.roc import area_under, roc_curve
from bestsubset.losses.objective import Loss
from bestsubset.results import Fit
from bestsubset.validation.model_path import ModelPath

SLOPE = "calibration_slope"
_FLAT = 1e-12  # a spread of predictions that is this small a share of their size is rounding
_HUGE = 1e100  # far from the training rows, a mean can overflow
_BINS, _POINTS, _TAIL = 100, 25, 0.02
_SPAN = 2 / 3  # the share of the cases that each point of a calibration curve rests on


class Predicted(NamedTuple):
    """Rows, with one model's predictions or with those of each row's own fold."""

    data: Observations  # only its response and weights are read
    predictor: Floats  # linear, with any offset
    score: Floats  # what the terms add to it, beyond their mean on the rows that were fitted

    @classmethod
    def of(cls, fit: Fit, held_out: Observations | None = None) -> "Predicted":
        """On the fit's own rows, or on those that its candidates' `held_out` has coded."""
        own = fit.candidates.data
        data = held_out or own
        predictor = fitted = _linear_predictor(fit, own)
        if held_out is not None:
            predictor = _linear_predictor(fit, held_out)
        score = predictor - data.row_offsets - own.mean(fitted - own.row_offsets)
        if np.abs(score).max() <= _FLAT * np.abs(predictor).max():
            score = np.zeros(data.rows)
        return cls(replace(data.raw, x=np.empty((data.rows, 0))), predictor, score)

    @classmethod
    def pooled(cls, folds: Sequence["Predicted"]) -> "Predicted":
        """The rows of all folds together."""
        parts, predictors, scores = zip(*folds, strict=True)
        by_row = {
            name: np.concatenate([getattr(part, name) for part in parts])
            for name, values in vars(replace(parts[0])).items()
            if isinstance(values, np.ndarray)
        }
        return cls(replace(parts[0], **by_row), np.concatenate(predictors), np.concatenate(scores))


def _linear_predictor(fit: Fit, data: Observations) -> Floats:
    """With what an absorbed factor took from the response put back."""
    return ModelPath.of_fit(fit).linear_predictors(data)[:, 0] + (data.raw.y - data.y)


def measures(loss: Loss, rows: Predicted, total_weight: float) -> dict[str, float]:
    """The figures that suit the loss's outcome. A deviance is scaled to `total_weight`."""
    data, predictor = rows.data, rows.predictor
    with np.errstate(over="ignore", invalid="ignore"):
        error = float(data.mean(np.fmin(loss.errors(data.y, predictor), _HUGE)))
    if loss.outcome == "numbers":
        variance = data.total / data.row_weights.sum()
        figures = {
            "r2": 1 - error / variance if variance else math.nan,
            "rmse": math.sqrt(error),
            "mae": float(data.mean(np.abs(data.y - predictor))),
        }
    else:
        figures = {"deviance": error * total_weight}
    if loss.outcome == "classes":
        false, true = roc_curve(data.y, data.row_weights, rows.score + data.row_offsets)
        pairs = false[-1] * true[-1]
        figures["auc"] = area_under(false, true) / pairs if pairs else math.nan
        figures["brier"] = float(data.mean(brier_scores(data.y, loss.mean(predictor))))
    return figures


def brier_scores(y: Floats, chance: Floats) -> Floats:
    """The mean squared error of each row's trials."""
    return y * (1 - chance) ** 2 + (1 - y) * chance**2


def calibration_slope(loss: Loss, rows: Predicted) -> float:
    """The coefficient of the model's own predictor, when that is fitted as the only term.

    It is NaN if all predictions are the same, and infinite if they separate the response.
    """
    if not np.ptp(rows.score):
        return math.nan
    data, only = replace(rows.data, x=rows.score[:, None], intercept=True), np.zeros(1, np.intp)
    try:
        fit = loss.plain.fit(compress(data, only), only, only)
    except SolverError:
        return math.nan
    slope = float(fit.coefficients[0])
    return math.copysign(math.inf, slope) if np.any(getattr(fit, "separated", False)) else slope


class CalibrationGrid:
    """Smooths observed against predicted means, over the range that one model predicts.

    Rows are first summed in narrow bins, so that those of many resamples can simply be added.
    """

    def __init__(self, loss: Loss, rows: Predicted) -> None:
        self._loss = loss
        means, cases = loss.mean(rows.predictor), rows.data.row_frequencies
        inner = case_quantiles(means, cases, np.linspace(0, 1, _BINS + 1))
        # Other models predict other values, also where this one has only a few.
        self._edges = np.union1d(inner, np.linspace(inner[0], inner[-1], _BINS))
        self.points = np.unique(
            case_quantiles(means, cases, np.linspace(_TAIL, 1 - _TAIL, _POINTS))
        )
        reach = np.quantile(np.abs(inner - self.points[:, None]), _SPAN, axis=1)
        self._widths = np.maximum(reach, np.ptp(inner) / 10) / 2.5

    def sums(self, rows: Predicted) -> Floats:
        """By bin: the weight, and the weighted sums of the predicted and the observed means."""
        with np.errstate(over="ignore"):
            means = np.fmin(self._loss.mean(rows.predictor), _HUGE)
        bins, weights = np.searchsorted(self._edges, means), rows.data.row_weights
        count = len(self._edges) + 1
        return np.array([np.bincount(bins, weights * v, count) for v in (1, means, rows.data.y)])

    def smoothed(self, sums: Floats) -> Floats:
        """The observed mean at each of `points`, by local linear regression."""
        weights, predicted, observed = sums[:, sums[0] > 0]
        predicted, misses = predicted / weights, (observed - predicted) / weights
        curve = self.points.copy()
        for place, (point, width) in enumerate(zip(self.points, self._widths, strict=True)):
            distance = ((predicted - point) / width).clip(-30, 30)
            root = np.sqrt(weights) * np.exp(-np.square(distance) / 4)
            design = np.column_stack([root, root * distance])
            curve[place] += np.linalg.lstsq(design, root * misses, rcond=1e-6)[0][0]
        return curve
