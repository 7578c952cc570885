import json
import math
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import bestsubset as bs
from tests.selection.samples import hard_arrays, mixed_table


def notes_of(result):
    return " ".join(result.notes)


def test_the_default_is_bic_with_the_whole_path():
    result = bs.select(mixed_table(), "y")
    assert (result.criterion, result.solver, result.status) == ("bic", "bnb", "optimal")
    assert result.best.terms == ["a", "b", "g"]
    assert (result.best.size, result.best.n_coefficients) == (3, 5)
    assert [fit.size for fit in result.path] == list(range(8))
    assert result.best.bound == pytest.approx(result.best.bic)
    assert result.path[3].bound == pytest.approx(result.best.rss)
    assert (result.notes, result.advice) == ([], None)


def test_the_record_is_strict_json():
    table = mixed_table()
    table.loc[:4, "c"] = np.nan
    rules = [bs.at_most(1, ["c", "d"])]
    record = bs.select(table, "y", max_size=np.int64(4), nbest=2, rules=rules).to_dict()
    assert json.loads(json.dumps(record, allow_nan=False)) == record
    assert (record["format"], record["rows"]["used"], record["rows"]["dropped"]) == (1, 80, 0)
    assert record["top"][0]["terms"] == record["best"]["terms"] != record["top"][1]["terms"]
    assert record["options"]["max_size"] == 4
    assert record["candidates"]["models"]["count"] == 99 - 16
    assert record["trace"][-1]["incumbent"] == record["best"]["bic"]
    assert {"bestsubset", "numpy", "numba"} <= record["versions"].keys()


def test_a_criterion_can_prefer_a_model_that_is_off_the_path():
    rng = np.random.default_rng(1)
    levels = rng.integers(0, 12, 120)
    table = pd.DataFrame({"g": levels.astype(str), "x": levels + 0.1 * rng.normal(size=120)})
    result = bs.select(table, levels + rng.normal(size=120), factors=["g"])
    assert (result.path[1].terms, result.best.terms) == (["g"], ["x"])
    assert "more coefficients" in notes_of(result)


def test_the_intercept_alone_can_win_unless_min_size_forbids_it():
    x, y = hard_arrays(400, 6)
    result = bs.select(x, y)
    assert result.best.coefficients == pytest.approx({"(Intercept)": y.mean()})
    assert result.predict(x[:3]) == pytest.approx([y.mean()] * 3)
    assert bs.select(x, y, min_size=2).best.size == 2


@pytest.mark.parametrize("columns", [11, 18, 19, 20, 30])
def test_many_columns_get_ebicc_and_a_cap(columns):
    x, noise = hard_arrays(20, columns)
    result = bs.select(x, 5 * x[:, 0] + noise)
    assert (result.criterion, result.path[-1].size) == ("ebicc", int(20 / math.log(20)))
    assert "EBICc" in notes_of(result)
    assert "capped at 6" in notes_of(result)
    assert "may change from sample to sample" in notes_of(result)
    assert (result.best.cp is None) == (columns >= 19)


@pytest.mark.parametrize(("columns", "largest"), [(10, 10), (11, 4)])
def test_a_named_criterion_is_capped_only_when_the_full_model_is_saturated(columns, largest):
    result = bs.select(*hard_arrays(12, columns), criterion="aic")
    assert result.path[-1].size == largest


def test_a_saturated_model_never_wins():
    result = bs.select(*hard_arrays(8, 10), max_size=10, criterion="bic")
    assert result.best.rank < 8
    assert (result.path[-1].bic, result.path[-1].exact) == (None, True)


def test_the_default_cap_gives_way_to_forced_terms():
    x, y = hard_arrays(20, 15)
    assert bs.select(x, y, include=[f"x{j}" for j in range(8)]).best.size == 8


def test_cp_needs_a_variance_when_the_full_model_is_saturated():
    x, y = hard_arrays(12, 14)
    with pytest.raises(bs.InputError, match="Give variance"):
        bs.select(x, y, criterion="cp")
    best = bs.select(x, y, criterion="cp", variance=2.0).best
    assert best.cp == pytest.approx(best.rss / 2 - 12 + 2 * best.rank)


def test_a_best_model_at_the_cap_is_pointed_out():
    assert "2, is the largest searched" in notes_of(bs.select(mixed_table(), "y", max_size=2))
    assert "largest" not in notes_of(bs.select(mixed_table(), "y", max_size=4))


