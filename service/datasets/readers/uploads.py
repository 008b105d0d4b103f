"""Hands an upload to the reader for its kind."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from fitd.errors import InvalidInputError
from fitd.notice import Notice
from service.datasets.profile import Column, Part, Profile, ReadOptions, Upload
from service.datasets.readers.archives import Member, Unpacker
from service.datasets.readers.arrays import read_array_samples, read_arrays
from service.datasets.readers.contents import (
    check_none_left_out,
    choose,
    images_beside_tables,
    table_parts,
)
from service.datasets.readers.images import read_image_samples, read_images
from service.datasets.readers.names import listing, skipped
from service.datasets.readers.tables import read_table
from service.limits import Limits


def read(
    uploads: Sequence[Upload],
    into: Path,
    options: ReadOptions,
    limits: Limits,
    known: Sequence[Column] = (),
) -> Profile:
    """Reads one dataset into the empty folder `into`, which a failure leaves empty.

    `known` is the columns of a table that this one must match. Of the `options`, all but
    `encoding` apply to tables only.
    """
    with _scratch(into) as scratch:
        unpacker = Unpacker(uploads, scratch, limits, options.encoding)
        members = unpacker.members()
        kind, data = choose(members)
        if kind == "arrays":
            profile = read_arrays(data, into)
        elif kind == "images":
            profile = read_images(data, into, limits)
        else:
            parts = table_parts(data)
            data = list(parts.values())
            profile = read_table(_files(parts, unpacker), into, options, limits, known)
    profile.warnings += images_beside_tables(members, kind)
    return _with_warnings(profile, members, data, unpacker)


def read_samples(
    upload: Upload,
    into: Path,
    options: ReadOptions,
    limits: Limits,
    known: Sequence[Column] = (),
) -> Profile:
    """Like `read`, for unlabelled input to a prediction: all rows, in order, are the part `train`.

    Arrays have no `train_y.npy`, and images have null labels.
    """
    with _scratch(into) as scratch:
        unpacker = Unpacker([upload], scratch, limits, options.encoding)
        members = unpacker.members()
        kind, data = choose(members)
        if kind == "arrays":
            profile = read_array_samples(data, into)
        elif kind == "images":
            check_none_left_out(members, data, unpacker.links)
            profile = read_image_samples(data, into, limits)
        elif len(data) == 1:
            profile = read_table(_files({"train": data[0]}, unpacker), into, options, limits, known)
        else:
            raise InvalidInputError(
                f"The upload holds the tables {listing([table.name for table in data])}. "
                "Send only the one to predict on."
            )
    return _with_warnings(profile, members, data, unpacker)


@contextmanager
def _scratch(into: Path) -> Iterator[Path]:
    """A folder on the same disk as the result, since the system's own may be small."""
    try:
        with TemporaryDirectory(dir=into, prefix="scratch-") as scratch:
            yield Path(scratch)
    except BaseException:
        for stored in (*into.glob("*.npy"), *into.glob("*.parquet")):
            stored.unlink()
        raise


def _files(tables: Mapping[Part, Member], unpacker: Unpacker) -> dict[Part, Upload]:
    return {part: Upload(table.name, unpacker.file_of(table)) for part, table in tables.items()}


def _with_warnings(
    profile: Profile, members: Sequence[Member], data: Sequence[Member], unpacker: Unpacker
) -> Profile:
    used = set(data)
    strays = [*(member.name for member in members if member not in used), *unpacker.litter]
    notices = skipped("skipped_files", "files that are not part of the data", strays)
    # Only among images do names become classes, or go into answers.
    if profile.kind == "images" and (names := unpacker.guessed_names):
        message = (
            f"The encoding of some names in the archive is not known: {listing(names, most=3)}. "
            "If they look wrong, set the option `encoding`, such as to cp932, gbk or cp866."
        )
        notices.append(Notice(code="encoding_guessed", message=message, count=len(names)))
    return profile.model_copy(update={"warnings": [*profile.warnings, *notices]})
