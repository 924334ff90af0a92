import pytest
from distributed import Client, LocalCluster

from phenorisk import Runtime


@pytest.fixture(scope="package")
def cluster():
    """Two worker processes on loopback."""
    options = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with LocalCluster(n_workers=2, threads_per_worker=1, memory_limit=None, **options) as cluster:
        yield cluster


@pytest.fixture
def client(cluster):
    with Client(cluster, set_as_default=False) as client:
        client.wait_for_workers(2, 120)
        yield client


@pytest.fixture
def runtime(client):
    return Runtime(client=client)
