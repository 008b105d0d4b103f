"""Packs a chat job's conversations into rows of tokens, with little padding.

Which conversations make up a step follows from the spec and the seed. How they lie in the step's
rows is up to the worker, since no conversation sees another, and the loss is a mean over the step.

A row starts with the tokens that all conversations start with, such as a system prompt. They are
computed once for the row, and each of its conversations attends to them. A packed dataset has:

    tokens      (length,)   the ids, and `NONE` for padding
    segments    (length,)   `SHARED` for that prefix, 1, 2, … for the conversations, then `NONE`
    positions   (length,)   each token's position in its conversation
    sources     (targets,)  the index in the row of each token that a target follows
    targets     (targets,)  the ids that the loss counts, and `NONE` for padding
"""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from fitd.chat.tokens import Conversations
from fitd.protocol.plan import Part
from workers.data.dataset import PADDING, ArrayDataset, Field, Rows

NONE, SHARED = -1, 0
TOKEN_FIELDS, TARGET_FIELDS = ("tokens", "segments", "positions"), ("sources", "targets")

Lengths = NDArray[np.int64]


def round_length(length: int) -> int:
    """Round up by at most a sixteenth or to 8, so that similar jobs share a compiled program."""
    unit = max(8, 2 ** (length.bit_length() - 5))
    return length + -length % unit


@dataclass(frozen=True)
class Steps:
    """One part's conversations, grouped into steps of about `batch_size` each.

    Shuffled steps all have about as many tokens. Their conversations stay together in every epoch.
    """

    conversations: Conversations
    batch_size: int
    seed: int | None
    """None keeps the conversations in their order."""

    @cached_property
    def starts(self) -> Lengths:
        lengths = self.conversations.lengths
        return np.cumsum(lengths, dtype=np.int64) - lengths

    @cached_property
    def prefix(self) -> int:
        """How many tokens all conversations start with, short of any that a target follows."""
        tokens, is_target, _ = self.conversations
        length = 0
        while not is_target[self.starts + length + 1].any():
            if (tokens[self.starts + length] != tokens[length]).any():
                break
            length += 1
        return length

    @cached_property
    def own_lengths(self) -> Lengths:
        """What each conversation takes of a row. Its last token is only ever a target."""
        return self.conversations.lengths.astype(np.int64) - self.prefix - 1

    @cached_property
    def members(self) -> Rows:
        """`(steps, conversations)`: the numbers of each step's conversations, and `PADDING`."""
        count = len(self.own_lengths)
        steps = -(-count // self.batch_size)
        if self.seed is None:
            padded = np.pad(
                np.arange(count), (0, -count % self.batch_size), constant_values=PADDING
            )
            return padded.reshape(steps, -1).astype(np.int32)
        # NumPy promises that RandomState's stream never changes. Resuming relies on it.
        order = np.random.RandomState(self.seed).permutation(count)
        order = order[np.argsort(-self.own_lengths[order], kind="stable")]
        members = np.full((steps, -(-count // steps)), PADDING, np.int32)
        totals = np.zeros(steps, np.int64)
        for column, start in enumerate(range(0, count, steps)):
            longest_first = order[start : start + steps]
            shortest_first = np.argsort(totals, kind="stable")[: len(longest_first)]
            members[shortest_first, column] = longest_first
            totals[shortest_first] += self.own_lengths[longest_first]
        return members

    def assign(self, rows: int) -> tuple[Rows, Lengths]:
        """Spread each step over this many rows, putting the longest into the emptiest first.

        Return the row of each of `members`, and the `(steps, rows)` tokens in each row.
        """
        lengths = np.where(self.members == PADDING, 0, self.own_lengths[self.members])
        steps = np.arange(len(lengths))
        chosen, totals = np.zeros_like(self.members), np.zeros((len(lengths), rows), np.int64)
        for columns in np.argsort(-lengths, axis=1, kind="stable").T:
            chosen[steps, columns] = emptiest = totals.argmin(axis=1)
            totals[steps, emptiest] += lengths[steps, columns]
        return chosen, totals + self.prefix


def pack(parts: Mapping[Part, Steps], rows: int) -> dict[Part, ArrayDataset]:
    """Return datasets of one shape, in which each step has this many consecutive rows."""
    packed = {part: _pack_part(steps, rows) for part, steps in parts.items()}
    datasets = {}
    for part, arrays in packed.items():
        fields = {}
        for name, array in arrays.items():
            width = round_length(max(other[name].shape[1] for other in packed.values()))
            array = np.pad(
                array, [(0, 0), (0, width - array.shape[1])], constant_values=_fill(name)
            )
            key = f"{array.shape} {hashlib.sha256(array.data).hexdigest()}"
            fields[name] = Field(key, array, (width,))
        datasets[part] = ArrayDataset(fields, np.arange(len(array), dtype=np.int32))
    return datasets


def _fill(field: str) -> int:
    return 0 if field in ("positions", "sources") else NONE


def _pack_part(steps: Steps, rows_per_step: int) -> dict[str, Rows]:
    (tokens, is_target, lengths), prefix = steps.conversations, steps.prefix
    chosen, totals = steps.assign(rows_per_step)
    step_of, column_of = np.nonzero(steps.members != PADDING)
    numbers, rows = steps.members[step_of, column_of], step_of * rows_per_step
    rows += chosen[step_of, column_of]

    target_counts = np.add.reduceat(is_target, steps.starts, dtype=np.int64)
    widths = dict.fromkeys(TOKEN_FIELDS, int(totals.max()))
    widths |= dict.fromkeys(TARGET_FIELDS, int(np.bincount(rows, target_counts[numbers]).max()))
    arrays = {name: np.full((totals.size, n), _fill(name), np.int32) for name, n in widths.items()}
    arrays["tokens"][:, :prefix], arrays["segments"][:, :prefix] = tokens[:prefix], SHARED
    arrays["positions"][:, :prefix] = np.arange(prefix)

    # For each row: its tokens, its targets and its conversations so far
    filled = np.tile([prefix, 0, 0], (totals.size, 1))
    for number, row in zip(numbers, rows, strict=True):
        start, (used, used_targets, segment) = steps.starts[number], filled[row]
        own = slice(start + prefix, start + lengths[number])
        sources = np.flatnonzero(is_target[own][1:])
        here = row, slice(used, used + steps.own_lengths[number])
        arrays["tokens"][here], arrays["segments"][here] = tokens[own][:-1], segment + 1
        arrays["positions"][here] = np.arange(prefix, lengths[number] - 1)
        here = row, slice(used_targets, used_targets + len(sources))
        arrays["sources"][here], arrays["targets"][here] = used + sources, tokens[own][sources + 1]
        filled[row] += steps.own_lengths[number], len(sources), 1
    return arrays
