"""Text to token ids, for any script."""

import numpy as np
import polars as pl
from numpy.typing import NDArray
from pydantic import BaseModel

PADDING, UNKNOWN = 0, 1

# The patterns use plain character ranges, so that every regex engine reads them alike.
# Thai, Lao, Myanmar, Khmer, kana and Han are written without spaces; symbols stand alone too.
_ALONE = (
    "$!?\u00a3\u00a5\u20ac\u0e01-\u0eff\u1000-\u109f\u1780-\u17ff\u2600-\u27bf"
    "\u3040-\u30ff\u3400-\u9fff\U0001f300-\U0001faff"
)
_BETWEEN = (
    "\\x00-\\x2f\\x3a-\\x40\\x5b-\\x60\\x7b-\\xbf"
    "\u060c\u061f\u0964\u0965\u2000-\u206f\u3000-\u303f\ufe0f"
)
_WORD = f"[^{_BETWEEN}{_ALONE}]+"


class Tokenizer(BaseModel, frozen=True):
    """Normalizes (NFKC), lowers the case, blanks out `strip`, and finds every `pattern`."""

    strip: str = "</?[a-z][^<>]*>"
    pattern: str = f"[{_ALONE}]|{_WORD}(?:'{_WORD})*"
    vocabulary: list[str] = []
    """A token's id is its place here. 0 is padding, and 1 any token that is not listed."""

    def tokens(self, texts: pl.Series) -> pl.Series:
        plain = texts.fill_null("").str.normalize("NFKC").str.to_lowercase()
        return plain.str.replace_all(self.strip, " ").str.extract_all(self.pattern)

    def ids(self, texts: pl.Series) -> tuple[NDArray[np.int32], NDArray[np.int64]]:
        """All the texts' ids end to end, and how many each text has."""
        tokens = self.tokens(texts)
        lengths = tokens.list.len().cast(pl.Int64)
        places = {token: place for place, token in enumerate(self.vocabulary)}
        flat = tokens.filter(lengths > 0).explode().cast(pl.String)
        ids = flat.replace_strict(places, default=UNKNOWN, return_dtype=pl.Int32)
        return ids.to_numpy(), lengths.to_numpy()
