"""A joint normal model of standardised columns with gaps, learned by EM."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bestsubset.linalg.observations import Flags, Floats, Ints

CELLS_PER_BATCH = 1 << 19
_MOST_ROUNDS = 12
_SETTLED = 0.5  # a round's largest change, in standard errors of a correlation
_MOST_GAPS = 50  # in a typical row; a round's work grows as their cube
_LEAST_RIDGE = 1e-8


@dataclass(frozen=True, eq=False)
class Normal:
    """A joint normal model of the columns. In every `z` here, a gap holds 0."""

    mean: Floats
    covariance: Floats

    @classmethod
    def learned(cls, z: Floats, gaps: Flags, counts: Floats) -> "Normal":
        """Start from each pair's shared rows, and add columns/cases to every variance."""
        cases, width = counts.sum(), z.shape[1]
        ridge = max(width / cases, _LEAST_RIDGE) * np.eye(width)
        roots = np.sqrt(counts)[:, None]
        covariance = pairwise_covariance((z * roots).T, np.where(gaps, 0.0, roots).T)
        model = cls(np.zeros(width), covariance + ridge)
        if not gaps.any() or has_crowded_rows(gaps, counts):
            return model
        z, batches = z.copy(), list(_batches(gaps))
        for _ in range(_MOST_ROUNDS):
            unexplained = model._expect(z, batches, counts)
            mean, weighted = counts @ z / cases, z * roots
            covariance = (weighted.T @ weighted + unexplained) / cases - np.outer(mean, mean)
            before, model = model, cls(mean, covariance + ridge)
            if np.abs(model.covariance - before.covariance).max() < _SETTLED / np.sqrt(cases):
                break
        return model

    @cached_property
    def precision(self) -> Floats:
        return np.asarray(np.linalg.inv(self.covariance), float)

    def marginal(self, columns: Ints) -> "Normal":
        return Normal(self.mean[columns], self.covariance[np.ix_(columns, columns)])

    def fill(self, z: Floats, gaps: Flags) -> None:
        """Write each gap's expected value into `z`."""
        gradient = self._gradient(z)
        for rows, columns in _batches(gaps):
            steps = np.linalg.solve(self._blocks(columns), gradient[rows, columns, None])
            z[rows, columns] -= steps[..., 0]

    def variances(self, slopes: Floats, gaps: Flags) -> Floats:
        """Return the variance of each row's gaps times its `slopes`, given its other values."""
        variances = np.zeros(len(gaps))
        for rows, columns in _batches(gaps):
            own = slopes[rows, columns, None]
            solved = np.linalg.solve(self._blocks(columns), own)
            variances[rows[:, 0]] = (own * solved).sum(axis=(1, 2))
        return variances

    def _expect(self, z: Floats, batches: list[tuple[Ints, Ints]], counts: Floats) -> Floats:
        """Fill `z` again, and return the sum of the gaps' covariances given the other values."""
        gradient, width = self._gradient(z), z.shape[1]
        total = np.zeros(width * width)
        for rows, columns in batches:
            indices = columns[:, :, None] * width + columns[:, None, :]
            covariances = np.linalg.inv(self.precision.take(indices))
            z[rows, columns] -= np.einsum("rij,rj->ri", covariances, gradient[rows, columns])
            covariances *= counts[rows, None]
            total += np.bincount(indices.ravel(), covariances.ravel(), len(total))
        return total.reshape(width, width)

    def _gradient(self, z: Floats) -> Floats:
        """The gradient of minus the log density, from which one Newton step reaches the mean."""
        gradient = z @ self.precision
        gradient -= self.mean @ self.precision
        return gradient

    def _blocks(self, columns: Ints) -> Floats:
        return self.precision.take(columns[:, :, None] * len(self.mean) + columns[:, None, :])


def has_crowded_rows(gaps: Flags, counts: Floats) -> bool:
    """Whether rows have too many gaps for rounds of EM to be quick."""
    return bool(np.average(gaps.sum(axis=1) ** 3.0, weights=counts) > _MOST_GAPS**3)


def pairwise_covariance(values: Floats, known: Floats) -> Floats:
    """Return the covariance of centred variables, each pair's from the cases that have both.

    Both arrays are (..., variables, rows), times the root of each row's count. Such covariances
    can contradict each other. Negative eigenvalues show how far, so their sizes are kept.
    """
    shared = known @ np.swapaxes(known, -1, -2)
    sizes, axes = np.linalg.eigh(values @ np.swapaxes(values, -1, -2) / np.maximum(shared, 1))
    return (axes * np.abs(sizes)[..., None, :]) @ np.swapaxes(axes, -1, -2)


def _batches(gaps: Flags) -> Iterator[tuple[Ints, Ints]]:
    """Yield rows that have the same number of gaps, as (rows, 1), and their gaps' columns."""
    numbers = gaps.sum(axis=1)
    for number in np.unique(numbers[numbers > 0]).tolist():
        alike, step = np.flatnonzero(numbers == number), CELLS_PER_BATCH // number**2 + 1
        for first in range(0, len(alike), step):
            rows = alike[first : first + step]
            yield rows[:, None], np.nonzero(gaps[rows])[1].reshape(len(rows), number)
