"""Turns a job's data plan into a dataset for each part, held whole or streamed shard by shard."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack
from dataclasses import replace
from itertools import accumulate
from pathlib import Path

import numpy as np
import polars as pl

from fitd.protocol.plan import DataPlan, Part, Selection, Shard
from workers.data.dataset import Array, ArrayDataset, Dataset, Rows
from workers.data.encoding import ShardEncoder
from workers.data.files import JobFiles
from workers.data.sharded import RetainedDataset, ShardedDataset, ShardLoader

_MAX_RETAINED_SHARE = 0.25
"""Held-out rows are copied out of their shards if they take at most this share of the cache."""


class JobData(ExitStack):
    """Leaving its context stops any loading in the background. `folder` takes temporary files."""

    def __init__(
        self, plan: DataPlan, files: JobFiles, folder: Path, ping_or_stop: Callable[[], None]
    ) -> None:
        super().__init__()
        self._plan, self._files, self._folder = plan, files, folder
        self._encoder = ShardEncoder(plan.preprocessing, files, ping_or_stop)
        self._loaders: dict[str, ShardLoader] = {}

    def datasets(self, max_whole_bytes: int, threads: int = 1) -> dict[Part, Dataset]:
        """Return a dataset for each part.

        Shards are joined if all fit in `max_whole_bytes`. Otherwise `threads` load them as needed.
        """
        plan = self._plan
        stored = {_identify(part.shards): part.shards for part in plan.parts.values()}
        fits = sum(map(self._encoded_bytes, stored.values())) <= min(
            max_whole_bytes, self._files.cache.max_bytes // 2
        )
        datasets: dict[Part, Dataset] = {}
        with np.load(self._files.paths[plan.split]) as split:
            for part, selection in plan.parts.items():
                rows = row_numbers(split[part])
                # Each member of a job with folds takes the rows in an order of its own.
                # So do the batches of a pretrained model, which are grouped by length.
                must_be_whole = plan.preprocessing.series or "folds" in split or plan.backbone
                if fits or len(selection.shards) == 1 or must_be_whole:
                    datasets[part] = ArrayDataset(self._encoder.fields(selection.shards), rows)
                else:
                    datasets[part] = self._stream(
                        selection, rows, threads, is_held_out=part != "train"
                    )
        return datasets

    def folds(self) -> Array:
        """Return the fold of each validation row, for a job with `folds`."""
        with np.load(self._files.paths[self._plan.split]) as split:
            return np.array(split["folds"])

    def times(self, part: Part) -> pl.Series | None:
        """Return the `time` of each of a forecast's stored rows, or else its `row` in the file."""
        if self._plan.preprocessing.series is None:
            return None
        grid = self._encoder.grid(self._plan.parts[part].shards)
        return (grid.rows + 1).alias("row") if grid.times is None else grid.times.alias("time")

    def ids(self, part: Part, rows: Rows) -> pl.DataFrame:
        """Return what identifies these rows: an image's file name, ids, or their series' keys."""
        if (series := self._plan.preprocessing.series) and series.keys:
            grid = self._encoder.grid(self._plan.parts[part].shards)
            return grid.keys[grid.series[rows]]
        is_images = self._plan.preprocessing.kind == "images"
        if not (columns := ["name"] if is_images else self._plan.id_columns):
            return pl.DataFrame()
        tables = []
        for shard, own_rows in _rows_by_shard(self._plan.parts[part].shards, rows):
            with self._encoder.table(shard, as_written=columns) as stored:
                table = stored.read(columns).select(pl.exclude(pl.Binary))
            tables.append(table[own_rows] if table.width else table)
        return pl.concat(tables).rename({"name": "file"} if is_images else {})

    def _stream(
        self, selection: Selection, rows: Rows, threads: int, *, is_held_out: bool
    ) -> Dataset:
        shards = selection.slices()
        if (key := _identify(shards)) not in self._loaders:
            self._loaders[key] = self._start_loader(shards, threads)
        loader = self._loaders[key]
        size = self._encoded_bytes(shards) * len(rows) / loader.starts[-1]
        if is_held_out and size <= _MAX_RETAINED_SHARE * self._files.cache.max_bytes:
            return RetainedDataset(loader, rows, self._folder)
        return ShardedDataset(loader, rows)

    def _start_loader(self, shards: Sequence[Shard], threads: int) -> ShardLoader:
        closed = threading.Event()

        def stop_if_closed() -> None:
            if closed.is_set():
                raise CancelledError

        encoder = replace(self._encoder, ping_or_stop=stop_if_closed)
        loader = ShardLoader(
            shard_starts(shards),
            lambda i: encoder.fields([shards[i]]),
            self._encoder.ping_or_stop,
            threads,
        )
        self.callback(loader.close)
        self.callback(closed.set)
        return loader

    def _encoded_bytes(self, shards: Sequence[Shard]) -> int:
        return sum(shard.encoded_bytes(self._plan.preprocessing) for shard in shards)


def row_numbers(stored: Array) -> Rows:
    """Return the rows that one array of a plan's `split` stands for."""
    rows = np.flatnonzero(np.unpackbits(stored)) if stored.dtype == np.uint8 else stored
    return rows.astype(np.int32, copy=False)


def shard_starts(shards: Sequence[Shard]) -> list[int]:
    """Return the number of each shard's first row, and then the number of all the rows."""
    return list(accumulate((shard.rows or 0 for shard in shards), initial=0))


def _identify(shards: Sequence[Shard]) -> str:
    return " ".join(file.sha256 for shard in shards for file in shard.files.values())


def _rows_by_shard(shards: Sequence[Shard], rows: Rows) -> Iterator[tuple[Shard, Rows]]:
    """Yield each shard that has some of the ascending `rows`, and their numbers within it."""
    starts = shard_starts(shards)[:-1]
    pieces = np.split(rows, np.searchsorted(rows, starts[1:]))
    for shard, piece, start in zip(shards, pieces, starts, strict=True):
        if len(piece):
            yield shard, piece - start
