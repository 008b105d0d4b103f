"""A classifier's curves, calibration and suggested threshold, against scikit-learn's figures."""

import importlib

import numpy as np
import pytest
from sklearn import metrics
from sklearn.calibration import calibration_curve

from fitd.preprocessing.columns import Source
from fitd.preprocessing.outputs import Classes
from fitd.spec import losses
from tests.support.numeric import assert_allclose

KINDS = {"two classes": (2, ()), "several classes": (4, ()), "several labels": (2, (3,))}


@pytest.fixture
def report(keras):
    return importlib.import_module("workers.training.results.report")


@pytest.fixture
def curves(keras):
    return importlib.import_module("workers.training.results.curves")


@pytest.fixture
def calibration(keras):
    return importlib.import_module("workers.training.results.calibration")


def draw(classes=2, shape=(), rows=2000, seed=0, digits=2, rarity=1.5):
    """Return true probabilities with many ties, targets drawn from them, and their output."""
    from workers.training.evaluation import Predictions  # This imports Keras.

    random = np.random.default_rng(seed)
    logits = (1.5 * random.normal(size=(rows, *shape, classes))).round(digits)
    logits[..., 0] += rarity
    y_pred = np.exp(logits) / np.exp(logits).sum(axis=-1, keepdims=True)
    y_true = (y_pred.cumsum(axis=-1) < random.random((rows, *shape, 1))).sum(axis=-1)
    output = Classes(
        source=Source(column="y"),
        labels=[str(label) for label in range(classes)],
        shape=list(shape),
        positive=1 if classes == 2 else None,
    )
    return Predictions(y_true.astype(np.uint8), y_pred, None), output


def one_against_the_rest(predictions, output):
    """Return `(rows, classes)` of truths, and of probabilities."""
    if output.multi_label:
        return predictions.y_true, predictions.y_pred[..., 1]
    return np.eye(len(output.labels))[predictions.y_true], predictions.y_pred


@pytest.mark.parametrize("kind", KINDS)
def test_curves_and_areas_are_scikit_learns(report, kind):
    predictions, output = draw(*KINDS[kind], digits=1)
    content = report.build_report(predictions, output, predictions.y_true)
    truths, probabilities = one_against_the_rest(predictions, output)
    for name, score in [
        ("roc_auc", metrics.roc_auc_score),
        ("average_precision", metrics.average_precision_score),
    ]:
        expected = score(truths, probabilities, average=None)
        assert_allclose([one[name] for one in content["classes"]], expected, atol=1e-9)
        assert_allclose(
            content[name], expected[1] if kind == "two classes" else expected.mean(), atol=1e-3
        )

    drawn = sorted(int(curve["label"]) for curve in content["curves"])
    assert drawn == ([1] if kind == "two classes" else list(range(truths.shape[1])))
    for curve in content["curves"]:
        y, p = truths[:, int(curve["label"])], probabilities[:, int(curve["label"])]
        false_rate, recall, thresholds = metrics.roc_curve(y, p, drop_intermediate=False)
        precision = metrics.precision_recall_curve(y, p)[0][::-1]
        kept = np.isin(thresholds, curve["thresholds"])
        assert 40 < kept.sum() <= 100 < len(thresholds)
        assert kept[[1, -1]].all()
        assert_allclose(curve["recall"], recall[kept], atol=1e-6)
        assert_allclose(curve["precision"], precision[kept], atol=1e-6)
        assert_allclose(curve["false_positive_rate"], false_rate[kept], atol=1e-6)
        area = metrics.auc([0, *curve["false_positive_rate"]], [0, *curve["recall"]])
        assert_allclose(area, metrics.roc_auc_score(y, p), atol=0.003)


def test_many_classes_have_curves_for_the_positive_and_the_most_common(report):
    predictions, output = draw(30, rarity=3)
    predictions.y_true[predictions.y_true == 7] = 0
    rarest = int(np.argsort(np.bincount(predictions.y_true))[1])
    content = report.build_report(
        predictions, output.model_copy(update={"positive": rarest}), predictions.y_true
    )
    labels = [curve["label"] for curve in content["curves"]]
    assert (labels[:2], len(labels)) == ([str(rarest), "0"], 20)
    assert content["classes"][7]["average_precision"] is None


