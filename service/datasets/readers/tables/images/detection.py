"""Decides which of a table's columns are images.

A cell such as `cat/1.jpg` leaves no doubt. A cell such as `1` or `cat` may match `1.jpg` or
`cat.png` by chance, so a column of those needs more evidence.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import polars as pl

from fitd.preprocessing.cells import as_labels, fold_name
from service.datasets.readers.archives.unpacking import ArchiveMember
from service.datasets.readers.tables.batches import to_cells
from service.datasets.readers.tables.context import ReadContext
from service.datasets.readers.tables.images.index import ImageIndex, split_suffix
from service.datasets.readers.tables.types.stats import RawColumn

_IMAGE_NAME = re.compile(r"(?i)image|img|photo|picture|file|path|^(?:left|right)$")
_MEASURE_NAME = re.compile(r"(?i)width|height|size|count|num|class|label|type")
_PROBED_CELLS = 200


@dataclass
class _Matches:
    """How many of a column's cells name an image in the upload, or hold one."""

    cells: int = 0
    certain: int = 0
    """The number of those cells that have a suffix, a folder or the image's own bytes."""
    images: set[ArchiveMember] = field(default_factory=set)


class ImageColumnDetector:
    """Counts the cells that name images, a batch at a time, and then marks their columns."""

    def __init__(self, index: ImageIndex, context: ReadContext) -> None:
        self._index, self._context = index, context
        self._matches: defaultdict[str, _Matches] = defaultdict(_Matches)

    def add(self, column: RawColumn, cells: pl.Series, table: str) -> None:
        if self._context.is_prediction or column.declared_type:
            return
        if cells.dtype == pl.Struct:
            self._matches[column.name].cells += cells.count()
            self._matches[column.name].certain += cells.count()
        elif self._index.images and cells.dtype != pl.List:
            names = as_labels(to_cells(cells)).drop_nulls().alias("name")
            probed = names.gather_every(len(names) // _PROBED_CELLS + 1)
            if any(self._index.find(name, table) for name in probed):
                self._count(self._matches[column.name], names, table)

    def _count(self, matches: _Matches, names: pl.Series, table: str) -> None:
        for name, count in names.value_counts().iter_rows():
            if image := self._index.find(name, table):
                matches.cells += count
                matches.certain += count * bool(split_suffix(name)[1] or "/" in name)
                matches.images.add(image)

    def mark_image_columns(self, columns: Sequence[RawColumn]) -> None:
        """Set the `declared_type` of each column that holds images."""
        if self._context.is_prediction:
            expected = self._context.model_columns_by_name
            types = {key: column.type for key, column in expected.items()}
            chosen = [column for column in columns if types.get(fold_name(column.name)) == "image"]
        else:
            chosen = self._choose([c for c in columns if c.name in self._matches])
        for column in chosen:
            column.declared_type = "image"
            column.stats.are_typed = False  # The name 17 stays text among the original cells.

    def _choose(self, columns: Sequence[RawColumn]) -> list[RawColumn]:
        matches = self._matches
        columns = [c for c in columns if 2 * matches[c.name].cells >= c.stats.present > 0]
        if certain := [c for c in columns if 2 * matches[c.name].certain >= matches[c.name].cells]:
            return certain
        variety = {c.name: len(matches[c.name].images) / matches[c.name].cells for c in columns}
        named = [c for c in columns if _IMAGE_NAME.search(c.name)]
        named = [c for c in named if not _MEASURE_NAME.search(c.name)]
        words = [c for c in columns if not c.stats.numbers and variety[c.name] > 0.5]
        if chosen := [column for column in columns if column in named or column in words]:
            return chosen
        # Row numbers, ids and ages may all match numbered files, so only the best column counts.
        numbers = [c for c in columns if variety[c.name] > 0.9 and matches[c.name].cells > 1]
        numbers.sort(key=lambda column: (column.is_index, -len(matches[column.name].images)))
        for column in numbers[:1]:
            self._context.warnings.for_column(column.name).note(
                "images_guessed",
                f"Read the numbers in {column.name!r} as the names of image files",
                "If another column names them, write its cells with their suffix, as in 17.jpg.",
            )
        return numbers[:1]
