"""One model, with the figures of its verified refit."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, Self

import numpy as np
import pandas as pd

from bestsubset.criteria.definitions import LIKELIHOOD_CRITERIA
from bestsubset.criteria.scale import Scale
from bestsubset.design.candidate_set import CandidateSet
from bestsubset.design.coding.model_matrix import INTERCEPT
from bestsubset.errors import InputError, Message, how_to_install
from bestsubset.files import FilePath
from bestsubset.fitting.linearised import Linearised
from bestsubset.fitting.mixed import LinearisedMixed, Modes
from bestsubset.keywords import check_share, check_switch
from bestsubset.linalg.compensated import careful_dot
from bestsubset.linalg.compression import Compressed
from bestsubset.linalg.observations import Floats, Ints
from bestsubset.losses.likelihood import Likelihood
from bestsubset.report.canvas import Panels, draw, lay_out
from bestsubset.report.effects import effect as draw_effect
from bestsubset.report.models import describe_fit, equation_notes
from bestsubset.report.plain import visible
from bestsubset.results.effects import effect_of, effect_panels
from bestsubset.results.group_effects import GroupEffects
from bestsubset.results.predictor import Logarithm, Predictor
from bestsubset.results.records import Displayed, Record, Tests, entries, plain
from bestsubset.results.uncertainty import (
    Classical,
    Uncertainty,
    check_has_intervals,
    classical_uncertainty,
    error_variance,
)
from bestsubset.search.interface import Status
from bestsubset.search.problem import Support

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from bestsubset.results.bootstrap import Bootstrap
    from bestsubset.results.result import Result

AFTER_SELECTION = Message(
    "If these terms were selected on the same rows, the tests and intervals are too "
    "optimistic and not valid. `bestsubset.infer|bestsubset infer` selects on some rows "
    "and tests on the others."
)
_EQUATION_ERROR = 1e-5  # in a fitted value, as a share of the response's standard deviation
_MOST_EFFECTS = 24
_NOT_RECORDED = (
    "candidates",
    "support",
    "columns",
    "scale",
    "_procedure",
)
_ONLY_WHERE_THEY_APPLY = (
    "least_squares",
    "maximum_likelihood",
    "top",
    "tests",
    "dispersion",
    "equation_notes",
    "residual_variance",
    "delta",
    "weight",
    "design_effect",
    "prior_sd",
    *(f"q{name}" for name in LIKELIHOOD_CRITERIA),
)


class Procedure(Protocol):
    """How a model was made from the rows."""

    def held_out_errors(self, final: "Fit") -> Uncertainty:
        """Repeat it on parts of the rows, and return its errors on the others."""

    def bootstrap(self, result: "Result", **keywords: Any) -> "Bootstrap":
        """Repeat the selection that gave this result, with the keywords of `Result.bootstrap`."""


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Fit(Displayed):
    """One fitted model: its `terms`, `coefficients`, measures of fit and criteria.

    No permitted model beats `bound`, and `gap` is this model's distance from it. Both are None
    where nothing was proved, and so is a criterion that is undefined. `aic`, `bic` and the other
    criteria are always the ordinary ones. With overdispersion or dependent rows, the choice is
    made by their quasi-likelihood forms, such as `qaic` and `qbic`.
    """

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
    design_effect: float | None = None  # of groups, times or survey weights
    rss: float | None = None  # this and the next three, only in the Gaussian family
    r2: float | None = None
    adj_r2: float | None = None
    cp: float | None = None
    aic: float | None
    aicc: float | None
    bic: float | None
    ebic: float | None
    ebicc: float | None
    qaic: float | None = None
    qaicc: float | None = None
    qbic: float | None = None
    qebic: float | None = None
    qebicc: float | None = None
    rank: int  # the intercept counts
    exact: bool  # what is left of the response is rounding
    not_identifiable: list[str]
    separated: list[str] = field(default_factory=list)  # columns with no finite estimate
    prior_sd: float | None = None  # of the standardised slopes, where few events had them shrunk
    broken_rules: list[str]
    notes: list[str] = field(default_factory=list)
    least_squares: dict[str, float] | None = None  # the plain refit, under another objective
    top: list["Fit"] | None = None  # with `nbest`: this model, then its runners-up
    delta: float | None = None  # with `within`: how much worse than the best, by the criterion
    weight: float | None = None  # exp(−delta / 2), as a share over the listed models
    tests: Tests | None = None  # only for a model that the user named
    candidates: CandidateSet
    support: Support
    columns: Ints
    scale: Scale  # `dispersion` and `design_effect` are its public figures
    _procedure: Procedure | None = None

    @property
    def theta(self) -> float | None:
        """In a negative binomial model, the variance is μ + μ²/θ. It can be infinite."""
        return self.candidates.parameters.get("theta")

    @property
    def group_variance(self) -> float | None:
        """That of a random intercept, on the scale of the linear predictor."""
        random = self.candidates.data.random
        return None if random is None else random.variance * (self.residual_variance or 1.0)

    @property
    def residual_variance(self) -> float | None:
        """In least squares with a random intercept: that of a case of weight 1, in its group."""
        is_mixed = self.candidates.data.random and self.rss is not None
        return self._error_variance if is_mixed else None

    @cached_property
    def group_effects(self) -> dict[str, float] | None:
        """By group, the likeliest value of a random intercept, as lme4's ranef gives it."""
        data, groups = self.candidates.data, self.candidates.dependence.groups
        if data.random is None or groups is None:
            return None
        effects = Modes(self.candidates.loss, data, self._fixed_predictor()).effects
        return dict(zip(groups.labels, effects[: groups.levels].tolist(), strict=True))

    @property
    def n_coefficients(self) -> int:
        return len(self.coefficients)

    @property
    def with_runners_up(self) -> list["Fit"]:
        """`top`, or else this model alone."""
        return self.top or [self]

    @property
    def divisor(self) -> float:
        """What the criteria that choose divide −2 ln(likelihood) by."""
        return self.scale.divisor

    def linear_parts(self) -> tuple[float, Floats, Floats | None]:
        """On the candidates' `data`: the intercept, the slopes, and its structure's effects."""
        values = np.array(list(self.coefficients.values()))
        return self.candidates.data.structure.linear_parts(self.columns, values)

    @property
    def refit(self) -> dict[str, float] | None:
        """The plain fit of these terms, where `coefficients` come from another objective."""
        return getattr(self, self._refit_field)

    def shrunken(self, coefficients: dict[str, float], objective: float) -> Self:
        """With other coefficients, and its own as the refit."""
        refit: Record = {self._refit_field: self.refit or self.coefficients}
        return replace(self, coefficients=coefficients, objective=objective, prior_sd=None, **refit)

    @property
    def _unit(self) -> float:
        """A difference in the linear predictor that is large."""
        y = self.candidates.data.raw.y
        return float(y.std() or np.abs(y).max())

    @cached_property
    def digits(self) -> int:
        """The significant digits that coefficients need, where large terms cancel one another."""
        data = self.candidates.data
        values = np.array(list(self.coefficients.values()))
        reach = np.abs(data.raw.x[:, self.columns]).max(axis=0)
        reach = np.append(np.ones(int(data.intercept)), reach)
        of_a_dummy = 2 / max(data.structure.levels, 1)  # a row has only one of them
        reach = data.structure.by_coefficient(self.columns, reach, of_a_dummy)
        allowed = _EQUATION_ERROR * self._unit
        for digits in range(7, 17):
            rounded = np.array([float(f"{value:.{digits}g}") for value in values])
            if np.abs(rounded - values) @ reach <= allowed:
                return digits
        return 17

    @property
    def equation(self) -> str:
        parts = []
        for name, value in self.coefficients.items():
            signed = f"{'-' if value < 0 else '+'} {abs(value):.{self.digits}g}"
            parts.append(signed if name == INTERCEPT else f"{signed} * {name}")
        if offset := self.candidates.coding.offset_name:
            parts.append(f"+ {offset}")
        if self.candidates.dependence.is_random and (groups := self.candidates.dependence.groups):
            parts.append(f"+ (1 | {groups.name})")
        right = " ".join(parts) or "+ 0"
        link, mean = self.candidates.loss.link_name, self.candidates.coding.mean_name
        if link == "log" and self.candidates.loss.has_intercept:
            mean = f"E({mean})"  # log(y) would be a transformed response
        left = self.candidates.response if link == "identity" else f"{link}({mean})"
        return visible(f"{left} = {right[0].strip('+')}{right[2:]}")

    @property
    def equation_notes(self) -> list[str]:
        """What else is needed to use the equation by hand, or why that cannot be done."""
        notes = self.candidates.explain_bases(self.terms) + equation_notes(self)
        return [visible(note) for note in notes]

    @cached_property
    def predictor(self) -> Predictor:
        """The model without the data."""
        candidates, logarithm = self.candidates, None
        if not isinstance(candidates.loss, Likelihood):
            logarithm = Logarithm.of(
                candidates.outcome.expression,
                lambda: candidates.data.y - self._linear_predictor(),
                candidates.data.multiplicities,
            )
        coding = candidates.coding_of(self.terms)
        return Predictor(
            self.coefficients,
            coding,
            logarithm=logarithm,
            weights_name=candidates.weight_names.get("weights"),
            random=self._random_part(),
        )

    def _random_part(self) -> GroupEffects | None:
        groups, variance = self.candidates.dependence.groups, self.group_variance
        if groups is None or variance is None or self.group_effects is None:
            return None
        return GroupEffects(groups.name if groups.in_table else None, variance, self.group_effects)

    def made_by(self, procedure: Procedure) -> Self:
        """With intervals from this procedure, which is repeated only when one is asked for."""
        return replace(self, _procedure=procedure)

    @property
    def has_classical_intervals(self) -> bool:
        """Whether this is a plain fit of terms that the user named, with rows to spare."""
        named = self.tests is not None and self._procedure is None
        return named and (self.dispersion is not None or self.rank < self.candidates.data.cases)

    @cached_property
    def uncertainty(self) -> Uncertainty:
        """What the intervals rest on. After selection, this repeats it in each of ten folds."""
        if self._procedure is not None:
            check_has_intervals(self.candidates.loss)
            return self._procedure.held_out_errors(self)
        if self.tests is None:
            raise InputError(
                "Only the best model of a selection from a table has intervals. For one of this "
                "size, select with `size={}`.",
                self.size,
            )
        if not self.has_classical_intervals:
            raise InputError("The model has a coefficient for every row, so it has no intervals.")
        return self.classical_errors()

    @property
    def _error_variance(self) -> float:
        return float(error_variance(self.candidates, self.scale, self.deviance, self.rank)[0])

    def linearised(self, compressed: Compressed | None = None) -> Linearised:
        """The model as weighted least squares. `compressed` covers its columns."""
        factorise = None if compressed is None else lambda _: compressed
        data, loss = self.candidates.data, self.candidates.loss
        if data.has_group_effects:
            return LinearisedMixed(loss, data, self.columns, self._fixed_predictor, factorise)
        return loss.linearised(data, self.columns, self._linear_predictor, factorise)

    def classical_errors(self) -> Classical:
        """The errors of its predictions, had the terms been named in advance."""
        scale = map(float, error_variance(self.candidates, self.scale, self.deviance, self.rank))
        return classical_uncertainty(self.candidates, self.terms, self.linearised(), *scale)

    def predict(self, rows: Any, *, level: float | None = None, **keywords: Any) -> Any:
        """One mean or probability for each row; with `level`, intervals too.

        See `Predictor.predict`, also for `offset`, `weights`, `scale` and `times`.
        """
        model = self.predictor
        if level is not None:
            # Faults in the call come before the folds.
            check_share("level", level)
            model.predict(rows, **{key: keywords[key] for key in keywords.keys() - {"weights"}})
            model = replace(model, uncertainty=self.uncertainty)
        return model.predict(rows, level=level, **keywords)

    def to_save(self, intervals: bool) -> Predictor:
        if not check_switch("intervals", intervals):
            return self.predictor
        if self.has_classical_intervals and (self.diagnostics()["leverage"] > 1 - 1e-8).any():
            raise InputError.of(
                "A row has a coefficient of its own, as when it is alone in its level, and the "
                "covariances would reveal its values. Merge such levels, or leave out `intervals`."
            )
        return replace(self.predictor, uncertainty=self.uncertainty)

    def save(self, path: FilePath, *, intervals: bool = False) -> None:
        """Write the model as JSON. With `intervals`, its `predict` takes a `level`."""
        self.to_save(intervals).save(path)

    def effect(self, term: str, level: float = 0.95) -> pd.DataFrame:
        """Predictions as a term's variables move, with the others at typical values."""
        return effect_of(self, term, check_share("level", level)).to_frame()

    def plot_effect(self, term: str, ax: "Axes | None" = None, level: float = 0.95) -> "Axes":
        """Plot `effect`. Only a model that you named has confidence limits."""
        return draw(draw_effect, effect_of(self, term, check_share("level", level)), ax)

    def own_pictures(self) -> dict[str, Panels]:
        """The plots that a report shows only for this kind of model."""
        return {}

    def effect_panels(self, terms: Iterable[str] | None = None) -> Panels:
        """The effect plots of the first of these terms, or of the model's."""
        if not self.terms:
            raise InputError("The model has no terms, so it has no effects to plot.")
        found = effect_panels(self, terms or self.terms, _MOST_EFFECTS)
        # If none can be drawn, the first one says why.
        return [panel for (panel,) in found.values()] or [partial(self.plot_effect, self.terms[0])]

    def plot_effects(self) -> "Figure":
        """A panel for each of the first 24 terms, on a common axis."""
        from matplotlib import pyplot

        return lay_out(self.effect_panels(), pyplot.figure, across=3)

    def _linear_predictor(self) -> Floats:
        data, fixed = self.candidates.data, self._fixed_predictor()
        return (
            Modes(self.candidates.loss, data, fixed).predictor if data.has_group_effects else fixed
        )

    def _fixed_predictor(self) -> Floats:
        """The linear predictor without the effects of a random intercept."""
        data, (intercept, slopes, effects) = self.candidates.data, self.linear_parts()
        values = careful_dot(data.x[:, self.columns], slopes, intercept) + data.row_offsets
        return values + data.structure.row_effects(effects)

    def diagnostics(self) -> dict[str, Floats]:
        """For each row used: fitted value, residual, standardized residual and leverage."""
        data = self.candidates.data
        linearised = self.linearised()
        weights, leverage, fitted = linearised.weights, linearised.leverages, linearised.predictor
        residuals = data.y - fitted
        fitted = fitted + (data.raw.y - data.y)
        rss = max(float(weights @ residuals**2), data.exact_rss)
        variance = self.residual_variance or rss / max(data.cases - self.rank, 1)
        spread = np.sqrt(variance * residual_shares(leverage) / data.case_weights)
        return {
            "fitted": fitted if self.candidates.offset is None else fitted + self.candidates.offset,
            "residuals": residuals,
            "standardized": residuals / spread,
            "leverage": leverage,
        }

    def error_factor(self, compressed: Compressed) -> Floats:
        """U, with UU′ the coefficients' covariance had the terms been named in advance.

        An aliased column has zeros. `compressed` covers the columns.
        """
        return self.linearised(compressed).covariance_factor * self._error_variance**0.5

    def to_statsmodels(self) -> Any:
        """The least-squares or maximum-likelihood fit of these terms, as a statsmodels result."""
        try:
            from bestsubset.results.to_statsmodels import to_statsmodels
        except ImportError as error:
            message = f"statsmodels is not installed. {how_to_install('statsmodels')}"
            raise InputError(message) from error
        return to_statsmodels(self)

    def to_dict(self) -> Record:
        record = {
            "kind": "fit",
            **entries(self, *_NOT_RECORDED),
            **{name: getattr(self, name) for name in self.candidates.parameters},
            "residual_variance": self.residual_variance,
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


def residual_shares(leverages: Floats) -> Floats:
    """The share of each row's variance that its residual has; NaN if it has its own coefficient."""
    return np.where(leverages < 1 - 1e-10, 1 - leverages, np.nan)
