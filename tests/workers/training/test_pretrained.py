"""Jobs on tiny pretrained models, run on an engine in this process."""

import json

import numpy as np
import polars as pl
import pytest

import fitd
from fitd.predictor import Choices
from fitd.protocol.training import HandedBack, Log, Warned
from tests.support.fake_worker import FakeWorker
from tests.support.local_jobs import LocalJob
from tests.support.numeric import assert_allclose
from tests.support.samples import (
    as_csv,
    assert_finite,
    listings,
    reviews,
    upload,
    upload_arrays,
    zip_of,
)
from workers.messages import SavedWeights
from workers.serving.loading import load_predictor

REVIEWS, CHANCE = reviews(), 1 / 3


@pytest.fixture
def api(serve, model_dir):
    return serve(model_dir=model_dir)


@pytest.fixture
def create(api, tmp_path, monkeypatch):
    """Return a function that makes a `LocalJob`, by default of BERT on the reviews."""
    worker = FakeWorker(api)
    worker.device["pretrained"] = True

    def create(model, data=None, **fields):
        data = data or {"dataset": upload(api, as_csv(REVIEWS)), "target": "mood"}
        spec = {"data": data, "model": {"pretrained": "bert", **model}, "seed": 0, **fields}
        return LocalJob(api, worker, spec, tmp_path)

    return create


def with_lengths(job, lengths):
    """So few rows would not repay compiling for several lengths, so the service chose one."""
    plan = job.claim.data.model_dump()
    plan["preprocessing"]["input"]["features"][0]["lengths"] = lengths
    job.claim = job.claim.model_copy(update={"data": type(job.claim.data).model_validate(plan)})
    return job


def log_of(outcome):
    return "".join(log.text for log in outcome.of_type(Log))


def report_of(outcome):
    return json.loads((outcome.artifacts / "report.json").read_text())


def load_and_check(outcome, rows=REVIEWS, target="mood"):
    """Return the bundle, once it has given raw rows the job's own validation loss."""
    bundle = fitd.load(outcome.artifacts / "bundle.zip")
    held_out = [rows[n - 1] for n in pl.read_csv(outcome.artifacts / "predictions.csv")["row"]]
    answers = bundle.predict(held_out)
    losses = [
        -np.log(a["probabilities"][r[target]]) for a, r in zip(answers, held_out, strict=True)
    ]
    assert_allclose(np.mean(losses), outcome.ending.result.scores["validation"]["loss"], atol=1e-4)
    return bundle


def backbone_weights(bundle):
    from workers.modeling import backbones
    from workers.modeling.variable_paths import layer_weights_by_path, read_values

    return read_values(layer_weights_by_path(bundle.model.get_layer(backbones.NAME)))


def changed_weights(bundle, job):
    """Return the paths of the bundle's backbone weights that differ from the base model's."""
    from workers.modeling import backbones

    base = job.claim.data.backbone
    files = [job.cache.path.parent / file.sha256 for file in base.weights]
    model = bundle.model.get_layer(backbones.NAME)
    original, tuned = (
        backbones.read_weights(model, base.architecture, files),
        backbone_weights(bundle),
    )
    assert_finite([float(np.sum(values)) for values in tuned.values()])
    return [path for path in tuned if not np.array_equal(tuned[path], original[path])]


@pytest.mark.engine
def test_a_head_learns_from_features_that_a_later_job_finds_in_the_cache(create, one, monkeypatch):
    job = with_lengths(create({"tune": "head"}, epochs=30, folds=None), [16, 48])
    first = job.run(one)

    assert first.ending.result.scores["validation"]["accuracy"] > 2 * CHANCE
    assert changed_weights(load_and_check(first), job) == []
    assert report_of(first)["pretrained"] == {
        "name": "bert",
        "commit": job.claim.spec.model.revision,
        "license": "apache-2.0",
        "tune": "head",
    }

    monkeypatch.setattr("workers.training.backbone.ModelWithBackbone.load", None)
    other_split = job.claim.spec.data.model_dump(exclude_none=True) | {"validation_split": None}
    second = with_lengths(create({"tune": "head"}, other_split, epochs=30, folds=2), [16, 48]).run(
        one
    )
    assert "were in the cache" in log_of(second)
    assert second.ending.result.scores["validation"]["accuracy"] > 2 * CHANCE
    answers = fitd.load(second.artifacts / "bundle.zip").predict(REVIEWS)
    assert (
        np.mean([a["label"] == r["mood"] for a, r in zip(answers, REVIEWS, strict=True)])
        > 2 * CHANCE
    )


