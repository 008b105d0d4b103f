"""When a running job saves its best weights."""

from types import SimpleNamespace

import numpy as np
import pytest

from fitd.protocol.training import Log
from workers.messages import SavedWeights

WEIGHTS = {"kernel": np.ones(3)}


@pytest.fixture
def create(keras, tmp_path, monkeypatch):
    """Return a function that makes a saver, and one that moves its clock and lists what it sent."""
    from workers.training import best_weights
    from workers.training.reporter import Reporter

    clock, sent = SimpleNamespace(now=0, cpu=0), []
    clock.monotonic, clock.thread_time = lambda: clock.now, lambda: clock.cpu
    reporter = Reporter(sent.append, tmp_path)
    monkeypatch.setattr(best_weights, "time", clock)

    def create(file_bytes, cpu_seconds=0, error=None):
        def write(*_):
            clock.cpu += cpu_seconds
            if error:
                raise error

        saver = best_weights.BestWeightsSaver(reporter, lambda: write, file_bytes, 30)

        def tick(seconds, left=1000):
            clock.now = seconds
            saver.save_if_due(left)
            reporter.in_background(list).result()
            return [one.epoch if isinstance(one, SavedWeights) else one for one in sent]

        return saver, tick

    yield create
    reporter.close()


def test_the_first_best_is_saved_at_once_and_later_ones_at_intervals(create):
    saver, tick = create(file_bytes=1000)
    saver.offer(1, WEIGHTS)
    assert tick(0.1, left=1) == tick(0.1, left=None) == []
    assert tick(0.1) == [1]
    saver.offer(2, WEIGHTS)
    assert tick(0.5) == [1]
    saver.offer(3, WEIGHTS)
    saver.offer(4, {"kernel": np.array([1, np.nan])})
    assert tick(3) == tick(100) == [1, 3]


def test_a_large_model_is_saved_only_when_the_job_is_long_enough_to_repay_it(create):
    saver, tick = create(file_bytes=500e6)
    saver.offer(1, WEIGHTS)
    saver.save_if_quick()
    assert tick(99) == tick(101, left=99) == []
    assert tick(101) == [1]


def test_a_model_that_is_slow_to_write_is_saved_less_often(create):
    saver, tick = create(file_bytes=0, cpu_seconds=1)
    saver.offer(1, WEIGHTS)
    tick(1)
    saver.offer(2, WEIGHTS)
    assert (tick(20), tick(22)) == ([1], [1, 2])


def test_a_failed_write_is_logged_and_training_goes_on(create):
    saver, tick = create(file_bytes=0, error=OSError("No space left on device"))
    saver.offer(1, WEIGHTS)
    (message,) = tick(1)
    assert isinstance(message, Log)
    assert "The weights of epoch 1 could not be saved" in message.text
