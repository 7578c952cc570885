"""`within`: once the best model is known, a second search lists every model near it."""

import math
import sys
import threading
import time
from collections.abc import Iterable
from dataclasses import replace
from itertools import combinations, islice, product, repeat

import numpy as np

from bestsubset.criteria.definitions import deltas_and_weights
from bestsubset.design.candidate_set import CandidateSet
from bestsubset.errors import InputError, Message
from bestsubset.linalg.blas import blas_threads
from bestsubset.linalg.observations import Flags, Floats, Ints
from bestsubset.report.proofs import SHORT_BY_ROUNDING
from bestsubset.results import Fit, Result
from bestsubset.results.model_list import ModelList
from bestsubset.results.near_best import NearBestResult
from bestsubset.results.records import Record, entries
from bestsubset.search.deadline import Deadline, Stop, catching_interrupts
from bestsubset.search.goal import DeltaRanking, Entry, Goal, Incumbents
from bestsubset.search.interface import Proof, SolverOptions, status_of
from bestsubset.search.problem import Evaluation, Support
from bestsubset.search.tuning import TUNING
from bestsubset.selection import remarks, stages
from bestsubset.selection.claims import tolerance_for
from bestsubset.selection.options import (
    SelectionOptions,
    choosing_verifier,
    make_problem,
)
from bestsubset.selection.plan import Plan, make_plan
from bestsubset.selection.profiling import list_margin, with_own_list
from bestsubset.selection.run import Callbacks, run_profiled, run_selection
from bestsubset.selection.searching import Searcher
from bestsubset.selection.trace import Trace
from bestsubset.solvers import dispatch
from bestsubset.verifier import Verifier, model_notes
from bestsubset.verifier.many import Refits
from bestsubset.verifier.profile import ProfileVerifier

MOST_LISTED = 200_000
_NEIGHBOURS_PER_MODEL = 3  # that are tried, for each model that the first pass can hold
_LARGEST_BATCH, _SECONDS_PER_BATCH = 4096, 0.2


def select_within(
    candidates: CandidateSet,
    selection: SelectionOptions,
    options: SolverOptions,
    deadline: Deadline,
    callbacks: Callbacks,
) -> NearBestResult:
    assert selection.within is not None
    problem = None if candidates.parameters else make_problem(candidates, selection)
    verifier = choosing_verifier(candidates, selection, problem)
    problem = problem or verifier.problem
    if not problem.is_maximum_likelihood:
        raise InputError.of(
            "`within` cannot go with `ridge`, `bounds`, `constraints` or the absolute loss: with "
            "those, a criterion only chooses among the best models of each size. Use `nbest`."
        )
    if options.gap:
        raise InputError.of("`within` proves that no model is missing, so it takes no `gap`.")
    resolved = dispatch.resolve(problem, options)
    dispatch.load_solver(problem, resolved, deadline, callbacks.notify)
    started, within, plan = time.monotonic(), selection.within, make_plan(verifier, selection)

    def listed(held: Verifier, reach: float, first: Result, clock: Deadline) -> NearBestResult:
        listing = ListSearch(held, plan, reach, resolved, first)
        trace = Trace(started, listing.criterion, callbacks.progress)
        listing.search(replace(clock, report=trace.report))
        return listing.result()

    def profiled(verifier: ProfileVerifier) -> NearBestResult:
        """List at the best model's parameters, and again if the list holds a better one."""
        known, tried = None, set()
        while True:
            part = deadline.share(stages.SHARE_BEFORE_LIST)
            first = run_profiled(verifier, selection, options, part, callbacks, known=known)
            tried.add(first.best.support)
            reach = within + list_margin(verifier, within)
            wider = listed(verifier.of(first.best.support), reach, first, deadline.share(0.5))
            result = with_own_list(verifier, wider, within, deadline)
            if (known := result.best.support) in tried or deadline.stop:
                return result
            tried.add(known)

    if isinstance(verifier, ProfileVerifier):
        with blas_threads(problem.data, options.threads), catching_interrupts(deadline):
            result = profiled(verifier)
    else:
        part = deadline.share(stages.SHARE_BEFORE_LIST)
        first = run_selection(candidates, selection, options, part, callbacks, problem)
        with blas_threads(problem.data, options.threads), catching_interrupts(deadline):
            result = listed(verifier, within, first, deadline)
    seconds = time.monotonic() - started
    return replace(result, seconds=seconds, interrupted=deadline.interrupted.is_set())


