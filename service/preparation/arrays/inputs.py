"""Deciding whether samples are pixels, token ids or measurements, and how to scale them."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from fitd.errors import InvalidInputError
from fitd.notice import Notice
from fitd.preprocessing import pixels
from fitd.preprocessing.inputs import Arrays, Input, Scaling, augmented_inputs
from fitd.protocol.plan import Part
from fitd.spec.augment import Augmentation, ColorAugmentation
from fitd.spec.data import Data, Scale
from service.datasets.stored import Subset
from service.preparation.interface import InputRequirements, PreparationRequest

_MAX_DEFAULT_SIDE, _MAX_APPLICATION_SIDE = 64, 224
_MAX_IMAGES_TO_SAMPLE = 256


@dataclass(frozen=True)
class ValueRange:
    """The lowest and highest values of an array, and whether all of them are whole numbers."""

    low: float
    high: float
    all_whole: bool

    @classmethod
    def measure(cls, chunks: Iterable[NDArray[Any]]) -> Self:
        low, high, whole = math.inf, -math.inf, True
        for chunk in chunks:
            low, high = min(low, float(chunk.min())), max(high, float(chunk.max()))
            whole = whole and (chunk.dtype.kind in "iu" or bool((chunk == np.rint(chunk)).all()))
        return cls(low, high, whole)

    def white_level(self, shape: list[int], is_uint8: bool) -> int | None:
        """Return the value of white if samples of this shape look like pixels, and else None."""
        in_range = self.all_whole and self.low >= 0 and 1 < self.high <= 255
        if in_range and (is_uint8 or len(shape) >= 2 or self.high == 255):
            return 16 if self.high <= 16 else 255  # Some small images have only 17 levels.
        return None


IMAGE_RANGE = ValueRange(0, 255, all_whole=True)


class FittedInput(NamedTuple):
    """An input's preprocessing, and what was learned on the way."""

    input: Arrays
    scale: Scale
    """`data.scale`, with "auto" replaced if another model would not make the same choice."""
    value_range: tuple[float, float] | None = None
    """The values of black and white, if the samples could be images."""


def fit_input(
    request: PreparationRequest,
    name: str,
    key: str,
    parts: Mapping[Part, Subset],
    warnings: list[Notice],
) -> FittedInput:
    """Fit the input `name` on the array `key`, or on the dataset's images."""
    model, profile = request.requirements.inputs[name], request.train.profile
    train, scale = parts["train"].sample(), request.data.scale_of(name)
    if profile.kind == "images":
        usual, pixel_range = profile.sample_shape or [], profile.pixel_range
        return fit_images(request.data, model, scale, train, "image", usual, pixel_range)

    first, is_default = train.first_row(key), request.requirements.model == "default"
    shape = list(first.shape[1:]) or [1]
    if first.dtype.kind in "US":
        message = f"{key!r} holds strings, and samples must be numbers. Upload text as a table."
        raise InvalidInputError(message, pointer="/data/features")
    may_be_ids = model.ids == "if_suited" and scale == "auto" and len(shape) == 1
    if model.ids == "always" or (may_be_ids and _are_token_ids(train, key, is_default, warnings)):
        size = check_token_ids(parts.values(), key, model.ids_below, model.embedding_pointer)
        return FittedInput(Arrays(kind="arrays", key=key, shape=shape, ids_below=size), "none")

    values = ValueRange.measure(train.chunks(key))
    white = values.white_level(shape, first.dtype == np.uint8)
    largest = max(-values.low, values.high)
    if len(shape) not in (2, 3):
        model = model.model_copy(update={"full_range": False})  # These are not its images.
    is_measured = not (white or model.full_range) and (len(shape) == 1 or largest > 1)
    if scale == "auto" and is_default and is_measured:
        scale = "standardize"
    scaling = _fit_scaling(model, scale, shape, white, largest, train.chunks(key))
    expects_them = model.full_range or model.scales_itself or request.requirements.trained_elsewhere
    if scale == "auto" and largest > 100 and not (white or expects_them):
        message = f'The samples reach {largest:g}; "scale": "standardize" usually trains better.'
        warnings.append(Notice(code="unscaled_input", message=message))
    if model.image_size and model.full_range and values.low < 0:
        message = (
            f"The samples reach {values.low:.3g}, but a pretrained model takes pixels from 0 to 1 "
            "or to 255, and normalizes them itself. Upload the images without normalization."
        )
        warnings.append(Notice(code="unscaled_input", message=message))
    value_range = (min(values.low, 0), white or values.high) if len(shape) in (2, 3) else None
    arrays = Arrays(kind="arrays", key=key, shape=shape, scaling=scaling)
    return FittedInput(arrays, scale, value_range)


