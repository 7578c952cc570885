"""`result.bootstrap`, against Harrell's procedure written out with other libraries."""

import json
import pickle
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from matplotlib.figure import Figure
from scipy.special import expit
from sklearn.metrics import brier_score_loss, r2_score, roc_auc_score

import bestsubset as bs
from bestsubset.validation import resampling
from bestsubset.validation.folds import bootstrap_sample, make_folds
from bestsubset.validation.workers import Workers
from tests.support.tables_for_studies import mixed_table

FAMILIES = {
    "gaussian": sm.families.Gaussian(),
    "binomial": sm.families.Binomial(),
    "poisson": sm.families.Poisson(),
}


def table_of(family, rows=120, columns=3, seed=0):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(rows, columns))).add_prefix("x")
    linear = 0.9 * table.x0 + 0.25 * table.x1
    draws = {
        "gaussian": lambda: linear + rng.normal(size=rows),
        "binomial": lambda: rng.binomial(1, expit(linear)),
        "poisson": lambda: rng.poisson(np.exp(linear)),
    }
    return table.assign(y=draws[family]())


def design(table, terms):
    return table[list(terms)].assign(**{"(Intercept)": 1.0})


def best_pair(table, family):
    pairs = combinations(table.columns.drop("y"), 2)
    fits = [sm.GLM(table.y, design(table, pair), FAMILIES[family]).fit() for pair in pairs]
    return min(fits, key=lambda fit: fit.deviance).params


def scores(coefficients, table, family):
    theirs, y = FAMILIES[family], table.y.to_numpy()
    linear = design(table, coefficients.index[:-1]).to_numpy() @ coefficients.to_numpy()
    mean = theirs.link.inverse(linear)
    found = {"calibration_slope": sm.GLM(y, sm.add_constant(linear), theirs).fit().params[1]}
    if family == "gaussian":
        errors = y - mean
        found |= {"rmse": np.sqrt(np.mean(errors**2)), "mae": np.abs(errors).mean()}
        return pd.Series(found | {"r2": r2_score(y, mean)})
    if family == "binomial":
        found |= {"auc": roc_auc_score(y, mean), "brier": brier_score_loss(y, mean)}
    return pd.Series(found | {"deviance": theirs.deviance(y, mean)})


def samples(result, count):
    generators = (np.random.default_rng([0, number]) for number in range(count))
    return [bootstrap_sample(result.candidates, generator).rows for generator in generators]


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES)
def test_it_is_harrells_procedure(family):
    table = table_of(family)
    result = bs.select(table, "y", size=2, family=family)
    study = result.bootstrap(7, level=0.8)
    drawn = [table.iloc[rows] for rows in samples(result, 7)]
    fits = [best_pair(sample, family) for sample in drawn]
    optimism = pd.DataFrame(
        scores(fit, sample, family) - scores(fit, table, family)
        for fit, sample in zip(fits, drawn, strict=True)
    )
    typical = optimism.mean()
    typical["calibration_slope"] = optimism.calibration_slope.median()
    apparent = scores(best_pair(table, family), table, family)
    assert study.correction == "optimism"
    assert study.performance.apparent.to_dict() == pytest.approx(apparent.to_dict())
    assert study.performance.corrected.to_dict() == pytest.approx((apparent - typical).to_dict())
    values = pd.DataFrame(fits, columns=study.coefficients.index)
    assert study.inclusion == pytest.approx(values.notna().mean().drop("(Intercept)").to_dict())
    limits = np.quantile(values.fillna(0), [0.5, 0.1, 0.9], axis=0).T
    assert study.coefficients[["median", "low", "high"]].to_numpy() == pytest.approx(limits)
    assert study.coefficients.estimate["x0"] == result.best.coefficients["x0"]
    if family != "gaussian":
        row = study.coefficients.loc["x0"]
        assert row.ratio_per_sd_low == pytest.approx(np.exp(row.low * table.x0.std()))


