"""The data plan: which stored rows and weights a job uses, and how they are preprocessed."""

import math
from itertools import pairwise
from typing import Any, Literal, Self

from pydantic import BaseModel, Field, field_validator, model_validator

from fitd.chat.architecture import Decoder
from fitd.chat.template import ChatTemplate
from fitd.preprocessing.document import Preprocessing
from fitd.pretrained.architectures import Architecture
from fitd.protocol.files import StoredFile
from fitd.spec.base import OUTPUT, Shape

Part = Literal["train", "validation", "test"]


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
