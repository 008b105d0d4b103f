"""Commands for datasets."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from fitd.cli import figures, live, options, output, views
from fitd.cli.options import connected
from fitd.errors import NotFoundError, suggest

if TYPE_CHECKING:
    from fitd import Client, Dataset

data_argument = click.argument("data", nargs=-1, required=True, type=click.Path())


@click.command()
@click.argument("paths", nargs=-1, required=True, type=click.Path())
@click.option("--name", help="Jobs can then use the name, which means its newest upload.")
@options.reading
@connected
def upload(
    client: "Client", as_json: bool, paths: Sequence[str], name: str | None, overrides: Any
) -> None:
    """Make a dataset from files or a folder, and print its id."""
    dataset = _upload(client, paths, name, overrides)
    if as_json:
        output.say_json(dataset.json)
    else:
        output.say(dataset.id)


@click.command()
@click.option("--name", help="Only the uploads with this name.")
@options.limit
@connected
def datasets(client: "Client", as_json: bool, name: str | None, limit: int) -> None:
    """List datasets, newest first."""

    def row(found: "Dataset") -> list[object]:
        size = figures.size(found.bytes) if found.bytes else None
        label = found.name or f"({', '.join(found.filenames)})"
        return [found.id, label, found.status, found.kind, found.rows, size, found.created_at]

    header = ["ID", "NAME", "STATUS", "KIND", "ROWS", "SIZE", "CREATED"]
    views.listing(client.datasets(name=name), limit, as_json, "datasets", header, row)


def are_files(data: Sequence[str]) -> bool:
    """Or else `data` names a dataset. A file comes before a dataset of the same name."""
    return len(data) > 1 or os.path.exists(data[0])  # noqa: PTH110 (that raises on a long name)


def find_or_upload(client: "Client", data: Sequence[str], overrides: Any) -> "Dataset":
    if are_files(data):
        return _upload(client, data, None, overrides)
    try:
        dataset = client.dataset(data[0])
    except NotFoundError:
        known = [each.name for each in client.datasets() if each.name]
        nearest = suggest(data[0], [*known, *map(str, Path().iterdir())])
        raise NotFoundError(f"There is no file or dataset {data[0]!r}. {nearest}") from None
    if any(value is not None for value in overrides.values()):
        raise click.UsageError("A dataset has been read already. Give its file to read it anew.")
    return dataset.wait()


def _upload(client: "Client", paths: Sequence[str], name: str | None, overrides: Any) -> "Dataset":
    with live.transfer("Uploading", then="Reading") as progress:
        dataset = client.upload(*paths, name=name, progress=progress, **overrides)
    output.note(f"Uploaded {views.contents(dataset)} as {dataset.id}.")
    for notice in dataset.warnings:
        views.warn(notice)
    return dataset
