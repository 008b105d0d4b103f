"""Unpacks uploads to the plain files inside them, within the limits.

A member's name is only a label, never a path. Its bytes are a range of an upload, or of a scratch
file that fitd named. So no archive can choose where anything is written, and a million small images
need only one file on disk.
"""

import bz2
import errno
import gzip
import lzma
import re
import tarfile
import zipfile
import zlib
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from io import BufferedIOBase
from itertools import count
from pathlib import Path, PurePosixPath
from typing import IO

from fitd.errors import InvalidInputError
from service.datasets.profile import Upload
from service.datasets.readers.archives.budget import ExtractionBudget
from service.datasets.readers.archives.signatures import HEAD_BYTES, FileFormat, sniff_format
from service.datasets.readers.names import validate_encoding
from service.limits import MIB, Limits

MAX_DEPTH = 6
"""The most layers of packing around one file. A gzipped table in a zip in a .tar.gz has four."""

_DECOMPRESSORS: Mapping[FileFormat, Callable[[Path], BufferedIOBase]] = {
    FileFormat.GZIP: gzip.GzipFile,
    FileFormat.BZIP2: bz2.BZ2File,
    FileFormat.XZ: lzma.LZMAFile,
}
_IGNORED_NAME = re.compile(
    r"(^|/)(__MACOSX/|\.(_|git/|ipynb_checkpoints/)|~\$|(\.DS_Store|Thumbs\.db|desktop\.ini)$)"
    # Spark and Hadoop leave these beside a table's files.
    r"|(^|/)(_temporary/|(_SUCCESS|_(common_)?metadata|_(started|committed)_\d+|\.[^/]*\.crc)$)",
    re.IGNORECASE,
)
_WRAPPER_SUFFIX = re.compile(r"\.(gz|gzip|bz2|xz|tgz|tbz2|txz|tar|zip|npz)$", re.IGNORECASE)
_ZIP_ENCRYPTED, _ZIP_UTF8 = 0x1, 0x800


@dataclass(frozen=True, slots=True)
class ArchiveMember:
    """A plain file, held as `size` bytes of `path` from `offset`.

    An upload that is not an archive is its own only member.
    """

    name: str
    format: FileFormat
    path: Path
    offset: int
    size: int
    is_in_npz: bool = False
    """Whether its name is a key that was given to `np.savez`, and not a file's name."""

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.name).suffix.lower()

    def read(self) -> bytes:
        return b"".join(self.chunks())

    def chunks(self) -> Iterator[bytes]:
        with self.path.open("rb") as file:
            file.seek(self.offset)
            for start in range(0, self.size, MIB):
                yield file.read(min(MIB, self.size - start))


