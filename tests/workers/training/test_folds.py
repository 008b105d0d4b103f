"""A job with `folds`, whose members train in one program or in turn."""

import json

import numpy as np
import polars as pl
import pytest

from fitd import bundle
from fitd.protocol.training import HandedBack, Log
from tests.support.local_jobs import LocalJob
from tests.support.numeric import assert_allclose
from tests.support.samples import assert_finite, blobs, upload_arrays
from tests.support.training import dense
from workers.data.dataset import PADDING
from workers.messages import SavedWeights

pytestmark = pytest.mark.engine

X, Y = blobs(50, shape=(2, 3))
PRICE = X.sum(axis=(1, 2)) / 10
FOLDS = 3
ADAM = {"type": "Adam", "learning_rate": 0.02}
IN_TURN = ADAM | {"global_clipnorm": 1e9}
"""This clips nothing, but a norm over all weights keeps members from being stacked."""

GRAPH = [
    dense(4, name="tower", inputs="left", kernel_regularizer="l2"),
    {"type": "Shared", "name": "twin", "of": "tower", "inputs": "right"},
    {"type": "Concatenate", "axis": 1, "inputs": ["tower", "twin"]},
    {"type": "EinsumDense", "equation": "bsf,fd->bsd", "output_shape": [4, 2], "bias_axes": "sd"},
    {"type": "Flatten", "name": "hidden"},
    dense(3, "softmax", name="kind"),
    dense(1, "linear", name="price", inputs="hidden"),
]


def small_spec(api, *layers, **fields):
    data = {"dataset": upload_arrays(api, x=X, y=Y), "test_split": 0.2}
    model = {"layers": [*layers, "Flatten", dense(3, "softmax")]}
    training = {"epochs": 2, "batch_size": 12, "seed": 0, "optimizer": ADAM}
    return {"data": data, "model": model, "folds": FOLDS, **training, **fields}


def how_it_ran(outcome):
    return next(log.text for log in outcome.of_type(Log) if "members" in log.text)


def weights_of(outcome):
    return bundle.load(outcome.artifacts / "bundle.zip").model.get_weights()


def test_each_member_sees_every_row_but_those_of_its_fold(keras):
    from workers.training.folds import FoldAssignment, FoldSampler

    rows = np.arange(10, 33, dtype=np.int32)
    assignment = FoldAssignment(FOLDS, rows[1:], np.arange(22) % FOLDS)
    sampler = FoldSampler(rows, assignment, batch_size=4, seed=0, shuffle=True)
    batches = sampler.batches(0, sampler.steps_per_pass)
    for member in range(FOLDS):
        seen = batches[..., member][batches[..., member] != PADDING]
        assert sorted([*seen, *rows[1 + member :: FOLDS]]) == list(rows)


