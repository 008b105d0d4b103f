"""A forecast of many series, from its file to its answers, on real processes."""

import io
import json
import zipfile

import numpy as np
import polars as pl
import pytest

import fitd
from tests.support.cluster import until
from tests.support.numeric import assert_allclose
from tests.support.samples import assert_finite, upload
from tests.support.series import store_sales

pytestmark = pytest.mark.long

KEYS = ["store", "item"]
FORECAST = {
    "time": "date",
    "series": KEYS,
    "known": ["promotion", "price"],
    "window": 14,
    "horizon": 3,
    "quantiles": [0.1, 0.9],
}
COLUMNS = ["prediction", "quantile_0.1", "quantile_0.9"]


def upload_table(api, table):
    return upload(api, table.write_csv().encode())


def spec_of(api, table, **spec):
    data = {"dataset": upload_table(api, table), "target": "sales", "forecast": FORECAST}
    return {"data": data, "model": {"preset": "forecaster", "units": [8]}, "seed": 0, **spec}


def test_answers_agree_with_the_backtest_the_scores_and_the_bundle(api, keras, download):
    table = store_sales(items=5).filter(pl.int_range(pl.len()) != 110)
    job = api.train(
        spec_of(api, table, epochs=3, optimizer={"type": "Adam", "learning_rate": 0.01})
    )
    report = json.loads(api.artifact(job["id"], "report.json"))["validation"]
    backtest = pl.read_csv(api.artifact(job["id"], "predictions.csv"), try_parse_dates=True)
    assert_finite(report)
    assert report["mae"] == pytest.approx(job["result"]["scores"]["validation"]["mae"], rel=1e-4)
    is_covered = backtest["truth"].is_between(backtest["quantile_0.1"], backtest["quantile_0.9"])
    assert report["coverage"] == pytest.approx(is_covered.mean(), abs=0.01)
    assert report["quantiles"][1]["share_at_most"] == pytest.approx(0.9, abs=0.03)

    is_past = pl.col("date") <= pl.col("date").max().dt.offset_by("-3d")
    rows, path = table.with_columns(pl.when(is_past).then("sales")), f"/v1/jobs/{job['id']}/predict"
    answer = api.post(path, params={"format": "csv"}, json={"dataset": upload_table(api, rows)})
    served = pl.read_csv(answer.content)
    last = backtest.group_by(KEYS, maintain_order=True).tail(3)
    assert served[:, :3].rows() == last[*KEYS, "step"].rows()
    assert served.columns[3:] == ["time", "sales", "sales_quantile_0.1", "sales_quantile_0.9"]
    assert_allclose(served[:, 4:].to_numpy(), last[COLUMNS].to_numpy(), atol=1e-3, rtol=1e-4)

    offline = fitd.load(download(job, "bundle.zip")).predict(rows)
    found = [[step["values"]["sales"], *step["quantiles"]["sales"].values()] for step in offline]
    assert_allclose(found, served[:, 4:].to_numpy(), atol=1e-3, rtol=1e-4)
    assert list(offline[0]) == ["series", "step", "time", "values", "quantiles"]
    assert list(offline[0]["quantiles"]["sales"]) == ["0.1", "0.9"]


def test_a_paused_job_ends_the_same_and_is_evaluated_exported_and_continued(api, download):
    spec = spec_of(api, store_sales(), epochs=4, steps_per_epoch=1500)
    straight = api.train({**spec, "exports": ["saved_model", "tflite"]})
    assert straight["warnings"] == []
    paused = api.submit(spec)
    until(lambda: api.epochs(paused))
    api.act(paused, "pause")
    until(lambda: api.job(paused)["status"] == "paused")
    api.act(paused, "resume")
    api.finish(paused)
    assert "Resuming at step" in api.log(paused)
    for name in ("predictions.csv", "preprocessing.json"):
        assert api.artifact(paused, name) == api.artifact(straight["id"], name)
    with zipfile.ZipFile(io.BytesIO(api.artifact(paused, "model.keras"))) as archive:
        assert b'"module": "fitd' not in archive.read("config.json")

    others = upload_table(api, store_sales(stores=3, days=30, seed=1))
    evaluated = api.act(paused, "evaluate", json={"dataset": others})
    data = {"test_dataset": others, "forecast": FORECAST}
    continued = api.train({"init_from": paused, "epochs": 0, "data": data})
    assert evaluated["rows"] == continued["result"]["rows"]["test"] == 9 * (30 - 14 - 2)
    assert np.isfinite(evaluated["scores"]["mae"])
    assert evaluated["scores"] == pytest.approx(continued["result"]["scores"]["test"], rel=1e-4)
    outputs = [
        json.loads(api.artifact(job, "preprocessing.json"))["output"]["horizon"]
        for job in (paused, continued["id"])
    ]
    assert_allclose(outputs[0]["widening"], outputs[1]["widening"], atol=0.01)
