"""One run of a piece of work for all who ask for it at the same time."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import anyio

Returned = TypeVar("Returned")

GRACE_SECONDS = 1.5
"""How long work outlives its last waiter, so that a client's next try finds it still running."""


@dataclass
class _Run:
    task: asyncio.Task[Any]
    scope: anyio.CancelScope
    waiters: int = 0
    timer: asyncio.TimerHandle | None = None


class SharedWork:
    """Work is known by a key. Another process may run it too, so it must be safe to do twice."""

    def __init__(self) -> None:
        self._runs: dict[str, _Run] = {}

    def __contains__(self, key: str) -> bool:
        return key in self._runs

    def start(self, key: str, work: Callable[[], Awaitable[Returned]]) -> asyncio.Future[Returned]:
        """The work goes on to its end, whether or not anyone waits."""
        return asyncio.shield(self._join(key, work).task)

    async def wait_for(self, key: str, work: Callable[[], Awaitable[Returned]]) -> Returned:
        """The work is cancelled once all who waited for it have been."""
        run = self._join(key, work)
        try:
            returned: Returned = await asyncio.shield(run.task)
            return returned
        finally:
            run.waiters -= 1
            if not run.waiters and not run.task.done():
                run.timer = asyncio.get_running_loop().call_later(
                    GRACE_SECONDS, self._end, key, run
                )

    def _join(self, key: str, work: Callable[[], Awaitable[Any]]) -> _Run:
        async def run_and_end() -> Any:
            try:
                with run.scope:
                    return await work()
            finally:
                self._end(key, run)

        if (found := self._runs.get(key)) is None:
            found = self._runs[key] = _Run(asyncio.create_task(run_and_end()), anyio.CancelScope())
        run = found
        run.waiters += 1
        if run.timer:
            run.timer.cancel()
        return run

    def _end(self, key: str, run: _Run) -> None:
        # Unlike `Task.cancel`, a scope waits for a thread, which may be starting a process.
        run.scope.cancel()
        if self._runs.get(key) is run:
            del self._runs[key]
