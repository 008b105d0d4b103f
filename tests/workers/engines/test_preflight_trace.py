"""Preflight works from shapes alone, and must come to just what a worker runs."""

import numpy as np
import pytest

from fitd.protocol.training import Claim
from fitd.spec.base import INPUT, OUTPUT
from tests.support.samples import (
    as_cached,
    as_csv,
    blobs,
    customers,
    listings,
    upload,
    upload_arrays,
    zip_of,
)
from tests.support.training import dense, make_config, make_dataset, train
from workers.cached_files import CacheFolder
from workers.data.files import JobFiles
from workers.data.job_data import JobData
from workers.engines.compile_config import CompileConfig
from workers.engines.engine import Engine
from workers.preflight.shapes import read_validation

pytestmark = pytest.mark.engine


def pixels(api, dtype):
    x = np.arange(60 * 16).reshape(60, 4, 4) % 100
    return {"dataset": upload_arrays(api, x=x.astype(dtype), y=np.arange(60) % 3)}


def series(api):
    rows = [{"day": n, "sales": n % 7 + 0.5, "price": n % 3} for n in range(300)]
    forecast = {"time": "day", "window": 5, "horizon": [1, 2]}
    return {"dataset": upload(api, as_csv(rows)), "target": "sales", "forecast": forecast}


def mixed(api):
    table, images = listings(60)
    dataset = upload(api, zip_of({"listings.csv": as_csv(table), **images}))
    outputs = {"price": "price", "extras": "extras"}
    return {
        "dataset": dataset,
        "outputs": outputs,
        "sample_weight": "trust",
        "augment": ["RandomFlip"],
    }


DATA = {
    "several inputs and outputs": mixed,
    "bytes": lambda api: pixels(api, "uint8"),
    "wide whole numbers": lambda api: pixels(api, "int64"),
    "table": lambda api: {"dataset": upload(api, as_csv(customers())), "target": "churn"},
    "series": series,
}


@pytest.mark.parametrize("name", DATA)
def test_it_lays_the_data_out_as_a_worker_does(api, worker, one, tmp_path, name):
    spec = {"data": DATA[name](api)}
    _, config, predicted = read_validation(api.json("POST", "/v1/jobs/validate", json=spec))
    api.submit(spec)
    plan = Claim.model_validate(worker.claim()).data
    files = JobFiles(as_cached(api, plan.files(), tmp_path), CacheFolder.create(tmp_path), None)
    parts = JobData(plan, files, tmp_path, lambda: None).datasets(0)
    real = one.load(config, parts)["train"].layout

    assert (predicted.fields, predicted.largest_part) == (real.fields, real.largest_part)
    assert predicted.stored_rows == pytest.approx(real.stored_rows, rel=0.05)


@pytest.mark.parametrize("max_data_bytes", [1, 2**20], ids=["streamed", "resident"])
def test_it_traces_for_the_arguments_that_a_worker_passes(
    eight, export_model, monkeypatch, max_data_bytes
):
    """The model has two inputs and two outputs, and its rows have weights."""
    layers = [
        {"type": "Concatenate", "inputs": [INPUT, "extra"]},
        dense(3, "softmax", name=OUTPUT),
        dense(3, "softmax", name="again"),
    ]
    single, engine = make_config(layers, (5,)), Engine(eight.backend, "")
    config = single.model_copy(
        update={
            "inputs": dict.fromkeys([INPUT, "extra"], single.inputs[INPUT]),
            "model": single.model.model_copy(update={"outputs": [OUTPUT, "again"]}),
            "outputs": dict.fromkeys([OUTPUT, "again"], single.outputs[OUTPUT]),
        }
    )
    x, y = blobs(99, (5,))
    more = {"x/extra": x, "y/again": y.astype(np.int32), "sample_weight": x[:, 0] ** 2}
    engine.max_data_bytes = max_data_bytes
    check = same_jax_programs if engine.device.backend == "jax" else same_tensorflow_inputs

    def run():
        trained = train(
            engine, config, make_dataset(x, y, **more), export_model(config).get_weights(), 20
        )
        trained.scores()
        data = trained.feeds["train"].layout
        return CompileConfig(model=config, mode="loop", data=data, batch_size=20, replicas=8)

    check(run, engine, monkeypatch)


def same_jax_programs(run, engine, monkeypatch):
    from workers.engines.jax.program import JaxProgram
    from workers.preflight import jax_steps

    ran, real = {}, JaxProgram._run

    def recording(self, compiled, *inputs):
        ran[compiled] = compiled.lower(np.int32(0), *inputs).as_text()
        return real(self, compiled, *inputs)

    monkeypatch.setattr(JaxProgram, "_run", recording)
    traced = jax_steps.trace(engine.backend._mesh.devices, run())
    assert [each.lower().as_text() for each in traced] == list(ran.values())


def same_tensorflow_inputs(run, engine, monkeypatch):
    from workers.engines.tensorflow.program import TensorFlowProgram
    from workers.preflight import tensorflow_steps

    seen, real = [], TensorFlowProgram._load_batch

    def recording(self, resident, batch, length):
        arrays = {**(resident or self._mirrored_data), **batch}
        seen.append(frozenset((name, tuple(a.shape), a.dtype) for name, a in arrays.items()))
        return real(self, resident, batch, length)

    monkeypatch.setattr(TensorFlowProgram, "_load_batch", recording)
    config = run()
    by_the_worker, seen[:] = set(seen), []
    assert "all_reduce" in tensorflow_steps.lower(config.model_copy(update={"mode": "graph"}))[0]
    assert set(seen) == by_the_worker
