"""Time limits, Ctrl-C, wrong solvers, threads and processes."""

import math
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import joblib
import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import bestsubset as bs
from bestsubset.search import deadline as interrupts
from bestsubset.search.deadline import Deadline, Progress, Stop
from bestsubset.search.interface import Bound, Outcome, SolverOptions
from bestsubset.search.tuning import TUNING
from bestsubset.selection.trace import Trace
from bestsubset.solvers import dispatch
from bestsubset.solvers.dispatch import COMPILING, load_solver
from bestsubset.verifier import Verifier
from tests.selection.samples import every_model, hard_arrays, mixed_table, random_candidates


@pytest.mark.slow
@pytest.mark.parametrize("solver", ["bnb", "highs"])
@pytest.mark.parametrize("ridge", [0, 0.1])
def test_with_no_time_every_size_has_a_model_and_a_valid_bound(solver, ridge):
    for seed, kind in enumerate(["correlated", "blocks", "collinear"]):
        candidates = random_candidates(seed, kind, extras=seed)
        models = every_model(candidates, ridge)
        keywords = {"max_size": len(candidates.terms), "ridge": ridge, "criterion": "bic"}
        result = bs.select(candidates, solver=solver, time_limit=1e-9, **keywords)
        assert [fit.size for fit in result.path] == list(models)
        for fit in result.path:
            optimum = models[fit.size][0].objective
            assert fit.bound <= optimum * (1 + 1e-9)
            assert fit.gap == pytest.approx(1 - fit.bound / fit.objective)
            assert fit.status == ("optimal" if fit.gap <= 1e-6 else "time_limit")
        assert result.best.bound <= bs.select(candidates, **keywords).best.bic + 1e-9


def test_an_unfinished_search_says_what_would_help():
    result = bs.select(*hard_arrays(), max_size=15, criterion="bic", time_limit=0.5)
    assert (result.status, len(result.path)) == ("time_limit", 16)
    assert result.best.gap == pytest.approx(result.best.bic - result.best.bound)
    assert result.best.gap > 0
    for remedy in ("lower max_size", "ridge", "time_limit"):
        assert remedy in result.advice


def test_a_gap_is_met_and_not_called_optimal():
    best = bs.select(*hard_arrays(500, 60), size=20, gap=0.2).best
    assert best.status == "gap_limit"
    assert 1e-6 < best.gap <= 0.2


@pytest.mark.parametrize("keywords", [{"size": 15}, {"max_size": 15}, {"ridge": 1e-4}])
def test_ctrl_c_during_the_search_keeps_the_best_so_far(keywords):
    updates = []

    def press(update):
        updates.append(update)
        signal.raise_signal(signal.SIGINT)

    criterion = None if "size" in keywords else "aic"
    result = bs.select(*hard_arrays(), criterion=criterion, progress=press, **keywords)
    assert (result.status, result.interrupted) == ("interrupted", True)
    assert len(result.path) >= keywords.get("max_size", 0) + 1
    assert updates[0].bound <= updates[0].incumbent
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_ctrl_c_during_verification_loses_nothing(monkeypatch):
    fits = Verifier.fits

    def pressed(*arguments):
        signal.raise_signal(signal.SIGINT)
        return fits(*arguments)

    monkeypatch.setattr(Verifier, "fits", pressed)
    result = bs.select(mixed_table(), "y")
    assert (result.status, result.interrupted) == ("optimal", True)


