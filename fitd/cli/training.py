"""Commands that start from data or from a spec."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from fitd.cli import datasets, endings, failures, live, options, output, results, views
from fitd.cli.options import connected
from fitd.errors import FitdError

if TYPE_CHECKING:
    from fitd import Client

_FIELDS = {
    "target": "data.target",
    "exclude": "data.exclude",
    "model": "model",
    "epochs": "epochs",
    "batch_size": "batch_size",
    "learning_rate": "optimizer.learning_rate",
    "seed": "seed",
    "accelerator": "accelerator",
    "name": "name",
}
_SPEC_FILE = click.Path(allow_dash=True, dir_okay=False)
_spec_argument = click.argument("spec_file", metavar="SPEC", type=_SPEC_FILE)
_changes = options.pairs(
    "--set",
    "changes",
    metavar="FIELD=VALUE",
    help="Any field of the spec, such as data.test_split=0.2. Repeat it for several.",
)


@click.command()
@datasets.data_argument
@click.option("--target", "-t", metavar="COLUMN", multiple=True, help="What to predict.")
@click.option("--exclude", metavar="COLUMN", multiple=True, help="What not to learn from.")
@click.option("--model", metavar="PRESET", help="Such as mlp or cnn.  [default: fits the data]")
@click.option("--epochs", type=int, help="[default: until it stops improving]")
@click.option("--batch-size", type=int, help="[default: fits the data]")
@click.option("--learning-rate", type=float, help="[default: the optimizer's]")
@click.option("--seed", type=int, help="[default: drawn, and recorded]")
@click.option("--accelerator", type=click.Choice(["any", "tpu", "gpu", "cpu"]))
@click.option("--name", help="For the job.  [default: DATA's]")
@click.option("--spec", "spec_file", type=_SPEC_FILE, help="JSON or YAML for the rest of the job.")
@_changes
@results.folder_option
@options.reading
@connected
def train(
    client: "Client",
    as_json: bool,
    data: Sequence[str],
    spec_file: str | None,
    changes: Mapping[str, str],
    folder: Path | None,
    overrides: Any,
    **flags: Any,
) -> None:
    """Upload data, train a model on it, and download the result.

    DATA is a table, arrays, an archive, a folder of images, or the name or id of a dataset.

    \b
      fitd train houses.csv --target price
      fitd train photos/ --epochs 20
      fitd train digits --model cnn
    """
    flags["model"] = flags["model"] and {"preset": flags["model"]}
    given = {_FIELDS[name]: value for name, value in flags.items() if value not in (None, ())}
    spec = _spec(spec_file, changes, given)
    spec.setdefault("name", click.format_filename(Path(data[0]).name) or None)
    dataset = datasets.find_or_upload(client, data, overrides)
    _set(spec, {"data.dataset": dataset.id})
    kept = failures.noting(FitdError, f"To skip the upload next time, give {dataset.id} as DATA.")
    with kept if datasets.are_files(data) else contextlib.nullcontext(), _submitting("job"):
        job = client.submit(spec)
    endings.started(job, watch=True, as_json=as_json)
    download = options.command_line("download", job.id)
    with failures.noting(BaseException, f"The model is safe. To get it: {download}"):
        saved = results.save(job, [], folder)
    output.note(f"Saved the model and its reports in {saved[0].parent}/")


@click.command()
@_spec_argument
@_changes
@options.watching
@connected
def submit(
    client: "Client", as_json: bool, spec_file: str, changes: Mapping[str, str], watch: bool
) -> None:
    """Queue a job, and print its id.

    SPEC is a JSON or YAML file, or - for standard input.
    """
    spec = _spec(spec_file, changes, {})
    with _submitting("job"):
        job = client.submit(spec)
    endings.started(job, watch, as_json)


@click.command()
@_spec_argument
@_changes
@connected
def validate(client: "Client", as_json: bool, spec_file: str, changes: Mapping[str, str]) -> None:
    """Check a spec against its data, and print its model."""
    spec = _spec(spec_file, changes, {})
    with live.bar("Checking"):
        validation = client.validate(spec)
    if as_json:
        output.say_json(validation)
        return
    views.summary(validation)
    for notice in validation["warnings"]:
        views.warn(notice)


@click.command()
@_spec_argument
@_changes
@options.watching
@connected
def sweep(
    client: "Client", as_json: bool, spec_file: str, changes: Mapping[str, str], watch: bool
) -> None:
    """Start a search over a job's fields, and print its id."""
    spec = _spec(spec_file, changes, {})
    with _submitting("sweep"):
        search = client.submit_sweep(spec)
    if not as_json:
        output.say(search.id, "bold")
    if watch:
        endings.finish_sweep(search, as_json)
    elif as_json:
        output.say_json(search.json)


@contextlib.contextmanager
def _submitting(noun: str) -> Iterator[None]:
    doubt = f"The {noun} may have been made all the same. See: {options.command_line(f'{noun}s')}"
    with failures.noting(KeyboardInterrupt, doubt), live.bar("Preparing"):
        yield


def _spec(file: str | None, changes: Mapping[str, str], flags: Mapping[str, Any]) -> dict[str, Any]:
    """The file, then the flags, then --set."""
    from fitd.specfile import read_spec, read_value

    spec = {} if file is None else read_spec(file)
    try:
        values = {path: read_value(text) for path, text in changes.items()}
    except ValueError as error:
        raise click.BadParameter(output.harmless(str(error)), param_hint="--set") from None
    _set(spec, flags)
    _set(spec, values)
    return spec


def _set(spec: dict[str, Any], values: Mapping[str, Any]) -> None:
    from fitd.specfile import set_field

    for path, value in values.items():
        set_field(spec, path, value)
