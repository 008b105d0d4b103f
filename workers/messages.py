"""The messages between the supervisor and its child processes.

The supervisor sends `Train`, `Stop`, `Infer`, `Downloaded`, `Load`, `Predict`, `Abandon` and
`Unload`, and the children send the rest. The training process also sends messages of
`fitd.protocol.training`, which the supervisor relays to the service.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from fitd.protocol.files import StoredFile
from fitd.protocol.inference import AnswerOptions, Inference
from fitd.protocol.training import Claim, Device, Ending, Failed, Failure
from workers.cached_files import CacheFolder


@dataclass(frozen=True)
class Ready:
    """The child has started its engine, and can take work."""

    device: Device
    choice: str
    """A sentence that says which device was chosen, and why."""


@dataclass(frozen=True)
class EngineFailed:
    """The child could not start its engine, or a task of `fitd doctor` failed in it."""

    reason: str
    code: str | None = None


@dataclass(frozen=True)
class Train:
    """Run this job, and reply with `Finished` at its end."""

    claim: Claim
    paths: Mapping[StoredFile, Path]
    """Where the claim's files are on this machine, except the shards of a large dataset."""
    folder: Path
    """The attempt's own folder, for checkpoints and artifacts."""
    cache: CacheFolder
    checkpoint_seconds: float


@dataclass(frozen=True)
class Stop:
    """Stop the running job, after saving a checkpoint if `checkpoint` is true."""

    checkpoint: bool


@dataclass(frozen=True)
class Stopping:
    """The job has seen a `Stop` that asks for a checkpoint, and is copying its state for one."""


@dataclass(frozen=True)
class Ping:
    """Tells the supervisor's watchdog that the job is alive. It does not go to the service."""


@dataclass(frozen=True)
class Download:
    """Asks the supervisor to write a shard's file to `path`, and to reply with `Downloaded`."""

    file: StoredFile
    path: Path


@dataclass(frozen=True)
class Downloaded:
    path: Path
    failed: Failed | None


@dataclass(frozen=True)
class Saved:
    """A checkpoint has been written, and is ready to upload."""

    checkpoint: Path
    epoch: int


@dataclass(frozen=True)
class SavedWeights:
    """The weights of the best epoch so far have been written, and are ready to upload."""

    path: Path
    epoch: int


@dataclass(frozen=True)
class Finished:
    """The job has ended. If it succeeded, `artifacts` are the files to upload."""

    ending: Ending
    artifacts: Sequence[Path] = ()
    reusable: bool = True
    """Whether the process can safely run another job. If not, the supervisor replaces it."""


@dataclass(frozen=True)
class Infer:
    """Load a model, run a prediction or an evaluation, and write the response body to `answer`.

    The child replies with `Loaded`, unless loading fails, and then with None or a `Failure`.
    """

    inference: Inference
    paths: Mapping[StoredFile, Path]
    answer: Path
    cache: CacheFolder


@dataclass(frozen=True)
class Started:
    """The inference process is ready for its first `Infer`."""


@dataclass(frozen=True)
class Loaded:
    """The model is in memory, where it stays for later requests."""

    weight_bytes: int = 0
    """A chat model's size. Measuring would miss it if another model made room for it."""


@dataclass(frozen=True)
class Load:
    """Asks the online process to load a bundle, and to send an empty `Reply` once it has."""

    number: int
    sha256: str
    path: Path
    scratch: Path
    """A folder to unpack it in. The supervisor removes that, even if the process dies."""


@dataclass(frozen=True)
class Predict:
    """Asks the online process for a `Reply` to the rows in `body`, from a loaded bundle."""

    number: int
    sha256: str
    body: bytes
    options: AnswerOptions
    max_values: int


@dataclass(frozen=True)
class Generated:
    """A chat model has taken a step for a `Predict`. The new text may be empty."""

    number: int
    text: str


@dataclass(frozen=True)
class Abandon:
    """Nobody waits for this `Predict`, so a chat model stops. It still gets its `Reply`."""

    number: int


@dataclass(frozen=True)
class Unload:
    sha256: str


@dataclass(frozen=True)
class Reply:
    number: int
    outcome: bytes | Failure
