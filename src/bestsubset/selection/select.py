"""bestsubset.select."""

import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Literal

from bestsubset.design.candidate_set import CandidateSet
from bestsubset.errors import InputError
from bestsubset.files import FilePath
from bestsubset.keywords import check_callback
from bestsubset.results import Fit, Result
from bestsubset.results.result import Update
from bestsubset.search.deadline import Deadline
from bestsubset.search.interface import Default, SolverOptions
from bestsubset.selection.limits import Bounds, Constraint
from bestsubset.selection.long_runs import LongRun
from bestsubset.selection.near_best import select_within
from bestsubset.selection.options import (
    AUTO,
    SelectionOptions,
    expand_absorbed,
    stated_candidates,
)
from bestsubset.selection.options import solver_options as checked_solver_options
from bestsubset.selection.plan import check_presolve
from bestsubset.selection.run import UNREAD, Callbacks, run_selection
from bestsubset.selection.validation import select_by_validation
from bestsubset.validation.folds import DEFAULT_FOLDS
from bestsubset.validation.held_out import folds_within
from bestsubset.validation.repetition import Repetition
from bestsubset.validation.workers import Counted, to_stderr


def select(
    data: Any,
    response: Any = None,
    *,
    size: int | None = None,
    max_size: int | None = None,
    criterion: str | None = None,
    variance: float | None = None,
    dispersion: float | None = None,
    sample_size: int | None = None,
    cv: Any = None,
    one_se: bool = False,
    nbest: int = 1,
    within: float | None = None,
    ridge: float | Sequence[float] | Literal["auto"] = 0.0,
    loss: str = "squared",
    bounds: Bounds | None = None,
    constraints: Sequence[Constraint] | None = None,
    solver: str = "auto",
    formulation: str | None = None,
    time_limit: float | None = SolverOptions.time_limit,
    gap: float = 0.0,
    threads: int | None = None,
    seed: int = 0,
    solver_options: Mapping[str, Any] | None = None,
    warm_start: bool = True,
    start: Sequence[str] | None = None,
    presolve: bool = True,
    jobs: int = 1,
    scheduler: Any = None,
    checkpoint: FilePath | None = None,
    progress: Callable[[Update], None] | None = None,
    fold_progress: Counted | None = None,
    notify: Callable[[str], None] = to_stderr,
    **candidate_keywords: Any,
) -> Result:
    """Find the best subset of terms for a linear, logistic, count or Cox model, and prove it.

    Args:
        data: A table, a matrix, a `CandidateSet`, or a Pyomo model from `formulate`.
        response: A column's name, or a vector. A formula or a `CandidateSet` has its own.
        size: Find the best model with exactly this many terms.
        max_size: Find the best model of each size up to this, and choose among them by the
            criterion. With neither, the criterion chooses among models of all sizes.
        criterion: bic, aic, aicc, ebic, ebicc, cp, adj_r2 or cv. The default is bic, or ebicc
            where there are so many terms for the rows that bic would select irrelevant ones.
        variance: The error variance for Cp, in place of the full model's estimate.
        dispersion: Divides a binomial or Poisson deviance in the criteria. The default is
            estimated where it is clearly above 1, and is otherwise 1. With `groups`, `order_by` or
            weights, in any family, it takes the place of the estimated design effect too.
        sample_size: The n of the criteria, in place of the number of cases.
        cv: For the criterion cv: a number of folds, a share to hold out, or a splitter.
        one_se: Choose the smallest size within one standard error of the best validation error.
        nbest: Also prove the runners-up, this many models in all, for each size and for `best`.
        within: List in `top` every model within this much of the best, in the criterion's units,
            and prove that none is missing. `average()` then averages them.
        ridge: A penalty on the squared length of each term's contribution; for cv, a list.
            With "auto", cross-validation chooses it and the size, to predict well on a wide table.
        loss: squared or absolute.
        bounds: {term: (low, high)} on coefficients, or (low, high) for all numeric terms.
        constraints: [({term: weight, ...}, low, high), ...] on weighted sums of coefficients.
        solver: auto, bnb, highs, scip, gurobi, or the name of another Pyomo solver.
        formulation: The mixed-integer model to build for a Pyomo solver.
        time_limit: Seconds for the whole call; None is no limit. Without it the limit is 60, and
            the search ends sooner if a proof is plainly out of reach.
        gap: Stop at this relative gap. 0 asks for a proof.
        threads: The default is every core.
        seed: For heuristics and folds.
        solver_options: Passed on to a Pyomo solver.
        warm_start: Whether to begin with models found by heuristics, which is usually faster.
        start: The terms of a first model of your own. Without `warm_start` it is the only one.
        presolve: False hands a Pyomo solver the formulation as written, in one solve for each size.
        jobs: Processes that share the folds of cv.
        scheduler: The address of a Dask scheduler, or a `Client`. Its workers share the built-in
            search, and the folds of cv.
        checkpoint: A file in which the built-in search is saved as it runs. The same call goes on
            from there, with any time limit, threads or workers.
        progress: Called from time to time with the best value so far, the bound and the gap.
        fold_progress: Called with the number of folds of cv that are done, and the number in all.
        notify: Called with a message that cannot wait, as when the search is first compiled.
        **candidate_keywords: Those of `CandidateSet`: formula, family, offset, rules and so on.

    Ctrl-C during the search returns the best so far, with `interrupted` set.
    """
    started = time.monotonic()
    selection = SelectionOptions(
        size=size,
        max_size=max_size,
        criterion=criterion,
        variance=variance,
        cv=cv,
        one_se=one_se,
        nbest=nbest,
        within=within,
        ridge=ridge,
        loss=loss,
        bounds=bounds,
        constraints=constraints,
        sample_size=sample_size,
        dispersion=dispersion,
    )
    options = checked_solver_options(
        solver=solver,
        formulation=formulation,
        time_limit=time_limit,
        gap=gap,
        threads=threads,
        seed=seed,
        solver_options=solver_options,
        warm_start=warm_start,
        start=start,
        presolve=presolve,
    )
    check_presolve(selection, options)
    deadline = Deadline(started + options.time_limit)
    callbacks = Callbacks(check_callback("progress", progress), notify)
    long_run = LongRun(checkpoint, scheduler, notify)
    workers = long_run.fold_workers(jobs, check_callback("fold_progress", fold_progress))
    if _is_pyomo_model(data):
        if response is not None or candidate_keywords:
            raise InputError("A Pyomo model has its candidates: give their keywords to formulate.")
        long_run.refuse("a Pyomo model goes to a Pyomo solver")
        from bestsubset.selection.pyomo_models import select_on_model

        return select_on_model(data, selection, options, deadline, callbacks)
    candidates = expand_absorbed(
        stated_candidates(data, response, candidate_keywords, selection, options),
        selection,
        options,
    )
    if candidates.is_two_way and long_run.is_asked_for:
        candidates = candidates.with_dummies()  # only one tree can be saved or spread
    coding = time.monotonic() - started
    with long_run.opened(candidates, selection, options, deadline) as own:
        if selection.criterion == "cv":
            result = select_by_validation(candidates, selection, own, deadline, callbacks, workers)
        else:
            search = run_selection if selection.within is None else select_within
            result = search(candidates, selection, own, deadline, callbacks)
    result = long_run.with_notes(result)
    again = partial(_select_again, selection, options, candidates.data.cases)
    average = partial(_average_again, selection, options, candidates.data.cases)
    return result.made_by(
        Repetition(candidates, again, options.seed),
        seconds=coding + result.seconds,
        _averaging=Repetition(candidates, average, options.seed),
    )


