from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from statsmodels.stats.anova import anova_lm
from statsmodels.stats.outliers_influence import variance_inflation_factor

import bestsubset as bs
from bestsubset import losses
from bestsubset.search.many_fits import fit_many, stack_fits
from bestsubset.selection.options import SelectionOptions, make_verifier
from bestsubset.verifier import refit
from tests.selection.samples import hard_arrays, mixed_table


def column(rows, key):
    return [row[key] for row in rows]


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("intercept", [True, False])
def test_figures_and_tests_match_statsmodels(weighted, intercept):
    table = mixed_table()
    weights = np.random.default_rng(1).uniform(0.2, 4, 80) if weighted else np.ones(80)
    keywords = {"weights": weights if weighted else None, "intercept": intercept, "level": 0.9}
    fit = bs.verify(table, "y", ["c", "a"], against=["a"], exclude=["g", "h"], **keywords)
    ours = fit.tests["coefficients"]
    small, theirs, full = (
        smf.wls(f"y ~ {int(intercept)} + {terms}", table, weights=weights).fit()
        for terms in ("a", "a + c", "a + b + c + d + e")
    )
    assert list(fit.coefficients.values()) == pytest.approx(list(theirs.params))
    assert (fit.rss, fit.r2) == pytest.approx((theirs.ssr, theirs.rsquared))
    assert fit.adj_r2 == pytest.approx(theirs.rsquared_adj)
    assert fit.cp == pytest.approx(theirs.ssr / full.scale - 80 + 2 * len(theirs.params))
    constant = 80 * (np.log(2 * np.pi) + 1) - np.log(weights).sum()
    assert (fit.aic, fit.bic) == pytest.approx((theirs.aic - constant, theirs.bic - constant))
    for key, expected in [
        ("std_error", theirs.bse),
        ("t", theirs.tvalues),
        ("p", theirs.pvalues),
        ("low", theirs.conf_int(0.1)[0]),
        ("high", theirs.conf_int(0.1)[1]),
    ]:
        assert column(ours, key) == pytest.approx(list(expected), rel=1e-8, abs=0)
    overall, nested = fit.tests["overall"], fit.tests["nested"]
    assert (overall["f"], overall["p"]) == pytest.approx(
        (theirs.fvalue, theirs.f_pvalue), abs=0, rel=1e-8
    )
    assert (nested["f"], nested["p"], nested["df"]) == pytest.approx(theirs.compare_f_test(small))


def test_a_factor_is_tested_whole():
    table = mixed_table()
    ours = bs.verify(table, "y", ["a", "g", "h"]).tests["terms"]
    theirs = anova_lm(smf.ols("y ~ a + g + h", table).fit(), typ=2).loc[["a", "g", "h"]]
    assert column(ours, "f") == pytest.approx(list(theirs.F))
    assert column(ours, "df") == [1, 2, 1]


@pytest.mark.slow
@pytest.mark.parametrize("hierarchy", ["strong", "weak", "none"])
def test_each_model_of_a_path_is_the_fit_of_its_own_formula(hierarchy):
    table = mixed_table().assign(b=lambda table: np.exp(table.b))
    formula = "y ~ a * g + g * h + log(b) + I(c**2) + a:d + d"
    for fit in bs.select(table, formula=formula, hierarchy=hierarchy).path:
        own = " + ".join(["y ~ 1", *fit.terms]).replace("log(", "np.log(")
        theirs = smf.ols(own, table).fit()
        assert (fit.rss, fit.rank) == (pytest.approx(theirs.ssr), theirs.df_model + 1)
        assert fit.predict(table) == pytest.approx(theirs.fittedvalues.to_numpy())


def test_one_hot_columns_take_the_intercept_with_them():
    table = pd.get_dummies(mixed_table(), columns=["g"], dtype=float)
    levels = ["g_north", "g_south", "g_west"]
    fit = bs.verify(table, "y", ["a", *levels])
    assert (fit.not_identifiable, fit.rank, fit.n_coefficients) == (["(Intercept)", *levels], 4, 5)
    assert "not identifiable" in fit.notes[0]
    tested = [row["name"] for row in fit.tests["coefficients"] if row["p"] is not None]
    assert tested == ["a"]
    assert column(fit.tests["terms"], "df") == [1, 0, 0, 0]
    assert np.square(table.y - fit.predict(table)).sum() == pytest.approx(fit.rss)


def test_nearly_collinear_terms_are_named():
    table = mixed_table()
    table["c"] = table.a + 0.05 * table.c
    expected = variance_inflation_factor(table[["a", "b", "c"]].assign(one=1.0).to_numpy(), 0)
    note = bs.verify(table, "y", ["a", "b", "c"]).notes[0]
    assert f"up to {expected:.0f}): 'a', 'c'." in note


def test_a_rare_reference_level_is_not_collinearity():
    table = mixed_table(rows=2000)
    table.loc[0, "g"] = "east"
    assert not any("collinear" in note for note in bs.verify(table, "y", ["a", "g"]).notes)


