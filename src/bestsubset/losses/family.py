"""Generalised linear models, whose loss is the deviance (McCullagh and Nelder 1989, chapter 2)."""

import math
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import ClassVar

import numpy as np

from bestsubset.errors import InputError
from bestsubset.fitting.coordinates import Coordinates
from bestsubset.fitting.firth import fit_firth
from bestsubset.fitting.linearised import Factorise, Linearised
from bestsubset.fitting.mixed import rounded
from bestsubset.fitting.newton import FamilyEstimate, fit_family
from bestsubset.linalg.compression import Compressed
from bestsubset.linalg.least_squares import Estimate
from bestsubset.linalg.observations import Flags, Floats, Ints, Observations
from bestsubset.losses.likelihood import Likelihood
from bestsubset.losses.objective import Objective

_WORST_DEVIANCE = 1e100
_STEP = 1e-4  # for numerical derivatives in the linear predictor
_MOST_INVERSION_STEPS, _INVERTED, _FARTHEST_DUAL = 30, 1e-9, 3.0


class Family(Likelihood):
    """A deviance that is convex in the linear predictor η, with a mean that rises with η.

    A subclass states its link, its variance function, and each row's deviance (`errors`) with its
    curvature. Its parameters are the fields of a frozen dataclass. Fits, criteria, tests, folds
    and proofs all follow from those, provided that it declares `is_monotone`.
    """

    lowest_mean: ClassVar[float] = 0.0
    highest_mean: ClassVar[float] = math.inf
    statsmodels_name: ClassVar[str | None] = None

    @abstractmethod
    def link(self, mean: Floats) -> Floats:
        """The linear predictor that gives this mean."""

    @abstractmethod
    def mean(self, predictor: Floats) -> Floats:
        """The inverse of the link."""

    @abstractmethod
    def mean_slope(self, predictor: Floats) -> Floats:
        """dμ/dη."""

    @abstractmethod
    def variance(self, mean: Floats) -> Floats:
        """V(μ): that of a response of weight 1."""

    @abstractmethod
    def curvatures(self, y: Floats, predictor: Floats) -> Floats:
        """Half the second derivative of each row's deviance in η: the observed information."""

    @abstractmethod
    def starting_mean(self, data: Observations) -> Floats:
        """A mean near each response, but with a finite link."""

    @property
    def statsmodels_family(self) -> tuple[str, dict[str, float]] | None:
        """The name of its counterpart there, and that one's keywords."""
        return None if self.statsmodels_name is None else (self.statsmodels_name, {})

    def fitted(self, space: Coordinates) -> tuple["Family", Floats]:
        """One model's `estimated` parameters, by maximum likelihood, and its linear predictor."""
        raise NotImplementedError(f"The family {self.name} estimates no parameters.")

    def with_spreads(self, spreads: Floats, data: Observations) -> "Family":
        """With its `estimated` parameters given as standard deviations, of either sign."""
        return self

    def rounded(self) -> "Family":
        values = {name: rounded(getattr(self, name)) for name in self.estimated}
        return replace(self, **values) if values else self

    def as_canonical(self, data: Observations) -> tuple["Family", Observations] | None:
        """Another family and rows, in which all coefficients have the same deviance, if any."""
        return None

    def scores(self, y: Floats, predictor: Floats) -> Floats:
        mean = self.mean(predictor)
        return (y - mean) * self._slope_over_variance(predictor, mean)

    def information(self, predictor: Floats) -> Floats:
        slope = self.mean_slope(predictor)
        return slope * self._slope_over_variance(predictor, self.mean(predictor))

    def _slope_over_variance(self, predictor: Floats, mean: Floats) -> Floats:
        return self.mean_slope(predictor) / np.maximum(self.variance(mean), 1e-300)

    def information_growth(self, predictor: Floats) -> Floats:
        """The derivative of ln(information) in η."""
        low, high = (np.maximum(self.information(predictor + h), 1e-300) for h in (-_STEP, _STEP))
        return np.log(high / low) / (2 * _STEP)

    def variance_growth(self, predictor: Floats) -> Floats:
        """The derivative of ln V(μ) in η."""
        means = self.mean(predictor - _STEP), self.mean(predictor + _STEP)
        low, high = (np.maximum(self.variance(mean), 1e-300) for mean in means)
        return np.log(high / low) / (2 * _STEP)

    def events(self, data: Observations) -> float:
        if self.outcome is None:
            return data.cases
        mean = float(data.mean(data.y))
        return min(mean, self.highest_mean - mean) * data.rows * data.mean_weight / data.unit_weight

    def has_single_outcomes(self, data: Observations) -> bool:
        has_trials = data.weight_kind == "counts" and (data.precisions != 1).any()
        return not has_trials and bool(self.limit_signs(data.y).all())

    def starting_predictor(self, data: Observations) -> Floats:
        return self.link(self.starting_mean(data))

    def held_out_errors(self, y: Floats, predictor: Floats) -> Floats:
        """Each row's deviance, capped, since far from the training rows a mean can overflow."""
        return np.fmin(self.errors(y, predictor), _WORST_DEVIANCE)

    def is_possible(self, y: Floats) -> Flags:
        return (self.lowest_mean <= y) & (y <= self.highest_mean)

    def limit_signs(self, y: Floats) -> Floats:
        """+1 or −1 where a row's deviance goes to 0 as η goes to that infinity; otherwise 0."""
        return (y == self.highest_mean) - (y == self.lowest_mean).astype(float)

    def dual_bound(self, data: Observations, scores: Floats, predictor: Floats) -> float:
        """A bound under the deviance of every model whose columns X have X′ weights `scores` = 0.

        By convexity, each row's deviance lies above its tangent at the η where it has that score,
        and the tangents' sum is the same for all such models. That η is sought near `predictor`.
        """
        rows = np.flatnonzero(scores)  # the others' bound is 0
        y, wanted, start = data.y[rows], scores[rows], predictor[rows]
        tangent = start
        for _ in range(_MOST_INVERSION_STEPS):
            steps = (self.scores(y, tangent) - wanted) / (self.curvatures(y, tangent) + 1e-300)
            tangent = np.clip(
                tangent + steps.clip(-1, 1), start - _FARTHEST_DUAL, start + _FARTHEST_DUAL
            )
            if np.abs(steps).max(initial=0.0) < _INVERTED:
                heights = self.errors(y, tangent) + 2 * wanted * (tangent - data.row_offsets[rows])
                return float(data.row_weights[rows] @ heights)
        return 0.0

    def check_definition(self) -> None:
        """Refuse a family whose derivatives contradict its deviance, since proofs rest on them."""
        if not self.is_monotone:
            raise InputError(
                f"The family {self.name} does not declare is_monotone, which says that its "
                "deviance is convex in the linear predictor. Otherwise no fit is known to be best."
            )
        span = min(self.highest_mean - self.lowest_mean, 20.0)
        means = max(self.lowest_mean, -10.0) + span * np.linspace(0.02, 0.98, 9)
        y, predictor = (grid.ravel() for grid in np.meshgrid(means, self.link(means)))
        below, above = predictor - _STEP, predictor + _STEP
        expected = {
            "mean_slope": (self.mean_slope(predictor), self.mean(above) - self.mean(below)),
            "errors": (
                -2 * self.scores(y, predictor),
                self.errors(y, above) - self.errors(y, below),
            ),
            "curvatures": (
                self.curvatures(y, predictor),
                self.scores(y, below) - self.scores(y, above),
            ),
        }
        for name, (stated, change) in expected.items():
            if not np.allclose(stated, change / (2 * _STEP), rtol=1e-4, atol=1e-6):
                raise InputError(
                    f"The {name} of the family {self.name} contradict its other parts."
                )
        if (self.curvatures(y, predictor) < 0).any():
            raise InputError(f"The deviance of the family {self.name} is not convex.")

    def fit(
        self, compressed: Compressed, columns: Ints, owners: Ints, objective: Objective
    ) -> FamilyEstimate | None:
        return fit_family(self, compressed, columns, owners, objective)

    def fit_firth(
        self, compressed: Compressed, columns: Ints, owners: Ints, objective: Objective
    ) -> Estimate:
        return fit_firth(self, compressed, columns, owners, objective)

    def linearised(
        self,
        data: Observations,
        columns: Ints,
        predict: Callable[[], Floats],
        factorise: Factorise | None = None,
    ) -> Linearised:
        return Linearised(self, data, columns, predict, factorise)


class CanonicalFamily(Family):
    """With b the cumulant and b* its conjugate, a row's deviance is 2 [b(η) − yη + b*(y)].

    The mean is b′(η). Its slope, the variance and both kinds of information are all b″(η).
    """

    has_canonical_link = True

    @abstractmethod
    def conjugate(self, mean: Floats) -> Floats:
        """b*(q), the largest qη − b(η)."""

    def scores(self, y: Floats, predictor: Floats) -> Floats:
        return y - self.mean(predictor)

    def information(self, predictor: Floats) -> Floats:
        return self.mean_slope(predictor)

    def curvatures(self, y: Floats, predictor: Floats) -> Floats:
        return self.mean_slope(predictor)

    def variance_growth(self, predictor: Floats) -> Floats:
        return self.information_growth(predictor)

    def dual_bound(self, data: Observations, scores: Floats, predictor: Floats) -> float:
        means = data.y - scores
        if not self.is_possible(means).all():
            return 0.0
        gaps = self.conjugate(data.y) - self.conjugate(means) - (data.y - means) * data.row_offsets
        return 2 * float(data.row_weights @ gaps)
