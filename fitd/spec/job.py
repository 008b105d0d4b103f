"""The whole spec. A user leaves out what they like; the service fills in the rest."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from fitd.spec.base import Count, LongMap, NonNegative, Positive, Section, refuse
from fitd.spec.data import Data
from fitd.spec.losses import AnyLoss
from fitd.spec.metrics import AnyMetric
from fitd.spec.model import AnyModel, Stack
from fitd.spec.optimizers import Adam, AnyOptimizer
from fitd.spec.schedule import AnySchedule, Constant, Watch
from fitd.spec.webhook import Webhook

MOST_METADATA = 64

Accelerator = Literal["tpu", "gpu", "cpu"]
Precision = Literal["float32", "mixed_bfloat16"]
Export = Literal["saved_model", "tflite"]
BatchSize = Annotated[int, Field(ge=1, le=2**20)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]
Text = Annotated[str, Field(max_length=1000, pattern=r"^[^\x00]*$")]


class JobSpec(Section):
    name: Text | None = None
    metadata: Annotated[dict[Text, Text], Field(max_length=MOST_METADATA, fail_fast=True)] = {}

    data: Data
    model: AnyModel | None = None
    loss: AnyLoss | None = None
    metrics: Annotated[list[AnyMetric], Field(max_length=32)] | None = None
    optimizer: AnyOptimizer = Field(default_factory=Adam)
    schedule: AnySchedule | None = None

    epochs: Count | None = None
    steps_per_epoch: Count | None = None
    batch_size: BatchSize | None = None
    batch_size_per_replica: BatchSize | None = None
    shuffle: bool = True
    class_weight: Literal["balanced"] | LongMap[NonNegative] | None = None
    early_stopping: Watch | None = None
    keep: Literal["best", "last"] | None = None
    precision: Literal["auto"] | Precision = "auto"
    seed: Seed | None = None

    accelerator: Literal["any"] | Accelerator = "any"
    priority: Annotated[int, Field(ge=-100, le=100)] = 0
    max_seconds: Positive | None = None
    init_from: str | None = Field(None, description="A job whose weights to start from.")
    exports: Annotated[list[Export], Field(max_length=2)] = []
    profile: bool = False
    webhook: Webhook | None = Field(None, exclude=True, description="Write-only.")

    @model_validator(mode="after")
    def _one_batch_size(self) -> Self:
        if self.batch_size and self.batch_size_per_replica:
            raise refuse({"batch_size_per_replica": "Give it or `batch_size`, not both."})
        return self


class ResolvedSpec(JobSpec):
    """A spec with every default filled in. Posting it again repeats the job."""

    model: Stack
    loss: AnyLoss
    metrics: list[AnyMetric]
    schedule: AnySchedule = Constant()
    epochs: Count
    keep: Literal["best", "last"]
    seed: Seed
