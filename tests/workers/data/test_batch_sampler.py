import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from workers.data.dataset import PADDING
from workers.data.sampling import BatchSampler


def test_every_pass_has_every_row_once_in_an_order_that_only_the_seed_decides():
    rows = np.arange(100, 123, dtype=np.int32)
    sampler = BatchSampler(rows, 5, seed=7, shuffle=True)
    first, second = np.split(sampler.batches(0, 10), 2)
    for batches in (first, second):
        assert sorted(batches[batches != PADDING]) == list(rows)
    assert (first != second).any()
    assert (BatchSampler(rows, 5, seed=7, shuffle=True).batches(7, 9) == second[2:4]).all()


@given(
    sizes=st.lists(st.integers(0, 12), min_size=2, max_size=12).filter(any),
    batch_size=st.integers(1, 20),
    window=st.integers(1, 5),
    shuffle=st.booleans(),
)
def test_shards_give_each_row_once_and_the_same_batches_from_any_step(
    sizes, batch_size, window, shuffle
):
    starts = 20 * np.arange(len(sizes))
    rows = np.concatenate([start + np.arange(n) for start, n in zip(starts, sizes, strict=True)])

    def create():
        options = {"shuffle": shuffle, "shard_starts": starts, "window_shards": window}
        return BatchSampler(rows.astype(np.int32), batch_size, seed=3, **options)

    sampler, batches = create(), []
    steps = 2 * sampler.steps_per_pass
    while len(batches) < steps:
        batches += sampler.batches(len(batches), steps).tolist()
    for one_pass in np.reshape(batches, (2, -1)):
        real = one_pass[: len(rows)].tolist()
        assert (sorted(real) if shuffle else real) == rows.tolist()
        assert (one_pass[len(rows) :] == PADDING).all()
    for step, batch in enumerate(batches):
        assert create().batches(step, step + 1).tolist() == [batch]
        upcoming = sampler.upcoming_shards(step)
        assert batch[0] // 20 in upcoming[:window]
        assert len(upcoming) <= 2 * window


def test_each_window_spans_a_sorted_dataset_and_differs_from_pass_to_pass():
    rows, starts = np.arange(3200, dtype=np.int32), range(0, 3200, 100)
    sampler = BatchSampler(rows, 400, 1, shuffle=True, shard_starts=starts, window_shards=4)
    windows = [frozenset(sampler.batches(step, step + 1)[0] // 100) for step in range(16)]
    assert all(sorted(shard // 8 for shard in window) == [0, 1, 2, 3] for window in windows)
    assert set(windows[:8]) != set(windows[8:])
    assert sorted(set(sampler.representative_rows() // 800)) == [0, 1, 2, 3]


def test_one_window_has_the_order_of_a_dataset_without_shards():
    rows = np.arange(50, dtype=np.int32)
    sharded = BatchSampler(rows, 8, 1, shuffle=True, shard_starts=[0, 20, 40], window_shards=3)
    assert (sharded.batches(0, 20) == BatchSampler(rows, 8, 1, shuffle=True).batches(0, 20)).all()
