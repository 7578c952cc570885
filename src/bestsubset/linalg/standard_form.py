"""The data as searches see it: centred, weighted, each term orthonormal, y of unit length."""

from functools import cached_property

import numpy as np
from scipy import sparse

from bestsubset.linalg.compression import (
    QR_PRECISION,
    Compressed,
    compress_quickly,
    packed_triangle,
)
from bestsubset.linalg.least_squares import independent_columns
from bestsubset.linalg.observations import ALIASING, Floats, Ints, Observations

_CELLS_PER_CHUNK = 1 << 19
_CACHED_CELLS = 1 << 17
_SINGLE_PRECISION_CELLS = 1 << 23
_SINGLE_ROWS_CELLS = 1 << 19


class StandardForm:
    """The problem with each term's columns made orthonormal, and the response of length 1.

    Standard column j belongs to the same term as the user's column j.

    A column that adds no rank to its own term is all zeros, and not `live`. With more rows than
    columns, the rows are compressed, so nothing here depends on their number. An RSS in these
    units, times `data.total`, is in the user's.
    """

    def __init__(self, data: Observations, starts: Ints) -> None:
        self.data = data
        self.starts = starts
        self.width = width = data.x.shape[1]
        self.y_length = np.sqrt(data.total) or 1.0
        self.compressed: Compressed | None = None
        if data.rows > width:
            self.compressed = compress_quickly(data, np.arange(width))
            self.precision = self.compressed.precision
            self.y = self.compressed.factor[:, -1] / self.y_length
        else:
            self.precision = QR_PRECISION
            self.y = data.centre(data.y[:, None])[0][:, 0] / self.y_length
        self.rows = len(self.y)

        # Very wide data is scanned in single precision, to halve both memory and time.
        self._single = data.rows <= width and data.x.size > _SINGLE_PRECISION_CELLS
        self.stored = np.empty((width, self.rows), np.float32 if self._single else np.float64)
        self.scales = np.zeros(width)
        self._blocks: dict[int, Floats] = {}
        self._cross_rows: dict[int, Floats] = {}
        # How much standardising magnified a change relative to the reference length.
        self.amplification = np.ones(width)
        step = max(1, _CACHED_CELLS // self.rows)
        for first in range(0, width, step):
            self._scale_columns(slice(first, first + step))
        for term in np.flatnonzero(np.diff(starts) > 1):
            self._orthonormalise(int(term))
        self.live = self.scales > 0
        # `correlate` is right to within this share of the vector's length.
        single_error = 6e-8 * (self.rows + 2)
        self.correlation_error = single_error if self._single else 1e-14
        # The same for `cross_rows`, which take half the time in single precision.
        self._has_single_rows = self._single or self.stored.size > _SINGLE_ROWS_CELLS
        self.cross_error = single_error if self._has_single_rows else 1e-14

    def columns(self, columns: Ints) -> Floats:
        """These standard columns, to full precision: (rows, len(columns))."""
        if not self._single:
            return self.stored[columns].T
        mixing = self.transform[:, columns]
        sources = np.unique(mixing.indices)
        return self.centred(sources)[0] @ mixing[sources]

    def lowest_loss(self, columns: Ints, ridge: float) -> float:
        """The RSS plus the ridge penalty, of columns that are far from aliased."""
        count = len(columns)
        system = np.zeros((self.rows + count * (ridge > 0), count + 1), order="F")
        system[: self.rows, :count], system[: self.rows, count] = self.columns(columns), self.y
        if ridge:
            np.fill_diagonal(system[self.rows :], ridge**0.5)
        return float(packed_triangle(system)[count, count]) ** 2

    def correlate(self, vectors: Floats) -> Floats:
        """Every column's product with a vector (rows,), or with several (rows, k)."""
        product = self.stored @ vectors.astype(self.stored.dtype, copy=False)
        return product.astype(np.float64, copy=False)

    def correlate_some(self, vectors: Floats, columns: Ints) -> Floats:
        """As `correlate`, for these columns. A few are gathered in pieces that fit the cache."""
        if 2 * len(columns) >= self.width:
            return self.correlate(vectors)[columns]
        vectors, step = vectors.astype(self.stored.dtype), max(_CACHED_CELLS // self.rows, 1)
        products = np.empty((len(columns), *vectors.shape[1:]))
        for first in range(0, len(columns), step):
            products[first : first + step] = self.stored[columns[first : first + step]] @ vectors
        return products

    def cross_rows(self, columns: Ints) -> Floats:
        """As `correlate`, a row for each of these columns. The first ones are remembered."""
        known = dict(self._cross_rows)
        if new := [column for column in columns.tolist() if column not in known]:
            rows = dict(zip(new, self._for_rows[new] @ self._for_rows.T, strict=True))
            if 8 * (len(known) + len(new)) <= self.rows:
                self._cross_rows.update(rows)
            known.update(rows)
        return np.array([known[column] for column in columns.tolist()]).reshape(-1, self.width)

    @cached_property
    def _for_rows(self) -> Floats:
        return self.stored.astype(np.float32, copy=False) if self._has_single_rows else self.stored

    def products(self, vectors: Floats, columns: Ints) -> Floats:
        """As `correlate`, for some columns and to full precision."""
        if not self._single:
            few = 4 * len(columns) < self.width
            return self.stored[columns] @ vectors if few else (self.stored @ vectors)[columns]
        if len(self._blocks) or 8 * len(columns) < self.width:
            parts = np.split(columns, range(0, len(columns), _CELLS_PER_CHUNK // self.rows + 1))
            return np.concatenate([self.columns(part).T @ vectors for part in parts[1:] or parts])
        return self._from_the_data(vectors)[columns]

    def _from_the_data(self, vectors: Floats) -> Floats:
        step = _CELLS_PER_CHUNK // self.rows + 1
        parts = (slice(first, first + step) for first in range(0, self.width, step))
        products = np.concatenate([self.centred(part)[0].T @ vectors for part in parts])
        return (products.T * self.scales).T

    @cached_property
    def gram(self) -> Floats:
        """All cross-products, columns × columns: not for very wide data."""
        matrix = self.columns(np.arange(self.width))
        return matrix.T @ matrix

    @cached_property
    def transform(self) -> sparse.csc_array:
        """The user's coefficients are `transform @ standard coefficients * y_length`."""
        alone = np.repeat(np.diff(self.starts) == 1, np.diff(self.starts))
        matrix = sparse.diags_array(self.scales * alone, format="coo")
        rows, columns, values = [matrix.row], [matrix.col], [matrix.data]
        for term, block in self._blocks.items():
            row, column = np.nonzero(block)
            rows.append(row + self.starts[term])
            columns.append(column + self.starts[term])
            values.append(block[row, column])
        indices = (np.concatenate(rows), np.concatenate(columns))
        return sparse.csc_array((np.concatenate(values), indices), shape=matrix.shape)

    def centred(self, columns: Ints | slice) -> tuple[Floats, Floats]:
        if self.compressed is None:
            return self.data.centre(self.data.x[:, columns])
        return self.compressed.factor[:, :-1][:, columns], self.compressed.means[:-1][columns]

    def _measure(self, columns: slice) -> tuple[Floats, Floats, Floats]:
        """Centred columns, their lengths, and their reference lengths for the aliasing rule."""
        centred, means = self.centred(columns)
        lengths = np.sqrt(np.einsum("ij,ij->j", centred, centred))
        indices = np.arange(*columns.indices(self.width))
        return centred, lengths, self.data.reference_lengths(indices, lengths, means)

    def _scale_columns(self, columns: slice) -> None:
        centred, lengths, reference = self._measure(columns)
        live = lengths >= ALIASING * reference
        self.scales[columns] = scales = live / np.where(lengths > 0, lengths, np.inf)
        self.amplification[columns] = np.maximum(reference * scales, 1.0)
        self.stored[columns] = (centred * scales).astype(self.stored.dtype, copy=False).T

    def _orthonormalise(self, term: int) -> None:
        columns = slice(self.starts[term], self.starts[term + 1])
        centred, _, reference = self._measure(columns)
        kept, _, inverse = independent_columns(centred / reference, self.y)
        block = np.zeros((len(kept), len(kept)))
        block[np.ix_(kept, kept)] = inverse / reference[kept, None]
        self._blocks[term] = block
        self.scales[columns] *= kept
        self.amplification[columns] = np.maximum(np.abs(block.T * reference).max(axis=1), 1.0)
        self.stored[columns] = (centred @ block).T
