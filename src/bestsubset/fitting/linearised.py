"""A fitted model as weighted least squares at its linear predictor: the last step of IRLS."""

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from bestsubset.fitting.coordinates import Coordinates, coordinates
from bestsubset.linalg.compression import Compressed, compress
from bestsubset.linalg.observations import Floats, Ints, Observations

if TYPE_CHECKING:
    from bestsubset.losses.objective import Loss

_LEAST_INFORMATION = 1e-200  # of a row, so that a separated one still divides


class Linearised:
    """Working weights and residuals, and the covariance and leverages that follow from them."""

    def __init__(
        self,
        loss: "Loss",
        data: Observations,
        columns: Ints,
        predictor: Floats,
        factorise: Callable[[Ints], Compressed] | None = None,
    ) -> None:
        """`factorise` gives a factor of the rows that covers the columns, if one is at hand."""
        self._loss, self._data, self._columns, self._factorise = loss, data, columns, factorise
        self.predictor = predictor
        information = np.maximum(loss.information(predictor), _LEAST_INFORMATION)
        self.weights: Floats = data.row_weights * information
        self.scores: Floats = data.row_weights * loss.scores(data.y, predictor)

    @cached_property
    def residuals(self) -> Floats:
        """Pearson's: the working residuals times the roots of the working weights."""
        return self.scores / np.sqrt(self.weights)

    @cached_property
    def space(self) -> Coordinates:
        columns = self._columns
        compressed = self._factorise(columns) if self._factorise else compress(self._data, columns)
        return coordinates(compressed, columns, np.zeros_like(columns), self._loss.plain)

    @cached_property
    def whitening(self) -> Floats:
        """U, with UU′ the inverse of the information in the coordinates of `space`."""
        return self.space.inverse_factor(self.weights)

    @property
    def covariance_factor(self) -> Floats:
        """U, with UU′ the covariance of the intercept and the coefficients at a dispersion of 1."""
        return self.space.to_coefficients @ self.whitening

    @property
    def design(self) -> Floats:
        """The weighted columns, recombined so that they are orthonormal."""
        return np.sqrt(self.weights)[:, None] * self.space.centred(self.weights) @ self.whitening

    @cached_property
    def leverages(self) -> Floats:
        """Of one case of each row."""
        of_rows = self.space.leverages(self.weights, self.whitening)
        return np.minimum(of_rows / self._data.row_frequencies, 1.0)
