"""A factor of many levels is absorbed, and every answer is that of its dummies."""

import json

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from pytest import approx

import bestsubset as bs
from bestsubset.criteria import design_effect
from bestsubset.design.coding import model_matrix
from bestsubset.linalg.absorption import absorb
from bestsubset.linalg.observations import Observations
from bestsubset.losses import BINOMIAL, POISSON
from bestsubset.solvers.bnb.glm import minorant

FAMILIES = ("gaussian", "binomial", "poisson")
TERMS = ["x0", "x1", "firm", "year"]


def panel(family="gaussian", rows=360, firms=14, columns=5, seed=0, settled=False):
    """With `settled`, one firm has no events."""
    rng = np.random.default_rng(seed)
    firm, year = rng.permutation(rows) % firms, rng.integers(4, size=rows)
    x = rng.normal(size=(rows, columns)) + rng.normal(size=(firms, columns))[firm] * 0.7
    linear = 0.6 * x[:, 0] - 0.4 * x[:, 1] + 0.4 * rng.normal(size=firms)[firm] + 0.2 * year - 0.3
    y = {
        "gaussian": linear + rng.normal(size=rows),
        "binomial": 1.0 * (rng.logistic(size=rows) < linear),
        "poisson": 1.0 * rng.poisson(np.exp(linear)),
    }[family]
    table = pd.DataFrame(x).add_prefix("x")
    table.insert(2, "firm", [f"f{code:05}" for code in firm])
    return table.assign(year=np.array(list("abcd"))[year], y=y * (firm != 3) if settled else y)


@pytest.fixture
def both(monkeypatch):
    """The result of a call with the factor absorbed, and then with its dummies."""

    def run(function, *arguments, **keywords):
        for most in (5, 10**6):
            monkeypatch.setattr(model_matrix, "MOST_DUMMIES", most)
            yield function(*arguments, **{"include": ["firm"], **keywords})

    return run


@pytest.fixture
def absorbing(monkeypatch):
    monkeypatch.setattr(model_matrix, "MOST_DUMMIES", 5)


def assert_alike(ours, theirs, where=""):
    if isinstance(theirs, dict):
        assert list(ours) == list(theirs), where
        for key in theirs.keys() - {"seconds", "nodes", "trace", "absorbed", "digits", "equation"}:
            assert_alike(ours[key], theirs[key], f"{where}/{key}")
    elif isinstance(theirs, list):
        assert len(ours) == len(theirs), where
        for place, pair in enumerate(zip(ours, theirs, strict=True)):
            assert_alike(*pair, f"{where}/{place}")
    elif isinstance(theirs, float):
        assert ours == approx(theirs, rel=2e-6, abs=2e-6), where
    else:
        assert ours == theirs, where


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES)
def test_the_plain_call_absorbs_and_agrees_with_statsmodels(family):
    table = panel(family, rows=3600, firms=110, seed=3)
    result = bs.select(table, "y", include=["firm"], family=family, warm_start=False)
    best, kind = result.best, getattr(sm.families, family.capitalize())()
    theirs = smf.glm("y ~ " + " + ".join(best.terms), table, family=kind).fit()
    assert result.candidates.data.x.shape == (3600, 9) and best.status == "optimal"
    named = {name.replace("[T.", "["): value for name, value in theirs.params.items()}
    named["(Intercept)"] = named.pop("Intercept")
    assert best.coefficients == approx(named, abs=1e-6)
    assert (best.deviance, best.rank) == approx((theirs.deviance, 3600 - theirs.df_resid))
    assert best.log_likelihood == approx(theirs.llf)
    assert result.predict(table) == approx(theirs.fittedvalues.to_numpy(), abs=1e-6)


@pytest.mark.slow
@pytest.mark.sampled
@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(
    "keywords",
    [
        {},
        {"size": 3, "nbest": 3},
        {"criterion": "aicc", "weights": np.arange(360) % 3 + 0.5, "offset": np.arange(360) / 500},
        {"criterion": "ebicc", "include": ["year", "firm"]},
        {"criterion": "cv", "cv": 3},
        {"criterion": "cv", "cv": 3, "groups": "firm"},
        {"formula": "y ~ 0 + firm + x0 + poly(x1, 2) + x2", "criterion": "aic"},
        {"bounds": {"x0": (0, 0.3)}, "size": 3},
        {"ridge": 0.1, "size": 3},
    ],
    ids=lambda keywords: "-".join(keywords),
)
def test_select(both, family, keywords):
    ours, theirs = both(bs.select, panel(family), "y", family=family, warm_start=False, **keywords)
    assert (ours.candidates.absorbed, theirs.candidates.absorbed) == (
        None if "ridge" in keywords else "firm",
        None,
    )
    assert_alike(ours.to_dict(), theirs.to_dict())
    for name, values in theirs.best.diagnostics().items():
        assert ours.best.diagnostics()[name] == approx(values, abs=1e-6), name


