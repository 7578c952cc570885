"""What the criteria divide −2 ln(likelihood) by: one figure for all models of a candidate set.

An idle column's score has the variance Σ w²(y − μ)², where the model assumes Σ w V(μ). Their ratio
is what such a column gains in deviance on average, under overdispersion and survey weights alike
(Lumley and Scott 2015). Pearson's χ²/df estimates the same figure, more precisely, if the variance
is proportional to V(μ)/w.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy.special import chdtrc

from bestsubset.criteria.definitions import Criterion, Numbers
from bestsubset.criteria.design_effect import estimate_design_effect
from bestsubset.fitting.newton import FamilyEstimate
from bestsubset.linalg.least_squares import Estimate
from bestsubset.linalg.observations import Floats, Ints, Observations, are_whole

if TYPE_CHECKING:
    from bestsubset.search.problem import Problem, Support

_CLEARLY = 0.05  # the level of the test for overdispersion
_PLAINLY = 0.01  # that of the test that the variance is not proportional to V(μ)/w
_MATTERS = 1.25  # and the least ratio of the two estimates that is acted on
_MATTERS_TO_TESTS = 1.5  # higher, since users compare these with R's quasi-families
_MATTERS_UNTESTED = 2.5  # that test has little power where a few rows hold most information
_OWN_COEFFICIENT = 0.98  # a row with this leverage has no residual to speak of
_AMPLE = 50  # degrees of freedom in all, or rows for each column
_DEAR_PILOT, _ENOUGH = 5e8, 20  # past these rows × columns², so many rows for each column suffice
_TRIED = 3  # single terms that are fitted at each step of the pilot model
_PILOT = "a model chosen by forward selection"


class Scale(NamedTuple):
    """The dispersion and the design effect, by which criteria divide the likelihood.

    In least squares the dispersion is 1, since its criteria estimate each model's variance.
    """

    dispersion: float = 1.0
    df: float = math.inf  # of the dispersion; finite where it was estimated
    source: str = ""  # where the dispersion comes from, in words
    design_effect: float | None = None  # of groups or times and, in least squares, of the weights
    kept: Support = ()  # terms that clearly matter, and that the design effect could hide

    @property
    def divisor(self) -> float:
        return self.dispersion * (self.design_effect or 1.0)

    def chi_squared(self, gain: Numbers) -> Numbers:
        """The likelihood-ratio statistic for this fall in a family's deviance."""
        return gain / self.dispersion

    def parts(self) -> dict[str, float]:
        """The factors of the divisor that are not 1, by their names in words."""
        named = {"dispersion": self.dispersion, "design effect": self.design_effect or 1.0}
        return {name: value for name, value in named.items() if value != 1}


def estimate_scale(
    problem: Problem,
    clusters: Ints | None = None,
    given: float | None = None,
    named: Support | None = None,
    doubts_weights: bool = False,
    matched: Ints | None = None,
) -> Scale:
    """The scale for a selection or, with `named`, for the tests of that model.

    A `given` dispersion stands for all of it. With `doubts_weights`, least squares allows for
    precision weights that the residuals contradict, as it does for survey weights. `matched` has
    each row's set, where a partial likelihood has small strata.
    """
    data = problem.data
    if given is not None and problem.family:
        return Scale(
            float(given), source="as given", design_effect=None if clusters is None else 1.0
        )
    if given is not None:
        return Scale(design_effect=float(given))
    scale = Scale()
    are_uneven = data.unit_weight * data.cases > _MATTERS * data.rows * data.mean_weight
    is_doubted = doubts_weights and data.has_arbitrary_scale and are_uneven
    if problem.family or is_doubted or data.weight_kind == "survey":
        scale = _of_independent_rows(problem, named)
    if data.level_bias > max(scale.dispersion, 1) and not data.has_arbitrary_scale:
        scale = Scale(data.level_bias, source="for the coefficients of small levels")
    if clusters is not None:
        effect, kept = estimate_design_effect(problem, clusters, matched, scale.dispersion)
        scale = scale._replace(design_effect=effect * (scale.design_effect or 1.0), kept=kept)
    return scale


