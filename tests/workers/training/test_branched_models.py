"""Models with several inputs or outputs train as `fit` trains them, with sample weights."""

import numpy as np
import pytest

from tests.support.branched_models import BRANCHED, ROWS
from tests.support.local_jobs import LocalJob
from tests.support.samples import upload_arrays
from tests.support.training import assert_close
from workers.modeling.model_config import ModelConfig

pytestmark = pytest.mark.engine

WEIGHTS = np.random.default_rng(9).uniform(0, 2, ROWS).astype(np.float32)
BATCH_SIZE, EPOCHS = 16, 2
"""These make 20 steps, of which two have a short batch."""


@pytest.mark.parametrize("build", BRANCHED)
@pytest.mark.parametrize(
    ("engine", "tolerance"), [("one", 1e-5), pytest.param("eight", 1e-4, marks=pytest.mark.long)]
)
def test_it_follows_fit_and_its_weights_load_into_the_original(
    request, api, worker, keras, tmp_path, build, engine, tolerance
):
    from workers.modeling.builder import build_export_model

    model, x, y = build(keras)
    data = {
        "dataset": upload_arrays(api, **x, **y, weight=WEIGHTS),
        "inputs": {name: name for name in sorted(x, reverse=True)},
        "outputs": {name: name for name in sorted(y)},
        "sample_weight": "weight",
        "validation_split": 0,
    }
    training = {"batch_size": BATCH_SIZE, "epochs": EPOCHS, "shuffle": False, "seed": 0}
    spec = {"data": data, "model": {"keras": model.to_json()}, **training}
    job = LocalJob(api, worker, spec, tmp_path)
    outcome = job.run(request.getfixturevalue(engine))

    config = ModelConfig.from_spec(job.claim.spec, job.claim.data.preprocessing, "float32")
    build_export_model(config, seed=0).save_weights(start := tmp_path / "start.weights.h5")
    fresh, _, _ = build(keras)
    fresh.optimizer = None  # Or Keras would look for its state in the file.
    fresh.load_weights(start)
    model.set_weights(initial := fresh.get_weights())
    inputs = (
        x
        if isinstance(model.input, dict)
        else keras.tree.pack_sequence_as(model.input, [*x.values()])
    )
    targets = keras.tree.pack_sequence_as(model.output, [*y.values()])
    expected = model.fit(
        inputs, targets, BATCH_SIZE, EPOCHS, sample_weight=WEIGHTS, shuffle=False, verbose=0
    ).history

    fresh.load_weights(outcome.artifacts / "model.weights.h5")
    assert_close(fresh.get_weights(), model.get_weights(), tolerance)
    assert np.abs(model.get_weights()[0] - initial[0]).max() > 100 * tolerance
    assert outcome.history[EPOCHS].keys() == expected.keys()
    # Keras averages an output's own loss over batches, and so overrates the rows of a short one.
    for key in (key for key in expected if not key.endswith("_loss")):
        actual = [scores[key] for scores in outcome.history.values()]
        assert actual == pytest.approx(expected[key], abs=10 * tolerance), key
    final = model.evaluate(
        inputs, targets, ROWS, verbose=0, sample_weight=WEIGHTS, return_dict=True
    )
    assert outcome.ending.result.scores["train"] == pytest.approx(final, abs=10 * tolerance)
