"""Chooses best subset's size, and its ridge, by validation."""

import math
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

from bestsubset.design.candidate_set import CandidateSet
from bestsubset.linalg.blas import blas_threads
from bestsubset.results import Result
from bestsubset.results.records import Record
from bestsubset.search.deadline import Deadline, catching_interrupts, leaving_at_interrupt
from bestsubset.search.interface import SolverOptions
from bestsubset.search.problem import Goal, Problem
from bestsubset.selection import remarks
from bestsubset.selection.answer import Callbacks, answer, load_solver
from bestsubset.selection.plan import Plan, make_plan
from bestsubset.selection.question import Question, coded_for, make_problem
from bestsubset.selection.searching import search_path
from bestsubset.solvers import dispatch
from bestsubset.validation.curve import Curve, Offer, Score, Setting, scoring
from bestsubset.validation.folds import Folds, make_folds
from bestsubset.validation.model_path import ModelPath
from bestsubset.validation.workers import Workers
from bestsubset.verifier import Verifier

_SHARE_FOR_FOLDS = 0.7  # of the time
_MOST_FOR_FOLDS = (
    0.9  # setting up very many folds can overrun their share; then the rest are left out
)


def select_by_validation(
    candidates: CandidateSet,
    question: Question,
    options: SolverOptions,
    deadline: Deadline,
    callbacks: Callbacks | None = None,
    workers: Workers | None = None,
) -> Result:
    """Search every size in each fold, then prove the size with the least held-out loss."""
    started = time.monotonic()
    callbacks, workers = callbacks or Callbacks(), workers or Workers()
    folds = make_folds(candidates, question.cv, options.seed)
    ridges = question.ridge if isinstance(question.ridge, tuple) else (question.ridge,)
    questions = [replace(question, ridge=ridge, cv=None) for ridge in dict.fromkeys(ridges)]
    plan, resolved = _prepare(candidates, questions[0], options)
    started += load_solver(resolved, deadline, callbacks.notify)
    # Only in this process can a fold see Ctrl-C.
    interrupted = deadline.interrupted if workers.is_serial else None
    at_once = min(max(workers.jobs, 1), len(folds.held_out))
    seconds = _SHARE_FOR_FOLDS * deadline.seconds_left * at_once / len(folds.held_out)
    method = _BestSubsets(questions, plan.sizes, workers.shared(options), seconds, interrupted)
    task = scoring(candidates, method, folds, question.loss)
    scores: dict[int, Score] = {}
    for_folds = deadline.within(_MOST_FOR_FOLDS * deadline.seconds_left)
    with (catching_interrupts if workers.is_serial else leaving_at_interrupt)(deadline):
        for fold, score in workers.run(task, len(folds.held_out)):
            scores[fold] = score
            if for_folds.stop:
                break
    with catching_interrupts(deadline):
        if not scores:  # Ctrl-C came before any worker finished; heuristics score one fold here
            method = replace(method, interrupted=deadline.interrupted)
            scores[0] = scoring(candidates, method, folds, question.loss)(0)
        curve = Curve.from_scores(scores)
        size, negated_ridge = curve.settings[curve.choice(question.one_se)]
        chosen = replace(question, ridge=abs(negated_ridge))
        result = answer(candidates, chosen, options, deadline, callbacks, validated_size=int(size))
    return replace(
        result,
        chosen_by="cv",
        cap=plan.cap,
        seconds=time.monotonic() - started,
        notes=[*_notes(plan, folds, curve, int(size)), *result.notes],
        options=remarks.keywords_used(candidates, question, options),
        details={"validation": curve.record(folds, question.one_se, size_point, question.loss)},
    )


def size_point(setting: Setting) -> Record:
    """A setting of a subset method is (size, −ridge), so that the simplest sorts first."""
    return {"size": int(setting[0]), "ridge": abs(setting[1])}


def best_subsets(
    problem: Problem, sizes: Sequence[int], options: SolverOptions, deadline: Deadline
) -> tuple[ModelPath, list[bool]]:
    """The best model of each size that has one, and which are proved."""
    findings = search_path(problem, sizes, options, deadline)
    found = [entry for size in sizes for entry in findings.incumbents.by_size[size].top()]
    models = ModelPath.of_supports(problem, [entry.support for entry in found])
    return models, [findings.proved(len(entry.support)) for entry in found]


@dataclass(frozen=True)
class _BestSubsets:
    """One fold's searches, which share `seconds`."""

    questions: Sequence[Question]
    sizes: tuple[int, ...]
    options: SolverOptions
    seconds: float
    interrupted: threading.Event | None

    def __call__(self, training: CandidateSet) -> list[Offer]:
        deadline = Deadline(time.monotonic() + self.seconds, self.interrupted or threading.Event())
        offers = []
        for place, question in enumerate(self.questions):
            coded = coded_for(training, question)
            problem = make_problem(coded, question)
            load_solver(
                _resolved(problem, self.sizes, self.options), deadline, lambda message: None
            )
            share = deadline.within(deadline.seconds_left / (len(self.questions) - place))
            models, proved = best_subsets(problem, self.sizes, self.options, share)
            settings = [(len(support), -question.ridge) for support in models.supports]
            offers.append(Offer(coded, models, settings, proved))
        return offers


def _resolved(problem: Problem, sizes: tuple[int, ...], options: SolverOptions) -> SolverOptions:
    return dispatch.resolve(problem, Goal(sizes), options)


def _prepare(
    candidates: CandidateSet, question: Question, options: SolverOptions
) -> tuple[Plan, SolverOptions]:
    """The sizes to try, and the solver. What cannot work is refused before any fold."""
    coded = coded_for(candidates, question)
    problem = make_problem(coded, question)
    with blas_threads(problem.data, options.threads):
        plan = make_plan(Verifier(coded, problem), question)
    plan = replace(plan, sizes=candidates.permitted_sizes(plan.sizes))
    return plan, _resolved(problem, plan.sizes, options)


def _notes(plan: Plan, folds: Folds, curve: Curve, size: int) -> list[str]:
    notes = []
    if size == plan.cap:
        notes.append(f"The chosen size is at the cap of {size} terms: a larger one may win.")
    if curve.folds < len(folds.held_out):
        notes.append(
            f"Stopped early: the size rests on {curve.folds} of {len(folds.held_out)} folds."
        )
    if curve.share_proved is not None and curve.share_proved < 1:
        notes.append(
            f"Only {math.floor(100 * curve.share_proved)}% of the models in the folds were proved "
            "best, so the choice of size rests on the best found. A lower max_size or a longer "
            "time_limit would help."
        )
    return notes