class _TooManyError(Exception):
    """Ends a search from within."""


class _Collector(Incumbents):
    """Refits the ranking's models in batches as they arrive, so the deadline covers that too."""

    def __init__(self, refits: Refits, goal: Goal, ranking: DeltaRanking, may_defer: bool) -> None:
        super().__init__(refits.verifier.problem, goal)
        self.by_criterion = self.nearest = ranking
        self._refits, self._may_defer = refits, may_defer
        self._waiting: list[Support] = []
        # A tree finds the nearest models late, so a ranking that has to narrow is shown them.
        self.neighbours_deadline: Deadline | None = None
        self._batch, self._refitting = TUNING.first_batch, threading.Lock()

    def collect(self, terms: Ints) -> None:
        if self._may_defer:
            self._wait(tuple(sorted(terms.tolist())))
        else:  # it may be a better best, by which the search should prune at once
            self.offer(terms)

    def offer(self, terms: Iterable[int]) -> Evaluation | None:
        support = tuple(sorted(map(int, terms)))
        evaluation = super().offer(support)
        if support in self.nearest and support not in self._refits:
            self._wait(support)
        return evaluation

    def _wait(self, support: Support) -> None:
        with self._lock:
            self._waiting.append(support)
        if len(self._waiting) >= self._batch:
            self.flush()
            if self.nearest.is_narrowed and (deadline := self.neighbours_deadline):
                self.neighbours_deadline = None
                self.add_neighbours(deadline, _NEIGHBOURS_PER_MODEL * self.nearest.most)

    def add_neighbours(self, deadline: Deadline, most: int = sys.maxsize) -> None:
        """Try up to `most` models that are one term away from those known, the nearest first."""
        seen: set[Support] = set()
        while fresh := [each.support for each in self.nearest.listed() if each.support not in seen]:
            nearest = fresh[: len(seen) // 2 + 1]
            for support, term in product(nearest, range(self.problem.terms)):
                if not most or deadline.stop:
                    break
                self.collect(np.array([*{*support} ^ {term}], np.intp))
                most -= 1
            self.flush()
            if not most or deadline.stop:
                return
            seen.update(nearest)

    def flush(self) -> None:
        with self._refitting:
            with self._lock:
                waiting, self._waiting = self._waiting, []
            before = len(self._refits)
            began, permitted = time.monotonic(), self.problem.rules.permits(waiting).tolist()
            pairs = zip(waiting, permitted, strict=True)
            if supports := [each for each, meets in pairs if meets and len(each) in self.by_size]:
                self._add(supports)
            # Models that are turned away cost little, and the next batch may have none of them.
            work = len(self._refits) - before + len(waiting) / 10
            affordable = _SECONDS_PER_BATCH * work / max(time.monotonic() - began, 1e-6)
            self._batch = int(min(affordable, _LARGEST_BATCH, self.nearest.most / 4)) + 1
            if len(self.nearest) > MOST_LISTED:
                raise _TooManyError

    def _add(self, supports: list[Support]) -> None:
        assert self.goal.criterion is not None
        score, ranking = self.goal.criterion.score, self.nearest

        def is_near(objectives: Floats, ranks: Ints, sizes: Ints) -> Flags:
            scores = score(objectives, ranks, sizes)
            return (scores <= ranking.cutoff) & np.isfinite(scores)

        objectives, ranks = self._refits.evaluations(supports, is_near)
        scores = score(objectives, ranks, np.array(list(map(len, supports))))
        with self._lock:
            for entry in map(Entry, scores.tolist(), supports, objectives.tolist(), ranks.tolist()):
                self.version += ranking.add(entry)


class ListSearch:
    """The search for the list, once `first` has the best model. `stages.py` has its order."""

    def __init__(
        self, verifier: Verifier, plan: Plan, within: float, options: SolverOptions, first: Result
    ) -> None:
        criterion = plan.scoring(verifier)
        assert criterion is not None
        self.verifier, self.problem, self.criterion = verifier, verifier.problem, criterion
        self.plan, self.within, self.options, self.first = plan, within, options, first
        self.nodes, self.stop = 0, Stop.FINISHED
        self.goal = Goal(plan.sizes, criterion, within=within, tolerance=tolerance_for(verifier))
        self.nearest = DeltaRanking(criterion, within, self.goal.tolerance.for_scores(criterion))
        self.proved = 0.0  # every model with a score up to this is in the ranking
        self.may_give_up = options.may_end_early and first.status != "optimal"
        self._fitting = 0, 0.0  # a number of models that can be listed, and their distance
        start = None  # for Newton's method
        if self.problem.family:
            start = self.problem.finite_fit(first.best.support).linear_predictor(verifier.data)
        self.refits = Refits(verifier, start)

    def search(self, deadline: Deadline) -> None:
        self._refuse_exact(self.first.best)
        try:
            stages.run_stages(stages.for_list(self), deadline)
        except _TooManyError:
            raise self._too_many(*self._fitting) from None

    def list_nearest(self, deadline: Deadline) -> None:
        """List a limited number, narrowing the distance to fit.

        So the models with the most weight are known first, and a list that proves too long can be
        refused with a distance that fits.
        """
        is_best_known = self.first.status == "optimal"
        self._search("nearest", TUNING.first_listed, deadline, may_defer=is_best_known)
        self._fitting = len(self.nearest), self.nearest.width

    def list_all(self, deadline: Deadline) -> None:
        """List every model, unless those that contain the known ones are already too many."""
        known = self.nearest.held()
        if self._supersets_in_list(known, self.nearest.limit_for(known[0].value)) > MOST_LISTED:
            raise _TooManyError
        self._search("whole list", sys.maxsize, deadline, may_defer=True)

    def add_neighbours(self, deadline: Deadline) -> None:
        self._collector.add_neighbours(deadline)

    def was_narrowed(self) -> bool:
        """Whether the first pass finished, but for a shorter distance than was asked for."""
        return self.nearest.is_narrowed and self.stop == Stop.FINISHED

    def is_complete(self) -> bool:
        return self.proved >= self.nearest.limit and not self.nearest.is_narrowed

    def _search(self, name: str, most: int, deadline: Deadline, may_defer: bool) -> None:
        # The built-in search uses heuristics only to find a best model, which it already has.
        warm = self.options.warm_start and self.options.solver != "bnb"
        ranking = DeltaRanking(self.criterion, self.within, self.nearest.tolerance, most)
        self._collector = collector = _Collector(self.refits, self.goal, ranking, may_defer)
        options = replace(self.options, warm_start=warm)
        searcher = Searcher(self.problem, self.goal, options, collector, name)
        for entry in self.nearest.listed():
            ranking.add(entry)
        for fit in (self.first.best, *self.first.path):
            collector.offer(fit.support)
        collector.neighbours_deadline = deadline if self.options.warm_start else None
        self.nearest, self.stop = ranking, deadline.stop or Stop.FINISHED
        if not deadline.stop:
            searcher.search_criterion(deadline, self.may_give_up)
            self.nodes += searcher.nodes
            self.stop = (
                Stop.FINISHED if searcher.is_criterion_proved else searcher.by_criterion.stop
            )
        collector.flush()
        self.proved = max(self.proved, min(searcher.by_criterion.value, ranking.limit))

    def _supersets_in_list(self, known: list[Entry], limit: float) -> int:
        """Count their supersets that must score under `limit`, as added terms never worsen a fit.

        The count ends once it is past `MOST_LISTED`.
        """
        problem = self.problem
        if len(problem.rules) > len(problem.rules.forced):
            return 0
        # A model is known by the sum of its terms' keys. Two with one sum only lower the count.
        keys = np.random.default_rng(0).integers(1 << 50, size=problem.terms)
        found: set[int] = set()
        for _, support, objective, rank in known:
            own, others = int(keys[list(support)].sum()), np.delete(keys, support).tolist()
            widths = -np.sort(-np.delete(problem.widths, support))
            added = np.arange(1, self.plan.sizes[-1] - len(support) + 1)
            ranks, sizes = rank + widths.cumsum()[added - 1], len(support) + added
            for count in added[self.criterion.score(objective, ranks, sizes) < limit].tolist():
                supersets = islice(combinations(others, count), MOST_LISTED + 1)
                found.update(map(sum, supersets, repeat(own)))
                if len(found) > MOST_LISTED:
                    return len(found)
        return len(found)

    def _too_many(self, count: int, reach: float) -> InputError:
        remedy = Message("Lower `max_size`, or leave out the terms that repeat others.")
        if reach > 0:
            unit = 10 ** (math.floor(math.log10(reach)) - 2)
            fits = float(f"{math.floor(reach / unit) * unit:.3g}")
            remedy = Message("`within={:g}` would fit, with at most {:,} models.", fits, count)
        return InputError(
            "More than {:,} models are near the best, and no more can be listed. {}",
            MOST_LISTED,
            remedy,
        )

    def _refuse_exact(self, best: Fit) -> None:
        if best.exact and not self.problem.family:
            raise InputError.of(
                "The best model fits exactly, so differences in the criterion measure only "
                "rounding. Use `nbest` in place of `within`."
            )

    def _models(self, listed: list[Entry]) -> ModelList:
        """The listed models, with their deltas and weights, and what is proved of their order."""
        criterion, known = self.criterion, self.first.best
        models = self.refits.models([entry.support for entry in listed])
        values = models.figures[criterion.figure]
        deltas, weights = deltas_and_weights(criterion.name, values)
        scores = np.array([entry.value for entry in listed])
        is_placed = (scores <= self.proved) & ~self._has_close_rival(scores)
        bounds = np.where(scores <= self.proved, values, criterion.value_of_score(self.proved))
        statuses = np.where(is_placed, "optimal", status_of(Proof.NONE, self.stop)).astype(object)
        claims = {"bound": bounds, "gap": np.abs(values - bounds), "status": statuses}
        if (
            known.support in self.nearest
            and not is_placed[at := models.supports.index(known.support)]
        ):
            for name, each in claims.items():
                each[at] = getattr(known, name)
        shares = {} if weights is None else {"weight": weights}
        return replace(models, figures=models.figures | claims | shares | {"delta": deltas})

    def _has_close_rival(self, scores: Floats) -> Flags:
        """Whether rounding leaves it in doubt that each model is as good as the next."""
        tolerance = self.nearest.tolerance
        if min(tolerance.slack(scores[0]), tolerance.slack(scores[-1])) >= 0:
            return np.zeros(len(scores), bool)
        needed = np.array([tolerance.needed_bound(score) for score in scores.tolist()])
        return np.append(scores[1:], self.proved) < needed

    def result(self) -> NearBestResult:
        first, listed = self.first, self.nearest.listed()
        models = self._models(listed)
        best, reach = models[0], None
        self._refuse_exact(best)
        if self.is_complete():
            reach = self.within
        elif listed[0].value <= self.proved:
            bound = float(self.criterion.value_of_score(self.proved))
            reach = abs(bound - getattr(best, self.criterion.figure))
        outdated = self._notes(first, first.best)
        notes = [note for note in first.notes if note not in outdated] + self._notes(first, best)
        settled = all(fit.status == "optimal" for fit in (best, *first.path))
        advice = None if settled else first.advice
        if self.is_complete() and (models.figures["status"] != "optimal").any():
            advice = advice or SHORT_BY_ROUNDING
        revised: Record = {
            "best": best,
            "notes": notes,
            "nodes": first.nodes + self.nodes,
            "advice": advice,
            "box": first.box if best.status == "box_optimal" else None,
            "proved_up_to": self.plan.sizes[-1] if best.status == "optimal" else first.proved_up_to,
        }
        if best.status == "optimal" or best.support != first.best.support:
            revised["proved_radius"] = None
        if first.options.get("size") is not None:
            revised["proved_up_to"] = None
        return NearBestResult(
            **entries(first) | revised,
            models=models,
            within=self.within,
            complete=self.is_complete(),
            complete_within=reach,
        )

    def _notes(self, first: Result, best: Fit) -> list[str]:
        """The notes that depend on which model is the best."""
        choice = remarks.choice_notes(self.plan, self.problem, best, first.path)
        return [*choice, *model_notes(self.verifier, best)]
