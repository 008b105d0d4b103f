"""Works out the shapes and types that a worker's program would be given, without any data."""

from typing import Any

from fitd.preprocessing.document import Preprocessing
from fitd.preprocessing.inputs import augmented_inputs
from fitd.preprocessing.outputs import MultiLabel
from fitd.protocol.plan import Backbone
from fitd.spec.job import ResolvedSpec
from workers.data.dataset import SAMPLE_WEIGHT, input_key, target_key
from workers.data.encoding import row_offsets
from workers.engines.compile_config import (
    CompileConfig,
    DataLayout,
    FieldLayout,
    TextLayout,
    transfer_dtype,
)
from workers.modeling.model_config import ModelConfig

ArraySpec = tuple[tuple[int, ...], str]
"""A shape and a dtype."""


def read_validation(answer: dict[str, Any]) -> tuple[ResolvedSpec, ModelConfig, DataLayout]:
    """Return what a TPU's worker would make of a job, from the service's answer to `validate`.

    The layout leaves out stored rows that are in no part, such as a series' first window.
    """
    spec = ResolvedSpec.model_validate(answer["spec"])
    preprocessing = Preprocessing.model_validate(answer["preprocessing"])
    precision = "mixed_bfloat16" if spec.precision == "auto" else spec.precision
    backbone = Backbone.model_validate(answer["pretrained"]) if "pretrained" in answer else None
    model = ModelConfig.from_spec(spec, preprocessing, precision, backbone)
    x_offsets, y_offsets = (offsets.tolist() for offsets in row_offsets(preprocessing))
    fields = {}
    for name, one in model.inputs.items():
        dtype = transfer_dtype([answer["sample_dtypes"][name]], one.dtype)
        fields[input_key(name)] = FieldLayout(shape=one.shape, dtype=dtype, offsets=x_offsets)
    for name, output in preprocessing.outputs.items():
        key = target_key(name)
        dtype = "int8" if isinstance(output, MultiLabel) else model.dtype_of(key)
        fields[key] = FieldLayout(shape=tuple(output.shape), dtype=dtype, offsets=y_offsets)
    if preprocessing.sample_weight:
        fields[SAMPLE_WEIGHT] = FieldLayout(shape=(), dtype="float32")
    images = augmented_inputs(preprocessing.inputs) if spec.data.augment else []
    in_folds = answer["rows"]["validation"] if spec.folds else 0  # They are training rows too.
    data = DataLayout(
        fields=fields,
        stored_rows=sum(answer["rows"].values()) - in_folds,
        largest_part=max(answer["rows"].values()),
        augmented=tuple(map(input_key, images)),
        texts=TextLayout.of(model),
    )
    return spec, model, data


def resident_specs(config: CompileConfig) -> dict[str, ArraySpec]:
    """Describe `Feed.resident`."""
    fields, rows = config.data.fields if config.data.resident else {}, config.data.stored_rows
    return {name: (field.resident_shape(rows), field.dtype) for name, field in fields.items()}


def block_specs(config: CompileConfig, *leading: int, training: bool) -> dict[str, ArraySpec]:
    """Describe a `Block` whose arrays start with the axes `leading`."""
    if config.data.resident:
        return {"rows": (leading, "int32")}
    return {"mask": (leading, "float32")} | {
        name: ((*leading, *field.shape), config.streamed_dtype(name, training=training))
        for name, field in config.data.fields.items()
    }
