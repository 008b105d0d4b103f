"""Commands that use a finished job's model."""

import contextlib
import csv
import io
import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from fitd import flags
from fitd.cli import datasets, live, options, output
from fitd.cli.completion import job_argument
from fitd.cli.options import connected

if TYPE_CHECKING:
    from fitd import Client, Job

_ROWS_IN_A_TERMINAL = 50

folder_option = click.option(
    "--output",
    "-o",
    "folder",
    type=flags.FOLDER,
    help="Where to save the model.  [default: a folder named by the job's id]",
)


@click.command()
@job_argument
@click.argument("names", metavar="[ARTIFACT]...", nargs=-1)
@folder_option
@connected
def download(
    client: "Client", as_json: bool, job_id: str, names: Sequence[str], folder: Path | None
) -> None:
    """Save a job's model and reports, or only those named.

    Each file is checked against its hash. Run it again to resume.
    """
    saved = [str(path) for path in save(client.job(job_id), names, folder)]
    if as_json:
        output.say_json(saved)
    else:
        for path in saved:
            output.say(path)


@click.command()
@job_argument
@click.argument("paths", nargs=-1, required=True, type=click.Path(allow_dash=True))
@click.option("--keep", metavar="COLUMN", multiple=True, help="Echo it beside each prediction.")
@click.option("--top-k", type=click.IntRange(min=1), help="Give only the likeliest classes.")
@options.reading
@connected
def predict(
    client: "Client",
    as_json: bool,
    job_id: str,
    paths: Sequence[str],
    keep: Sequence[str],
    top_k: int | None,
    overrides: Any,
) -> None:
    """Run a job's model on new rows or images.

    PATHS is a file, images, a folder of images, or - for standard input. The result is a table in
    a terminal, and otherwise CSV.
    """
    job = client.job(job_id)
    ask = job.predict if as_json else job.predict_csv
    with _as_files(paths) as rows, live.transfer("Uploading", then="Predicting") as progress:
        answer = ask(rows, keep=keep, top_k=top_k, progress=progress, **overrides)
    if not isinstance(answer, str):
        output.say_json(answer)
    elif sys.stdout.isatty():
        _preview(answer, whole=top_k is not None)
    else:
        click.echo(answer.encode(), nl=False)


@click.command()
@job_argument
@datasets.data_argument
@options.reading
@connected
def evaluate(
    client: "Client", as_json: bool, job_id: str, data: Sequence[str], overrides: Any
) -> None:
    """Score a job's model on other data.

    DATA is what `fitd train` takes. If it has a test part, that is scored.
    """
    job = client.job(job_id)
    dataset = datasets.find_or_upload(client, data, overrides)
    with live.bar("Scoring"):
        evaluation = job.evaluate(dataset)
    if as_json:
        output.say_json(evaluation)
    else:
        scores = evaluation["scores"]
        output.say_table(["ROWS", *scores], [[evaluation["rows"], *scores.values()]])


def save(job: "Job", names: Sequence[str], folder: Path | None) -> list[Path]:
    """With no artifacts yet, asking for one gets the service's reason."""
    saved = []
    for name in names or [each["name"] for each in job.artifacts()] or ["bundle.zip"]:
        with live.transfer(name, then=f"Checking {name}") as progress:
            saved.append(job.download(name, folder or job.id, progress=progress))
    return saved


@contextlib.contextmanager
def _as_files(paths: Sequence[str]) -> Iterator[Sequence[str | Path]]:
    if list(paths) != ["-"]:
        yield paths
        return
    with tempfile.TemporaryDirectory() as folder:
        with Path(folder, "input").open("wb") as out:
            shutil.copyfileobj(sys.stdin.buffer, out)
        yield [Path(folder, "input")]


def _preview(text: str, *, whole: bool) -> None:
    """The first rows. Unless `whole`, only the highest probability, since all would not fit."""
    csv.field_size_limit(max(len(text), csv.field_size_limit()))
    rows: list[dict[str, Any]] = list(csv.DictReader(io.StringIO(text, newline="")))
    shown = rows[:_ROWS_IN_A_TERMINAL]
    for row in () if whole else shown:
        names = list(row)
        after_label = names[names.index("label") :] if "label" in names else []
        if chances := [row.pop(name) for name in after_label if name.startswith("probability_")]:
            row["probability"] = max(float(chance or "nan") for chance in chances)
    if shown:
        output.say_table(list(shown[0]), [list(row.values()) for row in shown])
    if len(rows) > len(shown):
        output.note(f"These are {len(shown)} of {len(rows):,} rows. For all, add > FILE.csv", "dim")
