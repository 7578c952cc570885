import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bestsubset as bs

# r_splines.R makes the same rows, and wrote these answers.
FROM_R = json.loads(Path(__file__).with_name("r_splines.json").read_text())
i = np.arange(1, 61)
ROWS = pd.DataFrame({"x": i * 37 % 61 / 6, "z": np.sin(i), "f": np.array([*"abc"])[i % 3]})
ROWS["y"] = np.sin(ROWS.x) + ROWS.z * (ROWS.f == "b") + np.cos(i * i)
ROWS["count"], ROWS["event"] = i * i % 7, 1.0 * (np.cos(i * i) + np.sin(ROWS.x) / 2 > 0)
NEW = pd.DataFrame({"x": [-2, 0.1, 3, 7.5, 13], "z": [1, -2, 0, 0.5, 2], "f": [*"abcab"]})


def fitted(formula, rows=ROWS, **keywords):
    candidates = bs.CandidateSet(rows, formula=formula, **keywords)
    return bs.verify(candidates, candidates.terms)


@pytest.mark.parametrize("formula", FROM_R)
def test_fits_and_saved_predictions_are_those_of_r(formula, tmp_path):
    r = FROM_R[formula]
    fit = fitted(formula, family=r["family"])
    assert fit.deviance == pytest.approx(r["deviance"])
    # R orders an interaction's columns differently.
    order = sorted if "*" in formula or ":" in formula else list
    assert order(fit.coefficients.values()) == pytest.approx(order(r["coefficients"]), rel=1e-5)
    fit.save(tmp_path / "model")
    assert json.loads((tmp_path / "model").read_text())["format"] == 2
    # R cuts new rows afresh, by their own range or quantiles.
    if not re.search(r"cut\(x, (4|quantile|.*median)", formula):
        predicted = bs.load(tmp_path / "model").predict(NEW, scale="link")
        np.testing.assert_allclose(predicted, np.array(r["new"], float), rtol=1e-5)


def test_equal_intervals_keep_their_breaks_and_have_no_ends():
    means = ROWS.y.groupby(pd.cut(ROWS.x, 4), observed=True).mean().to_numpy()
    np.testing.assert_allclose(fitted("y ~ cut(x, 4)").predict(NEW), means[[0, 0, 1, 2, 3]])


def test_quantile_breaks_are_kept_and_labels_name_the_columns(tmp_path):
    fit = fitted("y ~ cut(x, quantile(x, 0:3/3), labels=c('low', 'a + b', 'high'))")
    assert [name.rpartition("[")[2] for name in fit.coefficients][1:] == ["a + b]", "high]"]
    means = ROWS.y.groupby(pd.qcut(ROWS.x, 3), observed=True).mean().to_numpy()
    fit.save(tmp_path / "model")
    np.testing.assert_allclose(bs.load(tmp_path / "model").predict(NEW), means[[0, 0, 0, 2, 2]])


def test_an_empty_interval_gets_the_average():
    fit = fitted("y ~ cut(x, [-np.inf, 0, 5, 11, Inf])")
    assert fit.predict(NEW)[[0, 4]] == pytest.approx(ROWS.y.mean())
    assert "No row was in (-Inf,0] or (11,Inf]" in fit.equation_notes[0]


@pytest.mark.parametrize("term", ["bs(x, df=5)", "ns(x, 3)", "cut(x, 3)"])
def test_missing_and_no_new_rows(term):
    fit = fitted(f"y ~ {term}")
    assert np.isnan(fit.predict({"x": [np.nan, 1.0]})).tolist() == [True, False]
    assert fit.predict(NEW[:0]).shape == (0,)


@pytest.mark.parametrize(
    "terms",
    [
        *("bs(x, df=5)", "ns(x, 3) * f", "cut(x, 3) * f", "cut(x, 3) * z"),
        *("ns(x, knots=c(3, quantile(x, 0.7)))", "cut(x, quantile(x)) * z"),
        "bs(x, 4, Boundary.knots=quantile(x, c(0.1, 0.9)))",
    ],
)
@pytest.mark.parametrize("whole", [False, True])
def test_a_fold_learns_from_its_own_rows(terms, whole):
    inside = ROWS.x.between(1, 8).to_numpy()
    part = bs.CandidateSet(ROWS, formula=f"y ~ {terms}").on_rows(np.flatnonzero(inside))
    alone = bs.CandidateSet(ROWS[inside], formula=f"y ~ {terms}")
    if whole:
        part, alone = part.reference_free(), alone.reference_free()
    np.testing.assert_allclose(part.data.x, alone.data.x, atol=1e-12)
    slopes = np.sin(np.arange(len(alone.column_names)) + 1)
    held_out = part.held_out(np.flatnonzero(~inside)).x
    np.testing.assert_allclose(held_out @ slopes, alone.coding.combine(ROWS[~inside], slopes))


