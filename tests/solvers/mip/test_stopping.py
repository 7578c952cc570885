"""Limits, Ctrl-C, threads, and solvers that answer wrongly."""

import errno
import math
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import bestsubset as bs
from bestsubset.errors import SolverError
from bestsubset.presolve.cuts import Cuts
from bestsubset.search.deadline import Deadline, Stop
from bestsubset.search.goal import Goal
from bestsubset.solvers.mip.adapter import Adapter, Answer
from bestsubset.solvers.mip.highs import Highs
from bestsubset.solvers.mip.master import Verdict
from bestsubset.solvers.mip.prover import Prover
from tests.solvers.mip.checks import brute_force, check_sizes, need, run, true_values
from tests.support.problems import make_problem, random_problem

DENSE = {"highs": "normal_equations", "scip": "big_m", "gurobi": "big_m"}


def hard_problem():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(55, 45)) + rng.normal(size=(55, 3)) @ rng.normal(size=(3, 45))
    return make_problem(x, x.sum(axis=1) + 5 * rng.normal(size=55))


@pytest.mark.parametrize("solver", ["highs", "scip", "gurobi"])
def test_ctrl_c_inside_the_solver_keeps_model_and_bound(solver, monkeypatch):
    monkeypatch.setattr(Cuts, "separate_cuts", lambda *_: False)
    answers, plain_run = [], Adapter.run

    def interrupted_run(self, model, cutoff, deadline, report, found):
        def interrupt(bound):
            report(bound)
            if bound > -1e19:  # the solver has begun its tree
                deadline.interrupted.set()

        answers.append(plain_run(self, model, cutoff, deadline, interrupt, found))
        return answers[-1]

    monkeypatch.setattr(Adapter, "run", interrupted_run)
    shown, problem = [], hard_problem()
    incumbents, outcome = run(
        problem,
        Goal((12,)),
        Deadline(report=shown.append),
        solver=solver,
        formulation=DENSE[solver],
    )
    best, bound = incumbents.by_size[12].top()[0], outcome.by_size[12]
    assert answers[-1].end == "stopped"
    assert bound.stop == Stop.INTERRUPTED
    assert problem.evaluate(tuple(range(45))).objective * 0.999 < bound.value < best.value
    assert all(point.size == 12 and point.bound <= best.value for point in shown)
    assert len(shown) > 1


def test_without_time_there_is_a_model_and_a_valid_bound():
    problem = random_problem(1, "correlated", terms=9)
    incumbents, outcome = run(problem, Goal((3, 4)), Deadline(time.monotonic()))
    for size in (3, 4):
        assert incumbents.by_size[size].top()
        assert outcome.by_size[size].stop == Stop.TIME_LIMIT
        assert 0 < outcome.by_size[size].value <= brute_force(problem, size)[0]


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["correlated", "blocks", "collinear", "wide", "near_copies"])
def test_the_bound_holds_wherever_the_work_is_interrupted(kind):
    class Countdown(threading.Event):
        def is_set(self):
            self.left -= 1
            return self.left < 0

    problem, stops = random_problem(7, kind, terms=9), set()
    values = true_values(problem, 4)
    for polls in range(0, 60, 4):
        countdown = Countdown()
        countdown.left = polls
        incumbents, outcome = run(
            problem, Goal((4,)), Deadline(interrupted=countdown), warm_start=False
        )
        kept = [entry.support for entry in incumbents.by_size[4].top()]
        others = min(value for support, value in values.items() if support not in kept)
        assert outcome.by_size[4].value <= others * (1 + 1e-9)
        stops.add(outcome.by_size[4].stop)
    assert Stop.INTERRUPTED in stops


def test_a_gap_stops_early_with_a_bound_that_close():
    problem = hard_problem()
    incumbents, outcome = run(problem, Goal((20,)), gap=0.95)
    assert outcome.by_size[20].stop == Stop.FINISHED
    assert outcome.by_size[20].value >= 0.05 * incumbents.by_size[20].cutoff


@pytest.mark.slow
def test_a_limit_among_the_solver_options_is_not_taken_for_a_proof(monkeypatch):
    monkeypatch.setattr(Cuts, "separate_cuts", lambda *_: False)
    incumbents, outcome = run(
        hard_problem(),
        Goal((12,)),
        formulation="normal_equations",
        solver_options={"mip_max_nodes": "1"},
    )
    assert outcome.by_size[12].stop == Stop.NOT_TRIED
    assert outcome.by_size[12].value < 0.99 * incumbents.by_size[12].cutoff