@pytest.mark.engine
def test_lora_resumes_exactly_from_checkpoints_that_hold_no_frozen_weight(create, one):
    model = {"tune": "lora", "lora": {"rank": 2, "dropout": 0.2, "targets": ["value"]}}
    job = with_lengths(create(model, epochs=2, keep="last", optimizer="adam"), [16, 48])
    expected = job.run(one)

    bundle = load_and_check(expected)
    assert [path.rpartition("/")[2] for path in changed_weights(bundle, job)] == ["kernel"]
    # A stop in the second epoch, and one while the final features are computed
    for epochs in (1, 2):
        stopped = job.run(one, stop_at_ping=2, pings_from_epoch=epochs)
        assert len(stopped.history) == epochs
        assert isinstance(stopped.ending, HandedBack)
        (checkpoint,) = stopped.checkpoints
        of_backbone = [name for name in np.load(checkpoint).files if "fitd_backbone" in name]
        assert of_backbone
        assert all("/adapter/" in name for name in of_backbone)
        resumed = job.run(one, checkpoint=checkpoint)
        assert stopped.history | resumed.history == expected.history
        assert resumed.ending.result.scores == expected.ending.result.scores

    # The best weights are those of the whole model, with the adapters merged.
    final, best = bundle.model.get_weights(), stopped.of_type(SavedWeights)[-1]
    assert best.epoch == min(expected.history, key=lambda n: expected.history[n]["val_loss"]) == 2
    bundle.model.set_weights([np.zeros_like(values) for values in final])
    bundle.model.load_weights(best.path)
    assert all(map(np.array_equal, bundle.model.get_weights(), final))


@pytest.mark.engine
@pytest.mark.long
def test_cutting_batches_and_spreading_them_over_replicas_changes_nothing(create, one, two):
    fields = {"epochs": 1, "keep": "last", "shuffle": False, "optimizer": "sgd", "batch_size": 8}
    model = {"tune": "all", "dropout": 0}
    padded = with_lengths(create(model, gradient_accumulation=2, **fields), [48]).run(one)
    job = with_lengths(create(model, gradient_accumulation=2, **fields), [16, 48])
    cut = job.run(two)

    assert "Trained the head" in log_of(cut)
    assert cut.history[1]["loss"] < 0.3  # A random head would start at 1.1.
    bundles = [*map(load_and_check, (padded, cut))]
    expected, actual = map(backbone_weights, bundles)
    for path, values in actual.items():
        assert_allclose(values, expected[path], atol=1e-4)
    assert len(changed_weights(bundles[1], job)) > 16


@pytest.mark.long
def test_the_head_is_kept_if_fine_tuning_does_harm(create, one):
    job = create({"tune": "all"}, epochs=1, optimizer={"type": "Adam", "learning_rate": 0.3})
    outcome = job.run(one)

    assert outcome.ending.result.epoch == 0
    assert outcome.ending.result.initial_metrics["val_loss"] < outcome.history[1]["val_loss"]
    assert "head_kept" in [warned.notice.code for warned in outcome.of_type(Warned)]
    assert report_of(outcome)["pretrained"]["tune"] == "head"
    assert changed_weights(load_and_check(outcome), job) == []


@pytest.mark.long
def test_importance_is_measured_on_the_normalized_features(api, create, one):
    rows = [row | {"noise": n % 7} for n, row in enumerate(REVIEWS)]
    data = {"dataset": upload(api, as_csv(rows)), "target": "mood"}
    for folds in (None, 2):
        outcome = create({"tune": "head"}, data, epochs=30, folds=folds).run(one)
        importance = {one["column"]: one["value"] for one in report_of(outcome)["importance"]}
        print(importance)
        assert importance["text"] > 1


@pytest.mark.long
def test_an_image_tower_is_tuned_beside_other_columns_for_numbers_and_labels(api, create, one):
    table, images = listings(120)
    data = {
        "dataset": upload(api, zip_of({"listings.csv": as_csv(table), **images})),
        "features": ["size", "review", "photo"],
        "outputs": {"price": "price", "extras": "extras"},
        "augment": ["RandomFlip"],
        "validation_split": 0.3,
    }
    job = create({"pretrained": "vit", "tune": "lora"}, data, epochs=1, precision="mixed_bfloat16")
    outcome = job.run(one)

    assert job.claim.data.backbone.inputs == ["photo_input"]
    mae = outcome.ending.result.scores["validation"]["price_mae"]
    assert mae < 30  # Without one of the three columns it would be 50.
    importance = {one["column"]: one["value"] for one in report_of(outcome)["importance"]}
    assert min(importance.values()) > 0.05
    assert importance.keys() == {"size", "review", "photo"}
    numbers = pl.read_csv(outcome.artifacts / "predictions.csv")["row"]
    rows = [table[n - 1] | {"photo": images[table[n - 1]["photo"]]} for n in numbers]
    answers = fitd.load(outcome.artifacts / "bundle.zip").predict(rows)
    errors = [
        a["outputs"]["price"]["value"] - r["price"] for a, r in zip(answers, rows, strict=True)
    ]
    assert_allclose(np.abs(errors).mean(), mae, rtol=1e-3)


@pytest.mark.long
def test_small_images_are_predicted_in_batches_that_suit_the_size_of_the_backbone(api, create, one):
    x = np.random.default_rng(0).integers(256, size=(300, 4, 4), dtype=np.uint8)
    data = {"dataset": upload_arrays(api, x=x, y=np.arange(300) % 3)}
    job = create({"pretrained": "vit", "tune": "head"}, data, epochs=1, folds=None)
    predictor = load_predictor(job.run(one).artifacts / "bundle.zip")

    sizes = [*map(len, predictor.batches(np.tile(x, (10, 1, 1)), Choices()))]
    assert sum(sizes) == 3000
    assert max(sizes) * 3 * np.prod(job.claim.data.backbone.architecture.image_size) <= 2**18
