"""Repeats a whole selection on bootstrap samples, for intervals and for honest performance."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bestsubset.design.candidate_set import CandidateSet
from bestsubset.design.spreads import with_ratios
from bestsubset.design.weights import Subsample
from bestsubset.errors import InputError, listed
from bestsubset.keywords import check_seconds, check_share, check_whole
from bestsubset.linalg.blas import blas_threads
from bestsubset.linalg.observations import Floats
from bestsubset.losses.family import Family
from bestsubset.losses.likelihood import Likelihood
from bestsubset.results import INTERCEPT, Fit, Result
from bestsubset.results.bootstrap import RESAMPLE_SECONDS, Bootstrap
from bestsubset.validation.folds import Folds
from bestsubset.validation.held_out import Method, nested_factors, new_folds
from bestsubset.validation.performance import (
    SLOPE,
    CalibrationGrid,
    Horizon,
    Predicted,
    calibration_slope,
    measures,
)
from bestsubset.validation.resampling import (
    check_resamples,
    drawn,
    is_small_search,
    left_out,
    repeat,
    resampling_notes,
)
from bestsubset.validation.workers import Workers

# With fewer than these for each candidate column, a resample shares too much with the table.
_CASES_PER_COLUMN, _EVENTS_PER_COLUMN = 4, 2  # groups count as events do
_RESAMPLES_PER_ROUND = 50  # for this many, the folds are drawn once more
# With a χ² under this for each column, and so much more, a model may be nothing but noise.
_FAINT_PER_COLUMN, _FAINT_MARGIN = 2, 10
# The slope on the rows that resamples leave out, as a share of that on the table, which confirms
# none of the corrected slope, and all of it. Noise gives about 0, and weak effects 0.5 or more.
_UNCONFIRMED, _CONFIRMED = 0.3, 0.4
_FEW_CLUSTERS = 20
_FEW_IN_A_TAIL = 2


class _Scores(NamedTuple):
    figures: dict[str, float]
    bins: Floats | None  # for the calibration curve


class _Draw(NamedTuple):
    """The selection on one bootstrap sample."""

    terms: list[str]
    coefficients: dict[str, float]  # NaN where the sample cannot tell
    proved: bool
    own: _Scores | None = None  # on the sample, and on the table
    original: _Scores | None = None
    left_out_slope: float = math.nan


class _Fold(NamedTuple):
    predicted: Predicted
    proved: bool


class _Correction(NamedTuple):
    """How the apparent scores are corrected."""

    reason_for_folds: str | None = None
    scores_draws: bool = True  # on the table, for their optimism
    checks_left_out: bool = False  # the slope on the rows that each resample lacks


class _Corrected(NamedTuple):
    figures: dict[str, float]
    curve: Floats | None

    def with_slope(self, slope: float) -> "_Corrected":
        """With this calibration slope, and the curve tilted to match."""
        before, curve = self.figures[SLOPE], self.curve
        if curve is not None and before > 0:
            curve = curve.mean() + (curve - curve.mean()) * slope / before
        return _Corrected(self.figures | {SLOPE: slope}, curve)


class _Scorer:
    """Scores every model as the chosen one is scored."""

    def __init__(self, best: Fit, horizon: Horizon | None) -> None:
        self.loss, self.horizon = best.candidates.loss, horizon
        rows = Predicted.of(best, None, horizon)
        self._table = rows.data
        has_means = self.loss.has_intercept or horizon
        self.grid = CalibrationGrid(rows, horizon) if has_means and np.ptp(rows.score) else None
        self.apparent = self.on_own_rows(best)

    def predicted(self, fit: Fit, others: Subsample | None = None) -> Predicted:
        """On these rows of the table, or else on the fit's own."""
        held_out = None if others is None else fit.candidates.held_out(others)
        return Predicted.of(fit, held_out, self.horizon)

    def __call__(self, rows: Predicted, slope: float | None = None) -> _Scores:
        figures = measures(self.loss, rows, self._table, self.horizon)
        figures[SLOPE] = calibration_slope(self.loss, rows) if slope is None else slope
        return _Scores(figures, self.grid.sums(rows) if self.grid else None)

    def on_own_rows(self, fit: Fit) -> _Scores:
        rows, candidates = self.predicted(fit), fit.candidates
        is_plain = fit.refit is None and not fit.separated and candidates.loss == self.loss
        is_plain &= not candidates.data.has_group_effects  # it is scored without those
        # No other multiple of such a fit's predictor fits its own rows better.
        is_calibrated = is_plain and candidates.data.intercept and np.ptp(rows.score)
        return self(rows, 1.0 if is_calibrated else None)


