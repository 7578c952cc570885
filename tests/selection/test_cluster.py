"""One search, or many folds, on real Dask clusters."""

import os
import signal
import socket
import time
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from distributed import Status

import bestsubset as bs
from bestsubset.cli import commands
from bestsubset.design.coding import model_matrix
from bestsubset.search import cluster
from bestsubset.solvers.bnb import spreading, task
from bestsubset.solvers.bnb.tuning import TUNING
from bestsubset.validation.workers import Workers
from tests.campaign import attempts as campaign
from tests.campaign import long_runs
from tests.design.test_absorption import panel
from tests.selection.samples import every_model, ranked_values
from tests.support import code_paths
from tests.support.tables_for_studies import mixed_table

NOISE = np.random.default_rng(0).normal(size=(30, 11))
CANDIDATES = bs.CandidateSet(NOISE[:, 1:] + NOISE[:, 1:2], NOISE[:, 0])
KEYWORDS = {"max_size": 10, "criterion": "aic", "nbest": 2, "warm_start": False}


@pytest.fixture(scope="module")
def faults():
    models = every_model(CANDIDATES)
    ranked = ranked_values(CANDIDATES, models, "aic", 1.0)
    return lambda result: list(campaign.faults(CANDIDATES, KEYWORDS, result, models, ranked))


@contextmanager
def on_workers_only(before=lambda count, worker: None, after=lambda count, worker: None):
    """Yields the workers of the tasks so far. The two functions are told of each."""
    submit, workers = cluster.Cluster.submit, []

    def watched(self, worker, *arguments):
        workers.append(worker)
        before(len(workers), worker)
        future = submit(self, worker, *arguments)
        after(len(workers), worker)
        return future

    with ExitStack() as patches:
        for patch in (*long_runs.ALL_ON_WORKERS, *code_paths.SHORT_SLICES):
            patches.enter_context(mock.patch.object(*patch))
        patches.enter_context(mock.patch.object(cluster.Cluster, "submit", watched))
        yield workers


def run_on(client, statement, workers=None):
    client.wait_for_workers(2, timeout=30)
    client.run(exec, statement, {}, workers=workers)


def take_short_steps(client):
    run_on(client, "from bestsubset.solvers.bnb.tuning import TUNING; TUNING.slice_work = 1.0")
    run_on(client, "from bestsubset.solvers.bnb.tuning import TUNING; TUNING.work_per_start = 0")


@pytest.mark.slow
def test_a_worker_of_another_version_is_refused_or_if_it_joins_later_left_out(dask_client, faults):
    odd, said = next(iter(dask_client.nthreads())), []
    change = "from bestsubset.search import cluster; cluster.EDITION = cluster.EDITION[::-1]"
    take_short_steps(dask_client)
    run_on(dask_client, change, [odd])
    try:
        with pytest.raises(bs.InputError, match=f"another version of bestsubset.* at '{odd}'\\."):
            bs.select(CANDIDATES, scheduler=dask_client)
        with mock.patch.object(cluster, "_check_workers"), on_workers_only() as workers:
            result = bs.select(CANDIDATES, **KEYWORDS, scheduler=dask_client, notify=said.append)
    finally:
        run_on(dask_client, change, [odd])
    assert (result.status, faults(result)) == ("optimal", [])
    assert workers and odd not in workers
    assert said == result.notes[-1:] and odd in said[0] and "another version" in said[0]


@pytest.mark.slow
def test_ctrl_c_does_not_wait_for_workers_and_their_subtrees_are_saved(
    dask_client, faults, tmp_path
):
    pids, path = dask_client.run(os.getpid), tmp_path / "search"
    take_short_steps(dask_client)

    def freeze(count, worker):
        if count == 12:
            os.kill(pids[worker], signal.SIGSTOP)
            signal.raise_signal(signal.SIGINT)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with on_workers_only(before=freeze):
            part = bs.select(CANDIDATES, **KEYWORDS, scheduler=dask_client, checkpoint=path)
    finally:
        signal.signal(signal.SIGINT, previous)
        for pid in pids.values():
            os.kill(pid, signal.SIGCONT)
    assert part.interrupted and [f for f in faults(part) if "missing" not in f] == []
    whole = bs.select(CANDIDATES, **KEYWORDS, checkpoint=path)
    assert (whole.status, faults(whole)) == ("optimal", [])


