"""Allowing for columns that vary between groups must not hide those that vary within them."""

import numpy as np
import pytest
from scipy import signal

import bestsubset as bs


def panel(seed, family, groups, size, slope):
    """x0 matters. It, x1 and x2 vary from row to row, and x3 and x4 only between groups."""
    rng, group = np.random.default_rng(seed), np.repeat(np.arange(groups), size)
    x = np.hstack([rng.normal(size=(len(group), 3)), rng.normal(size=(groups, 2))[group]])
    linear = slope * x[:, 0] + 0.8 * rng.normal(size=groups)[group]
    if family == "gaussian":
        y = linear + rng.normal(size=len(group))
    elif family == "binomial":
        y = rng.random(len(group)) < 1 / (1 + np.exp(-linear))
    else:
        y = rng.poisson(np.exp(linear))
    return {"data": x, "response": y, "family": family, "groups": group}


def series(seed):
    rng = np.random.default_rng(seed)
    slow = signal.lfilter([0.31], [1, -0.95], rng.normal(size=(3, 1100)))[:, 100:].T
    x = np.hstack([rng.normal(size=(1000, 3)), slow[:, :2]])
    return {"data": x, "response": 0.25 * x[:, 0] + slow[:, 2], "order_by": np.arange(1000)}


@pytest.mark.slow
@pytest.mark.parametrize(
    "draw",
    [
        lambda seed: panel(seed, "gaussian", 8, 100, 0.4),
        lambda seed: panel(seed, "gaussian", 50, 40, 0.2),
        lambda seed: panel(seed, "binomial", 8, 100, 0.8),
        lambda seed: panel(seed, "poisson", 8, 100, 0.4),
        series,
    ],
)
def test_a_clear_effect_is_kept_and_idle_columns_are_not(draw):
    models = [bs.select(**draw(seed)).best.terms for seed in range(40)]
    assert np.mean(["x0" in terms for terms in models]) >= 0.95
    assert np.mean([name in terms for terms in models for name in ("x3", "x4")]) <= 0.04


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_rare_columns_do_not_pass_for_clear_effects(family):
    """An indicator of one or two rows fits them, so its sandwich variance is nearly 0."""
    selected = 0
    for seed in range(20):
        given, rng = panel(seed, family, 20, 12, 0.0), np.random.default_rng([seed, 1])
        rare = [rng.permutation(240) < rows for rows in (1, 1, 2, 2, 3)]
        given["data"] = np.column_stack([given["data"], *rare])
        selected += bs.select(**given).best.size
    assert selected <= 3


def test_the_proof_says_which_terms_were_kept_in():
    given = panel(0, "gaussian", 50, 200, 0.3)
    result = bs.select(**given)
    assert (result.best.terms, result.kept, result.status) == (["x0"], ["x0"], "optimal")
    assert "model that has x0 has a lower QBIC" in " ".join(str(result).split())
    assert bs.select(**given, within=4).kept == ["x0"]
    assert bs.select(**given, start=["x1"]).best.terms == ["x0"]
    assert bs.stepwise(**given).best.terms == ["x0"]


@pytest.mark.parametrize("keywords", [{"ridge": 0.1}, {"bounds": (-5, 5)}])
def test_the_proofs_for_each_size_name_the_kept_terms_too(keywords):
    result = bs.select(**panel(0, "gaussian", 50, 200, 0.3), **keywords)
    text = " ".join(result.to_text(full=True).split())
    assert "among models that have x0. The size was chosen" in text
    assert "each size shown is proved among models that have x0." in text


@pytest.mark.parametrize(
    "keywords", [{"max_size": 0}, {"size": 1}, {"size": 0, "within": 2}, {"dispersion": 1}]
)
def test_a_users_own_size_or_scale_comes_first(keywords):
    assert not bs.select(**panel(0, "gaussian", 50, 200, 0.3), **keywords).kept


def test_a_clear_effect_on_grouped_counts_is_not_hidden_by_the_dispersion():
    """The largest means make the dispersion 40 or more, and the design effect multiplies that."""
    found = []
    for seed in (9, 24):
        rng, group = np.random.default_rng(seed), np.arange(240) % 20
        table = {"a": rng.normal(size=240), "b": rng.normal(size=240)}
        table["idle"] = rng.normal(size=20)[group]
        counts = rng.poisson(np.exp(1 + table["a"] - table["b"] + 0.7 * rng.normal(size=20)[group]))
        found.append(bs.select(table, counts, family="poisson", groups=group).best.terms)
    assert found == [["a", "b"]] * 2


@pytest.mark.parametrize("keywords", [{"groups": np.arange(200) % 40}, {"std_errors": "robust"}])
def test_tests_of_a_rare_column_keep_their_level_and_their_power(keywords):
    rejected = np.zeros(2)
    for seed in range(100):
        rng = np.random.default_rng(seed)
        x = np.column_stack([np.arange(200) < 2, np.arange(200) >= 198]).astype(float)
        y = 5 * x[:, 1] + rng.normal(size=200)
        tests = bs.verify(x, y, terms=["x0", "x1"], **keywords).tests
        joint = [term["p"] for term in tests["terms"]]
        assert joint == pytest.approx([row["p"] for row in tests["coefficients"][1:]])
        rejected += np.less(joint, 0.05)
    assert rejected[0] <= 7
    assert rejected[1] >= 95
