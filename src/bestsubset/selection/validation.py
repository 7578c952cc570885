"""Chooses best subset's size, and its ridge, by validation."""

import math
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from bestsubset.criteria.scale import Scale
from bestsubset.design.candidate_set import CandidateSet
from bestsubset.errors import InputError, Message
from bestsubset.linalg.blas import blas_threads
from bestsubset.results import Result
from bestsubset.results.records import Validation
from bestsubset.search.deadline import Deadline, catching_interrupts
from bestsubset.search.goal import Goal
from bestsubset.search.interface import Resources, SolverOptions
from bestsubset.search.problem import Problem, Support
from bestsubset.selection import auto_ridge, remarks, stages
from bestsubset.selection.options import (
    AUTO,
    SelectionOptions,
    coded_for,
    make_problem,
    make_verifier,
)
from bestsubset.selection.plan import Plan, check_start, make_plan, raised_for_rules
from bestsubset.selection.run import Callbacks, run_selection
from bestsubset.selection.searching import Searcher, within_size_criterion
from bestsubset.solvers import dispatch
from bestsubset.validation.cross_validation import Trained, cross_validate
from bestsubset.validation.folds import Folds, make_folds
from bestsubset.validation.model_path import ModelPath
from bestsubset.validation.workers import Workers
from bestsubset.verifier.profile import with_pilot_parameters

_UNPROVED_RIDGE = Message(
    "Prediction does not need a proof: the folds' models were not proved either. `time_limit` sets "
    "how long to search, and a lower `max_size` makes a proof easier."
)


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
    if selection.ridge == AUTO:
        return _select_with_auto_ridge(
            candidates, selection, options, deadline, callbacks, workers, only_best
        )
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


def _select_with_auto_ridge(
    candidates: CandidateSet,
    selection: SelectionOptions,
    options: SolverOptions,
    deadline: Deadline,
    callbacks: Callbacks,
    workers: Workers,
    is_repeated: bool,
) -> Result:
    """Choose a ridge and a size by forward selection in each fold, then search for their best."""
    if options.start is not None:
        raise InputError.of("`start` cannot go with `ridge='auto'`, which chooses the size.")
    started, seconds = time.monotonic(), deadline.seconds_left
    folds = make_folds(candidates, selection.cv, options.seed)
    penalised = replace(selection.with_one_ridge(), cv=None)
    coded = with_pilot_parameters(coded_for(candidates, penalised))
    problem = make_problem(coded, penalised)
    with blas_threads(problem.data, options.threads):
        verifier = make_verifier(coded, penalised, problem)
        if selection.size is None and selection.max_size is None:
            largest = auto_ridge.largest_size(problem)
            penalised = replace(penalised, max_size=raised_for_rules(problem, largest))
        plan, ridges = make_plan(verifier, penalised), auto_ridge.ridges_to_try(problem)
        scale = verifier.scale
    sizes = auto_ridge.sizes_to_try(candidates.permitted_sizes(plan.sizes))
    resolved = dispatch.resolve(problem, options)
    started += dispatch.load_solver(problem, resolved, deadline, callbacks.notify)
    (place, negated_ridge), validation = cross_validate(
        candidates,
        partial(_train_forward, penalised, ridges, sizes, scale),
        folds,
        workers,
        selection.one_se,
        loss=selection.loss_for(candidates),
        deadline=deadline,
        whole_folds=True,
        central=partial(auto_ridge.central_setting, verifier),
    )
    size, chosen = int(place), replace(penalised, ridge=-negated_ridge)
    if selection.size is None:
        chosen = replace(chosen, max_size=size)
    with catching_interrupts(deadline), blas_threads(problem.data, options.threads):
        start = None
        if options.warm_start:  # the search then ends no worse than the folds' own method would
            smaller = [each for each in sizes if each <= size]
            penalised_problem = problem.with_ridge(chosen.ridge)
            path = auto_ridge.forward_models(penalised_problem, smaller, deadline, scale)
            if path and len(path[-1]) == size:
                start = tuple(problem.names[term] for term in path[-1])
        if is_repeated or not (options.has_own_limit or options.long_run.checkpoint):
            deadline = auto_ridge.brief_search(problem, size, resolved.solver, deadline, seconds)
            options = replace(options, long_run=Resources())
        result = run_selection(
            candidates, chosen, replace(options, start=start), deadline, callbacks, None, size, True
        )
    notes = [*_notes(plan, folds, validation), *_untried_notes(validation, sizes[-1])]
    is_open = result.status in ("time_limit", "heuristic") and result.solver == "bnb"
    return replace(
        result,
        path=[result.best],
        contenders=None if result.contenders is None else [result.best],
        chosen_by="cv",
        cap=plan.cap,
        seconds=time.monotonic() - started,
        notes=[*notes, *result.notes],
        advice=_UNPROVED_RIDGE if is_open else result.advice,
        options=remarks.keywords_used(candidates, selection, options),
        details={"validation": validation},
    )


def _train_forward(
    selection: SelectionOptions,
    ridges: Sequence[float],
    sizes: Sequence[int],
    scale: Scale,
    training: CandidateSet,
    deadline: Deadline,
) -> list[Trained]:
    coded = coded_for(training, selection)
    paths = auto_ridge.forward_paths(make_problem(coded, selection), ridges, sizes, deadline, scale)
    return [Trained(coded, models, settings) for models, settings in paths]


def _untried_notes(validation: Validation, largest: int) -> list[str]:
    """A note if the folds stopped short of the largest size, under any ridge."""
    last_sizes = {point["ridge"]: point["size"] for point in validation["curve"]}
    reached = min(last_sizes.values())
    if reached == largest:
        return []
    text = "The folds reached only {} terms. With a longer `time_limit`, more may do better."
    return [Message(text, reached)]


def best_subsets(
    problem: Problem,
    sizes: Sequence[int],
    options: SolverOptions,
    deadline: Deadline,
    start: Support | None = None,
) -> ModelPath:
    """The best model of each size that has one, and which are proved. None is verified."""
    proved = _proofs(problem, sizes, options, deadline, None, start)
    return replace(ModelPath.of_supports(problem, [*proved]), proved=[*proved.values()])


def _proofs(
    problem: Problem,
    sizes: Sequence[int],
    options: SolverOptions,
    deadline: Deadline,
    scale: Scale | None,
    start: Support | None = None,
) -> dict[Support, bool]:
    criterion = within_size_criterion(problem, scale=scale) if len(sizes) > 1 else None
    goal = Goal(tuple(sizes), within_size_criterion=criterion)
    options = dispatch.resolve(problem, options)
    dispatch.prepare(problem, options, lambda: None)
    searcher = Searcher(problem, goal, options)
    searcher.start_from(start)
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
        notes.append(remarks.cap_note(size))
    if done < len(folds.held_out):
        notes.append(f"Stopped early: the size rests on {done} of {len(folds.held_out)} folds.")
    if (share := validation["share_proved"]) is not None and share < 1:
        notes.append(
            f"Only {math.floor(100 * share)}% of the models in the folds were proved "
            "best, so the choice of size rests on the best found. "
            + Message("A lower `max_size` or a longer `time_limit` would help.")
        )
    return notes
