"""Datasets that a worker streams shard by shard train exactly as those that it holds whole."""

import collections
import json

import numpy as np
import polars as pl
import pytest

from fitd.protocol.files import StoredFile
from fitd.protocol.training import Epoch, HandedBack, Log, Warned
from tests.support.fake_worker import FakeWorker
from tests.support.local_jobs import LocalJob
from tests.support.samples import as_csv, assert_finite, blobs, upload, upload_arrays
from workers.engines import step_runner
from workers.engines.devices import hardware
from workers.engines.engine import Engine

pytestmark = pytest.mark.engine

ROWS, SHARD_BYTES = 3000, 4096
X, Y = blobs(ROWS, (12,))
WEIGHTS = np.arange(ROWS) % 3 + 0.5


def arrays(api):
    return {"dataset": upload_arrays(api, x=X, y=Y, weight=WEIGHTS)}


def table(api):
    columns = {f"x{index}": column for index, column in enumerate(X.T[:6].round(3))}
    rows = pl.DataFrame({"id": range(7, ROWS + 7), **columns, "weight": WEIGHTS, "label": Y})
    return {"dataset": upload(api, as_csv(rows.to_dicts())), "target": "label"}


def texts(api):
    """A shard grows several times over as a bag of words, so a worker takes it in slices."""
    reviews = [f"item {row % 40} was {'good' if label else 'bad'}" for row, label in enumerate(Y)]
    rows = pl.DataFrame({"review": reviews, "weight": WEIGHTS, "label": Y})
    dataset = upload(api, as_csv(rows.to_dicts()))
    return {"dataset": dataset, "target": "label", "types": {"review": "text"}}


@pytest.fixture
def api(serve):
    return serve(limits={"shard_bytes": SHARD_BYTES})


@pytest.fixture
def streaming(one):
    engine = Engine(one.backend, "")
    engine.max_whole_bytes, engine.loading_threads = 0, 3
    return engine


def start_job(api, data, folder, cache_bytes=None, **fields):
    data = {"sample_weight": "weight", "shuffle_shards": 3, **data}
    model = {"preset": "mlp", "units": [4], "dropout": 0.3}
    spec = {"data": data, "model": model, "epochs": 2, "batch_size": 64, "seed": 0, **fields}
    return LocalJob(api, FakeWorker(api), spec, folder, cache_bytes)


def read_weights(outcome):
    import h5py

    with h5py.File(outcome.artifacts / "model.weights.h5") as file:
        return file["layers/dense/vars/0"][:]


@pytest.mark.parametrize("data", [arrays, table, texts])
def test_streaming_changes_nothing_and_resumes_exactly(api, one, streaming, tmp_path, data):
    job = start_job(api, data(api), tmp_path)
    slices = job.claim.data.parts["train"].slices()
    assert (slices[1].start is not None) == (data is texts)
    assert len(slices) > 20
    assert max(one.encoded_bytes(job.claim.data.preprocessing) for one in slices) < 2 * SHARD_BYTES
    whole, streamed = job.run(one), job.run(streaming)
    assert_finite([streamed.history, streamed.ending.result.scores])
    assert read_weights(streamed) == pytest.approx(read_weights(whole), abs=1e-5)
    for part, scores in whole.ending.result.scores.items():
        assert streamed.ending.result.scores[part] == pytest.approx(scores, abs=1e-5)
    tables = [pl.read_csv(run.artifacts / "predictions.csv") for run in (whole, streamed)]
    assert tables[0]["row", "truth"].equals(tables[1]["row", "truth"])
    reports = [json.loads((run.artifacts / "report.json").read_text()) for run in (whole, streamed)]
    values = [{one["column"]: one["value"] for one in r.get("importance", [])} for r in reports]
    assert len(values[0]) == {arrays: 0, table: 6, texts: 1}[data]
    assert None not in values[0].values()
    assert values[1] == pytest.approx(values[0], abs=1e-4)
    if data is table:
        assert (tables[1]["id"] == tables[1]["row"] + 6).all()

    for pings in (3, 12, 35):
        stopped = job.run(streaming, stop_at_ping=pings)
        assert isinstance(stopped.ending, HandedBack)
        resumed = job.run(
            streaming, checkpoint=stopped.checkpoints[0] if stopped.checkpoints else None
        )
        assert stopped.history | resumed.history == streamed.history
        assert np.array_equal(read_weights(resumed), read_weights(streamed))


def test_class_weights_are_reported_and_a_model_that_fails_on_the_host_is_kept(
    api, one, tmp_path, monkeypatch
):
    job = start_job(api, table(api), tmp_path, epochs=1, class_weight={"0": 5})
    monkeypatch.setattr("workers.training.job.predict_on_host", lambda *_: lambda *_: 1 / 0)
    outcome = job.run(one)
    report = json.loads((outcome.artifacts / "report.json").read_text())
    assert report["validation"]["calibration"]["calibrated"] is False
    assert "`class_weight`" in report["validation"]["calibration"]["message"]
    assert "importance" not in report
    assert any("ZeroDivisionError" in line.text for line in outcome.of_type(Log))


def test_a_report_too_large_for_memory_takes_evenly_spaced_rows(api, one, tmp_path, monkeypatch):
    job = start_job(api, table(api) | {"validation_split": 0.4}, tmp_path, epochs=1)
    full = job.run(one)
    monkeypatch.setattr(hardware, "memory_bytes", lambda: 42_000)
    monkeypatch.setattr(step_runner, "_TARGET_CALL_SECONDS", 0)  # Each batch has its own call.
    sampled = job.run(one)

    assert sampled.ending.result.scores["validation"] == pytest.approx(
        full.ending.result.scores["validation"]
    )
    message = {w.notice.code: w.notice.message for w in sampled.of_type(Warned)}["report_sampled"]
    assert "one in 11 " in message
    all_rows, some = (pl.read_csv(run.artifacts / "predictions.csv") for run in (full, sampled))
    assert some.equals(all_rows.gather_every(11))


def test_training_starts_early_and_stays_within_a_small_cache(api, streaming, tmp_path):
    limit = 20 * SHARD_BYTES
    job = start_job(api, arrays(api), tmp_path, limit, steps_per_epoch=1, epochs=1)
    shards = [shard.files["x"] for shard in job.claim.data.parts["train"].shards]
    assert sum(file.bytes for file in shards) > 1.5 * limit

    data = job.claim.spec.data.model_dump(include={"dataset"})
    job = start_job(
        api, data | {"validation_split": 0}, tmp_path, limit, steps_per_epoch=1, epochs=1
    )
    sent = job.run(streaming).sent
    before_the_step = sent[
        : next(i for i, message in enumerate(sent) if isinstance(message, Epoch))
    ]
    assert 0 < len(set(shards) & {m for m in before_the_step if isinstance(m, StoredFile)}) <= 7

    # The validation rows lie in every shard, and yet no epoch downloads the shards twice.
    job = start_job(api, data, tmp_path, limit, epochs=3)
    downloads = collections.Counter(job.run(streaming).of_type(StoredFile))
    assert 2 < np.mean([downloads[file] for file in shards]) < 3.6
    assert sum(file.stat().st_size for file in job.cache.path.iterdir()) <= limit