def fit_images(
    data: Data,
    model: InputRequirements,
    scale: Scale,
    train: Subset,
    column: str,
    usual_shape: list[int],
    pixel_range: pixels.PixelRange | None,
) -> FittedInput:
    """Choose the size and the scaling of the image files in a stored column."""
    shape = _image_shape(data, model, usual_shape)
    decoded = _sample_images(train, column, shape, pixel_range)
    scaling = _fit_scaling(model, scale, shape, 255, 255, decoded)
    images = Arrays(kind="images", shape=shape, scaling=scaling, pixel_range=pixel_range)
    return FittedInput(images, scale, (0, 255))


def inferred_fields(data: Data, fitted: Mapping[str, FittedInput]) -> dict[str, Any]:
    """Return the fields of `data` that fitting these inputs has completed."""
    fields: dict[str, Any] = {}
    scales = {name: one.scale for name, one in fitted.items()}
    if any(scale != data.scale_of(name) for name, scale in scales.items()):
        fields["scale"] = scales if len(scales) > 1 else next(iter(scales.values()))
    sizes = {tuple(one.input.shape[:2]) for one in fitted.values() if one.input.kind == "images"}
    if len(sizes) == 1:
        fields["image"] = {"size": sizes.pop()}
    elif data.image and not sizes:
        message = "The job reads no image files. Leave out `data.image`."
        raise InvalidInputError(message, pointer="/data/image")
    inputs = {name: one.input for name, one in fitted.items()}
    return fields | augmentation_fields(data, inputs, lambda name: fitted[name].value_range)


def augmentation_fields(
    data: Data,
    inputs: Mapping[str, Input],
    value_range: Callable[[str], tuple[float, float] | None],
) -> dict[str, Any]:
    """Return `data.augment`, completed with the `value_range` of the first input of images."""
    if not data.augment:
        return {}
    if not (names := augmented_inputs(inputs)):
        shapes = " and ".join(str(one.shape) for one in inputs.values() if isinstance(one, Arrays))
        found = f"these samples have shape {shapes}" if shapes else "the job reads none"
        message = f"Augmentation is for images, and {found}."
        raise InvalidInputError(message, pointer="/data/augment")
    return {"augment": _complete_augmentations(data.augment, value_range(names[0]))}


def check_token_ids(parts: Iterable[Subset], key: str, input_dim: int | None, pointer: str) -> int:
    """Refuse samples that an Embedding cannot look up, and return the size of the vocabulary.

    XLA does not check indices, so every one is checked here.
    """
    ids = ValueRange.measure(chunk for rows in parts for chunk in rows.chunks(key))
    if not ids.all_whole or ids.low < 0 or ids.high >= (input_dim or 2**31 - 1):
        raise InvalidInputError(
            f"The samples run from {ids.low:g} to {ids.high:g}, and an Embedding takes whole "
            f"numbers from 0 to below its input_dim{f' of {input_dim}' if input_dim else ''}.",
            pointer=pointer,
        )
    return input_dim or int(ids.high) + 1


