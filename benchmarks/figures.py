"""Rounds of measurements, and how they are shown."""

import statistics
import time
from collections.abc import Callable, Sequence


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def ratios(these: Sequence[float], those: Sequence[float]) -> list[float]:
    """Round by round, so that a slow spell of the machine weighs on both sides."""
    return [this / that for this, that in zip(these, those, strict=True)]


def spread(rounds: Sequence[float], form: str = ".2f") -> str:
    """The median, then the least and the most."""
    return f"{statistics.median(rounds):{form}} ({min(rounds):{form}} to {max(rounds):{form}})"


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)
