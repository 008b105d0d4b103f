"""References to files in the service's storage."""

from typing import Annotated, Self

from pydantic import BaseModel, Field, model_validator

Sha256 = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]


class StoredFile(BaseModel, frozen=True):
    """A file in the service's storage."""

    key: str
    sha256: Sha256
    bytes: int


class Extent(BaseModel, frozen=True):
    """The bytes of a stored file from `start` up to `stop`."""

    file: StoredFile
    start: int
    stop: int


class CompositeFile(BaseModel, frozen=True):
    """A file that is not stored by itself. Its content is that of its extents, in order."""

    sha256: Sha256
    bytes: int
    extents: tuple[Extent, ...] = Field(min_length=1)

    @model_validator(mode="after")
    def _check_extents(self) -> Self:
        are_inside = all(0 <= e.start < e.stop <= e.file.bytes for e in self.extents)
        if not are_inside or sum(e.stop - e.start for e in self.extents) != self.bytes:
            raise ValueError("The extents must lie inside their files, and add up to `bytes`.")
        return self


Artifact = StoredFile | CompositeFile
"""A file that a job has produced. A bundle is always a `StoredFile`."""


def extents_of(file: Artifact) -> tuple[Extent, ...]:
    if isinstance(file, CompositeFile):
        return file.extents
    return (Extent(file=file, start=0, stop=file.bytes),)