def test_a_wide_table_of_noise_is_scored_on_held_out_folds():
    table = pd.DataFrame(np.random.default_rng(1).normal(size=(30, 61))).add_prefix("x")
    result = bs.select(table, "x60", size=1)
    study = result.bootstrap(2)
    x, y, predicted = table.to_numpy()[:, :60], table.x60.to_numpy(), np.empty(30)
    folds = make_folds(result.candidates, None, 1)
    for training, held_out in map(folds.split, range(10)):
        own, other = training.rows, held_out.rows
        column = np.abs(np.corrcoef(x[own].T, y[own])[-1, :-1]).argmax()
        predicted[other] = np.polyval(np.polyfit(x[own, column], y[own], 1), x[other, column])
    assert "cross-validation" in study.correction
    assert study.performance.corrected["r2"] == pytest.approx(r2_score(y, predicted))
    assert study.performance.corrected["r2"] < 0.05 < study.performance.apparent["r2"]


def test_terms_that_were_selected_from_noise_get_no_credit():
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(100, 11))).add_prefix("x")
    result = bs.select(table, "x10", size=3)
    corrected = result.bootstrap(20).performance.corrected
    assert corrected["calibration_slope"] < 0.2
    assert corrected["r2"] < 0 < result.best.r2


@pytest.mark.slow
def test_a_faint_slope_counts_as_far_as_the_rows_left_out_confirm_it():
    shares = []
    for seed in range(4):
        table = table_of("gaussian", 60, 4, seed).eval("y = y - 0.8 * x0 - 0.25 * x1")
        result, slopes = bs.select(table, "y", size=2), []
        for rows in samples(result, 5):
            fit, parts = best_pair(table.iloc[rows], "gaussian"), (table, table.drop(index=rows))
            slopes.append([scores(fit, part, "gaussian").calibration_slope for part in parts])
        on_table, left_out = np.median(slopes, axis=0)
        shares.append(np.clip((left_out / on_table - 0.3) / 0.1, 0, 1))
        found = result.bootstrap(5).performance.corrected["calibration_slope"]
        assert found == pytest.approx(on_table * shares[-1])
    assert min(shares) == 0 < max(shares)


def test_the_cases_that_a_resample_leaves_out_are_those_of_the_expanded_table():
    table, counts = table_of("gaussian", 30), np.arange(30) % 3 + 1
    origins = table.index.repeat(counts)
    counted = bs.CandidateSet(table, "y", frequencies=counts)
    left = resampling.left_out(counted, resampling.drawn(counted, 0, 0))
    drawn = resampling.drawn(bs.CandidateSet(table.loc[origins], "y"), 0, 0).rows
    assert left.rows.repeat(left.frequencies.astype(int)).tolist() == origins.delete(drawn).tolist()


def test_a_groups_own_effect_has_no_percentiles():
    table = table_of("gaussian").assign(g=list("abcdef") * 20)
    study = bs.select(table, "y", groups="g", include="g", size=2).bootstrap(2)
    assert study.coefficients.low.dropna().index.tolist() == ["x0", "x1", "x2"]
    assert "have no percentiles" in str(study)


@pytest.mark.slow
def test_a_negative_binomial_is_scored_at_the_chosen_models_theta():
    table = table_of("poisson", 200)
    table["y"] *= np.random.default_rng(1).integers(4, size=200)
    result = bs.select(table, "y", family="negbin", size=1)
    theirs, optimism = sm.families.NegativeBinomial(alpha=1 / result.best.theta), []
    for rows in samples(result, 3):
        sample = table.iloc[rows]
        fit = bs.select(sample, "y", family="negbin", size=1)
        own, whole = (theirs.deviance(t.y.to_numpy(), fit.predict(t)) for t in (sample, table))
        optimism.append(own - whole)
    deviance = result.best.deviance
    found = result.bootstrap(3).performance.loc["deviance"].tolist()
    assert found == pytest.approx([deviance, deviance - np.mean(optimism)], rel=1e-5)


def test_a_model_of_no_terms_has_no_slope_and_no_curve(tmp_path):
    table = table_of("binomial").assign(y=[0, 1] * 60)
    study = bs.select(table, "y", size=0).bootstrap(2)
    assert study.performance.loc["auc"].tolist() == [0.5, 0.5]
    assert study.performance.loc["calibration_slope"].isna().all()
    assert json.dumps(study.to_dict(), allow_nan=False)
    with pytest.raises(bs.InputError, match="no terms"):
        study.plot_calibration()


