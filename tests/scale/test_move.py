"""`fitd move`, from SQLite and a folder to PostgreSQL and a bucket."""

import re
import subprocess
import sys

import pytest

from fitd.errors import ConflictError
from fitd.hashing import sha256_of
from service import access
from service.db import columns
from service.operations.move import move
from service.settings import Settings
from tests.support.fake_worker import epoch, success
from tests.support.samples import upload_weights


@pytest.fixture
def urls():
    return {}


@pytest.fixture
def new_urls(postgres, bucket):
    return {"database_url": postgres, "storage_url": bucket.url}


def test_a_move_keeps_everything_and_a_running_job_continues(
    api, spec, worker, serve, new_urls, tmp_path
):
    finished = api.submit({**spec, "metadata": {"b": "\x01", "a": "é"}})
    worker.claim()
    worker.report(epoch(1), {"kind": "log", "text": "a\x00b\n"})
    worker.succeed(b"weights")
    api.json("POST", "/v1/models/named/versions", json={"job": finished})
    api.json("PUT", "/v1/models/named/aliases/production", json={"version": 1})
    running = api.submit(spec)
    worker.claim()
    saved = worker.checkpoint(b"state")
    upload_weights(api)
    sweep = {"job": spec, "parameters": {"epochs": {"values": [1]}}, "method": "grid"}
    api.post(f"/v1/sweeps/{api.json('POST', '/v1/sweeps', json=sweep)['id']}/cancel")
    with api.service.db.writing() as tx:
        api.headers["Authorization"] = f"Bearer {access.create_token(tx, 'ann', 'admin')}"

    def responses(api):
        parts = (f"jobs/{finished}/{part}" for part in ("logs", "events", "metrics", "weights"))
        paths = ["jobs", "datasets", "weights", "sweeps", "models", *parts]
        paths.append("models/named/versions/1/bundle")
        return [api.get(f"/v1/{path}").raise_for_status().content for path in paths]

    def hash_old_folder():
        return {path: sha256_of(path) for path in data_dir.rglob("*") if path.is_file()}

    before, data_dir = responses(api), api.service.settings.data_dir
    api.stop()
    untouched = hash_old_folder()
    flags = [f"--{name.replace('_', '-')}={url}" for name, url in new_urls.items()]
    command = [sys.executable, "-m", "service", "move", f"--data-dir={data_dir}", *flags]
    assert "rows and 7 files" in subprocess.check_output(command, text=True)
    assert hash_old_folder() == untouched

    worker.api = moved = serve(data_dir=tmp_path / "elsewhere", **new_urls)
    assert moved.get("/v1/jobs").status_code == 401
    moved.headers = api.headers
    assert responses(moved) == before
    assert worker.call("GET", f"/jobs/{running}/files/{saved['sha256']}").content == b"state"
    worker.report(epoch(1), {"kind": "log", "text": "more\n"}, success()).raise_for_status()
    assert moved.submit(spec) == moved.json("GET", "/v1/jobs")["data"][0]["id"]
    with pytest.raises(ConflictError, match="another database"):
        serve(storage_url=new_urls["storage_url"])


def test_a_move_that_is_refused_harms_nothing_and_can_be_run_again(
    api, spec, serve, new_urls, tmp_path, monkeypatch
):
    old, job = api.service.settings, api.submit({**spec, "name": "\x01"})

    def assert_refused(words):
        with pytest.raises(ConflictError, match=words):
            move(old, Settings(tmp_path, **new_urls))

    assert_refused("Stop it first")
    api.stop()
    early = serve(data_dir=tmp_path / "elsewhere", **new_urls)
    assert_refused("A service is running")
    early.stop()

    original = (file := next(old.data_dir.rglob("train_x.npy"))).read_bytes()
    file.write_bytes(b"rot")
    assert_refused(f"train_x.npy in {old.data_dir}.* does not match")
    file.write_bytes(original)
    with monkeypatch.context() as patch:
        patch.setattr(columns, "_ESCAPED", re.compile("a pattern that unescapes nothing"))
        assert_refused("table jobs differs")

    move(old, Settings(tmp_path, **new_urls))
    assert_refused("already holds jobs")
    assert serve(data_dir=tmp_path / "elsewhere", **new_urls).job(job)["status"] == "queued"
