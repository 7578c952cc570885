"""Cox's and the conditional model with each of the other features."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize

import bestsubset as bs
from bestsubset.presolve.dual_sets import DualCovers
from bestsubset.presolve.subproblem import Subproblem
from bestsubset.search.goal import Goal
from bestsubset.validation.folds import bootstrap_sample, make_folds
from tests.campaign import attempts, risk_sets
from tests.solvers.bnb.test_likelihood import search_for
from tests.survival.samples import CALLS, matched_table, survival_table

TRUE = ["x0", "x1"]


@pytest.fixture(params=CALLS)
def call(request):
    make, keywords = CALLS[request.param]
    return make(), keywords


def likelihood(table):
    """By the campaign's brute force."""
    if "case" in table:
        return risk_sets.conditional(table["case"].to_numpy(), table["set"].to_numpy())[0]
    times, events = table["time"].to_numpy(), table["status"].to_numpy()
    return risk_sets.efron(times, events, np.zeros(len(table)), np.ones(len(table)))[0]


@pytest.mark.slow
@pytest.mark.parametrize("family", CALLS)
def test_a_slice_of_the_campaign(family):
    found = [attempts.attempt(seed, family) for seed in range(8)]
    assert [line for _, _, wrong in found for line in wrong] == []
    assert {"bnb", "highs"} <= {solver for solver, _, _ in found}
    assert any("ran the bound for a partial likelihood" in paths for _, paths, _ in found)


def test_both_routes_prove_the_true_model(call):
    table, keywords = call
    for solver in ("bnb", "highs"):
        result = bs.select(table, **keywords, solver=solver, warm_start=False)
        assert (result.best.terms, result.status) == (TRUE, "optimal")
    assert result.best.bic == pytest.approx(bs.all_subsets(table, **keywords)["bic"].min())
    assert "ratio" in result.to_text() and "concordance" in result.to_text(full=True)
    assert json.loads(json.dumps(result.to_dict()))["best"]["concordance"] > 0.65


@pytest.mark.parametrize("method", ["forward", "backward", "both", "top_down"])
def test_stepwise(call, method):
    table, keywords = call
    assert bs.stepwise(table, **keywords, direction=method).best.terms == TRUE


@pytest.mark.parametrize("include", [[], ["x2"]])
def test_the_lasso_meets_the_conditions_of_its_optimum(call, include):
    table, keywords = call
    result = bs.lasso(table, **keywords, penalty=0.05, include=include)
    x = table.filter(like="x")
    slopes = np.array([result.best.coefficients.get(name, 0.0) for name in x])
    spreads = np.sqrt(np.square(result.candidates.data.x).mean(axis=0))
    gradient = likelihood(table).derivatives(x.to_numpy() @ slopes, x.to_numpy())[0]
    gradient /= 0.05 * len(x) * spreads
    is_free = ~x.columns.isin(include)
    assert slopes[:2].all() and not slopes.all()
    assert_allclose(gradient[slopes != 0], (np.sign(slopes) * is_free)[slopes != 0], atol=1e-3)
    assert (np.abs(gradient[slopes == 0]) < 1).all()


def test_validation_scores_what_held_out_rows_add_to_the_partial_likelihood(call):
    table, keywords = call
    training, held = np.arange(140), np.arange(140, len(table))
    result = bs.select(table, **keywords, cv=[(training, held)], max_size=2)
    fit = bs.verify(table.iloc[training], terms=TRUE, **keywords)
    eta = fit.predict(table, scale="link")
    added = likelihood(table).value(eta) - likelihood(table.iloc[training]).value(eta[training])
    candidates = bs.CandidateSet(table, **keywords)
    part = candidates.on_rows(training)
    sums, _ = candidates.loss.batch_losses(
        part.held_out(held),
        lambda rows, _: rows.x[:, :2] @ np.array([[*fit.coefficients.values()]]).T,
        1,
        np.zeros(len(held), int),
    )
    assert sums[0, 0] == pytest.approx(added)
    assert result.best.terms == TRUE
    assert result.details["validation"]["chosen"]["error"] == pytest.approx(added / len(held), 0.05)


