"""Kinds of column that published tables have."""

import numpy as np
import pandas as pd
import pytest

import bestsubset as bs
from bestsubset.design.disguise import disguise_notes


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    return pd.DataFrame({"x": rng.normal(size=6000), "y": rng.normal(size=6000)})


def is_warned(table, terms):
    return "in another form" in " ".join(disguise_notes(bs.CandidateSet(table, "y"), terms))


def test_a_nearly_constant_column_is_not_the_response(table):
    table["time"] = np.where(table.index < 50, np.linspace(0, 1, 6000), 1.0)
    assert not is_warned(table, ["time"])


def test_a_response_that_pools_a_factors_levels_is_that_factor(table):
    table["mood"] = np.array(["low", "fair", "high"])[table.index % 3]
    assert is_warned(table.assign(y=table.mood == "high"), ["mood"])
    assert not is_warned(table.assign(y=table.y > 0), ["mood"])


def test_free_text_is_set_aside_though_common_entries_repeat(table):
    table["title"] = [f"job {n if n < 2000 else n % 20}" for n in range(6000)]
    table["firm"] = [f"firm {n // 3}" for n in range(6000)]
    assert bs.CandidateSet(table, "y").terms == ("x", "firm")


def test_the_numbers_of_many_groups_get_no_slope(table):
    table["ad_id"] = table.index // 4
    candidates = bs.CandidateSet(table, "y")
    assert candidates.terms == ("x",)
    assert "groups" in candidates.to_dict()["set_aside"]["ad_id"]
    assert "ad_id" in bs.CandidateSet(table, "y", include="ad_id").terms