@pytest.mark.slow
@pytest.mark.parametrize(
    "keywords",
    [
        {"criterion": "cp"},
        {"criterion": "adj_r2"},
        {"solver": "highs", "max_size": 3},
        {"solver": "highs", "size": 3, "constraints": [({"x0": 1, "x1": 1}, 0.5, None)]},
        {"solver": "highs", "size": 2, "family": "poisson"},
        {"solver": "highs", "size": 2, "include": []},
        {"loss": "absolute", "size": 2},
    ],
    ids=str,
)
def test_other_criteria_and_the_pyomo_route(both, keywords):
    table = panel(keywords.get("family", "gaussian"), rows=90, firms=8, columns=3)
    ours, theirs = both(bs.select, table, "y", **keywords)
    assert ours.status == theirs.status == "optimal"
    assert_alike(ours.best.to_dict(), theirs.best.to_dict())


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES)
def test_criteria_and_steps_allow_for_clusters(both, family):
    table, rng, clusters = panel(family, rows=600), np.random.default_rng(1), np.arange(600) % 25
    shocks = rng.normal(size=(25, 6))[clusters]
    table[["x2", "x3", "x4"]] += 3 * shocks[:, :3]
    # It is constant within firms, but for rounding.
    table["age"] = table.groupby("firm").x0.transform("first") + table.x2 - table.x2
    table.loc[shocks[:, 5] > 0.5, "y"] = 1.0 if family == "binomial" else 4.0
    ours, theirs = both(bs.select, table, "y", family=family, groups=clusters)
    assert ours.best.design_effect > 1.5
    assert_alike(ours.best.to_dict(), theirs.best.to_dict())
    ours, theirs = both(bs.stepwise, table, "y", family=family, groups=clusters, criterion="p")
    assert_alike(ours.details["steps"], theirs.details["steps"])


