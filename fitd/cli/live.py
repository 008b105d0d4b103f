"""Progress as it happens: a bar in a terminal, and in any case a line for each step."""

import contextlib
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

from fitd.cli import failures, figures, options, output, views
from fitd.errors import UnavailableError

if TYPE_CHECKING:
    from rich.console import Console, RenderResult

    from fitd import Job, Sweep
    from fitd.client.shapes import OnProgress, Progress

_POLL_SECONDS = 1


class Bar:
    """One line at the foot of a terminal. rich draws it ten times a second."""

    def __init__(self, label: str) -> None:
        self.show(label)

    def show(self, label: str, done: float | None = None, remark: str = "") -> None:
        """`done` is a fraction. Without it, the bar pulses."""
        self._state = output.harmless(label), done, output.harmless(remark)

    def __rich_console__(self, console: "Console", _options: object) -> "RenderResult":
        from rich.progress_bar import ProgressBar
        from rich.table import Table
        from rich.text import Text

        label, done, remark = self._state
        gauge = ProgressBar(None if done is None else 1, done or 0, width=console.width // 4)
        row = Table.grid(padding=(0, 2))
        row.add_row(Text(label, no_wrap=True), gauge, Text(remark, no_wrap=True))
        yield row


@contextlib.contextmanager
def bar(label: str) -> Iterator[Bar]:
    """Without a terminal, it is never drawn."""
    with output.below_the_lines(shown := Bar(label)):
        yield shown


@contextlib.contextmanager
def transfer(label: str, then: str) -> "Iterator[OnProgress]":
    """`then` is the label once every byte has gone, while the other end works."""
    first: list[tuple[float, int]] = []

    def progress(done: int, total: int) -> None:
        first[:] = first or [(time.monotonic(), done)]
        seconds, moved = time.monotonic() - first[0][0], done - first[0][1]
        remark = f"{figures.size(done)} of {figures.size(total)}"
        if seconds > 0.5 and moved > 0:
            left = figures.duration((total - done) * seconds / moved)
            remark += f", {figures.size(moved / seconds)}/s, {left} left"
        if done < total:
            shown.show(label, done / total, remark)
        else:
            shown.show(then)

    with bar(label) as shown:
        yield progress


def follow_job(job: "Job", as_json: bool) -> None:
    """Returns when the job has ended, in whatever way. With JSON, epochs are notes."""
    tell, attempt = output.note if as_json else output.say, 1
    with _going_on(job), bar("Starting") as shown:
        _wait_in_queue(job, shown)
        for kind, data in job.events():
            if kind == "epoch":
                tell(views.epoch_line(data, job.progress["epochs"]))
            elif kind == "warning":
                views.warn(data)
            elif kind == "progress":
                _show_progress(shown, data, may_stop_early=bool(job.spec["early_stopping"]))
            elif kind == "status":
                shown.show("Starting" if data["status"] == "running" else data["status"].title())
                if data["status"] == "paused":
                    output.note("Paused.", "yellow")
                elif data["attempt"] > attempt:
                    attempt = data["attempt"]
                    output.note(f"A worker was lost. Attempt {attempt} goes on.", "yellow")


def follow_sweep(sweep: "Sweep", as_json: bool) -> None:
    tell, told = output.note if as_json else output.say, set()
    objective, planned = sweep.spec["objective"], sweep.spec["trials"]
    with _going_on(sweep), bar("Starting") as shown:
        while True:
            for number, trial in enumerate(sweep.trials, start=1):
                if number not in told and (outcome := views.outcome(trial, objective)):
                    told.add(number)
                    tell(f"Trial {number}/{planned}  {views.settings(trial)}  {outcome}")
            if sweep.done:
                return
            best = f"best {views.outcome(sweep.best, objective)}" if sweep.best else ""
            shown.show(f"{len(told)}/{planned} trials", len(told) / planned, best)
            a_moment(sweep)


def a_moment(running: "Job | Sweep") -> None:
    """Waits a little, or until the end, and refreshes it. How it ended is for the caller."""
    from fitd import JobFailedError

    with contextlib.suppress(TimeoutError, JobFailedError):
        running.wait(_POLL_SECONDS)


def _show_progress(shown: Bar, progress: "Progress", may_stop_early: bool) -> None:
    epoch, epochs, eta = progress["epoch"], progress["epochs"], progress["eta_seconds"]
    if not progress["steps"]:
        shown.show("Starting")
    elif epoch >= epochs:
        shown.show("Scoring and saving")
    else:
        done = (epoch + progress["step"] / progress["steps"]) / epochs
        left = f"{'at most ' * may_stop_early}{figures.duration(eta)} left" if eta else ""
        shown.show(f"Epoch {epoch + 1}/{epochs}", done, left)


def _wait_in_queue(job: "Job", shown: Bar) -> None:
    """No event tells of a move in the queue, so this asks. A short wait is not worth a line."""
    pause, told = 0.05, None
    while job.queue:
        reason = job.queue["reason"]
        shown.show("Queued", None, reason)
        if pause == _POLL_SECONDS and reason != told:
            output.note(f"Queued: {reason}.")
            told = reason
        time.sleep(pause)
        pause = min(2 * pause, _POLL_SECONDS)
        job.refresh()


@contextlib.contextmanager
def _going_on(running: "Job | Sweep") -> Iterator[None]:
    watch, cancel = (options.command_line(verb, running.id) for verb in ("watch", "cancel"))
    noun = type(running).__name__.lower()
    with (
        failures.noting(KeyboardInterrupt, f"To stop it:    {cancel}"),
        failures.noting(KeyboardInterrupt, f"To follow it:  {watch}"),
        failures.noting(KeyboardInterrupt, f"The {noun} goes on."),
        failures.noting(UnavailableError, f"Once it is back, follow the {noun} with: {watch}"),
    ):
        yield
