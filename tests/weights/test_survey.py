"""Survey weights, class weights, cbind, and `weights` whose meaning is in doubt."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bestsubset as bs

R = json.loads(Path(__file__).with_name("r_survey.json").read_text())
ROWS = pd.DataFrame(R["rows"])
FAMILIES = {"y": "gaussian", "event": "binomial", "count": "poisson"}


def sample(seed, family, rows=600, slope=0.0):
    rng = np.random.default_rng(seed)
    x, weights = rng.normal(size=(rows, 8)), 1500 * np.exp(rng.normal(size=rows))
    linear = slope * x[:, 0]
    y = {
        "gaussian": linear + rng.normal(size=rows),
        "binomial": rng.random(rows) < 1 / (1 + np.exp(-2 * linear)),
        "poisson": rng.poisson(np.exp(linear)),
    }[family]
    return x, y.astype(float), weights


@pytest.mark.parametrize("units", ["rows", "psu"])
@pytest.mark.parametrize("response", FAMILIES)
def test_estimates_and_tests_are_those_of_svyglm(response, units):
    expected = R["svyglm"][response][units]
    fit = bs.verify(
        ROWS,
        formula=f"{response} ~ a + b + f",
        terms=["a", "b", "f"],
        family=FAMILIES[response],
        survey_weights="w",
        groups="psu" if units == "psu" else None,
    )
    table = pd.DataFrame(fit.tests["coefficients"])
    for name in ("estimate", "std_error", "p"):
        assert table[name].tolist() == pytest.approx(expected[name], rel=1e-6)
    assert fit.deviance == pytest.approx(expected["deviance"])
    assert fit.tests["terms"][2]["p"] == pytest.approx(expected["factor_p"], rel=1e-6)
    handed = fit.to_statsmodels()
    assert handed.bse.tolist() == pytest.approx(expected["std_error"], rel=1e-5)
    assert handed.pvalues.tolist() == pytest.approx(expected["p"], rel=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("keyword", ["survey_weights", "weights"])
@pytest.mark.parametrize("family", FAMILIES.values())
def test_the_scale_of_the_weights_changes_no_selection(family, keyword):
    x, y, weights = sample(0, family, rows=300, slope=0.6)
    results = [
        bs.select(x, y, family=family, within=8, **{keyword: scaled})
        for scaled in (weights, weights / weights.sum())
    ]
    assert "x0" in results[0].best.terms
    for name in ("terms", "delta"):
        first, second = ([getattr(fit, name) for fit in result.top] for result in results)
        assert first == (second if name == "terms" else pytest.approx(second, abs=1e-6))


@pytest.mark.sampled
@pytest.mark.slow
@pytest.mark.parametrize("keyword", ["survey_weights", "weights"])
@pytest.mark.parametrize("family", FAMILIES.values())
def test_sampling_weights_select_no_more_noise_than_no_weights(family, keyword):
    sizes = []
    for seed in range(20):
        x, y, weights = sample(seed, family, slope=0.5)
        terms = bs.select(x, y, family=family, **{keyword: weights}).best.terms
        assert "x0" in terms
        sizes.append(len(terms) - 1)
    assert np.mean(sizes) < 0.4


def test_true_precision_weights_keep_the_plain_criterion():
    x, y, weights = sample(0, "gaussian")
    assert bs.select(x, y / np.sqrt(weights), weights=weights).criterion == "bic"
    assert bs.select(x, y, weights=weights, criterion="bic").criterion == "bic"
    doubted = bs.select(x, y, weights=weights)
    assert doubted.criterion == "qbic"
    assert any("survey_weights" in note for note in doubted.notes)


@pytest.mark.parametrize("call", [bs.select, bs.stepwise, bs.lasso, bs.infer, bs.all_subsets])
def test_whole_weights_on_a_yes_no_response_are_not_guessed_at(call):
    with pytest.raises(bs.InputError, match=r"as frequencies.*as survey_weights"):
        call(ROWS[["a", "b", "event", "w"]], "event", weights="w")


def test_whole_weights_are_taken_where_their_meaning_does_not_matter_or_is_stated():
    table = ROWS[["a", "b", "event", "w"]]
    assert bs.select(table, "event", weights="w", size=1).best.terms == ["a"]
    stated = bs.select(table, "event", weights="w", sample_size=table.w.sum())
    assert stated.best.bic == bs.select(table, "event", frequencies="w").best.bic


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_a_frequency_table_is_not_taken_for_precisions(family):
    table = ROWS.groupby(["f", "count"]).size().rename("n").reset_index()
    with pytest.raises(bs.InputError, match="frequency table"):
        bs.select(table, "count", family=family, weights="n")


@pytest.mark.parametrize("class_weight", ["balanced", {0: 1, 1: 40}])
def test_class_weights_select_no_noise(class_weight):
    from sklearn.linear_model import LogisticRegression

    rng = np.random.default_rng(1)
    x = rng.normal(size=(1500, 8))
    y = (rng.random(1500) < 1 / (1 + np.exp(3.5 - x[:, 0]))).astype(int)
    ours = bs.BestSubsetClassifier(class_weight=class_weight).fit(x, y)
    theirs = LogisticRegression(C=1e12, class_weight=class_weight, tol=1e-10).fit(x[:, :1], y)
    assert ours.terms_ == ["x0"]
    assert ours.predict_proba(x) == pytest.approx(theirs.predict_proba(x[:, :1]), abs=1e-5)


def test_cbind_is_glms_and_needs_no_counts_to_predict(tmp_path):
    formula = "cbind(dead, trials - dead) ~ a + b + f"
    fit = bs.verify(ROWS, formula=formula, terms=["a", "b", "f"])
    assert list(fit.coefficients.values()) == pytest.approx(R["cbind"]["estimate"])
    assert fit.aic == pytest.approx(R["cbind"]["aic"])
    assert fit.equation.startswith("logit(P(dead)) = ")
    fit.save(path := tmp_path / "model.json")
    assert bs.load(path).predict(ROWS[["a", "b", "f"]]) == pytest.approx(fit.predict(ROWS))


def test_cbind_drops_rows_with_no_trials_or_a_gap():
    table = ROWS[["a", "dead"]].assign(alive=ROWS.trials - ROWS.dead).astype(float)
    table.loc[0, ["dead", "alive"]], table.loc[1, "alive"] = 0, np.nan
    candidates = bs.CandidateSet(table, formula="cbind(dead, alive) ~ .")
    assert (candidates.terms, candidates.rows_dropped) == (("a",), 2)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"formula": "cbind(dead, y) ~ a"}, "failures in .* must be counts"),
        ({"formula": "cbind(dead, trials) ~ a", "weights": "w"}, "takes no weights"),
        ({"formula": "cbind(dead, trials) ~ a", "family": "poisson"}, "family='binomial'"),
        ({"formula": "y ~ cbind(a, b)"}, "is a binomial response"),
        ({"response": "y", "frequencies": "b"}, "must be whole numbers"),
        ({"response": "y", "survey_weights": "a"}, "survey_weights cannot be negative"),
        ({"response": "y", "frequencies": "w", "weights": "w"}, "two kinds of weight"),
        ({"response": "y", "survey_weights": "w", "criterion": "cp"}, "simple random sample"),
    ],
)
def test_refusals(keywords, message):
    with pytest.raises(bs.InputError, match=message):
        bs.select(ROWS, **keywords)
