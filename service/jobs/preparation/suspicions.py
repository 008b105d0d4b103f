"""Signs that a table is not what it seems."""

import json

import numpy as np
import polars as pl

from fitd.notice import Notice

_ROWS = 100_000


def sentinel(name: str, numbers: pl.Series) -> list[Notice]:
    """A whole number that recurs far outside a column's other values."""
    values, counts = np.unique(numbers.drop_nulls().to_numpy(), return_counts=True)
    if len(values) < 12:
        return []
    for end, neighbour in ((0, 1), (-1, -2)):
        value, count = values[end], counts[end]
        others = numbers.filter(numbers != value).to_numpy()
        spread = np.subtract(*np.percentile(others, [75, 25]))
        apart = abs(value - values[neighbour]) > 2 * spread > 0 and count > counts[neighbour]
        only_negative = end == 0 and value < 0 <= values[neighbour]
        if (apart or only_negative) and value.is_integer() and count >= max(3, len(numbers) / 1000):
            marks = json.dumps({name: [int(value)]}, ensure_ascii=False)
            message = (
                f"Column {name!r} holds {value:g} in {count} rows, far from its other values. If "
                f"that means missing, set `data.missing_values` to {marks}."
            )
            return [Notice(code="likely_sentinel", message=message, count=int(count))]
    return []


def leak(name: str, feature: pl.Series, target: pl.Series) -> list[Notice]:
    """A column that settles the target almost alone. Classes come as integers."""
    pairs = pl.DataFrame({"x": feature, "y": target}).drop_nulls()
    if len(pairs) < max(30, len(feature) / 2):
        return []
    pairs = pairs.gather_every(-(-len(pairs) // _ROWS))
    if not (_same_classes(pairs) if target.dtype.is_integer() else _same_numbers(pairs)):
        return []
    message = (
        f"Column {name!r} all but gives the target away. If it will not be known when you "
        "predict, add it to `data.exclude`."
    )
    return [Notice(code="target_leak", message=message)]


def _same_classes(pairs: pl.DataFrame) -> bool:
    if pairs["x"].dtype.is_numeric() and pairs["x"].n_unique() > len(pairs) / 10:
        # Sorted by the feature, each class then lies in one run.
        return (
            pairs.sort("x", pl.int_range(pl.len()).hash())["y"].rle().len() <= pairs["y"].n_unique()
        )
    if pairs["x"].n_unique() > len(pairs) / 5:
        return False
    guessed = pairs.group_by("x", "y").len().group_by("x").agg(pl.col("len").max())["len"].sum()
    trivial = pairs["y"].value_counts()["count"].to_numpy().max()
    return bool(len(pairs) - int(guessed) < 0.01 * (len(pairs) - trivial))


def _same_numbers(pairs: pl.DataFrame) -> bool:
    if not pairs["x"].dtype.is_numeric():
        return False
    return bool(abs(pairs.select(pl.corr("x", "y", method="spearman")).item()) > 0.995)
