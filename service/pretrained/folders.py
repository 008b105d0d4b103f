"""The models in folders: those under `--model-dir`, and those in the hub's local cache."""

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path

from fitd.errors import InvalidInputError
from fitd.protocol.files import StoredFile
from service.files.hashes import memoized_sha256
from service.pretrained import repository
from service.pretrained.repository import CONFIG, NAME_POINTER, FileKey

_LFS_POINTER = b"version https://git-lfs"


@dataclass
class ModelFolder:
    """A `Repository` in a folder. It has a `hub_commit` if it is in the hub's local cache."""

    name: str
    folder: Path
    hub_commit: str = ""

    def has(self, filename: str) -> bool:
        return self.path(filename).is_file()

    def size(self, filename: str) -> int:
        return self.path(filename).stat().st_size

    def path(self, filename: str) -> Path:
        return self.folder / filename

    def stored_file(self, filename: str) -> StoredFile:
        with self.path(filename).open("rb") as file:
            if file.read(len(_LFS_POINTER)) == _LFS_POINTER:
                fault = "is only a Git LFS pointer, which `git lfs pull` replaces with the file"
                raise repository.unreadable(self.name, filename, fault)
        key = FileKey(
            "hub" if self.hub_commit else "model-dir", self.name, filename, self.hub_commit
        )
        sha256 = memoized_sha256(self.path(filename))
        return StoredFile(key=str(key), sha256=sha256, bytes=self.size(filename))

    def commit(self, filenames: list[str]) -> str:
        lines = (f"{memoized_sha256(self.path(name))} {name}\n" for name in sorted(filenames))
        return self.hub_commit or hashlib.sha256("".join(lines).encode()).hexdigest()[:40]

    def license(self) -> str | None:
        return repository.read_license(self)


def list_models(model_dir: Path | None) -> list[str]:
    """Return the names of the folders that have a config.json, as `model` or `org/model`."""
    if model_dir is None:
        return []
    configs = [*model_dir.glob(f"*/{CONFIG}"), *model_dir.glob(f"*/*/{CONFIG}")]
    names = {config.parent.relative_to(model_dir).as_posix() for config in configs}
    # A model's own subfolders, such as 1_Pooling, have such a file too.
    return sorted(n for n in names if n.rpartition("/")[0] not in names and "/." not in f"/{n}")


def find_folder(model_dir: Path | None, name: str) -> ModelFolder | None:
    """Return the model under `--model-dir` that has this name, in any case."""
    if model_dir is None:
        return None
    if not os.path.isdir(model_dir / name):  # noqa: PTH112 (Path raises for a very long name.)
        listed = (found for found in list_models(model_dir) if found.lower() == name.lower())
        if not (name := next(listed, "")):
            return None
    return ModelFolder(name, model_dir / name)


def checked_path(model_dir: Path | None, file: StoredFile) -> Path:
    """Return the path of a file under `--model-dir`, which must not have changed."""
    key = FileKey.parse(file.key)
    path = model_dir / key.name / key.filename if model_dir else None
    if path and path.is_file() and memoized_sha256(path) == file.sha256:
        return path
    raise InvalidInputError(
        f"The file {key.filename} of {key.name} under --model-dir has changed or gone since the "
        "job was submitted. Put it back and retry the job, or submit a new one without `revision`.",
        code="model_changed",
        pointer=NAME_POINTER,
    )
