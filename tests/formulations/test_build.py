"""Each whole model, with no presolve, solved through Pyomo's own interfaces."""

import numpy as np
import pyomo.environ as pyo
import pytest
from pyomo.contrib.solver.common.factory import SolverFactory

from bestsubset.errors import InfeasibleError, InputError
from bestsubset.formulations.user_model import build_model
from bestsubset.rules.linear_rules import Row
from tests.solvers.mip.checks import brute_force, need, with_limits
from tests.support.problems import make_problem, random_problem


def solve(model):
    if model.origin.formulation in ("normal_equations", "absolute"):
        SolverFactory("highs").solve(model, rel_gap=1e-7, abs_gap=0)
    else:
        need("gurobi")
        SolverFactory("gurobi_persistent").solve(model, rel_gap=1e-7, abs_gap=0, threads=1)
    return tuple(term for term, z in enumerate(model.z.values()) if z.value > 0.5)


@pytest.mark.slow
@pytest.mark.sampled
@pytest.mark.parametrize("kind", ["correlated", "blocks", "collinear", "wide", "ridge", "bounds"])
@pytest.mark.parametrize(
    "formulation",
    ["normal_equations", "big_m", "sos1", "fitted_values", "perspective", "absolute"],
)
def test_the_optimum_is_the_best_subsets_objective(formulation, kind):
    problem = random_problem(6, {"ridge": "wide", "bounds": "plain"}.get(kind, kind), terms=7)
    if kind == "ridge":
        extra = np.random.default_rng(0).normal(size=(problem.data.rows, 7))
        problem = make_problem(np.hstack([problem.data.x, extra]), problem.data.y, ridge=0.1)
    loss = "absolute" if formulation == "absolute" else "squared"
    problem = with_limits(problem, 1, bounds=kind == "bounds", loss=loss)
    model = build_model(problem, 2, formulation, tight=kind != "blocks")
    support, truth = solve(model), brute_force(problem, 2)[0]
    assert problem.evaluate(support).objective == pytest.approx(truth, rel=1e-6)
    assert pyo.value(model.objective) == pytest.approx(truth, rel=1e-3)


def test_coefficients_are_in_the_users_units():
    problem = random_problem(0, "blocks", terms=6)
    names = [f"column {j}" for j in range(problem.starts[-1])]
    model = build_model(problem, 3, column_names=names)
    support = solve(model)
    expected = np.zeros(len(names))
    expected[problem.columns(support)] = problem.least_squares(support).coefficients
    assert [pyo.value(model.coefficient[name]) for name in names] == pytest.approx(
        expected, abs=1e-5
    )
    assert model.proved is True


def test_the_model_stays_right_when_the_best_terms_are_cut_off():
    problem = random_problem(0, "correlated", terms=7)
    model = build_model(problem, 3)
    best = solve(model)
    model.none = pyo.Constraint(expr=sum(model.z[f"x{term}"] for term in best) == 0)
    banned = [Row({term: 1}, -np.inf, 0, "out") for term in best]
    truth = brute_force(make_problem(problem.data.x, problem.data.y, rows=banned), 3)[0]
    assert problem.evaluate(solve(model)).objective == pytest.approx(truth, rel=1e-6)


@pytest.mark.parametrize("size", [3, 7])
def test_a_dominant_predictor_does_not_hide_the_others(size):
    for seed in range(6):
        problem = random_problem(seed, "dominant", terms=8)
        support = solve(build_model(problem, size, tight=True))
        truth = brute_force(problem, size)[0]
        assert problem.evaluate(support).objective == pytest.approx(truth, rel=1e-6)


def test_a_guessed_box_is_labelled():
    rng = np.random.default_rng(0)
    assert not build_model(make_problem(rng.normal(size=(10, 40)), rng.normal(size=10)), 3).proved


def test_refusals():
    rng = np.random.default_rng(0)
    forced = [Row({term: 1}, 1, np.inf, f"include x{term}") for term in range(2)]
    problem = make_problem(rng.normal(size=(20, 4)), rng.normal(size=20), rows=forced)
    with pytest.raises(InfeasibleError, match="include x0"):
        build_model(problem, 1)
    with pytest.raises(InputError, match="covers"):
        build_model(problem, 2, "covers")