@pytest.mark.slow
@pytest.mark.sampled
@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("is_idle", [False, True])
@pytest.mark.parametrize(
    "keywords",
    [
        {},
        {"size": 2},
        {"criterion": "aic", "weights": np.arange(360) % 3 + 0.5, "include": ["x3"]},
        {"criterion": "ebic", "rules": [bs.at_most(1, ["x0", "x1"])], "max_size": 4},
        {"criterion": "cv", "cv": 3},
        {"formula": "y ~ 0 + firm + x0 + poly(x1, 2) + x2", "criterion": "aic"},
        {"nbest": 2},
        {"nbest": 3, "size": 2},
        {"groups": np.arange(360) // 12},
    ],
    ids=lambda keywords: "-".join(keywords),
)
def test_a_factor_that_is_not_forced_in(both, family, is_idle, keywords):
    table = panel(family, seed=2)
    if is_idle:
        table["firm"] = table.firm.to_numpy()[np.random.default_rng(0).permutation(360)]
    keywords = {"include": [], "family": family, "warm_start": False, **keywords}
    ours, theirs = both(bs.select, table, "y", **keywords)
    assert ours.candidates.is_two_way
    assert_alike(ours.to_dict(), theirs.to_dict())
    assert ours.predict(table) == approx(theirs.predict(table), abs=1e-6)


@pytest.mark.slow
@pytest.mark.sampled
@pytest.mark.parametrize("seed", range(24))
def test_the_two_branches_against_every_model(both, seed):
    rng = np.random.default_rng(seed)
    rows, criterion = rng.choice([22, 30, 60, 200]), [None, "aic", "aicc", "adj_r2"][seed % 4]
    table = panel(rows=rows, columns=6, seed=seed).drop(columns="year")
    table["y"] += seed % 3 * rng.normal(size=14)[table.firm.str[1:].astype(int)]
    if seed % 5 < 2:
        table["x5"] = table.x0 if seed % 5 else table.groupby("firm").x0.transform("first")
    keywords = {"include": [], "factors": ["firm"], "criterion": criterion, "warm_start": seed < 12}
    ours, theirs = both(bs.select, table, "y", **keywords)
    every = bs.all_subsets(table, "y", factors=["firm"]).groupby("size").rss.min()
    assert ours.candidates.is_two_way and ours.status == "optimal"
    assert (ours.criterion, ours.best.terms) == (theirs.criterion, theirs.best.terms)
    assert [fit.rss for fit in ours.path] == approx([every[fit.size] for fit in theirs.path])
    assert {fit.status for fit in ours.path} == {"optimal"}


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("nbest", [2, 16])
def test_an_average_where_the_factor_is_not_forced_in(both, family, nbest):
    table = panel(family, columns=2)
    results = both(bs.select, table, "y", include=[], family=family, nbest=nbest)
    ours, theirs = (result.average() for result in results)
    assert ours.importance == approx(theirs.importance)
    assert ours.coefficients == approx(theirs.coefficients, abs=1e-6)
    assert ours.std_errors["x0"] == approx(theirs.std_errors["x0"])
    for keywords in ({"backtransform": False}, {"level": 0.9, "unconditional": True}):
        expected = np.asarray(theirs.predict(table, **keywords))
        assert np.asarray(ours.predict(table, **keywords)) == approx(expected, abs=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("effect", [0, 2])
def test_studies_where_the_factor_is_not_forced_in(both, effect):
    table = panel(columns=3)
    table["y"] += effect * np.cos(table.firm.str[1:].astype(int))
    table["firm"] = table.firm if effect else table.firm.to_numpy()[::-1]
    ours, theirs = both(bs.infer, table, "y", include=[])
    assert ours.terms == theirs.terms and ("firm" in ours.terms) == bool(effect)
    assert_alike(
        *(next(row for row in each.table if row["name"] == "x0") for each in (ours, theirs))
    )
    ours, theirs = both(bs.stability, table, "y", include=[], resamples=4)
    assert_alike(ours.terms, theirs.terms)
    ours, theirs = both(bs.compare, table, "y", include=[], methods=["best_subset"], cv=3)
    assert_alike(ours.methods, theirs.methods)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("function", "keywords"),
    [
        (bs.select, {"nbest": 2}),
        (bs.select, {"groups": np.arange(3000) % 37, "family": "binomial"}),
        (bs.infer, {}),
        (bs.stability, {"resamples": 2}),
    ],
)
def test_a_candidate_of_many_levels_gets_no_dummies(function, keywords, monkeypatch):
    monkeypatch.delattr(bs.CandidateSet, "with_dummies")
    table = panel(keywords.get("family", "gaussian"), rows=3000, firms=500, columns=3)
    assert "x0" in str(function(table, "y", **keywords))


def test_some_dummies_give_nearly_the_design_effect_of_all(both, monkeypatch):
    monkeypatch.setattr(design_effect, "_MOST_DUMMIES", 40)
    rng, group = np.random.default_rng(0), np.arange(2400) // 20
    table = pd.DataFrame({"x": rng.normal(size=120)[group], "firm": np.arange(2400) // 4 % 120})
    table["y"] = rng.normal(size=120)[group] + rng.normal(size=2400)
    results = both(bs.select, table, "y", include=[], factors=["firm"], groups=group)
    ours, theirs = (result.best.design_effect for result in results)
    assert theirs > 2
    assert ours == approx(theirs, rel=0.15)


@pytest.mark.slow
def test_intervals_and_a_report_where_the_factor_is_not_forced_in(both, tmp_path):
    table = panel(columns=3)
    ours, theirs = both(bs.select, table, "y", include=[], criterion="aic")
    pd.testing.assert_frame_equal(ours.predict(table, level=0.8), theirs.predict(table, level=0.8))
    ours.report(tmp_path / "report.html")
    assert "13 coefficients of firm" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("rows", [20, 24, 32, 48])
def test_the_defaults_count_the_levels_when_rows_are_few(both, rows):
    ours, theirs = both(
        bs.select, panel(rows=rows, columns=8), "y", exclude=["year"], factors=["firm"]
    )
    assert (ours.criterion, ours.cap) == (theirs.criterion, theirs.cap)
    assert_alike(ours.best.to_dict(), theirs.best.to_dict())


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES[1:])
@pytest.mark.parametrize("cause", ["level", "first level", "column", "in a level", "small levels"])
def test_separation(both, family, cause):
    table = panel(family, settled="level" in cause, rows=42 if cause == "small levels" else 200)
    if cause == "column":
        table["x1"] = (table.y == 0) * (np.arange(200) % 9 == 0) + (table.firm == "f00005") * 2.0
    if cause == "in a level":
        table["x1"] *= table.firm == "f00003"
    reference = {"firm": "f00003"} if cause == "first level" else {}
    ours, theirs = both(bs.verify, table, "y", TERMS, family=family, reference=reference, strata="")
    assert ours.separated == theirs.separated != []
    assert ours.deviance == approx(theirs.deviance, abs=1e-7)
    assert ours.coefficients == approx(theirs.coefficients, abs=1e-5)


@pytest.mark.slow
@pytest.mark.sampled
@pytest.mark.parametrize("family", FAMILIES[1:])
@pytest.mark.parametrize("has_constant", [False, True])
def test_a_sum_of_squares_bounds_the_deviance(absorbing, monkeypatch, family, has_constant):
    table, made = panel(family, rows=6000, firms=400, columns=6, settled=True), []
    table["x3"] += table.x0  # a rival
    if has_constant:
        table["x5"] = table.groupby("firm").x5.transform("first")

    def recorded(search, highest):
        made.append((search.problem, highest, minorant.minorant(search, highest)))
        return made[-1][-1]

    monkeypatch.setattr("bestsubset.solvers.bnb.run.minorant", recorded)
    keywords = {"include": ["firm"], "family": family, "exclude": ["year"], "criterion": "aic"}
    monkeypatch.setattr("bestsubset.search.tuning.TUNING.complete_family_path_terms", 0)
    best, every = bs.select(table, "y", **keywords).best, bs.all_subsets(table, "y", **keywords)
    assert best.status == "optimal" and tuple(best.terms) == every.terms[0]
    problem, highest, lower = made[0]
    near = every[every.deviance <= highest]
    assert len(near) > 3
    for terms, deviance in zip(near.terms, near.deviance, strict=True):
        rss = lower.least_squares(tuple(map(problem.names.index, terms))).rss
        assert deviance - 5 < rss <= deviance


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES[1:])
def test_folds_are_bounded_size_by_size(monkeypatch, family):
    table, bounded = panel(family, rows=3000, firms=150, columns=7).drop(columns="year"), []

    def recorded(search, highest):
        if lower := minorant.minorant(search, highest):
            bounded.append(search.goal.sizes)
        return lower

    monkeypatch.setattr("bestsubset.solvers.bnb.run.minorant", recorded)
    keywords = {"include": ["firm"], "family": family}
    result = bs.select(table, "y", cv=2, **keywords)
    path = result.path
    every = bs.all_subsets(table, "y", **keywords).groupby("size").deviance.min()
    assert bounded.count((6,)) >= 2 and result.details["validation"]["share_proved"] == 1
    assert [fit.deviance for fit in path] == approx(every.tolist(), rel=1e-9)
    assert {fit.status for fit in path} == {"optimal"}


@pytest.mark.parametrize("family", [BINOMIAL, POISSON])
@pytest.mark.parametrize("radius", [0.05, 0.5, 3])
def test_a_best_effect_stays_within_its_bound(family, radius):
    rng, codes = np.random.default_rng(0), np.arange(900) % 300
    raw = Observations(np.zeros((900, 1)), np.zeros(900))
    absorbed = absorb(raw, 0, codes, 300, False).absorbed
    middle = 2 * rng.normal(size=900)
    y, weights = family.mean(middle + 1e-3 * rng.normal(size=900)), family.information(middle)
    change = absorbed.demeaned(weights, radius * rng.choice([-1.0, 1.0], 900))
    effects = np.zeros(300)
    for _ in range(200):
        moved = middle + change + effects[codes]
        step = absorbed.totals(y - family.mean(moved)) / absorbed.totals(family.information(moved))
        effects += step.clip(-0.2, 0.2)
    bound = minorant._effect_moves(absorbed, np.abs(change), weights, y - family.mean(middle))
    assert 0.1 < (np.abs(effects) / bound).max() <= 1


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES)
def test_a_column_that_is_constant_within_levels_is_aliased(both, family):
    table = panel(family)
    table["age"] = 0.1 * table.firm.str[1:].astype(int) % 0.7
    table["sum"] = table.x0 + 1e3 * table.age
    for terms in (["x0", "firm", "age"], ["x0", "firm", "sum"]):
        ours, theirs = both(bs.verify, table, "y", terms, family=family)
        assert (ours.rank, ours.not_identifiable) == (theirs.rank, theirs.not_identifiable)
        assert ours.predict(table) == approx(theirs.predict(table))
    ours, theirs = both(bs.select, table, "y", family=family, exclude=["sum"], warm_start=False)
    assert ours.best.terms == theirs.best.terms and "age" not in ours.best.terms


