"""How the learning rate moves, and when training stops."""

from typing import Annotated, Literal

from pydantic import Field

from fitd.spec.base import Count, Natural, NonNegative, OneOf, Positive, Probability, Section


class Watch(Section):
    """Follows one metric from epoch to epoch."""

    monitor: str = "val_loss"
    mode: Literal["auto", "min", "max"] = "auto"
    min_delta: NonNegative = 0.0
    patience: Natural = 5


class Schedule(Section):
    type: str
    warmup_epochs: NonNegative = Field(0, description="The rate first climbs from 0, step by step.")
    base_batch_size: Count | None = Field(
        None, description="The rate is multiplied by the global batch over this."
    )


class Constant(Schedule):
    type: Literal["constant"] = "constant"


class Cosine(Schedule):
    type: Literal["cosine"] = "cosine"
    alpha: Probability = Field(0.0, description="The last rate, as a fraction of the first.")


class Exponential(Schedule):
    type: Literal["exponential"] = "exponential"
    decay_rate: Annotated[float, Field(gt=0, le=1)] = 0.9
    decay_epochs: Positive = Field(1, description="The epochs over which the rate falls once.")
    staircase: bool = False


class Plateau(Schedule, Watch):
    type: Literal["plateau"] = "plateau"
    factor: Annotated[float, Field(gt=0, lt=1)] = 0.1
    patience: Natural = 10
    min_delta: NonNegative = 1e-4
    cooldown: Natural = 0
    min_lr: NonNegative = 0.0


SCHEDULES: OneOf[Schedule] = OneOf(
    "schedule",
    {"constant": Constant, "cosine": Cosine, "exponential": Exponential, "plateau": Plateau},
)
AnySchedule = Annotated[Schedule, SCHEDULES]
