"""Ctrl-C in each phase: before the work, during it, and while its result is written."""

import os
import signal
import socket
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from itertools import count
from typing import Any, NoReturn

INTERRUPTED = 130
MESSAGE = "Interrupted."
_INSISTENT = 3  # presses of Ctrl-C


@contextmanager
def noticing_interrupts() -> Iterator[Callable[[], bool]]:
    """Gives a function that tells whether Ctrl-C has been pressed.

    Libraries turn a KeyboardInterrupt into errors of their own, and Python prints and drops one
    that is raised in a callback. The wakeup descriptor sees the signal whoever handles it.
    """
    receiver, sender = socket.socketpair()
    receiver.setblocking(False)
    sender.setblocking(False)
    previous_hook = sys.unraisablehook

    def pressed() -> bool:
        with suppress(BlockingIOError):
            return signal.SIGINT in receiver.recv(1024, socket.MSG_PEEK)
        return False

    def on_dropped(unraisable: Any) -> None:
        if issubclass(unraisable.exc_type, KeyboardInterrupt):
            _leave()
        if not pressed():
            previous_hook(unraisable)

    previous = signal.set_wakeup_fd(sender.fileno(), warn_on_full_buffer=False)
    sys.unraisablehook = on_dropped
    with receiver, sender:
        try:
            yield pressed
        finally:
            sys.unraisablehook = previous_hook
            signal.set_wakeup_fd(previous)


def nothing_to_lose() -> AbstractContextManager[None]:
    """Let Ctrl-C end the process at once, while libraries load and files are read."""
    return _handling(lambda *_: _leave())


@contextmanager
def keeping_the_result() -> Iterator[None]:
    """Put off Ctrl-C until the result is written, unless the user insists: a pipe may be stuck."""
    presses = count(1)

    def wait(*_: object) -> None:
        if next(presses) >= _INSISTENT:
            os._exit(INTERRUPTED)

    with _handling(wait):
        yield


@contextmanager
def _handling(handler: Callable[..., None]) -> Iterator[None]:
    previous = signal.getsignal(signal.SIGINT)
    if previous is not signal.SIG_IGN:  # as in a shell's background job
        signal.signal(signal.SIGINT, handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)


def _leave() -> NoReturn:
    with suppress(OSError):
        os.write(2, f"\n{MESSAGE}\n".encode())
    os._exit(INTERRUPTED)
