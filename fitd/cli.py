"""The `fitd` command. It loads nothing heavy: servers and workers run as their own programs."""

import os
import sys

import click

from fitd import __version__, flags

_ELSEWHERE = {
    "up": ("service", "Run the service and one local worker."),
    "serve": ("service", "Run the service."),
    "worker": ("workers", "Pull jobs from a service and train them."),
    "token": ("service", "Create, list and revoke access tokens."),
    "backup": ("service", "Copy all that the service stores, while it runs."),
    "restore": ("service", "Make a data folder from a backup."),
}


@click.group(context_settings=flags.CONTEXT)
@click.version_option(__version__, prog_name="fitd")
def main() -> None:
    """Train Keras models behind a REST API."""


def _hand_on(name: str, package: str, summary: str) -> None:
    @main.command(
        name, help=summary, add_help_option=False, context_settings={"ignore_unknown_options": True}
    )
    @click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
    def command(arguments: tuple[str, ...]) -> None:
        # -P: a folder named `service` in the user's own project must not be imported instead.
        os.execv(sys.executable, [sys.executable, "-P", "-m", package, name, *arguments])


for _name, (_package, _summary) in _ELSEWHERE.items():
    _hand_on(_name, _package, _summary)
