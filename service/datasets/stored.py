"""Reading the rows of a dataset that has been stored. `profile.py` describes the files."""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray
from pydantic import BaseModel

from fitd.chat.stored import CONVERSATIONS
from fitd.errors import InvalidInputError
from fitd.preprocessing.stored import StoredTable
from fitd.protocol.files import StoredFile
from fitd.protocol.plan import Part, Shard
from service.datasets.profile import Profile, StoredArray

_VALUES_PER_CHUNK = 2**22

_TableFiles = tuple[Path, Path | None, frozenset[str]]
"""The arguments of a `StoredTable`."""
_open_table = functools.lru_cache(maxsize=8)(StoredTable)


class StoredDataset(BaseModel, frozen=True):
    """A dataset that is ready to read. Each of its files lies at `root / file.key`."""

    id: str
    sha256: str
    profile: Profile
    files: dict[str, StoredFile]
    root: Path
    original_columns: frozenset[str] = frozenset()
    """The columns of a table to read as they were written, and not as the upload parsed them."""

    def with_original_columns(self, columns: Iterable[str]) -> Self:
        return self.model_copy(update={"original_columns": frozenset(columns)})

    def part(self, part: Part, pointer: str) -> "Subset":
        """Return the rows of one of the parts that the uploaded files set apart."""
        sizes = self.profile.parts
        start = sum(sizes[earlier] for earlier in list(sizes)[: list(sizes).index(part)])
        stop, is_arrays = start + sizes[part], self.profile.kind == "arrays"
        if is_arrays:
            stems = {key: f"{part}_{array.role}" for key, array in self.arrays.items()}
        else:
            stems = {role: role for role in ("table", "images", CONVERSATIONS)}
            # The original cells of images are their files' names, which results mention.
            has_images = any(column.type == "image" for column in self.profile.columns or [])
            stems |= {"original": "original"} if self.original_columns or has_images else {}

        def shard(suffix: str, rows: int) -> Shard:
            names = {role: stem + suffix for role, stem in stems.items()}
            files = {role: self.files[name] for role, name in names.items() if name in self.files}
            return Shard(files=files, rows=rows)

        counts = self.profile.shards
        if not is_arrays:  # A table's rows are numbered through all of its parts.
            shards = [shard(f".{index:05}", rows) for index, rows in enumerate(counts)]
            shards = shards or [shard("", sum(sizes.values()))]
            return Subset(self, shards, np.arange(start, stop), pointer)
        own = [index for index, end in enumerate(accumulate(counts)) if start < end <= stop]
        shards = [shard(f".{index:05}", counts[index]) for index in own]
        return Subset(self, shards or [shard("", sizes[part])], np.arange(sizes[part]), pointer)

    @property
    def arrays(self) -> dict[str, StoredArray]:
        """The arrays by key. Whatever the user called them, the samples are also `x`, and so on."""
        profile = self.profile
        if profile.arrays is None:
            x = StoredArray(role="x", shape=profile.sample_shape or [], dtype="")
            return {"x": x, "y": StoredArray(role="y", shape=[], dtype="", classes=profile.classes)}
        return {a.role: a for a in profile.arrays.values() if a.role in ("x", "y")} | profile.arrays

    def part_or_train(self, part: Part, pointer: str) -> "Subset":
        """Return the named part if the dataset has it, and otherwise its `train` part."""
        return self.part(part if part in self.profile.parts else "train", pointer)

    def require_kind(self, kind: str, pointer: str) -> None:
        """Refuse the dataset unless it is of `kind`, the kind of a job's training data."""
        if self.profile.kind != kind:
            is_option = {kind, self.profile.kind} == {"table", "chat"}
            how = f", with the option `kind` set to `{kind}`" if is_option else ""
            raise InvalidInputError(
                f"This dataset's kind is {self.profile.kind}, and the training data's is {kind}. "
                f"Upload both in the same form{how}.",
                pointer=pointer,
            )


class Factorized(NamedTuple):
    """A column as its distinct cells, so that each is parsed once and not in every row."""

    cells: pl.DataFrame
    """It may have cells that none of these rows has."""
    codes: NDArray[Any]
    """The position of each row's cell in `cells`."""

    def counts(self) -> NDArray[np.int64]:
        """Return how many rows have each of `cells`."""
        return np.bincount(self.codes, minlength=len(self.cells))

    def present(self) -> pl.DataFrame:
        return self.cells.filter(self.counts() > 0) if self.cells.width else self.cells

    def map(self, convert: Callable[[pl.DataFrame], Any]) -> NDArray[Any]:
        """Return a value for each row. `convert` returns one for each of the cells."""
        values: NDArray[Any] = np.asarray(convert(self.cells))[self.codes]
        return values


