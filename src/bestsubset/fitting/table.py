"""The plain fits of many models, as arrays."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np
from scipy import sparse

from bestsubset.linalg.observations import Flags, Floats, Ints, Observations
from bestsubset.linalg.stacked import StackedFits

INTERCEPT_COLUMN = -1


@dataclass(frozen=True, eq=False)
class FitTable:
    """A row for each model. NaN stands for what has not been fitted.

    The models' coefficients lie end to end, each model's intercept first. They are those on the
    columns of `data.x`, without the dummies that its structure does without.
    """

    # By model.
    counts: Ints  # of its coefficients
    deviances: Floats
    ranks: Ints
    separated: Flags
    effects: Floats  # a row each: in a family, those of the design's structure
    # By coefficient.
    columns: Ints
    coefficients: Floats
    variances: Floats  # had the terms been named in advance; 0 for an aliased column

    @classmethod
    def unfitted(cls, data: Observations, widths: Ints, columns: Ints) -> "FitTable":
        """For models of these widths, whose `columns` lie end to end."""
        count = len(widths)
        if data.intercept:
            columns = np.insert(columns, widths.cumsum() - widths, INTERCEPT_COLUMN)
        return cls(
            counts=widths + data.intercept,
            deviances=np.full(count, np.nan),
            ranks=widths + data.base_rank,
            separated=np.zeros(count, bool),
            effects=np.empty((count, 0)),
            columns=columns,
            coefficients=np.full(len(columns), np.nan),
            variances=np.full(len(columns), np.nan),
        )

    @classmethod
    def joined(cls, parts: Sequence["FitTable"]) -> "FitTable":
        names = (each.name for each in fields(cls))
        return cls(*(np.concatenate([getattr(part, name) for part in parts]) for name in names))

    def __len__(self) -> int:
        return len(self.counts)

    @cached_property
    def starts(self) -> Ints:
        """Model m has the coefficients from starts[m] to starts[m + 1]."""
        return np.concatenate([[0], self.counts.cumsum()])

    def fill(self, models: Ints, fits: StackedFits) -> None:
        """Enter these models' fits. Those of the narrower ones are padded at the end."""
        indices = np.arange(fits.coefficients.shape[1])
        is_real = indices < self.counts[models, None]
        indices = (self.starts[models, None] + indices)[is_real]
        self.deviances[models] = fits.objectives
        self.coefficients[indices] = fits.coefficients[is_real]
        self.variances[indices] = fits.unit_variances[is_real]

    def taken(self, models: Ints) -> "FitTable":
        counts = self.counts[models]
        shifts = self.starts[models] - (counts.cumsum() - counts)
        indices = shifts.repeat(counts) + np.arange(counts.sum())
        by_model = self.counts, self.deviances, self.ranks, self.separated, self.effects
        by_coefficient = self.columns, self.coefficients, self.variances
        parts = [each[models] for each in by_model] + [each[indices] for each in by_coefficient]
        return FitTable(*parts)  # type: ignore[arg-type]

    @cached_property
    def used(self) -> tuple[Ints, Ints]:
        """The columns that any model has, and each coefficient's place among them."""
        used = np.flatnonzero(np.bincount(self.columns + 1)) - 1
        return used, used.searchsorted(self.columns)

    def matrix(self) -> sparse.csr_array:
        """The coefficients, with a row for each model and a column for each of `used`."""
        used, indices = self.used
        return sparse.csr_array((self.coefficients, indices, self.starts), (len(self), len(used)))

    def dense_matrix(self) -> Floats:
        """As `matrix`."""
        used, indices = self.used
        matrix = np.zeros((len(self), len(used)))
        matrix[np.arange(len(self)).repeat(self.counts), indices] = self.coefficients
        return matrix
