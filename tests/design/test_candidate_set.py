import datetime
import decimal
import json
import pickle
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse

from bestsubset.design.candidate_set import CandidateSet
from bestsubset.design.frame import sample
from bestsubset.design.frame import table as frame
from bestsubset.errors import InputError
from bestsubset.rules.stated import at_most, max_correlation
from bestsubset.tables.reading import read_table
from tests.design.tables import flats, notes, rss
from tests.support.checks import coded_rows

TABLE = flats()


def test_a_factor_is_one_term_unless_split():
    table = TABLE.drop(columns="g")
    whole, split = CandidateSet(table, "y"), CandidateSet(table, "y", split_factors=True)
    assert (whole.terms, whole.starts.tolist(), whole.count()) == (("a", "b", "f"), [0, 1, 2, 4], 8)
    assert split.terms == whole.column_names == ("a", "b", "f[south]", "f[west]")
    assert split.count() == 16
    expected = pd.get_dummies(table.drop(columns="y"), drop_first=True, dtype=float)
    assert np.array_equal(whole.data.x, expected)
    assert np.array_equal(split.data.x, expected)


def test_a_split_factor_goes_by_its_name_or_its_columns():
    candidates = CandidateSet(TABLE, "y", split_factors=True, include="f", exclude=["g[yes]"])
    assert candidates.terms == ("a", "b", "f[south]", "f[west]")
    assert candidates.linear_rules.forced.tolist() == [2, 3]


@pytest.mark.parametrize("intercept", [True, False])
def test_a_fit_does_not_depend_on_the_reference_level(intercept):
    usual = CandidateSet(TABLE, "y", intercept=intercept)
    other = CandidateSet(TABLE, "y", intercept=intercept, reference={"f": "west", "g": "yes"})
    assert usual.column_names != other.column_names
    for terms in (["f"], ["a", "g"], ["f", "g"]):
        assert rss(usual, terms) == pytest.approx(rss(other, terms))