def test_ctrl_c_before_the_search_is_raised(monkeypatch):
    monkeypatch.setattr(dispatch, "prepare", lambda *_: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        bs.select(mixed_table(), "y")


def test_a_later_ctrl_c_aborts_a_search_that_does_not_stop(monkeypatch):
    deadline = Deadline()
    with interrupts.catching_interrupts(deadline):
        signal.raise_signal(signal.SIGINT)
        signal.raise_signal(signal.SIGINT)
        assert deadline.stop == Stop.INTERRUPTED
        monkeypatch.setattr(TUNING, "interrupt_seconds", -1.0)
        with pytest.raises(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)


def test_compiling_is_announced_and_costs_none_of_the_time_limit(monkeypatch):
    def compiling(problem, options, notify):
        notify()
        time.sleep(0.05)

    monkeypatch.setattr(dispatch, "prepare", compiling)
    deadline, messages = Deadline(end=100.0), []
    load_solver(None, SolverOptions("bnb"), deadline, messages.append)
    assert deadline.end >= 100.04
    assert messages == [COMPILING]


def test_a_solver_that_calls_an_open_gap_optimal_is_not_believed(monkeypatch):
    def boastful(search):
        search.incumbents.offer([2, 3])
        return Outcome({2: Bound(0.0, Stop.FINISHED)})

    monkeypatch.setattr(dispatch, "solve", boastful)
    assert bs.select(mixed_table(), "y", size=2).status == "heuristic"


def test_a_false_proof_that_a_later_search_exposes_is_an_error(monkeypatch):
    solve = dispatch.solve

    def hasty(search):
        if search.goal.criterion is None:
            return solve(search)
        search.incumbents.offer([0])
        return Outcome(
            dict.fromkeys(
                search.goal.sizes, Bound(search.incumbents.by_criterion.cutoff, Stop.FINISHED)
            )
        )

    monkeypatch.setattr(dispatch, "solve", hasty)
    with pytest.raises(bs.SolverError, match="proved a bound of"):
        bs.select(mixed_table(), "y")


def test_an_objective_that_the_refit_contradicts_is_an_error(monkeypatch):
    def mistaken(search):
        search.incumbents.offer([0, 1])
        ranking = search.incumbents.by_size[2]
        ranking.add(ranking.top()[0]._replace(value=1.0, objective=1.0, support=(2, 3)))
        return Outcome({2: Bound(math.inf, Stop.FINISHED)})

    monkeypatch.setattr(dispatch, "solve", mistaken)
    with pytest.raises(bs.SolverError, match="but the refit gives"):
        bs.select(mixed_table(), "y", size=2)


def test_the_trace_stays_small():
    trace = Trace(0.0, None, None)
    for step in range(5000):
        trace.report(replace(Progress(3, 10.0, 0.0), bound=step / 1000))
    assert 0 < len(trace.points) <= 400


def best_terms(seed):
    return bs.select(mixed_table(seed, rows=30), "y", criterion="aic").best.terms


@pytest.mark.slow
def test_several_threads_get_their_own_answers_and_leave_blas_as_it_was():
    expected = [best_terms(seed) for seed in range(12)]
    with threadpool_limits(2, "blas"):
        before = threadpool_info()
        with ThreadPoolExecutor(4) as pool:
            assert list(pool.map(best_terms, range(12))) == expected
        assert threadpool_info() == before


@pytest.mark.slow
def test_results_come_back_from_joblib_workers():
    table = mixed_table()
    jobs = (joblib.delayed(bs.select)(table, "y", size=size) for size in (2, 3))
    for result in joblib.Parallel(2)(jobs):
        local = bs.select(table, "y", size=result.best.size)
        assert result.predict(table) == pytest.approx(local.predict(table))


@pytest.mark.parametrize("criterion", ["bic", "cv"])
def test_seconds_leave_out_compilation(monkeypatch, criterion):
    clock, skipped = time.monotonic, {}

    def compile_for_an_hour(problem, options, notify):
        if not skipped:
            notify()
            skipped[threading.get_ident()] = 3600

    # Only this thread's clock jumps. Another that set a timer by it would wait for the hour.
    monkeypatch.setattr(time, "monotonic", lambda: clock() + skipped.get(threading.get_ident(), 0))
    monkeypatch.setattr(dispatch, "prepare", compile_for_an_hour)
    result = bs.select(mixed_table(), "y", criterion=criterion)
    assert result.status == "optimal"
    assert 0 < result.trace[-1].seconds <= result.seconds < 3600


def test_a_thread_that_waits_for_compilation_gets_its_time_back(monkeypatch):
    deadline = Deadline(0.0)
    with ThreadPoolExecutor() as pool:

        def compile_while_another_waits(problem, options, notify):
            monkeypatch.setattr(dispatch, "prepare", lambda *_: None)
            pool.submit(load_solver, None, options, deadline, print)
            time.sleep(0.3)

        monkeypatch.setattr(dispatch, "prepare", compile_while_another_waits)
        load_solver(None, SolverOptions("bnb"), Deadline(), print)
    assert deadline.end > 0.01


@pytest.mark.slow
@pytest.mark.parametrize("keywords", [{}, {"max_size": 6}, {"cv": 3}])
def test_once_the_time_is_up_no_model_of_many_factors_is_fitted(keywords):
    rng = np.random.default_rng(0)
    table = {f"f{i}": [f"level{v}" for v in rng.integers(180, size=1500)] for i in range(5)}
    table["x"] = rng.normal(size=1500)
    result = bs.select(table, 3 * table["x"] + rng.normal(size=1500), time_limit=1e-3, **keywords)
    assert result.best.terms == ["x"]
    assert max(len(fit.coefficients) for fit in result.path) < 300
    assert "max_size" not in keywords or any("lacks size 3" in note for note in result.notes)
