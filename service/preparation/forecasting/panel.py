"""Fitting a `Panel`: the role and the encoder of each column, and how windows are normalized."""

from dataclasses import dataclass
from itertools import accumulate

import numpy as np
import polars as pl

from fitd.errors import InvalidInputError
from fitd.notice import Notice
from fitd.preprocessing.clock import Clock
from fitd.preprocessing.columns import Source
from fitd.preprocessing.features import CYCLE_SECONDS, Category, Cycle, Number, unix_seconds
from fitd.preprocessing.grid import Grid, Indices
from fitd.preprocessing.horizon import WindowNormalization
from fitd.preprocessing.panel import Panel
from service.preparation.forecasting.columns import ForecastColumns

_MAX_STATIC_CATEGORIES = 64
_MIN_SERIES_PER_CATEGORY = 2
_MIN_CYCLES = 2
"""From a single year, a model would learn that year's weather and not the seasons."""
_MAX_SPREAD_WITHIN_SERIES = 0.5
"""A column is centered on each window if it varies less than this within series, as prices do."""
_MIN_VARIATION, _MAX_VARIATION = 1e-3, 1.0
_SMALL_SERIES_QUANTILE = 0.1
_MAX_STEADY_CHANGE = 0.2


@dataclass(frozen=True)
class PanelFitter:
    columns: ForecastColumns
    grid: Grid
    train_rows: Indices
    """The grid's rows that the training windows cover."""

    def fit(
        self, clock: Clock | None, window: int, ahead: int, warnings: list[Notice]
    ) -> tuple[Panel, WindowNormalization]:
        columns, train = self.columns, self.grid.table[self.train_rows]
        targets = [
            Number(**dict(target), fill=self._median(target), mean=0, std=1)
            for target in columns.targets
        ]
        static: list[Number | Category] = []
        covariates: list[Number | Category] = []
        centered = []
        for feature in columns.fit_encoders(train, warnings):
            if self._is_static(feature):
                static += self._fit_static(feature)
            elif isinstance(feature, Number) and (own := self._fit_centered(feature)):
                covariates.append(own)
                centered.append(own.column)
            elif isinstance(feature, Number) and feature.column not in columns.known:
                covariates.append(feature.model_copy(update={"flag_missing": False}))
            else:
                covariates.append(feature)
        panel = Panel(
            features=[*targets, *covariates, *static],
            targets=len(targets),
            keys=columns.keys,
            known=[feature.column for feature in covariates if feature.column in columns.known],
            static=[feature.column for feature in static],
            clock=clock,
            cycles=self._find_cycles() if clock and clock.form != "number" else [],
            window=window,
            ahead=ahead,
        )
        return panel, self._fit_normalization(panel, centered)

    def _median(self, target: Source) -> float:
        return float(np.nanmedian(target.numbers(self.grid.table).to_numpy()[self.train_rows]))

    def _by_series(self, values: pl.Series, **statistics: pl.Expr) -> pl.DataFrame:
        """Return these statistics of the column `value`, over each series' training rows."""
        table = pl.DataFrame({"value": values, "series": self.grid.series})[self.train_rows]
        return table.drop_nulls().group_by("series", maintain_order=True).agg(**statistics)

    def _is_static(self, feature: Number | Category) -> bool:
        """Return whether the column has one value in each series, and not just on a few days."""
        if len(self.grid.starts) == 1 or feature.column in self.columns.known:
            return False
        cells = pl.DataFrame({"value": feature.labels(self.grid.table), "series": self.grid.series})
        counts = (
            cells.filter(self.grid.rows.is_not_null())
            .group_by("series")
            .agg(
                distinct=pl.col("value").drop_nulls().n_unique(),
                filled=pl.count("value"),
                rows=pl.len(),
            )
            .filter(pl.col("filled") > 0)
        )
        # It may also be given just once, as in the first row of each group in a report.
        is_filled = 2 * counts["filled"].sum() > counts["rows"].sum() or counts["filled"].max() == 1
        return counts["distinct"].max() == 1 and is_filled

    def _fit_static(self, feature: Number | Category) -> list[Number | Category]:
        """Return the encoder of a static column, or none if it only gives each series a name.

        What a model learns of a name is of no use to any other series.
        """
        read = feature.numbers if isinstance(feature, Number) else feature.labels
        values = self._by_series(read(self.grid.table), value=pl.first("value"))["value"]
        if isinstance(feature, Number):
            return [
                feature.model_copy(update={"flag_missing": len(values) < len(self.grid.starts)})
            ]
        counts = values.value_counts().sort(["count", "value"], descending=[True, False])
        shared = counts.filter(pl.col("count") >= _MIN_SERIES_PER_CATEGORY)["value"]
        categories = feature.distinct(shared.head(_MAX_STATIC_CATEGORIES))
        return [feature.model_copy(update={"categories": categories})] if categories else []

    def _fit_centered(self, feature: Number) -> Number | None:
        """Return an encoder in units of the column's changes, if its level differs by series.

        A positive column is taken as a logarithm, so that a tenth off is the same at any price.
        """
        if len(self.grid.starts) == 1 or feature.seen is None:
            return None
        squash = feature.seen[0] / 10 if feature.seen[0] > 0 else feature.squash
        values = feature.numbers(self.grid.table)
        values = (values / squash).arcsinh() if squash else values
        variances = self._by_series(values, variance=pl.var("value", ddof=0))["variance"].to_numpy()
        within, trained = np.sqrt(variances.mean()), values.to_numpy()[self.train_rows]
        if not 1e-6 < within / (np.nanstd(trained) or 1) < _MAX_SPREAD_WITHIN_SERIES:
            return None
        fields = {"squash": squash, "mean": float(np.nanmean(trained)), "std": float(within)}
        return feature.model_copy(update=fields | {"flag_missing": False})

    def _find_cycles(self) -> list[Cycle]:
        assert self.grid.times is not None
        seconds = unix_seconds(self.grid.times.gather(self.train_rows))
        longest = seconds[self.grid.series[self.train_rows] == self._longest_series]
        step, span = np.median(np.diff(longest)), np.ptp(seconds)
        return [c for c, length in CYCLE_SECONDS.items() if 2 * step < length <= span / _MIN_CYCLES]

    @property
    def _longest_series(self) -> int:
        return int(np.bincount(self.grid.series[self.train_rows]).argmax())

    def _fit_normalization(self, panel: Panel, centered: list[str]) -> WindowNormalization:
        variation, fallback, non_negative = [], [], []
        for target in self.columns.targets:
            value = pl.col("value")
            found = self._by_series(
                target.numbers(self.grid.table), mean=value.mean(), std=value.std(), low=value.min()
            )
            mean, std = found.filter(pl.col("std") > 0)["mean", "std"].to_numpy().T
            if not len(std):
                raise InvalidInputError(
                    f"{target.column!r} never changes within a series' training rows: there is "
                    "nothing to learn. Check the target and `data.forecast.series`.",
                    pointer="/data/target",
                )
            ratio = np.median(std / np.maximum(np.abs(mean), std))
            variation.append(float(np.clip(ratio, _MIN_VARIATION, _MAX_VARIATION)))
            fallback.append(float(np.quantile(std, _SMALL_SERIES_QUANTILE)))
            non_negative.append(bool((found["low"] >= 0).all()))

        channels = panel.channels
        now = _first_channels(panel.covariates, channels.covariates.start)
        later = _first_channels(panel.known_features, channels.ahead.start)
        return WindowNormalization(
            variation=variation,
            fallback_scale=fallback,
            non_negative=non_negative,
            steady={} if panel.keys else self._find_steady(),
            centered={at[n]: now[n] for at in (now, later) for n in centered if n in at},
            static_start=channels.static.start,
            ahead_start=channels.ahead.start,
        )

    def _find_steady(self) -> dict[int, tuple[float, float]]:
        """Return the mean and deviation of each target that is alike in both halves of training.

        Such a target, as a temperature is, tends to return to its mean.
        """
        steady = {}
        for index, target in enumerate(self.columns.targets):
            values = target.numbers(self.grid.table).gather(self.train_rows).drop_nulls().to_numpy()
            (early, late), deviation = np.array_split(values, 2), float(values.std())
            change = max(abs(early.mean() - late.mean()), abs(early.std() - late.std()))
            if change < _MAX_STEADY_CHANGE * deviation:
                steady[index] = (float(values.mean()), deviation)
        return steady


def _first_channels(features: list[Number | Category], start: int) -> dict[str, int]:
    starts = accumulate((feature.width for feature in features), initial=start)
    return dict(zip((feature.column for feature in features), starts, strict=False))
