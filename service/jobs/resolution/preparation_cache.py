"""Running a job's preparation in a child process, and caching the result beside the dataset."""

import hashlib
from pathlib import Path

import anyio
from pydantic import BaseModel, Field, ValidationError

from fitd import __version__
from fitd.protocol.files import StoredFile
from service.context import Service
from service.datasets import intake
from service.files.files import Files
from service.preparation import prepare_training
from service.preparation.interface import PreparationRequest, PreparedData

_UNSTORED_SPLIT = StoredFile(key="", sha256="0" * 64, bytes=0)


class Preparation(BaseModel, validate_by_name=True, serialize_by_alias=True):
    """An entry of the cache: the prepared data, and the stored file of its row numbers."""

    data: PreparedData = Field(alias="fitted")
    split: StoredFile
    cached_files: dict[str, int] = Field({}, exclude=True)
    """The size of this entry's own file, by its key."""


async def load_or_prepare(
    service: Service, request: PreparationRequest, *, store: bool
) -> Preparation:
    """Return the cached result of a request, or else compute it and, with `store`, cache it.

    The key is a hash of all that the result depends on. Identical requests share one child process.
    """
    content = __version__ + request.model_dump_json(include={"data", "requirements", "inherited"})
    folder = f"datasets/{request.train.id}/prepared"
    key, files = f"{folder}/{hashlib.sha256(content.encode()).hexdigest()}.json", service.files

    def save(prepared: PreparedData, split_file: Path) -> Preparation:
        entry = Preparation(data=prepared, split=files.put_by_hash(folder, split_file))
        draft = split_file.with_name("entry.json")
        draft.write_text(entry.model_dump_json(), encoding="utf-8")
        entry.cached_files = {key: files.put(key, draft).bytes}
        return entry

    async def run() -> Preparation:
        if cached := await anyio.to_thread.run_sync(_load, files, key, request):
            return cached
        with files.scratch() as scratch:
            split_file = scratch / "split.npz"
            async with intake.on_disk(service, *request.datasets):
                prepared = await service.preparation_runner.run(
                    prepare_training, request, split_file
                )
            if not store:
                return Preparation(data=prepared, split=_UNSTORED_SPLIT)
            return await anyio.to_thread.run_sync(save, prepared, split_file)

    return await service.single_flight.wait_for(f"{key} {store}", run)


def _load(files: Files, key: str, request: PreparationRequest) -> Preparation | None:
    """Return a cached entry, unless it is damaged or names files that a rebuilt dataset lacks."""
    content = files.read(key) or b""
    try:
        entry = Preparation.model_validate_json(content)
    except ValidationError:
        return None
    entry.cached_files = {key: len(content)}
    current = {file for dataset in request.datasets for file in dataset.files.values()}
    needed = {file for part in entry.data.parts.values() for file in part.files()}
    return entry if needed <= current and files.is_intact(entry.split) else None
