"""How far a row lies from the fitted ones, in the selected terms that hold a number."""

from typing import Any, NamedTuple

import numpy as np

from bestsubset.design.coding.coding import Coding
from bestsubset.linalg.observations import Floats

_MOST_COLUMNS = 500  # whose covariances are kept
_NEGLIGIBLE = 1e-8


def numeric_part(coding: Coding) -> Coding:
    """The terms that have numbers, since no row is far from the others by a level alone."""
    return coding.restricted(term for term in coding.terms if coding.recipe(term).numbers)


class Leverage(NamedTuple):
    """|(x − `centre`) `factor`|²: the variance of the prediction, in units of a row's."""

    centre: Floats
    factor: Floats  # a vector stands for a diagonal matrix

    @classmethod
    def of(cls, x: Floats, weights: Floats, intercept: bool, inflation: float) -> "Leverage":
        """Measure the spread of these rows.

        Correlations are left out if they are too many to estimate, or would reveal a row.
        """
        centre = np.average(x, 0, weights) * intercept if x.size else np.zeros(0)
        centred = np.sqrt(weights)[:, None] * (x - centre)
        lengths = np.linalg.norm(centred, axis=0)
        varies = np.ptp(x, axis=0) > 0 if intercept else lengths > 0
        units = varies / np.where(varies, lengths, 1.0)
        if 0 < x.shape[1] <= min(len(x) / 2, _MOST_COLUMNS) and varies.any():
            left, sizes, axes = np.linalg.svd(centred * units, full_matrices=False)
            kept = sizes > _NEGLIGIBLE
            own = np.square(left[:, kept]).sum(axis=1) + intercept * weights / weights.sum()
            if own.max() < 1 - _NEGLIGIBLE:
                return cls(centre, inflation**0.5 * units[:, None] * axes[kept].T / sizes[kept])
        return cls(centre, inflation**0.5 * units)

    def at(self, coding: Coding, rows: Any) -> Any:
        if not self.centre.size:
            return 0.0
        times = np.matmul if self.factor.ndim == 2 else np.multiply
        blocks = (
            times(x - self.centre, self.factor) for _, x in numeric_part(coding).matrices(rows)
        )
        return np.concatenate([np.square(block).sum(axis=1) for block in blocks])

    def is_valid_for(self, coding: Coding) -> bool:
        widths = {(0,), (len(numeric_part(coding).column_names),)}
        shape = self.centre.shape
        return shape in widths and self.factor.shape[:1] == shape and self.factor.ndim <= 2
