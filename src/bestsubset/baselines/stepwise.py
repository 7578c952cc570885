"""bestsubset.stepwise."""

import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from bestsubset.baselines.refusals import refuse_rules, refuse_search_keywords
from bestsubset.baselines.walk import (
    Levels,
    OwnDeviance,
    RobustTests,
    Visit,
    Walk,
    run_on,
    settle,
    top_down,
)
from bestsubset.criteria.definitions import CRITERIA, Criterion, figure_of
from bestsubset.design.candidate_set import CandidateSet
from bestsubset.errors import InputError
from bestsubset.keywords import check_choice, check_share
from bestsubset.linalg.blas import blas_threads
from bestsubset.results import Fit
from bestsubset.results.records import Details, StepRecord
from bestsubset.results.result import StepwiseResult
from bestsubset.search.deadline import Deadline
from bestsubset.search.problem import TIE, Problem
from bestsubset.selection import remarks
from bestsubset.selection.options import (
    SelectionOptions,
    as_candidates,
    choosing_verifier,
    make_verifier,
    solver_options,
)
from bestsubset.selection.plan import Plan, make_plan
from bestsubset.validation.cross_validation import Trained, cross_validate
from bestsubset.validation.folds import make_folds
from bestsubset.validation.held_out import rerun
from bestsubset.validation.model_path import ModelPath
from bestsubset.validation.repetition import Repetition
from bestsubset.validation.workers import Workers
from bestsubset.verifier import Verifier, model_notes, scarcity_notes
from bestsubset.verifier.profile import ProfileVerifier
from bestsubset.verifier.significance import robust_tests

_DEFAULT_LEVELS = Levels(enter=0.05, remove=0.10)
METHODS = {
    "forward": "forward selection",
    "backward": "backward elimination",
    "both": "two-way stepwise selection",
    "top_down": "top-down selection",
}
_LONGEST_PATH = 100  # larger models on the way down appear among the steps, but are not refitted
_NOT_TESTS = "The tests of the steps guide the search. They are not valid tests of the terms."


