"""Two ways to run slow work: once for all who ask for it, and in a child process with limits."""

import asyncio
import errno
import multiprocessing
import os
import signal
import threading
import time
import traceback
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any, ParamSpec, TypeVar

import anyio
import psutil

from fitd.errors import FitdError, InvalidInputError, TooLargeError
from service.errors import disk_full
from service.limits import Limits

P = ParamSpec("P")
T = TypeVar("T")

# A fork of a process that has the libraries loaded, and no threads, starts in milliseconds.
_forkserver = multiprocessing.get_context("forkserver")
_forkserver.set_forkserver_preload(["fitd.launcher", __name__, "service.preload"])

GRACE_SECONDS = 1.5
"""How long work goes on after its last waiter has left, so that a client's retry can join it."""


@dataclass
class _Run:
    """A piece of work in progress. `timer` will cancel it, unless another waiter joins first."""

    task: asyncio.Task[Any]
    scope: anyio.CancelScope
    waiters: int = 0
    timer: asyncio.TimerHandle | None = None


class SingleFlight:
    """Runs work once for all callers who ask for the same key while it is in progress.

    Another service process may run the same work at the same time, so it must be idempotent.
    """

    def __init__(self) -> None:
        self._runs: dict[str, _Run] = {}

    def __contains__(self, key: str) -> bool:
        return key in self._runs

    def start(self, key: str, work: Callable[[], Awaitable[T]]) -> asyncio.Future[T]:
        """Start or join the work. It runs to its end, whether or not anyone awaits the future."""
        return asyncio.shield(self._join(key, work).task)

    async def wait_for(self, key: str, work: Callable[[], Awaitable[T]]) -> T:
        """Start or join the work, and return its result. It is cancelled once all waiters are."""
        run = self._join(key, work)
        try:
            result: T = await asyncio.shield(run.task)
            return result
        finally:
            run.waiters -= 1
            if not run.waiters and not run.task.done():
                loop = asyncio.get_running_loop()
                run.timer = loop.call_later(GRACE_SECONDS, self._end, key, run)

    def _join(self, key: str, work: Callable[[], Awaitable[Any]]) -> _Run:
        async def run_and_end() -> Any:
            try:
                with run.scope:
                    return await work()
            finally:
                self._end(key, run)

        if key not in self._runs:
            self._runs[key] = _Run(asyncio.create_task(run_and_end()), anyio.CancelScope())
        run: _Run = self._runs[key]
        run.waiters += 1
        if run.timer:
            run.timer.cancel()
        return run

    def _end(self, key: str, run: _Run) -> None:
        # Unlike `Task.cancel`, a scope waits for a thread, which may be starting a process.
        run.scope.cancel()
        if self._runs.get(key) is run:
            del self._runs[key]


class SubprocessRunner:
    """Runs functions that read users' files in child processes, with limits on memory and time.

    A file that crashes a native library or exhausts the memory then harms only its own request.
    """

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._slots = asyncio.Semaphore(max(2, (os.cpu_count() or 1) // 4))

    async def run(self, work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Return `work(*args, **kwargs)`, or raise its error. Arguments and result are pickled."""
        async with self._slots:
            receiver, sender = _forkserver.Pipe(duplex=False)
            arguments = sender, work, args, kwargs
            child = _forkserver.Process(target=_run_child, args=arguments, daemon=True)
            with receiver:
                with sender:
                    await anyio.to_thread.run_sync(child.start)
                try:
                    outcome = await self._wait_for_child(receiver, child.pid or 0)
                finally:
                    child.kill()
        if isinstance(outcome, Exception):
            raise outcome
        result: T = outcome
        return result

    async def _wait_for_child(self, pipe: Connection, pid: int) -> Any:
        """Wait for the child's result or exception, and enforce the limits meanwhile."""
        limits, started = self._limits, time.monotonic()
        while not await anyio.to_thread.run_sync(pipe.poll, 0.1):
            if time.monotonic() - started > limits.read_seconds:
                raise TooLargeError(
                    f"Reading the data took more than {limits.read_seconds} s. Split the file, or "
                    "raise FITD_MAX_READ_SECONDS."
                )
            if _memory_bytes(pid) > limits.read_memory_bytes:
                raise TooLargeError(
                    f"Reading the data took more than {limits.read_memory_bytes >> 20} MiB of "
                    "memory. Save it as CSV or Parquet, or raise FITD_MAX_READ_MEMORY_BYTES."
                )
        try:
            return await anyio.to_thread.run_sync(pipe.recv)
        except EOFError:
            raise InvalidInputError(
                "The process reading the data died. The file may be damaged, or too large for "
                "this machine's memory."
            ) from None


def _memory_bytes(pid: int) -> int:
    """Return a process's resident memory without its shared pages, such as mapped files."""
    try:
        memory = psutil.Process(pid).memory_info()
    except psutil.Error:
        return 0
    return int(memory.rss - getattr(memory, "shared", 0))


def _run_child(pipe: Connection, work: Callable[..., Any], args: Any, kwargs: Any) -> None:
    """Run `work` in the child process, and send its result or its error to the service."""
    # A signal for the whole process group must not look like a damaged file.
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, signal.SIG_IGN)
    threading.Thread(target=_exit_with_service, daemon=True).start()
    try:
        pipe.send(work(*args, **kwargs))
    except FitdError as error:
        pipe.send(error)
    except Exception as error:
        # Native libraries report a full disk only in their message, without an errno.
        full = os.strerror(errno.ENOSPC) in str(error)
        pipe.send(disk_full() if full else RuntimeError(traceback.format_exc()))


def _exit_with_service() -> None:
    if service := multiprocessing.parent_process():
        service.join()
        os._exit(1)
