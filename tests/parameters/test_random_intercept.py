"""A random intercept, against R's lme4 and against brute force."""

import json
import math
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import GroupKFold

import bestsubset as bs
from bestsubset.cli.commands import run
from bestsubset.design.weights import Subsample
from bestsubset.solvers.bnb.mixed import MixedEngine
from tests.campaign import parameters as oracle

R = json.loads(Path(__file__).with_name("r_fits.json").read_text())
ROWS, NEW = pd.DataFrame(R["rows"]), pd.DataFrame(R["new"])
TERMS = "a + b + c + f + (1 | site)"
ASKED = {
    "gaussian": {"formula": f"y ~ {TERMS}"},
    "weighted": {"formula": f"y ~ {TERMS}", "weights": "w"},
    "binomial": {"formula": f"event ~ {TERMS}"},
    "trials": {"formula": f"cbind(dead, trials - dead) ~ {TERMS}", "dispersion": 1},
    "poisson": {"formula": f"count ~ {TERMS} + offset(log(years))", "family": "poisson"},
    "mixed_negbin": {"formula": f"spread ~ offset(log(years)) + {TERMS}", "family": "negbin"},
}
ASKED["poisson"]["dispersion"] = 1
FAMILIES = ("gaussian", "binomial", "poisson", "negbin")
SLOW = pytest.mark.slow


def models_of(kind):
    return {tuple(model["terms"]): model for model in R["fits"][kind]["models"]}


def tolerance(kind):
    return 5e-3 if kind == "mixed_negbin" else 1e-4  # glmer.nb stops early


def assert_as_in_r(fit, kind):
    theirs = models_of(kind)[tuple(fit.terms)]
    for name in ("aic", "bic", "log_likelihood"):
        assert getattr(fit, name) == pytest.approx(theirs[name], abs=tolerance(kind))
    for name in ("group_variance", "theta"):
        assert (getattr(fit, name) or 0) == pytest.approx(theirs[name] or 0, rel=tolerance(kind))


def grouped(seed, family="gaussian", groups=20, each=10, slope=0.6, spread=0.8):
    """x0 and x1 matter, and x1 and x2 are constant within groups."""
    rng, g = np.random.default_rng(seed), np.arange(groups).repeat(each)
    table = pd.DataFrame(rng.normal(size=(len(g), 5))).add_prefix("x").assign(g=g)
    table[["x1", "x2"]] = rng.normal(size=(groups, 2))[g]
    linear = slope * (table.x0 + 1.5 * table.x1) + spread * rng.normal(size=groups)[g]
    return table.assign(y=oracle.drawn(rng, family, linear.to_numpy()))


