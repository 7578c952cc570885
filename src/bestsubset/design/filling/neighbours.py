"""For wide tables: a small normal model of each column and the few most correlated with it."""

import math
from dataclasses import dataclass

import numpy as np

from bestsubset.design.filling.normal import CELLS_PER_BATCH, pairwise_covariance
from bestsubset.linalg.observations import Flags, Floats, Ints

_NEIGHBOURS = 6
_MOST_SEARCHED = 20_000  # adjacent columns, among which each finds its neighbours
_MOST_MATCHED = 4_000  # columns whose patterns of gaps are compared too
_COLUMNS_PER_BATCH = 512
_GROUP = 32


@dataclass(frozen=True, eq=False)
class Neighbours:
    """A normal model of each column and its neighbours. In every `z` here, a gap holds 0."""

    columns: Ints  # (columns, neighbours); -1 where a column has fewer
    covariances: Floats  # for each column, of its neighbours and then itself

    @classmethod
    def learned(cls, z: Floats, gaps: Flags, counts: Floats, wanted: Flags) -> "Neighbours":
        """Find neighbours for the `wanted` columns, and learn their covariances."""
        width, roots = z.shape[1], np.sqrt(counts)
        values, known = np.multiply(z.T, roots, order="C"), np.multiply(~gaps.T, roots, order="C")
        columns = np.full((width, _NEIGHBOURS), -1)
        for part in np.array_split(np.arange(width), math.ceil(width / _MOST_SEARCHED)):
            span = slice(part[0], part[-1] + 1)
            found = _nearest(values[span], gaps.T[span], counts, np.flatnonzero(wanted[span]))
            columns[part[wanted[span]]] = np.where(found < 0, -1, found + part[0])
        size = _NEIGHBOURS + 1
        covariances = np.tile(size / counts.sum() * np.eye(size), (width, 1, 1))
        served = np.flatnonzero(columns.max(axis=1) >= 0)
        step = CELLS_PER_BATCH // (size * len(z)) + 1
        for first in range(0, len(served), step):
            own = served[first : first + step]
            members = np.column_stack([columns[own], own])
            present = (members >= 0)[:, :, None]
            covariances[own] += pairwise_covariance(values[members] * present, known[members])
        return cls(columns, covariances)

    def fill(self, z: Floats, gaps: Flags) -> None:
        """Write into `z` each gap's expected value, given the neighbours that its row has."""
        every_row, every_column = np.nonzero(gaps & (self.columns.max(axis=1) >= 0))
        step = CELLS_PER_BATCH // _NEIGHBOURS**2
        for first in range(0, len(every_row), step):
            rows, own = every_row[first : first + step, None], every_column[first : first + step]
            others, covariances = self.columns[own], self.covariances[own]
            known = (others >= 0) & ~gaps[rows, others]
            both = known[:, :, None] & known[:, None, :]
            among = np.where(both, covariances[:, :-1, :-1], np.eye(_NEIGHBOURS))
            slopes = np.linalg.solve(among, covariances[:, :-1, -1:] * known[:, :, None])
            z[rows[:, 0], own] = np.einsum("gi,gi->g", slopes[..., 0], z[rows, others])


def _nearest(values: Floats, gaps: Flags, counts: Floats, wanted: Ints) -> Ints:
    """Return the neighbours of the wanted variables, which are rows of `values` and `gaps`.

    A correlation must exceed the largest that chance would give. A variable counts for less the
    more of the gaps it shares, as the columns of one spline do.
    """
    width, cases = len(values), counts.sum()
    chance = np.sqrt(-np.expm1(-2 * np.log(width + 1) / cases))
    lengths = np.linalg.norm(values, axis=1, keepdims=True)
    groups = max(math.ceil(width / _GROUP), _NEIGHBOURS)
    units = np.zeros((groups * _GROUP, values.shape[1]), np.float32)
    units[:width] = values / np.where(lengths > 0, lengths, 1)
    found = np.empty((len(wanted), _NEIGHBOURS), np.intp)
    for first in range(0, len(wanted), _COLUMNS_PER_BATCH):
        own = wanted[first : first + _COLUMNS_PER_BATCH]
        scores = units[own] @ units.T
        np.abs(scores, out=scores)
        scores[np.arange(len(own)), own] = 0
        if width <= _MOST_MATCHED:
            lacking = gaps[own] * counts
            shared = lacking @ gaps.T / np.maximum(lacking.sum(axis=1, keepdims=True), 1)
            scores[:, :width] *= (scores[:, :width] > chance) * np.sqrt(1 - shared)
        best = _largest(scores)
        least = 0 if width <= _MOST_MATCHED else chance
        is_real = np.take_along_axis(scores, best, axis=1) > least
        found[first : first + len(own)] = np.where(is_real, best, -1)
    return found


def _largest(scores: np.ndarray) -> Ints:
    """Return the places of each row's largest scores, which lie in the groups with the largest."""
    rows, groups = len(scores), scores.shape[1] // _GROUP
    peaks = scores.reshape(rows, _GROUP, groups).max(axis=1)
    best_groups = np.argpartition(peaks, -_NEIGHBOURS)[:, -_NEIGHBOURS:]
    indices = (best_groups[:, :, None] + groups * np.arange(_GROUP)).reshape(rows, -1)
    best = np.argpartition(np.take_along_axis(scores, indices, axis=1), -_NEIGHBOURS)
    return np.take_along_axis(indices, best[:, -_NEIGHBOURS:], axis=1)
