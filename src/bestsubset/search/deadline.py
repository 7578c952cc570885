"""When a search has to end: the clock, or Ctrl-C, which keeps what has been found."""

import math
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from enum import IntEnum

from bestsubset.search.tuning import TUNING


class Stop(IntEnum):
    """Why a search ended, from the most abrupt. What it proved is another matter: see `Proof`."""

    INTERRUPTED = 1
    TIME_LIMIT = 2
    OUT_OF_REACH = 3  # it would plainly need far more time than there is
    NOT_TRIED = 4  # no method was left, or no time was set aside for it
    FINISHED = 5


@dataclass(frozen=True)
class Progress:
    """The state of the least finished part of a search."""

    size: int | None  # None while a criterion is searched; the figures are then scores
    incumbent: float
    bound: float


@dataclass
class Deadline:
    """The clock, Ctrl-C and the progress display. Any thread may use it."""

    end: float = math.inf  # on time.monotonic()
    interrupted: threading.Event = field(default_factory=threading.Event)
    report: Callable[[Progress], None] = lambda progress: None
    limit: float | None = None  # the end of the whole search, if this is only for a part of it
    # Each built-in search ends after this many slices of work, which the clock does not steer.
    slices: int | None = None

    @property
    def seconds_left(self) -> float:
        return max(0.0, self.end - time.monotonic())

    @property
    def stop(self) -> Stop | None:
        """Why the work has to end now, if it has to."""
        return self.interruption or (None if self.seconds_left else Stop.TIME_LIMIT)

    @property
    def is_overdue(self) -> bool:
        """Whether the whole search has to end now, and not only this part of it."""
        end = self.end if self.limit is None else self.limit
        return self.interrupted.is_set() or time.monotonic() >= end

    @property
    def interruption(self) -> Stop | None:
        return Stop.INTERRUPTED if self.interrupted.is_set() else None

    def within(self, seconds: float) -> "Deadline":
        """The same deadline for a part of the work, which may take `seconds` at most."""
        return replace(self, end=min(self.end, time.monotonic() + seconds))

    def share(self, share: float) -> "Deadline":
        """The deadline for a part of the work, which may take this share of the time left."""
        return self.within(share * self.seconds_left)


@contextmanager
def catching_interrupts(deadline: Deadline) -> Iterator[None]:
    """Make Ctrl-C set `deadline.interrupted` in place of raising.

    Only the main thread gets signals, and a handler that the program set is left alone.
    """
    in_main_thread = threading.current_thread() is threading.main_thread()
    if not in_main_thread or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    presses: list[float] = []

    def ask_to_stop(*_: object) -> None:
        presses.append(time.monotonic())
        if len(presses) == 1:
            deadline.interrupted.set()
        elif presses[-1] - presses[0] > TUNING.interrupt_seconds:
            raise KeyboardInterrupt

    signal.signal(signal.SIGINT, ask_to_stop)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)


@contextmanager
def leaving_at_interrupt(deadline: Deadline) -> Iterator[None]:
    """End the block at once at Ctrl-C. It is for waits on other processes, which cannot see it."""
    try:
        yield
    except KeyboardInterrupt:
        deadline.interrupted.set()
