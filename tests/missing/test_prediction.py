import json

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import bestsubset as bs
from tests.missing.gappy import mixed

FORMULA = "y ~ a * f + ns(b, 3) + log(size) + cut(d, c(-9, 0, 9)) + I(f == 'p'):c"


def full_model(table, formula, **keywords):
    candidates = bs.CandidateSet(table, formula=formula, **keywords)
    return bs.verify(candidates, candidates.terms)


def test_a_gap_gets_its_regression_on_the_models_other_columns():
    whole = mixed(rows=5000)[0]
    fit = full_model(whole, "y ~ a + b + c", missing="fill")
    others = np.column_stack([np.ones(len(whole)), whole[["b", "c"]]])
    slopes, (rss,), *_ = np.linalg.lstsq(others, whole.a)
    new = whole[["c", "b"]].assign(a=np.nan)
    assert fit.predict(new) == pytest.approx(fit.predict(new.assign(a=others @ slopes)), abs=0.01)
    variance = fit.coefficients["a"] ** 2 * rss / len(whole)
    assert fit.predictor.gap_variances(new) == pytest.approx(variance, rel=0.01)


def test_a_missing_level_gets_the_average_of_the_cells_that_fit_its_row():
    whole = mixed()[0].assign(g=lambda t: np.where(t.c > 0, "u", "v"))
    fit = full_model(whole, "y ~ f:g + f:g:a", missing="fill", hierarchy="none")
    shares = whole.f[whole.g == "u"].value_counts(normalize=True)
    each = fit.predict(pd.DataFrame({"f": shares.index, "g": "u", "a": 2.0}))
    row = {"f": None, "g": "u", "a": 2.0}
    assert fit.predict(row) == pytest.approx(shares @ each)
    coded = fit.predictor.coding.matrix(row)
    assert np.append(1, coded) @ [*fit.coefficients.values()] == pytest.approx(shares @ each)
    fit = full_model(whole, "y ~ f", missing="fill")
    assert fit.predictor.gap_variances(row) == pytest.approx(fit.predict(whole).var())


def test_only_a_model_that_was_fitted_with_filling_fills():
    whole, table = mixed()
    assert np.isnan(full_model(whole, "y ~ a + f").predict(table)).sum() > 50
    assert np.isfinite(full_model(whole, "y ~ a + f", missing="fill").predict(table)).all()
    never_missing = bs.verify(table, "y", ["c", "d"])
    assert np.isfinite(never_missing.predict({"c": None, "d": 1.0}))


def test_what_is_not_a_gap_is_not_filled():
    table = mixed()[1]
    fit, row = full_model(table, FORMULA), table.iloc[[0]].assign(a=np.nan)
    assert np.isnan(fit.predict(row.assign(d=10.0)))
    for change, cause in [({"size": -1.0}, "log"), ({"b": np.inf}, "inf"), ({"f": "z"}, "'z'")]:
        with pytest.raises(bs.InputError, match=cause):
            fit.predict(row.assign(**change))
    with pytest.raises(bs.InputError, match="'a'"):
        fit.predict(row.drop(columns="a"))


@pytest.mark.slow
@pytest.mark.parametrize("family", ["gaussian", "binomial", "poisson"])
def test_a_saved_model_fills_and_its_intervals_are_wider(family, tmp_path):
    (whole, table), path = mixed(family), tmp_path / "model.json"
    fit = full_model(table, FORMULA, family=family)
    fit.save(path, intervals=True)
    loaded = bs.load(path)
    assert json.loads(path.read_text())["format"] == 3
    limits = loaded.predict(table.drop(columns=["flag", "y"]), level=0.9)
    assert limits.to_numpy() == pytest.approx(fit.predict(table, level=0.9).to_numpy())
    assert ((limits.low <= limits.high) & np.isfinite(limits.prediction)).all()
    assert loaded.predict(table.iloc[7]) == pytest.approx(limits.prediction[7])
    known, lacking = (
        loaded.predict(rows, level=0.9).eval("high - low") for rows in (whole, whole.assign(a=None))
    )
    assert lacking.median() > 1.1 * known.median()


