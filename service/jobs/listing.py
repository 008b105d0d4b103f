"""Listing jobs: filtering them, and sorting them by a final score.

A job's row is large, so the queries find a page's numbers in indexes and short tables, and read
only that page's rows.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime

import sqlalchemy as sa

from fitd.errors import InvalidInputError
from fitd.protocol.plan import Part
from fitd.protocol.training import Result
from service.db.database import Row, Transaction
from service.db.pages import Page, find_number
from service.db.tables import datasets, job_datasets, job_metadata, job_scores, job_search, jobs
from service.jobs import records
from service.jobs.records import JobView

_PREFIXES: dict[Part, str] = {"train": "", "validation": "val_", "test": "test_"}
_MAX_KEY_LENGTH = 400
"""A longer key might not fit into an entry of PostgreSQL's B-trees."""
_TIME_RESOLUTION = 1e-6
"""The API shows a time rounded to this. A job is neither before nor after its own `created_at`."""


@dataclass(frozen=True)
class Filters:
    """What a job must match to be listed. None matches every job."""

    columns: Mapping[str, str | None]
    metadata: Mapping[str, str]
    dataset: str | None
    search: str | None
    created_after: datetime | None
    created_before: datetime | None


def record_scores(tx: Transaction, job: Row, result: Result) -> None:
    """Make a job's final scores available for sorting."""
    by_key = {
        prefix + name: value
        for part, prefix in _PREFIXES.items()
        for name, value in result.scores.get(part, {}).items()
        if value is not None and math.isfinite(value) and len(prefix + name) <= _MAX_KEY_LENGTH
    }
    if rows := [{"job_number": job.number, "key": k, "value": v} for k, v in by_key.items()]:
        tx.run(job_scores.insert(), rows)


def list_jobs(
    tx: Transaction, limit: int, after: str | None, filters: Filters, sort: str | None
) -> Page[JobView]:
    """Return a page of the jobs that match, by the score `sort` and otherwise newest first."""
    columns = [jobs.c[name] == v for name, v in filters.columns.items() if v is not None]
    subsets, numbers = list(_select_subsets(tx, filters)), list[int]()
    last = None if after is None else find_number(tx, jobs, after)
    newest = sa.select(jobs.c.number).where(*columns, *map(jobs.c.number.in_, subsets))
    if sort is not None:
        has_key, number = job_scores.c.key == _parse_key(sort), job_scores.c.job_number
        score = tx.scalar(sa.select(job_scores.c.value).where(has_key, number == last))
        if last is None or score is not None:
            query = _by_score(sort.startswith("-"), score, last)
            query = query.where(has_key, *map(number.in_, subsets))
            query = query.join(jobs).where(*columns) if columns else query
            numbers, last = list(tx.run(query.limit(limit + 1)).scalars()), None
        newest = newest.where(~sa.exists().where(has_key, number == jobs.c.number))
    if last is not None:
        newest = newest.where(jobs.c.number < last)
    if missing := limit + 1 - len(numbers):
        numbers += tx.run(newest.order_by(jobs.c.number.desc()).limit(missing)).scalars()
    return Page(data=records.read_views(tx, numbers[:limit]), has_more=len(numbers) > limit)


def _parse_key(sort: str) -> str:
    key = sort.removeprefix("-")
    if not key[:1].isalpha() or key in JobView.model_fields:
        raise InvalidInputError(
            f"Jobs cannot be sorted by {sort[:100]!r}. Give a final score, such as val_loss for "
            "the lowest first, or -val_accuracy for the highest first.",
            pointer="/sort",
        )
    return key


def _by_score(descending: bool, score: float | None, number: int | None) -> sa.Select[int]:
    """Return the query for the jobs that follow the one with this score and number, if any."""
    order = job_scores.c.value, job_scores.c.job_number
    query = sa.select(job_scores.c.job_number)
    if number is not None:
        place = sa.tuple_(*order)
        query = query.where(place < (score, number) if descending else place > (score, number))
    return query.order_by(*(column.desc() if descending else column for column in order))


def _select_subsets(tx: Transaction, filters: Filters) -> Iterator[sa.Select[int]]:
    """Yield a query for the numbers of the jobs that match, for each filter but the `columns`."""
    job = jobs.alias()
    numbers = sa.select(job.c.number)
    for key, value in filters.metadata.items():
        has_entry = (job_metadata.c.key == key) & (job_metadata.c.value == value)
        yield numbers.join(job_metadata).where(has_entry)
    if filters.dataset is not None:
        # Given the ids themselves, PostgreSQL knows whether many jobs have them or few.
        named = tx.run(sa.select(datasets.c.id).where(datasets.c.name == filters.dataset))
        ids = [filters.dataset, *named.scalars()]
        yield numbers.join(job_datasets).where(job_datasets.c.dataset_id.in_(ids))
    if filters.search:
        yield sa.select(job_search.c.job_number).where(_contains(filters.search.casefold()))
    if time := filters.created_after:
        yield numbers.where(job.c.created_at > _to_seconds(time) + _TIME_RESOLUTION)
    if time := filters.created_before:
        yield numbers.where(job.c.created_at < _to_seconds(time) - _TIME_RESOLUTION)


def _contains(text: str) -> sa.ColumnElement[bool]:
    if "\x00" in text:  # No name has this, and SQLite would take it for the pattern's end.
        return sa.false()
    return sa.or_(*(one.contains(text, autoescape=True) for one in job_search.c["id", "name"]))


def _to_seconds(time: datetime) -> float:
    return time.replace(tzinfo=time.tzinfo or UTC).timestamp()
