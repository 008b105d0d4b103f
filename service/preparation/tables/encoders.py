"""Fitting the encoder of one column, from a table that holds the column's training rows.

These functions return None for a column that a model could learn nothing from, such as a constant.
"""

import math
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fitd.errors import InvalidInputError
from fitd.preprocessing import features, lists
from fitd.preprocessing.columns import Source
from fitd.preprocessing.features import (
    Bins,
    Category,
    Cycle,
    Feature,
    Number,
    Tags,
    Terms,
    TfIdf,
    Time,
    Tokenizer,
    Tokens,
    Vector,
    Words,
)
from fitd.spec.data import Text

MAX_TERMS = 8192
_HEAVY_SKEW = 2
_BIN_SCALE = 1 / 3
"""Beside the standardized number, bins are small, so that a model learns the smooth part first."""
_FEW_CATEGORIES, _MAX_CATEGORIES, _MIN_ROWS_PER_CATEGORY = 32, 256, 5
_MAX_TEXTS_TO_SAMPLE = 200_000
_MAX_DEFAULT_SEQUENCE_LENGTH = 512


def fit_encoder(source: Source, kind: str, table: pl.DataFrame, text: Text) -> Feature | None:
    """Fit the encoder that suits `kind`, the column's type."""
    if kind == "number" or (kind == "id" and table.dtypes[0].is_numeric()):
        return _fit_number(source, table)
    if kind == "time":
        return _fit_time(source, table)
    if kind == "text" and text.tf_idf:
        return fit_tf_idf(source, table, text.max_tokens or MAX_TERMS)
    if kind == "text":
        return _fit_bag_of_words(source, table, text)
    if kind == "tags":
        return _fit_tags(source, table)
    if kind == "vector":
        return _fit_vector(source, table)
    return _fit_category(source, table)


def fit_unscaled(source: Source, kind: str, table: pl.DataFrame) -> Number | Vector:
    """Fit an encoder that passes numbers or vectors on as they are, even constant ones."""
    if kind == "vector":
        width = _vector_width(source, table)
        return Vector(**dict(source), mean=[0] * width, std=[1] * width)
    values = source.numbers(table).drop_nulls().to_numpy()
    fill = float(np.median(values)) if len(values) else 0
    return Number(**dict(source), fill=fill, mean=0, std=1)


def fit_category_ids(source: Source, table: pl.DataFrame, first_id: int) -> Category:
    """Give every category an id for an Embedding, the most frequent first."""
    categories = source.distinct(_sorted_counts(source.labels(table).drop_nulls())["value"])
    return Category(**dict(source), categories=categories, first_id=first_id)


def _fit_number(source: Source, table: pl.DataFrame) -> Number | None:
    """Fit a standardization. A heavily skewed column goes through `arcsinh` first."""
    numbers = source.numbers(table)
    if (distinct := numbers.n_unique()) < 2:
        return None
    values = numbers.drop_nulls().to_numpy()
    fill, squash, seen = float(np.median(values)), None, (values.min(), values.max())
    if distinct > 10 and abs(numbers.skew() or 0) > _HEAVY_SKEW:
        squash = float(np.median(np.abs(values[values != 0])))
        values = np.arcsinh(values / squash)
    mean, std = mean_and_std(values)
    flag = numbers.has_nulls()
    return Number(
        **dict(source), fill=fill, squash=squash, mean=mean, std=std, flag_missing=flag, seen=seen
    )


def add_bins(number: Number, table: pl.DataFrame, bins: int) -> Number:
    """Give a number up to `bins` quantile bins. Repeated values leave fewer, or none."""
    values = number.numbers(table).drop_nulls().to_numpy()
    if not len(values):
        return number
    # In a column that is mostly one value, such as zero, the other values still get their bins.
    distinct, counts = np.unique(values, return_counts=True)
    ranks = np.minimum(counts, math.ceil(len(values) / bins)).cumsum()
    edges = np.unique(distinct[ranks.searchsorted(np.linspace(0, ranks[-1], bins + 1))])
    if len(edges) < 3:
        return number
    plain = Bins(edges=edges.tolist(), means=[0] * (len(edges) - 1), scale=1)
    means = plain.encode(values).mean(axis=0).round(4).tolist()
    fitted = Bins(edges=plain.edges, means=means, scale=_BIN_SCALE)
    return number.model_copy(update={"bins": fitted})


def mean_and_std(values: NDArray[Any]) -> tuple[float, float]:
    """Return the mean and the standard deviation, which is taken as 1 if all values are equal."""
    return float(values.mean()), float(values.std()) if np.ptp(values) else 1.0


def _fit_category(source: Source, table: pl.DataFrame) -> Category | None:
    """Fit a one-hot encoding. Of more than a few categories, the rare ones are dropped."""
    labels = source.labels(table)
    categories = _frequent(source, labels)
    if labels.n_unique() < 2 or not categories:
        return None
    return Category(**dict(source), categories=categories)


