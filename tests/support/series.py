"""Generated tables of many time series, in long form and sorted by series and time."""

from datetime import date, timedelta

import numpy as np
import polars as pl


def store_sales(stores: int = 2, items: int = 3, days: int = 120, seed: int = 0) -> pl.DataFrame:
    """Daily counts, from one a week to hundreds a day, which a promotion raises by 50% to 150%.

    Every fifth item goes on sale late. `region` and `family` are constant within a series.
    """
    random, day, tables = np.random.default_rng(seed), np.arange(days), []
    dates = pl.date_range(date(2023, 1, 2), date(2023, 1, 1) + timedelta(days), eager=True)
    sizes = random.lognormal(0, 0.4, stores)
    for item in range(items):
        rate, price = random.lognormal(1.5, 1.7), round(random.lognormal(1.5, 1) + 0.5, 2)
        week = 1 + random.uniform(0.1, 0.6) * np.array([-0.6, -0.6, -0.4, -0.2, 0.4, 1, 0.4])
        year = 1 + 0.3 * np.sin(2 * np.pi * day / 365.25 + item % 3)
        first = int(random.integers(days // 2, days * 3 // 4)) if item % 5 == 4 else 0
        for store, size in enumerate(sizes, start=1):
            promotion = np.repeat(random.random(days // 4 + 1) < 0.12, 4)[:days]
            drift = np.exp(np.cumsum(random.normal(0, 0.015, days)))
            lift = 1 + (0.5 + item % 3 / 2) * promotion
            mean = rate * size * week[day % 7] * year * drift * lift
            columns = {
                "date": dates,
                "store": store,
                "item": f"item-{item}",
                "region": ["north", "south"][store % 2],
                "family": ["food", "drink", "home"][item % 3],
                "promotion": promotion.astype(int),
                "price": np.round(price * (1 - 0.2 * promotion), 2),
                "sales": random.poisson(mean * random.gamma(25, 1 / 25, days)),
            }
            tables.append(pl.DataFrame(columns)[first:])
    return pl.concat(tables)


def monthly_demand(products: int, seed: int = 0) -> pl.DataFrame:
    """Three to ten years of months, each series with a trend, a season and a scale of its own."""
    random, tables = np.random.default_rng(seed), []
    months = pl.date_range(date(2014, 1, 1), date(2023, 12, 1), "1mo", eager=True)
    for product in range(products):
        month = np.arange(count := int(random.integers(36, len(months) + 1)))
        waves = [np.sin(2 * np.pi * n * month / 12 + random.uniform(0, 7)) / n for n in (1, 2, 3)]
        trend = np.cumsum(random.normal(random.normal(0.003, 0.006), 0.02, count))
        noise = random.normal(0, random.uniform(0.02, 0.12), count)
        logarithm = random.uniform(1, 14) + trend + random.uniform(0, 0.3) * sum(waves) + noise
        columns = {"month": months[-count:], "product": f"p{product}", "demand": np.exp(logarithm)}
        tables.append(pl.DataFrame(columns))
    return pl.concat(tables)
