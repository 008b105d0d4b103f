"""Background work that never keeps the process from exiting."""

import logging
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

log = logging.getLogger(__name__)
Returned = TypeVar("Returned")


def in_background(work: Callable[[], Returned]) -> Future[Returned]:
    """The caller must take the result, or pass the future to `log_failure`."""
    future: Future[Returned] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:  # A panic in a Rust library is no Exception.
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def log_failure(future: Future[Any], what: str, *expected: type[Exception]) -> None:
    """For work that nobody waits for: logs its error, if it ends in an unexpected one."""

    def check(ended: Future[Any]) -> None:
        error = None if ended.cancelled() else ended.exception()
        if error and not isinstance(error, expected):
            log.error("%s failed", what, exc_info=error, extra={"action": "error"})

    future.add_done_callback(check)
