import signal
import sys

import pytest

import bestsubset as bs
from bestsubset.validation import workers
from tests.support.tables_for_studies import mixed_table


def test_processes_give_the_same_results():
    table = mixed_table(0)
    assert (
        bs.stability(table, "y", resamples=6, method="both", jobs=2).terms
        == bs.stability(table, "y", resamples=6, method="both").terms
    )
    validation = bs.select(table, "y", cv=3, jobs=2).details["validation"]
    assert validation == bs.select(table, "y", cv=3).details["validation"]


def test_a_missing_extra_names_its_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(bs.InputError, match=r'pip install "\.\[dask\]"'):
        bs.stability(mixed_table(0), "y", scheduler="never used")


def test_ctrl_c_does_not_wait_for_the_workers_folds(monkeypatch):
    waited = []

    def run(self, task, count):
        signal.raise_signal(signal.SIGINT)
        waited.append(count)
        yield 0, task(0)

    monkeypatch.setattr(workers.Workers, "run", run)
    result = bs.select(mixed_table(0), "y", cv=3, jobs=2)
    assert result.interrupted
    assert not waited
    assert result.details["validation"]["folds"] == 1
