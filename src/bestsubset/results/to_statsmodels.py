"""Lets a statsmodels fit take raw rows, and know its terms, as if it came from a formula."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.base.data import PandasData
from statsmodels.genmod.generalized_linear_model import GLM
from statsmodels.regression.linear_model import OLS

from bestsubset.design.coding.coding import Coding
from bestsubset.design.dependence import Dependence
from bestsubset.errors import InputError, listed
from bestsubset.linalg.observations import Observations


class _DataWithTerms(PandasData):
    """Data that describes its terms by properties: attributes would break unpickling."""

    # statsmodels 0.15 renamed the first to the second.
    design_info = model_spec = property(attrgetter("term_columns"))


def make_errors_robust(fitted: Any, data: Observations, dependence: Dependence, rank: int) -> None:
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


def teach_terms(fitted: Any, coding: Coding, aliased: list[str]) -> Any:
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
