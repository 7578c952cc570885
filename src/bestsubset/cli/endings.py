"""However the command ends, it ends with one message and an exit code."""

import os
import warnings
from collections.abc import Callable

import click

from bestsubset.cli.interrupts import INTERRUPTED, MESSAGE, noticing_interrupts
from bestsubset.cli.terminal import tell
from bestsubset.errors import BestSubsetError, InfeasibleError, InputError, in_flags

FAILED = 1
BAD_INPUT = 2
INFEASIBLE = 3


def exit_code(work: Callable[[], int | None]) -> int:
    with noticing_interrupts() as pressed, warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: tell(f"Warning: {message}")
        try:
            code = work() or 0
        except (Exception, KeyboardInterrupt) as error:
            # click wraps an EOFError, from wherever it comes, as it wraps Ctrl-C.
            cause = (error.__cause__ if isinstance(error, click.Abort) else None) or error
            if pressed() or isinstance(cause, KeyboardInterrupt):
                tell(MESSAGE)
                return INTERRUPTED
            return _explain(cause)
        return INTERRUPTED if not code and pressed() else code


def _explain(error: BaseException) -> int:
    if isinstance(error, click.exceptions.NoArgsIsHelpError):
        error.show()
        return BAD_INPUT
    if isinstance(error, click.UsageError):
        hint = f" See '{error.ctx.command_path} --help'." if error.ctx else ""
        tell(f"Error: {' '.join(error.format_message().split())}{hint}")
        return BAD_INPUT
    if isinstance(error, BestSubsetError):
        tell(f"Error: {in_flags(error)}")
        codes = {InfeasibleError: INFEASIBLE, InputError: BAD_INPUT}
        return next((code for kind, code in codes.items() if isinstance(error, kind)), FAILED)
    if os.environ.get("BESTSUBSET_TRACEBACK"):
        raise error
    if isinstance(error, MemoryError):
        tell("Error: Out of memory. Fewer columns or levels, or a lower size, need less.")
    elif isinstance(error, OSError):
        tell(f"Error: {error}")
    else:
        tell(
            f"Error: A fault in bestsubset ({type(error).__name__}: {error}). "
            "BESTSUBSET_TRACEBACK=1 shows where it happened."
        )
    return FAILED
