from dataclasses import dataclass
from functools import partial
from itertools import count

import polars as pl
import pytest

from service.datasets.profile import Profile, ReadOptions
from service.datasets.readers.archives.budget import ExtractionBudget
from service.datasets.readers.tables.context import ReadContext, WarningCollector
from service.datasets.readers.tables.formats.detection import open_table
from service.datasets.readers.tables.images.index import ImageIndex
from service.datasets.readers.tables.reader import read_table
from service.datasets.readers.tables.staging import TableFile
from service.limits import Limits


@dataclass
class StoredTable:
    profile: Profile
    frame: pl.DataFrame
    original: pl.DataFrame | None

    @property
    def values(self):
        return self.frame.to_dict(as_series=False)

    @property
    def types(self):
        return {column.name: column.type for column in self.profile.columns}

    @property
    def warnings(self):
        """The line numbers of each warning, keyed by its code."""
        return {notice.code: notice.lines for notice in self.profile.warnings}

    def message(self, code):
        return next(notice.message for notice in self.profile.warnings if notice.code == code)


@pytest.fixture
def read(tmp_path):
    """Read text, bytes, or a dict of them by part, and check that no other file is left."""
    numbers = count()

    def read(content, *, model_columns=(), limits=None, **options):
        into = tmp_path / str(next(numbers))
        into.mkdir()
        files, limits = {}, limits or Limits()
        for part, data in (content if isinstance(content, dict) else {"train": content}).items():
            path = tmp_path / f"{into.name}-{part}"
            path.write_bytes(data.encode() if isinstance(data, str) else data)
            budget = ExtractionBudget(path.stat().st_size, limits)
            files[part] = [TableFile(f"{part}.csv", partial(open_table, path, budget))]
        context = ReadContext(
            ReadOptions(**options), limits, model_columns, WarningCollector(), budget
        )
        try:
            profile = read_table(files, into, context, ImageIndex(), may_shard=False)
        except Exception:
            assert not list(into.iterdir())
            raise
        frames = {path.name: pl.read_parquet(path) for path in into.iterdir()}
        assert frames.keys() <= {"table.parquet", "original.parquet"}
        return StoredTable(profile, frames["table.parquet"], frames.get("original.parquet"))

    return read
