"""Backups: a data folder with a manifest of hashes. They are safe to take while fitd runs."""

import json
import shutil
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import sqlalchemy as sa

from fitd.errors import ConflictError, InvalidInputError, NotFoundError
from fitd.protocol import DataPlan, StoredFile
from service.datasets.records import stored_files as dataset_files
from service.jobs.records import stored_files as job_files
from service.jobs.states import UNENDED
from service.settings import DATABASE_FILE, Settings
from service.storage.database import Database, sqlite_file
from service.storage.files import Files, sha256_of, sync
from service.storage.tables import datasets, jobs, plans
from service.storage.upgrade import upgrade

VERSION = 1
_MANIFEST = "backup.json"
_TRIES = 20


def backup(settings: Settings, target: Path) -> int:
    """Returns how many files it copied. `target` appears only once it is whole."""
    source = sqlite_file(settings.database)
    if not source.exists():
        raise NotFoundError(f"There is no database at {source}. Check --data-dir.")
    with _building(target) as draft:
        named = _snapshot(source, Files(settings.data_dir), draft)
        hashes = {f"files/{file.key}": file.sha256 for file in named}
        hashes[DATABASE_FILE] = sha256_of(draft / DATABASE_FILE)
        _verify(draft, hashes)
        (draft / _MANIFEST).write_text(json.dumps({"version": VERSION, "sha256": hashes}))
    return len(hashes)


def restore(source: Path, data_dir: Path) -> int:
    try:
        manifest = json.loads((source / _MANIFEST).read_text())
    except (OSError, ValueError):
        raise InvalidInputError(f"{source} is not a fitd backup: it has no {_MANIFEST}.") from None
    if manifest["version"] > VERSION:
        raise InvalidInputError(f"{source} was made by a newer fitd. Upgrade fitd.")
    with _building(data_dir) as draft:
        shutil.copytree(source, draft, dirs_exist_ok=True, ignore=lambda *_: [_MANIFEST])
        _verify(draft, manifest["sha256"])
    return len(manifest["sha256"])


def _snapshot(source: Path, files: Files, draft: Path) -> set[StoredFile]:
    """Copies the database, then the files it names. If one was replaced meanwhile, again."""
    copied: set[StoredFile] = set()
    for _ in range(_TRIES):
        with (
            closing(sqlite3.connect(source)) as live,
            closing(sqlite3.connect(draft / DATABASE_FILE)) as copy,
        ):
            live.backup(copy)
        named = _named_files(draft / DATABASE_FILE)
        missing = []
        # Jobs first, since checkpoints are what comes and goes.
        for file in sorted(named - copied, key=lambda file: file.key, reverse=True):
            (draft / "files" / file.key).parent.mkdir(parents=True, exist_ok=True)
            try:
                shutil.copyfile(files.path(file.key), draft / "files" / file.key)
                copied.add(file)
            except FileNotFoundError:
                missing.append(file.key)
        if not missing:
            for spent in copied - named:
                (draft / "files" / spent.key).unlink()
            return named
    raise NotFoundError(
        f"The database names {missing[0]}, which is not in {files.root}. Check --data-dir, or "
        "delete the job or dataset that it belongs to."
    )


def _named_files(database_file: Path) -> set[StoredFile]:
    with closing(Database(f"sqlite:///{database_file}")) as database:
        upgrade(database)
        with database.reading() as tx:
            named = {f for row in tx.run(sa.select(datasets)) for f in dataset_files(row)}
            named |= {f for row in tx.run(sa.select(jobs)) for f in job_files(row)}
            # A job that may yet run or be retried needs its split, if its dataset is still there.
            kept = {row.id for row in tx.run(sa.select(datasets.c.id))}
            may_run = jobs.c.status.in_([*UNENDED, "failed", "cancelled"])
            for row in tx.run(sa.select(plans.c.plan).join(jobs).where(may_run)):
                split = DataPlan.model_validate_json(row.plan).split
                if split.key.split("/")[1] in kept:
                    named.add(split)
    return named


@contextmanager
def _building(target: Path) -> Iterator[Path]:
    if target.exists() and any(target.iterdir()):
        raise ConflictError(f"{target} is not empty. Name a new folder; nothing is overwritten.")
    target.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target, prefix=".unfinished-") as folder:
        draft = Path(folder)
        yield draft
        for path in draft.rglob("*"):
            sync(path)
        # What makes the folder usable moves last.
        for name in ("files", DATABASE_FILE, _MANIFEST):
            if (draft / name).exists():
                (draft / name).rename(target / name)
    sync(target)


def _verify(folder: Path, hashes: dict[str, str]) -> None:
    for name, expected in hashes.items():
        if not (folder / name).is_file() or sha256_of(folder / name) != expected:
            raise InvalidInputError(f"{name} is missing or damaged, so nothing was written.")
