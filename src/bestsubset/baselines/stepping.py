"""Runs a stepwise procedure on a candidate set, and turns its walk into a result."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from bestsubset.baselines.limits import refuse_rules
from bestsubset.baselines.procedures import run_on, settle, top_down
from bestsubset.baselines.walk import Levels, Step, Walk
from bestsubset.design.candidate_set import CandidateSet
from bestsubset.errors import InputError
from bestsubset.linalg.blas import blas_threads
from bestsubset.losses.criteria import Criterion
from bestsubset.results import Result
from bestsubset.results.records import Record, plot
from bestsubset.search.deadline import Deadline
from bestsubset.search.interface import SolverOptions
from bestsubset.search.problem import TIE, Problem
from bestsubset.selection import remarks
from bestsubset.selection.plan import Plan, make_plan
from bestsubset.selection.question import Question
from bestsubset.validation.cross_validation import Trained, cross_validate
from bestsubset.validation.folds import make_folds
from bestsubset.validation.model_path import ModelPath
from bestsubset.validation.workers import Workers
from bestsubset.verifier import Verifier, model_notes, scarcity_notes

if TYPE_CHECKING:
    from matplotlib.axes import Axes

METHODS = {
    "forward": "forward selection",
    "backward": "backward elimination",
    "both": "two-way stepwise selection",
    "top_down": "top-down selection",
}
_LONGEST_PATH = 100  # larger models on the way down appear among the steps, but are not refitted
_NOT_TESTS = "The F tests of the steps guide the search. They are not valid tests of the terms."


class StepwiseResult(Result):
    """`path` has the best model that the steps visited at each size."""

    kind: ClassVar[str] = "stepwise"

    @property
    def steps(self) -> list[Record]:
        return self.details["steps"]

    def plot_steps(self, ax: "Axes | None" = None) -> "Axes":
        """The criterion, step by step."""
        return plot("steps", self.to_dict(), ax)


@dataclass(frozen=True)
class Procedure:
    direction: str
    levels: Levels | None = None  # for selection by p-value
    level: float = 0.95  # of top-down's intervals


def select_stepwise(
    candidates: CandidateSet,
    procedure: Procedure,
    question: Question,
    options: SolverOptions,
    workers: Workers,
) -> StepwiseResult:
    started = time.monotonic()
    with blas_threads(candidates.data):
        verifier = Verifier(candidates, variance=question.variance)
        _check(verifier, procedure, question)
        plan = make_plan(verifier, question)
        if procedure.levels or procedure.direction == "top_down":
            plan = replace(plan, criterion="p", criterion_notes=())
        elif question.size is not None:
            plan = replace(plan, criterion=question.criterion, size_notes=())
        candidates.permitted_sizes(plan.sizes)
        walk, chosen = _walk(verifier, procedure, question, plan)
        details: Record = {
            "direction": procedure.direction,
            "steps": _records(walk, plan.scoring(verifier)),
        }
        if plan.criterion == "cv":
            folds = make_folds(candidates, question.cv, options.seed)
            train, visited = (
                partial(_train, procedure.direction, question, plan),
                walk.best_by_size(),
            )
            (size, _), details["validation"] = cross_validate(
                candidates, train, folds, workers, question.one_se, among=[(k, 0) for k in visited]
            )
            chosen = visited[int(size)]
        return _result(
            verifier,
            walk,
            chosen,
            plan,
            method=METHODS[procedure.direction],
            details=details,
            options={
                **remarks.keywords_used(candidates, question, options),
                **_keywords(procedure),
            },
            seconds=time.monotonic() - started,
        )


def stepwise_models(problem: Problem, direction: str, sizes: Sequence[int]) -> ModelPath:
    """The model that steps by RSS reach at each of these sizes."""
    return _models(_through(problem, direction, sizes, None), sizes)


def _models(walk: Walk, sizes: Sequence[int]) -> ModelPath:
    problem, visited = walk.problem, walk.best_by_size()
    return ModelPath.of_supports(problem, [visited[k].support for k in sizes if k in visited])


def _check(verifier: Verifier, procedure: Procedure, question: Question) -> None:
    direction, candidates = procedure.direction, verifier.candidates
    if not isinstance(direction, str) or direction not in METHODS:
        raise InputError("`direction` must be one of {}, not {!r}.", ", ".join(METHODS), direction)
    method = METHODS[direction].capitalize()
    if direction in ("backward", "top_down") and verifier.full is None:
        rows, width = candidates.data.x.shape
        raise InputError(
            f"{method} starts from all {width:,} columns, and {rows:,} rows are too few for that. "
            "Forward selection can be used."
        )
    if direction == "top_down":
        refuse_rules(method, candidates)
        if procedure.levels or question != Question(variance=question.variance):
            raise InputError(f"{method} goes by level alone: it takes no size and no criterion.")
    for rule in candidates.options.rules:
        if rule.kind == "together":
            raise InputError(f"{method} moves one term at a time, so it cannot honour '{rule}'.")


def _ranking(verifier: Verifier, question: Question, plan: Plan) -> Criterion | None:
    """What ranks the steps, unless p-values do; None is the RSS.

    A wide term lowers the RSS by its width alone. So where widths differ, a path from which a size
    will be chosen goes by a criterion: under validation AICc, which estimates the same error.
    """
    problem = verifier.problem
    widths = np.delete(problem.widths, problem.rules.forced)
    weighed = question.size is None and len(np.unique(widths)) > 1
    if plan.criterion == "cv":
        return verifier.criterion("aicc") if weighed else None
    sized = question.size is not None or question.max_size is not None
    return plan.scoring(verifier) if weighed or question.criterion or not sized else None


def _through(
    problem: Problem, direction: str, sizes: Sequence[int], ranking: Criterion | None
) -> Walk:
    walk = Walk(problem, ranking, full=direction == "backward")
    run_on(walk, direction, sizes[0], sizes[-1])
    return walk


def _train(
    direction: str, question: Question, plan: Plan, training: CandidateSet, _: Deadline
) -> list[Trained]:
    verifier = Verifier(training)
    walk = _through(verifier.problem, direction, plan.sizes, _ranking(verifier, question, plan))
    models = _models(walk, plan.sizes)
    return [Trained(training, models, [(len(support), 0.0) for support in models.supports])]


def _walk(
    verifier: Verifier, procedure: Procedure, question: Question, plan: Plan
) -> tuple[Walk, Step]:
    """The walk, and the step that it chooses."""
    problem, direction = verifier.problem, procedure.direction
    if direction == "top_down":
        walk = top_down(problem, procedure.level)
        return walk, walk.steps[-1]
    sized = question.size is not None or question.max_size is not None
    criterion = plan.scoring(verifier)
    judge = procedure.levels or _ranking(verifier, question, plan)
    walk = Walk(problem, judge, full=direction == "backward")
    lowest, highest = plan.sizes[0] if direction == "backward" else 0, plan.sizes[-1]
    validated = plan.criterion == "cv"
    # Under validation the criterion only ranks the steps, as it does in the folds.
    rest = walk.steps[-1] if validated and judge else settle(walk, direction, lowest, highest)
    if sized or validated or judge is None:
        run_on(walk, direction, lowest, highest)
    steps = [step for size, step in walk.best_by_size().items() if size in plan.sizes]
    if not steps:
        raise InputError(
            f"{METHODS[direction].capitalize()} reaches no model of the size asked for that meets "
            "the rules, moving one term at a time. Best subset selection can find one."
        )
    if isinstance(judge, Levels) and question.size is None:
        return walk, rest
    scores = [walk.score(step, criterion) for step in steps]
    return walk, next(
        s for s, score in zip(steps, scores, strict=True) if score <= min(scores) * (1 + TIE)
    )


def _result(
    verifier: Verifier, walk: Walk, chosen: Step, plan: Plan, **rest: Any
) -> StepwiseResult:
    size = len(chosen.support)
    longest = _LONGEST_PATH if plan.cap is None else plan.cap
    visited = {**walk.best_by_size(), size: chosen}
    steps = [step for k, step in visited.items() if k <= max(longest, size)]
    path = verifier.fits([step.support for step in steps])
    best = path[steps.index(chosen)]
    verifier.confirm(best, chosen.rss)
    sized = len(plan.sizes) == 1
    notes = [*plan.notes, *model_notes(verifier, best), *scarcity_notes(verifier), _NOT_TESTS]
    if size == plan.cap and not sized:
        notes.insert(0, f"The chosen model is at the cap of {size} terms: a larger one may win.")
    return StepwiseResult(
        candidates=verifier.candidates,
        best=best,
        path=path,
        criterion=plan.criterion,
        chosen_by="size" if sized else "cv" if plan.criterion == "cv" else "path",
        cap=plan.cap,
        notes=notes,
        **rest,
    )


def _records(walk: Walk, criterion: Criterion | None) -> list[Record]:
    names = walk.problem.names
    return [
        {
            "step": number,
            "action": step.action,
            "terms": [names[term] for term in (step.support if step.term is None else [step.term])],
            "size": len(step.support),
            "rss": step.rss,
            "value": criterion and float(criterion.value(step.rss, step.rank, len(step.support))),
            **{name: getattr(step.test, name, None) for name in ("f", "df", "p")},
        }
        for number, step in enumerate(walk.steps)
    ]


def _keywords(procedure: Procedure) -> Record:
    keywords: Record = {"direction": procedure.direction}
    if procedure.direction == "top_down":
        keywords["level"] = procedure.level
    if levels := procedure.levels:
        keywords.update(criterion="p", alpha_enter=levels.enter, alpha_remove=levels.remove)
    return keywords
