"""`--verify`: the promises that only a real device can test, each over a few steps."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from workers.doctor.probe import Probe
from workers.doctor.tasks import State, initial, train
from workers.training.recipe import Recipe

_DENSE = {"type": "Dense", "units": 16, "activation": "tanh", "use_bias": False}
_NORMALIZED = {"type": "BatchNormalization"}
_CONVOLUTION = {"type": "Conv2D", "filters": 8, "kernel_size": 3, "activation": "tanh"}
_MODELS: dict[str, tuple[tuple[int, ...], list[Any]]] = {
    "A dense net": ((12,), [_DENSE, _NORMALIZED]),
    "A convolutional net": ((8, 8, 3), [_CONVOLUTION, _NORMALIZED, "GlobalAveragePooling2D"]),
    "An LSTM": ((6, 4), [{"type": "LSTM", "units": 8}]),
}
_EPOCHS, _HALF = range(2), 1
_ROUNDING = 1e-5
"""Some GPU kernels sum in no fixed order, so even a repeat may differ by this much."""


@dataclass(frozen=True)
class Check:
    passed: bool
    finding: str


def run(device: Probe, cpu: Probe) -> Iterator[Check]:
    # TensorFlow multiplies float32 matrices in bfloat16 on a TPU.
    rough = (device.device.accelerator, device.device.backend) == ("tpu", "tensorflow")
    runs = []
    for title, (shape, layers) in _MODELS.items():
        recipe = _recipe(shape, layers)
        start = cpu.ask(initial, recipe)
        here, there = (probe.ask(train, recipe, start, _EPOCHS) for probe in (device, cpu))
        yield _compare(f"{title} against the CPU", here, there, 2e-3 if rough else 1e-4)
        runs.append((recipe, start, here))

    recipe, start, first = runs[0]
    noisy = _recipe((12,), [_DENSE, _NORMALIZED, {"type": "Dropout", "rate": 0.3}])
    half = device.ask(train, noisy, start, _EPOCHS[:_HALF])
    whole = device.ask(train, noisy, start, _EPOCHS)
    resumed = device.ask(train, noisy, half, _EPOCHS[_HALF:])
    yield _compare("A resume against an undisturbed run", resumed, whole, _ROUNDING)

    short = device.ask(
        train, recipe.model_copy(update={"precision": "mixed_bfloat16"}), start, _EPOCHS
    )
    yield _compare("bfloat16 against float32", short, first, 1e-2)
    again = device.ask(train, recipe, start, _EPOCHS)
    yield _compare("The first job again, after six others", again, first, _ROUNDING)


def _compare(title: str, this: State, that: State, tolerance: float) -> Check:
    pairs = zip([*this.weights, this.loss], [*that.weights, that.loss], strict=True)
    gap = np.max([np.abs(np.array(a, float) - np.array(b, float)).max() for a, b in pairs])
    finding = f"{title}: weights and loss differ by {gap:.1e}, and may by {tolerance:.0e}"
    return Check(bool(gap <= tolerance), finding)


def _recipe(shape: tuple[int, ...], layers: list[Any]) -> Recipe:
    return Recipe.model_validate(
        {
            "sample_shape": shape,
            "sample_dtype": "float32",
            "scaling": None,
            "model": {"layers": [*layers, {"type": "Dense", "units": 3, "activation": "softmax"}]},
            "output": {"kind": "classes", "source": {"column": "label"}, "labels": [*"abc"]},
            "loss": "sparse_categorical_crossentropy",
            "metrics": ["accuracy"],
            "optimizer": {"type": "SGD", "momentum": 0.9},
            "precision": "float32",
        }
    )
