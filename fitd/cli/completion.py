"""Shell completion, of commands and flags and of the ids that the service knows."""

import itertools
from collections.abc import Callable
from typing import Any

import click
from click.shell_completion import CompletionItem, get_completion_class

import fitd
from fitd.cli import output
from fitd.errors import FitdError

_NEWEST = 50


@click.command("completion")
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def script(context: click.Context, shell: str) -> None:
    """Print the script that completes fitd's commands in a shell.

    \b
    In ~/.bashrc or ~/.zshrc:  eval "$(fitd completion bash)"
    In config.fish:            fitd completion fish | source
    """
    kind = get_completion_class(shell)
    assert kind
    click.echo(kind(context.find_root().command, {}, "fitd", "_FITD_COMPLETE").source())


def ids(*lists: str) -> Callable[[click.Context, click.Parameter, str], list[CompletionItem]]:
    """Completes with the newest ids in these lists of the client's, or with none in an outage."""

    def complete(context: click.Context, _: click.Parameter, begun: str) -> list[CompletionItem]:
        if not (url := context.params.get("url")):
            return []
        try:
            with fitd.Client(url, context.params.get("token"), retry_seconds=0) as client:
                found: list[Any] = []
                for name in lists:
                    found += itertools.islice(getattr(client, name)(), _NEWEST)
        except FitdError:
            return []
        return [
            CompletionItem(
                each.id, help=output.harmless(f"{each.status} {each.name or ''}".strip())
            )
            for each in found
            if each.id.startswith(begun)
        ]

    return complete


job_argument = click.argument("job_id", metavar="JOB", shell_complete=ids("jobs"))
job_or_sweep_argument = click.argument(
    "name", metavar="JOB_OR_SWEEP", shell_complete=ids("jobs", "sweeps")
)
id_argument = click.argument("name", metavar="ID", shell_complete=ids("jobs", "sweeps", "datasets"))