def test_a_cap_above_the_number_of_terms_is_no_cap():
    assert len(bs.select(mixed_table(), "y", max_size=50).path) == 8


@pytest.mark.parametrize("ridge", [0, 0.01])
def test_with_many_terms_the_path_stops_soon_after_the_best(ridge):
    x, noise = hard_arrays(600, 50)
    result = bs.select(x, x[:, [3, 20, 41]].sum(axis=1) + noise, ridge=ridge)
    assert (result.best.terms, result.status) == (["x3", "x20", "x41"], "optimal")
    assert [fit.size for fit in result.path] == list(range(len(result.path)))
    assert 4 <= len(result.path) < 20


@pytest.mark.slow
def test_ridge_reaches_a_large_model_even_if_smaller_sizes_cannot_be_proved():
    x, noise = hard_arrays(200, 400)
    result = bs.select(x, x[:, :12].sum(axis=1) + 0.1 * noise, ridge=1e-4, time_limit=1)
    assert result.best.support == tuple(range(12))


@pytest.mark.parametrize("solver", ["bnb", "highs"])
def test_scales_do_not_change_the_terms(solver):
    table = mixed_table()
    scaled = table.assign(a=table.a * 1e-9, b=table.b + 1e9, c=table.c * 1e12, y=table.y * 1e6)
    paths = [bs.select(data, "y", solver=solver).path for data in (table, scaled)]
    assert [fit.terms for fit in paths[0]] == [fit.terms for fit in paths[1]]


def test_of_copies_the_earlier_column_wins():
    table = mixed_table()
    table = table.assign(again=table.a, twice=2 * table.b)
    result = bs.select(table, "y")
    assert result.best.terms == ["a", "b", "g"]
    assert result.path[-1].not_identifiable == ["a", "b", "again", "twice"]


def test_the_reference_level_changes_no_fit():
    keywords = {"formula": "y ~ a + b + g * h", "hierarchy": "none", "max_size": 5}
    for ridge in (0, 0.1):
        first, second = (
            bs.select(mixed_table(), reference=reference, ridge=ridge, **keywords).path
            for reference in ({}, {"g": "west", "h": "yes"})
        )
        assert [fit.objective for fit in first] == pytest.approx([fit.objective for fit in second])


def test_forced_names_are_matched_exactly():
    table = mixed_table().rename(columns={"c": "x", "d": "x1", "e": "x10"})
    assert bs.select(table, "y", include=["x", "x10"]).best.terms == ["a", "b", "x", "x10", "g"]


def test_constant_columns_and_labels_are_never_selected():
    table = mixed_table()
    padded = table.assign(one=1.0, same="k", label=[f"row {row}" for row in range(80)])
    assert bs.select(padded, "y").to_frame().equals(bs.select(table, "y").to_frame())


def test_rows_of_weight_zero_do_not_count():
    table, weights = mixed_table(), np.repeat([0.0, 1.0], [20, 60])
    weighted, dropped = bs.select(table, "y", weights=weights), bs.select(table[20:], "y")
    assert weighted.best.bic == pytest.approx(dropped.best.bic)
    assert weighted.options["weights"] == "(a vector)"


