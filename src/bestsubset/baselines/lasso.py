"""bestsubset.lasso: its path on standardised terms, its relaxations, and their tuning."""

import math
import numbers
import time
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from bestsubset.baselines.family_lasso import FamilyLasso, PartialLasso
from bestsubset.baselines.group_lasso import group_lasso_path
from bestsubset.baselines.refusals import refuse_rules, refuse_search_keywords
from bestsubset.design.candidate_set import CandidateSet
from bestsubset.errors import InputError
from bestsubset.heuristics.updating_fit import Basis, Fitter
from bestsubset.keywords import check_switch
from bestsubset.linalg.blas import blas_threads
from bestsubset.linalg.observations import Floats, Ints
from bestsubset.losses.family import Family
from bestsubset.results import Fit
from bestsubset.results.records import Details, Tuning
from bestsubset.results.result import LassoResult
from bestsubset.search.deadline import Deadline
from bestsubset.search.problem import Problem, Support
from bestsubset.selection import remarks
from bestsubset.selection.options import (
    SelectionOptions,
    as_candidates,
    make_problem,
    make_verifier,
    solver_options,
)
from bestsubset.validation.cross_validation import Setting, Trained, cross_validate
from bestsubset.validation.folds import make_folds
from bestsubset.validation.held_out import rerun
from bestsubset.validation.model_path import ModelPath
from bestsubset.validation.repetition import Repetition
from bestsubset.validation.workers import Counted, Workers
from bestsubset.verifier import Verifier, model_notes, scarcity_notes

_LONGEST_PATH = 100
PENALTIES = 100
RELAXATIONS = (1.0, 0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3, 0.2, 0.1, 0.0)
_ROUGH = 1e-5  # a duality gap above this share of the RSS with no terms is worth a note
_ROUNDING = 1e-9