def test_a_listed_model_gains_nothing_from_a_columns_rounding(both):
    table = panel(columns=3)
    table["age"] = table.groupby("firm").x0.transform("first") + table.x2 - table.x2
    ours, theirs = both(bs.select, table, "y", within=20)
    assert any("age" in fit.terms for fit in ours.top)
    pd.testing.assert_frame_equal(ours.to_frame(), theirs.to_frame(), atol=1e-6)


@pytest.mark.parametrize("include", [[], ["firm"]])
def test_a_response_that_is_constant_within_levels(absorbing, include):
    table = panel().assign(y=lambda rows: rows.groupby("firm").y.transform("first"))
    best = bs.select(table, "y", include=include).best
    assert (best.terms, best.exact, best.status) == (["firm"], True, "optimal")
    assert best.predict(table) == approx(table.y.to_numpy())


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES[::2])
@pytest.mark.parametrize("include", [[], ["firm"]])
def test_a_checkpoint(absorbing, tmp_path, family, include):
    table, keywords = panel(family), {"include": include, "family": family}
    expected = bs.select(table, "y", **keywords).best
    for _ in range(2):
        best = bs.select(table, "y", checkpoint=tmp_path / "search", **keywords).best
        assert best.status == "optimal" and best.coefficients == approx(expected.coefficients)
    table["y"] += table.firm == "f00001"
    with pytest.raises(bs.InputError, match="differs"):
        bs.select(table, "y", checkpoint=tmp_path / "search", **keywords)


