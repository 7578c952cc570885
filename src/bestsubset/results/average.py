"""Model averaging, as in Burnham and Anderson's multimodel inference and R's MuMIn."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from bestsubset.design.candidate_set import CandidateSet
from bestsubset.design.spreads import with_ratios
from bestsubset.errors import InputError
from bestsubset.files import FilePath
from bestsubset.fitting.table import FitTable
from bestsubset.keywords import check_share, check_switch
from bestsubset.linalg.observations import Floats
from bestsubset.report import averaging
from bestsubset.report.canvas import Panels, draw, lay_out
from bestsubset.results.baseline import LevelEffects
from bestsubset.results.effects import EFFECTS_IN_A_REPORT, effect_panels
from bestsubset.results.fit import Fit, Procedure
from bestsubset.results.model_list import (
    ModelList,
    classical_variances,
    error_factors,
    numbered,
    table_of,
    values_of,
)
from bestsubset.results.predictor import Predictor
from bestsubset.results.records import Record, Reported, entries, versions
from bestsubset.results.uncertainty import Classical, Limits

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_BY_COLUMN = ("coefficients", "std_errors", "conditional", "conditional_std_errors")
_CELLS, _FACTORS_AT_ONCE = 1 << 20, 200
_INTERVAL = (
    "confidence interval for the mean, and not for a new row, from its unconditional standard "
    "error over the listed models. It ignores the choice of the list, and can be far too narrow"
)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Average(Reported):
    """An average of models, with each term's `importance` and the averaged `coefficients`.

    The weights sum to 1 over `models`, and say nothing of the models that are not listed.
    """

    kind: ClassVar[str] = "average"

    candidates: CandidateSet
    models: Sequence[Fit]
    weights: Floats
    criterion: str
    complete: bool  # whether the list is proved to lack no model that was asked for
    interrupted: bool
    importance: dict[str, float]  # by term, the highest first: the weight of the models with it
    coefficients: dict[str, float]  # a column counts as 0 in a model that lacks it
    std_errors: dict[str, float]  # unconditional: they include the spread between models
    conditional: dict[str, float]  # over the models that have the column
    conditional_std_errors: dict[str, float]
    _table: FitTable
    _procedure: Procedure | None  # how it was made, for intervals

    def as_one_model(self) -> Fit:
        """The averaged coefficients as a `Fit`, to predict with. Other figures are the best's."""
        starts, names = self.candidates.starts, self.candidates.terms
        is_used = [term in self.importance for term in names]
        return replace(
            self.models[0],
            terms=[term for term in names if term in self.importance],
            columns=np.flatnonzero(np.repeat(is_used, np.diff(starts))),
            coefficients=self.coefficients,
            _procedure=self._procedure,
        )

    @cached_property
    def _model(self) -> Fit:
        return self.as_one_model()

    @cached_property
    def predictor(self) -> Predictor:
        """The averaged coefficients without the data."""
        about = {
            "method": "model average",
            "criterion": self.criterion,
            "models": len(self.models),
            "complete": self.complete,
            "rows": self.candidates.data.rows,
            "versions": versions(),
        }
        return replace(self._model.predictor, about=about)

    def predict(
        self,
        rows: Any,
        *,
        backtransform: bool = True,
        level: float | None = None,
        unconditional: bool = False,
        **keywords: Any,
    ) -> Any:
        """The models' linear predictors are averaged, and then made a mean or a probability.

        With `backtransform=False`, their means or probabilities are averaged. With `level`, a
        DataFrame also has intervals like a selected model's, for which listing and averaging are
        repeated in ten folds. With `unconditional` too, it has MuMIn's limits for the mean instead.
        See `Predictor.predict` for `offset`, `weights` and `scale`.
        """
        if not check_switch("backtransform", backtransform) and level is not None:
            raise InputError.of("`level` cannot go with `backtransform=False`.")
        if not check_switch("unconditional", unconditional) and backtransform:
            return self._model.predict(rows, level=level, **keywords)
        if keywords.get("times") is not None or isinstance(self.predictor.baseline, LevelEffects):
            raise InputError.of(
                "These predictions come from the averaged coefficients and their baseline, so they "
                "take no `unconditional` or `backtransform=False`."
            )
        if unconditional and level is None:
            raise InputError.of("`unconditional` changes only the intervals, so give a `level`.")
        if unconditional and keywords.get("weights") is not None:
            raise InputError.of("Unconditional intervals are for the mean, and take no `weights`.")
        values = self.predictor.predict(rows, **keywords)
        scale = keywords.get("scale", "response")
        linear = self.predictor.predict(rows, offset=keywords.get("offset"), scale="link")
        data = self.candidates.data
        if level is None and (data.random or not data.structure.is_dense):
            each = (fit.predict(rows, **keywords) for fit in self.models)
            return sum(weight * own for weight, own in zip(self.weights, each, strict=True))
        if level is None:
            blocks = self.predictor.coding.matrices(rows)
            means = [self._mean_of_predictions(linear[part], x, scale) for part, x in blocks]
            return np.concatenate(means)
        level = check_share("level", level)
        if self.candidates.dependence.needs_robust_errors or data.random:
            raise InputError.of(
                "With `groups`, `random`, `order_by` or `survey_weights`, an average has no "
                "`unconditional` intervals. Give `level` alone."
            )
        limits = self._limits(rows, linear, keywords.get("offset"), level)
        low, high = (self.predictor.on_scale(limit, scale) for limit in limits)
        index = rows.index if isinstance(rows, pd.DataFrame) else None
        table = pd.DataFrame({"prediction": values, "low": low, "high": high}, index)
        table.attrs["interval"] = f"{100 * level:.10g}% {_INTERVAL}"
        return table

    def _mean_of_predictions(self, linear: Floats, x: Floats, scale: str) -> Floats:
        """`linear` is the averaged linear predictor of the coded rows `x`."""
        data, (used, _) = self.candidates.data, self._table.used

        def with_ones(columns: Floats) -> Floats:
            return np.insert(columns, 0, 1.0, axis=1) if data.intercept else columns

        equations, average = self._table.matrix(), np.array([*self.coefficients.values()])
        logarithm = self.predictor.logarithm if scale == "original" else None
        if logarithm:  # each model has a smearing factor of its own
            own = with_ones(data.x[:, used[used >= 0]])
        x, total = with_ones(x), np.zeros(len(x))
        step = _CELLS // max(len(x), len(used), data.rows if logarithm else 1) + 1
        for first in range(0, len(self.weights), step):
            part = equations[first : first + step].toarray()
            each = linear[:, None] + x @ (part - average).T
            if logarithm:
                residuals = data.y[:, None] - own @ part.T
                values = logarithm.smeared(residuals, data.multiplicities).undone(each, mean=True)
            else:
                values = self.predictor.on_scale(each, scale)
            total += values @ self.weights[first : first + step]
        return total

    def _limits(self, rows: Any, linear: Floats, offset: Any, level: float) -> Limits:
        variance = self.predictor.gap_variances(rows)
        if self.candidates.data.structure.is_dense:
            errors = self._errors.std_errors(self.predictor.coding, rows)
            return self._errors.around(linear, np.hypot(errors, np.sqrt(variance)), level)
        # Model by model, since the levels' covariances are many.
        for weight, fit in zip(self.weights, self.models, strict=True):
            own = fit.classical_errors()
            distance = fit.predict(rows, offset=offset, scale="link") - linear
            variance += weight * (own.std_errors(fit.predictor.coding, rows) ** 2 + distance**2)
        return replace(own, df=self._freedom).around(linear, np.sqrt(variance), level)

    @property
    def _freedom(self) -> int | None:
        is_gaussian = self.candidates.loss.outcome == "numbers"
        return (
            self.candidates.data.cases - max(values_of(self.models, "rank"))
            if is_gaussian
            else None
        )

    @cached_property
    def _errors(self) -> Classical:
        """The unconditional covariance Σ w (V + dd′), for a model's covariance V and its distance d
        from the average. It is kept as a factor, which loses half as many digits.
        """
        data, (used, _) = self.candidates.data, self._table.used
        average, parts = np.array([*self.coefficients.values()]), [np.zeros((1, len(used)))]
        factors = error_factors(self.models, used[used >= 0])
        for place, (fit, factor) in enumerate(factors):
            own = np.zeros((factor.shape[1] + 1, len(used)))
            values = [*fit.coefficients.values()]
            own[:, used.searchsorted(numbered(self.candidates, fit.columns))] = [*factor.T, values]
            own[-1] -= average
            parts.append(own * self.weights[place] ** 0.5)
            if len(parts) > _FACTORS_AT_ONCE or place == len(self.models) - 1:
                parts = [np.asarray(np.linalg.qr(np.vstack(parts), mode="r"))]
        factor = np.vstack(parts).T
        if not data.intercept:
            factor = np.insert(factor, 0, 0.0, axis=0)
        return Classical(np.zeros(len(factor) - 1), factor, 1.0, self._freedom)

    def save(self, path: FilePath) -> None:
        """Write the averaged coefficients, for `bestsubset.load` and `bestsubset predict`."""
        self.predictor.save(path)

    def count_with(self, name: str) -> int:
        """The models in which a list of columns, such as `separated`, is not empty."""
        return sum(map(bool, values_of(self.models, name)))

    def figures(self) -> Record:
        return {name: getattr(self, name) for name in ("importance", *_BY_COLUMN)}

    def to_frame(self) -> pd.DataFrame:
        """One row for each column of any model."""
        table = {name.removesuffix("s"): list(getattr(self, name).values()) for name in _BY_COLUMN}
        return pd.DataFrame({"column": list(self.coefficients), **table})

    def to_dict(self) -> Record:
        about = {"response": self.candidates.response, "family": self.candidates.family}
        own = entries(self, "candidates", "models", "weights", "_table", "_procedure")
        return self._record({**about, "count": len(self.models), **own}, None)

    document = averaging.describe_average

    def pictures(self) -> dict[str, Panels]:
        own: dict[str, Panels] = {
            "importance": [self.plot],
            "coefficients": [self.plot_coefficients],
        }
        return own | effect_panels(self._model, self.importance, EFFECTS_IN_A_REPORT)

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Each term's sum of weights."""
        return draw(averaging.plot_importance, self, ax)

    def intervals(self, level: float = 0.95) -> pd.DataFrame:
        """By column: the averaged `estimate`, with `low` and `high` from its unconditional error.

        Also its `sd` and, in a family, its ratios. The limits ignore the choice of the list.
        """
        quantile = stdtrit(self._freedom or np.inf, (1 + check_share("level", level)) / 2)
        estimate, reach = pd.Series(self.coefficients), quantile * pd.Series(self.std_errors)
        table = pd.DataFrame(
            {"estimate": estimate, "low": estimate - reach, "high": estimate + reach}
        )
        return with_ratios(table, self.candidates, self.importance)

    def plot_coefficients(self, ax: "Axes | None" = None, level: float = 0.95) -> "Axes":
        """Plot `intervals`, per standard deviation of each column."""
        return draw(partial(averaging.plot_coefficients, level=level), self, ax)

    def effect(self, term: str) -> pd.DataFrame:
        """Averaged predictions as a term's variables move, with the others at typical values."""
        return self._model.effect(term)

    def plot_effect(self, term: str, ax: "Axes | None" = None) -> "Axes":
        """Plot `effect` for one term."""
        return self._model.plot_effect(term, ax)

    def effect_panels(self) -> Panels:
        return self._model.effect_panels(self.importance)

    def plot_effects(self) -> "Figure":
        """A panel for each of the 24 most important terms, on a common axis."""
        from matplotlib import pyplot

        return lay_out(self.effect_panels(), pyplot.figure, across=3)


