"""Writes a converted table as Parquet: one file if it is small, or else shards and a sample."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from itertools import chain, groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from service.datasets.profile import Part
from service.datasets.readers.images.reader import GROUP_BYTES, GROUP_ROWS
from service.datasets.readers.shards import SEED, needs_shards, shard_stem
from service.limits import Limits

MAX_SHARD_ROWS = 2**18
MAX_SAMPLE_ROWS = 200_000

_STEMS, _SAMPLE_STEMS = ("table", "original"), ("sample", "sample_original")

_Tables = Sequence[pa.Table]
"""Some rows' stored values, followed by their original cells if the table keeps any."""


class Rows(NamedTuple):
    """Consecutive rows of one part, and the size of their values in memory."""

    part: Part
    tables: _Tables
    bytes: int


def to_rows(part: Part, values: pl.DataFrame, originals: pl.DataFrame) -> Rows:
    frames = [values, originals] if originals.width else [values]
    tables = [frame.to_arrow(compat_level=pl.CompatLevel.oldest()) for frame in frames]
    return Rows(part, tables, tables[0].nbytes)


def write_unsharded(batches: Iterable[Rows], folder: Path) -> None:
    _write((rows.tables for rows in batches), [folder / f"{stem}.parquet" for stem in _STEMS])


def write_table(batches: Iterator[Rows], folder: Path, limits: Limits) -> list[int]:
    """Write the rows, and return how many are in each shard, or nothing if there are no shards."""
    held: list[Rows] = []
    held_bytes = 0
    while not needs_shards(held_bytes, limits):
        if (rows := next(batches, None)) is None:
            write_unsharded(held, folder)
            return []
        held.append(rows)
        held_bytes += rows.bytes

    counts: list[int] = []
    total_bytes = 0
    for _, part in groupby(chain(_drain(held), batches), key=lambda rows: rows.part):
        for shard in _cut_shards(part, limits.shard_bytes):
            _write([shard], _shard_paths(folder, len(counts)))
            counts.append(shard[0].num_rows)
            total_bytes += shard[0].nbytes
    size = min(MAX_SAMPLE_ROWS, sum(counts) * limits.shard_bytes // total_bytes + 1, sum(counts))
    _write_sample(folder, counts, size)
    return counts


def _drain(held: list[Rows]) -> Iterator[Rows]:
    while held:
        yield held.pop(0)


def _cut_shards(batches: Iterable[Rows], shard_bytes: int) -> Iterator[_Tables]:
    """Regroup one part's batches into shards. Only the last may be much smaller than the limit."""
    pieces: list[_Tables] = []
    free_rows, free_bytes = MAX_SHARD_ROWS, float(shard_bytes)
    for batch in batches:
        start, rows = 0, batch.tables[0].num_rows
        row_bytes = max(batch.bytes / rows, 1)
        while start < rows:
            count = min(rows - start, free_rows, max(round(free_bytes / row_bytes), 1))
            pieces.append([table.slice(start, count) for table in batch.tables])
            start += count
            free_rows, free_bytes = free_rows - count, free_bytes - count * row_bytes
            if not free_rows or free_bytes < row_bytes / 2:
                yield _concat(pieces)
                pieces, free_rows, free_bytes = [], MAX_SHARD_ROWS, float(shard_bytes)
    if pieces:
        yield _concat(pieces)


def _write_sample(folder: Path, counts: Sequence[int], size: int) -> None:
    """Draw `size` rows from the stored shards, each with the same probability."""
    numbers = np.sort(np.random.default_rng(SEED).choice(sum(counts), size, replace=False))
    np.save(folder / "sample_rows.npy", numbers.astype(np.int64))
    ends = np.cumsum(counts)
    pieces = []
    for index, chosen in enumerate(np.split(numbers, np.searchsorted(numbers, ends[:-1]))):
        if len(chosen):
            positions = chosen - (ends[index] - counts[index])
            paths = filter(Path.exists, _shard_paths(folder, index))
            pieces.append([_read(path).take(positions) for path in paths])
    _write([_concat(pieces)], [folder / f"{stem}.parquet" for stem in _SAMPLE_STEMS])


def _shard_paths(folder: Path, index: int) -> list[Path]:
    return [folder / f"{shard_stem(stem, index)}.parquet" for stem in _STEMS]


def _concat(pieces: Sequence[_Tables]) -> _Tables:
    return [pa.concat_tables(tables) for tables in zip(*pieces, strict=True)]


def _read(path: Path) -> pa.Table:
    with pq.ParquetFile(path) as file:
        return file.read()


def _write(batches: Iterable[_Tables], paths: Sequence[Path]) -> None:
    """Write the values to the first path and any originals to the second, in the same groups."""
    writers: list[pq.ParquetWriter] = []
    with ExitStack() as stack:
        for tables in batches:
            if not writers:
                pairs = zip(paths, tables, strict=False)
                writers = [stack.enter_context(_open(path, table.schema)) for path, table in pairs]
            group_rows = _group_rows(tables[0])
            for writer, table in zip(writers, tables, strict=True):
                writer.write_table(table, row_group_size=group_rows)


def _open(path: Path, schema: pa.Schema) -> pq.ParquetWriter:
    """Open a file that is quick to decode, since workers read it again in every epoch.

    A dictionary slows down numbers, and nothing reads the statistics.
    """
    strings = [field.name for field in schema if pa.types.is_large_string(field.type)]
    return pq.ParquetWriter(
        path, schema, compression="lz4", use_dictionary=strings, write_statistics=False
    )


def _group_rows(values: pa.Table) -> int:
    """Return the number of rows in a row group, which is small only if they hold images."""
    if pa.large_binary() not in values.schema.types:
        return int(values.num_rows)
    return int(min(GROUP_ROWS, GROUP_BYTES * values.num_rows // values.nbytes + 1))
