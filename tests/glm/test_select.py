import itertools
import json

import matplotlib
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

import bestsubset as bs
from bestsubset.cli.commands import run
from tests.glm.samples import TERMS, each_kind, glm, overdispersed, sample

matplotlib.use("agg")
SUBSETS = [list(terms) for size in range(6) for terms in itertools.combinations(TERMS, size)]


@pytest.mark.slow
@each_kind
@pytest.mark.parametrize("dispersion", [1, 12])
def test_the_optimum_is_that_of_statsmodels_on_every_subset(kind, dispersion):
    table, keywords = sample(kind)
    result = bs.select(table, "y", dispersion=dispersion, warm_start=False, **keywords)
    fits = [glm(table, keywords, terms) for terms in SUBSETS]
    values = [-2 * fit.llf / dispersion + len(fit.params) * np.log(150) for fit in fits]
    assert (result.status, result.criterion) == ("optimal", "bic" if dispersion == 1 else "qbic")
    assert result.best.terms == SUBSETS[np.argmin(values)]
    assert getattr(result.best, result.criterion) == pytest.approx(min(values))
    assert result.best.bound == pytest.approx(min(values))
    assert result.to_frame()[result.criterion].min() == pytest.approx(min(values))
    assert "deviance" in str(result) and "RSS" not in str(result)


@pytest.mark.slow
@each_kind
@pytest.mark.parametrize(
    "asked", [{"ridge": 0.01}, {"bounds": (-0.5, 0.5)}, {"cv": 3}, {"size": 2}]
)
def test_other_questions_are_proved_and_reported(kind, asked):
    table, keywords = sample(kind)
    result = bs.select(table, "y", **asked, **keywords)
    assert result.status == "optimal" and {"a", "b"} <= set(result.best.terms)
    assert result.best.deviance == pytest.approx(glm(table, keywords, result.best.terms).deviance)
    assert json.dumps(result.to_dict(), allow_nan=False) and "RSS" not in str(result)


@pytest.mark.slow
def test_overdispersed_noise_gives_the_empty_model_as_gaussian_noise_does():
    draws = [overdispersed(100, 6, seed) for seed in range(30)]
    gaussian, default, plain = (
        sum(not bs.select(x, y, **keywords).best.size for x, y in draws)
        for keywords in ({}, {"family": "poisson"}, {"family": "poisson", "dispersion": 1})
    )
    assert default >= gaussian - 3 and plain < gaussian / 2


def test_the_smallest_model_that_separates_wins_with_finite_coefficients():
    table, _ = sample("binary")
    result = bs.select(table.assign(y=np.where(table.a > table.b, "up", "down")), "y")
    assert (result.best.terms, result.best.deviance, result.status) == (["a", "b"], 0, "optimal")
    assert max(map(abs, result.best.coefficients.values())) < 100
    assert "Firth" in str(result)


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "shown"), [("binary", "roc"), ("count", "residuals")])
def test_the_report_has_the_plots_of_its_family(kind, shown, tmp_path):
    table, keywords = sample(kind)
    result = bs.select(table, "y", size=2, **keywords)
    assert {"calibration", shown} <= result.pictures().keys()
    result.report(tmp_path / "page.html")
    assert "log(t)" in (tmp_path / "page.html").read_text("utf-8")
    fitted, observed = result.plot_calibration().containers[0].lines[0].get_data()
    assert [fitted.mean(), observed.mean()] == pytest.approx([table.y.mean()] * 2)
    if kind == "count":
        with pytest.raises(bs.InputError, match="has no roc plot"):
            result.plot_roc()
    else:
        auc = roc_auc_score(table.y, result.predict(table))
        assert result.plot_roc().lines[1].get_label() == f"AUC {auc:.3f}"


def test_the_classifier_is_logistic_regression_on_its_terms():
    table, _ = sample("binary")
    x, y = table[TERMS[:4]], np.where(table.y, "yes", "no")
    ours = bs.BestSubsetClassifier().fit(x, y)
    theirs = LogisticRegression(C=np.inf, tol=1e-10).fit(ours.transform(x), y)
    assert ours.terms_ == ["a", "b"]
    assert ours.coef_[:, :2] == pytest.approx(theirs.coef_, abs=1e-5)
    assert ours.predict_proba(x) == pytest.approx(theirs.predict_proba(ours.transform(x)), abs=1e-5)
    assert ours.predict(x).tolist() == theirs.predict(ours.transform(x)).tolist()


def test_the_regressor_takes_counts_with_an_offset():
    table, keywords = sample("count")
    x = table.drop(columns="y")
    model = bs.BestSubsetRegressor(**keywords).fit(x, table.y)
    assert model.predict(x) == pytest.approx(glm(table, keywords, model.terms_).fittedvalues)
    assert model.get_feature_names_out().tolist() == ["a", "b", "f", "t"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "line",
    [
        "select --dispersion 2",
        "candidates",
        "verify -t a -t f --against a",
        "all-subsets --max-size 2 --dispersion 2",
        "stepwise --dispersion 2 --plot plot.svg",
        "lasso --cv 2 --relaxed",
        "compare --cv 2 --criterion bic --methods best_subset --methods both",
        "infer",
        "stability --resamples 2",
    ],
)
def test_every_subcommand_takes_a_family(line, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    sample("count")[0].to_csv("table.csv", index=False)
    words = [*line.split(), "table.csv", "-y", "y", "--family", "poisson", "--offset", "log(t)"]
    assert run(words) == 0
    text = capsys.readouterr().out
    assert "RSS" not in text and "R²" not in text and "least squares" not in text
    assert run([*words, "--json"]) == 0
    assert json.loads(capsys.readouterr().out, parse_constant=pytest.fail)["kind"]


def test_the_command_predicts_probabilities(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table, keywords = sample("binary")
    table.assign(y=np.where(table.y, "yes", "no")).to_csv("table.csv", index=False)
    assert run(["select", "table.csv", "-y", "y", "--offset", "log(t)", "--save", "m.json"]) == 0
    assert run(["predict", "m.json", "table.csv", "-o", "out.csv"]) == 0
    expected = glm(table, keywords, bs.load("m.json").terms).fittedvalues
    assert pd.read_csv("out.csv")["predicted P(y = yes)"].tolist() == pytest.approx(expected)


def test_a_contingency_table_may_need_its_saturated_model():
    table = pd.DataFrame({"a": [*"ppqq"], "b": [*"rsrs"], "k": [900, 100, 200, 500], "n": 1000})
    counts = bs.select(table, formula="k ~ a * b", family="poisson")
    shares = bs.select(table, formula="I(k / n) ~ a * b", family="binomial", weights="n")
    assert counts.best.terms == shares.best.terms == ["a", "b", "a:b"]
    independent = bs.select(table.assign(k=[90, 30, 61, 19]), formula="k ~ a * b", family="poisson")
    assert independent.best.terms == ["a", "b"]


@pytest.mark.slow
def test_rare_events_do_not_let_noise_in():
    sizes = {None: 0, "bic": 0}
    for seed, criterion in itertools.product(range(12), sizes):
        x = np.random.default_rng(seed).normal(size=(30, 8))
        best = bs.select(x, np.arange(30) < 3, family="binomial", criterion=criterion).best
        sizes[criterion] += best.size
    assert sizes[None] <= 12 < sizes["bic"]  # least squares admits about one term in each draw


def test_a_poisson_equation_is_for_the_mean_count():
    table, keywords = sample("count")
    assert bs.verify(bs.CandidateSet(table, "y", **keywords), ["a"]).equation.startswith(
        "log(E(y)) = "
    )
