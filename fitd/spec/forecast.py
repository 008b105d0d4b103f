"""The `data.forecast` field of a spec."""

from typing import Annotated, Self

from pydantic import Field, field_validator, model_validator

from fitd.spec.base import LongList, Names, Section, Steps, field_errors

Quantile = Annotated[float, Field(ge=0.001, le=0.999)]


class Forecast(Section):
    """Makes a table one or many time series, and predicts the targets' next values."""

    time: str | Names | None = Field(None, description="The column or columns with the time.")
    series: str | Names | None = Field(
        None, description="The column or columns that tell series apart."
    )
    known: str | LongList[str] = Field(
        [], description="Columns whose future values are known, such as planned promotions."
    )
    window: Steps | None = Field(None, description="How many rows of history the model sees.")
    horizon: Steps | Annotated[LongList[Steps], Field(min_length=1)] = 1
    quantiles: Annotated[list[Quantile], Field(max_length=99)] = Field(
        [], description="The quantiles to predict too, such as [0.1, 0.9] for an 80% interval."
    )
    season: Steps | None = Field(
        None,
        description="After how many steps a series tends to repeat. By default it is detected.",
    )
    train_every_step: bool = False
    relative: bool | None = Field(
        None, description="Predict the change from the last value. On for the default model."
    )
    normalize: bool | None = Field(
        None,
        description="Scale each window by its own values. On for the preset `forecaster`, and with "
        "`series`, `known` or `quantiles`.",
    )

    @property
    def steps(self) -> list[int]:
        """How many steps ahead each prediction lies, in ascending order."""
        if isinstance(self.horizon, int):
            return list(range(1, self.horizon + 1))
        return sorted(set(self.horizon))

    @property
    def normalizing_field(self) -> str | None:
        """The first field that is given and needs normalized windows, if there is one."""
        fields = ("series", "known", "quantiles", "normalize")
        return next((field for field in fields if getattr(self, field)), None)

    @field_validator("quantiles")
    @classmethod
    def _sort_quantiles(cls, quantiles: list[float]) -> list[float]:
        return sorted(set(quantiles))

    @model_validator(mode="after")
    def _validate_normalization(self) -> Self:
        if field := self.normalizing_field:
            if self.normalize is False:
                reason = f"`{field}` needs normalized windows. Leave this out."
                raise field_errors({"normalize": reason})
            if self.train_every_step:
                reason = (
                    f"With `{field}`, each window is scaled by all of its rows, so the earlier "
                    "ones would see what they are to predict. Leave this out."
                )
                raise field_errors({"train_every_step": reason})
        return self
