import json
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats
from scipy.special import expit

import bestsubset as bs
from tests.campaign import likelihoods
from tests.glm.samples import TERMS, design, each_kind, glm, overdispersed, sample


def column(fit, key):
    return [row[key] for row in fit.tests["coefficients"]]


@each_kind
def test_every_figure_is_that_of_statsmodels(kind):
    table, keywords = sample(kind)
    fit = bs.verify(table, "y", ["a", "c", "f"], against=["a"], dispersion=1, **keywords)
    theirs = glm(table, keywords, ["a", "c", "f"])
    assert list(fit.coefficients.values()) == pytest.approx(theirs.params, abs=1e-8)
    assert (fit.objective, fit.deviance) == pytest.approx([theirs.deviance] * 2)
    assert (fit.log_likelihood, fit.aic, fit.bic) == pytest.approx(
        (theirs.llf, theirs.aic, theirs.bic_llf)
    )
    assert fit.aicc == pytest.approx(theirs.aic + 2 * 5 * 6 / (150 - 5 - 1))
    null = glm(table, keywords, []).deviance
    assert fit.deviance_explained == pytest.approx(1 - theirs.deviance / null)
    assert (fit.rss, fit.r2, fit.adj_r2, fit.cp, fit.qaic, fit.separated) == (*[None] * 5, [])
    assert list(fit.ratios.values()) == pytest.approx(np.exp(theirs.params[1:]))
    assert column(fit, "std_error") == pytest.approx(theirs.bse)
    assert column(fit, "p") == pytest.approx(theirs.pvalues, rel=1e-4)
    assert column(fit, "ratio_low") == pytest.approx(np.exp(theirs.conf_int()[:, 0]))
    for test, smaller, df in (
        (fit.tests["terms"][2], ["a", "c"], 2),
        (fit.tests["nested"], ["a"], 3),
        (fit.tests["overall"], [], 4),
    ):
        chi2 = glm(table, keywords, smaller).deviance - theirs.deviance
        assert (test["chi2"], test["df"]) == (pytest.approx(chi2), df)
        assert test["p"] == pytest.approx(stats.chi2.sf(chi2, df))
    diagnostics = fit.diagnostics()
    assert diagnostics["fitted"] == pytest.approx(theirs.fittedvalues)
    assert diagnostics["residuals"] == pytest.approx(theirs.resid_deviance, abs=1e-7)
    assert diagnostics["leverage"] == pytest.approx(theirs.get_hat_matrix_diag(observed=False))
    assert fit.predict(table) == pytest.approx(theirs.fittedvalues)
    handed = fit.to_statsmodels()
    assert (handed.aic, *handed.bse) == pytest.approx((theirs.aic, *theirs.bse))
    assert "not valid" in str(handed.summary())
    assert json.dumps(fit.to_dict(), allow_nan=False)


@pytest.mark.skipif(not shutil.which("Rscript"), reason="needs R")
def test_against_the_glm_of_r(tmp_path):
    table, _ = sample("proportion", rows=250)
    table["k"] = overdispersed(250, 1, 0)[1]
    table.to_csv(tmp_path / "table.csv", index=False)
    program = """
        d <- read.csv("table.csv"); tight <- glm.control(1e-14)
        show <- function(...) cat(format(c(...), digits = 15), "\\n")
        for (m in list(glm(y ~ a + f + offset(log(t)), binomial, d, n, control = tight),
                       glm(k ~ a + f + offset(log(t)), poisson, d, n, control = tight),
                       lm(b ~ a + f + offset(log(t)), d, weights = n)))
            show(coef(m), deviance(m), logLik(m), if (inherits(m, "glm")) c(AIC(m), BIC(m)))
        q <- glm(k ~ a + f, quasipoisson, d, control = tight)
        show(summary(q)$dispersion, coef(summary(q))[, 4])
    """
    (tmp_path / "fits.R").write_text(program)
    printed = subprocess.check_output(["Rscript", "fits.R"], cwd=tmp_path, text=True)
    *theirs, quasi = ([*map(float, line.split())] for line in printed.splitlines())
    families = {"y": "binomial", "k": "poisson", "b": "gaussian"}
    for (response, family), expected in zip(families.items(), theirs, strict=True):
        formula = f"{response} ~ a + f + offset(log(t))"
        fit = bs.verify(table, ["a", "f"], formula=formula, family=family, weights="n")
        ours = [*fit.coefficients.values(), fit.deviance, fit.log_likelihood, fit.aic, fit.bic]
        assert ours[: len(expected)] == pytest.approx(expected, rel=1e-8)
    fit = bs.verify(table, ["a", "f"], formula="k ~ a + f", family="poisson")
    assert [fit.dispersion, *column(fit, "p")] == pytest.approx(quasi)
    assert fit.qaic == pytest.approx(-2 * fit.log_likelihood / quasi[0] + 10)  # as in MuMIn
    assert "dispersion=1" in fit.notes[0]


