"""Many rows -> a small triangle with the same least-squares fits, in one pass."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from bestsubset.linalg.observations import Floats, Ints, Observations

QR_PRECISION = 2e-15
_SMALL_FOR_QR = 1e7  # rows × columns²
_WIDE_STAIRCASE = 200  # columns
_SMALL_FOR_BLOCKS = 20_000  # cells, under which a QR in blocks is the slower one
_CHOLESKY_CONDITION = 1e5
_UPPER = np.triu(np.ones((64, 64), bool))  # np.triu takes longer than a small QR


@dataclass(frozen=True, eq=False)
class Compressed:
    """A `factor` with the cross-products of the centred, weighted [x[:, columns], y]."""

    data: Observations
    columns: Ints  # ascending
    factor: Floats  # (at most len(columns) + 1, len(columns) + 1); y is last
    origin: Floats  # a point near the means; zeros without an intercept; y's is last
    offsets: Floats  # means − origin, to more digits than the means can hold
    precision: float  # error of a column of `factor`, relative to its length

    @cached_property
    def means(self) -> Floats:
        return self.origin + self.offsets

    @cached_property
    def lengths(self) -> Floats:
        """Of the centred `columns`."""
        return np.linalg.norm(self.factor[:, :-1], axis=0)

    @cached_property
    def reference_lengths(self) -> Floats:
        return self.data.reference_lengths(self.columns, self.lengths, self.means[:-1])


def compress(data: Observations, columns: Ints) -> Compressed:
    """Compress the rows by Householder QR, in chunks."""
    origin = _origin(data, columns)
    factor = np.empty((0, len(origin) + data.intercept))
    for chunk in _chunks(data, columns, origin):
        factor = triangle(np.vstack([factor, chunk]) if len(factor) else chunk)
    return _without_intercept(data, columns, factor, origin, QR_PRECISION)


def compress_quickly(data: Observations, columns: Ints) -> Compressed:
    """Compress by Cholesky, ten times faster, where the conditioning allows; otherwise by QR."""
    if data.rows * len(columns) ** 2 < _SMALL_FOR_QR or data.rows <= len(columns) + 1:
        return compress(data, columns)
    origin = _origin(data, columns)
    gram = np.zeros((len(origin) + data.intercept,) * 2)
    for chunk in _chunks(data, columns, origin):
        gram += chunk.T @ chunk
    lengths = np.sqrt(gram.diagonal())
    if lengths.all():
        factor, failed = lapack.dpotrf(gram / np.outer(lengths, lengths))
        # The trace of the inverse is at least 1 / (smallest eigenvalue).
        condition = np.inf if failed else np.square(lapack.dtrtri(factor)[0]).sum()
        if condition < _CHOLESKY_CONDITION:
            precision = QR_PRECISION * np.sqrt(condition)
            return _without_intercept(data, columns, factor * lengths, origin, precision)
    return compress(data, columns)


def triangle(matrix: Floats) -> Floats:
    """R of the QR decomposition."""
    rows, width = matrix.shape
    if rows == width and not matrix[1:, 0].any() and not np.tril(matrix, -1).any():
        return matrix
    packed = packed_triangle(matrix)
    if width > len(_UPPER):
        return np.triu(packed[:width])
    return np.where(_UPPER[: min(rows, width), :width], packed[:width], 0.0)


def packed_triangle(matrix: Floats) -> Floats:
    """A matrix with R on and above its diagonal."""
    rows, width = matrix.shape
    if _WIDE_STAIRCASE < width < rows:
        # Columns picked from a triangle still hold one, and only the other rows need folding in.
        last = rows - 1 - (matrix[::-1] != 0).argmax(axis=0)
        if (np.diff(last) > 0).all():
            return lapack.dtpqrt(0, 32, matrix[last], np.delete(matrix, last, axis=0))[0]
    if min(rows, width) < 8 or rows * width < _SMALL_FOR_BLOCKS:
        return lapack.dgeqrf(matrix)[0]
    return lapack.dgeqrt(min(rows, width, 32), matrix)[0]


def _origin(data: Observations, columns: Ints) -> Floats:
    """Each column's own value near its mean.

    Subtracting it first keeps a large mean from costing digits, and makes a constant exactly 0.
    """
    if not data.intercept:
        return np.zeros(len(columns) + 1)
    sample = np.append(data.heaviest, np.arange(0, data.rows, max(1, data.rows // 256)))
    values = np.column_stack([data.x[sample[:, None], columns], data.y[sample]])
    weights = np.ones(len(sample)) if data.weights is None else data.weights[sample]
    shifted = values - values[0]
    nearest = np.abs(shifted - weights @ shifted / weights.sum()).argmin(axis=0)
    return values[nearest, np.arange(len(nearest))]


def _chunks(data: Observations, columns: Ints, origin: Floats) -> Iterator[Floats]:
    """Weighted rows of [1, x - origin, y - origin]."""
    chosen = slice(None) if len(columns) == data.x.shape[1] else columns
    first = int(data.intercept)
    for rows in data.row_chunks(len(origin)):
        x = data.x[rows, chosen]
        by_column = x.strides[0] < x.strides[1]
        chunk = np.empty((len(x), first + len(origin)), order="F" if by_column else "C")
        chunk[:, :first] = 1.0
        np.subtract(x, origin[:-1], out=chunk[:, first:-1])
        chunk[:, -1] = data.y[rows] - origin[-1]
        if data.weights is not None:
            chunk *= np.sqrt(data.weights[rows])[:, None]
        yield chunk


def _without_intercept(
    data: Observations, columns: Ints, factor: Floats, origin: Floats, precision: float
) -> Compressed:
    if not data.intercept:
        return Compressed(data, columns, factor, origin, np.zeros(len(origin)), precision)
    centred = factor[1:, 1:] if len(factor) > 1 else np.zeros((1, len(origin)))
    return Compressed(data, columns, centred, origin, factor[0, 1:] / factor[0, 0], precision)
