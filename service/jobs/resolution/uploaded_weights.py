"""What changes for a job whose `init_from` names uploaded weights, and not an earlier job.

The model may come from the upload. Its layers are matched to the upload's tensors. And since the
weights were trained elsewhere, the job is warned of each way in which fitd changes its data.
"""

import json
from collections.abc import Callable, Iterator, Sequence, Set
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, TypeVar

import anyio

from fitd.errors import InvalidInputError, NotFoundError
from fitd.notice import Notice
from fitd.preprocessing.document import Preprocessing
from fitd.preprocessing.features import Number, Vector
from fitd.preprocessing.inputs import Series, Table
from fitd.preprocessing.outputs import Classes
from fitd.preprocessing.panel import Panel
from fitd.protocol.files import StoredFile
from fitd.protocol.plan import UploadedWeights
from fitd.spec.job import JobSpec
from fitd.spec.layers import graph
from fitd.spec.layers.base import Node
from fitd.spec.layers.normalization import Normalization
from fitd.spec.model import FromKeras, Stack
from service.context import Service
from service.datasets.readers.messages import quote_names
from service.jobs.resolution.keras_json.document import ROOT_POINTER
from service.jobs.resolution.model import replace_heads
from service.weights import matching, records
from service.weights.reader import Contents

T = TypeVar("T")

_MAX_HEADS_TO_TRY = 8


@dataclass(frozen=True)
class Upload:
    """The weights that `init_from` names."""

    id: str
    tensors: StoredFile
    contents: Contents
    model: FromKeras | None
    """The model in a `.keras` file, if the spec gives none of its own."""


async def find(service: Service, spec: JobSpec) -> Upload:
    """Return the upload, or refuse `init_from` if there is none, or no model to load it into."""
    try:
        row = await service.db.read(records.find, spec.init_from or "")
    except NotFoundError as error:
        raise InvalidInputError(error.detail, code=error.code, pointer="/init_from") from None
    files, model = records.stored_files(row), None
    await service.files.require(files.values(), "/init_from")
    if spec.model is None:
        if "config" not in files:
            raise InvalidInputError(
                "A `.weights.h5` file does not describe its layers. Give the `model` that it was "
                'saved from, as {"keras": <model.to_json()>} or as {"layers": […]}. Or upload the '
                "`.keras` file that `model.save` writes.",
                pointer="/model",
            )
        config = await anyio.to_thread.run_sync(service.files.read, files["config"].key)
        model = FromKeras(keras=(config or b"").decode())
    return Upload(row.id, files["tensors"], Contents(row.shapes, row.layer_names), model)


@contextmanager
def using_model(spec: JobSpec, upload: Upload | None) -> Iterator[JobSpec]:
    """Yield the spec with the upload's model, if it needs it. Errors in that are `init_from`'s."""
    if not (upload and upload.model):
        yield spec
        return
    try:
        yield spec.model_copy(update={"model": upload.model})
    except InvalidInputError as error:
        if not any(pointer.startswith(ROOT_POINTER) for pointer in error.faults):
            raise
        detail = f"The spec has no `model`, so it is the one in {upload.id}. {error.detail}"
        raise InvalidInputError(detail, code=error.code, pointer="/init_from") from None


