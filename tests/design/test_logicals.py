import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bestsubset as bs

IN_R = json.loads((Path(__file__).parent / "r_logicals.json").read_text())
ROW = np.arange(1, 61)
TABLE = pd.DataFrame(
    {
        "x": np.sin(ROW),
        "z": np.cos(3 * ROW),
        "flag": ROW % 3 == 0,
        "other": ROW % 7 < 3,
        "f": np.array(list("abcd"))[ROW % 4],
        "y": np.sin(ROW**2),
    }
)


def whole_model(table, formula):
    candidates = bs.CandidateSet(table, formula=formula)
    return bs.verify(candidates, candidates.terms)


@pytest.mark.parametrize("right", IN_R)
def test_the_fit_is_that_of_lm(right):
    fit = whole_model(TABLE, f"y ~ {right}")
    assert fit.rss == pytest.approx(IN_R[right]["rss"], rel=1e-9)
    assert fit.rank == IN_R[right]["rank"]


@pytest.mark.parametrize("dtype", [bool, "boolean", object])
def test_a_slope_for_each_value_is_named_saved_and_predicted(tmp_path, dtype):
    table = TABLE.assign(y=np.where(TABLE.flag, 2, -1) * TABLE.x + TABLE.y / 1e6)
    table = table.astype({"flag": dtype})
    fit = whole_model(table, "y ~ flag/x")
    slopes = [fit.coefficients[name] for name in ("flag[False]:x", "flag[True]:x")]
    assert slopes == pytest.approx([-1, 2], abs=1e-5)
    fit.save(tmp_path / "model.json")
    assert bs.load(tmp_path / "model.json").predict(table) == pytest.approx(table.y, abs=1e-5)


def test_a_logical_with_its_margins_stays_one_column():
    candidates = bs.CandidateSet(TABLE, formula="y ~ flag * x")
    assert candidates.column_names == ("flag", "x", "flag:x")
