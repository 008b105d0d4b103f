"""Wakes long polls and event streams when a transaction commits.

A topic is a string, such as a job's id. A transaction adds the topics that it affects to
`tx.topics`, and their subscribers are woken after the commit. A waiting subscriber holds no thread
and no database connection. Of subscribers that compete for the same work, only one is woken.
"""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable, Hashable, Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")


class Notifier:
    """The subscribers of this process, by topic."""

    def __init__(self) -> None:
        self._subscribers: dict[str, dict[asyncio.Event, Hashable]] = {}
        """For each topic, its subscribers' events and their groups, the newest last."""
        self._loop: asyncio.AbstractEventLoop | None = None
        self.closing = False

    def notify(self, topics: Iterable[str]) -> None:
        """Wake the subscribers of these topics. Any thread may call this."""
        for topic in topics:
            if self._loop and topic in self._subscribers:
                self._loop.call_soon_threadsafe(self._wake, topic)

    def notify_all(self) -> None:
        self.notify(list(self._subscribers))

    def close(self) -> None:
        """End every wait, so that the server can stop."""
        self.closing = True
        self.notify_all()

    @contextlib.contextmanager
    def subscribe(self, topic: str, group: Hashable = None) -> Iterator[asyncio.Event]:
        """Yield an event that is set whenever the topic is notified.

        Subscribe before reading the database, or a write between the two will be missed. Of the
        subscribers in one `group`, only the newest is woken.
        """
        self._loop, changed = asyncio.get_running_loop(), asyncio.Event()
        self._subscribers.setdefault(topic, {})[changed] = changed if group is None else group
        try:
            yield changed
        finally:
            del self._subscribers[topic][changed]
            if not self._subscribers[topic]:
                del self._subscribers[topic]

    async def wait_until(
        self, topic: str, check: Callable[[], Awaitable[T | None]], seconds: float
    ) -> T | None:
        """Call `check` now and after each notification, until it returns something other than None.

        Return that value, or None if `seconds` pass first or the server is stopping.
        """
        with self.subscribe(topic) as changed:
            return await self._check_until(changed, check, seconds)

    async def wait_to_claim(
        self, topic: str, group: Hashable, claim: Callable[[], Awaitable[T | None]], seconds: float
    ) -> T | None:
        """Do `wait_until` as one of a `group`, any of whom can take the same work.

        A notification wakes one of them, and may stand for several pieces of work. So each wakes
        the next when it leaves, unless it has found that there is nothing to claim.
        """
        found_nothing = False
        try:
            with self.subscribe(topic, group) as changed:
                work = await self._check_until(changed, claim, seconds)
                found_nothing = work is None and not (changed.is_set() or self.closing)
                return work
        finally:
            if not found_nothing and (successor := self._newest_by_group(topic).get(group)):
                successor.set()

    async def _check_until(
        self, changed: asyncio.Event, check: Callable[[], Awaitable[T | None]], seconds: float
    ) -> T | None:
        deadline = time.monotonic() + seconds
        while (result := await check()) is None and not self.closing:
            if not await wait_for_event(changed, deadline - time.monotonic()):
                break
        return result

    def _wake(self, topic: str) -> None:
        for changed in self._newest_by_group(topic).values():
            changed.set()

    def _newest_by_group(self, topic: str) -> dict[Hashable, asyncio.Event]:
        return {group: changed for changed, group in self._subscribers.get(topic, {}).items()}


async def wait_for_event(changed: asyncio.Event, seconds: float) -> bool:
    """Wait up to `seconds` for the event, clear it, and return whether it was set."""
    if seconds <= 0:
        return False
    try:
        # On Python 3.11, `asyncio.wait_for` loses a cancellation that comes just as the wait ends.
        async with asyncio.timeout(seconds):
            await changed.wait()
    except TimeoutError:
        return False
    changed.clear()
    return True
