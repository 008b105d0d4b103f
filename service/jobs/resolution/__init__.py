"""Resolving a spec against its data. A job that gets through here can run."""

import hashlib
from typing import NamedTuple

import anyio
from pydantic import BaseModel

from fitd import __version__
from fitd.notice import Notice
from fitd.protocol import DataPlan, Part, StoredFile
from fitd.spec.job import JobSpec, ResolvedSpec
from service.context import Service
from service.datasets import intake
from service.jobs import preparation
from service.jobs.preparation import Fitted, Request
from service.jobs.resolution import network, objective, regimen


class Resolved(NamedTuple):
    spec: ResolvedSpec
    plan: DataPlan
    warnings: list[Notice]


class _Prepared(BaseModel):
    fitted: Fitted
    split: StoredFile


async def resolve(service: Service, spec: JobSpec, *, keep: bool = True) -> Resolved:
    """Without `keep` nothing is stored, so the plan may name a split that is not there."""
    network.check_length(spec, service.limits)
    train = await intake.ready(service, spec.data.dataset, "/data/dataset")
    named: dict[Part, str | None] = {
        "validation": spec.data.validation_dataset,
        "test": spec.data.test_dataset,
    }
    others = {
        part: await intake.ready(service, name, f"/data/{part}_dataset")
        for part, name in named.items()
        if name is not None
    }
    pinned = {"dataset": train.id} | {f"{part}_dataset": d.id for part, d in others.items()}
    data = spec.data.model_copy(update=pinned)
    request = Request(data=data, train=train, others=others, wants=network.wants(spec))
    prepared = await _prepare(service, request, keep)
    fitted = prepared.fitted

    model, summary = network.resolve(spec, fitted, service.limits)
    loss, metrics, output, cautions = objective.resolve(spec, model, summary, fitted)
    resolved = ResolvedSpec.model_validate(
        {
            **dict(spec),
            "data": data.model_dump() | fitted.filled_in,
            "model": model,
            "loss": loss,
            "metrics": metrics,
            **regimen.resolve(spec, metrics, fitted, service.limits),
        }
    )
    plan = fitted.plan(prepared.split, train.sha256).model_copy(
        update={
            "preprocessing": fitted.preprocessing.model_copy(update={"output": output}),
            "class_weights": objective.class_weights(spec, fitted),
        }
    )
    return Resolved(resolved, plan, [*fitted.warnings, *cautions])


async def _prepare(service: Service, request: Request, keep: bool) -> _Prepared:
    """Cached beside the dataset, under a hash of all that it depends on."""
    asked = f"{__version__} {request.data.model_dump_json()} {request.wants.model_dump_json()}"
    folder = f"datasets/{request.train.id}/prepared"
    key, files = f"{folder}/{hashlib.sha256(asked.encode()).hexdigest()}.json", service.files

    async def fetch_or_fit() -> _Prepared:
        if cached := await anyio.to_thread.run_sync(files.read, key):
            return _Prepared.model_validate_json(cached)
        with files.scratch() as scratch:
            async with intake.on_disk(service, request.train, *request.others.values()):
                fitted = await service.fitters.run(
                    preparation.prepare, request, scratch / "split.npz"
                )

            if not keep:
                return _Prepared(fitted=fitted, split=StoredFile(key="", sha256="0" * 64, bytes=0))

            def store() -> _Prepared:
                split = files.put_by_hash(folder, scratch / "split.npz")
                prepared = _Prepared(fitted=fitted, split=split)
                (scratch / "fitted").write_text(prepared.model_dump_json(), encoding="utf-8")
                files.put(key, scratch / "fitted")
                return prepared

            return await anyio.to_thread.run_sync(store)

    return await service.shared(f"{key} {keep}", fetch_or_fit)
