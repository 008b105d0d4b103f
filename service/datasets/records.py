"""Datasets in the database, and as the API shows them."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any, Literal

import sqlalchemy as sa
from pydantic import BaseModel, Field

from fitd.errors import ConflictError, NotFoundError, suggest
from fitd.notice import Notice
from fitd.preprocessing.cells import ColumnType
from fitd.protocol.files import StoredFile
from service.access import Caller
from service.datasets.builtin import BUILTINS
from service.datasets.profile import Dialect, Part, ReadOptions
from service.db import leader_election
from service.db.database import Row, Transaction
from service.db.pages import Page, paginate
from service.db.tables import datasets, job_datasets, jobs, prepared_files, sweeps

_MAX_DUPLICATES = 50


class StoredUpload(BaseModel):
    """An upload as it arrived. It is kept until it has been read, so reading survives a restart."""

    names: list[str]
    files: list[StoredFile]
    options: ReadOptions
    imported_from: list[str] = Field([], exclude_if=lambda urls: not urls)
    """An import's URLs. It has no `files`, and `names` are those of the first files found."""
    file_count: int = Field(0, exclude_if=lambda count: not count)
    """How many files an import has found."""


class ColumnView(BaseModel):
    """A table's column, with its numbers of missing and of distinct values."""

    name: str
    type: ColumnType
    missing: int
    distinct: int = Field(description="An estimate if there are very many.")
    shape: list[int] | None = Field(
        None,
        description="`[length]` for vectors, and a typical `[height, width, channels]` for images.",
        exclude_if=lambda shape: shape is None,
    )
    pixel_range: tuple[float, float] | None = Field(
        None,
        description="The values that stand for black and white in images of more than 8 bits.",
        exclude_if=lambda ends: ends is None,
    )
    separator: str | None = Field(
        None, description="The mark between tags.", exclude_if=lambda mark: mark is None
    )


class ArrayView(BaseModel):
    """One of a dataset's arrays."""

    shape: list[int] = Field(description="The shape of one row.")
    dtype: str
    classes: list[str] | None = Field(description="The labels, if the values look like labels.")


class ReadError(BaseModel):
    """The reason why an upload could not be read."""

    code: str
    message: str


class DatasetView(BaseModel):
    """An uploaded or built-in dataset."""

    id: str
    name: str | None
    owner: str | None
    status: Literal["processing", "ready", "failed", "on_demand"] = Field(
        description="`on_demand` is a built-in dataset that is downloaded when first used."
    )
    description: str | None = None
    filenames: list[str] = Field([], description="For an import, the first 100.")
    imported_from: list[str] | None = Field(None, description="The `from` of an import.")
    kind: Literal["arrays", "table", "images", "chat"] | None = None
    rows: int | None = None
    parts: dict[Part, int] | None = None
    bytes: int | None
    sha256: str | None
    warnings: list[Notice] = []
    columns: list[ColumnView] | None = None
    dialect: Dialect | None = None
    sample_shape: list[int] | None = None
    classes: list[str] | None = None
    arrays: dict[str, ArrayView] | None = Field(None, description="By the key that a job names.")
    target: str | None = Field(None, description="The default of a job's `data.target`.")
    shards: int = Field(0, description="How many shards it is stored in. 0 for a small dataset.")
    error: ReadError | None
    shared: bool = Field(False, description="Whether other users may upload under its name.")
    implicit: bool = Field(False, description="Whether it expires once no job refers to it.")
    reused_at: datetime | None = Field(
        None, description="When an implicit upload's content was last sent again."
    )
    created_at: datetime


def to_view(row: Row) -> DatasetView:
    fields: dict[str, Any] = {**row._asdict(), "filenames": (row.upload or {}).get("names", [])}
    fields["imported_from"] = (row.upload or {}).get("imported_from")
    fields["implicit"] = row.fingerprint is not None
    if row.id in BUILTINS:
        fields |= vars(BUILTINS[row.id])
    fields |= row.profile or {}
    rows = sum(fields["parts"].values()) if "parts" in fields else None
    if columns := fields.get("columns"):
        fields["columns"] = [column.get("spelling", {}) | column for column in columns]
    shards = len(fields.get("shards", ()))
    return DatasetView.model_validate({**fields, "rows": rows, "shards": shards})


def stored_files(row: Row) -> list[StoredFile]:
    """Return a dataset's files: the upload while it is being read, and then its stored form."""
    if row.status == "processing":
        return StoredUpload.model_validate(row.upload).files
    return [StoredFile.model_validate(file) for file in (row.files or {}).values()]


def list_datasets(
    tx: Transaction, limit: int, after: str | None, name: str | None
) -> Page[DatasetView]:
    named = [] if name is None else [datasets.c.name == name]
    return paginate(tx, datasets, to_view, limit, after, *named)


