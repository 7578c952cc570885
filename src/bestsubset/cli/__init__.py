"""The command: it parses, calls the API and prints."""

import gc
import io
import os
import signal
import sys
from typing import NoReturn

from bestsubset.cli.interrupts import nothing_to_lose


def main() -> NoReturn:
    # Importing the libraries makes objects by the hundred thousand, and none is garbage.
    gc.set_threshold(100_000)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    with nothing_to_lose():
        from bestsubset.cli.commands import run
    code = run(sys.argv[1:])
    signal.signal(signal.SIGINT, lambda *_: os._exit(code))  # shutdown would print a traceback
    gc.freeze()  # spares the interpreter a last, slow collection
    sys.exit(code)
