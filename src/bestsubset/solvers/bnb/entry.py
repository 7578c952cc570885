"""The one compiled function that Python calls, and its cache."""

import contextlib
import hashlib
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba import types
from numba.core import event

from bestsubset.solvers.bnb.state import as_node, as_tree, lay_out
from bestsubset.solvers.bnb.tree import explore, relax_root


def _run(address: int, work: float) -> int:
    tree = as_tree(address)
    lay_out(tree, tree.arena, as_node(tree.arena).stride)
    return explore(tree, work) if work else relax_root(tree)


# Numba's cache is named after the function, and misses edits to kernels in other files.
_sources = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
_run.__qualname__ += hashlib.sha256(_sources).hexdigest()[:16]
run = numba.njit(_run, nogil=True)
_lock = threading.Lock()


class _Announcer(event.Listener):
    def __init__(self, notify: Callable[[], None]) -> None:
        self._pending = [notify]

    def on_start(self, event: Any) -> None:
        if self._pending:
            self._pending.pop()()

    def on_end(self, event: Any) -> None:
        pass


def prepare(notify: Callable[[], None] = lambda: None) -> None:
    """Load the compiled search; if it has to be compiled, call `notify` first."""
    with _lock:
        if not run.signatures:
            load_or_compile(run, (types.int64, types.float64), notify)


def load_or_compile(function: Any, signature: tuple[Any, ...], notify: Callable[[], None]) -> None:
    """Numba runs whatever its cache holds, so files that fail their checksum are deleted first."""
    with contextlib.suppress(RuntimeError, OSError):  # no folder is writable: compile every time
        function.enable_caching()
        record = _checksum_file(function)
        if not record.exists() or record.read_bytes() != _checksum(function):
            for path in _cache_files(function):
                path.unlink(missing_ok=True)
    # A full disk fails the saving, after the function is compiled and in place.
    with event.install_listener("numba:compile", _Announcer(notify)), contextlib.suppress(OSError):
        function.compile(signature)
        if function.stats.cache_path and function.stats.cache_misses:
            _checksum_file(function).write_bytes(_checksum(function))


def _cache_files(function: Any) -> list[Path]:
    return sorted(Path(function.stats.cache_path).glob(f"*.{function.__qualname__}-*.nb[ic]"))


def _checksum_file(function: Any) -> Path:
    return Path(function.stats.cache_path, f"{function.__qualname__}.sha256")


def _checksum(function: Any) -> bytes:
    return hashlib.sha256(b"".join(map(Path.read_bytes, _cache_files(function)))).digest()
