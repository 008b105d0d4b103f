"""Applies a job's fitted preprocessing to stored shards, which gives the arrays of its batches."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import polars as pl
from pydantic import BaseModel

from fitd.preprocessing import pixels
from fitd.preprocessing.columns import Source
from fitd.preprocessing.document import Preprocessing
from fitd.preprocessing.grid import Grid
from fitd.preprocessing.inputs import Arrays, ImageColumn, Input, Series, Table
from fitd.preprocessing.outputs import Classes, Numbers, to_labels
from fitd.preprocessing.panel import Panel
from fitd.preprocessing.stored import StoredTable
from fitd.protocol.plan import Shard
from fitd.spec.base import OUTPUT
from workers.data.array_cache import cached_array, memory_map
from workers.data.dataset import SAMPLE_WEIGHT, Array, Field, Rows, input_key, target_key
from workers.data.files import JobFiles

_CHUNK_BYTES = 2**25

_KeyedArray = tuple[str, Array]
"""A key that identifies an array's content, and the memory-mapped array."""


@dataclass(frozen=True)
class ShardEncoder:
    """Encodes one shard, or several as one array for each field."""

    preprocessing: Preprocessing
    files: JobFiles
    ping_or_stop: Callable[[], None]
    """Called between chunks. It shows that a long encoding is alive, and may raise to stop it."""
    _grids: dict[str, Grid] = field(default_factory=dict)

    def fields(self, shards: Sequence[Shard]) -> dict[str, Field]:
        """Return the arrays of a `Batch`, for all the rows in these shards."""
        preprocessing, fields = self.preprocessing, {}
        x_offsets, y_offsets = row_offsets(preprocessing)
        for name, one in preprocessing.inputs.items():
            fields[input_key(name)] = Field(*self._input(shards, one), (*one.shape,), x_offsets)
        for name, output in preprocessing.outputs.items():
            targets = self._targets(shards, output, fields)
            fields[target_key(name)] = Field(*targets, (*output.shape,), y_offsets)
        if series := preprocessing.series:
            _, starts = self._series(shards, series, lambda grid: grid.starts, "starts")
            key = target_key(OUTPUT)
            fields[key] = replace(fields[key], series_starts=starts.astype(np.int32))
        if source := preprocessing.sample_weight:
            weights = self._cached(shards, source, partial(self._weights, source), source.column)
            fields[SAMPLE_WEIGHT] = Field(*weights, ())
        return fields

    @contextmanager
    def table(
        self, shard: Shard, as_written: Collection[str] | None = None
    ) -> Iterator[StoredTable]:
        """Open a shard of a table or of images. By default it is read as the job reads it."""
        with ExitStack() as in_use:
            paths = {
                role: in_use.enter_context(self.files.open(file, self.ping_or_stop))[0]
                for role, file in shard.files.items()
            }
            if as_written is None:
                as_written = self.preprocessing.original_columns()
            values = paths.get("table") or paths["images"]
            yield StoredTable(values, paths.get("original"), as_written, shard.own_rows)

    def array(self, shard: Shard, key: str) -> Array:
        """Return one of a shard's arrays as it is stored, memory-mapped."""
        with self.files.open(shard.files[key], self.ping_or_stop) as (_, file):
            return memory_map(file)

    def read(self, shards: Sequence[Shard], sources: Iterable[Source]) -> pl.DataFrame:
        """Return whole columns."""
        columns, tables = [source.column for source in sources], []
        for shard in shards:
            with self.table(shard) as table:
                tables.append(table.read(columns))
        return pl.concat(tables)

    def grid(self, shards: Sequence[Shard]) -> Grid:
        """Return a forecast's rows in the order of its arrays."""
        series = self.preprocessing.series
        assert series
        if (key := _recipe(shards, series)) not in self._grids:
            self._grids[key] = series.arrange(self.read(shards, series.sources))
        return self._grids[key]

    def _input(self, shards: Sequence[Shard], model_input: Input) -> _KeyedArray:
        """Images are decoded. Uploaded arrays are used as they are stored."""
        match model_input:
            case Series() | Panel():
                return self._series(shards, model_input, model_input.encode)
            case Table() | ImageColumn():
                return self._cached(shards, model_input, partial(self._columns, model_input))
            case Arrays(kind="images"):
                return self._cached(shards, model_input, partial(self._images, model_input))
        key = model_input.key
        if len(shards) == 1:
            return shards[0].files[key].sha256, self.array(shards[0], key)
        return self._cached(shards, model_input, lambda s: _chunks(self.array(s, key)), key)

    def _targets(
        self, shards: Sequence[Shard], output: Classes | Numbers, inputs: dict[str, Field]
    ) -> _KeyedArray:
        preprocessing = self.preprocessing
        if isinstance(output, Numbers) and (horizon := output.horizon):
            # Each level of the output has a copy of the targets, so that the two have one shape.
            return self._series(
                shards,
                preprocessing,
                lambda grid: np.tile(output.encode(grid.table), horizon.levels),
            )
        if preprocessing.kind == "arrays":

            def encode(shard: Shard) -> Iterator[Array]:
                return _encode_targets(self.array(shard, output.key), output)

            return self._cached(shards, output, encode, output.key)
        if isinstance(output, Numbers) and output.reconstructs:
            images = next(iter(inputs.values()))
            recipe = f"{images.key} {output.model_dump_json()}"
            return cached_array(self.files.cache, recipe, _encode_targets(images.array, output))
        return self._cached(shards, output, partial(self._columns, output))

    def _series(
        self,
        shards: Sequence[Shard],
        encoder: BaseModel,
        encode: Callable[[Grid], Array],
        name: str = "",
    ) -> _KeyedArray:
        """Series are encoded in one piece, since their rows must first be put in time order.

        `name` tells apart several arrays that depend on the same encoder.
        """

        def one_chunk() -> Iterator[Array]:
            yield encode(self.grid(shards))

        return cached_array(self.files.cache, _recipe(shards, encoder) + name, one_chunk())

    def _columns(
        self, encoder: Table | ImageColumn | Classes | Numbers, shard: Shard
    ) -> Iterator[Array]:
        with self.table(shard) as table:
            columns = [source.column for source in encoder.sources]
            yield from map(encoder.encode, table.batches(columns, _rows_per_chunk(encoder.shape)))

    def _images(self, images: Arrays, shard: Shard) -> Iterator[Array]:
        height, width, channels = images.shape
        shape = (height, width, channels)
        with self.table(shard) as table:
            for chunk in table.batches(["image"], _rows_per_chunk(shape)):
                yield np.stack(
                    [pixels.decode(i, shape, images.pixel_range) for i in chunk["image"]]
                )

    def _weights(self, source: Source, shard: Shard) -> Iterator[Array]:
        """A held-out dataset may have no weights. Each of its rows then has the weight 1."""
        weights = np.ones(shard.rows or 0)
        if source.column in shard.files and self.preprocessing.kind == "arrays":
            weights = self.array(shard, source.column).ravel()
        elif self.preprocessing.kind == "table" and (table := self.read([shard], [source])).width:
            weights = source.numbers(table).to_numpy()
        yield weights.astype(np.float32)

    def _cached(
        self,
        shards: Sequence[Shard],
        encoder: BaseModel,
        encode: Callable[[Shard], Iterable[Array]],
        key: str | None = None,
    ) -> _KeyedArray:
        """Return what `encode` makes of each shard, joined. `key` is the array that it reads."""

        def chunks() -> Iterator[Array]:
            for chunk in (chunk for shard in shards for chunk in encode(shard)):
                yield chunk
                self.ping_or_stop()

        key = key if self.preprocessing.kind == "arrays" else None
        return cached_array(self.files.cache, _recipe(shards, encoder, key), chunks())


