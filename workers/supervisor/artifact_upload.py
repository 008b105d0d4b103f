"""Uploads a finished job's artifacts as few files, in which the weights occur once.

The bundle holds `model.keras`, which holds nearly all of `model.weights.h5`. So those two are
described as extents of the bundle. What is left of them is joined with the other small artifacts
into one file, the *pack*, since a durable upload costs about the same up to a megabyte.
"""

import struct
import zipfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from fitd.hashing import sha256_of
from fitd.protocol.files import Artifact, CompositeFile, Extent, StoredFile

_BUNDLE, _MODEL, _PACK = "bundle.zip", "model.keras", ".pack"
_BLOCK_BYTES = 2**12
_MAX_PACKED_BYTES = 2**20
"""An artifact that would add more than this to the pack is stored by itself."""
_LOCAL_HEADER = struct.Struct("<26xHH")
"""The start of a member of a zip archive. It ends in the lengths of the two fields that follow."""


class _Run(NamedTuple):
    """Consecutive bytes of an artifact, by their place in the bundle or in the pack."""

    name: str
    start: int
    stop: int


def upload_artifacts(
    paths: Sequence[Path], upload: Callable[[Path], StoredFile]
) -> dict[str, Artifact]:
    """Upload the files of one folder, and return each one's description by its name."""
    files = {path.name: path for path in paths}
    member_starts = _find_members(files[_BUNDLE]) if _BUNDLE in files else {}
    packed = bytearray()
    runs = {
        name: split
        for name, path in files.items()
        if name != _BUNDLE and (split := _split(path, member_starts.get(name), packed))
    }
    whole = {name: path for name, path in files.items() if name not in runs}
    if packed:
        whole[_PACK] = paths[0].with_name(_PACK)
        whole[_PACK].write_bytes(packed)
    with ThreadPoolExecutor(4) as pool:  # Uploads mostly wait for the service's disk.
        stored = dict(zip(whole, pool.map(upload, whole.values()), strict=True))

    def describe(path: Path) -> CompositeFile:
        extents = [
            Extent(file=stored[n], start=start, stop=stop) for n, start, stop in runs[path.name]
        ]
        return CompositeFile(sha256=sha256_of(path), bytes=path.stat().st_size, extents=extents)

    return {name: stored.get(name) or describe(path) for name, path in files.items()}


def _find_members(bundle: Path) -> dict[str, int]:
    """Return where each member of the bundle and of its Keras file begins, by its base name."""
    with zipfile.ZipFile(bundle) as archive, bundle.open("rb") as content:

        def locate(inside: zipfile.ZipFile, offset: int) -> Iterator[tuple[str, int]]:
            for member in inside.infolist():
                content.seek(offset + member.header_offset)
                lengths = _LOCAL_HEADER.unpack(content.read(_LOCAL_HEADER.size))
                yield PurePosixPath(member.filename).name, content.tell() + sum(lengths)

        starts = dict(locate(archive, 0))
        if _MODEL in starts:
            with zipfile.ZipFile(bundle.with_name(_MODEL)) as model:
                starts |= locate(model, starts[_MODEL])
    return starts


def _split(path: Path, member_start: int | None, packed: bytearray) -> list[_Run] | None:
    """Return a file's runs, and add to `packed` the blocks that the bundle's member lacks.

    If those are too many, return None and leave `packed` as it was.
    """
    runs: list[_Run] = []
    size_before = len(packed)
    for block, bundle_start in _compare_blocks(path, member_start):
        if bundle_start is None:
            run = _Run(_PACK, len(packed), len(packed) + len(block))
            packed += block
        else:
            run = _Run(_BUNDLE, bundle_start, bundle_start + len(block))
        if len(packed) - size_before > _MAX_PACKED_BYTES:
            del packed[size_before:]
            return None
        if runs and (runs[-1].name, runs[-1].stop) == (run.name, run.start):
            run = run._replace(start=runs.pop().start)
        runs.append(run)
    return runs


def _compare_blocks(path: Path, member_start: int | None) -> Iterator[tuple[bytes, int | None]]:
    """Yield each block of a file, and its place in the bundle if the member has it there too."""
    with path.open("rb") as file:
        blocks = iter(partial(file.read, _BLOCK_BYTES), b"")
        if member_start is None:
            yield from ((block, None) for block in blocks)
            return
        with path.with_name(_BUNDLE).open("rb") as bundle:
            bundle.seek(member_start)
            for block in blocks:
                start = bundle.tell()
                yield block, start if bundle.read(len(block)) == block else None
