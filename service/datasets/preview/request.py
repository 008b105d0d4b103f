"""Answers a request for a preview. However large the dataset, it reads at most two shards."""

import functools
from collections.abc import Callable

from fitd.errors import ConflictError
from fitd.protocol.files import StoredFile
from service.context import Service
from service.datasets import intake, records
from service.datasets.builtin import BUILTINS
from service.datasets.preview.arrays import preview_arrays
from service.datasets.preview.chat import preview_chat
from service.datasets.preview.tables import preview_images, preview_table
from service.datasets.preview.views import MAX_COLUMNS, DatasetPreview
from service.datasets.stored import StoredDataset

_WHY_NOT_READY = {
    "processing": "it is still being read",
    "failed": "it could not be read",
    "on_demand": "it is downloaded only when a job first uses it",
}


async def get_preview(service: Service, id_or_name: str) -> DatasetPreview:
    dataset = await _find(service, id_or_name)
    files, read = _plan(dataset)

    async def run() -> DatasetPreview:
        async with service.files.on_disk(files):
            return await service.preview_runner.run(read)

    return await service.single_flight.wait_for(f"preview {dataset.id}", run)


async def _find(service: Service, id_or_name: str) -> StoredDataset:
    """Unlike `intake.get_ready`, download nothing, and do not check each file of an upload."""
    row = await service.db.read(records.find, id_or_name)
    if reason := _WHY_NOT_READY.get(row.status):
        raise ConflictError(f"{row.id} has no preview, since {reason}.", code="not_ready")
    if row.id in BUILTINS:
        return await intake.get_ready(service, row.id, "")
    return StoredDataset(
        id=row.id, sha256=row.sha256, profile=row.profile, files=row.files, root=service.files.root
    )


def _plan(dataset: StoredDataset) -> tuple[list[StoredFile], Callable[[], DatasetPreview]]:
    """Return the files that the preview needs, and the call that reads them."""
    profile, root = dataset.profile, dataset.root
    suffix = ".00000" if profile.shards else ""
    if profile.kind == "arrays":
        part, arrays = next(iter(profile.parts)), profile.arrays or dataset.arrays
        found = {
            key: dataset.files.get(f"{part}_{one.role}{suffix}") for key, one in arrays.items()
        }
        files = dict([(key, file) for key, file in found.items() if file][:MAX_COLUMNS])
        paths = {key: (arrays[key], root / file.key) for key, file in files.items()}
        return list(files.values()), functools.partial(preview_arrays, paths)
    if profile.kind == "chat":
        sample = dataset.files["sample"]
        return [sample], functools.partial(preview_chat, root / sample.key)
    first = dataset.files[profile.kind + suffix]
    if profile.kind == "images":
        return [first], functools.partial(preview_images, profile, root / first.key)
    sample = dataset.files.get("sample", first)
    read = functools.partial(preview_table, profile, root / first.key, root / sample.key)
    return [first, sample], read
