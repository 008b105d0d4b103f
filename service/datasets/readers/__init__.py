"""Users' files, whatever they are wrapped in, to the stored form that `profile` describes."""

from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from fitd.errors import InvalidInputError
from service.datasets.profile import Column, Profile, ReadOptions, Upload
from service.datasets.readers.archives import Unpacker
from service.datasets.readers.arrays import read_arrays
from service.datasets.readers.formats import Format
from service.limits import Limits


def read(
    uploads: Sequence[Upload],
    into: Path,
    options: ReadOptions,
    limits: Limits,
    known: Sequence[Column] = (),
) -> Profile:
    """Reads one dataset into the empty folder `into`."""
    with TemporaryDirectory(dir=into) as scratch:
        members = Unpacker(uploads, Path(scratch), limits).members()
        if arrays := [member for member in members if member.format in (Format.NPY, Format.IDX)]:
            return read_arrays(arrays, into)
    raise InvalidInputError("The upload holds no arrays. Send an .npz file or a set of IDX files.")
