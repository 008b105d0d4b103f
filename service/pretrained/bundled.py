"""The tokenizer in a chat job's bundle, which needs neither the hub nor `--model-dir`."""

import io
import zipfile
from typing import Any

import anyio

from fitd.chat_bundle import MODEL_FOLDER
from fitd.protocol.files import StoredFile
from service.context import Service
from service.errors import DamagedFileError
from service.files.stores import Store
from service.pretrained.repository import MAX_TOKENIZER_BYTES, TOKENIZER


async def read_bundled_tokenizer(service: Service, bundle: StoredFile) -> bytes:
    """Return its `tokenizer.json`. The weights beside it, perhaps gigabytes, are not read."""

    def read() -> bytes:
        try:
            with (
                zipfile.ZipFile(_RangeReader(service.files.store, bundle)) as archive,
                archive.open(f"{MODEL_FOLDER}/{TOKENIZER}") as member,
            ):
                return member.read(MAX_TOKENIZER_BYTES + 1)
        except (zipfile.BadZipFile, KeyError, FileNotFoundError):
            raise DamagedFileError(bundle) from None

    return await anyio.to_thread.run_sync(read)


class _RangeReader(io.RawIOBase):
    """A stored file, of which only the ranges that are read are fetched."""

    def __init__(self, store: Store, file: StoredFile) -> None:
        self._store, self._file, self._position = store, file, 0

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max((0, self._position, self._file.bytes)[whence] + offset, 0)
        return self._position

    def readinto(self, buffer: Any) -> int:
        span = range(self._position, min(self._position + len(buffer), self._file.bytes))
        content = b"".join(self._store.read(self._file.key, span)) if span else b""
        buffer[: len(content)] = content
        self._position += len(content)
        return len(content)
