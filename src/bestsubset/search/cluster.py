"""A Dask cluster: workers that hold the data, and may come, go, pause or freeze."""

import hashlib
import logging
import pickle
import pkgutil
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from bestsubset.errors import InputError, how_to_install, listed
from bestsubset.search.tuning import TUNING

_SURVEY_SECONDS, _SURVEY_SECONDS_PER_WORKER = 0.25, 0.01
_CLOSE_SECONDS = 1


def _edition() -> str:
    """A digest of the source, since two builds of one version number need not agree."""
    sources = sorted(Path(__file__).parents[1].rglob("*.py"), key=Path.as_posix)
    text = b"".join(path.read_bytes().replace(b"\r", b"") for path in sources)
    return hashlib.sha256(text).hexdigest()


EDITION = _edition()  # at import, so that a worker that outlives an upgrade is found out
PYTHON = "{}.{}".format(*sys.version_info)


def check_scheduler(scheduler: Any) -> None:
    dask = sys.modules.get("distributed")
    if dask and isinstance(scheduler, dask.Client):
        if scheduler.asynchronous or scheduler.status != "running":
            raise InputError.of("`scheduler` must be an open Client, and not an asynchronous one.")
    elif not (isinstance(scheduler, str) and scheduler.strip()):
        raise InputError("`scheduler` must be an address or a Dask Client, not {!r}.", scheduler)


@contextmanager
def connected(scheduler: Any, same_python: bool = False) -> Iterator[Any]:
    """A client whose cluster has workers, all with this bestsubset. The user's own stays open.

    Work that travels as bytecode needs the `same_python` too.
    """
    try:
        import distributed  # noqa: F401
    except ImportError as error:
        raise InputError("`scheduler` needs Dask. {}", how_to_install("dask")) from error
    client, is_ours = scheduler, isinstance(scheduler, str)
    address = scheduler if is_ours else client.scheduler.address
    try:
        try:
            if is_ours:
                client = _new_client(address)
            _check_workers(client, address)
            if same_python:
                _check_python(client)
        except InputError:
            raise
        except (OSError, ValueError, RuntimeError) as error:
            raise InputError(f"Cannot reach a Dask scheduler at {address}: {error}") from error
        yield client
    finally:
        if client is not scheduler:
            _close(client)


def _new_client(address: str) -> Any:
    from distributed import Client

    try:
        return Client(address, timeout=TUNING.connect_seconds, set_as_default=False)
    except TypeError as error:  # how Dask says that it has no certificates
        raise InputError(
            "Cannot connect to {}: an encrypted connection needs certificates. Name them in Dask's "
            "configuration, under distributed.comm.tls, or in Python give `scheduler` a Client "
            "that has them.",
            address,
        ) from error


def _close(client: Any) -> None:
    """Close a client quietly: one that is trying to reach a lost scheduler logs a traceback."""
    log = logging.getLogger("distributed.client")
    was_disabled, log.disabled = log.disabled, True
    try:
        with suppress(OSError):
            client.close(timeout=_CLOSE_SECONDS)
    finally:
        log.disabled = was_disabled


def _check_workers(client: Any, address: str) -> None:
    try:
        client.wait_for_workers(1, timeout=TUNING.first_worker_seconds)
    except TimeoutError as error:
        raise InputError(f"The Dask scheduler at {address} has no workers.") from error
    editions = _on_workers(client, "EDITION")
    try:
        editions[address] = client.run_on_scheduler(pkgutil.resolve_name, f"{__name__}:EDITION")
    except (ImportError, AttributeError):
        editions[address] = None
    if others := [at for at, own in editions.items() if own != EDITION]:
        raise InputError(
            f"The Dask cluster has another version of bestsubset, or none, at {listed(others, 3)}. "
            "Install this one on every machine, and restart the scheduler and the workers."
        )


def _check_python(client: Any) -> None:
    if others := [at for at, own in _on_workers(client, "PYTHON").items() if own != PYTHON]:
        raise InputError(
            f"The Dask cluster has another version of Python at {listed(others, 3)}. Folds and "
            f"resamples need Python {PYTHON} on every worker, as here."
        )


def _on_workers(client: Any, constant: str) -> dict[str, Any]:
    """Each worker's value of one of this module's constants; nothing if one of them is frozen.

    A worker that goes unchecked here is found out by its first task.
    """
    probe = pkgutil.resolve_name, f"{__name__}:{constant}"
    try:
        values = client.run(*probe, on_error="return", callback_timeout=TUNING.connect_seconds)
    except TimeoutError:
        return {}
    # A worker that cannot be reached is on its way out.
    return {at: value for at, value in values.items() if not isinstance(value, OSError)}


