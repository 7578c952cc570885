"""The errors of a whole procedure on rows that it did not see, for intervals after selection."""

import copy
from collections.abc import Callable, Iterable
from numbers import Integral
from typing import Any

import numpy as np

from bestsubset.design.candidate_set import CandidateSet
from bestsubset.errors import BestSubsetError, InputError
from bestsubset.linalg.observations import Floats, Ints, Observations
from bestsubset.results import Fit, Result
from bestsubset.results.leverage import Leverage, numeric_part
from bestsubset.results.uncertainty import ErrorQuantiles, EventRates, Scored, Uncertainty
from bestsubset.validation.cases import distinct_cases
from bestsubset.validation.folds import Folds, make_folds
from bestsubset.validation.model_path import ModelPath

_NOISE_ROUNDS = 6

# Called with some rows; for a bootstrap, also with `seconds` and `threads` for any search.
Method = Callable[..., Fit | Result]


def folds_within(cv: Any, training: CandidateSet) -> Any:
    """`cv` for some training rows, with no more folds than they have distinct cases."""
    if not isinstance(cv, Integral):
        return cv
    if (weights := training.outcome.weights).frequencies is not None:
        return min(int(cv), int(distinct_cases(weights).sum()))
    return min(int(cv), len(np.unique(training.used_rows)))  # a resample repeats rows


def rerun(method: Callable[..., Result], cv: Any, rows: CandidateSet, **_limits: Any) -> Result:
    """Repeat a method that makes no search, and so needs no limits on one."""
    return method(rows, cv=folds_within(cv, rows))


def new_folds(final: Fit, candidates: CandidateSet, seed: int) -> Folds:
    """Other folds than those that chose the size, whose errors the choice has flattered."""
    divided = copy.copy(candidates)
    if nested_factors(final.candidates, final.terms):
        divided.dependence = candidates.dependence.without_groups()
    return make_folds(divided, None, seed + 1)


def held_out_errors(final: Fit, candidates: CandidateSet, method: Method, seed: int) -> Uncertainty:
    folds, parts, leverages = new_folds(final, candidates, seed), [], []
    for fold in range(len(folds.held_out)):
        training, held_out = folds.split(fold)
        rows = candidates.on_rows(training)
        try:
            chosen = method(rows)
        except BestSubsetError as error:
            raise InputError(
                "Intervals repeat the procedure on parts of the rows, and on {:,} it failed: {}",
                training.cases,
                error,
            ) from error
        if isinstance(chosen, Result) and chosen.interrupted:
            raise KeyboardInterrupt
        fit = chosen.best if isinstance(chosen, Result) else chosen
        data = fit.candidates.held_out(held_out)
        linear = ModelPath.of_fit(fit).linear_predictors(data)[:, 0]
        variances = _predict_gaps(fit, candidates, held_out.rows, data, linear)
        parts.append((data, linear, held_out.rows, variances))
        coding = numeric_part(fit.predictor.coding)
        if coding.terms and candidates.loss.outcome != "classes":
            new_rows = candidates.variables_of(coding.terms).iloc[held_out.rows]
            leverages.append(_leverage(fit).at(coding, new_rows))
        else:
            leverages.append(np.zeros(data.rows))
    folds_data, linears, positions, gap_variances = zip(*parts, strict=True)
    scored = Scored.of(folds_data, linears)
    if candidates.loss.outcome == "classes":
        clusters = candidates.dependence.clusters
        return EventRates.of(
            scored, None if clusters is None else clusters[np.concatenate(positions)]
        )
    leverage, of_gaps = np.concatenate(leverages), np.concatenate(gap_variances)
    if candidates.loss.outcome == "numbers" and of_gaps.any():
        of_gaps /= _noise(scored, leverage, of_gaps)
    return ErrorQuantiles.of(candidates.loss, scored, leverage + of_gaps, _leverage(final))


def _predict_gaps(
    fit: Fit, candidates: CandidateSet, rows: Ints, data: Observations, linear: Floats
) -> Floats:
    """Predict again, in `linear`, the held-out rows with gaps, and return what those leave unknown.

    They were filled from every candidate, but a new row has only the model's own terms.
    """
    variances, lacking = np.zeros(len(rows)), candidates.filled_rows(fit.terms)[rows]
    if lacking.any():
        model, offset = fit.predictor, None
        new_rows = candidates.variables_of(fit.terms).iloc[rows[lacking]]
        if model.coding.offset_name is not None:
            offset = np.zeros(len(new_rows)) if data.offset is None else data.offset[lacking]
        taken = (data.raw.y - data.y)[lacking]  # from the response, by the design's structure
        linear[lacking] = model.predict(new_rows, offset=offset, scale="link") - taken
        variances[lacking] = model.gap_variances(new_rows)
    return variances


def _noise(scored: Scored, leverages: Floats, of_gaps: Floats) -> float:
    """Estimate the variance of a complete row of weight 1, mostly from the rows that lack least."""
    squares, spreads = np.square(scored.y - scored.linear), 1 / scored.precisions + leverages
    overall = noise = np.average(squares / spreads, weights=scored.counts) + 1e-300
    for _ in range(_NOISE_ROUNDS):
        weights = scored.counts / np.square(1 + of_gaps / (noise * spreads))
        noise = max(np.average((squares - of_gaps) / spreads, weights=weights), noise / 10)
    return float(min(noise, overall))


def nested_factors(candidates: CandidateSet, terms: Iterable[str]) -> list[str]:
    """The factors behind these terms whose every level lies in one group.

    A model with one of them can predict for no new group.
    """
    if (groups := candidates.dependence.groups) is None:
        return []
    factors = candidates.variables_of(terms).select_dtypes("category")
    return [
        str(name)
        for name, column in factors.items()
        if len(np.unique(column.cat.codes + np.intp(len(column)) * groups.codes))
        == column.nunique()
    ]


def _leverage(fit: Fit) -> Leverage:
    candidates, coding = fit.candidates, numeric_part(fit.predictor.coding)
    data, x = candidates.data, np.zeros((candidates.data.rows, 0))
    if coding.terms:
        x = coding.matrix(candidates.variables_of(coding.terms))
    weights = data.row_weights
    if candidates.loss.outcome == "counts":
        linear = ModelPath.of_fit(fit).linear_predictors(data)[:, 0]
        weights = weights * np.clip(candidates.loss.mean(linear), 1e-100, 1e100)
    return Leverage.of(x, weights, data.intercept, fit.design_effect or 1.0)