@pytest.mark.parametrize("engine", ["one", pytest.param("eight", marks=pytest.mark.long)])
def test_members_in_one_program_train_as_they_would_alone(
    request, one, api, worker, tmp_path, engine
):
    """With two inputs, two outputs, shared weights, sample weights, and folds of uneven size."""
    arrays = {"left": X, "right": X[::-1], "kind": Y, "price": PRICE, "weight": 1 + Y}
    data = {
        "dataset": upload_arrays(api, **arrays),
        "inputs": {"left": "left", "right": "right"},
        "outputs": {"kind": "kind", "price": "price"},
        "sample_weight": "weight",
    }
    spec = small_spec(api, data=data, model={"layers": GRAPH}, loss_weights={"price": 0.5})
    stacked = LocalJob(api, worker, spec, tmp_path).run(request.getfixturevalue(engine))
    worker.succeed()
    alone = LocalJob(api, worker, spec | {"optimizer": IN_TURN}, tmp_path).run(one)

    assert "in one program" in how_it_ran(stacked)
    assert "in turn, because of global_clipnorm" in how_it_ran(alone)
    assert stacked.history[2]["loss"] < 0.9 * stacked.history[1]["loss"]
    assert stacked.history[2] == pytest.approx(alone.history[2], abs=1e-3)
    for actual, expected in zip(weights_of(stacked), weights_of(alone), strict=True):
        assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("layer", "way"),
    [(dense(4), "in one program"), ("LayerNormalization", "in turn")],
    ids=["stacked", "nested"],
)
def test_scores_are_out_of_fold_the_download_is_the_mean_and_resuming_is_exact(
    one, keras, api, worker, tmp_path, layer, way
):
    from workers.modeling.builder import build_export_model
    from workers.modeling.ensemble import get_layer_weights, get_member_weights, set_member_weights
    from workers.modeling.model_config import ModelConfig

    spec = small_spec(api, layer, {"type": "Dropout", "rate": 0.2}, keep="best", epochs=8)
    job = LocalJob(api, worker, spec | {"optimizer": ADAM | {"learning_rate": 0.4}}, tmp_path)
    outcome, claim = job.run(one), job.claim
    result = outcome.ending.result
    assert way in how_it_ran(outcome)
    assert_finite([result.model_dump(), outcome.history])
    assert result.rows == {"train": 40, "validation": 40, "test": 10}

    model = keras.saving.load_model(outcome.artifacts / "model.keras")
    config = ModelConfig.from_spec(claim.spec, claim.data.preprocessing, "float32")
    member, by_member = build_export_model(config.one_member(), 0), []
    for index in range(FOLDS):
        for own in (own for own in member.layers if own.weights):
            pairs = zip(get_layer_weights(model, own.name, index), own.weights, strict=True)
            own.set_weights([values.reshape(weight.shape) for values, weight in pairs])
        by_member.append(np.asarray(member(X)))
    mean = np.mean(by_member, axis=0)
    assert_allclose(model(X), mean, atol=1e-6)
    set_member_weights(model, {p: w[[1] * FOLDS] for p, w in get_member_weights(model).items()})
    assert_allclose(model(X), by_member[1], atol=1e-6)

    split = np.load(job._paths[claim.data.split])
    rows, folds, test = split["validation"], split["folds"], split["test"]
    out_of_fold = np.array(by_member)[folds, rows]
    written = pl.read_csv(outcome.artifacts / "predictions.csv").select(r"^probability_\d$")
    assert_allclose(written.to_numpy(), np.concatenate([out_of_fold, mean[test]]), atol=1e-6)
    losses = -np.log(out_of_fold[np.arange(40), Y[rows]].clip(1e-7))
    by_fold = [losses[folds == fold].mean() for fold in range(FOLDS)]
    assert result.scores["validation"]["loss"] == pytest.approx(losses.mean(), abs=1e-4)
    assert [m.scores["loss"] for m in result.folds.members] == pytest.approx(by_fold, abs=1e-4)
    assert result.folds.std["loss"] == pytest.approx(np.std(by_fold, ddof=1), abs=1e-4)
    expected_loss = -np.log(mean[test, Y[test]]).mean()
    assert result.scores["test"]["loss"] == pytest.approx(expected_loss, abs=1e-4)
    assert json.loads((outcome.artifacts / "report.json").read_text())["folds"]["std"]

    # Members that each keep their own best epoch do better than any one epoch.
    assert len({member.epoch for member in result.folds.members}) > 1
    assert losses.mean() < min(scores["val_loss"] for scores in outcome.history.values()) - 1e-3

    stopped = job.run(one, stop_at_ping=9)
    assert isinstance(stopped.ending, HandedBack)
    assert 0 < len(stopped.history) < 8
    resumed = job.run(one, checkpoint=stopped.checkpoints[0])
    assert stopped.history | resumed.history == outcome.history
    assert (resumed.ending.result.scores, resumed.ending.result.folds) == (
        result.scores,
        result.folds,
    )


def test_a_stopped_job_saves_the_weights_that_it_would_keep(one, api, worker, tmp_path):
    job = LocalJob(api, worker, small_spec(api, keep="best"), tmp_path)
    finished, stopped = job.run(one), job.run(one, stop_at_ping=1, pings_from_epoch=2)
    best, model = (
        stopped.of_type(SavedWeights)[-1],
        bundle.load(finished.artifacts / "bundle.zip").model,
    )
    model.set_weights([np.zeros_like(values) for values in model.get_weights()])
    model.load_weights(best.path)
    assert best.epoch == finished.ending.result.epoch
    assert all(map(np.array_equal, model.get_weights(), weights_of(finished)))
