"""On small problems, the BLAS thread pools of NumPy and SciPy only fight each other and ours."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import cache

from threadpoolctl import ThreadpoolController

from bestsubset.linalg.observations import Observations

_SMALL = 1e9  # rows × columns × the smaller of the two: the work of one factorisation
_LOCK, _RESTORE = threading.Lock(), ExitStack()
_holders = 0
_pools = cache(ThreadpoolController)


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Hold BLAS to one thread.

    The limit is the whole process's: the first caller sets it, and the last one lifts it.
    """
    global _holders
    with _LOCK:
        if not _holders:
            _RESTORE.enter_context(_pools().limit(limits=1, user_api="blas"))
        _holders += 1
    try:
        yield
    finally:
        with _LOCK:
            _holders -= 1
            if not _holders:
                _RESTORE.close()


def blas_threads(data: Observations, threads: int | None = None) -> AbstractContextManager[None]:
    """Hold BLAS to one thread if the data is small, or if one thread is all that was asked for."""
    if threads == 1 or data.x.size * min(data.x.shape) < _SMALL:
        return one_blas_thread()
    return nullcontext()
