"""A file store in S3 or Google Cloud Storage, through obstore.

obstore takes credentials and endpoints from the environment.
"""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from typing import Any

from obstore import exceptions, store

from service.errors import OutageError
from service.files.stores import PART_BYTES

_CONCURRENT_PARTS = 4
_CHUNK_BYTES = 2**18
_MAX_PARTS = 9_000
"""S3 allows 10,000 parts in one upload."""
_TRANSFER_TIMEOUT = timedelta(minutes=15)
"""The timeout of a request that carries one part. Four parts at once then need 0.3 Mbit/s."""
_CLIENT_OPTIONS = (
    "allow_http", "allow_invalid_certificates", "connect_timeout", "http1_only", "http2_only",
    "pool_idle_timeout", "pool_max_idle_per_host", "proxy_ca_certificate", "proxy_excludes",
    "proxy_url", "timeout", "user_agent",
)  # fmt: skip


class BucketStore:
    """A `Store` in a bucket. Transfers use a client of their own, which has a longer timeout."""

    def __init__(self, url: str) -> None:
        self.name = url
        self._objects = _open(url)
        self._transfers = open_for_transfers(url)

    def put(self, key: str, source: Path, *, keep_source: bool = False) -> None:
        part = max(PART_BYTES, source.stat().st_size // _MAX_PARTS)
        with _translate_errors():
            self._transfers.put(key, source, chunk_size=part, max_concurrency=_CONCURRENT_PARTS)

    def size(self, key: str) -> int:
        with _translate_errors():
            return self._objects.head(key)["size"]

    def read(self, key: str, span: range | None = None) -> Iterator[bytes]:
        """Yield the content with one request for each part, so a slow reader times none out."""
        span = range(self.size(key)) if span is None else span
        for start in span[::PART_BYTES]:
            with _translate_errors():
                end = min(start + PART_BYTES, span.stop)
                part = self._transfers.get(key, options={"range": (start, end)})
                # Yield bytes as they arrive, so that the client can tell slow from stalled.
                yield from map(bytes, part.stream(min_chunk_size=_CHUNK_BYTES))

    def remove(self, key: str) -> None:
        with suppress(FileNotFoundError), _translate_errors():
            keys = [entry["path"] for page in self._objects.list(key) for entry in page]
            self._objects.delete(keys or key)

    def list_names(self, prefix: str, before: float = math.inf) -> list[str]:
        modified_at: dict[str, float] = {}
        with _translate_errors():
            for page in self._objects.list(prefix):
                for entry in page:
                    name = entry["path"].removeprefix(f"{prefix}/").partition("/")[0]
                    modified_at[name] = max(
                        modified_at.get(name, 0), entry["last_modified"].timestamp()
                    )
        return [name for name, when in modified_at.items() if when < before]


def open_for_transfers(url: str) -> store.ObjectStore:
    """Return a client whose requests have the time to carry a part."""
    return _open(url, client_options={"timeout": _TRANSFER_TIMEOUT, **_client_options(url)})


def _open(url: str, **options: Any) -> store.ObjectStore:
    # Retry only briefly. A client that gets a 503 tries again, and holds no thread meanwhile.
    retries: Any = {"max_retries": 3, "retry_timeout": timedelta(seconds=30)}
    with _translate_errors():
        client: store.ObjectStore = store.from_url(url, retry_config=retries, **options)
    return client


def _client_options(url: str) -> dict[str, str]:
    """Return the client options that the environment sets.

    Once obstore is given any option, it no longer reads the others from the environment itself.
    """
    prefix = "AWS" if url.startswith("s3") else "GOOGLE"
    values = {name: os.environ.get(f"{prefix}_{name.upper()}") for name in _CLIENT_OPTIONS}
    return {name: value for name, value in values.items() if value}


@contextmanager
def _translate_errors() -> Iterator[None]:
    """Turn obstore's errors, and a bucket that does not exist, into OutageError."""
    try:
        yield
    except exceptions.BaseError as error:
        raise OutageError("storage", error) from error
    except FileNotFoundError as error:
        if "NoSuchBucket" in str(error):
            raise OutageError("storage", error) from error
        raise