def test_sample_size_makes_weights_count_rows():
    table, counts = mixed_table(), np.arange(80) % 4
    counted = bs.select(table, "y", weights=counts, sample_size=counts.sum())
    repeated = bs.select(table.loc[table.index.repeat(counts)], "y")
    for name in ("rss", "cp", "bic", "adj_r2"):
        assert list(counted.to_frame()[name]) == pytest.approx(list(repeated.to_frame()[name]))


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [
        ({"size": 8}, "only 7 candidate terms"),
        ({"size": -1}, "size must be a whole number"),
        ({"max_size": 2.5}, "max_size must be a whole number"),
        ({"size": True}, "size must be a whole number"),
        ({"size": 2, "max_size": 3}, "not both"),
        ({"criterion": "r2"}, "criterion must be one of"),
        ({"criterion": "bic", "cv": 5}, "need criterion='cv'"),
        ({"variance": 0}, "variance must be a positive"),
        ({"sample_size": 5}, "less than the 80 rows"),
        ({"nbest": 0}, "nbest must be"),
        ({"nbest": 10**9}, "nbest can be 1000 at most"),
        ({"ridge": -1}, "ridge must be"),
        ({"ridge": math.nan}, "ridge must be"),
        ({"ridge": [0, 1]}, "Only criterion='cv'"),
        ({"loss": "huber"}, "loss must be one of"),
        ({"loss": "absolute", "criterion": "cp"}, "for squared loss"),
        ({"loss": "absolute", "ridge": 1}, "ridge needs squared loss"),
        ({"loss": "absolute", "solver": "bnb"}, "Use solver='highs'"),
        ({"time_limit": 0}, "time_limit must be"),
        ({"time_limit": math.nan}, "time_limit must be"),
        ({"gap": 1}, "gap must be"),
        ({"threads": 0}, "threads must be"),
        ({"seed": -1}, "seed must be"),
        ({"solver": "no_such_solver"}, "no_such_solver"),
        ({"solver": "bnb", "solver_options": {"presolve": "off"}}, "Unknown solver option"),
        ({"solver_options": {"presolve": "off"}}, "name it"),
        ({"progress": True}, "progress must be a function"),
        ({"notify": "yes"}, "notify must be a function"),
        ({"one_se": "no"}, "one_se must be True or False"),
        ({"warm_start": "off"}, "warm_start must be True or False"),
        ({"constraints": 5}, "constraints must be a list"),
        ({"maxsize": 3}, "did you mean 'max_size'"),
        ({"include": ["aa"]}, "did you mean 'a'"),
    ],
)
def test_bad_keywords_are_refused_by_name(keywords, cause):
    with pytest.raises(bs.InputError, match=cause):
        bs.select(mixed_table(), "y", **keywords)


def test_a_candidate_set_takes_no_more_keywords():
    with pytest.raises(bs.InputError, match="give exclude when making it"):
        bs.select(bs.CandidateSet(mixed_table(), "y"), exclude=["a"])


@pytest.mark.parametrize(
    "keywords",
    [
        {"include": ["a", "b"], "size": 1},
        {"include": ["a", "b"], "max_size": 1},
        {"rules": [bs.at_most(1, ["a", "b", "c"])], "size": 6},
        {"rules": [bs.at_least(3, ["a", "b", "c"])], "max_size": 2},
        {"rules": [bs.at_least(3, ["a", "b", "c"])], "max_size": 2, "ridge": 0.1},
    ],
)
def test_sizes_that_the_rules_forbid(keywords):
    with pytest.raises(bs.InfeasibleError, match=r"\ba\b"):
        bs.select(mixed_table(), "y", **keywords)


def test_too_many_subsets_to_list():
    x, y = hard_arrays(50, 40)
    with pytest.raises(bs.InputError, match="1,048,576"):
        bs.all_subsets(x, y)
    assert len(bs.all_subsets(x, y, size=38)) == math.comb(40, 2)
    groups = [bs.together([f"x{j}" for j in range(first, first + 10)]) for first in (0, 10, 20, 30)]
    assert len(bs.all_subsets(x, y, rules=groups)) == 16


@pytest.mark.slow
def test_only_what_is_used_is_imported():
    script = """
import sys
import bestsubset as bs
assert not {"numpy", "pandas", "scipy", "numba"} & set(sys.modules)
import numpy as np
x = np.random.default_rng(0).normal(size=(30, 5))
bs.select(x[:, 1:], x[:, 0]).to_dict()
heavy = {"pyomo", "sklearn", "formulaic", "matplotlib", "scipy.stats", "scipy.optimize"}
assert not heavy & set(sys.modules), heavy & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_every_public_name_resolves():
    assert [getattr(bs, name).__name__ for name in bs.__all__] == bs.__all__


def test_the_proof_names_the_cap_that_was_searched():
    assert "no permitted model up to size 4 has" in str(bs.select(*hard_arrays(12, 14)))
    assert "no permitted model has" in str(bs.select(mixed_table(), "y", max_size=9))


def test_a_formula_in_the_place_of_the_response_is_named_as_one():
    with pytest.raises(bs.InputError, match="give it as the formula"):
        bs.select(mixed_table(), "y ~ a + b")


def test_one_row_of_a_table_can_be_predicted():
    table = mixed_table()
    result = bs.select(table, "y")
    assert result.predict(table.iloc[3]) == pytest.approx(result.predict(table)[[3]])
