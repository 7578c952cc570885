"""Runs the solver for a criterion or a path, and keeps the best bounds and their history."""

import math
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import pairwise
from typing import Any

import numpy as np

from bestsubset.errors import SolverError
from bestsubset.heuristics.warm_start import offer_grown, warm_start
from bestsubset.losses.criteria import Criterion
from bestsubset.results.result import Update
from bestsubset.search.box import box_around, within_box
from bestsubset.search.deadline import Deadline, Progress, Stop
from bestsubset.search.dominance import terms_add_rank_up_to
from bestsubset.search.goal import Goal, Incumbents, Ranking
from bestsubset.search.interface import Bound, Outcome, Search, SolverOptions
from bestsubset.search.problem import Problem, Support
from bestsubset.selection.resuming import Bookmark, Proved, Remainders
from bestsubset.solvers import dispatch
from bestsubset.verifier.scale import estimate_scale

_SECONDS_PER_CUBED_COLUMN = 2e-10  # to fit the model of all terms, and to verify it
_MOST_BOUNDS = 400
_TELLING_SECONDS = 0.05  # a search this long says something of the next size's


class Searcher:
    """The incumbents, and bounds on all the other models. `options` must name their solver."""

    def __init__(self, problem: Problem, goal: Goal, options: SolverOptions) -> None:
        self.problem, self.goal, self.options = problem, goal, options
        self.incumbents = Incumbents(problem, goal)
        self.nodes = 0
        self.is_hopeless = False  # what the last search found of its own goal
        self.formulation: str | None = None
        self.obstacle: str | None = None
        self.by_size = dict.fromkeys(goal.sizes, Bound(problem.lowest_objective, Stop.NOT_TRIED))
        self._by_criterion = Bound(0.0, Stop.NOT_TRIED)
        self._scores = np.zeros(len(goal.sizes))  # bounds from the search of all sizes at once
        self._remainders = Remainders()
        self._boxes: dict[int, float] = {}  # by size, the last that was searched
        self._bookmark: Bookmark | None = None
        self._finished: set[int] = set()
        self._claims: list[tuple[Ranking, float]] = []

    def start_from(self, support: Support | None) -> None:
        self.incumbents.start = support
        if support is not None:
            self.incumbents.offer(support)

    def resume(self, stage: str = "") -> None:
        """Go on from the checkpoint, if there is one, and save to it from here on."""
        if (checkpoint := self.options.long_run.checkpoint) is None:
            return
        self._bookmark = bookmark = Bookmark(checkpoint, self.problem, self.goal, stage)
        if (proved := bookmark.restore(self.incumbents, self._remainders, self._ranked)) is None:
            return
        self._finished, self._boxes = set(proved.finished), dict(proved.boxes)
        for size, value in zip(self.goal.sizes, proved.by_size, strict=True):
            stop = Stop.FINISHED if size in self._finished else Stop.NOT_TRIED
            self.by_size[size] = Bound(value, stop)
            self._record_claim(self.incumbents.by_size[size], value)
        self._scores = np.array(proved.scores)
        stop = Stop.FINISHED if proved.is_criterion_finished else Stop.NOT_TRIED
        self._by_criterion = Bound(float(self._scores.min()), stop)
        self._record_claim(self.incumbents.by_criterion, self._by_criterion.value)
        # Or the heuristics would repeat the draws of the earlier calls.
        self.options = replace(self.options, seed=self.options.seed + bookmark.calls)

    @property
    def is_resumed(self) -> bool:
        return bool(self._bookmark and self._bookmark.calls)

    def search_criterion(self, deadline: Deadline, may_give_up: bool = False) -> None:
        """Search all sizes at once, or go on with that. What it proves about each size is kept."""
        if self.is_criterion_proved:
            return
        outcome = self._solve("criterion", self._search(self.goal, deadline, may_give_up))
        sizes = np.array(self.goal.sizes)
        self._by_criterion = outcome.overall
        self._record_claim(self.incumbents.by_criterion, self._by_criterion.value)
        self._scores = np.maximum(self._scores, [outcome.by_size[k].value for k in sizes.tolist()])
        # A model with less RSS than this would beat the bound even at the highest rank of its size.
        ranks = -np.sort(-self.problem.highest_ranks)
        widest = np.cumsum(np.append(self.problem.data.intercept, ranks))
        # A model with a term that adds no rank may have been passed over for a smaller one.
        scores = self._scores if self.problem.is_full_rank else np.minimum.accumulate(self._scores)
        tying = self.goal.tying_objective(scores, widest[sizes], sizes)
        for size, rss in zip(sizes.tolist(), tying.tolist(), strict=True):
            if rss > max(self.problem.exact_objective, self.by_size[size].value):
                self.by_size[size] = replace(self.by_size[size], value=rss)
        self._save()

    def search_sizes(
        self,
        sizes: Iterable[int],
        deadline: Deadline,
        late: Stop = Stop.TIME_LIMIT,
        may_give_up: bool = False,
        kind: str = "path",
    ) -> None:
        """Prove what is still open. Every size gets a model, however little time is left.

        `late` is the reason to give at the deadline, which need not be the user's own limit.
        The search goes on from the earlier ones of its `kind`.
        """
        sizes = tuple(size for size in sizes if not self._settled(size, deadline))
        if not sizes:
            return
        self.give_up(sizes, deadline)
        may_give_up |= self.options.may_end_early
        for group in self._remainders.groups(kind, sizes):
            goal = replace(self.goal, sizes=group, criterion=None)
            search = self._search(goal, deadline, may_give_up)
            bounds = self.by_size if deadline.stop else self._solve(kind, search).by_size
            for size in group:
                bound = bounds[size]
                value = max(bound.value, self.by_size[size].value)
                unasked = late == Stop.NOT_TRIED and bound.stop == Stop.OUT_OF_REACH
                stop = late if bound.stop == Stop.TIME_LIMIT or unasked else bound.stop
                self.by_size[size] = replace(bound, value=value, stop=stop)
                self._record_claim(self.incumbents.by_size[size], value)
                if bound.stop > Stop.OUT_OF_REACH:
                    self._finished.add(size)
            self._remainders.put(kind, self._finished, None)
        self.fill(sizes, deadline)
        self._save()

    def climb(self, sizes: Iterable[int], deadline: Deadline, late: Stop) -> None:
        """Prove one size after another, until the next would not be done by the deadline."""
        seconds = [0.0]
        for size in (size for size in sizes if not self.proved(size)):
            is_telling = len(seconds) > 2 and seconds[-1] > _TELLING_SECONDS
            growth = seconds[-1] / seconds[-2] if is_telling else 1.0
            if deadline.stop or seconds[-1] * growth > 2 * deadline.seconds_left:
                return
            began = time.monotonic()
            # One size alone starts afresh, and leaves the path's remainder for later.
            self.search_sizes([size], deadline, late, may_give_up=True, kind="alone")
            seconds.append(max(time.monotonic() - began, _TELLING_SECONDS / 10))
            if not self.proved(size):
                return

    def search_in_box(self, size: int, deadline: Deadline) -> float | None:
        """A limit on the standardised coefficients, if this size's best is proved within it."""
        ranking, problem = self.incumbents.by_size[size], self.problem
        box, goal = 0.0, replace(self.goal, sizes=(size,), criterion=None)

        def report(state: Progress) -> None:  # a bound within the box does not hold outside it
            best = ranking.top()[0].objective
            deadline.report(Progress(size, best, min(self.by_size[size].value, best)))

        options = replace(self.options, gap=0.0)  # the claim has no gap to go with it
        search = Search(problem, goal, self.incumbents, options, replace(deadline, report=report))
        search = replace(search, may_give_up=True)
        # A better model that comes near the edge calls for a larger box.
        while box_around(problem, ranking.top(), box) > box:
            saved = self._boxes.get(size, 0.0)
            if (larger := box_around(problem, ranking.top(), saved)) > saved:
                self._remainders.put("box", [size], None)
                self._boxes[size] = larger
            box = self._boxes[size]
            outcome = self._solve("box", replace(search, problem=within_box(problem, box)))
            self._save()
            if outcome.overall.stop != Stop.FINISHED:
                return None
        return box or None

    def fill(self, sizes: Iterable[int], deadline: Deadline) -> None:
        """Find a model, by heuristics, for each size that has none and may have one."""
        rankings = self.incumbents.by_size
        empty = tuple(size for size in sizes if not rankings[size].top() and not self.proved(size))
        if empty:
            warm_start(self._heuristic_search(empty, deadline))

    def mend_path(self, sizes: Sequence[int], deadline: Deadline) -> None:
        """An unproved model that fits worse than the one before it gives way to that plus a term.

        A search by criterion leaves such models behind, since it prefers few coefficients.
        """
        rankings = self.incumbents.by_size
        for before, size in pairwise(sizes):
            smaller, found = rankings[before].top(), rankings[size].top()
            is_worse = smaller and found and found[0].objective > smaller[0].objective
            if is_worse and not self.proved(size) and not deadline.stop:
                offer_grown(self._heuristic_search((size,), deadline), smaller[0].support)

    def _heuristic_search(self, sizes: tuple[int, ...], deadline: Deadline) -> Search:
        goal = replace(self.goal, sizes=sizes, criterion=None)
        plain = replace(self.problem.branches[-1], rules=self.problem.rules)
        problem = plain if len(self.problem.branches) > 1 else self.problem
        return Search(problem, goal, self.incumbents, self.options, deadline)

    def share_models(self, other: "Searcher") -> None:
        """Each gets the best models that the other has found."""
        other.incumbents.take_from(self.incumbents)
        self.incumbents.take_from(other.incumbents)

    def give_up(self, sizes: Iterable[int], deadline: Deadline) -> None:
        """Record why these sizes are not searched."""
        for size in sizes:
            self.by_size[size] = Bound(self.by_size[size].value, deadline.stop or Stop.TIME_LIMIT)

    @property
    def score_bounds(self) -> np.ndarray:
        """By size: the direct search's bound on the score, or the one that the path's implies."""
        assert self.goal.criterion is not None
        rss = np.array([bound.value for bound in self.by_size.values()])
        return np.maximum(
            self._scores, self.lowest_scores(self.goal.criterion, rss, self.goal.sizes)
        )

    @property
    def by_criterion(self) -> Bound:
        return replace(self._by_criterion, value=float(self.score_bounds.min()))

    @property
    def is_criterion_proved(self) -> bool:
        ranking = self.incumbents.by_criterion
        needed = ranking.tolerance.needed_bound(ranking.cutoff, self.options.gap)
        return self.by_criterion.value >= needed

    def lowest_scores(
        self, criterion: Criterion, rss: np.ndarray | float, sizes: Sequence[int]
    ) -> np.ndarray:
        """No model of these sizes, with at least this RSS, scores lower."""
        size = np.array(sizes)
        return criterion.score(
            rss, self.problem.data.intercept + size * (size <= self._ranked), size
        )

    @cached_property
    def _ranked(self) -> int:
        """Up to this size, the models that matter have a rank for each term."""
        problem = self.problem
        return problem.terms if problem.is_full_rank else terms_add_rank_up_to(problem, self.goal)

    def proved(self, size: int) -> bool:
        """Whether the best model of this size is known, or that there is none."""
        best = self.incumbents.by_size[size].top()
        value = best[0].value if best else math.inf
        exact = value <= self.problem.exact_objective
        return exact or self.by_size[size].value >= self.goal.tolerance.needed_bound(value)

    def gave_up(self) -> bool:
        """Whether the search for the criterion, or for some size, was left as out of reach."""
        if self.goal.criterion is not None and not self.is_criterion_proved:
            return self._by_criterion.stop == Stop.OUT_OF_REACH
        return any(bound.stop == Stop.OUT_OF_REACH for bound in self.by_size.values())

    @property
    def proved_path_end(self) -> int:
        """The best model of every size up to this one is known."""
        open_sizes = (size for size in self.goal.sizes if not self.proved(size))
        return next(open_sizes, self.goal.sizes[-1] + 1) - 1

    def check_claims(self) -> None:
        """A model found later must not beat what an earlier search said it had proved."""
        exact = self.problem.exact_objective
        for ranking, claim in self._claims:
            best = ranking.top()
            if best and ranking.tolerance.contradicts(best[0].value + exact, claim):
                terms = [self.problem.names[term] for term in best[0].support]
                raise SolverError(
                    f"The solver {self.options.solver} proved a bound of {claim:.10g}, but the "
                    f"model {terms} reaches {best[0].value:.10g}. Try another solver."
                )

    def _settled(self, size: int, deadline: Deadline) -> bool:
        """Whether no search is needed. Some sizes have only one model."""
        if size in self._finished:
            return True
        forced, terms = self.problem.rules.forced, self.problem.terms
        seconds = _SECONDS_PER_CUBED_COLUMN * self.problem.standard.width**3
        late = seconds > deadline.seconds_left + 0.1
        if size == len(forced) or (size == terms and not late):
            self.incumbents.offer(forced if size < terms else range(terms))
            self.by_size[size] = Bound(math.inf, Stop.FINISHED)
        ranking, bound = self.incumbents.by_size[size], self.by_size[size].value
        # A tie may hide earlier columns, unless the search by criterion has already broken it.
        leaders = {entry.support for entry in self.incumbents.by_criterion.top()}
        untied = all(entry.support in leaders for entry in ranking.top())
        if untied:
            return bound >= ranking.tolerance.needed_bound(ranking.cutoff)
        return bound >= ranking.tolerance.highest_rival(ranking.cutoff)

    def _record_claim(self, ranking: Ranking, bound: float) -> None:
        self._claims.append((ranking, min([bound, *(entry.value for entry in ranking.top())])))

    def _in_objective_units(self, report: Callable[[Progress], None], state: Progress) -> None:
        for best in self.incumbents.by_size[state.size or 0].top()[:1]:
            share = min(state.bound / best.value, 1.0)
            report(Progress(state.size, best.objective, best.objective * share))

    def _search(self, goal: Goal, deadline: Deadline, may_give_up: bool) -> Search:
        if goal.within_size_criterion is not None:
            deadline = replace(deadline, report=partial(self._in_objective_units, deadline.report))
        search = Search(self.problem, goal, self.incumbents, self.options, deadline)
        return replace(search, may_give_up=may_give_up)

    def _solve(self, kind: str, search: Search) -> Outcome:
        sizes = search.goal.sizes

        def keep(remainder: Any) -> None:
            self._remainders.put(kind, sizes, remainder)
            self._save()

        remainder = self._remainders.get(kind, sizes)
        outcome = dispatch.solve(
            replace(search, remainder=remainder, keep=keep if self._bookmark else None)
        )
        self._remainders.put(kind, sizes, outcome.remainder)
        if search.problem.box is None:
            self.is_hopeless = outcome.is_hopeless
        self.nodes += outcome.nodes
        self.formulation = outcome.formulation or self.formulation
        self.obstacle = outcome.obstacle or self.obstacle
        return outcome

    def _save(self) -> None:
        if self._bookmark is not None:
            proved = Proved(
                by_size=[float(bound.value) for bound in self.by_size.values()],
                scores=self._scores.tolist(),
                finished=sorted(map(int, self._finished)),
                is_criterion_finished=self._by_criterion.stop == Stop.FINISHED,
                ranked=int(self._ranked),
                boxes=[(int(size), box) for size, box in self._boxes.items()],
            )
            self._bookmark.save(self.incumbents, proved, self._remainders)


