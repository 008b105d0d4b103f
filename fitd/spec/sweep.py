"""A sweep: one job, and the fields of it to vary."""

import math
from typing import Annotated, Any, Literal, Self

from pydantic import Field, StrictFloat, StrictInt, model_validator

from fitd.spec.base import LongMap, Section, refuse
from fitd.spec.job import Seed, Text

MOST_TRIALS = 1000

Bound = Annotated[StrictInt, Field(gt=-(2**31), lt=2**31)] | StrictFloat


class Parameter(Section):
    """Either `values`, or a range. A range between two integers gives integers."""

    values: Annotated[list[Any], Field(min_length=1, max_length=MOST_TRIALS)] | None = None
    low: Bound | None = None
    high: Bound | None = None
    log: bool = False

    @model_validator(mode="after")
    def _values_or_a_range(self) -> Self:
        if self.values is not None:
            if (self.low, self.high, self.log) != (None, None, False):
                raise refuse({"values": "Give `values` or a range, not both."})
        elif self.low is None or self.high is None:
            raise refuse({"values": "Give `values`, or both `low` and `high`."})
        elif not 0 < self.high - self.low < math.inf:
            raise refuse({"high": "It must be above `low`."})
        elif self.log and self.low <= 0:
            raise refuse({"low": "On a log scale it must be above 0."})
        return self

    @property
    def extremes(self) -> list[Any]:
        """What to try at submit: every value, or both ends."""
        return self.values or [self.low, self.high]


class SweepSpec(Section):
    name: Text | None = None
    job: LongMap[Any] = Field(description="A job spec.")
    parameters: Annotated[
        dict[str, Parameter], Field(min_length=1, max_length=32, fail_fast=True)
    ] = Field(description="By dotted path into the job, such as `model.layers.0.units`.")
    method: Literal["grid", "random", "tpe"] = "tpe"
    trials: Annotated[int, Field(ge=1, le=MOST_TRIALS)] | None = Field(
        None, description="20 unless given; for a grid, all of it."
    )
    objective: str | None = Field(None, description="`val_loss` unless given.")
    direction: Literal["minimize", "maximize"] | None = None
    prune: bool = False
    seed: Seed | None = Field(None, description="For the search. The job has its own.")

    @model_validator(mode="after")
    def _few_enough_to_check(self) -> Self:
        if sum(len(each.extremes) for each in self.parameters.values()) > MOST_TRIALS:
            raise refuse(
                {"parameters": f"List at most {MOST_TRIALS} values in all, or use ranges."}
            )
        return self
