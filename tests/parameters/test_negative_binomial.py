"""The negative binomial family, against R's glm.nb and against brute force."""

import json
import math
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import KFold

import bestsubset as bs
from tests.campaign import parameters as oracle

R = json.loads(Path(__file__).with_name("r_fits.json").read_text())
ROWS, THEIRS = pd.DataFrame(R["rows"]), R["fits"]["negbin"]
MODELS = {tuple(model["terms"]): model for model in THEIRS["models"]}
ASKED = {"formula": "spread ~ a + b + c + f + offset(log(years))", "family": "negbin"}


def counts(seed, rows=150, columns=6, slope=0.5, theta=1.5):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(rows, columns))).add_prefix("x")
    mean = np.exp(1.5 + slope * (table.x0 - table.x3))
    return table.assign(y=rng.poisson(mean * rng.gamma(theta, 1 / theta, rows)))


def assert_as_in_r(fit):
    for name in ("aic", "bic", "log_likelihood", "theta"):
        assert getattr(fit, name) == pytest.approx(MODELS[tuple(fit.terms)][name], rel=1e-6)


def test_a_named_model_is_that_of_glm_nb():
    fit = bs.verify(ROWS, terms=list("abcf"), against=["a"], **ASKED)
    assert_as_in_r(fit)
    table = pd.DataFrame(fit.tests["coefficients"])
    assert table.estimate.tolist() == pytest.approx(THEIRS["estimate"], rel=1e-6)
    assert table.std_error.tolist() == pytest.approx(THEIRS["std_error"], rel=1e-6)
    assert fit.predict(ROWS) == pytest.approx(THEIRS["fitted"], rel=1e-6)
    assert fit.to_statsmodels().bse.tolist() == pytest.approx(THEIRS["std_error"], rel=1e-5)
    for test, smaller in ((fit.tests["nested"], "a"), (fit.tests["terms"][3], "abc")):
        gain = fit.log_likelihood - MODELS[tuple(smaller)]["log_likelihood"]
        assert test["chi2"] == pytest.approx(2 * gain, rel=1e-5)


@pytest.mark.parametrize(("criterion", "solver"), [("aic", "bnb"), ("bic", "highs")])
def test_both_routes_choose_as_brute_force_with_glm_nb_does(criterion, solver):
    result = bs.select(ROWS, criterion=criterion, solver=solver, warm_start=False, **ASKED)
    best = min(MODELS, key=lambda terms: MODELS[terms][criterion])
    assert (tuple(result.best.terms), result.status) == (best, "optimal")
    assert len(result.path) == 5
    for fit in (result.best, *result.path):
        assert_as_in_r(fit)
    assert f"with θ ({result.best.theta:.4g}) held fixed" in " ".join(str(result).split())
    assert result.to_dict()["best"]["theta"] == result.to_frame().query("chosen").theta.item()


def test_lists_and_averages_have_each_models_own_theta():
    ranked = sorted(MODELS, key=lambda terms: MODELS[terms]["aic"])
    near = [terms for terms in ranked if MODELS[terms]["aic"] <= MODELS[ranked[0]]["aic"] + 6]
    result = bs.select(ROWS, criterion="aic", within=6, **ASKED)
    assert result.complete
    assert [tuple(fit.terms) for fit in result.top] == near
    runners_up = bs.select(ROWS, criterion="aic", nbest=3, **ASKED).top
    assert [tuple(fit.terms) for fit in runners_up] == ranked[:3]
    for fit in (*result.top, *runners_up):
        assert_as_in_r(fit)
    weights = {terms: math.exp(-MODELS[terms]["aic"] / 2) for terms in near}
    share = sum(weight for terms, weight in weights.items() if "b" in terms) / sum(weights.values())
    assert result.average().importance["b"] == pytest.approx(share, rel=1e-5)
    assert "held fixed" in result.to_text(full=True)
    table = bs.all_subsets(ROWS, criterion="aic", **ASKED)
    assert table.terms.tolist() == ranked
    assert table.theta.tolist() == pytest.approx([MODELS[t]["theta"] for t in ranked], rel=1e-6)


@pytest.mark.parametrize("direction", ["forward", "backward"])
def test_each_step_has_its_own_theta(direction):
    result = bs.stepwise(ROWS, criterion="aic", direction=direction, **ASKED)
    assert_as_in_r(result.best)
    terms = set()
    for step in result.steps:
        terms ^= set(step["terms"])
        assert step["value"] == pytest.approx(MODELS[tuple(sorted(terms))]["aic"])


def test_folds_learn_theta_from_their_training_rows():
    table, splitter, total = counts(0, columns=4), KFold(3), 0.0
    result = bs.select(table, "y", family="negbin", cv=splitter)
    x, y = np.column_stack([np.ones(150), table.iloc[:, :4]]), table.y.to_numpy(float)
    for training, held_out in splitter.split(table):
        fit = oracle.fitted("negbin", x[training], y[training])
        means, own = np.exp(x[held_out] @ fit.beta), y[held_out]
        gains = (oracle.log_density("negbin", own, m, fit.theta).sum() for m in (own, means))
        total += 2 * (next(gains) - next(gains))
    assert result.details["validation"]["curve"][-1]["error"] == pytest.approx(total / 150, 1e-5)