@pytest.mark.parametrize("hierarchy", ["strong", "weak", "none"])
@pytest.mark.parametrize("other", ["z", "f", "ns(z, 2)"])
def test_intervals_act_as_a_factor_under_every_hierarchy(hierarchy, other):
    rows = ROWS.assign(g=pd.cut(ROWS.x, 3))
    cut, factor = (
        bs.all_subsets(rows, formula=f"y ~ {term} * {other}", hierarchy=hierarchy)
        for term in ("cut(x, 3)", "g")
    )
    np.testing.assert_allclose(sorted(cut["rss"]), sorted(factor["rss"]))


@pytest.mark.parametrize("function", ["bs", "ns"])
def test_tied_values_leave_out_knots_on_the_boundary(function):
    rows = ROWS.assign(x=ROWS.x.clip(lower=6))
    fit = fitted(f"y ~ {function}(x, df={6 if function == 'bs' else 4})", rows)
    same = fitted(f"y ~ {function}(x, knots={rows.x.quantile(0.75)})", rows)
    np.testing.assert_allclose(fit.predict(NEW), same.predict(NEW))
    assert len(fit.not_identifiable) == 2


def test_a_curve_is_selected_as_one_term_and_explained():
    rows = ROWS.assign(y=np.sin(ROWS.x / 2) + np.cos(i * i) / 10)
    result = bs.select(rows, formula="y ~ x + ns(x, df=3) + cut(z, 3)", cv=3, threads=1)
    assert result.best.terms == ["ns(x, df=3)"]
    (note,) = result.best.to_dict()["equation_notes"]
    assert "knots = c(3.44444444444444, 6.72222222222222), Boundary.knots = c(0.1666" in note
    assert "Boundary.knots" in str(result)
    fit = fitted("y ~ cut(x, c(0, 2.5, Inf))")
    assert fit.equation.endswith("* cut(x, c(0, 2.5, Inf))[(2.5,Inf]]")


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("bs(x, df=2)", "df must be a whole number from 3 to 200"),
        ("bs(x, df=1e9)", "df must be a whole number"),
        ("bs(x, df=4, knots=2)", "not both"),
        ("cut(x, 4, NULL, TRUE, TRUE, 3, 4)", "each at most once"),
        ("ns(x, knots=quantile(z, 0.5))", "term's own variable"),
        ("ns(x, knots=quantile(x, 50))", "from 0 to 1"),
        ("ns(x, knots=quantile(x, 0.5, type=6))", "takes x, probs"),
        ("ns(x, knots=max(x) / 2)", "inside arithmetic"),
        ("ns(x, knots=seq(0, 1e12, 0.001))", "201 values at most"),
        ("ns(x, knots=seq(0, 1, length.out=1e12))", "201 values at most"),
        ("ns(x, knots=1:999999999999)", "201 values at most"),
        ("ns(x, knots=seq(0, 1, 0))", "must lead from"),
        ("ns(x, knots=1/0)", "write out knots"),
        ("ns(x, knots=__import__('os'))", "write out knots"),
        ("ns(x, df=median(x))", "whole number"),
        ("cut(x, 3, labels=FALSE)", "makes the intervals numbers"),
        ("cut(x, 3, labels=c('a', 'b'))", "3 different labels"),
        ("ns(x, degree=2)", "takes x, df, knots"),
        ("ns(x, knots=z)", "write out knots"),
        ("ns(x, knots=12, Boundary.knots=c(0, 11))", "between the Boundary.knots"),
        ("ns(x, intercept=2)", "TRUE or FALSE"),
        ("ns(3, 2)", "uses no column"),
        ("ns(f, 2)", "'f'"),
        ("ns(log(z), 2)", "not a finite number in row 4"),
        ("log(ns(x, 2))", "cannot be inside a function"),
        ("cut(x)", "give a number of intervals"),
        ("cut(x, c(0, 1, 1, 11))", "different breaks"),
        ("cut(x, c(1, 5, 11))", "no interval for 6 of the rows"),
        ("cut(x, 3) + Inf", "cannot be in a formula"),
    ],
)
def test_bad_terms_are_named(term, message):
    with pytest.raises(bs.InputError, match=message):
        bs.CandidateSet(ROWS, formula=f"y ~ {term}")


@pytest.mark.parametrize("term", ["ns(x, 3)", "cut(x, 3)"])
@pytest.mark.parametrize("damage", ["format", "order", "length"])
def test_a_damaged_basis_is_refused(term, damage, tmp_path):
    fitted(f"y ~ {term}").save(path := tmp_path / "model")
    record = json.loads(path.read_text())
    (numbers,) = record["coding"]["recipes"][term]["numbers"]
    if damage == "format":
        record["format"] = 1
    elif damage == "order":
        numbers[8] = 1e9 if term.startswith("ns") else -1e9
    else:
        numbers.pop()
    path.write_text(json.dumps(record))
    with pytest.raises(bs.InputError, match="damaged"):
        bs.load(path)


def test_a_product_of_splines_wider_than_the_rows_is_refused():
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 3)), columns=["a", "b", "y"])
    with pytest.raises(bs.InputError, match="has 40,000 columns, and there are only 200 rows"):
        bs.CandidateSet(table, formula="y ~ bs(a, df=200):bs(b, df=200)")
