"""Marks the jobs that have grouped convolutions, which TensorFlow cannot run on a TPU."""

import json
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    column = sa.Column("grouped_convolution", sa.Boolean, nullable=False, server_default=sa.false())
    op.add_column("jobs", column)
    jobs = sa.table("jobs", sa.column("id"), sa.column("spec"), sa.column("grouped_convolution"))
    connection = op.get_bind()
    # Only a job that may still be claimed needs the mark. A retry is a new job.
    unended = sa.column("status").in_(["queued", "running", "paused"])
    for job in connection.execute(sa.select(jobs.c.id, jobs.c.spec).where(unended)).all():
        if any(map(_is_grouped, json.loads(job.spec)["model"]["layers"])):
            mark = jobs.update().where(jobs.c.id == job.id).values(grouped_convolution=sa.true())
            connection.execute(mark)


def _is_grouped(layer: dict[str, Any]) -> bool:
    inner = [*layer.get("layers", []), *([layer["layer"]] if "layer" in layer else [])]
    return (
        (layer["type"].startswith("Conv") and layer.get("groups", 1) > 1)
        or layer.get("application", "").startswith("ConvNeXt")
        or any(map(_is_grouped, inner))
    )
