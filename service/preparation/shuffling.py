"""Chooses how many shards of a large dataset are shuffled together: `data.shuffle_shards`.

The order of the rows must follow from the spec alone, so this depends on the data, and never on the
worker that will train on it.
"""

from fitd.preprocessing.document import Preprocessing
from fitd.protocol import Selection

_WINDOW_SHARDS = 8
"""How many shards of the usual size a worker can hold twice over, in modest memory."""


def default_shuffle_shards(
    train: Selection, preprocessing: Preprocessing, shard_bytes: int
) -> int | None:
    """Return the number of shards, or None for a dataset that is not sharded, or is a series."""
    if len(train.shards) == 1 or preprocessing.series:
        return None
    sizes = [shard.encoded_bytes(preprocessing) for shard in train.shards]
    budget = _WINDOW_SHARDS * shard_bytes
    if sum(sizes) <= 2 * budget:
        return len(sizes)
    return min(max(round(budget / max(sizes)), 2), 2 * _WINDOW_SHARDS, len(sizes))
