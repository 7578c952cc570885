import errno
import os
import re
import subprocess
from pathlib import Path

import highspy
import numpy as np
import pytest

from bestsubset.errors import InputError
from bestsubset.formulations.catalogue import FORMULATIONS
from bestsubset.formulations.user_model import build_model, export_model
from bestsubset.search.problem import Problem
from tests.solvers.mip.checks import brute_force, need, with_limits
from tests.support.problems import make_problem, random_problem

PAGES = Path(__file__).parents[2] / "formulations"
WRITTEN = [name for name in FORMULATIONS if not FORMULATIONS[name].grows]
NUMBER = re.compile(r"(?<![\w^])[-+]?\d+\.?\d*(?:e[-+]?\d+)?")


def exported(problem, size, file_format, formulation=None):
    return export_model(build_model(problem, size, formulation, tight=True), file_format)


def read_with_highs(path):
    highs = highspy.Highs()
    highs.setOptionValue("output_flag", False)
    highs.readModel(str(path))
    highs.run()
    values = dict(zip(highs.getLp().col_names_, highs.getSolution().col_value, strict=True))
    return highs.getObjectiveValue(), values


def read_with_scip(path):
    import pyscipopt

    scip = pyscipopt.Model()
    scip.hideOutput()
    scip.readProblem(str(path))
    scip.setParam("limits/gap", 1e-5)
    scip.optimize()
    return scip.getObjVal(), {each.name: scip.getVal(each) for each in scip.getVars()}


def read_with_gurobi(path):
    import gurobipy

    with gurobipy.Env(params={"OutputFlag": 0}) as env, gurobipy.read(str(path), env) as gurobi:
        gurobi.optimize()
        return gurobi.ObjVal, {each.VarName: each.X for each in gurobi.getVars()}


READERS = {"highs": read_with_highs, "scip": read_with_scip, "gurobi": read_with_gurobi}


def with_loss(problem, formulation):
    return with_limits(problem, 0, loss=FORMULATIONS[formulation].scope.losses[0].name)


@pytest.mark.slow
@pytest.mark.sampled
@pytest.mark.parametrize("file_format", ["lp", "mps"])
@pytest.mark.parametrize(
    ("solver", "formulation"),
    [(s, f) for s in READERS for f in WRITTEN if s != "highs" or FORMULATIONS[f].linear],
)
def test_solvers_read_the_files_and_reach_the_optimum(solver, formulation, file_format, tmp_path):
    need(solver)
    base = with_loss(random_problem(1, "blocks", terms=5, rules=True), formulation)
    names = ["a b", "a-b", "\\ End\nmin", "é", "a_b"]
    problem = Problem(base.data, base.starts, base.rules, names, base.objective)
    text, meanings = exported(problem, 3, file_format, formulation)
    path = tmp_path / f"model.{file_format}"
    path.write_text(text, encoding="ascii")
    objective, values = READERS[solver](path)

    truth = brute_force(problem, 3)[0]
    assert objective == pytest.approx(truth, rel=2e-4)
    chosen = [term for name, term in meanings["indicators"].items() if values[name] > 0.5]
    assert problem.evaluate(tuple(map(names.index, chosen))).objective == pytest.approx(truth)
    coefficients = [
        sum(weight * values[name] for name, weight in weights.items())
        for weights in meanings["coefficients"].values()
    ]
    if formulation != "absolute":
        residuals = problem.data.y - problem.data.x @ coefficients
        assert residuals.var() * len(residuals) == pytest.approx(truth, rel=1e-3)


def test_the_perspective_file_when_the_fit_dwarfs_the_differences(tmp_path):
    need("gurobi")
    problem, path = random_problem(20, "dominant", terms=12, extras=True), tmp_path / "model.lp"
    path.write_text(exported(problem, 3, "lp", "perspective")[0])
    assert read_with_gurobi(path)[0] == pytest.approx(brute_force(problem, 3)[0], rel=2e-4)


@pytest.mark.parametrize(("solver", "flag"), [("cbc", None), ("glpk", "--lp")])
def test_command_line_solvers_read_the_milp(solver, flag, tmp_path):
    need(solver)
    problem, path, report = random_problem(1, "correlated"), tmp_path / "m.lp", tmp_path / "out"
    path.write_text(exported(problem, 3, "lp")[0])
    command = (
        ["glpsol", flag, path, "-o", report] if flag else ["cbc", path, "solve", "solu", report]
    )
    subprocess.run(command, check=True, capture_output=True)
    found = re.search(r"objective (?:=|value) (\S+)", report.read_text())
    assert float(found[1]) == pytest.approx(brute_force(problem, 3)[0], rel=1e-6)


@pytest.mark.parametrize("formulation", WRITTEN)
def test_the_example_beside_each_page_is_current(formulation):
    """Run with BESTSUBSET_UPDATE=1 to write the files again."""
    x = np.array([[1, 2, 0], [2, 1, 1], [3, 4, 0], [4, 3, 2], [5, 7, 1], [6, 5, 4]])
    problem = with_loss(make_problem(x, np.array([2, 3, 5, 4, 9, 7])), formulation)
    text = exported(problem, 2, "lp", formulation)[0]
    path = PAGES / f"{formulation}.lp"
    if os.environ.get("BESTSUBSET_UPDATE"):
        path.write_text(text)
    kept = path.read_text()
    assert NUMBER.sub("#", kept) == NUMBER.sub("#", text)
    numbers = [np.array(NUMBER.findall(each), float) for each in (kept, text)]
    assert numbers[0] == pytest.approx(numbers[1], rel=1e-6, abs=1e-9)
    assert f"({formulation}.lp)" in (PAGES / "README.md").read_text()


def test_a_full_temporary_folder_is_named(monkeypatch):
    def full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("pyomo.core.base.block.BlockData.write", full)
    with pytest.raises(InputError, match=r"Cannot write the model in .*: No space left"):
        exported(random_problem(0, "plain"), 2, "lp")
