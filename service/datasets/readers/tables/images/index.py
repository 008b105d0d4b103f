"""Finds the image file that a table's cell names."""

import posixpath
import unicodedata
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property, lru_cache

from service.datasets.readers.archives.unpacking import ArchiveMember
from service.datasets.readers.names import IMAGE_SUFFIX, part_in_path

_part_in_path = lru_cache(maxsize=2**12)(part_in_path)


class ImageIndex:
    """The images in an upload, by every ending of their paths.

    `labels` has the class of each image that is in a class folder, if those are to be a column.
    """

    def __init__(
        self, images: Sequence[ArchiveMember] = (), labels: Mapping[ArchiveMember, str] = {}
    ) -> None:
        self.images, self.labels = images, labels
        self.used: set[ArchiveMember] = set()
        """The images that some row of the stored table names."""
        folders = {posixpath.dirname(image.name) for image in images}
        self._folder_names = {name for folder in folders for name in folder.split("/")}
        self._parts = set(map(part_in_path, folders))

    @cached_property
    def _by_ending(self) -> dict[str, list[ArchiveMember]]:
        """Maps `b/c` and `c`, as well as `a/b/c`, to the image `a/b/c.jpg`."""
        by_ending = defaultdict(list)
        for image in self.images:
            segments = split_suffix(image.name)[0].split("/")
            for start in range(len(segments)):
                by_ending["/".join(segments[start:])].append(image)
        return dict(by_ending)

    def find(self, cell: str, table: str) -> ArchiveMember | None:
        """Return the one image that a cell of the file `table` names, or None.

        The cell is a path from the table's folder or from the top of the upload, or else ends as
        just one image's path does. It may leave out the suffix.
        """
        path, suffix = split_suffix(posixpath.normpath(cell.replace("\\", "/")))
        for whole in (posixpath.normpath(posixpath.join(posixpath.dirname(table), path)), path):
            exact = [i for i in self._lookup(whole, suffix) if split_suffix(i.name)[0] == whole]
            if len(exact) == 1:
                return exact[0]
        segments = path.split("/")
        for start, segment in enumerate(segments):
            if found := self._lookup("/".join(segments[start:]), suffix):
                return self._choose(found, table, is_named_folder=start < len(segments) - 1)
            if segment and segment in self._folder_names and start == len(segments) - 2:
                return None  # `dog/1.jpg` is absent, and `cat/1.jpg` is another image.
        return None

    def _lookup(self, ending: str, suffix: str) -> list[ArchiveMember]:
        found = self._by_ending.get(ending, [])
        return [image for image in found if image.name.lower().endswith(suffix)]

    def _choose(
        self, found: list[ArchiveMember], table: str, *, is_named_folder: bool
    ) -> ArchiveMember | None:
        """Prefer the table's own part and folder, as each part may have its own `1.jpg`."""
        part = _part_in_path(table)
        if part and part in self._parts and not (is_named_folder and len(found) == 1):
            found = [i for i in found if _part_in_path(posixpath.dirname(i.name)) in (part, None)]
        if len(found) > 1:
            found = [i for i in found if i.name.startswith(posixpath.dirname(table) + "/")]
        return found[0] if len(found) == 1 else None


def split_suffix(path: str) -> tuple[str, str]:
    """Return a path without an image's suffix, and that suffix in lower case, if it has one."""
    path = unicodedata.normalize("NFC", path)
    stem, suffix = posixpath.splitext(path)
    return (stem, suffix.lower()) if IMAGE_SUFFIX.fullmatch(suffix.lower()) else (path, "")