@pytest.mark.parametrize("kind", ASKED)
def test_a_named_model_is_that_of_lme4(kind):
    fit, theirs = bs.verify(ROWS, terms=list("abcf"), **ASKED[kind]), R["fits"][kind]
    assert_as_in_r(fit, kind)
    table, close = pd.DataFrame(fit.tests["coefficients"]), {"abs": tolerance(kind)}
    assert list(fit.coefficients.values()) == pytest.approx(theirs["estimate"], **close)
    assert table.estimate.tolist() == pytest.approx(theirs["estimate"], **close)
    assert table.std_error.tolist() == pytest.approx(theirs["std_error"], **close)
    assert table.df[[0, 3]].tolist() == [12, 12]  # 14 groups, less the intercept and c
    assert fit.group_effects == pytest.approx(theirs["effects"], **close)
    assert fit.diagnostics()["fitted"] == pytest.approx(
        theirs["fitted"], rel=2 * tolerance(kind), **close
    )
    assert fit.predict(NEW) == pytest.approx(theirs["new"], rel=2 * tolerance(kind), **close)
    assert fit.predict(NEW.drop(columns="site"))[2] == fit.predict(NEW)[2]
    gain = fit.log_likelihood - models_of(kind)["a", "b", "f"]["log_likelihood"]
    assert fit.tests["terms"][2]["chi2"] == pytest.approx(2 * gain, **close)
    assert "likelihood-ratio" in str(fit)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "solver"),
    [*((kind, "bnb") for kind in ASKED), ("gaussian", "highs"), ("binomial", "highs")],
)
def test_both_routes_choose_as_brute_force_with_lme4_does(kind, solver):
    models, criterion = models_of(kind), "aic" if solver == "bnb" else "bic"
    result = bs.select(ROWS, criterion=criterion, solver=solver, warm_start=False, **ASKED[kind])
    best = min(models, key=lambda terms: models[terms][criterion])
    assert (tuple(result.best.terms), result.status, len(result.path)) == (best, "optimal", 5)
    for fit in (result.best, *result.path):
        assert_as_in_r(fit, kind)
    assert "held fixed" in " ".join(str(result).split())
    assert result.to_dict()["best"]["group_variance"] == result.best.group_variance


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["gaussian", pytest.param("binomial", marks=SLOW)])
def test_lists_averages_and_steps_have_each_models_own_variance(kind):
    models = models_of(kind)
    ranked = sorted(models, key=lambda terms: models[terms]["aic"])
    near = [terms for terms in ranked if models[terms]["aic"] <= models[ranked[0]]["aic"] + 4]
    result = bs.select(ROWS, criterion="aic", within=4, **ASKED[kind])
    assert (result.complete, [tuple(fit.terms) for fit in result.top]) == (True, near)
    for fit in result.top:
        assert_as_in_r(fit, kind)
    each = sum(fit.weight * fit.predict(NEW) for fit in result.top)
    assert result.average().predict(NEW, backtransform=False) == pytest.approx(each)
    assert result.average().predict(NEW) == pytest.approx(each, abs=0.02)
    assert bs.all_subsets(ROWS, criterion="aic", **ASKED[kind]).terms.tolist() == ranked
    terms = set()
    for step in bs.stepwise(ROWS, criterion="aic", direction="backward", **ASKED[kind]).steps:
        terms ^= set(step["terms"])
        assert step["value"] == pytest.approx(models[tuple(sorted(terms))]["aic"], abs=1e-4)


