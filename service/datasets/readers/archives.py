"""Uploads, unwrapped to the plain files inside them, within the limits.

A member's name is only ever a label. Its bytes are a stretch of an upload or of a scratch file
that we named, so no archive can choose where anything is written, and a million small images
cost one file.
"""

import bz2
import errno
import gzip
import lzma
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from io import BufferedIOBase
from itertools import count
from pathlib import Path, PurePosixPath
from typing import IO

from fitd.errors import InvalidInputError
from service.datasets.profile import Upload
from service.datasets.readers.allowance import Allowance
from service.datasets.readers.formats import HEAD_BYTES, Format, sniff
from service.datasets.readers.names import check_encoding
from service.limits import MIB, Limits

MAX_DEPTH = 6
"""Wrappings around one file. A gzipped table in a zip in a .tar.gz has four."""

_DECOMPRESSORS: Mapping[Format, Callable[[Path], BufferedIOBase]] = {
    Format.GZIP: gzip.GzipFile,
    Format.BZIP2: bz2.BZ2File,
    Format.XZ: lzma.LZMAFile,
}
_LITTER = re.compile(
    r"(^|/)(__MACOSX/|\.(_|git/|ipynb_checkpoints/)|~\$|(\.DS_Store|Thumbs\.db|desktop\.ini)$)",
    re.IGNORECASE,
)
_WRAPPER_SUFFIX = re.compile(r"\.(gz|gzip|bz2|xz|tgz|tbz2|txz|tar|zip|npz)$", re.IGNORECASE)
_ZIP_ENCRYPTED, _ZIP_UTF8 = 0x1, 0x800


@dataclass(frozen=True, slots=True)
class Member:
    """A plain file: `size` bytes of `path`, from `offset`."""

    name: str
    format: Format
    path: Path
    offset: int
    size: int

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.name).suffix.lower()

    def read(self) -> bytes:
        return b"".join(self.chunks())

    def chunks(self) -> Iterator[bytes]:
        with self.path.open("rb") as file:
            file.seek(self.offset)
            for done in range(0, self.size, MIB):
                yield file.read(min(MIB, self.size - done))


