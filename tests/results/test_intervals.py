import json
import pickle

import matplotlib
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import stats

import bestsubset as bs
from bestsubset.cli import commands
from bestsubset.design.coding import coding
from bestsubset.results.uncertainty import EventRates, Scored
from bestsubset.validation.folds import make_folds


def draw(rows, seed):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(rows, 3)), columns=[*"abc"])
    table = table.assign(f=rng.choice([*"pqr"], rows), w=rng.uniform(0.5, 3, rows))
    signal = table.a + 0.5 * (table.f == "q")
    return table.assign(
        y=signal + rng.normal(size=rows),
        pos=np.exp(signal + rng.normal(size=rows) / 2),
        hit=(rng.logistic(size=rows) < signal) * 1,
        n=rng.poisson(table.w * np.exp(1 + signal / 2)),
    )


TABLE, NEW = draw(120, 0), draw(6, 1).set_axis([*"uvwxyz"])
TERMS = ["f", "a", "b", "f:a"]
RIGHT = "f + a + b + f:a"
FAMILIES = {
    "y": {},
    "hit": {"family": "binomial"},
    "n": {"family": "poisson", "offset": "log(w)"},
}


def named(response, **keywords):
    return bs.verify(TABLE, TERMS, formula=f"{response} ~ {RIGHT}", **keywords)


def reference(response):
    if response == "y":
        return smf.ols(f"y ~ {RIGHT}", TABLE).fit(), {}
    if response == "hit":
        return smf.glm(f"hit ~ {RIGHT}", TABLE, family=sm.families.Binomial()).fit(), {}
    model = smf.glm(f"n ~ {RIGHT}", TABLE, family=sm.families.Poisson(), offset=np.log(TABLE.w))
    return model.fit(), {"offset": np.log(NEW.w).to_numpy()}


@pytest.mark.parametrize("weights", [None, "w"])
def test_a_named_model_has_the_classical_intervals_and_anova(weights):
    fit = named("y", weights=weights)
    theirs = smf.wls(f"y ~ {RIGHT}", TABLE, weights=TABLE.w if weights else 1.0).fit()
    wanted = theirs.get_prediction(NEW, weights=NEW.w if weights else 1.0).summary_frame(0.1)
    ours = fit.predict(NEW, level=0.9)
    assert list(ours) == ["prediction", "low", "high"] and ours.index.equals(NEW.index)
    assert ours.to_numpy() == pytest.approx(wanted[["mean", "obs_ci_lower", "obs_ci_upper"]].values)
    handed = fit.to_statsmodels()
    for kind in (2, 3):
        found, table = (sm.stats.anova_lm(each, typ=kind) for each in (handed, theirs))
        assert found.F[TERMS].to_numpy() == pytest.approx(table.F[TERMS].to_numpy())
    sequential = sm.stats.anova_lm(handed)
    assert sequential.sum_sq.sum() == pytest.approx(theirs.centered_tss)
    assert sequential.F["f:a"] == pytest.approx(table.F["f:a"])


@pytest.mark.parametrize("response", FAMILIES)
def test_statsmodels_takes_raw_rows(response):
    handed, (theirs, offset) = (
        named(response, **FAMILIES[response]).to_statsmodels(),
        reference(response),
    )
    wanted = theirs.get_prediction(NEW, **offset).summary_frame().to_numpy()
    assert handed.get_prediction(NEW).summary_frame().to_numpy() == pytest.approx(wanted, rel=1e-4)
    assert handed.predict(NEW).to_numpy() == pytest.approx(wanted[:, 0], rel=1e-4)
    assert len(handed.predict(handed.model.exog)) == len(TABLE)
    ours, tests = (each.wald_test_terms(scalar=True).table.pvalue for each in (handed, theirs))
    assert ours["f:a"] == pytest.approx(tests["f:a"], rel=1e-3)


@pytest.mark.parametrize("response", FAMILIES)
def test_the_statsmodels_fit_can_be_pickled(response):
    fit = named(response, **FAMILIES[response])
    handed = pickle.loads(pickle.dumps(fit.to_statsmodels()))
    assert handed.predict(NEW).to_numpy() == pytest.approx(fit.predict(NEW), rel=1e-4)