def stepwise(
    data: Any,
    response: Any = None,
    *,
    direction: str = "forward",
    criterion: str | None = None,
    alpha_enter: float | None = None,
    alpha_remove: float | None = None,
    level: float = 0.95,
    size: int | None = None,
    max_size: int | None = None,
    variance: float | None = None,
    dispersion: float | None = None,
    cv: Any = None,
    one_se: bool = False,
    seed: int = 0,
    jobs: int = 1,
    scheduler: str | None = None,
    **candidate_keywords: Any,
) -> StepwiseResult:
    """Select terms one step at a time. Nothing is proved about the result.

    Args:
        data, response, **candidate_keywords: As for `select`.
        direction: forward, backward, both (which starts from the smallest model), or top_down.
        criterion: One of `select`'s, with its default, or p for F or likelihood-ratio tests.
        alpha_enter: For p, a term enters at a p-value under this (0.05).
        alpha_remove: For p, a term leaves at a p-value over this (0.10).
        level: For top_down, a term stays if its interval of this confidence excludes 0.
        size: Run to this size, and return that model.
        max_size: Run through every size up to this, and return the criterion's choice.
        variance, dispersion, cv, one_se, seed, jobs, scheduler: As for `select`.
    """
    refuse_search_keywords("Stepwise selection", candidate_keywords)
    if criterion not in (None, *CRITERIA, "cv", "p"):
        choices = ", ".join((*CRITERIA, "cv"))
        raise InputError("`criterion` must be one of {} or p, not {!r}.", choices, criterion)
    by_p = criterion == "p" or alpha_enter is not None or alpha_remove is not None
    if by_p and (criterion not in (None, "p") or cv is not None or one_se):
        raise InputError.of(
            "`alpha_enter` and `alpha_remove` go with `criterion='p'`, and `cv` with "
            "`criterion='cv'`."
        )
    levels = _levels(alpha_enter, alpha_remove) if by_p else None
    selection = SelectionOptions(
        size, max_size, None if by_p else criterion, variance, cv, one_se, dispersion=dispersion
    )
    candidates = as_candidates(data, response, candidate_keywords, selection)
    level, options = check_share("level", level), solver_options(seed=seed)
    workers, started = Workers(jobs, scheduler), time.monotonic()
    used = remarks.keywords_used(candidates, selection, options) | {"direction": direction}
    with blas_threads(candidates.data):
        is_by_tests = levels or direction == "top_down"
        verifier = (make_verifier if is_by_tests else choosing_verifier)(candidates, selection)
        _check(verifier, direction, levels, selection)
        plan = make_plan(verifier, selection)
        if is_by_tests:
            plan = replace(plan, criterion="p", criterion_notes=())
        elif size is not None:
            plan = replace(plan, criterion=selection.criterion, size_notes=())
        candidates.permitted_sizes(plan.sizes)
        if direction == "top_down":
            walk = top_down(
                verifier.problem,
                level,
                verifier.scale,
                _robust_tests(verifier),
                _own_deviance(verifier),
            )
            chosen, used["level"] = walk.steps[-1], level
        else:
            walk, chosen = _walk(verifier, direction, levels, selection, plan)
        scoring = plan.scoring(verifier)
        if scoring and isinstance(verifier, ProfileVerifier):
            scoring = verifier.own_criterion(scoring)
        details = Details(direction=direction, steps=_records(walk, scoring))
        if plan.criterion == "cv":
            train, visited = partial(_train, direction, selection, plan), walk.best_by_size()
            folds, reached = make_folds(candidates, cv, options.seed), [(k, 0) for k in visited]
            setting, details["validation"] = cross_validate(
                candidates, train, folds, workers, one_se, among=reached
            )
            chosen = visited[int(setting[0])]
        best, path = _fits(verifier, walk, chosen, plan.cap)
        notes = [*plan.notes, *model_notes(verifier, best), *scarcity_notes(verifier), _NOT_TESTS]
    has_one_size = len(plan.sizes) == 1
    if best.size == plan.cap and not has_one_size:
        notes.insert(0, remarks.cap_note(best.size))
    if levels:
        used.update(criterion="p", alpha_enter=levels.enter, alpha_remove=levels.remove)
    again = partial(
        stepwise,
        direction=direction,
        criterion=criterion,
        alpha_enter=alpha_enter,
        alpha_remove=alpha_remove,
        level=level,
        size=size,
        max_size=max_size,
        variance=variance,
        dispersion=dispersion,
        one_se=one_se,
        seed=seed,
    )
    result = StepwiseResult(
        candidates=candidates,
        best=best,
        path=path,
        method=METHODS[direction],
        criterion=plan.criterion and figure_of(plan.criterion, best.divisor),
        objective=candidates.loss.label,
        chosen_by="size" if has_one_size else "cv" if plan.criterion == "cv" else "path",
        cap=plan.cap,
        notes=notes,
        seconds=time.monotonic() - started,
        options=used,
        details=details,
    )
    return result.made_by(Repetition(candidates, partial(rerun, again, cv), seed))


def _levels(enter: float | None, remove: float | None) -> Levels:
    """Check the levels to enter and to leave. A default gives way to one that was given."""
    if remove is not None:
        remove = check_share("alpha_remove", remove)
    if enter is None:
        enter = min(_DEFAULT_LEVELS.enter, remove or 1.0)
    enter = check_share("alpha_enter", enter)
    remove = remove or max(_DEFAULT_LEVELS.remove, enter)
    if enter > remove:
        raise InputError(
            "`alpha_enter` ({:g}) must not exceed `alpha_remove` ({:g}): a term could "
            "enter and leave for ever.",
            enter,
            remove,
        )
    return Levels(enter, remove)


def stepwise_models(
    problem: Problem, direction: str, sizes: Sequence[int], ranking: Criterion | None = None
) -> ModelPath:
    """The model that the steps reach at each of these sizes; by RSS, unless `ranking` is given."""
    walk = Walk(problem, ranking, full=direction == "backward")
    run_on(walk, direction, sizes[0], sizes[-1])
    visited = walk.best_by_size()
    return ModelPath.of_supports(problem, [visited[k].support for k in sizes if k in visited])


def _check(
    verifier: Verifier, direction: str, levels: Levels | None, selection: SelectionOptions
) -> None:
    candidates = verifier.candidates
    check_choice("direction", direction, METHODS)
    method = METHODS[direction].capitalize()
    if direction in ("backward", "top_down") and verifier.full is None:
        rows, width = candidates.data.cases, verifier.width
        raise InputError(
            f"{method} starts from all {width:,} columns, and {rows:,} rows are too few for that. "
            "Forward selection can be used."
        )
    if direction == "top_down":
        refuse_rules(method, candidates)
        if levels or selection != SelectionOptions(**selection.scales):
            raise InputError(f"{method} goes by level alone: it takes no size and no criterion.")
    for rule in candidates.options.rules:
        if rule.kind == "together":
            raise InputError(f"{method} moves one term at a time, so it cannot honour '{rule}'.")


