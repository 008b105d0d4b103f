"""fitd's default for texts, beside TF-IDF with logistic regression and the preset `cnn`.

    python -m benchmarks.texts [NAME ...]

The files are found through FITD_TEST_DATA. Each figure is the accuracy on the test rows.
"""

import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import polars as pl
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline, make_union

from benchmarks.figures import row
from tests.support.cluster import DATA, Api, temporary
from tests.support.samples import upload

Parts = tuple[pl.DataFrame, pl.DataFrame]


def banking(train: str) -> Parts:
    files = DATA / "banking77" / train, DATA / "banking77/test.csv.gz"
    first, second = (pl.read_csv(file).rename({"category": "label"}) for file in files)
    return first, second


def imdb(rows: int) -> Parts:
    train, test = (pl.read_csv(DATA / f"imdb_{part}.csv.gz") for part in ("train", "test"))
    return train[np.random.RandomState(0).permutation(len(train))[:rows]], test


def spam() -> Parts:
    table = pl.read_csv(DATA / "tables/spam.csv", encoding="latin1").select(text="v2", label="v1")
    order = np.random.RandomState(0).permutation(len(table))
    return table[order[len(table) // 5 :]], table[order[: len(table) // 5]]


TEXTS: dict[str, Callable[[], Parts]] = {
    "banking-10": lambda: banking("train_10.csv"),
    "banking": lambda: banking("train.csv.gz"),
    "spam": spam,
    "imdb-2000": lambda: imdb(2000),
    "imdb": lambda: imdb(25_000),
}


def score_tf_idf(train: pl.DataFrame, test: pl.DataFrame) -> float:
    words = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True)
    letters = TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 4), sublinear_tf=True)
    model = make_pipeline(make_union(words, letters), LogisticRegression(C=10, max_iter=300))
    return float(model.fit(train["text"], train["label"]).score(test["text"], test["label"]))


def score_fitd(api: Api, data: dict[str, Any], **fields: Any) -> str:
    started = time.perf_counter()
    scores = api.train({"data": data, "seed": 0, **fields})["result"]["scores"]["test"]
    return f"{scores['accuracy']:.3f} in {time.perf_counter() - started:.0f} s"


def main(names: list[str]) -> None:
    row("Data", "The default", "`cnn`", "TF-IDF")
    with temporary() as cluster:
        cluster.up()
        for name in names or TEXTS:
            parts, api = TEXTS[name](), cluster.api
            train, test = (upload(api, part.write_csv().encode(), "texts.csv") for part in parts)
            data = {"dataset": train, "test_dataset": test, "target": "label"}
            ours = score_fitd(api, data), score_fitd(api, data, model="cnn")
            row(name, *ours, f"{score_tf_idf(*parts):.3f}")


if __name__ == "__main__":
    main(sys.argv[1:])
