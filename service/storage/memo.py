"""Answers that stay true until their topic is written to. Polling a job then reads nothing."""

import threading
from collections.abc import Awaitable, Callable, Collection, Iterator
from contextlib import contextmanager

_MOST_ENTRIES = 1024


class Memo:
    def __init__(self) -> None:
        self._entries: dict[str, bytes | object] = {}
        self._committing: Collection[str] = ()
        self._lock = threading.Lock()

    async def get(self, topic: str, read: Callable[[], Awaitable[tuple[bytes, bool]]]) -> bytes:
        """`read` gives the answer, and whether only writes to `topic` can change it."""
        with self._lock:
            known = self._entries.get(topic)
            if isinstance(known, bytes):
                return known
            if len(self._entries) >= _MOST_ENTRIES:
                self._entries.clear()
            # A write during the read takes this ticket away, and so keeps a stale answer out.
            ticket = (
                object() if topic in self._committing else self._entries.setdefault(topic, object())
            )
        answer, lasting = await read()
        with self._lock:
            if lasting and self._entries.get(topic) is ticket:
                self._entries[topic] = answer
        return answer

    @contextmanager
    def committing(self, topics: Collection[str]) -> Iterator[None]:
        """For the one writer. From before the commit until after, these are read afresh."""
        with self._lock:
            self._committing = topics
            for topic in topics:
                self._entries.pop(topic, None)
        try:
            yield
        finally:
            with self._lock:
                if self._committing is topics:
                    self._committing = ()
