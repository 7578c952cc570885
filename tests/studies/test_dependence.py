"""Groups and times: folds, resamples, and robust and clustered tests."""

import itertools
import json

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import signal, stats
from sklearn.model_selection import GroupKFold, KFold

import bestsubset as bs
from bestsubset.validation.folds import bootstrap_sample, make_folds


def panel(seed=0, firms=24, years=10):
    rng = np.random.default_rng(seed)
    firm, year = np.divmod(rng.permutation(firms * years), years)
    a, b, noise = rng.normal(size=(3, len(firm))) + rng.normal(size=(3, firms))[:, firm]
    kind = rng.choice(list("pqr"), len(firm))
    y = a + noise * (1 + abs(b))
    return pd.DataFrame({"firm": firm, "year": 2000 + year, "a": a, "b": b, "kind": kind, "y": y})


@pytest.mark.parametrize("cv", [None, 3, 0.3])
@pytest.mark.parametrize("family", ["gaussian", "binomial"])
@pytest.mark.parametrize(("groups", "order_by"), [("firm", None), (None, "year"), ("firm", "year")])
def test_outer_and_inner_folds_respect_groups_and_time(groups, order_by, family, cv):
    table = panel().assign(y=lambda t: 1.0 * (t.y > 0))
    table.loc[3, groups or order_by] = np.nan
    whole = bs.CandidateSet(table, "y", family=family, groups=groups, order_by=order_by)
    assert whole.rows_dropped == 1
    assert not {groups, order_by} & set(whole.terms)
    inner = whole.on_rows(make_folds(whole, 3, 0).split(0)[0])
    resampled = whole.on_rows(bootstrap_sample(whole, np.random.default_rng(0)))
    for part in (whole, inner, resampled):
        folds = make_folds(part, cv, 1)
        for fold in range(len(folds.held_out)):
            fitted, scored = (table.iloc[part.used_rows[side.rows]] for side in folds.split(fold))
            assert not groups or not set(fitted.firm) & set(scored.firm)
            assert not order_by or fitted.year.max() < scored.year.min()


def test_resamples_and_holdout_batches_keep_groups_whole():
    table = panel()
    candidates = bs.CandidateSet(table, "y", groups=table.firm)
    copies = np.bincount(bootstrap_sample(candidates, np.random.default_rng(0)).rows, minlength=240)
    assert (pd.Series(copies).groupby(table.firm).nunique() == 1).all()
    assert copies.max() > 1
    assert np.bincount(make_folds(candidates, 0.25, 0).batches).tolist() == [10] * 6


def test_the_column_is_a_candidate_only_when_named():
    table = panel()
    forced = bs.CandidateSet(table, "y", groups="firm", include=["firm"])
    assert len(forced.forced_columns) == 23
    assert "year" in bs.CandidateSet(table, formula="y ~ a + year", order_by="year").terms
    assert "year" not in bs.CandidateSet(table, formula="y ~ .", order_by="year").terms


def test_times_may_be_dates_or_ordered_categories():
    table = panel()
    text = table.year.astype(str) + "-03-01"
    falling = pd.Categorical(-table.year, categories=range(-2000, -2010, -1), ordered=True)
    for times in (text, pd.to_datetime(text), pd.to_datetime(text).dt.date, falling):
        order = bs.CandidateSet(table, "y", order_by=times).dependence.order
        assert order.codes.tolist() == (table.year - 2000).tolist()


@pytest.mark.filterwarnings("ignore:The groups parameter")
@pytest.mark.parametrize(
    ("keywords", "cause"),
    [
        ({"groups": "firm", "cv": 25}, "number of groups"),
        ({"groups": "firm", "cv": KFold(3)}, "same group"),
        ({"groups": ["firm", "year"]}, "one column's name"),
        ({"groups": np.zeros(240)}, "2 values or more"),
        ({"order_by": "kind"}, "numbers, dates"),
        ({"order_by": "year", "cv": KFold(3)}, "no later"),
    ],
)
def test_refusals(keywords, cause):
    with pytest.raises(bs.InputError, match=cause):
        bs.stepwise(panel(), "y", criterion="cv", **keywords)


@pytest.mark.slow
def test_every_entry_point_takes_groups():
    table = panel()
    pairs = list(GroupKFold(3).split(table, groups=table.firm))
    given = bs.stepwise(table, "y", criterion="cv", cv=pairs, exclude=["firm"])
    split = bs.stepwise(table, "y", criterion="cv", cv=GroupKFold(3), groups="firm", dispersion=1)
    assert split.details["validation"] == given.details["validation"]
    model = bs.BestSubsetRegressor(criterion="cv", cv=3, order_by="year", threads=1)
    model.fit(table.drop(columns="y"), table.y, groups=table.firm.to_numpy())
    assert "year and grouped" in model.result_.details["validation"]["scheme"]
    assert "grouped by firm" in bs.compare(table, "y", methods="forward", groups="firm").scheme
    study = bs.stability(table, "y", method="forward", groups=table.firm, resamples=3)
    assert "whole groups" in json.dumps(study.to_dict())