@dataclass(frozen=True)
class _Tasks:
    """The numbered tasks: the folds, so that Ctrl-C leaves them whole, and then the resamples."""

    candidates: CandidateSet
    procedure: Method
    seed: int
    scorer: _Scorer
    correction: _Correction
    splits: list[tuple[Folds, int]]

    def __call__(self, number: int) -> _Draw | _Fold:
        with blas_threads(self.candidates.data):
            if number < len(self.splits):
                return self._fold(*self.splits[number])
            return self._draw(number - len(self.splits))

    def _fold(self, folds: Folds, fold: int) -> _Fold:
        training, held_out = folds.split(fold)
        result = self._selected(self.candidates.on_rows(training))
        predicted = self.scorer.predicted(result.best, held_out)
        return _Fold(predicted, result.is_fully_proved)

    def _draw(self, number: int) -> _Draw:
        sample = drawn(self.candidates, self.seed, number)
        result = self._selected(self.candidates.on_rows(sample))
        best = result.best
        unknown = dict.fromkeys(best.not_identifiable, math.nan)
        draw = _Draw(best.terms, best.coefficients | unknown, result.is_fully_proved)
        if self.correction.checks_left_out and (others := left_out(self.candidates, sample)).cases:
            slope = calibration_slope(self.scorer.loss, self.scorer.predicted(best, others))
            draw = draw._replace(left_out_slope=slope)
        if not self.correction.scores_draws:
            return draw
        table = self.scorer.predicted(best, Subsample(np.arange(self.candidates.data.rows)))
        return draw._replace(own=self.scorer.on_own_rows(best), original=self.scorer(table))

    def _selected(self, rows: CandidateSet) -> Result:
        result = self.procedure(rows)
        assert isinstance(result, Result)
        if result.interrupted:
            raise KeyboardInterrupt  # the whole bootstrap is meant, not this one search
        return result