def _of_independent_rows(problem: Problem, named: Support | None) -> Scale:
    data = problem.data
    if _is_yes_no(problem) and not data.has_arbitrary_scale:
        return Scale()  # one trial cannot be overdispersed
    if problem.objective.loss.estimated and not data.has_arbitrary_scale:
        return Scale()  # the family has a parameter for it
    if named is not None:
        return _from_model(problem, named, "the model that is tested", matters=_MATTERS_TO_TESTS)
    largest, is_table = problem.branches[0], problem.is_contingency_table
    full = largest.full
    rank = full.rank if full else 0
    if full is None or (rank > max(data.cases / 2, data.cases - _AMPLE) and not is_table):
        return _from_model(problem, problem.derived(forward_pilot), _PILOT)
    whole = _from_model(problem, tuple(range(problem.terms)), "the model with all terms")
    if is_table or _is_dear(data, rank) or whole == Scale() or data.cases >= _AMPLE * rank:
        return whole
    # With few rows for each column, idle terms bend to the heaviest rows and hide their spread.
    pilot = _from_model(problem, problem.derived(forward_pilot), _PILOT, is_clear=True)
    return max(whole, pilot, key=lambda scale: scale.divisor)


def _is_dear(data: Observations, rank: int) -> bool:
    """Whether a model is slow to fit, and has so many rows that finer corrections hardly matter."""
    return data.rows * rank**2 > _DEAR_PILOT and data.cases >= _ENOUGH * rank


def _is_yes_no(problem: Problem) -> bool:
    return problem.family is not None and problem.family.has_single_outcomes(problem.data)


class _Residuals(NamedTuple):
    """One model's residuals, for one case of each row. Separated rows are left out."""

    counts: Floats  # the rows' frequencies
    squares: Floats  # squared Pearson residuals
    information: Floats  # w V(μ)

    def mean_square(self, squares: Floats) -> float:
        """The mean of these squares, weighted by the information: Σ w²(y − μ)² / Σ w V(μ)."""
        return float(np.average(squares, weights=self.counts * self.information))


def _from_model(
    problem: Problem,
    support: Support,
    source: str,
    is_clear: bool = False,
    matters: float = _MATTERS,
) -> Scale:
    """Estimate the scale from one model. It may be clear already that the dispersion is not 1."""
    problem = problem.branch_of(support)
    family, data, fit = problem.family, problem.data, problem.plain_fit(support)
    linearised = problem.linearised(fit)
    rank = problem.least_squares(support).rank
    df = linearised.freedom(rank)
    if df < 1 or fit.objective <= problem.exact_deviance:
        if family and data.has_arbitrary_scale:
            return Scale(data.unit_weight, source="Kish's, from the weights alone")
        return Scale()
    rows = ~fit.separated_rows if isinstance(fit, FamilyEstimate) else np.ones(data.rows, bool)
    counts = data.row_frequencies[rows]
    squares, information = linearised.residuals[rows] ** 2, linearised.weights[rows]
    residuals = _Residuals(counts, squares / counts, linearised.free_weights[rows] / counts)
    pearson = float(squares.sum()) / df
    if family and data.has_group_effects:
        is_clear |= chdtrc(df, pearson * df) < _CLEARLY
        value = _within_groups(residuals, linearised.leverages[rows], pearson, matters)
        return (
            Scale(value, df, f"within groups, from {source}") if is_clear and value > 1 else Scale()
        )
    is_sampled = data.weight_kind == "survey" or _is_yes_no(problem)
    if not family:
        # Leverages can cost more than the whole search, so they wait for a sign that they matter.
        is_suspect = residuals.mean_square(residuals.squares) > matters**0.5 * pearson
        if np.ptp(data.case_weights) == 0 or not (is_sampled or is_suspect):
            return Scale()
    if family and data.structure.is_dense and _is_dear(data, rank):
        shares = rank * residuals.information / information.sum()
        leverages = shares / (1 + shares)  # those of rows whose columns are typical
    else:
        leverages = linearised.leverages[rows]
    of_scores, grows = _variance_of_scores(residuals, leverages, pearson)
    if is_sampled or of_scores > (matters if grows else _MATTERS_UNTESTED) * pearson:
        if not family:
            return Scale(design_effect=of_scores / pearson)
        return Scale(of_scores, df, f"the variance of the scores, from {source}")
    if not family:
        return Scale()
    # Farrington's (1996) correction keeps the statistic near χ² where the means are small.
    working = linearised.residuals[rows] / np.sqrt(information)
    growth = problem.glm.variance_growth(linearised.predictor[rows])
    corrected = pearson * df - float(counts @ (growth * working))
    is_clear |= pearson > 1 and chdtrc(df, max(corrected, 0.0)) < _CLEARLY
    are_counts = not data.has_arbitrary_scale and (
        family.outcome == "classes" or (family.outcome == "counts" and are_whole(data.y))
    )
    return (
        Scale(pearson, df, f"Pearson's, from {source}") if is_clear or not are_counts else Scale()
    )


