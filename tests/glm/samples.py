"""Seeded tables with a binomial or Poisson response, and their fits by statsmodels."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.special import expit

KINDS = ("binary", "proportion", "count")
each_kind = pytest.mark.parametrize("kind", KINDS)
TERMS = ["a", "b", "c", "d", "f"]


def sample(kind, rows=150, seed=0):
    """A table in which a, b and f matter, and the keywords that state it."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(rows, 4)), columns=TERMS[:4])
    table["f"] = rng.choice(["p", "q", "r"], rows)
    table["t"] = rng.uniform(0.5, 2, rows)
    predictor = 1.2 * table.a - table.b + 1.5 * (table.f == "q") + np.log(table.t) - 0.5
    keywords = {"family": "poisson" if kind == "count" else "binomial", "offset": "log(t)"}
    if kind == "count":
        return table.assign(y=rng.poisson(np.exp(predictor))), keywords
    if kind == "binary":
        return table.assign(y=rng.binomial(1, expit(predictor))), keywords
    trials = rng.integers(1, 9, rows)
    table = table.assign(y=rng.binomial(trials, expit(predictor)) / trials, n=trials)
    return table, keywords | {"weights": "n"}


def design(table, terms):
    parts = [pd.get_dummies(table.f).iloc[:, 1:] if t == "f" else table[t] for t in terms]
    return np.column_stack([np.ones(len(table)), *parts]).astype(float)


def glm(table, keywords, terms, **fitting):
    family = getattr(sm.families, keywords["family"].capitalize())()
    y = table.y.to_numpy()
    if "n" in table:
        y = np.column_stack([y, 1 - y]) * table[["n"]].to_numpy()
    model = sm.GLM(y, design(table, terms), family, np.log(table.t.to_numpy()))
    return model.fit(tol=1e-13, **fitting)


def overdispersed(rows, terms, seed, effect=0.0):
    """Negative binomial counts with a dispersion near 5."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, terms))
    return x, rng.poisson(4 * np.exp(effect * x[:, 0]) * rng.exponential(size=rows))