@functools.lru_cache(maxsize=8)
def _factorize(files: tuple[_TableFiles, ...], name: str) -> Factorized:
    """Return all the stored rows of a column. If there is no such column, it has no cells."""
    columns = [_open_table(*shard).read_dictionary(name) for shard in files]
    chunks = [chunk for column in columns if column is not None for chunk in column.chunks]
    if not chunks:
        return Factorized(pl.DataFrame(), np.zeros(0, np.uint8))
    column = pa.chunked_array(chunks).combine_chunks()
    cells = pl.Series(name, column.dictionary).extend_constant(None, 1)
    codes = pl.Series(column.indices).fill_null(len(cells) - 1).to_numpy()
    return Factorized(cells.to_frame(), codes.astype(np.min_scalar_type(len(cells))))


@dataclass(frozen=True)
class Subset:
    """The rows of a stored dataset at `indices`, which ascend if there are several shards."""

    dataset: StoredDataset
    shards: Sequence[Shard]
    indices: NDArray[np.int64]
    pointer: str
    """The JSON Pointer of the request's field that named the dataset, for errors."""

    def __len__(self) -> int:
        return len(self.indices)

    def select(self, which: NDArray[Any] | slice) -> Self:
        """Return the rows that a boolean mask, or some positions in this subset, pick."""
        return replace(self, indices=self.indices[which])

    def all_stored(self) -> Self:
        """Return every row of this subset's shards."""
        return replace(self, indices=np.arange(sum(shard.rows or 0 for shard in self.shards)))

    def sample(self) -> Self:
        """Return about one shard's worth of these rows, from all over the dataset, to fit on.

        Those of a table are numbered by their place in the file that the upload drew them into.
        """
        files, kind = self.dataset.files, self.dataset.profile.kind
        if len(self.shards) == 1:
            return self
        if kind == "arrays":
            return self.select(slice(None, None, len(self.shards) | 1))
        if kind == "images":  # They were shuffled before they were stored.
            return self.select(slice(self.shards[0].rows))
        sampled = np.load(self.dataset.root / files["sample_rows"].key)
        nearest = np.minimum(np.searchsorted(self.indices, sampled), len(self) - 1)
        if not len(mine := np.flatnonzero(self.indices[nearest] == sampled)):
            return self
        stems = {"table": "sample", "original": "sample_original"}
        sample_files = {role: files[stems[role]] for role in self.shards[0].files}
        return replace(self, shards=[Shard(files=sample_files, rows=len(sampled))], indices=mine)

    def has_array(self, key: str) -> bool:
        return key in self.shards[0].files

    def first_row(self, key: str) -> NDArray[Any]:
        """Return an array's first stored row, as `(1, …)`. It shows the array's shape and type."""
        return self._memmap(self.shards[0], key)[:1]

    def chunks(self, key: str) -> Iterator[NDArray[Any]]:
        """Yield this subset's rows of an array, a few million values at a time."""
        for shard, indices in self._by_shard:
            array = self._memmap(shard, key)
            size = max(_VALUES_PER_CHUNK // array[:1].size, 1)
            for start in range(0, len(indices), size):
                yield array[indices[start : start + size]]

    def read(self, columns: Iterable[str]) -> pl.DataFrame:
        """Return this subset's rows of the named columns, skipping any that the table lacks."""
        tables = list(self.read_shards(columns))
        return tables[0] if len(tables) == 1 else pl.concat(tables)

    def read_shards(self, columns: Iterable[str]) -> Iterator[pl.DataFrame]:
        """Yield what `read` returns, a shard at a time."""
        columns = list(columns)
        for (shard, _), indices in zip(self._by_shard, self._polars_indices, strict=True):
            table = _open_table(*self._table_files(shard)).read(columns)
            yield table[indices] if table.width else table

    def factorize(self, column: str) -> Factorized:
        """Return a column of labels. This is far quicker than `read` if there are many rows."""
        cells, codes = whole = _factorize(tuple(map(self._table_files, self.shards)), column)
        return Factorized(cells, codes[self.indices]) if cells.width else whole

    def _table_files(self, shard: Shard) -> _TableFiles:
        paths = {name: self.dataset.root / file.key for name, file in shard.files.items()}
        values = paths.get("table") or paths["images"]
        return values, paths.get("original"), self.dataset.original_columns

    def _memmap(self, shard: Shard, key: str) -> NDArray[Any]:
        array: NDArray[Any] = np.load(self.dataset.root / shard.files[key].key, mmap_mode="r")
        return array

    @functools.cached_property
    def _by_shard(self) -> list[tuple[Shard, NDArray[np.int64]]]:
        """The shards that have any of these rows, each with the rows' positions in it."""
        if len(self.shards) == 1 or not len(self):
            return [(self.shards[0], self.indices)]
        starts = [0, *accumulate(shard.rows or 0 for shard in self.shards)][:-1]
        pieces = np.split(self.indices, np.searchsorted(self.indices, starts[1:]))
        located = zip(self.shards, pieces, starts, strict=True)
        return [(shard, rows - start) for shard, rows, start in located if len(rows)]

    @functools.cached_property
    def _polars_indices(self) -> list[pl.Series]:
        """The positions in Polars's own type, so that they are not converted for each column."""
        return [pl.Series(rows, dtype=pl.get_index_type()) for _, rows in self._by_shard]