def find(tx: Transaction, id_or_name: str) -> Row:
    """Return the dataset with this id or the newest with this name, or raise NotFoundError."""
    named = (datasets.c.name == id_or_name) & (datasets.c.status != "failed")
    query = sa.select(datasets).where((datasets.c.id == id_or_name) | named)
    if row := tx.first(query.order_by(datasets.c.number.desc()).limit(1)):
        return row
    recent = sa.select(datasets.c.name).where(datasets.c.name.is_not(None))
    names = [row.name for row in tx.all(recent.order_by(datasets.c.number.desc()).limit(500))]
    raise NotFoundError(
        f"There is no dataset {id_or_name!r}. {suggest(id_or_name, [*names, *BUILTINS])} "
        "To upload one, POST it to /v1/datasets."
    )


def register_builtins(tx: Transaction) -> None:
    """Add the row of each built-in dataset that has none yet."""
    for name in reversed(list(BUILTINS)):
        if not tx.count(datasets, datasets.c.id == name):
            status = "ready" if name == "digits" else "on_demand"
            tx.run(datasets.insert().values(id=name, name=name, status=status, created_at=tx.now))


def list_unread(tx: Transaction, member: str, is_leader: bool) -> Sequence[Row]:
    """Return the unread uploads of the process `member`, and for the leader the abandoned ones."""
    assigned = datasets.c.reader == member
    if is_leader:
        assigned |= leader_election.has_left(datasets.c.reader)
    return tx.all(sa.select(datasets).where(datasets.c.status == "processing", assigned))


def assign_reader(tx: Transaction, dataset_id: str, member: str) -> None:
    """Record that the process `member` is reading the upload."""
    tx.run(datasets.update().where(datasets.c.id == dataset_id).values(reader=member))


def update_unread(tx: Transaction, dataset_id: str, /, **values: Any) -> None:
    """Record what an import has learned of its files, unless its reading has ended."""
    tx.topics.add(dataset_id)
    unread = datasets.c.id == dataset_id, datasets.c.status == "processing"
    tx.run(datasets.update().where(*unread).values(values))


def finish(tx: Transaction, dataset_id: str, /, **values: Any) -> bool:
    """Record a reading's outcome. Return False if another was first, or the dataset is deleted."""
    unfinished = datasets.c.files.is_(None) & (datasets.c.status != "failed")
    tx.topics.add(dataset_id)
    changed = tx.run(
        datasets.update().where(datasets.c.id == dataset_id, unfinished).values(values)
    )
    return bool(changed.rowcount)


def replace_builtin(tx: Transaction, name: str, /, **values: Any) -> None:
    """Record a built-in dataset's files, in place of any that it had."""
    tx.topics.add(name)
    tx.run(datasets.update().where(datasets.c.id == name).values(values))


def list_duplicate_files(tx: Transaction, dataset_id: str) -> list[StoredFile]:
    """Return the files of the latest other uploads of the same bytes."""
    sha256 = tx.scalar(sa.select(datasets.c.sha256).where(datasets.c.id == dataset_id))
    duplicates = sa.select(datasets.c.status, datasets.c.files).where(
        datasets.c.sha256 == sha256, datasets.c.id != dataset_id, datasets.c.status == "ready"
    )
    latest = tx.all(duplicates.order_by(datasets.c.number.desc()).limit(_MAX_DUPLICATES))
    return [file for row in latest for file in stored_files(row)]


def exists(tx: Transaction, dataset_id: str) -> bool:
    """Return whether the dataset has neither been deleted nor failed."""
    return bool(tx.count(datasets, datasets.c.id == dataset_id, datasets.c.status != "failed"))


def delete(tx: Transaction, dataset_id: str, caller: Caller) -> None:
    """Delete a dataset's row, unless an active job or sweep uses it."""
    row = find(tx, dataset_id)
    if row.id in BUILTINS:
        raise ConflictError("Built-in datasets cannot be deleted.", code="built_in")
    if row.id != dataset_id:
        raise NotFoundError(f"A name may have several uploads, so delete by id: {row.id}.")
    caller.require_owner(row.owner, "a dataset")
    job_ids = sa.select(jobs.c.id).join(job_datasets).where(job_datasets.c.dataset_id == row.id)
    running = tx.all(sa.select(sweeps).where(sweeps.c.status == "running"))
    sweep = next((sweep.id for sweep in running if row.id in sweep.datasets), None)
    if needed_by := sweep or tx.scalar(job_ids.where(jobs.c.finished_at.is_(None)).limit(1)):
        raise ConflictError(
            f"{needed_by} still needs this dataset. Cancel it, or wait until it has ended.",
            code="in_use",
        )
    in_its_folder = prepared_files.c.key.startswith(f"datasets/{row.id}/", autoescape=True)
    tx.run(prepared_files.delete().where(in_its_folder))
    tx.run(datasets.delete().where(datasets.c.id == row.id))
    tx.topics.add(row.id)