def weighing_for(
    problem: Problem, criterion: Criterion | None = None, dispersion: float | None = None
) -> Criterion | None:
    """What ranks the models of one size before a size is chosen; None if the objective can.

    By the objective alone, a wide factor of pure noise would win every size. The criterion is
    AICc unless another is given, since that estimates the error on new rows.
    """
    data, forced = problem.data, problem.rules.forced
    widths = np.delete(problem.highest_ranks, forced)
    if not len(widths) or widths.min() == widths.max():
        return None
    if problem.widths[forced].sum() + data.intercept + 3 >= data.freedom:
        return None  # no criterion is defined
    if criterion is None:
        divisor = estimate_scale(problem, given=dispersion).divisor
        criterion = problem.criterion("aicc", data.cases, dispersion=divisor)
    # Ridge leaves each coefficient only a share of a degree of freedom.
    share = 1 / (problem.objective.loss.power * (1 + problem.objective.ridge))
    return replace(criterion, exact_rss=problem.exact_objective, penalty_share=share)


class Trace:
    """Passes each report on. It keeps every incumbent and, in a long search, a sample of bounds."""

    def __init__(
        self, started: float, criterion: Criterion | None, show: Callable[[Update], None] | None
    ) -> None:
        self.points: list[Update] = []
        self.started, self._criterion, self._show = started, criterion, show
        self._latest: dict[int | None, Update] = {}  # by size
        self._bounds: list[Update] = []  # the points at which only the bound moved
        self._spacing = 0.0
        self._lock = threading.Lock()

    def report(self, progress: Progress) -> None:
        if not math.isfinite(progress.incumbent):
            return
        incumbent = float(progress.incumbent)
        bound = min(max(float(progress.bound), 0.0), incumbent)
        gap = 1 - bound / incumbent if incumbent else 0.0
        if progress.size is None and self._criterion is not None:
            incumbent, bound = (
                float(self._criterion.value_of_score(score)) for score in (incumbent, bound)
            )
            gap = abs(incumbent - bound)
        update = Update(time.monotonic() - self.started, progress.size, incumbent, bound, gap)
        with self._lock:
            self._record(update)
            if self._show is not None:
                self._show(update)

    def _record(self, update: Update) -> None:
        last = self._latest.get(update.size)
        is_new_model = last is None or update.incumbent != last.incumbent
        if last and not is_new_model:
            if update.bound == last.bound or update.seconds - last.seconds < self._spacing:
                return
            self._bounds.append(update)
        self.points.append(update)
        self._latest[update.size] = update
        if len(self._bounds) >= _MOST_BOUNDS:
            dropped = set(self._bounds[1::2])
            self.points = [point for point in self.points if point not in dropped]
            del self._bounds[1::2]
            self._spacing = 2 * update.seconds / _MOST_BOUNDS

    def finish(self, size: int | None, incumbent: float, bound: float, gap: float) -> None:
        self.points.append(Update(time.monotonic() - self.started, size, incumbent, bound, gap))