def test_statsmodels_adds_a_gaussian_offset():
    fit = named("y", offset="w")
    found = fit.to_statsmodels().get_prediction(NEW).conf_int(obs=True)
    assert found == pytest.approx(fit.predict(NEW, level=0.95)[["low", "high"]].to_numpy())


def test_splines_and_cuts_have_intervals_and_effects():
    terms = ["bs(a, df=5)", "cut(b, c(-9, 0, 1, 9))"]
    fit = bs.verify(TABLE, terms, formula=f"y ~ {' + '.join(terms)}")
    knots = np.quantile(TABLE.a, [1 / 3, 2 / 3])
    powers = [TABLE.a**power for power in range(4)] + [(TABLE.a - k).clip(0) ** 3 for k in knots]
    theirs = sm.OLS(TABLE.y, np.column_stack([*powers, TABLE.b > 0, TABLE.b > 1])).fit()
    found = fit.predict(TABLE, level=0.95)[["low", "high"]].to_numpy()
    assert found == pytest.approx(theirs.get_prediction().conf_int(obs=True))
    assert fit.predict(NEW.assign(b=10.0), level=0.95).isna().all(axis=None)
    assert fit.effect(terms[1]).prediction.nunique() == 3


def test_named_families():
    wanted = reference("hit")[0].get_prediction(NEW).conf_int()
    ours = named("hit", **FAMILIES["hit"]).predict(NEW, level=0.95)
    assert ours[["low", "high"]].to_numpy() == pytest.approx(wanted, rel=1e-4)
    assert "for the probability" in ours.attrs["interval"]
    fit, (theirs, offset) = named("n", **FAMILIES["n"]), reference("n")
    link = fit.predict(NEW, level=0.95, scale="link")[["low", "high"]].to_numpy()
    assert np.exp(link) == pytest.approx(theirs.get_prediction(NEW, **offset).conf_int(), rel=1e-4)
    counts = fit.predict(NEW, level=0.9)
    low, high = stats.poisson.interval(0.9, counts.prediction)
    assert (low - counts.low).between(0, 2).all() and (counts.high - high).between(0, 2).all()


def spreads(fit, rows):
    """√(1 + leverage), without the intercept's part."""
    return np.sqrt(1 + fit.get_prediction(rows).var_pred_mean / fit.scale - 1 / fit.nobs)


def test_intervals_after_selection_come_from_selecting_in_each_fold():
    table, errors = TABLE[[*"abcy"]], []
    result = bs.select(table, "y", size=2, threads=1)
    for held, *_ in make_folds(result.candidates, None, 1).held_out:
        rest = table.drop(held)
        fits = [smf.ols(f"y ~ {pair}", rest).fit() for pair in ("a + b", "a + c", "b + c")]
        best, rows = min(fits, key=lambda fit: fit.ssr), table.loc[held]
        errors += [*((rows.y - best.predict(rows)) / spreads(best, rows))]
    ours = pickle.loads(pickle.dumps(result)).predict(NEW, level=0.9)
    wanted = np.quantile(np.abs(errors), 0.9, method="weibull")
    wanted *= spreads(smf.ols(f"y ~ {' + '.join(result.best.terms)}", table).fit(), NEW)
    assert (ours.high - ours.prediction).to_numpy() == pytest.approx(wanted, rel=2e-3)
    with pytest.raises(bs.InputError, match=r"too few for a level above 0\.99"):
        result.predict(NEW, level=0.999)
    with pytest.raises(bs.InputError, match="size=3"):
        bs.select(table, "y", max_size=3).path[3].predict(NEW, level=0.9)