def test_the_corrected_curve_has_the_corrected_slope():
    study = bs.select(table_of("gaussian", 90, 20), "y", size=20).bootstrap(20)
    curves = study.calibration
    flattening = np.polyfit(curves.predicted, curves.apparent - curves.corrected, 1)[0]
    slope = study.performance.corrected["calibration_slope"]
    assert slope < 0.92
    assert flattening == pytest.approx(1 - slope, abs=0.05)


def same(one, other, tolerance=1e-6):
    pd.testing.assert_frame_equal(one.performance, other.performance, rtol=tolerance)
    pd.testing.assert_frame_equal(one.coefficients, other.coefficients, rtol=tolerance)
    pd.testing.assert_frame_equal(one.calibration, other.calibration, rtol=tolerance)


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_frequencies_give_the_answer_of_the_expanded_table(family):
    table, counts = table_of(family, 60), np.arange(60) % 3 + 1
    expanded = table.loc[table.index.repeat(counts)]
    counted = bs.select(table, "y", frequencies=counts).bootstrap(4)
    same(counted, bs.select(expanded, "y").bootstrap(4))


def test_the_scale_of_survey_weights_changes_nothing():
    table, weights = table_of("poisson"), np.linspace(1, 5, 120)
    one, other = (
        bs.select(table, "y", family="poisson", survey_weights=each).bootstrap(3)
        for each in (weights, 1000 * weights)
    )
    same(one, other)


def test_whole_groups_are_drawn():
    """Ten copies of each row, taken as one group, tell no more than the row does."""
    table = table_of("gaussian", 40)
    copied = table.loc[table.index.repeat(10)].reset_index(names="g")
    grouped = bs.select(copied, "y", size=2, groups="g").bootstrap(5)
    plain = bs.select(table, "y", size=2).bootstrap(5)
    pd.testing.assert_frame_equal(grouped.performance, plain.performance)
    assert grouped.coefficients.low.tolist() == pytest.approx(plain.coefficients.low.tolist())
    assert "whole groups of g" in str(grouped)


def test_each_resample_fills_its_own_gaps():
    table = table_of("gaussian").assign(x2=lambda t: t.x0 + t.x2 / 2)
    table.loc[::3, "x0"] = np.nan
    result = bs.select(table, "y", size=1, include="x0")
    again = [bs.select(table.iloc[rows], "y", size=1, include="x0") for rows in samples(result, 3)]
    wanted = np.median([each.best.coefficients["x0"] for each in again])
    assert result.bootstrap(3).coefficients["median"]["x0"] == pytest.approx(wanted, rel=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "keywords"),
    [(bs.stepwise, {"direction": "backward", "criterion": "p"}), (bs.lasso, {"penalty": 0.1})],
)
def test_other_methods_are_repeated_with_their_own_options(method, keywords):
    table = mixed_table(0)
    result = method(table, "y", **keywords)
    fits = [method(table.iloc[rows], "y", **keywords).best for rows in samples(result, 3)]
    study = result.bootstrap(3)
    wanted = np.median([fit.coefficients.get("b", 0) for fit in fits])
    assert study.coefficients["median"]["b"] == pytest.approx(wanted)
    assert study.share_proved is None


