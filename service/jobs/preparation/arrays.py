"""Arrays and images: samples that go into the model as they are."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fitd.errors import InvalidInputError
from fitd.notice import Notice
from fitd.preprocessing import pixels
from fitd.preprocessing.columns import Source
from fitd.preprocessing.document import Preprocessing
from fitd.preprocessing.inputs import Arrays, Scaling
from fitd.preprocessing.outputs import Classes, Numbers
from fitd.protocol import Part
from fitd.spec.augment import Tone
from service.jobs.preparation import labels, splits
from service.jobs.preparation.sources import Fitted, Request, Slice, write_split

_LABEL = Source(column="label", verbatim=True)
_NUMBERS_A_CHUNK = 2**22
_LONGEST_DEFAULT_SIDE = 64
_IMAGES_FOR_MOMENTS = 256


@dataclass(frozen=True)
class _Extent:
    low: float
    high: float
    whole: bool


def fit(request: Request, split_file: Path) -> Fitted:
    data, layout = request.data, splits.lay_out(request)
    output = _fit_output(request, layout.pool)
    classes = output.encode(read_labels(layout.pool)) if isinstance(output, Classes) else None
    split = splits.at_random(layout.pool, layout.fractions, classes, data.split_seed)
    parts = splits.in_order(split | layout.given)
    for rows in parts.values():
        check_shapes(rows, request.train.profile.sample_shape or [], output)

    filled_in, warnings = layout.filled_in | {"task": "regression"}, layout.warnings
    counts = None
    if isinstance(output, Classes):
        counts = labels.count_classes(output, parts, read_labels)
        filled_in |= labels.filled_in(output)
        if request.train.profile.kind == "arrays":
            warnings += _renumbered(output)
    samples = _fit_input(request, parts, filled_in, warnings)
    return Fitted(
        preprocessing=Preprocessing(input=samples, output=output),
        parts=write_split(parts, split_file),
        filled_in=filled_in,
        class_counts=counts,
        warnings=warnings,
    )


def read_labels(rows: Slice) -> pl.DataFrame:
    if "images" in rows.files:
        return rows.table([_LABEL.column])
    return pl.DataFrame({_LABEL.column: np.array(rows.array("y")[rows.rows])})


def check_shapes(rows: Slice, sample_shape: list[int], output: Classes | Numbers) -> None:
    if "images" in rows.files:
        return
    x, y = rows.array("x"), rows.array("y")
    target_size = math.prod(output.shape) if isinstance(output, Numbers) else 1
    if list(x.shape[1:]) != sample_shape or math.prod(y.shape[1:]) != target_size:
        raise InvalidInputError(
            f"This dataset has samples of shape {list(x.shape[1:])} and {math.prod(y.shape[1:])} "
            f"targets a row; the training data has {sample_shape} and {target_size}.",
            pointer=rows.pointer,
        )
    if isinstance(output, Numbers) and y.dtype.kind in "US":
        raise InvalidInputError("Regression needs targets that are numbers.", pointer=rows.pointer)


def check_ids(parts: Iterable[Slice], below: int | None, pointer: str) -> int:
    """How many ids there are. XLA does not check an index, so every one is checked here."""
    extent = _extent(chunk for rows in parts for chunk in _chunks(rows))
    if not extent.whole or extent.low < 0 or extent.high >= (below or 2**31 - 1):
        raise InvalidInputError(
            f"The samples run from {extent.low:g} to {extent.high:g}, and an Embedding takes "
            f"whole numbers from 0 to below its input_dim{f' of {below}' if below else ''}.",
            pointer=pointer,
        )
    return below or int(extent.high) + 1


def _fit_output(request: Request, pool: Slice) -> Classes | Numbers:
    data, profile = request.data, request.train.profile
    task = data.task or ("classification" if profile.classes else "regression")
    shape = [] if profile.kind == "images" else list(pool.array("y").shape[1:])
    if task == "regression" and profile.kind == "arrays":
        return Numbers(sources=[], shape=shape or [1])
    if task == "regression" or shape:
        raise InvalidInputError(
            f"This dataset's targets do not suit {task}. Classification takes one label a row, "
            "and regression takes arrays of numbers.",
            pointer="/data/task",
        )
    found = _LABEL.labels(read_labels(pool))
    return labels.fit_classes(_LABEL, found, data.positive_class, "/data/dataset")


def _renumbered(classes: Classes) -> list[Notice]:
    numbers = all(label.lstrip("-").isdigit() for label in classes.labels)
    if not numbers or classes.labels == [str(index) for index in range(len(classes.labels))]:
        return []
    message = (
        f"The labels are not 0, 1, 2, … in order, so the model's outputs stand for "
        f"{', '.join(classes.labels[:5])}{', …' * (len(classes.labels) > 5)}. "
        "preprocessing.json lists them."
    )
    return [Notice(code="labels_renumbered", message=message)]


def _fit_input(
    request: Request, parts: Mapping[Part, Slice], filled_in: dict[str, Any], warnings: list[Notice]
) -> Arrays:
    data, wants, train = request.data, request.wants, parts["train"]
    shape = request.train.profile.sample_shape or []
    is_images = request.train.profile.kind == "images"
    if is_images:
        shrink = min(_LONGEST_DEFAULT_SIDE / max(shape[:2]), 1)
        size = (data.image and data.image.size) or [max(round(n * shrink), 1) for n in shape[:2]]
        shape, filled_in["image"] = [*size, shape[2]], {"size": size}
    elif wants.ids == "always" or _look_like_ids(request, train, shape, warnings):
        pointer = "/model/layers/0/input_dim" if wants.ids_below else "/model"
        filled_in["scale"] = "none"
        count = check_ids(parts.values(), wants.ids_below, pointer)
        return Arrays(kind="arrays", shape=shape, ids_below=count)

    extent = _Extent(0, 255, whole=True) if is_images else _extent(_chunks(train))
    depth = _pixel_depth(extent, shape, is_images or train.array("x").dtype == np.uint8)
    largest = max(-extent.low, extent.high)
    scale = data.scale
    if scale == "auto" and wants.default_model and not depth and (len(shape) == 1 or largest > 1):
        scale = filled_in["scale"] = "standardize"

    scaling = None
    if scale == "standardize":
        chunks = _pictures(train, shape) if is_images else _chunks(train)
        scaling = _standardizing(chunks, by_last_axis=len(shape) != 2 or shape[0] != shape[1])
    elif scale == "auto" and not wants.scales_itself and depth:
        scaling = Scaling(scale=[1 / depth], offset=[0])
    elif scale == "auto" and not wants.scales_itself and largest > 100:
        message = f'The samples reach {largest:g}; "scale": "standardize" usually trains better.'
        warnings.append(Notice(code="unscaled_input", message=message))
    if data.augment:
        filled_in["augment"] = _augmentations(
            request, shape, (min(extent.low, 0), depth or extent.high)
        )
    return Arrays(kind="images" if is_images else "arrays", shape=shape, scaling=scaling)


def _look_like_ids(
    request: Request, train: Slice, shape: list[int], warnings: list[Notice]
) -> bool:
    """Vectors of whole numbers may be tokens or measurements, so say which they were taken for."""
    wants = request.wants
    if wants.ids == "never" or request.data.scale != "auto" or len(shape) > 1:
        return False
    if train.array("x").dtype.kind not in "iu" or (extent := _extent(_chunks(train))).low < 0:
        return False
    if not wants.default_model:
        message = (
            'The samples are taken as token ids. For measurements, set "scale": "standardize".'
        )
        warnings.append(Notice(code="samples_inferred", message=message))
    elif extent.high > 255:
        message = (
            "The samples are taken as measurements. For token ids, use the preset cnn or lstm."
        )
        warnings.append(Notice(code="samples_inferred", message=message))
    return not wants.default_model


def _augmentations(request: Request, shape: list[int], span: tuple[float, float]) -> list[Any]:
    if len(shape) not in (2, 3):
        raise InvalidInputError(
            f"Augmentation is for images, and these samples have shape {shape}.",
            pointer="/data/augment",
        )
    return [
        change.model_dump()
        | ({"value_range": change.value_range or span} if isinstance(change, Tone) else {})
        for change in request.data.augment or []
    ]


def _pixel_depth(extent: _Extent, shape: list[int], stored_as_bytes: bool) -> int | None:
    """What white is, if these look like pixels. Some small images have only 17 levels."""
    in_range = extent.whole and extent.low >= 0 and 1 < extent.high <= 255
    if in_range and (stored_as_bytes or len(shape) >= 2 or extent.high == 255):
        return 16 if extent.high <= 16 else 255
    return None


def _chunks(rows: Slice) -> Iterator[NDArray[Any]]:
    x = rows.array("x")
    size = max(_NUMBERS_A_CHUNK // x[0].size, 1)
    for start in range(0, len(rows.rows), size):
        yield x[rows.rows[start : start + size]]


def _pictures(rows: Slice, shape: list[int]) -> Iterator[NDArray[Any]]:
    """An even sample, since decoding them all would hold up the submit."""
    height, width, channels = shape
    sample = rows.only(np.arange(0, len(rows.rows), -(-len(rows.rows) // _IMAGES_FOR_MOMENTS)))
    path = rows.dataset.root / rows.files["images"].key
    numbered = pl.scan_parquet(path).with_row_index().filter(pl.col("index").is_in(sample.rows))
    for image in numbered.collect(engine="streaming")["image"]:
        yield pixels.decode(image, (height, width, channels))


def _extent(chunks: Iterable[NDArray[Any]]) -> _Extent:
    low, high, whole = math.inf, -math.inf, True
    for chunk in chunks:
        low, high = min(low, float(chunk.min())), max(high, float(chunk.max()))
        whole = whole and (chunk.dtype.kind in "iu" or bool((chunk == np.rint(chunk)).all()))
    return _Extent(low, high, whole)


def _standardizing(chunks: Iterable[NDArray[Any]], *, by_last_axis: bool) -> Scaling:
    count = 0
    origin = total = squares = np.zeros(1)
    for chunk in chunks:
        values = chunk.reshape(-1, chunk.shape[-1] if by_last_axis else 1).astype(np.float64)
        origin = origin if count else values[0].copy()  # Keeps the squares small.
        values -= origin
        count, total = count + len(values), total + values.sum(axis=0)
        squares = squares + np.square(values).sum(axis=0)
    spread = np.sqrt(np.maximum(squares / count - np.square(total / count), 0))
    spread[spread == 0] = 1
    mean = total / count + origin
    return Scaling(scale=(1 / spread).tolist(), offset=(-mean / spread).tolist())
