"""Reads columns from a dataset's stored Parquet files."""

from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from fitd.preprocessing.cells import fold_name


class StoredTable:
    """A stored table, read from the `values` file.

    The columns in `as_written` come from the `original` file instead. The files' metadata is read
    only once, so reading a column stays quick in a very wide table. With `rows`, the table has only
    those.
    """

    def __init__(
        self,
        values: Path,
        original: Path | None = None,
        as_written: Collection[str] = (),
        rows: slice | None = None,
    ) -> None:
        self._rows, self._paths = rows, [values, original]
        self._files = [pq.ParquetFile(values, pre_buffer=False)]
        self._columns = _index_columns(self._files[0], 0)
        if original and as_written:
            self._files.append(pq.ParquetFile(original, pre_buffer=False))
            wanted = set(map(fold_name, as_written))
            originals = _index_columns(self._files[1], 1)
            self._columns |= {key: column for key, column in originals.items() if key in wanted}

    def read(self, names: Iterable[str]) -> pl.DataFrame:
        """Return those of the named columns that the table has."""
        # Columns are read by index, since pyarrow would take a name such as "a.b" for a path.
        return pl.DataFrame(
            [
                pl.Series(
                    name, self._files[file].reader.read_column(index)[self._rows or slice(None)]
                )
                for file, index, name in self._locate(names)
            ]
        )

    def read_dictionary(self, name: str) -> pa.ChunkedArray | None:
        """Return a column as indices into its distinct values, or None if there is no such one."""
        for file, index, _ in self._locate([name]):
            with pq.ParquetFile(self._paths[file], read_dictionary=[index]) as parquet:
                return parquet.reader.read_column(index).dictionary_encode()
        return None

    def batches(self, names: Iterable[str], rows: int) -> Iterator[pl.DataFrame]:
        """Yield the named columns, `rows` at a time. Both files have the same row groups."""
        if self._rows:
            yield from self.read(names).iter_slices(rows)
            return
        locations, readers = self._locate(names), []
        for number, file in enumerate(self._files):
            if indices := [index for file_number, index, _ in locations if file_number == number]:
                groups = range(file.num_row_groups)
                readers.append(file.reader.iter_batches(rows, groups, column_indices=indices))
        for parts in zip(*readers, strict=True):
            yield pl.DataFrame(
                [column for part in parts for column in pl.DataFrame(pa.table(part))]
            )

    def _locate(self, names: Iterable[str]) -> list[tuple[int, int, str]]:
        """Return the file number, the index and the name of each named column that exists."""
        keys = dict.fromkeys(map(fold_name, names))
        return sorted(self._columns[key] for key in keys if key in self._columns)


def _index_columns(file: pq.ParquetFile, number: int) -> dict[str, tuple[int, int, str]]:
    """Map each column's normalized name to the file's number and the column's index and name."""
    names = file.schema_arrow.names
    return {fold_name(name): (number, index, name) for index, name in enumerate(names)}
