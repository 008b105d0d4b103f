"""From a plan's stored files to examples. What must be encoded is cached on disk, by content."""

import hashlib
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow.parquet as pq
from pydantic import BaseModel

from fitd.preprocessing import pixels
from fitd.preprocessing.columns import read_columns
from fitd.preprocessing.document import Preprocessing
from fitd.preprocessing.inputs import Arrays, Series, Table
from fitd.preprocessing.outputs import Classes, Numbers
from fitd.protocol import DataPlan, Part, Selection, StoredFile
from workers.training.examples import Array, Examples, Field, Rows

_BYTES_A_CHUNK = 2**25


@dataclass(frozen=True)
class Encoder:
    plan: DataPlan
    paths: Mapping[StoredFile, Path]
    cache: Path
    pulse: Callable[[], None]
    """Called between chunks, so that a long encoding shows life and can be stopped."""

    def parts(self) -> dict[Part, Examples]:
        with np.load(self.paths[self.plan.split]) as split:
            return {
                part: Examples(*self._fields(selection), rows=split[part].astype(np.int32))
                for part, selection in self.plan.parts.items()
            }

    def times(self, part: Part) -> pl.Series | None:
        """The time of each row of a series."""
        series = self.plan.preprocessing.input
        if not isinstance(series, Series) or series.clock is None:
            return None
        columns = [source.column for source in series.clock.sources]
        table = read_columns(self.paths[self.plan.parts[part].files["table"]], columns)
        return series.clock.arrange(table)[0]

    def _fields(self, selection: Selection) -> tuple[Field, Field]:
        samples, output = self.plan.preprocessing.input, self.plan.preprocessing.output
        files = selection.files
        if isinstance(samples, Series):
            assert isinstance(output, Numbers)
            return self._windows(files["table"], samples, output)
        if isinstance(samples, Table):
            file = files["table"]
            x = self._encoded(file, samples, map(samples.encode, self._chunks(file, samples)))
            y = self._encoded(file, output, map(output.encode, self._chunks(file, samples)))
        else:
            file = files.get("images") or files["x"]
            x = self.paths[file]
            if samples.kind == "images":
                x = self._encoded(file, samples, self._pictures(file, samples))
            if isinstance(output, Numbers) and output.reconstructs:
                y = self._encoded(file, self.plan.preprocessing, _array_targets(x, output))
            elif samples.kind == "images":
                y = self._encoded(file, output, map(output.encode, self._chunks(file, samples)))
            else:
                y = self._encoded(
                    files["y"], output, _array_targets(self.paths[files["y"]], output)
                )
        return _field(x, samples.shape), _field(y, output.shape)

    def _windows(self, file: StoredFile, series: Series, output: Numbers) -> tuple[Field, Field]:
        def whole(encode: Callable[[pl.Series | None, pl.DataFrame], Array]) -> Iterator[Array]:
            columns = [source.column for source in self.plan.preprocessing.input_sources()]
            yield encode(*series.arrange(read_columns(self.paths[file], columns)))

        x = self._encoded(file, series, whole(series.encode))
        y = self._encoded(file, self.plan.preprocessing, whole(lambda _, rows: output.encode(rows)))
        back, ahead = row_offsets(self.plan.preprocessing)
        return _field(x, series.shape, back), _field(y, output.shape, ahead)

    def _chunks(self, file: StoredFile, samples: Table | Arrays) -> Iterator[pl.DataFrame]:
        size = int(np.clip(_BYTES_A_CHUNK // (8 * np.prod(samples.shape)), 16, 2**16))
        with pq.ParquetFile(self.paths[file], pre_buffer=False) as stored:
            for batch in stored.iter_batches(size):
                yield pl.DataFrame(batch)

    def _pictures(self, file: StoredFile, samples: Arrays) -> Iterator[Array]:
        height, width, channels = samples.shape
        shape = (height, width, channels)
        for chunk in self._chunks(file, samples):
            yield np.stack([pixels.decode(i, shape, samples.pixel_range) for i in chunk["image"]])

    def _encoded(self, file: StoredFile, encoder: BaseModel, chunks: Iterable[Array]) -> Path:
        """`chunks` is lazy, and is run only if the cache lacks the result."""
        name = hashlib.sha256((file.sha256 + encoder.model_dump_json()).encode()).hexdigest()
        path = self.cache / f"{name}.npy"
        if not path.exists():
            draft = path.with_suffix(f".{os.getpid()}")
            try:
                self._write(draft, chunks)
                draft.rename(path)
            finally:
                draft.unlink(missing_ok=True)
        path.touch()
        return path

    def _write(self, path: Path, chunks: Iterable[Array]) -> None:
        with path.open("wb") as out:
            rows = 0
            for chunk in chunks:
                # An .npy header has room to spare for its row count, so it is rewritten in place.
                rows += len(chunk)
                header = {"descr": chunk.dtype.str, "fortran_order": False}
                out.seek(0)
                np.lib.format.write_array_header_1_0(
                    out, {**header, "shape": (rows, *chunk.shape[1:])}
                )
                out.seek(0, os.SEEK_END)
                out.write(np.ascontiguousarray(chunk).data)
                self.pulse()
            out.flush()
            os.fsync(out.fileno())


def row_offsets(preprocessing: Preprocessing) -> tuple[Rows, Rows]:
    """Which stored rows make an example's inputs and its targets, counted from its own row."""
    series, output = preprocessing.input, preprocessing.output
    if not isinstance(series, Series):
        return np.zeros((), np.int32), np.zeros((), np.int32)
    assert isinstance(output, Numbers)
    assert output.horizon
    back = np.arange(1 - series.window, 1, dtype=np.int32)
    ahead = np.array(output.horizon.steps, np.int32)
    return back, np.add.outer(back, ahead) if output.horizon.every_step else ahead


def _field(path: Path, shape: Iterable[int], offsets: Rows | None = None) -> Field:
    array = np.asarray(np.load(path, mmap_mode="r"))
    if offsets is None:
        return Field(path.name, array, tuple(shape))
    return Field(path.name, array, tuple(shape), offsets)


def _array_targets(path: Path, output: Classes | Numbers) -> Iterator[Array]:
    y = np.load(path, mmap_mode="r")
    size = max(_BYTES_A_CHUNK // (8 * y[0].size), 1)
    for start in range(0, len(y), size):
        chunk = np.array(y[start : start + size])
        if isinstance(output, Numbers):
            yield output.scaled(chunk)
        elif output.shape:
            yield output.encode_places(chunk)
        else:
            yield output.encode(pl.DataFrame({output.source.column: chunk}))
