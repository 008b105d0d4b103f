"""Whether a classifier is text to beat its baseline."""

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from fitd.preprocessing.columns import Source
from fitd.preprocessing.outputs import Classes


@pytest.fixture
def report_on(keras):
    """Returns the report and the shortfall of a model that always predicts the first class."""
    from workers.training.evaluation import Predictions
    from workers.training.results import report

    def report_on(shares, skill, shape=(), seed=0):
        random = np.random.default_rng(seed)
        y_true = random.choice(len(shares), (500, *shape), p=shares)
        logits = random.normal(size=(*y_true.shape, len(shares)))
        logits += skill * np.eye(len(shares))[y_true]
        logits[..., 0] += 10
        answers = np.exp(logits.round(1))
        answers /= answers.sum(axis=-1, keepdims=True)
        labels = [str(label) for label in range(len(shares))]
        output = Classes(source=Source(column="y"), labels=labels, shape=list(shape))
        if len(shape) > 1:
            answers = np.where(random.random(y_true.shape) < 0.2, 1, y_true * bool(skill))
        predictions = Predictions(y_true.astype(np.uint8), answers, None)
        content = report.build_report(predictions, output, y_true)
        assert content["accuracy"] <= content["baseline"]["accuracy"]
        return content, report.describe_shortfall(content), y_true, answers

    return report_on


@pytest.mark.parametrize(
    ("shares", "shape"),
    [([0.92, 0.08], ()), ([0.9, 0.06, 0.04], ()), ([0.92, 0.08], (5,)), ([0.92, 0.08], (3, 3))],
    ids=["two classes", "several classes", "several labels", "a map"],
)
def test_imbalanced_classes_are_judged_by_their_auc(report_on, shares, shape):
    content, shortfall, y_true, answers = report_on(shares, 1.1, shape)
    if len(shape) > 1:
        expected = roc_auc_score(y_true.ravel(), answers.ravel())
    else:
        scores = answers[..., 1] if len(shares) == 2 else answers
        expected = roc_auc_score(y_true, scores, multi_class="ovr")
    assert content["roc_auc"] == pytest.approx(expected, abs=1e-3)
    assert (shortfall, content["baseline"]["roc_auc"]) == (None, 0.5)

    unskilled = [report_on(shares, 0, shape, seed)[1] for seed in range(100)]
    assert sum("ROC AUC" in (text or "") for text in unskilled) >= 93


def test_balanced_classes_are_judged_by_their_accuracy(report_on):
    content, shortfall, *_ = report_on([0.55, 0.45], 1.1)
    assert content["roc_auc"] > 0.8
    assert shortfall.startswith("its accuracy is")
