"""How well a model predicts some rows: its errors, its discrimination and its calibration."""

import math
from collections.abc import Sequence
from dataclasses import fields, replace
from numbers import Real
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pandas as pd

from bestsubset.design.candidate_set import CandidateSet
from bestsubset.errors import InputError, SolverError
from bestsubset.fitting.batch import batch_fits
from bestsubset.linalg.compression import compress
from bestsubset.linalg.observations import Floats, Observations
from bestsubset.linalg.quantiles import case_quantiles
from bestsubset.linalg.risk_sets import kaplan_meier
from bestsubset.linalg.roc import area_under, roc_curve
from bestsubset.losses.family import CanonicalFamily
from bestsubset.losses.objective import Loss
from bestsubset.losses.partial import PartialLikelihood
from bestsubset.results import Fit
from bestsubset.results.baseline import BaselineHazard
from bestsubset.validation.model_path import ModelPath

T = TypeVar("T")
SLOPE = "calibration_slope"
_FLAT = 1e-12  # a spread of predictions that is this small a share of their size is rounding
_HUGE = 1e100  # far from the training rows, a mean can overflow
_MODERATE = 20.0  # a linear predictor from which a fit needs no care
_BINS, _POINTS, _TAIL = 100, 25, 0.02
_SPAN = 2 / 3  # the share of the cases that each point of a calibration curve rests on


class Horizon(NamedTuple):
    """A time by which predicted and observed risks are compared."""

    time: float
    steps: Floats  # the table's times
    uncensored: Floats  # the share that is not yet censored: at the start, and past each step

    @classmethod
    def of(cls, candidates: CandidateSet, time: float | None) -> "Horizon | None":
        """Check the time, by default the events' median. None where there are no risks."""
        data, risk_sets = candidates.data, candidates.data.risk_sets
        if risk_sets is None or risk_sets.times is None or candidates.dependence.matched:
            if time is not None:
                raise InputError.of("`horizon` is for Cox's model, with no strata or large ones.")
            return None
        times, is_event = risk_sets.times, data.y > 0
        first, last = times[is_event].min(), times.max()
        if time is None:
            time = float(case_quantiles(times[is_event], data.row_frequencies[is_event], 0.5))
            if time >= last:
                return None
        elif isinstance(time, bool) or not isinstance(time, Real) or not first <= time < last:
            raise InputError(
                "`horizon` must be a time from the first event, {:g}, to before the end of "
                "follow-up, {:g}, not {!r}.",
                first,
                last,
                time,
            )
        # An event at the time of a censoring comes first.
        just_before = np.where(is_event, np.nextafter(times, -np.inf), times)
        steps, uncensored = kaplan_meier(just_before, 1 - data.y, data.row_weights)
        return cls(float(time), steps, np.append(1.0, uncensored))

    def outcomes(self, data: Observations) -> tuple[Floats, Floats]:
        """Whether each row has had its event, and a weight that makes up for censored rows."""
        assert data.risk_sets is not None
        times = data.risk_sets.row_times
        has_ended = times <= self.time
        last_seen = np.where(has_ended, np.nextafter(times, -np.inf), self.time)
        chances = self.uncensored[np.searchsorted(self.steps, last_seen, "right")]
        return data.y * has_ended, data.row_weights * np.where(has_ended, data.y, 1.0) / chances

    def risks(self, fit: Fit, fitted: Floats, data: Observations, predictor: Floats) -> Floats:
        """Each row's chance of the event by this time; NaN in a stratum that the fit lacks."""
        own, other = fit.candidates.data.risk_sets, data.risk_sets
        assert own is not None
        assert other is not None
        baseline = BaselineHazard.of(own, fit.candidates.outcome.strata, fitted).extended()
        strata = pd.Index(np.unique(own.strata)).get_indexer(pd.Index(other.strata))
        return 1 - baseline.survival(strata, predictor, np.array([self.time]))[:, 0]


