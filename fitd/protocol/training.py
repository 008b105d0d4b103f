"""How a worker claims a job, and what it reports until the job ends."""

import time
from typing import Annotated, Literal, Self

from pydantic import BaseModel, Field

from fitd.notice import Notice
from fitd.protocol import Lease
from fitd.protocol.files import Artifact, StoredFile
from fitd.protocol.plan import DataPlan, Part
from fitd.spec.job import Accelerator, Precision, ResolvedSpec

Scores = dict[str, float | None]
"""Values by metric. A value that is not finite is null."""

Directive = Literal["continue", "hand_back"]
"""The service's answer to a heartbeat: keep training, or return the job to the queue."""


class Device(BaseModel, frozen=True):
    """What a worker trains on, and which plugins and extras it has."""

    accelerator: Accelerator
    kind: str
    replicas: int
    backend: str
    bfloat16: bool = Field(description="Whether the device is faster in bfloat16.")
    plugins: tuple[str, ...] = ()
    pretrained: bool = False


class ClaimRequest(BaseModel):
    """A worker's request for a job to train."""

    lease: Lease
    device: Device


class Claim(BaseModel, frozen=True):
    """A job that has been leased to a worker, with all that the worker needs to train it."""

    job: str
    lease: str
    lease_seconds: float
    attempt: int
    spec: ResolvedSpec
    data: DataPlan
    batch_size: int
    precision: Precision
    checkpoint: StoredFile | None
    trained_seconds: float

    @property
    def rows_per_step(self) -> int:
        return self.batch_size * self.spec.gradient_accumulation

    def files(self) -> list[StoredFile]:
        """Return the job's files in the service's storage. A pretrained model's are not there."""
        return [*self.data.files(), *([self.checkpoint] if self.checkpoint else [])]


class Epoch(BaseModel):
    """Reports that an epoch has ended."""

    kind: Literal["epoch"] = "epoch"
    epoch: int
    metrics: Scores
    learning_rate: float
    seconds: float
    examples_per_second: float


class Progress(BaseModel):
    """Reports how far training is."""

    kind: Literal["progress"] = "progress"
    epoch: int
    """The number of finished epochs."""
    step: int
    steps: int
    eta_seconds: float | None
    trained_seconds: float


class Log(BaseModel):
    """Text to append to the job's log."""

    kind: Literal["log"] = "log"
    text: str

    @classmethod
    def at(cls, seconds: float, line: str) -> Self:
        """Return a log line that is stamped with a time, given in Unix seconds."""
        return cls(text=f"{time.strftime('%Y-%m-%dT%H:%M:%SZ', time.gmtime(seconds))} {line}\n")


class Warned(BaseModel):
    """Adds a warning to the job."""

    kind: Literal["warned"] = "warned"
    notice: Notice


class Checkpointed(BaseModel):
    """Reports a checkpoint that has been uploaded."""

    kind: Literal["checkpointed"] = "checkpointed"
    file: StoredFile
    epoch: int
    """The number of finished epochs."""


class BestWeights(BaseModel):
    """Reports the uploaded weights of the best epoch so far, in the form of the final ones."""

    kind: Literal["best_weights"] = "best_weights"
    file: StoredFile
    epoch: int


class Fold(BaseModel):
    """How one member did on the rows that it left out."""

    rows: int
    epoch: int = Field(description="The epoch whose weights the member kept.")
    scores: Scores


class Folds(BaseModel):
    members: list[Fold]
    std: Scores = Field(description="The standard deviation of each score over the members.")


class Result(BaseModel):
    """How a job that succeeded did, and how long it took."""

    epoch: int = Field(description="The epoch whose weights were kept.")
    stop_reason: Literal["epochs", "early_stopping", "max_seconds"]
    timing: dict[str, float]
    host_wait_share: float | None = Field(
        None, description="The fraction of the epochs' time that the device waited for the host."
    )
    rows: dict[Part, int]
    scores: dict[Part, Scores]
    folds: Folds | None = Field(None, exclude_if=lambda folds: folds is None)
    initial_metrics: Scores = Field(
        {},
        description="For fine-tuning, the validation metrics before the first epoch. If `epoch` is "
        "0, those weights were kept.",
        exclude_if=lambda metrics: not metrics,
    )


class Succeeded(BaseModel):
    """Ends the job with its result and its uploaded artifacts."""

    kind: Literal["succeeded"] = "succeeded"
    result: Result
    epochs: int
    artifacts: dict[str, Artifact] = {}


class Failure(BaseModel, frozen=True):
    """Why a job failed, and what to do about it."""

    code: str
    message: str
    hint: str


class Failed(BaseModel):
    """Ends the attempt with a failure."""

    kind: Literal["failed"] = "failed"
    failure: Failure
    retry: bool = False
    """Whether the worker may be at fault and not the job, so that another attempt could succeed."""


class HandedBack(BaseModel):
    """Ends the attempt without finishing the job, as when it is paused or the worker stops."""

    kind: Literal["handed_back"] = "handed_back"


Ending = Succeeded | Failed | HandedBack
Message = Epoch | Progress | Log | Warned | Checkpointed | BestWeights | Ending


class Report(BaseModel):
    """Messages, in order. A lease's reports are numbered from 1, so that repeats are ignored."""

    number: int = Field(ge=1, lt=2**31)
    messages: list[Annotated[Message, Field(discriminator="kind")]]
