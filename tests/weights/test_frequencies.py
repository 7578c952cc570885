"""With `frequencies`, every result is that of the table written one case to a row."""

import numpy as np
import pandas as pd
import pytest

import bestsubset as bs
from bestsubset.validation import cases
from bestsubset.validation.folds import bootstrap_sample, make_folds

FAMILIES = ["gaussian", "binomial", "poisson"]
FORMULA = "y ~ a + b + c + f"


def tables(family, rows=60):
    rng = np.random.default_rng(3)
    table = pd.DataFrame(rng.normal(size=(rows, 3)), columns=[*"abc"])
    table = table.assign(f=rng.choice([*"pqr"], rows), g=np.arange(rows) % 12)
    table = table.assign(n=rng.integers(0, 6, rows), w=rng.uniform(0.5, 3, rows))
    linear = 0.8 * table.a + 0.5 * (table.f == "q")
    table["y"] = {
        "gaussian": linear + rng.normal(size=rows),
        "binomial": rng.random(rows) < 1 / (1 + np.exp(-linear)),
        "poisson": rng.poisson(np.exp(1 + linear) * rng.gamma(3, 1 / 3, rows)),
    }[family]
    return table, table.loc[table.index.repeat(table.n)].reset_index(drop=True)


def both(call, family, **keywords):
    short, long = tables(family)
    keywords = {"formula": FORMULA, "family": family, **keywords}
    return call(short, frequencies="n", **keywords), call(long, **keywords)


def assert_same(first, second):
    """Of nested records, but for their times."""
    if isinstance(first, dict):
        for key in first.keys() - {"seconds"}:
            assert_same(first[key], second[key])
    elif isinstance(first, list):
        for pair in zip(first, second, strict=True):
            assert_same(*pair)
    else:
        assert first == (pytest.approx(second, 1e-6, 1e-7) if isinstance(first, float) else second)


EXTRAS = [{}, {"weights": "w"}, {"survey_weights": "w"}, {"groups": "g"}, {"order_by": "g"}]


@pytest.mark.slow
@pytest.mark.sampled
@pytest.mark.parametrize("extra", EXTRAS, ids=lambda extra: "".join(extra))
@pytest.mark.parametrize("family", FAMILIES)
def test_selection_tests_and_averages(family, extra):
    short, long = both(bs.select, family, within=6, **extra)
    assert_same([fit.to_dict() for fit in short.top], [fit.to_dict() for fit in long.top])
    assert_same(short.average().figures(), long.average().figures())
    short, long = both(bs.verify, family, terms=["a", "b", "f"], against=["a"], **extra)
    assert_same(short.to_dict(), long.to_dict())
    assert_same(*(fit.effect("a").to_dict("list") for fit in (short, long)))
    assert_same(*(fit.to_statsmodels().bse.tolist() for fit in (short, long)))
    counts = short.candidates.data.frequencies.astype(int)
    standardized = np.repeat(short.diagnostics()["standardized"], counts)
    assert standardized == pytest.approx(long.diagnostics()["standardized"])


@pytest.mark.slow
@pytest.mark.parametrize("cv", [4, 0.3])
@pytest.mark.parametrize("family", FAMILIES)
def test_folds(family, cv):
    short, long = both(bs.select, family, cv=cv)
    assert_same(short.details["validation"]["curve"], long.details["validation"]["curve"])


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES)
def test_studies_and_intervals(family):
    for call, keywords in [
        (bs.infer, {}),
        (bs.stability, {"resamples": 5}),
        (bs.compare, {"methods": "forward", "cv": 2, "criterion": "bic"}),
    ]:
        assert_same(*(study.table for study in both(call, family, **keywords)))
    assert_same(*(each.best.coefficients for each in both(bs.lasso, family, cv=3)))
    assert_same(*(each.steps for each in both(bs.stepwise, family, criterion="p")))
    new = tables(family)[0]
    assert_same(*(each.predict(new, level=0.8).to_dict("list") for each in both(bs.select, family)))


def test_means_polynomials_knots_and_smearing_are_those_of_the_cases():
    terms = ["scale(a)", "poly(b, 2)", "ns(c, 3)", "cut(w, quantile(w))"]
    formula = f"log(y + 1) ~ {' + '.join(terms)}"
    short, long = both(bs.verify, "poisson", formula=formula, terms=terms)
    assert_same(short.coefficients, long.coefficients)
    table, expanded = tables("poisson")
    short = bs.verify(table, formula=formula, terms=terms, frequencies="n")
    long = bs.verify(expanded, formula=formula, terms=terms)
    assert_same(*(fit.predict(expanded, scale="original").tolist() for fit in (short, long)))


def test_copies_of_a_case_stay_in_one_fold():
    candidates = bs.CandidateSet(tables("gaussian")[0], formula=FORMULA, frequencies="n")
    part = candidates.on_rows(bootstrap_sample(candidates, np.random.default_rng(0)))
    copies = part.outcome.weights.copies
    assert copies.max() > 1
    for held_out in make_folds(part, 5, 0).held_out:
        assert not (held_out.frequencies % copies[held_out.rows]).any()


@pytest.mark.parametrize("cv", [5, 0.2])
def test_more_cases_than_can_be_listed(cv):
    table = tables("binomial")[0]
    table["n"] *= 10**9
    candidates = bs.CandidateSet(table, formula=FORMULA, frequencies="n")
    total = candidates.data.frequencies
    assert total.sum() > cases.MOST_LISTED
    training, held_out = make_folds(candidates, cv, 0).split(0)
    taken = np.bincount(held_out.rows, held_out.frequencies)
    assert (taken + training.frequencies == total).all()
    drawn = bootstrap_sample(candidates, np.random.default_rng(0))
    resampled = np.bincount(drawn.rows, drawn.frequencies)
    # Both vary as they would if the cases were drawn one by one.
    assert 0.7 < np.std((taken - total / 5) / np.sqrt(total * 0.16)) < 1.3
    assert 0.7 < np.std((resampled - total) / np.sqrt(total)) < 1.3