def bootstrap(
    candidates: CandidateSet,
    procedure: Method,
    result: Result,
    *,
    resamples: int,
    level: float,
    horizon: float | None,
    seed: int | None,
    time_limit: float | None,
    **parallel: Any,
) -> Bootstrap:
    """See `Result.bootstrap`. `procedure` made `result` from these candidates."""
    resamples, level = check_resamples(resamples, 2), check_share("level", level)
    seed = check_whole("seed", result.options["seed"] if seed is None else seed)
    seconds, workers = check_seconds("time_limit", time_limit), Workers(**parallel)
    if time_limit is RESAMPLE_SECONDS:
        seconds = min(RESAMPLE_SECONDS, result.options.get("time_limit", math.inf))
    best, scorer = result.best, _Scorer(result.best, Horizon.of(candidates, horizon))
    correction = _correction_for(candidates, best, scorer)
    reason = correction.reason_for_folds
    rounds = _rounds_of_folds(candidates, best, resamples, seed) if reason else []
    splits = [(folds, fold) for folds in rounds for fold in range(len(folds.held_out))]
    threads = None if workers.is_serial and not is_small_search(result) else 1
    limited = partial(procedure, seconds=seconds, threads=threads)
    tasks = _Tasks(candidates, limited, seed, scorer, correction, splits)
    repeated = repeat(tasks, len(splits) + resamples, workers)
    outcomes = repeated.outcomes
    draws = [each for each in outcomes.values() if isinstance(each, _Draw)]
    held_out = [
        [
            each.predicted
            for number, each in outcomes.items()
            if isinstance(each, _Fold) and splits[number][0] is folds
        ]
        for folds in rounds
    ]
    held_out = [folds for folds in held_out if folds]
    if not draws or (rounds and not held_out):
        if repeated.interrupted:
            raise KeyboardInterrupt
        raise InputError("The selection failed on parts of the rows: {}", repeated.failures[0])
    corrected, curve = _corrected(scorer, correction, draws, held_out)
    scheme = "optimism"
    if rounds:
        scheme = rounds[0].scheme + (f", {len(rounds)} times" if len(rounds) > 1 else "")
    proved = sum(each.proved for each in outcomes.values())
    is_search = result.solver is not None
    inclusion = _inclusion(candidates.terms, draws)
    notes = resampling_notes(candidates, repeated, len(outcomes) - proved if is_search else 0)
    if reason:
        notes.append(f"Performance comes from held-out folds, because {reason}.")
    return Bootstrap(
        selection=result,
        resamples=len(draws),
        level=level,
        interrupted=repeated.interrupted,
        share_proved=proved / len(outcomes) if is_search else None,
        inclusion=inclusion,
        coefficients=_coefficients(result, draws, inclusion, level),
        correction=scheme,
        horizon=scorer.horizon.time if scorer.horizon else None,
        performance=pd.DataFrame({"apparent": scorer.apparent.figures, "corrected": corrected}),
        calibration=_calibration(scorer, curve),
        notes=[*notes, *_cautions(candidates, best, draws, level)],
        options={
            "resamples": resamples,
            "level": level,
            "horizon": horizon,
            "seed": seed,
            "time_limit": time_limit,
        },
    )


def _correction_for(candidates: CandidateSet, best: Fit, scorer: _Scorer) -> _Correction:
    """Use folds where scoring a resample's model on the table would not measure the optimism."""
    data, loss, columns = candidates.data, candidates.loss, len(candidates.column_names)
    groups, order = candidates.dependence.groups, candidates.dependence.order
    if nested_factors(best.candidates, best.terms):
        return _Correction("the model can predict only new rows of the groups that it knows", False)
    if order is not None:
        return _Correction("a resample would predict the past from the future", False)
    scarce = None
    if _CASES_PER_COLUMN * columns > data.cases:
        scarce = f"{data.cases:,} cases"
    elif groups and max(_EVENTS_PER_COLUMN * columns, _FEW_CLUSTERS) > groups.levels:
        scarce = f"{groups.levels:,} groups"
    elif isinstance(loss, Likelihood) and _EVENTS_PER_COLUMN * columns > loss.events(data):
        scarce = f"{loss.events(data):.0f} {loss.events_name}"
    is_separated = math.isinf(scorer.apparent.figures[SLOPE])
    if scarce:
        reason = f"the bootstrap corrects too little with {columns:,} columns and {scarce}"
        return _Correction(reason, not is_separated)
    if is_separated:
        return _Correction("the model separates its own rows", False)
    chi_squared = _chi_squared(best) if best.terms else 0.0
    if chi_squared < columns:
        reason = f"the model explains no more than {columns:,} columns of noise would"
        return _Correction(reason, bool(best.terms), bool(best.terms))
    return _Correction(checks_left_out=chi_squared < _FAINT_PER_COLUMN * columns + _FAINT_MARGIN)


def _chi_squared(fit: Fit) -> float:
    """The likelihood-ratio statistic against no terms, to which an idle column adds 1."""
    left = max(1 - (fit.deviance_explained or 0.0), 1e-100)
    if fit.candidates.loss.outcome == "numbers":
        return -fit.candidates.data.cases * math.log(left) / fit.divisor
    return fit.deviance * (1 / left - 1) / fit.divisor