class Predicted(NamedTuple):
    """Rows, with one model's predictions or with those of each row's own fold."""

    data: Observations  # with no columns
    predictor: Floats  # linear, with any offset
    score: Floats  # what the terms add to it, beyond their mean on the rows that were fitted
    mean: Floats  # with a horizon, the risk by then

    @classmethod
    def of(
        cls, fit: Fit, held_out: Observations | None = None, horizon: Horizon | None = None
    ) -> "Predicted":
        """Predict the fit's own rows, or those that its candidates' `held_out` has coded."""
        own = fit.candidates.data
        own = own.risk_sets.uncentred() if own.risk_sets else own
        data = held_out or own
        predictor = fitted = _linear_predictor(fit, own)
        if held_out is not None:
            predictor = _linear_predictor(fit, held_out)
        score = predictor - data.row_offsets - own.mean(fitted - own.row_offsets)
        if np.abs(score).max() <= _FLAT * np.abs(predictor).max():
            score = np.zeros(data.rows)
        if horizon is None:
            with np.errstate(over="ignore"):
                mean = np.fmin(fit.candidates.loss.mean(predictor), _HUGE)
        else:
            mean = horizon.risks(fit, fitted, data, predictor)
        return cls(_with_columns(data, np.empty((data.rows, 0))), predictor, score, mean)

    @classmethod
    def pooled(cls, folds: Sequence["Predicted"]) -> "Predicted":
        """The rows of all folds together."""
        parts, *figures = zip(*folds, strict=True)
        data = _joined(parts)
        if data.risk_sets:
            risk_sets = _joined([part.risk_sets for part in parts])
            data = replace(risk_sets, raw=replace(data, risk_sets=None)).uncentred()
        return cls(data, *map(np.concatenate, figures))

    @property
    def centred(self) -> Floats:
        """The linear predictor, less its model's mean, so that rows of all folds can be ranked."""
        return self.score + self.data.row_offsets

    def outcomes(self, horizon: Horizon | None) -> tuple[Floats, Floats, Floats]:
        """The predicted means, the observed ones and the weights, of the rows that have all."""
        observed, weights = self.data.y, self.data.row_weights
        if horizon is not None:
            observed, weights = horizon.outcomes(self.data)
        known = (weights > 0) & ~np.isnan(self.mean)
        return self.mean[known], observed[known], weights[known]


def _linear_predictor(fit: Fit, data: Observations) -> Floats:
    """The linear predictor, with what an absorbed factor took from the response put back."""
    return ModelPath.of_fit(fit).linear_predictors(data)[:, 0] + (data.raw.y - data.y)


def _with_columns(data: Observations, x: Floats) -> Observations:
    """The same responses, weights and risk sets, as a fit of these columns needs them."""
    if (risk_sets := data.risk_sets) is None:
        return replace(data.raw, x=x)
    return replace(risk_sets, raw=replace(risk_sets.raw, x=x), training=None).centred()


def _joined(parts: Sequence[T]) -> T:
    """The first of these dataclasses, with its arrays continued by those of the others."""
    first: Any = parts[0]
    names = [f.name for f in fields(first) if isinstance(getattr(first, f.name), np.ndarray)]
    arrays = {name: np.concatenate([getattr(part, name) for part in parts]) for name in names}
    return replace(first, **arrays)