def row_offsets(preprocessing: Preprocessing) -> tuple[Rows, Rows]:
    """Return which stored rows make a sample's inputs and its targets, relative to its own row.

    Both are the scalar 0, except in a forecast. There the inputs' offsets are `(window,)`, and
    the targets' are `(horizon,)`, or `(window, horizon)` if the model predicts at every step.
    """
    series, output = preprocessing.series, preprocessing.first_output
    if series is None:
        return np.zeros((), np.int32), np.zeros((), np.int32)
    assert isinstance(output, Numbers)
    assert output.horizon
    past = np.arange(1 - series.window, 1, dtype=np.int32)
    future = np.array(output.horizon.steps, np.int32)
    return past, np.add.outer(past, future) if output.horizon.every_step else future


def _recipe(shards: Sequence[Shard], encoder: BaseModel, key: str | None = None) -> str:
    """Return all that an encoded array depends on."""
    files = [[s.files[key]] if key and key in s.files else s.files.values() for s in shards]
    hashes = " ".join(file.sha256 for shard_files in files for file in shard_files)
    slices = "".join(f" {shard.start}+{shard.rows}" for shard in shards if shard.own_rows)
    return f"{hashes}{slices} {encoder.model_dump_json()}"


def _rows_per_chunk(shape: Sequence[int]) -> int:
    return int(np.clip(_CHUNK_BYTES // (8 * math.prod(shape)), 16, 2**16))


def _chunks(array: Array) -> Iterator[Array]:
    rows = _rows_per_chunk(array.shape[1:])
    return (np.array(array[start : start + rows]) for start in range(0, len(array), rows))


def _encode_targets(y: Array, output: Classes | Numbers) -> Iterator[Array]:
    """Scale an array of targets, or turn its labels into class numbers, a chunk at a time."""
    for chunk in _chunks(y):
        if isinstance(output, Numbers):
            yield output.scaled(chunk)
        elif output.shape:
            yield output.encode_array(chunk)
        else:
            yield output.encode(pl.DataFrame({output.source.column: to_labels(chunk)}))
