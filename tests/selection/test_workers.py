import signal
import sys
from contextlib import nullcontext

import pytest
from joblib.externals.loky import get_reusable_executor

import bestsubset as bs
from bestsubset.validation import workers
from tests.support.tables_for_studies import mixed_table


@pytest.mark.slow
def test_processes_give_the_same_results():
    table = mixed_table(0)
    assert (
        bs.stability(table, "y", resamples=6, method="both", jobs=2).terms
        == bs.stability(table, "y", resamples=6, method="both").terms
    )
    validation = bs.select(table, "y", cv=3, jobs=2).details["validation"]
    assert validation == bs.select(table, "y", cv=3).details["validation"]


@pytest.mark.slow
def test_processes_ignore_ctrl_c_though_they_inherit_no_handler(monkeypatch):
    get_reusable_executor().shutdown()
    monkeypatch.setattr(workers, "_ignoring_interrupts", nullcontext)  # as on Windows
    handlers = workers.Workers(jobs=2).run(lambda _: signal.getsignal(signal.SIGINT), 2)
    assert dict(handlers) == {0: signal.SIG_IGN, 1: signal.SIG_IGN}


def test_a_missing_extra_names_its_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(bs.InputError, match=r'pip install "\.\[dask\]"'):
        bs.stability(mixed_table(0), "y", scheduler="never used")


def test_ctrl_c_does_not_wait_for_the_workers_folds(monkeypatch):
    waited = []

    def run(self, task, count, deadline):
        signal.raise_signal(signal.SIGINT)
        waited.append(count)
        yield 0, task(0)

    monkeypatch.setattr(workers.Workers, "run", run)
    result = bs.select(mixed_table(0), "y", cv=3, jobs=2)
    assert result.interrupted
    assert not waited
    assert result.details["validation"]["folds"] == 1
