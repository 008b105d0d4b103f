"""`--verify`: the promises that only a real device can test, each over a few steps."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial

import numpy as np

from fitd.errors import UnavailableError
from workers.doctor import models
from workers.doctor.probe import Probe
from workers.doctor.tasks import State, initial, train

_EPOCHS, _HALF = range(2), 1
_ROUNDING = 1e-5
"""Some GPU kernels sum in no fixed order, so even a repeat may differ by this much."""
_FLOAT32, _FLOAT32_ON_TPU_STRATEGY, _BFLOAT16 = 1e-4, 2e-3, 1e-2
"""TensorFlow multiplies float32 matrices in bfloat16 on a TPU."""


@dataclass(frozen=True)
class Check:
    passed: bool
    finding: str


def run(device: Probe, cpu: Probe) -> Iterator[Check]:
    rough = (device.device.accelerator, device.device.backend) == ("tpu", "tensorflow")
    recipes = models.recipes()

    @cache
    def start(title: str) -> State:
        return cpu.ask(initial, recipes[title])

    @cache
    def trained(probe: Probe, title: str, precision: str = "float32") -> State:
        recipe = recipes[title].model_copy(update={"precision": precision})
        return probe.ask(train, recipe, start(title), _EPOCHS)

    def against_the_cpu(title: str, precision: str) -> tuple[State, State]:
        return trained(device, title, precision), trained(cpu, title)

    for title in recipes:
        for precision, tolerance in (
            ("float32", _FLOAT32_ON_TPU_STRATEGY if rough else _FLOAT32),
            ("mixed_bfloat16", _BFLOAT16),
        ):
            both = partial(against_the_cpu, title, precision)
            yield _compare(f"{title} in {precision}, against the CPU", both, tolerance)

    def resumed_and_whole() -> tuple[State, State]:
        noisy = models.with_dropout()
        fresh = cpu.ask(initial, noisy)
        half = device.ask(train, noisy, fresh, _EPOCHS[:_HALF])
        resumed = device.ask(train, noisy, half, _EPOCHS[_HALF:])
        return resumed, device.ask(train, noisy, fresh, _EPOCHS)

    def again_and_first() -> tuple[State, State]:
        title = next(iter(recipes))
        again = device.ask(train, recipes[title], start(title), _EPOCHS)
        return again, trained(device, title, "float32")

    yield _compare("A resume, against an undisturbed run", resumed_and_whole, _ROUNDING)
    yield _compare("The first job again, after all the others", again_and_first, _ROUNDING)


def _compare(title: str, run_both: Callable[[], tuple[State, State]], tolerance: float) -> Check:
    try:
        this, that = run_both()
    except UnavailableError as error:
        return Check(False, f"{title}: it did not run. {error.detail}")
    # Rounding may flip one ReLU or maximum, and so move a single output far. A fault moves most.
    gaps = [np.sqrt(np.mean(np.square(this.outputs - that.outputs)))]
    gaps += [np.abs(a - b).max() for a, b in zip(this.weights, that.weights, strict=True)]
    gap = np.max(gaps)  # NaN if any value is.
    finding = f"{title}: weights and outputs differ by {gap:.1e}, and may by {tolerance:.0e}"
    return Check(bool(gap <= tolerance), finding)
