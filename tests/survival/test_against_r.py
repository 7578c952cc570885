"""Cox's and the conditional model against R's coxph and clogit, whose answers are stored."""

import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import bestsubset as bs

R = json.loads(Path(__file__).with_suffix(".json").with_stem("r_survival").read_text())
ROWS, NEW, TERMS = pd.DataFrame(R["rows"]), pd.DataFrame(R["new"]), ["a", "b", "f"]
COX = {
    "plain": {},
    "strata": {"strata": "site"},
    "offset": {"offset": "o"},
    "weights": {"weights": "w"},
    "frequencies": {"frequencies": "count"},
    "groups": {"strata": "site", "groups": "family"},
}
CONDITIONAL = {
    "set": {"strata": "set"},
    "pair": {"strata": "pair"},
    "frequencies": {"strata": "set", "frequencies": "count"},
}


def cox(**keywords):
    return bs.verify(ROWS, terms=TERMS, formula="Surv(time, status) ~ a + b + c + f", **keywords)


def check_fit(fit, answer):
    assert_allclose(list(fit.coefficients.values()), answer["estimate"], rtol=1e-7)
    errors = [row["std_error"] for row in fit.tests["coefficients"]]
    assert_allclose(errors, answer["std_error"], rtol=1e-7)
    for name in ("log_likelihood", "aic", "bic"):
        assert getattr(fit, name) == pytest.approx(answer[name], rel=1e-10)
    assert_allclose(list(fit.ratios.values()), np.exp(answer["estimate"]), rtol=1e-7)


@pytest.mark.slow
@pytest.mark.parametrize("case", COX)
def test_a_cox_fit_is_that_of_coxph(case):
    check_fit(cox(**COX[case]), R["cox"][case])


@pytest.mark.slow
@pytest.mark.parametrize("case", CONDITIONAL)
def test_a_conditional_fit_is_that_of_clogit(case):
    fit = bs.verify(ROWS, terms=TERMS, formula="case ~ a + b + c + f", **CONDITIONAL[case])
    check_fit(fit, R["conditional"][case])


@pytest.mark.parametrize("case", ["plain", "strata", "offset", "weights"])
def test_survival_concordance_residuals_and_the_test_of_proportional_hazards(case, tmp_path):
    fit, answer = cox(**COX[case]), R["cox"][case]
    fit.save(tmp_path / "model.json")
    for model in (fit, bs.load(tmp_path / "model.json")):
        assert_allclose(model.predict(NEW, times=R["times"]), answer["survival"], rtol=1e-7)
    assert fit.concordance == pytest.approx(answer["concordance"], rel=1e-9)
    assert_allclose(fit.diagnostics()["martingale"], answer["martingale"], atol=1e-7)
    tests = fit.tests["proportional_hazards"]
    assert [test["name"] for test in tests] == [*TERMS, "all terms"]
    assert_allclose([test["chi2"] * fit.dispersion for test in tests], answer["zph"], rtol=1e-6)


def test_a_monotone_likelihood_has_its_limit_and_finite_coefficients():
    fit = bs.verify(ROWS, terms=["a", "rare"], formula="Surv(time, status) ~ a + rare")
    assert fit.log_likelihood == pytest.approx(R["monotone"], rel=1e-10)
    assert fit.separated == ["rare"]
    assert -6 < fit.coefficients["rare"] < -2
    assert any("Monotone likelihood" in note for note in fit.notes)


def test_forced_pairs_give_the_conditional_estimates():
    keywords = {"factors": ["pair"], "include": ["pair"]}
    table = ROWS[["case", "pair", *TERMS]]
    check_fit(bs.verify(table, "case", ["pair", *TERMS], **keywords), R["conditional"]["pair"])
    plain = bs.verify(table, "case", ["pair", *TERMS], strata="", **keywords)
    assert plain.candidates.family == "binomial"


@pytest.mark.slow
@pytest.mark.skipif("BESTSUBSET_DATA" not in os.environ, reason="needs the published tables")
@pytest.mark.parametrize(
    ("criterion", "value", "more"), [("aic", 952.5814, ["ast", "protime"]), ("bic", 973.5520, [])]
)
def test_the_best_models_of_pbc(criterion, value, more):
    result = bs.select(
        Path(os.environ["BESTSUBSET_DATA"], "pbc.csv"),
        formula="Surv(time, status == 2) ~ . - id",
        missing="drop",
        criterion=criterion,
        warm_start=False,
    )
    assert set(result.best.terms) == {"age", "edema", "bili", "albumin", "copper", "stage", *more}
    assert (round(getattr(result.best, criterion), 4), result.status) == (value, "optimal")
