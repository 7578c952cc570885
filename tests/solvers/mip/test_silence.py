"""Solvers write nothing unless asked. `capfd` reads the file descriptors themselves."""

from contextlib import suppress

import pytest

import bestsubset as bs
from bestsubset.errors import InputError
from tests.solvers.mip.checks import LINEAR, need
from tests.support.problems import random_problem

DATA = random_problem(2, "near_copies", terms=9).data  # SCIP's LP solver has trouble with it


def select(solver, **keywords):
    need(solver)
    return bs.select(DATA.x, DATA.y, size=4, solver=solver, warm_start=False, threads=1, **keywords)


@pytest.mark.parametrize(
    ("solver", "presolve"), [*((s, True) for s in LINEAR), *((s, False) for s in LINEAR[:3])]
)
def test_a_solve_is_silent(solver, presolve, capfd):
    named = {"formulation": "sos1"} if solver == "scip" else {}
    assert select(solver, presolve=presolve, **named).formulation
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("solver", "option"),
    [("highs", "mip_max_nodes"), ("scip", "limits/nodes"), ("gurobi", "NodeLimit")],
)
def test_a_bad_option_gets_only_our_message(solver, option, capfd):
    with pytest.raises(InputError, match=option):
        select(solver, solver_options={option: -5})
    assert capfd.readouterr() == ("", "")


def test_scips_errors_show_only_in_its_log_and_in_the_users_own_models(capfd, monkeypatch):
    pyscipopt = pytest.importorskip("pyscipopt")

    class Failing(pyscipopt.Model):
        def optimizeNogil(self):
            self.setParam("limits/nodes", -5)

    monkeypatch.setattr(pyscipopt, "Model", Failing)
    assert "numerical trouble" in select("scip", presolve=False).advice
    assert capfd.readouterr() == ("", "")
    select("scip", presolve=False, solver_options={"display/verblevel": 1})
    assert "ERROR" in capfd.readouterr().err
    with suppress(ValueError):
        Failing().optimizeNogil()
    assert "ERROR" in capfd.readouterr().err
