"""A fitted model as weighted least squares at its linear predictor: the last step of IRLS.

Every working weight, residual, covariance and leverage of a model comes from here. A loss makes
its own with `Loss.linearised`, so one whose information is not a sum over rows can subclass it.
"""

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from bestsubset.fitting.coordinates import Coordinates, coordinates
from bestsubset.linalg.compression import Compressed, compress
from bestsubset.linalg.least_squares import fit_compressed
from bestsubset.linalg.observations import Floats, Ints, Observations

if TYPE_CHECKING:
    from bestsubset.losses.objective import Loss

_LEAST_INFORMATION = 1e-200  # of a row, so that a separated one still divides
Factorise = Callable[[Ints], Compressed]


class Linearised:
    """Working weights and residuals, and the covariance and leverages that follow from them.

    Each is computed when it is first read. `predict` gives the linear predictor, and `factorise` a
    factor of the rows that covers the columns, if one is at hand.
    """

    def __init__(
        self,
        loss: "Loss",
        data: Observations,
        columns: Ints,
        predict: Callable[[], Floats],
        factorise: Factorise | None = None,
    ) -> None:
        self.loss, self.data, self.columns = loss, data, columns
        self._predict, self._factorise = predict, factorise

    @cached_property
    def predictor(self) -> Floats:
        return self._predict()

    @cached_property
    def weights(self) -> Floats:
        """Each row's information, times its weight."""
        information = np.maximum(self.loss.information(self.predictor), _LEAST_INFORMATION)
        return self.data.row_weights * information

    @property
    def information(self) -> float:
        """That of all rows together."""
        return float(self.weights.sum())

    @cached_property
    def scores(self) -> Floats:
        """The slope of the log-likelihood in each row's linear predictor."""
        return self.data.row_weights * self.loss.scores(self.data.y, self.predictor)

    @cached_property
    def residuals(self) -> Floats:
        """Pearson's: the working residuals times the roots of the working weights."""
        return self.scores / np.sqrt(self.weights)

    @cached_property
    def compressed(self) -> Compressed:
        if self._factorise is None:
            return compress(self.data, self.columns)
        return self._factorise(self.columns)

    @cached_property
    def space(self) -> Coordinates:
        owners = np.zeros_like(self.columns)
        return coordinates(self.compressed, self.columns, owners, self.loss.plain)

    @cached_property
    def whitening(self) -> Floats:
        """U, with UU′ the inverse of the information in the coordinates of `space`."""
        return self.space.inverse_factor(self.weights)

    @property
    def design(self) -> Floats:
        """The weighted columns, recombined so that they are orthonormal."""
        return np.sqrt(self.weights)[:, None] * self.space.centred(self.weights) @ self.whitening

    @property
    def to_coefficients(self) -> Floats:
        """The matrix that turns multiples of `design` into the intercept, if any, and slopes."""
        return self.space.to_coefficients @ self.whitening

    @property
    def covariance_factor(self) -> Floats:
        """U, with UU′ the covariance of the intercept and the slopes, at an error variance of 1.

        An aliased column has zeros.
        """
        return self.to_coefficients

    @property
    def variances(self) -> Floats:
        """The diagonal of that covariance."""
        return np.square(self.covariance_factor).sum(axis=1)

    @cached_property
    def row_leverages(self) -> Floats:
        """Of all the cases of each row together."""
        return self.space.leverages(self.weights, self.whitening)

    @property
    def leverages(self) -> Floats:
        """Of one case of each row."""
        return np.minimum(self.row_leverages / self.data.row_frequencies, 1.0)

    @property
    def free_weights(self) -> Floats:
        """What each row can say about a further column."""
        return self.weights

    def freedom(self, rank: int) -> float:
        """The degrees of freedom of its residuals."""
        return self.data.cases - rank


class LinearisedLeastSquares(Linearised):
    """A least-squares fit, whose covariance needs no pass over the rows: the weights are theirs."""

    @cached_property
    def weights(self) -> Floats:
        return self.data.row_weights

    @cached_property
    def whitening(self) -> Floats:
        return np.eye(self.space.design.shape[1])

    @property
    def covariance_factor(self) -> Floats:
        return fit_compressed(self.compressed, self.columns).unit_error_factor(self.data)