def test_broken_rules_are_reported():
    candidates = bs.CandidateSet(mixed_table(), "y", rules=[bs.at_most(1, ["a", "b"])])
    assert bs.verify(candidates, ["a"]).broken_rules == []
    fit = bs.verify(candidates, ["a", "b"])
    assert fit.broken_rules == ["at most 1 of a, b"]
    with pytest.raises(bs.SolverError, match="breaks"):
        make_verifier(candidates, SelectionOptions()).confirm(fit, fit.objective)


def test_selected_models_carry_no_p_values():
    result = bs.select(mixed_table(), "y")
    assert not any("tests" in fit.to_dict() for fit in (result.best, *result.path))
    assert "not valid" in bs.verify(mixed_table(), "y", result.best.terms).notes[-1]
    assert "not valid" in str(result.to_statsmodels().summary())


def test_models_spread_over_many_columns_are_fitted_in_groups():
    x, y = hard_arrays(40, 400)
    supports = [tuple(range(first, first + 20)) for first in range(0, 380, 15)]
    for fit in make_verifier(bs.CandidateSet(x, y), SelectionOptions()).fits(supports):
        design = np.column_stack([np.ones(40), x[:, list(fit.support)]])
        assert fit.rss == pytest.approx(np.linalg.lstsq(design, y)[1][0])


def test_the_equation():
    x = np.array([[0.0, 1], [1, 0], [2, 2], [3, 5], [4, 1]])
    fit = bs.verify(
        pd.DataFrame(x, columns=["u", "v"]).assign(w=x @ [2, -0.5] - 3), "w", ["u", "v"]
    )
    assert fit.equation == "w = -3 + 2 * u - 0.5 * v"


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [
        ({"terms": ["a"], "against": ["b"]}, "not nested"),
        ({"terms": ["a"], "level": 95}, "level must lie"),
        ({"terms": ["aa"]}, "did you mean 'a'"),
        ({}, "Name the terms"),
    ],
)
def test_bad_requests(keywords, cause):
    with pytest.raises(bs.InputError, match=cause):
        bs.verify(mixed_table(), "y", **keywords)


@pytest.mark.parametrize("loss", ["squared", "absolute"])
def test_coefficients_are_held_against_the_constraints(loss, monkeypatch):
    keywords = {"constraints": [({"a": 1, "b": 1}, None, -1)], "loss": loss}
    fit = bs.verify(mixed_table(), "y", ["a", "b"], **keywords)
    assert fit.coefficients["a"] + fit.coefficients["b"] == pytest.approx(-1)
    assert fit.broken_rules == []

    solve = getattr(losses, loss)._coefficients
    monkeypatch.setattr(
        getattr(losses, loss), "_coefficients", lambda *a: solve(*a[:-1], a[-1] - 0.001)
    )
    fit = bs.verify(mixed_table(), "y", ["a", "b"], **keywords)
    assert fit.broken_rules == ["the limits on coefficients"]
    with pytest.raises(bs.SolverError, match="the limits on coefficients"):
        bs.select(mixed_table(), "y", size=2, include=["a", "b"], solver="highs", **keywords)


@pytest.mark.parametrize("intercept", [True, False])
def test_models_of_many_widths_share_a_stack(intercept):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(30, 7)) + 3, rng.normal(size=30)
    x[:, 6] = x[:, 0] + x[:, 1]
    supports = [(2, 4), (), (0, 1, 2, 3, 4, 5), (0, 1, 6), (3,)]
    problem = make_verifier(bs.CandidateSet(x, y, intercept=intercept), SelectionOptions()).problem
    assert np.isnan(stack_fits(problem, supports).deviances).tolist() == [0, 0, 0, 1, 0]
    table = fit_many(problem, supports)
    for row, support in enumerate(supports):
        design = np.column_stack([np.ones((30, int(intercept))), x[:, list(support)]])
        slopes, _, rank, _ = np.linalg.lstsq(design, y)
        assert table.deviances[row] == pytest.approx(np.square(y - design @ slopes).sum())
        assert table.ranks[row] == rank
        if rank == len(slopes):
            own = table.taken(np.array([row]))
            assert own.coefficients == pytest.approx(slopes)
            assert own.variances == pytest.approx(np.linalg.inv(design.T @ design).diagonal())


def test_a_stacked_fit_that_misses_its_loss_on_the_rows_is_fitted_again(monkeypatch):
    def spoilt(*arguments, **keywords):
        table = stack_fits(*arguments, **keywords)
        return replace(table, coefficients=table.coefficients + 0.01)

    expected = bs.verify(mixed_table(), "y", ["a", "c"]).coefficients
    monkeypatch.setattr(refit, "stack_fits", spoilt)
    assert bs.verify(mixed_table(), "y", ["a", "c"]).coefficients == pytest.approx(expected)