def measures(
    loss: Loss, rows: Predicted, table: Observations, horizon: Horizon | None
) -> dict[str, float]:
    """The figures that suit the loss's outcome. A deviance is scaled to the size of `table`."""
    data, scale = rows.data, float(table.row_weights.sum() / rows.data.row_weights.sum())
    if isinstance(loss, PartialLikelihood):
        # Other rows have other risk sets and ties, so only the gain over no terms compares.
        gain = loss.total(data, data.row_offsets) - loss.total(data, rows.centred)
        in_order, pairs = loss.concordant_pairs(data, rows.centred)
        figures = {
            "deviance": loss.total(table, table.row_offsets) - scale * gain,
            "concordance": _share(in_order, pairs),
        }
    else:
        with np.errstate(over="ignore", invalid="ignore"):
            total = float(data.row_weights @ np.fmin(loss.errors(data.y, rows.predictor), _HUGE))
        figures = {"deviance": scale * total}
    if loss.outcome == "numbers":
        figures = {
            "r2": 1 - _share(total, data.total),
            "rmse": math.sqrt(total / data.row_weights.sum()),
            "mae": float(data.mean(np.abs(data.y - rows.predictor))),
        }
    if loss.outcome == "classes":
        false, true = roc_curve(data.y, data.row_weights, rows.centred)
        figures["auc"] = _share(area_under(false, true), false[-1] * true[-1])
    if loss.outcome == "classes" or horizon:
        chance, observed, weights = rows.outcomes(horizon)
        figures["brier"] = _share(float(weights @ brier_scores(observed, chance)), weights.sum())
    return figures


def _share(part: float, whole: float) -> float:
    return float(part / whole) if whole else math.nan


def brier_scores(y: Floats, chance: Floats) -> Floats:
    """The mean squared error of each row's trials."""
    return y * (1 - chance) ** 2 + (1 - y) * chance**2


def calibration_slope(loss: Loss, rows: Predicted) -> float:
    """The coefficient of the model's own predictor, when that is fitted as the only term.

    It is NaN if all predictions are the same, and infinite if they separate the response.
    """
    if not np.ptp(rows.score):
        return math.nan
    if loss.outcome == "numbers":
        score = rows.score - rows.data.mean(rows.score)
        y = rows.data.y - rows.data.mean(rows.data.y)
        return float(rows.data.mean(score * y) / rows.data.mean(score * score))
    data, only = _with_columns(rows.data, rows.score[:, None]), np.zeros(1, np.intp)
    compressed = compress(replace(data, intercept=loss.has_intercept), only)
    if isinstance(loss, CanonicalFamily) and np.abs(rows.predictor).max() < _MODERATE:
        quick = batch_fits(loss, compressed, only[None], rows.predictor, only_deviances=True)
        if not np.isnan(quick.objectives[0]):
            return float(quick.coefficients[0, 1])
    try:
        fit = loss.plain.fit(compressed, only, only)
    except SolverError:
        return math.nan
    slope = float(fit.coefficients[0])
    return math.copysign(math.inf, slope) if np.any(getattr(fit, "separated", False)) else slope


class CalibrationGrid:
    """Smooths observed against predicted means, over the range that one model predicts.

    Rows are first summed in narrow bins, so that those of many resamples can simply be added.
    """

    def __init__(self, rows: Predicted, horizon: Horizon | None) -> None:
        self._horizon = horizon
        means, cases = rows.mean, rows.data.row_frequencies
        inner = case_quantiles(means, cases, np.linspace(0, 1, _BINS + 1))
        # Other models predict other values, also where this one has only a few.
        self._edges = np.union1d(inner, np.linspace(inner[0], inner[-1], _BINS))
        self.points = np.unique(
            case_quantiles(means, cases, np.linspace(_TAIL, 1 - _TAIL, _POINTS))
        )
        if len(self.points) > _POINTS / 2:  # a curve, and not the few means of some factors
            self.points = np.linspace(self.points[0], self.points[-1], _POINTS)
        reach = np.quantile(np.abs(inner - self.points[:, None]), _SPAN, axis=1)
        self._widths = np.maximum(reach, np.ptp(inner) / 10) / 2.5

    def sums(self, rows: Predicted) -> Floats:
        """By bin: the weight, and the weighted sums of the predicted and the observed means."""
        means, observed, weights = rows.outcomes(self._horizon)
        bins, count = np.searchsorted(self._edges, means), len(self._edges) + 1
        return np.array([np.bincount(bins, weights * v, count) for v in (1, means, observed)])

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
