import pytest

from benchmarks.cluster import temporary


@pytest.fixture(scope="session")
def warm():
    """One `fitd up` for every test that leaves it unharmed."""
    with temporary() as cluster:
        cluster.up()
        yield cluster


@pytest.fixture
def api(warm):
    return warm.api


@pytest.fixture
def cluster():
    with temporary() as cluster:
        yield cluster


@pytest.fixture
def download(api, tmp_path):
    def download(job, name):
        (tmp_path / name).write_bytes(api.artifact(job["id"], name))
        return tmp_path / name

    return download
