"""Which of an upload's files are the data, and which merely came along."""

import re
from collections.abc import Sequence
from pathlib import PurePosixPath
from typing import Literal

from fitd.errors import InvalidInputError
from fitd.notice import Notice
from service.datasets.profile import Part
from service.datasets.readers.archives import Member
from service.datasets.readers.formats import Format
from service.datasets.readers.names import in_order, listing, part_of

Kind = Literal["arrays", "table", "images"]

FEW_FIGURES = 20
"""Up to this many images in one folder, beside a table or arrays, only illustrate them."""

_IMAGE_SUFFIX = re.compile(r"\.(jpe?g|jfif|png|gif|bmp|webp|tiff?|p[bgp]m|avif|hei[cf])")
_UNREAD_IMAGE_SUFFIX = re.compile(r"\.(svg|jp2|jxl|ico|psd|tga|exr|dcm|dng|cr[23]|nef|arw)")
_TABLE_SUFFIX = re.compile(r"\.(csv|tsv|tab|psv|data|jsonl|ndjson|train|test)")
_TEXT_SUFFIX = re.compile(r"(\.(txt|dat|json|asc))?")
_PAPERWORK = re.compile(
    r"\.|(read_?me|licen[cs]e|copying|notice|changelog|citation|authors|index)(\.\w+)?$",
    re.IGNORECASE,
)
_REMEDY = (
    "fitd reads tables (CSV, TSV, Parquet, xlsx, JSON Lines), arrays (.npz, IDX) and images in "
    "class folders, plain or packed with zip, tar, gzip, bzip2 or xz."
)


def choose(members: Sequence[Member]) -> tuple[Kind, list[Member]]:
    """The kind of dataset that these files make, and the files that belong to it."""
    if len(members) == 1 and members[0].format is Format.UNKNOWN:
        (only,) = members
        if not _IMAGE_SUFFIX.fullmatch(only.suffix) or _is_text(only):
            return "table", [only]
    images = [member for member in members if _is_image(member)]
    arrays = [member for member in members if member.format in (Format.NPY, Format.IDX)]
    tables = _tables(members)
    if images and _outweigh(images, arrays or tables):
        return "images", images
    if arrays:
        return "arrays", arrays
    if tables:
        return "table", tables
    if len(members) == 1:
        raise InvalidInputError(f"{members[0].name!r} is {members[0].format}. {_REMEDY}")
    found = f", only {listing([member.name for member in members])}" if members else ""
    raise InvalidInputError(f"The upload holds no data{found}. {_REMEDY}")


def table_parts(tables: Sequence[Member]) -> dict[Part, Member]:
    """The table of each part. Beside a training table, those that name no part are left out."""
    claims: dict[Part | None, list[Member]] = {}
    for table in tables:
        claims.setdefault(part_of(table.name), []).append(table)
    if unnamed := claims.pop(None, None):
        claims.setdefault("train", unnamed)  # As in adult.data beside adult.test.
    for part, rivals in claims.items():
        if _are_texts_in_folders(rivals):
            raise InvalidInputError(
                f"The upload holds folders of text files: {listing([t.name for t in rivals])}. "
                "fitd reads texts from a table. Upload one with a row for each text, and a "
                "column for its label."
            )
        if len(rivals) > 1:
            raise InvalidInputError(
                f"Any of {listing([table.name for table in rivals])} could be the {part} table. "
                "Upload one, or put train, val and test in their names."
            )
    return in_order({part: rivals[0] for part, rivals in claims.items() if part})


def images_beside_tables(members: Sequence[Member], kind: Kind) -> list[Notice]:
    """The warning for what may be images with a file of labels, of which only one side is read."""
    tables = [table.name for table in _tables(members)]
    if kind == "arrays" or not tables or sum(map(_is_image, members)) < 2:
        return []
    message = (
        f"The upload holds images and the table {listing(tables)}, and only the {kind} "
        f"{'were' if kind == 'images' else 'was'} read. A table cannot label images: to train on "
        "them, put each in a folder named for its class."
    )
    return [Notice(code="images_and_table", message=message)]


def check_none_left_out(
    members: Sequence[Member], images: Sequence[Member], links: Sequence[str]
) -> None:
    """Among images to predict, refuses what is named like one and would get no answer."""
    chosen = set(images)
    for name in (*(member.name for member in members if member not in chosen), *links):
        suffix = PurePosixPath(name).suffix.lower()
        if _IMAGE_SUFFIX.fullmatch(suffix) or _UNREAD_IMAGE_SUFFIX.fullmatch(suffix):
            raise InvalidInputError(
                f"{name!r} is a link, or of a format that is not read, so it can't be given an "
                "answer. Leave it out, or put it in the archive as a JPEG or PNG file."
            )


def _are_texts_in_folders(members: Sequence[Member]) -> bool:
    folders = {PurePosixPath(member.name).parent for member in members}
    return len(members) > len(folders) > 1 and all(m.suffix == ".txt" for m in members)


def _is_image(member: Member) -> bool:
    """A damaged image has no signature, but should be reported as an image and not as a stray."""
    return member.format is Format.IMAGE or (
        member.format is Format.UNKNOWN and bool(_IMAGE_SUFFIX.fullmatch(member.suffix))
    )


def _is_text(member: Member) -> bool:
    head = next(member.chunks(), b"")
    return bool(head) and b"\0" not in head


def _outweigh(images: Sequence[Member], others: Sequence[Member]) -> bool:
    folders = {PurePosixPath(image.name).parent for image in images}
    is_collection = len(folders) > 1 or len(images) > FEW_FIGURES
    return not others or (is_collection and len(images) >= len(others))


def _tables(members: Sequence[Member]) -> list[Member]:
    """Text has no signature, so among several files names must tell tables from notes."""
    sure, likely = [], []
    for member in members:
        is_unknown = member.format is Format.UNKNOWN
        if member.format in (Format.PARQUET, Format.WORKBOOK) or (
            is_unknown and _TABLE_SUFFIX.fullmatch(member.suffix)
        ):
            sure.append(member)
        elif (
            is_unknown
            and _TEXT_SUFFIX.fullmatch(member.suffix)
            and not _PAPERWORK.match(PurePosixPath(member.name).name)
        ):
            likely.append(member)
    if not sure:
        return likely
    taken = {part_of(member.name) for member in sure} | {None}
    return sure + [member for member in likely if part_of(member.name) not in taken]