def complete_with_heads(
    complete: Callable[[JobSpec], T], preprocessing: Preprocessing, given: Set[str], spec: JobSpec
) -> T:
    """Return `complete(spec)` for the model of a `.keras` file, with new heads if it asks for any.

    The user cannot edit that model. So an output's last layer with weights is replaced to suit the
    target if `fresh_layers` names it, and an error says so if that would help. If the file's loss
    and metrics do not suit that target, the defaults take their place. `given` has the fields that
    the user set.
    """
    assert isinstance(spec.model, Stack)
    declared = spec.model.input_shapes
    shapes = {n: list(declared.get(n, one.shape)) for n, one in preprocessing.inputs.items()}
    model = spec.model.model_copy(update={"input_shape": shapes})
    heads = _find_heads(model)

    def attempt(fresh: list[str] | None) -> T:
        outputs = {
            o: preprocessing.outputs[o] for o, head in heads.items() if head in (fresh or [])
        }
        changed = spec.model_copy(update={"fresh_layers": fresh})
        if not outputs:
            return complete(changed)
        changed = changed.model_copy(update={"model": model})
        with suppress(InvalidInputError):
            return complete(replace_heads(changed, model, outputs))
        from_file = {"loss", "metrics"} - given if len(outputs) == len(heads) else ()
        changed = changed.model_copy(update=dict.fromkeys(from_file))
        return complete(replace_heads(changed, model, outputs))

    try:
        return attempt(spec.fresh_layers)
    except InvalidInputError as error:
        names = list(dict.fromkeys(heads.values()))
        for added in [*([name] for name in names[:_MAX_HEADS_TO_TRY]), names]:
            if _succeeds(attempt, fresh := [*(spec.fresh_layers or []), *added]):
                raise InvalidInputError(
                    f"{error.detail} For a new output layer that suits the target, set "
                    f'"fresh_layers": {json.dumps(fresh)}.',
                    pointer="/init_from",
                ) from None
        raise


def _find_heads(model: Stack) -> dict[str, str]:
    """Return the name of each output's last layer with weights, by output."""
    try:
        nodes = model.trace()
    except InvalidInputError:
        return {}  # Completing the spec reports it.
    return {
        output: node.name
        for output, layer in model.output_layers(nodes).items()
        for node in graph.leading_to(nodes, layer)
        if node.parameters and not isinstance(node.layer, Normalization)
    }


def _succeeds(attempt: Callable[[list[str]], Any], fresh: list[str]) -> bool:
    with suppress(InvalidInputError):
        attempt(fresh)
        return True
    return False


def match_layers(
    upload: Upload, spec: JobSpec, model: Stack, nodes: Sequence[Node], warnings: list[Notice]
) -> UploadedWeights:
    """Return which tensors a worker loads into which layer, and warn of those that are left."""
    match = matching.match(nodes, model.outputs or (), upload.contents, spec.fresh_layers)
    if match.spare and not match.external:
        message = f"These uploaded tensors are not used: {quote_names(match.spare)}."
        warnings.append(Notice(code="unused_weights", message=message, count=len(match.spare)))
    return UploadedWeights(
        file=upload.tensors,
        layers=match.tensors,
        external=match.external,
        spare={name: upload.contents.shapes[name] for name in match.spare if match.external},
        must_use_all=spec.fresh_layers is None,
    )


def warn_of_preprocessing(spec: JobSpec, preprocessing: Preprocessing) -> list[Notice]:
    """Warn of each default by which the data may differ from what the weights were trained on."""
    warnings, encoded = [], []
    for name, one in preprocessing.inputs.items():
        if one.scaling and spec.data.scale_of(name) == "auto":
            message = (
                f"The pixels of {name!r} are multiplied by {one.scaling.scale[0]:.4g} before they "
                'reach the model. If it was trained on them as they are, set "scale": "none".'
            )
            warnings.append(Notice(code="rescaled_input", message=message))
        if isinstance(one, Series | Panel):
            encoded += [feature.column for feature in one.features]
        elif isinstance(one, Table):
            encoded += [f.column for f in one.features if not isinstance(f, Number | Vector)]
    if encoded:
        message = (
            f"fitd encodes {quote_names(encoded)} in its own way, which is unlikely to be how the "
            "uploaded weights saw them. Upload the numbers that the model was trained on, or train "
            "it further."
        )
        warnings.append(Notice(code="encoding_may_differ", message=message, count=len(encoded)))
    for output in preprocessing.outputs.values():
        if isinstance(output, Classes):
            labels = output.label_names if output.multi_label else output.labels
            if labels != [str(index) for index in range(len(labels))]:
                message = (
                    f"The model's outputs are taken to mean {quote_names(labels)}, in that order. "
                    "If it was trained with another order, give the classes as their numbers."
                )
                warnings.append(Notice(code="class_order_assumed", message=message))
    return warnings
