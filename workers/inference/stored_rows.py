"""Reads the rows of a stored dataset to predict on, a shard at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import repeat
from typing import Any

import polars as pl

from fitd.predictor import Record
from fitd.preprocessing.cells import as_strings
from fitd.preprocessing.inputs import Arrays
from fitd.preprocessing.samples import join_arrays, names_to_keep
from fitd.protocol.inference import DatasetPrediction
from fitd.protocol.plan import Shard
from workers.data.encoding import ShardEncoder
from workers.data.job_data import shard_starts
from workers.inference.bodies import check_can_keep


@dataclass(frozen=True)
class StoredRows:
    question: DatasetPrediction
    encoder: ShardEncoder

    def pieces(self) -> Iterator[Any]:
        """Yield each shard's rows, in a form that `Predictor.batches` takes."""
        preprocessing = self.encoder.preprocessing
        keys = {n: one.key for n, one in preprocessing.inputs.items() if isinstance(one, Arrays)}
        for shard, rows in self._shards():
            if preprocessing.kind == "table":
                yield self.encoder.read([shard], preprocessing.input_sources())[rows]
            elif preprocessing.kind == "images":
                yield self._read(shard, ["image"])[rows]["image"].to_list()
            else:
                yield join_arrays({n: self.encoder.array(shard, k)[rows] for n, k in keys.items()})

    def kept(self) -> Iterator[Record]:
        """Return, for each row, the columns that `keep` asks to echo."""
        keep, preprocessing = self.question.options.keep, self.encoder.preprocessing
        check_can_keep(keep, preprocessing, has_files=preprocessing.kind == "images")
        return self._kept_cells(keep) if keep else repeat({})

    def _kept_cells(self, keep: list[str]) -> Iterator[Record]:
        for shard, rows in self._shards():
            if "images" in shard.files:
                table = self._read(shard, ["name", "label"]).rename({"name": "file"})
            else:
                table = self._read(shard, keep)
            cells = [as_strings(table[name][rows]) for name in names_to_keep(keep, table.columns)]
            yield from pl.DataFrame(cells).iter_rows(named=True)

    def _read(self, shard: Shard, columns: list[str]) -> pl.DataFrame:
        with self.encoder.table(shard, as_written=columns) as table:
            return table.read(columns)

    def _shards(self) -> Iterator[tuple[Shard, slice]]:
        """Yield each shard that has some of the rows, and where they are in it."""
        data, first = self.question.data, self.question.start
        for shard, start in zip(data.shards, shard_starts(data.shards), strict=False):
            if start < first + data.rows and first < start + (shard.rows or 0):
                yield shard, slice(max(first - start, 0), first + data.rows - start)