def _within_groups(
    residuals: _Residuals, leverages: Floats, pearson: float, matters: float
) -> float:
    """Pearson's estimate or, if that understates it, the variance of the scores.

    A random intercept gives many rows a high leverage, and the finer corrections then overshoot.
    """
    of_scores = residuals.mean_square(residuals.squares / np.maximum(1 - leverages, 1e-12))
    return of_scores if of_scores > matters * pearson else pearson


def _variance_of_scores(
    residuals: _Residuals, leverages: Floats, pearson: float
) -> tuple[float, bool]:
    """Its ratio to the model's variance, and whether that is plainly above Pearson's estimate.

    If the squared residuals do not grow with the information, the quotient of the two estimates
    has a mean of 1. It is taken as a scaled χ², with the variance that permuting the rows gives.
    """
    is_free = leverages < _OWN_COEFFICIENT
    if not is_free.any():
        return pearson, False
    residuals, leverages = _Residuals(*(each[is_free] for each in residuals)), leverages[is_free]
    standardized, counts = residuals.squares / (1 - leverages), residuals.counts
    plain, weighted = np.average(standardized, weights=counts), residuals.mean_square(standardized)
    # A fit also draws the squared residual of a row with high leverage towards those of the others.
    unbiased = residuals.mean_square((standardized - leverages * pearson) / (1 - leverages))
    if weighted <= plain:
        return max(weighted, unbiased) or pearson, False
    spreads = [
        np.average(np.square(values / np.average(values, weights=counts) - 1), weights=counts)
        for values in (standardized, residuals.information)
    ]
    freedom = 2 * counts.sum() / max(spreads[0] * spreads[1], 1e-100)
    return max(weighted, unbiased), bool(chdtrc(freedom, freedom * weighted / plain) < _PLAINLY)


def forward_pilot(problem: Problem) -> Support:
    """Select forwards by EBICc on ln(deviance), which does not depend on the dispersion."""
    return min(_forward(branch, problem) for branch in problem.branches)[1]


def _forward(problem: Problem, whole: Problem) -> tuple[float, Support]:
    """The score and the model of forward selection, in one branch of the whole problem."""
    data, standard = problem.data, problem.standard
    criterion = Criterion("ebicc", data.cases, problem.terms, 1.0, problem.exact_deviance)

    def scored(support: Support) -> tuple[float, Support, Estimate]:
        fit, rank = problem.plain_fit(support), problem.least_squares(support).rank
        return float(criterion.score(fit.objective, rank, len(support))), support, fit

    score, support, fit = scored(tuple(problem.rules.forced.tolist()))
    forced = len(support)
    while len(support) < problem.terms:
        gains = np.square(problem.linearised(fit).scores @ data.x @ standard.transform)
        merits = np.bincount(problem.owners, gains) / problem.widths
        merits[list(support)] = -1.0
        leaders = np.argsort(-merits, kind="stable")[: problem.terms - len(support)].tolist()
        # Once the model is long, terms enter many at a time, since each fit is dear.
        batch = (len(support) - forced) // 4
        entering = [leaders[:batch]] if batch > _TRIED else [[term] for term in leaders[:_TRIED]]
        larger = (tuple(sorted({*support, *terms})) for terms in entering)
        trials = [scored(each) for each in larger if whole.branch_of(each) is problem]
        best = min(trials, key=lambda trial: trial[0], default=None)
        if best is None or not best[0] < score:
            break
        score, support, fit = best
    return score, support
