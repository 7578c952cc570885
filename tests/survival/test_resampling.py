"""The bootstrap of Cox and conditional logistic models, against statsmodels and counted pairs."""

import numpy as np
import pandas as pd
import pytest
from statsmodels.discrete.conditional_models import ConditionalLogit
from statsmodels.duration.hazard_regression import PHReg
from statsmodels.duration.survfunc import SurvfuncRight

import bestsubset as bs
from bestsubset.validation.folds import bootstrap_sample, independent_parts, make_folds
from tests.survival.samples import CALLS, matched_table, survival_table


def cox(table, **keywords):
    return bs.select(table, "time", event="status", size=2, **keywords)


def cox_scores(result, table, whole, horizon):
    linear = result.predict(table, scale="link")
    time, status = table.time.to_numpy(), table.status.to_numpy() == 1
    pairs = status[:, None] & (time[:, None] < time)
    in_order = (np.sign(linear[:, None] - linear)[pairs] + 1) / 2
    model = PHReg(time, linear[:, None], status, ties="efron")
    censoring = SurvfuncRight(whole.time, 1 - whole.status)
    seen = np.searchsorted(censoring.surv_times, np.minimum(time, horizon))
    weights = (status | (time > horizon)) / np.append(1, censoring.surv_prob)[seen]
    risk = 1 - np.ravel(result.predict(table, times=[horizon]))
    return pd.Series(
        {
            "deviance": 2 * (model.loglike(np.zeros(1)) - model.loglike(np.ones(1))),
            "concordance": in_order.mean(),
            "brier": np.average((risk - (time <= horizon)) ** 2, weights=weights),
            "calibration_slope": model.fit().params[0],
        }
    )


@pytest.mark.slow
def test_cox_is_corrected_for_optimism():
    table = survival_table(rows=120, columns=4)
    result, optimism = cox(table), []
    for number in range(3):
        sample = table.iloc[
            bootstrap_sample(result.candidates, np.random.default_rng([0, number])).rows
        ]
        fit = cox(sample)
        optimism.append(cox_scores(fit, sample, table, 0.7) - cox_scores(fit, table, table, 0.7))
    typical = pd.DataFrame(optimism).mean()
    typical["calibration_slope"] = pd.DataFrame(optimism).calibration_slope.median()
    apparent = cox_scores(result, table, table, 0.7)
    apparent["deviance"] = result.best.deviance
    found = result.bootstrap(3, horizon=0.7).performance
    assert found.apparent.to_dict() == pytest.approx(apparent.to_dict(), rel=1e-5)
    assert found.corrected.to_dict() == pytest.approx((apparent - typical).to_dict(), rel=1e-5)


@pytest.mark.slow
def test_a_true_cox_model_is_calibrated_in_each_stratum():
    table = survival_table(rows=4000, columns=2).assign(site=["a", "b"] * 2000)
    table.loc[table.site == "a", "time"] *= 3
    curves = cox(table, strata="site").bootstrap(2).calibration
    assert np.ptp(curves.predicted) > 0.7
    assert curves.corrected.tolist() == pytest.approx(curves.predicted.tolist(), abs=0.05)


@pytest.mark.slow
def test_matched_sets_are_drawn_whole():
    table = matched_table(sets=60, columns=2)
    result, fits = bs.select(table, "case", strata="set", size=2), []
    for number in range(3):
        sample = table.iloc[
            bootstrap_sample(result.candidates, np.random.default_rng([0, number])).rows
        ]
        sets = sample.set + sample.groupby(level=0).cumcount().astype(str)
        model = ConditionalLogit(
            sample.case.to_numpy(), sample[["x0", "x1"]].to_numpy(), groups=sets.to_numpy()
        )
        fits.append(model.fit(method="newton", disp=0).params)
    study = result.bootstrap(3)
    assert study.coefficients["median"].tolist() == pytest.approx(np.median(fits, axis=0), rel=1e-4)
    assert study.performance.apparent["concordance"] == pytest.approx(result.best.concordance)
    with pytest.raises(bs.InputError, match="no absolute risks"):
        study.plot_calibration()


@pytest.mark.slow
@pytest.mark.parametrize("family", CALLS)
def test_noise_is_scored_on_held_out_folds(family):
    make, keywords = CALLS[family]
    result = bs.select(make(slope=0, columns=12), size=1, **keywords)
    study = result.bootstrap(2)
    assert "cross-validation" in study.correction
    assert study.performance.corrected["concordance"] < min(0.55, result.best.concordance)
    assert study.performance.corrected["deviance"] > result.best.deviance


def test_a_horizon_must_lie_within_follow_up():
    table = survival_table(columns=2)
    with pytest.raises(bs.InputError, match="before the end of follow-up"):
        cox(table).bootstrap(horizon=1e3)
    with pytest.raises(bs.InputError, match="for Cox's model"):
        bs.select(table, "time").bootstrap(horizon=1)


def crossed_sets():
    """Sets of four, in which one row in five belongs to another group than its set's."""
    rng, sets = np.random.default_rng(0), np.arange(240) // 4
    groups = np.where(rng.random(240) < 0.2, rng.integers(12, size=240), sets // 5)
    table = {"x": rng.normal(size=240), "case": np.arange(240) % 4 == 2}
    return bs.CandidateSet(table, "case", strata=sets, groups=groups), sets, groups


@pytest.mark.parametrize("cv", [4, 0.3])
def test_folds_keep_sets_whole_where_groups_divide_them(cv):
    candidates, sets, groups = crossed_sets()
    folds = make_folds(candidates, cv, 0)
    for fold in range(len(folds.held_out)):
        training, held_out = (part.rows for part in folds.split(fold))
        assert set(np.bincount(sets[held_out])) == {0, 4}
        assert not set(sets[training]) & set(sets[held_out])
        assert not set(groups[training]) & set(groups[held_out[candidates.data.y[held_out] == 1]])
    if cv == 4:
        assert sorted(np.concatenate([part.rows for part in folds.held_out])) == list(range(240))


def test_resamples_keep_such_sets_whole_and_the_parts_of_infer_share_nothing():
    candidates, sets, groups = crossed_sets()
    copies = np.bincount(bootstrap_sample(candidates, np.random.default_rng(0)).rows, minlength=240)
    assert not np.ptp(copies.reshape(-1, 4), axis=1).any() and copies.max() > 1
    first, second = (part.rows for part in independent_parts(candidates, 0.5, 0))
    assert min(len(first), len(second)) > 80
    assert not set(sets[first]) & set(sets[second]) and not set(groups[first]) & set(groups[second])
