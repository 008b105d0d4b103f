"""Commands that look at jobs, sweeps and workers."""

from collections.abc import Callable
from datetime import datetime
from typing import TYPE_CHECKING, Any

import click

from fitd.cli import endings, live, options, output, views
from fitd.cli.completion import id_argument, ids, job_argument, job_or_sweep_argument
from fitd.cli.options import connected

if TYPE_CHECKING:
    from fitd import Client, Job, Sweep

_STATUSES = ["queued", "running", "paused", "succeeded", "failed", "cancelled"]


@click.command()
@click.option("--status", type=click.Choice(_STATUSES))
@click.option("--name")
@click.option("--owner")
@click.option("--sweep", metavar="ID", shell_complete=ids("sweeps"))
@options.pairs("--metadata", metavar="KEY=VALUE", help="Repeat it for several.")
@options.limit
@connected
def jobs(client: "Client", as_json: bool, limit: int, **filters: Any) -> None:
    """List jobs, newest first."""

    def row(job: "Job") -> list[object]:
        epochs = f"{job.progress['epoch']}/{job.progress['epochs']}"
        return [job.id, job.name, job.status, epochs, views.loss(job), job.created_at]

    header = ["ID", "NAME", "STATUS", "EPOCHS", "LOSS", "CREATED"]
    views.listing(client.jobs(**filters), limit, as_json, "jobs", header, row)


@click.command()
@options.limit
@connected
def sweeps(client: "Client", as_json: bool, limit: int) -> None:
    """List sweeps, newest first."""

    def row(sweep: "Sweep") -> list[object]:
        trials = f"{len(sweep.trials)}/{sweep.spec['trials']}"
        best = sweep.best and views.outcome(sweep.best, sweep.spec["objective"])
        return [sweep.id, sweep.name, sweep.status, trials, best, sweep.created_at]

    header = ["ID", "NAME", "STATUS", "TRIALS", "BEST", "CREATED"]
    views.listing(client.sweeps(), limit, as_json, "sweeps", header, row)


@click.command()
@connected
def workers(client: "Client", as_json: bool) -> None:
    """List workers, and what each is training."""
    found = client.workers()
    if as_json:
        output.say_json(found)
    elif not found:
        output.note("No worker is there. Start one with `fitd worker`.")
    else:
        rows = [
            [
                *(worker["id"], worker["status"], f"{worker['replicas']} x {worker['kind']}"),
                *(worker["backend"], worker["job"], datetime.fromisoformat(worker["last_seen_at"])),
            ]
            for worker in found
        ]
        output.say_table(["ID", "STATUS", "DEVICE", "BACKEND", "JOB", "SEEN"], rows)


@click.command()
@id_argument
@connected
def show(client: "Client", as_json: bool, name: str) -> None:
    """Describe a job, a sweep or a dataset."""
    find, describe = _kind(client, name)
    found = find(name)
    if as_json:
        output.say_json(found.json)
        return
    describe(found)
    for notice in found.json.get("warnings", []):
        views.warn(notice)


@click.command()
@job_or_sweep_argument
@connected
def watch(client: "Client", as_json: bool, name: str) -> None:
    """Follow a job or a sweep to its end. Exits with 1 unless it succeeds."""
    if name.startswith("swp_"):
        endings.finish_sweep(client.sweep(name), as_json)
    else:
        endings.finish_job(client.job(name), as_json)


@click.command()
@job_argument
@click.option("--follow", "-f", is_flag=True, help="Go on until the job has ended.")
@connected
def logs(client: "Client", as_json: bool, job_id: str, follow: bool) -> None:
    """Print a job's log."""
    job, shown = client.job(job_id), 0
    while True:
        text = job.logs()
        lines = text.removesuffix("\n").split("\n") if text else []
        for line in [] if as_json else lines[shown:]:
            output.say(line.expandtabs())
        if job.done or not follow:
            break
        shown = len(lines)
        live.a_moment(job)
    if as_json:
        output.say_json(lines)


def _kind(client: "Client", name: str) -> tuple[Callable[[str], Any], Callable[[Any], None]]:
    """How to find what has this id or name, and how to describe it."""
    if name.startswith("job_"):
        return client.job, views.job
    if name.startswith("swp_"):
        return client.sweep, views.sweep
    return client.dataset, views.dataset