def _rounds_of_folds(candidates: CandidateSet, best: Fit, resamples: int, seed: int) -> list[Folds]:
    rounds = 1 if candidates.dependence.order else math.ceil(resamples / _RESAMPLES_PER_ROUND)
    return [new_folds(best, candidates, seed + turn) for turn in range(rounds)]


def _corrected(
    scorer: _Scorer, correction: _Correction, draws: list[_Draw], rounds: list[list[Predicted]]
) -> _Corrected:
    """The scores for new rows: by any folds, and otherwise less their optimism.

    The bootstrap's slope is right on average where there are real effects, but near 0.5 on noise.
    A held-out slope is right on noise, and too low otherwise. So, in the manner of Efron and
    Tibshirani's .632+ rule, the first counts as far as the second confirms it.
    """
    if not correction.scores_draws:
        return _held_out(scorer, rounds)
    resampled = _less_optimism(scorer, draws)
    corrected = _held_out(scorer, rounds) if rounds else resampled
    if not 0 < (slope := resampled.figures[SLOPE]) < math.inf:
        return corrected
    if correction.checks_left_out:
        on_table = _median(draw.original.figures[SLOPE] for draw in draws if draw.original)
        share = _median(draw.left_out_slope for draw in draws) / on_table if on_table > 0 else 0.0
        if math.isnan(share):
            return corrected
        slope *= float(np.interp(share, (_UNCONFIRMED, _CONFIRMED), (0, 1)))
        return _Corrected(corrected.figures | {SLOPE: slope}, resampled.with_slope(slope).curve)
    if (held_out := corrected.figures[SLOPE]) < slope:
        return corrected.with_slope(held_out + (slope - held_out) * held_out / slope)
    return corrected


def _less_optimism(scorer: _Scorer, draws: list[_Draw]) -> _Corrected:
    """The apparent scores, less what each resample's model loses on the table (Efron 1983)."""
    own = [draw.own for draw in draws if draw.own]
    original = [draw.original for draw in draws if draw.original]
    optimism = _typical(_figures(own) - _figures(original))
    corrected = {name: value - optimism[name] for name, value in scorer.apparent.figures.items()}
    if scorer.grid is None:
        return _Corrected(corrected, None)
    apparent = _curve(scorer.grid, [scorer.apparent])
    return _Corrected(
        corrected, apparent - (_curve(scorer.grid, own) - _curve(scorer.grid, original))
    )


def _held_out(scorer: _Scorer, rounds: list[list[Predicted]]) -> _Corrected:
    scores = [scorer(Predicted.pooled(folds)) for folds in rounds]
    figures = _typical(_figures(scores))
    # What chance gives one fold it takes from the others, so noise tends to a slope under 0.
    figures[SLOPE] = float(np.maximum(figures[SLOPE], 0.0))
    return _Corrected(figures, _curve(scorer.grid, scores) if scorer.grid else None)


def _figures(scores: Iterable[_Scores]) -> pd.DataFrame:
    return pd.DataFrame([each.figures for each in scores])


def _typical(figures: pd.DataFrame) -> dict[str, float]:
    """Means, but the median of the slopes: a model that is nearly flat can have any slope."""
    return figures.drop(columns=SLOPE).mean().to_dict() | {SLOPE: _median(figures[SLOPE])}


def _median(slopes: Iterable[float]) -> float:
    return float(pd.Series(list(slopes), dtype=float).dropna().median())


def _curve(grid: CalibrationGrid, scores: Iterable[_Scores]) -> Floats:
    return grid.smoothed(np.sum([each.bins for each in scores if each.bins is not None], axis=0))


def _calibration(scorer: _Scorer, corrected: Floats | None) -> pd.DataFrame | None:
    if scorer.grid is None:
        return None
    apparent, loss = _curve(scorer.grid, [scorer.apparent]), scorer.loss
    curves = {"predicted": scorer.grid.points, "apparent": apparent, "corrected": corrected}
    table = pd.DataFrame(curves)
    if scorer.horizon:
        return table.clip(0, 1)
    return table.clip(loss.lowest_mean, loss.highest_mean) if isinstance(loss, Family) else table


