"""Translating a spec whose model is Keras JSON into a spec with a list of layers."""

from collections.abc import Iterator
from contextlib import contextmanager

from fitd.errors import InvalidInputError
from fitd.notice import Notice
from fitd.spec.base import INPUT, for_name
from fitd.spec.job import JobSpec
from fitd.spec.model import FromKeras
from fitd.spec.parsing import parse
from service.jobs.resolution import model_checks
from service.jobs.resolution.keras_json.configs import translate_compile_config
from service.jobs.resolution.keras_json.document import JsonNode, load_document
from service.jobs.resolution.keras_json.models import ModelTranslator
from service.limits import Limits


@contextmanager
def translate_keras_json(spec: JobSpec, limits: Limits) -> Iterator[tuple[JobSpec, list[Notice]]]:
    """Yield the translated spec and any warnings. A spec without Keras JSON is yielded unchanged.

    The user never sees the translated fields. An error about them that is raised inside the block
    is therefore pointed at the part of the JSON that they came from.
    """
    if not isinstance(spec.model, FromKeras):
        yield spec, []
        return
    root = load_document(spec.model.keras, limits.nesting)
    translator = ModelTranslator(limits.layers)
    try:
        layers, shapes, outputs = translator.translate(root, spec.data)
        fields = translate_compile_config(root, spec, outputs)
    except InvalidInputError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError):
        raise root.error(
            "It is not what `model.to_json()` returns. Paste that unchanged."
        ) from None

    origins = {f"/model/layers/{index}": node for index, (_, node) in enumerate(layers)}
    origins |= {f"/{field}": root.child("compile_config") for field in fields}
    shapes = {name: for_name(spec.model.input_shape, name) or shapes[name] for name in shapes}
    known = {name: shape for name, shape in shapes.items() if shape}
    fields["model"] = {
        "layers": [layer for layer, _ in layers],
        "input_shape": known.get(INPUT) if list(shapes) == [INPUT] else known or None,
        "outputs": list(outputs) or None,
    }
    warnings = []
    if (root.value.get("compile_config") or {}).get("weighted_metrics"):
        message = "fitd's metrics are never weighted, so `weighted_metrics` are left out."
        warnings.append(Notice(code="weighted_metrics_ignored", message=message))
    if translator.augmentations and spec.data.augment is None:
        fields["data"] = spec.data.model_dump() | {"augment": translator.augmentations}
        origins["/data/augment"] = root
        message = "The model's random image layers have become `data.augment`, and run on the host."
        warnings.append(Notice(code="augmentation_moved", message=message))
    try:
        given = {field: getattr(spec, field) for field in spec.model_fields_set}
        model_checks.check_layer_count(fields["model"], limits)
        yield parse(JobSpec, given | fields), warnings
    except InvalidInputError as error:
        raise _point_at_origin(error, origins | {"/model": root}) from None


def _point_at_origin(error: InvalidInputError, origins: dict[str, JsonNode]) -> InvalidInputError:
    """Restate an error at its origin in the JSON. `origins` is keyed by pointers into the spec."""
    for pointer, reason in error.faults.items():
        for prefix, node in origins.items():
            if f"{pointer}/".startswith(f"{prefix}/"):
                argument = pointer.removeprefix(prefix).rpartition("/")[2]
                label = f"`{argument}`: " if argument.isidentifier() else ""
                return node.error(f"{label}{reason}", error.code)
    return error
