"""Counts a column's distinct values in bounded memory."""

import polars as pl


class DistinctCounter:
    """Counts distinct hashes: exactly up to `capacity`, and by adaptive sampling beyond it.

    Whenever there are too many, it keeps half as many as before: those with the smallest values.
    """

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._hashes: list[pl.Series] = []
        self._held = self._seen = self._halvings = 0
        self._has_repeats = False

    def add(self, values: pl.Series) -> None:
        self._seen += len(values)
        self._hashes.append(self._unique(self._sample(values.hash())))
        self._held += len(self._hashes[-1])
        if self._held > 2 * self._capacity:
            self._compact()

    def count(self) -> int:
        self._compact()
        estimate = min(self._held << self._halvings, self._seen)
        # A column of ids must come out as all distinct, and not as nearly so.
        return self._seen if not self._has_repeats and estimate > 0.9 * self._seen else estimate

    def _compact(self) -> None:
        hashes = self._unique(pl.concat(self._hashes))
        while len(hashes) > self._capacity:
            self._halvings += 1
            hashes = self._sample(hashes)
        self._hashes, self._held = [hashes], len(hashes)

    def _sample(self, hashes: pl.Series) -> pl.Series:
        return hashes.filter(hashes < 2 ** (64 - self._halvings)) if self._halvings else hashes

    def _unique(self, hashes: pl.Series) -> pl.Series:
        unique = hashes.unique()
        self._has_repeats |= len(unique) < len(hashes)
        return unique