def _select_again(
    selection: SelectionOptions,
    options: SolverOptions,
    all_cases: int,
    rows: CandidateSet,
    seconds: float | None = None,
    threads: int | None = None,
) -> Result:
    """Select on other rows: within these seconds, or else within a fold's share of the limit."""
    options = replace(options, threads=options.threads or threads)
    selection, options, share = _in_a_fold(replace(selection, nbest=1), options, all_cases, rows)
    deadline = share if seconds is None else Deadline().within(seconds)
    is_limit_given = options.has_own_limit or not isinstance(seconds, Default | None)
    if selection.ridge == AUTO and not is_limit_given:  # a short one would cut its folds
        deadline = Deadline().within(options.time_limit)
    search = select_by_validation if selection.criterion == "cv" else run_selection
    return search(rows, selection, options, deadline, UNREAD, only_best=True)


def _average_again(
    selection: SelectionOptions, options: SolverOptions, all_cases: int, rows: CandidateSet
) -> Fit:
    search = run_selection if selection.within is None else select_within
    result = search(rows, *_in_a_fold(selection, options, all_cases, rows), Callbacks())
    if result.interrupted:
        raise KeyboardInterrupt
    return result.average().as_one_model()


def _in_a_fold(
    selection: SelectionOptions, options: SolverOptions, all_cases: int, rows: CandidateSet
) -> tuple[SelectionOptions, SolverOptions, Deadline]:
    """The options and the deadline for one of the folds for intervals, which share one limit."""
    size = selection.sample_size and max(
        round(selection.sample_size * rows.data.cases / all_cases), 1
    )
    selection = replace(selection, sample_size=size, cv=folds_within(selection.cv, rows))
    options = replace(options, start=None)  # it may have been chosen on the held-out rows
    seconds = max(options.time_limit / DEFAULT_FOLDS, min(options.time_limit, 1.0))
    return selection, options, Deadline().within(seconds)


def _is_pyomo_model(data: Any) -> bool:
    pyomo = sys.modules.get("pyomo.core")
    return pyomo is not None and isinstance(data, getattr(pyomo, "Model", ()))
