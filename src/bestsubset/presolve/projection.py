"""Least-squares fits by modified Gram-Schmidt, which is as stable as QR, on rows of vectors.

The last vector is the response. To fit a vector is to leave in all the others what remains.
"""

import math
from dataclasses import replace

import numba
import numpy as np

from bestsubset.compiling import Compiled
from bestsubset.linalg.compression import triangle
from bestsubset.linalg.observations import Flags, Floats, Ints
from bestsubset.presolve.subproblem import NOTHING_LEFT, Quadratic

inner = numba.njit(error_model="numpy", fastmath={"reassoc", "contract"})  # for kernels' own parts


def given(quadratic: Quadratic, fitted: Flags, kept: Flags) -> Quadratic:
    """The same function of the `kept` columns, with the `fitted` ones always at their best."""
    count = int(fitted.sum())
    vectors = quadratic.vectors[np.r_[np.flatnonzero(fitted), np.flatnonzero(kept), -1]]
    fit_first(vectors, count, quadratic.ridge)
    rest = vectors[count:].T
    rest = triangle(rest) if rest.shape[0] > rest.shape[1] else rest
    return replace(quadratic, matrix=rest[:, :-1], y=rest[:, -1], columns=quadratic.columns[kept])


@inner
def dot(first: Floats, second: Floats) -> float:
    total = 0.0
    for index in range(len(first)):
        total += first[index] * second[index]
    return total


@inner
def subtract(vector: Floats, multiple: float, other: Floats) -> None:
    for index in range(len(vector)):
        vector[index] -= multiple * other[index]


@inner
def _fit(vectors: Floats, column: int, fitted: Flags, ridge: float) -> None:
    """Project one column out of the others.

    With ridge, I − aa'/(t² + t√ridge), where t² = a'a + ridge, is the root of I − aa'/t².
    """
    own, fitted[column] = vectors[column], True
    length = math.sqrt(dot(own, own) + ridge)
    if length > NOTHING_LEFT:
        divisor = length * (length + math.sqrt(ridge))
        for other in range(len(vectors)):
            if not fitted[other]:
                subtract(vectors[other], dot(own, vectors[other]) / divisor, own)


@inner
def _fit_first(vectors: Floats, count: int, ridge: float) -> float:
    fitted = np.zeros(len(vectors), np.bool_)
    for column in range(count):
        _fit(vectors, column, fitted, ridge)
    return dot(vectors[-1], vectors[-1])


def _first(vectors: Floats, count: int, ridge: float) -> float:
    """Fit the first `count` vectors, and return the sum of squares that is left."""
    return _fit_first(vectors, count, ridge)


@inner
def _value_with(vectors: Floats, first: int, last: int, ridge: float) -> float:
    """The sum of squares that these vectors would leave."""
    trial = np.empty((last - first + 1, vectors.shape[1]))
    for index in range(len(trial)):
        source = vectors[first + index] if first + index < last else vectors[-1]
        for row in range(len(source)):
            trial[index, row] = source[row]
    return _fit_first(trial, last - first, ridge)


def _grow(
    vectors: Floats,
    starts: Ints,
    inside: Flags,
    frequency: Floats,
    ridge: float,
    scaled_cutoff: float,
    share: float,
) -> float:
    """Fit the terms `inside`, and add more of them, for a `share` of the room above the cutoff.

    A term goes in early if it gains little and is often wanted. Returns the sum of squares.
    """
    fitted, y = np.zeros(len(vectors), np.bool_), vectors[-1]
    tried = np.zeros(len(inside), np.bool_)
    for term in range(len(inside)):
        for column in range(starts[term], starts[term + 1] if inside[term] else 0):
            _fit(vectors, column, fitted, ridge)
    value = dot(y, y)
    lowest = max(value - share * (value - scaled_cutoff), scaled_cutoff)
    while value > lowest:
        best, least = -1, math.inf
        for term in range(len(inside)):
            if not (inside[term] or tried[term]):
                gain = 0.0
                for column in range(starts[term], starts[term + 1]):
                    own = vectors[column]
                    gain += dot(own, y) ** 2 / (dot(own, own) + ridge + 1e-24)
                tried[term] = value - gain <= lowest
                if not tried[term] and gain < least * frequency[term]:
                    best, least = term, gain / frequency[term]
        if best < 0:
            break
        tried[best] = True
        if _value_with(vectors, starts[best], starts[best + 1], ridge) > lowest:
            inside[best] = True
            for column in range(starts[best], starts[best + 1]):
                _fit(vectors, column, fitted, ridge)
            value = dot(y, y)
    return value


fit_first = Compiled(_first, "f8(f8[:, ::1], intp, f8)")
grow = Compiled(_grow, "f8(f8[:, ::1], intp[::1], b1[::1], f8[::1], f8, f8, f8)")
