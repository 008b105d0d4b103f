"""An image file to the pixels that a model sees, the same way in training and in prediction."""

from dataclasses import dataclass
from io import BytesIO
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image

from fitd.errors import InvalidInputError, TooLargeError

# Pillow knows dozens more, some of which start other programs (EPS runs Ghostscript).
FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "AVIF")

_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_SIDEWAYS = (5, 6, 7, 8)

PixelRange = tuple[float, float]
"""The values that become 0 and 255 in a deep image: one of floats, or of more than 8 bits."""


@dataclass(frozen=True)
class Picture:
    """An upright image in mode L or RGB. It may be smaller than its file's height and width."""

    image: Image.Image
    height: int
    width: int
    deep_values: NDArray[Any] | None
    """The file's own values, if the image is deep."""

    @property
    def is_grey(self) -> bool:
        if self.image.mode == "L":
            return True
        red, green, blue = (band.tobytes() for band in self.image.split())
        return red == green == blue


def decode(
    image: bytes, shape: tuple[int, int, int], pixel_range: PixelRange | None = None
) -> NDArray[np.uint8]:
    """The image stretched to `shape`, which is (height, width, 1 or 3 channels)."""
    height, width, channels = shape
    mode = {1: "L", 3: "RGB"}[channels]
    # Twice the size leaves the resampling enough detail to do its own smoothing.
    picture = load(image, at_least=2 * max(height, width), pixel_range=pixel_range)
    resized = picture.image.resize((width, height), Image.Resampling.BILINEAR).convert(mode)
    return np.array(resized, np.uint8).reshape(shape)


def load(
    image: bytes,
    at_least: int,
    max_pixels: int | None = None,
    pixel_range: PixelRange | None = None,
) -> Picture:
    """Decodes a file's first frame. A JPEG is shrunk as it is read, to sides of `at_least`.

    Raises `InvalidInputError` if it is no image, and `TooLargeError`, before any decoding, if it
    has more pixels than `max_pixels` or than Pillow allows.
    """
    try:
        with Image.open(BytesIO(image), formats=FORMATS) as file:
            width, height = file.size
            if max_pixels is not None and width * height > max_pixels:
                raise Image.DecompressionBombError(f"It has {width:,} by {height:,} pixels.")
            file.draft(None, (at_least, at_least))
            file.load()
            orientation = _orientation(file)
            values = np.asarray(file) if file.mode.startswith(("I", "F")) else None
            flat = (
                _flatten(file)
                if values is None
                else Image.fromarray(to_8_bits(values, pixel_range))
            )
    except Image.DecompressionBombError as error:
        raise TooLargeError(f"The image is too large. Scale it down. {error}") from error
    except MemoryError:
        raise
    except Exception as error:  # Pillow's decoders raise nearly anything at a damaged file.
        raise InvalidInputError(
            f"The file is damaged or no image. Send one of {', '.join(FORMATS)}."
        ) from error
    if orientation in _SIDEWAYS:
        width, height = height, width
    upright = flat.transpose(_TURNS[orientation]) if orientation in _TURNS else flat
    return Picture(upright, height, width, values)


def to_8_bits(values: NDArray[Any], pixel_range: PixelRange | None) -> NDArray[np.uint8]:
    """Values outside the range are clipped, and NaN is black.

    Datasets and models that were stored without a range scale each image by its own type.
    """
    if pixel_range:
        scaled = np.nan_to_num(np.interp(values, pixel_range, (0, 255)))
    else:
        floats = np.nan_to_num(values.astype(np.float32))
        white = 65_535 if values.dtype.kind != "f" else 1 if floats.max() <= 1 else 255
        scaled = floats.clip(0, white) * (255 / white)
    return np.asarray(np.rint(scaled), np.uint8)


def _orientation(image: Image.Image) -> int:
    """Viewers show an image whose EXIF is damaged as it is stored, and so do we."""
    try:
        return int(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:
        return 1


def _flatten(image: Image.Image) -> Image.Image:
    """A copy in mode L or RGB, on white."""
    if image.has_transparency_data:
        paper = Image.new("RGBA", image.size, "white")
        return Image.alpha_composite(paper, image.convert("RGBA")).convert("RGB")
    return image.convert("L" if image.mode in ("1", "L") else "RGB")
