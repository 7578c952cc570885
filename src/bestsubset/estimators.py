"""Best subset selection as scikit-learn's regressor, classifier and feature selector."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from scipy.special import expit, log_expit
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_selection import SelectorMixin
from sklearn.utils import Tags, check_array, check_consistent_length, column_or_1d
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from bestsubset.design.frame.table import Frame
from bestsubset.errors import InputError
from bestsubset.linalg.observations import Flags, Floats, are_whole
from bestsubset.results import INTERCEPT
from bestsubset.search.interface import DEFAULT_TIME_LIMIT
from bestsubset.selection.limits import Bounds
from bestsubset.selection.select import select


@dataclass(kw_only=True, eq=False, repr=False)
class _BestSubset(SelectorMixin, BaseEstimator):
    """The parameters are keywords of `bestsubset.select`, and one more: `weights_as_counts`.

    While it is true, a `sample_weight` of whole numbers counts repeated rows, as scikit-learn
    expects: it is given to `select` as `frequencies`. The scale of any other changes no selection.
    The regressor takes it as precision weights, and the classifier as `survey_weights`.

    Attributes:
        result_: The `Result`, with the path and what was proved. It holds the training data.
        terms_: The selected terms.
        coef_: One coefficient for each name in `coef_names_`; 0 where not selected.
        coef_names_: The columns of X or, where X has factors, the coded columns.
        intercept_: 0 without an intercept.
    """

    size: int | None = None
    max_size: int | None = None
    criterion: str | None = None
    cv: Any = None
    one_se: bool = False
    ridge: float | Sequence[float] | Literal["auto"] = 0.0
    bounds: Bounds | None = None
    constraints: Sequence[Any] | None = None
    include: Sequence[str] | None = None
    exclude: Sequence[str] | None = None
    factors: Sequence[str] | None = None
    split_factors: bool = False
    reference: Mapping[str, Any] | None = None
    rules: Sequence[Any] | None = None
    min_size: int = 0
    offset: str | None = None  # a column of X, or an expression of its columns
    groups: str | None = None  # a column of X; `fit` takes a vector
    order_by: str | None = None  # likewise
    random: str | None = None  # a column of X, with the groups of a random intercept
    intercept: bool = True
    missing: str = "fill"  # so that every row is used, and every row can be predicted
    keep_codes: bool = False
    weights_as_counts: bool = True
    solver: str = "auto"
    formulation: str | None = None
    time_limit: float | str | None = "auto"  # as `select` without one
    gap: float = 0.0
    threads: int | None = None
    seed: int = 0
    solver_options: Mapping[str, Any] | None = None

    def _weights(self, sample_weight: Any, y: Floats, other_kind: str) -> dict[str, Any]:
        """The keyword of `select` for these weights: frequencies, or else the `other_kind`."""
        if sample_weight is None:
            return {}
        weights = _vector(sample_weight, "sample_weight")
        check_consistent_length(y, weights)
        if not weights.any():
            raise InputError("Every sample_weight is zero.")
        if self.weights_as_counts and are_whole(weights):
            return {"frequencies": weights}
        if other_kind == "weights" and are_whole(weights):  # stating n says that they count nothing
            return {"weights": weights, "sample_size": int(np.count_nonzero(weights))}
        return {other_kind: weights}

    def _select(self, table: Any, y: Floats, **fixed: Any) -> None:
        keywords = self.get_params(deep=False) | fixed
        for own in ("weights_as_counts", "class_weight"):
            keywords.pop(own, None)
        if self.time_limit == "auto":
            keywords["time_limit"] = DEFAULT_TIME_LIMIT
        if self.criterion not in (None, "cv"):  # so that a grid search can vary it alone
            keywords.update(cv=None, one_se=False)
        check_consistent_length(table, y)
        self.result_ = result = select(table, y, **keywords)
        coefficients, coded = result.best.coefficients, list(result.candidates.column_names)
        self.terms_ = result.best.terms
        self.coef_names_ = self._names if set(coded) <= set(self._names) else coded
        self.coef_ = np.array([coefficients.get(name, 0.0) for name in self.coef_names_])
        self.intercept_: Any = coefficients.get(INTERCEPT, 0.0)
        predictor = result.best.predictor
        coding = replace(predictor.coding, shares=result.candidates.cell_shares())
        self._predictor = replace(predictor, coding=coding)
        if result.interrupted:
            raise KeyboardInterrupt  # or a grid search would go on; the model so far is kept
        if result.status not in ("optimal", "gap_limit") and result.advice:
            message = f"The model is not proved optimal. {result.advice}"
            warnings.warn(message, ConvergenceWarning, stacklevel=3)

    def _row_labels(self, **vectors: Any) -> dict[str, Any]:
        given = {name: vector for name, vector in vectors.items() if vector is not None}
        for name, vector in given.items():
            if getattr(self, name) is not None:
                raise InputError(f"{name} is given twice: as a parameter, and to fit.")
            if np.asarray(pd.isna(vector)).any():
                raise InputError(f"{name} has missing values. Fill them in, or drop those rows.")
        return given

    def _predict(self, X: Any, scale: str) -> Floats:
        """Predict on this scale. A level that the training rows lacked gets the average effect."""
        check_is_fitted(self)
        values = self._predictor.predict(self._checked(X, reset=False), scale=scale)
        if (is_lost := np.isnan(values)).any():
            raise InputError(
                "Row {:,} of X has a missing value (NaN) that the model cannot fill. It fills "
                "predictors with `missing='fill'`, but never an offset.",
                is_lost.argmax() + 1,
            )
        return values

    def _get_support_mask(self) -> Flags:
        check_is_fitted(self)
        needed = set(self.result_.best.predictor.coding.sources)
        return np.array([name in needed for name in self._names], dtype=bool)

    def _checked(self, X: Any, reset: bool) -> Any:
        """X under the names that it was fitted with. Tables keep their factors."""
        if not hasattr(X, "columns") and self.factors is None:
            X = validate_data(
                self,
                X,
                reset=reset,
                accept_sparse="csr",
                dtype=np.float64,
                ensure_all_finite="allow-nan",
                ensure_min_samples=1 + reset,
            )
            if reset:
                self._names = [f"x{place}" for place in range(X.shape[1])]
            if reset or not hasattr(self, "feature_names_in_"):
                return X
        else:
            validate_data(self, X, reset=reset, skip_check_array=True)
        frame = Frame(X)
        if reset:
            self._names = frame.names
        return frame.data.set_axis(self._names, axis=1)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags


@dataclass(kw_only=True, eq=False, repr=False)
class BestSubsetRegressor(RegressorMixin, _BestSubset):
    """Linear regression, or with `family="poisson"` Poisson regression, on the best subset of X."""

    family: str = "gaussian"
    loss: str = "squared"
    variance: float | None = None
    dispersion: float | None = None

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None, order_by: Any = None
    ) -> Self:
        """`groups` and `order_by` are vectors, in place of the parameters that name columns."""
        table = self._checked(X, reset=True)
        labels = self._row_labels(groups=groups, order_by=order_by)
        y = _vector(column_or_1d(y, warn=True), "y")
        self._select(table, y, **self._weights(sample_weight, y, "weights"), **labels)
        return self

    def predict(self, X: Any) -> Floats:
        """The mean of each row."""
        return self._predict(X, "response")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = self.family != "gaussian"
        return tags


@dataclass(kw_only=True, eq=False, repr=False)
class BestSubsetClassifier(ClassifierMixin, _BestSubset):
    """Logistic regression for two classes, on the best subset of the columns of X.

    `classes_` has the two labels. As in LogisticRegression, `coef_` has one row and `intercept_`
    one value, for the log odds of the second class.

    `class_weight` is "balanced", or a dict from a class to its weight. It moves the probabilities
    as in LogisticRegression. The criteria allow for it, so that it admits no irrelevant terms.
    """

    class_weight: Mapping[Any, float] | str | None = None

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None, order_by: Any = None
    ) -> Self:
        """`groups` and `order_by` are vectors, in place of the parameters that name columns."""
        table, y = self._checked(X, reset=True), column_or_1d(y, warn=True)
        check_classification_targets(check_array(y, ensure_2d=False, dtype=None, input_name="y"))
        self.classes_, events = np.unique(y, return_inverse=True)
        if len(self.classes_) > 2:
            raise InputError(
                f"Only binary classification is supported. y has {len(self.classes_)} classes: "
                "use scikit-learn's OneVsRestClassifier around this one."
            )
        weights = self._weights(sample_weight, y, "survey_weights")
        stated = next(iter(weights.values()), np.ones(len(y)))
        if len(np.unique(events[stated != 0])) == 1:
            raise InputError("The response has only one class, so there is nothing to explain.")
        if self.class_weight is not None:
            by_class = self._class_weights(np.bincount(events, stated).astype(float))
            weights["survey_weights"] = weights.get("survey_weights", 1.0) * by_class[events]
        labels = self._row_labels(groups=groups, order_by=order_by)
        self._select(table, events.astype(float), family="binomial", strata="", **weights, **labels)
        self.coef_, self.intercept_ = self.coef_[None], np.array([self.intercept_])
        return self

    def _class_weights(self, totals: Floats) -> Floats:
        if self.class_weight == "balanced":
            return totals.sum() / (2 * totals)
        if not isinstance(self.class_weight, Mapping):
            raise InputError(
                f"The class_weight must be 'balanced' or a dict, not {self.class_weight!r}."
            )
        return compute_class_weight(dict(self.class_weight), classes=self.classes_, y=self.classes_)

    def decision_function(self, X: Any) -> Floats:
        """The log odds of `classes_[1]`."""
        return self._predict(X, "link")

    def predict_proba(self, X: Any) -> Floats:
        """One column for each of `classes_`."""
        return expit(self.decision_function(X)[:, None] * [-1, 1])

    def predict_log_proba(self, X: Any) -> Floats:
        return log_expit(self.decision_function(X)[:, None] * [-1, 1])

    def predict(self, X: Any) -> Any:
        """The more probable class."""
        second = self.decision_function(X) > 0
        return self.classes_[second.astype(int)]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags


for _estimator in (BestSubsetRegressor, BestSubsetClassifier):
    _estimator.__doc__ = f"{str(_estimator.__doc__).rstrip()}\n\n    {_BestSubset.__doc__}"


def _vector(values: Any, name: str) -> Floats:
    vector = check_array(values, ensure_2d=False, dtype=np.float64, input_name=name)
    if vector.ndim != 1:
        raise InputError(f"{name} must be a vector, with one value for each row.")
    return vector
