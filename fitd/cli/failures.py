"""How a command ends when it does not succeed: a message and an exit code, with no traceback."""

import contextlib
import re
import sys
from collections.abc import Iterator

import click

from fitd.cli import output
from fitd.errors import FitdError

_INTERRUPTED = 130
_AS_COMMANDS = {
    r"GET /v1/(jobs|sweeps) lists": r"`fitd \1` lists",
    r"GET /v1/jobs/(\w+)\?wait=\d+": r"`fitd watch \1`",
    r"POST /v1/jobs/(\w+)/retry": r"`fitd retry \1`",
    r"data\.target: (Name the column to predict) in (`.*?`)": r"\1 (--target, or \2)",
    r"POST it to /v1/datasets": "use `fitd upload`",
    r"Send a token in the header .*": "The service needs a token. Set FITD_TOKEN, or give --token.",
}
"""The service gives its remedies in the words of its API."""


@contextlib.contextmanager
def explained() -> Iterator[None]:
    """The notes on an exception are shown after its message."""
    try:
        with output.set_up():
            yield
    except BrokenPipeError:
        raise  # click ends quietly.
    except UnicodeEncodeError as error:
        raise click.UsageError(f"{error.object!a} holds bytes that are no text.") from None
    except (FitdError, OSError, KeyboardInterrupt) as error:
        interrupted = isinstance(error, KeyboardInterrupt)
        first, *others = ["", "Interrupted."] if interrupted else _message(error)
        output.note(first, "red")
        for line in [*others, *getattr(error, "__notes__", [])]:
            output.note(line)
        sys.exit(_INTERRUPTED if interrupted else 1)


@contextlib.contextmanager
def noting(kind: type[BaseException], note: str) -> Iterator[None]:
    try:
        yield
    except kind as error:
        error.add_note(note)
        raise


def _message(error: BaseException) -> list[str]:
    if not isinstance(error, FitdError):
        file, why = getattr(error, "filename", None), getattr(error, "strerror", None) or error
        return [f"Error: {file}: {why}." if file else f"Error: {why}."]
    faults = [f"{_dotted(at)}: {why}" if at else why for at, why in error.faults.items()]
    if len(faults) > 1:
        lines = [f"Error: There are {len(faults)} mistakes.", *(f"  {each}" for each in faults)]
    else:
        lines = [f"Error: {(faults or [error.detail])[0]}"]
    for request, command in _AS_COMMANDS.items():
        lines = [re.sub(request, command, line) for line in lines]
    return lines


def _dotted(pointer: str) -> str:
    """As `--set` takes it."""
    return pointer[1:].replace("/", ".").replace("~1", "/").replace("~0", "~")