def test_default_errors_are_hc3():
    table = panel().assign(w=lambda t: 1 + t.firm % 3)
    study = bs.infer(table, formula="y ~ kind + a", size=2, method="forward", weights="w")
    rows = table.iloc[study.inference_rows]
    theirs = smf.wls("y ~ kind + a", rows, weights=rows.w).fit(cov_type="HC3", use_t=True)
    assert study.to_frame().std_error.tolist() == pytest.approx(theirs.bse.tolist())
    assert study.to_frame().p.tolist() == pytest.approx(theirs.pvalues.tolist())
    assert study.tests["terms"][0]["p"] == pytest.approx(theirs.f_test(np.eye(4)[1:3]).pvalue)
    assert study.tests["overall"]["f"] == pytest.approx(theirs.fvalue)
    assert "Rows must be independent" in " ".join(study.notes)


@pytest.mark.parametrize("effects", [[], ["firm"]])
def test_clustered_errors_are_those_of_leaving_out_each_group(effects):
    table, forced = panel(), ["a", *effects]
    study = bs.infer(table, "y", groups="firm", include=forced, size=len(forced), method="forward")
    rows = table.iloc[study.inference_rows]
    assert rows.firm.value_counts().tolist() == [10] * 12
    formula = "y ~ a" + " + C(firm)" * len(effects)
    slope = smf.ols(formula, rows).fit().params.a
    without = np.array(
        [smf.ols(formula, rows[rows.firm != g]).fit().params.a for g in {*rows.firm}]
    )
    error = np.sqrt(11 / 12 * np.square(without - slope).sum())
    found = study.to_frame().set_index("name")
    assert found.std_error.a == pytest.approx(error)
    assert found.p.a == pytest.approx(2 * stats.t.sf(abs(slope) / error, 11))
    assert study.tests["terms"][-1]["p"] == pytest.approx(found.p.a)
    assert found.std_error.filter(like="firm").isna().all()
    assert "clustered" in str(study)


@pytest.mark.parametrize("groups", [None, "firm"])
@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_a_familys_errors_are_the_jackknife_of_its_working_regression(family, groups):
    table = panel()
    table["y"] = 1.0 * (table.y > 0) if family == "binomial" else np.rint(np.exp(table.y / 4))
    keywords = {"family": family, "groups": groups, "size": 2, "method": "forward"}
    study = bs.infer(table, formula="y ~ a + b", **keywords)
    rows = table.iloc[study.inference_rows]
    fit = smf.glm("y ~ a + b", rows, family=getattr(sm.families, family.title())()).fit(tol=1e-12)
    x, weights = fit.model.exog, fit.family.weights(fit.mu)
    working = x @ fit.params + fit.resid_working.to_numpy()
    expected = sm.WLS(working, x, weights).fit(cov_type="HC3").bse
    if groups:
        kept = [(rows.firm != g).to_numpy() for g in {*rows.firm}]
        moves = [sm.WLS(working[k], x[k], weights[k]).fit().params - fit.params for k in kept]
        expected = np.sqrt((1 - 1 / len(kept)) * np.square(moves).sum(axis=0))
    found = study.to_frame()
    assert found.std_error.tolist() == pytest.approx(list(expected), rel=1e-5)
    assert [term["p"] for term in study.tests["terms"]] == pytest.approx(found.p[1:].tolist())


def test_separation_does_not_shrink_the_errors():
    table = panel().assign(y=lambda t: 1.0 * ((t.y > 0) & (t.kind != "r")))
    keywords = {"formula": "y ~ kind", "family": "binomial", "size": 1, "method": "forward"}
    robust, classical = (
        bs.infer(table, std_errors=kind, **keywords).to_frame().std_error
        for kind in ("robust", "classical")
    )
    assert (robust >= classical * (1 - 1e-9)).all()


def test_a_factor_is_tested_without_its_reference_level():
    table = panel()
    table.loc[table.year == 2000, "kind"] = "first"
    study = bs.infer(table, formula="y ~ kind + a", order_by="year", size=2, method="forward")
    rows = table.iloc[study.inference_rows]
    assert set(rows.year) == set(range(2005, 2010))
    alone = bs.CandidateSet(rows, formula="y ~ kind + a", groups="year")
    assert study.tests["terms"][0] == pytest.approx(
        bs.verify(alone, ["kind", "a"]).tests["terms"][0]
    )


@pytest.mark.parametrize("intercept", [True, False])
def test_the_empty_model(intercept):
    study = bs.infer(panel(), "y", groups="firm", size=0, intercept=intercept)
    assert (len(study.tests["coefficients"]), study.tests["overall"]) == (intercept, None)


