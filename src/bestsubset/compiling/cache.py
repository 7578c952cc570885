"""The compiled functions that Python calls, and their cache."""

import contextlib
import hashlib
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numba
from numba.core import event

from bestsubset.errors import InputError

# This folder defines operators and fields, which kernels use without naming a function.
_OWN_SOURCE = b"".join(map(Path.read_bytes, sorted(Path(__file__).parent.glob("*.py"))))


class Compiled:
    """It is loaded from Numba's cache, or compiled, on first use."""

    _lock = threading.Lock()

    def __init__(self, function: Callable[..., Any], signature: str) -> None:
        if numba.config.DISABLE_JIT:  # type: ignore[attr-defined]
            raise InputError(
                "The environment variable NUMBA_DISABLE_JIT is set, and the search cannot run "
                "without compiling. Unset it, or set it to 0."
            )
        self._function = numba.njit(function, nogil=True, error_model="numpy")
        self._signature, self._is_ready = signature, False

    def prepare(self, notify: Callable[[], None] = lambda: None) -> None:
        """If it has to be compiled, `notify` is called first."""
        with self._lock:
            if not self._function.signatures:
                # Numba's cache is named after the function, and misses edits to what it calls.
                source = self._function.py_func
                source.__qualname__ = source.__name__ + fingerprint(source)
                load_or_compile(self._function, self._signature, notify)
            self._is_ready = True

    def __call__(self, *arguments: Any) -> Any:
        if not self._is_ready:
            self.prepare()
        return self._function(*arguments)


def fingerprint(function: Callable[..., Any]) -> str:
    """A hash of the function's code, and of every kernel, constant and struct that it reaches."""
    parts = "\n".join(_describe(function, set()))
    return hashlib.sha256(_OWN_SOURCE + parts.encode()).hexdigest()[:16]


def _describe(value: Any, seen: set[FunctionType]) -> Iterator[str]:
    value = getattr(value, "py_func", value)
    if isinstance(value, FunctionType):
        yield value.__name__
        if value not in seen and not value.__module__.startswith(("numba", "numpy")):
            seen.add(value)
            cells = [cell.cell_contents for cell in value.__closure__ or ()]
            yield from _describe((value.__defaults__, *cells), seen)
            yield from _describe_code(value.__code__, value.__globals__, seen)
    elif isinstance(value, tuple):
        for part in value:
            yield from _describe(part, seen)
    elif isinstance(value, int | float | str):
        yield repr(value)
    elif hasattr(value, "target_fields"):  # a cast to a struct
        yield value.target_fields


def _describe_code(code: CodeType, scope: dict[str, Any], seen: set[FunctionType]) -> Iterator[str]:
    yield f"{code.co_code.hex()} {code.co_names}"
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _describe_code(constant, scope, seen)
        else:
            yield repr(constant)
    for name in code.co_names:
        value = scope.get(name)
        if isinstance(value, ModuleType) and value.__name__.startswith("bestsubset"):
            value = tuple(getattr(value, other, None) for other in code.co_names)
        yield from _describe(value, seen)


class _Announcer(event.Listener):
    def __init__(self, notify: Callable[[], None]) -> None:
        self._pending = [notify]

    def on_start(self, event: Any) -> None:
        if self._pending:
            self._pending.pop()()

    def on_end(self, event: Any) -> None:
        pass


def load_or_compile(function: Any, signature: Any, notify: Callable[[], None]) -> None:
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
