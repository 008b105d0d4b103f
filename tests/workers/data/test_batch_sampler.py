import numpy as np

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
