"""`ridge="auto"`: its folds and its final model against direct solutions, and what it predicts."""

import json
import time
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import bestsubset as bs
from bestsubset.cli import commands
from bestsubset.estimators import BestSubsetClassifier, BestSubsetRegressor
from bestsubset.selection import auto_ridge
from bestsubset.selection.auto_ridge import middle_of_the_best, sizes_to_try

pytestmark = pytest.mark.slow


def sample(rows=60, columns=6, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, columns))
    signal = x[:, 0] - x[:, 2]
    return pd.DataFrame(x).add_prefix("x"), signal, rng


def table(rows=60, columns=6, seed=0):
    x, signal, rng = sample(rows, columns, seed)
    return x.assign(y=signal + 0.5 * rng.normal(size=rows))


def ridge_fit(x, y, ridge):
    """The penalised RSS, the intercept and the slopes."""
    centred = x - x.mean(axis=0)
    gram = centred.T @ centred
    slopes = np.linalg.solve(gram + ridge * np.diag(gram.diagonal()), centred.T @ y)
    return (y - y.mean()) @ (y - centred @ slopes), y.mean() - x.mean(axis=0) @ slopes, slopes


def chosen(result):
    return result.details["validation"]["chosen"]


@pytest.mark.slow
@pytest.mark.parametrize("warm_start", [True, False])
def test_the_final_model_is_the_best_of_its_size_under_the_chosen_ridge(warm_start):
    data = table(20, 8, seed=3)
    result = bs.select(data, "y", ridge="auto", warm_start=warm_start)
    ridge, size = chosen(result)["ridge"], chosen(result)["size"]
    fits = {
        terms: ridge_fit(data[list(terms)].to_numpy(), data.y.to_numpy(), ridge)
        for terms in combinations(data.columns[:-1], size)
    }
    best = min(fits, key=lambda terms: fits[terms][0])
    assert (tuple(result.best.terms), result.status, size > 0) == (best, "optimal", True)
    assert list(result.best.coefficients.values()) == pytest.approx([fits[best][1], *fits[best][2]])
    assert result.options["ridge"] == "auto"
    assert f"with ridge {ridge:g}" in str(result)
    json.dumps(result.to_dict(), allow_nan=False)


def test_the_curve_is_the_held_out_error_of_forward_selection_on_the_training_rows():
    data = table(40, 7)
    x, y = data.to_numpy()[:, :-1], data.y.to_numpy()
    result = bs.select(data, "y", ridge="auto", cv=[(np.arange(25), np.arange(25, 40))])
    curve = result.details["validation"]["curve"]
    assert len(curve) == 8 * 10
    for point in curve:
        terms, ridge = [], point["ridge"]
        while len(terms) < point["size"]:
            others = [j for j in range(7) if j not in terms]
            values = [ridge_fit(x[:25, [*terms, j]], y[:25], ridge)[0] for j in others]
            terms.append(others[np.argmin(values)])
        _, intercept, slopes = ridge_fit(x[:25, terms], y[:25], ridge)
        misses = y[25:] - intercept - x[25:, terms] @ slopes
        assert point["error"] == pytest.approx(np.mean(misses**2))


def test_a_lucky_setting_does_not_win_but_a_clearly_better_one_does():
    settings = [(size, -ridge) for size in range(6) for ridge in (1.0, 0.1, 0.001)]
    errors = np.array([100.0 if size < 2 else 50.0 for size, _ in settings])
    lucky = settings.index((5, -0.001))
    errors[lucky] = 48.0
    assert settings[middle_of_the_best(settings, errors, 1.0, 4)] == (3, -1.0)
    assert middle_of_the_best(settings, errors, 0.01, 4) == lucky
    assert settings[middle_of_the_best(settings, errors, 10.0, 4)][0] == 0


def test_the_sizes_thin_out_and_keep_both_ends():
    assert sizes_to_try(range(21)) == (*range(11), 12, 14, 16, 19, 20)
    assert sizes_to_try((7,)) == (7,)


@pytest.mark.slow
def test_noise_mostly_gives_the_empty_model():
    sizes = []
    for seed in range(6):
        x, _, rng = sample(40, 60, seed)
        result = bs.select(x, rng.normal(size=40), ridge="auto", cv=5, max_size=5)
        sizes.append(result.best.size)
    assert sizes.count(0) >= 4


