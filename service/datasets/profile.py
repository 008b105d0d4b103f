"""What reading a dataset takes, and what it tells.

A reader writes the stored form into an empty folder and returns its profile:

arrays  `<part>_x.npy` and `<part>_y.npy` for each part: C order, native byte order, no objects.
        `x` is finite. `y` is numbers or strings; one-hot labels are stored as indices, and a
        single column as a vector.
table   `table.parquet`: Float64 or Int64 for numbers, Datetime for times, otherwise String;
        null where missing. Rows lie part after part, in the order of `parts`.
        `original.parquet`: the same rows as they were written, for the columns in which reading
        may have changed a cell. Absent if there are none, or if their spelling is of version 1.
images  `images.parquet`: `name` (the path in the archive), `label` and `image` (the file's own
        bytes, known to decode). Rows lie part after part, in the order of `parts`.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from fitd.notice import Notice
from fitd.preprocessing.cells import ColumnType, Spelling
from fitd.protocol import Part as Part


@dataclass(frozen=True)
class Upload:
    """A received file. `name` is the user's: a hint for the format, and never a path."""

    name: str
    path: Path


class ReadOptions(BaseModel):
    """Overrides of what would be detected in a file."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    delimiter: str | None = Field(None, description="Such as `;`, `::`, `tab` or `whitespace`.")
    encoding: str | None = Field(
        None, description="Of a table, or of the names in an archive. Such as `utf-8` or `cp1252`."
    )
    header: bool | None = Field(None, description="Whether the first row names the columns.")
    columns: list[str] | None = Field(None, description="Names for the columns, in order.")
    decimal: Literal[".", ","] | None = None
    day_first: bool | None = Field(None, description="Whether 01/02/2024 is in February.")
    year_first: bool | None = Field(
        None, description="Whether 23-01-02 is in 2023.", exclude_if=lambda given: given is None
    )
    latest_year: int | None = Field(
        None,
        ge=1100,
        le=2999,
        description="The last year that two digits can stand for.",
        exclude_if=lambda given: given is None,
    )
    sheet: str | None = Field(None, description="A workbook's sheet, by name or number from 1.")


class Dialect(BaseModel):
    """How a table was written. What does not apply to its format is null."""

    format: str
    delimiter: str | None = None
    encoding: str | None = None
    header: bool | None = None
    decimal: Literal[".", ","] | None = None
    day_first: bool | None = None
    sheet: str | None = None


class Column(BaseModel):
    name: str
    type: ColumnType
    missing: int
    distinct: int
    spelling: Spelling = Spelling()


class Profile(BaseModel):
    kind: Literal["arrays", "table", "images"]
    parts: dict[Part, int]
    """The rows in each part that the files themselves set apart. There is always `train`."""
    warnings: list[Notice] = []
    columns: list[Column] | None = None
    dialect: Dialect | None = None
    sample_shape: list[int] | None = None
    classes: list[str] | None = None
    """The labels in class order, where the targets look like labels."""
    pixel_range: tuple[float, float] | None = None
    """The values that stand for black and white in images of more than 8 bits."""
