"""Gets batches to a compiled loop, a block of steps at a time."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np

from fitd.protocol.plan import Part
from workers.data.dataset import PADDING, Array, Dataset, Field, Rows
from workers.engines.compile_config import DataLayout, FieldLayout, round_up

Item = TypeVar("Item")

_prefetch_thread = ThreadPoolExecutor(1, "prefetch")
"""One thread makes every block, since glibc keeps freed memory apart for each new thread."""

Augmenter = Callable[[list[Array], int], list[Array]]
"""Takes a batch's arrays of images and its step, and changes the images at random."""
Block = dict[str, Array]
"""The batches of consecutive steps, each array shaped `(batches, rows of this host, ...)`.

Streamed data has the keys of a `Batch`. Resident data has only `rows`, the row numbers that each
step gathers on the device. There a padding row is marked by the bitwise inverse of its number.
"""


@dataclass(frozen=True)
class Feed:
    """Makes the blocks for one part of a job's data. `Engine.load` creates it."""

    part: Part
    dataset: Dataset
    layout: DataLayout
    replicas: int
    local_replicas: range
    resident: Mapping[str, Any] = field(default_factory=dict)
    """Each field of all parts together, on the devices. Empty if the data is streamed."""
    first_row: int = 0
    """Where this part's stored rows begin in the resident arrays."""
    augment: Augmenter | None = None
    lengths: Array | None = None
    """With `layout.texts`, the length that each stored row needs."""

    def select(self, rows: Rows) -> "Feed":
        """Return a feed of only some of this part's rows."""
        return replace(self, dataset=self.dataset.select(rows))

    def by_length(self) -> "Feed":
        """Return a feed with the rows in the order of their lengths, so that batches pad little."""
        rows = self.dataset.rows
        if self.lengths is None:
            return self
        return self.select(rows[np.argsort(self.lengths[rows], kind="stable")])

    def step_lengths(self, row_numbers: Rows) -> list[int | None]:
        """Return the length that each step's texts are cut to, for `(steps, rows)` numbers."""
        if self.lengths is None:
            return [None] * len(row_numbers)
        return list((self.lengths[row_numbers] * (row_numbers != PADDING)).max(axis=1).tolist())

    def blocks(
        self, batches: Rows, max_steps: int, first_step: int | None = None
    ) -> Iterator[Block]:
        """Yield blocks for `(steps, batch_size)` row numbers.

        Only training passes `first_step`, and only then are the inputs augmented.
        """
        for start in range(0, len(batches), max_steps):
            rows, mask = self._local_rows(batches[start : start + max_steps])
            if self.layout.resident:
                yield {"rows": np.where(mask, rows + self.first_row, ~(rows + self.first_row))}
                continue
            fields, images = self.layout.fields, self.layout.augmented
            block = {
                name: array.astype(fields[name].dtype, copy=False)
                for name, array in self.dataset.take(rows, fields).items()
            }
            if self.augment and first_step is not None:
                steps = enumerate(
                    zip(*(block[name] for name in images), strict=True), first_step + start
                )
                changed = [self.augment(list(arrays), step) for step, arrays in steps]
                block |= zip(images, map(np.stack, zip(*changed, strict=True)), strict=True)
            yield block | {"mask": mask.astype(np.float32)}

    def _local_rows(self, batches: Rows) -> tuple[Rows, Array]:
        """Return this host's rows of each batch, and their mask.

        Padding is replaced by the batch's first real row, so that the model only sees valid inputs.
        """
        size = round_up(batches.shape[1], self.replicas)
        padded = np.pad(batches, [(0, 0), (0, size - batches.shape[1])], constant_values=PADDING)
        per_replica, local = size // self.replicas, self.local_replicas
        rows = padded[:, local.start * per_replica : local.stop * per_replica]
        mask = rows != PADDING
        first = np.take_along_axis(batches, (batches != PADDING).argmax(axis=1)[:, None], axis=1)
        first[first == PADDING] = batches.max()  # With accumulation, a whole batch may be padding.
        return np.where(mask, rows, first), mask


def resident_array(fields: Sequence[Field], layout: FieldLayout) -> Array:
    """Concatenate the fields' arrays, with each row flat: a TPU would pad both axes of an image."""
    arrays = [field.array.reshape(len(field.array), -1) for field in fields]
    shape = layout.resident_shape(sum(map(len, arrays)))
    if arrays[0].size == math.prod(shape):  # A single array with no padding needs no copy.
        return arrays[0].reshape(shape).astype(layout.dtype, copy=False)
    joined = np.zeros(shape, layout.dtype)
    unpadded = joined.reshape(len(joined), -1)[:, : layout.row_width]
    np.concatenate(arrays, out=unpadded, casting="unsafe")
    return joined


def prefetch(items: Iterator[Item]) -> Iterator[Item]:
    """Yield the items, computing the next one on another thread while the caller works."""
    upcoming = _prefetch_thread.submit(next, items, None)
    try:
        while (item := upcoming.result()) is not None:
            upcoming = _prefetch_thread.submit(next, items, None)
            yield item
    finally:
        wait([upcoming])


def pad_steps(array: Array, steps: int) -> Array:
    """Pad the first axis with zeros, for steps that will not run, so that the shape is static."""
    if len(array) == steps:
        return array
    padded = np.zeros((steps, *array.shape[1:]), array.dtype)
    padded[: len(array)] = array
    return padded
