import itertools
import json

import numpy as np
import pytest
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.model_selection import KFold, PredefinedSplit, TimeSeriesSplit

import bestsubset as bs
from bestsubset.validation.folds import make_folds
from tests.support.tables_for_studies import mixed_table, numeric_table


def curve(result, key="error"):
    return [point[key] for point in result.details["validation"]["curve"]]


def held_out_misses(table, training, held_out, size, ridge, weights):
    """Brute force on the training rows, scaled by what those rows alone show."""
    x, y, w = table.to_numpy()[:, :-1], table["y"].to_numpy(), weights[training]
    x = x / np.sqrt(w @ (x[training] - np.average(x[training], axis=0, weights=w)) ** 2)
    fits = []
    for terms in itertools.combinations(range(x.shape[1]), size):
        chosen = x[:, terms]
        model = (Ridge(ridge) if ridge else LinearRegression()).fit(
            chosen[training], y[training], w
        )
        misses = (y - model.predict(chosen)) ** 2
        fits.append((w @ misses[training] + ridge * model.coef_ @ model.coef_, misses[held_out]))
    return min(fits, key=lambda fit: fit[0])[1]


@pytest.mark.slow
@pytest.mark.parametrize("splitter", [KFold(4), TimeSeriesSplit(3)])
def test_each_fold_repeats_the_whole_selection(splitter):
    table = numeric_table(0, 40)
    weights = np.random.default_rng(0).uniform(0.5, 2, 40)
    result = bs.select(table, "y", cv=splitter, ridge=[0, 0.3], weights=weights, max_size=3)
    points = result.details["validation"]["curve"]
    for point in points[2:]:
        total = weight = 0
        for training, held in splitter.split(table):
            misses = held_out_misses(table, training, held, point["size"], point["ridge"], weights)
            total, weight = total + weights[held] @ misses, weight + weights[held].sum()
        assert point["error"] == pytest.approx(total / weight)
    best = min(points, key=lambda point: point["error"])
    direct = bs.select(table, "y", size=best["size"], ridge=best["ridge"], weights=weights)
    assert result.best.coefficients == pytest.approx(direct.best.coefficients)
    assert (result.status, result.chosen_by) == ("optimal", "cv")
    assert [fit.size for fit in result.path] == [0, 1, 2, 3]
    json.dumps(result.to_dict(), allow_nan=False)


def test_standard_errors_and_the_one_standard_error_rule():
    table, ones = numeric_table(3, 40), np.ones(40)
    result = bs.select(table, "y", cv=KFold(5), one_se=True)
    means = [held_out_misses(table, *split, 2, 0, ones).mean() for split in KFold(5).split(table)]
    errors, spreads = np.array(curve(result)), curve(result, "std_error")
    assert spreads[2] == pytest.approx(np.std(means, ddof=1) / np.sqrt(5))
    assert result.best.size == np.argmax(errors <= errors.min() + spreads[errors.argmin()])
    assert result.best.size < errors.argmin()


def test_a_holdout_takes_its_standard_error_from_its_rows():
    table = numeric_table(2)
    split = make_folds(bs.CandidateSet(table, "y"), 0.25, seed=0).split(0)
    misses = held_out_misses(table, split[0].rows, split[1].rows, 1, 0, np.ones(80))
    result = bs.select(table, "y", cv=0.25)
    assert len(misses) == 20
    assert curve(result)[1] == pytest.approx(misses.mean())
    assert curve(result, "std_error")[1] == pytest.approx(misses.std(ddof=1) / np.sqrt(20))


def test_a_transformation_learns_nothing_from_the_held_out_rows():
    table = numeric_table(3)
    result = bs.select(table, formula="y ~ 0 + center(a)", size=1, cv=[(range(60), range(60, 80))])
    x, y = (table["a"] - table["a"][:60].mean()).to_numpy(), table["y"].to_numpy()
    slope = x[:60] @ y[:60] / (x[:60] @ x[:60])
    assert curve(result) == pytest.approx([np.mean((y - slope * x)[60:] ** 2)])


def test_a_splitter_numbers_the_rows_of_the_table_as_given():
    table, folds = numeric_table(4), np.arange(80) % 3
    table.loc[[0, 10, 11], "a"] = np.nan
    complete = table["a"].notna()
    result = bs.select(table, "y", cv=PredefinedSplit(folds))
    expected = bs.select(table[complete], "y", cv=PredefinedSplit(folds[complete]))
    assert curve(result) == pytest.approx(curve(expected))


def test_a_level_absent_from_a_training_fold():
    table = mixed_table(5)
    table.loc[0, "group"], table.loc[1, "other"] = "a rare one", "z"
    result = bs.select(table, "y", cv=5)
    assert np.isfinite(curve(result)).all()
    assert {"a", "b", "group"} <= set(result.best.terms)
    moved = bs.select(table, "y", cv=5, reference={"group": "q"})
    assert curve(moved) == pytest.approx(curve(result))


def test_copies_of_a_row_stay_in_one_fold():
    sample = bs.CandidateSet(numeric_table(6), "y").on_rows(np.arange(80) // 3)
    folds = make_folds(sample, 4, seed=0)
    assert sorted(np.concatenate([part.rows for part in folds.held_out])) == list(range(80))
    for fold in range(4):
        training, held_out = folds.split(fold)
        assert not set(sample.used_rows[training.rows]) & set(sample.used_rows[held_out.rows])


def test_an_exact_fit_gives_the_smallest_exact_model():
    table = numeric_table(7)
    table["y"] = table["b"] + table["d"]
    assert bs.select(table, "y", criterion="cv").best.terms == ["b", "d"]


def test_sizes_that_the_rules_forbid_are_left_out():
    rules = [bs.together(["a", "b", "c"]), bs.at_most(1, ["d", "e"])]
    result = bs.select(numeric_table(9), "y", cv=4, rules=rules)
    assert curve(result, "size") == [0, 1, 3, 4]
    assert {"a", "b", "c"} <= set(result.best.terms)


def test_running_out_of_time_is_reported_and_leaves_a_model_of_every_size():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(60, 200)), rng.normal(size=60)
    result = bs.select(x, y, cv=5, max_size=8, time_limit=1e-6)
    assert [fit.size for fit in result.path] == list(range(9))
    assert result.details["validation"]["share_proved"] < 1
    assert "1 of 5 folds" in " ".join(result.notes)


def test_absolute_loss_is_validated_by_absolute_error():
    table = numeric_table(8, 21)
    result = bs.select(table, "y", loss="absolute", max_size=1, cv=[(range(11), range(11, 21))])
    assert curve(result)[0] == pytest.approx(
        (table["y"][11:] - table["y"][:11].median()).abs().mean()
    )


@pytest.mark.parametrize(
    ("cv", "message"),
    [
        (1, "from 2 to 80"),
        (81, "from 2 to 80"),
        ("ten", "from 2 to 80"),
        (0.999, "2 rows to train on"),
        ([(range(50), range(40, 80))], "also trains on"),
        ([(range(50), range(50, 90))], "table's 80 rows"),
        ([], "no split"),
    ],
)
def test_refusals(cv, message):
    with pytest.raises(bs.InputError, match=message):
        bs.select(numeric_table(0), "y", cv=cv)


def test_splits_from_a_generator_also_serve_the_intervals():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(40, 3))
    y, splits = x[:, 0] + rng.normal(size=40), [(np.arange(20), np.arange(20, 40))]
    once, listed = (bs.select(x, y, cv=cv) for cv in (iter(splits), splits))
    assert once.predict(x[:2], level=0.8).equals(listed.predict(x[:2], level=0.8))
