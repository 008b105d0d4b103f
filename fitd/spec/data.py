"""The `data` field: which rows, split how, and read as what."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from fitd.spec.augment import AnyAugmentation
from fitd.spec.base import Fraction, LongList, LongMap, Natural, Section, refuse


def _as_written(given: Any) -> Any:
    if isinstance(given, bool):
        return str(given).lower()
    return str(given) if isinstance(given, int | float) else given


Cell = Annotated[str, BeforeValidator(_as_written, json_schema_input_type=str | float | bool)]
Names = Annotated[LongList[str], Field(min_length=1)]
Steps = Annotated[int, Field(ge=1, le=100_000)]
Side = Annotated[int, Field(ge=1, le=4096)]


class Text(Section):
    max_tokens: Annotated[int, Field(ge=3, le=1_000_000)] | None = None
    sequence_length: Steps | None = None
    padding: Literal["pre", "post"] = "pre"
    truncating: Literal["pre", "post"] = "pre"


class Forecast(Section):
    time: str | Names | None = None
    window: Steps | None = None
    horizon: Steps | Annotated[LongList[Steps], Field(min_length=1)] = 1
    train_every_step: bool = False
    relative: bool | None = Field(
        None, description="Predict the change from the last value. On with the default model."
    )

    @property
    def steps(self) -> list[int]:
        """How many steps ahead each prediction is."""
        if isinstance(self.horizon, int):
            return list(range(1, self.horizon + 1))
        return sorted(set(self.horizon))


class Image(Section):
    size: tuple[Side, Side] | None = None


class Data(Section):
    dataset: str
    validation_split: Fraction | None = None
    test_split: Fraction = 0.0
    validation_dataset: str | None = None
    test_dataset: str | None = None
    split_seed: Natural = 0
    split_by: str | None = None

    task: Literal["classification", "regression"] | None = None
    positive_class: Cell | None = None

    scale: Literal["auto", "none", "standardize"] = "auto"
    image: Image | None = None
    augment: Annotated[list[AnyAugmentation], Field(max_length=100)] | None = None

    target: str | Names | None = None
    features: Names | None = None
    exclude: LongList[str] = []
    types: LongMap[Literal["number", "category", "text", "time", "id"]] = {}
    verbatim: LongList[str] = Field(
        [], description="Columns of labels to take as written: none is merged or read as missing."
    )
    missing_values: LongList[Cell] | LongMap[LongList[Cell]] = []
    replace: LongMap[LongMap[Cell | None]] = {}
    text: Text | None = None
    forecast: Forecast | None = None

    @property
    def datasets(self) -> set[str]:
        return {name for name in (self.dataset, self.validation_dataset, self.test_dataset) if name}

    @model_validator(mode="after")
    def _one_source_for_each_part(self) -> Self:
        for part in ("validation", "test"):
            if getattr(self, f"{part}_split") and getattr(self, f"{part}_dataset"):
                raise refuse({f"{part}_split": f"Give it or `{part}_dataset`, not both."})
        if (self.validation_split or 0) + self.test_split >= 1:
            raise refuse({"test_split": "The splits leave no rows to train on. Lower them."})
        return self


def listed(names: str | list[str] | None) -> list[str]:
    """A field that takes one name or several, as a list."""
    return [names] if isinstance(names, str) else names or []