@pytest.mark.slow
@pytest.mark.parametrize(
    "choose",
    [
        lambda: bs.stepwise(TABLE, formula="y ~ a + b + f", weights="w"),
        lambda: bs.lasso(TABLE, formula="y ~ a + b", penalty=0.05),
        lambda: bs.stepwise(TABLE, formula="n ~ a + b + f", **FAMILIES["n"]),
        lambda: named("y", ridge=0.1),
        lambda: named("y"),
    ],
)
def test_a_saved_model_covers_new_rows(choose, tmp_path):
    model, path, new = choose(), tmp_path / "model.json", draw(2000, 2)
    model.save(path)
    with pytest.raises(bs.InputError, match="intervals=True"):
        bs.load(path).predict(new, level=0.9)
    model.save(path, intervals=True)
    found = bs.load(path).predict(new, level=0.9)
    pd.testing.assert_frame_equal(found, model.predict(new, level=0.9))
    most = 0.98 if model.candidates.family == "poisson" else 0.97  # whole numbers cover more
    assert 0.83 < new[model.candidates.response].between(found.low, found.high).mean() < most
    assert bs.load(path).predict(NEW.assign(a=np.nan), level=0.9).isna().all(axis=None)
    record = json.loads(path.read_text())
    for name in record["intervals"]:
        path.write_text(json.dumps(record | {"intervals": record["intervals"] | {name: "x"}}))
        with pytest.raises(bs.InputError, match="damaged"):
            bs.load(path)


def test_a_selected_logistic_model_gives_event_rates(tmp_path):
    result = bs.stepwise(TABLE, formula="hit ~ a + b", family="binomial")
    result.save(tmp_path / "model.json", intervals=True)
    new = draw(4000, 3)
    found = bs.load(tmp_path / "model.json").predict(new, level=0.99)
    assert "rate of events" in found.attrs["interval"]
    for _, band in found.groupby(pd.qcut(found.prediction, 4), observed=True):
        assert 0 <= band.low.median() < new.hit[band.index].mean() < band.high.median() <= 1
        assert (band.high - band.low).median() < 0.55


