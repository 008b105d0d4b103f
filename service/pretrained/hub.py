"""The models on the Hugging Face Hub. This is the only module that uses `huggingface_hub`.

That library's errors and logs quote the hub's answers, which could quote the token. So its logger
is off, and `hub_errors` replaces each of its errors.
"""

import functools
import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import ModuleType
from typing import Any

from pydantic import TypeAdapter

from fitd.errors import FitdError, InvalidInputError
from fitd.protocol.files import StoredFile
from fitd.spec.pretrained import ModelName
from service.files.hashes import memoized_sha256
from service.pretrained import hub_errors, repository
from service.pretrained.folders import ModelFolder
from service.pretrained.repository import CONFIG, FileKey

_COMMIT = re.compile("[0-9a-f]{40}")
_SHA256 = re.compile("[0-9a-f]{64}")

_MODEL_TIMEOUT_SECONDS = 10
_FILE_TIMEOUT_SECONDS = 30
"""This is longer, since a mirror may fetch a file before it answers a question about it."""


@functools.cache
def _library() -> ModuleType:
    import huggingface_hub
    from huggingface_hub import constants
    from huggingface_hub.utils.logging import set_verbosity
    from huggingface_hub.utils.tqdm import disable_progress_bars

    set_verbosity(logging.CRITICAL + 1)
    disable_progress_bars()
    constants.HF_HUB_DISABLE_TELEMETRY = True
    # The variable of this name wins over the argument of `hf_hub_download`, and may be huge.
    constants.HF_HUB_ETAG_TIMEOUT = _FILE_TIMEOUT_SECONDS
    return huggingface_hub


@contextmanager
def _asking(name: str, revision: str | None) -> Iterator[ModuleType]:
    """Yield the library, and replace any error in the block with one of fitd's."""
    library = _library()
    try:
        yield library
    except Exception as error:
        raise hub_errors.translate(error, name, revision) from None


class HubModel:
    """A `Repository` on the hub. Creating it asks which commit the revision stands for.

    Its `name` is the hub's, which differs from the one asked for if the model has been renamed.
    """

    def __init__(self, name: str, revision: str | None) -> None:
        with _asking(name, revision) as library:
            info = library.HfApi().model_info(
                name, revision=revision, timeout=_MODEL_TIMEOUT_SECONDS
            )
            self.name: str = TypeAdapter(ModelName).validate_python(info.id)
            if not _COMMIT.fullmatch(info.sha):
                raise ValueError("The answer has no commit.")
            self.sha: str = info.sha
            self._filenames = {sibling.rfilename for sibling in info.siblings}
            self._license = info.card_data and info.card_data.license
        self._revision = revision
        self._metadata = functools.cache(self._fetch_metadata)
        self.path = functools.cache(self._download)

    def has(self, filename: str) -> bool:
        return filename in self._filenames

    def size(self, filename: str) -> int:
        return self._metadata(filename)[0]

    def stored_file(self, filename: str) -> StoredFile:
        size, etag = self._metadata(filename)
        # The ETag of a large file is its SHA-256. That of a small one is its hash in Git.
        if filename != repository.TOKENIZER and _SHA256.fullmatch(etag):
            sha256 = etag
        elif size <= repository.MAX_TOKENIZER_BYTES:
            sha256 = memoized_sha256(self.path(filename))
        else:
            raise repository.unreadable(self.name, filename, "has no SHA-256 on the hub")
        key = FileKey("hub", self.name, filename, self.sha)
        return StoredFile(key=str(key), sha256=sha256, bytes=size)

    def commit(self, filenames: list[str]) -> str:
        return self.sha

    def license(self) -> str | None:
        return repository.format_license(self._license)

    def prepare_for_outage(self) -> None:
        """Have the local cache keep what `find_cached` needs: the licence and the branch."""
        with suppress(FitdError):
            repository.read_license(self)
        if self._revision == self.sha:
            return
        # The library notes a branch's commit only if files are downloaded by the branch's name.
        with suppress(FitdError, OSError):
            ref = self.path(CONFIG).parents[2] / "refs" / (self._revision or "main")
            ref.parent.mkdir(parents=True, exist_ok=True)
            ref.write_text(self.sha)

    def _fetch_metadata(self, filename: str) -> tuple[int, str]:
        with _asking(self.name, self.sha) as library:
            url = library.hf_hub_url(self.name, filename, revision=self.sha)
            metadata: Any = library.get_hf_file_metadata(url, timeout=_FILE_TIMEOUT_SECONDS)
            return int(metadata.size), str(metadata.etag)

    def _download(self, filename: str) -> Path:
        # A copy in the local cache may be damaged, and there is no hash yet to check it against.
        return _download(FileKey("hub", self.name, filename, self.sha), force=True)


def cache_folder() -> Path | None:
    """Return the folder of the hub's local cache, or None if its library is not installed."""
    try:
        from huggingface_hub import constants
    except ImportError:
        return None
    return Path(constants.HF_HUB_CACHE)


def find_cached(name: str, revision: str | None) -> ModelFolder | None:
    """Return the model's folder in the hub's local cache, which may lack some of its files."""
    with _asking(name, revision) as library:
        config = library.try_to_load_from_cache(name, CONFIG, revision=revision)
    if not isinstance(config, str):
        return None
    folder = Path(config).parent
    if any(map(_is_damaged, folder.glob("*.safetensors"))):
        return None
    return ModelFolder(name, folder, folder.name)


def _is_damaged(path: Path) -> bool:
    """In the local cache, a large file is a link to a file that is named by its SHA-256."""
    expected = path.readlink().name if path.is_symlink() and path.exists() else ""
    return bool(_SHA256.fullmatch(expected)) and memoized_sha256(path) != expected


def checked_path(file: StoredFile) -> Path:
    """Return a file's path in the hub's local cache. Download it if it is missing or damaged."""
    key = FileKey.parse(file.key)
    for force in (False, True):
        if memoized_sha256(path := _download(key, force=force)) == file.sha256:
            return path
    raise InvalidInputError(
        f"The hub's {key.filename} of {key.name} does not match the hash that it had when the job "
        "was submitted. Check any mirror or proxy before the hub, and submit the job again.",
        code="model_changed",
        pointer=repository.NAME_POINTER,
    )


def _download(key: FileKey, *, force: bool) -> Path:
    with _asking(key.name, key.commit) as library:
        options = {"revision": key.commit, "force_download": force}
        return Path(library.hf_hub_download(key.name, key.filename, **options))
