import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import bestsubset as bs
from tests.missing.gappy import mixed
from tests.weights.test_frequencies import assert_same


def test_verify_tests_the_rows_that_have_the_models_terms_as_statsmodels_does():
    table = mixed()[1]
    fit = bs.verify(table, "y", ["a", "c", "f"])
    theirs = smf.ols("y ~ a + c + f", table).fit()
    assert fit.tests["cases"] == theirs.nobs
    ours = sorted(row["p"] for row in fit.tests["coefficients"])
    assert ours == pytest.approx(sorted(theirs.pvalues))
    assert fit.rss == bs.select(table, "y", include=["a", "c", "f"], size=3).best.rss
    assert f"{theirs.nobs:.0f} of 300 rows with no gap in 'a', 'f'" in " ".join(str(fit).split())
    assert "cases" not in bs.verify(table, "y", ["c", "d"]).tests


@pytest.mark.parametrize("extra", [{}, {"groups": "g"}, {"survey_weights": "w"}], ids=str)
@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_so_does_every_kind_of_test(family, extra):
    table = mixed(family)[1].assign(g=lambda t: t.index // 10, w=lambda t: np.exp(t.d / 3))
    keywords = {"formula": "y ~ a + b + c", "family": family, "against": ["a"], **extra}
    filled, dropped = (
        bs.verify(table, terms=["a", "b", "c"], missing=how, **keywords).tests
        for how in ("fill", "drop")
    )
    assert_same(dropped, filled)


def test_without_enough_complete_rows_there_are_no_tests():
    table = mixed()[0]
    table.loc[:149, "a"], table.loc[150:, "b"] = np.nan, np.nan
    fit = bs.verify(table, "y", ["a", "b"], against=["a"])
    assert [row["p"] for row in [*fit.tests["coefficients"], fit.tests["nested"]]] == [None] * 4
    assert "There are no tests" in str(fit)
    with pytest.raises(bs.InputError, match="Too few of the 150 rows left have a value in all"):
        bs.infer(table, "y", include=["a", "b"])


def test_infer_names_the_rows_that_it_tested():
    table = mixed()[1]
    study = bs.infer(table, "y", std_errors="classical")
    assert study.terms == ["a", "b", "f"]
    assert not any("identifiable" in note for note in study.notes)
    theirs = smf.ols("y ~ a + b + f", table.iloc[study.inference_rows], missing="raise").fit()
    assert sorted(pd.DataFrame(study.table).p) == pytest.approx(sorted(theirs.pvalues))


@pytest.mark.slow
def test_an_idle_column_is_not_credited_with_what_filling_misses():
    """The largest values of a real column are missing, and filling cannot know that."""
    rejected = []
    for seed in range(60):
        table = mixed(rows=600, seed=seed)[0][["a", "b", "c", "f", "y"]]
        table["a"] = table.a.mask(table.a > 0.5)
        filled = table.assign(a=bs.CandidateSet(table, "y").data.x[:, 0])
        fits = (bs.verify(each, "y", ["a", "b", "c", "f"]) for each in (table, filled))
        rejected.append([fit.tests["terms"][2]["p"] < 0.05 for fit in fits])
    valid, naive = np.mean(rejected, axis=0)
    assert valid <= 0.1 < 0.5 < naive
