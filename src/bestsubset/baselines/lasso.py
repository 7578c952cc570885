"""bestsubset.lasso: its path on standardised terms, its relaxations, and their tuning."""

import math
import numbers
import time
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from bestsubset.baselines.family_lasso import FamilyLasso, PartialLasso
from bestsubset.baselines.linear_lasso import Lasso
from bestsubset.baselines.refusals import refuse_rules, refuse_search_keywords
from bestsubset.design.candidate_set import CandidateSet
from bestsubset.errors import InputError
from bestsubset.keywords import check_switch
from bestsubset.linalg.blas import blas_threads
from bestsubset.linalg.observations import Floats
from bestsubset.losses.family import Family
from bestsubset.results import Fit
from bestsubset.results.records import Details, Tuning
from bestsubset.results.result import LassoResult
from bestsubset.search.deadline import Deadline
from bestsubset.search.problem import Problem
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
    selection = SelectionOptions(max_size=max_size, cv=cv, one_se=one_se)
    options = solver_options(seed=seed)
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