@pytest.mark.parametrize("keywords", [{"groups": "firm"}, {"order_by": "year"}], ids=str)
def test_a_resample_may_hold_fewer_groups_or_times_than_folds(keywords):
    keywords |= {"method": "forward", "criterion": "cv", "cv": 9}
    assert bs.stability(panel(firms=10), "y", resamples=3, **keywords).resamples == 3


def grouped_noise(seed, family="gaussian", effect=0.0, shared=1.0):
    """Only x0 has an `effect`. `shared` is the spread of the groups' own values."""
    rng, group = np.random.default_rng(seed), np.repeat(np.arange(40), 15)
    z = rng.normal(size=(600, 7)) + shared * rng.normal(size=(40, 7))[group]
    y = z[:, 0] + effect * z[:, 1]
    if family != "gaussian":
        y = 1.0 * (y > 0) if family == "binomial" else rng.poisson(np.exp(y / 3))
    return {"data": z[:, 1:], "response": y, "family": family, "groups": group}


@pytest.mark.slow
@pytest.mark.sampled
@pytest.mark.parametrize("family", ["gaussian", "binomial", "poisson"])
@pytest.mark.parametrize(
    ("keywords", "most"), [({}, 4), ({"criterion": "p"}, 8), ({"direction": "top_down"}, 8)]
)
def test_idle_columns_with_group_effects_are_seldom_selected(family, keywords, most):
    """Of these 60 idle columns, a third or more pass for real if rows count as independent."""
    models = [
        bs.stepwise(**grouped_noise(seed, family, 0.9), **keywords).best.terms for seed in range(12)
    ]
    assert all("x0" in terms for terms in models)
    assert sum(map(len, models)) - 12 <= most


def test_the_design_effect_is_kishs():
    """1 + (rows in a group − 1) × the column's and the errors' correlations within groups."""
    effects = [bs.verify(**grouped_noise(s, effect=2), terms=[]).design_effect for s in range(20)]
    assert np.mean(effects) == pytest.approx(1 + 14 / 4, rel=0.1)
    idle = [bs.verify(**grouped_noise(s, shared=0), terms=[]).design_effect for s in range(20)]
    assert idle.count(1) >= 18


def test_the_design_effect_is_that_of_the_columns_that_have_the_largest():
    """Three columns have Kish's 4.5, and three have 1."""
    effects = []
    for seed in range(30):
        given = grouped_noise(seed)
        given["data"][:, :3] = np.random.default_rng([seed, 1]).normal(size=(600, 3))
        effects.append(bs.verify(**given, terms=[]).design_effect)
    assert np.mean(effects) == pytest.approx(4.5, rel=0.12)


@pytest.mark.slow
@pytest.mark.parametrize("family", ["gaussian", "binomial"])
@pytest.mark.parametrize("solver", ["bnb", "highs"])
def test_the_proved_model_is_the_best_by_the_corrected_criterion(family, solver):
    given = grouped_noise(1, family, 0.9)
    result = bs.select(**given, solver=solver, warm_start=False, threads=1)
    x, y, scores = sm.add_constant(given["data"]), given["response"], {}
    for kept in itertools.product([False, True], repeat=6):
        model = (sm.OLS if family == "gaussian" else sm.Logit)(y, x[:, [True, *kept]])
        terms = tuple(f"x{place}" for place in np.flatnonzero(kept))
        scores[terms] = -2 * model.fit(disp=0).llf / result.best.design_effect
        scores[terms] += len(terms) * np.log(600)
    assert (result.criterion, result.status) == ("qbic", "optimal")
    assert tuple(result.best.terms) == min(scores, key=scores.get)
    assert result.path[0].qbic - result.best.qbic == pytest.approx(
        scores[()] - min(scores.values())
    )
    assert "QBIC" in str(result) and "design effect" in str(result)
    plain = bs.select(**given, dispersion=1, threads=1)
    assert plain.criterion == "bic" and plain.best.size > result.best.size


def test_an_outlying_group_does_not_raise_the_design_effect_past_the_size_of_a_group():
    given = grouped_noise(0, effect=1)
    given["data"][:15, 1] += 40
    given["response"][:15] += 5
    given["data"][15:30, 1] += 30
    given["response"][15:30] -= 8
    best = bs.stepwise(**given).best
    assert 2 < best.design_effect < 16 and "x0" in best.terms


def test_steps_are_tested_with_clustered_errors():
    given = grouped_noise(0, effect=0.9)
    step = bs.stepwise(**given, criterion="p").details["steps"][1]
    assert step["p"] == pytest.approx(bs.verify(**given, terms=["x0"]).tests["terms"][0]["p"])


@pytest.mark.slow
def test_an_idle_column_is_seldom_significant_in_an_autocorrelated_series():
    series = signal.lfilter([1], [1, -0.8], np.random.default_rng(0).normal(size=(200, 2, 600)))
    keywords = {"size": 1, "method": "forward", "order_by": np.arange(600)}
    p = np.array([bs.infer(x[:, None], y, **keywords).table[1]["p"] for x, y in series])
    assert 0.02 <= np.mean(p < 0.05) <= 0.09
