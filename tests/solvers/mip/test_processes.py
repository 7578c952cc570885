"""Solvers in a process of their own: the same answers, and nothing left behind."""

import subprocess
import tempfile
import threading
import time

import numpy as np
import pytest

from bestsubset.errors import SolverError
from bestsubset.formulations.user_model import build_model
from bestsubset.search.deadline import Deadline
from bestsubset.search.interface import SolverOptions
from bestsubset.search.tuning import TUNING
from bestsubset.solvers.mip.adapter import Answer, adapter_for
from bestsubset.solvers.mip.external import External
from tests.solvers.mip.checks import brute_force, need
from tests.support.problems import make_problem, random_problem


@pytest.fixture
def processes(monkeypatch):
    """Every process started. Small models go to one too."""
    started = []

    class Recorded(subprocess.Popen):
        def __init__(self, *arguments, **keywords):
            super().__init__(*arguments, **keywords)
            started.append(self)

    monkeypatch.setattr(subprocess, "Popen", Recorded)
    monkeypatch.setattr(TUNING, "separate_process_entries", 0)
    return started


def adapter(solver, **solver_options):
    need(solver)
    return adapter_for(SolverOptions(solver, threads=1, solver_options=solver_options))


def hard_model(columns):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(2 * columns, columns))
    x += rng.normal(size=(len(x), 3)) @ rng.normal(size=(3, columns))
    y = x.sum(axis=1) + 20 * rng.normal(size=len(x))
    return build_model(make_problem(x, y), columns // 4, tight=True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("solver", "log"),
    [("highs", {"output_flag": True}), ("scip", {"display/verblevel": 4}), ("gurobi", {})],
)
def test_the_answer_comes_back_from_the_other_process(solver, log, processes):
    problem = random_problem(1, "correlated", terms=7)
    model = build_model(problem, 3)
    answer = adapter(solver, **log).run(model, np.inf, Deadline(), lambda _: None)
    found = [problem.evaluate(np.flatnonzero(z > 0.5)).objective for z in answer.solutions]
    assert (answer.end, len(processes)) == ("closed", 1)
    assert [min(found), answer.bound] == pytest.approx([brute_force(problem, 3)[0]] * 2, rel=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(("solver", "columns"), [("highs", 300), ("cbc", 60), ("glpk", 60)])
def test_ctrl_c_leaves_nothing_running(solver, columns, processes, monkeypatch, tmp_path):
    solving, model, deadline = adapter(solver), hard_model(columns), Deadline()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    threads = set(threading.enumerate())

    def interrupt_once_started(_):
        if solving._process:
            deadline.interrupted.set()

    assert solving.run(model, np.inf, deadline, interrupt_once_started).end == "stopped"
    assert all(process.poll() is not None for process in processes)
    assert set(threading.enumerate()) <= threads
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_ctrl_c_keeps_the_bound_of_the_other_process(processes):
    solving, model, deadline = adapter("highs"), hard_model(60), Deadline()

    def interrupt_in_the_tree(bound):
        if bound > -np.inf:
            deadline.interrupted.set()

    answer = solving.run(model, np.inf, deadline, interrupt_in_the_tree)
    box = model.origin.box
    assert answer.end == "stopped"
    assert -np.inf < answer.bound < box.offset + box.unit
    assert processes[0].poll() is not None


def test_a_process_that_dies_is_reported(processes):
    def kill(_):
        for process in processes:
            process.kill()

    with pytest.raises(SolverError, match="highs ended without an answer"):
        adapter("highs").run(hard_model(60), np.inf, Deadline(), kill)


def test_infeasible_is_no_proof_once_the_time_is_up(monkeypatch):
    """CBC says so when its time runs out during preprocessing."""
    solving, problem = adapter("cbc"), random_problem(1, "correlated")
    assert solving.optimize(build_model(problem, 3), -1.0, Deadline()) == Answer("failed")

    deadline, execute = Deadline(), External._execute

    def late(self, command):
        deadline.end = time.monotonic()
        return execute(self, command)

    monkeypatch.setattr(External, "_execute", late)
    assert solving.optimize(build_model(problem, 3), -1.0, deadline) == Answer("stopped")
