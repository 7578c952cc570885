"""A factor of 60 levels lowers the RSS more than a weak true term does."""

import numpy as np
import pandas as pd
import pytest

import bestsubset as bs

SLOPES = [1, 0.3, 0.3, 0.3, 0, 0]
PATHS = [{"max_size": 4}, {"max_size": 7}, {"criterion": "cv", "cv": 5}]


def tables(seed, effect=0.0):
    """For training and for testing."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(3300, 6))).add_prefix("x")
    levels = np.arange(3300) % 60
    y = table.to_numpy() @ SLOPES + effect * rng.normal(size=60)[levels] + rng.normal(size=3300)
    table = table.assign(g=[f"g{level}" for level in levels], y=y)
    return table[:300], table[300:]


def cost_of_the_factor(method, **keywords):
    errors = np.zeros(2)
    for training, test in map(tables, range(3)):
        results = [method(t, "y", **keywords) for t in (training, training.drop(columns="g"))]
        errors += [np.mean((test["y"] - result.predict(test)) ** 2) for result in results]
    return errors[0] / errors[1] - 1


@pytest.mark.slow
@pytest.mark.parametrize("keywords", PATHS)
@pytest.mark.parametrize("direction", ["forward", "backward", "both"])
def test_stepwise_ignores_a_noise_factor_and_takes_a_real_one(direction, keywords):
    assert cost_of_the_factor(bs.stepwise, direction=direction, **keywords) < 0.03
    assert "g" in bs.stepwise(tables(0, 2.0)[0], "y", direction=direction, **keywords).best.terms


@pytest.mark.slow
@pytest.mark.parametrize("relaxed", [False, True])
def test_the_lasso_loses_little_to_a_noise_factor_and_takes_a_real_one(relaxed):
    assert cost_of_the_factor(bs.lasso, relaxed=relaxed, cv=5) < 0.03
    assert "g" in bs.lasso(tables(0, 2.0)[0], "y", relaxed=relaxed, cv=5).best.terms


def test_a_given_size_goes_by_rss():
    assert bs.stepwise(tables(0)[0], "y", size=2).best.terms == ["x0", "g"]


@pytest.mark.slow
@pytest.mark.parametrize("keywords", [{}, {"max_size": 9}])
@pytest.mark.parametrize("direction", ["forward", "backward", "both"])
def test_factors_that_use_most_of_the_rows_stay_out(direction, keywords):
    for seed in range(3):
        rng = np.random.default_rng(seed)
        table = pd.DataFrame({f"g{i}": rng.permutation(100) % 32 for i in range(3)}).astype(str)
        table = "level " + table
        table["x"] = rng.normal(size=100)
        table["y"] = table["x"] + rng.normal(size=100)
        assert bs.stepwise(table, "y", direction=direction, **keywords).best.terms == ["x"]
