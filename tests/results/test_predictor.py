import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bestsubset as bs
from tests.selection.samples import hard_arrays, mixed_table

FORMAT_1 = Path(__file__).with_name("format1.json")


@pytest.fixture(scope="module")
def result():
    return bs.select(mixed_table(), "y")


@pytest.fixture
def saved(result, tmp_path):
    result.save(tmp_path / "model.json")
    return tmp_path / "model.json"


def test_only_the_selected_columns_are_needed_in_any_order(result):
    table = mixed_table()
    predicted = result.predict(table[["g", "b", "a"]])
    assert np.square(table.y - predicted).sum() == pytest.approx(result.best.rss)
    with pytest.raises(bs.InputError, match="'b'"):
        result.predict(table[["g", "a"]])


def test_each_row_gets_one_value(result):
    table = mixed_table(seed=5, rows=6).set_axis([9, 9, 3, 2, 1, 0])
    expected = result.predict(table)
    table.loc[3, "a"], table.loc[2, "g"], table.loc[1, "e"] = np.nan, None, np.nan
    expected[2:4] = np.nan
    assert result.predict(table) == pytest.approx(expected, nan_ok=True)
    assert result.predict(table[:0]).shape == (0,)


def test_an_unseen_level_is_named(result):
    with pytest.raises(bs.InputError, match="east"):
        result.predict(mixed_table().assign(g="east"))


def test_a_saved_model_predicts_the_same(result, saved):
    model, table = bs.load(saved), mixed_table(seed=3)
    assert np.array_equal(model.predict(table), result.predict(table))
    assert (model.response, model.terms, model.about["status"]) == ("y", list("abg"), "optimal")


def test_awkward_names_come_back_unchanged(tmp_path):
    names = {"a": '=`a` "é":<b>', "b": "(Intercept)", "g": "[red] g"}
    table = mixed_table().rename(columns=names)
    bs.select(table, "y").save(tmp_path / "model.json")
    model = bs.load(tmp_path / "model.json")
    assert (model.terms, len(model.coefficients)) == (list(names.values()), 5)
    assert model.predict(table) == pytest.approx(
        bs.select(mixed_table(), "y").predict(mixed_table())
    )


def test_a_saved_model_of_an_array_takes_arrays(tmp_path):
    x, noise = hard_arrays(50, 6)
    result = bs.select(x, 4 * x[:, 4] + noise, size=1, intercept=False)
    result.save(tmp_path / "model.json")
    slope = result.best.coefficients["x4"]
    assert bs.load(tmp_path / "model.json").predict(x) == pytest.approx(slope * x[:, 4])


def test_transformations_keep_what_they_learned(tmp_path):
    table = mixed_table().assign(y=lambda table: np.exp(table.y))
    result = bs.select(table, formula="log(y) ~ poly(a, 2) + scale(b) * g", size=4)
    result.save(tmp_path / "model.json")
    model = bs.load(tmp_path / "model.json")
    assert model.response == "log(y)"
    assert "on the scale of log(y)" in " ".join(result.notes)
    assert model.predict(table[:3]) == pytest.approx(result.best.diagnostics()["fitted"][:3])


def test_a_file_of_format_1_still_loads():
    rows = pd.DataFrame({"a": [1.0, 2.0], "b": [np.e, 1.0], "g": ["north", "west"]})
    # It was fitted to y = 1 + 2a + 3 log(b) + 4 [west] - a [west], without noise.
    assert bs.load(FORMAT_1).predict(rows) == pytest.approx([6.0, 7.0])


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda record: record.update(format=99), "newer version"),
        (lambda record: record.update(format="one"), "damaged"),
        (lambda record: record.pop("kind"), "not a saved model"),
        (lambda record: record.pop("coding"), "damaged"),
        (lambda record: record.update(coding=[]), "damaged"),
        (lambda record: record.update(coefficients=3), "damaged"),
        (lambda record: record["coefficients"].pop("a"), "do not match"),
        (lambda record: record["coefficients"].pop("(Intercept)"), "do not match"),
        (lambda record: record["coefficients"].update(a="2"), "not a finite number"),
        (lambda record: record["coefficients"].update(a=float("nan")), "not a finite number"),
    ],
)
def test_a_damaged_or_newer_file(saved, change, cause):
    record = json.loads(saved.read_text())
    change(record)
    saved.write_text(json.dumps(record))
    with pytest.raises(bs.InputError, match=cause):
        bs.load(saved)


def test_a_file_that_is_cut_short_or_absent(saved):
    saved.write_bytes(saved.read_bytes()[:100])
    with pytest.raises(bs.InputError, match="damaged"):
        bs.load(saved)
    with pytest.raises(bs.InputError, match="No such file"):
        bs.load(saved.with_name("absent.json"))


def test_a_file_can_name_only_the_fixed_transformations(tmp_path):
    record = json.loads(FORMAT_1.read_text())
    record["coding"]["recipes"]["log(b)"]["numbers"] = [["eval", "b"]]
    (tmp_path / "model.json").write_text(json.dumps(record))
    with pytest.raises(bs.InputError, match="damaged"):
        bs.load(tmp_path / "model.json")