def test_a_guessed_box_gives_no_bound(monkeypatch):
    """Two near-copies fit best, with coefficients far outside the guess."""
    rng = np.random.default_rng(2)
    x = rng.normal(size=(9, 16))
    x[:, 1] = x[:, 0] + 1e-3 * rng.normal(size=9)
    problem = make_problem(x, 1e3 * (x[:, 0] - x[:, 1]) + x[:, 2] + 1e-3 * rng.normal(size=9))
    truth = brute_force(problem, 3)[0]
    incumbents, outcome = run(problem, Goal((3,)), warm_start=False)
    assert outcome.by_size[3].stop == Stop.FINISHED
    assert incumbents.by_size[3].cutoff == pytest.approx(truth, rel=1e-6)

    # As on a problem too large for cuts.
    solve = Prover._solve

    def no_cuts(self, cuts, box, deadline):
        helpless = box is None and cuts.cutoff() < math.inf
        return Verdict("stopped") if helpless else solve(self, cuts, box, deadline)

    monkeypatch.setattr(Cuts, "separate_cuts", lambda *_: True)
    monkeypatch.setattr(Prover, "_solve", no_cuts)
    monkeypatch.setattr(Cuts, "cut_known", lambda *_: None)
    incumbents, outcome = run(problem, Goal((3,)), warm_start=False, formulation="normal_equations")
    assert outcome.by_size[3].within_box
    assert outcome.by_size[3].value <= truth * (1 + 1e-9)
    assert outcome.by_size[3].value < 0.5 * incumbents.by_size[3].cutoff


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["too low", "too high", "failed"])
def test_an_answer_that_the_refit_contradicts_proves_nothing(fault, monkeypatch):
    optimize, lies = Highs.optimize, []

    def faulty(self, model, cutoff, deadline):
        answer = optimize(self, model, cutoff, deadline)
        if not hasattr(model, "beta") or not answer.solutions:
            return answer
        lies.append(answer)
        if fault == "failed":
            return Answer("failed")
        bound = -1.0 if fault == "too low" else math.inf
        return answer._replace(bound=bound, solutions=answer.solutions[-1:])

    monkeypatch.setattr(Highs, "optimize", faulty)
    check_sizes(
        random_problem(3, "correlated", terms=12),
        (5,),
        nbest=2,
        warm_start=False,
        formulation="normal_equations",
    )
    assert lies


def test_a_solver_that_always_fails_is_reported(monkeypatch):
    monkeypatch.setattr(Highs, "optimize", lambda *_: Answer("failed"))
    with pytest.raises(SolverError, match="highs gave no usable answer"):
        run(random_problem(3, "correlated", terms=12), Goal((5,), nbest=9), formulation="covers")


def test_solvers_in_several_threads_with_different_thread_counts():
    def check(job):
        problem = random_problem(job, "correlated", terms=8)
        solver = ("highs", "highs", "scip", "gurobi", "glpk")[job % 5]
        check_sizes(problem, (4,), solver=solver, threads=1 + job % 2, warm_start=False)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(check, range(10)))


@pytest.mark.slow
def test_first_use_in_threads_and_in_joblib_workers_loads_no_tree():
    script = """
import sys
import joblib, numpy as np, bestsubset as bs

how = {"solver": "highs", "warm_start": False, "notify": lambda message: None}

def terms(_):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(30, 14)) + 2 * rng.normal(size=(30, 1))
    result = bs.select(x, x.sum(axis=1) + 4 * rng.normal(size=30), size=6, **how)
    assert result.status == "optimal" and result.formulation
    assert "bestsubset.solvers.bnb" not in sys.modules
    return tuple(result.best.terms)

found = set()
for backend in ("threading", "loky"):
    found.update(joblib.Parallel(2, backend)(joblib.delayed(terms)(job) for job in range(2)))
print(len(found))
"""
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, timeout=120
    )
    assert (done.stdout, done.stderr) == ("1\n", "")


def test_outgrowing_a_licence_keeps_the_model_and_its_bound(monkeypatch):
    def too_large(self, callback):
        raise gurobipy.GurobiError(gurobipy.GRB.Error.SIZE_LIMIT_EXCEEDED, "Model too large")

    gurobipy = pytest.importorskip("gurobipy")
    monkeypatch.setattr(
        gurobipy, "Model", type("Model", (gurobipy.Model,), {"optimize": too_large})
    )
    monkeypatch.setattr(Cuts, "separate_cuts", lambda *_: True)
    data = hard_problem().data
    result, proved = (bs.select(data.x, data.y, size=5, solver=s) for s in ("gurobi", "bnb"))
    assert result.status == "heuristic" and "licence" in result.advice
    assert 0 < result.best.bound < proved.best.rss <= result.best.rss * (1 + 1e-9)


def test_a_full_disk_under_a_separate_solver_keeps_the_model(monkeypatch):
    def full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    need("cbc")
    monkeypatch.setattr("pyomo.core.base.block.BlockData.write", full)
    monkeypatch.setattr(Cuts, "separate_cuts", lambda *_: True)
    data = hard_problem().data
    result = bs.select(data.x, data.y, size=5, solver="cbc")
    assert (result.status, result.best.size) == ("heuristic", 5)
    assert "No space left" in result.advice
