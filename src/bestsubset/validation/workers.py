"""Runs numbered tasks here, in joblib's processes or on a Dask cluster, with the same results."""

import pickle
import signal
import sys
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import islice
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from bestsubset.errors import InputError, SolverError
from bestsubset.keywords import check_callback, check_whole
from bestsubset.search.deadline import Deadline
from bestsubset.search.interface import Resources, SolverOptions

if TYPE_CHECKING:
    from bestsubset.search.cluster import Cluster

T = TypeVar("T")
Counted = Callable[[int, int], None]  # told how many tasks are done, of how many

_POLL_SECONDS = 0.02
_IDLE_SECONDS = 20  # for the data to reach a worker
_MOST_LOSSES = 3  # of one task, whose memory may be what stops the workers


def to_stderr(message: str) -> None:
    print(message, file=sys.stderr)


@dataclass(frozen=True)
class Workers:
    jobs: int = 1  # processes; -1 is one for each core
    scheduler: Any = None  # a Dask scheduler's address, or a Client
    progress: Counted | None = None

    def __post_init__(self) -> None:
        if self.jobs != -1:
            check_whole("jobs", self.jobs, 1)
        if self.scheduler is not None:
            from bestsubset.search.cluster import check_scheduler

            check_scheduler(self.scheduler)
        if self.scheduler is not None and self.jobs != 1:
            raise InputError.of(
                "Give `jobs` (this machine) or `scheduler` (a Dask cluster), not both."
            )

    @property
    def is_serial(self) -> bool:
        return self.jobs == 1 and self.scheduler is None

    def shared(self, options: SolverOptions) -> SolverOptions:
        """Give one thread to each task that runs beside others, unless the user said otherwise."""
        if self.is_serial:
            return options
        return replace(options, threads=options.threads or 1, long_run=Resources())

    def run(
        self, task: Callable[[int], T], count: int, deadline: Deadline | None = None
    ) -> Iterator[tuple[int, T]]:
        """(number, task(number)) for each number under `count`, in the order they finish.

        A cluster is not waited for past the `deadline`.
        """
        tell = check_callback("progress", self.progress)
        finished: Iterator[tuple[int, T]]
        if self.is_serial or not count:
            finished = (_numbered(task, number) for number in range(count))
        elif self.scheduler is None:
            import joblib

            pool = joblib.Parallel(
                self.jobs,
                return_as="generator_unordered",
                initializer=signal.signal,  # on Windows, a process inherits no signal handlers
                initargs=(signal.SIGINT, signal.SIG_IGN),
            )
            with _ignoring_interrupts():
                finished = pool(joblib.delayed(_numbered)(task, number) for number in range(count))
        else:
            finished = _on_cluster(self.scheduler, task, count, deadline or Deadline())
        for done, outcome in enumerate(finished, 1):
            yield outcome
            tell(done, count)


def until_interrupted(finished: Iterable[tuple[int, T]]) -> dict[int, T]:
    """Collect the outcomes in order. Ctrl-C keeps those that are done, if there are any."""
    done: dict[int, T] = {}
    try:
        for number, outcome in finished:
            done[number] = outcome
    except KeyboardInterrupt:
        if not done:
            raise
    return dict(sorted(done.items()))


@contextmanager
def _ignoring_interrupts() -> Iterator[None]:
    """Make processes started here ignore Ctrl-C for good, and leave this one to stop them."""
    handler = signal.getsignal(signal.SIGINT)
    if handler is None or threading.current_thread() is not threading.main_thread():
        yield
        return
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)


def _numbered(task: Callable[[int], T], number: int) -> tuple[int, T]:
    return number, task(number)


def _on_cluster(
    scheduler: Any, task: Callable[[int], T], count: int, deadline: Deadline
) -> Iterator[tuple[int, T]]:
    from bestsubset.search.cluster import Cluster, connected

    with (
        connected(scheduler, same_python=True) as client,
        closing(Cluster(client, to_stderr)) as cluster,
        closing(_ClusterQueue(cluster, task, count)) as queue,
    ):
        while (queue.waiting or queue.running) and not deadline.stop:
            with suppress(ConnectionError):
                queue.hand_out()
            if cluster.is_lost:
                raise SolverError("The Dask scheduler is gone.")
            yield from queue.collect()


class _ClusterQueue(Generic[T]):
    """Tasks on a cluster. Those that no worker can take, or that fail there, are run here."""

    def __init__(self, cluster: "Cluster", task: Callable[[int], T], count: int) -> None:
        self.waiting = deque(range(count))
        self.running: dict[Future[T], tuple[str, int]] = {}  # with their workers and numbers
        self._cluster, self._task, self._things = cluster, task, [_Bytecode(task)]
        self._losses, self._busy_at = Counter[int](), time.monotonic()

    def hand_out(self) -> None:
        threads = Counter(self._cluster.ready(self._things, _Bytecode.load))
        if len(self.waiting) > threads.total():  # a second task hides the network's delay
            threads += threads
        idle = threads - Counter(worker for worker, _ in self.running.values())
        for worker in islice(idle.elements(), len(self.waiting)):
            future = self._cluster.submit(worker, _run_task, self.waiting[0], self._things)
            self.running[future] = worker, self.waiting.popleft()

    def collect(self) -> Iterator[tuple[int, T]]:
        """The tasks that end within a moment, with their outcomes."""
        if not self.running:
            if self._cluster.has_workers and time.monotonic() < self._busy_at + _IDLE_SECONDS:
                time.sleep(_POLL_SECONDS)
            else:
                yield _numbered(self._task, self.waiting.popleft())
            return
        self._busy_at = time.monotonic()
        wait(self.running, _POLL_SECONDS, FIRST_COMPLETED)
        for future in [future for future in self.running if future.done()]:
            worker, number = self.running.pop(future)
            if future.cancelled():
                self._losses[number] += 1
                if self._losses[number] < _MOST_LOSSES:
                    self.waiting.appendleft(number)
                else:
                    yield _numbered(self._task, number)
            elif error := future.exception():
                yield _numbered(self._task, number)  # which raises, if the fault is the task's
                self._cluster.dismiss(worker, error)
            else:
                yield number, future.result()

    def close(self) -> None:
        for future in self.running:
            future.cancel()


class _Bytecode:
    """A closure on its way to a worker. Another version of Python would crash on running it."""

    def __init__(self, task: Callable[[int], Any]) -> None:
        from distributed.protocol.pickle import dumps

        from bestsubset.search.cluster import PYTHON

        self._python, self._pickled = PYTHON, dumps(task)

    def load(self) -> Any:
        from bestsubset.search.cluster import PYTHON

        if self._python != PYTHON:
            raise ImportError("it has another version of Python")
        return pickle.loads(self._pickled)


def _run_task(number: int, task: Callable[[int], T]) -> T:
    return task(number)
