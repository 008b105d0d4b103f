"""What a supervisor and its children send each other, besides the protocol's own messages."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from fitd.protocol import Claim, Device, Ending, Inference, StoredFile


@dataclass(frozen=True)
class Ready:
    device: Device
    choice: str


@dataclass(frozen=True)
class Unusable:
    reason: str
    code: str | None = None


@dataclass(frozen=True)
class Train:
    claim: Claim
    paths: Mapping[StoredFile, Path]
    folder: Path
    """This job's own, for checkpoints and artifacts."""
    cache: Path
    checkpoint_seconds: float


@dataclass(frozen=True)
class Stop:
    checkpoint: bool


@dataclass(frozen=True)
class Pulse:
    """A sign of life from work that has no progress to report."""


@dataclass(frozen=True)
class Saved:
    checkpoint: Path
    epoch: int


@dataclass(frozen=True)
class Finished:
    ending: Ending
    artifacts: Sequence[Path] = ()
    sound: bool = True
    """Whether the process can be trusted with another job."""


@dataclass(frozen=True)
class Infer:
    """The child writes the response body to `answer`, and replies with None or a Failure."""

    inference: Inference
    paths: Mapping[StoredFile, Path]
    answer: Path
    cache: Path
