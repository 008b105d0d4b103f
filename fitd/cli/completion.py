"""Shell completion of commands, flags, and the ids of jobs, sweeps and datasets."""

import itertools
from collections.abc import Callable
from typing import Any

import click
from click.shell_completion import CompletionItem, get_completion_class

import fitd
from fitd.cli import output
from fitd.errors import FitdError

_MAX_IDS_PER_LIST = 50


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print the script that completes fitd's commands in a shell.

    \b
    In ~/.bashrc or ~/.zshrc:  eval "$(fitd completion bash)"
    In config.fish:            fitd completion fish | source
    """
    completion_class = get_completion_class(shell)
    assert completion_class
    click.echo(completion_class(context.find_root().command, {}, "fitd", "_FITD_COMPLETE").source())


def complete_ids(*lists: str) -> Callable[..., list[CompletionItem]]:
    """Return a callback that offers the newest ids from these list methods of the client.

    It offers nothing if the service does not answer.
    """

    def complete(context: click.Context, _: click.Parameter, prefix: str) -> list[CompletionItem]:
        if not (url := context.params.get("url")):
            return []
        try:
            with fitd.Client(url, context.params.get("token"), retry_seconds=0) as client:
                records: list[Any] = []
                for name in lists:
                    records += itertools.islice(getattr(client, name)(), _MAX_IDS_PER_LIST)
        except FitdError:
            return []
        matches = (record for record in records if record.id.startswith(prefix))
        hints = {r.id: f"{r.json.get('status', '')} {r.name or ''}" for r in matches}
        return [CompletionItem(id, help=output.escape(hint.strip())) for id, hint in hints.items()]

    return complete


job_argument = click.argument("job_id", metavar="JOB", shell_complete=complete_ids("jobs"))
job_or_sweep_argument = click.argument(
    "name", metavar="JOB_OR_SWEEP", shell_complete=complete_ids("jobs", "sweeps")
)
id_argument = click.argument(
    "name", metavar="ID", shell_complete=complete_ids("jobs", "sweeps", "datasets", "list_weights")
)
