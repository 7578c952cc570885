"""Threads that share out subtrees, and what is proved whenever they stop."""

import math
import threading
import time
from collections import deque
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace

import numpy as np

from bestsubset.heuristics.intensify import intensify
from bestsubset.linalg.observations import Floats
from bestsubset.search.deadline import Progress
from bestsubset.search.interface import Search
from bestsubset.solvers.bnb.cutoffs import Cutoffs
from bestsubset.solvers.bnb.task import Task
from bestsubset.solvers.bnb.tree import DONE, FOUND, NO_ROOM
from bestsubset.solvers.bnb.wide import Wide
from bestsubset.solvers.bnb.worker import Worker

_SLICE = 2e6  # units of work: about a millisecond
_ALONE_SECONDS = 0.004  # an easy search is over before a thread would pay
_REPORT_SECONDS = 0.1
_SMALL_OVERRUN = 0.1  # seconds
_FIRST_SECONDS = 0.2
_SHARE = 0.04
_LAST_SHARE, _LAST_SECONDS = 0.2, 2.0
_HOPELESS_MODELS = 1e13


class Schedule:
    """Every model not yet ruled out lies in a task, or below a node of a busy worker."""

    def __init__(self, search: Search, cutoffs: Cutoffs, tasks: list[Task], threads: int) -> None:
        self.nodes = 0
        self.short_of_time = False  # a task was set aside because it could not start in time
        self._search, self._cutoffs, self._threads = search, cutoffs, threads
        self._wide = Wide(search, cutoffs)
        self._waiting = deque(tasks)
        self._set_aside: list[Task] = []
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
        if self._set_aside and self._search.options.warm_start:
            intensify(self._search)

    def lower_bounds(self) -> Floats:
        """By size, in the user's units, over the models that are still to be searched."""
        with self._changed:
            waiting = self._by_size(
                [(task.smallest, task.lower) for task in (*self._waiting, *self._set_aside)]
            )
            return np.minimum.reduce([waiting, *self._busy.values()]) * self._cutoffs.unit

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
            while (task := self._next_task(thread)) is not None:
                left = self._work_on(thread, task)
                with self._changed:
                    self._waiting.extendleft(left)
                    del self._busy[thread]
                    self._changed.notify_all()
        except BaseException:
            self._abandoned = True
            raise

    def _next_task(self, thread: int) -> Task | None:
        with self._changed:
            self._idle += 1
            while self._busy and not self._waiting and not self._stopped():
                self._changed.wait(_REPORT_SECONDS)
            self._idle -= 1
            if self._stopped() or not self._waiting:
                return None
            task = self._waiting.popleft()
            self._busy[thread] = self._by_size([(task.smallest, task.lower)])
            return task

    def _work_on(self, thread: int, task: Task) -> list[Task]:
        """Returns what is left of the task."""
        if self._wide.takes(task):
            if thread == 0:
                self._lead()
            self._cutoffs.refresh()
            parts = self._wide.divide(task)
            with self._changed:
                self.nodes += 1
                self._set_aside += filter(self._wide.is_out_of_reach, parts)
            return [part for part in parts if not self._wide.is_out_of_reach(part)]
        if self._seconds_to_start(task) > self._search.deadline.seconds_left + _SMALL_OVERRUN:
            with self._changed:
                self.short_of_time = True
                self._set_aside.append(task)
            return []
        worker = Worker(self._search, self._cutoffs, task)
        publish = time.monotonic() + _REPORT_SECONDS
        while (event := worker.run(_SLICE)) not in (DONE, NO_ROOM):
            if event == FOUND:
                self._cutoffs.offer(worker.found())
            if thread == 0:
                self._lead()
            self._cutoffs.refresh()
            if self._stopped():
                break
            if self._idle and not self._waiting and len(depths := worker.open_depths()) > 1:
                with self._changed:
                    self._waiting.append(worker.take(depths[0]))
                    self._changed.notify()
            if time.monotonic() > publish:
                publish = time.monotonic() + _REPORT_SECONDS
                self._busy[thread] = self._by_size(map(worker.lower_bounds, worker.open_depths()))
        with self._changed:
            self.nodes += worker.nodes
        return [worker.take(depth) for depth in worker.open_depths()]

    def _seconds_to_start(self, task: Task) -> float:
        """A worker cannot pause until it has projected out the chosen columns from the free."""
        problem = self._search.problem
        chosen, free = problem.widths[task.chosen].sum(), problem.widths[task.free].sum()
        return float((1.6e-10 * chosen + 2e-11 * free) * (chosen + free) * problem.standard.rows)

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
        incumbents, lower = self._search.incumbents, self.lower_bounds()
        lowest = self._cutoffs.lowest_values(lower)
        if self._search.goal.criterion is not None:
            best = incumbents.by_criterion.cutoff
            return Progress(None, best, min(best, *lowest.values()))
        sizes = self._search.goal.sizes
        size = next((size for size in sizes if lower[size] < math.inf), sizes[-1])
        best = incumbents.by_size[size].cutoff
        return Progress(size, best, min(best, lowest[size]))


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
