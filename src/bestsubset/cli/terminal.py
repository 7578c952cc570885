"""Results go to standard output; notes and the line of progress go to standard error."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, TextIO

from bestsubset.errors import InputError
from bestsubset.report.plain import number, percent, visible

if TYPE_CHECKING:
    from rich.text import Text

    from bestsubset.results.result import Update

_QUIET_SECONDS = 0.4  # work that ends sooner shows nothing
_BAR_WIDTH = 20
_ERASE_LINE = "\r\x1b[2K"


def emit(text: str) -> None:
    """Write to standard output. It is no failure if the reader has left, as `head` does."""
    try:
        _write(sys.stdout, text)
    except BrokenPipeError:
        pass
    except OSError as error:
        raise InputError(f"Cannot write to standard output: {error.strerror}.") from error


def tell(message: str) -> None:
    """Write a line to standard error. A failure is ignored, so as not to cost the result."""
    with suppress(OSError):
        _write(sys.stderr, f"{visible(message)}\n")


def is_terminal(stream: TextIO | None) -> bool:
    return stream is not None and stream.isatty()


def _write(stream: TextIO | None, text: str) -> None:
    if stream is None:  # closed when the process started
        return
    try:
        stream.write(text)
        stream.flush()
    except OSError:
        # Python flushes again at exit, and would report the same failure with a traceback.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        raise


class ProgressLine:
    """The progress display. Its methods are the API's callbacks, and rich's thread draws it."""

    def __init__(self) -> None:
        self._started = time.monotonic()
        self._state = "working"
        self.drawn = False

    def search(self, update: "Update") -> None:
        if update.size is None:
            subject, gap = "criterion", number(update.gap, 3)
        else:
            subject, gap = f"size {update.size}", percent(update.gap)
        self._state = (
            f"{subject}: best {number(update.incumbent)}, bound {number(update.bound)}, "
            f"gap {gap}; Ctrl-C stops with the best so far"
        )

    def count(self, done: int, total: int) -> None:
        filled = _BAR_WIDTH * done // total
        self._state = f"[{'#' * filled:{_BAR_WIDTH}}] {done:,} of {total:,} done"

    def notify(self, message: str) -> None:
        if self.drawn:
            sys.stderr.write(_ERASE_LINE)
        tell(message)

    def __rich__(self) -> "Text":
        from rich.text import Text

        seconds = time.monotonic() - self._started
        self.drawn = seconds >= _QUIET_SECONDS
        line = f"{seconds:4.0f} s  {self._state}" if self.drawn else ""
        return Text(line, no_wrap=True, overflow="ellipsis")


@contextmanager
def progress_line(quiet: bool) -> Iterator[ProgressLine]:
    line = ProgressLine()
    if quiet or not is_terminal(sys.stderr):
        yield line
        return
    from rich.console import Console
    from rich.live import Live

    # Pyomo redirects descriptor 2 while it solves. A duplicate still reaches the terminal.
    with os.fdopen(os.dup(sys.stderr.fileno()), "w", errors="replace") as terminal:
        console = Console(file=terminal, width=os.get_terminal_size(terminal.fileno())[0] or None)
        with Live(
            line, console=console, transient=True, redirect_stdout=False, redirect_stderr=False
        ):
            console.show_cursor()  # or a killed process would leave it hidden
            yield line
