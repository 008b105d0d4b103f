"""`POST /v1/jobs/validate`, which describes the job that a spec would create."""

import io
from typing import Any

import anyio
from numpy.lib import format as npy
from pydantic import BaseModel, Field

from fitd.notice import Notice
from fitd.preprocessing.inputs import Arrays
from fitd.protocol.files import StoredFile
from fitd.protocol.plan import ChatModel, DataPlan, Part
from fitd.spec.base import INPUT
from fitd.spec.pretrained import Lora
from fitd.spec.summary import LayerSummary, Summary
from service.context import Service
from service.files.stores import Store
from service.jobs.resolution.resolved import Resolved

_NPY_HEADER_BYTES = 1024


class Validation(BaseModel):
    """The job that a spec would create."""

    spec: dict[str, Any]
    summary: Summary
    warnings: list[Notice]
    rows: dict[Part, int]
    preprocessing: dict[str, Any] = Field(description="The content of `preprocessing.json`.")
    sample_dtype: str = Field(description="The dtype in which a worker reads the samples.")
    sample_dtypes: dict[str, str] = Field(description="The same for each of several inputs.")
    pretrained: dict[str, Any] | None = Field(
        None,
        description="The pretrained model: its `name`, `commit` and `license`, and what "
        "`fitd preflight` needs to know about it.",
        exclude_if=lambda model: model is None,
    )


async def describe(service: Service, resolved: Resolved) -> str:
    """Return the JSON of a resolved spec's `Validation`."""
    dtypes = await anyio.to_thread.run_sync(_read_dtypes, service.files.store, resolved.plan)
    return await service.compute(_to_json, resolved, dtypes)


def _to_json(resolved: Resolved, dtypes: dict[str, str]) -> str:
    pretrained = resolved.plan.backbone or resolved.plan.chat_model
    return Validation(
        spec=resolved.spec.model_dump(mode="json"),
        summary=_summarize(resolved),
        warnings=resolved.warnings,
        rows={name: part.rows for name, part in resolved.plan.parts.items()},
        preprocessing=resolved.plan.preprocessing.model_dump(mode="json"),
        sample_dtype=next(iter(dtypes.values())),
        sample_dtypes=dtypes,
        pretrained=pretrained and pretrained.describe(),
    ).model_dump_json()


def _summarize(resolved: Resolved) -> Summary:
    if resolved.plan.chat_model:
        return _summarize_chat_model(resolved.plan.chat_model, resolved.spec.model.lora)
    summary = Summary.of(resolved.spec.model.trace())
    if not (backbone := resolved.plan.backbone):
        return summary
    first = LayerSummary(
        name=backbone.name,
        type="Pretrained",
        inputs=backbone.inputs,
        output_shape=(backbone.architecture.features,),
        parameters=backbone.architecture.parameters,
    )
    return Summary(
        parameters=first.parameters + summary.parameters, layers=[first, *summary.layers]
    )


def _summarize_chat_model(model: ChatModel, lora: Lora | None) -> Summary:
    decoder = model.architecture
    sizes = {(model.name, "Pretrained"): decoder.parameters}
    sizes |= {("adapters", "Lora"): decoder.lora_parameters(lora)} if lora else {}
    logits = (decoder.vocabulary_size,)
    layers = [
        LayerSummary(name=name, type=kind, inputs=[INPUT], output_shape=logits, parameters=size)
        for (name, kind), size in sizes.items()
    ]
    return Summary(parameters=sum(sizes.values()), layers=layers)


def _read_dtypes(store: Store, plan: DataPlan) -> dict[str, str]:
    """Return the dtype in which a worker holds each input, which decides its size in memory."""
    if plan.chat_model:
        return {INPUT: "int32"}
    files, dtypes = plan.parts["train"].shards[0].files, {}
    for name, one in plan.preprocessing.inputs.items():
        if isinstance(one, Arrays) and one.kind == "arrays":
            dtypes[name] = _read_array_dtype(store, files[one.key])
        else:
            dtypes[name] = "uint8" if one.kind in ("image", "images") else one.dtype
    return dtypes


def _read_array_dtype(store: Store, file: StoredFile) -> str:
    header = io.BytesIO(b"".join(store.read(file.key, range(min(_NPY_HEADER_BYTES, file.bytes)))))
    npy.read_magic(header)
    return str(npy.read_array_header_1_0(header)[2].name)
