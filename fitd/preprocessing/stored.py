"""Reading columns of a stored table."""

from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from fitd.preprocessing.cells import fold_name


class StoredTable:
    """A dataset's values, but for the columns in `as_written`, which come from its original cells.

    The files' metadata is read once, so a column of a wide table is as quick as any.
    """

    def __init__(
        self, values: Path, original: Path | None = None, as_written: Collection[str] = ()
    ) -> None:
        self._files = [pq.ParquetFile(values, pre_buffer=False)]
        self._columns = _columns_of(self._files[0], 0)
        if original and as_written:
            self._files.append(pq.ParquetFile(original, pre_buffer=False))
            wanted = set(map(fold_name, as_written))
            written = _columns_of(self._files[1], 1)
            self._columns |= {key: column for key, column in written.items() if key in wanted}

    def read(self, names: Iterable[str]) -> pl.DataFrame:
        """Those of the named columns that the table has."""
        # By index, since pyarrow would take a name such as "a.b" for a path.
        return pl.DataFrame(
            [
                pl.Series(name, self._files[file].reader.read_column(index))
                for file, index, name in self._find(names)
            ]
        )

    def batches(self, names: Iterable[str], rows: int) -> Iterator[pl.DataFrame]:
        """As `read`, so many rows at a time. All of the table's files have the same row groups."""
        found, readers = self._find(names), []
        for number, file in enumerate(self._files):
            if indices := [index for holder, index, _ in found if holder == number]:
                groups = range(file.num_row_groups)
                readers.append(file.reader.iter_batches(rows, groups, column_indices=indices))
        for parts in zip(*readers, strict=True):
            yield pl.DataFrame(
                [column for part in parts for column in pl.DataFrame(pa.table(part))]
            )

    def _find(self, names: Iterable[str]) -> list[tuple[int, int, str]]:
        keys = dict.fromkeys(map(fold_name, names))
        return sorted(self._columns[key] for key in keys if key in self._columns)


def _columns_of(file: pq.ParquetFile, number: int) -> dict[str, tuple[int, int, str]]:
    """The file's number, and each column's index and name, by its folded name."""
    names = file.schema_arrow.names
    return {fold_name(name): (number, index, name) for index, name in enumerate(names)}
