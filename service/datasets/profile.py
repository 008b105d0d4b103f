"""The inputs and outputs of the dataset readers.

A reader takes uploaded files and `ReadOptions`, writes the stored form of the dataset into an
empty folder, and returns a `Profile` that describes it. There are four stored forms:

arrays  `<part>_x.npy` and `<part>_y.npy` for each part: C order, native byte order, no objects.
        `x` is finite. `y` holds numbers or strings; one-hot labels are stored as indices, and a
        single column as a vector. Either may be absent if there are other arrays.
        `<part>_a0.npy`, `<part>_a1.npy` and so on: the other arrays, in their own shapes. They hold
        finite numbers, or one string a row. A part that lacks one has no file for it.
table   `table.parquet`: Float64 or Int64 for numbers, Datetime for times, a list of Float32 for
        vectors, Binary for images (the file's own bytes, known to decode), otherwise String; null
        where missing. Rows are grouped by part, in the order of `parts`.
        `original.parquet`: the same rows and row groups as they were written, for the columns in
        which reading may have changed a cell. For an image, that is its file's name. Absent if
        there are no such columns, or if their spelling is of version 1.
images  `images.parquet`: `name` (the path in the archive), `label` and `image` (the file's own
        bytes, known to decode). Rows are grouped by part, in the order of `parts`.
chat    `conversations.parquet`, as `fitd/chat/stored.py` describes it. Rows are grouped by part, in
        the order of `parts`. `sample.parquet` has the first 20, for the preview. It has no shards.

A dataset of more than twice `Limits.shard_bytes` in memory is stored as shards of about that size,
and a table's shard has at most 2**18 rows. `Profile.shards` counts their rows. A shard's files have
its index after their stem, as in `table.00003.parquet` and `test_y.00041.npy`. No shard spans two
parts. Rows keep their order, except that `images` are shuffled within each part, since training
mixes only a few shards at a time.

A sharded table also has a uniform random sample of all its rows, in their order, on which jobs are
fitted: `sample.parquet`, `sample_original.parquet` if there are originals, and `sample_rows.npy`
with the rows' numbers in the whole table. Samples to predict on are never sharded.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from fitd.notice import Notice
from fitd.preprocessing.cells import ColumnType, Spelling
from fitd.protocol.plan import Part as Part


@dataclass(frozen=True)
class Upload:
    """An uploaded file on disk.

    `name` comes from the user. It is only a hint for the format, and is never used as a path.
    """

    name: str
    path: Path


class ReadOptions(BaseModel):
    """Options that override what fitd would detect in a file."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    delimiter: str | None = Field(None, description="Such as `;`, `::`, `tab` or `whitespace`.")
    encoding: str | None = Field(
        None, description="The encoding of a table or of an archive's file names, such as `cp1252`."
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
    kind: Literal["table", "chat"] | None = Field(
        None,
        description="With `table`, read the table in an upload that also has arrays or images in "
        "class folders, or whose rows are conversations. With `chat`, read only conversations.",
        exclude_if=lambda given: given is None,
    )


class Dialect(BaseModel):
    """How a table's file was written. Fields that do not apply to its format are null."""

    format: str
    delimiter: str | None = None
    encoding: str | None = None
    header: bool | None = None
    decimal: Literal[".", ","] | None = None
    day_first: bool | None = None
    sheet: str | None = None


class Column(BaseModel):
    """A stored table's column: its type, its counts of values, and how to parse its cells."""

    name: str
    type: ColumnType
    missing: int
    distinct: int
    spelling: Spelling = Spelling()
    shape: list[int] | None = Field(None, exclude_if=lambda shape: shape is None)
    """`[length]` for vectors, and a typical `[height, width, channels]` for images."""
    pixel_range: tuple[float, float] | None = Field(None, exclude_if=lambda ends: ends is None)
    """The values that stand for black and white in images of more than 8 bits."""


class StoredArray(BaseModel):
    """One of a dataset's arrays, over all parts."""

    role: str
    """`x`, `y`, or `a0`, `a1` and so on. Its files have the stem `<part>_<role>`."""
    shape: list[int]
    """The shape of one stored row, which is empty for an array of shape `(rows,)`."""
    dtype: str
    classes: list[str] | None = None
    """The labels in class order, if the values look like labels."""


class Profile(BaseModel):
    """The description of a stored dataset. It is saved as JSON in the dataset's row."""

    kind: Literal["arrays", "table", "images", "chat"]
    parts: dict[Part, int]
    """The number of rows in each part that the files define. `train` is always present."""
    warnings: list[Notice] = []
    columns: list[Column] | None = None
    dialect: Dialect | None = None
    sample_shape: list[int] | None = None
    classes: list[str] | None = None
    """The labels in class order, if the targets look like labels."""
    pixel_range: tuple[float, float] | None = None
    """The values that stand for black and white in images of more than 8 bits."""
    shards: list[int] = []
    """The number of rows in each shard, in the order of `parts`. Empty if there are no shards."""
    arrays: dict[str, StoredArray] | None = None
    """The arrays by the user's key, without its word for the part. Older datasets have none."""
    target: str | None = None
    """The column that a job predicts unless it names another."""
