"""The worker's cached files: downloads from a real service, and the arrays encoded from them."""

import os
from contextlib import ExitStack
from dataclasses import replace

import numpy as np
import pytest

import fitd
from tests.support.samples import as_csv, customers, upload
from tests.support.training import X, Y
from workers.cached_files import evict, open_cached
from workers.data import array_cache
from workers.data.files import JobFiles
from workers.data.job_data import JobData
from workers.supervisor.api_client import ApiClient, Lease
from workers.supervisor.file_cache import FileCache


def truncate(content):
    return content[: len(content) // 2]


def flip_a_bit(content):
    return content[:-40] + bytes([content[-40] ^ 1]) + content[-39:]


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture
def cache(tmp_path):
    return FileCache(tmp_path / "cache")


@pytest.fixture
def load(api, device, cache):
    """Download and encode a table, as a job does. Pass `in_use` to keep the downloads locked."""
    data = {"dataset": upload(api, as_csv(customers())), "target": "churn"}
    api.submit({"data": data, "model": "mlp"})
    claim, lease = ApiClient(str(api.base_url), None).claim_job(device)

    def load(in_use=None):
        with ExitStack() as until_loaded:
            paths = cache.fetch(lease, claim.data.files(), in_use or until_loaded)
            files = JobFiles(paths, cache.files, None)
            return JobData(claim.data, files, cache.scratch, lambda: None).datasets(0)["train"]

    return load


def test_files_are_kept_until_they_are_damaged_or_of_another_version(load, cache, monkeypatch):
    expected = np.array(load().fields[X].array)
    intact = contents(cache.files.path)
    assert len(intact) == 4  # The table, the split, the inputs and the targets
    with monkeypatch.context() as patch:
        patch.setattr(Lease, "download", lambda *_: pytest.fail("Fetched again."))
        patch.setattr(array_cache, "_write", lambda *_: pytest.fail("Encoded again."))
        load()

    for damage in (truncate, flip_a_bit, lambda _: b""):
        for name, content in intact.items():
            (cache.files.path / name).write_bytes(damage(content))
        assert np.array_equal(load().fields[X].array, expected)
        assert contents(cache.files.path) == intact

    keys = {load().fields[X].key}
    for module, name in (fitd, "__version__"), (array_cache, "_ENCODING_VERSION"):
        monkeypatch.setattr(module, name, "next")
        keys.add(load().fields[X].key)
    assert len(keys) == 3


def test_nothing_in_use_is_evicted(load, cache):
    with ExitStack() as in_use:
        dataset = load(in_use)
        evict(cache.files.path, 0)
        assert len(contents(cache.files.path)) == 4
    evict(cache.files.path, 0)
    assert contents(cache.files.path).keys() == {dataset.fields[name].key for name in (X, Y)}
    del dataset
    evict(cache.files.path, 0)
    assert contents(cache.files.path) == {}


def test_encoding_evicts_old_files(load, cache, monkeypatch):
    old = load().fields[X].key
    cache.files = replace(cache.files, max_bytes=0)
    monkeypatch.setattr(fitd, "__version__", "next")
    assert load().fields[X].key in contents(cache.files.path)
    assert old not in contents(cache.files.path)


def test_a_dead_writers_draft_is_evicted_first_and_then_the_least_recently_used(tmp_path):
    for age, name in enumerate(["killed.draft", "c", "b", "a"]):
        (tmp_path / name).write_bytes(b"12345")
        os.utime(tmp_path / name, (1000 - age, 1000))
    open_cached(tmp_path / "a", lambda _: True, None, 100).close()
    evict(tmp_path, 100)
    assert contents(tmp_path).keys() == {"a", "b", "c"}
    evict(tmp_path, 10)
    assert contents(tmp_path).keys() == {"a", "c"}


def test_two_writers_of_one_file_share_it_and_spare_each_others_drafts(tmp_path):
    path, faster = tmp_path / "file", []

    def write_slowly(draft):
        draft.write_bytes(b"same")
        faster.append(
            open_cached(path, lambda _: True, lambda other: other.write_bytes(b"same"), 100)
        )
        assert draft.exists()

    with open_cached(path, lambda _: True, write_slowly, 100), faster[0]:
        assert contents(tmp_path) == {"file": b"same"}
        assert os.path.samestat(os.fstat(faster[0].fileno()), path.stat())
