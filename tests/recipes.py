"""Driving an engine directly, without a service."""

import uuid

import numpy as np

from fitd.preprocessing.columns import Source
from fitd.preprocessing.outputs import Classes, Numbers
from workers.engines.feeding import Steps
from workers.training.examples import Examples, Field, in_batches
from workers.training.recipe import Recipe


def dense(units, activation="tanh", **arguments):
    return {"type": "Dense", "units": units, "activation": activation, **arguments}


def recipe(layers, shape, classes=3, **fields):
    """`classes=0` is a regression on one number."""
    output = Numbers(sources=[], shape=[1])
    if classes:
        labels, positive = list(map(str, range(classes))), 1 if classes == 2 else None
        output = Classes(source=Source(column="label"), labels=labels, positive=positive)
    defaults = {
        "sample_shape": shape,
        "sample_dtype": "float32",
        "scaling": None,
        "model": {"layers": layers},
        "output": output,
        "loss": "sparse_categorical_crossentropy" if classes else "mse",
        "metrics": ["accuracy"] if classes else ["mae"],
        "optimizer": "adam",
        "precision": "float32",
    }
    return Recipe.model_validate(defaults | fields)


def examples(x, y):
    y = y.astype(np.int32) if y.dtype.kind == "i" else y.astype(np.float32).reshape(-1, 1)
    fields = (Field(uuid.uuid4().hex, array, array.shape[1:]) for array in (x, y))
    return Examples(*fields, rows=np.arange(len(x), dtype=np.int32))


def train(
    engine, recipe, data, weights, batch_size, epochs=1, rate=0.01, seed=0, weighing=None, steps=1
):
    """Unshuffled, as `fit(shuffle=False)` is. `steps` is the length that the engine is told."""
    trainer = engine.trainer(recipe, data, batch_size, steps)
    trainer.restore(weights, [])
    batches = in_batches(data.rows, batch_size)
    for epoch in range(epochs):
        rates = np.full(len(batches), rate, np.float32)
        these = Steps(epoch * len(batches), batches, rates, seed, weighing)
        *_, last = trainer.train(data, these, trainer.objective.empty_tally())
    return trainer, last.tally


def evaluate(trainer, data):
    return trainer.objective.scores(sum(batch.tally for batch in trainer.evaluate(data)))


def assert_close(these, those, tolerance):
    for this, that in zip(these, those, strict=True):
        np.testing.assert_allclose(this, that, rtol=0, atol=tolerance)
