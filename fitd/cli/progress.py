"""Follows jobs, sweeps and transfers, with a line for each step and, in a terminal, a bar."""

import contextlib
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

from fitd.cli import errors, formatting, options, output, reports, views
from fitd.errors import UnavailableError

if TYPE_CHECKING:
    from rich.console import Console, RenderResult

    from fitd import Job, Sweep
    from fitd.client.types import Progress, ProgressCallback

_POLL_SECONDS = 1


class StatusLine:
    """A label, a progress bar and a detail, which rich redraws at the bottom of the terminal."""

    def __init__(self, label: str) -> None:
        self.update(label)

    def update(self, label: str, done: float | None = None, detail: str = "") -> None:
        """Set what is shown. `done` is a fraction from 0 to 1, and without it the bar pulses."""
        self._state = output.escape(label), done, output.escape(detail)

    def __rich_console__(self, console: "Console", _options: object) -> "RenderResult":
        from rich.progress_bar import ProgressBar
        from rich.table import Table
        from rich.text import Text

        label, done, detail = self._state
        bar = ProgressBar(None if done is None else 1, done or 0, width=console.width // 4)
        row = Table.grid(padding=(0, 2))
        row.add_row(Text(label, no_wrap=True), bar, Text(detail, no_wrap=True))
        yield row


@contextlib.contextmanager
def status_line(label: str) -> Iterator[StatusLine]:
    """Show a status line for the length of the block. Without a terminal, nothing is drawn."""
    with output.live_display(status := StatusLine(label)):
        yield status


@contextlib.contextmanager
def transfer(label: str, then: str) -> "Iterator[ProgressCallback]":
    """Show an upload or a download, and yield the callback that the client reports bytes to.

    Once every byte has been transferred, the label changes to `then`.
    """
    start: list[tuple[float, int]] = []

    def on_progress(done: int, total: int) -> None:
        start[:] = start or [(time.monotonic(), done)]
        seconds, transferred = time.monotonic() - start[0][0], done - start[0][1]
        detail = f"{formatting.size(done)} of {formatting.size(total)}"
        if seconds > 0.5 and transferred > 0:
            left = formatting.duration((total - done) * seconds / transferred)
            detail += f", {formatting.size(transferred / seconds)}/s, {left} left"
        if done < total:
            status.update(label, done / total, detail)
        else:
            status.update(then)

    with status_line(label) as status:
        yield on_progress


def _stream_job(job: "Job", as_json: bool) -> None:
    """Print a job's epochs until it ends in any way. With --json they go to standard error."""
    print_step, attempt = output.print_note if as_json else output.print_line, 1
    with _hints_if_disconnected(job), status_line("Starting") as status:
        _wait_in_queue(job, status)
        for kind, data in job.events():
            if kind == "epoch":
                print_step(views.format_epoch(data, job.progress["epochs"]))
            elif kind == "warning":
                views.print_warnings([data])
            elif kind == "progress":
                _show_progress(status, data, may_stop_early=bool(job.spec["early_stopping"]))
            elif kind == "status":
                status.update("Starting" if data["status"] == "running" else data["status"].title())
                if data["status"] == "paused":
                    output.print_note("Paused.", "yellow")
                elif data["attempt"] > attempt:
                    attempt = data["attempt"]
                    output.print_note(f"A worker was lost. This is attempt {attempt}.", "yellow")


def _poll_sweep(sweep: "Sweep", as_json: bool) -> None:
    """Print each trial as it finishes, until the sweep ends in any way."""
    print_step, printed = output.print_note if as_json else output.print_line, set()
    objective, planned = sweep.spec["objective"], sweep.spec["trials"]
    with _hints_if_disconnected(sweep), status_line("Starting") as status:
        while True:
            for number, trial in enumerate(sweep.trials, start=1):
                if number not in printed and (outcome := views.format_outcome(trial, objective)):
                    printed.add(number)
                    parameters = views.format_parameters(trial)
                    print_step(f"Trial {number}/{planned}  {parameters}  {outcome}")
            if sweep.done:
                return
            best = f"best {views.format_outcome(sweep.best, objective)}" if sweep.best else ""
            status.update(f"{len(printed)}/{planned} trials", len(printed) / planned, best)
            wait_briefly(sweep)


def wait_briefly(record: "Job | Sweep") -> None:
    """Wait a second, or until the job or sweep ends, and refresh it. A failure is not raised."""
    from fitd import JobFailedError

    with contextlib.suppress(TimeoutError, JobFailedError):
        record.wait(_POLL_SECONDS)


def _show_progress(status: StatusLine, progress: "Progress", may_stop_early: bool) -> None:
    epoch, epochs, eta = progress["epoch"], progress["epochs"], progress["eta_seconds"]
    if not progress["steps"]:
        status.update("Starting")
    elif epoch >= epochs:
        status.update("Scoring and saving")
    else:
        done = (epoch + progress["step"] / progress["steps"]) / epochs
        left = f"{'at most ' * may_stop_early}{formatting.duration(eta)} left" if eta else ""
        status.update(f"Epoch {epoch + 1}/{epochs}", done, left)


def _wait_in_queue(job: "Job", status: StatusLine) -> None:
    """Poll until the job leaves the queue, since no event reports a change of position.

    The reason for waiting is printed only if the wait is a long one.
    """
    delay, last_reason = 0.05, None
    while job.queue:
        reason = job.queue["reason"]
        status.update("Queued", None, reason)
        if delay == _POLL_SECONDS and reason != last_reason:
            output.print_note(f"Queued: {reason}.")
            last_reason = reason
        time.sleep(delay)
        delay = min(2 * delay, _POLL_SECONDS)
        job.refresh()


@contextlib.contextmanager
def _hints_if_disconnected(record: "Job | Sweep") -> Iterator[None]:
    """Tell the user how to follow or cancel the job or sweep after Ctrl-C or an outage."""
    watch, cancel = (options.command_line(verb, record.id) for verb in ("watch", "cancel"))
    noun = type(record).__name__.lower()
    with (
        errors.note_on(KeyboardInterrupt, f"To stop it:    {cancel}"),
        errors.note_on(KeyboardInterrupt, f"To follow it:  {watch}"),
        errors.note_on(KeyboardInterrupt, f"The {noun} has not been stopped."),
        errors.note_on(UnavailableError, f"Once it is back, follow the {noun} with: {watch}"),
    ):
        yield


def report_new_job(job: "Job", watch: bool, as_json: bool) -> None:
    """Print a new job's id, and follow the job if `watch` is set.

    Scripts rely on the id being the first line of the output, and without `watch` the only one.
    """
    if not as_json:
        output.print_line(job.id, "bold")
    if watch:
        watch_job(job, as_json)
        return
    views.print_warnings(job.warnings)
    if as_json:
        output.print_json(job.json)


def watch_job(job: "Job", as_json: bool) -> None:
    """Follow a job to its end and print its result. Raises JobFailedError unless it succeeds."""
    _stream_job(job, as_json)
    if as_json:
        output.print_json(job.json)
    elif job.result:
        views.print_result(job)
        reports.print_highlights(job)
    with errors.note_on(Exception, f"For its log: {options.command_line('logs', job.id)}"):
        job.wait()


def watch_sweep(sweep: "Sweep", as_json: bool) -> None:
    """Follow a sweep to its end and print its best trial. Raises unless it succeeds."""
    _poll_sweep(sweep, as_json)
    if as_json:
        output.print_json(sweep.json)
    elif sweep.best:
        output.print_line(f"Best: {views.format_best_trial(sweep)}", "green")
    sweep.wait()
