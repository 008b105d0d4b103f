"""The database and the file store: their schema, backups, orphans, and staying paired."""

import errno
import random
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from fitd.errors import ConflictError, FitdError, InvalidInputError
from service.background.cleanup import remove_orphans
from service.context import Service
from service.datasets.profile import ReadOptions
from service.datasets.records import StoredUpload
from service.db import tables
from service.operations.backup import backup, restore
from service.settings import Settings
from tests.support.fake_worker import HANDED_BACK, FakeWorker, epoch
from tests.support.samples import refusal, upload_arrays, upload_weights

LOCAL = {"database_url": None, "storage_url": None}


def test_the_migrations_build_the_schema_that_the_code_expects(api):
    with api.service.db.reading() as tx:
        assert compare_metadata(MigrationContext.configure(tx.connection), tables.schema) == []


def test_sqlite_is_durable_and_checks_foreign_keys(serve):
    with serve(**LOCAL).service.db.reading() as tx:
        pragmas = ("journal_mode", "synchronous", "foreign_keys")
        assert [tx.scalar(sa.text(f"PRAGMA {name}")) for name in pragmas] == ["wal", 2, 1]


def test_a_database_from_a_newer_fitd_is_refused_by_name(serve, api):
    with api.service.db.writing() as tx:
        tx.run(sa.text("UPDATE alembic_version SET version_num = '0999'"))
    api.stop()
    with pytest.raises(ConflictError, match=r"'0999'.*newer fitd"):
        serve()


def test_any_text_and_the_order_of_keys_come_back_as_they_were(api, spec, worker):
    wide = "".join(map(chr, random.Random(0).sample(range(0x20000, 0x2A000), 1000)))
    metadata = {"zz": "\x01", "a": "\x010", wide: wide}
    job = api.submit({**spec, "name": wide, "metadata": metadata})
    worker.claim()
    metrics, text = {"zz": 1.0, "loss": 1e-300, "a\x00": None}, "a\x00b\x010\x011\\u0000"
    worker.report({**epoch(1), "metrics": metrics}, {"kind": "log", "text": text})

    assert api.get(f"/v1/jobs/{job}/logs").text == text
    assert list(api.epochs(job)[0]["metrics"].items()) == list(metrics.items())
    assert list(api.job(job)["metadata"].items()) == list(metadata.items())
    for query, count in [
        ({"name": wide}, 1),
        ({"metadata.a": "\x010"}, 1),
        ({"metadata.a": "\x00"}, 0),
    ]:
        assert len(api.json("GET", "/v1/jobs", params=query)["data"]) == count
    assert refusal(api.get("/v1/jobs/a%00"), 404)


def test_a_backup_taken_while_checkpoints_are_replaced_can_be_restored(
    serve, api, spec, worker, tmp_path
):
    finished = api.submit(spec)
    worker.claim()
    worker.succeed(b"weights")
    running = api.submit(spec)
    worker.claim()
    worker.checkpoint(b"state 0")
    uploaded = f"weights/{upload_weights(api)}/tensors.npz"
    with ThreadPoolExecutor() as pool:
        copying = pool.submit(backup, api.service.settings, tmp_path / "backup")
        for number in range(1, 20):
            worker.checkpoint(b"state %d" % number)
        copying.result()

    restore(tmp_path / "backup", tmp_path / "restored")
    worker.api = restored = serve(data_dir=tmp_path / "restored", **LOCAL)
    assert restored.artifact(finished, "model.weights.h5") == b"weights"
    assert restored.service.files.read(uploaded).startswith(b"PK")
    worker.reports = 1000
    worker.report(HANDED_BACK)
    claim = worker.claim()
    for file, start in [(claim["checkpoint"], b"state "), (claim["data"]["split"], b"PK")]:
        assert worker.call("GET", f"/jobs/{running}/files/{file['sha256']}").content.startswith(
            start
        )
    assert restored.submit(spec)


def test_a_damaged_backup_is_refused_and_nothing_is_overwritten(api, spec, tmp_path):
    backup(api.service.settings, tmp_path / "backup")
    with pytest.raises(ConflictError, match="not empty"):
        restore(tmp_path / "backup", api.service.settings.data_dir)
    next((tmp_path / "backup").rglob("train_x.npy")).write_bytes(b"rot")
    with pytest.raises(InvalidInputError, match=r"train_x\.npy is missing or damaged"):
        restore(tmp_path / "backup", tmp_path / "restored")
    assert list((tmp_path / "restored").iterdir()) == []


