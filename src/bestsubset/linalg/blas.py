"""On small problems, the BLAS thread pools of NumPy and SciPy only fight each other and ours."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import cache

from threadpoolctl import ThreadpoolController

from bestsubset.linalg.observations import Observations

_SMALL = 1e9  # rows × columns × the smaller of the two: the work of one factorisation


class _SharedLimit:
    """The limit is the whole process's: the first caller sets it, and the last one lifts it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._holders = 0
        self._restore = ExitStack()

    @contextmanager
    def held(self) -> Iterator[None]:
        with self._lock:
            if not self._holders:
                self._restore.enter_context(_pools().limit(limits=1, user_api="blas"))
            self._holders += 1
        try:
            yield
        finally:
            with self._lock:
                self._holders -= 1
                if not self._holders:
                    self._restore.close()


_ONE_THREAD = _SharedLimit()


@cache
def _pools() -> ThreadpoolController:
    return ThreadpoolController()


def one_blas_thread() -> AbstractContextManager[None]:
    return _ONE_THREAD.held()


def blas_threads(data: Observations, threads: int | None = None) -> AbstractContextManager[None]:
    """Hold BLAS to one thread if the data is small, or if one thread is all that was asked for."""
    if threads == 1 or data.x.size * min(data.x.shape) < _SMALL:
        return one_blas_thread()
    return nullcontext()
