"""A job's data as memory-mapped arrays, from which batches are taken by row number."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Rows = NDArray[np.int32]
"""Row numbers, in any shape."""

Batch = dict[str, Any]
"""Arrays or tensors by name, each with the rows on its first axis.

- `x/NAME`: each of the model's inputs, `(rows, *sample_shape)`.
- `y/NAME`: the targets of each of its outputs. These are class numbers, or scaled values.
- `mask`: `(rows,)`, 1 for a real row and 0 for padding. Padding counts in no loss, metric or batch
  statistic.
- `sample_weight`: `(rows,)`, optional. It scales each row's loss, and nothing else.
"""

SAMPLE_WEIGHT = "sample_weight"
PADDING = -1
"""The row number that fills up a short batch, so that every batch has the same shape."""


def input_key(name: str) -> str:
    return f"x/{name}"


def target_key(name: str) -> str:
    return f"y/{name}"


@dataclass(frozen=True)
class Field:
    """One named array of a dataset, such as its inputs or its targets.

    The sample of a row is `array[row + offsets]`. A forecast's windows overlap, so they are
    described by their offsets and never stored.
    """

    key: str
    """Identifies the array's content, for caches."""
    array: Array
    shape: tuple[int, ...]
    """The shape of one sample."""
    offsets: Rows = field(default_factory=lambda: np.zeros((), np.int32))
    series_starts: Rows = field(default_factory=lambda: np.zeros(1, np.int32))
    """For a forecast's targets, the first row of each series in the array."""

    def take(self, rows: Rows) -> Array:
        """Return the samples of `rows`, shaped `(*rows.shape, *shape)`."""
        samples = np.take(self.array, np.add.outer(rows, self.offsets), axis=0)
        return samples.reshape(*rows.shape, *self.shape)


class Dataset(Protocol):
    """One part of a job's data (train, validation or test): some rows of the stored arrays."""

    @property
    def rows(self) -> Rows: ...

    @property
    def fields(self) -> Mapping[str, Field]:
        """Named as in a `Batch`. Their arrays may hold only some rows, so read rows with `take`."""

    @property
    def key(self) -> tuple[str, ...]:
        """Identifies the stored arrays. Parts that were split from one file have the same key."""

    @property
    def stored_rows(self) -> int:
        """The length of the stored arrays, which may also hold the rows of other parts."""

    def take(self, rows: Rows, names: Iterable[str]) -> Batch:
        """Return the samples of `rows` in the named fields, each `(*rows.shape, *field.shape)`."""

    def select(self, rows: Rows) -> "Dataset":
        """Return a dataset of only some of these rows."""

    def expect(self, shards: Iterable[int]) -> None:
        """Say which shards the next batches will be taken from, so that they are loaded ahead."""

    def __len__(self) -> int: ...


@dataclass(frozen=True)
class ArrayDataset:
    """A `Dataset` whose fields hold all of the stored rows."""

    fields: Mapping[str, Field]
    rows: Rows

    def take(self, rows: Rows, names: Iterable[str]) -> Batch:
        return {name: self.fields[name].take(rows) for name in names}

    def select(self, rows: Rows) -> "ArrayDataset":
        return ArrayDataset(self.fields, rows)

    def expect(self, shards: Iterable[int]) -> None:
        pass

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def key(self) -> tuple[str, ...]:
        return tuple(field.key for field in self.fields.values())

    @property
    def stored_rows(self) -> int:
        return len(next(iter(self.fields.values())).array)


def split_into_batches(rows: Rows, batch_size: int) -> Rows:
    """Return `rows` shaped `(batches, batch_size)`, with the last batch padded."""
    padded = np.pad(rows, (0, -len(rows) % batch_size), constant_values=PADDING)
    return padded.reshape(-1, batch_size)