def test_folds_learn_the_variance_from_their_training_rows():
    table, splitter, total = grouped(0, groups=30, each=5), GroupKFold(3), 0.0
    result = bs.select(table, "y", random="g", cv=splitter)
    x, y, g = np.column_stack([np.ones(150), table.iloc[:, :5]]), table.y.values, table.g.values
    for training, held in splitter.split(table, groups=g):
        fit = oracle.fitted("gaussian", x[training], y[training], g[training])
        covariance = np.eye(len(held)) + fit.variance * (g[held, None] == g[held])
        misses = y[held] - x[held] @ fit.beta
        total += misses @ np.linalg.solve(covariance, misses)
    assert result.details["validation"]["curve"][-1]["error"] == pytest.approx(total / 150, 1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_frequencies_are_repeated_rows(family):
    table, asked = grouped(0, family, 12, 4).assign(n=np.arange(48) % 3 + 1), {"random": "g"}
    short = bs.select(table, "y", family=family, frequencies="n", **asked).best
    repeated = table.loc[table.index.repeat(table.n)].drop(columns="n")
    long = bs.select(repeated, "y", family=family, **asked).best
    assert short.terms == long.terms
    assert (short.group_variance, short.bic) == pytest.approx((long.group_variance, long.bic), 1e-4)


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_groups_that_do_not_differ_give_the_plain_fit(family):
    one = grouped(0, family, 1, 30, spread=0)[["x0", "x3", "y"]]
    table = pd.concat([one.assign(g=g) for g in range(6)])
    result = bs.select(table, "y", random="g")
    plain = bs.verify(table, "y", result.best.terms)
    assert (result.status, result.best.group_variance) == ("optimal", 0)
    assert result.best.log_likelihood == pytest.approx(plain.log_likelihood)
    assert result.predict(table) == pytest.approx(plain.predict(table))
    assert "group variance is 0" in " ".join(result.notes)


@pytest.mark.parametrize(("each", "family"), [(1, "poisson"), (3, "poisson"), (10, "negbin")])
def test_poisson_counts_get_a_dispersion_only_if_they_vary_too_much_within_groups(each, family):
    table = grouped(3, family, 240 // each, each)
    fit = bs.verify(table, "y", ["x0", "x1"], family="poisson", random="g")
    assert fit.dispersion > 2 if family == "negbin" else fit.dispersion == 1


@pytest.mark.parametrize("family", FAMILIES[1:])
def test_a_nodes_bound_is_under_its_fit_and_close_to_it(family, monkeypatch):
    gaps, solve = [], MixedEngine._solve

    def checked(engine, terms, *others):
        if solved := solve(engine, terms, *others):
            least = engine._problem.penalised(tuple(sorted(terms))).objective
            gaps.append(least - solved.fit.lowest)
        return solved

    monkeypatch.setattr(MixedEngine, "_solve", checked)
    bs.select(grouped(2, family), "y", family=family, random="g", size=2, warm_start=False)
    assert 0 < min(gaps) < 0.1


def test_a_separated_model_gets_finite_coefficients():
    table = grouped(1, "binomial")
    table["x3"] = (table.y == 1) & (table.index % 5 == 0)
    best = bs.select(table, "y", random="g", criterion="aic").best
    assert (best.status, best.separated) == ("optimal", [list(best.coefficients)[-1]])
    assert max(best.coefficients.values()) < 8


def test_a_group_that_is_drawn_twice_is_two_groups():
    table = grouped(0, groups=8, each=4)
    rows = np.repeat(np.arange(32), np.repeat([2, 0, 1, 3, 1, 0, 1, 1], 4))
    resample = bs.CandidateSet(table, "y", random="g").on_rows(Subsample(rows))
    drawn = table.iloc[rows].assign(g=lambda t: 10 * t.g + t.groupby(level=0).cumcount())
    theirs = bs.verify(drawn, "y", ["x0"], random="g")
    assert bs.verify(resample, ["x0"]).group_variance == pytest.approx(theirs.group_variance)


def test_the_command_saves_a_model_that_knows_its_groups(tmp_path, capsys):
    table, model = (
        grouped(0).assign(g=lambda rows: rows.g.map("s{:03}".format)),
        tmp_path / "m.json",
    )
    table.to_csv(path := tmp_path / "rows.csv", index=False)
    run(["select", str(path), "-y", "y", "--random", "g", "--save", str(model)])
    capsys.readouterr()
    run(["predict", str(model), str(path), "--json"])
    best = bs.select(table, "y", random="g").best
    assert json.loads(capsys.readouterr().out)["predictions"] == pytest.approx(best.predict(table))
    assert bs.load(model).group_variance == pytest.approx(best.group_variance)
    assert json.loads(model.read_text())["format"] == 3


@pytest.mark.slow
@pytest.mark.parametrize("family", ["gaussian", pytest.param("poisson", marks=SLOW)])
def test_a_checkpoint_is_resumed_for_the_same_model_only(family, tmp_path):
    table, asked = grouped(0, family), {"family": family, "checkpoint": tmp_path / "search"}
    first, again = (bs.select(table, "y", random="g", **asked) for _ in range(2))
    assert (again.status, again.best.bic) == ("optimal", first.best.bic)
    assert again.nodes < first.nodes
    with pytest.raises(bs.InputError, match="the random intercept"):
        bs.select(table, "y", groups="g", **asked)


@pytest.mark.parametrize(
    ("formula", "terms", "intercept"),
    [
        ("y ~ (1 | g) + x0", ("x0",), True),
        ("y ~ 0 + x0 + (1|g)", ("x0",), False),
        ("y ~ . + (1 | g) - x1 - x2", ("x0", "x3", "x4"), True),
    ],
)
def test_formulas(formula, terms, intercept):
    candidates = bs.CandidateSet(grouped(0), formula=formula)
    assert (candidates.terms, candidates.data.intercept) == (terms, intercept)
    assert candidates.to_dict()["random"] == "g"


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [
        ({"formula": "y ~ x0 + (x0 | g)"}, "Random slopes"),
        ({"formula": "y ~ x0 + (1 + x0 || g)"}, "Random slopes"),
        ({"formula": "y ~ x0 + (1 | g) + (1 | h)"}, "second grouping"),
        ({"formula": "y ~ x0 + (1 | h/g)"}, "second grouping"),
        ({"formula": "y ~ x0 * (1 | g)"}, "a term of its own"),
        ({"formula": "y ~ x0 + (1 | g)", "groups": "h"}, "second grouping"),
        ({"formula": "Surv(exp(y)) ~ x0 + (1 | g)"}, "and not for"),
        ({"random": ["g", "h"]}, "second grouping"),
        ({"random": "x0"}, "has one row"),
        ({"random": "g", "order_by": "x0"}, "order_by"),
        ({"random": "g", "survey_weights": "w"}, "scale of these weights"),
        ({"random": "g", "ridge": 0.1}, "cannot go with ridge"),
        ({"random": "g", "loss": "absolute"}, "cannot go with loss"),
        ({"random": "g", "bounds": (-1, 1)}, "cannot go with bounds"),
        ({"random": "g", "criterion": "cp"}, "not defined"),
    ],
)
def test_what_is_not_offered_is_refused_by_name(keywords, cause):
    table = grouped(0).assign(h=lambda rows: rows.g // 4, w=lambda rows: np.exp(rows.x4))
    with pytest.raises(bs.InputError, match=cause):
        bs.select(table, None if "formula" in keywords else "y", **keywords)


@pytest.mark.slow
@SLOW
@pytest.mark.parametrize("family", FAMILIES)
def test_the_default_on_noise_and_on_a_signal(family):
    for slope, terms in ((0, []), (0.7, ["x0", "x1"])):
        table = grouped(0, family, 40, 8, slope)
        assert bs.select(table, "y", family=family, random="g").best.terms == terms


@pytest.mark.slow
@SLOW
@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_the_other_analyses_take_it(family, tmp_path):
    table, asked = grouped(0, family, 30, 6), {"family": family, "random": "g"}
    table = table.drop(columns="x2").assign(x3=table.x3.mask(table.index % 6 == 0))
    chosen = [
        bs.stepwise(table, "y", cv=2, **asked).best,
        bs.infer(table, "y", **asked),
        bs.select(table, "y", size=3, rules=[bs.requires("x0", "x4")], **asked).best,
    ]
    assert all({"x0", "x1"} <= set(each.terms) for each in chosen)
    assert "x0" in bs.lasso(table, "y", cv=2, **asked).best.terms
    scores = bs.compare(table, "y", methods=["best_subset"], cv=2, criterion="bic", **asked)
    assert math.isfinite(scores.methods[0]["error"])
    result = bs.select(table, "y", **asked)
    assert result.bootstrap(resamples=2).inclusion["x0"] == 1
    if family != "gaussian":  # a report is slow, and intervals repeat the selection ten times
        return
    result.report(tmp_path / "report.html")
    new = grouped(1, family, 200, 2).assign(g=-1)
    limits = result.predict(new, level=0.9)
    assert 0.8 < new.y.between(limits.low, limits.high).mean() < 0.99


def test_the_treatment_of_arabidopsis_is_kept(data_folder):
    formula = "total.fruits ~ nutrient + amd + rack + status + (1 | gen)"
    asked = {"formula": formula, "family": "negbin", "criterion": "aic"}
    result = bs.select(data_folder / "arabidopsis.csv", **asked)
    assert result.status == "optimal"
    assert {"nutrient", "amd"} <= set(result.best.terms)
