"""The six models that fitd and its peers train, as fitd layers. This needs only NumPy."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Model:
    title: str
    shape: tuple[int, ...]
    layers: list[dict[str, Any]]
    batch_size: int
    rows: int
    multiplications: float
    """The number of multiplications in the matrix products of a training step, per example."""

    @property
    def classes(self) -> int:
        return self.layers[-1]["units"]

    def data(self) -> tuple[np.ndarray, np.ndarray]:
        """Return random `x` and `y`, which take just as long to train on as real data."""
        random, size = np.random.default_rng(0), (self.rows, *self.shape)
        y = np.arange(self.rows, dtype=np.int32) % self.classes
        if self.layers[0]["type"] == "Embedding":
            return random.integers(0, self.layers[0]["input_dim"], size, np.int32), y
        return random.standard_normal(size, np.float32), y


def dense(*widths: int, activation: str = "relu") -> list[dict[str, Any]]:
    """Return Dense layers of these widths, the last with a softmax."""
    hidden = [{"type": "Dense", "units": units, "activation": activation} for units in widths[:-1]]
    return [*hidden, {"type": "Dense", "units": widths[-1], "activation": "softmax"}]


def _mlp(title: str, widths: list[int], batch_size: int, rows: int) -> Model:
    first, *others = (a * b for a, b in pairwise(widths))
    # A layer takes one product forward and two backward, but the inputs need no gradient.
    return Model(
        title, (widths[0],), dense(*widths[1:]), batch_size, rows, 2 * first + 3 * sum(others)
    )


def _conv_block(filters: int) -> list[dict[str, Any]]:
    return [
        {"type": "BatchNormalization"},
        {
            "type": "Conv2D",
            "filters": filters,
            "kernel_size": 5,
            "padding": "same",
            "activation": "elu",
        },
        {"type": "MaxPooling2D", "pool_size": 2},
        {"type": "Dropout", "rate": 0.25},
    ]


_CNN_HEAD = dense(256, 10, activation="elu")
_CNN_HEAD.insert(1, {"type": "Dropout", "rate": 0.5})

MODELS = {
    "table": _mlp("Table MLP 30-64-32-2", [30, 64, 32, 2], 32, 32_000),
    "small": _mlp("MLP 784-128-10", [784, 128, 10], 128, 51_200),
    "deep": _mlp("MLP 784-512-256-128-64-10", [784, 512, 256, 128, 64, 10], 1200, 24_000),
    "cnn": Model(
        "CNN 64-128-256, 5 by 5",
        (28, 28, 1),
        [*_conv_block(64), *_conv_block(128), *_conv_block(256), {"type": "Flatten"}, *_CNN_HEAD],
        512,
        2048,
        3 * (25 * (28**2 * 64 + 14**2 * 64 * 128 + 7**2 * 128 * 256) + 2304 * 256),
    ),
    "lstm": Model(
        "Embedding 128, LSTM 32, 500 steps",
        (500,),
        [
            {"type": "Embedding", "input_dim": 10_000, "output_dim": 128},
            {"type": "LSTM", "units": 32},
            *dense(2),
        ],
        128,
        512,
        # fitd projects the Embedding's table once for a batch, and not each token's vector.
        3 * (500 * 32 + 10_000 * 128 / 128) * 4 * 32,
    ),
    "gru": Model(
        "GRU 512, 168 steps",
        (168, 14),
        [{"type": "GRU", "units": 512}, *dense(2)],
        32,
        96,
        168 * (2 * 14 + 3 * 512) * 3 * 512,
    ),
}