@pytest.mark.slow
def test_the_newer_models_are_repeated_on_workers_as_they_are_here(dask_client):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(60, 2)), columns=["a", "b"])
    table["y"] = rng.poisson(np.exp(1 + table.a) * rng.gamma(2, 0.5, 60)) + 1
    table.loc[::5, "b"] = np.nan
    groups = np.arange(60) // 3
    for keywords in ({"family": "negbin"}, {"event": groups % 4 > 0}, {"random": groups}):
        result = bs.select(table, "y", **keywords)
        spread = result.bootstrap(2, scheduler=dask_client)
        pd.testing.assert_frame_equal(spread.performance, result.bootstrap(2).performance)


@pytest.mark.slow
def test_folds_and_the_command_use_the_same_cluster(dask_client, tmp_path, capsys):
    table, address = mixed_table(1), dask_client.scheduler.address
    folds = {"formula": "y ~ . + a:group + poly(b, 2) - b", "cv": 3}
    expected = bs.select(table, **folds).details
    assert bs.select(table, scheduler=address, **folds).details == expected
    table.to_csv(file := tmp_path / "table.csv", index=False)
    with on_workers_only() as workers:
        assert commands.run(["select", str(file), "-y", "y", "--scheduler", address]) == 0
        assert workers and "Proved optimal" in capsys.readouterr().out
    with on_workers_only() as workers:
        kept = bs.select(table, scheduler=dask_client, checkpoint=tmp_path / "folds", **folds)
        assert workers and kept.details == expected


@pytest.mark.slow
def test_workers_that_are_killed_lose_nothing_and_those_that_join_finish(dask_client, faults):
    pids = dask_client.run(os.getpid)
    take_short_steps(dask_client)

    def at_the_tenth(number):
        def send(count, worker):
            for pid in pids.values() if count == 10 else ():
                os.kill(pid, number)

        return send

    # They are frozen first, so that a task is certainly under way when they die.
    with on_workers_only(at_the_tenth(signal.SIGSTOP), at_the_tenth(signal.SIGKILL)) as workers:
        result = bs.select(CANDIDATES, **KEYWORDS, scheduler=dask_client)
    assert ([fit.status for fit in result.path], faults(result)) == (["optimal"] * 11, [])
    assert workers[9] in pids and workers[-1] not in pids
    assert result.notes == bs.select(CANDIDATES, **KEYWORDS).notes


@pytest.mark.slow
def test_resamples_are_the_same_though_a_worker_is_killed(dask_client):
    table, killed = mixed_table(1), []
    expected = bs.stability(table, "y", resamples=40)

    def kill_the_busiest(done, total):
        if done == 2:
            held = dask_client.has_what()
            busiest = max(held, key=lambda address: len(held[address]))
            killed.append(dask_client.run(os.getpid, workers=[busiest])[busiest])
            os.kill(killed[0], signal.SIGKILL)

    found = bs.stability(table, "y", resamples=40, scheduler=dask_client, progress=kill_the_busiest)
    assert killed[0] not in dask_client.run(os.getpid).values()
    assert (found.terms, found.models) == (expected.terms, expected.models)


@pytest.mark.slow
def test_a_paused_workers_subtrees_are_taken_back(faults):
    with long_runs.local_cluster(1, processes=False, memory_limit=None) as workers:
        (worker,) = workers.workers.values()

        def pause(count, _):
            if count == 12:
                workers.sync(set_status, worker, Status.paused)

        def resume(*_):  # only once no subtree is lent to it
            workers.sync(set_status, worker, Status.running)

        with (
            on_workers_only(before=pause) as used,
            mock.patch.object(spreading.Spread, "_search_here", resume),
        ):
            result = bs.select(CANDIDATES, **KEYWORDS, scheduler=workers.scheduler_address)
    assert len(used) > 12
    assert (result.status, faults(result)) == ("optimal", [])


async def set_status(worker, status):
    worker.status = status


