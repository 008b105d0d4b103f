"""What the service and its workers say to each other. Private to fitd."""

import time
from typing import Annotated, Literal, Self

from pydantic import BaseModel, Field

from fitd.notice import Notice
from fitd.preprocessing.document import Preprocessing
from fitd.spec.job import Accelerator, Precision, ResolvedSpec

VERSION = 2
VERSION_HEADER = "Fitd-Protocol"
LEASE_HEADER = "Fitd-Lease"

Part = Literal["train", "validation", "test"]
Sha256 = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]
Lease = Annotated[str, Field(min_length=16, max_length=64)]
"""Drawn by the worker, so that a claim whose answer was lost finds its work again."""
Scores = dict[str, float | None]
"""By metric. One that is not finite is null."""

Directive = Literal["continue", "hand_back"]


class StoredFile(BaseModel, frozen=True):
    key: str
    sha256: Sha256
    bytes: int


class Device(BaseModel, frozen=True):
    accelerator: Accelerator
    kind: str
    replicas: int
    backend: str
    bfloat16: bool = Field(description="Whether the device is faster in bfloat16.")
    plugins: tuple[str, ...] = ()


class Selection(BaseModel, frozen=True):
    """One part of a job's data. Its row numbers are in the plan's `split` file."""

    files: dict[str, StoredFile]
    """`x` and `y`; `table`, perhaps with its `original` cells; or `images`."""
    rows: int


class Inheritance(BaseModel, frozen=True):
    """The layers whose weights come from an earlier job's model."""

    bundle: StoredFile
    layers: dict[str, str]
    """For each, its name there."""


class DataPlan(BaseModel, frozen=True):
    version: Literal[1] = 1
    preprocessing: Preprocessing
    parts: dict[Part, Selection]
    split: StoredFile
    """An .npz of row numbers for each part. In a series they are the windows' last rows."""
    id_columns: list[str] = []
    """Of a table: those that name its rows in `predictions.csv`."""
    class_weights: list[float] | None = None
    inheritance: Inheritance | None = None
    sha256: str
    """Of the training dataset as it was uploaded."""

    def files(self) -> list[StoredFile]:
        """Each file once."""
        named = [file for part in self.parts.values() for file in part.files.values()]
        earlier = [self.inheritance.bundle] if self.inheritance else []
        return list(dict.fromkeys([self.split, *named, *earlier]))


class ClaimRequest(BaseModel):
    lease: Lease
    device: Device


class Claim(BaseModel, frozen=True):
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

    def files(self) -> list[StoredFile]:
        return [*self.data.files(), *([self.checkpoint] if self.checkpoint else [])]


class Epoch(BaseModel):
    kind: Literal["epoch"] = "epoch"
    epoch: int
    metrics: Scores
    learning_rate: float
    seconds: float
    examples_per_second: float


class Progress(BaseModel):
    kind: Literal["progress"] = "progress"
    epoch: int
    """Epochs finished."""
    step: int
    steps: int
    eta_seconds: float | None
    trained_seconds: float


class Log(BaseModel):
    kind: Literal["log"] = "log"
    text: str

    @classmethod
    def at(cls, seconds: float, line: str) -> Self:
        return cls(text=f"{time.strftime('%Y-%m-%dT%H:%M:%SZ', time.gmtime(seconds))} {line}\n")


class Warned(BaseModel):
    kind: Literal["warned"] = "warned"
    notice: Notice


class Checkpointed(BaseModel):
    kind: Literal["checkpointed"] = "checkpointed"
    file: StoredFile
    epoch: int
    """Epochs finished."""


class Result(BaseModel):
    epoch: int = Field(description="The epoch whose weights were kept.")
    stop_reason: Literal["epochs", "early_stopping", "max_seconds"]
    timing: dict[str, float]
    host_wait_share: float | None = Field(
        None, description="The share of the epochs' time in which the device waited for the host."
    )
    rows: dict[Part, int]
    scores: dict[Part, Scores]


class Succeeded(BaseModel):
    kind: Literal["succeeded"] = "succeeded"
    result: Result
    epochs: int
    artifacts: dict[str, StoredFile] = {}


class Failure(BaseModel, frozen=True):
    code: str
    message: str
    hint: str


class Failed(BaseModel):
    kind: Literal["failed"] = "failed"
    failure: Failure
    retry: bool = False
    """Whether the worker, not the job, may be at fault."""


class HandedBack(BaseModel):
    kind: Literal["handed_back"] = "handed_back"


Ending = Succeeded | Failed | HandedBack
Message = Epoch | Progress | Log | Warned | Checkpointed | Ending


class Report(BaseModel):
    """Messages in order. Reports are numbered from 1 under each lease, to spot repeats."""

    number: int = Field(ge=1, lt=2**31)
    messages: list[Annotated[Message, Field(discriminator="kind")]]


class AnswerOptions(BaseModel, frozen=True):
    keep: list[str]
    top_k: int | None
    format: Literal["json", "csv"]
    """A worker's CSV comes after one line of JSON, with the list of warnings."""


class Prediction(BaseModel, frozen=True):
    kind: Literal["prediction"] = "prediction"
    samples: StoredFile
    form: Literal["json", "table", "arrays", "images"]
    """A request body as it came, or the stored form of a file. A table's is two columns of structs:
    the `inputs`, and with `keep` the `kept` columns as they were written."""
    options: AnswerOptions
    max_values: int
    warnings: list[Notice] = []
    """From reading the file."""

    def files(self) -> list[StoredFile]:
        return [self.samples]


class Evaluation(BaseModel, frozen=True):
    kind: Literal["evaluation"] = "evaluation"
    data: DataPlan
    """Its `test` part is scored."""

    def files(self) -> list[StoredFile]:
        return self.data.files()


class Inference(BaseModel, frozen=True):
    """A question for a finished job's model. The answer is the response body, as a file."""

    id: str
    bundle: StoredFile
    question: Annotated[Prediction | Evaluation, Field(discriminator="kind")]

    def files(self) -> list[StoredFile]:
        return [self.bundle, *self.question.files()]


class InferenceRequest(BaseModel):
    lease: Lease
    plugins: tuple[str, ...] = ()