def lasso(
    data: Any,
    response: Any = None,
    *,
    relaxed: bool = False,
    penalty: float | None = None,
    max_size: int | None = None,
    cv: Any = None,
    one_se: bool = False,
    seed: int = 0,
    jobs: int = 1,
    scheduler: str | None = None,
    progress: Counted | None = None,
    **candidate_keywords: Any,
) -> LassoResult:
    """Fit the lasso on standardised terms; a factor's columns enter together (the group lasso).

    Args:
        data, response, **candidate_keywords: As for `select`. Forced terms carry no penalty.
        relaxed: Blend the lasso with the plain fit of its terms, in a share chosen by validation.
        penalty: Use this one, in the units of glmnet's lambda, in place of validation's choice.
        max_size: Choose only among models with at most this many terms.
        cv, one_se, seed, jobs, scheduler: As for `select`.
        progress: Called with the number of folds done, and the number in all.
    """
    refuse_search_keywords("The lasso", candidate_keywords)
    if penalty is not None:
        if not isinstance(penalty, numbers.Real) or not 0 < penalty < math.inf:
            raise InputError("`penalty` must be a positive number, not {!r}.", penalty)
        if not relaxed and (cv is not None or one_se):
            raise InputError.of("Give `penalty`, or `cv` and `one_se` to choose it, not both.")
    relaxed = check_switch("relaxed", relaxed)
    selection, options = (
        SelectionOptions(max_size=max_size, cv=cv, one_se=one_se),
        solver_options(seed=seed),
    )
    candidates = as_candidates(data, response, candidate_keywords, selection)
    workers, started = Workers(jobs, scheduler, progress), time.monotonic()
    refuse_rules("The lasso", candidates)
    # The penalty is on each term's own contribution, which must not depend on reference levels.
    candidates = candidates.reference_free()
    with blas_threads(candidates.data):
        verifier = make_verifier(candidates, SelectionOptions())
        fitter = LassoGrid(verifier.problem, relaxed)
        largest, shares = fitter.solver.largest_penalty, fitter.shares
        if penalty is not None:
            shares = np.append(shares[shares > penalty / largest], penalty / largest)
        models, rough = fitter.models(shares)
        rows = {setting: row for row, setting in enumerate(fitter.settings(shares))}

        def describe(setting: Setting) -> Tuning:
            size = len(models.supports[rows[setting]])
            return {"penalty": -setting[0] * largest, "relaxation": -setting[1], "size": size}

        offered = list(rows) if penalty is None else list(rows)[-len(fitter.relaxations) :]
        cap = len(candidates.terms) if max_size is None else max_size
        eligible = [setting for setting in offered if describe(setting)["size"] <= cap]
        if not eligible:
            candidates.permitted_sizes(range(cap + 1))
            raise InputError("At this penalty the lasso has more terms than `max_size` ({}).", cap)
        chosen, validation = eligible[0], Details()
        if penalty is None or relaxed:
            folds = make_folds(candidates, cv, options.seed)
            train = partial(_train, shares, relaxed)
            chosen, validation["validation"] = cross_validate(
                candidates, train, folds, workers, one_se, among=eligible, describe=describe
            )
        best, path = _fits(verifier, models, rows[chosen], max_size)
        notes = [*model_notes(verifier, best), *scarcity_notes(verifier)]
    if rough[rows[chosen] // len(fitter.relaxations)]:
        notes.append("The terms are so collinear that the lasso's coefficients are approximate.")
    point = describe(chosen)
    shrinkage = {key: value for key, value in (("relaxed", relaxed), ("penalty", penalty)) if value}
    again = partial(
        lasso, relaxed=relaxed, penalty=penalty, max_size=max_size, one_se=one_se, seed=seed
    )
    method = "group lasso" if fitter.solver.is_grouped else "lasso"
    result = LassoResult(
        candidates=candidates,
        best=best,
        path=path,
        method=f"relaxed {method}" if relaxed else method,
        criterion="cv" if validation else None,
        chosen_by="cv" if validation else "path",
        objective=candidates.loss.label,
        cap=cap if cap < len(candidates.terms) else None,
        notes=notes,
        seconds=time.monotonic() - started,
        options=remarks.keywords_used(candidates, selection, options) | shrinkage,
        details={"penalty": point["penalty"], "relaxation": point["relaxation"], **validation},
    )
    return result.made_by(Repetition(candidates, partial(rerun, again, cv), seed))


def _train(shares: Floats, relaxed: bool, training: CandidateSet, _: Deadline) -> list[Trained]:
    """Fit the path on one fold's training rows.

    The penalties are shares of this fold's own largest, so not even the grid sees other rows.
    """
    fitter = LassoGrid(make_problem(training, SelectionOptions()), relaxed)
    return [Trained(training, fitter.models(shares)[0], fitter.settings(shares))]


def _fits(
    verifier: Verifier, models: ModelPath, row: int, max_size: int | None
) -> tuple[Fit, list[Fit]]:
    """The chosen model, and the first model of each size that the path meets."""
    data, support = verifier.data, models.supports[row]
    highest = _LONGEST_PATH if max_size is None else max_size
    by_size = {len(s): s for s in reversed(models.supports) if len(s) <= highest}
    by_size[len(support)] = support
    path = verifier.fits([by_size[size] for size in sorted(by_size)])
    place = sorted(by_size).index(len(support))
    refit = path[place]
    values = models.coefficients[row, np.searchsorted(models.columns, refit.columns)]
    effects = None if models.effects is None else models.effects[row]
    values = data.with_intercept(models.intercepts[row], values)
    named = verifier.candidates.named(refit.columns, values, effects)
    losses = ModelPath.of_fit(replace(refit, coefficients=named)).losses(
        refit.candidates.data, refit.candidates.loss
    )
    path[place] = refit.shrunken(named, float(losses.means[0, 0] * losses.weights[0]))
    return path[place], path


class LassoGrid:
    """The penalties and relaxations that are tried, and the solver for the problem's family."""

    def __init__(self, problem: Problem, relaxed: bool) -> None:
        kind = FamilyLasso if isinstance(problem.family, Family) else PartialLasso
        self.solver = kind(problem) if problem.family else Lasso(problem)
        self.relaxations = RELAXATIONS if relaxed else (1.0,)
        rows, width = problem.data.cases - problem.data.structure.rank, problem.data.x.shape[1]
        # Of the least penalty that keeps every term out; glmnet's range.
        self.shares = np.geomspace(1, 1e-4 if rows > width else 1e-2, PENALTIES)

    def settings(self, shares: Floats) -> list[Setting]:
        """One for each of `models`. Negated, so that the most shrunken sorts first."""
        return [(-share, -blend) for share in shares.tolist() for blend in self.relaxations]

    def models(self, shares: Floats) -> tuple[ModelPath, list[bool]]:
        """A model for each relaxation of each share, and `Lasso.path`'s flags.

        A model is relaxation × the lasso + (1 − relaxation) × the plain fit of the lasso's terms.
        """
        lasso, rough = self.solver.path(shares)
        if len(self.relaxations) == 1:
            return lasso, rough
        indices = {support: place for place, support in enumerate(dict.fromkeys(lasso.supports))}
        refits = self.solver.refits(list(indices))
        blend, own = np.array(self.relaxations)[:, None], [indices[s] for s in lasso.supports]

        def blended(shrunken: Floats, plain: Floats) -> Floats:
            values = shrunken[:, None] * blend + plain[own, None] * (1 - blend)
            return values.reshape(len(shares) * len(blend), -1)

        slopes = blended(lasso.coefficients, refits.coefficients)
        intercepts = blended(lasso.intercepts[:, None], refits.intercepts[:, None])[:, 0]
        repeated = [support for support in lasso.supports for _ in blend]
        models = ModelPath(lasso.columns, slopes, intercepts, repeated)
        if lasso.effects is not None and refits.effects is not None:
            models = replace(models, effects=blended(lasso.effects, refits.effects))
        return models, rough


class Lasso:
    """Minimises ½|y − Σ X_t β_t|² + λ Σ √rank_t |β_t| over orthonormal terms X_t.

    Forced terms carry no penalty, so they are projected out of the others and the response.
    """

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        standard = problem.standard
        self._forced = Fitter(problem).fit(problem.rules.forced)
        # The penalty is on a term's whole spread, in the rows as they were given.
        scaled = problem.raw.standard
        free = scaled.live & ~np.isin(problem.owners, problem.rules.forced)
        self._columns = np.flatnonzero(free)
        self._terms, self._widths = np.unique(problem.owners[free], return_counts=True)
        vectors = self._forced.basis.vectors
        self._transform = standard.transform
        if scaled is standard:
            self._x = np.asfortranarray(standard.columns(self._columns))
        else:
            self._transform = sparse.csc_array(standard.transform * ~free + scaled.transform * free)
            self._x = np.asfortranarray(
                standard.centred(slice(None))[0] @ scaled.transform[:, free]
            )
        self._along = vectors @ self._x
        self._y = standard.y - self._forced.explained @ vectors
        if len(vectors):
            self._x -= vectors.T @ self._along
        gradient = np.bincount(problem.owners[free], (self._y @ self._x) ** 2, problem.terms)
        self._largest = float(np.sqrt(gradient[self._terms] / self._widths).max(initial=0.0))
        self.is_grouped, data = len(self._terms) < len(self._columns), problem.data
        # In the units of glmnet and scikit-learn, for columns of variance 1.
        unit = float(np.sqrt(data.total / (data.rows * data.mean_weight)))
        self.largest_penalty = self._largest * unit or 1.0

    def path(self, shares: Floats) -> tuple[ModelPath, list[bool]]:
        """At falling shares of the largest penalty; and where it stopped short of the optimum."""
        problem, forced = self.problem, self._forced
        shrunken, rough = self._solve(shares)
        active = shrunken != 0
        entered = active.any(axis=0)
        owners = problem.owners[self._columns]
        supports = [tuple(np.union1d(forced.terms, owners[row]).tolist()) for row in active]
        union = problem.columns(sorted(set().union(*supports)))
        lasso = np.zeros((len(shares), len(union)))
        lasso[:, np.searchsorted(union, self._columns[entered])] = shrunken[:, entered]
        left = forced.explained - shrunken @ self._along.T
        lasso[:, np.searchsorted(union, forced.basis.columns)] = left @ forced.basis.inverse.T
        return self._in_users_units(union, lasso, supports, self._transform), rough

    def refits(self, supports: list[Support]) -> ModelPath:
        """As `ModelPath.of_supports`, but sooner, since the columns are standard already."""
        union, y = self.problem.columns(sorted(set().union(*supports))), self.problem.standard.y
        coefficients = np.zeros((len(supports), len(union)))
        for row, support in zip(coefficients, supports, strict=True):
            basis = self._forced.fitter.extended(Basis.empty(len(y)), support)
            row[np.searchsorted(union, basis.columns)] = basis.inverse @ (basis.vectors @ y)
        return self._in_users_units(union, coefficients, supports, self.problem.standard.transform)

    def _in_users_units(
        self, union: Ints, beta: Floats, supports: list[Support], transform: sparse.csc_array
    ) -> ModelPath:
        standard, data = self.problem.standard, self.problem.data
        slopes = beta @ transform[:, union][union].T * standard.y_length
        intercepts = (data.mean(data.y) - slopes @ data.mean(data.x[:, union])) * data.intercept
        return ModelPath(union, slopes, intercepts, supports)

    def _solve(self, shares: Floats) -> tuple[Floats, list[bool]]:
        """The free coefficients at each share, a row for each; and where the solver fell short."""
        coefficients, rough = np.zeros((len(shares), len(self._columns))), [False] * len(shares)
        first = int(np.count_nonzero(shares >= 1))
        if first < len(shares) and self._largest**2 > self._forced.fitter.exact:
            penalties = shares[first:] * self._largest
            path, gaps = group_lasso_path(self._x, self._y, self._widths, penalties)
            coefficients[first:], rough[first:] = path, (gaps > _ROUGH).tolist()
        # A column on the point of entering can pick up a coefficient that is only rounding.
        coefficients[np.abs(coefficients) < _ROUNDING * self._largest] = 0.0
        return coefficients, rough