def test_counts_without_overdispersion_give_the_poisson_fit(tmp_path):
    rng = np.random.default_rng(0)
    table = counts(0).assign(y=lambda rows: rng.binomial(6, 1 / (1 + np.exp(-rows.x0))))
    result = bs.select(table, "y", family="negbin")
    plain = bs.verify(table, "y", result.best.terms, family="poisson", dispersion=1)
    assert (result.status, result.best.terms, result.best.theta) == ("optimal", ["x0"], math.inf)
    assert result.best.aic == pytest.approx(plain.aic + 2)
    assert "θ is infinite" in str(result)
    result.save(tmp_path / "model.json")
    assert bs.load(tmp_path / "model.json").theta == math.inf


def test_a_saved_model_has_its_theta(tmp_path):
    fit, path = bs.verify(counts(0, 400), "y", ["x0", "x3"], family="negbin"), tmp_path / "m.json"
    fit.save(path, intervals=True)
    loaded, new = bs.load(path), counts(1, 2000)
    limits = loaded.predict(new, level=0.9)
    assert loaded.theta == fit.theta
    assert limits.equals(fit.predict(new, level=0.9))
    assert 0.89 < new.y.between(limits.low, limits.high).mean() < 0.98
    path.write_text(path.read_text().replace(f'"theta": {fit.theta}', '"theta": -1'))
    with pytest.raises(bs.InputError, match="theta is not a positive number"):
        bs.load(path)


def test_frequencies_are_repeated_rows():
    table = counts(0, 60).assign(n=np.arange(60) % 3 + 1)
    short = bs.select(table, "y", family="negbin", frequencies="n").best
    long = bs.select(table.loc[table.index.repeat(table.n)], "y", family="negbin", exclude="n").best
    assert short.terms == long.terms
    assert (short.theta, short.bic) == pytest.approx((long.theta, long.bic))


def test_a_checkpoint_is_resumed(tmp_path):
    asked = {"family": "negbin", "checkpoint": tmp_path / "search"}
    first, again = (bs.select(counts(0), "y", **asked) for _ in range(2))
    assert (again.status, again.best.bic) == ("optimal", first.best.bic)
    assert again.nodes < first.nodes


def test_an_overdispersed_poisson_fit_points_to_it():
    assert "family='negbin'" in " ".join(bs.select(counts(0), "y", family="poisson").notes)
    assert "negbin" not in " ".join(bs.select(counts(0, theta=1e6), "y", family="poisson").notes)


def test_what_it_cannot_take_is_refused():
    table = counts(0)
    with pytest.raises(bs.InputError, match="must be whole numbers"):
        bs.select(table.assign(y=table.y / 2), "y", family="negbin")
    with pytest.raises(bs.InputError, match="cannot estimate θ"):
        bs.formulate(table, "y", family="negbin", size=2)
    with pytest.raises(bs.InputError, match="limits a list"):
        bs.all_subsets(counts(0, columns=14), "y", family="negbin")


@pytest.mark.slow
def test_the_default_on_noise_and_on_a_signal():
    for slope, terms in ((0, []), (0.5, ["x0", "x3"])):
        assert bs.select(counts(0, 300, slope=slope), "y", family="negbin").best.terms == terms


@pytest.mark.slow
def test_the_other_analyses_take_it():
    table, asked = counts(0, 200, 4), {"family": "negbin"}
    table.loc[::6, "x1"] = np.nan
    with_groups = table.assign(g=np.arange(200) % 20)
    chosen = [
        bs.lasso(table, "y", cv=2, **asked).best,
        bs.stepwise(table, "y", cv=2, **asked).best,
        bs.stepwise(table, "y", criterion="p", **asked).best,
        bs.infer(table, "y", **asked),
        bs.select(with_groups, "y", groups="g", **asked).best,
        bs.select(with_groups, "y", groups="g", include="g", **asked).best,
        bs.select(table, "y", size=2, ridge=0.01, **asked).best,
        bs.select(table, "y", bounds=(-0.4, 0.4), **asked).best,
        bs.select(table, "y", rules=[bs.requires("x0", "x1")], **asked).best,
    ]
    assert all({"x0", "x3"} <= set(each.terms) for each in chosen)
    assert "x1" in chosen[-1].terms
    scores = bs.compare(
        table, "y", methods=["best_subset", "forward"], cv=2, criterion="bic", **asked
    )
    assert scores.methods[0]["excess"] == pytest.approx(0, abs=1e-6)


def test_the_quine_absences(data_folder):
    terms = ["Eth", "Sex", "Age", "Lrn"]
    fit = bs.verify(data_folder / "quine.csv", "Days", terms, family="negbin")
    assert (fit.theta, fit.aic) == pytest.approx((1.274893, 1109.151), rel=1e-6)
