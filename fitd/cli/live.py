"""Progress as it happens: a bar in a terminal, and in any case a line for each step."""

import contextlib
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from fitd.cli import failures, figures, options, output, views
from fitd.errors import UnavailableError

if TYPE_CHECKING:
    from fitd import Job, Sweep
    from fitd.client.shapes import OnProgress

Bar = Callable[[str, float | None, str], None]
"""Takes a label, the fraction done if that is known, and a remark."""

_POLL_SECONDS = 1


@contextlib.contextmanager
def bar(label: str) -> Iterator[Bar]:
    with output.display() as console:
        if console is None:
            yield lambda *_: None
            return
        from rich.live import Live
        from rich.progress_bar import ProgressBar
        from rich.table import Table
        from rich.text import Text

        state: list[Any] = [label, None, ""]

        def draw() -> Table:
            label, done, remark = state
            row = Table.grid(padding=(0, 2))
            texts = (
                Text(output.harmless(t), no_wrap=True, overflow="ellipsis") for t in (label, remark)
            )
            gauge = ProgressBar(None if done is None else 1, done or 0, width=console.width // 4)
            row.add_row(next(texts), gauge, next(texts))
            return row

        def update(*now: Any) -> None:
            state[:] = now

        with Live(
            console=console,
            get_renderable=draw,
            refresh_per_second=10,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        ):
            yield update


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
        show(*(label, done / total, remark) if done < total else (then, None, ""))

    with bar(label) as show:
        yield progress


def follow_job(job: "Job", as_json: bool) -> None:
    """Returns when the job has ended, in whatever way. With JSON, epochs are notes."""
    epochs, tell = job.progress["epochs"], output.note if as_json else output.say
    at_most = "at most " * bool(job.spec["early_stopping"])
    with _going_on(job), bar("Starting") as show:
        _wait_in_queue(job, show)
        attempt = 1
        for kind, data in job.events():
            if kind == "epoch":
                tell(views.epoch_line(data, epochs))
            elif kind == "warning":
                views.warn(data)
            elif kind == "status":
                show(
                    "Starting" if data["status"] == "running" else data["status"].title(), None, ""
                )
                if data["attempt"] > attempt:
                    attempt = data["attempt"]
                    output.note(f"A worker was lost. Attempt {attempt} goes on.", "yellow")
                if data["status"] == "paused":
                    output.note("Paused.", "yellow")
            elif kind == "progress":
                done = (data["epoch"] + data["step"] / (data["steps"] or 1)) / epochs
                eta = data["eta_seconds"]
                left = "" if eta is None else f"{at_most}{figures.duration(eta)} left"
                show(f"Epoch {min(data['epoch'] + 1, epochs)}/{epochs}", done, left)


def follow_sweep(sweep: "Sweep", as_json: bool) -> None:
    tell, told = output.note if as_json else output.say, set()
    objective, planned = sweep.spec["objective"], sweep.spec["trials"]
    with _going_on(sweep), bar("Starting") as show:
        while True:
            for number, trial in enumerate(sweep.trials, start=1):
                if number not in told and (outcome := views.outcome(trial, objective)):
                    told.add(number)
                    tell(f"Trial {number}/{planned}  {views.settings(trial)}  {outcome}")
            if sweep.done:
                return
            best = f"best {views.outcome(sweep.best, objective)}" if sweep.best else ""
            show(f"{len(told)}/{planned} trials", len(told) / planned, best)
            a_moment(sweep)


def a_moment(running: "Job | Sweep") -> None:
    """Waits a little, or until the end, and refreshes it. How it ended is for the caller."""
    from fitd import JobFailedError

    with contextlib.suppress(TimeoutError, JobFailedError):
        running.wait(_POLL_SECONDS)


def _wait_in_queue(job: "Job", show: Bar) -> None:
    """No event tells of a move in the queue, so this asks. A short wait is not worth a line."""
    pause, told = 0.05, None
    while job.queue:
        reason = job.queue["reason"]
        show("Queued", None, reason)
        if pause == _POLL_SECONDS and reason != told:
            output.note(f"Queued: {(told := reason)}.")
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