class Cluster:
    """A Dask cluster's workers. Nothing waits for the network, so the clock and Ctrl-C work."""

    def __init__(self, client: Any, warn: Callable[[str], None]) -> None:
        self.address: str = client.scheduler.address
        self._client, self._warn = client, warn
        self._heartbeats: dict[str, tuple[float, float]] = {}  # on the scheduler's clock, and ours
        self._threads = self._working_threads()
        self._failed: set[str] = set()
        # For each thing that was sent: its bytes, and its copy on each worker.
        self._sent: WeakKeyDictionary[Any, tuple[Any, dict[str, Any]]] = WeakKeyDictionary()
        self._running: dict[Future[Any], str] = {}
        self._asked_at: float | None = None  # when a question that is still unanswered was put
        self._is_cut_off = self.has_ended_a_search = False
        self._closing = threading.Event()
        self._surveyor = threading.Thread(target=self._survey, daemon=True)
        self._surveyor.start()

    @property
    def is_lost(self) -> bool:
        asked_at = self._asked_at
        self._is_cut_off |= (
            asked_at is not None and time.monotonic() > asked_at + TUNING.silence_seconds
        )
        return self._is_cut_off

    @property
    def has_workers(self) -> bool:
        """Whether any could take work, once it has the data."""
        return bool(self._threads.keys() - self._failed)

    def ready(self, things: Sequence[Any], prepare: Callable[[Any], Any]) -> dict[str, int]:
        """The threads of each worker that has `prepare(thing)` for all of them.

        A thing is sent once, and is passed on to workers as they join.
        """
        threads = {at: count for at, count in self._threads.items() if at not in self._failed}
        for thing in things:
            if thing not in self._sent:
                self._sent[thing] = self._send(prepare, thing), {}
            payload, copies = self._sent[thing]
            for worker in copies.keys() - threads.keys():
                del copies[worker]
            for worker in threads.keys() - copies.keys():
                copies[worker] = self._submit(self._client, _call, EDITION, payload, on=worker)
            for worker, copy in copies.items():
                if copy.status in ("error", "cancelled"):
                    self.dismiss(worker, copy.exception() if copy.status == "error" else None)
        return {
            worker: count
            for worker, count in threads.items()
            if all(self._sent[thing][1][worker].status == "finished" for thing in things)
        }

    def submit(
        self, worker: str, function: Callable[..., Any], argument: Any, things: Sequence[Any]
    ) -> Future[Any]:
        """`function(argument, *things)` on a ready worker.

        It is cancelled if that worker leaves, freezes or is paused.
        """
        copies = [self._sent[thing][1][worker] for thing in things]
        payload, executor = pickle.dumps((function, argument)), self._client.get_executor()
        future = self._submit(executor, _call, EDITION, payload, *copies, on=worker)
        self._running[future] = worker
        future.add_done_callback(lambda done: self._running.pop(done, None))
        return future

    def dismiss(self, worker: str, error: BaseException | None) -> None:
        """Give a worker no more work, unless it restarts. Without an error, it has only left."""
        if error is not None and worker not in self._failed:
            self._warn(f"The work went on without the worker {worker}, which failed: {error!r}")
        self._failed |= {worker} & self._threads.keys()

    def close(self) -> None:
        """Stop watching the workers. Tasks under way end by themselves, within their budgets."""
        self._closing.set()
        self._surveyor.join(_CLOSE_SECONDS)
        self._sent.clear()

    def _send(self, prepare: Callable[[Any], Any], thing: Any) -> Any:
        """Send it as a task's result, which Dask makes again if the worker that holds it dies."""
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            return self._submit(self._client, bytes, pickle.dumps((prepare, thing), protocol=5))

    def _submit(self, to: Any, *call: Any, on: str | None = None) -> Any:
        try:
            return to.submit(*call, pure=False, workers=on and [on])
        except Exception as error:  # Dask has many ways to say that its client is closed
            if self._client.status == "running" and not self._is_cut_off:
                raise
            self._is_cut_off = True
            raise ConnectionError from error

    def _working_threads(self) -> dict[str, int]:
        """Each worker's threads, leaving out those that are frozen or paused for memory."""
        workers = self._client.sync(self._client.scheduler.identity)["workers"]
        now, earlier = time.monotonic(), self._heartbeats
        self._heartbeats = {at: (worker["last_seen"], now) for at, worker in workers.items()}
        for at in workers.keys() & earlier.keys():
            if earlier[at][0] == workers[at]["last_seen"]:
                self._heartbeats[at] = earlier[at]
        return {
            at: worker["nthreads"]
            for at, worker in workers.items()
            if worker["status"] == "running"
            and now < self._heartbeats[at][1] + TUNING.silence_seconds
        }

    def _survey(self) -> None:
        with suppress(Exception):
            while self._client.status == "running":
                pause = max(_SURVEY_SECONDS, _SURVEY_SECONDS_PER_WORKER * len(self._heartbeats))
                if self._closing.wait(pause):
                    break
                self._asked_at = time.monotonic()
                self._threads = self._working_threads()
                self._asked_at = None
                self._failed -= self._failed - self._threads.keys()
                for future, worker in self._running.copy().items():
                    if worker not in self._threads:
                        future.cancel()
        self._is_cut_off = True


def _call(edition: str, payload: bytes, *things: Any) -> Any:
    """Run a pickled call on a worker.

    Dask sees only bytes, so its scheduler need not load the numerical libraries.
    """
    if edition != EDITION:
        raise ImportError("it has another version of bestsubset")
    function, argument = pickle.loads(payload)
    return function(argument, *things)