@pytest.mark.slow
@pytest.mark.parametrize("status", [Status.paused, Status.closed])
def test_tasks_are_run_here_when_no_worker_is_left(status):
    with long_runs.local_cluster(1, processes=False, memory_limit=None) as workers:
        (worker,) = workers.workers.values()

        def stop(done, total):
            if done == 2 and status == Status.paused:
                workers.sync(set_status, worker, status)
            elif done == 2:
                workers.sync(worker.close)

        pool = Workers(scheduler=workers.scheduler_address, progress=stop)
        outcomes = sorted(pool.run(lambda number: -number, 20))
    assert outcomes == [(number, -number) for number in range(20)]


@contextmanager
def frozen_by_their_first_task(client, count):
    pids = list(client.run(os.getpid).values())[:count]

    def task(number):
        if os.getpid() in pids:
            os.kill(os.getpid(), signal.SIGSTOP)
        return -number

    try:
        yield task
    finally:
        for pid in pids:  # their nannies start others
            os.kill(pid, signal.SIGKILL)
        while set(pids) & set(client.run(os.getpid, on_error="ignore").values()):
            pass


@pytest.mark.slow
def test_a_frozen_workers_tasks_are_run_again(dask_client, monkeypatch):
    monkeypatch.setattr("bestsubset.search.tuning.TUNING.silence_seconds", 3)
    with frozen_by_their_first_task(dask_client, 1) as task:
        outcomes = sorted(Workers(scheduler=dask_client).run(task, 500))
        monkeypatch.setattr("bestsubset.search.tuning.TUNING.connect_seconds", 0.5)
        with cluster.connected(dask_client) as client:
            assert client is dask_client
    assert outcomes == [(number, -number) for number in range(500)]


@pytest.mark.slow
def test_folds_are_not_waited_for_past_the_time_limit(monkeypatch):
    monkeypatch.setattr(cluster.Cluster, "submit", lambda *_: Future())  # that never ends
    monkeypatch.setattr(TUNING, "local_seconds", np.inf)
    with long_runs.local_cluster(1, processes=False) as workers:
        result = bs.select(CANDIDATES, cv=3, time_limit=0.5, scheduler=workers.scheduler_address)
    assert result.details["validation"]["folds"] == 1


@pytest.mark.slow
def test_a_tasks_own_error_reaches_the_caller(dask_client):
    with pytest.raises(ZeroDivisionError):
        list(Workers(scheduler=dask_client).run(lambda number: 1 / number, 3))


@pytest.mark.slow
def test_folds_refuse_another_python_or_if_it_joins_later_leave_it_out(
    dask_client, monkeypatch, capsys
):
    monkeypatch.setattr(cluster, "PYTHON", "3.0")
    with pytest.raises(bs.InputError, match=r"another version of Python.* need Python 3\.0"):
        bs.select(CANDIDATES, cv=3, scheduler=dask_client)
    monkeypatch.setattr(cluster, "_check_python", lambda client: None)
    pids = dict(Workers(scheduler=dask_client).run(lambda _: os.getpid(), 3))
    assert pids == dict.fromkeys(range(3), os.getpid())
    assert "another version of Python" in capsys.readouterr().err


def test_an_encrypted_address_asks_for_certificates():
    with socket.socket() as closed, pytest.raises(bs.InputError, match="needs certificates"):
        closed.bind(("127.0.0.1", 0))
        bs.select(CANDIDATES, scheduler=f"tls://127.0.0.1:{closed.getsockname()[1]}")


@pytest.mark.slow
def test_if_the_scheduler_goes_the_best_so_far_has_a_valid_bound(faults):
    with long_runs.local_cluster(1, processes=False) as workers:

        def close(count, worker):
            if count == 12:
                workers.close()

        with on_workers_only(after=close):
            result = bs.select(CANDIDATES, **KEYWORDS, scheduler=workers.scheduler_address)
    assert result.interrupted and result.status == "interrupted"
    assert [fault for fault in faults(result) if "missing" not in fault] == []
    assert "scheduler" in result.notes[-1] and "is gone" in result.notes[-1]


