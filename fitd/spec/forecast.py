"""The `data.forecast` field of a spec."""

from typing import Annotated

from pydantic import Field

from fitd.spec.base import LongList, Names, Section, Steps


class Forecast(Section):
    """Makes a table a time series, and predicts its targets' next values from a window of rows."""

    time: str | Names | None = Field(None, description="The column or columns with the time.")
    window: Steps | None = Field(None, description="How many rows of history the model sees.")
    horizon: Steps | Annotated[LongList[Steps], Field(min_length=1)] = 1
    train_every_step: bool = False
    relative: bool | None = Field(
        None, description="Predict the change from the last value. On for the default model."
    )

    @property
    def steps(self) -> list[int]:
        """How many steps ahead each prediction lies, in ascending order."""
        if isinstance(self.horizon, int):
            return list(range(1, self.horizon + 1))
        return sorted(set(self.horizon))
