"""Runs the solver for a criterion or a path, and keeps what it proves in the search's state."""

import math
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from bestsubset.criteria.definitions import Criterion
from bestsubset.criteria.scale import Scale, estimate_scale
from bestsubset.errors import SolverError
from bestsubset.heuristics.warm_start import offer_grown, warm_start
from bestsubset.search.box import box_around, within_box
from bestsubset.search.deadline import Deadline, Progress, Stop
from bestsubset.search.goal import Goal, Incumbents, Ranking
from bestsubset.search.interface import Bound, Outcome, Search, SolverOptions
from bestsubset.search.problem import Problem, Support
from bestsubset.selection.resuming import opened_state
from bestsubset.solvers import dispatch
from bestsubset.solvers.branches import as_one_problem

_SECONDS_PER_CUBED_COLUMN = 2e-10  # to fit the model of all terms, and to verify it
NEARBY = math.log(20)  # in the linear predictor: a factor of 20 in the odds, or in a mean count
_TIMED_SECONDS = 0.05  # a shorter search does not predict the time of the next size's


class Searcher:
    """Runs the searches for one goal. `options` must name their solver.

    In a long run it goes on from the saved state, in which `name` tells apart equal goals.
    """

    def __init__(
        self,
        problem: Problem,
        goal: Goal,
        options: SolverOptions,
        incumbents: Incumbents | None = None,
        name: str = "",
    ) -> None:
        self.problem, self.goal, self.options = problem, goal, options
        self.incumbents = incumbents or Incumbents(problem, goal)
        self.state = state = opened_state(self.incumbents, options, name)
        self.by_size = state.by_size
        self.nodes = 0
        self.is_hopeless = False  # what the last search found of its own goal
        self.formulation: str | None = None
        self.obstacle: str | None = None
        self._is_criterion_proved = False
        self._claims: list[tuple[Ranking, float]] = []
        if state.earlier_calls:
            # A new seed, or the heuristics would repeat the draws of the earlier calls.
            self.options = replace(options, seed=options.seed + state.earlier_calls)
            self._record_claim(self.incumbents.by_criterion, state.by_criterion.value)
            for size, bound in self.by_size.items():
                self._record_claim(self.incumbents.by_size[size], bound.value)

    def start_from(self, support: Support | None) -> None:
        self.incumbents.start = support
        if support is not None:
            self.incumbents.offer(support)

    def search_criterion(self, deadline: Deadline, may_give_up: bool = False) -> None:
        """Search all sizes at once, or go on with that. What it proves about each size is kept."""
        if self.is_criterion_proved:
            return
        outcome = self._solve("criterion", self._search(self.goal, deadline, may_give_up))
        sizes = np.array(self.goal.sizes)
        self.state.by_criterion = outcome.overall
        self._record_claim(self.incumbents.by_criterion, self.state.by_criterion.value)
        self.state.scores = np.maximum(
            self.state.scores, [outcome.by_size[k].value for k in sizes.tolist()]
        )
        # A model with less RSS than this would beat the bound even at the highest rank of its size.
        ranks = -np.sort(-self.problem.highest_ranks)
        widest = np.cumsum(np.append(self.problem.data.base_rank, ranks))
        # A model with a term that adds no rank may have been passed over for a smaller one.
        scores = (
            self.state.scores
            if self.problem.is_full_rank
            else np.minimum.accumulate(self.state.scores)
        )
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
        leaders = {entry.support for entry in self.incumbents.by_criterion.top()}
        sizes = tuple(size for size in sizes if not self._is_settled(size, deadline, leaders))
        if not sizes:
            return
        self.give_up(sizes, deadline)
        may_give_up |= self.options.may_end_early
        for group in self.state.open_subtrees.groups(kind, sizes):
            goal = replace(self.goal, sizes=group, criterion=None)
            search = self._search(goal, deadline, may_give_up)
            with self.incumbents.scoring_together():
                bounds = self.by_size if deadline.stop else self._solve(kind, search).by_size
            for size in group:
                bound = bounds[size]
                value = max(bound.value, self.by_size[size].value)
                unasked = late == Stop.NOT_TRIED and bound.stop == Stop.OUT_OF_REACH
                stop = late if bound.stop == Stop.TIME_LIMIT or unasked else bound.stop
                self.by_size[size] = Bound(value, stop, bound.within_box)
                self._record_claim(self.incumbents.by_size[size], value)
                if bound.stop > Stop.OUT_OF_REACH:
                    self.state.finished.add(size)
            self.state.open_subtrees.put(kind, self.state.finished, None)
        self.fill(sizes, deadline)
        self._save()

    def prove_sizes_in_order(self, sizes: Iterable[int], deadline: Deadline, late: Stop) -> None:
        """Prove one size after another, until the next would not be done by the deadline."""
        seconds = [0.0]
        for size in (size for size in sizes if not self.proved(size)):
            shows_growth = len(seconds) > 2 and seconds[-1] > _TIMED_SECONDS
            growth = seconds[-1] / seconds[-2] if shows_growth else 1.0
            if deadline.stop or seconds[-1] * growth > 2 * deadline.seconds_left:
                return
            began = time.monotonic()
            # One size alone starts afresh, and leaves the path's remainder for later.
            self.search_sizes([size], deadline, late, may_give_up=True, kind="alone")
            seconds.append(max(time.monotonic() - began, _TIMED_SECONDS / 10))
            if not self.proved(size):
                return

    def search_in_box(self, size: int, deadline: Deadline) -> float | None:
        """Search one size in a box around its best model; return the box if that finishes."""
        ranking, problem = self.incumbents.by_size[size], self.problem
        box, goal = 0.0, replace(self.goal, sizes=(size,), criterion=None)

        def report(state: Progress) -> None:  # a bound within the box does not hold outside it
            best = ranking.top()[0].objective
            deadline.report(Progress(size, best, min(self.by_size[size].value, best)))

        options = replace(self.options, gap=0.0)  # the claim has no gap to go with it
        clock = replace(deadline, report=report)
        search = Search(problem, goal, self.incumbents, options, clock, may_give_up=True)
        # A better model that comes near the edge calls for a larger box.
        while box_around(problem, ranking.top(), box) > box:
            saved = self.state.boxes.get(size, 0.0)
            if (larger := box_around(problem, ranking.top(), saved)) > saved:
                self.state.open_subtrees.put("box", [size], None)
                self.state.boxes[size] = larger
            box = self.state.boxes[size]
            outcome = self._solve("box", replace(search, problem=within_box(problem, box)))
            self._save()
            if outcome.overall.stop != Stop.FINISHED:
                return None
        return box or None

    def search_nearby(self, size: int, deadline: Deadline) -> Support | None:
        """Search the models whose linear predictor is within `NEARBY` of the best one's.

        They are the criterion's or, without one, those of this size. Returns the best model, if it
        was shown to beat them all.
        """
        from bestsubset.solvers.bnb.glm.nearby import search_nearby

        goal = self.goal if self.goal.criterion else replace(self.goal, sizes=(size,))
        ranking, problem = self.incumbents.ranking(goal, size), self.problem
        search = Search(problem, goal, self.incumbents, replace(self.options, gap=0.0), deadline)
        # A better model that turns up is the centre of the next search.
        while (best := ranking.best) and not deadline.stop:
            fit = problem.maximum_likelihood(best.support)
            if fit.separated.any():
                break
            is_finished = search_nearby(search, fit.linear_predictor(problem.data), NEARBY)
            if ranking.best == best:
                return best.support if is_finished and not ranking.close_rival(best) else None
        return None

    def fill(self, sizes: Iterable[int], deadline: Deadline) -> None:
        """Find a model, by heuristics, for each size that has none and may have one."""
        rankings = self.incumbents.by_size
        empty = tuple(size for size in sizes if not rankings[size].top() and not self.proved(size))
        if empty:
            warm_start(self._heuristic_search(empty, deadline))

    def mend_path(self, sizes: Sequence[int], deadline: Deadline) -> None:
        """Replace an unproved model that fits worse than the one before, by that plus a term.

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
        problem = as_one_problem(self.problem)
        return Search(problem, goal, self.incumbents, self.options, deadline)

    def share_models(self, other: "Searcher") -> None:
        """Give each searcher the best models that the other has found."""
        other.incumbents.take_from(self.incumbents)
        self.incumbents.take_from(other.incumbents)

    def give_up(self, sizes: Iterable[int], deadline: Deadline) -> None:
        """Record why these sizes are not searched."""
        stop = deadline.stop or Stop.TIME_LIMIT
        for size in sizes:
            self.by_size[size] = Bound(self.by_size[size].value, stop)

    @property
    def score_bounds(self) -> np.ndarray:
        """By size: the direct search's bound on the score, or the one that the path's implies."""
        assert self.goal.criterion is not None
        rss = np.array([bound.value for bound in self.by_size.values()])
        return np.maximum(
            self.state.scores, self.lowest_scores(self.goal.criterion, rss, self.goal.sizes)
        )

    @property
    def by_criterion(self) -> Bound:
        return replace(self.state.by_criterion, value=float(self.score_bounds.min()))

    @property
    def is_criterion_proved(self) -> bool:
        if not self._is_criterion_proved:  # bounds only rise, and cutoffs only fall
            ranking = self.incumbents.by_criterion
            needed = ranking.tolerance.needed_bound(ranking.cutoff, self.options.gap)
            self._is_criterion_proved = self.by_criterion.value >= needed
        return self._is_criterion_proved

    def lowest_scores(
        self, criterion: Criterion, rss: np.ndarray | float, sizes: Sequence[int]
    ) -> np.ndarray:
        """The lowest score that a model of each size can have with at least this RSS."""
        size = np.array(sizes)
        return criterion.score(
            rss, self.problem.data.base_rank + size * (size <= self.state.full_rank_up_to), size
        )

    def proved(self, size: int) -> bool:
        """Whether the best model of this size is known, or that there is none."""
        best, bound = self.incumbents.by_size[size].best, self.by_size[size].value
        if best is None:
            return bound == math.inf
        exact = best.value <= self.problem.exact_objective
        return exact or bound >= self.goal.tolerance.needed_bound(best.value)

    def are_finished(self, sizes: Iterable[int]) -> bool:
        """Whether each of these sizes is proved, and has had its ties broken too."""
        return all(
            self.by_size[size].value == math.inf
            or (size in self.state.finished and self.proved(size))
            for size in sizes
        )

    def gave_up(self) -> bool:
        """Whether the search for the criterion, or for some size, was left as out of reach."""
        if self.goal.criterion is not None and not self.is_criterion_proved:
            return self.state.by_criterion.stop == Stop.OUT_OF_REACH
        return any(bound.stop == Stop.OUT_OF_REACH for bound in self.by_size.values())

    @property
    def proved_path_end(self) -> int:
        """The size up to which the best model of every size is known."""
        open_sizes = (size for size in self.goal.sizes if not self.proved(size))
        return next(open_sizes, self.goal.sizes[-1] + 1) - 1

    def check_claims(self) -> None:
        """Raise if a model found later beats what an earlier search said it had proved."""
        exact = self.problem.exact_objective
        for ranking, claim in self._claims:
            best = ranking.best
            if (
                best
                and best.value < claim
                and ranking.tolerance.contradicts(best.value + exact, claim)
            ):
                terms = [self.problem.names[term] for term in best.support]
                raise SolverError(
                    f"The solver {self.options.solver} proved a bound of {claim:.10g}, but the "
                    f"model {terms} reaches {best.value:.10g}. Try another solver."
                )

    def _is_settled(self, size: int, deadline: Deadline, leaders: set[Support]) -> bool:
        """Whether a size needs no search. `leaders` are the criterion's best models."""
        if size in self.state.finished:
            return True
        forced, terms = self.problem.rules.forced, self.problem.terms
        seconds = _SECONDS_PER_CUBED_COLUMN * self.problem.standard.width**3
        if size == len(forced) or (size == terms and seconds <= deadline.seconds_left + 0.1):
            self.incumbents.offer(forced if size < terms else range(terms))
            self.by_size[size] = Bound(math.inf, Stop.FINISHED)
        ranking, bound = self.incumbents.by_size[size], self.by_size[size].value
        if ranking.cutoff == math.inf:
            return bound == math.inf
        # A tie may hide earlier columns, unless the search by criterion has already broken it.
        if all(entry.support in leaders for entry in ranking.top()):
            return bound >= ranking.tolerance.needed_bound(ranking.cutoff)
        return bound >= ranking.tolerance.highest_rival(ranking.cutoff)

    def _record_claim(self, ranking: Ranking, bound: float) -> None:
        best = ranking.best
        self._claims.append((ranking, min(bound, best.value) if best else bound))

    def _in_objective_units(self, report: Callable[[Progress], None], state: Progress) -> None:
        if best := self.incumbents.by_size[state.size or 0].best:
            share = min(state.bound / best.value, 1.0)
            report(Progress(state.size, best.objective, best.objective * share))

    def _search(self, goal: Goal, deadline: Deadline, may_give_up: bool) -> Search:
        if goal.within_size_criterion is not None:
            deadline = replace(deadline, report=partial(self._in_objective_units, deadline.report))
        return Search(self.problem, goal, self.incumbents, self.options, deadline, may_give_up)

    def _solve(self, kind: str, search: Search) -> Outcome:
        sizes = search.goal.sizes

        def keep(remainder: Any) -> None:
            self.state.open_subtrees.put(kind, sizes, remainder)
            self._save()

        remainder = self.state.open_subtrees.get(kind, sizes)
        outcome = dispatch.solve(
            replace(search, remainder=remainder, keep=keep if self.state.save else None)
        )
        self.state.open_subtrees.put(kind, sizes, outcome.remainder)
        if search.problem.box is None:
            self.is_hopeless = outcome.is_hopeless
        self.nodes += outcome.nodes
        self.formulation = outcome.formulation or self.formulation
        self.obstacle = outcome.obstacle or self.obstacle
        return outcome

    def _save(self) -> None:
        if self.state.save:
            self.state.save()


def within_size_criterion(
    problem: Problem, criterion: Criterion | None = None, scale: Scale | None = None
) -> Criterion | None:
    """What ranks the models of one size before a size is chosen; None if the objective can.

    By the objective alone, a wide factor of pure noise would win every size. The criterion is
    AICc unless another is given, since that estimates the error on new rows.
    """
    data, forced = problem.data, problem.rules.forced
    widths = np.delete(problem.highest_ranks, forced)
    if not len(widths) or widths.min() == widths.max():
        return None
    if problem.widths[forced].sum() + data.base_rank + 3 >= data.cases:
        return None  # no criterion is defined
    if criterion is None:
        divisor = (scale or estimate_scale(problem)).divisor
        criterion = problem.criterion("aicc", data.cases, divisor=divisor)
    # Ridge leaves each coefficient only a share of a degree of freedom.
    share = 1 / (problem.objective.loss.power * (1 + problem.objective.ridge))
    return replace(criterion, exact_rss=problem.exact_objective, penalty_share=share)
