"""LAPACK and BLAS without the GIL, which SciPy's own wrappers hold.

Each works in place, on the upper triangle of an array of doubles whose columns are contiguous.
"""

import ctypes
from collections.abc import Callable
from functools import cache, partial
from typing import Any

from numba.extending import get_cython_function_address

from bestsubset.linalg.observations import Floats


def cholesky(matrix: Floats) -> bool:
    """Makes it R, with R'R what it was; False if that was not positive definite."""
    return _triangular("dpotrf", matrix, b"U")


def invert_triangle(factor: Floats) -> None:
    _triangular("dtrtri", factor, b"U", b"N")


def invert_product(factor: Floats) -> None:
    """From R to the inverse of R'R."""
    _triangular("dpotri", factor, b"U")


def product_adder(matrix: Floats, left: Floats, right: Floats) -> Callable[[], None]:
    """A call that adds left @ right.T to all of the matrix, while the three arrays live."""
    assert left.shape == right.shape == (len(matrix), left.shape[1])
    rows, inner, one = _whole(len(matrix)), _whole(left.shape[1]), _real(1.0)
    arguments = rows, rows, inner, one, *_laid_out(left), *_laid_out(right), one, *_laid_out(matrix)
    return partial(_routine("blas", "dgemm", 13), b"N", b"T", *arguments)


def _triangular(name: str, matrix: Floats, *flags: bytes) -> bool:
    failed = _whole(0)
    if len(matrix):
        arguments = *flags, _whole(len(matrix)), *_laid_out(matrix), failed
        _routine("lapack", name, len(arguments))(*arguments)
    return not failed[0]


def _whole(value: int) -> Any:
    """An integer argument of 64 bits, whose low half serves a library with 32-bit integers."""
    return (ctypes.c_int64 * 1)(value)


def _real(value: float) -> Any:
    return (ctypes.c_double * 1)(value)


def _laid_out(matrix: Floats) -> tuple[int, Any]:
    """Its address, and the distance between its columns."""
    assert matrix.dtype == float and (len(matrix) == 1 or matrix.strides[0] == matrix.itemsize)
    return matrix.ctypes.data, _whole(max(matrix.strides[1] // matrix.itemsize, len(matrix)))


@cache
def _routine(library: str, name: str, arguments: int) -> Any:
    address = get_cython_function_address(f"scipy.linalg.cython_{library}", name)
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * arguments)(address)
