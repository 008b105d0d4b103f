"""What a preparation takes and what it returns.

A request is hashed as JSON to name its cached result, and the result is stored as JSON. Renaming or
reordering a field therefore loses the cached preparations.
"""

import hashlib
from pathlib import Path
from typing import Any, Literal, Self, TypeVar

from pydantic import BaseModel, Field

from fitd.chat.template import ChatTemplate
from fitd.notice import Notice
from fitd.preprocessing.document import Preprocessing
from fitd.preprocessing.outputs import Classes, Numbers, same_targets
from fitd.protocol.files import StoredFile
from fitd.protocol.plan import ChatModel, DataPlan, Part, Selection
from fitd.spec.base import MAX_STEPS
from fitd.spec.data import Data
from service.datasets.stored import StoredDataset

OutputT = TypeVar("OutputT", Classes, Numbers)


class InputRequirements(BaseModel, frozen=True):
    """The facts about one input of a model that its preprocessing depends on."""

    shape: list[int] | None = None
    """The shape of one sample, if the model fixes it."""
    ids: Literal["always", "if_suited", "never"]
    """Whether it takes ids for an Embedding. Some presets do if the data looks so."""
    ids_below: int | None = None
    """The `input_dim` of the Embedding that it starts with, if it starts with one."""
    embedding_pointer: str = "/model"
    """Where that `input_dim` is in the spec."""
    scales_itself: bool = False
    """Whether it starts with a Rescaling or a Normalization layer."""
    full_range: bool = False
    """Whether it takes pixels from 0 to 255, as Keras's applications do."""
    image_size: tuple[int, int] | None = None
    """The height and the width that a pretrained model takes."""
    normalized_windows: bool = False
    """Whether it is the preset `forecaster`, which takes nothing else."""
    first_weights: str | None = None
    """The first layer with weights that takes only this input. Inputs that share that layer, as in
    a Siamese network, must be encoded alike.
    """


class TargetRequirements(BaseModel, frozen=True):
    """The facts about one output's loss that its preprocessing depends on."""

    loss_needs: str | None = None
    """The form in which the loss takes targets (`Loss.needs`), if the spec names a Keras loss."""
    in_own_units: bool = False
    """Whether the loss needs a numeric target that has not been standardized."""
    suits_flags: bool = True
    """Whether the output layer could give each of several labels a probability of its own."""


class TokenizerRequirements(BaseModel, frozen=True):
    """The facts about a pretrained model of texts."""

    sha256: str
    """The hash of its `tokenizer.json`."""
    vocabulary_size: int
    max_length: int
    pad_id: int


class ChatRequirements(BaseModel, frozen=True):
    """The facts about a chat model."""

    template: ChatTemplate
    tokenizer_sha256: str
    tokenizer_content: bytes = Field(exclude=True, repr=False)
    vocabulary_size: int
    sequence_length: int
    """The most tokens in a conversation."""
    max_length: int
    """How far the user could raise `sequence_length`."""

    @classmethod
    def of(cls, model: ChatModel, sequence_length: int, tokenizer_content: bytes) -> Self:
        return cls(
            template=model.template,
            tokenizer_sha256=hashlib.sha256(tokenizer_content).hexdigest(),
            tokenizer_content=tokenizer_content,
            vocabulary_size=model.architecture.vocabulary_size,
            sequence_length=sequence_length,
            max_length=min(model.architecture.max_length, MAX_STEPS),
        )


class Requirements(BaseModel, frozen=True):
    """The few facts about a job's model and loss that its preprocessing depends on.

    Jobs that differ in anything else about their models share one cached preparation.
    """

    model: Literal["default", "preset", "given"]
    """Whether the spec leaves the layers to fitd, names an architecture, or gives layers."""
    inputs: dict[str, InputRequirements]
    targets: dict[str, TargetRequirements]
    tokenizer: TokenizerRequirements | None = None
    trained_elsewhere: bool = False
    """Whether the model has uploaded weights, which have never seen fitd's standardization."""
    tabular: bool = False
    """Whether a table's columns are for the preset `tabular`, by name or by default."""
    folds: int | None = None
    folds_are_optional: bool = False
    """Whether `folds` is only a default, which gives way to validation rows or to large data."""
    on_features: bool = False
    """Whether only a head is trained, on a pretrained model's features, so folds cost little."""
    chat: ChatRequirements | None = Field(None, exclude_if=lambda chat: chat is None)

    def twins(self, name: str) -> list[str]:
        """Return the inputs that go through the same weights as this one, itself included."""
        layer = self.inputs[name].first_weights
        return (
            [n for n, one in self.inputs.items() if one.first_weights == layer] if layer else [name]
        )


class PreparationRequest(BaseModel, frozen=True):
    """Everything that the split and the preprocessing of a job depend on."""

    data: Data
    train: StoredDataset
    held_out: dict[Part, StoredDataset]
    """The datasets that `data.validation_dataset` and `data.test_dataset` name."""
    requirements: Requirements
    inherited: Preprocessing | None = None
    """The preprocessing of the job that `init_from` names. Its inputs are kept unchanged."""
    tokenizer_path: Path | None = None
    """Where the file of `requirements.tokenizer` is."""

    @property
    def datasets(self) -> list[StoredDataset]:
        return [self.train, *self.held_out.values()]

    def keeps_units(self, scale: object) -> bool:
        """Return whether a table's numbers stay as they are, at this value of `data.scale`."""
        is_default = scale == "auto" or isinstance(scale, dict)  # A map says nothing of targets.
        return scale == "none" or (is_default and self.requirements.trained_elsewhere)

    def inherit_output(self, name: str, output: OutputT) -> OutputT:
        """Return `output`, with the inherited class order or scaling if the target is the same."""
        earlier = self.inherited.outputs.get(name) if self.inherited else None
        if earlier is None or not same_targets(output, earlier):
            return output
        fields = {"labels", "positive", "unscaling"} & type(output).model_fields.keys()
        return output.model_copy(update={field: getattr(earlier, field) for field in fields})


class PreparedData(BaseModel):
    """The fitted preprocessing, and what else a preparation learned about the data."""

    preprocessing: Preprocessing
    parts: dict[Part, Selection]
    """The files and the number of rows of each part. The row numbers are in the split file."""
    filled_in: dict[str, Any] = {}
    """The values that were inferred for fields of the spec's `data`."""
    id_columns: list[str] = []
    folds: int | None = None
    class_counts: dict[str, list[int]] = {}
    """For each output that has classes, how often each occurs in the training rows."""
    class_spread: float = 1
    """What `shuffling.measure_class_spread` found for the first output that has classes."""
    targets_within_one: list[str] = []
    """The outputs whose numeric targets lie between 0 and 1, so that a cross-entropy takes them."""
    warnings: list[Notice] = []

    def plan(self, split: StoredFile, sha256: str) -> DataPlan:
        """Return what a worker needs to load the data. `sha256` is the uploaded dataset's."""
        return DataPlan(
            preprocessing=self.preprocessing,
            parts=self.parts,
            split=split,
            id_columns=self.id_columns,
            sha256=sha256,
        )
