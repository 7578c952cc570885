"""Losses that are deviances: twice what a model's log-likelihood lacks of the most possible."""

import math
from abc import abstractmethod
from dataclasses import asdict
from typing import ClassVar

import numpy as np

from bestsubset.criteria.definitions import LIKELIHOOD_CRITERIA, Numbers
from bestsubset.linalg.compression import Compressed
from bestsubset.linalg.least_squares import Estimate
from bestsubset.linalg.observations import Floats, Ints, Observations
from bestsubset.losses.objective import Loss, Objective

_EXACT = 1e-13  # of the total of the trials and the responses


class Likelihood(Loss):
    """A deviance that is convex in the linear predictors. It need not be a sum over the rows.

    `total` is its value, and `linearised` its gradient and information. Its parameters are the
    fields of a frozen dataclass.
    """

    label, criteria, takes_ridge = "deviance", LIKELIHOOD_CRITERIA, True
    fitting, fitting_error = "maximum-likelihood", 4e-12
    has_canonical_link: ClassVar[bool] = False
    ratio: ClassVar[str] = "exp(coefficient)"
    events_name: ClassVar[str] = "events"
    for_overdispersion: ClassVar[str | None] = None  # the family that models it

    @abstractmethod
    def saturated_log_likelihood(self, data: Observations) -> float:
        """A model's log-likelihood is this, less half of its deviance."""

    @abstractmethod
    def events(self, data: Observations) -> float:
        """The total count, or that of the rarer class. Few of them make many rows say little."""

    @abstractmethod
    def has_single_outcomes(self, data: Observations) -> bool:
        """Whether each case is one event or none, which cannot be overdispersed."""

    @abstractmethod
    def starting_predictor(self, data: Observations) -> Floats:
        """One from which Newton's method can fit any model."""

    @abstractmethod
    def fit_firth(
        self, compressed: Compressed, columns: Ints, owners: Ints, objective: Objective
    ) -> Estimate:
        """Firth's estimates, which are finite where the maximum-likelihood ones are not."""

    @property
    def parameters(self) -> dict[str, float]:
        return asdict(self)

    def deviance(self, rss: Numbers, objective: Numbers, rows: int) -> Numbers:
        return rss

    def log_likelihood(self, deviance: Floats, data: Observations) -> Floats:
        return self.saturated_log_likelihood(data) - deviance / 2

    def highest_loss(self, rss: float, data: Observations) -> float:
        return math.inf

    def exact_loss(self, data: Observations) -> float:
        return _EXACT * float(data.row_weights @ (1 + np.abs(data.y)))
