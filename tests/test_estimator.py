import pickle
import signal

import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import ConvergenceWarning
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import (
    check_dataframe_column_names_consistency,
    check_set_output_transform_pandas,
    check_transformer_get_feature_names_out_pandas,
    parametrize_with_checks,
)

import bestsubset as bs
from bestsubset.verifier import Verifier
from tests.selection.samples import hard_arrays, mixed_table


@pytest.fixture
def table():
    return mixed_table().drop(columns="y")


@pytest.fixture
def y():
    return mixed_table().y


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:No features were selected")
@parametrize_with_checks(
    [
        bs.BestSubsetRegressor(),
        bs.BestSubsetRegressor(family="poisson", max_size=3),
        bs.BestSubsetClassifier(),
    ]
)
def test_the_checks_of_scikit_learn(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "check",
    [
        check_dataframe_column_names_consistency,
        check_set_output_transform_pandas,
        check_transformer_get_feature_names_out_pandas,
    ],
)
@pytest.mark.filterwarnings("ignore:X .* feature names")
def test_its_checks_on_tables(check):
    check("BestSubsetRegressor", bs.BestSubsetRegressor(size=2))


def test_factors_are_selected_whole(table, y):
    model = pickle.loads(pickle.dumps(bs.BestSubsetRegressor().fit(table, y)))
    assert list(model.get_feature_names_out()) == model.terms_ == ["a", "b", "g"]
    assert model.set_output(transform="pandas").transform(table).equals(table[model.terms_])
    assert model.predict(table) == pytest.approx(bs.select(table, y).predict(table))
    assert np.count_nonzero(model.coef_) == 4


def test_a_split_factor_is_supported_by_any_of_its_levels(table, y):
    model = bs.BestSubsetRegressor(split_factors=True, size=2).fit(table, y)
    assert list(model.get_feature_names_out()) == ["a", "g"]


def test_coefficients_line_up_with_the_columns():
    x, noise = hard_arrays(60, 5)
    x[:, 0] = 1.0
    y = 3 * x[:, 3] + noise
    model = bs.BestSubsetRegressor(size=1).fit(x, y)
    assert list(model.get_support(indices=True)) == [3]
    assert model.predict(x) == pytest.approx(x @ model.coef_ + model.intercept_)


def test_in_a_pipeline_and_a_grid_search(table, y):
    x = table[list("abcde")].to_numpy().copy()
    x[0, 4] = np.nan
    pipeline = make_pipeline(SimpleImputer(), bs.BestSubsetRegressor(), LinearRegression())
    search = GridSearchCV(pipeline, {"bestsubsetregressor__size": [1, 2]}, cv=3).fit(x, y)
    assert list(search.best_estimator_[1].get_support(indices=True)) == [0, 1]


def test_missing_values_drop_no_rows_silently(table, y):
    table.loc[3, "g"] = None
    assert bs.BestSubsetRegressor().fit(table, y).result_.candidates.data.rows == 80


def test_whole_weights_count_rows_unless_told_otherwise(table, y):
    counts = np.arange(80) % 3 + 1
    repeats = table.index.repeat(counts)

    def bic(**keywords):
        return bs.BestSubsetRegressor(**keywords).fit(table, y, counts).result_.best.bic

    assert bic() == pytest.approx(bs.select(table.loc[repeats], y[repeats]).best.bic)
    assert bic(weights_as_counts=False) == bs.select(table, y, weights=counts).best.bic


def test_cv_gives_way_to_another_criterion(table, y):
    assert bs.BestSubsetRegressor(cv=3).fit(table, y).result_.chosen_by == "cv"
    assert bs.BestSubsetRegressor(criterion="aic", cv=3).fit(table, y).result_.criterion == "aic"


def test_an_unproved_fit_warns():
    with pytest.warns(ConvergenceWarning, match="not proved optimal"):
        bs.BestSubsetRegressor(size=15, time_limit=0.01).fit(*hard_arrays())


def test_ctrl_c_reaches_the_caller_and_the_model_is_kept(table, y, monkeypatch):
    monkeypatch.setattr(Verifier, "confirm", lambda *_: signal.raise_signal(signal.SIGINT))
    model = bs.BestSubsetRegressor()
    with pytest.raises(KeyboardInterrupt):
        model.fit(table, y)
    assert model.terms_ == ["a", "b", "g"]


def test_an_unseen_level_gets_the_average_level_in_a_grid_search():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"a": rng.normal(size=60), "f": ["rare", *"pqqrrr" * 9, *"pppqq"]})
    y = X["a"] + 3 * (X["f"] == "q") + rng.normal(size=60) / 10
    search = GridSearchCV(bs.BestSubsetRegressor(), {"size": [1, 2]}, cv=3, error_score="raise")
    assert search.fit(X, y).best_params_ == {"size": 2}

    weights = rng.uniform(1, 3, 59)
    model = bs.BestSubsetRegressor(size=2).fit(X[1:], y[1:], sample_weight=weights)
    average = np.average(model.predict(X[1:].assign(a=X["a"][0])), weights=weights)
    assert model.predict(X[:1]) == pytest.approx(average)
    with pytest.raises(bs.InputError, match="'rare'"):
        model.result_.predict(X[:1])
