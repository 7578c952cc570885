"""One model, with the figures of its verified refit."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from bestsubset.design.candidate_set import CandidateSet
from bestsubset.design.model_matrix import INTERCEPT
from bestsubset.errors import InputError, Message, how_to_install
from bestsubset.files import FilePath
from bestsubset.linalg.compensated import careful_dot
from bestsubset.linalg.least_squares import least_squares
from bestsubset.linalg.observations import Floats, Ints
from bestsubset.losses.criteria import LIKELIHOOD_CRITERIA
from bestsubset.report.models import describe_fit
from bestsubset.results.predictor import Predictor
from bestsubset.results.records import Displayed, Record, Tests, entries, plain
from bestsubset.search.interface import Status
from bestsubset.search.problem import Support

AFTER_SELECTION = Message(
    "If these terms were selected on the same rows, the tests and intervals are too "
    "optimistic and not valid. `bestsubset.infer|bestsubset infer` selects on some rows "
    "and tests on the others."
)
_EQUATION_ERROR = 1e-5  # in a fitted value, as a share of the response's standard deviation
_ONLY_WHERE_THEY_APPLY = (
    *("least_squares", "maximum_likelihood", "top", "tests", "dispersion", "equation_notes"),
    *(f"q{name}" for name in LIKELIHOOD_CRITERIA),
)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Fit(Displayed):
    """A criterion is None where it is undefined, and `bound` and `gap` where nothing was proved."""

    _refit_field: ClassVar[str] = "least_squares"

    size: int
    terms: list[str]
    coefficients: dict[str, float]  # those that reach `objective`; 0 for an aliased column
    objective: float
    bound: float | None = None
    gap: float | None = None
    status: Status = "heuristic"
    deviance: float  # of the plain refit; in the Gaussian family it is the RSS
    deviance_explained: float | None
    log_likelihood: float
    dispersion: float | None = None  # in the binomial and Poisson families
    rss: float | None = None  # this and the next three, only in the Gaussian family
    r2: float | None = None
    adj_r2: float | None = None
    cp: float | None = None
    aic: float | None
    aicc: float | None
    bic: float | None
    ebic: float | None
    ebicc: float | None
    rank: int  # the intercept counts
    exact: bool  # what is left of the response is rounding
    not_identifiable: list[str]
    separated: list[str] = field(default_factory=list)  # columns with no finite estimate
    broken_rules: list[str]
    notes: list[str] = field(default_factory=list)
    least_squares: dict[str, float] | None = None  # the plain refit, under another objective
    top: list["Fit"] | None = None  # with `nbest`: this model, then its runners-up
    tests: Tests | None = None  # only for a model that the user named
    candidates: CandidateSet
    support: Support
    columns: Ints

    @property
    def n_coefficients(self) -> int:
        return len(self.coefficients)

    @property
    def refit(self) -> dict[str, float] | None:
        """The plain fit of these terms, where `coefficients` come from another objective."""
        return getattr(self, self._refit_field)

    def shrunken(self, coefficients: dict[str, float], objective: float) -> Self:
        """With other coefficients, and its own as the refit."""
        refit: Record = {self._refit_field: self.coefficients}
        return replace(self, coefficients=coefficients, objective=objective, **refit)

    @property
    def _unit(self) -> float:
        """A difference in the linear predictor that is large."""
        y = self.candidates.data.y
        return float(y.std() or np.abs(y).max())

    @cached_property
    def digits(self) -> int:
        """The significant digits that coefficients need, where large terms cancel one another."""
        data = self.candidates.data
        values = np.array(list(self.coefficients.values()))
        reach = np.r_[np.ones(int(data.intercept)), np.abs(data.x[:, self.columns]).max(axis=0)]
        allowed = _EQUATION_ERROR * self._unit
        for digits in range(7, 17):
            rounded = np.array([float(f"{value:.{digits}g}") for value in values])
            if np.abs(rounded - values) @ reach <= allowed:
                return digits
        return 17

    @property
    def equation(self) -> str:
        parts = [
            f"{'-' if value < 0 else '+'} {abs(value):.{self.digits}g}"
            + f" * {name}" * (name != INTERCEPT)
            for name, value in self.coefficients.items()
        ]
        if offset := self.candidates.coding.offset_name:
            parts.append(f"+ {offset}")
        right = " ".join(parts) or "+ 0"
        link, mean = self.candidates.loss.link_name, self.candidates.coding.mean_name
        mean = f"E({mean})" if link == "log" else mean  # log(y) would be a transformed response
        left = self.candidates.response if link == "identity" else f"{link}({mean})"
        return f"{left} = {right[0].strip('+')}{right[2:]}"

    @property
    def equation_notes(self) -> list[str]:
        """What the equation's columns from bs(), ns() and cut() are."""
        return self.candidates.explain_bases(self.terms)

    @cached_property
    def predictor(self) -> Predictor:
        """The model without the data."""
        return Predictor(self.coefficients, self.candidates.coding.restricted(self.terms))

    def predict(self, rows: Any, *, offset: Any = None, scale: str = "response") -> Floats:
        """One mean or probability for each row. See `Predictor.predict`."""
        return self.predictor.predict(rows, offset=offset, scale=scale)

    def save(self, path: FilePath) -> None:
        self.predictor.save(path)

    def _linear_predictor(self) -> Floats:
        data, values = self.candidates.data, np.array(list(self.coefficients.values()))
        slopes, intercept = values[data.intercept :], values[: data.intercept].sum()
        return careful_dot(data.x[:, self.columns], slopes, intercept) + data.row_offsets

    def diagnostics(self) -> dict[str, Floats]:
        """For each row used: fitted value, residual, standardized residual and leverage."""
        data = self.candidates.data
        refit = least_squares(data, self.columns)
        weights = data.row_weights
        x, fitted = data.x[:, self.columns], self._linear_predictor()
        distance = np.square((x - refit.means)[:, refit.kept] @ refit.inverse_factor).sum(axis=1)
        leverage = np.minimum(weights * (distance + data.intercept / weights.sum()), 1.0)
        residuals = data.y - fitted
        rss = max(float(weights @ residuals**2), data.exact_rss)
        variance = rss / max(data.rows - self.rank, 1)
        # A row that is fitted by a coefficient of its own has no residual to standardize.
        spread = np.sqrt(variance * np.where(leverage < 1 - 1e-10, 1 - leverage, np.nan) / weights)
        return {
            "fitted": fitted if self.candidates.offset is None else fitted + self.candidates.offset,
            "residuals": residuals,
            "standardized": residuals / spread,
            "leverage": leverage,
        }

    def to_statsmodels(self) -> Any:
        """The least-squares or maximum-likelihood fit of these terms, as a statsmodels result."""
        try:
            import statsmodels  # noqa: F401
        except ImportError as error:
            message = f"statsmodels is not installed. {how_to_install('statsmodels')}"
            raise InputError(message) from error
        if not self.coefficients:
            raise InputError("statsmodels cannot hold a model with no terms and no intercept.")
        data = self.candidates.data
        x = np.hstack([np.ones((data.rows, int(data.intercept))), data.x[:, self.columns]])
        design = pd.DataFrame(x, columns=list(self.coefficients))
        return self._fitted_by_statsmodels(pd.Series(data.y, name=self.candidates.response), design)

    def _fitted_by_statsmodels(self, response: Any, design: Any) -> Any:
        from statsmodels.regression.linear_model import OLS, WLS

        data = self.candidates.data
        if data.weights is None:
            model = OLS(response, design, hasconst=data.intercept)
        else:
            model = WLS(response, design, data.weights, hasconst=data.intercept)
        # Its own rank and its default pseudo-inverse lose columns whose scales differ widely.
        model.df_model, model.df_resid = self.rank - data.intercept, data.rows - self.rank
        fitted = model.fit(method="pinv" if self.not_identifiable else "qr")
        fitted.cov_kwds["description"] += f"\n{AFTER_SELECTION}"  # printed under its summary
        return fitted

    def to_dict(self) -> Record:
        record = {
            "kind": "fit",
            **entries(self, "candidates", "support", "columns"),
            "n_coefficients": self.n_coefficients,
            "equation": self.equation,
            "equation_notes": self.equation_notes or None,
            "digits": self.digits,
        }
        absent = [name for name in _ONLY_WHERE_THEY_APPLY if record.get(name) is None]
        return plain({name: value for name, value in record.items() if name not in absent})

    document = describe_fit

    def __repr__(self) -> str:
        return f"Fit(terms={self.terms!r}, objective={self.objective:.7g}, status={self.status!r})"
