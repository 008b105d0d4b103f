"""Uploaded weights in the database, and as the API shows them."""

import math
from datetime import datetime

import sqlalchemy as sa
from pydantic import BaseModel, Field

from fitd.errors import ConflictError, NotFoundError
from fitd.protocol.files import StoredFile
from service.access import Caller
from service.db.database import Row, Transaction
from service.db.pages import Page, paginate
from service.db.tables import jobs, sweeps, weights

ID_PREFIX = "wts"


class TensorView(BaseModel):
    """One array of weights."""

    name: str = Field(description="Its place in the file, such as `layers/dense/vars/0`.")
    shape: list[int]


class WeightsView(BaseModel):
    """An uploaded `.weights.h5` or `.keras` file, which `init_from` may name."""

    id: str
    name: str | None
    owner: str | None
    filename: str
    bytes: int
    sha256: str
    has_model: bool = Field(description="Whether the file also describes the model's layers.")
    parameters: int
    tensors: list[TensorView]
    implicit: bool = Field(False, description="Whether it expires once no job refers to it.")
    reused_at: datetime | None = Field(
        None, description="When an implicit upload's content was last sent again."
    )
    created_at: datetime


def to_view(row: Row) -> WeightsView:
    derived = {
        "has_model": "config" in row.files,
        "implicit": row.fingerprint is not None,
        "parameters": sum(map(math.prod, row.shapes.values())),
        "tensors": [{"name": name, "shape": shape} for name, shape in row.shapes.items()],
    }
    return WeightsView.model_validate(row._asdict() | derived)


def is_weights_id(init_from: str | None) -> bool:
    return (init_from or "").startswith(f"{ID_PREFIX}_")


def stored_files(row: Row) -> dict[str, StoredFile]:
    """Return the file of `tensors`, and that of the model's `config` if the upload had one."""
    return {name: StoredFile.model_validate(file) for name, file in row.files.items()}


def list_weights(tx: Transaction, limit: int, after: str | None) -> Page[WeightsView]:
    return paginate(tx, weights, to_view, limit, after)


def find(tx: Transaction, weights_id: str) -> Row:
    """Return the row with this id, or raise NotFoundError."""
    if row := tx.first(sa.select(weights).where(weights.c.id == weights_id)):
        return row
    raise NotFoundError(
        f"There are no weights {weights_id[:100]!r}. To upload some, POST them to /v1/weights."
    )


def delete(tx: Transaction, weights_id: str, caller: Caller) -> None:
    """Delete the row, unless a job or a sweep that has not ended starts from these weights."""
    caller.require_owner(find(tx, weights_id).owner, "weights")
    running = tx.all(sa.select(sweeps.c.id, sweeps.c.spec).where(sweeps.c.status == "running"))
    sweep = next((sweep.id for sweep in running if weights_id in starting_points(sweep)), None)
    unended = sa.select(jobs.c.id).where(
        jobs.c.init_from == weights_id, jobs.c.finished_at.is_(None)
    )
    if needed_by := sweep or tx.scalar(unended.limit(1)):
        raise ConflictError(
            f"{needed_by} still needs these weights. Cancel it, or wait until it has ended.",
            code="in_use",
        )
    tx.run(weights.delete().where(weights.c.id == weights_id))


def starting_points(sweep: Row) -> list[object]:
    """Return each value that `init_from` may have in a sweep's trials."""
    varied = sweep.spec["parameters"].get("init_from", {})
    return [sweep.spec["job"].get("init_from"), *(varied.get("values") or [])]
