"""The job spec as a user submits it, and as the service resolves it."""

from collections.abc import Callable
from typing import Annotated, Any, Literal, Self

from pydantic import Discriminator, Field, Tag, ValidationInfo, field_validator, model_validator

from fitd.spec.base import (
    ByName,
    Count,
    LongMap,
    NonNegative,
    NonNegativeInt,
    OneOrByName,
    Positive,
    Section,
    check_names,
    field_errors,
    for_name,
)
from fitd.spec.data import Data
from fitd.spec.losses import AnyLoss, Loss
from fitd.spec.metrics import AnyMetric
from fitd.spec.model import AnyModel, FromPretrained, Stack
from fitd.spec.optimizers import Adam, AnyOptimizer
from fitd.spec.schedule import AnySchedule, Constant, Watch
from fitd.spec.webhook import Webhook

MAX_METADATA = 64
MAX_FOLDS = 32

Accelerator = Literal["tpu", "gpu", "cpu"]
Precision = Literal["float32", "mixed_bfloat16"]
Export = Literal["saved_model", "tflite", "huggingface"]
BatchSize = Annotated[int, Field(ge=1, le=2**20)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]
ShortText = Annotated[str, Field(max_length=1000, pattern=r"^[^\x00]*$")]
Metrics = Annotated[list[AnyMetric], Field(max_length=32)]
ClassWeight = Literal["balanced"] | LongMap[NonNegative]


class ByOutput(dict[str, Any]):
    """Marks a JSON object as a map by output, in a field where one value may be an object too."""


def _form(value: Any) -> str:
    holds_losses = isinstance(value, dict) and any(isinstance(v, Loss) for v in value.values())
    return "by name" if isinstance(value, ByOutput) or holds_losses else "for all"


Losses = Annotated[
    Annotated[AnyLoss, Tag("for all")] | Annotated[ByName[AnyLoss], Tag("by name")],
    Discriminator(_form),
]


