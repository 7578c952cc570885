import os
import zlib
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import pytest


def pytest_addoption(parser):
    parser.addoption("--every-case", action="store_true", help="run the exhaustive cases too")


def pytest_collection_modifyitems(config, items):
    """Leave out the exhaustive cases, and two in three of each sampled test's."""
    if config.getoption("--every-case"):
        return
    seen, kept, left_out = Counter(), [], []
    for item in items:
        name = item.nodeid.partition("[")[0]
        seen[name] += 1
        # Each test starts at another place, so that together they still meet every kind of problem.
        is_passed_over = (seen[name] + zlib.crc32(name.encode())) % 3 != 0
        is_out = item.get_closest_marker("sampled") and is_passed_over
        (left_out if is_out or item.get_closest_marker("exhaustive") else kept).append(item)
    config.hook.pytest_deselected(items=left_out)
    items[:] = kept


@pytest.fixture(scope="session")
def data_folder():
    """The reference data, which is other people's and is not kept in this project."""
    folder = os.environ.get("BESTSUBSET_DATA")
    if not folder:
        pytest.skip("set BESTSUBSET_DATA to the folder of reference data")
    return Path(folder)


@pytest.fixture(scope="module")
def dask_clients():
    """A list, whose last client the module's tests share, and a function that makes another."""
    import distributed

    from tests.campaign.long_runs import local_cluster

    with ExitStack() as opened:

        def new_client():
            address = opened.enter_context(local_cluster(2)).scheduler_address
            return opened.enter_context(distributed.Client(address, set_as_default=False))

        yield [new_client()], new_client


@pytest.fixture
def dask_client(dask_clients):
    """Of two worker processes. Dask restarts those that a test kills, but not every time."""
    clients, new_client = dask_clients
    try:
        clients[-1].wait_for_workers(2, timeout=15)
    except TimeoutError:
        clients.append(new_client())
    return clients[-1]
