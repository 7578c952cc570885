"""Groups of rows that share a normal random intercept."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

from bestsubset.linalg.absorption import level_adder
from bestsubset.linalg.observations import Flags, Floats, Ints, Observations

if TYPE_CHECKING:
    from bestsubset.linalg.least_squares import Estimate

Deviations = tuple[Floats, Floats]  # of the columns and the response, from their groups' means
_GROUPS_PER_COLUMN = 5


@dataclass(frozen=True, eq=False)
class RandomIntercept:
    """The groups and their variance. A loss is the least deviance plus Σ effect² / variance."""

    codes: Ints  # each row's group, from 0, with none unused
    # In least squares, as a multiple of the residual variance. It is NaN until it is estimated.
    variance: float = np.nan
    # What −2 ln(likelihood) has beyond the loss. In a family this is Laplace's correction, which
    # belongs to the model that the variance does, and `estimate` has that model's coefficients.
    correction: float = 0.0
    estimate: Estimate | None = None

    @cached_property
    def groups(self) -> int:
        return int(self.codes.max()) + 1

    @cached_property
    def _adder(self) -> sparse.csc_array:
        return level_adder(self.codes, self.groups, np.ones(len(self.codes)))

    def totals(self, values: Floats) -> Floats:
        """The sum of each group's values."""
        return np.asarray(np.bincount(self.codes, values), float)

    def column_totals(self, weights: Floats, columns: Floats) -> Floats:
        return np.asarray(self._adder @ (weights[:, None] * columns))

    def penalty(self, effects: Floats) -> float:
        return float(effects @ effects) / self.variance if self.variance else 0.0

    def are_between(self, columns: Floats) -> Flags:
        """Whether each column is constant within every group."""
        return np.logical_not(self._from_a_row(columns).any(axis=0))

    def deviations(self, weights: Floats, columns: Floats) -> Floats:
        """From the groups' weighted means; exactly 0 where a column is constant in a group."""
        shifted = self._from_a_row(columns)
        means = self.column_totals(weights, shifted) / self.totals(weights)[:, None]
        shifted -= means.take(self.codes, axis=0)
        return shifted

    def _from_a_row(self, columns: Floats) -> Floats:
        anchors = np.empty(self.groups, np.intp)
        anchors[self.codes] = np.arange(len(self.codes))
        return columns - columns[anchors].take(self.codes, axis=0)


def has_few_groups_for_columns(data: Observations) -> bool:
    """Whether the columns that vary only between groups could fit the groups' effects by chance."""
    if data.random is None:
        return False
    if data.random.groups >= _GROUPS_PER_COLUMN * (data.x.shape[1] + data.intercept):
        return False
    between = data.random.are_between(data.x).sum() + data.intercept
    return bool(data.random.groups < _GROUPS_PER_COLUMN * between)


def deviations_of(data: Observations) -> Deviations:
    assert data.random is not None
    x, y = (data.random.deviations(data.row_weights, own) for own in (data.x, data.y[:, None]))
    return x, y[:, 0]


def whitened(data: Observations, deviations: Deviations | None = None) -> Observations:
    """Rows on which weighted least squares is generalised least squares under a random intercept.

    A group's mean has 1 + variance × weight times the variance of independent rows. So its rows
    lose that much weight, and their deviations from the mean are stretched to keep their own.
    """
    random, weights = data.random, data.row_weights
    assert random is not None
    inflation = 1 + random.variance * random.totals(weights)[random.codes]
    stretch = np.sqrt(inflation) - 1
    x, y = deviations or deviations_of(data)
    x = x * stretch[:, None]
    x += data.x
    # A likelihood counts the logarithms of the weights, which must stay those of the rows.
    correction = random.correction - float(data.row_frequencies @ np.log(inflation))
    return replace(
        data,
        x=x,
        y=data.y + stretch * y,
        weights=weights / inflation,
        random=replace(random, correction=correction),
    )
