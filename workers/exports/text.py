"""String processing in a TensorFlow graph, using only core operations, which every server has."""

import functools
import unicodedata
from collections.abc import Mapping, Sequence

import tensorflow as tf

from fitd.preprocessing import cells
from fitd.preprocessing.features import UNKNOWN, Tokenizer
from workers.modeling.tensors import Tensor

_CHARACTERS = [*map(chr, range(0x20000))]
_NUMBER = r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?"
_TIME = (
    r"^(\d{4})-(\d\d)(?:-(\d\d))?(?:[T ](\d\d):(\d\d)(?::(\d\d(?:\.\d+)?))?)?"
    r" ?(?:Z|([+-])(\d\d):?(\d\d)?)?$"
)


class TextOps:
    def __init__(self) -> None:
        self.tables: list[tf.lookup.StaticHashTable] = []
        """The lookup tables that were created. They must be saved with the graph."""

    def look_up(self, keys: Tensor, table: Mapping[str, int], default: int) -> Tensor:
        return self._table(list(table), list(table.values()), default).lookup(keys)

    def lowercase(self, strings: Tensor) -> Tensor:
        """Apply NFKC and lower case: map each character, compose accents, then fix final sigmas."""
        plain = _replace_and_join(tf.strings.unicode_split(strings, "UTF-8"), self._plain_forms)
        clusters = tf.strings.split(tf.strings.regex_replace(plain, r"\PM\pM*", "\\0\0"), "\0")
        composed = _replace_and_join(clusters, self._composed_forms)
        return tf.strings.regex_replace(composed, r"(\pL)\x{3c3}($|\PL)", "\\1\u03c2\\2")

    def fold(self, strings: Tensor) -> Tensor:
        """Do what `cells.fold` does, except for its respelling of numbers and clock times."""
        keys = tf.strings.strip(tf.strings.regex_replace(self.lowercase(strings), r"\s+", " "))
        for typographic, plain in cells.TYPOGRAPHY.items():
            keys = tf.strings.regex_replace(keys, typographic, plain)
        return keys

    def tokens(self, texts: Tensor, tokenizer: Tokenizer) -> tf.RaggedTensor:
        """Split `(rows,)` texts into ragged `(rows, tokens)` strings."""
        plain = tf.strings.regex_replace(self.lowercase(texts), tokenizer.strip, " ")
        # No token holds a space, so each is kept with one after it, and all else is dropped.
        spaced = tf.strings.regex_replace(plain, f"({tokenizer.pattern})|(?s:.)", r"\1 ")
        return tf.strings.split(spaced)

    def ids(self, texts: Tensor, tokenizer: Tokenizer) -> tf.RaggedTensor:
        tokens = self.tokens(texts, tokenizer)
        indices = {token: index for index, token in enumerate(tokenizer.vocabulary)}
        return tokens.with_flat_values(self.look_up(tokens.flat_values, indices, UNKNOWN))

    @functools.cached_property
    def _plain_forms(self) -> tf.lookup.StaticHashTable:
        forms = ((c, unicodedata.normalize("NFKC", c).lower()) for c in _CHARACTERS)
        changed = {character: form for character, form in forms if form != character}
        return self._table(list(changed), list(changed.values()), "")

    @functools.cached_property
    def _composed_forms(self) -> tf.lookup.StaticHashTable:
        decomposed = {
            unicodedata.normalize("NFD", c) for c in _CHARACTERS if unicodedata.decomposition(c)
        }
        keys = sorted(key for key in decomposed if len(key) > 1)
        return self._table(keys, [unicodedata.normalize("NFC", key) for key in keys], "")

    def _table(
        self, keys: Sequence[str], values: Sequence[object], default: object
    ) -> tf.lookup.StaticHashTable:
        with tf.init_scope():
            pairs = tf.lookup.KeyValueTensorInitializer(keys, values)
            self.tables.append(tf.lookup.StaticHashTable(pairs, default))
        return self.tables[-1]


def _replace_and_join(pieces: tf.RaggedTensor, table: tf.lookup.StaticHashTable) -> Tensor:
    """Replace the pieces that are in the table, and join each string's pieces again."""
    replacements = table.lookup(pieces.flat_values)
    replaced = pieces.with_flat_values(
        tf.where(replacements == "", pieces.flat_values, replacements)
    )
    return tf.strings.reduce_join(replaced, axis=-1)


def find_terms(tokens: tf.RaggedTensor) -> tuple[tf.RaggedTensor, tf.RaggedTensor]:
    """Do what `features.find_terms` does, with a ragged row for each text."""
    letters = tf.strings.unicode_split(" " + tokens.values + " ", "UTF-8")
    trigrams = tokens.with_values(tf.strings.ngrams(letters, 3, separator=""))
    return tf.strings.ngrams(tokens, [1, 2]), trigrams.merge_dims(1, 2)


def numbers(strings: Tensor) -> Tensor:
    """Parse strings as float64, with NaN for any that is not a plain number."""
    plain = tf.strings.regex_full_match(strings, _NUMBER)
    return tf.strings.to_number(tf.where(plain, strings, "nan"), tf.float64)


def unix_seconds(strings: Tensor) -> Tensor:
    """Parse ISO 8601 times. An empty string gives NaN, and any other string fails the request."""
    missing = strings == ""
    known = tf.reduce_all(missing | tf.strings.regex_full_match(strings, _TIME))
    with tf.control_dependencies([tf.Assert(known, ["Write times as 2024-01-31T09:30:00Z."])]):
        strings = tf.where(missing, "1970-01-01", strings)

    def part(template: str) -> Tensor:
        return tf.strings.to_number(tf.strings.regex_replace(strings, _TIME, template), tf.float64)

    year, month, day, hours, minutes, seconds = (part(rf"0\{group}") for group in range(1, 7))
    # Counted from March, so that a leap day comes last.
    year, month = year - tf.cast(month < 3, tf.float64), (month + 9) % 12
    days = 365 * year + year // 4 - year // 100 + year // 400 + (153 * month + 2) // 5
    days += tf.maximum(day, 1) - 719_469
    zone = part(r"\71") * (part(r"0\8") * 60 + part(r"0\9"))
    total = ((days * 24 + hours) * 60 + minutes - zone) * 60 + seconds
    return tf.where(missing, tf.constant(float("nan"), tf.float64), total)
