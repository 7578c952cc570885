"""The Pyomo route on more terms than brute force can take, against the built-in search."""

import itertools
from unittest import mock

import numpy as np
import pandas as pd
import pytest

import bestsubset as bs
from bestsubset.formulations import catalogue
from bestsubset.presolve.subproblem import Subproblem
from bestsubset.search.deadline import Deadline
from bestsubset.search.goal import Goal, Incumbents
from bestsubset.search.interface import Search, SolverOptions
from bestsubset.search.tuning import TUNING
from bestsubset.selection.options import build_problem
from bestsubset.solvers.mip import prover
from bestsubset.solvers.mip.adapter import Adapter
from bestsubset.solvers.mip.strata import Stratum


def signal(rows, columns, noise, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, columns))
    return x, x[:, 5:9].sum(axis=1) + noise * rng.normal(size=rows)


def collinear():
    rng = np.random.default_rng(3)
    x = rng.normal(size=(60, 26)) + 2 * rng.normal(size=(60, 3)) @ rng.normal(size=(3, 26))
    return x, x.sum(axis=1) + 6 * rng.normal(size=60)


def same_answer(x, y, how=(), **question):
    result = bs.select(x, y, solver="highs", time_limit=20, **dict(how), **question)
    reference = bs.select(x, y, solver="bnb", time_limit=20, **question)
    assert result.status == reference.status == "optimal"
    assert result.best.objective == pytest.approx(reference.best.objective, rel=1e-7)
    return result


@pytest.fixture
def handed(monkeypatch):
    """The number of variables in each model that a solver gets."""
    counts, run = [], Adapter.run

    def counting(self, model, *others):
        counts.append(model.nvariables())
        return run(self, model, *others)

    monkeypatch.setattr(Adapter, "run", counting)
    return counts


@pytest.mark.slow
@pytest.mark.sampled
@pytest.mark.parametrize("warm_start", [True, False])
@pytest.mark.parametrize("limits", [{"ridge": 0.04}, {"bounds": (-1.5, 1.5)}])
def test_the_solver_gets_few_of_very_many_terms(limits, warm_start, handed):
    same_answer(*signal(300, 11_000, 1.0), {"warm_start": warm_start}, size=4, **limits)
    assert 0 < max(handed) < 300


@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_a_wide_family(family, handed):
    x, y = signal(200, 250, 0.5)
    y = y > 0 if family == "binomial" else np.random.default_rng(0).poisson(np.exp(y / 3))
    limits = {"ridge": 0.05 if family == "binomial" else 0.5, "bounds": (-3, 3), "family": family}
    same_answer(x, y.astype(float), {"warm_start": False}, size=5, **limits)
    assert 0 < max(handed) < 300


@pytest.mark.slow
def test_a_factor_without_bounds_beside_wide_bounded_columns():
    x, y = signal(120, 300, 0.5)
    table = pd.DataFrame(x).add_prefix("x").assign(group=list("abc") * 40)
    y = y + 2 * (table["group"] == "a")
    result = same_answer(table, y, {"warm_start": False}, size=5, bounds=(-1.3, 1.3))
    assert "group" in result.best.terms


def test_size_limits_apply_to_what_presolve_leaves(monkeypatch):
    how = {"formulation": "normal_equations"}
    monkeypatch.setattr(catalogue, "MOST_COLUMNS", 30)
    assert same_answer(*signal(200, 60, 0.5), how, size=5, nbest=3).formulation != "covers"
    assert same_answer(*collinear(), how, size=4).formulation == "normal_equations"
    monkeypatch.setattr(catalogue, "MOST_COLUMNS", 10)
    assert same_answer(*collinear(), how, size=4).formulation == "cutting_planes"


@pytest.mark.slow
@pytest.mark.parametrize("threads", [1, 3])
def test_a_criterion_and_its_path(threads):
    result = same_answer(*collinear(), {"threads": threads}, criterion="aic")
    assert {fit.status for fit in result.path} == {"optimal"}


@pytest.fixture
def out_of_reach(monkeypatch):
    """As if the cuts at the cutoff were too many for the solver."""
    monkeypatch.setattr(TUNING, "few_cuts", 0)
    monkeypatch.setattr(prover.Prover, "_settle", lambda *_: False)


