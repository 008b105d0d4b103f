"""Reads text files, such as pos/1.txt and neg/2.txt, as a table with a row for each."""

import re
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import PurePosixPath

import polars as pl

from fitd.errors import InvalidInputError
from fitd.notice import Notice
from fitd.preprocessing.cells import ColumnType
from service.datasets.profile import Dialect, Part
from service.datasets.readers.archives.signatures import FileFormat
from service.datasets.readers.archives.unpacking import ArchiveMember
from service.datasets.readers.class_folders import LabelledFile, has_classes, label_files
from service.datasets.readers.names import PARTS, natural_key, part_in_path
from service.datasets.readers.selection import is_certain_table
from service.datasets.readers.shards import shuffled, split_by_size
from service.datasets.readers.tables.batches import RawRow, RawTable, to_batch
from service.datasets.readers.tables.context import ReadContext
from service.datasets.readers.tables.formats.text import BLOCK_CHARACTERS, guess_encoding
from service.datasets.readers.tables.staging import TableFile
from service.limits import Limits

TARGET = "label"

_UNLABELLED = re.compile(r"(?i)(?:^|/)(?:unsup|unsupervised|unlabell?ed)/")
_HEADER = re.compile(rb"[^\n]*[,;\t|][^\n]*\n(?=.)")


def label_texts(tables: Sequence[ArchiveMember]) -> tuple[list[LabelledFile], list[Notice]]:
    """Return the texts in class folders, or none if these files are tables after all.

    They are tables if there is at most one for each part, or if all begin with the same header.
    """
    texts = [file for file in tables if is_text(file) and not _UNLABELLED.search(file.name)]
    parts = [part_in_path(file.name) for file in tables]
    if "train" in parts:
        parts = [part for part in parts if part]
    if len(set(parts)) == len(parts) or any(map(is_certain_table, tables)):
        return [], []
    labelled, warnings = label_files(sorted(texts, key=lambda file: natural_key(file.name)))
    if not has_classes(labelled) or _are_tables([text.member for text in labelled]):
        return [], []
    return labelled, warnings


def is_text(file: ArchiveMember) -> bool:
    return file.format is FileFormat.UNKNOWN and file.suffix in ("", ".txt")


def labelled_table(texts: Sequence[LabelledFile], limits: Limits) -> dict[Part, list[TableFile]]:
    """Return a table of `file`, `text` and `label` for each part.

    Texts that may need shards are shuffled, since they come sorted by class.
    """
    columns: dict[str, ColumnType] = {"file": "id", "text": "text", TARGET: "category"}
    may_shard = sum(text.member.size + len(text.member.name) for text in texts) > limits.shard_bytes
    tables = {}
    for part in PARTS:
        if rows := [(text.member, [text.label]) for text in texts if text.part == part]:
            rows = shuffled(rows) if may_shard else rows
            tables[part] = [
                TableFile(part, partial(_open, rows, list(columns), [*columns.values()]))
            ]
    return tables


def unlabelled_table(texts: Sequence[ArchiveMember], column: str) -> TableFile:
    """Return a table of texts to predict on, under the name of the model's column."""
    names = ["file" if column != "file" else "name", column]
    return TableFile("texts", partial(_open, [(text, []) for text in texts], names, ["id", "text"]))


def _are_tables(files: Sequence[ArchiveMember]) -> bool:
    if any("=" in PurePosixPath(file.name).parent.name for file in files):
        return True  # These are the folders of a partitioned table, such as year=2024.
    headers = (_HEADER.match(next(file.chunks(), b"")) for file in files)
    first = next(headers)
    return first is not None and all(other and other[0] == first[0] for other in headers)


def _open(
    rows: Sequence[tuple[ArchiveMember, list[str]]],
    names: list[str],
    types: Sequence[ColumnType],
    context: ReadContext,
) -> RawTable:
    def batches() -> Iterator[pl.DataFrame]:
        for run in split_by_size([file.size for file, _ in rows], BLOCK_CHARACTERS):
            numbered = enumerate(rows[run], run.start + 1)
            batch = [RawRow(n, [f.name, _decode(f, context), *more]) for n, (f, more) in numbered]
            yield to_batch(batch, len(names))

    dialect = Dialect(format="texts", encoding=context.options.encoding)
    return RawTable(dialect, names, batches(), declared_types=dict(enumerate(types)))


def _decode(file: ArchiveMember, context: ReadContext) -> str:
    """Return a file's text. Each file has its own encoding, unless the user has named one."""
    content, chosen = file.read(), context.options.encoding
    encoding = chosen or guess_encoding(content)
    try:
        text = content.decode(encoding)
    except UnicodeError:
        if chosen and chosen.lower().replace("-", "") != "utf8":
            raise InvalidInputError(
                f"{file.name!r} is not valid {chosen}. "
                "Name another `encoding`, or none to detect it.",
                pointer="/encoding",
            ) from None
        text = content.decode(encoding, errors="replace")
        example = context.warnings.first_example("undecodable_bytes", file.name)
        what = f"Some characters could not be decoded and were lost, as in {example!r}"
        context.warnings.note("undecodable_bytes", what, count=1)
    if not (chosen or encoding.startswith("utf") or content.isascii()):
        example = context.warnings.first_example("encoding_guessed", f"{file.name!r} as {encoding}")
        what = f"Guessed the encoding of files that are not UTF-8, such as {example}"
        remedy = "If letters look wrong, set the option `encoding`."
        context.warnings.note("encoding_guessed", what, remedy, count=1)
    return text.replace("\r\n", "\n")
