"""An idle term is not selected to make up for another term's filled values."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import bestsubset as bs
from tests.missing.gappy import correlated


def without_extremes(family="gaussian", own_effect=0.0, rows=2000):
    """`a` lacks its extreme values, which `b` predicts and filling underestimates."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(correlated(rng, rows, 4), columns=list("abcd"))
    linear = 1.5 * table.a + own_effect * table.b + table.d
    keywords = {"family": family}
    if family == "cox":
        table["y"], keywords = rng.exponential(np.exp(-linear)), {"event": np.ones(rows)}
    elif family == "binomial":
        table["y"] = rng.random(rows) < expit(linear)
    else:
        table["y"] = linear + rng.normal(size=rows)
    return table.assign(a=table.a.mask(table.a.abs() > 1.1)), keywords


@pytest.mark.parametrize("family", ["gaussian", "binomial", "cox"])
def test_a_stand_in_is_left_out_and_the_proof_says_so(family):
    table, keywords = without_extremes(family)
    assert "b" in bs.select(table, "y", criterion="bic", **keywords).best.terms
    result = bs.select(table, "y", **keywords)
    assert (result.best.terms, result.status) == (["a", "d"], "optimal")
    text = " ".join(str(result).split())
    assert "no permitted model without b" in text and "Left out of every model: 'b'" in text


def test_a_term_with_an_effect_of_its_own_stays():
    result = bs.select(without_extremes(own_effect=0.4)[0], "y")
    assert result.best.terms == ["a", "b", "d"] and not result.candidates.ruled_out


def test_the_users_own_rules_and_start_come_first():
    table = without_extremes()[0]
    assert "b" in bs.select(table, "y", include=["b"]).best.terms
    assert bs.select(table, "y", min_size=4).best.size == 4
    assert bs.select(table, "y", start=["a", "b"]).best.terms == ["a", "d"]
