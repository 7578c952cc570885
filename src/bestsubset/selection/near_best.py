"""`within`: once the best model is known, a second search lists every model near it."""

import math
import time
from dataclasses import replace

import numpy as np

from bestsubset.design.candidate_set import CandidateSet
from bestsubset.errors import InputError, Message
from bestsubset.linalg.blas import blas_threads
from bestsubset.linalg.least_squares import fit_compressed
from bestsubset.linalg.observations import Floats
from bestsubset.losses.criteria import Criterion, deltas_and_weights
from bestsubset.results import Fit, Result
from bestsubset.results.near_best import NearBestResult
from bestsubset.results.records import Record, entries
from bestsubset.search.deadline import Deadline, Stop, catching_interrupts
from bestsubset.search.goal import Entry, Goal, Window
from bestsubset.search.interface import Proof, SolverOptions, status_of
from bestsubset.search.problem import Support
from bestsubset.selection import remarks
from bestsubset.selection.answer import Callbacks, answer, load_solver
from bestsubset.selection.plan import Plan, make_plan
from bestsubset.selection.question import Question, make_verifier
from bestsubset.selection.searching import Searcher, Trace
from bestsubset.solvers import dispatch
from bestsubset.verifier import Verifier, model_notes
from bestsubset.verifier.sandwich import Sandwich

MOST_LISTED = 200_000
# A first pass narrows its window to hold no more than these. So the models with the most weight
# are known first, and a list that proves too long can be refused with a window that fits.
_FIRST_LISTED = 4000
_SHARE_FOR_BEST, _SHARE_FOR_PROOF = 0.5, 0.85
_VERIFIED_TOGETHER = 1000


def select_within(
    candidates: CandidateSet,
    question: Question,
    options: SolverOptions,
    deadline: Deadline,
    callbacks: Callbacks,
) -> NearBestResult:
    assert question.within is not None
    verifier = make_verifier(candidates, question)
    problem = verifier.problem
    if not problem.is_maximum_likelihood:
        raise InputError.of(
            "`within` compares least-squares or maximum-likelihood fits, so it cannot go with "
            "`ridge`, `bounds`, `constraints` or the absolute loss. Use `nbest`."
        )
    if options.gap:
        raise InputError.of("`within` proves that no model is missing, so it takes no `gap`.")
    resolved = dispatch.resolve(problem, options)
    load_solver(problem, resolved, deadline, callbacks.notify)
    started, part = time.monotonic(), deadline.share(_SHARE_FOR_BEST)
    first = answer(candidates, question, options, part, callbacks, problem)
    with blas_threads(problem.data, options.threads), catching_interrupts(deadline):
        listing = _Listing(verifier, make_plan(verifier, question), question.within, resolved)
        trace = Trace(started, listing.criterion, callbacks.progress)
        listing.search(first, replace(deadline, report=trace.report))
        result = listing.result(first)
    seconds = time.monotonic() - started
    return replace(result, seconds=seconds, interrupted=deadline.interrupted.is_set())


