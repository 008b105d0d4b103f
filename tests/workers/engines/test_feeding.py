"""Resident and streamed data give the same results, in few calls and with little from the host."""

import dataclasses
import weakref

import numpy as np
import pytest

from tests.support.numeric import assert_allclose
from tests.support.samples import blobs
from tests.support.training import X, Y, assert_close, dense, make_config, make_dataset, train
from workers.data.dataset import ArrayDataset, Field, split_into_batches
from workers.engines.compile_config import DataLayout, FieldLayout
from workers.engines.engine import Engine
from workers.engines.feeding import Feed

pytestmark = pytest.mark.engine

MLP = make_config([dense(8), dense(3, "softmax")], (5,))


def streaming_engine(engine):
    streaming = Engine(engine.backend, "")
    streaming.max_data_bytes = 1
    return streaming


@pytest.mark.parametrize(("engine", "length"), [("one", 1), ("one", 10**6), ("eight", 1)])
def test_streamed_data_trains_and_scores_as_resident_data_does(
    request, export_model, engine, length
):
    """The test rows lie in other arrays, of another type, and no replica count divides a batch."""
    engine, model = request.getfixturevalue(engine), export_model(MLP)
    x_test, y_test = blobs(90, (5,), seed=1)
    data = {
        "train": make_dataset(*blobs(75, (5,))),
        "test": make_dataset(x_test.astype(np.int8), y_test),
    }
    resident, streamed = (
        train(each, MLP, data, model.get_weights(), 15, epochs=3, steps=length)
        for each in (engine, streaming_engine(engine))
    )

    assert "stays on the device" in resident.runner.description
    assert "streamed" in streamed.runner.description
    assert_close(streamed.weights(), resident.weights(), 1e-6)
    model.set_weights(resident.weights())
    for run in (resident, streamed):
        for part, each in data.items():
            assert_allclose(
                run.outputs(part), model(each.fields[X].array.astype("float32")), atol=1e-5
            )


@pytest.mark.parametrize(("engine", "accelerator"), [("one", "cpu"), ("eight", "tpu")])
def test_the_host_gathers_nothing_from_resident_data(
    request, export_model, monkeypatch, engine, accelerator
):
    """Windows of narrow numbers, as a series has them. Other data of that shape comes next."""
    engine = Engine(request.getfixturevalue(engine).backend, "")
    engine.device = engine.device.model_copy(update={"accelerator": accelerator})
    flat = make_config(["Flatten", dense(3, "softmax")], (2, 5))
    model, rows = export_model(flat), np.arange(1, 40, dtype=np.int32)
    monkeypatch.setattr(Field, "take", None)
    earlier = []
    for seed in range(2):
        x = np.random.default_rng(seed).integers(0, 3, (40, 5), np.uint8)
        windows = Field(f"windows {seed}", x, (2, 5), np.array([-1, 0], np.int32))
        labels = Field("thirds", np.arange(40, dtype=np.int32) % 3, ())
        data = ArrayDataset({X: windows, Y: labels}, rows)
        run = train(engine, flat, data, model.get_weights(), 16)
        model.set_weights(run.weights())
        assert run.feeds["train"].resident[X].shape == (40, 128 if accelerator == "tpu" else 5)
        earlier.append(weakref.ref(run.feeds["train"].resident[X]))
        expected = model(np.stack([x[:-1], x[1:]], axis=1).astype("float32"))
        assert_allclose(run.outputs(), expected, atol=1e-5)
        del run
    assert (earlier[0]() is None) == (accelerator == "tpu")  # Only a CPU keeps earlier data.


@pytest.mark.parametrize("resident", [True, False], ids=["resident", "streamed"])
@pytest.mark.parametrize("engine", ["one", "eight"])
def test_evaluation_runs_many_batches_in_a_call(
    request, export_model, monkeypatch, engine, resident
):
    monkeypatch.setattr("workers.engines.step_runner._TARGET_CALL_SECONDS", 10**6)
    engine, model, (x, y) = request.getfixturevalue(engine), export_model(MLP), blobs(1000, (5,))
    run = train(
        engine if resident else streaming_engine(engine),
        MLP,
        make_dataset(x, y),
        model.get_weights(),
        64,
        steps=10**6,
    )
    model.set_weights(run.weights())

    assert_allclose(run.outputs(), model(x), atol=1e-5)  # The first call takes one batch.
    assert [call.steps for call in run.runner.evaluate(run.feeds["train"])] == [8]
    assert run.scores()["accuracy"] == pytest.approx(np.mean(np.argmax(model(x), axis=1) == y))


@pytest.mark.parametrize("resident", [True, False])
def test_each_host_takes_only_its_own_rows(resident):
    data = make_dataset(np.arange(10, dtype=np.float32)[:, None], np.arange(10))
    layout = DataLayout(
        fields={
            name: FieldLayout.from_fields([field], field.array.dtype.name)
            for name, field in data.fields.items()
        },
        stored_rows=10,
        largest_part=10,
        resident=resident,
    )
    second = Feed("train", data, layout, replicas=4, local_replicas=range(2, 4))
    first = dataclasses.replace(second, local_replicas=range(2))
    (block_0,), (block_1,) = (
        each.blocks(split_into_batches(data.rows, 7), 2) for each in (first, second)
    )
    if resident:
        assert block_0["rows"].tolist() == [[0, 1, 2, 3], [7, 8, 9, ~7]]
        assert block_1["rows"].tolist() == [[4, 5, 6, ~0], [~7] * 4]
    else:
        assert block_0[Y].tolist() == [[0, 1, 2, 3], [7, 8, 9, 7]]
        assert block_1[X][..., 0].tolist() == [[4, 5, 6, 0], [7] * 4]
        assert block_1["mask"].tolist() == [[1, 1, 1, 0], [0] * 4]
