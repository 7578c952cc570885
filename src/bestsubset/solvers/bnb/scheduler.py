"""Threads that share out the frontier's subtrees among the engines."""

import math
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from typing import Protocol

import numpy as np

from bestsubset.heuristics.intensify import intensify
from bestsubset.linalg.observations import Floats
from bestsubset.search.deadline import Progress
from bestsubset.search.interface import Search
from bestsubset.solvers.bnb.cutoffs import Cutoffs
from bestsubset.solvers.bnb.frontier import Frontier, Subtree

_ALONE_SECONDS = 0.004  # an easy search is over before a thread would pay
_REPORT_SECONDS = 0.1
_FIRST_SECONDS = 0.2
_SHARE = 0.04
_LAST_SHARE, _LAST_SECONDS = 0.2, 2.0
_HOPELESS_MODELS = 1e13


class Engine(Protocol):
    """The search of one subtree, by one thread."""

    @property
    def nodes(self) -> int: ...

    def advance(self) -> bool:
        """Work for about a millisecond. False once it has nothing more to do here."""

    def open_bounds(self) -> Iterable[tuple[int, Floats]]:
        """For each open part, its smallest size and its bounds from that size on."""

    def spare(self) -> Subtree | None:
        """Give up a large part, for an idle thread."""

    def rest(self) -> list[Subtree]:
        """Give up all that is still open, the most urgent last."""


class Scheduler:
    """Every model not yet ruled out lies in the frontier, or is open in a running engine."""

    def __init__(
        self,
        search: Search,
        cutoffs: Cutoffs,
        frontier: Frontier,
        start: Callable[[Subtree], Engine],
        threads: int,
    ) -> None:
        self.nodes = 0
        self._search, self._cutoffs, self._frontier = search, cutoffs, frontier
        self._start, self._threads = start, threads
        self._busy: dict[int, Floats] = {}  # by thread: its bounds by size, as last published
        self._idle = 0
        self._abandoned = False
        self._changed = threading.Condition()
        self._started = time.monotonic()
        self._next_report = self._started + _REPORT_SECONDS
        self._heuristics = HeuristicTurns(search)
        self._pool = ThreadPoolExecutor(max(threads - 1, 1))
        self._helpers: list[Future[None]] = []

    def run(self) -> None:
        with self._pool:
            self._serve(0)
        for helper in self._helpers:
            helper.result()
        if self._frontier.set_aside and self._search.options.warm_start:
            intensify(self._search)

    def lower_bounds(self) -> dict[int, float]:
        """By size, on the value that the goal ranks by, over the models still to be searched."""
        with self._changed:
            waiting = self._by_size((part.smallest, part.lower) for part in self._frontier)
            return self._cutoffs.lowest_values(np.minimum.reduce([waiting, *self._busy.values()]))

    def _by_size(self, parts: Iterable[tuple[int, Floats]]) -> Floats:
        bounds = np.full(self._cutoffs.sizes, math.inf)
        for smallest, lower in parts:
            sizes = slice(smallest, smallest + len(lower))
            bounds[sizes] = np.minimum(bounds[sizes], lower)
        return bounds

    def _stopped(self) -> bool:
        return self._abandoned or self._search.deadline.stop is not None

    def _serve(self, thread: int) -> None:
        try:
            while (subtree := self._next_subtree(thread)) is not None:
                engine = self._start(subtree)
                self._drive(thread, engine)
                left = engine.rest()
                with self._changed:
                    self.nodes += engine.nodes
                    self._frontier.add(left)
                    del self._busy[thread]
                    self._changed.notify_all()
        except BaseException:
            self._abandoned = True
            raise

    def _next_subtree(self, thread: int) -> Subtree | None:
        with self._changed:
            waiting = self._frontier.waiting
            self._idle += 1
            while self._busy and not waiting and not self._stopped():
                self._changed.wait(_REPORT_SECONDS)
            self._idle -= 1
            if self._stopped() or not waiting:
                return None
            subtree = waiting.popleft()
            self._busy[thread] = self._by_size([(subtree.smallest, subtree.lower)])
            return subtree

    def _drive(self, thread: int, engine: Engine) -> None:
        publish, more = time.monotonic() + _REPORT_SECONDS, True
        while more and not self._stopped():
            self._cutoffs.refresh()
            more = engine.advance()
            if thread == 0:
                self._lead()
            if self._idle and not self._frontier.waiting and (part := engine.spare()):
                with self._changed:
                    self._frontier.add([part])
                    self._changed.notify()
            if time.monotonic() > publish:
                publish = time.monotonic() + _REPORT_SECONDS
                self._busy[thread] = self._by_size(engine.open_bounds())

    def _lead(self) -> None:
        """The calling thread's other duties: more threads, progress and heuristics."""
        search, now = self._search, time.monotonic()
        if now > self._started + _ALONE_SECONDS and not self._helpers:
            self._helpers = [self._pool.submit(self._serve, t) for t in range(1, self._threads)]
        if now > self._next_report:
            self._next_report = now + _REPORT_SECONDS
            search.deadline.report(self._progress())
        self._heuristics.take_if_due()

    def _progress(self) -> Progress:
        goal, lower = self._search.goal, self.lower_bounds()
        size = next((size for size in goal.sizes if lower[size] < math.inf), goal.sizes[-1])
        best = self._search.incumbents.ranking(goal, size).cutoff
        if goal.criterion is not None:
            return Progress(None, best, min(best, *lower.values()))
        return Progress(size, best, min(best, lower[size]))


class HeuristicTurns:
    """Ever rarer short turns, and a last one when the time is about to run out."""

    def __init__(self, search: Search) -> None:
        self._search = search
        self._started = time.monotonic()
        deadline = search.deadline
        self._last = deadline.end - min(_LAST_SECONDS, _LAST_SHARE * deadline.seconds_left)
        self._next = self._started + _FIRST_SECONDS if search.options.warm_start else math.inf
        self._go_first = _is_hopeless(search)

    def take_if_due(self) -> None:
        now, search = time.monotonic(), self._search
        if now < self._next:
            return
        elapsed = now - self._started
        if now >= self._last:
            seconds = self._next = math.inf
        else:
            seconds = self._last - now if self._go_first else _SHARE * elapsed
            self._next, self._go_first = min(now + elapsed, self._last), False
        intensify(replace(search, deadline=search.deadline.within(seconds)))


def _is_hopeless(search: Search) -> bool:
    """With more columns than rows and no ridge, nearly every model has to be tried."""
    problem = search.problem
    if problem.objective.ridge or problem.standard.width < problem.standard.rows:
        return False
    hardest = min(search.goal.sizes[-1], problem.terms // 2)
    return math.comb(problem.terms, hardest) > _HOPELESS_MODELS
