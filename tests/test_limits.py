"""Input that would exhaust memory or time is refused, or answered within its means."""

import numpy as np
import pandas as pd
import pytest

import bestsubset as bs
from bestsubset import files
from bestsubset.rules import feasibility


def noise(rows, columns):
    values = np.random.default_rng(0).normal(size=(rows, columns + 1))
    return pd.DataFrame(values).add_prefix("x").rename(columns={f"x{columns}": "y"})


@pytest.mark.parametrize(
    ("call", "keywords", "limit"),
    [
        (bs.select, {"size": 5001}, "5,000"),
        (bs.select, {"max_size": 2001}, "2,000"),
        (bs.stepwise, {"max_size": 2001}, "2,000"),
        (bs.all_subsets, {"size": 5999}, "terms in all"),
        (bs.all_subsets, {"rules": [bs.together([f"x{j}" for j in range(6000)])]}, "conditions"),
    ],
)
def test_very_large_models_are_refused(call, keywords, limit):
    with pytest.raises(bs.InputError, match=limit):
        call(noise(10, 6000), "y", **keywords)


def test_a_saved_model_or_rules_file_that_is_far_too_large(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MOST_RECORD_BYTES", 10)
    (path := tmp_path / "large").write_text(" " * 11)
    for read in (bs.load, lambda path: bs.CandidateSet(noise(10, 2), "y", rules=path)):
        with pytest.raises(bs.InputError, match="the limit"):
            read(path)


def test_a_count_with_too_many_digits_is_an_upper_bound():
    count = bs.CandidateSet(noise(3, 90_000), "y").count(max_size=45_000)
    assert not count.exact and count == 2**90_000


def test_a_dense_graph_of_conflicts_is_not_handed_to_highs(monkeypatch):
    monkeypatch.setattr("highspy.Highs", pytest.fail)
    rules = bs.CandidateSet(noise(20, 400), "y", rules=[bs.max_correlation(0.2)]).linear_rules
    with pytest.raises(feasibility.Undecided):
        feasibility.permitted_model(rules, 40)


def test_rules_that_cannot_be_settled_cost_only_their_sizes(monkeypatch):
    def undecided(*_):
        raise feasibility.Undecided

    monkeypatch.setattr(feasibility, "_solve", undecided)
    rules = [bs.at_most(2, ["x0", "x1", "x2", "x3"])]
    result = bs.select(noise(40, 5), "y", rules=rules, time_limit=1e-9)
    assert [fit.size for fit in result.path] == [0, 1, 2, 3]
    assert any("lacks size 4" in note for note in result.notes)


def test_with_no_time_a_factor_of_many_levels_enters_last():
    table = noise(1200, 3).assign(g=pd.Categorical(np.arange(1200) % 600))
    table["y"] += 0.5 * table["x1"]
    result = bs.select(table, "y", time_limit=1e-9, criterion="bic")
    assert result.best.terms == ["x1"]
    assert ["g" in fit.terms for fit in result.path] == [False] * 4 + [True]


def test_repeated_rows_do_not_raise_the_default_cap_to_an_exact_fit():
    result = bs.select(pd.concat([noise(12, 30)] * 4), "y")
    assert result.cap == 6 and not result.best.exact


def test_a_lone_aliased_term_has_no_degrees_of_freedom():
    table = noise(20, 3).assign(total=lambda t: t.x0 + t.x1)
    tests = bs.verify(table, "y", ["x0", "x1", "x2", "total"]).tests["terms"]
    assert [test["df"] for test in tests] == [0, 0, 1, 0]


def test_steps_past_a_saturated_model_add_no_rank():
    path = bs.stepwise(noise(8, 3000), "y", max_size=60).path
    assert [fit.rank for fit in path] == [min(size + 1, 8) for size in range(61)]
