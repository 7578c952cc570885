"""What is said when no proof is in reach. The stages are shortened, and nothing here is timed."""

import numpy as np
import pandas as pd
import pytest

import bestsubset as bs
from bestsubset.search import tuning
from bestsubset.search.deadline import Stop
from bestsubset.search.goal import Goal, Incumbents
from bestsubset.search.interface import Search
from bestsubset.solvers import bnb
from bestsubset.solvers.bnb.tuning import TUNING
from tests.selection.samples import hard_arrays, mixed_table
from tests.support.problems import make_problem


@pytest.fixture(autouse=True)
def short_stages(monkeypatch):
    for name in ("floor_seconds", "first_estimate_seconds", "quiet_seconds"):
        monkeypatch.setattr(TUNING, name, 0.05)
    monkeypatch.setattr(tuning.TUNING, "first_stage_seconds", 0.1)
    monkeypatch.setattr(tuning.TUNING, "small_sizes_seconds", 0.5)


def wide_signal(rows=150, columns=400, terms=8):
    x, noise = hard_arrays(rows, columns)
    return x, x[:, :terms].sum(axis=1) + 0.3 * noise


@pytest.mark.slow
def test_the_plain_call_on_wide_data_ends_by_itself_and_says_what_it_proved():
    x, y = wide_signal()
    result = bs.select(x, y)
    assert result.best.terms == [f"x{j}" for j in range(8)]
    assert result.status == "box_optimal"
    assert 2 <= result.proved_up_to < 8
    assert [fit.status for fit in result.path[:3]] == ["optimal"] * 3
    assert f"No model of up to {result.proved_up_to} terms is better" in " ".join(
        result.to_text(full=True).split()
    )
    assert "ended early" in result.advice
    slopes = np.abs(list(result.best.coefficients.values()))[1:] * x[:, :8].std(axis=0) / y.std()
    assert result.box == pytest.approx(2 * slopes.max(), rel=0.05)


def test_a_given_size_is_proved_within_a_box_that_is_not_passed_off_as_a_proof():
    result = bs.select(*wide_signal(), size=8)
    assert (result.status, result.proved_up_to) == ("box_optimal", None)
    assert result.best.bound < 0.01 * result.best.objective
    assert f"{result.box:g} times the response's" in " ".join(result.to_text(full=True).split())


@pytest.mark.slow
def test_a_limit_that_is_given_is_not_given_up():
    result = bs.select(*hard_arrays(40, 300), size=12, time_limit=0.5)
    assert result.status == "time_limit"
    assert bs.select(*hard_arrays(40, 300), size=12).status == "heuristic"


@pytest.mark.slow
def test_a_tall_search_is_given_up_only_if_it_is_far_too_long(monkeypatch):
    monkeypatch.setattr(TUNING, "sampling_seconds", 5.0)
    assert bs.select(*hard_arrays(200, 180), size=40).status == "heuristic"
    assert bs.select(*hard_arrays(80, 55), size=18).status == "optimal"


def test_a_proof_covers_every_size():
    assert bs.select(mixed_table(), "y").proved_up_to == 7
    assert bs.select(mixed_table(), "y", max_size=3, ridge=0.1).proved_up_to == 3
    assert bs.select(mixed_table(), "y", size=3).proved_up_to is None


def test_no_model_up_to_the_stated_size_is_better():
    x, y = hard_arrays(30, 150)
    result = bs.select(x, y, criterion="bic", time_limit=0.5)
    assert 1 <= result.proved_up_to < 8
    small = bs.select(x, y, criterion="bic", max_size=result.proved_up_to, warm_start=False)
    assert small.status == "optimal"
    assert small.best.bic >= result.best.bic - 1e-6


@pytest.mark.slow
def test_a_size_that_was_never_reached_has_its_relaxations_bound_and_not_the_full_models():
    problem, goal = make_problem(*hard_arrays(400, 190)), Goal(tuple(range(60, 91)))
    search = Search(problem, goal, Incumbents(problem, goal), may_give_up=True)
    bound = bnb.solve(search).by_size[80]
    assert bound.stop == Stop.OUT_OF_REACH
    assert 1.01 * problem.full.rss < bound.value < search.incumbents.by_size[80].cutoff


def test_one_pair_of_bounds_serves_every_numeric_term():
    table = mixed_table()
    named = bs.select(table, "y", size=3, bounds=dict.fromkeys("abcde", (-0.5, 1)), solver="highs")
    result = bs.select(table, "y", size=3, bounds=(-0.5, 1))
    assert (result.solver, result.status) == ("bnb", "optimal")
    assert result.best.coefficients == pytest.approx(named.best.coefficients)
    assert result.best.coefficients["a"] == 1


@pytest.mark.parametrize(
    ("bounds", "message"),
    [((1, 2), "must allow 0"), ((2, -2), "allow no value"), (3, "low, high"), ("ab", "low, high")],
)
def test_bad_bounds_for_all_terms(bounds, message):
    with pytest.raises(bs.InputError, match=message):
        bs.select(mixed_table(), "y", bounds=bounds)


def test_bounds_need_a_numeric_term():
    table = pd.DataFrame({"g": list("abc") * 5, "y": np.arange(15.0) ** 2})
    with pytest.raises(bs.InputError, match="every term is a factor"):
        bs.select(table, "y", bounds=(0, 1))
