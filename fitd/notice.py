"""Warnings, as datasets, jobs and predictions show them."""

from pydantic import BaseModel, Field


class Notice(BaseModel, frozen=True):
    """Something the user should know. `code` is stable; `message` is whole by itself."""

    code: str
    message: str
    column: str | None = Field(None, exclude_if=lambda column: column is None)
    """The column of a table that it concerns, if it is about just one."""
    count: int | None = Field(None, exclude_if=lambda count: count is None)
    """How many rows, cells or files it concerns."""
    lines: tuple[int, ...] = Field((), exclude_if=lambda lines: not lines)
    """The first few lines of the uploaded file that it concerns, counted from 1."""