def test_large_means_cost_no_digits(absorbing):
    table = panel().round(3).assign(x0=lambda rows: np.round(rows.x0 * 64))
    near = bs.verify(table, "y", TERMS, include=["firm"])
    far = bs.verify(table.assign(x0=table.x0 + 2.0**44), "y", TERMS, include=["firm"])
    assert far.rss == approx(near.rss, rel=1e-12)
    assert list(far.coefficients.values())[1:] == approx(list(near.coefficients.values())[1:])


@pytest.mark.slow
@pytest.mark.sampled
@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(
    "keywords",
    [
        {"std_errors": "classical"},
        {"weights": np.arange(360) % 3 + 0.5},
        {"groups": "firm"},
        {"groups": np.arange(360) % 31},
        {"order_by": np.arange(360)},
    ],
    ids=lambda keywords: "-".join(keywords),
)
def test_infer(both, family, keywords):
    ours, theirs = both(bs.infer, panel(family), "y", family=family, size=4, **keywords)
    listed = [row for row in theirs.tests["coefficients"] if row["name"][0] in "xy"]
    assert_alike(ours.tests["coefficients"], listed)
    classical = "std_errors" in keywords
    terms = [row for row in theirs.tests["terms"] if classical or row["name"] != "firm"]
    assert_alike(ours.tests["terms"], terms)
    if classical:
        assert_alike(ours.tests["overall"], theirs.tests["overall"])
    assert "firm are absorbed" in " ".join(ours.notes) and "firm[" not in str(ours)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_named_model_with_its_intervals_saved(both, family, tmp_path):
    table = panel(family)
    ours, theirs = both(bs.verify, table, "y", TERMS, family=family, against=["firm", "x0"])
    assert_alike(ours.tests["nested"], theirs.tests["nested"])
    ours.save(path := tmp_path / "model.json", intervals=True)
    expected = theirs.predict(table, level=0.9, scale="link")
    for model in (ours, bs.load(path)):
        pd.testing.assert_frame_equal(model.predict(table, level=0.9, scale="link"), expected)
        with pytest.raises(bs.InputError, match="'new'"):
            model.predict(table.assign(firm="new"))
    for term in ("x0", "firm"):
        pd.testing.assert_frame_equal(ours.effect(term), theirs.effect(term))
    assert ours.to_statsmodels().bse.to_numpy() == approx(theirs.to_statsmodels().bse.to_numpy())
    record = json.loads(path.read_text())
    record["intervals"]["term"] = 0
    path.write_text(json.dumps(record))
    with pytest.raises(bs.InputError, match="damaged"):
        bs.load(path)


