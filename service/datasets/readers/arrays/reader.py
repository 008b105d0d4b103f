"""Validates an array dataset, and stores each part's arrays as .npy files."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from fitd.errors import InvalidInputError
from fitd.notice import Notice
from service.datasets.profile import Part, Profile, StoredArray
from service.datasets.readers.archives.unpacking import ArchiveMember
from service.datasets.readers.arrays import pairing
from service.datasets.readers.arrays.extras import convert_extra, convert_extras, find_references
from service.datasets.readers.arrays.joining import JoinedArray, check_aligned, join_arrays
from service.datasets.readers.arrays.keys import (
    NamedArray,
    check_same_keys,
    group_arrays,
    role_rank,
)
from service.datasets.readers.arrays.targets import convert_targets
from service.datasets.readers.arrays.writing import ConvertedArray, input_dtype, write_array
from service.datasets.readers.messages import quote_names, skip_warnings
from service.datasets.readers.names import order_parts
from service.datasets.readers.shards import needs_shards, shard_stem, split_evenly
from service.limits import Limits

_REASONS_SHOWN = 5

_Arrays = dict[str, tuple[str, ConvertedArray]]
"""The key and the values of each array to store, by its role."""


def read_arrays(members: Sequence[ArchiveMember], into: Path, limits: Limits) -> Profile:
    """Store every array that has a row for each sample in `into`, and return the profile."""
    named = group_arrays(members)
    roles = pairing.pair_arrays(named)
    leading = roles.get("x") or roles.get("y") or find_references(named)
    for by_part in (leading, *roles.values()):
        for array in by_part.values():
            check_same_keys(array, named)
    references = _join(leading)
    arrays = _convert_roles(roles, references)

    used = {m for by_part in roles.values() for array in by_part.values() for m in array.members}
    others = [array for array in named if used.isdisjoint(array.members)]
    extras, skipped = convert_extras(others, references, {key for key, _ in arrays.values()})
    arrays |= {f"a{number}": extra for number, extra in enumerate(extras.items())}
    first = next(iter(references), None)
    if sum(first in array.blocks for _, array in arrays.values()) < 2:
        raise _too_few_error(named, roles, skipped)

    rows = {part: array.rows for part, array in references.items()}
    profile = _store(arrays, rows, into, limits)
    profile.warnings += _unused_warnings(skipped) + _numbered_warnings(leading.values())
    if "x" in roles:
        profile.warnings += _dtype_warnings(references.values())
    return profile


def read_array_samples(
    members: Sequence[ArchiveMember], into: Path, keys: Sequence[str]
) -> Profile:
    """Store the arrays of these keys to predict on, or without keys the one array of samples."""
    named = group_arrays(members)
    chosen = pairing.select_by_key(named, keys) if keys else {"x": pairing.select_samples(named)}
    ranks = {key: rank for key in chosen if (rank := role_rank(key, "x")) is not None}
    samples = min(ranks, key=ranks.__getitem__, default=None)
    joined = {key: join_arrays(array.members) for key, array in chosen.items()}
    first, *_ = joined.values()
    arrays: _Arrays = {}
    for key, array in joined.items():
        check_aligned(first, array)
        if key == samples:
            arrays["x"] = key, _convert_samples({"train": array})
        else:
            arrays[f"a{len(arrays.keys() - {'x'})}"] = key, convert_extra({"train": array})

    profile = _store(arrays, {"train": first.rows}, into, limits=None)
    unused = [array.name for array in named if not _overlaps(array, chosen.values())]
    what = f"arrays other than {pairing.quote_arrays(list(chosen.values()))}"
    profile.warnings += skip_warnings("unused_arrays", what, unused)
    return profile


def _overlaps(array: NamedArray, others: Collection[NamedArray]) -> bool:
    return any(other.members[0] in array.members for other in others)


def _join(by_part: Mapping[Part, NamedArray]) -> dict[Part, JoinedArray]:
    return {part: join_arrays(array.members) for part, array in by_part.items()}


def _convert_roles(roles: pairing.Roles, references: Mapping[Part, JoinedArray]) -> _Arrays:
    """Check the samples and the targets, and return them under the first part's keys."""
    arrays: _Arrays = {}
    for role, by_part in roles.items():
        joined = _join(by_part)
        first, *_ = joined
        for part, array in joined.items():
            check_aligned(references[part], array)
            _check_shapes(joined[first], array)
        convert = _convert_samples if role == "x" else convert_targets
        arrays[role] = by_part[first].key, convert(joined)
    return arrays


