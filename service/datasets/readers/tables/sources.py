"""Assigns an upload's table files to parts, orders them, and reads their partition folders."""

import re
from collections.abc import Iterator, Sequence
from functools import partial
from urllib.parse import unquote

import polars as pl

from service.datasets.profile import Dialect, Part
from service.datasets.readers.archives.budget import ExtractionBudget
from service.datasets.readers.archives.unpacking import ArchiveMember, UnpackedUploads
from service.datasets.readers.names import PART_WORDS, natural_key, order_parts, part_in_path
from service.datasets.readers.tables.batches import RawRow, RawTable, to_batch
from service.datasets.readers.tables.context import ReadContext
from service.datasets.readers.tables.formats.detection import open_table
from service.datasets.readers.tables.staging import TableFile

_PARTITION = re.compile(r"([^/=]+)=([^/]*)/")
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
_SUBMISSION = re.compile(r"(?i)(?:sample|gender|example)[\W_]?submission[^/]*$")


def assign_parts(tables: Sequence[ArchiveMember]) -> dict[Part, list[ArchiveMember]]:
    """Return the files of each part, judging by their names, and in the natural order of those.

    Files whose names mention no part are the training part, or are left out if there is one
    already. So is a competition's sample submission, whose labels are made up.
    """
    by_part: dict[Part | None, list[ArchiveMember]] = {}
    for table in sorted(tables, key=lambda table: natural_key(table.name)):
        by_part.setdefault(part_in_path(table.name), []).append(table)
    if unnamed := by_part.pop(None, None):
        data = [table for table in unnamed if not _SUBMISSION.search(table.name)]
        by_part.setdefault("train", data or unnamed)  # As in adult.data beside adult.test.
    return order_parts({part: files for part, files in by_part.items() if part})


def table_files(
    parts: dict[Part, list[ArchiveMember]], unpacked: UnpackedUploads, context: ReadContext
) -> dict[Part, list[TableFile]]:
    """Return each part's files, ready to open. They share one limit on how far they inflate."""

    def open_member(member: ArchiveMember, budget: ExtractionBudget, own: ReadContext) -> RawTable:
        return open_table(unpacked.extract(member), budget, own)

    members = [member for files in parts.values() for member in files]
    keys = _partition_keys(members) if len(members) > len(parts) else []
    files: dict[Part, list[TableFile]] = {}
    for part, tables in parts.items():
        budget = ExtractionBudget(sum(table.size for table in tables), context.limits)
        for table in tables:
            values = _partition_values(table)
            constants = {key: values[key] for key in keys}
            file = TableFile(table.name, partial(open_member, table, budget), constants)
            files.setdefault(part, []).append(file)
    return files


def list_images(images: Sequence[ArchiveMember], column: str) -> TableFile:
    """Return a table of one column that names these images, for when they come without one."""

    def batches() -> Iterator[pl.DataFrame]:
        yield to_batch([RawRow(line, [image.name]) for line, image in enumerate(images, 1)], 1)

    return TableFile("images", lambda _: RawTable(Dialect(format="images"), [column], batches()))


def _partition_values(table: ArchiveMember) -> dict[str, str]:
    """Return what folders such as `year=2024/`, which Hive and Spark write, say about a file."""
    pairs = _PARTITION.findall(table.name)
    return {unquote(key): unquote(value).replace(_NULL_PARTITION, "") for key, value in pairs}


def _partition_keys(tables: Sequence[ArchiveMember]) -> list[str]:
    """Return the keys that all the files have, other than one such as `split` that names parts."""
    values = [_partition_values(table) for table in tables]
    shared = [key for key in values[0] if all(key in other for other in values)]
    return [key for key in shared if any(v[key].casefold() not in PART_WORDS for v in values)]