@pytest.mark.slow
def test_it_predicts_many_weak_effects_better_than_the_plain_call_which_says_so():
    rng = np.random.default_rng(0)
    factor = rng.normal(size=(1040, 1))
    x, y = factor + 1.5 * rng.normal(size=(1040, 60)), factor[:, 0] + 0.3 * rng.normal(size=1040)
    plain = bs.select(x[:40], y[:40], max_size=3)
    shrunk = bs.select(x[:40], y[:40], ridge="auto", cv=5, max_size=16, time_limit=3)
    plain_error, error = (np.mean((y[40:] - r.predict(x[40:])) ** 2) for r in (plain, shrunk))
    assert error < 0.7 * plain_error
    assert "ridge='auto'" in str(plain)
    assert not any("ridge='auto'" in note for note in shrunk.notes)
    assert not any("ridge='auto'" in note for note in bs.select(table(), "y").notes)


def responses(family, signal, rng):
    rows = len(signal)
    if family == "binomial":
        return {"y": rng.random(rows) < expit(2 * signal)}, {"response": "y"}
    if family == "cox":
        times = rng.exponential(np.exp(-signal))
        return {"y": times, "died": rng.random(rows) < 0.8}, {"formula": "Surv(y, died) ~ ."}
    if family == "conditional":
        noisy = (2 * signal + rng.gumbel(size=rows)).reshape(-1, 3)
        is_case = (noisy == noisy.max(axis=1, keepdims=True)).ravel()
        return {"y": is_case, "set": np.arange(rows) // 3}, {"response": "y", "strata": "set"}
    spread = rng.gamma(3, 1 / 3, rows) if family == "negbin" else 1.0
    return {"y": rng.poisson(np.exp(1 + 0.7 * signal) * spread)}, {
        "response": "y",
        "family": family,
    }


@pytest.mark.slow
@pytest.mark.sampled
@pytest.mark.parametrize("family", ["binomial", "poisson", "negbin", "cox", "conditional"])
def test_every_family_finds_the_signal_and_proves_its_model(family):
    x, signal, rng = sample(150, 5)
    columns, keywords = responses(family, signal, rng)
    data = x.assign(**columns)
    result = bs.select(data, ridge="auto", cv=3, **keywords)
    assert {"x0", "x2"} <= set(result.best.terms)
    assert result.status == "optimal"
    given = bs.select(data, ridge=chosen(result)["ridge"], size=result.best.size, **keywords)
    assert result.best.coefficients == pytest.approx(given.best.coefficients, rel=1e-5)


def test_rules_factors_gaps_weights_and_groups_are_honoured():
    data, rng = table(90), np.random.default_rng(1)
    data = data.assign(kind=rng.choice(list("abcd"), 90), site=np.arange(90) // 3)
    data.loc[::6, "x1"] = np.nan
    result = bs.select(
        data,
        "y",
        ridge="auto",
        include=["x4"],
        rules=[bs.at_most(1, ["x0", "x2"]), bs.together(["x1", "x3"])],
        bounds={"x0": (-0.5, 0.5), "x2": (-0.5, 0.5)},
        survey_weights=rng.uniform(1, 2, 90),
        groups="site",
        cv=3,
    )
    terms = set(result.best.terms)
    assert "x4" in terms
    assert len(terms & {"x0", "x2"}) == 1
    assert len(terms & {"x1", "x3"}) != 1
    assert max(abs(result.best.coefficients.get(term, 0)) for term in ("x0", "x2")) <= 0.5
    assert "grouped by site" in result.details["validation"]["scheme"]


def test_a_given_size_leaves_only_the_ridge_to_choose_and_one_se_takes_no_more_terms():
    result = bs.select(table(), "y", ridge="auto", size=3, cv=3)
    assert {point["size"] for point in result.details["validation"]["curve"]} == {3}
    assert result.best.size == 3
    assert bs.select(table(), "y", ridge="auto", one_se=True, cv=3).best.terms == ["x0", "x2"]


def test_the_units_of_the_response_and_the_weights_change_nothing():
    data, weights = table(), np.linspace(1, 2, 60)
    first = bs.select(data, "y", ridge="auto", cv=3, weights=weights)
    other = bs.select(data.assign(y=1e6 * data.y), "y", ridge="auto", cv=3, weights=weights / 1e3)
    assert (first.best.terms, chosen(first)["ridge"]) == (other.best.terms, chosen(other)["ridge"])


@pytest.mark.slow
def test_the_command_the_estimators_and_compare_make_the_same_choice(tmp_path, capsys):
    data = table()
    expected = bs.select(data, "y", ridge="auto", cv=3).best
    data.to_csv(path := tmp_path / "table.csv", index=False)
    arguments = ["select", str(path), "-y", "y", "--ridge", "auto", "--cv", "3", "--json"]
    assert commands.run(arguments) == 0
    printed = json.loads(capsys.readouterr().out)["best"]["coefficients"]
    assert printed == pytest.approx(expected.coefficients)
    x = data.drop(columns="y")
    regressor = BestSubsetRegressor(ridge="auto", cv=3).fit(x, data.y)
    assert regressor.predict(x) == pytest.approx(expected.predict(x))
    assert BestSubsetClassifier(ridge="auto", cv=3).fit(x, data.y > 0).score(x, data.y > 0) > 0.8
    shared = {"cv": 2, "inner_cv": 3}
    (named, _) = bs.compare(
        data, "y", methods=["best_subset_ridge", "best_subset"], criterion="default", **shared
    ).methods
    (by_keyword,) = bs.compare(data, "y", methods="best_subset", ridge="auto", **shared).methods
    assert named["terms"] == expected.terms
    assert named["error"] == pytest.approx(by_keyword["error"])


@pytest.mark.slow
def test_intervals_and_the_bootstrap_repeat_the_tuning():
    data = table(40, 3)
    result = bs.select(data, "y", ridge="auto", cv=2)
    found = result.predict(data, level=0.9)
    assert data.y.between(found.low, found.high).mean() > 0.75
    assert result.bootstrap(resamples=5).inclusion["x0"] == 1


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [
        ({"criterion": "bic"}, "cross-validation"),
        ({"within": 2}, "within"),
        ({"loss": "absolute"}, "squared loss"),
        ({"start": ["x0"]}, "start"),
        ({"random": "site"}, "random intercept"),
        ({"ridge": ["auto", 0.1]}, "by itself"),
        ({"ridge": "best"}, "auto"),
    ],
)
def test_refusals(keywords, cause):
    with pytest.raises(bs.InputError, match=cause):
        bs.select(table().assign(site=np.arange(60) % 9), "y", **{"ridge": "auto"} | keywords)


def test_functions_that_select_nothing_refuse_it():
    with pytest.raises(bs.InputError, match="by select"):
        bs.verify(table(), "y", terms=["x0"], ridge="auto")
    with pytest.raises(bs.InputError, match="by select"):
        bs.formulate(table(), "y", size=1, ridge="auto")


def test_classes_that_are_far_apart_get_a_weak_ridge():
    rng = np.random.default_rng(0)
    y = np.arange(1080) % 2 == 0
    x = rng.normal(size=(1080, 12)) + 3 * y[:, None]
    result = bs.select(x[:80], y[:80], ridge="auto", cv=3)
    chances = result.predict(x[80:])
    assert -np.log(np.where(y[80:], chances, 1 - chances)).mean() < 0.01


def test_the_folds_report_their_progress():
    counts = []
    bs.select(table(30, 3), "y", ridge="auto", cv=3, fold_progress=lambda *n: counts.append(n))
    assert counts == [(1, 3), (2, 3), (3, 3)]


def test_a_strong_ridge_is_proved_on_a_few_more_columns_than_rows():
    x, signal, rng = sample(100, 150)
    result = bs.select(x, signal + rng.normal(size=100), ridge=1.0, size=12, time_limit=20)
    assert result.status == "optimal"


def test_a_slow_machine_gives_the_same_unproved_model(monkeypatch):
    x, _, rng = sample(40, 1000)
    y = x.iloc[:, :2].sum(axis=1) + 0.1 * rng.normal(size=40)
    monkeypatch.setattr(auto_ridge, "_SLICES_FOR_PROOF", 12)
    usual = bs.select(x, y, ridge="auto", size=12, cv=2)
    clock, start = time.monotonic, time.monotonic()
    monkeypatch.setattr(time, "monotonic", lambda: start + 5 * (clock() - start))
    slow = bs.select(x, y, ridge="auto", size=12, cv=2)
    assert (usual.status, slow.status) == ("heuristic", "heuristic")
    assert (slow.best.terms, slow.nodes) == (usual.best.terms, usual.nodes)
