"""The columns of a forecast's table by their roles, as the spec names them."""

import polars as pl

from fitd.errors import InvalidInputError
from fitd.notice import Notice
from fitd.preprocessing.features import Category, Number
from fitd.spec.data import Data, Text
from service.datasets.stored import Subset
from service.preparation.tables import data_checks, encoders
from service.preparation.tables.columns import JobColumns, warn_left_out

_UNUSABLE_TYPES = ("text", "time", "vector", "image")


class ForecastColumns:
    """Creating it checks the names in `data.forecast`, and that no column has two roles."""

    def __init__(self, data: Data, rows: Subset, warnings: list[Notice]) -> None:
        assert data.forecast
        self._columns = columns = JobColumns(data, rows, warnings)
        time, keys, self.known = (
            columns.match_all(getattr(data.forecast, field), "forecast", field)
            for field in ("time", "series", "known")
        )
        excluded = columns.match_all(data.exclude, "exclude")
        roles = dict.fromkeys(columns.targets, "is a target") | dict.fromkeys(
            time, "holds the time"
        )
        _refuse_other_roles("series", keys, roles)
        roles |= dict.fromkeys(keys, "is in `data.forecast.series`")
        roles |= dict.fromkeys(excluded, "is in `data.exclude`")
        roles |= {
            name: f"has the type {columns.type(name)}, not number or category (see `data.types`)"
            for name in self.known
            if columns.type(name) in _UNUSABLE_TYPES and name not in roles
        }
        _refuse_other_roles("known", self.known, roles)

        self.targets, self.time = ([*map(columns.source, n)] for n in (columns.targets, time))
        self.keys = [columns.source(name) for name in keys]
        self._key_names = keys
        others = columns.feature_names([*time, *keys, *self.known], warnings)
        describing = [name for name in keys if data.features is None and name not in excluded]
        self._features = list(dict.fromkeys([*others, *self.known, *describing]))
        self.names = [*columns.targets, *time, *keys, *self._features]
        """Every column that the job reads."""

    def fit_encoders(self, train: pl.DataFrame, warnings: list[Notice]) -> list[Number | Category]:
        """Return an encoder for each usable column besides the targets. Warn of the others."""
        features: list[Number | Category] = []
        unused = []
        for name in self._features:
            source, kind = self._columns.source(name), self._columns.type(name)
            kind = "category" if kind == "tags" or name in self._key_names else kind
            is_usable = kind not in _UNUSABLE_TYPES
            feature = is_usable and encoders.fit_encoder(source, kind, train[:, [name]], Text())
            if isinstance(feature, Number):
                warnings += data_checks.warn_of_sentinel(name, feature.numbers(train))
            if isinstance(feature, Number | Category):
                features.append(feature)
            elif name not in self._key_names:
                unused.append(name)
        remedy = "If one holds the time, name it in `data.forecast.time`."
        warnings += warn_left_out(
            unused, "they are constant, or hold text, times, lists or images", remedy
        )
        return features


def _refuse_other_roles(field: str, names: list[str], roles: dict[str, str]) -> None:
    if name := next((name for name in names if name in roles), None):
        raise InvalidInputError(
            f"{name!r} {roles[name]}, so it cannot be in `data.forecast.{field}`. Remove it there.",
            pointer=f"/data/forecast/{field}",
        )
