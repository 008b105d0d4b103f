"""The JSON that the service and its workers exchange. It is not part of the public API.

A worker claims a job, and then reports messages about it until it ends. It claims predictions and
evaluations separately. Small predictions take the WebSocket of `fitd/online.py` instead.
"""

import math
import time
from itertools import pairwise
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, Field, field_validator, model_validator

from fitd.chat.architecture import Decoder
from fitd.chat.template import ChatTemplate
from fitd.notice import Notice
from fitd.preprocessing.document import Preprocessing
from fitd.pretrained.architectures import Architecture
from fitd.spec.base import OUTPUT, Shape
from fitd.spec.job import Accelerator, Precision, ResolvedSpec

VERSION = 9
VERSION_HEADER = "Fitd-Protocol"
LEASE_HEADER = "Fitd-Lease"

Part = Literal["train", "validation", "test"]
Sha256 = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]
Lease = Annotated[str, Field(min_length=16, max_length=64)]
"""A token that the worker generates, so that repeating a claim finds the same work."""
Scores = dict[str, float | None]
"""Values by metric. A value that is not finite is null."""

Directive = Literal["continue", "hand_back"]
"""The service's answer to a heartbeat: keep training, or return the job to the queue."""


class StoredFile(BaseModel, frozen=True):
    """A file in the service's storage."""

    key: str
    sha256: Sha256
    bytes: int


class Extent(BaseModel, frozen=True):
    """The bytes of a stored file from `start` up to `stop`."""

    file: StoredFile
    start: int
    stop: int


class CompositeFile(BaseModel, frozen=True):
    """A file that is not stored by itself. Its content is that of its extents, in order."""

    sha256: Sha256
    bytes: int
    extents: tuple[Extent, ...] = Field(min_length=1)

    @model_validator(mode="after")
    def _check_extents(self) -> Self:
        are_inside = all(0 <= e.start < e.stop <= e.file.bytes for e in self.extents)
        if not are_inside or sum(e.stop - e.start for e in self.extents) != self.bytes:
            raise ValueError("The extents must lie inside their files, and add up to `bytes`.")
        return self


Artifact = StoredFile | CompositeFile
"""A file that a job has produced. A bundle is always a `StoredFile`."""


def extents_of(file: Artifact) -> tuple[Extent, ...]:
    if isinstance(file, CompositeFile):
        return file.extents
    return (Extent(file=file, start=0, stop=file.bytes),)


class Device(BaseModel, frozen=True):
    """What a worker trains on, and which plugins and extras it has."""

    accelerator: Accelerator
    kind: str
    replicas: int
    backend: str
    bfloat16: bool = Field(description="Whether the device is faster in bfloat16.")
    plugins: tuple[str, ...] = ()
    pretrained: bool = False


class Shard(BaseModel, frozen=True):
    """Consecutive rows of a stored dataset. A small dataset is a single shard."""

    files: dict[str, StoredFile]
    """Arrays by their keys, or `table` and perhaps its `original` cells, or `images`."""
    rows: int | None = None
    """How many rows the files hold. Version 1 of the plan does not say, and has only one shard."""
    start: int | None = Field(None, exclude=True)
    """For one of `Selection.slices`, the first of the files' rows that it takes."""

    @property
    def own_rows(self) -> slice | None:
        """Which of the files' rows a slice takes, or None for a whole shard."""
        return None if self.start is None else slice(self.start, self.start + (self.rows or 0))

    def encoded_bytes(self, preprocessing: Preprocessing) -> int:
        """Return about how large it is on a worker, where a text or a JPEG may grow a lot."""
        stored = [file.bytes for file in self.files.values() if preprocessing.kind == "arrays"]
        return sum(stored) + preprocessing.encoded_row_bytes() * (self.rows or 0)