def test_firths_estimates_add_a_half_to_each_cell_of_a_table():
    table = pd.DataFrame({"x": [0] * 10 + [1] * 6, "y": ["no"] * 7 + ["yes"] * 9})
    fit = bs.verify(table, "y", ["x"])
    assert fit.separated == ["x"]
    assert fit.deviance == pytest.approx(-2 * (7 * np.log(0.7) + 3 * np.log(0.3)))
    assert fit.ratios["x"] == pytest.approx((6.5 / 0.5) / (3.5 / 7.5))
    assert fit.predict({"x": [0, 1]}) == pytest.approx([3.5 / 11, 6.5 / 7])
    assert "Firth" in fit.notes[0] and "'x'" in fit.notes[0]
    with pytest.raises(bs.InputError, match="no finite"):
        fit.to_statsmodels()
    counts = bs.verify({"x": [0, 0, 1, 1, 1], "y": [3, 4, 0, 0, 0]}, "y", ["x"], family="poisson")
    assert counts.predict({"x": [0, 1]}) == pytest.approx([7.5 / 2, 0.5 / 3])


@pytest.mark.parametrize("bounds", [None, {"a": (0, None), "b": (-1, None)}])
def test_firths_estimates_maximise_the_penalised_likelihood(bounds):
    table, _ = sample("binary", rows=40)
    table["y"] = table.a > 0.2
    x = design(table, ["a", "b"])

    def penalised(beta):
        p = expit(x @ beta)
        information = np.linalg.slogdet(x.T * (p * (1 - p)) @ x)[1]
        return np.logaddexp(0, np.where(table.y, -1, 1) * (x @ beta)).sum() - information / 2

    limits = bounds and [(None, None), *bounds.values()]
    theirs = optimize.minimize(penalised, np.zeros(3), bounds=limits, tol=1e-14)
    fit = bs.verify(table, "y", ["a", "b"], family="binomial", bounds=bounds)
    assert fit.objective == 0
    ours = list(fit.coefficients.values())
    assert penalised(ours) <= theirs.fun + 1e-12
    assert ours == pytest.approx(theirs.x, abs=1e-2)


@each_kind
def test_aliased_columns_and_harsh_scales_change_no_deviance(kind):
    table, keywords = sample(kind)
    expected = glm(table, keywords, ["a", "b"])
    harsh = table.assign(c=table.a + table.b, a=table.a * 1e-9, b=table.b + 1e7)
    fit = bs.verify(harsh, "y", ["a", "b", "c"], **keywords)
    assert (fit.deviance, fit.aic, fit.rank) == pytest.approx((expected.deviance, expected.aic, 3))
    assert set(fit.not_identifiable) >= {"a", "b", "c"}
    assert column(fit, "std_error")[1:] == [None] * 3


@each_kind
def test_all_subsets_are_those_of_statsmodels(kind):
    table, keywords = sample(kind, rows=60)
    frame = bs.all_subsets(table, "y", **keywords)
    assert len(frame) == 2 ** len(TERMS) and "rss" not in frame
    theirs = [glm(table, keywords, terms) for terms in frame.terms]
    assert frame.deviance.tolist() == pytest.approx([fit.deviance for fit in theirs], rel=1e-10)
    assert frame.aic.tolist() == pytest.approx([fit.aic for fit in theirs], rel=1e-10)


@pytest.mark.slow
def test_all_subsets_with_a_copy_and_a_column_that_separates():
    table, keywords = sample("binary", rows=60)
    table = table.assign(c=table.a, d=table.y * (table.index < 9))
    for row in bs.all_subsets(table, "y", **keywords).itertuples():
        fit = bs.verify(table, "y", row.terms, **keywords)
        assert (row.deviance, row.matrix_rank) == (pytest.approx(fit.deviance), fit.rank)
        assert row.separated == ("d" in row.terms)


def test_the_dispersion_is_found_where_the_full_model_cannot_give_it():
    x, y = overdispersed(100, 150, 0, effect=0.6)
    assert 3 < bs.select(x, y, size=1, family="poisson").dispersion < 9
    y = np.random.default_rng(1).poisson(4 * np.exp(0.6 * x[:, 0]))
    assert bs.select(x, y, size=1, family="poisson").dispersion == 1


def test_the_scale_of_sampling_weights_changes_no_test():
    table, keywords = sample("binary")
    small, large = (
        bs.verify(table, "y", ["a", "c"], weights=table.t.to_numpy() * scale, **keywords)
        for scale in (0.01, 1000)
    )
    assert column(small, "p") == pytest.approx(column(large, "p"))
    assert small.qbic == pytest.approx(large.qbic)


@pytest.mark.parametrize("seed", [25, 33, 69])
def test_a_fit_ends_where_rounding_leaves_nothing_to_gain(seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(60, 4))
    y = rng.poisson(np.exp(x[:, 1])).astype(float)
    x[:, 0] = np.where(y == 0, -np.abs(x[:, 0]), 1e-7 * x[:, 0])  # it all but separates the zeros
    candidates, ones = bs.CandidateSet(x, y, family="poisson"), np.ones(60)
    least = likelihoods.infimum("poisson", y, ones, 0 * ones, np.column_stack([ones, x]))
    assert bs.verify(candidates, candidates.terms).deviance == pytest.approx(least, rel=1e-8)


def test_huge_counts_do_not_make_the_first_step_overflow():
    x = np.array([[0.0, 0.003, 1, 0.5, -1, -0.5]]).T
    y, ones = np.array([1e8, 1e10, 0, 2, 1, 3]), np.ones(6)
    candidates = bs.CandidateSet(x, y, family="poisson")
    least = likelihoods.infimum("poisson", y, ones, 0 * ones, np.column_stack([ones, x]))
    assert bs.verify(candidates, candidates.terms).deviance == pytest.approx(least, rel=1e-8)
