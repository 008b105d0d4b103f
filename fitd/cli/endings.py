"""How the commands that start or follow something end."""

from typing import TYPE_CHECKING

from fitd.cli import failures, live, options, output, views

if TYPE_CHECKING:
    from fitd import Job, Sweep


def started(job: "Job", watch: bool, as_json: bool) -> None:
    """The id is the first line of the output, and without `watch` the only one."""
    if not as_json:
        output.say(job.id, "bold")
    if watch:
        finish_job(job, as_json)
        return
    for notice in job.warnings:
        views.warn(notice)
    if as_json:
        output.say_json(job.json)


def finish_job(job: "Job", as_json: bool) -> None:
    live.follow_job(job, as_json)
    if as_json:
        output.say_json(job.json)
    elif job.result:
        views.result(job)
    with failures.noting(Exception, f"For its log: {options.command_line('logs', job.id)}"):
        job.wait()


def finish_sweep(sweep: "Sweep", as_json: bool) -> None:
    live.follow_sweep(sweep, as_json)
    if as_json:
        output.say_json(sweep.json)
    elif sweep.best:
        output.say(f"Best: {views.best(sweep)}", "green")
    sweep.wait()
