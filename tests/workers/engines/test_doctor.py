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
    """A probe that does something first."""

    def __init__(self, engine, before=lambda: None):
        self.device, self._engine, self._before = engine.device, Engine(engine.backend, ""), before

    def ask(self, task, *arguments):
        self._before()
        return task(self._engine, *arguments)


@pytest.mark.parametrize("fault", ["causal", "unscaled"])
def test_wrong_attention_fails(keras, one, monkeypatch, fault):
    only = {ATTENTION: models.recipes()[ATTENTION]}
    monkeypatch.setattr(models, "recipes", lambda: only)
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
    def ask(task, recipe, *_):
        if recipe.precision == "mixed_bfloat16":
            raise UnavailableError("Unknown output type bfloat16")
        return verification.State([np.zeros(2)], outputs=np.full(2, np.nan))

    class Probe(types.SimpleNamespace):
        __hash__ = object.__hash__

    probe = Probe(device=types.SimpleNamespace(accelerator="gpu", backend="jax"), ask=ask)
    checks = list(verification.run(probe, probe))
    assert [check.passed for check in checks] == [False] * 18
    assert "did not run. Unknown output type" in checks[1].finding