@pytest.mark.slow
def test_progress_is_reported_while_workers_search(monkeypatch):
    monkeypatch.setattr(TUNING, "report_seconds", 0.0)
    keywords, updates = {"size": 5, "warm_start": False}, []
    with long_runs.local_cluster(1, processes=False) as workers, on_workers_only():
        address = workers.scheduler_address
        result = bs.select(CANDIDATES, **keywords, scheduler=address, progress=updates.append)
    assert len(updates) > 2 and result.trace[0] == updates[0]
    assert all(each.bound <= result.best.objective * (1 + 1e-9) for each in updates)


@pytest.mark.slow
def test_folds_end_with_a_clear_error_if_the_scheduler_goes():
    with (
        long_runs.local_cluster(1, processes=False) as workers,
        pytest.raises(bs.SolverError, match="scheduler is gone"),
    ):
        address = workers.scheduler_address
        pool = Workers(scheduler=address, progress=lambda *_: workers.close())
        list(pool.run(lambda _: time.sleep(0.01), 5000))


def test_while_no_worker_is_ready_this_machine_searches(faults, monkeypatch):
    monkeypatch.setattr("bestsubset.search.tuning.TUNING.first_worker_seconds", 0.2)
    with long_runs.local_cluster(0, processes=False) as empty:
        for method in (bs.select, bs.stability):
            with pytest.raises(bs.InputError, match="no workers"):
                method(CANDIDATES, scheduler=empty.scheduler_address)
        monkeypatch.setattr(cluster, "_check_workers", lambda *_: None)
        monkeypatch.setattr(TUNING, "local_seconds", 1e-4)
        result = bs.select(CANDIDATES, **KEYWORDS, scheduler=empty.scheduler_address)
    assert (result.status, faults(result)) == ("optimal", [])


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["minorant", "refits"])
def test_an_absorbed_factor_in_parts_on_workers(engine, monkeypatch, tmp_path):
    table, path = panel("poisson", rows=1500, columns=6), tmp_path / "search"
    keywords = {"family": "poisson", "include": ["firm"], "size": 5, "dispersion": 1.0}
    dummies, bounded = bs.select(table, "y", **keywords).best, set()
    monkeypatch.setattr(model_matrix, "MOST_DUMMIES", 5)
    monkeypatch.setattr(TUNING, "absorbed_minorant_terms", 0 if engine == "minorant" else 99)
    start = task.starter
    monkeypatch.setattr(
        task, "starter", lambda s, c: bounded.add(bool(s.problem.family)) or start(s, c)
    )
    with mock.patch.object(*code_paths.SHORT_SLICES[0]):
        assert next(long_runs.in_parts(path, [1], table, "y", **keywords)).interrupted
    with long_runs.local_cluster(1, processes=False) as workers, on_workers_only():
        address = workers.scheduler_address
        best = bs.select(table, "y", **keywords, checkpoint=path, scheduler=address).best
    assert bounded == {engine == "refits"}
    assert (best.status, best.terms) == ("optimal", dummies.terms)
    assert best.deviance == pytest.approx(dummies.deviance)
    table.loc[0, "firm"] = table.loc[2, "firm"]
    with pytest.raises(bs.InputError, match="differs in the data"):
        bs.select(table, "y", **keywords, checkpoint=path)


def test_an_unreachable_address_is_named(monkeypatch):
    monkeypatch.setattr("bestsubset.search.tuning.TUNING.connect_seconds", 0.2)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
        for method in (bs.select, bs.stability):
            with pytest.raises(bs.InputError, match=f"Cannot reach a Dask scheduler at {address}"):
                method(CANDIDATES, scheduler=address)


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [
        ({"scheduler": 8786}, "an address or a Dask Client"),
        ({"scheduler": ""}, "an address or a Dask Client"),
        ({"scheduler": "never used", "solver": "highs"}, "only the built-in search.*highs"),
        ({"scheduler": "never used", "loss": "absolute"}, "only the built-in search"),
    ],
)
def test_what_cannot_be_spread_is_refused(keywords, cause):
    with pytest.raises(bs.InputError, match=cause):
        bs.select(CANDIDATES, size=2, **keywords)


@pytest.mark.slow
def test_every_engine_and_question_though_replies_are_lost():
    attempts = [campaign.attempt(seed, "spread") for seed in range(len(long_runs.SOURCES))]
    assert [line for _, _, wrong in attempts for line in wrong] == []
    assert all("ran shared work" in outcomes for _, outcomes, _ in attempts)