class UnpackedUploads:
    """The files inside one dataset's uploads. They stay readable while `scratch` exists."""

    def __init__(
        self, uploads: Sequence[Upload], scratch: Path, limits: Limits, encoding: str | None
    ) -> None:
        self.ignored_files: list[str] = []
        """The names of links, and of files such as .DS_Store that systems leave in folders."""
        self.links: list[str] = []
        """Those of `ignored_files` that stand for another file."""
        self.guessed_names: list[str] = []
        """The names that are neither UTF-8 nor in the given `encoding`."""
        self._encodings = _name_encodings(encoding)
        self._budget = ExtractionBudget(sum(u.path.stat().st_size for u in uploads), limits)
        self._scratch_files = (scratch / str(number) for number in count())
        self.members: list[ArchiveMember] = []
        """Every plain file, in the order of the uploads and of their archives."""
        for upload in uploads:
            if len(uploads) > 1 and self._ignore(upload.name):
                continue
            whole = _make_member(upload.name, upload.path, 0, upload.path.stat().st_size)
            self.members += self._unpack(whole, depth=0, is_alone=len(uploads) == 1)

    def extract(self, member: ArchiveMember) -> Path:
        """Return the path of a file that holds the member and nothing else."""
        if member.size == member.path.stat().st_size:
            return member.path
        path = next(self._scratch_files)
        with path.open("wb") as file:
            file.writelines(member.chunks())
        return path

    def _unpack(self, member: ArchiveMember, depth: int, is_alone: bool) -> Iterator[ArchiveMember]:
        """Yield the member if it is a plain file, or else the plain files inside it."""
        if member.format not in (FileFormat.ZIP, FileFormat.TAR, *_DECOMPRESSORS):
            yield member
            return
        if depth == MAX_DEPTH:
            raise InvalidInputError(
                f"{member.name!r} is inside {MAX_DEPTH} archives. Upload it with fewer around it."
            )
        stem = _WRAPPER_SUFFIX.sub("", member.name)
        # Among other files an archive stands for a folder, so that train.zip names a part.
        folder = "" if is_alone else f"{stem}/"
        with _translate_errors(member):
            if member.format is FileFormat.ZIP:
                children = self._unzip(member, folder)
            elif member.format is FileFormat.TAR:
                children = self._untar(member, folder)
            else:
                children = [self._decompress(member, stem)]
        for child in children:
            yield from self._unpack(child, depth + 1, is_alone and len(children) == 1)

    def _decompress(self, member: ArchiveMember, name: str) -> ArchiveMember:
        path = next(self._scratch_files)
        decompressor = _DECOMPRESSORS[member.format]
        with decompressor(self.extract(member)) as source, path.open("wb") as file:
            file.writelines(self._read_within_budget(source))
        return _make_member(name, path, 0, path.stat().st_size)

    def _unzip(self, member: ArchiveMember, folder: str) -> list[ArchiveMember]:
        with zipfile.ZipFile(self.extract(member)) as archive:
            entries = archive.infolist()
            self._budget.spend_entries(len(entries))
            # The declared sizes can be false, so the bytes are counted again as they are read.
            self._budget.check_bytes(sum(entry.file_size for entry in entries))
            if any(entry.flag_bits & _ZIP_ENCRYPTED for entry in entries):
                raise InvalidInputError(f"{member.name!r} has a password. Zip it without one.")
            if format := _office_format(archive.namelist()):
                # The file stays whole, but what it inflates to still counts.
                for entry in entries:
                    with archive.open(entry) as source:
                        deque(self._read_within_budget(source), maxlen=0)
                return [replace(member, format=format)]

            members, path = [], next(self._scratch_files)
            with path.open("wb") as spool:
                for entry in entries:
                    raw_name = self._zip_name(entry)
                    name = folder + _normalize_path(raw_name)
                    if raw_name.endswith(("/", "\\")) or self._ignore(name):
                        continue
                    offset = spool.tell()
                    with archive.open(entry) as source:
                        spool.writelines(self._read_within_budget(source))
                    spool.flush()
                    members.append(_make_member(name, path, offset, spool.tell() - offset))
        is_npz = member.suffix != ".zip" and all(m.format is FileFormat.NPY for m in members)
        return [replace(m, is_in_npz=True) for m in members] if is_npz else members

    def _untar(self, member: ArchiveMember, folder: str) -> list[ArchiveMember]:
        members, path = [], self.extract(member)
        with path.open("rb") as file, tarfile.TarFile(fileobj=file, encoding="utf-8") as archive:
            for entry in archive:
                self._budget.spend_entries(1)
                raw_name = self._decode_name(entry.name.encode(errors="surrogateescape"), "latin-1")
                name = folder + _normalize_path(raw_name)
                if entry.isdir() or self._ignore(name):
                    continue
                if entry.isfile() and not entry.issparse():
                    members.append(_make_member(name, path, entry.offset_data, entry.size))
                else:
                    self.ignored_files.append(name)
                    self.links.append(name)
            # tarfile takes a truncated or corrupt header for the end, and silently drops the rest.
            file.seek(archive.offset)
            if file.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
                raise tarfile.ReadError("it has no end marker")
        return members

    def _zip_name(self, entry: zipfile.ZipInfo) -> str:
        """Return an entry's name. Without the UTF-8 flag, zipfile decodes it as code page 437."""
        if entry.flag_bits & _ZIP_UTF8:
            return entry.filename
        return self._decode_name(entry.orig_filename.encode("cp437"), "cp437")

    def _decode_name(self, name: bytes, default: str) -> str:
        """Decode a name, falling back on the archive format's `default` encoding.

        The default may be wrong, but it keeps different names different.
        """
        for encoding in self._encodings:
            with suppress(UnicodeError):
                return name.decode(encoding)
        self.guessed_names.append(name.decode(default))
        return self.guessed_names[-1]

    def _read_within_budget(self, source: IO[bytes] | BufferedIOBase) -> Iterator[bytes]:
        while chunk := source.read(MIB):
            self._budget.spend_bytes(len(chunk))
            yield chunk

    def _ignore(self, name: str) -> bool:
        """Record the file as ignored if a system left it there, and return whether it did."""
        if is_ignored := bool(_IGNORED_NAME.search(name)):
            self.ignored_files.append(name)
        return is_ignored


def _make_member(name: str, path: Path, offset: int, size: int) -> ArchiveMember:
    with path.open("rb") as file:
        file.seek(offset)
        head = file.read(min(size, HEAD_BYTES))
    return ArchiveMember(name, sniff_format(head), path, offset, size)


@contextmanager
def _translate_errors(member: ArchiveMember) -> Iterator[None]:
    """Turn the standard library's many errors for a damaged archive into `InvalidInputError`."""
    try:
        yield
    except NotImplementedError as error:
        raise InvalidInputError(
            f"{member.name!r} is packed in a way that fitd can't read ({error}). "
            "Zip it again with ordinary Deflate, or upload a .tar.gz."
        ) from error
    except (
        EOFError,
        OSError,
        UnicodeDecodeError,
        lzma.LZMAError,
        tarfile.TarError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):
            raise  # The disk failed. EINVAL only means that a corrupt zip gave a negative offset.
        raise InvalidInputError(
            f"{member.name!r} is {member.format} that is cut short or damaged ({error}). "
            "Check that it opens on your side, and upload it again."
        ) from error


def _office_format(names: Sequence[str]) -> FileFormat | None:
    """Return the format of an Office file with these entries, or None for an ordinary zip.

    Office files are zips too, but their members mean nothing separately.
    """
    if "[Content_Types].xml" in names:
        is_workbook = any(name.startswith("xl/") for name in names)
        return FileFormat.WORKBOOK if is_workbook else FileFormat.DOCUMENT
    return FileFormat.WORKBOOK if "mimetype" in names and "content.xml" in names else None


def _name_encodings(chosen: str | None) -> list[str]:
    """Return the encodings to try, in order, for the names in an archive.

    Names always extend ASCII, so a chosen encoding such as UTF-16 applies only to a table.
    """
    if not chosen:
        return ["utf-8"]
    validate_encoding(chosen)
    return [chosen, "utf-8"] if "/".encode(chosen) == b"/" else ["utf-8"]


def _normalize_path(name: str) -> str:
    """Return the name with forward slashes, and without empty, `.` or `..` segments."""
    return "/".join(part for part in re.split(r"[/\\]", name) if part not in ("", ".", ".."))
