"""Places in folders and buckets, and the roots under which users may import files."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self
from urllib.parse import unquote

from fitd.errors import ForbiddenError, InvalidInputError

_URL = re.compile(
    r"file://(?P<encoded>/.*)|(?P<bucket>(?:s3|gs)://[\w.-]+)(?P<key>/.*)?", re.DOTALL
)


@dataclass(frozen=True, slots=True)
class Location:
    """A path on this machine or in a bucket. Its parts are never empty, `.` or `..`."""

    bucket: str
    """Such as `s3://name`. It is empty for this machine's files."""
    parts: tuple[str, ...]

    @classmethod
    def parse(cls, text: str) -> Self | None:
        """Parse an absolute path or a URL. Return None for anything else, and if it has a `..`.

        Only `file://` URLs are percent-decoded. A bucket's keys are literal, as in `aws s3`.
        """
        bucket, path = "", text
        if url := _URL.fullmatch(text):
            bucket, path = url["bucket"] or "", unquote(url["encoded"] or "") or url["key"] or "/"
        if not path.startswith("/") or "\0" in path or ".." in re.split(r"[/\\]", unquote(path)):
            return None
        return cls(bucket, tuple(part for part in path.split("/") if part not in ("", ".")))

    @classmethod
    def of_path(cls, path: str | os.PathLike[str]) -> Self:
        """Return where a path on this machine leads, after following all its symbolic links."""
        return cls("", tuple(filter(None, os.path.realpath(path).split("/"))))

    def __str__(self) -> str:
        """Return the URL or the path to show, with any bytes that are not UTF-8 escaped."""
        return os.fsencode(self.bucket + self.path).decode(errors="backslashreplace")

    @property
    def path(self) -> str:
        return "/" + "/".join(self.parts)

    def join(self, *parts: str) -> "Location":
        return Location(self.bucket, (*self.parts, *parts))

    def contains(self, other: "Location") -> bool:
        """Return whether `other` is this location or is under it, judging by names alone."""
        return self.bucket == other.bucket and self.parts == other.parts[: len(self.parts)]


@dataclass(frozen=True)
class ImportRoots:
    """The folders and bucket prefixes that users may import from.

    Without such a list, any user could read whatever the service's own account can.
    """

    named: tuple[Location, ...] = ()
    """The roots as the operator wrote them."""
    resolved: tuple[Location, ...] = ()
    """The same roots with their links followed. That is done once, so no new link moves one."""
    private: tuple[Location, ...] = ()
    """The service's own files, which are never imported, even from under a root."""

    @classmethod
    def parse(cls, text: str) -> Self:
        """Parse the value of `--import-roots`."""
        named = [_parse_root(entry.strip()) for entry in text.split(",") if entry.strip()]
        resolved = [root if root.bucket else Location.of_path(root.path) for root in named]
        return cls(tuple(named), tuple(resolved))

    def without(self, private: Iterable[Location]) -> "ImportRoots":
        return ImportRoots(self.named, self.resolved, (*self.private, *private))

    def is_private(self, location: Location) -> bool:
        return any(private.contains(location) for private in self.private)

    def allows(self, location: Location) -> bool:
        """Return whether a location whose links have been followed may be read."""
        inside = any(root.contains(location) for root in self.resolved)
        return inside and not self.is_private(location)

    def split(self, url: str) -> tuple[Location, tuple[str, ...]]:
        """Return the resolved root that a user's URL is under, and the rest of its path.

        Raises ForbiddenError if there is none. No file is looked at, so links are not yet checked.
        """
        if location := Location.parse(url):
            for root, resolved in zip(self.named + self.resolved, self.resolved * 2, strict=True):
                rest = location.parts[len(root.parts) :]
                if root.contains(location) and self.allows(resolved.join(*rest)):
                    return resolved, rest
        raise self.refusal(url)

    def refusal(self, url: str) -> ForbiddenError:
        """Return the error for what may not be imported. It does not tell whether that exists."""
        if self.named:
            detail = (
                f"{url!r} is outside the places that this service imports from, or leads out of "
                f"them. Give a full path under {' or '.join(map(str, self.named))}, without `..` "
                "or a link to elsewhere, or have the operator add its folder or bucket to "
                "--import-roots. The service's own files are never imported."
            )
        else:
            detail = (
                "This service allows no imports. Upload the files, or have the operator start it "
                "with --import-roots (FITD_IMPORT_ROOTS), such as --import-roots /data,s3://my-bucket."
            )
        return ForbiddenError(detail, code="import_not_allowed", pointer="/from")


def _parse_root(text: str) -> Location:
    is_path = "://" not in text
    root = Location.parse(os.path.abspath(os.path.expanduser(text)) if is_path else text)  # noqa: PTH100, PTH111
    if root is None or "*" in text:
        raise InvalidInputError(
            f"{text!r} is not a folder or a bucket prefix. Separate roots with commas, and give no "
            "wildcards or keys: /data,file:///mnt/share,s3://BUCKET/PREFIX,gs://BUCKET."
        )
    return root
