"""S3 and Google Cloud Storage, through obstore. It finds keys and endpoints in the environment."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path

from obstore import exceptions, store

from service.storage.faults import OutageError
from service.storage.stores import PIECE_BYTES

_PIECES_AT_ONCE = 4
_MOST_PIECES = 9_000
"""S3 takes 10,000 in one upload."""


class Bucket:
    def __init__(self, url: str) -> None:
        self.name = url
        # Briefly: whoever gets our 503 tries again, and holds no thread of ours meanwhile.
        with _explained():
            self._objects = store.from_url(
                url, retry_config={"max_retries": 3, "retry_timeout": timedelta(seconds=30)}
            )

    def put(self, key: str, source: Path, *, spare: bool = False) -> None:
        piece = max(PIECE_BYTES, source.stat().st_size // _MOST_PIECES)
        with _explained():
            self._objects.put(key, source, chunk_size=piece, max_concurrency=_PIECES_AT_ONCE)

    def size(self, key: str) -> int:
        with _explained():
            return self._objects.head(key)["size"]

    def read(self, key: str, span: range | None = None) -> Iterator[bytes]:
        """A request for each piece, so that a slow reader keeps none open until it times out."""
        span = range(self.size(key)) if span is None else span
        for start in span[::PIECE_BYTES]:
            with _explained():
                end = min(start + PIECE_BYTES, span.stop)
                piece = bytes(self._objects.get_range(key, start=start, end=end))
            yield piece

    def remove(self, key: str) -> None:
        with suppress(FileNotFoundError), _explained():
            under = [each["path"] for page in self._objects.list(key) for each in page]
            self._objects.delete(under or key)

    def names(self, prefix: str, before: float = math.inf) -> list[str]:
        changed: dict[str, float] = {}
        with _explained():
            for page in self._objects.list(prefix):
                for each in page:
                    name = each["path"].removeprefix(f"{prefix}/").partition("/")[0]
                    changed[name] = max(changed.get(name, 0), each["last_modified"].timestamp())
        return [name for name, when in changed.items() if when < before]


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except exceptions.BaseError as error:
        raise OutageError("storage", error) from error
    except FileNotFoundError as error:
        if "NoSuchBucket" in str(error):
            raise OutageError("storage", error) from error
        raise
