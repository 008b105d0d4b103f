"""Preparing a dataset that is stored as shards."""

import numpy as np
import pytest

from tests.support.samples import as_csv, blobs, codes, refusal, upload, upload_arrays
from tests.support.training import dense

ROWS = 6000


@pytest.fixture
def api(serve):
    return serve(limits={"shard_bytes": 2048})


def test_inputs_are_fitted_on_a_sample_and_classes_on_every_row(api, prepare):
    """The rows are sorted by `x`, so no one shard would do as the sample."""
    rows = [{"x": n, "z": n % 7, "y": "ab"[n % 2]} for n in range(ROWS)]
    rows[4321] |= {"y": "rare", "z": 7}
    rows[1234]["y"] = ""
    dataset = upload(api, as_csv(rows))
    job, preprocessing, split = prepare(
        dataset, target="y", features=["x", "z"], types={"x": "number"}
    )

    assert preprocessing["output"]["labels"] == ["a", "b", "rare"]
    assert sorted([*split["train"], *split["validation"], 1234]) == list(range(ROWS))
    mean = preprocessing["input"]["features"][0]["mean"]
    assert mean != pytest.approx(np.mean(split["train"]), rel=1e-9)
    assert mean == pytest.approx(ROWS / 2, rel=0.25)
    data = job["spec"]["data"]
    assert len(split["validation"]) == round(data["validation_split"] * (ROWS - 1)) < ROWS / 11
    assert 2 <= data["shuffle_shards"] <= 16
    assert "sorted_rows" not in codes(job)

    # Only one row has the id 7, which the Embedding lacks.
    layers = [
        {"type": "Embedding", "input_dim": 7, "output_dim": 2},
        "Flatten",
        dense(3, "softmax"),
    ]
    data = {"dataset": dataset, "target": "y", "features": ["z"]}
    answer = api.post("/v1/jobs", json={"data": data, "model": {"layers": layers}})
    assert "holds 7" in refusal(answer)[2]


def test_each_class_gives_its_share_from_all_over_the_dataset(api, prepare):
    labels = np.where(np.arange(ROWS) % 10 == 3, 1, 0)
    dataset = upload_arrays(api, x=blobs(ROWS)[0], y=labels)
    shares = {"validation_split": 0.2, "test_split": 0.1}
    split, other = (prepare(dataset, split_seed=seed, **shares)[2] for seed in (1, 2))

    assert sorted(np.concatenate(list(split.values()))) == list(range(ROWS))
    for part, rows in {"validation": 1200, "test": 600}.items():
        assert np.bincount(labels[split[part]]) == pytest.approx([0.9 * rows, 0.1 * rows], abs=1)
        assert np.mean(split[part]) == pytest.approx(ROWS / 2, rel=0.02)
        assert np.isin(split[part], other[part]).mean() == pytest.approx(rows / ROWS, abs=0.05)


def test_rows_that_are_sorted_by_class_get_a_remedy_that_works(api, prepare):
    dataset = upload_arrays(api, x=blobs(ROWS)[0], y=np.arange(ROWS) // 200)
    job, _, _ = prepare(dataset)
    (message,) = (w["message"] for w in job["warnings"] if w["code"] == "sorted_rows")
    job, _, _ = prepare(dataset, shuffle_shards=int(message.rstrip(".").split()[-1]))
    assert "sorted_rows" not in codes(job)
