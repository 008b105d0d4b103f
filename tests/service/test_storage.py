import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from fitd.errors import ConflictError, InvalidInputError
from service import duties
from service.backup import backup, restore
from service.context import Service
from service.datasets.profile import ReadOptions
from service.datasets.records import Received
from service.settings import Settings
from service.storage import tables
from tests.stand_in import HANDED_BACK, StandIn


def test_the_migrations_build_the_schema_that_the_code_expects(api):
    with api.service.db.reading() as tx:
        assert compare_metadata(MigrationContext.configure(tx.connection), tables.schema) == []
        pragmas = ("journal_mode", "synchronous", "foreign_keys")
        assert [tx.scalar(sa.text(f"PRAGMA {name}")) for name in pragmas] == ["wal", 2, 1]


def test_a_database_from_a_newer_fitd_is_refused_by_name(serve, tmp_path):
    with closing(sqlite3.connect(tmp_path / "fitd.db")) as newer:
        newer.executescript("CREATE TABLE alembic_version AS SELECT '0999' AS version_num")
    with pytest.raises(ConflictError, match=r"'0999'.*newer fitd"):
        serve(data_dir=tmp_path)


def test_a_backup_taken_while_checkpoints_come_and_go_restores_whole(
    serve, api, spec, worker, tmp_path
):
    finished = api.submit(spec)
    worker.claim()
    worker.succeed(b"weights")
    running = api.submit(spec)
    worker.claim()
    worker.checkpoint(b"state 0")
    with ThreadPoolExecutor() as pool:
        copying = pool.submit(backup, api.service.settings, tmp_path / "backup")
        for number in range(1, 20):
            worker.checkpoint(b"state %d" % number)
        copying.result()

    restore(tmp_path / "backup", tmp_path / "restored")
    worker.api = restored = serve(data_dir=tmp_path / "restored")
    assert restored.artifact(finished, "model.weights.h5") == b"weights"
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


def test_orphans_are_removed_and_what_is_in_flight_is_spared(api, spec, worker):
    files, other = api.service.files, StandIn(api)
    stopped, running = api.submit(spec), api.submit(spec)
    worker.claim()
    kept = worker.checkpoint()["sha256"]
    worker.put(b"never announced")
    api.act(stopped, "cancel")
    other.claim()
    arriving = other.put(b"about to be announced").json()["sha256"]
    files.path("datasets/ds_orphan").mkdir()

    duties.remove_orphans(api.service, before=time.time() - 60)
    assert (len(files.names("datasets")), len(files.names(f"jobs/{stopped}"))) == (2, 2)
    duties.remove_orphans(api.service, before=time.time() + 60)
    assert files.names("datasets") == [spec["data"]["dataset"]]
    assert (files.names(f"jobs/{stopped}"), files.names(f"jobs/{running}")) == ([kept], [arriving])


def test_an_upload_that_was_accepted_and_not_yet_read_is_read_after_a_restart(serve, tmp_path):
    with closing(Service(Settings(tmp_path))) as crashed:
        (tmp_path / "draft").write_text("a,b\n1,2\n3,4\n")
        file = crashed.files.put("datasets/ds_1/upload/0", tmp_path / "draft")
        upload = Received(names=["a.csv"], files=[file], options=ReadOptions()).model_dump()
        with crashed.db.writing() as tx:
            row = {"id": "ds_1", "status": "processing", "upload": upload, "created_at": 0}
            tx.run(tables.datasets.insert(), row)
    assert serve(data_dir=tmp_path).json("GET", "/v1/datasets/ds_1?wait=60")["rows"] == 2


def test_a_folder_is_never_served_with_another_database(api, spec, serve, tmp_path):
    with pytest.raises(ConflictError, match="belong to another database"):
        serve(database_url=f"sqlite:///{tmp_path}/mistyped.db")
    assert api.submit(spec)
