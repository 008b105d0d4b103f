"""The `data` field of a spec: which dataset to use, how to split it and how to read it."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from fitd.spec.augment import AnyAugmentation
from fitd.spec.base import (
    INPUT,
    OUTPUT,
    ByName,
    Count,
    Fraction,
    LongList,
    LongMap,
    Names,
    NonNegativeInt,
    OneOrByName,
    Section,
    Steps,
    check_names,
    field_errors,
    for_name,
)
from fitd.spec.forecast import Forecast


def _to_cell_text(value: Any) -> Any:
    """Convert a JSON number or boolean to the text that a table's cell would hold."""
    if isinstance(value, bool):
        return str(value).lower()
    return str(value) if isinstance(value, int | float) else value


Cell = Annotated[str, BeforeValidator(_to_cell_text, json_schema_input_type=str | float | bool)]
Side = Annotated[int, Field(ge=1, le=4096)]
Scale = Literal["auto", "none", "standardize"]
ColumnType = Literal["number", "category", "text", "time", "id", "image", "vector", "tags"]


class Text(Section):
    """How a text column becomes token ids, or a vector."""

    tf_idf: bool = Field(
        False,
        description="Give a vector of the text's words, pairs of words and letter trigrams, in "
        "place of token ids. On for the default model of up to 20,000 texts.",
    )
    max_tokens: Annotated[int, Field(ge=3, le=1_000_000)] | None = None
    sequence_length: Steps | None = None
    padding: Literal["pre", "post"] = "pre"
    truncating: Literal["pre", "post"] = "pre"


class Image(Section):
    """How images are resized."""

    size: tuple[Side, Side] | None = Field(None, description="The height and the width.")


class Data(Section):
    """Which dataset a job uses, how it is split, and how its columns or images are read."""

    dataset: str = Field(description="An id, or a name, which means its newest upload.")
    validation_split: Fraction | None = Field(
        None, description="Defaults to 0.1, unless there are validation rows already."
    )
    test_split: Fraction = 0.0
    validation_dataset: str | None = None
    test_dataset: str | None = None
    split_seed: NonNegativeInt = 0
    split_by: str | None = Field(None, description="Keep rows together that share this column.")
    split_by_time: str | None = Field(
        None,
        description="A column of times or numbers. The latest rows are the test part, and those "
        "before them the validation part.",
    )

    shuffle_shards: Count | None = Field(
        None,
        description="For a large dataset, how many of its shards are shuffled together. A worker "
        "holds twice as many at a time.",
    )

    inputs: ByName[str | Names] | None = Field(
        None, description="Each input of the model, with its columns or its array's key."
    )
    outputs: ByName[str | Names] | None = Field(
        None,
        description="In place of `target`: each output layer, with its column or its array's key.",
    )
    sample_weight: str | None = Field(
        None, description="The column or the array's key that has each row's weight in the loss."
    )

    task: OneOrByName[Literal["classification", "regression"]] | None = None
    positive_class: OneOrByName[Cell | None] = Field(
        None,
        description="The class that precision, recall, F1 and AUC are about. With two classes it "
        "defaults to the second in sorted order, unless that has a name like `no` or `negative`. "
        "With more, all are pooled unless you name one.",
    )

    scale: OneOrByName[Scale] = "auto"
    image: Image | None = None
    augment: Annotated[list[AnyAugmentation], Field(max_length=100)] | None = None

    target: str | Names | None = Field(None, description="The column or columns to predict.")
    features: Names | None = Field(None, description="The only columns to learn from.")
    exclude: LongList[str] = Field([], description="Columns not to learn from.")
    types: LongMap[ColumnType] = {}
    verbatim: LongList[str] = Field(
        [], description="Columns whose labels are kept as written, never merged or made missing."
    )
    missing_values: LongList[Cell] | LongMap[LongList[Cell]] = []
    replace: LongMap[LongMap[Cell | None]] = {}
    bins: Annotated[int, Field(ge=0, le=256)] | None = Field(
        None,
        description="Also encode each number piecewise-linearly, in this many quantile bins. The "
        "preset `tabular` chooses it from the data.",
    )
    text: Text | None = None
    forecast: Forecast | None = None

    @property
    def datasets(self) -> set[str]:
        """The ids or names of all the datasets that the job reads."""
        return {name for name in (self.dataset, self.validation_dataset, self.test_dataset) if name}

    @property
    def input_names(self) -> list[str]:
        return list(self.inputs or [INPUT])

    @property
    def output_names(self) -> list[str]:
        return list(self.outputs or [OUTPUT])

    @property
    def can_fold(self) -> bool:
        """Whether nothing here says which rows are for validation, so that `folds` may."""
        is_given = self.validation_split is not None or self.validation_dataset
        return not (is_given or self.forecast or self.split_by_time)

    def scale_of(self, input_name: str) -> Scale:
        return for_name(self.scale, input_name) or "auto"

    def for_output(self, name: str) -> Self:
        """Return the data of a job that has only this output, as its `target`."""
        fields = {
            "target": self.outputs[name] if self.outputs else self.target,
            "task": for_name(self.task, name),
            "positive_class": for_name(self.positive_class, name),
        }
        return self.model_copy(update=fields)

    @field_validator("inputs", "outputs", mode="before")
    @classmethod
    def _refuse_lists(cls, value: Any) -> Any:
        if isinstance(value, list):
            raise ValueError("Give a map from each name in the model to its columns or its array.")
        return value

    @model_validator(mode="after")
    def _validate_names(self) -> Self:
        if self.outputs and self.target is not None:
            raise field_errors({"target": "Give this or `outputs`, not both."})
        for field in ("inputs", "outputs", "sample_weight"):
            if self.forecast and getattr(self, field):
                reason = "A forecast takes only `target` and `features`. Leave this out."
                raise field_errors({field: reason})
        for name in self.inputs or {}:
            if name in (self.outputs or {}) or name.startswith("fitd_"):
                reason = f"The name {name!r} is an output's, or is reserved. Choose another."
                raise field_errors({"inputs": reason})
        check_names("scale", self.scale, self.input_names, "data.inputs")
        for field in ("task", "positive_class"):
            check_names(field, getattr(self, field), self.output_names, "data.outputs")
        return self

    @model_validator(mode="after")
    def _validate_splits(self) -> Self:
        for part in ("validation", "test"):
            if getattr(self, f"{part}_split") and getattr(self, f"{part}_dataset"):
                raise field_errors({f"{part}_split": f"Give this or `{part}_dataset`, not both."})
        if (self.validation_split or 0) + self.test_split >= 1:
            raise field_errors({"test_split": "The splits leave no rows to train on. Lower them."})
        if self.split_by_time and self.split_by:
            raise field_errors({"split_by_time": "Give this or `split_by`, not both."})
        if self.split_by_time and self.forecast:
            reason = "A forecast is always split by its own time. Leave this out."
            raise field_errors({"split_by_time": reason})
        return self


def as_list(names: str | list[str] | None) -> list[str]:
    """Return a field that takes one name or several as a list."""
    return [names] if isinstance(names, str) else names or []
