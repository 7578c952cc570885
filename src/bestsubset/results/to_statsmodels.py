"""A model as a statsmodels fit that takes raw rows and knows its terms, as if from a formula."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.base.data import PandasData
from statsmodels.genmod import families
from statsmodels.genmod.generalized_linear_model import GLM
from statsmodels.regression.linear_model import OLS, WLS

from bestsubset.design.coding.coding import Coding
from bestsubset.design.dependence import Dependence
from bestsubset.errors import InputError, listed
from bestsubset.linalg.observations import Observations
from bestsubset.losses.family import Family
from bestsubset.results.fit import AFTER_SELECTION, Fit


def to_statsmodels(fit: Fit) -> Any:
    """The least-squares or maximum-likelihood fit of this model's terms."""
    candidates, data = fit.candidates, fit.candidates.data
    if data.random:
        raise InputError("A random intercept is not handed to statsmodels. verify gives the tests.")
    if not fit.coefficients:
        raise InputError("statsmodels cannot hold a model with no terms and no intercept.")
    if not data.structure.is_dense:
        columns = candidates.coded_columns(fit.columns)
        return to_statsmodels(replace(fit, candidates=candidates.with_dummies(), columns=columns))
    x = np.hstack([np.ones((data.rows, int(data.intercept))), data.x[:, fit.columns]])
    design = pd.DataFrame(x, columns=list(fit.coefficients))
    response = pd.Series(data.y, name=candidates.response)
    if isinstance(candidates.loss, Family):
        fitted = _fit_family(fit, candidates.loss, response, design)
    else:
        fitted = _fit_least_squares(fit, response, design)
    is_robust = fit.tests is not None and fit.tests["std_errors"] != "classical"
    if is_robust or candidates.dependence.needs_robust_errors:
        _make_errors_robust(fitted, data, candidates.dependence, fit.rank)
    fitted.cov_kwds["description"] += f"\n{AFTER_SELECTION}"  # under a Gaussian summary
    return _teach_terms(fitted, fit.predictor.coding, fit.not_identifiable)


def _fit_least_squares(fit: Fit, response: Any, design: Any) -> Any:
    data = fit.candidates.data
    if data.weights is None:
        model = OLS(response, design, hasconst=data.intercept)
    else:
        model = WLS(response, design, data.weights, hasconst=data.intercept)
    model.nobs = float(data.cases)
    # Its own rank and its default pseudo-inverse lose columns whose scales differ widely.
    model.df_model, model.df_resid = fit.rank - data.intercept, data.cases - fit.rank
    return model.fit(method="pinv" if fit.not_identifiable else "qr")


def _fit_family(fit: Fit, family: Family, response: Any, design: Any) -> Any:
    if fit.separated:
        raise InputError(
            f"statsmodels would show meaningless estimates: {listed(fit.separated)} have no "
            "finite ones. verify gives Firth's, with their tests."
        )
    if family.statsmodels_family is None:
        raise InputError(f"The family {family.name} names no counterpart in statsmodels.")
    data = fit.candidates.data
    weights = None if data.weights is None else data.case_weights
    if weights is not None and family.outcome == "classes":  # only so does it count the trials
        response, weights = np.column_stack([data.y, 1 - data.y]) * weights[:, None], None
    name, keywords = family.statsmodels_family
    theirs = getattr(families, name)(**keywords)
    model = GLM(
        response, design, theirs, data.offset, freq_weights=data.frequencies, var_weights=weights
    )
    model.df_model, model.df_resid = fit.rank - data.intercept, data.cases - fit.rank
    start = np.array(list((fit.refit or fit.coefficients).values()))
    method = "pinv" if fit.not_identifiable else "qr"
    scale = None if fit.dispersion == 1 else fit.dispersion
    fitted = model.fit(start_params=start, scale=scale, wls_method=method)
    fitted.summary = partial(_with_warning, fitted.summary)
    return fitted


def _with_warning(summarise: Any, *arguments: Any, **keywords: Any) -> Any:
    summary = summarise(*arguments, **keywords)
    summary.add_extra_txt([AFTER_SELECTION])
    return summary


class _DataWithTerms(PandasData):
    """Data that describes its terms by properties: attributes would break unpickling."""

    # statsmodels 0.15 renamed the first to the second.
    design_info = model_spec = property(attrgetter("term_columns"))