@pytest.mark.slow
def test_intervals_cover_rows_with_and_without_gaps():
    new = mixed(rows=6000, seed=1)[1]
    limits = bs.select(mixed(rows=1500)[1], "y").predict(new, level=0.9)
    covered = new.y.between(limits.low, limits.high)
    for _, own in covered.groupby([new.a.isna(), new.b.isna()]):
        assert own.mean() == pytest.approx(0.9, abs=0.04)


@pytest.mark.slow
def test_intervals_with_gaps_beside_an_absorbed_factor_have_the_width_of_the_noise():
    rng, firm = np.random.default_rng(0), np.arange(1500) % 120
    whole = pd.DataFrame({"a": rng.normal(size=1500), "firm": firm})
    whole["y"] = 100 + whole.a + 10 * rng.normal(size=120)[firm] + rng.normal(size=1500)
    table = whole.assign(a=whole.a.mask(rng.random(1500) < 0.3))
    result = bs.select(table, "y", factors=["firm"], include=["firm"])
    assert result.candidates.absorbed == "firm" and result.candidates.is_filled
    limits = result.predict(whole, level=0.9)
    assert (limits.high - limits.low).mean() == pytest.approx(2 * 1.645, rel=0.2)


def test_a_saved_model_tells_nothing_of_a_lone_row(tmp_path):
    table = mixed()[1].assign(spike=lambda t: 1.0 * (t.index == 3))
    table.loc[3, "f"] = "alone"
    full_model(table, "y ~ a + c + f + spike").save(tmp_path / "model.json")
    filling = json.loads((tmp_path / "model.json").read_text())["coding"]["filling"]
    assert filling["factors"][0]["dummies"] is None
    assert filling["covariance"][filling["numbers"].index("spike")][:2] == [0, 0]


@pytest.mark.parametrize(
    "damage",
    [
        lambda filling: filling.pop("mean"),
        lambda filling: filling["centre"].pop(),
        lambda filling: filling["numbers"].__setitem__(0, ["eval", "a"]),
        lambda filling: filling["numbers"].__setitem__(0, "c"),
        lambda filling: filling["covariance"][0].__setitem__(0, -1),
        lambda filling: filling["scale"].__setitem__(0, float("nan")),
        lambda filling: filling["factors"][0]["shares"].append(0),
        lambda filling: filling["factors"][0].update(factors=["g"]),
        lambda filling: filling["factors"][0].update(blank=9),
    ],
)
def test_a_damaged_filling_is_refused(damage, tmp_path):
    path = tmp_path / "model.json"
    full_model(mixed()[1], "y ~ a + b + f").save(path)
    record = json.loads(path.read_text())
    damage(record["coding"]["filling"])
    path.write_text(json.dumps(record))
    with pytest.raises(bs.InputError, match="damaged"):
        bs.load(path)


def test_estimators_take_gaps_in_any_fold():
    whole, table = mixed()
    x = table.drop(columns=["y", "f"])
    for given in (x, x.to_numpy()):
        assert cross_val_score(bs.BestSubsetRegressor(), given, table.y, cv=2).min() > 0.25
    model = bs.BestSubsetClassifier().fit(whole[x.columns], whole.y > 0)
    assert np.isfinite(model.predict_proba(x)).all()
    assert np.isnan(model.transform(x)).any()
    with pytest.raises(ValueError, match="cannot fill"):
        bs.BestSubsetRegressor(missing="drop").fit(whole[x.columns], whole.y).predict(x)


def test_estimators_take_the_sparse_output_of_a_column_transformer():
    table = mixed()[1].assign(g=lambda t: t.index % 30)
    coder = make_column_transformer((OneHotEncoder(), ["f", "g"]), ("passthrough", ["a", "b"]))
    pipeline = make_pipeline(coder, bs.BestSubsetRegressor(size=3)).fit(table, table.y)
    coded = coder.transform(table)
    assert sparse.issparse(coded)
    dense = bs.BestSubsetRegressor(size=3).fit(coded.toarray(), table.y)
    assert pipeline.predict(table) == pytest.approx(dense.predict(coded.toarray()))
    assert pipeline.transform(table).shape == (len(table), 3)