def _inclusion(terms: Sequence[str], draws: list[_Draw]) -> dict[str, float]:
    counts = Counter(term for draw in draws for term in draw.terms)
    return {term: counts[term] / len(draws) for term in sorted(terms, key=lambda t: -counts[t])}


def _coefficients(
    result: Result, draws: list[_Draw], inclusion: dict[str, float], level: float
) -> pd.DataFrame:
    """Percentiles of each column's coefficient, which is 0 where its term is left out."""
    candidates, best = result.candidates, result.best
    coding, owners = candidates.coding, dict[str, str | None]()
    # An absorbed factor's levels are too many to list, and the intercept is one of them.
    if candidates.data.intercept and candidates.absorbed is None:
        owners[INTERCEPT] = None
    terms = [term for term in candidates.terms if candidates.is_listed(term)]
    for term in terms:
        owners |= dict.fromkeys(coding.column_names[coding.span(term)], term)
    used = [term for term in terms if inclusion[term] or term in best.terms]
    shares = {name: 1.0 if term is None else inclusion[term] for name, term in owners.items()}
    seen = [name for name, share in shares.items() if share]
    values = pd.DataFrame([draw.coefficients for draw in draws], columns=seen, dtype=float)
    models = [{None, *draw.terms} for draw in draws]
    is_in = np.array([[owners[name] in model for name in seen] for model in models], bool)
    values = values.where(is_in, 0.0)
    limits = values.quantile([0.5, (1 - level) / 2, (1 + level) / 2]).T
    table = limits.set_axis(["median", "low", "high"], axis=1).reindex(list(owners), fill_value=0.0)
    if fixed := _groups_own_terms(candidates, used):
        table.loc[[name for name, term in owners.items() if term in (None, *fixed)]] = math.nan
    table.insert(0, "estimate", [best.coefficients.get(name, 0.0) for name in owners])
    table = table.assign(inclusion=pd.Series(shares), term=pd.Series(owners))
    return with_ratios(table, candidates, used)


def _groups_own_terms(candidates: CandidateSet, terms: Iterable[str]) -> list[str]:
    """Those with a coefficient for each group. Drawing whole groups shows nothing of its error."""
    recipes = {term: candidates.coding.recipe(term) for term in terms}
    with_factors = [term for term, recipe in recipes.items() if recipe.factors]
    nested = set(nested_factors(candidates, with_factors))
    return [term for term in with_factors if nested.intersection(recipes[term].factors)]


def _cautions(candidates: CandidateSet, best: Fit, draws: list[_Draw], level: float) -> list[str]:
    notes, clusters = [], candidates.dependence.clusters
    if clusters is not None and (count := clusters.max() + 1) < _FEW_CLUSTERS:
        units = "groups" if candidates.dependence.groups else "blocks of time"
        notes.append(f"With only {count} {units} to draw from, the percentiles are too narrow.")
    if len(draws) * (1 - level) / 2 < _FEW_IN_A_TAIL:
        notes.append(f"The outer percentiles are rough with only {len(draws):,} resamples.")
    size = float(np.median([len(draw.terms) for draw in draws]))
    if size > 1.5 * best.size + 1:
        notes.append(
            f"The resamples' models have a median of {size:g} terms, and this one has {best.size}. "
            "Repeated rows make idle terms look useful, so inclusion shares are too high."
        )
    if fixed := _groups_own_terms(candidates, filter(candidates.is_listed, best.terms)):
        notes.append(
            f"The levels of {listed(fixed)}, and the intercept, have no percentiles: a group is "
            "the same in every resample that draws it."
        )
    if candidates.dependence.is_random:
        notes.append("Every score is that of predictions for a new group, whose effect is unknown.")
    if candidates.absorbed is not None:
        notes.append(f"The coefficients of {candidates.absorbed} and the intercept are not listed.")
    return notes
