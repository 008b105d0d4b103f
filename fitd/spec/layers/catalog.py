"""The table of layers that a spec may name. `containers` adds those that hold others."""

from typing import Annotated, Any

from pydantic import (
    Field,
    ValidationError,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    WrapValidator,
)

from fitd.errors import MOST_FAULTS
from fitd.spec.base import MOST_ITEMS, OneOf
from fitd.spec.layers import (
    attention,
    convolution,
    core,
    external,
    merging,
    normalization,
    pooling,
    recurrent,
    reshaping,
)
from fitd.spec.layers.base import Layer

_TOPICS = (
    core,
    convolution,
    pooling,
    normalization,
    recurrent,
    attention,
    merging,
    reshaping,
    external,
)

LAYERS = OneOf(
    "layer",
    [layer for topic in _TOPICS for layer in topic.LAYERS],
    aliases={
        name.replace("Pooling", "Pool").replace("Average", "Avg"): {"type": name}
        for name in (layer.__name__ for layer in pooling.LAYERS)
    },
)


def _until_enough_faults(
    given: Any, validate: ValidatorFunctionWrapHandler, info: ValidationInfo
) -> Any:
    """Skips the remaining layers of a spec that already has more faults than are shown."""
    if info.context is None:
        return validate(given)
    if info.context["faulty_layers"] >= MOST_FAULTS:
        return given
    try:
        return validate(given)
    except ValidationError:
        info.context["faulty_layers"] += 1
        raise


AnyLayer = Annotated[Layer, LAYERS, WrapValidator(_until_enough_faults)]
Layers = Annotated[list[AnyLayer], Field(min_length=1, max_length=MOST_ITEMS)]
"""The service has a lower limit, on all of a model's layers together."""
