"""Decodes each image once to validate it, and then stores the file's original bytes."""

import math
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from fitd.errors import InvalidInputError, TooLargeError
from fitd.notice import Notice
from fitd.preprocessing import pixels
from service.datasets.profile import Part, Profile
from service.datasets.readers.archives.unpacking import ArchiveMember
from service.datasets.readers.class_folders import LabelledFile, label_files
from service.datasets.readers.messages import limit_error, quote_names, skip_warnings
from service.datasets.readers.names import PARTS, natural_sort
from service.datasets.readers.shards import needs_shards, shard_stem, shuffled, split_by_size
from service.limits import MIB, Limits

GROUP_ROWS, GROUP_BYTES = 256, 8 * MIB

_SCHEMA = pa.schema({"name": pa.string(), "label": pa.string(), "image": pa.binary()})

_ImageRow = tuple[ArchiveMember, str | None]


class ImageStats:
    """Decodes images, and collects their sizes, colours and range of pixel values.

    A "deep" image is one of floats, or of more than 8 bits a channel.
    """

    def __init__(self, limits: Limits) -> None:
        self.undecodable: list[str] = []
        self._max_pixels = limits.image_pixels
        self._sizes: list[tuple[int, int]] = []
        self._all_grey = True
        self._deep_images, self._has_floats = 0, False
        self._low, self._high = math.inf, -math.inf

    @property
    def count(self) -> int:
        """The number of images that have decoded."""
        return len(self._sizes)

    def add(self, name: str, content: bytes) -> bool:
        """Add an image and return whether it decodes. Raise if it has too many pixels."""
        try:
            # Pillow warns about sizes that fitd's limit allows, and about odd metadata.
            with warnings.catch_warnings(action="ignore"):
                picture = pixels.load(content, at_least=64, max_pixels=self._max_pixels)
        except InvalidInputError:
            self.undecodable.append(name)
            return False
        except TooLargeError as error:
            # Pillow has a limit of its own, which also applies on the workers.
            cap = min(self._max_pixels, 2 * (Image.MAX_IMAGE_PIXELS or self._max_pixels))
            cause = f"{name!r} has more than {cap:,} pixels"
            raise limit_error(cause, "image_pixels", "Scale it down") from error
        self._sizes.append((picture.height, picture.width))
        self._all_grey = self._all_grey and picture.is_grey
        if (values := picture.deep_values) is not None:
            self._deep_images += 1
            self._has_floats |= values.dtype.kind == "f"
            if (finite := values[np.isfinite(values)]).size:
                self._low = min(self._low, float(finite.min()))
                self._high = max(self._high, float(finite.max()))
        return True

    def sample_shape(self) -> list[int]:
        """Return `[height, width, channels]`, with the size of the median image by area."""
        by_area = sorted(self._sizes, key=lambda size: (size[0] * size[1], size))
        return [*by_area[(len(by_area) - 1) // 2], 1 if self._all_grey else 3]

    def pixel_range(self) -> pixels.PixelRange | None:
        """Return the lowest and highest values in the deep images, or None to leave them be."""
        low, high = self._low, self._high
        has_8_bit_images = self._deep_images < len(self._sizes)
        if has_8_bit_images and not self._has_floats and low >= 0 and high <= 65_535:
            return None  # These are photographs of 8 and 16 bits, whose white already agrees.
        return (low, high) if low < high else None

    def scale_warnings(self) -> list[Notice]:
        if (pixel_range := self.pixel_range()) is None:
            return []
        count, (black, white) = self._deep_images, pixel_range
        message = (
            f"In images of floats or of more than 8 bits ({count:,} of {len(self._sizes):,}), the "
            f"values from {black:g} to {white:g} are scaled to 256 levels. If an end of that range "
            "is an outlier or marks missing data, clip the images first, or upload them as arrays."
        )
        return [Notice(code="scaled_pixels", message=message, count=count)]


def read_images(members: Sequence[ArchiveMember], into: Path, limits: Limits) -> Profile:
    """Store the images that are in class folders in `into`, and return the profile."""
    labelled, folder_warnings = label_files(members)
    in_class = {image.member for image in labelled}
    unlabelled = [member.name for member in members if member not in in_class]

    stats = ImageStats(limits)
    images = [image for image in labelled if stats.add(image.member.name, image.member.read())]
    images.sort(key=lambda image: PARTS.index(image.part))
    _check_classes(images, unlabelled, stats.undecodable)
    shards = _store(images, into, limits)

    parts: Counter[Part] = Counter(image.part for image in images)
    return Profile(
        kind="images",
        parts=dict(parts),
        sample_shape=stats.sample_shape(),
        classes=natural_sort({image.label for image in images}),
        pixel_range=stats.pixel_range(),
        shards=shards,
        warnings=[
            *skip_warnings("undecodable_images", "images that can't be decoded", stats.undecodable),
            *skip_warnings("unlabelled_images", "images outside the class folders", unlabelled),
            *folder_warnings,
            *stats.scale_warnings(),
            *_untrained_class_warnings(images),
        ],
    )


def read_image_samples(members: Sequence[ArchiveMember], into: Path, limits: Limits) -> Profile:
    """Store images to predict on, without labels. Raise if any of them does not decode."""
    stats = ImageStats(limits)
    for member in members:
        if not stats.add(member.name, member.read()):
            raise InvalidInputError(
                f"{member.name!r} is damaged or is not an image, so it can't be given an answer. "
                f"Leave it out, or save it as one of {', '.join(pixels.FORMATS)}."
            )
    _write_images(((member, None) for member in members), into / "images.parquet")
    return Profile(kind="images", parts={"train": len(members)}, sample_shape=stats.sample_shape())


def _check_classes(images: list[LabelledFile], unlabelled: list[str], damaged: list[str]) -> None:
    """Raise unless there are training images and at least two classes."""
    if any(image.part == "train" for image in images):
        classes = {image.label for image in images}
        if len(classes) > 1:
            return
        cause = f"All the images are of the one class {classes.pop()!r}."
    else:
        cause = "No image to train on is in a class folder."
        if unlabelled:
            cause += f" Found {quote_names(unlabelled, limit=3)}."
    if damaged:
        cause += f" These can't be decoded as {', '.join(pixels.FORMATS)}: {quote_names(damaged)}."
    raise InvalidInputError(
        f"{cause} Upload a zip or tar archive with a folder for each class, such as cat/1.jpg and "
        "dog/2.jpg, or with a table such as labels.csv that has each image's file name and label."
    )


def _untrained_class_warnings(images: list[LabelledFile]) -> list[Notice]:
    trained = {image.label for image in images if image.part == "train"}
    if not (untrained := natural_sort({image.label for image in images} - trained)):
        return []
    message = f"The classes {quote_names(untrained)} have no training images. Check the folders."
    return [Notice(code="untrained_classes", message=message, count=len(untrained))]


def _store(images: Sequence[LabelledFile], into: Path, limits: Limits) -> list[int]:
    """Write the images, and return the number in each shard, or nothing if there are no shards."""
    if not needs_shards(sum(image.member.size for image in images), limits):
        _write_images(((image.member, image.label) for image in images), into / "images.parquet")
        return []
    counts: list[int] = []
    for part in PARTS:
        rows = shuffled([(image.member, image.label) for image in images if image.part == part])
        for shard in split_by_size([member.size for member, _ in rows], limits.shard_bytes):
            _write_images(rows[shard], into / f"{shard_stem('images', len(counts))}.parquet")
            counts.append(shard.stop - shard.start)
    return counts


def _write_images(rows: Iterable[_ImageRow], path: Path) -> None:
    # Images are compressed already, and gain nothing from a dictionary or from statistics.
    with pq.ParquetWriter(
        path,
        _SCHEMA,
        compression="none",
        use_dictionary=["label"],
        write_statistics=False,
    ) as writer:
        for group in _row_groups(rows):
            records = [{"name": m.name, "label": label, "image": m.read()} for m, label in group]
            writer.write_table(pa.Table.from_pylist(records, _SCHEMA))


def _row_groups(rows: Iterable[_ImageRow]) -> Iterator[list[_ImageRow]]:
    """Yield the rows in groups that are limited both in number and in bytes."""
    group, size = [], 0
    for member, label in rows:
        group.append((member, label))
        size += member.size
        if len(group) == GROUP_ROWS or size >= GROUP_BYTES:
            yield group
            group, size = [], 0
    if group:
        yield group