class Unpacker:
    """Opens the uploads of one dataset. Members are good for as long as `scratch` is kept."""

    def __init__(
        self, uploads: Sequence[Upload], scratch: Path, limits: Limits, encoding: str | None
    ) -> None:
        self.litter: list[str] = []
        """What was passed over: links, and the files that systems leave in folders."""
        self.links: list[str] = []
        """Those of `litter` that stand for another file."""
        self.guessed_names: list[str] = []
        """The names that are neither UTF-8 nor in the given `encoding`."""
        self._encodings = _name_encodings(encoding)
        self._uploads = uploads
        self._allowance = Allowance(sum(upload.path.stat().st_size for upload in uploads), limits)
        self._scratch_files = (scratch / str(number) for number in count())

    def members(self) -> list[Member]:
        """Every plain file, in the order of the uploads and of their archives."""
        members: list[Member] = []
        for upload in self._uploads:
            whole = _member(upload.name, upload.path, 0, upload.path.stat().st_size)
            members += self._unwrap(whole, depth=0, alone=len(self._uploads) == 1)
        return members

    def file_of(self, member: Member) -> Path:
        """A file that holds the member and nothing else."""
        if member.size == member.path.stat().st_size:
            return member.path
        path = next(self._scratch_files)
        with path.open("wb") as file:
            file.writelines(member.chunks())
        return path

    def _unwrap(self, member: Member, depth: int, alone: bool) -> Iterator[Member]:
        if member.format not in (Format.ZIP, Format.TAR, *_DECOMPRESSORS):
            yield member
            return
        if depth == MAX_DEPTH:
            raise InvalidInputError(
                f"{member.name!r} lies inside {MAX_DEPTH} archives. Upload it with fewer around it."
            )
        stem = _WRAPPER_SUFFIX.sub("", member.name)
        # Among other files an archive stands for a folder, so that train.zip names a part.
        folder = "" if alone else f"{stem}/"
        with _blaming(member):
            if member.format is Format.ZIP:
                inside = self._unzip(member, folder)
            elif member.format is Format.TAR:
                inside = self._untar(member, folder)
            else:
                inside = [self._decompress(member, stem)]
        for inner in inside:
            yield from self._unwrap(inner, depth + 1, alone and len(inside) == 1)

    def _decompress(self, member: Member, name: str) -> Member:
        path = next(self._scratch_files)
        with _DECOMPRESSORS[member.format](self.file_of(member)) as source, path.open("wb") as file:
            file.writelines(self._metered(source))
        return _member(name, path, 0, path.stat().st_size)

    def _unzip(self, member: Member, folder: str) -> list[Member]:
        with zipfile.ZipFile(self.file_of(member)) as archive:
            entries = archive.infolist()
            self._allowance.spend_entries(len(entries))
            # Headers can lie, so they may refuse an archive early but never admit one.
            self._allowance.check_bytes(sum(entry.file_size for entry in entries))
            if any(entry.flag_bits & _ZIP_ENCRYPTED for entry in entries):
                raise InvalidInputError(f"{member.name!r} has a password. Zip it without one.")
            if format := _office_format(archive.namelist()):
                for entry in entries:
                    with archive.open(entry) as source:
                        for _ in self._metered(source):
                            pass
                return [replace(member, format=format)]

            members, path = [], next(self._scratch_files)
            with path.open("wb") as spool:
                for entry in entries:
                    written = self._zip_name(entry)
                    name = folder + _tidy(written)
                    if written.endswith(("/", "\\")) or self._is_litter(name):
                        continue
                    offset = spool.tell()
                    with archive.open(entry) as source:
                        spool.writelines(self._metered(source))
                    spool.flush()
                    members.append(_member(name, path, offset, spool.tell() - offset))
            return members

    def _untar(self, member: Member, folder: str) -> list[Member]:
        members, path = [], self.file_of(member)
        with path.open("rb") as file, tarfile.TarFile(fileobj=file, encoding="utf-8") as archive:
            for entry in archive:
                self._allowance.spend_entries(1)
                written = self._decoded(entry.name.encode(errors="surrogateescape"), "latin-1")
                name = folder + _tidy(written)
                if entry.isdir() or self._is_litter(name):
                    continue
                if entry.isfile() and not entry.issparse():
                    members.append(_member(name, path, entry.offset_data, entry.size))
                else:
                    self.litter.append(name)
                    self.links.append(name)
            # tarfile takes a cut or garbled header for the end, and would lose the rest in silence.
            file.seek(archive.offset)
            if file.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
                raise tarfile.ReadError("it has no end marker")
        return members

    def _zip_name(self, entry: zipfile.ZipInfo) -> str:
        """Without the flag for UTF-8, zipfile has taken the name for code page 437."""
        if entry.flag_bits & _ZIP_UTF8:
            return entry.filename
        return self._decoded(entry.orig_filename.encode("cp437"), "cp437")

    def _decoded(self, name: bytes, default: str) -> str:
        """The format's `default` may be wrong, but it keeps different names different."""
        for encoding in self._encodings:
            with suppress(UnicodeError):
                return name.decode(encoding)
        self.guessed_names.append(name.decode(default))
        return self.guessed_names[-1]

    def _metered(self, source: IO[bytes] | BufferedIOBase) -> Iterator[bytes]:
        while chunk := source.read(MIB):
            self._allowance.spend_bytes(len(chunk))
            yield chunk

    def _is_litter(self, name: str) -> bool:
        if found := bool(_LITTER.search(name)):
            self.litter.append(name)
        return found


def _member(name: str, path: Path, offset: int, size: int) -> Member:
    with path.open("rb") as file:
        file.seek(offset)
        return Member(name, sniff(file.read(min(size, HEAD_BYTES))), path, offset, size)


@contextmanager
def _blaming(member: Member) -> Iterator[None]:
    """Turns the many ways in which the standard library says "damaged" into one."""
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
            raise  # Our disk's fault. A seek to before a garbled zip's start is EINVAL.
        raise InvalidInputError(
            f"{member.name!r} is {member.format} that is cut short or damaged ({error}). "
            "Check that it opens on your side, and upload it again."
        ) from error


def _office_format(names: Sequence[str]) -> Format | None:
    """Office files are zips too, but their members mean nothing apart."""
    if "[Content_Types].xml" in names:
        is_workbook = any(name.startswith("xl/") for name in names)
        return Format.WORKBOOK if is_workbook else Format.DOCUMENT
    return Format.WORKBOOK if "mimetype" in names and "content.xml" in names else None


def _name_encodings(given: str | None) -> list[str]:
    """To try in order. A table in UTF-16 says nothing about names, which extend ASCII."""
    if not given:
        return ["utf-8"]
    check_encoding(given)
    return [given, "utf-8"] if "/".encode(given) == b"/" else ["utf-8"]


def _tidy(name: str) -> str:
    return "/".join(step for step in re.split(r"[/\\]", name) if step not in ("", ".", ".."))
