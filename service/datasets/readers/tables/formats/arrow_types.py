"""Classifies the types of a Parquet file's columns, and flattens its structs."""

from collections.abc import Collection, Iterable, Iterator

import pyarrow as pa


def walk(fields: Iterable[pa.Field], prefix: str = "") -> Iterator[tuple[str, pa.DataType]]:
    """Yield the name and type of each column and each field of a struct, such as `user.age`."""
    for field in fields:
        yield prefix + field.name, field.type
        if pa.types.is_struct(field.type) and not may_be_image(field.type):
            yield from walk(field.type, f"{prefix}{field.name}.")


def flatten(table: pa.Table, keep: Collection[str]) -> pa.Table:
    """Replace each struct with a column for each of its fields, unless its name is in `keep`."""
    if not any(map(pa.types.is_struct, table.schema.types)):
        return table
    names, columns = [], []
    pending = list(zip(table.column_names, table.columns, strict=True))[::-1]
    while pending:
        name, column = pending.pop()
        if pa.types.is_struct(column.type) and name not in keep:
            inner = [f"{name}.{field.name}" for field in column.type]
            pending += reversed(list(zip(inner, column.flatten(), strict=True)))
        else:
            names.append(name)
            columns.append(column)
    return pa.Table.from_arrays(columns, names)


def is_string(dtype: pa.DataType) -> bool:
    if pa.types.is_dictionary(dtype):
        return is_string(dtype.value_type)
    return dtype in (pa.string(), pa.large_string(), pa.string_view())


def is_scalar(dtype: pa.DataType) -> bool:
    """Return whether a type holds one number, text, time or boolean, or only nulls."""
    if pa.types.is_dictionary(dtype):
        return is_scalar(dtype.value_type)
    checks = (pa.types.is_primitive, pa.types.is_decimal, pa.types.is_null, is_string)
    return any(check(dtype) for check in checks)


def is_number_list(dtype: pa.DataType) -> bool:
    checks = (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean)
    return _is_list(dtype) and any(check(dtype.value_type) for check in checks)


def is_string_list(dtype: pa.DataType) -> bool:
    """Return whether a type holds lists of strings. Lists that are all empty have no item type."""
    return _is_list(dtype) and (is_string(dtype.value_type) or pa.types.is_null(dtype.value_type))


def may_be_image(dtype: pa.DataType) -> bool:
    """Return whether a type is bytes, or Hugging Face's struct of `bytes` and `path`."""
    if pa.types.is_struct(dtype):
        fields = {field.name: field.type for field in dtype}
        return fields.keys() == {"bytes", "path"} and _is_binary(fields["bytes"])
    return _is_binary(dtype)


def _is_binary(dtype: pa.DataType) -> bool:
    return dtype in (pa.binary(), pa.large_binary(), pa.binary_view())


def _is_list(dtype: pa.DataType) -> bool:
    checks = (pa.types.is_list, pa.types.is_large_list, pa.types.is_fixed_size_list)
    return any(check(dtype) for check in checks)
