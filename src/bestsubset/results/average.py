"""Model averaging, as in Burnham and Anderson's multimodel inference and R's MuMIn."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd

from bestsubset.design.candidate_set import CandidateSet
from bestsubset.design.model_matrix import INTERCEPT
from bestsubset.errors import InputError
from bestsubset.files import FilePath
from bestsubset.keywords import check_switch
from bestsubset.linalg.compression import compress
from bestsubset.linalg.observations import Floats, Ints
from bestsubset.report import averaging
from bestsubset.report.canvas import Panels, draw
from bestsubset.results.fit import Fit
from bestsubset.results.predictor import Predictor
from bestsubset.results.records import Record, Reported, entries, versions

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_BY_COLUMN = ("coefficients", "std_errors", "conditional", "conditional_std_errors")
_SHARED_COLUMNS = 256  # up to these, one factorisation of the rows serves all models


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Average(Reported):
    """The weights sum to 1 over `models`, and say nothing of the models that are not listed."""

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

    @cached_property
    def predictor(self) -> Predictor:
        """The averaged coefficients without the data."""
        starts, names = self.candidates.starts, self.candidates.terms
        is_used = [term in self.importance for term in names]
        whole = replace(
            self.models[0],
            terms=[term for term in names if term in self.importance],
            columns=np.flatnonzero(np.repeat(is_used, np.diff(starts))),
            coefficients=self.coefficients,
        )
        about = {
            "method": "model average",
            "criterion": self.criterion,
            "models": len(self.models),
            "complete": self.complete,
            "rows": self.candidates.data.rows,
            "versions": versions(),
        }
        return replace(whole.predictor, about=about)

    def predict(self, rows: Any, *, backtransform: bool = True, **keywords: Any) -> Floats:
        """The models' linear predictors are averaged, and then made a mean or a probability.

        With `backtransform=False`, their means or probabilities are averaged. See
        `Predictor.predict` for `offset` and `scale`.
        """
        if keywords.get("level") is not None:
            raise InputError.of("An average has no intervals. The best model takes `level`.")
        if check_switch("backtransform", backtransform):
            return np.asarray(self.predictor.predict(rows, **keywords))
        each = (fit.predict(rows, **keywords) for fit in self.models)
        return np.asarray(sum(w * values for w, values in zip(self.weights, each, strict=True)))

    def save(self, path: FilePath) -> None:
        """Write the averaged coefficients, for `bestsubset.load` and `bestsubset predict`."""
        self.predictor.save(path)

    def figures(self) -> Record:
        return {name: getattr(self, name) for name in ("importance", *_BY_COLUMN)}

    def to_frame(self) -> pd.DataFrame:
        """One row for each column of any model."""
        table = {name.removesuffix("s"): list(getattr(self, name).values()) for name in _BY_COLUMN}
        return pd.DataFrame({"column": list(self.coefficients), **table})

    def to_dict(self) -> Record:
        about = {"response": self.candidates.response, "family": self.candidates.family}
        own = entries(self, "candidates", "models", "weights")
        return self._record({**about, "count": len(self.models), **own}, None)

    document = averaging.describe_average

    def pictures(self) -> dict[str, Panels]:
        return {"importance": [self.plot]}

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Each term's sum of weights."""
        return draw(averaging.plot_importance, self, ax)


def averaged(models: Sequence[Fit], weights: Floats, rows: int) -> Record:
    """The figures of an `Average`. `rows` is the n of the criteria."""
    candidates, first = models[0].candidates, int(models[0].candidates.data.intercept)
    # One entry for each coefficient of each model. The intercept is column −1.
    columns = np.concatenate([part for fit in models for part in ([-1] * first, fit.columns)])
    used, places = np.unique(columns.astype(np.intp), return_inverse=True)
    values = np.fromiter((value for fit in models for value in fit.coefficients.values()), float)
    variances = np.concatenate(list(_variances(models, used[first:], rows)))
    # An aliased column has no estimate, and is treated as absent, as R's NA is.
    shares = np.repeat(weights, [len(fit.coefficients) for fit in models]) * (variances != 0)

    def total(each: Floats | float) -> Floats:
        return np.bincount(places, shares * each, len(used)).astype(float)

    present, full = total(1.0), total(values)
    with np.errstate(invalid="ignore", divide="ignore"):
        conditional = full / present
        conditional_variance = total(variances + (values - conditional[places]) ** 2) / present
    variance = total(variances + (values - full[places]) ** 2) + (1 - present).clip(0) * full**2
    names = [INTERCEPT] * first + [candidates.column_names[j] for j in used[first:].tolist()]
    figures = (full, np.sqrt(variance), conditional, np.sqrt(conditional_variance))
    importance: dict[str, float] = {}
    for fit, weight in zip(models, weights.tolist(), strict=True):
        for term in fit.terms:
            importance[term] = min(importance.get(term, 0.0) + weight, 1.0)
    return {
        "importance": dict(sorted(importance.items(), key=lambda item: -item[1])),
        **{
            name: dict(zip(names, figure.tolist(), strict=True))
            for name, figure in zip(_BY_COLUMN, figures, strict=True)
        },
    }


def _variances(models: Sequence[Fit], columns: Ints, rows: int) -> Iterator[Floats]:
    data = models[0].candidates.data
    shared = compress(data, columns) if len(columns) <= _SHARED_COLUMNS else None
    for fit in models:
        clustered = fit.clustered_variances
        if clustered is None:
            yield fit.variances(shared or compress(data, fit.columns), rows)
        else:
            yield clustered