def test_event_rates_from_few_groups_are_less_sure():
    """Every group has the same rate, so only their number tells the two apart."""
    y, zeros = np.tile([0.0, 1.0], 20), np.zeros(40)
    scored = Scored(y, zeros, *np.ones((3, 40)))
    few, many = (EventRates.of(scored, np.arange(40) // size) for size in (10, 1))
    assert many.trials == 40
    assert few.trials == pytest.approx(40 * (stats.norm.isf(0.025) / stats.t.isf(0.025, 3)) ** 2)


def test_the_command_says_why_a_row_has_no_prediction(tmp_path, capsys):
    term = "cut(a, c(-9, 0, 9))"
    bs.verify(TABLE, [term], formula=f"y ~ {term}").save(tmp_path / "m")
    NEW.assign(a=10).to_csv(tmp_path / "new.csv", index=False)
    assert commands.run(["predict", str(tmp_path / "m"), str(tmp_path / "new.csv")]) == 0
    assert "outside a cut's breaks" in capsys.readouterr().err


def test_a_named_model_of_groups_is_scored_on_whole_groups():
    """Columns that are constant in each group fit its effect, but predict no new group's."""
    rng, group = np.random.default_rng(0), np.repeat(np.arange(12), 10)
    table = pd.DataFrame(rng.normal(size=(12, 11))[group]).add_prefix("x")
    x, y = table.drop(columns="x0"), 10 * table.x0 + TABLE.y
    alone, grouped = (
        bs.verify(x, y, list(x), groups=g).predict(x, level=0.9) for g in (None, group)
    )
    assert (grouped.high - grouped.low).mean() > 1.5 * (alone.high - alone.low).mean()


@pytest.mark.parametrize("order_by", [None, "t"])
def test_with_fixed_effects_an_interval_is_for_a_known_group(order_by):
    group, time = np.divmod(np.arange(120), 10)
    table = TABLE.assign(g=group.astype(str), t=time, y=TABLE.y + 10 * group)
    keywords = {"formula": "y ~ a + C(g)", "terms": ["a", "C(g)"]}
    grouped = bs.verify(table, **keywords, groups="g", order_by=order_by).predict(table, level=0.9)
    theirs = smf.ols("y ~ a + C(g)", table).fit().get_prediction().conf_int(obs=True, alpha=0.1)
    assert (grouped.high - grouped.low).mean() == pytest.approx(np.diff(theirs).mean(), rel=0.2)


@pytest.mark.slow
def test_far_rows_and_large_overdispersed_counts_are_covered():
    rng, far, large = np.random.default_rng(0), [], []
    for _ in range(12):
        x, new = rng.normal(size=(100, 2)), rng.normal(size=(300, 2))
        found = bs.stepwise(x, x.sum(1) + rng.normal(size=100), size=2).predict(20 * new, level=0.9)
        far += [
            *(
                abs(20 * new.sum(1) + rng.normal(size=300) - found.prediction)
                < found.high - found.prediction
            )
        ]
        new[:, 0] = 2
        y, target = (
            rng.poisson(np.exp(3 + v[:, 0]) * rng.gamma(3, 1 / 3, len(v))) for v in (x, new)
        )
        found = bs.stepwise(x, y, family="poisson", size=1).predict(new, level=0.9)
        large += [*((found.low <= target) & (target <= found.high))]
    assert 0.82 < np.mean(far) < 0.98 and 0.82 < np.mean(large) < 0.98


@pytest.mark.parametrize("size", [0, 1])
def test_a_model_with_no_numeric_term_has_one_width(size):
    found = bs.stepwise(TABLE, formula="y ~ f", size=size).predict(NEW, level=0.9)
    assert np.ptp(found.high - found.low) < 1e-12 < (found.high - found.low).min()


@pytest.mark.parametrize("method", [bs.verify, bs.stepwise])
def test_many_rows_are_predicted_in_blocks(method, monkeypatch):
    terms = ["ns(log(w), 3)", "f", "ns(log(w), 3):f", "a"]
    keywords = {"terms": terms} if method is bs.verify else {"size": 4}
    model = method(TABLE, formula="y ~ ns(log(w), 3) * f + a", **keywords)
    whole = model.predict(TABLE, level=0.9)
    monkeypatch.setattr(coding, "_CELLS_PER_BLOCK", 50)
    pd.testing.assert_frame_equal(model.predict(TABLE, level=0.9), whole)
    with pytest.raises(bs.InputError, match="in row 100,"):
        model.predict(TABLE.assign(w=TABLE.w.mask(TABLE.index == 99, -1)))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("method", [bs.verify, bs.stepwise])
def test_a_row_too_far_for_arithmetic_has_the_widest_interval(method):
    keywords = {"terms": ["a"]} if method is bs.verify else {}
    model = method(TABLE, formula="n ~ a", family="poisson", **keywords)
    assert model.predict({"a": [-1e200]}, level=0.9).to_numpy().tolist() == [[0, 0, np.inf]]


def test_intervals_saved_without_leverage_have_one_width(tmp_path):
    bs.stepwise(TABLE, formula="y ~ a + b").save(path := tmp_path / "model.json", intervals=True)
    record = json.loads(path.read_text())
    for name in ("centre", "factor", "excess"):
        del record["intervals"][name]
    path.write_text(json.dumps(record))
    assert np.ptp(np.diff(bs.load(path).predict(NEW, level=0.9)[["low", "high"]])) < 1e-12


def test_a_selected_model_saves_no_covariances_that_would_reveal_a_row():
    table = TABLE.assign(b=[1.0, *[0.0] * 119])
    assert bs.stepwise(table, formula="y ~ a + b", size=2).best.uncertainty.factor.ndim == 1


@pytest.mark.parametrize("keywords", [{"groups": "g"}, {"order_by": "g"}], ids=str)
@pytest.mark.parametrize("response", FAMILIES)
def test_statsmodels_has_the_clustered_errors_of_verify(response, keywords):
    table, formula = (
        TABLE.assign(g=np.arange(120) // 6, trials=np.ceil(TABLE.w)),
        f"{response} ~ {RIGHT}",
    )
    keywords = (
        keywords
        | FAMILIES[response]
        | {"frequencies" if response == "hit" else "weights": "trials"}
    )
    fit = bs.verify(table, TERMS, formula=formula, **keywords)
    handed, ours = fit.to_statsmodels(), pd.DataFrame(fit.tests["coefficients"])
    assert handed.bse.tolist() == pytest.approx(ours.std_error.tolist(), rel=1e-5)
    assert handed.pvalues.tolist() == pytest.approx(ours.p.tolist(), rel=1e-4)
    assert handed.conf_int()[0].tolist() == pytest.approx(ours.low.tolist(), rel=1e-4)
    assert "cluster" in str(pickle.loads(pickle.dumps(handed)).summary())
    if response == "y":
        assert sm.stats.anova_lm(handed, typ=3)["PR(>F)"]["b"] == pytest.approx(handed.pvalues.b)


def test_covariances_that_would_reveal_a_row_are_not_saved(tmp_path):
    fit = bs.verify(TABLE.assign(f=["alone", *TABLE.f[1:]]), "y", ["a", "f"])
    assert fit.predict(NEW, level=0.9).notna().all(axis=None)
    with pytest.raises(bs.InputError, match="would reveal"):
        fit.save(tmp_path / "model.json", intervals=True)


@pytest.mark.parametrize(
    ("left", "shift"), [("log(pos)", 0), ("log10(pos)", 0), ("log1p(pos)", 1), ("log2(pos + 2)", 2)]
)
def test_the_original_scale(left, shift, tmp_path):
    named(left).save(tmp_path / "model.json", intervals=True)
    model = bs.load(tmp_path / "model.json")
    theirs = smf.ols(f"np.log(pos + {shift}) ~ {RIGHT}", TABLE).fit()
    median, smearing = np.exp(theirs.predict(NEW).to_numpy()), np.exp(theirs.resid).mean()
    assert model.predict(NEW, scale="median") == pytest.approx(median - shift)
    ours = model.predict(NEW, scale="original", level=0.95)
    assert ours.prediction.to_numpy() == pytest.approx(median * smearing - shift)
    limits = np.exp(theirs.get_prediction(NEW).conf_int(obs=True)) - shift
    assert ours[["low", "high"]].to_numpy() == pytest.approx(limits)


def test_only_a_logarithm_is_undone():
    with pytest.raises(bs.InputError, match="no record of one"):
        named("sqrt(pos)").predict(NEW, scale="original")


@pytest.mark.parametrize("response", ["y", "hit"])
@pytest.mark.parametrize("term", TERMS)
def test_effects_hold_the_other_variables_at_typical_values(response, term):
    effect = named(response, **FAMILIES[response]).effect(term)
    typical = {"a": TABLE.a.median(), "b": TABLE.b.median(), "f": TABLE.f.mode()[0]}
    rows = effect.assign(**{name: value for name, value in typical.items() if name not in effect})
    wanted = reference(response)[0].get_prediction(rows).summary_frame()
    assert effect[["prediction", "low", "high"]].to_numpy() == pytest.approx(
        wanted[["mean", "mean_ci_lower", "mean_ci_upper"]].to_numpy(), rel=1e-3
    )


def test_a_selected_effect_has_no_limits():
    matplotlib.use("agg")
    result = bs.stepwise(TABLE, formula="n ~ a * f", size=3, **FAMILIES["n"])
    assert list(result.effect("a:f")) == ["a", "f", "prediction"]
    assert [len(ax.lines) for ax in result.plot_effects().axes] == [1, 1, 3]


def test_an_equation_can_be_used_by_hand_or_says_why_not():
    fit = bs.verify(TABLE, ["scale(a)"], formula="y ~ scale(a)")
    ((name, value),) = (note.split(" = ") for note in fit.equation_notes)
    by_hand = eval(fit.equation.split(" = ")[1].replace(name, value), {"a": NEW.a.to_numpy()})
    assert by_hand == pytest.approx(fit.predict(NEW), abs=1e-5)
    assert "cannot be used by hand" in str(
        bs.verify(TABLE, ["poly(a, 2)"], formula="y ~ poly(a, 2)")
    )
    raw = "poly(a, 2, raw=True)"
    assert not bs.verify(TABLE, [raw], formula=f"y ~ {raw}").equation_notes


def test_the_command(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    TABLE.to_csv("t.csv", index=False)
    outputs = ["--save", "m.json", "--intervals", "--effects", "e.svg"]
    assert commands.run(["select", "t.csv", "--formula", "log(pos) ~ a + b + f", *outputs]) == 0
    assert "Effect of a" in (tmp_path / "e.svg").read_text()
    capsys.readouterr()
    arguments = ["predict", "m.json", "t.csv", "--level", "0.9", "--scale", "original"]
    assert commands.run(arguments) == 0
    out, err = capsys.readouterr()
    assert out.startswith("predicted pos,low,high\n") and "90% prediction interval" in err
    commands.run([*arguments, "--json"])
    record = json.loads(capsys.readouterr().out)
    assert TABLE.pos.between(record["low"], record["high"]).mean() == pytest.approx(0.9, abs=0.04)
