"""The dispersion, intervals for small counts, and shrinkage where events are few."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import optimize, stats
from scipy.special import expit

import bestsubset as bs
from tests.glm.samples import overdispersed


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rows", "spread", "level"), [(1000, 1.5, 2), (200, 1.5, 2), (1000, 2, -2)]
)
def test_variance_that_grows_faster_than_the_mean_selects_no_noise(rows, spread, level):
    sizes = []
    for seed in range(15):
        rng = np.random.default_rng(seed)
        x, offset = rng.normal(size=(rows, 12)), spread * rng.normal(size=rows)
        y = rng.poisson(np.exp(level + offset) * rng.gamma(2, 0.5, rows))
        sizes.append(bs.select(x, y, family="poisson", offset=offset, max_size=3).best.size)
    assert np.mean(sizes) < 0.4


def test_a_clear_effect_on_such_counts_is_kept():
    rng = np.random.default_rng(0)
    x, offset = rng.normal(size=(1000, 6)), 1.5 * rng.normal(size=1000)
    y = rng.poisson(np.exp(2 + offset + 0.5 * x[:, 0]) * rng.gamma(2, 0.5, 1000))
    assert bs.select(x, y, family="poisson", offset=offset).best.terms == ["x0"]


def test_verify_takes_the_dispersion_from_the_model_named():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(120, 2))
    y = rng.poisson(np.exp(2 + 0.8 * x[:, 1]))
    theirs = sm.GLM(y, sm.add_constant(x[:, 0]), sm.families.Poisson()).fit(scale="X2")
    fit = bs.verify(x, y, ["x0"], family="poisson")
    assert fit.dispersion == pytest.approx(theirs.scale)
    assert fit.tests["coefficients"][1]["std_error"] == pytest.approx(theirs.bse[1])


def test_qaic_and_qaicc_count_the_dispersion_as_mumin_does():
    x, y = overdispersed(30, 4, 0, effect=0.5)
    table = bs.all_subsets(x, y, family="poisson", dispersion=3)
    parameters = table.matrix_rank + 1
    qaic = -2 * table.log_likelihood / 3 + 2 * parameters
    qaicc = qaic + 2 * parameters * (parameters + 1) / (30 - parameters - 1)
    assert table.qaic.tolist() == pytest.approx(qaic.tolist())
    assert table.qaicc.tolist() == pytest.approx(qaicc.tolist())
    average = bs.select(x, y, family="poisson", dispersion=3, criterion="aicc", within=4).average()
    assert average.models[0].qaicc == pytest.approx(qaicc.min())
    assert "dispersion (3)" in str(average)


@pytest.mark.sampled
@pytest.mark.slow
@pytest.mark.parametrize("dispersion", [1, 4])
@pytest.mark.parametrize("level", [-2, 1])
def test_intervals_for_counts_cover_at_every_mean(level, dispersion):
    def counts(means):
        if dispersion == 1:
            return stats.poisson(means)
        return stats.nbinom(means / (dispersion - 1), 1 / dispersion)

    means, coverage = np.geomspace(0.02, 50, 60), np.zeros(60)
    new = pd.DataFrame({"a": 0.0, "t": np.log(means)})
    for seed in range(4):
        rng = np.random.default_rng(seed)
        table = pd.DataFrame({"a": rng.normal(size=600), "t": level + 1.2 * rng.normal(size=600)})
        table["y"] = counts(np.exp(table.t)).rvs(random_state=rng)
        limits = bs.select(table, "y", family="poisson", offset="t").predict(new, level=0.9)
        coverage += (counts(means).cdf(limits.high) - counts(means).cdf(limits.low - 1)) / 4
    assert coverage.min() > 0.87
    assert coverage[means > 10].mean() < 0.98


def few_events(seed, slope, rows=50, terms=60):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows + 1000, terms))
    y = (rng.random(len(x)) < expit(slope * x[:, :3].sum(axis=1))).astype(float)
    return x[:rows], y[:rows], x[rows:], y[rows:]


@pytest.mark.slow
@pytest.mark.parametrize(("slope", "most"), [(0, 0.8), (3, 0.5)])
def test_few_events_predict_no_worse_than_guessing(slope, most):
    losses = []
    for seed in range(5):
        x, y, new_x, new_y = few_events(seed, slope, terms=40)
        link = bs.select(x, y, size=3).predict(new_x, scale="link")
        losses.append(np.mean(np.logaddexp(0, link) - new_y * link))
    assert np.mean(losses) < most


def test_a_model_of_one_real_term_and_three_that_separate_by_chance_is_no_worse_than_guessing():
    rng = np.random.default_rng(23)
    x = rng.normal(size=(1050, 300))
    y = rng.random(1050) < expit(3 * x[:, :3].sum(axis=1))
    terms = [f"x{column}" for column in (2, 106, 270, 275)]
    best = bs.select(x[:50], y[:50], size=4, rules=[bs.at_least(4, terms)]).best
    link = best.predict(x[50:], scale="link")
    assert np.mean(np.logaddexp(0, link) - y[50:] * link) < 0.75  # guessing gives 0.69


def test_the_default_does_not_select_terms_that_only_separate_the_classes_together():
    rng = np.random.default_rng(6)
    x = rng.normal(size=(30, 12))
    y = rng.random(30) < expit(2 * x[:, 0])
    by_bic, default = bs.select(x, y, criterion="bic").best, bs.select(x, y)
    assert by_bic.exact and by_bic.size > 5
    assert default.criterion == "ebicc" and default.best.terms == ["x0"]


def test_shrunken_coefficients_are_the_posterior_mode_and_forced_terms_are_free():
    x, y, _, _ = few_events(1, 1)
    result = bs.select(x, y, size=3, include=["x0"])
    best = result.best
    design = sm.add_constant(x[:, best.columns])
    precisions = np.r_[0, 0, design[:, 2:].var(axis=0) / best.prior_sd**2]

    def posterior(beta):
        link = design @ beta
        return np.sum(np.logaddexp(0, link) - y * link) + precisions @ beta**2 / 2

    mode = optimize.minimize(posterior, np.zeros(4), tol=1e-10).x
    assert list(best.coefficients.values()) == pytest.approx(mode, abs=1e-5)
    plain = sm.Logit(y, design).fit(disp=False)
    assert list(best.maximum_likelihood.values()) == pytest.approx(plain.params)
    assert best.deviance == best.objective == pytest.approx(-2 * plain.llf)
    assert any("shrunk" in note for note in result.notes)
    assert bs.verify(x, y, best.terms).coefficients == pytest.approx(best.maximum_likelihood)


def test_an_average_is_of_the_shrunken_models():
    x, y, _, _ = few_events(1, 1, rows=30, terms=18)
    average = bs.select(x, y, size=2, within=3).average()
    assert all(fit.prior_sd for fit in average.models)
    term = average.models[0].terms[0]
    slopes = [fit.coefficients.get(term, 0.0) for fit in average.models]
    assert average.coefficients[term] == pytest.approx(average.weights @ slopes)


@pytest.mark.slow
@pytest.mark.parametrize("criterion", ["aic", "bic"])
def test_a_classical_table_keeps_the_coefficients_of_glm(data_folder, criterion):
    best = bs.select(data_folder / "wpbc.csv", "y", criterion=criterion).best
    assert (best.prior_sd, best.maximum_likelihood) == (None, None)
