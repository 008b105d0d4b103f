"""Unpacks an upload, and passes its files to the reader for their kind of dataset."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from fitd.errors import InvalidInputError
from fitd.notice import Notice
from service.datasets.profile import Column, Profile, ReadOptions, Upload
from service.datasets.readers import selection
from service.datasets.readers.archives.unpacking import ArchiveMember, UnpackedUploads
from service.datasets.readers.arrays.reader import read_array_samples, read_arrays
from service.datasets.readers.images.reader import read_image_samples, read_images
from service.datasets.readers.messages import quote_names, skip_warnings
from service.datasets.readers.tables.reader import read_table
from service.limits import Limits


def read(uploads: Sequence[Upload], into: Path, options: ReadOptions, limits: Limits) -> Profile:
    """Read one dataset into the empty folder `into`, and return its profile.

    A failure leaves the folder empty. All `options` except `encoding` apply only to tables.
    """
    with _scratch_folder(into) as scratch:
        unpacked = UnpackedUploads(uploads, scratch, limits, options.encoding)
        kind, data = selection.select_data(unpacked.members)
        if kind == "arrays":
            profile = read_arrays(data, into, limits)
        elif kind == "images":
            profile = read_images(data, into, limits)
        else:
            parts = selection.assign_table_parts(data)
            data = list(parts.values())
            tables = {part: unpacked.as_upload(table) for part, table in parts.items()}
            profile = read_table(tables, into, options, limits)
    profile.warnings += selection.mixed_upload_warnings(unpacked.members, kind)
    profile.warnings += _file_warnings(unpacked, data, kind)
    return profile


def read_samples(
    upload: Upload,
    into: Path,
    options: ReadOptions,
    limits: Limits,
    model_columns: Sequence[Column] = (),
    keys: Sequence[str] = (),
) -> Profile:
    """Read unlabelled samples to predict on into the empty folder `into`.

    All rows are stored in order, as the part `train`. Arrays get no `train_y.npy`, and images get
    null labels. For a table, `model_columns` are the columns that the model was trained on. For
    arrays, `keys` are those to store; without any, the samples are stored as `train_x.npy`.
    """
    with _scratch_folder(into) as scratch:
        unpacked = UnpackedUploads([upload], scratch, limits, options.encoding)
        kind, data = selection.select_data(unpacked.members)
        if kind == "arrays":
            profile = read_array_samples(data, into, keys)
        elif kind == "images":
            selection.check_no_image_skipped(unpacked.members, data, unpacked.links)
            profile = read_image_samples(data, into, limits)
        elif len(data) == 1:
            table = unpacked.as_upload(data[0])
            profile = read_table({"train": table}, into, options, limits, model_columns)
        else:
            raise InvalidInputError(
                f"The upload holds the tables {quote_names([table.name for table in data])}. "
                "Send only the one to predict on."
            )
    profile.warnings += _file_warnings(unpacked, data, kind)
    return profile


@contextmanager
def _scratch_folder(into: Path) -> Iterator[Path]:
    """Yield a temporary folder inside `into`, and delete any stored files after a failure.

    The folder is on the same disk as the result, because the system's temporary one may be small.
    """
    try:
        with TemporaryDirectory(dir=into, prefix="scratch-") as scratch:
            yield Path(scratch)
    except BaseException:
        for stored in (*into.glob("*.npy"), *into.glob("*.parquet")):
            stored.unlink()
        raise


def _file_warnings(unpacked: UnpackedUploads, data: list[ArchiveMember], kind: str) -> list[Notice]:
    """Return the warnings about the files other than `data`, and about undecodable names."""
    used = set(data)
    unused = [*(m.name for m in unpacked.members if m not in used), *unpacked.ignored_files]
    warnings = skip_warnings("skipped_files", "files that are not part of the data", unused)
    # Names matter only for images, where they become classes or appear in predictions.
    if kind == "images" and (names := unpacked.guessed_names):
        message = (
            f"The encoding of some names in the archive is not known: {quote_names(names, 3)}. "
            "If they look wrong, set the option `encoding`, such as to cp932, gbk or cp866."
        )
        warnings.append(Notice(code="encoding_guessed", message=message, count=len(names)))
    return warnings
