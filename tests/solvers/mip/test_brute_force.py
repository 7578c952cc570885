import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.linalg import hadamard

import bestsubset as bs
from bestsubset.criteria.definitions import CRITERIA
from bestsubset.formulations.catalogue import FORMULATIONS
from bestsubset.losses import SQUARED
from bestsubset.losses.objective import Objective
from bestsubset.presolve.coefficient_bounds import coefficient_box
from bestsubset.presolve.cuts import Cuts
from bestsubset.presolve.subproblem import Subproblem
from bestsubset.search.deadline import Deadline
from bestsubset.search.goal import Goal, Incumbents
from bestsubset.search.interface import SolverOptions
from bestsubset.search.tuning import TUNING
from bestsubset.solvers.mip.adapter import Adapter
from bestsubset.solvers.mip.master import solve_master
from tests.solvers.mip.checks import (
    LINEAR,
    QUADRATIC,
    check_criterion,
    check_sizes,
    need,
    run,
    true_values,
    with_limits,
)
from tests.support import oracle
from tests.support.problems import NASTY, ORDINARY, make_problem, random_problem

KINDS = ORDINARY + NASTY
MIQPS = ("big_m", "sos1", "fitted_values", "perspective")


@pytest.mark.slow
@pytest.mark.sampled
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("seed", range(4))
def test_every_size(kind, seed):
    problem = random_problem(seed, kind, rules=seed % 2, extras=True)
    outcome = check_sizes(problem, nbest=max(1, 2 * seed - 1), warm_start=seed == 0)
    assert outcome.formulation or seed < 2, "presolve left the solver nothing to do"


@pytest.mark.slow
@pytest.mark.sampled
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", CRITERIA)
def test_criteria(kind, name):
    seed = CRITERIA.index(name) + KINDS.index(kind)
    problem = random_problem(seed, kind, terms=6, rules=seed % 3 == 0, extras=True)
    problem = replace(problem, objective=Objective(SQUARED))
    check_criterion(problem, name, nbest=3 if seed % 4 == 0 else 1, warm_start=seed % 2 == 0)


@pytest.mark.slow
@pytest.mark.sampled
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("solver", QUADRATIC)
def test_quadratic_solvers(solver, kind):
    problem = random_problem(11, kind, terms=7, rules=kind in NASTY, extras=True)
    for name in ("big_m", None):
        how = {"solver": solver, "formulation": name, "warm_start": False}
        assert check_sizes(problem, (1, 3, 4), nbest=4, **how).formulation in (
            name,
            "cutting_planes",
        )
    check_criterion(replace(problem, objective=Objective(SQUARED)), "bic", solver=solver)


@pytest.mark.slow
@pytest.mark.sampled
@pytest.mark.parametrize("kind", ["correlated", "blocks", "collinear", "wide"])
@pytest.mark.parametrize("formulation", MIQPS)
@pytest.mark.parametrize("solver", QUADRATIC)
def test_quadratic_formulations(solver, formulation, kind):
    problem = random_problem(5, kind, terms=8, extras=True)
    options = {"solver": solver, "formulation": formulation, "warm_start": False}
    assert check_sizes(problem, (3,), nbest=2, **options).formulation == formulation


@pytest.mark.slow
@pytest.mark.sampled
@pytest.mark.parametrize(
    "formulation", ["normal_equations", "covers", "cutting_planes", "absolute"]
)
@pytest.mark.parametrize("solver", LINEAR)
def test_linear_formulations(solver, formulation):
    loss = "absolute" if formulation == "absolute" else "squared"
    problem = with_limits(random_problem(2, "correlated", terms=7), 0, bounds=True, loss=loss)
    outcome = check_sizes(problem, (3,), solver=solver, formulation=formulation, warm_start=False)
    # A separate program's proof is made on the cuts alone.
    allowed = {formulation, "cutting_planes"} if solver in ("cbc", "glpk") else {formulation}
    assert outcome.formulation in allowed


@pytest.mark.slow
@pytest.mark.sampled
@pytest.mark.parametrize("kind", ORDINARY)
@pytest.mark.parametrize(
    ("solver", "limits"),
    [
        ("highs", {"bounds": True}),
        ("highs", {"constraints": True}),
        ("highs", {"loss": "absolute"}),
        ("highs", {"loss": "absolute", "bounds": True, "constraints": True}),
        ("scip", {"bounds": True, "constraints": True}),
        ("gurobi", {"bounds": True, "constraints": True}),
    ],
)
def test_limits_on_coefficients_and_the_absolute_loss(solver, limits, kind):
    seed = ORDINARY.index(kind)
    problem = random_problem(seed, kind, terms=5, rules=seed % 2, extras=True)
    problem = with_limits(problem, seed, **limits)
    assert check_sizes(problem, (0, 2, 3), nbest=3, solver=solver, warm_start=seed > 4).formulation