class Selection(BaseModel, frozen=True):
    """One part of a job's data, such as `train`. The plan's `split` has its row numbers."""

    shards: list[Shard]
    """The rows are numbered through these, in order."""
    rows: int
    rows_per_slice: int | None = None
    """The most rows to encode at a time, if a whole shard would take too much room."""

    @model_validator(mode="before")
    @classmethod
    def _upgrade(cls, fields: Any) -> Any:
        is_version_1 = isinstance(fields, dict) and "files" in fields
        return {**fields, "shards": [{"files": fields["files"]}]} if is_version_1 else fields

    def files(self) -> list[StoredFile]:
        return [file for shard in self.shards for file in shard.files.values()]

    def slices(self) -> list[Shard]:
        """Return the shards as a worker loads and shuffles them: whole, or cut into even slices."""
        if not self.rows_per_slice:
            return self.shards
        slices = []
        for shard in self.shards:
            count = math.ceil((rows := shard.rows or 0) / self.rows_per_slice)
            bounds = pairwise(rows * index // count for index in range(count + 1))
            slices += [Shard(files=shard.files, start=a, rows=b - a) for a, b in bounds]
        return slices


class Inheritance(BaseModel, frozen=True):
    """The layers that start from the weights of an earlier job's model."""

    bundle: StoredFile
    layers: dict[str, str]
    """Maps each layer's name to its name in the earlier model."""


class UploadedWeights(BaseModel, frozen=True):
    """The layers that start from uploaded weights."""

    file: StoredFile
    """The tensors, as `fitd.tensor_file` reads them."""
    layers: dict[str, list[str]]
    """The names of each layer's tensors, by the layer's path, such as `encoder/dense`."""
    external: list[str]
    """The applications and plugins. The worker looks for their tensors among the `spare` ones."""
    spare: dict[str, Shape]
    must_use_all: bool


class PretrainedModel(BaseModel, frozen=True):
    """A pretrained model at one commit.

    Its files are not in the service's storage. The service gets them from the hub, or from its
    `--model-dir`, when a worker asks for them.
    """

    name: str
    commit: str
    license: str | None
    weights: list[StoredFile] = []
    """In the safetensors format. Empty if the weights are in the bundle of `init_from`."""
    tokenizer: StoredFile | None = None
    """`tokenizer.json`. None for images, or if it is in the bundle of `init_from`."""

    def describe(self) -> dict[str, Any]:
        """Return its JSON without the files, as a bundle holds it."""
        return self.model_dump(mode="json", exclude={"weights", "tokenizer", "settings"})

    def files(self) -> list[StoredFile]:
        return [*self.weights, *([self.tokenizer] if self.tokenizer else [])]

    def without_files(self) -> Self:
        """Return it for a job that finds the files in the bundle of `init_from`."""
        return self.model_validate(self.describe())


class Backbone(PretrainedModel, frozen=True):
    """An encoder of texts or images."""

    architecture: Architecture
    inputs: list[str] = []
    """The inputs of the job's model that go through it."""


class ChatModel(PretrainedModel, frozen=True):
    architecture: Decoder
    template: ChatTemplate
    settings: dict[str, StoredFile] = {}
    """By name, the small files that Transformers needs too, such as `config.json`. Empty if they
    are in the bundle of `init_from`.
    """

    def files(self) -> list[StoredFile]:
        return [*super().files(), *self.settings.values()]


class DataPlan(BaseModel, frozen=True):
    """Everything that a worker needs to turn stored datasets into a job's arrays."""

    version: Literal[1, 2] = 2
    preprocessing: Preprocessing
    parts: dict[Part, Selection]
    split: StoredFile
    """An .npz file with each part's row numbers as int32, or a bit for each row packed in uint8.

    For a series, they are the windows' last rows. With `folds`, the array `folds` has the fold of
    each validation row, and those rows are training rows too. For a chat model, it also has
    each part's `fitd.chat.tokens.Conversations`, so a worker needs no dataset.
    """
    id_columns: list[str] = []
    """The columns that identify a table's rows in `predictions.csv`."""
    class_weights: dict[str, list[float]] = {}
    """By output, the weight of each of its classes."""
    inheritance: Inheritance | None = None
    uploaded_weights: UploadedWeights | None = None
    backbone: Backbone | None = None
    chat_model: ChatModel | None = Field(None, exclude_if=lambda model: model is None)
    sha256: str
    """The hash of the training dataset as it was uploaded."""

    @field_validator("class_weights", mode="before")
    @classmethod
    def _upgrade(cls, weights: Any) -> Any:
        """Version 1 has one list, or null."""
        return {OUTPUT: weights} if isinstance(weights, list) else weights or {}

    def pretrained_files(self) -> list[StoredFile]:
        model = self.backbone or self.chat_model
        return model.files() if model else []

    def files(self, *, shards: bool = True) -> list[StoredFile]:
        """Return the files in the service's storage that the plan refers to, each once.

        Without `shards`, those of a dataset that has several are left out. A worker downloads them
        only as it needs them.
        """
        parts = [part for part in self.parts.values() if shards or len(part.shards) == 1]
        named = [file for part in parts for file in part.files()]
        earlier = [self.inheritance.bundle] if self.inheritance else []
        uploaded = [self.uploaded_weights.file] if self.uploaded_weights else []
        return list(dict.fromkeys([self.split, *named, *earlier, *uploaded]))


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


class AnswerOptions(BaseModel, frozen=True):
    """How predictions are to be written."""

    keep: list[str] = []
    top_k: int | None = None
    threshold: float | None = None
    format: Literal["json", "csv", "instances"] = "json"
    """For CSV, the worker first writes one line of JSON, which lists the warnings. `instances` is
    TensorFlow Serving's JSON, for both the request and the answer."""
    about: dict[str, str | int] = {}
    """Further fields of a `json` answer."""
    keep_last_turn: bool = False
    """Whether a chat model reads a final turn of the assistant, instead of answering it anew."""


class Prediction(BaseModel, frozen=True):
    """Asks for predictions on the rows in `samples`."""

    kind: Literal["prediction"] = "prediction"
    samples: StoredFile
    form: Literal["json", "table", "arrays", "images", "chat"]
    """Whether `samples` is a JSON request body, or an uploaded file in its stored form.

    A stored table has two columns of structs: the `inputs` and, with `keep`, the `kept` columns as
    they were written. Named arrays are the fields of one structured array. A file of
    conversations becomes `{"rows": [...]}`.
    """
    options: AnswerOptions
    max_values: int
    warnings: list[Notice] = []
    """The warnings from reading the uploaded file."""

    def files(self) -> list[StoredFile]:
        return [self.samples]


class DatasetPrediction(BaseModel, frozen=True):
    """Asks for predictions on the rows of a stored dataset from `start` on."""

    kind: Literal["dataset_prediction"] = "dataset_prediction"
    data: Selection
    start: int
    options: AnswerOptions
    max_values: int
    warnings: list[Notice] = []

    def files(self) -> list[StoredFile]:
        return self.data.files()


class Evaluation(BaseModel, frozen=True):
    """Asks for a model's scores on a dataset."""

    kind: Literal["evaluation"] = "evaluation"
    data: DataPlan
    """The plan whose `test` part is scored."""

    def files(self) -> list[StoredFile]:
        return self.data.files()


class Inference(BaseModel, frozen=True):
    """A prediction or an evaluation for a worker. It uploads the response body as a file."""

    id: str
    bundle: StoredFile
    question: Annotated[Prediction | DatasetPrediction | Evaluation, Field(discriminator="kind")]

    def files(self) -> list[StoredFile]:
        return [self.bundle, *self.question.files()]


class InferenceRequest(BaseModel):
    """A worker's request for a prediction or an evaluation to run."""

    lease: Lease
    plugins: tuple[str, ...] = ()
    pretrained: bool = False
