"""Datasets that are too large to hold whole, and are downloaded and encoded a shard at a time."""

import functools
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import replace
from pathlib import Path

import numpy as np

from workers.data.dataset import Array, Batch, Field, Rows

Fields = Mapping[str, Field]
_POLL_SECONDS = 0.1
_SHARDS_AHEAD = 2
"""How many shards are loaded ahead of rows that are read in order."""


class ShardLoader:
    """Loads the shards of one stored dataset on background `threads`, and holds a few at a time.

    `load` returns a shard's fields, which stay in the worker's cache for as long as they are held.
    `ping_or_stop` is called while a shard is waited for, and may raise to stop.
    """

    def __init__(
        self,
        starts: Sequence[int],
        load: Callable[[int], Fields],
        ping_or_stop: Callable[[], None],
        threads: int,
    ) -> None:
        self.starts = starts
        """The first row of each shard, and then the number of all the rows."""
        self.listeners: list[Callable[[int, Fields], None]] = []
        """Called with each shard that has been loaded."""
        self._load, self._ping_or_stop = load, ping_or_stop
        self._held: dict[int, Future[Fields]] = {}
        self._lock, self._threads = threading.Lock(), ThreadPoolExecutor(threads, "shards")

    @functools.cached_property
    def empty_fields(self) -> Fields:
        """Fields with no rows, which show the shapes and types. This loads the first shard."""
        fields = self.get(0).items()
        return {name: replace(field, array=field.array[:0].copy()) for name, field in fields}

    def hold(self, shards: Iterable[int]) -> None:
        """Start loading these shards in order, and let go of all others."""
        shards = list(shards)
        with self._lock:
            for shard in self._held.keys() - shards:
                self._held.pop(shard).cancel()
        for shard in shards:
            self._request(shard)

    def holds(self, shard: int) -> bool:
        return shard in self._held

    def get(self, shard: int) -> Fields:
        """Return a shard's fields, after waiting for them if necessary."""
        while (
            not wait([loading := self._request(shard)], _POLL_SECONDS).done or loading.cancelled()
        ):
            self._ping_or_stop()
        return loading.result()

    def close(self) -> None:
        self.hold([])
        self._threads.shutdown()

    def _request(self, shard: int) -> Future[Fields]:
        with self._lock:
            if shard not in self._held:
                self._held[shard] = self._threads.submit(self._load_and_tell, shard)
            return self._held[shard]

    def _load_and_tell(self, shard: int) -> Fields:
        fields = self._load(shard)
        for listener in self.listeners:
            listener(shard, fields)
        return fields


class ShardedDataset:
    """A `Dataset` that takes its rows from a `ShardLoader`.

    Training tells the loader which shards it will need. Rows in any other shard are assumed to be
    read in order, as in an evaluation, so the loader then moves on through this dataset's shards.
    """

    def __init__(self, loader: ShardLoader, rows: Rows) -> None:
        self.loader, self.rows, self.fields = loader, rows, loader.empty_fields
        self.key, self.stored_rows = tuple(f.key for f in self.fields.values()), loader.starts[-1]
        self._bounds = np.searchsorted(rows, loader.starts)
        """Where each shard's rows begin in `rows`."""
        self._shards = np.flatnonzero(np.diff(self._bounds)).tolist()
        self._reads_in_order = False

    def __len__(self) -> int:
        return len(self.rows)

    def select(self, rows: Rows) -> "ShardedDataset":
        return ShardedDataset(self.loader, rows)

    def expect(self, shards: Iterable[int]) -> None:
        self._reads_in_order = False
        self.loader.hold(shards)

    def take(self, rows: Rows, names: Iterable[str]) -> Batch:
        batch = {name: self._empty(name, rows.size) for name in names}
        for shard, places, local_rows in self._group_by_shard(rows.ravel()):
            fields = self._get(shard)
            for name, array in batch.items():
                array[places] = fields[name].take(local_rows)
        return {name: a.reshape(*rows.shape, *a.shape[1:]) for name, a in batch.items()}

    def _empty(self, name: str, rows: int) -> Array:
        return np.empty((rows, *self.fields[name].shape), self.fields[name].array.dtype)

    def _group_by_shard(self, rows: Rows) -> Iterator[tuple[int, Array, Rows]]:
        """Yield each shard, where its rows are in `rows`, and their numbers within the shard."""
        shards = np.searchsorted(self.loader.starts, rows, side="right") - 1
        order = np.argsort(shards, kind="stable")
        for places in np.split(order, np.flatnonzero(np.diff(shards[order])) + 1):
            shard = int(shards[places[0]])
            yield shard, places, rows[places] - self.loader.starts[shard]

    def _get(self, shard: int) -> Fields:
        if self._reads_in_order or not self.loader.holds(shard):
            self._reads_in_order, index = True, self._shards.index(shard)
            # The shard before is kept, since a prefetching thread may be a little ahead.
            self.loader.hold([shard, *self._shards[max(index - 1, 0) : index + 1 + _SHARDS_AHEAD]])
        return self.loader.get(shard)


class RetainedDataset(ShardedDataset):
    """Held-out rows, which are copied to a file whenever their shard is loaded for any reason.

    They lie in all the shards. Without the copy, every validation would load the whole dataset.
    """

    def __init__(self, loader: ShardLoader, rows: Rows, folder: Path) -> None:
        super().__init__(loader, rows)
        self._copied: set[int] = set()
        self._copy: dict[str, Array] = {}
        for name, field in self.fields.items():
            with tempfile.TemporaryFile(dir=folder) as file:  # It lasts as long as it is mapped.
                shape = (len(rows), *field.shape)
                self._copy[name] = np.memmap(file, field.array.dtype, "w+", shape=shape)
        loader.listeners.append(self._retain)
        self._retain(0, loader.get(0))  # It was loaded before this dataset was listening.

    def take(self, rows: Rows, names: Iterable[str]) -> Batch:
        for shard, _, _ in self._group_by_shard(rows.ravel()):
            if shard not in self._copied:
                missing = [s for s in self._shards if s > shard and s not in self._copied]
                self.loader.hold([shard, *missing[:_SHARDS_AHEAD]])
                self._retain(shard, self.loader.get(shard))
        places = np.searchsorted(self.rows, rows)
        return {name: np.asarray(self._copy[name][places]) for name in names}

    def _retain(self, shard: int, fields: Fields) -> None:
        if shard not in self._copied:
            places = slice(self._bounds[shard], self._bounds[shard + 1])
            for name, copy in self._copy.items():
                copy[places] = fields[name].take(self.rows[places] - self.loader.starts[shard])
            self._copied.add(shard)