@pytest.mark.parametrize(("kind", "positive"), [*zip(KINDS, [1, 2, 1], strict=True)])
def test_the_threshold_has_the_best_f1_and_is_scored_on_other_rows(curves, kind, positive):
    (validation, output), (test, _) = (draw(*KINDS[kind], seed=seed) for seed in (0, 1))
    if output.positive is None:
        assert curves.suggest_threshold(validation, output) is None
    output = output.model_copy(update={"positive": positive})
    threshold = curves.suggest_threshold(validation, output)
    assert len(str(threshold)) < 9

    y, p = (validation.y_true == positive).ravel(), validation.y_pred[..., positive].ravel()
    precision, recall, _ = metrics.precision_recall_curve(y, p.round(12))
    best = np.max(2 * precision * recall / np.maximum(precision + recall, 1e-9))
    assert_allclose(metrics.f1_score(y, p >= threshold), best, atol=1e-12)
    y, p = (test.y_true == positive).ravel(), test.y_pred[..., positive].ravel()
    scores = curves.threshold_report(test, output, threshold)
    for name in ("precision", "recall", "f1", "accuracy"):
        assert_allclose(
            scores[name], getattr(metrics, f"{name}_score")(y, p >= threshold), atol=1e-12
        )


@pytest.mark.parametrize(
    ("y_true", "p", "expected"),
    [
        ([0, 1], [0, 1], 0.5),
        ([0, 1], [0.7, 0.7], 0.3),
        ([0, 0], [0, 1], None),
        ([0, 1], [0, np.nan], None),
    ],
    ids=["saturated", "constant", "one class", "not finite"],
)
def test_a_threshold_for_degenerate_predictions(curves, y_true, p, expected):
    predictions, output = draw(rows=2)
    predictions.y_true[:], predictions.y_pred[:, 1] = y_true, p
    assert curves.suggest_threshold(predictions, output) == expected


@pytest.mark.parametrize("kind", KINDS)
def test_calibration_figures_are_scikit_learns(calibration, kind):
    predictions, output = draw(*KINDS[kind], digits=9)
    content = calibration.calibration_report(predictions, output, [])
    y, p = predictions.y_true.ravel(), predictions.y_pred.reshape(-1, len(output.labels))
    assert_allclose(content["log_loss"], metrics.log_loss(y, p), atol=1e-9)
    assert_allclose(content["brier_score"], metrics.brier_score_loss(y, p), atol=1e-9)
    y, p = (y, p[:, 1]) if output.positive else (p.argmax(axis=1) == y, p.max(axis=1))
    frequency, probability = calibration_curve(y, p, n_bins=10)
    assert_allclose([one["frequency"] for one in content["bins"]], frequency, atol=1e-9)
    assert_allclose([one["probability"] for one in content["bins"]], probability, atol=1e-9)
    error = np.average(
        abs(frequency - probability), weights=[one["rows"] for one in content["bins"]]
    )
    assert_allclose(content["expected_calibration_error"], error, atol=1e-9)


def test_the_verdict_allows_for_chance_and_finds_inflated_probabilities(calibration):
    def verdicts(rows, weight=1, rarity=1.5, seeds=100):
        found = []
        for seed in range(seeds):
            predictions, output = draw(rows=rows, seed=seed, rarity=rarity)
            predictions.y_pred[:, 1] *= weight
            predictions.y_pred[:] /= predictions.y_pred.sum(axis=1, keepdims=True)
            found.append(calibration.calibration_report(predictions, output, [])["calibrated"])
        return found

    assert verdicts(20).count(None) >= 98
    assert verdicts(600).count(True) >= 98
    assert verdicts(600, weight=4).count(False) >= 98
    assert verdicts(20_000, weight=4, rarity=8, seeds=1) == [False]


Y = np.arange(60) % 2
ENTROPY = losses.BinaryCrossentropy()


@pytest.mark.parametrize(
    ("loss", "class_weights", "sample_weights", "cause", "is_certain"),
    [
        (ENTROPY, [1, 3], None, "`class_weight`", True),
        (ENTROPY, [1, 1.1, 50], np.ones(60), None, False),
        (ENTROPY, None, 1 + Y, "`data.sample_weight`", True),
        (ENTROPY, None, np.arange(60), "`data.sample_weight`", False),
        (losses.BinaryFocalCrossentropy(), None, None, "BinaryFocalCrossentropy", True),
        (losses.BinaryFocalCrossentropy(gamma=0), None, None, None, False),
        (losses.Hinge(), None, None, "Hinge", True),
        (losses.BinaryCrossentropy(label_smoothing=0.1), None, None, "`label_smoothing`", False),
    ],
)
def test_training_that_distorts_probabilities_is_named(
    calibration, loss, class_weights, sample_weights, cause, is_certain
):
    distortions = calibration.find_distortions(loss, class_weights, Y, sample_weights)
    predictions, output = draw()
    good = calibration.calibration_report(predictions, output, distortions)
    bad = calibration.calibration_report(
        predictions._replace(y_true=1 - predictions.y_true), output, distortions
    )
    assert (good["calibrated"], bad["calibrated"]) == (not is_certain, False)
    assert ((cause or "More rows") in good["message"]) == is_certain
    assert (cause or "More rows") in bad["message"]