def _robust_tests(verifier: Verifier) -> RobustTests | None:
    return (
        partial(robust_tests, verifier)
        if verifier.candidates.dependence.needs_robust_errors
        else None
    )


def _own_deviance(verifier: Verifier) -> OwnDeviance | None:
    return verifier.own_deviance if isinstance(verifier, ProfileVerifier) else None


def _ranking(verifier: Verifier, selection: SelectionOptions, plan: Plan) -> Criterion | None:
    """What ranks the steps, unless p-values do; None is the RSS.

    A wide term lowers the RSS by its width alone. So where widths differ, a path from which a size
    will be chosen goes by a criterion: under validation AICc, which estimates the same error.
    """
    problem = verifier.problem
    widths = np.delete(problem.widths, problem.rules.forced)
    has_uneven_widths = selection.size is None and len(np.unique(widths)) > 1
    if plan.criterion == "cv":
        return verifier.criterion("aicc") if has_uneven_widths else None
    has_size = selection.size is not None or selection.max_size is not None
    return (
        plan.scoring(verifier) if has_uneven_widths or selection.criterion or not has_size else None
    )


def _train(
    direction: str, selection: SelectionOptions, plan: Plan, training: CandidateSet, _: Deadline
) -> list[Trained]:
    verifier = make_verifier(training, selection.with_only_its_scale())
    ranking = _ranking(verifier, selection, plan)
    models = stepwise_models(verifier.problem, direction, plan.sizes, ranking)
    return [Trained(training, models, [(len(support), 0.0) for support in models.supports])]


def _walk(
    verifier: Verifier,
    direction: str,
    levels: Levels | None,
    selection: SelectionOptions,
    plan: Plan,
) -> tuple[Walk, Visit]:
    """The walk, and the step that it chooses."""
    has_size = selection.size is not None or selection.max_size is not None
    criterion = plan.scoring(verifier)
    judge = levels or _ranking(verifier, selection, plan)
    full = direction == "backward"
    walk = Walk(
        verifier.problem,
        judge,
        full,
        verifier.scale,
        _robust_tests(verifier),
        _own_deviance(verifier),
    )
    lowest, highest = plan.sizes[0] if direction == "backward" else 0, plan.sizes[-1]
    validated = plan.criterion == "cv"
    # Under validation the criterion only ranks the steps, as it does in the folds.
    rest = walk.steps[-1] if validated and judge else settle(walk, direction, lowest, highest)
    if has_size or validated or judge is None:
        run_on(walk, direction, lowest, highest)
    steps = [step for size, step in walk.best_by_size().items() if size in plan.sizes]
    if not steps:
        raise InputError(
            f"{METHODS[direction].capitalize()} reaches no model of the size asked for that meets "
            "the rules, moving one term at a time. Best subset selection can find one."
        )
    if isinstance(judge, Levels) and selection.size is None:
        return walk, rest
    lowest_score = min(walk.score(step, criterion) for step in steps)
    return walk, next(s for s in steps if walk.score(s, criterion) <= lowest_score * (1 + TIE))


def _fits(verifier: Verifier, walk: Walk, chosen: Visit, cap: int | None) -> tuple[Fit, list[Fit]]:
    """The chosen model, and the best that the steps visited at each size."""
    size = len(chosen.support)
    visited = {**walk.best_by_size(), size: chosen}
    longest = max(_LONGEST_PATH if cap is None else cap, size)
    steps = [step for k, step in visited.items() if k <= longest]
    path = verifier.fits([step.support for step in steps])
    verifier.confirm(best := path[steps.index(chosen)], chosen.rss)
    return best, path


def _records(walk: Walk, criterion: Criterion | None) -> list[StepRecord]:
    def value(step: Visit) -> float | None:
        return float(criterion.value(step.rss, step.rank, len(step.support))) if criterion else None

    names = walk.problem.names
    return [
        {
            "step": number,
            "action": step.action,
            "terms": [names[term] for term in (step.support if step.term is None else [step.term])],
            "size": len(step.support),
            "deviance": step.rss,
            "rss": None if walk.problem.family else step.rss,
            "value": value(step),
            "f": getattr(step.test, "f", None),
            "chi2": getattr(step.test, "chi2", None),
            "df": step.test.df if step.test else None,
            "p": step.test.p if step.test else None,
        }
        for number, step in enumerate(walk.steps)
    ]
