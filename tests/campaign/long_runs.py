"""The campaign's problems once more: stopped and resumed many times, or spread over a cluster."""

import itertools
import logging
import tempfile
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np

import bestsubset as bs
from bestsubset.search import cluster
from bestsubset.solvers.bnb import spreading
from bestsubset.solvers.bnb.core import stack
from bestsubset.solvers.bnb.splitting import BranchingEngine
from bestsubset.solvers.bnb.tuning import TUNING
from tests.campaign import families, likelihoods, near_best
from tests.support import code_paths

SOURCES = (
    families.threads,
    families.as_if_large,
    families.boxes,
    families.dependences,
    partial(likelihoods.problem, "binomial", solver="bnb"),
    partial(likelihoods.problem, "poisson", solver="bnb"),
    near_best.problem,
)
# Every subtree goes to a worker, which hands most of it back.
ALL_ON_WORKERS = (
    (TUNING, "local_seconds", 0.0),
    (spreading.Spread, "_search_here", lambda *_: time.sleep(0.002)),
    (TUNING, "worker_poll_seconds", 0.0),
    (TUNING, "splitting_task_seconds", 0.0),
    (TUNING, "shortest_task_seconds", 0.0),
    (TUNING, "task_share_of_age", 0.0),
    (TUNING, "work_per_start", 0),
)


def local_cluster(workers, **keywords):
    import distributed

    return distributed.LocalCluster(
        **{"n_workers": workers, "threads_per_worker": 1, **keywords},
        host="127.0.0.1",
        protocol="tcp",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        worker_dashboard_address="127.0.0.1:0",
        silence_logs=logging.CRITICAL,
    )


@contextmanager
def interrupting_after(steps):
    """As if Ctrl-C came after so many steps of the engines."""
    taken = itertools.count(1)

    def counting(engine):
        def counted(self, advance=engine.advance):
            if next(taken) >= steps:
                self._cutoffs._search.deadline.interrupted.set()
            return advance(self)

        return mock.patch.object(engine, "advance", counted)

    with counting(stack.Stack), counting(BranchingEngine):
        yield taken


def in_parts(path, steps, *arguments, **keywords):
    """Yields each call's result. `steps` says how far each call gets."""
    for count in steps:
        try:
            with interrupting_after(count):
                result = bs.select(*arguments, **keywords, checkpoint=path)
        except KeyboardInterrupt:  # it had no model yet
            continue
        yield result
        if not result.interrupted:
            return


def _case(seed, calls, settings=()):
    case = SOURCES[seed % len(SOURCES)](seed // len(SOURCES))
    settings = (*case.settings, *code_paths.SHORT_SLICES, *settings)
    keywords = case.keywords | {"solver": "bnb"}
    return case._replace(keywords=keywords, settings=settings, calls=calls)


def stopped_and_resumed(seed, candidates, keywords):
    rng = np.random.default_rng([seed, 16])
    steps = (int(rng.integers(2, 12) * 1.6**call) for call in itertools.count())
    with tempfile.TemporaryDirectory() as folder:
        yield from in_parts(Path(folder, "search"), steps, candidates, **keywords)
        yield bs.select(candidates, **keywords, checkpoint=Path(folder, "search"))


def resumed(seed):
    return _case(seed, partial(stopped_and_resumed, seed))


@contextmanager
def client_in_this_process():
    """Its workers are threads, so they run with the same patched constants."""
    import distributed

    with (
        local_cluster(2, threads_per_worker=2, processes=False) as workers,
        distributed.Client(workers, set_as_default=False) as client,
    ):
        yield client


def spread(seed):
    """One reply in five is lost, after its worker has done the work."""
    rng, take_in = np.random.default_rng([seed, 17]), spreading.Spread._take_in

    def lossy(self, future):
        with mock.patch.object(future, "cancelled", return_value=rng.random() < 0.2):
            take_in(self, future)

    def calls(candidates, keywords):
        with client_in_this_process() as client:
            return [bs.select(candidates, **keywords, scheduler=client)]

    losses = (spreading.Spread, "_take_in", lossy), (cluster.Cluster, "dismiss", lambda *_: None)
    return _case(seed, calls, (*ALL_ON_WORKERS, *losses))