def coded_alike(models: Sequence[Fit], candidates: CandidateSet) -> Sequence[Fit]:
    """The models on one candidate set: with dummies, if they come from both of its branches."""
    if (
        not candidates.is_two_way
        or len({fit.candidates.data.structure.is_dense for fit in models}) == 1
    ):
        return models
    dummies = candidates.with_dummies()
    owners = np.repeat(np.arange(len(dummies.terms)), np.diff(dummies.starts))
    return [
        replace(fit, candidates=dummies, columns=np.flatnonzero(np.isin(owners, fit.support)))
        for fit in models
    ]


def averaged(models: Sequence[Fit], weights: Floats) -> Record:
    """The figures of an `Average`."""
    candidates = models[0].candidates
    if isinstance(models, ModelList):
        table = models.table
    else:
        table = table_of(models, classical_variances(models))
    used, indices = table.used
    values, variances = table.coefficients, table.variances
    # An aliased column has no estimate, and is treated as absent, as R's NA is.
    shares = np.repeat(weights, table.counts) * (variances != 0)

    def total(each: Floats | float) -> Floats:
        return np.bincount(indices, shares * each, len(used)).astype(float)

    present, full = total(1.0), total(values)
    with np.errstate(invalid="ignore", divide="ignore"):
        conditional = full / present
        conditional_variance = total(variances + (values - conditional[indices]) ** 2) / present
    variance = total(variances + (values - full[indices]) ** 2) + (1 - present).clip(0) * full**2
    columns = used[used >= 0]
    names = candidates.coefficient_names(columns)
    # Every model has the levels of the design's structure, which get no standard errors.
    structure = candidates.data.structure
    effects = weights @ table.effects if table.effects.size else None
    whole = structure.coefficients(columns, full, effects)
    is_level = structure.by_coefficient(columns, np.zeros(len(used), bool), True)
    figures = [
        whole,
        structure.by_coefficient(columns, np.sqrt(variance), np.nan),
        np.where(is_level, whole, structure.by_coefficient(columns, conditional, np.nan)),
        structure.by_coefficient(columns, np.sqrt(conditional_variance), np.nan),
    ]
    supports = values_of(models, "support")
    terms = np.fromiter(chain.from_iterable(supports), np.intp)
    sums = np.bincount(terms, np.repeat(weights, list(map(len, supports)))).clip(max=1.0)
    importance = {candidates.terms[term]: float(sums[term]) for term in pd.unique(terms)}
    return {
        "importance": dict(sorted(importance.items(), key=lambda item: -item[1])),
        **{
            name: dict(zip(names, figure.tolist(), strict=True))
            for name, figure in zip(_BY_COLUMN, figures, strict=True)
        },
        "_table": table,
    }
