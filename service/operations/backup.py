"""`fitd backup` and `fitd restore`.

A backup is a data folder with a manifest of hashes, whichever database and store it was taken from.
It is safe to take one while the service runs.
"""

import json
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from fitd.errors import ConflictError, InvalidInputError
from fitd.hashing import sha256_of
from fitd.protocol.files import StoredFile
from service.context import STORE_ID_KEY, bind_store
from service.db.database import Database
from service.files.files import open_store
from service.files.stores import FolderStore, Store, download, fsync
from service.operations import snapshots
from service.settings import DATABASE_FILE, FILES_FOLDER, Settings

VERSION = 1
_MANIFEST = "backup.json"
_MAX_TRIES = 20


def backup(settings: Settings, target: Path) -> int:
    """Write a backup into `target`, and return its number of files. It appears only when whole."""
    store = open_store(settings.storage)
    with closing(Database(settings.database)) as source, _staging_folder(target) as staging:
        referenced = _copy_installation(source, store, staging)
        hashes = {f"{FILES_FOLDER}/{file.key}": file.sha256 for file in referenced}
        for name in (DATABASE_FILE, f"{FILES_FOLDER}/{STORE_ID_KEY}"):
            hashes[name] = sha256_of(staging / name)
        _verify(staging, hashes)
        (staging / _MANIFEST).write_text(json.dumps({"version": VERSION, "sha256": hashes}))
    return len(hashes)


def restore(source: Path, data_dir: Path) -> int:
    """Create a data folder from a backup, and return its number of files."""
    try:
        manifest = json.loads((source / _MANIFEST).read_text())
    except (OSError, ValueError):
        raise InvalidInputError(f"{source} is not a fitd backup: it has no {_MANIFEST}.") from None
    if manifest["version"] > VERSION:
        raise InvalidInputError(f"{source} was made by a newer fitd. Upgrade fitd.")
    with _staging_folder(data_dir) as staging:
        shutil.copytree(source, staging, dirs_exist_ok=True, ignore=lambda *_: [_MANIFEST])
        _verify(staging, manifest["sha256"])
    return len(manifest["sha256"])


def _copy_installation(source: Database, store: Store, staging: Path) -> set[StoredFile]:
    """Copy the database and the files that it refers to into `staging`, and return those files.

    A running job may replace its checkpoint between the two steps. Both are then repeated, without
    downloading any file twice.
    """
    copied: set[StoredFile] = set()
    downloads, files = staging / "downloads", FolderStore(staging / FILES_FOLDER)
    downloads.mkdir()
    for _ in range(_MAX_TRIES):
        with closing(snapshots.take(source, staging / DATABASE_FILE)) as copy:
            with copy.reading() as tx:
                referenced = snapshots.referenced_files(tx)
            missing = []
            # The reverse order puts `jobs/` first, whose checkpoints may soon be replaced.
            for file in sorted(referenced - copied, key=lambda file: file.key, reverse=True):
                (downloads / file.key).parent.mkdir(parents=True, exist_ok=True)
                try:
                    download(store, file.key, downloads / file.key)
                    copied.add(file)
                except FileNotFoundError:
                    missing.append(file.key)
            if not missing:
                bind_store(copy, files)
                for file in referenced:
                    files.put(file.key, downloads / file.key)
                return referenced
    raise snapshots.missing_file_error(missing[0], store.name)


@contextmanager
def _staging_folder(target: Path) -> Iterator[Path]:
    """Yield a temporary folder, whose content moves into the empty `target` on success."""
    if target.exists() and any(target.iterdir()):
        raise ConflictError(f"{target} is not empty. Name a new folder; nothing is overwritten.")
    target.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target, prefix=".unfinished-") as folder:
        staging = Path(folder)
        yield staging
        for path in staging.rglob("*"):
            fsync(path)
        # The database and the manifest make the folder usable, so they move last.
        for name in (FILES_FOLDER, DATABASE_FILE, _MANIFEST):
            if (staging / name).exists():
                (staging / name).rename(target / name)
    fsync(target)


def _verify(folder: Path, hashes: dict[str, str]) -> None:
    for name, expected in hashes.items():
        if not (folder / name).is_file() or sha256_of(folder / name) != expected:
            raise InvalidInputError(f"{name} is missing or damaged, so nothing was written.")
