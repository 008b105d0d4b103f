"""Every loss and metric in the catalog, against Keras's own on the real rows alone."""

import numpy as np
import pytest

from fitd.spec.base import OUTPUT
from fitd.spec.losses import LOSSES
from fitd.spec.metrics import METRICS
from tests.support.training import X, Y, dense, make_config

ARGUMENTS = {
    **{name: {"average": "macro"} for name in ("F1Score", "FBetaScore")},
    "MeanIoU": {"num_classes": 6, "sparse_y_pred": False},
}
RANDOM = np.random.default_rng(0)
MASK = np.array([1] * 17 + [0] * 3, np.float32)
ZEROS = np.zeros((20, 1), np.float32)


def probabilities(classes):
    return RANDOM.dirichlet(np.ones(classes), 20).astype(np.float32)


@pytest.fixture
def score(keras):
    from workers.modeling.loss_and_metrics import LossAndMetrics

    def score(y, outputs, classes, **fields):
        metrics = LossAndMetrics(make_config([dense(1)], (1,), classes, **fields), None)
        outputs = keras.ops.convert_to_tensor(outputs)
        # In two batches, since their metric states must add up.
        state = 0
        for half in (slice(0, 8), slice(8, 20)):
            batch = {X: ZEROS[half], Y: y[half], "mask": MASK[half]}
            named = {OUTPUT: outputs[half]}
            state += np.asarray(metrics.batch_state(batch, named, metrics.loss_sums(batch, named)))
        return metrics.result(state)

    return score


@pytest.mark.parametrize("name", [name for name in LOSSES.members if name != "PluginLoss"])
def test_a_loss_gets_labels_in_the_form_it_needs(keras, score, name):
    y, outputs = np.arange(20, dtype=np.int32) % 6, probabilities(6)
    y_true = y if LOSSES.members[name].needs == "indices" else np.eye(6, dtype=np.float32)[y]
    expected = getattr(keras.losses, name)()(y_true[:17], outputs[:17])
    assert score(y, outputs, 6, loss=name)["loss"] == pytest.approx(float(expected), rel=1e-5)


@pytest.mark.parametrize("name", [name for name in METRICS.members if name != "Accuracy"])
def test_a_metric_is_kerass_own(keras, score, name):
    y, outputs = np.arange(20, dtype=np.int32) % 6, probabilities(6)
    member = METRICS.members[name]()
    y_true = y if member.reads == "indices" else np.eye(6, dtype=np.float32)[y]
    expected = getattr(keras.metrics, name)(**ARGUMENTS.get(name, {}))
    expected = float(expected(y_true[:17], outputs[:17]))
    assert score(y, outputs, 6, metrics=[name])[member.key] == pytest.approx(
        expected, abs=1e-4, rel=1e-5
    )


@pytest.mark.parametrize("units", [1, 2])
def test_two_classes_are_scored_on_the_positive_one(score, units):
    from sklearn import metrics

    y, both = RANDOM.integers(0, 2, 20).astype(np.int32), probabilities(2)
    names = ["accuracy", "precision", "recall", "f1_score", "auc"]
    scores = score(y, both[:, -units:], 2, loss="bce", metrics=names)
    y_true, y_pred = y[:17], both[:17].argmax(axis=1)
    assert scores["accuracy"] == pytest.approx(metrics.accuracy_score(y_true, y_pred))
    assert scores["precision"] == pytest.approx(metrics.precision_score(y_true, y_pred))
    assert scores["recall"] == pytest.approx(metrics.recall_score(y_true, y_pred))
    assert scores["f1_score"] == pytest.approx(metrics.f1_score(y_true, y_pred), abs=1e-5)
    assert scores["auc"] == pytest.approx(metrics.roc_auc_score(y_true, both[:17, 1]), abs=0.02)


def test_metrics_of_a_scaled_target_are_in_its_own_units(score):
    y, outputs = RANDOM.normal(size=(2, 20, 1)).astype(np.float32)
    output = {"kind": "numbers", "sources": [], "shape": [1]}
    output["unscaling"] = {"scale": [1000], "offset": [5]}
    scores = score(y, outputs, 0, output=output)
    assert scores["mae"] == pytest.approx(1000 * np.abs(y - outputs)[:17].mean(), rel=1e-5)
    assert scores["loss"] == pytest.approx(np.square(y - outputs)[:17].mean(), rel=1e-5)
