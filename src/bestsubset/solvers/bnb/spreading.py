"""Shares out the frontier's subtrees among a cluster's workers or, while it has none, threads."""

import math
import time
from collections import Counter, deque
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from queue import Empty, SimpleQueue

import numpy as np

from bestsubset.search.box import within_box
from bestsubset.search.cluster import Cluster
from bestsubset.search.interface import Search
from bestsubset.search.problem import Problem
from bestsubset.solvers.bnb.cutoffs import Cutoffs
from bestsubset.solvers.bnb.frontier import Frontier, Subtree, pause_scale
from bestsubset.solvers.bnb.scheduler import Engine, Scheduler
from bestsubset.solvers.bnb.task import Reply, Task, carry_out, prepared
from bestsubset.solvers.bnb.tuning import TUNING

_MOST_PARTS = 32
_RETURN_SECONDS = 0.05  # for the last replies to arrive before the deadline


def deal(waiting: deque[Subtree], idle: int, age: float) -> list[tuple[list[Subtree], float]]:
    """For each of `idle` threads while the subtrees last: its parts, and its budget in seconds.

    Half stay for whoever comes next. If there are few, tasks are short, and soon bring more.
    """
    count = min(idle, len(waiting))
    if not count:
        return []
    each = min(math.ceil(len(waiting) / (2 * count)), _MOST_PARTS)
    seconds = (
        min(
            max(TUNING.task_share_of_age * age, TUNING.shortest_task_seconds),
            TUNING.longest_task_seconds,
        )
        if each > 1
        else TUNING.splitting_task_seconds
    )
    parts = [waiting.popleft() for _ in range(each * count)]
    return [(parts[first::count], seconds) for first in range(count)]


class Spread(Scheduler):
    """A scheduler that also lends subtrees to a cluster's workers.

    A subtree that is lent stays in the frontier until the reply for it has been taken in.
    """

    def __init__(
        self,
        search: Search,
        cutoffs: Cutoffs,
        frontier: Frontier,
        start: Callable[[Subtree], Engine],
        threads: int,
        cluster: Cluster,
        bounded: Problem,
    ) -> None:
        super().__init__(search, cutoffs, frontier, start, threads)
        # A task carries the box, so that the workers need no second copy of the data.
        self._problems = within_box(search.problem, None), within_box(bounded, None)
        self._cluster = cluster
        self._workers: dict[str, int] = {}  # the threads of those that are ready
        self._next_poll = -math.inf
        self._tasks: dict[Future[Reply], str] = {}  # with their workers
        self._done: SimpleQueue[Future[Reply]] = SimpleQueue()

    def run(self, seconds: float = math.inf) -> None:
        frontier, deadline = self._frontier, self._search.deadline
        end = time.monotonic() + seconds
        while frontier.is_open and not deadline.stop and (left := end - time.monotonic()) > 0:
            with suppress(ConnectionError):
                self._lend()
            if self._cluster.is_lost:
                self._cluster.has_ended_a_search = True
                deadline.interrupted.set()
            elif frontier.lent or self._workers:
                self._collect(min(left, TUNING.report_seconds, deadline.seconds_left))
            else:
                self._search_here(left)

    def _search_here(self, seconds: float) -> None:
        stint = min(
            max(self._frontier.seconds / 4, TUNING.local_seconds), TUNING.longest_task_seconds
        )
        super().run(min(seconds, stint * pause_scale(self._search)))

    def _lend(self) -> None:
        search, frontier, now = self._search, self._frontier, time.monotonic()
        if frontier.seconds < TUNING.local_seconds:
            return
        if now >= self._next_poll:
            self._next_poll = now + TUNING.worker_poll_seconds
            self._workers = self._cluster.ready(self._problems, prepared)
        idle = list((Counter(self._workers) - Counter(self._tasks.values())).elements())
        seconds_left = search.deadline.seconds_left - _RETURN_SECONDS
        if not (idle and frontier.waiting and seconds_left > 0):
            return
        self._cutoffs.refresh()
        rankings = search.incumbents.rankings(search.goal)
        leaders = [entry for ranking in rankings for entry in ranking.top()[:1]]
        shared = (
            search.goal,
            search.options.gap,
            search.problem.box,
            leaders,
            self._cutoffs.cutoff_values,
        )
        hands = deal(frontier.waiting, len(idle), frontier.seconds)
        try:
            while hands:
                (parts, seconds), worker = hands[-1], idle.pop()
                task = Task(parts, seconds * pause_scale(search), seconds_left, *shared)
                future = self._cluster.submit(worker, carry_out, task, self._problems)
                frontier.lent[future], self._tasks[future] = hands.pop()[0], worker
                future.add_done_callback(self._done.put)
        finally:
            frontier.add(part for parts, _ in hands for part in parts)

    def _collect(self, seconds: float) -> None:
        with self._timed():
            with suppress(Empty):
                self._take_in(self._done.get(timeout=seconds))
                while True:
                    self._take_in(self._done.get_nowait())
            self._cutoffs.refresh()
            if self._frontier.is_open:
                self._lead()

    def _take_in(self, future: Future[Reply]) -> None:
        frontier, worker = self._frontier, self._tasks.pop(future)
        if future.cancelled() or future.exception():
            self._cluster.dismiss(worker, None if future.cancelled() else future.exception())
            self._workers.pop(worker, None)
            frontier.add(reversed(frontier.lent[future]))
        else:
            reply = future.result()
            for support in reply.found:
                self._search.incumbents.collect(np.array(support, np.intp))
            frontier.add(reply.left)
            self.nodes += reply.nodes
        del frontier.lent[future]
