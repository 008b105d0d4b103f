"""The JSON that the service and its workers exchange. It is not part of the public API.

A worker claims a job, and then reports messages about it until it ends (`training`). It claims
predictions and evaluations separately (`inference`), and small predictions take a WebSocket instead
(`online`). Data travels as a `plan`, which refers to `files` in the service's storage.
"""

from typing import Annotated

from pydantic import Field

VERSION = 9
VERSION_HEADER = "Fitd-Protocol"
LEASE_HEADER = "Fitd-Lease"

Lease = Annotated[str, Field(min_length=16, max_length=64)]
"""A token that the worker generates, so that repeating a claim finds the same work."""
