"""What the commands that talk to a service have in common."""

import functools
import shlex
from collections.abc import Callable
from typing import Any

import click
from click.core import ParameterSource

import fitd
from fitd import flags

_READ_OPTIONS = (
    "delimiter", "encoding", "header", "columns", "decimal",
    "day_first", "year_first", "latest_year", "sheet",
)  # fmt: skip


def connected(command: Callable[..., None]) -> Callable[..., None]:
    """Adds --url, --token and --json. The command gets a client first, and `as_json`."""

    @flags.service_address
    @flags.flag("--json", "Print the result as JSON.", is_flag=True)
    @functools.wraps(command)
    def run(url: str, token: str | None, json: bool, **given: Any) -> None:
        with fitd.Client(url, token) as client:
            command(client, as_json=json, **given)

    return run


def reading(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the overrides of what is detected in a table. The command gets them as `overrides`."""

    @click.option("--delimiter", metavar="CHAR", help="One character, tab or whitespace.")
    @click.option("--encoding", metavar="NAME", help="Such as utf-8 or cp1252.")
    @click.option("--header/--no-header", default=None, help="Whether row 1 names the columns.")
    @click.option("--columns", metavar="A,B,C", help="Names for the columns, in order.")
    @click.option("--decimal", type=click.Choice([".", ","]), help="The decimal mark.")
    @click.option("--day-first/--month-first", default=None, help="How to read 01/02/2024.")
    @click.option("--year-first/--year-last", default=None, help="How to read 23-01-02.")
    @click.option("--latest-year", type=int, help="The last year that two digits can stand for.")
    @click.option("--sheet", metavar="NAME", help="A workbook's sheet, by name or number.")
    @functools.wraps(command)
    def run(*arguments: Any, **given: Any) -> None:
        command(*arguments, overrides={name: given.pop(name) for name in _READ_OPTIONS}, **given)

    return run


def _pairs(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> dict[str, str]:
    if bad := next((each for each in given if "=" not in each[1:]), None):
        raise click.BadParameter(f"Write {bad!r} as NAME=VALUE.")
    return {name: value for name, _, value in (each.partition("=") for each in given)}


def pairs(*names: str, metavar: str, help: str) -> Callable[[flags.Command], flags.Command]:
    """An option that is repeated to build a dict."""
    return click.option(*names, metavar=metavar, help=help, multiple=True, callback=_pairs)


limit = click.option(
    "-n", "--limit", type=click.IntRange(min=0), default=20, show_default=True, help="0 for all."
)
watching = click.option("--watch", "-w", is_flag=True, help="Follow it to its end.")


def was_typed(option: str) -> bool:
    return click.get_current_context().get_parameter_source(option) is ParameterSource.COMMANDLINE


def command_line(*words: str) -> str:
    """A command for the user to run next, at the same service."""
    url = ["--url", click.get_current_context().params["url"]] if was_typed("url") else []
    return shlex.join(["fitd", *words, *url])