def _fit_tags(source: Source, table: pl.DataFrame) -> Tags | None:
    categories = _frequent(source, source.tags(table).explode())
    return Tags(**dict(source), categories=categories) if categories else None


def _frequent(source: Source, labels: pl.Series) -> list[str]:
    counts = _sorted_counts(labels.drop_nulls())
    if len(counts) > _FEW_CATEGORIES:
        counts = counts.filter(pl.col("count") >= _MIN_ROWS_PER_CATEGORY)
    return source.distinct(counts["value"].head(_MAX_CATEGORIES))


def _fit_vector(source: Source, table: pl.DataFrame) -> Vector | None:
    vectors = source.vectors(table, _vector_width(source, table))
    vectors = vectors[~np.isnan(vectors[:, 0])]
    varies = np.ptp(vectors, axis=0) > 0
    mean, std = vectors.mean(axis=0, dtype=np.float64), vectors.std(axis=0, dtype=np.float64)
    encoder = Vector(**dict(source), mean=mean.tolist(), std=np.where(varies, std, 1).tolist())
    return encoder if varies.any() else None


def _vector_width(source: Source, table: pl.DataFrame) -> int:
    lengths = lists.parse_vectors(table[source.column].drop_nulls().head(100)).list.len()
    if not (lengths := lengths.filter(lengths > 0)).count():
        raise InvalidInputError(f"Column {source.column!r} holds no list of numbers.")
    return int(lengths.mode().min())  # type: ignore[arg-type]


def _fit_time(source: Source, table: pl.DataFrame) -> Time | None:
    seconds = features.unix_seconds(source.times(table).drop_nulls())
    if len(np.unique(seconds)) < 2:
        return None
    mean, std = mean_and_std(seconds)
    return Time(**dict(source), mean=mean, std=std, cycles=find_cycles(seconds))


def find_cycles(seconds: NDArray[Any]) -> list[Cycle]:
    """Return the cycles, such as the week, that the times cover fully and in over two steps."""
    distinct = np.unique(seconds)
    step, span = np.median(np.diff(distinct)), distinct[-1] - distinct[0]
    return [cycle for cycle, length in features.CYCLE_SECONDS.items() if 2 * step < length <= span]


def _fit_bag_of_words(source: Source, table: pl.DataFrame, text: Text) -> Words | None:
    tokens = _tokenize_sample(source, table).list.unique()
    tokenizer = _fit_tokenizer(tokens, text.max_tokens or 1000, min_count=3)
    return Words(**dict(source), tokenizer=tokenizer) if len(tokenizer.vocabulary) > 2 else None


def fit_tf_idf(source: Source, table: pl.DataFrame, max_terms: int) -> TfIdf | None:
    """Choose the most frequent terms. Half may be trigrams, and words take what those leave."""
    tokens = _tokenize_sample(source, table)
    words, trigrams = features.find_terms(tokens)
    trigram_terms = _fit_terms(trigrams, len(tokens), max_terms // 2)
    word_terms = _fit_terms(words, len(tokens), max_terms - len(trigram_terms.terms))
    encoder = TfIdf(**dict(source), words=word_terms, trigrams=trigram_terms)
    return encoder if word_terms.terms and trigram_terms.terms else None


def _fit_terms(found: pl.DataFrame, texts: int, limit: int) -> Terms:
    counts = _sorted_counts(found.unique()["term"]).filter(pl.col("count") > 1).head(limit)
    idf = np.log((1 + texts) / (1 + counts["count"].to_numpy())) + 1
    return Terms(terms=counts["value"].to_list(), idf=idf.round(3).tolist())


def fit_tokens(source: Source, table: pl.DataFrame, text: Text, max_tokens: int) -> Tokens:
    """Fit the encoding of a text as token ids. By default, 95% of the texts fit in a sequence."""
    tokens = _tokenize_sample(source, table)
    length = int(np.percentile(tokens.list.len().to_numpy(), 95))
    return Tokens(
        **dict(source),
        tokenizer=_fit_tokenizer(tokens, max_tokens, min_count=2 if len(tokens) > 1000 else 1),
        sequence_length=text.sequence_length or min(max(length, 8), _MAX_DEFAULT_SEQUENCE_LENGTH),
        padding=text.padding,
        truncating=text.truncating,
    )


def _tokenize_sample(source: Source, table: pl.DataFrame) -> pl.Series:
    sample = table.gather_every(math.ceil(len(table) / _MAX_TEXTS_TO_SAMPLE))
    return Tokenizer().tokens(source.labels(sample))


def _fit_tokenizer(tokens: pl.Series, max_tokens: int, min_count: int) -> Tokenizer:
    counts = _sorted_counts(tokens.explode().drop_nulls()).filter(pl.col("count") >= min_count)
    return Tokenizer(vocabulary=["", "[UNK]", *counts["value"].head(max_tokens - 2)])


def _sorted_counts(values: pl.Series) -> pl.DataFrame:
    """Return each `value` and its `count`, the most frequent first."""
    counts = values.alias("value").value_counts()
    return counts.sort(["count", "value"], descending=[True, False])