def _convert_samples(samples: Mapping[Part, JoinedArray]) -> ConvertedArray:
    for x in samples.values():
        if x.dtype.kind not in "biuf":
            raise InvalidInputError(
                f"{x.name!r} holds {x.dtype}, but samples must be real numbers. "
                "Upload text, dates or named columns as a table, such as CSV or Parquet."
            )
    dtypes = {part: input_dtype(x.dtype) for part, x in samples.items()}
    blocks = {part: x.finite_blocks(dtypes[part]) for part, x in samples.items()}
    return ConvertedArray(_sample_shape(next(iter(samples.values()))), dtypes, blocks)


def _store(arrays: _Arrays, rows: Mapping[Part, int], into: Path, limits: Limits | None) -> Profile:
    """Write the arrays, in shards if there are `limits` that call for it, and describe them."""
    sizes = {
        part: count * sum(array.row_bytes(part) for _, array in arrays.values())
        for part, count in rows.items()
    }
    shards: list[int] = []
    for stored_part, part in order_parts({part: part for part in rows}).items():
        counts: dict[int | None, int] = {None: rows[part]}
        if limits and needs_shards(sum(sizes.values()), limits):
            counts = dict(enumerate(split_evenly(rows[part], sizes[part], limits), len(shards)))
            shards += counts.values()
        for role, (_, array) in arrays.items():
            if part in array.blocks:
                stem = f"{stored_part}_{role}"
                files = {into / f"{shard_stem(stem, i)}.npy": n for i, n in counts.items()}
                write_array(files, array.row_shape, array.dtypes[part], array.blocks[part])
    return Profile(
        kind="arrays",
        parts=order_parts(rows),
        sample_shape=list(arrays["x"][1].row_shape) if "x" in arrays else None,
        classes=arrays["y"][1].classes if "y" in arrays else None,
        shards=shards,
        arrays={key: _describe(role, array) for role, (key, array) in arrays.items()},
    )


def _describe(role: str, array: ConvertedArray) -> StoredArray:
    dtype, *_ = array.dtypes.values()
    name = "str" if dtype.kind == "U" else dtype.name
    return StoredArray(role=role, shape=list(array.row_shape), dtype=name, classes=array.classes)


def _sample_shape(array: JoinedArray) -> tuple[int, ...]:
    """Return the shape of one row. An array of shape `(rows,)` counts as `(rows, 1)`."""
    return array.shape[1:] or (1,)


def _check_shapes(train: JoinedArray, other: JoinedArray) -> None:
    if _sample_shape(train) != _sample_shape(other):
        raise InvalidInputError(
            f"A row of {train.name!r} has shape {_sample_shape(train)} but a row of {other.name!r} "
            f"has {_sample_shape(other)}. Give every part the same shape."
        )


def _too_few_error(
    named: Sequence[NamedArray], roles: pairing.Roles, skipped: Mapping[str, str]
) -> InvalidInputError:
    """Return the error for an upload in which no two arrays can be trained on together."""
    message = (
        f"Found the arrays {pairing.quote_arrays(named)}, but training needs at least two with the "
        "same number of rows: samples and targets, as in np.savez('data.npz', x=x, y=y)."
    )
    for role, by_part in roles.items():
        message = pairing.describe_unpaired(next(iter(by_part.values())), role, named)
    return InvalidInputError(" ".join([message, *_reasons(skipped)]))


def _reasons(skipped: Mapping[str, str]) -> list[str]:
    return list(dict.fromkeys(skipped.values()))[:_REASONS_SHOWN]


def _unused_warnings(skipped: Mapping[str, str]) -> list[Notice]:
    if not skipped:
        return []
    summary = f"Skipped arrays ({len(skipped):,}): {quote_names(list(skipped))}."
    message = " ".join([summary, *_reasons(skipped)])
    return [Notice(code="unused_arrays", message=message, count=len(skipped))]


def _numbered_warnings(arrays: Collection[NamedArray]) -> list[Notice]:
    """Warn if files such as x1.npy and x2.npy were joined, as they could be separate inputs."""
    for array in arrays:
        names = [member.name for member in array.members]
        in_one_folder = len({name.rpartition("/")[0] for name in names}) == 1
        if in_one_folder and len(names) > 1 and "00" not in names[0]:
            message = (
                f"Joined {quote_names(names, 3)} as the rows of one array, {array.key!r}. If they "
                "are separate inputs, save all the arrays in one .npz file."
            )
            return [Notice(code="joined_arrays", message=message, count=len(names))]
    return []


def _dtype_warnings(samples: Collection[JoinedArray]) -> list[Notice]:
    """Warn if one part has integers and another floats, since often only one was scaled."""
    if len({x.dtype.kind == "f" for x in samples}) == 1:
        return []
    types = ", ".join(f"{x.name!r} is {x.dtype.name}" for x in samples)
    message = f"The parts differ in type ({types}). Check that they are on the same scale."
    return [Notice(code="mixed_dtypes", message=message)]
