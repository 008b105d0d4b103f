"""The encodings and the training that the default model of a table or a text is given."""

import numpy as np
import polars as pl
import pytest

from fitd.preprocessing.document import Preprocessing
from tests.support.numeric import assert_allclose
from tests.support.samples import as_csv, customers, upload


def encode(preprocessing, **columns):
    return Preprocessing.model_validate(preprocessing).inputs["input"].encode(pl.DataFrame(columns))


def test_bins_rise_between_quantiles_even_in_a_column_that_is_mostly_zero(prepare):
    amounts = [0] * 160 + list(range(1, 41))
    rows = [{"amount": amount, "y": n % 2} for n, amount in enumerate(amounts)]
    preprocessing = prepare(rows, target="y", bins=10)[1]
    edges = preprocessing["input"]["features"][0]["bins"]["edges"]
    assert edges == [0, 4, 10, 16, 22, 28, 34, 40]

    assert_allclose(encode(preprocessing, amount=amounts)[:, 1:].mean(axis=0), [0] * 7, atol=1e-4)
    low, middle, beyond = 3 * encode(preprocessing, amount=[-5, 7, 1000])[:, 1:]
    assert_allclose(middle - low, [1, 0.5, 0, 0, 0, 0, 0], atol=1e-6)
    assert_allclose(beyond - low, [1] * 7, atol=1e-6)


def test_tf_idf_equals_scikit_learns(prepare):
    from sklearn.feature_extraction.text import TfidfVectorizer

    rows = [{"note": row["note"], "y": row["churn"]} for row in customers(60)]
    job, preprocessing, _ = prepare(rows, target="y")
    assert job["spec"]["data"]["text"]["tf_idf"]
    (feature,), texts = preprocessing["input"]["features"], [row["note"] for row in rows]
    new, halves = ["the teams loved it a lot", "product the", ""], []
    for half, options in {
        "words": {"ngram_range": (1, 2), "token_pattern": r"\w+"},
        "trigrams": {"ngram_range": (3, 3), "analyzer": "char_wb"},
    }.items():
        peer = TfidfVectorizer(binary=True, min_df=2, **options).fit(texts)
        assert sorted(feature[half]["terms"]) == sorted(peer.vocabulary_)
        order = [peer.vocabulary_[term] for term in feature[half]["terms"]]
        halves.append(peer.transform(new).toarray()[:, order])
    assert_allclose(encode(preprocessing, note=new), np.hstack(halves), atol=1e-3)


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({}, ("AdamW", "cosine", "best", True)),
        ({"epochs": 3}, ("AdamW", "cosine", "last", True)),
        ({"optimizer": "sgd", "schedule": "constant"}, ("SGD", "constant", "best", True)),
        ({"data": {"scale": "none"}}, ("AdamW", "cosine", "best", False)),
        ({"model": "mlp"}, ("Adam", "plateau", "best", False)),
    ],
)
def test_what_a_spec_gives_takes_the_place_of_the_recipe(api, given, expected):
    data = {"dataset": upload(api, as_csv(customers(100))), "target": "churn", "exclude": ["note"]}
    spec = given | {"data": data | given.get("data", {})}
    found = api.json("POST", "/v1/jobs/validate", json=spec)["spec"]
    chosen = found["optimizer"]["type"], found["schedule"]["type"], found["keep"]
    assert (*chosen, bool(found["data"]["bins"])) == expected
