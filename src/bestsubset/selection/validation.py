"""Chooses best subset's size, and its ridge, by validation."""

import math
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from bestsubset.criteria.scale import Scale
from bestsubset.design.candidate_set import CandidateSet
from bestsubset.errors import Message
from bestsubset.linalg.blas import blas_threads
from bestsubset.results import Result
from bestsubset.results.records import Validation
from bestsubset.search.deadline import Deadline, catching_interrupts
from bestsubset.search.goal import Goal
from bestsubset.search.interface import SolverOptions
from bestsubset.search.problem import Problem, Support
from bestsubset.selection import remarks, stages
from bestsubset.selection.options import SelectionOptions, coded_for, make_problem, make_verifier
from bestsubset.selection.plan import Plan, check_start, make_plan
from bestsubset.selection.run import Callbacks, run_selection
from bestsubset.selection.searching import Searcher, within_size_criterion
from bestsubset.solvers import dispatch
from bestsubset.validation.cross_validation import Trained, cross_validate
from bestsubset.validation.folds import Folds, make_folds
from bestsubset.validation.model_path import ModelPath
from bestsubset.validation.workers import Workers
from bestsubset.verifier.profile import with_pilot_parameters


def select_by_validation(
    candidates: CandidateSet,
    selection: SelectionOptions,
    options: SolverOptions,
    deadline: Deadline,
    callbacks: Callbacks | None = None,
    workers: Workers | None = None,
    only_best: bool = False,
) -> Result:
    """Search every size in each fold, then prove the size with the least held-out loss."""
    started = time.monotonic()
    callbacks, workers = callbacks or Callbacks(), workers or Workers()
    folds = make_folds(candidates, selection.cv, options.seed)
    ridges = selection.ridge if isinstance(selection.ridge, tuple) else (selection.ridge,)
    selections = [replace(selection, ridge=ridge, cv=None) for ridge in dict.fromkeys(ridges)]
    coded = with_pilot_parameters(coded_for(candidates, selections[0]))
    problem = make_problem(coded, selections[0])  # on all rows, so it is checked before any fold
    with blas_threads(problem.data, options.threads):
        plan = make_plan(verifier := make_verifier(coded, selections[0], problem), selections[0])
        check_start(verifier, plan, options)  # for the last search: the folds must not see it
    sizes = candidates.permitted_sizes(plan.sizes)
    started += dispatch.load_solver(
        problem, dispatch.resolve(problem, options), deadline, callbacks.notify
    )
    method = partial(_train, selections, sizes, workers.shared(options))
    (size, negated_ridge), validation = cross_validate(
        candidates,
        method,
        folds,
        workers,
        selection.one_se,
        loss=selection.loss_for(candidates),
        deadline=deadline,
    )
    with catching_interrupts(deadline):
        chosen = replace(selection, ridge=abs(negated_ridge))
        result = run_selection(
            candidates, chosen, options, deadline, callbacks, None, int(size), only_best
        )
    return replace(
        result,
        chosen_by="cv",
        cap=plan.cap,
        seconds=time.monotonic() - started,
        notes=[*_notes(plan, folds, validation), *result.notes],
        options=remarks.keywords_used(candidates, selection, options),
        details={"validation": validation},
    )


def best_subsets(
    problem: Problem,
    sizes: Sequence[int],
    options: SolverOptions,
    deadline: Deadline,
) -> ModelPath:
    """The best model of each size that has one, and which are proved. None is verified."""
    proved = _proofs(problem, sizes, options, deadline, None)
    return replace(ModelPath.of_supports(problem, [*proved]), proved=[*proved.values()])


def _proofs(
    problem: Problem,
    sizes: Sequence[int],
    options: SolverOptions,
    deadline: Deadline,
    scale: Scale | None,
) -> dict[Support, bool]:
    criterion = within_size_criterion(problem, scale=scale) if len(sizes) > 1 else None
    goal = Goal(tuple(sizes), within_size_criterion=criterion)
    options = dispatch.resolve(problem, options)
    dispatch.prepare(problem, options, lambda: None)
    searcher = Searcher(problem, goal, options)
    stages.run_stages(stages.for_fold(searcher), deadline)
    found = [entry for size in sizes for entry in searcher.incumbents.by_size[size].top()]
    return {entry.support: searcher.proved(len(entry.support)) for entry in found}


def _train(
    selections: Sequence[SelectionOptions],
    sizes: tuple[int, ...],
    options: SolverOptions,
    training: CandidateSet,
    deadline: Deadline,
) -> list[Trained]:
    """One fold's searches, which share its time."""
    paths = []
    for done, selection in enumerate(selections):
        coded = coded_for(training, selection)
        problem = make_problem(coded, selection)
        dispatch.load_solver(
            problem, dispatch.resolve(problem, options), deadline, lambda message: None
        )
        share = deadline.within(deadline.seconds_left / (len(selections) - done))
        proved = _proofs(problem, sizes, options, share, selection.given_scale)
        for rows, branch in zip(coded.branches, problem.branches, strict=True):
            own = [support for support in proved if problem.branch_of(support) is branch]
            models = replace(ModelPath.of_supports(branch, own), proved=[proved[s] for s in own])
            paths.append(Trained(rows, models, [(len(s), -selection.ridge) for s in own]))
    return paths


def _notes(plan: Plan, folds: Folds, validation: Validation) -> list[str]:
    notes, size, done = [], validation["chosen"]["size"], validation["folds"]
    if size == plan.cap:
        notes.append(
            f"The chosen size, {size}, is the largest searched: a larger one may be better."
        )
    if done < len(folds.held_out):
        notes.append(f"Stopped early: the size rests on {done} of {len(folds.held_out)} folds.")
    if (share := validation["share_proved"]) is not None and share < 1:
        notes.append(
            f"Only {math.floor(100 * share)}% of the models in the folds were proved "
            "best, so the choice of size rests on the best found. "
            + Message("A lower `max_size` or a longer `time_limit` would help.")
        )
    return notes