def _are_token_ids(train: Subset, key: str, is_default_model: bool, warnings: list[Notice]) -> bool:
    """Guess whether vectors of integers are token ids or measurements, and warn of the guess."""
    is_integer = train.first_row(key).dtype.kind in "iu"
    if not is_integer or (values := ValueRange.measure(train.chunks(key))).low < 0:
        return False
    if not is_default_model or values.high > 255:
        message = (
            "The samples are taken as measurements. For token ids, use the preset cnn or lstm."
            if is_default_model
            else 'The samples are taken as token ids. For measurements, set "scale": "standardize".'
        )
        warnings.append(Notice(code="samples_inferred", message=message))
    return not is_default_model


def _fit_scaling(
    model: InputRequirements,
    scale: Scale,
    shape: list[int],
    white: int | None,
    largest: float,
    chunks: Iterable[NDArray[Any]],
) -> Scaling | None:
    """Return the scaling for samples of these values. The lazy `chunks` are read only if needed."""
    if scale == "standardize" and model.image_size and model.full_range:
        scale = "auto"  # A pretrained model normalizes its images itself.
    if scale == "standardize":
        return _fit_standardization(chunks, by_last_axis=len(shape) != 2 or shape[0] != shape[1])
    if scale == "auto" and model.full_range:
        top = white or (1 if largest <= 1 else 255)
        return None if top == 255 else Scaling(scale=[255 / top], offset=[0])
    if scale == "auto" and not model.scales_itself and white:
        return Scaling(scale=[1 / white], offset=[0])
    return None


def _image_shape(data: Data, model: InputRequirements, usual: list[int]) -> list[int]:
    """Return the `[height, width, channels]` to decode images to.

    `data.image.size` comes first, then the model's own size, then the `usual` shape shrunk.
    """
    max_side = _MAX_APPLICATION_SIDE if model.full_range else _MAX_DEFAULT_SIDE
    factor = min(max_side / max(usual[:2]), 1)
    shape = [*(max(round(side * factor), 1) for side in usual[:2]), usual[2]]
    if model.image_size:
        return [*model.image_size, usual[2]]
    model_shape = [*(model.shape or []), 1][:3]
    if len(model_shape) == 3 and model_shape[2] in (1, 3) and max(model_shape) <= 4096:
        shape = model_shape
    return [*((data.image and data.image.size) or shape[:2]), shape[2]]


def _complete_augmentations(
    layers: list[Augmentation], value_range: tuple[float, float] | None
) -> list[dict[str, Any]]:
    """Return `data.augment`, with the data's `value_range` for the layers that lack one."""
    configs = [layer.model_dump() for layer in layers]
    for layer, config in zip(layers, configs, strict=True):
        if isinstance(layer, ColorAugmentation):
            config["value_range"] = layer.value_range or value_range
    return configs


def _sample_images(
    rows: Subset, column: str, shape: list[int], pixel_range: pixels.PixelRange | None
) -> Iterator[NDArray[Any]]:
    """Decode an evenly spaced sample of the images. Decoding all would hold up the submission."""
    height, width, channels = shape
    sample = rows.select(slice(None, None, math.ceil(len(rows) / _MAX_IMAGES_TO_SAMPLE)))
    for image in sample.read([column]).to_series().drop_nulls():
        yield pixels.decode(image, (height, width, channels), pixel_range)


def _fit_standardization(chunks: Iterable[NDArray[Any]], *, by_last_axis: bool) -> Scaling:
    """Return the scaling to mean 0 and variance 1, for each index of the last axis or overall."""
    count = 0
    origin = total = squares = np.zeros(1)
    for chunk in chunks:
        values = chunk.reshape(-1, chunk.shape[-1] if by_last_axis else 1).astype(np.float64)
        origin = origin if count else values[0].copy()  # Subtracting it keeps the squares small.
        values -= origin
        count, total = count + len(values), total + values.sum(axis=0)
        squares = squares + np.square(values).sum(axis=0)
    std = np.sqrt(np.maximum(squares / count - np.square(total / count), 0))
    std[std == 0] = 1
    mean = total / count + origin
    return Scaling(scale=(1 / std).tolist(), offset=(-mean / std).tolist())
