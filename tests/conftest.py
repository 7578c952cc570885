import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def data_folder():
    """The reference data, which is other people's and is not kept in this project."""
    folder = os.environ.get("BESTSUBSET_DATA")
    if not folder:
        pytest.skip("set BESTSUBSET_DATA to the folder of reference data")
    return Path(folder)


@pytest.fixture(scope="module")
def dask_client():
    """Of two worker processes, which are started again if they are killed."""
    import distributed

    from tests.campaign.long_runs import local_cluster

    with (
        local_cluster(2) as cluster,
        distributed.Client(cluster.scheduler_address, set_as_default=False) as client,
    ):
        yield client
