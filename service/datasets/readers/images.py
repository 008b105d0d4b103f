"""Image datasets: every file decoded once to prove it, then stored as it came."""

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
from service.datasets.readers.allowance import past_limit
from service.datasets.readers.archives import Member
from service.datasets.readers.folders import Example, label_images
from service.datasets.readers.names import PARTS, listing, natural_order, skipped
from service.limits import MIB, Limits

GROUP_ROWS, GROUP_BYTES = 256, 8 * MIB

_SCHEMA = pa.schema({"name": pa.string(), "label": pa.string(), "image": pa.binary()})

Row = tuple[Member, str | None]


class Survey:
    """Decodes images, and remembers enough of them to tell the dataset's shape."""

    def __init__(self, limits: Limits) -> None:
        self.undecodable: list[str] = []
        self._max_pixels = limits.image_pixels
        self._sizes: list[tuple[int, int]] = []
        self._all_grey = True
        self._deep_images, self._has_floats = 0, False
        self._low, self._high = math.inf, -math.inf

    def admit(self, member: Member) -> bool:
        """Whether the image decodes. One that is past the limit on pixels is an error."""
        try:
            # Pillow warns of sizes that our own limit allows, and of oddities in metadata.
            with warnings.catch_warnings(action="ignore"):
                picture = pixels.load(member.read(), at_least=64, max_pixels=self._max_pixels)
        except InvalidInputError:
            self.undecodable.append(member.name)
            return False
        except TooLargeError as error:
            # Pillow's own ceiling also holds where the images are trained on.
            most = min(self._max_pixels, 2 * (Image.MAX_IMAGE_PIXELS or self._max_pixels))
            cause = f"{member.name!r} has more than {most:,} pixels"
            raise past_limit(cause, "image_pixels", "Scale it down") from error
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
        by_area = sorted(self._sizes, key=lambda size: (size[0] * size[1], size))
        return [*by_area[(len(by_area) - 1) // 2], 1 if self._all_grey else 3]

    def pixel_range(self) -> pixels.PixelRange | None:
        """The least and the greatest value in all the deep images."""
        low, high = self._low, self._high
        has_8_bit_images = self._deep_images < len(self._sizes)
        if has_8_bit_images and not self._has_floats and low >= 0 and high <= 65_535:
            return None  # Photographs of either depth: white is already the same in both.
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


def read_images(members: Sequence[Member], into: Path, limits: Limits) -> Profile:
    labelled, folder_warnings = label_images(members)
    in_class = {example.member for example in labelled}
    loose = [member.name for member in members if member not in in_class]

    survey = Survey(limits)
    examples = [example for example in labelled if survey.admit(example.member)]
    examples.sort(key=lambda example: PARTS.index(example.part))
    _check_classes(examples, loose, survey.undecodable)
    _write(((example.member, example.label) for example in examples), into)

    parts: Counter[Part] = Counter(example.part for example in examples)
    return Profile(
        kind="images",
        parts=dict(parts),
        sample_shape=survey.sample_shape(),
        classes=natural_order({example.label for example in examples}),
        pixel_range=survey.pixel_range(),
        warnings=[
            *skipped("undecodable_images", "images that can't be decoded", survey.undecodable),
            *skipped("unlabelled_images", "images outside the class folders", loose),
            *folder_warnings,
            *survey.scale_warnings(),
            *_untrained_classes(examples),
        ],
    )


def read_image_samples(members: Sequence[Member], into: Path, limits: Limits) -> Profile:
    survey = Survey(limits)
    for member in members:
        if not survey.admit(member):
            raise InvalidInputError(
                f"{member.name!r} is damaged or no image, so it can't be given an answer. "
                f"Leave it out, or save it as one of {', '.join(pixels.FORMATS)}."
            )
    _write(((member, None) for member in members), into)
    return Profile(kind="images", parts={"train": len(members)}, sample_shape=survey.sample_shape())


def _check_classes(examples: list[Example], loose: list[str], undecodable: list[str]) -> None:
    if any(example.part == "train" for example in examples):
        classes = {example.label for example in examples}
        if len(classes) > 1:
            return
        cause = f"All the images are of the one class {classes.pop()!r}."
    else:
        cause = "No image to train on lies in a class folder."
        if loose:
            cause += f" Found {listing(loose, most=3)}."
    if undecodable:
        cause += f" These can't be decoded as {', '.join(pixels.FORMATS)}: {listing(undecodable)}."
    raise InvalidInputError(
        f"{cause} Upload a zip or tar archive with a folder for each class, such as cat/1.jpg and "
        "dog/2.jpg."
    )


def _untrained_classes(examples: list[Example]) -> list[Notice]:
    trained = {example.label for example in examples if example.part == "train"}
    if not (others := natural_order({example.label for example in examples} - trained)):
        return []
    message = f"No training image is of the classes {listing(others)}. Check the folders' names."
    return [Notice(code="untrained_classes", message=message, count=len(others))]


def _write(rows: Iterable[Row], into: Path) -> None:
    # Images are compressed already, and no use in a dictionary or in statistics.
    with pq.ParquetWriter(
        into / "images.parquet",
        _SCHEMA,
        compression="none",
        use_dictionary=["label"],
        write_statistics=False,
    ) as writer:
        for group in _groups(rows):
            records = [
                {"name": member.name, "label": label, "image": member.read()}
                for member, label in group
            ]
            writer.write_table(pa.Table.from_pylist(records, _SCHEMA))


def _groups(rows: Iterable[Row]) -> Iterator[list[Row]]:
    group, size = [], 0
    for member, label in rows:
        group.append((member, label))
        size += member.size
        if len(group) == GROUP_ROWS or size >= GROUP_BYTES:
            yield group
            group, size = [], 0
    if group:
        yield group