def test_a_proof_by_presolve_names_no_formulation(monkeypatch):
    monkeypatch.delattr(Adapter, "run")
    x = np.random.default_rng(0).normal(size=(50, 9))
    result = bs.select(x[:, :8], x @ [9, 9, 9, 0, 0, 0, 0, 0, 1], size=3, solver="highs")
    assert (result.status, result.best.support, result.formulation) == ("optimal", (0, 1, 2), None)


@pytest.mark.slow
def test_strata_that_take_several_counts_of_columns(monkeypatch):
    monkeypatch.setattr(TUNING, "most_strata", 10)
    for seed in range(4):
        check_criterion(random_problem(seed, "blocks"), "aic", warm_start=False)


def test_a_model_with_fewer_coefficients_than_columns_can_win():
    rng = np.random.default_rng(0)
    shared = rng.normal(size=(40, 2))
    own = rng.normal(size=(40, 2))
    x = np.column_stack([shared, own[:, 0], shared, own[:, 1], rng.normal(size=(40, 2))])
    y = shared.sum(axis=1) + own @ [1, 0.45] + rng.normal(size=40)
    problem = make_problem(x, y, [3, 3, 1, 1])
    scores = {
        model: oracle.criterion_value("bic", model, 40, 4, None)
        for model in oracle.all_models(problem, range(5))
    }
    best = min(scores, key=scores.get)
    assert (best.support, best.rank) == ((0, 1), 5)
    check_criterion(problem, "bic", warm_start=False)


@pytest.mark.parametrize("warm_start", [True, False])
def test_of_duplicate_columns_the_earlier_wins(warm_start):
    rng = np.random.default_rng(1)
    x = rng.normal(size=(40, 4))
    y = x @ [3, 2, 1, 0] + rng.normal(size=40)
    problem = make_problem(np.hstack([x, 2 * x, -x]), y)
    incumbents, _ = run(problem, Goal((1, 2, 3)), warm_start=warm_start)
    assert [incumbents.by_size[size].top()[0].support for size in (1, 2, 3)] == [
        (0,),
        (0, 1),
        (0, 1, 2),
    ]


@pytest.mark.parametrize(("name", "size"), [("hitters", 7), ("ozone44", 5), ("eyedata", 2)])
def test_reference_answers(data_folder, name, size):
    reference = json.loads((data_folder / "best_rss.json").read_text())[f"{name}.csv"]
    table = pd.read_csv(data_folder / f"{name}.csv")
    result = bs.select(table, reference["response"], size=size, solver="highs")
    assert result.status == "optimal"
    assert result.best.rss == pytest.approx(reference["rss"][size - 1], rel=1e-6)


def dense_bound(problem, size, cutoff, solver):
    whole = Subproblem.of(problem, size)
    cuts = Cuts(whole, Incumbents(problem, Goal((size,))), lambda: cutoff)
    dense = FORMULATIONS["normal_equations"], coefficient_box(whole, cutoff, Deadline())
    return solve_master(cuts, dense, SolverOptions(solver), Deadline(), lambda _: None).bound


@pytest.mark.slow
@pytest.mark.parametrize(("solver", "distance"), [("glpk", 1e-8), ("cbc", 1e-8), ("scip", 1e-5)])
def test_no_false_bound_on_nearly_orthogonal_columns(solver, distance):
    """Their tiny correlations lead solvers to lose solutions of a formulation."""
    need(solver)
    columns = hadamard(16)[:, 1:]
    for seed in range(14):
        rng = np.random.default_rng(seed)
        x = columns[:, :6] + distance * rng.normal(size=(16, 6))
        problem = make_problem(x, columns[:, :6] @ rng.integers(0, 3, 6) + columns[:, 9])
        size = 2 + seed % 2
        best = min(true_values(problem, size).values())
        assert dense_bound(problem, size, 1.2 * best, solver) <= best


def test_a_bound_from_highs_is_not_taken_to_its_last_digits():
    """Here it is too high by 3e-6."""
    rng, columns = np.random.default_rng(173), hadamard(16)[:, 1:]
    rng.choice(10)
    x = columns[:, :6] + 1e-6 * rng.normal(size=(16, 6))
    y = columns[:, :6] @ rng.integers(0, 3, 6) + columns[:, 9] + 1e-6 * rng.normal(size=16)
    problem, size = make_problem(x, y), int(rng.integers(2, 5))
    best = min(true_values(problem, size).values())
    assert dense_bound(problem, size, best * rng.uniform(1.01, 1.5), "highs") <= best