class _Listing:
    def __init__(
        self, verifier: Verifier, plan: Plan, within: float, options: SolverOptions
    ) -> None:
        criterion = plan.scoring(verifier)
        assert criterion is not None
        self.verifier, self.problem, self.plan, self.within = (
            verifier,
            verifier.problem,
            plan,
            within,
        )
        self.criterion: Criterion = criterion
        self.options, self.nodes, self.stop = options, 0, Stop.FINISHED
        self.window = Window(criterion, within, MOST_LISTED)
        self.proved = 0.0  # every model with a score up to this is in the window

    def search(self, first: Result, deadline: Deadline) -> None:
        known = [fit.support for fit in (first.best, *first.path)]
        self._refuse_exact(first.best)
        proof = deadline.share(_SHARE_FOR_PROOF if self.options.warm_start else 1.0)
        may_give_up = self.options.may_end_early and first.status != "optimal"
        searcher = self._pass(known, _FIRST_LISTED, proof, may_give_up)
        if self.window.is_narrowed and self.stop == Stop.FINISHED:
            fitting = len(self.window.listed()), self.window.width
            if self._supersets(self.window.top()[0]) > MOST_LISTED:
                raise self._too_many(*fitting)
            searcher = self._pass(known, MOST_LISTED, proof, may_give_up)
            if self.window.is_narrowed:
                raise self._too_many(*fitting)
        if not self._is_complete and self.options.warm_start:
            self._add_neighbours(searcher, deadline.within(1.0) if may_give_up else deadline)

    def _pass(
        self, known: list[Support], most: int, deadline: Deadline, may_give_up: bool
    ) -> Searcher:
        goal = Goal(self.plan.sizes, self.criterion, within=self.within)
        # The built-in search uses heuristics only to find a best model, which it already has.
        warm = self.options.warm_start and self.options.solver != "bnb"
        searcher = Searcher(self.problem, goal, replace(self.options, warm_start=warm))
        window = Window(self.criterion, self.within, most, gives_up=most == MOST_LISTED)
        searcher.incumbents.by_criterion = window
        for entry in self.window.listed():
            window.add(entry)
        for support in known:
            searcher.incumbents.offer(support)
        self.window, self.stop = window, deadline.stop or Stop.FINISHED
        if not deadline.stop:
            searcher.search_criterion(deadline, may_give_up)
            self.nodes += searcher.nodes
            self.proved = max(self.proved, min(searcher.by_criterion.value, window.limit))
            self.stop = searcher.by_criterion.stop
        return searcher

    @property
    def _is_complete(self) -> bool:
        return self.proved >= self.window.limit and not self.window.is_narrowed

    def _add_neighbours(self, searcher: Searcher, deadline: Deadline) -> None:
        """A tree that is cut short can miss models that are one term away from those it has."""
        seen: set[Support] = set()
        while fresh := [entry for entry in self.window.listed() if entry.support not in seen]:
            for entry in fresh:
                seen.add(entry.support)
                for term in range(self.problem.terms):
                    if deadline.stop or len(self.window) >= self.window.most:
                        return
                    searcher.incumbents.offer({*entry.support} ^ {term})

    def _supersets(self, best: Entry) -> int:
        """A count of models that must be in the list, since added terms never worsen a fit."""
        problem, size = self.problem, len(best.support)
        if len(problem.rules) > len(problem.rules.forced):
            return 0
        widths = -np.sort(-np.delete(problem.widths, best.support))[: self.plan.sizes[-1] - size]
        added = np.arange(1, len(widths) + 1)
        scores = self.criterion.score(best.objective, best.rank + widths.cumsum(), size + added)
        near = added[scores < self.criterion.worsened(best.value, self.within)]
        return sum(math.comb(problem.terms - size, count) for count in near.tolist())

    def _too_many(self, count: int, reach: float) -> InputError:
        remedy = Message("Lower `max_size`, or leave out the terms that repeat others.")
        if reach > 0:
            unit = 10 ** (math.floor(math.log10(reach)) - 2)
            fits = float(f"{math.floor(reach / unit) * unit:.3g}")
            remedy = Message("`within={:g}` would fit, with at most {:,} models.", fits, count)
        return InputError(
            "More than {:,} models are within {:g} of the best, and no more can be listed. {}",
            *(MOST_LISTED, self.within, remedy),
        )

    def _refuse_exact(self, best: Fit) -> None:
        if best.exact and not self.problem.family:
            raise InputError.of(
                "The best model fits exactly, so differences in the criterion measure only "
                "rounding. Use `nbest` in place of `within`."
            )

    def _verified(self, listed: list[Entry]) -> list[Fit]:
        fits: list[Fit] = []
        for start in range(0, len(listed), _VERIFIED_TOGETHER):
            fits += self.verifier.fits(
                [e.support for e in listed[start : start + _VERIFIED_TOGETHER]]
            )
        for fit, entry in zip(fits, listed, strict=True):
            self.verifier.confirm(fit, entry.objective)
        if self.verifier.candidates.clusters is None:
            return fits
        return [replace(fit, clustered_variances=self._clustered(fit)) for fit in fits]

    def _clustered(self, fit: Fit) -> Floats:
        compressed = self.problem.compressed(fit.columns)
        plain = fit_compressed(compressed, fit.columns)
        return Sandwich(self.verifier, compressed, plain, fit.support).variances()

    def result(self, first: Result) -> NearBestResult:
        criterion, listed = self.criterion, self.window.listed()
        fits = self._verified(listed)
        self._refuse_exact(fits[0])
        values = np.array([getattr(fit, criterion.figure) for fit in fits])
        deltas, weights = deltas_and_weights(criterion.name, values)
        bound, unproved = (
            float(criterion.value_of_score(self.proved)),
            status_of(Proof.NONE, self.stop),
        )
        for place, (entry, value) in enumerate(zip(listed, values.tolist(), strict=True)):
            fit, is_placed = fits[place], entry.value <= self.proved
            claims: Record = {"bound": value, "gap": 0.0, "status": "optimal"}
            if not is_placed:
                claims = {"bound": bound, "gap": abs(value - bound), "status": unproved}
                if fit.support == first.best.support:
                    claims = {name: getattr(first.best, name) for name in claims}
            weight = None if weights is None else float(weights[place])
            fits[place] = replace(fit, delta=float(deltas[place]), weight=weight, **claims)
        best, reach = fits[0], None
        if listed[0].value <= self.proved:
            reach = self.within if self._is_complete else abs(bound - float(values[0]))
        outdated = self._notes(first, first.best)
        notes = [note for note in first.notes if note not in outdated] + self._notes(first, best)
        settled = all(fit.status == "optimal" for fit in (best, *first.path))
        revised: Record = {
            "best": best,
            "notes": notes,
            "nodes": first.nodes + self.nodes,
            "advice": None if settled else first.advice,
            "box": first.box if best.status == "box_optimal" else None,
            "proved_up_to": self.plan.sizes[-1] if best.status == "optimal" else first.proved_up_to,
        }
        return NearBestResult(
            **entries(first) | revised,
            models=fits,
            within=self.within,
            complete=self._is_complete,
            complete_within=reach,
        )

    def _notes(self, first: Result, best: Fit) -> list[str]:
        """Those that depend on which model is the best."""
        choice = remarks.choice_notes(self.plan, self.problem, best, first.path)
        return [*choice, *model_notes(self.verifier, best)]