@pytest.mark.slow
@pytest.mark.parametrize(
    "keywords",
    [
        {"cv": 3, "ridge": [0, 0.1], "formula": "y ~ a * group + b"},
        {"cv": 80, "size": 1, "formula": "y ~ a + b"},
        {"cv": [(range(50), range(50, 80))], "formula": "y ~ a + b", "groups": np.arange(80) // 10},
        {"formula": "scale(y) ~ ns(a, 3) + b + offset(c)", "order_by": np.arange(80)},
        {"formula": "y ~ 0 + a + b", "within": 2, "weights": np.linspace(0.5, 2, 80)},
        {"formula": "y ~ a + b", "loss": "absolute"},
    ],
)
def test_it_goes_with_every_kind_of_selection(keywords):
    result = bs.select(mixed_table(0), **keywords)
    study = pickle.loads(pickle.dumps(result)).bootstrap(2)
    assert study.resamples == 2
    assert np.isfinite(study.performance.to_numpy()).all()
    if result.best.refit is None:
        assert study.performance.apparent["r2"] == pytest.approx(result.best.r2)


@pytest.mark.slow
@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_fixed_effects_are_scored_on_new_rows_of_their_groups(family):
    table = table_of(family, 660).assign(g=[f"g{row % 110}" for row in range(660)])
    result = bs.select(table, "y", family=family, include="g", groups="g", size=2)
    study = result.bootstrap(2)
    assert list(study.coefficients.index) == ["x0", "x1", "x2"]
    assert "groups that it knows" in str(study)
    if family == "gaussian":
        assert study.performance.apparent["r2"] == pytest.approx(result.best.r2)
        assert 0.2 < study.performance.corrected["r2"] < result.best.r2 - 0.1
    else:
        assert study.performance.apparent["deviance"] == pytest.approx(result.best.deviance)


def test_a_level_that_a_resample_lacks_is_not_taken_as_no_effect():
    table = table_of("gaussian").assign(f=["rare"] + ["a", "b"] * 59 + ["a"])
    table.loc[0, "y"] += 30
    row = bs.select(table, "y", include="f").bootstrap(10).coefficients.loc["f[rare]"]
    assert 25 < row.low < row.high < 35


@pytest.mark.slow
def test_processes_give_the_same_answer():
    result = bs.select(table_of("gaussian"), "y")
    same(result.bootstrap(4, jobs=2), result.bootstrap(4))


def test_ctrl_c_keeps_the_resamples_that_are_done():
    def stop(done, total):
        assert total == 200
        if done == 3:
            raise KeyboardInterrupt

    study = bs.select(table_of("gaussian"), "y").bootstrap(progress=stop)
    assert (study.interrupted, study.resamples) == (True, 3)


def test_a_few_failures_are_counted_and_many_are_an_error():
    def task(number):
        if number < 2:
            raise bs.InfeasibleError("No model.")
        return number

    assert resampling.repeat(task, 5, Workers()).outcomes == {2: 2, 3: 3, 4: 4}
    with pytest.raises(bs.InputError, match=r"failed on 2 of 3 .* No model"):
        resampling.repeat(task, 3, Workers())


@pytest.mark.parametrize(
    "keywords",
    [
        {"resamples": 1},
        {"resamples": 10**12},
        {"level": 95},
        {"seed": -1},
        {"time_limit": 0},
        {"jobs": 0},
    ],
)
def test_bad_keywords_are_named(keywords):
    with pytest.raises(bs.InputError, match=next(iter(keywords))):
        bs.select(table_of("gaussian"), "y").bootstrap(**keywords)


def test_the_coefficient_plot_is_per_standard_deviation():
    table = table_of("binomial").assign(x0=lambda t: 1000 * t.x0)
    study = bs.select(table, "y", size=1).bootstrap(3)
    ax = study.plot_coefficients(Figure().add_subplot())
    row = study.coefficients.loc["x0"]
    assert ax.lines[1].get_xdata() == pytest.approx([np.exp(row.estimate * table.x0.std())])
    ends = ax.collections[0].get_segments()[0][:, 0]
    assert ends == pytest.approx([row.ratio_per_sd_low, row.ratio_per_sd_high])


@pytest.mark.slow
def test_a_random_intercept_is_scored_as_for_new_groups():
    """Each drawn copy of a group is a group of its own, and no prediction has a group's effect."""
    table = table_of("gaussian").assign(g=np.arange(120) // 4)
    table["y"] += np.random.default_rng(1).normal(size=30)[table.g]
    result, fits, optimism = bs.select(table, "y", random="g", size=2), [], []

    def r2(fit, rows):
        slopes = pd.Series(fit.coefficients)
        return r2_score(rows.y, design(rows, fit.terms)[slopes.index] @ slopes)

    for rows in samples(result, 3):
        sample = table.iloc[rows]
        sample = sample.assign(g=sample.g + 100 * sample.groupby(level=0).cumcount().to_numpy())
        fits.append(fit := bs.select(sample, "y", random="g", size=2).best)
        optimism.append(r2(fit, sample) - r2(fit, table))
    study, apparent = result.bootstrap(3), r2(result.best, table)
    wanted = [apparent, apparent - np.mean(optimism)]
    assert study.performance.loc["r2"].tolist() == pytest.approx(wanted, rel=1e-4)
    median = np.median([fit.coefficients["x0"] for fit in fits])
    assert study.coefficients["median"]["x0"] == pytest.approx(median, rel=1e-4)
