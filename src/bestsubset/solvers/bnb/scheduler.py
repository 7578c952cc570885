"""Threads that share out the frontier's subtrees among the engines."""

import math
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Protocol

import numpy as np

from bestsubset.heuristics.intensify import effort_so_far, intensify
from bestsubset.linalg.observations import Floats
from bestsubset.search.deadline import Progress
from bestsubset.search.interface import Search
from bestsubset.solvers.bnb.cutoffs import Cutoffs
from bestsubset.solvers.bnb.frontier import Frontier, Subtree, lowest_by_size
from bestsubset.solvers.bnb.tuning import TUNING

_PAUSE_PER_REPORT = 300  # times what it took
_FIRST_TURN = 0.2  # seconds, before which the heuristics get none
_SLOWEST_ROUND = 5  # times that, for wide factors
_SHARE, _SHARE_WHILE_GAINING, _SHARE_IF_HOPELESS = 0.04, 0.25, 0.6  # of one thread's time
_LATE_SECONDS, _LATE_SHARE = 3.0, 0.01  # they hold the GIL, and by then seldom find anything


class Engine(Protocol):
    """The search of one subtree, by one thread."""

    @property
    def nodes(self) -> int: ...

    def advance(self) -> bool:
        """Work for a few milliseconds. False once it has nothing more to do here."""

    def open_bounds(self) -> Iterable[tuple[int, Floats]]:
        """For each open part, its smallest size and its bounds from that size on."""

    def shed(self, wanted: bool) -> list[Subtree]:
        """Give up the parts that are better started afresh; and a large one if one is `wanted`."""

    def rest(self) -> list[Subtree]:
        """Give up all that is still open, the most urgent last."""


class Scheduler:
    """Hands the frontier's subtrees to engines, on several threads.

    Every model not yet ruled out lies in the frontier, or is open in a running engine.
    """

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
        self._slices_left = search.deadline.slices or math.inf
        self._busy: dict[int, Floats] = {}  # by thread: its bounds by size, as last published
        self._idle = 0
        self._abandoned = False
        # A node that is handed back is begun anew, so with many pauses a slow one would never end.
        self._is_patient = any(search.options.long_run)
        self._changed = threading.Condition()
        self._started = time.monotonic()
        self._next_report = self._started + TUNING.report_seconds
        # The wider the terms, the longer one round of the heuristics takes.
        width = min(search.problem.standard.width / max(search.problem.terms, 1), _SLOWEST_ROUND)
        self._next_turn = self._started + max(_FIRST_TURN * width - frontier.seconds, 0.0)

    def run(self, seconds: float = math.inf) -> None:
        """Until nothing is open, or the deadline, or for `seconds`."""
        self._pause = time.monotonic() + seconds
        self._helpers: list[Future[None]] = []
        with self._timed(), ThreadPoolExecutor(max(self._threads - 1, 1)) as self._pool:
            self._serve(0)
        for helper in self._helpers:
            helper.result()

    @contextmanager
    def _timed(self) -> Iterator[None]:
        self._started = time.monotonic()
        yield
        self._frontier.seconds += time.monotonic() - self._started

    def lower_bounds(self) -> dict[int, float]:
        """By size, on the value that the goal ranks by, over the models still to be searched."""
        with self._changed:
            waiting = self._by_size((part.smallest, part.lower) for part in self._frontier)
            lower = np.minimum.reduce([waiting, *self._busy.values()])
        return self._cutoffs.lowest_values(np.maximum(lower, self._frontier.floors[: len(lower)]))

    def _by_size(self, parts: Iterable[tuple[int, Floats]]) -> Floats:
        return lowest_by_size(parts, self._cutoffs.sizes)

    def _is_paused(self) -> bool:
        return time.monotonic() > self._pause

    def _stopped(self, may_pause: bool = True) -> bool:
        ended = self._abandoned or self._search.deadline.stop is not None
        ended |= self._slices_left <= 0
        return ended or (may_pause and self._is_paused())

    def _serve(self, thread: int) -> None:
        try:
            while (subtree := self._next_subtree(thread)) is not None:
                engine = self._drive(thread, subtree)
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
                self._changed.wait(TUNING.report_seconds)
            self._idle -= 1
            if self._stopped() or not waiting:
                return None
            subtree = waiting.popleft()
            self._busy[thread] = self._by_size([(subtree.smallest, subtree.lower)])
            return subtree

    def _drive(self, thread: int, subtree: Subtree) -> Engine:
        began = now = time.monotonic()
        engine, more, publish = self._start(subtree), True, began + TUNING.report_seconds
        earliest_pause = math.inf if self._is_patient else began
        while more and not self._stopped(now >= earliest_pause):
            self._cutoffs.refresh()
            more, now = engine.advance(), time.monotonic()
            self._slices_left -= 1
            if earliest_pause == math.inf and engine.nodes:
                earliest_pause = began + TUNING.work_per_start * (now - began)
            if thread == 0:
                self._call_helpers()
                self._lead()
            if more and (parts := engine.shed(bool(self._idle) and not self._frontier.waiting)):
                with self._changed:
                    self._frontier.add(parts)
                    self._changed.notify_all()
            if now > publish:
                publish = now + TUNING.report_seconds
                self._busy[thread] = self._by_size(engine.open_bounds())
        return engine

    def _call_helpers(self) -> None:
        if not self._helpers and time.monotonic() > self._started + TUNING.single_thread_seconds:
            self._helpers = [self._pool.submit(self._serve, t) for t in range(1, self._threads)]

    def _lead(self) -> None:
        """The calling thread's other duties: progress and heuristics."""
        search, now = self._search, time.monotonic()
        if now > self._next_report:
            began = time.thread_time()
            progress = self.progress()  # it looks at every open subtree, and a cluster has many
            pause = _PAUSE_PER_REPORT * (time.thread_time() - began)
            self._next_report = now + min(
                max(pause, TUNING.report_seconds), 20 * TUNING.report_seconds
            )
            search.deadline.report(progress)
        if now > self._next_turn and search.options.warm_start and not search.deadline.slices:
            self._give_heuristics_a_turn()

    def _give_heuristics_a_turn(self) -> None:
        """Run them. Their share ignores the time limit, so more time repeats what less did."""
        effort = effort_so_far(self._search)
        began = time.monotonic()
        age = self._frontier.seconds + began - self._started
        share = _SHARE if age < _LATE_SECONDS else _LATE_SHARE
        share = _SHARE_WHILE_GAINING if effort.seconds < 2 * effort.last_gain else share
        share = _SHARE_IF_HOPELESS if self._frontier.is_hopeless else share
        intensify(self._search, share * min(age, 1.0))
        now = time.monotonic()
        self._next_turn = now + max((now - began) * (1 / share - 1), TUNING.report_seconds)

    def progress(self) -> Progress:
        goal, lower = self._search.goal, self.lower_bounds()
        size = next((size for size in goal.sizes if lower[size] < math.inf), goal.sizes[-1])
        best = self._search.incumbents.ranking(goal, size).cutoff
        if goal.criterion is not None:
            return Progress(None, best, min(best, *lower.values()))
        return Progress(size, best, min(best, lower[size]))
