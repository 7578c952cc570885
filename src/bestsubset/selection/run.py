"""Runs one selection within its time: `best` first, then the path, then the verifier."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from bestsubset.design.candidate_set import CandidateSet
from bestsubset.errors import InfeasibleError, InputError, Message, SolverError
from bestsubset.linalg.blas import blas_threads
from bestsubset.losses.criteria import Criterion
from bestsubset.results import Fit, Result
from bestsubset.rules.feasibility import permitted_sizes
from bestsubset.search.deadline import Deadline, Stop, catching_interrupts
from bestsubset.search.goal import Goal
from bestsubset.search.interface import SolverOptions
from bestsubset.search.problem import Problem, Support
from bestsubset.selection import remarks
from bestsubset.selection.claims import Certifier, tolerance_for
from bestsubset.selection.options import SelectionOptions, coded_for, make_problem, make_verifier
from bestsubset.selection.plan import check_start, make_plan
from bestsubset.selection.searching import Trace, Update, weighing_for
from bestsubset.solvers import dispatch
from bestsubset.verifier import Verifier, model_notes, scarcity_notes

_SHARE_FOR_BEST = 0.9  # of the time, when a whole path is wanted too
_SHARE_WITHOUT_PATH = 0.97
_SHARE_FOR_VALIDATED_SIZE = 0.8  # of what the folds leave
_SIZES_PAST_BEST = 2  # on a path that holds only what comes cheaply
_SIZES_AT_A_TIME = 8
_GLANCE = 0.25  # seconds in which an easy path may make the search for `best` needless
_CHEAP, _MENDING, _MOST_CHEAP = 0.05, 0.1, 1.0  # seconds
# Seconds for the stages of a long search. They do not grow with the limit, so that more time
# repeats what less time did, and then goes on.
_FIRST_STAGE, _SMALL_SIZES, _BOX = 2.5, 2.5, 2.5
_SHARE_IF_RESUMED = 0.1  # of the time for those stages, which an earlier call went through
_SLOW_PATH = 1.0  # seconds to verify, past which a path that nobody asked for must fit the limit


@dataclass(frozen=True)
class Callbacks:
    """Who is told about a search while it runs."""

    progress: Callable[[Update], None] | None = None
    notify: Callable[[str], None] = lambda message: None


class _Box(NamedTuple):
    """This model is the best of its size among those with no larger standardised coefficient."""

    limit: float
    support: Support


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
    """With the criterion "cv", `validated_size` is the size that the folds chose.

    With `only_best`, no time goes to a path that the choice does not need.
    """
    if problem is None:
        candidates = coded_for(candidates, selection)
        problem = make_problem(candidates, selection)
    with blas_threads(problem.data, options.threads):
        verifier = make_verifier(candidates, selection, problem)
        run = _Selection(verifier, selection, options, deadline, callbacks or Callbacks())
        # Until here nothing has been found, so Ctrl-C had nothing to keep.
        with catching_interrupts(deadline):
            return run.run(validated_size, only_best)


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
        if len(plan.sizes) > 1 and (
            within_size_criterion := weighing_for(
                self.problem, self.criterion, selection.dispersion
            )
        ):
            weighed = Goal(
                plan.sizes, None, selection.nbest, within_size_criterion, tolerance=tolerance
            )
            self.choice = Certifier(verifier, weighed, self.options)
            self.choice.resume()
        self.searcher.resume()
        for searcher in (self.searcher, self.choice):
            searcher.start_from(start)
        self.box: _Box | None = None
        self.only_best = False
        self.trace = Trace(started, self.criterion, callbacks.progress)
        unasked = self.criterion is not None and selection.max_size is None
        if unasked and self._seconds_to_verify() > max(deadline.seconds_left, _SLOW_PATH):
            self.plan = replace(plan, whole_path=False)
        reserve = min(self._seconds_to_verify(), deadline.seconds_left / 2)
        end = deadline.end - reserve
        self.deadline = replace(deadline, end=end, limit=end, report=self.trace.report)

    def run(self, validated_size: int | None, only_best: bool) -> Result:
        self.only_best = only_best
        if only_best:
            self.plan = replace(self.plan, whole_path=False)
        chosen_by: Literal["size", "criterion", "path"]
        if self.criterion is None:
            size = self.plan.sizes[-1] if validated_size is None else validated_size
            chosen_by, (best, sizes) = "size", self._at_size(size)
        elif self.searcher.goal.criterion is not None:
            chosen_by, (best, sizes) = "criterion", self._by_criterion(self.criterion)
        else:
            chosen_by, (best, sizes) = "path", self._along_path(self.criterion)
        path = self.searcher.path(sizes)
        if best is None:
            raise self._why_no_model(path)
        contenders = self.choice.path(sizes) if self.choice is not self.searcher else None
        box = self.box if self.box and self.box.support == best.support else None
        if box and best.status in ("heuristic", "time_limit"):
            best, ranked = _boxed(best), path if contenders is None else contenders
            ranked[:] = [_boxed(fit) if fit.support == box.support else fit for fit in ranked]
        by_size = self.criterion is None
        value = getattr(best, self.criterion.figure) if self.criterion else best.objective
        self.trace.finish(best.size if by_size else None, value, best.bound or 0, best.gap or 0)
        verifier = self.verifier
        gave_up = self.searcher.gave_up() or self.choice.gave_up()
        gave_up |= best.status == "box_optimal" and self._resumes
        is_short_by_rounding = (
            self.searcher.is_short_by_rounding or self.choice.is_short_by_rounding
        )
        return Result(
            candidates=verifier.candidates,
            best=best,
            path=path,
            contenders=contenders,
            criterion=self.criterion.figure if self.criterion else self.plan.criterion,
            chosen_by=chosen_by,
            cap=self.plan.cap,
            proved_up_to=self._proved_up_to(best),
            box=box.limit if box and best.status == "box_optimal" else None,
            most_coefficients=self.plan.most_coefficients,
            objective=remarks.objective_name(self.problem),
            solver=self.options.solver,
            formulation=self.choice.formulation or self.searcher.formulation,
            notes=[
                *self.plan.notes,
                *remarks.choice_notes(self.plan, self.problem, best, path),
                *self._unfilled_notes(path),
                *model_notes(verifier, best),
                *scarcity_notes(verifier),
            ],
            advice=self.searcher.obstacle
            or remarks.advice(self.problem, self.options, best, path, gave_up)
            or (remarks.SHORT_BY_ROUNDING if is_short_by_rounding else None),
            interrupted=self.deadline.interrupted.is_set(),
            seconds=time.monotonic() - self.trace.started,
            nodes=sum(searcher.nodes for searcher in {self.searcher, self.choice}),
            trace=self.trace.points,
            options=remarks.keywords_used(verifier.candidates, self.selection, self.options),
        )

    def _at_size(self, size: int) -> tuple[Fit | None, tuple[int, ...]]:
        """The chosen size gets the time first, and the other sizes what is left."""
        deadline, sizes, choice = self.deadline, self.plan.sizes, self.choice
        own = deadline if len(sizes) == 1 else deadline.share(_SHARE_FOR_VALIDATED_SIZE)
        if self._needs_box():
            choice.search_sizes([size], own.share(0.1).within(_GLANCE))
            if not choice.is_hopeless:
                choice.search_sizes([size], own.share(_SHARE_FOR_BEST))
            self._try_box(size, own.share(0.5))
        if not (self.box and choice.is_hopeless and self.options.may_end_early):
            choice.search_sizes([size], own)
        if self.only_best and (found := choice.path([size])):
            return found[0], ()
        if len(sizes) > 1:
            self._fill_in(sizes, deadline)
        return next(iter(choice.path([size])), None), sizes

    def _needs_box(self) -> bool:
        """With more columns than rows, nothing else gives a bound. The Pyomo route has its own."""
        rows, columns = self.problem.data.x.shape
        return self.problem.is_least_squares and columns >= rows and self._resumes

    @property
    def _resumes(self) -> bool:
        """Only the built-in search can be paused for other work without loss."""
        return self.options.solver == "bnb"

    def _try_box(self, size: int, deadline: Deadline) -> None:
        """Where terms differ in width, the lowest RSS of a size need not be its best choice."""
        choice = self.choice
        choice.share_models(self.searcher)
        if not choice.proved(size) and (limit := choice.search_in_box(size, deadline)):
            ranking = choice.incumbents.by_size[size]
            if not ranking.close_rival(best := ranking.top()[0]):
                self.box = _Box(limit, best.support)
        choice.share_models(self.searcher)

    def _fill_in(
        self, sizes: tuple[int, ...], deadline: Deadline, late: Stop = Stop.TIME_LIMIT
    ) -> None:
        """The path, and the contenders if there are any."""
        searcher, weighed = self.searcher, self.choice is not self.searcher
        if weighed:
            self.choice.search_sizes(sizes, deadline.share(0.5), late)
        if self._resumes and deadline.seconds_left > 2 * _FIRST_STAGE:
            searcher.search_sizes(sizes, deadline.within(2 * _FIRST_STAGE), late)
            searcher.climb(sizes, self._aside(deadline, 0.25, _SMALL_SIZES), late)
        searcher.search_sizes(sizes, deadline, late)
        if weighed:
            searcher.share_models(self.choice)
            self.choice.search_sizes(sizes, deadline, late)
        if searcher.goal.criterion is None:
            self._mend_path(sizes)

    def _mend_path(self, sizes: tuple[int, ...]) -> None:
        """This is worth a moment even when the time is up."""
        seconds = min(max(self.deadline.seconds_left, _MENDING), _MOST_CHEAP)
        self.searcher.mend_path(sizes, replace(self.deadline, end=time.monotonic() + seconds))

    def _by_criterion(self, criterion: Criterion) -> tuple[Fit | None, tuple[int, ...]]:
        searcher, deadline, sizes = self.searcher, self.deadline, self.plan.sizes
        began, whole = time.monotonic(), self.plan.whole_path
        if whole and self._path_would_prove_best():
            searcher.search_sizes(sizes, deadline.share(0.05).within(_GLANCE))
        own = deadline.share(_SHARE_FOR_BEST if whole else _SHARE_WITHOUT_PATH)
        if self._resumes:
            self._in_stages(own)
        else:
            searcher.search_criterion(own)
        if whole:
            self._fill_in(sizes, deadline)
        elif self.only_best and searcher.incumbents.by_criterion.top():
            sizes = ()
        else:
            reach = max(self._leading_size() + _SIZES_PAST_BEST, searcher.proved_path_end)
            sizes = tuple(size for size in sizes if size <= reach)
            self._fill_in(sizes, self._briefly(began), Stop.NOT_TRIED)
            # A family's warm start can use up that time, and is poorest at the smallest sizes.
            if self.problem.family and self._resumes:
                searcher.climb(sizes, self._briefly(began).within(_GLANCE), Stop.NOT_TRIED)
        self._mend_path(sizes)
        searcher.verify(sizes)
        return searcher.best_by_criterion(criterion), sizes

    def _in_stages(self, deadline: Deadline) -> None:
        """If the criterion is not proved soon, first prove what can be: small sizes, and a box."""
        searcher, sizes, early = self.searcher, self.plan.sizes, self.options.may_end_early
        searcher.search_criterion(deadline.share(0.3).within(_FIRST_STAGE), may_give_up=True)
        if searcher.is_criterion_proved:
            return
        searcher.climb(sizes, self._aside(deadline, 0.35, _SMALL_SIZES), Stop.NOT_TRIED)
        if self._needs_box():
            self._try_box(self._leading_size(), self._aside(deadline, 0.3, _BOX))
        searcher.search_criterion(deadline, may_give_up=True)
        if not early and not searcher.is_criterion_proved:
            if self._needs_box() and not self._is_boxed():
                self._try_box(self._leading_size(), deadline.share(0.3))
            searcher.climb(sizes, deadline.share(0.5), Stop.NOT_TRIED)
            searcher.search_criterion(deadline)

    def _aside(self, deadline: Deadline, share: float, seconds: float) -> Deadline:
        """For a stage that does nothing for the main proof."""
        share *= _SHARE_IF_RESUMED if self.searcher.is_resumed else 1.0
        return deadline.share(share).within(seconds)

    def _leading_size(self) -> int:
        leaders = self.searcher.incumbents.by_criterion.top()
        return max((len(entry.support) for entry in leaders), default=self.plan.sizes[0])

    def _is_boxed(self) -> bool:
        leaders = self.searcher.incumbents.by_criterion.top()[:1]
        return any(self.box and entry.support == self.box.support for entry in leaders)

    def _proved_up_to(self, best: Fit) -> int | None:
        """No model of up to this many terms beats `best` by the criterion."""
        if self.criterion is None:
            return None
        sizes = self.plan.sizes
        if best.status == "optimal":
            return sizes[-1]
        searcher = self.searcher if self.searcher.goal.criterion else self.choice
        settled = searcher.cannot_beat(best, self.criterion)
        return next((k - 1 for k, done in zip(sizes, settled, strict=True) if not done), sizes[-1])

    def _briefly(self, began: float) -> Deadline:
        """For what was not asked for: a tenth of the time that the answer took."""
        return self.deadline.within(min(max(_CHEAP, (time.monotonic() - began) / 10), _MOST_CHEAP))

    def _unfilled_notes(self, path: list[Fit]) -> list[str]:
        """Sizes that were asked for, and have neither a model nor a proof that there is none."""
        missing = set(self.plan.sizes if self.plan.whole_path else ()) - {fit.size for fit in path}
        if not (sizes := [size for size in sorted(missing) if not self.searcher.proved(size)]):
            return []
        which = f"size {sizes[0]}" + f" and {len(sizes) - 1} larger" * (len(sizes) > 1)
        return [f"The path lacks {which}: no permitted model was found and fitted in time."]

    def _path_would_prove_best(self) -> bool:
        """Where a model's rank follows from its size, the criterion's optimum is on the path."""
        one_column_each = self.problem.terms == self.problem.highest_ranks.sum()
        return self.options.solver == "bnb" and one_column_each and self.problem.is_full_rank

    def _along_path(self, criterion: Criterion) -> tuple[Fit | None, tuple[int, ...]]:
        """Search ever larger sizes, until not even the fit of all terms would let them win."""
        searcher, sizes = self.choice, self.plan.sizes
        began, deadline = time.monotonic(), self.deadline
        if searcher is not self.searcher:
            deadline = deadline.share(_SHARE_FOR_BEST)
        loss = self.problem.objective.loss
        deviance = loss.deviance(self.problem.lowest_deviance, 0.0, criterion.rows)
        lowest = searcher.lowest_scores(criterion, deviance, sizes)
        done, end = 0, len(sizes) if self.plan.whole_path else self._promising_sizes(criterion)
        while True:
            searcher.search_sizes(sizes[done:end], deadline)
            done, end, path = end, end + _SIZES_AT_A_TIME, searcher.path(sizes[:end])
            cutoff = searcher.ranked_on_path(path, criterion).cutoff
            could_win = [sizes[i] for i in np.flatnonzero(lowest < cutoff).tolist() if i >= done]
            if not could_win or (deadline.stop and path):
                break
        searcher.give_up(could_win, deadline)
        if searcher is not self.searcher and not (self.only_best and cutoff < np.inf):
            whole = self.plan.whole_path
            rest = self.deadline if whole else self._briefly(began)
            self._fill_in(sizes[:done], rest, Stop.TIME_LIMIT if whole else Stop.NOT_TRIED)
            path = searcher.path(sizes[:done])
        open_sizes = [size for size in sizes[:done] if not searcher.proved(size)] + could_win
        return searcher.along_path(path, criterion, open_sizes), sizes[:done]

    def _promising_sizes(self, criterion: Criterion) -> int:
        """How many sizes to search first, so that time does not run out below the winner's size."""
        searcher, sizes, end = self.choice, self.plan.sizes, _SIZES_AT_A_TIME
        while self.options.warm_start:
            searcher.fill(sizes[:end], self.deadline)
            leaders = searcher.ranked_on_path(searcher.path(sizes[:end]), criterion).top()
            reach = max((len(entry.support) for entry in leaders), default=sizes[-1])
            needed = reach + _SIZES_PAST_BEST + 1 - sizes[0]
            if end >= min(needed, len(sizes)) or (self.deadline.stop and leaders):
                return min(needed, end)
            end *= 2
        return end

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
