"""Replaces the names in a table's columns of images with the files' bytes, once those decode."""

from collections.abc import Iterator, Mapping, Sequence

import polars as pl

from fitd.errors import InvalidInputError
from fitd.notice import Notice
from fitd.preprocessing.cells import as_labels, match_name
from fitd.preprocessing.pixels import FORMATS
from service.datasets.profile import Column
from service.datasets.readers.archives.unpacking import ArchiveMember
from service.datasets.readers.images.reader import GROUP_BYTES, ImageStats
from service.datasets.readers.messages import quote_cells
from service.datasets.readers.shards import split_by_size
from service.datasets.readers.tables.batches import to_cells
from service.datasets.readers.tables.context import ReadContext, WarningCollector
from service.datasets.readers.tables.images.index import ImageIndex
from service.datasets.readers.tables.types.conversion import ColumnConverter
from service.datasets.readers.tables.types.stats import ColumnStats, RawColumn

_LABEL = "label"

_Image = ArchiveMember | bytes | None
"""A file that a cell names, the bytes that it holds, or nothing."""


class ImageLoader:
    """Loads the images of all of a table's columns. Rows without such columns pass unchanged."""

    def __init__(
        self, converters: Sequence[ColumnConverter], index: ImageIndex, context: ReadContext
    ) -> None:
        self._index, self._context = index, context
        self._stats = {c.name: ImageStats(context.limits) for c in converters if c.type == "image"}
        self._decodes: dict[tuple[str, ArchiveMember], bool] = {}
        self.added_columns: list[ColumnConverter] = []
        """The column `label`, if the class folders of the one column of images give it."""
        has_label = match_name(_LABEL, [converter.name for converter in converters])
        if len(self._stats) == 1 and index.labels and not has_label:
            column = RawColumn(_LABEL, ColumnStats(), declared_type="category")
            self.added_columns.append(ColumnConverter(column, "raw"))

    def load(
        self,
        values: pl.DataFrame,
        cells: Mapping[str, pl.Series],
        lines: pl.Series,
        table: str,
        warnings: WarningCollector,
    ) -> Iterator[tuple[slice, pl.DataFrame]]:
        """Yield a batch's values with their images, a few megabytes of rows at a time."""
        if not self._stats:
            yield slice(None), values
            return
        images = {n: self._find(n, cells[n], lines, table, warnings) for n in self._stats}
        if self.added_columns:
            [first] = images.values()
            labels = [
                self._index.labels.get(i) if isinstance(i, ArchiveMember) else None for i in first
            ]
            values = values.with_columns(pl.Series(_LABEL, labels, pl.String))
        sizes = [sum(map(_size, row)) for row in zip(*images.values(), strict=True)]
        self._context.image_budget.spend_bytes(
            sum(sizes), "With an image in each row, the table", "Upload fewer rows"
        )
        for rows in split_by_size(sizes, GROUP_BYTES):
            loaded = [self._read(n, images[n][rows], lines[rows], warnings) for n in images]
            yield rows, values[rows].with_columns(loaded)

    def complete_profile(self, column: Column) -> Column:
        """Return the column, with its shape and its range of pixel values if it holds images."""
        if (stats := self._stats.get(column.name)) is None:
            return column
        if stats.count:
            update = {"shape": stats.sample_shape(), "pixel_range": stats.pixel_range()}
            return column.model_copy(update=update)
        if self._context.is_prediction:
            return column
        raise InvalidInputError(
            f"None of the images in {column.name!r} can be decoded. Save them as one of "
            f"{', '.join(FORMATS)}."
        )

    def scale_warnings(self) -> list[Notice]:
        if self._context.is_prediction:
            return []
        notices = ((n, w) for n, stats in self._stats.items() for w in stats.scale_warnings())
        return [notice.model_copy(update={"column": name}) for name, notice in notices]

    def _find(
        self,
        column: str,
        cells: pl.Series,
        lines: pl.Series,
        table: str,
        warnings: WarningCollector,
    ) -> list[_Image]:
        names = as_labels(to_cells(cells)).to_list()
        held = cells.struct["bytes"].to_list() if cells.dtype == pl.Struct else [None] * len(cells)
        images: list[_Image] = [
            content or (self._index.find(name, table) if name else None)
            for name, content in zip(names, held, strict=True)
        ]
        if absent := [row for row, name in enumerate(names) if name and images[row] is None]:
            name = names[absent[0]]
            if self._context.is_prediction:
                raise InvalidInputError(
                    f"Column {column!r} names {name!r} on line {lines[absent[0]]}, and the upload "
                    "has no such image, or has several. Send a zip of the table and its images, "
                    "with each one's path in its cell."
                )
            example = quote_cells([warnings.first_example(column, name)])
            warnings.for_column(column).note_lines(
                "missing_images",
                f"In {column!r}, names such as {example} match no image in the upload, or match "
                "several, and were read as missing",
                lines.gather(absent),
                "Add the files, or give their whole paths.",
            )
        return images

    def _read(
        self, column: str, images: Sequence[_Image], lines: pl.Series, warnings: WarningCollector
    ) -> pl.Series:
        contents = [
            self._check(column, image, line) for image, line in zip(images, lines, strict=True)
        ]
        damaged = [row for row, image in enumerate(images) if image and contents[row] is None]
        if damaged and self._context.is_prediction:
            raise InvalidInputError(
                f"The image in column {column!r} on line {lines[damaged[0]]} is damaged or is not "
                f"an image. Leave the row out, or save it as one of {', '.join(FORMATS)}."
            )
        what = f"In {column!r}, images that can't be decoded were read as missing"
        warnings.for_column(column).note_lines("undecodable_images", what, lines.gather(damaged))
        return pl.Series(column, contents, pl.Binary)

    def _check(self, column: str, image: _Image, line: int) -> bytes | None:
        """Return an image's bytes if they decode. A file that many rows name is decoded once."""
        stats = self._stats[column]
        if not isinstance(image, ArchiveMember):
            return image if image and stats.add(f"{column}, row {line}", image) else None
        self._index.used.add(image)
        content = image.read()
        if (column, image) not in self._decodes:
            self._decodes[column, image] = stats.add(image.name, content)
        return content if self._decodes[column, image] else None


def _size(image: _Image) -> int:
    return image.size if isinstance(image, ArchiveMember) else len(image or b"")
