"""One selection: it sets up the searches, runs their stages, and makes the result."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

import numpy as np

from bestsubset.design.candidate_set import CandidateSet
from bestsubset.errors import Detail, InfeasibleError, InputError, Message, SolverError
from bestsubset.linalg.blas import blas_threads
from bestsubset.report.proofs import SHORT_BY_ROUNDING
from bestsubset.results import Fit, Result
from bestsubset.results.result import Update
from bestsubset.rules.feasibility import permitted_sizes
from bestsubset.search.deadline import Deadline, catching_interrupts
from bestsubset.search.goal import Goal
from bestsubset.search.interface import SolverOptions
from bestsubset.search.problem import Problem, Support
from bestsubset.selection import remarks, stages
from bestsubset.selection.claims import Certifier, tolerance_for
from bestsubset.selection.options import (
    SelectionOptions,
    choosing_verifier,
    coded_for,
    make_problem,
)
from bestsubset.selection.plan import check_start, make_plan
from bestsubset.selection.profiling import Round, select_profiled
from bestsubset.selection.searching import NEARBY, within_size_criterion
from bestsubset.selection.steps import Steps
from bestsubset.selection.trace import Trace
from bestsubset.solvers import dispatch
from bestsubset.verifier import Verifier, model_notes, scarcity_notes
from bestsubset.verifier.profile import ProfileVerifier

_SLOW_PATH = 1.0  # seconds to verify, past which a path that nobody asked for must fit the limit
_SCOUTED_RIVALS = 3  # models of one size that are refitted with their own parameters


@dataclass(frozen=True)
class Callbacks:
    """Who is told about a search while it runs."""

    progress: Callable[[Update], None] | None = None
    notify: Callable[[str], None] = lambda message: None
    wants_remarks: bool = True  # otherwise the result has no notes, advice or options


UNREAD = Callbacks(wants_remarks=False)  # for a repetition, of which only the model is kept


def run_selection(
    candidates: CandidateSet,
    selection: SelectionOptions,
    options: SolverOptions,
    deadline: Deadline,
    callbacks: Callbacks | None = None,
    problem: Problem | None = None,
    validated_size: int | None = None,
    only_best: bool = False,
) -> Result:
    """Search within the deadline, and return the verified result.

    With the criterion "cv", `validated_size` is the size that the folds chose.

    With `only_best`, no time goes to a path that the choice does not need.
    """
    if candidates.parameters:
        with blas_threads(candidates.data, options.threads):
            verifier = choosing_verifier(coded_for(candidates, selection), selection)
            assert isinstance(verifier, ProfileVerifier)
            return run_profiled(
                verifier, selection, options, deadline, callbacks, validated_size, only_best
            )
    if problem is None:
        candidates = coded_for(candidates, selection)
        problem = make_problem(candidates, selection)
    with blas_threads(problem.data, options.threads):
        verifier = choosing_verifier(candidates, selection, problem)
        run = _Selection(verifier, selection, options, deadline, callbacks or Callbacks())
        # Until here nothing has been found, so Ctrl-C had nothing to keep.
        with catching_interrupts(deadline):
            return run.run(validated_size, only_best)


def run_profiled(
    verifier: ProfileVerifier,
    selection: SelectionOptions,
    options: SolverOptions,
    deadline: Deadline,
    callbacks: Callbacks | None = None,
    validated_size: int | None = None,
    only_best: bool = False,
    known: Support | None = None,
) -> Result:
    """The same, where each model has parameters of its own. A `known` model is a good start."""
    callbacks = callbacks or Callbacks()
    resolved = dispatch.resolve(verifier.problem, options)
    dispatch.load_solver(verifier.problem, resolved, deadline, callbacks.notify)

    def search(turn: Round, told: Callbacks, is_brief: bool, needs_path: bool = True) -> Result:
        run = _Selection(turn.verifier, turn.selection, options, turn.deadline, told)
        if turn.known is not None and (options.warm_start or turn.deadline.stop):
            run.searcher.start_from(turn.known)
            run.choice.start_from(turn.known)
        if is_brief:  # but a criterion's choice is compared with the sizes beside it
            run.plan = replace(run.plan, whole_path=False)
        return run.run(validated_size, only_best=is_brief and not (run.criterion and needs_path))

    def scout(turn: Round) -> Result:
        has_one_size = selection.is_by_size or validated_size is not None
        if has_one_size and options.presolve and selection.nbest == 1:
            turn = turn._replace(selection=replace(selection, nbest=_SCOUTED_RIVALS))
        # Where the model of all terms is trusted, its parameters are near those of the best.
        is_rough = len(verifier.profile.pilots[0]) < verifier.problem.terms
        return search(turn, replace(callbacks, progress=None), is_brief=True, needs_path=is_rough)

    asked = partial(search, told=callbacks, is_brief=only_best)
    with catching_interrupts(deadline):
        return select_profiled(verifier, selection, deadline, scout, asked, known)


class _Selection:
    def __init__(
        self,
        verifier: Verifier,
        selection: SelectionOptions,
        options: SolverOptions,
        deadline: Deadline,
        callbacks: Callbacks,
    ) -> None:
        started = time.monotonic()
        self.verifier, self.problem, self.selection = verifier, verifier.problem, selection
        self.plan = plan = make_plan(verifier, selection)
        self.wants_remarks = callbacks.wants_remarks
        self.criterion = plan.scoring(verifier)
        direct = self.criterion if self.problem.is_maximum_likelihood else None
        tolerance = tolerance_for(verifier)
        goal = Goal(plan.sizes, direct, selection.nbest, tolerance=tolerance)
        start = check_start(verifier, plan, options)
        self.options = dispatch.resolve(self.problem, options)
        started += dispatch.load_solver(self.problem, self.options, deadline, callbacks.notify)
        self.searcher = Certifier(verifier, goal, self.options)
        # The models that a choice is made among: the path's, unless terms differ in width.
        self.choice = self.searcher
        ranks_sizes = len(plan.sizes) > 1 and within_size_criterion(
            self.problem, self.criterion, selection.given_scale
        )
        if ranks_sizes:
            contenders = replace(goal, criterion=None, within_size_criterion=ranks_sizes)
            self.choice = Certifier(verifier, contenders, self.options)
        for searcher in (self.searcher, self.choice):
            searcher.start_from(start)
        self.trace = Trace(started, self.criterion, callbacks.progress)
        unasked = self.criterion is not None and selection.max_size is None
        if unasked and self._seconds_to_verify() > max(deadline.seconds_left, _SLOW_PATH):
            self.plan = replace(plan, whole_path=False)
        reserve = min(self._seconds_to_verify(), deadline.seconds_left / 2)
        end = deadline.end - reserve
        self.deadline = replace(deadline, end=end, limit=end, report=self.trace.report)

    def run(self, validated_size: int | None, only_best: bool) -> Result:
        if only_best:
            self.plan = replace(self.plan, whole_path=False)
        size = None
        if self.criterion is None:
            size = self.plan.sizes[-1] if validated_size is None else validated_size
        steps = Steps(
            self.searcher, self.choice, self.plan, self.criterion, self.deadline, size, only_best
        )
        if self.criterion is None:
            stages.run_stages(stages.for_size(steps), self.deadline)
            return self._result(
                "size", next(iter(self.choice.path([steps.best_size()])), None), steps
            )
        if self.searcher.goal.criterion is not None:
            stages.run_stages(stages.for_criterion(steps), self.deadline)
            self.searcher.verify(steps.path_sizes)
            return self._result("criterion", self.searcher.best_by_criterion(self.criterion), steps)
        stages.run_stages(stages.for_choice_along_path(steps), self.deadline)
        best = self.choice.along_path(steps.path_sizes, self.criterion, steps.unsearched_sizes)
        return self._result("path", best, steps)

    def _result(
        self, chosen_by: Literal["size", "criterion", "path"], best: Fit | None, steps: Steps
    ) -> Result:
        sizes = steps.path_sizes
        path = self.searcher.path(sizes)
        if best is None:
            raise self._why_no_model(path)
        contenders = self.choice.path(sizes) if self.choice is not self.searcher else None
        box = steps.boxes.get(best.support)
        if box and best.status in ("heuristic", "time_limit"):
            best, ranked = _boxed(best), path if contenders is None else contenders
            ranked[:] = [_boxed(fit) if fit.support == best.support else fit for fit in ranked]
        by_size = self.criterion is None
        value = getattr(best, self.criterion.figure) if self.criterion else best.objective
        self.trace.finish(best.size if by_size else None, value, best.bound or 0, best.gap or 0)
        verifier = self.verifier
        remarked = self._remarks(best, path, steps) if self.wants_remarks else {}
        return Result(
            candidates=verifier.candidates,
            kept=verifier.kept_terms,
            best=best,
            path=path,
            contenders=contenders,
            criterion=self.criterion.figure if self.criterion else self.plan.criterion,
            chosen_by=chosen_by,
            cap=self.plan.cap,
            proved_up_to=self._proved_up_to(best),
            box=box if best.status == "box_optimal" else None,
            proved_radius=NEARBY
            if best.support in steps.best_nearby and best.status != "optimal"
            else None,
            most_coefficients=self.plan.most_coefficients,
            objective=remarks.objective_name(self.problem),
            solver=self.options.solver,
            formulation=self.choice.formulation or self.searcher.formulation,
            interrupted=self.deadline.interrupted.is_set(),
            seconds=time.monotonic() - self.trace.started,
            nodes=sum(searcher.nodes for searcher in {self.searcher, self.choice}),
            trace=self.trace.points,
            **remarked,
        )

    def _remarks(self, best: Fit, path: list[Fit], steps: Steps) -> dict[str, Any]:
        """The result's notes, advice and options."""
        verifier = self.verifier
        gave_up = self.searcher.gave_up() or self.choice.gave_up()
        gave_up |= best.status == "box_optimal" and steps.can_pause
        is_short_by_rounding = (
            self.searcher.is_short_by_rounding or self.choice.is_short_by_rounding
        )
        return {
            "notes": [
                *self.plan.notes,
                *remarks.choice_notes(self.plan, self.problem, best, path),
                *self._unfilled_notes(path),
                *model_notes(verifier, best),
                *scarcity_notes(verifier),
                *remarks.prediction_notes(self.plan, self.problem, best),
            ],
            "advice": self.searcher.obstacle
            or remarks.advice(self.problem, self.options, best, path, gave_up)
            or (SHORT_BY_ROUNDING if is_short_by_rounding else None),
            "options": remarks.keywords_used(verifier.candidates, self.selection, self.options),
        }

    def _proved_up_to(self, best: Fit) -> int | None:
        """The size up to which no model beats `best` by the criterion."""
        if self.criterion is None:
            return None
        sizes = self.plan.sizes
        if best.status == "optimal":
            return sizes[-1]
        searcher = self.searcher if self.searcher.goal.criterion else self.choice
        settled = searcher.cannot_beat(best, self.criterion)
        return next((k - 1 for k, done in zip(sizes, settled, strict=True) if not done), sizes[-1])

    def _unfilled_notes(self, path: list[Fit]) -> list[str]:
        """A note on the sizes that have neither a model nor a proof that there is none."""
        missing = set(self.plan.sizes if self.plan.whole_path else ()) - {fit.size for fit in path}
        if not (sizes := [size for size in sorted(missing) if not self.searcher.proved(size)]):
            return []
        which = f"size {sizes[0]}"
        if len(sizes) > 1:
            which += f" and {len(sizes) - 1} larger"
        return [
            Detail("The path lacks {}: no permitted model was found and fitted in time.", which)
        ]

    def _seconds_to_verify(self) -> float:
        """A cautious guess: a pass over the rows for each group of models, and a QR for each."""
        problem, rows = self.problem, self.problem.data.rows
        sizes = np.array(self.plan.sizes if self.plan.whole_path else self.plan.sizes[:30])
        width = problem.data.x.shape[1]
        columns = sizes * width / max(problem.terms, 1)
        shared = min(width, 2 * columns[-1])
        each = 3e-4 + 4e-10 * shared * columns**2
        if problem.family:  # a few passes over the rows: the search's own fits are kept
            each += 1e-3 + rows * (1e-7 + 2e-8 * columns)
        elif problem.objective.loss.dense_rows(rows, 0):  # a linear program on all the rows
            each += 5e-3 + 5e-6 * rows * columns
        return float(rows * shared * (2e-8 + 2e-10 * shared) + self.selection.nbest * each.sum())

    def _why_no_model(self, path: list[Fit]) -> BaseException:
        if path:
            has_size = len(self.plan.sizes) == 1 and self.plan.sizes[0] > len(
                self.problem.rules.forced
            )
            remedy = "Choose fewer terms." if has_size else "Give `size`, or fewer forced terms."
            return InputError(
                f"The criterion {self.plan.criterion} is undefined for every permitted model: "
                f"{self.problem.data.rows} rows are too few. " + Message(remedy)
            )
        if self.deadline.interrupted.is_set():
            return KeyboardInterrupt()
        permitted_sizes(self.problem.rules, self.plan.sizes)  # raises, naming the rules
        if all(map(self.searcher.proved, self.plan.sizes)):
            return InfeasibleError("No model of the size asked for meets all the constraints.")
        return SolverError(
            "No model that meets the rules and constraints was found within the time limit."
        )


def _boxed(fit: Fit) -> Fit:
    if fit.status == "optimal":
        return fit
    fit = replace(fit, status="box_optimal")
    return replace(fit, top=[replace(fit, top=None), *fit.top[1:]]) if fit.top else fit
