"""The registry of the layers that a spec may name. `containers` adds those that hold others."""

from typing import Annotated, Any

from pydantic import (
    Field,
    ValidationError,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    WrapValidator,
)

from fitd.errors import MAX_FAULTS
from fitd.spec.base import MAX_ITEMS, OneOf
from fitd.spec.layers import (
    attention,
    calls,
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

_GROUPS = (
    core, convolution, pooling, normalization, recurrent, attention, merging, reshaping, external,
    calls,
)  # fmt: skip

LAYERS = OneOf(
    "layer",
    [layer for group in _GROUPS for layer in group.LAYERS],
    aliases={
        name.replace("Pooling", "Pool").replace("Average", "Avg"): {"type": name}
        for name in (layer.__name__ for layer in pooling.LAYERS)
    },
)


def _skip_after_max_faults(
    value: Any, validate: ValidatorFunctionWrapHandler, info: ValidationInfo
) -> Any:
    """Validate a layer, unless the spec already has as many invalid layers as an error reports."""
    if info.context is None:
        return validate(value)
    if info.context["faulty_layers"] >= MAX_FAULTS:
        return value
    try:
        return validate(value)
    except ValidationError:
        info.context["faulty_layers"] += 1
        raise


AnyLayer = Annotated[Layer, LAYERS, WrapValidator(_skip_after_max_faults)]
Layers = Annotated[list[AnyLayer], Field(min_length=1, max_length=MAX_ITEMS)]
"""A list of layers. The service sets a lower limit, on all of a model's layers together."""
