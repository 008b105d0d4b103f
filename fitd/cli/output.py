"""All that commands write: results on standard output, and the rest on standard error.

Text from anywhere else is made harmless here, and is never handed to rich as markup.
"""

import contextlib
import io
import json
import logging
import os
import re
import sys
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any, TextIO

from fitd.cli import figures

if TYPE_CHECKING:
    from rich.console import Console, RenderableType

_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_COLOURS = {
    **dict.fromkeys(["succeeded", "ready", "idle"], "green"),
    **dict.fromkeys(["running", "processing", "busy"], "cyan"),
    **dict.fromkeys(["queued", "paused"], "yellow"),
    **dict.fromkeys(["failed", "lost"], "red"),
}
_NEVER_CUT = ("ID", "JOB", "STATUS")

_live: "list[Console]" = []
"""The console of the live display, while there is one. Lines must pass it to land above it."""


def harmless(text: str) -> str:
    """One line that cannot move the cursor, recolour, retitle or reorder a terminal."""
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text)


def say(line: str = "", style: str = "") -> None:
    _write(sys.stdout, line, style)


def note(line: str, style: str = "") -> None:
    _write(sys.stderr, line, style)


def say_json(document: Any) -> None:
    sys.stdout.write(json.dumps(document, indent=2) + "\n")
    sys.stdout.flush()


def say_fields(fields: dict[str, str | None]) -> None:
    """Those that have a value, aligned."""
    width = max(len(name) for name, value in fields.items() if value)
    for name, value in fields.items():
        if value:
            say(f"{name:{width}}  {value}", _colour(name, value))


def say_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """Aligned in a terminal. In a pipe, with tabs between the cells, and times in full."""
    if not _is_terminal(sys.stdout):
        for row in [header, *rows]:
            dated = (cell.isoformat() if isinstance(cell, datetime) else cell for cell in row)
            sys.stdout.write("\t".join(map(_cell, dated)) + "\n")
        sys.stdout.flush()
        return
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, pad_edge=False)
    for name in header:
        table.add_column(Text(harmless(name)), no_wrap=name in _NEVER_CUT, overflow="fold")
    for row in rows:
        cells = zip(header, map(_cell, row), strict=True)
        table.add_row(*(Text(cell, _colour(name, cell)) for name, cell in cells))
    _console(sys.stdout).print(table)


@contextlib.contextmanager
def below_the_lines(display: "RenderableType") -> Iterator[None]:
    """Keeps a changing display at the foot of the terminal, if there is one, and then clears it."""
    if not _is_terminal(sys.stderr):
        yield
        return
    from rich.live import Live

    _live.append(_console(sys.stderr))
    try:
        with Live(
            display,
            console=_live[-1],
            refresh_per_second=10,
            transient=True,
            redirect_stdout=False,  # It may be a pipe.
            redirect_stderr=False,
        ):
            yield
    finally:
        _live.pop()


@contextlib.contextmanager
def set_up() -> Iterator[None]:
    """Shows the client's warnings, and lets no character fail a stream's encoding."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    logging.getLogger("fitd").addHandler(handler := _Notes())
    try:
        yield
    finally:
        logging.getLogger("fitd").removeHandler(handler)


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        note(record.getMessage(), "yellow")


def _is_terminal(stream: TextIO) -> bool:
    return stream.isatty() and os.environ.get("TERM") != "dumb"


def _console(stream: TextIO) -> "Console":
    from rich.console import Console

    return Console(file=stream, markup=False, emoji=False, highlight=False)


def _write(stream: TextIO, line: str, style: str) -> None:
    if _is_terminal(stream):
        shown = _live[-1] if _live else _console(stream)
        shown.print(harmless(line), style=style, soft_wrap=True)
    else:
        stream.write(harmless(line) + "\n")
        stream.flush()


def _colour(field: str, value: str) -> str:
    return _COLOURS.get(value, "") if field.lower() == "status" else ""


def _cell(value: object) -> str:
    if isinstance(value, datetime):
        return figures.ago(value)
    if isinstance(value, float):
        return figures.number(value)
    return "" if value is None else harmless(str(value))
