"""A generalised linear model with its canonical link. The loss is the deviance."""

import math
from abc import abstractmethod
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from bestsubset.linalg.compression import Compressed
from bestsubset.linalg.observations import Floats, Ints, Observations
from bestsubset.losses.criteria import LIKELIHOOD_CRITERIA, Numbers
from bestsubset.losses.objective import Loss, Objective

if TYPE_CHECKING:
    from bestsubset.losses.newton import FamilyEstimate

_EXACT = 1e-13  # of the total of the trials and the responses


class Family(Loss):
    """With b the cumulant and b* its conjugate, a row's deviance is 2 [b(η) − yη + b*(y)].

    The mean is b′(η) and the variance b″(η) (McCullagh and Nelder 1989, chapter 2).
    """

    label, criteria, takes_ridge = "deviance", LIKELIHOOD_CRITERIA, True
    fitting, is_monotone = "maximum-likelihood", True
    highest_mean: ClassVar[float]  # the lowest is 0
    ratio: ClassVar[str]  # what exp(coefficient) is called
    events_name: ClassVar[str]

    @abstractmethod
    def link(self, mean: Floats) -> Floats:
        """The linear predictor that gives this mean."""

    @abstractmethod
    def variance(self, predictor: Floats) -> Floats:
        """Of a response of weight 1, at this linear predictor."""

    @abstractmethod
    def skewness(self, predictor: Floats) -> Floats:
        """b‴ / b″: the rate at which the log of the variance grows with the linear predictor."""

    @abstractmethod
    def conjugate(self, mean: Floats) -> Floats:
        """b*(q), the largest qη − b(η)."""

    @abstractmethod
    def starting_mean(self, data: Observations) -> Floats:
        """Near each response, but with a finite link."""

    @abstractmethod
    def saturated_log_likelihood(self, data: Observations) -> float:
        """A model's log-likelihood is this, less half of its deviance."""

    def residuals(self, y: Floats, predictor: Floats) -> Floats:
        return y - self.mean(predictor)

    def scores(self, y: Floats, predictor: Floats) -> Floats:
        return self.residuals(y, predictor)

    def information(self, predictor: Floats) -> Floats:
        return self.variance(predictor)

    def events(self, data: Observations) -> float:
        """The total count, or that of the rarer class. Few of them make many rows say little."""
        mean = float(data.mean(data.y))
        return min(mean, self.highest_mean - mean) * data.rows * data.mean_weight / data.unit_weight

    def pulls(self, y: Floats) -> Floats:
        """+1 or −1 where a row's deviance goes to 0 as η goes to that infinity; otherwise 0."""
        return (y == self.highest_mean) - (y == 0).astype(float)

    def level_pulls(self, data: Observations) -> Floats:
        """The same for each level of an absorbed factor, where all its rows agree."""
        assert data.absorbed is not None
        codes, levels = data.absorbed.codes, len(data.absorbed.shares)
        counts = np.maximum(np.bincount(codes, minlength=levels), 1)
        return np.trunc(np.bincount(codes, self.pulls(data.y), levels) / counts)

    def dual_bound(self, data: Observations, means: Floats) -> float:
        """Under the deviance of every model whose columns X have X′ weights (y − means) = 0."""
        if means.min() < 0 or means.max() > self.highest_mean:
            return 0.0
        gaps = self.conjugate(data.y) - self.conjugate(means) - (data.y - means) * data.row_offsets
        return 2 * float(data.row_weights @ gaps)

    def fit(
        self, compressed: Compressed, columns: Ints, owners: Ints, objective: Objective
    ) -> "FamilyEstimate | None":
        from bestsubset.losses.newton import fit_family

        return fit_family(self, compressed, columns, owners, objective)

    def deviance(self, rss: Numbers, objective: Numbers, rows: int) -> Numbers:
        return rss

    def log_likelihood(self, deviance: Floats, data: Observations) -> Floats:
        return self.saturated_log_likelihood(data) - deviance / 2

    def highest_loss(self, rss: float, data: Observations) -> float:
        return math.inf

    def exact_loss(self, data: Observations) -> float:
        return _EXACT * float(data.row_weights @ (1 + np.abs(data.y)))
