"""How a family's search spends its time and its processes."""

import numpy as np
import pandas as pd
import pytest

import bestsubset as bs
from bestsubset.search.problem import Problem
from bestsubset.search.tuning import TUNING
from bestsubset.selection import run
from bestsubset.selection.steps import Steps
from bestsubset.solvers import dispatch
from tests.campaign import likelihoods
from tests.glm.samples import sample


@pytest.fixture
def searches(monkeypatch):
    """Every search that is handed to a solver."""
    seen, solve = [], dispatch.solve
    monkeypatch.setattr(dispatch, "solve", lambda search: seen.append(search) or solve(search))
    return seen


def test_little_of_the_limit_is_kept_back_for_the_verifier():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(100_000, 12)), rng.random(100_000) < 0.5
    candidates = bs.CandidateSet(x, y, family="binomial")
    verifier = run.choosing_verifier(
        candidates, selection_options := run.SelectionOptions(max_size=12)
    )
    deadline = run.Deadline().within(6)
    selection = run._Selection(
        verifier, selection_options, run.SolverOptions(), deadline, run.Callbacks()
    )
    assert 0 < deadline.end - selection.deadline.end < 0.5


def test_the_smallest_size_is_proved_though_the_warm_start_takes_all_of_its_time(monkeypatch):
    rng, search_path = np.random.default_rng(0), Steps.search_path
    x = rng.normal(size=(150, 16)) + 2 * rng.normal(size=(150, 1))
    y = x[:, :3].sum(axis=1) + rng.normal(size=150) > 0
    for name in ("least_extra_seconds", "most_extra_seconds", "glance_seconds"):
        monkeypatch.setattr(TUNING, name, 4.0)
    monkeypatch.setattr(Steps, "search_path", lambda self, time: search_path(self, time.within(0)))
    candidates = bs.CandidateSet(x, y, family="binomial")
    first = bs.select(candidates, threads=1).path[1]
    best = likelihoods.every_model(candidates, "binomial", [1])[1][0]
    assert (first.status, first.support) == ("optimal", best.support)


def test_validation_charges_wide_factors_by_the_dispersion_that_is_given(searches):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"a": rng.normal(size=200), "f": rng.choice([*"pqrstuvw"], 200)})
    table["y"] = rng.poisson(np.exp(1 + 0.2 * table.a + 0.8 * (table.f == "p")))
    keywords = {"family": "poisson", "criterion": "cv", "cv": 2, "threads": 1}
    result = bs.select(table, "y", dispersion=50, **keywords)
    assert {
        s.goal.within_size_criterion.divisor for s in searches if s.goal.within_size_criterion
    } == {50}
    assert result.contenders[1].terms == ["a"]
    assert bs.select(table, "y", **keywords).contenders[1].terms == ["f"]


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["proportion", "count"])
def test_processes_give_the_same_results(kind):
    table, keywords = sample(kind)

    def results(jobs):
        given = {"jobs": jobs, "threads": 1, **keywords}
        methods = ["best_subset", "lasso"]
        compared = bs.compare(table, "y", methods=methods, cv=2, inner_cv=2, **given).to_frame()
        return (
            bs.select(table, "y", cv=2, **given).details["validation"],
            bs.stability(table, "y", resamples=3, **given).terms,
            compared.drop(columns="seconds", errors="ignore").to_json(),
        )

    assert results(2) == results(1)


def test_a_full_fit_that_is_slow_and_bounds_little_is_not_made(monkeypatch):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(200, 40))
    y, widths = (x[:, 0] + rng.normal(size=200) > 0).astype(float), []
    fit = Problem._fit
    monkeypatch.setattr(Problem, "_fit", lambda *a: widths.append(len(a[1])) or fit(*a))
    monkeypatch.setattr(TUNING, "dear_full_fit_work", 1e5)
    result = bs.select(x, y, family="binomial", ridge=0.1, size=2)
    assert result.status == "optimal" and 0 < max(widths) < 40
