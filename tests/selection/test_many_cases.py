"""With very many cases, `optimal` is still within 0.01 of the criterion."""

import numpy as np
import pandas as pd
import pytest

import bestsubset as bs
from bestsubset.criteria.definitions import Criterion
from bestsubset.design.coding import model_matrix
from bestsubset.report.proofs import SHORT_BY_ROUNDING
from bestsubset.search import tolerance
from tests.campaign import many_cases


@pytest.mark.slow
def test_a_slice_of_the_campaign():
    attempts = [many_cases.attempt(seed) for seed in range(18)]
    assert [line for _, _, wrong in attempts for line in wrong] == []


@pytest.mark.slow
def test_the_campaign_sees_the_false_proofs_of_a_relative_tolerance(monkeypatch):
    monkeypatch.setattr(tolerance, "CRITERION_GAP", 1e30)
    assert any("behind" in line for seed in range(120) for line in many_cases.attempt(seed)[2])


@pytest.mark.slow
@pytest.mark.parametrize("solver", ["bnb", "highs"])
@pytest.mark.parametrize("loss", ["squared", "binomial", "poisson"])
def test_a_billion_cases_are_proved(loss, solver):
    candidates, keywords = many_cases.draw(1, loss, 10**9)
    keywords |= {"criterion": "bic", "solver": solver, "warm_start": False}
    result = bs.select(candidates, **keywords)
    assert {fit.status for fit in (result.best, *result.path)} == {"optimal"}
    truth = many_cases.brute_force(candidates, loss, 10**9)
    assert list(many_cases.faults(result, keywords, *truth)) == []


@pytest.mark.parametrize("solver", ["bnb", "highs"])
def test_a_tie_that_rounding_could_hide_is_not_proved_and_says_why(solver):
    data = many_cases.draw(0, "squared", 10**15, is_tied=True)[0].data
    pair = bs.CandidateSet(data.x[:, :2], data.y, frequencies=data.weights)
    result = bs.select(pair, size=1, solver=solver)
    assert (result.status, result.advice) == ("heuristic", SHORT_BY_ROUNDING)
    assert "double precision" in " ".join(str(result).split())
    assert bs.select(pair, size=2, solver=solver).status == "optimal"


@pytest.mark.parametrize("seed", range(5))
def test_a_gap_that_is_asked_for_is_met_and_not_taken_for_a_proof(seed):
    candidates, keywords = many_cases.draw(seed, "squared", 10**9)
    result = bs.select(candidates, size=3, gap=5e-7, warm_start=False, **keywords)
    assert result.status == "gap_limit"


def test_cp_is_held_to_its_own_scale():
    cp = Criterion("cp", rows=100, terms=3, total=2.0, exact_rss=1e-22, variance=1e-6)
    needed = tolerance.Tolerance(share=1e-4).for_scores(cp).needed_bound(1.0)
    assert cp.value_of_score(1.0) - cp.value_of_score(needed) == pytest.approx(0.01)


def test_a_separated_fit_with_few_cases_is_proved():
    x = np.random.default_rng(0).normal(size=(30, 4))
    result = bs.select(x, x[:, 0] > 0, family="binomial", warm_start=False)
    assert {fit.status for fit in (result.best, *result.path)} == {"optimal"}


def test_a_tie_within_one_branch_is_not_proved_either(monkeypatch):
    monkeypatch.setattr(model_matrix, "MOST_DUMMIES", 3)
    data = many_cases.draw(0, "squared", 10**15, is_tied=True)[0].data
    table = pd.DataFrame(data.x[:, :2], columns=["a", "b"]).assign(y=data.y + data.x[:, :2].sum(1))
    table["g"] = pd.Categorical(np.arange(data.rows) % 6)
    result = bs.select(table, "y", size=1, frequencies=data.weights)
    assert result.candidates.is_two_way
    assert (result.status, result.advice) == ("heuristic", SHORT_BY_ROUNDING)


def test_a_list_says_why_its_order_is_not_proved():
    data = many_cases.draw(0, "squared", 10**15, is_tied=True)[0].data
    y = data.y + data.x[:, :2].sum(axis=1)
    result = bs.select(data.x[:, :2], y, frequencies=data.weights, within=1e16, criterion="aic")
    assert [fit.status for fit in result.top] == ["optimal", "heuristic", "optimal", "optimal"]
    assert (result.complete, result.advice) == (True, SHORT_BY_ROUNDING)
