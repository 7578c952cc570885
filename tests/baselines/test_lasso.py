import json

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Lasso, LinearRegression
from sklearn.model_selection import KFold

import bestsubset as bs
from tests.support.tables_for_studies import mixed_table, numeric_table


def standardised(table, weights=None):
    x = table.drop(columns="y").to_numpy()
    centred = x - np.average(x, axis=0, weights=weights)
    spread = np.sqrt(np.average(centred**2, axis=0, weights=weights))
    return x / spread, spread


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("rows", [5, 80])
def test_a_given_penalty_matches_scikit_learn_on_standardised_columns(weighted, rows):
    table = numeric_table(0, rows)
    table["a"] = 1000 * table["a"] + 50
    weights = np.random.default_rng(0).uniform(0.5, 4, rows) if weighted else None
    x, spread = standardised(table, weights)
    expected = Lasso(0.15, tol=1e-12, max_iter=10**5).fit(x, table["y"], weights)
    result = bs.lasso(table, "y", penalty=0.15, weights=weights)
    found = [result.best.coefficients.get(name, 0.0) for name in "abcde"]
    assert found == pytest.approx(expected.coef_ / spread, rel=1e-4)
    assert result.predict(table) == pytest.approx(expected.predict(x), abs=1e-4)
    misses = (table["y"] - expected.predict(x)) ** 2 * (1 if weights is None else weights)
    assert result.best.objective == pytest.approx(misses.sum(), rel=1e-4)
    assert result.best.rss < result.best.objective


def test_the_group_lasso_meets_its_optimality_conditions_and_spares_forced_terms():
    table = mixed_table(1)
    result = bs.lasso(table, "y", penalty=0.2, include=["e"], reference={"group": "r"})
    assert result.method == "group lasso"
    assert {"group", "e"} <= set(result.best.terms) and "other" not in result.best.terms
    residuals = table["y"] - result.predict(table)
    assert residuals.mean() == pytest.approx(0, abs=1e-9)
    for name in table.columns[:-1]:
        block = pd.get_dummies(table[[name]], drop_first=True).to_numpy(float)
        basis = np.linalg.qr(block - block.mean(axis=0))[0]
        pull = np.linalg.norm(basis.T @ residuals) / np.sqrt(block.size)
        if name in result.best.terms:
            assert pull == pytest.approx(0 if name == "e" else 0.2, abs=1e-4)
        else:
            assert pull < 0.2


def test_validation_errors_match_a_loop_over_scikit_learn():
    table, splitter = numeric_table(2), KFold(4)
    curve = bs.lasso(table, "y", cv=splitter).details["validation"]["curve"]
    share, misses = curve[30]["penalty"] / curve[0]["penalty"], []
    for training, held_out in splitter.split(table):
        x, spread = standardised(table.iloc[training])
        y = table["y"].to_numpy()
        largest = np.abs((y[training] - y[training].mean()) @ x).max() / len(x)
        model = Lasso(share * largest, tol=1e-12).fit(x, y[training])
        misses += list(y[held_out] - model.predict(table.to_numpy()[held_out, :-1] / spread))
    assert curve[30]["error"] == pytest.approx(np.mean(np.square(misses)), rel=1e-5)


def test_the_relaxed_lasso_blends_the_lasso_with_least_squares():
    table = numeric_table(3, 40)
    result = bs.lasso(table, "y", relaxed=True, penalty=0.45, cv=4)
    plain = bs.lasso(table, "y", penalty=0.45)
    x = table[plain.best.terms]
    refit = LinearRegression().fit(x, table["y"]).predict(x)
    assert result.relaxation < 1
    blend = result.relaxation * plain.predict(table) + (1 - result.relaxation) * refit
    assert result.predict(table) == pytest.approx(blend)
    json.dumps(result.to_dict(), allow_nan=False)


def test_a_cap_and_one_standard_error_give_smaller_models():
    table = numeric_table(4)
    free = bs.lasso(table, "y", cv=4)
    assert bs.lasso(table, "y", cv=4, max_size=1).best.size == 1 < free.best.size
    assert bs.lasso(table, "y", cv=4, one_se=True).penalty > free.penalty


def test_nothing_to_shrink():
    table = numeric_table(5)
    assert bs.lasso(table, "y", penalty=100).best.terms == []
    forced = bs.lasso(table, "y", include=list("abcde"), cv=3).best
    assert forced.coefficients == pytest.approx(forced.least_squares)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"rules": [bs.at_most(1, ["a", "b"])]}, "cannot honour the rule"),
        ({"loss": "absolute"}, "cannot honour loss"),
        ({"penalty": 0}, "positive"),
        ({"penalty": 1, "cv": 5}, "not both"),
        ({"penalty": 0.001, "max_size": 1}, "more terms than max_size"),
    ],
)
def test_refusals(keywords, message):
    with pytest.raises(bs.InputError, match=message):
        bs.lasso(numeric_table(0), "y", **keywords)