class JobSpec(Section):
    """A training job. Only `data` is required: the service fills in the rest from the data."""

    name: ShortText | None = None
    metadata: dict[ShortText, ShortText] = Field({}, max_length=MAX_METADATA, fail_fast=True)

    data: Data
    model: AnyModel | None = Field(None, description="Defaults to one that suits the data.")
    init_from: str | None = Field(
        None, description="The id of a job, or of uploaded weights, to start from."
    )
    fresh_layers: Annotated[list[ShortText], Field(max_length=1000)] | None = Field(
        None, description="The layers that start from new weights, and not from `init_from`."
    )
    loss: Losses | None = Field(None, description="Defaults to one that suits the target.")
    loss_weights: ByName[NonNegative] | None = Field(
        None, description="What each output's loss is multiplied by. Defaults to 1."
    )
    metrics: OneOrByName[Metrics] | None = None
    optimizer: AnyOptimizer = Field(default_factory=Adam)
    schedule: AnySchedule | None = None

    epochs: NonNegativeInt | None = Field(
        None,
        description="By default, a job with validation rows trains until it stops improving. With "
        "0, it only scores the weights of `init_from`.",
    )
    folds: Annotated[int, Field(ge=2, le=MAX_FOLDS)] | None = Field(
        None,
        description="Train this many copies of the model, each without one fold of the rows, and "
        "average them. The default model of a table has 8, unless validation rows are given.",
    )
    steps_per_epoch: Count | None = None
    batch_size: BatchSize | None = Field(None, description="The batch of all replicas together.")
    batch_size_per_replica: BatchSize | None = None
    gradient_accumulation: Annotated[int, Field(ge=1, le=1024)] = Field(
        1, description="How many batches make one update. Only one is in memory at a time."
    )
    shuffle: bool = True
    class_weight: ClassWeight | ByName[ClassWeight] | None = None
    early_stopping: Watch | None = None
    keep: Literal["best", "last"] | None = Field(None, description="Which epoch's weights to keep.")
    precision: Literal["auto"] | Precision = "auto"
    seed: Seed | None = Field(None, description="By default, one is drawn and recorded.")

    accelerator: Literal["any"] | Accelerator = "any"
    priority: Annotated[int, Field(ge=-100, le=100)] = 0
    max_seconds: Positive | None = Field(None, description="Stop training after this much time.")
    exports: Annotated[list[Export], Field(max_length=2)] = []
    profile: bool = Field(False, description="Save a profiler trace as `profile.zip`.")
    expected_runs: Annotated[int, Field(ge=1, le=10**6)] = Field(
        1, description="How many jobs will train this model. With many, more compiling pays off."
    )
    webhook: Webhook | None = Field(
        None, exclude=True, description="Called at the job's end. It is write-only."
    )

    def for_output(self, name: str) -> Self:
        """Return the spec of a job that has only this output, with no maps by output."""
        class_weight: Any = self.class_weight
        fields = {
            "data": self.data.for_output(name),
            "loss": for_name(self.loss, name),
            "metrics": for_name(self.metrics, name),
            "class_weight": class_weight.get(name)
            if self.weighs_classes_by_output
            else class_weight,
        }
        return self.model_copy(update=fields)

    @property
    def trains_through_backbone(self) -> bool:
        """Whether each step must run a pretrained model, since it or its images keep changing."""
        model = self.model
        if not (isinstance(model, FromPretrained | Stack) and model.pretrained):
            return False
        return bool(model.tune in ("lora", "all") or model.lora or self.data.augment)

    @property
    def weighs_classes_by_output(self) -> bool:
        """Whether the keys of `class_weight` are outputs, and not classes."""
        given = self.class_weight
        return isinstance(given, dict) and not all(isinstance(v, float) for v in given.values())

    @field_validator("loss", "loss_weights", "metrics", mode="before")
    @classmethod
    def _refuse_lists_by_output(cls, value: Any, info: ValidationInfo) -> Any:
        """Keras takes a list with an entry for each output, but a spec's outputs have no order."""
        outputs = info.data["data"].outputs if "data" in info.data else None
        is_list = isinstance(value, list)
        if outputs and is_list and (info.field_name != "metrics" or list in map(type, value)):
            example = ", ".join(f'"{name}": …' for name in outputs)
            raise ValueError(f"Give a map by output, and not a list: {{{example}}}")
        return value

    @field_validator("loss", mode="before")
    @classmethod
    def _mark_losses_by_output(cls, value: Any, info: ValidationInfo) -> Any:
        """One loss is an object with a `type`. But an output may be named `type` too."""
        outputs = info.data["data"].outputs if "data" in info.data else {}
        if not isinstance(value, dict) or outputs is None:
            return value
        is_map = "type" not in value or value.keys() <= outputs.keys()
        return ByOutput(value) if is_map else value

    @field_validator("metrics", mode="before")
    @classmethod
    def _list_metrics_by_output(cls, value: Any) -> Any:
        """As in Keras, an output's only metric needs no list."""
        if not isinstance(value, dict):
            return value
        return {name: one if isinstance(one, list) else [one] for name, one in value.items()}

    @field_validator("optimizer", mode="wrap")
    @classmethod
    def _allow_optimizer_without_type(cls, value: Any, validate: Callable[[Any], Any]) -> Any:
        """Such an object only changes the default. `model_fields_set` then lacks `type`."""
        if not isinstance(value, dict) or "type" in value:
            return validate(value)
        return Adam.model_construct(set(value), **dict(validate(value | {"type": "Adam"})))

    @field_validator("epochs")
    @classmethod
    def _validate_epochs(cls, epochs: int | None, info: ValidationInfo) -> int | None:
        if epochs == 0 and not info.data.get("init_from"):
            raise ValueError(
                "Give 1 or more. With 0, a job only scores the weights of `init_from`."
            )
        return epochs

    @model_validator(mode="after")
    def _validate_output_names(self) -> Self:
        fields = ["loss", "loss_weights", "metrics"]
        for field in fields + ["class_weight"] * self.weighs_classes_by_output:
            check_names(field, getattr(self, field), self.data.output_names, "data.outputs")
        return self

    @model_validator(mode="after")
    def _validate_fresh_layers(self) -> Self:
        if self.fresh_layers and not self.init_from:
            reason = "Without `init_from` every layer starts afresh. Give that, or leave this out."
            raise field_errors({"fresh_layers": reason})
        return self

    @model_validator(mode="after")
    def _validate_folds(self) -> Self:
        if self.folds and (self.data.forecast or self.data.split_by_time):
            reason = "Folds would train on later rows than they validate on. Leave this out."
            raise field_errors({"folds": reason})
        if self.folds and not self.data.can_fold:
            reason = (
                "The folds are the validation rows. Leave out `data.validation_split` and "
                "`data.validation_dataset`, or hold those rows out as the test part."
            )
            raise field_errors({"folds": reason})
        return self

    @model_validator(mode="after")
    def _validate_batch_size(self) -> Self:
        if self.batch_size and self.batch_size_per_replica:
            raise field_errors({"batch_size_per_replica": "Give this or `batch_size`, not both."})
        return self


class ResolvedSpec(JobSpec):
    """A spec with every default filled in. Submitting it again repeats the job."""

    model: Stack
    loss: Losses
    """A map by output if there are several outputs, and likewise `metrics`."""
    metrics: OneOrByName[list[AnyMetric]]
    schedule: AnySchedule = Constant()
    epochs: NonNegativeInt
    keep: Literal["best", "last"]
    seed: Seed
