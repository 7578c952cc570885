import numpy as np
import pytest

from bestsubset.errors import InputError
from bestsubset.search.interface import SolverOptions
from bestsubset.solvers import mip
from bestsubset.solvers.mip import adapter
from tests.solvers.mip.checks import need, with_limits
from tests.support.problems import make_problem, random_problem

PROBLEM = random_problem(0, "plain")


def check(problem=PROBLEM, **options):
    mip.check(problem, SolverOptions(**options))


@pytest.mark.parametrize(
    ("limits", "formulation", "message"),
    [
        ({}, "big_m", "quadratic.*formulation='normal_equations', or solver='scip'"),
        ({}, "sos1", "quadratic.*formulation='normal_equations', or solver='scip'"),
        ({}, "absolute", "no squared loss.*formulation='normal_equations' with solver='highs'"),
        ({"loss": "absolute"}, "big_m", "no absolute loss.*formulation='absolute'"),
        ({"constraints": True}, "normal_equations", "formulation='big_m' with solver='scip'"),
        ({}, "bigm", "Unknown formulation 'bigm'.*big_m"),
    ],
)
def test_a_refusal_names_a_pairing_that_works(limits, formulation, message):
    with pytest.raises(InputError, match=message):
        check(with_limits(PROBLEM, 0, **limits), solver="highs", formulation=formulation)


@pytest.mark.parametrize(
    ("solver", "good", "bad"),
    [
        ("highs", {"presolve": "off", "mip_max_nodes": "5"}, {"presolve": "maybe"}),
        ("highs", {"mip_detect_symmetry": True}, {"objective_bound": 0}),
        ("scip", {"limits/nodes": "5", "lp/presolving": "false"}, {"limits/nodes": "many"}),
        ("gurobi", {"Method": "1", "heuristics": 0.5}, {"Method": 99}),
        ("cbc", {"maxNodes": 5}, {"nonsense": 1}),
        ("cbc", {"cutoff": 5}, {"cutoff": 0.5}),
        ("cbc", {"cuts": "off"}, {"sec": 0.01}),
        ("glpk", {"mipgap": 0.1}, {"mipgap": "wide"}),
    ],
)
def test_solver_options_are_checked(solver, good, bad):
    need(solver)
    check(solver=solver, solver_options=good)
    for options in (bad, {"no_such_option": 1}):
        with pytest.raises(InputError, match=next(iter(options))):
            check(solver=solver, solver_options=options)


def test_a_missing_solver_names_its_install_command(monkeypatch):
    with pytest.raises(InputError, match="'hihgs' is not installed"):
        check(solver="hihgs")
    monkeypatch.setattr(adapter, "find_spec", lambda name: name == "highspy")
    with pytest.raises(InputError, match=r'pip install "\.\[scip\]"'):
        check(solver="scip")
    assert mip.choose_solver(with_limits(PROBLEM, 0, constraints=True)) == "highs"


def test_the_automatic_choice():
    need("scip")
    assert mip.choose_solver(with_limits(PROBLEM, 0, bounds=True)) == "highs"
    assert mip.choose_solver(with_limits(PROBLEM, 0, constraints=True)) == "scip"
    assert mip.choose_solver(with_limits(PROBLEM, 0, constraints=True, loss="absolute")) == "highs"
    assert mip.choose_solver(PROBLEM, "perspective") == "scip"


@pytest.mark.parametrize("shape", [(5, 10_001), (1500, 1500)])
def test_a_model_past_the_limit_is_refused_before_any_work(shape):
    problem = make_problem(np.broadcast_to(1.0, shape), np.ones(shape[0]))
    with pytest.raises(InputError, match=r"limits are 10,000 and 2,000,000.*presolve on"):
        check(problem, solver="highs", presolve=False)
    assert "standard" not in vars(problem)


def test_presolve_takes_wide_data_of_any_size_but_not_tall():
    def problem(*shape):
        return make_problem(np.broadcast_to(1.0, shape), np.ones(shape[0]))

    check(problem(5, 200_000), solver="highs")
    with pytest.raises(InputError, match=r"up to 4,000 columns.*has 4,001.*solver='bnb'"):
        check(problem(4002, 4001), solver="highs")


@pytest.mark.parametrize(
    ("limits", "expected"),
    [
        ({}, "cutting_planes"),
        ({"loss": "absolute"}, "cutting_planes"),
        ({"bounds": True}, "normal_equations"),  # one-sided, which the cuts use only in part
        ({"bounds": True, "loss": "absolute"}, "absolute"),
        ({"constraints": True}, "cutting_planes"),  # HiGHS can take no other
    ],
)
def test_the_default_formulation(limits, expected):
    problem = with_limits(PROBLEM, 0, **limits)
    assert adapter.formulation_for(problem, SolverOptions("highs")).name == expected


@pytest.mark.parametrize("failing", ["Env", "Model"])
def test_gurobi_with_an_expired_licence_is_never_chosen(failing, monkeypatch):
    gurobipy = pytest.importorskip("gurobipy")

    def expired(*_, **__):
        raise gurobipy.GurobiError(gurobipy.GRB.Error.NO_LICENSE, "License expired 2020-01-01")

    problem = with_limits(PROBLEM, 0, constraints=True)
    monkeypatch.setattr(adapter, "find_spec", lambda name: name != "pyscipopt")
    assert mip.choose_solver(problem, "big_m") == "gurobi"
    monkeypatch.setattr(gurobipy, failing, expired)
    assert mip.choose_solver(problem, "big_m") == mip.choose_solver(problem) == "highs"
    with pytest.raises(InputError, match=r"Gurobi cannot start: License expired.*solver='highs'"):
        check(solver="gurobi")


@pytest.mark.parametrize(
    ("solver", "message"),
    [
        ("ipopt", "takes no integer variables"),
        ("conopt", "takes no integer variables"),
        ("appsi_highs", "separate program.*solver='highs'"),
        ("gurobi_persistent", "separate program.*solver='gurobi'"),
        ("scip_direct", "separate program.*solver='scip'"),
        *((name, "cannot be used") for name in ("mindtpy", "py", "scipy.newton", "_mock_cbc")),
    ],
)
def test_a_pyomo_solver_that_cannot_be_driven_is_refused(solver, message, capfd):
    with pytest.raises(InputError, match=message):
        check(solver=solver)
    assert capfd.readouterr() == ("", "")