def test_orphans_are_removed_and_what_is_in_flight_is_spared(api, spec, worker, tmp_path):
    files, other = api.service.files, FakeWorker(api)
    stopped, running = api.submit(spec), api.submit(spec)
    worker.claim()
    kept = worker.checkpoint()["sha256"]
    worker.put(b"never announced")
    api.act(stopped, "cancel")
    other.claim()
    arriving = other.put(b"about to be announced").json()["sha256"]
    (tmp_path / "draft").touch()
    files.put("datasets/ds_orphan/upload/0", tmp_path / "draft")
    (tmp_path / "draft").touch()
    files.put("weights/wts_orphan/tensors.npz", tmp_path / "draft")
    uploaded = upload_weights(api)

    remove_orphans(api.service, before=time.time() - 60)
    assert (
        len(files.store.list_names("datasets")),
        len(files.store.list_names(f"jobs/{stopped}")),
    ) == (2, 2)
    remove_orphans(api.service, before=time.time() + 60)
    assert files.store.list_names("datasets") == [spec["data"]["dataset"]]
    assert files.store.list_names("weights") == [uploaded]
    assert (
        files.store.list_names(f"jobs/{stopped}"),
        files.store.list_names(f"jobs/{running}"),
    ) == ([kept], [arriving])


def test_an_upload_that_was_accepted_and_not_yet_read_is_read_after_a_restart(
    serve, urls, tmp_path
):
    with closing(Service(Settings(tmp_path, **urls))) as crashed:
        (tmp_path / "draft").write_text("a,b\n1,2\n3,4\n")
        file = crashed.files.put("datasets/ds_1/upload/0", tmp_path / "draft")
        upload = StoredUpload(names=["a.csv"], files=[file], options=ReadOptions()).model_dump()
        with crashed.db.writing() as tx:
            row = {"id": "ds_1", "status": "processing", "upload": upload, "created_at": 0}
            tx.run(tables.datasets.insert(), row)
    assert serve(data_dir=tmp_path).json("GET", "/v1/datasets/ds_1?wait=60")["rows"] == 2


def test_a_folder_is_never_served_with_another_database(api, spec, serve, tmp_path):
    with pytest.raises(ConflictError, match="belong to another database"):
        serve(database_url=f"sqlite:///{tmp_path}/mistyped.db")
    assert api.submit(spec)


def test_a_database_is_never_served_with_another_store(api, serve, tmp_path):
    api.stop()
    with pytest.raises(ConflictError, match="the same --storage-url"):
        serve(storage_url=(tmp_path / "unmounted").as_uri())


def test_a_store_that_holds_other_files_is_left_alone(serve, tmp_path):
    (foreign := tmp_path / "disk/datasets/theirs").mkdir(parents=True)
    with pytest.raises(ConflictError, match="not fitd's"):
        serve(storage_url=(tmp_path / "disk").as_uri())
    assert foreign.exists()


def test_a_store_may_be_on_another_disk(serve, tmp_path, monkeypatch):
    def within_one_disk(source, target, replace=Path.replace):
        if ("other disk" in source.parts) != ("other disk" in target.parts):
            raise OSError(errno.EXDEV, "Invalid cross-device link")
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", within_one_disk)
    api = serve(storage_url=(tmp_path / "other disk").as_uri())
    job, worker = api.submit({"data": {"dataset": upload_arrays(api)}}), FakeWorker(api)
    worker.claim()
    worker.succeed(b"weights")
    assert [path.read_bytes() for path in tmp_path.glob("other disk/jobs/*/*")] == [b"weights"]
    assert api.artifact(job, "model.weights.h5") == b"weights"


@pytest.mark.parametrize(
    ("setting", "url", "words"),
    [
        ("database_url", "mysql://127.0.0.1/fitd", "must be sqlite"),
        ("database_url", "postgresql://127.0.0.1:port/fitd", "must be sqlite"),
        ("database_url", "postgresql://127.0.0.1/fitd", r"\.\[postgres]"),
        ("storage_url", "/a/path", "must be s3"),
        ("storage_url", "file://relative/path", "must be s3"),
        ("storage_url", "s3://key:secret@bucket", "in the environment"),
        ("storage_url", "s3://bucket", r"\.\[s3]"),
        ("storage_url", "gs://bucket", r"\.\[gcs]"),
    ],
)
def test_a_wrong_url_or_a_missing_extra_says_what_to_do(tmp_path, monkeypatch, setting, url, words):
    for driver, module in {"psycopg": "db.postgres", "obstore": "files.bucket"}.items():
        monkeypatch.setitem(sys.modules, driver, None)
        monkeypatch.delitem(sys.modules, f"service.{module}", raising=False)
    with pytest.raises(FitdError, match=words):
        Service(Settings(tmp_path, **{setting: url}))
