import copy
import json

import numpy as np
import pandas as pd
import pytest

from bestsubset.design.candidate_set import CandidateSet
from bestsubset.design.coding.coding import Coding
from bestsubset.errors import InputError
from tests.design.tables import flats
from tests.support.checks import coded_rows

TABLE = flats()
CANDIDATES = CandidateSet(TABLE, formula="log(y) ~ a + f*g + poly(b, 2):g + scale(log(a))")
CODING = CANDIDATES.coding


def test_a_saved_coding_gives_the_fitted_design():
    loaded = Coding.from_dict(json.loads(json.dumps(CODING.to_dict(), allow_nan=False)))
    assert loaded == CODING
    assert np.array_equal(coded_rows(loaded, TABLE), CANDIDATES.data.x)
    for row in (0, 7):
        assert np.allclose(coded_rows(loaded, TABLE.iloc[row].to_dict()), CANDIDATES.data.x[[row]])
    assert coded_rows(loaded, TABLE[:0]).shape == (0, len(CODING.column_names))


def test_only_the_selected_terms_columns_are_needed_in_any_order():
    part = CODING.restricted(["a", "f"])
    new = pd.DataFrame({"junk": [[1], [2]], "f": ["west", "north"], "a": [2, 3], "g": "unseen"})
    assert coded_rows(part, new).tolist() == [[2, 0, 1], [3, 0, 0]]
    assert CODING.restricted([]).combine(new, []).tolist() == [0, 0]
    with pytest.raises(InputError, match="no column 'a'"):
        coded_rows(part, new.drop(columns="a"))
    with pytest.raises(InputError, match=r"need.*'a', 'f'"):
        coded_rows(part, new[["g"]])


def test_there_is_one_output_row_for_each_input_row():
    new = TABLE[:6].copy()
    new.loc[1, "a"] = new.loc[2, "f"] = new.loc[3, "b"] = new.loc[4, "y"] = None
    coefficients = np.arange(len(CODING.column_names), dtype=float)
    combined = CODING.combine(new, coefficients)
    assert np.flatnonzero(np.isnan(combined)).tolist() == [1, 2, 3]
    assert np.allclose(combined[[0, 4, 5]], CANDIDATES.data.x[[0, 4, 5]] @ coefficients)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"f": ["west", "east"]}, r"'f' has 'east' \(first in row 2\)"),
        ({"a": ["1", "two"]}, "row 2 holds 'two'"),
        ({"a": [1, -1]}, "row 2, where 'a' is -1"),
        ({"a": [np.inf, 1]}, "row 1, where 'a' is inf"),
    ],
)
def test_a_value_that_cannot_be_coded_is_named(change, message):
    with pytest.raises(InputError, match=message):
        coded_rows(CODING, TABLE[:2].assign(**change))


def test_an_unseen_combination_of_levels_is_named():
    seen = (TABLE["f"] != "west") | (TABLE["g"] != "yes")
    with pytest.raises(InputError, match="'west', 'yes' in 'f', 'g'"):
        coded_rows(CandidateSet(TABLE[seen], formula="y ~ f*g").coding, TABLE)


@pytest.mark.parametrize(
    ("fitted", "new"),
    [
        (["north", "south"], [" North", "south "]),
        ([4, 6], [4.0, 6.0]),
        ([4.0, 6.5], ["4.0", "6.50"]),
        (["04", "06"], [4, 6]),
        (["01", "1"], ["01", "1"]),
        ([False, True], ["FALSE", "TRUE"]),
        (["p", "q"], pd.Categorical(["p", "q"], ["unused", "q", "p"])),
    ],
)
def test_levels_are_recognised_in_another_type_or_spelling(fitted, new):
    coding = CandidateSet({"f": fitted * 3, "y": range(6)}, "y", factors="f").coding
    assert coded_rows(coding, {"f": new}).tolist() == [[0], [1]]


def test_an_array_is_taken_by_position_only_at_the_fitted_width():
    x = np.random.default_rng(0).normal(size=(9, 4))
    for fitted in (x, pd.DataFrame(x, columns=list("pqrs"))):
        coding = CandidateSet(fitted, x[:, 0]).coding
        part = Coding.from_dict(coding.restricted(coding.terms[2:3]).to_dict())
        assert np.array_equal(coded_rows(part, x), x[:, [2]])
        assert np.array_equal(coded_rows(part, pd.DataFrame(x)), x[:, [2]])
        with pytest.raises(InputError, match="3 columns and no names"):
            coded_rows(part, x[:, 1:])
    with pytest.raises(InputError, match="lack"):
        coded_rows(CODING, x)


@pytest.mark.parametrize(
    "expression", [["eval", "a"], ["__import__", "os"], ["log"], ["poly", "a", 1]]
)
def test_a_saved_coding_can_name_only_known_functions(expression):
    record = CODING.to_dict()
    record["recipes"]["scale(log(a))"]["numbers"] = [expression]
    with pytest.raises(InputError, match="damaged"):
        Coding.from_dict(record)


def places(record, path=()):
    keys = record if isinstance(record, dict) else range(len(record))
    for key in keys:
        yield (*path, key)
        if isinstance(record[key], dict | list):
            yield from places(record[key], (*path, key))


@pytest.mark.slow
@pytest.mark.sampled
@pytest.mark.parametrize("wrong", [None, "x", -7, 0, [], {}])
def test_any_damage_is_a_clear_error_or_leaves_a_usable_coding(wrong):
    record, refused = CODING.to_dict(), 0
    for *path, last in places(record):
        damaged = inner = copy.deepcopy(record)
        for key in path:
            inner = inner[key]
        inner[last] = wrong
        try:
            coding = Coding.from_dict(damaged)
            assert coded_rows(coding, TABLE[:3]).shape == (3, len(coding.column_names))
        except InputError:
            refused += 1
    assert refused > 50


@pytest.mark.parametrize("level", ["NA", "None", "-", "5%", "1.10", "01", "TRUE"])
def test_a_level_alone_in_a_file_of_new_rows_is_still_that_level(tmp_path, level):
    table = {"f": ["1.1", "1", level] * 3, "y": range(9)}
    coding = CandidateSet(table, "y", factors="f", reference={"f": "1"}).coding
    (tmp_path / "new.csv").write_text(f"f,z\n{level},1\n")
    coded = dict(zip(coding.column_names, coded_rows(coding, tmp_path / "new.csv")[0], strict=True))
    assert coded == {"f[1.1]": 0, f"f[{level}]": 1}
