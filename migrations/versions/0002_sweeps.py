"""Sweeps and their trials."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("jobs", sa.Column("sweep", sa.Text()))
    op.create_index("ix_jobs_sweep", "jobs", ["sweep"])
    op.create_table(
        "sweeps",
        sa.Column("number", sa.Integer(), primary_key=True),
        sa.Column("id", sa.Text(), nullable=False, unique=True),
        sa.Column("owner", sa.Text()),
        sa.Column("status", sa.Text(), nullable=False, index=True),
        sa.Column("spec", sa.JSON(), nullable=False),
        sa.Column("datasets", sa.JSON(), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("finished_at", sa.Double()),
    )
    op.create_table(
        "trials",
        sa.Column("sweep_id", sa.Text(), sa.ForeignKey("sweeps.id"), primary_key=True),
        sa.Column("number", sa.Integer(), primary_key=True),
        sa.Column("job_id", sa.Text(), sa.ForeignKey("jobs.id", ondelete="SET NULL"), index=True),
        sa.Column("point", sa.JSON(), nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("objective", sa.Double()),
        sa.Column("curve", sa.JSON()),
        sa.Column("error", sa.Text()),
    )
