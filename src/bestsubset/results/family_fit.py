"""A model that is fitted by its likelihood, with the figures of its verified refit."""

from dataclasses import dataclass

import numpy as np

from bestsubset.design.coding.model_matrix import INTERCEPT
from bestsubset.design.spreads import standard_deviations
from bestsubset.linalg.observations import Floats
from bestsubset.losses.family import Family
from bestsubset.results.fit import Fit, residual_shares
from bestsubset.results.records import Record, plain


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class FamilyFit(Fit):
    """A model fitted by its likelihood.

    Its coefficients are shrunk if it has a `prior_sd`, or else Firth's if any is `separated`.
    """

    _refit_field = "maximum_likelihood"

    maximum_likelihood: dict[str, float] | None = None  # the plain refit, if `coefficients` differ

    @property
    def ratios(self) -> dict[str, float]:
        """exp(coefficient) for each column: its odds ratio, rate ratio or hazard ratio."""
        with np.errstate(over="ignore"):
            named = self.coefficients.items()
            return {name: float(np.exp(value)) for name, value in named if name != INTERCEPT}

    @property
    def ratios_per_sd(self) -> dict[str, float]:
        """The ratios for one standard deviation of each column that is not an indicator."""
        spreads = standard_deviations(self.candidates, self.terms).items()
        with np.errstate(over="ignore"):
            return {name: float(np.exp(sd * self.coefficients[name])) for name, sd in spreads}

    @property
    def _unit(self) -> float:
        return 1.0

    def diagnostics(self) -> dict[str, Floats]:
        """For each row used: fitted mean, deviance residual, its standardized form and leverage.

        Also the linear predictor, the response, the weight and the frequency.
        """
        data, family, linearised = self.candidates.data, self.candidates.loss, self.linearised()
        assert isinstance(family, Family)
        predictor = linearised.predictor
        sizes = np.sqrt(data.case_weights * family.errors(data.y, predictor))
        residuals = np.copysign(sizes, linearised.scores)
        return self._diagnostics(family.mean(predictor), residuals, linearised.leverages, predictor)

    def _diagnostics(
        self, fitted: Floats, residuals: Floats, leverages: Floats, predictor: Floats
    ) -> dict[str, Floats]:
        data = self.candidates.data
        return {
            "fitted": fitted,
            "residuals": residuals,
            "standardized": residuals / np.sqrt(self._error_variance * residual_shares(leverages)),
            "leverage": leverages,
            "linear_predictor": predictor,
            "observed": data.y.copy(),
            "weights": data.row_weights.copy(),
            "frequencies": data.row_frequencies.copy(),
        }

    def to_dict(self) -> Record:
        return super().to_dict() | plain(
            {"ratios": self.ratios, "ratios_per_sd": self.ratios_per_sd}
        )