def test_it_states_itself():
    table = TABLE.assign(one=1, w=np.arange(60.0))
    table.loc[3, "a"] = np.nan
    candidates = CandidateSet(
        table, "y", include="a", exclude="b", weights="w", rules=[at_most(1, ["f", "g"])]
    )
    record = json.loads(json.dumps(candidates.to_dict(), allow_nan=False))
    assert record["rows"] == {
        "used": 58,
        "cases": 58,
        "dropped": 2,
        "missing": {"a": 1},
        "zero_weight": 1,
    }
    assert record["terms"][1] == {
        "name": "f",
        "kind": "factor",
        "columns": 2,
        "levels": ["north", "south", "west"],
        "reference": "north",
    }
    assert record["models"] == {"count": 3, "exact": True, "text": "3"}
    assert (record["include"], record["exclude"], record["weights"]) == (["a"], ["b"], "w")
    assert (record["rules"], record["set_aside"]) == (
        ["at most 1 of f, g"],
        {"one": "it is constant"},
    )
    assert pickle.loads(pickle.dumps(candidates)).to_dict() == record


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("shape", [(400, 5000), (100_000, 20)])
def test_an_array_of_floats_is_never_copied(shape, order):
    x = np.asarray(np.random.default_rng(0).random(shape), order=order)
    y = x[:, 0] + 1
    tracemalloc.start()
    candidates = CandidateSet(x, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.shares_memory(candidates.data.x, x)
    assert peak < x.nbytes / 2
    assert candidates.terms[:2] == ("x0", "x1")


@pytest.mark.slow
@pytest.mark.parametrize(
    "convert",
    [
        pl.from_pandas,
        lambda table: pl.from_pandas(table).lazy(),
        lambda table: pl.from_pandas(table).with_columns(
            pl.col("f").cast(pl.Enum(["north", "south", "west"]))
        ),
        lambda table: table.to_dict("list"),
        lambda table: table.to_dict("records"),
        lambda table: table.to_records(index=False),
        lambda table: table.astype(object),
        lambda table: table.astype(str),
        lambda table: table.astype({"f": "category", "g": "string"}),
        lambda table: table.convert_dtypes(),
        lambda table: table.convert_dtypes(dtype_backend="pyarrow"),
        lambda table: table.astype({"a": pd.SparseDtype(float)}),
        lambda table: table.assign(a=[decimal.Decimal(v) for v in table["a"]]),
        lambda table: table.assign(f=[text.encode() for text in table["f"]]),
        lambda table: table.assign(g=table["g"] == "yes"),
        lambda table: table.assign(g=(table["g"] == "yes").astype(object)),
        lambda table: table.assign(f=pd.Categorical(table["f"], ["x", "north", "south", "west"])),
        lambda table: table.set_axis([7] * 60),
        lambda table: table.set_index([table["f"], table["g"]]),
    ],
)
def test_every_kind_of_table_gives_the_same_design(convert):
    candidates, plain = CandidateSet(convert(TABLE), "y"), CandidateSet(TABLE, "y")
    assert candidates.terms == plain.terms
    assert np.array_equal(candidates.data.x, plain.data.x)
    assert np.array_equal(candidates.data.y, plain.data.y)
    assert np.array_equal(
        coded_rows(plain.coding.restricted("af"), convert(TABLE)), plain.data.x[:, [0, 2, 3]]
    )


@pytest.mark.parametrize(
    "dtype", ["Int8", "UInt64", "Float32", "boolean", "int64[pyarrow]", "object"]
)
def test_nullable_types(dtype):
    column = pd.Series([None, *[0, 1, 1] * 19, 0, 0], dtype="Int8").astype(dtype)
    candidates = CandidateSet(TABLE.assign(a=column), "y")
    assert candidates.data.x[:4, 0].tolist() == [0, 1, 1, 0]
    assert candidates.used_rows[0] == 1


@pytest.mark.parametrize(
    "convert",
    [
        np.float32,
        np.ndarray.tolist,
        sparse.csr_array,
        np.ma.array,
        pd.DataFrame,
        lambda x: x.astype(">f8"),
    ],
)
def test_every_kind_of_array(convert):
    x = np.random.default_rng(0).integers(9, size=(20, 3))
    for y in (
        x @ [1, 2, 3],
        (x @ [1, 2, 3]).tolist(),
        x @ [[1], [2], [3]],
        pl.Series(x @ [1, 2, 3]),
    ):
        data = CandidateSet(convert(x), y).data
        assert np.array_equal(data.x, x)
        assert np.array_equal(data.y, x @ [1, 2, 3])


def test_a_response_given_beside_the_table():
    assert CandidateSet(TABLE, TABLE["y"]).terms == ("a", "b", "f", "g")
    with pytest.raises(InputError, match="another order"):
        CandidateSet(TABLE[["a"]], TABLE["y"][::-1])


def test_columns_labelled_by_numbers():
    table = TABLE.set_axis(range(5), axis=1)
    assert CandidateSet(table, 4, include=[0], exclude=1).terms == ("0", "2", "3")


def test_rows_are_fixed_once_and_excluded_columns_drop_none():
    table = TABLE.assign(c=np.where(np.arange(60) < 50, np.nan, TABLE["a"]))
    table.loc[0, "a"] = table.loc[1, "f"] = table.loc[2, "y"] = None
    candidates = CandidateSet(table, "y", exclude=["c"])
    assert candidates.used_rows.tolist() == list(range(3, 60))
    assert np.array_equal(candidates.data.x, CandidateSet(TABLE[3:], "y").data.x)
    assert "3 of 60 rows for missing values in 'y' (1), 'a' (1), 'f' (1)" in notes(candidates)
    with pytest.raises(InputError, match=r"49 of 59 rows .* 'c' \(50\).*max_dropped"):
        CandidateSet(table, "y", missing="drop")
    assert CandidateSet(table, "y", max_dropped=1).data.rows == 10


@pytest.mark.parametrize(
    ("name", "column", "why"),
    [
        ("c", 3.5, "constant"),
        ("c", [np.nan, 1.0] * 30, "constant"),
        ("c", np.nan, "empty"),
        ("c", None, "empty"),
        ("c", "x", "one level"),
        ("c", [f"flat {n}" for n in range(60)], "identifier"),
        ("c", [f"F{n % 55}" for n in range(60)], "identifier"),
        ("Unnamed: 0", range(60), "numbers the rows"),
        ("", np.arange(60) * 7 + 3, "numbers the rows"),
        ("ID", range(1, 61), "numbers the rows"),
        ("c", pd.date_range("2024-01-01", periods=6, tz="UTC").repeat(10), "dates"),
        ("c", pd.period_range("2024-01", periods=6, freq="M").repeat(10), "dates"),
        ("c", [datetime.date(2024, 1, 1 + n % 6) for n in range(60)], "dates"),
        ("c", [f"{1 + n % 6}.01.2024" for n in range(60)], "dates"),
        ("c", [f"Jan {1 + n % 6}, 2024 10:30 PM" for n in range(60)], "dates"),
    ],
)
def test_columns_that_are_set_aside_drop_no_rows(name, column, why):
    candidates = CandidateSet(TABLE.assign(**{name: column}), "y")
    assert (candidates.terms, candidates.data.rows) == (("a", "b", "f", "g"), 60)
    assert f"{name!r}: it" in notes(candidates)
    assert why in notes(candidates)


def test_what_would_be_set_aside_can_be_asked_for():
    table = TABLE.assign(id=range(60), day=["2024-01-01", "2024-01-02"] * 30, one=1.0)
    candidates = CandidateSet(table, "y", include=["id"], factors=["day"], intercept=False)
    assert candidates.terms[4:] == ("id", "day", "one")


def test_a_column_left_constant_by_dropped_rows_is_set_aside():
    table = TABLE.assign(c=[1] + [0] * 59, d=[0] * 59 + [1], y=TABLE["y"].mask(TABLE.index == 0))
    assert CandidateSet(table, "y").terms == ("a", "b", "f", "g", "d")


def test_repeated_and_one_hot_columns_stay_candidates():
    table = pd.concat([TABLE, TABLE["a"], pd.get_dummies(TABLE["f"])], axis=1).assign(
        c=2 * TABLE["b"]
    )
    candidates = CandidateSet(table, "y")
    assert candidates.terms == ("a", "b", "f", "g", "north", "south", "west", "c")
    assert np.array_equal(candidates.data.x[:, 0], TABLE["a"])
    assert "'a' is given twice" in notes(candidates)


def test_scales_and_means_pass_unchanged():
    table = TABLE.assign(a=TABLE["a"] * 1e-9, b=TABLE["b"] + 1e9, c=TABLE["b"] * 1e12)
    assert np.array_equal(
        CandidateSet(table, "y", exclude=["f", "g"]).data.x, table[["a", "b", "c"]]
    )


def test_forced_names_match_exactly():
    table = TABLE.rename(columns={"a": "Hits", "b": "Hits2", "f": "Hit"})
    assert CandidateSet(table, "y", include=["Hit", "Hits2"]).linear_rules.forced.tolist() == [1, 2]
    with pytest.raises(InputError, match="did you mean 'Hits2'"):
        CandidateSet(table, "y", include=["Hist2"])


def test_coded_names_are_unique():
    table = TABLE.assign(**{"f[west]": TABLE["a"] ** 2, "(Intercept)": TABLE["b"] ** 2})
    candidates = CandidateSet(table, "y")
    assert candidates.terms[4:] == ("f[west]", "(Intercept)")
    assert candidates.column_names[3:] == ("f[west] (2)", "g[yes]", "f[west]", "(Intercept) (2)")
    assert np.array_equal(coded_rows(candidates.coding, table), candidates.data.x)


def test_weights_by_name_or_vector():
    weights = np.arange(60.0) % 4
    by_name = CandidateSet(TABLE.assign(w=weights), "y", weights="w")
    assert by_name.terms == ("a", "b", "f", "g")
    for candidates in (by_name, CandidateSet(TABLE, "y", weights=weights)):
        assert np.array_equal(candidates.data.weights, weights[weights > 0])
        assert np.array_equal(candidates.data.y, TABLE["y"][weights > 0])


@pytest.mark.parametrize(
    ("table", "response", "keywords", "message"),
    [
        (TABLE, "yy", {}, "did you mean 'y'"),
        (TABLE, None, {}, "no response"),
        (TABLE, "f", {}, "'f' has 3 classes"),
        (TABLE, [1, 2], {}, "2 values for 60 rows"),
        (TABLE, np.ones((60, 2)), {}, "one vector"),
        (TABLE.assign(y=2), "y", {}, "nothing to explain"),
        (TABLE.assign(y=np.nan), "y", {}, "'y' has no values"),
        (TABLE[:0], "y", {}, "2 rows"),
        (TABLE[["y"]], "y", {}, "no candidate term"),
        (TABLE.assign(a=[np.inf, -np.inf, 0] * 20), "y", {}, "'a' is infinite in row 1"),
        (TABLE.assign(y=[0, np.inf] * 30), "y", {}, "'y' is infinite in row 2"),
        (TABLE.assign(a=TABLE["a"] * 1e200), "y", {}, "rescale"),
        (TABLE.assign(a=TABLE["a"] * 1e-200), "y", {}, "rescale"),
        (TABLE.assign(a=TABLE["a"] * 1j), "y", {}, "complex"),
        (TABLE.assign(a=[[1]] * 60), "y", {}, "'a' holds lists"),
        (TABLE.rename(columns={"b": "a"}), "y", {}, "Two different columns are named 'a'"),
        (np.ones((3, 3, 3)), [1, 2, 3], {}, "3 dimensions"),
        ([[1, 2], [3], [4, 5]], [1, 2, 3], {}, "differ in length"),
        (TABLE.assign(a=["<2"] * 40 + list(TABLE["a"][40:])), "y", {}, "row 1 holds '<2'"),
        (None, "y", {}, "not a table"),
        (TABLE, "y", {"weights": "b"}, "negative"),
        (TABLE, "y", {"weights": np.zeros(60)}, "weight 0"),
        (TABLE, "y", {"weights": [1, np.inf] * 30}, "infinite"),
        (TABLE, "y", {"include": "y"}, "it is the response"),
        (TABLE.assign(c=1), "y", {"include": "c"}, "it is constant"),
        (TABLE, "y", {"include": "a", "exclude": "a"}, "both included and excluded"),
        (TABLE, "y", {"exclude": "zz"}, "no column or term 'zz'"),
        (TABLE, "y", {"exclude": "f[east]", "split_factors": True}, "no column or term"),
        (TABLE, "y", {"factors": "zz"}, "no column 'zz'"),
        (TABLE, "y", {"reference": {"f": "West"}}, "did you mean 'west'"),
        (TABLE, "y", {"min_size": 5}, "4 terms"),
        (TABLE, "y", {"min_size": -1}, "whole number"),
        (TABLE, "y", {"hierarchy": "strnog"}, "did you mean 'strong'"),
        (TABLE, "y", {"inclde": "a"}, "did you mean 'include'"),
    ],
)
def test_bad_input_names_its_cause(table, response, keywords, message):
    with pytest.raises(InputError, match=message):
        CandidateSet(table, response, **keywords)


def test_limits_are_met_before_the_design_is_built(monkeypatch):
    many = pd.DataFrame({"f": np.arange(220_000) % 5000, "y": np.arange(220_000.0)})
    with pytest.raises(InputError, match=r"8\.8 GB.*'f' has 4,999"):
        CandidateSet(many, "y", factors="f", split_factors=True)
    with pytest.raises(InputError, match=r"8\.8 GB.*'f' has 4,999"):
        CandidateSet(many, "y", factors="f").with_dummies()
    with pytest.raises(InputError, match=f"limit is {frame.MOST_COLUMNS:,}"):
        CandidateSet(np.broadcast_to(1.0, (2, frame.MOST_COLUMNS + 1)), [1, 2])
    monkeypatch.setattr(sample, "MOST_LEVELS", 2)
    with pytest.raises(InputError, match="'f' has 3 levels"):
        CandidateSet(TABLE, "y")


def test_a_part_learns_only_from_its_own_rows():
    formula = "scale(y) ~ poly(a, 2) + center(b) * f"
    rules = [max_correlation(0.3)]
    part = CandidateSet(TABLE, formula=formula, rules=rules).on_rows([*range(25), 3, 3])
    alone = CandidateSet(TABLE.iloc[[*range(25), 3, 3]], formula=formula, rules=rules)
    assert np.allclose(part.data.x, alone.data.x)
    assert np.allclose(part.data.y, alone.data.y)
    assert part.linear_rules.labels == alone.linear_rules.labels
    held = part.held_out(range(40, 60))
    assert np.allclose(held.x, coded_rows(alone.coding, TABLE[40:]))
    seen = TABLE["y"].iloc[[*range(25), 3, 3]]
    assert np.allclose(held.y, (TABLE["y"][40:] - seen.mean()) / seen.std())


@pytest.mark.parametrize("rare", ["aaa", "zzz"])
def test_a_level_that_a_fold_never_saw_gets_the_average_effect(rare):
    table = TABLE.assign(f=[rare, *TABLE["f"][1:]])
    part = CandidateSet(table, formula="y ~ f").on_rows(range(1, 60))
    x = np.column_stack([np.ones(59), part.data.x])
    fit = np.linalg.lstsq(x, part.data.y)[0]
    assert fit[0] + part.held_out([0]).x @ fit[1:] == pytest.approx([TABLE["y"][1:].mean()])


def test_reference_files(data_folder):
    hitters = CandidateSet(data_folder / "hitters.csv", "Salary")
    assert (hitters.data.rows, hitters.rows_dropped, hitters.count()) == (263, 59, 2**19)
    best = json.loads((data_folder / "best_rss.json").read_text())
    six = ["AtBat", "Hits", "Walks", "CRBI", "Division", "PutOuts"]
    assert rss(hitters, six) == pytest.approx(best["hitters.csv"]["rss"][5])
    ames = CandidateSet(read_table(data_folder / "ames.csv"), formula="log(Sale_Price) ~ .")
    assert (ames.data.x.shape, len(ames.terms), ames.notes) == ((2930, 274), 73, ())
