"""Arrays and DataFrames as files to send: NumPy's own formats, and Parquet."""

import json
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from fitd.client import files
from fitd.client.shapes import Json
from fitd.errors import InvalidInputError


def dataset_files(data: Sequence[Any], scratch: Path) -> list[Path]:
    """`data` is the arguments of `Client.upload`."""
    if paths := files.as_paths(data):
        return files.to_send(paths, scratch)
    match data:
        case [list() | tuple() as several] if several and not _are_records(several):
            return dataset_files(several, scratch)
        case [list() as records] if _are_records(records):
            names = dict.fromkeys(name for record in records for name in record)
            columns = [(name, [record.get(name) for record in records]) for name in names]
            return [_parquet(columns, scratch)]
        case [frame] if _is_frame(frame):
            return [_parquet(_columns(frame), scratch)]
        case [Mapping() as arrays]:
            return [_npz(arrays, scratch)]
        case [tuple((x, y)), tuple((x_test, y_test))]:
            return [_npz({"x_train": x, "y_train": y, "x_test": x_test, "y_test": y_test}, scratch)]
        case [frame, y] if _is_frame(frame):
            target = getattr(y, "name", None) or "target"
            targets = _columns(y) if _is_frame(y) else [(target, y)]
            return [_parquet([*_columns(frame), *targets], scratch)]
        case [x, y]:
            return [_npz({"x": x, "y": y}, scratch)]
    raise InvalidInputError(
        "Upload a path or several, a DataFrame, samples and targets as in upload(x, y), or arrays "
        'by name as in upload({"x_train": x, "y_train": y}).'
    )


def samples_file(rows: Any, scratch: Path) -> Path | None:
    """None for rows that travel as JSON."""
    if _is_frame(rows):
        return _parquet(_columns(rows), scratch)
    if hasattr(rows, "__array__") and not _is(rows, "pandas", "Series"):
        return _npz({"x": rows}, scratch)
    return None


def as_fields(options: Json) -> Json:
    """Read options as a form's fields. Names go as JSON, since one may hold a comma."""
    if options.get("columns") is None or isinstance(options["columns"], str):
        return options
    return options | {"columns": json.dumps(list(options["columns"]))}


def _is(thing: Any, library: str, *kinds: str) -> bool:
    """Without importing the library: if the caller has not, this is none of its objects."""
    module = sys.modules.get(library)
    return bool(module) and isinstance(thing, tuple(getattr(module, kind) for kind in kinds))


def _is_frame(thing: Any) -> bool:
    return _is(thing, "pandas", "DataFrame") or _is(thing, "polars", "DataFrame", "LazyFrame")


def _are_records(things: Sequence[Any]) -> bool:
    return bool(things) and all(isinstance(thing, Mapping) for thing in things)


def _columns(frame: Any) -> list[tuple[Any, Any]]:
    """A pandas index is a column if it has a name, or holds times."""
    if not _is(frame, "pandas", "DataFrame"):
        return [(column.name, column) for column in frame.lazy().collect()]
    index = []
    for level in map(frame.index.get_level_values, range(frame.index.nlevels)):
        is_time = _is(level, "pandas", "DatetimeIndex", "PeriodIndex")
        name = "time" if level.name is None and is_time else level.name
        if name is not None and name not in frame.columns:
            index.append((name, level.to_series()))
    return [*index, *frame.items()]


def _parquet(columns: Sequence[tuple[Any, Any]], scratch: Path) -> Path:
    import pyarrow as pa
    import pyarrow.parquet as pq

    names = [str(name) for name, _ in columns]
    if twice := next((name for at, name in enumerate(names) if name in names[:at]), None):
        raise InvalidInputError(f"Two columns are named {twice!r}. Rename or drop one.")
    if len(lengths := {len(cells) for _, cells in columns}) > 1:
        raise InvalidInputError(
            f"The rows and their targets differ in number: {min(lengths):,} and {max(lengths):,}."
        )
    pq.write_table(
        pa.table([_cells(cells) for _, cells in columns], names), scratch / "data.parquet"
    )
    return scratch / "data.parquet"


def _cells(cells: Any) -> Any:
    """As Arrow has them; or as text, if they are of mixed types or of one that Arrow lacks."""
    import pyarrow as pa

    if _is(cells, "polars", "Series"):
        return cells.to_arrow()
    if _is(getattr(cells, "dtype", None), "pandas", "PeriodDtype"):
        cells = cells.dt.to_timestamp()
    try:
        array = pa.array(cells, from_pandas=True)
        if not isinstance(getattr(array.type, "value_type", array.type), pa.BaseExtensionType):
            return array
    except (pa.ArrowException, OverflowError, TypeError):
        pass
    gaps = cells.isna() if hasattr(cells, "isna") else [cell is None for cell in cells]
    return pa.array([None if gap else str(cell) for cell, gap in zip(cells, gaps, strict=True)])


def _npz(arrays: Mapping[str, Any], scratch: Path) -> Path:
    import numpy as np

    plain: dict[str, Any] = {name: _array(name, values) for name, values in arrays.items()}
    np.savez(scratch / "data.npz", **plain)
    return scratch / "data.npz"


def _array(name: str, values: Any) -> Any:
    """Never of objects, which NumPy would pickle."""
    import numpy as np

    try:
        array = np.asarray(values)
        if array.dtype.kind not in "OT":
            return array
        if len({isinstance(cell, str) for cell in array.flat}) == 1:
            array = np.array(array.tolist())
            if not array.dtype.hasobject:
                return array
    except ValueError:
        pass
    raise InvalidInputError(
        f"{name!r} must hold only numbers or only text, in rows of one shape, with none missing. "
        "Pad it, or upload a DataFrame."
    )
