"""`fitd doctor --verify` must fail a device that computes something else, or cannot run a model."""

import types

import numpy as np
import pytest

from fitd.errors import UnavailableError
from workers.doctor import models, verification
from workers.engines.engine import Engine

pytestmark = pytest.mark.engine

ATTENTION = "Attention over 128 steps"


class InThisProcess:
    """Stands in for an `EngineProcess`, and calls `before` ahead of each task."""

    def __init__(self, engine, before=lambda: None):
        self.device, self._engine, self._before = engine.device, Engine(engine.backend, ""), before

    def run_task(self, task, *arguments):
        self._before()
        return task(self._engine, *arguments)


@pytest.mark.parametrize("fault", ["causal", "unscaled"])
def test_wrong_attention_fails(keras, one, monkeypatch, fault):
    only = {ATTENTION: models.configs()[ATTENTION]}
    monkeypatch.setattr(models, "configs", lambda: only)
    nn = keras.src.backend.ops.nn
    right, change = (
        nn.dot_product_attention,
        {"causal": {"is_causal": True}, "unscaled": {"scale": 1.0}},
    )

    def wrong(**arguments):
        return right(**arguments | change[fault])

    device = InThisProcess(one, lambda: monkeypatch.setattr(nn, "dot_product_attention", wrong))
    cpu = InThisProcess(one, lambda: monkeypatch.setattr(nn, "dot_product_attention", right))
    checks = verification.run(device, cpu)
    assert [next(checks).passed, next(checks).passed] == [False, False]  # In each precision


def test_nan_and_a_crash_each_fail_their_check_and_the_others_go_on():
    def run_task(task, config, *_):
        if config.precision == "mixed_bfloat16":
            raise UnavailableError("Unknown output type bfloat16")
        return verification.Snapshot({"kernel": np.zeros(2)}, outputs=np.full(2, np.nan))

    class FakeProcess(types.SimpleNamespace):
        __hash__ = object.__hash__

    process = FakeProcess(
        device=types.SimpleNamespace(accelerator="gpu", backend="jax"), run_task=run_task
    )
    checks = list(verification.run(process, process))
    assert [check.passed for check in checks] == [False] * 22
    assert "did not run. Unknown output type" in checks[1].message