def _make_errors_robust(fitted: Any, data: Observations, dependence: Dependence, rank: int) -> None:
    """Give a fit the robust covariance of `verify`, which statsmodels' own understates.

    What only one cluster can estimate, such as its fixed effect, keeps the classical variance.
    """
    results, model = fitted._results, fitted.model
    if isinstance(model, GLM):
        weights = model.iweights * model.n_trials * model.family.weights(results.mu)
        design = np.sqrt(weights)[:, None] * model.exog
        residuals = (
            np.sqrt(weights) * (model.endog - results.mu) * model.family.link.deriv(results.mu)
        )
    else:
        design, residuals = model.wexog, results.wresid
    lengths = np.linalg.norm(design, axis=0)
    lengths[lengths == 0] = 1.0
    basis, sizes, axes = np.linalg.svd(design / lengths, full_matrices=False)
    moves, lone, units, freedom = dependence.robust_covariance(
        data, basis[:, :rank], residuals, rank
    )
    roots = np.vstack([moves, lone * np.sqrt(results.scale)])
    roots = roots @ (axes[:rank] / sizes[:rank, None] / lengths)
    results.cov_params_default = roots.T @ roots
    results.cov_type, results.use_t = "HC0" if dependence.clusters is None else "cluster", True
    results.df_resid_inference = freedom
    description = f"Standard errors are clustered (CR3), in {units} clusters."
    if dependence.is_survey:
        description = "Standard errors allow for the survey weights, as in R's svyglm."
    results.cov_kwds["description"] = description
    for name in ("bse", "tvalues", "pvalues"):
        results._cache.pop(name, None)


def _teach_terms(fitted: Any, coding: Coding, aliased: list[str]) -> Any:
    """The same fit, on which `predict`, `get_prediction` and `anova_lm` work."""
    model = fitted.model
    for name in ("predict", "get_prediction"):
        setattr(fitted, name, partial(_on_raw_rows, getattr(fitted, name), model, coding))
    model.data.__class__ = _DataWithTerms
    model.data.term_columns = _TermColumns(coding, model.exog_names, aliased)
    if not isinstance(model, GLM):  # else sequential sums of squares would ignore the weights
        fitted.effects = np.linalg.qr(model.wexog)[0].T @ model.wendog
    return fitted


def _on_raw_rows(
    method: Any, model: Any, coding: Coding, exog: Any = None, *others: Any, **keywords: Any
) -> Any:
    """Call `method` with the rows coded. Arrays and coded tables are passed on as they are."""
    is_table = isinstance(exog, Mapping) or hasattr(exog, "columns")
    is_row = isinstance(exog, pd.Series) and exog.index.isin(coding.sources).any()
    names = list(getattr(exog, "columns", exog.keys() if is_row else ()))
    is_coded = names == model.exog_names and set(names) != set(coding.sources)
    if is_coded or not (is_table or is_row) or not keywords.get("transform", True):
        return method(exog, *others, **keywords)
    x = coding.matrix(exog)
    offset = coding.combine(exog, np.zeros(x.shape[1]), keywords.pop("offset", None))
    ones = np.ones((len(x), len(model.exog_names) - x.shape[1]))
    index = exog.index if isinstance(exog, pd.DataFrame) else None
    design = pd.DataFrame(np.hstack([ones, x]), index, model.exog_names)
    if isinstance(model, GLM):
        return method(design, *others, offset=offset, **keywords)
    predicted = method(design, *others, **keywords)  # of the response less its offset
    if isinstance(predicted, pd.Series | np.ndarray):
        return predicted + offset
    predicted.predicted = predicted.predicted + offset
    return predicted


@dataclass(frozen=True)
class _NamedTerm:
    label: str
    factors: tuple[Any, ...]

    def __str__(self) -> str:
        return self.label

    name = __str__


class _TermColumns:
    """The part of a formula's description that statsmodels' tests of terms read."""

    def __init__(self, coding: Coding, column_names: list[str], aliased: list[str]) -> None:
        self._coding, self.column_names, self._aliased = coding, column_names, aliased
        self._first = len(column_names) - len(coding.column_names)
        self.design_info = self.model_spec = self  # it is also asked for its own description

    @property
    def terms(self) -> list[Any]:
        if self._aliased:
            raise InputError(
                f"statsmodels would miscount the degrees of freedom: {listed(self._aliased)} are "
                "aliased. verify tests such terms."
            )
        # It knows the intercept only as the term of whichever formula library it uses.
        data = OLS.from_formula("y ~ 1", pd.DataFrame({"y": [0.0, 1.0]})).data
        intercept = next(iter((getattr(data, "model_spec", None) or data.design_info).terms))
        recipes = {term: self._coding.recipe(term) for term in self._coding.terms}
        own = [_NamedTerm(term, (*r.numbers, *r.factors)) for term, r in recipes.items()]
        return [intercept, *own] if self._first else own

    @property
    def term_names(self) -> list[str]:
        return [*self.column_names[: self._first], *self._coding.terms]

    def get_slice(self, term: Any) -> slice:
        if not isinstance(term, str | _NamedTerm) or str(term) not in self._coding.index:
            return slice(0, self._first)
        span = self._coding.span(str(term))
        return slice(span.start + self._first, span.stop + self._first)

    slice = get_slice
