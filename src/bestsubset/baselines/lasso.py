"""bestsubset.lasso."""

import math
import numbers
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar

import numpy as np

from bestsubset.baselines.lasso_path import RELAXATIONS, Lasso, penalty_shares
from bestsubset.baselines.limits import refuse_rules, refuse_search_keywords
from bestsubset.design.candidate_set import CandidateSet
from bestsubset.errors import InputError, Message
from bestsubset.keywords import check_switch
from bestsubset.linalg.blas import blas_threads
from bestsubset.linalg.observations import Floats
from bestsubset.results import Fit, Result
from bestsubset.results.records import Tuning
from bestsubset.search.deadline import Deadline
from bestsubset.search.interface import SolverOptions
from bestsubset.selection import remarks
from bestsubset.selection.question import Question, as_candidates, make_problem, solver_options
from bestsubset.validation.cross_validation import Setting, Trained, cross_validate
from bestsubset.validation.folds import make_folds
from bestsubset.validation.model_path import ModelPath
from bestsubset.validation.workers import Counted, Workers
from bestsubset.verifier import Verifier, model_notes, scarcity_notes

_LONGEST_PATH = 100


class LassoResult(Result):
    """`best` has the shrunken coefficients, and their RSS as its `objective`.

    Its other figures, and the other models of `path`, are least-squares refits of their terms.
    """

    kind: ClassVar[str] = "lasso"

    @property
    def penalty(self) -> float:
        return self.details["penalty"]

    @property
    def relaxation(self) -> float:
        return self.details["relaxation"]


@dataclass(frozen=True)
class Shrinkage:
    relaxed: bool = False
    penalty: float | None = None  # None: chosen by validation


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
        relaxed: Blend the lasso with least squares on its terms, in a share chosen by validation.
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
            raise InputError(
                Message("Give `penalty`, or `cv` and `one_se` to choose it, not both.")
            )
    return select_lasso(
        as_candidates(data, response, candidate_keywords),
        Shrinkage(check_switch("relaxed", relaxed), penalty),
        Question(max_size=max_size, cv=cv, one_se=one_se),
        solver_options(seed=seed),
        Workers(jobs, scheduler),
        progress,
    )


def select_lasso(
    candidates: CandidateSet,
    shrinkage: Shrinkage,
    question: Question,
    options: SolverOptions,
    workers: Workers,
    progress: Counted | None = None,
) -> LassoResult:
    started = time.monotonic()
    refuse_rules("The lasso", candidates)
    # The penalty is on each term's own contribution, which must not depend on reference levels.
    candidates = candidates.reference_free()
    relaxations = RELAXATIONS if shrinkage.relaxed else (1.0,)
    with blas_threads(candidates.data):
        verifier = Verifier(candidates)
        fitter = Lasso(verifier.problem)
        largest = fitter.largest_penalty or 1.0
        shares = penalty_shares(verifier.problem)
        if shrinkage.penalty is not None:
            share = shrinkage.penalty / largest
            shares = np.append(shares[shares > share], share)
        models, rough = fitter.models(shares, relaxations)
        rows = {setting: row for row, setting in enumerate(_settings(shares, relaxations))}

        def describe(setting: Setting) -> Tuning:
            size = len(models.supports[rows[setting]])
            return {"penalty": -setting[0] * largest, "relaxation": -setting[1], "size": size}

        offered = list(rows) if shrinkage.penalty is None else list(rows)[-len(relaxations) :]
        cap = len(candidates.terms) if question.max_size is None else question.max_size
        eligible = [setting for setting in offered if describe(setting)["size"] <= cap]
        if not eligible:
            candidates.permitted_sizes(range(cap + 1))
            raise InputError("At this penalty the lasso has more terms than `max_size` ({}).", cap)
        chosen, validation = eligible[0], dict[str, Any]()
        if shrinkage.penalty is None or shrinkage.relaxed:
            folds = make_folds(candidates, question.cv, options.seed)
            train = partial(_train, shares, relaxations)
            chosen, validation["validation"] = cross_validate(
                candidates,
                train,
                folds,
                workers,
                question.one_se,
                among=eligible,
                describe=describe,
                progress=progress,
            )
        best, path = _fits(verifier, models, rows[chosen], question.max_size)
        notes = [*model_notes(verifier, best), *scarcity_notes(verifier)]
    if rough[rows[chosen] // len(relaxations)]:
        notes.append("The terms are so collinear that the lasso's coefficients are approximate.")
    point = describe(chosen)
    return LassoResult(
        candidates=candidates,
        best=best,
        path=path,
        method="relaxed " * shrinkage.relaxed + "group " * fitter.is_grouped + "lasso",
        criterion="cv" if validation else None,
        chosen_by="cv" if validation else "path",
        cap=cap if cap < len(candidates.terms) else None,
        notes=notes,
        seconds=time.monotonic() - started,
        options={
            **remarks.keywords_used(candidates, question, options),
            **{name: value for name, value in vars(shrinkage).items() if value},
        },
        details={"penalty": point["penalty"], "relaxation": point["relaxation"], **validation},
    )


def _settings(shares: Floats, relaxations: Sequence[float]) -> list[Setting]:
    """Negated, so that the most shrunken sorts first."""
    return [(-share, -relaxation) for share in shares.tolist() for relaxation in relaxations]


def _train(
    shares: Floats, relaxations: Sequence[float], training: CandidateSet, _: Deadline
) -> list[Trained]:
    """The penalties are shares of this fold's own largest, so not even the grid sees other rows."""
    models = Lasso(make_problem(training, Question())).models(shares, relaxations).models
    return [Trained(training, models, _settings(shares, relaxations))]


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
    numbers = [float(models.intercepts[row])] * data.intercept + values.tolist()
    shrunken = replace(refit, coefficients=dict(zip(refit.coefficients, numbers, strict=True)))
    losses = ModelPath.of_fit(shrunken).losses(data)
    rss = float(losses.means[0, 0] * losses.weights[0])
    path[place] = replace(shrunken, least_squares=refit.coefficients, objective=rss)
    return path[place], path
