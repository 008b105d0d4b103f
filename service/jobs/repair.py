"""Making a job's damaged input files again, when its worker asks for them."""

from contextlib import suppress

from fitd.errors import ConflictError, InvalidInputError
from fitd.protocol import StoredFile
from service.context import Service
from service.jobs import records
from service.jobs.resolution import read, resolve


async def remake(service: Service, job_id: str, file: StoredFile) -> None:
    """Resolving a stored spec builds its built-in datasets and its split, under the same keys.

    Any other file stays as it is, for the download to refuse.
    """
    if file.key.startswith("datasets/") and await service.files.first_damaged([file]):
        job = await service.db.read(records.find, job_id)
        with suppress(ConflictError, InvalidInputError):
            await resolve(service, *await read(service, job.spec))
