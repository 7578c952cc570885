"""A family with a random intercept, at one value of its variance.

The loss is the least, over the groups' effects, of the deviance plus Σ effect² / variance. That
is convex in the coefficients, and cannot fall when a term is dropped.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from bestsubset.criteria.definitions import Numbers
from bestsubset.fitting.firth import fit_firth
from bestsubset.fitting.linearised import Factorise
from bestsubset.fitting.mixed import LinearisedMixed, Modes, RandomCoordinates
from bestsubset.fitting.newton import FamilyEstimate, fit_family
from bestsubset.linalg.compression import Compressed
from bestsubset.linalg.least_squares import Estimate
from bestsubset.linalg.observations import Floats, Ints, Observations
from bestsubset.linalg.random_intercept import Deviations, whitened
from bestsubset.losses.family import Family
from bestsubset.losses.likelihood import Likelihood
from bestsubset.losses.objective import Loss, Objective


def _as_in_base(name: str) -> Any:
    return property(lambda mixed: getattr(mixed.base, name))


@dataclass(frozen=True)
class MixedLikelihood(Likelihood):
    """What a search minimises. Its linear predictors leave out the groups' effects."""

    base: Family

    name, is_monotone = "mixed", True
    family, outcome = _as_in_base("family"), _as_in_base("outcome")
    estimated, parameters = _as_in_base("estimated"), _as_in_base("parameters")
    events_name = _as_in_base("events_name")

    def expansion(self, data: Observations, predictor: Floats) -> Modes:
        return Modes(self.base, data, predictor)

    def total(self, data: Observations, predictor: Floats) -> float:
        return self.expansion(data, predictor).deviance

    def errors(self, y: Floats, predictor: Numbers = 0.0) -> Floats:
        raise NotImplementedError("With a random intercept, the loss is not a sum over rows.")

    def saturated_log_likelihood(self, data: Observations) -> float:
        assert data.random is not None
        return self.base.saturated_log_likelihood(data) - data.random.correction / 2

    def events(self, data: Observations) -> float:
        return self.base.events(data)

    def has_single_outcomes(self, data: Observations) -> bool:
        return self.base.has_single_outcomes(data)

    def starting_predictor(self, data: Observations) -> Floats:
        return self.base.starting_predictor(data)

    def fit(
        self, compressed: Compressed, columns: Ints, owners: Ints, objective: Objective
    ) -> FamilyEstimate | None:
        return fit_family(self.base, compressed, columns, owners, objective, RandomCoordinates)

    def fit_firth(
        self, compressed: Compressed, columns: Ints, owners: Ints, objective: Objective
    ) -> Estimate:
        return fit_firth(self.base, compressed, columns, owners, objective, RandomCoordinates)

    def linearised(
        self,
        data: Observations,
        columns: Ints,
        predict: Callable[[], Floats],
        factorise: Factorise | None = None,
    ) -> LinearisedMixed:
        return LinearisedMixed(self.base, data, columns, predict, factorise)


def for_search(
    data: Observations, loss: Loss, deviations: Callable[[], Deviations] | None = None
) -> tuple[Observations, Loss]:
    """The rows and the loss of an ordinary problem that allows for any random intercept."""
    if not data.has_group_effects:
        return data, loss
    if isinstance(loss, Family):
        return data, MixedLikelihood(loss)
    return whitened(data, deviations() if deviations else None), loss