@pytest.mark.slow
def test_compare_infer_and_stability(call):
    table, keywords = call
    study = bs.compare(table, **keywords, methods=["best_subset", "lasso"], cv=2, inner_cv=0.3)
    assert all(0.65 < row["concordance"] < 0.9 for row in study.methods)
    assert "concordance" in study.to_text()
    for std_errors in (None, "robust"):
        rows = bs.infer(table, **keywords, std_errors=std_errors).tests["coefficients"]
        assert rows[0]["name"] == "x0" and rows[0]["low"] < 0.8 < rows[0]["high"]
    terms = bs.stability(table, **keywords, resamples=5).terms
    assert {term["name"] for term in terms if term["frequency"] == 1} == set(TRUE)


def test_within_lists_every_near_model_and_averages_them(call, tmp_path):
    table, keywords = call
    result = bs.select(table, **keywords, criterion="aic", within=4)
    every = bs.all_subsets(table, **keywords, criterion="aic").query("delta <= 4")
    assert [tuple(fit.terms) for fit in result.models] == every["terms"].tolist()
    average = result.average()
    each = [fit.predict(table, scale="link") for fit in result.models]
    assert_allclose(average.predict(table, scale="link"), average.weights @ np.array(each))
    assert 0.1 < average.std_errors["x0"] / 0.8 < 0.4
    average.save(tmp_path / "model.json")
    asked = {"times": [0.5]} if "event" in keywords else {}
    loaded = bs.load(tmp_path / "model.json")
    assert_allclose(loaded.predict(table, **asked), average.predict(table, **asked))


def test_gaps_are_filled_and_a_missing_response_drops_its_row(call):
    table, keywords = call
    table.loc[::7, "x0"] = table.loc[3::9, "x3"] = np.nan
    table.loc[[4], keywords.get("event") or "set"] = None
    result = bs.select(table, **keywords, cv=3)
    assert result.candidates.is_filled and result.candidates.rows_dropped == 1
    assert set(TRUE) <= set(result.best.terms)
    assert np.isfinite(result.predict(table)).all()
    assert bs.verify(table, terms=TRUE, **keywords).tests["cases"] < len(table) - 20


def test_frequencies_give_the_result_of_the_expanded_table(call):
    table, keywords = call
    counts = np.arange(len(table)) % 3 + 1
    counted = bs.select(table, **keywords, frequencies=counts).best
    expanded = bs.select(table.loc[table.index.repeat(counts)], **keywords).best
    assert counted.coefficients == pytest.approx(expanded.coefficients)
    assert (counted.bic, counted.concordance) == pytest.approx((expanded.bic, expanded.concordance))


def test_a_checkpoint_knows_the_times_and_the_strata(call, tmp_path):
    table, keywords = call
    path = tmp_path / "search.json"
    first, again = (bs.select(table, **keywords, checkpoint=path) for _ in range(2))
    assert again.best.coefficients == pytest.approx(first.best.coefficients)
    moved = "time" if "time" in table else "set"
    table[moved] = np.roll(table[moved], 1)
    with pytest.raises(bs.InputError, match="the data"):
        bs.select(table, **keywords, checkpoint=path)


@pytest.mark.parametrize("family", CALLS)
def test_firths_estimates_maximise_the_penalised_likelihood(family):
    table = survival_table(rows=30) if family == "cox" else matched_table(sets=12, size=3)
    events = table["status" if family == "cox" else "case"]
    table["x1"] = (1 - events) * (np.arange(len(table)) % 2)
    fit = bs.verify(table, terms=TRUE, **CALLS[family][1])
    x, choices = table[TRUE].to_numpy(), likelihood(table)

    def penalised(beta):
        root = choices.derivatives(x @ beta, x)[1]
        return choices.value(x @ beta) - np.linalg.slogdet(root.T @ root)[1]

    assert fit.separated == ["x1"]
    assert_allclose([*fit.coefficients.values()], minimize(penalised, [0, 0]).x, rtol=1e-4)


def test_a_large_mean_changes_nothing(call):
    table, keywords = call
    table["x0"] = table["x0"].round(3) * 1000
    far = table.assign(x0=table["x0"] + 1e9)
    fits = [bs.select(each, **keywords).best for each in (table, far)]
    assert fits[1].coefficients == pytest.approx(fits[0].coefficients, rel=1e-7)
    assert_allclose(*(fit.effect("x0")["prediction"] for fit in fits), rtol=1e-6)
    if "event" in keywords:
        curves = fits[0].predict(table, times=1), fits[1].predict(far, times=1)
        assert_allclose(*curves, rtol=1e-6)