@pytest.mark.slow
@pytest.mark.usefixtures("out_of_reach")
def test_without_a_proof_the_bound_rises_in_steps():
    x, y = collinear()
    best, full = (bs.select(x, y, size=size).best.rss for size in (5, 26))
    result = bs.select(x, y, size=5, solver="highs")
    bounds = sorted({point.bound for point in result.trace})
    assert result.status != "optimal" and len(bounds) > 4
    assert full + 0.8 * (best - full) < result.best.bound == bounds[-1] <= best


@pytest.mark.usefixtures("out_of_reach")
def test_wide_data_without_limits_is_proved_within_a_box():
    x, y = signal(60, 80, 0.3)
    result = bs.select(x, y, size=4, solver="highs")
    assert (result.status, result.best.support) == ("box_optimal", (5, 6, 7, 8))
    assert result.best.bound < result.best.rss


def prover_of(x, y, size, *offered):
    problem, goal = build_problem(x, y, {}, size=size)[2], Goal((size,))
    search = Search(problem, goal, Incumbents(problem, goal), SolverOptions("highs"), Deadline())
    for support in offered:
        search.incumbents.offer(support)
    return prover.Prover(Stratum(search, size), Subproblem.of(problem, size), "cutting_planes")


def test_a_box_is_claimed_only_while_it_holds_the_best_model():
    rng = np.random.default_rng(0)
    x, (hidden, noise) = rng.normal(size=(30, 40)), rng.normal(size=(2, 30))
    x[:, 1] = x[:, 0] + 0.01 * hidden
    proof = prover_of(x, hidden + 0.01 * noise, 2, (2, 3))
    proof._report = lambda floor: None
    incumbents = proof.stratum.search.incumbents
    with mock.patch.object(incumbents, "offer", return_value=None):  # the best is found later
        proof._try_box(5000, Deadline())
    assert proof.bound.within_box
    incumbents.offer((0, 1))
    assert not proof.bound.within_box


def test_cuts_within_a_box_are_not_shared():
    x, y = signal(30, 40, 0.3)
    proof = prover_of(x, y, 4, (0, 1, 2, 3))
    for box, shared in [(0.1, False), (None, True)]:
        assert (proof._presolve(Deadline(), box=box)[0]._pool is not None) == shared


def test_a_box_that_is_not_searched_to_the_end_is_not_claimed():
    proof = prover_of(*signal(30, 40, 3.0), 4, (0, 1, 2, 3))
    proof._try_box(1, Deadline())
    assert not proof.bound.within_box


@pytest.mark.slow
@pytest.mark.parametrize(("most", "patience"), [(3, 100), (500, 100), (500, 0)])
def test_steps_of_the_bound_pass_only_models_that_were_offered(most, patience, monkeypatch):
    monkeypatch.setattr(TUNING, "walk_patience", patience)
    monkeypatch.setattr(TUNING, "walk_patience_per_cut", 0)
    x, y = collinear()
    problem = build_problem(x[:, :9], y, {}, size=3)[2]
    values = {s: problem.evaluate(s).objective for s in itertools.combinations(range(9), 3)}
    offered, floors = {sorted(values, key=values.get)[12]}, []
    proof = prover_of(x[:, :9], y, 3, *offered)
    proof.stratum.search.incumbents.offer = lambda terms: offered.add(tuple(sorted(terms)))

    def check(_):
        floors.append(proof._floor)
        assert {support for support in values if values[support] < proof._floor} <= offered

    proof._report = check
    proof._raise_floor(most, Deadline())
    assert most == 3 or floors[-1] > min(values.values())


def test_the_box_that_is_searched_has_twice_the_largest_coefficient():
    x, y = signal(60, 80, 0.3)
    proof = prover_of(x, y, 4, (5, 6, 7, 8))
    with mock.patch.object(proof, "_rules_out", return_value=True) as searched:
        proof._try_box(100, Deadline())
    slopes = np.linalg.lstsq((x - x.mean(axis=0))[:, 5:9] / x[:, 5:9].std(axis=0), y / y.std())[0]
    assert searched.call_args.args[1] == pytest.approx(2 * slopes.max(), rel=0.05)
