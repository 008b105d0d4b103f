"""What fitd's processes share: how they are started, notice their parent's end, and log."""

import json
import logging
import os
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from datetime import UTC, datetime
from typing import Any

request_id: ContextVar[str | None] = ContextVar("request_id", default=None)
"""The id of the request being answered, which is added to every line that is logged for it."""

_STANDARD_ATTRIBUTES = {*vars(logging.makeLogRecord({})), "message", "asctime", "color_message"}


def module_command(module: str, *arguments: str) -> list[str]:
    """Return the command that runs a module of `service` or `workers` as a new process."""
    return [sys.executable, "-P", "-m", "fitd.launcher", module, *arguments]


def when_orphaned(callback: Callable[[], object], parent: int | None = None) -> None:
    """Call `callback` on another thread once the parent process has ended, in any way."""
    expected = parent or os.getppid()

    def watch() -> None:
        while os.getppid() == expected:
            time.sleep(0.25)
        callback()

    threading.Thread(target=watch, name="orphan watch", daemon=True).start()


def raise_open_file_limit() -> None:
    """Raise the limit on open files, which is usually 1,024, for this process and its children."""
    import resource  # Windows, where the client runs too, lacks it.

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 65_536)), hard))


def log_to_stderr(log_format: str | None = None) -> None:
    """Send logs to standard error, as `text` or `json`. The default is FITD_LOG_FORMAT.

    A logging call's `extra` becomes fields of its line. Include an `action`, which programs may
    rely on.
    """
    as_json = (log_format or os.environ.get("FITD_LOG_FORMAT")) == "json"
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonFormatter() if as_json else _TextFormatter())
    logging.basicConfig(handlers=[handler])
    logging.captureWarnings(True)
    for package in ("service", "workers"):
        logging.getLogger(package).setLevel(logging.INFO)


def _extra_fields(record: logging.LogRecord) -> dict[str, Any]:
    """Return a record's `extra` and the request id, with `action` first and without None values."""
    extra = {key: value for key, value in vars(record).items() if key not in _STANDARD_ATTRIBUTES}
    fields = {"action": None, **extra, "request": request_id.get()}
    return {key: value for key, value in fields.items() if value is not None}


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "action": "other",
            "message": record.getMessage(),
            **_extra_fields(record),
        }
        if record.exc_info:
            line["traceback"] = self.formatException(record.exc_info)
        return json.dumps(line, default=str)


class _TextFormatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:  # noqa: N802
        fields = (f"{key}={value}" for key, value in _extra_fields(record).items())
        text = " ".join([record.message, *fields])
        # Users' text must not start a line of its own, or control a terminal.
        escaped = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
        return f"{self.formatTime(record)} {record.levelname} {record.name}: {escaped}"