def test_a_named_model_may_lack_the_factor(both):
    for terms, against in ((["x0"], None), (TERMS, ["x0"])):
        ours, theirs = both(bs.verify, panel(), "y", terms, against=against)
        assert_alike(ours.to_dict(), theirs.to_dict())


@pytest.mark.slow
@pytest.mark.sampled
@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(
    ("name", "keywords"),
    [
        ("stepwise", {"direction": "both", "criterion": "p"}),
        ("stepwise", {"direction": "backward", "criterion": "cv", "cv": 3}),
        ("lasso", {"cv": 2, "groups": "firm"}),
        ("lasso", {"relaxed": True, "penalty": 0.05, "cv": 2}),
        ("stability", {"resamples": 3, "groups": "firm", "size": 3}),
        ("compare", {"methods": ["best_subset", "forward"], "cv": 2, "criterion": "bic"}),
    ],
    ids=str,
)
def test_other_methods_and_studies(both, family, name, keywords):
    ours, theirs = both(getattr(bs, name), panel(family), "y", family=family, **keywords)
    if name != "lasso":
        return assert_alike(ours.to_dict(), theirs.to_dict())
    assert ours.best.coefficients == approx(theirs.best.coefficients, abs=1e-4)
    errors = ([p["error"] for p in each.details["validation"]["curve"]] for each in (ours, theirs))
    assert next(errors) == approx(next(errors), rel=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES)
def test_every_model_and_the_average_of_the_near_best(both, family):
    table = panel(family, columns=4)
    pd.testing.assert_frame_equal(*both(bs.all_subsets, table, "y", family=family))
    ours, theirs = both(bs.select, table, "y", family=family, within=7, criterion="aic")
    assert_alike(*([fit.to_dict() for fit in each.top] for each in (ours, theirs)))
    pd.testing.assert_frame_equal(ours.to_frame(), theirs.to_frame(), atol=1e-6)
    ours, theirs = ours.average(), theirs.average()
    assert ours.coefficients == approx(theirs.coefficients, abs=1e-6)
    assert ours.std_errors["x0"] == approx(theirs.std_errors["x0"])
    assert ours.predict(table) == approx(theirs.predict(table))
    assert ours.conditional == approx(theirs.conditional, abs=1e-6)
    for keywords in ({"backtransform": False}, {"level": 0.9}):
        expected = np.asarray(theirs.predict(table, **keywords))
        assert np.asarray(ours.predict(table, **keywords)) == approx(expected, rel=1e-5)
    assert "13 coefficients of firm" in str(ours) and "firm[" not in str(ours)


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES)
def test_intervals_after_selection(both, family):
    table = panel(family, columns=3)
    ours, theirs = both(bs.select, table, "y", family=family, size=3)
    pd.testing.assert_frame_equal(ours.predict(table, level=0.8), theirs.predict(table, level=0.8))


def test_the_estimator(both):
    table = panel()
    x, new = table.drop(columns="y"), table.drop(columns="y").assign(firm="new")
    ours, theirs = both(lambda **keywords: bs.BestSubsetRegressor(**keywords).fit(x, table.y))
    assert ours.coef_ == approx(theirs.coef_) and ours.predict(new) == approx(theirs.predict(new))


def test_the_widest_is_absorbed_and_has_no_limit_on_its_levels():
    table = panel(rows=36_000, firms=12_000, columns=3)
    table["year"] = np.arange(36_000) % 120
    formula = "y ~ C(year) + firm + x0 + x1 + x2"
    result = bs.select(table, formula=formula, include=["C(year)", "firm"], size=4)
    assert result.candidates.absorbed == "firm" and result.best.terms[2:] == ["x0", "x1"]
    assert result.best.rank == 12_000 + 119 + 2 and len(str(result).splitlines()) < 150
    with pytest.raises(bs.InputError, match="12,000 levels"):
        bs.select(table, "y", include=["firm"], ridge=0.1)
