"""The result of resolving a spec."""

from collections.abc import Mapping
from typing import NamedTuple

from fitd.notice import Notice
from fitd.protocol.plan import DataPlan
from fitd.spec.job import ResolvedSpec


class Resolved(NamedTuple):
    """A job that is ready to queue. A worker needs nothing but its spec and its plan."""

    spec: ResolvedSpec
    plan: DataPlan
    warnings: list[Notice]
    cached_files: Mapping[str, int] = {}
    """The size of the preparation's entry in the cache, by its key."""
