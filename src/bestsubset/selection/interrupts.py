"""Ctrl-C asks a search to stop, rather than throwing away what it has found."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from bestsubset.presolve.search import Watch

_PATIENCE = 3.0  # seconds after the first Ctrl-C, from which another one aborts


@contextmanager
def catching_interrupts(watch: Watch) -> Iterator[None]:
    """Only the main thread gets signals, and a handler that the program set is left alone."""
    in_main_thread = threading.current_thread() is threading.main_thread()
    if not in_main_thread or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    presses: list[float] = []

    def ask_to_stop(*_: object) -> None:
        presses.append(time.monotonic())
        if len(presses) == 1:
            watch.interrupted.set()
        elif presses[-1] - presses[0] > _PATIENCE:
            raise KeyboardInterrupt

    signal.signal(signal.SIGINT, ask_to_stop)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)


@contextmanager
def leaving_at_interrupt(watch: Watch) -> Iterator[None]:
    """For a wait on other processes, which cannot see the watch: Ctrl-C ends the block at once."""
    try:
        yield
    except KeyboardInterrupt:
        watch.interrupted.set()
