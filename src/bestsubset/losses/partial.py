"""Likelihoods that compare rows within risk sets, and so are not sums over the rows."""

from abc import abstractmethod
from collections.abc import Callable
from types import ModuleType

import numpy as np

from bestsubset.criteria.definitions import Numbers
from bestsubset.fitting.linearised import Factorise
from bestsubset.fitting.newton import FamilyEstimate
from bestsubset.fitting.partial import (
    Expansion,
    LinearisedPartial,
    Pairs,
    fit_partial,
    fit_partial_firth,
)
from bestsubset.linalg.compression import Compressed
from bestsubset.linalg.least_squares import Estimate
from bestsubset.linalg.observations import Floats, Ints, Observations
from bestsubset.linalg.risk_sets import RiskSets
from bestsubset.losses.likelihood import Likelihood
from bestsubset.losses.objective import Objective, Predict

_MOST_BATCHES = 20  # each takes a pass over the training rows


def kernels() -> ModuleType:
    """Load the compiled code, which a saved model does not need."""
    from bestsubset.losses import partial_kernels

    return partial_kernels


class PartialLikelihood(Likelihood):
    """A convex deviance that no shift of a stratum's linear predictors changes.

    A subclass states its `expansion`, and the `pairs` that tell whether it has a maximum.
    """

    is_monotone, has_intercept = True, False

    @abstractmethod
    def expansion(self, data: Observations, predictor: Floats) -> Expansion:
        """The deviance and its derivatives at this linear predictor."""

    @abstractmethod
    def pairs(self, data: Observations) -> Pairs:
        """The comparisons from which all others follow."""

    @abstractmethod
    def widest_gap(self, data: Observations, change: Floats) -> float:
        """The most that this change of the predictor moves the log odds of two rival outcomes."""

    @staticmethod
    def risk_sets(data: Observations) -> RiskSets:
        assert data.risk_sets is not None
        return data.risk_sets

    def total(self, data: Observations, predictor: Floats) -> float:
        return self.expansion(data, predictor).deviance

    def errors(self, y: Floats, predictor: Numbers = 0.0) -> Floats:
        raise NotImplementedError(f"The {self.name} loss is not a sum over rows.")

    def scores(self, y: Floats, predictor: Floats) -> Floats:
        raise NotImplementedError(f"The {self.name} loss is not a sum over rows.")

    def information(self, predictor: Floats) -> Floats:
        raise NotImplementedError(f"The {self.name} loss is not a sum over rows.")

    def mean(self, predictor: Floats) -> Floats:
        """The hazard or the odds, relative to those of a row of zeros."""
        with np.errstate(over="ignore"):
            return np.exp(predictor)

    def sample_size(self, data: Observations) -> int:
        """The number of events, as in R's coxph and clogit (Volinsky and Raftery 2000)."""
        counts = data.row_weights if data.weight_kind == "counts" else data.row_frequencies
        return max(round(float(counts @ data.y)), 1)

    def has_single_outcomes(self, data: Observations) -> bool:
        return True

    def starting_predictor(self, data: Observations) -> Floats:
        return data.row_offsets

    def fit(
        self, compressed: Compressed, columns: Ints, owners: Ints, objective: Objective
    ) -> FamilyEstimate | None:
        return fit_partial(self, compressed, columns, owners, objective)

    def fit_firth(
        self, compressed: Compressed, columns: Ints, owners: Ints, objective: Objective
    ) -> Estimate:
        return fit_partial_firth(self, compressed, columns, owners, objective)

    def linearised(
        self,
        data: Observations,
        columns: Ints,
        predict: Callable[[], Floats],
        factorise: Factorise | None = None,
    ) -> LinearisedPartial:
        return LinearisedPartial(self, data, columns, predict, factorise)

    def batch_losses(
        self, data: Observations, predict: Predict, models: int, batches: Ints
    ) -> tuple[Floats, Floats]:
        """What each batch adds to the deviance of the training rows.

        That is the cross-validated partial likelihood of Verweij and van Houwelingen (1993), which
        holds for batches of any size. Where whole strata are held out, it is their own deviance.
        """
        risk_sets = self.risk_sets(data)
        held = predict(risk_sets.raw, slice(None))
        if (training := risk_sets.training) is None:
            return self._totals(risk_sets, held)[None], np.array([data.row_weights.sum()])
        trained, batches = predict(training.raw, slice(None)), batches % _MOST_BATCHES
        members = [np.flatnonzero(batches == batch) for batch in np.unique(batches)]
        together = [
            self._totals(risk_sets.with_training(rows), np.vstack([trained, held[rows]]))
            for rows in members
        ]
        weights = np.array([data.row_weights[rows].sum() for rows in members])
        return np.array(together) - self._totals(training, trained), weights

    def _totals(self, risk_sets: RiskSets, predictors: Floats) -> Floats:
        data = risk_sets.uncentred()
        return np.array([self.total(data, predictor) for predictor in predictors.T])

    def concordant_pairs(self, data: Observations, predictor: Floats) -> tuple[float, float]:
        """The numerator and the denominator of Harrell's concordance, within strata.

        A pair is an event and a row that outlasts it. A tie in the predictor counts half.
        """
        risk_sets = self.risk_sets(data)
        rows, weights, starts, events, opens = risk_sets.blocks
        values = np.unique(predictor[rows], return_inverse=True)[1]
        ranks = np.unique(risk_sets.strata[rows] * len(rows) + values, return_inverse=True)[1] + 1
        return kernels().count_pairs(ranks, weights, starts, events, opens)
