"""How far the uploads of one dataset may inflate, over all their archives together."""

from fitd.errors import TooLargeError
from service.limits import MIB, Limits

RATIO_FREE_BYTES = 256 * MIB
"""Small files may inflate by any ratio: an array of zeros does, and harms nobody."""


class Allowance:
    def __init__(self, uploaded_bytes: int, limits: Limits) -> None:
        self._uploaded = uploaded_bytes
        self._limits = limits
        self._bytes = 0
        self._entries = 0

    @property
    def most_bytes(self) -> int:
        by_ratio = max(RATIO_FREE_BYTES, self._limits.inflation_ratio * self._uploaded)
        return min(self._limits.inflated_bytes, by_ratio)

    def check_bytes(self, more: int, subject: str = "The upload", remedy: str = "") -> None:
        """Raises `TooLargeError` unless `more` bytes could still be spent."""
        total, limits = self._bytes + more, self._limits
        if total > limits.inflated_bytes:
            raise past_limit(
                f"{subject} inflates to more than {limits.inflated_bytes:,} bytes",
                "inflated_bytes",
                remedy or "Upload less data",
            )
        if total > self.most_bytes:
            raise past_limit(
                f"{subject} inflates to more than {limits.inflation_ratio:,} times its size",
                "inflation_ratio",
                remedy or "Upload it uncompressed",
            )

    def spend_bytes(self, count: int, subject: str = "The upload", remedy: str = "") -> None:
        self.check_bytes(count, subject, remedy)
        self._bytes += count

    def spend_entries(self, count: int) -> None:
        self._entries += count
        if self._entries > self._limits.archive_entries:
            raise past_limit(
                f"The archive has more than {self._limits.archive_entries:,} entries",
                "archive_entries",
                "Upload fewer files",
            )


def past_limit(cause: str, limit: str, remedy: str) -> TooLargeError:
    return TooLargeError(
        f"{cause}, which is past the limit {limit}. {remedy}, or raise FITD_MAX_{limit.upper()}."
    )
