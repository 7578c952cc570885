"""A far outlier in a likelihood: the fit is right, or the column is refused."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.special import expit

import bestsubset as bs

CALLS = {
    "binomial": {"response": "y"},
    "poisson": {"response": "y", "family": "poisson"},
    "negbin": {"response": "y", "family": "negbin"},
    "cox": {"response": "time", "event": "y"},
    "matched": {"response": "y", "strata": np.arange(120) // 6},
    "random": {"response": "y", "random": np.arange(120) // 6},
}


def table_for(call, rows=120, slope=-2.0):
    rng = np.random.default_rng(1)
    table = pd.DataFrame(rng.normal(size=(rows, 3)), columns=list("abc"))
    table["y"] = 1 * (rng.random(rows) < expit(slope * table.b + 0.5 * table.c))
    if call == "cox":
        table["time"] = rng.exponential(size=rows)
    return table


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("unit", [1e-20, 1e-6, 1, 1e20])
@pytest.mark.parametrize("kind", ["one", "beside a dummy", "in most rows without the event"])
def test_an_outlier_that_would_hide_its_columns_effect_is_refused_in_any_units(call, unit, kind):
    table = table_for(call)
    if kind == "beside a dummy":
        table["b"] = 1.0 * (table.b > 1)
    far = table.index[table.y == 0][: 50 if kind.startswith("in most") else 1]
    table.loc[far, "b"] = 1e12
    with pytest.raises(bs.InputError, match=rf"Column 'b' is .* in row {far[0] + 1}, over 1e\+09"):
        bs.CandidateSet(table.assign(b=unit * table.b), keep_codes=True, **CALLS[call])


@pytest.mark.parametrize("call", CALLS)
def test_large_or_tiny_values_that_hide_nothing_are_accepted(call):
    table, rng = table_for(call), np.random.default_rng(2)
    is_on = rng.random(120) < 0.3
    table["stamp"], table["dose"] = 1e18 + 1e14 * table.a, 1e15 * is_on
    table["p"] = 10 ** -rng.uniform(0, 40, 120)
    table["balance"] = is_on * table.c + 1e-16 * rng.integers(-1, 2, 120)
    assert len(bs.CandidateSet(table, **CALLS[call]).terms) == 7


@pytest.mark.parametrize("cases", [1, 10**5])
def test_a_weak_effect_among_many_cases_is_found_beside_an_outlier(cases):
    """Newton's method would stop while the outlier's row still has nearly all the curvature."""
    doses = np.repeat([0.0, 1.0], 2)
    others = pd.DataFrame({"b": doses, "y": [0, 1] * 2, "n": cases * 5000 + np.r_[0, 0, 1, -1]})
    others["n"] += np.r_[0, 0, 1, -1] * round(200 * cases**0.5)
    expected = sm.GLM(
        others.y, sm.add_constant(doses), sm.families.Binomial(), freq_weights=others.n
    )
    table = pd.concat([others, pd.DataFrame({"b": [9e8], "y": [0], "n": [1]})])
    fit = bs.verify(table, "y", ["b"], frequencies="n", keep_codes=True)
    assert fit.deviance == pytest.approx(expected.fit().deviance, abs=0.005)
    assert fit.coefficients["b"] == pytest.approx(expected.fit().params[1:].item(), rel=1e-3)