@pytest.mark.slow
def test_the_report_and_the_effects(call, tmp_path):
    table, keywords = call
    result = bs.select(table, **keywords)
    assert ("survival" in result.pictures()) == ("event" in keywords)
    result.report(tmp_path / "report.html")
    fit = bs.verify(table, terms=TRUE, **keywords)
    effect, row = fit.effect("x0"), fit.tests["coefficients"][0]
    distance = effect["x0"].iloc[-1] - table["x0"].median()
    limits = np.exp(distance * np.array([row["estimate"], row["low"], row["high"]]))
    assert_allclose(effect[["prediction", "low", "high"]].iloc[-1], limits)
    with pytest.raises(bs.InputError, match="no prediction intervals"):
        result.predict(table, level=0.9)


def test_predicted_survival_follows_the_observed():
    curves = bs.select(survival_table(rows=1500), "time", event="status").best.survival_curves()
    early = curves.query("time < 1")
    assert (early["observed"] - early["predicted"]).abs().max() < 0.06
    assert early.groupby("risk", sort=False)["observed"].min().is_monotonic_decreasing


def test_matched_sets_stay_whole_and_a_set_drawn_twice_is_two():
    candidates = bs.CandidateSet(matched_table(size=3), "case", strata="set")
    for held in make_folds(candidates, 5, 0).held_out:
        assert set(np.bincount(held.rows // 3)) <= {0, 3}
    part = candidates.on_rows(bootstrap_sample(candidates, np.random.default_rng(0)))
    assert set(np.bincount(part.data.risk_sets.strata)) == {0, 3}


def test_large_strata_agree_with_counts_of_their_rows():
    rng = np.random.default_rng(0)
    cells = pd.DataFrame({"x": [0, 1, 2] * 2, "set": [*"aaabbb"], "yes": [40, 70, 90, 30, 50, 95]})
    cells["no"] = rng.integers(60, 110, 6)
    fit = bs.verify(cells, terms=["x"], formula="cbind(yes, no) ~ x + strata(set)")
    plain = bs.verify(cells, terms=["x", "set"], formula="cbind(yes, no) ~ x + set")
    assert fit.coefficients["x"] == pytest.approx(plain.coefficients["x"], rel=0.005)
    errors = fit.tests["coefficients"][0]["std_error"], plain.tests["coefficients"][1]["std_error"]
    assert errors[0] == pytest.approx(errors[1], rel=0.005)


def test_forced_pairs_become_strata_and_still_predict_probabilities(tmp_path):
    table = matched_table(sets=400)
    result = bs.select(table, "case", include=["set"])
    assert result.best.coefficients == pytest.approx({"x0": 0.8, "x1": -0.8}, abs=0.15)
    assert any("its levels are strata" in note for note in result.candidates.notes)
    result.save(tmp_path / "model.json")
    chances = bs.load(tmp_path / "model.json").predict(table)
    assert_allclose(chances.reshape(-1, 2).sum(axis=1), 1)
    odds = np.exp(result.predict(table, scale="link"))
    assert_allclose((chances[::2] / chances[1::2]) ** 2, odds[::2] / odds[1::2])
    few = matched_table(sets=20)
    assert bs.select(few, "case", include=["set"], criterion="cp").family == "gaussian"


def test_a_drifting_effect_is_named():
    rng = np.random.default_rng(0)
    table = survival_table(rows=400)
    assert not any(
        "proportional" in note for note in bs.select(table, "time", event="status").notes
    )
    table["arm"] = np.arange(400) % 2
    table["time"] = np.where(table["arm"], 0.4 * rng.weibull(4, 400), table["time"])
    notes = bs.select(table, "time", event="status", include=["arm"]).notes
    assert any("may not be proportional: the effect of 'arm'" in note for note in notes)


@pytest.mark.slow
def test_groups_keep_a_shared_risk_from_admitting_idle_terms():
    idle = 0
    for seed in range(8):
        rng, table = np.random.default_rng(seed + 100), survival_table(seed, rows=600)
        table["centre"] = centres = np.arange(600) % 20
        table["time"] *= np.exp(rng.normal(size=20))[centres]
        table[["x2", "x3", "x4"]] = rng.normal(size=(20, 3))[centres]
        terms = bs.select(table, "time", event="status", groups="centre").best.terms
        assert terms[:2] == TRUE
        idle += len(terms) - 2
    assert idle <= 3


@pytest.mark.slow
@pytest.mark.parametrize("family", CALLS)
def test_the_default_on_noise_and_on_a_signal(family):
    make, keywords = CALLS[family]
    for slope, true in ((0.0, set()), (0.8, set(TRUE))):
        tables = (make(seed, columns=17, slope=slope) for seed in range(6))
        found = [set(bs.select(table, **keywords).best.terms) for table in tables]
        assert all(true <= terms for terms in found)
        assert sum(len(terms - true) for terms in found) <= 6


def pairs_for(family):
    table = matched_table(sets=300)
    if family == "conditional":
        return table, {"response": "case", "strata": "set"}
    table = table.assign(time=2 - table["case"], status=1).drop(columns="case")
    return table, {"response": "time", "event": "status", "strata": "set"}


@pytest.mark.parametrize("family", CALLS)
@pytest.mark.parametrize("rows", [2, 4], ids=["the pairs", "two pairs"])
def test_independent_pairs_have_no_design_effect(family, rows):
    table, keywords = pairs_for(family)
    best = bs.select(table, **keywords, groups=np.arange(600) // rows).best
    assert best.terms == TRUE and best.design_effect == 1


def test_repeated_pairs_have_the_design_effect_of_their_copies():
    table = pd.concat([matched_table(sets=100)] * 3).assign(set=np.arange(600) // 2)
    best = bs.select(table, "case", strata="set", groups=np.arange(600) % 200 // 2).best
    assert best.design_effect == pytest.approx(3, rel=0.05)


@pytest.mark.parametrize("family", CALLS)
def test_groups_that_divide_pairs_do_not_shrink_their_errors(family):
    table, keywords = pairs_for(family)
    fits = (bs.verify(table, terms=TRUE, groups=np.arange(600) // k, **keywords) for k in (1, 2))
    errors = [[row["std_error"] for row in fit.tests["coefficients"]] for fit in fits]
    assert_allclose(*errors)


def test_a_cut_does_not_trust_a_fit_that_drops_a_nearly_aliased_column():
    """With a, c and b together b is aliased, yet a and b alone span z, which c only comes near."""
    rng = np.random.default_rng(0)
    a, z, w = rng.normal(size=(3, 1000))
    times = rng.exponential(np.exp(0.5 * w - 0.5 * z))
    table = pd.DataFrame({"a": a, "c": z + 0.02 * w, "b": a + 2e-10 * z, "t": times, "d": 1})
    good, poor = (bs.verify(table, "t", ["a", other], event="d") for other in "bc")
    assert good.deviance < poor.deviance - 1
    problem = search_for(good.candidates, Goal((2,))).problem
    cutoff = (good.deviance + poor.deviance) / 2
    cut = DualCovers(Subproblem.of(problem, 2)).cut(np.array([0, 1]), cutoff, np.ones(3))
    assert cut.tolist() == [0, 0, 1]


@pytest.mark.slow
def test_small_levels_that_cannot_be_strata_do_not_inflate_the_other_effects():
    """Each level has three cases and three controls, so none is separated."""
    rng, site = np.random.default_rng(0), np.arange(300) // 6
    y = np.arange(300) % 2
    table = {"x": y + rng.normal(size=300), "site": [f"s{level}" for level in site], "y": y}
    conditional = bs.select(table, "y", include=["site"]).best.coefficients["x"]
    keywords = {"include": ["site"], "rules": [bs.at_least(1, ["site", "x"])]}
    result, plain = (bs.select(table, "y", **keywords, strata=given) for given in (None, ""))
    assert plain.best.coefficients["x"] > 1.18 * conditional
    assert result.best.coefficients["x"] == pytest.approx(conditional, rel=0.04)
    assert (result.dispersion, plain.dispersion) == (pytest.approx(6 / 5), 1)
