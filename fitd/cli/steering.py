"""Commands that change a job, a sweep or a dataset that exists."""

from typing import TYPE_CHECKING

import click

from fitd.cli import endings, options, output
from fitd.cli.completion import id_argument, job_argument, job_or_sweep_argument
from fitd.cli.options import connected

if TYPE_CHECKING:
    from fitd import Client, Job, Sweep


@click.command()
@job_or_sweep_argument
@connected
def cancel(client: "Client", as_json: bool, name: str) -> None:
    """Stop a job or a sweep for good."""
    running = client.sweep(name) if name.startswith("swp_") else client.job(name)
    _say_status(running.cancel(), as_json)


@click.command()
@job_argument
@connected
def pause(client: "Client", as_json: bool, job_id: str) -> None:
    """Set a job aside, and free its worker."""
    job = client.job(job_id).pause()
    _say_status(job, as_json, "will pause once its checkpoint is safe" * (job.status == "running"))


@click.command()
@job_argument
@options.watching
@connected
def resume(client: "Client", as_json: bool, job_id: str, watch: bool) -> None:
    """Put a paused job back in the queue."""
    job = client.job(job_id).resume()
    if watch:
        endings.finish_job(job, as_json)
    else:
        _say_status(job, as_json)


@click.command()
@job_argument
@options.watching
@connected
def retry(client: "Client", as_json: bool, job_id: str, watch: bool) -> None:
    """Go on from a failed or cancelled job's checkpoint, as a new job."""
    endings.started(client.job(job_id).retry(), watch, as_json)


@click.command()
@id_argument
@connected
def delete(client: "Client", as_json: bool, name: str) -> None:
    """Remove an ended job or a dataset, with its files."""
    if not name.startswith(("job_", "ds_")):
        raise click.BadParameter("Give the id of a job or of a dataset.", param_hint="ID")
    (client.job if name.startswith("job_") else client.dataset)(name).delete()
    if as_json:
        output.say_json({"id": name, "deleted": True})
    else:
        output.say(f"{name} is deleted.")


def _say_status(changed: "Job | Sweep", as_json: bool, outlook: str = "") -> None:
    if as_json:
        output.say_json(changed.json)
    else:
        output.say(f"{changed.id} {outlook or f'is {changed.status}'}.")
