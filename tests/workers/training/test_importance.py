"""Permutation importance of models that are plain functions, and the budget for it."""

import numpy as np
import pytest
from sklearn import inspection
from sklearn.linear_model import LinearRegression, LogisticRegression

from fitd.preprocessing.columns import Source
from fitd.preprocessing.document import Preprocessing
from fitd.preprocessing.features import Category, Number, Tokenizer, Tokens
from fitd.preprocessing.inputs import ImageColumn, Table
from fitd.preprocessing.outputs import Classes, Numbers
from tests.support.numeric import assert_allclose
from tests.support.training import dense, make_config, make_dataset
from workers.data.dataset import ArrayDataset, Field

pytestmark = pytest.mark.usefixtures("keras")  # The importance package imports it.

NUMBER = Numbers(sources=[], shape=[1])
TWO_CLASSES = Classes(source=Source(column="y"), labels=["a", "b"], positive=1)


def measure(function, x, y, output=NUMBER, rows=10**6, seed=0):
    """Return the importance of each column of `x`, and the size of each call."""
    from workers.training.results.importance import permutation
    from workers.training.results.importance.budget import Budget

    columns, calls = {str(i): {"input": np.array([i])} for i in range(x.shape[1])}, []

    def predict(inputs, stored_rows):
        calls.append(len(stored_rows))
        return {"output": function(inputs["input"]).reshape(len(stored_rows), -1)}

    found = permutation.permutation_importance(
        predict, make_dataset(x, y), columns, {"output": output}, Budget(rows, 256), seed
    )
    return found, calls


@pytest.mark.parametrize("classify", [False, True])
def test_values_are_scikit_learns_drop_in_r2(classify):
    random = np.random.default_rng(0)
    x = random.normal(size=(1000, 4))
    y = x @ [1, 3, 0, 2] + random.normal(size=1000)
    y = (y > 3).astype(int) if classify else y
    model = (LogisticRegression if classify else LinearRegression)().fit(x, y)
    function = (lambda x: model.predict_proba(x)[:, 1]) if classify else model.predict

    def r2(_, x, y):
        return 1 - np.mean(np.square(function(x) - y)) / y.var()

    expected = inspection.permutation_importance(
        model, x, y, scoring=r2, n_repeats=10, random_state=0
    )
    found, _ = measure(function, x, y, TWO_CLASSES if classify else NUMBER)
    assert list(found.values) == ["1", "3", "0", "2"]
    assert_allclose(
        [found.values[name] for name in "0123"], expected.importances_mean, rtol=0.1, atol=0.01
    )


def test_a_small_sample_has_the_rare_class_and_follows_from_the_seed():
    x = np.random.default_rng(0).normal(size=(20_000, 3))
    y = (x[:, 1] > 3).astype(int)
    runs = [
        measure(lambda x: 1.0 * (x[:, 1] > 3), x, y, TWO_CLASSES, 512, seed)[0]
        for seed in (0, 0, 1, 2, 3)
    ]
    assert runs[0] == runs[1] != runs[2]
    for found in runs:
        assert found.values["1"] > 0.8
        assert found.values["0"] == found.values["2"] == 0


def test_thousands_of_columns_are_screened_within_the_budget():
    random = np.random.default_rng(0)
    x, weights = random.normal(size=(300, 3000)).astype(np.float32), random.normal(0, 0.01, 3000)
    weights[[2999, 5, 1234]] = [4, 2, 1]
    found, calls = measure(lambda x: x @ weights, x, x @ weights, rows=10_000)
    assert list(found.values)[:3] == ["2999", "5", "1234"]
    assert set(calls) == {256}
    assert sum(calls) < 11_000
    assert measure(lambda x: x @ weights, x, x @ weights, rows=500) == (None, [])


def test_predictions_that_are_not_finite_give_no_importance():
    x = np.random.default_rng(0).normal(size=(50, 2))
    assert measure(lambda x: x[:, 0] * np.nan, x, x[:, 0])[0] is None


def test_all_of_a_columns_values_move_together_in_every_input():
    from workers.training.results.importance import permutation
    from workers.training.results.importance.budget import Budget

    size = Number(column="size", fill=0, mean=0, std=1, flag_missing=True)
    note = Tokens(
        column="note", tokenizer=Tokenizer(), sequence_length=4, padding="pre", truncating="pre"
    )
    inputs = {
        "table": Table(features=[Category(column="kind", categories=list("abc")), size], columns=5),
        "wide": Table(features=[size], columns=5),
        "text": Table(features=[note], columns=5),
        "image": ImageColumn(source=Source(column="photo"), shape=[2, 3, 1]),
    }
    outputs = {
        "price": NUMBER,
        "tags": Classes(source=Source(column="t"), labels=["0", "1"], shape=[2]),
    }
    # Every value of a stored row is that row's number, so a value shows which row it came from.
    numbers = np.arange(400)
    arrays = {
        f"x/{name}": np.add.outer(numbers, np.zeros(one.shape)) for name, one in inputs.items()
    }
    arrays |= {
        "y/price": numbers[:, None] / 1,
        "y/tags": np.column_stack([numbers % 2, numbers // 2 % 2]),
    }
    fields = {name: Field(name, array, array.shape[1:]) for name, array in arrays.items()}
    held_out = numbers[100:].astype(np.int32)

    def predict(x, rows):
        columns = [
            x["table"][:, :3],
            np.hstack([x["table"][:, 3:], x["wide"]]),
            x["text"],
            x["image"].reshape(-1, 6),
        ]
        assert all((values == values[:, :1]).all() for values in columns)
        origins = np.column_stack([values[:, 0] for values in columns])
        assert np.isin(origins, held_out).all()
        assert ((origins != rows[:, None]).sum(axis=1) <= 1).all()
        return {
            "price": origins[:, 3:],
            "tags": np.column_stack([origins[:, 2] % 2, rows // 2 % 2]),
        }

    columns = permutation.find_columns(Preprocessing(inputs=inputs, outputs=outputs))
    found = permutation.permutation_importance(
        predict, ArrayDataset(fields, held_out), columns, outputs, Budget(10**6, 512), 0
    )
    assert list(found.values) == ["photo", "note", "kind", "size"]
    assert_allclose(list(found.values.values()), [1, 0.5, 0, 0], rtol=0.1)


def test_each_row_goes_to_the_member_that_left_it_out_in_few_calls(export_model, monkeypatch):
    from workers.modeling.variable_paths import weights_by_path
    from workers.training.folds import FoldAssignment
    from workers.training.results.importance import permutation, predict_out_of_fold
    from workers.training.results.importance.budget import Budget

    # Member i reads only column i, which is the target of the rows that it left out.
    x, folds = np.random.default_rng(0).normal(size=(300, 4)), np.arange(300) % 3
    dataset = make_dataset(x, x[np.arange(300), folds])
    assignment = FoldAssignment(3, dataset.rows, folds)
    model = export_model(config := make_config([dense(1, "linear", use_bias=False)], (4,), 0))
    weights, calls = dict.fromkeys(weights_by_path(model), np.eye(3, 4, dtype=np.float32)), []
    call = model.call
    monkeypatch.setattr(model, "call", lambda x, **_: calls.append(len(x)) or call(x))
    found = permutation.permutation_importance(
        predict_out_of_fold(model, config, weights, assignment),
        dataset,
        {str(i): {"input": np.array([i])} for i in range(4)},
        {"output": NUMBER},
        Budget(4 * 2048, 2048),
        seed=0,
        member_of=assignment.folds_of,
    )
    assert_allclose([found.values[name] for name in "0123"], [2 / 3, 2 / 3, 2 / 3, 0], rtol=0.2)
    assert calls == [2048] * 6


def test_the_budget_is_a_small_share_of_training_and_has_a_ceiling():
    from workers.training.results.importance.budget import Budget

    small = make_config([dense(256), dense(256), dense(3, "softmax")], (20,))
    assert 5_000 < Budget.for_job(small, 0, 20).rows < 30_000
    assert 0.01 < Budget.for_job(small, 5 * 10**6, 20).rows / (3 * 5 * 10**6) < 0.03
    assert Budget.for_job(small, 10**9, 20) == Budget.for_job(small, 10**12, 20)
    assert 1_000 < Budget.for_job(small, 0, 20, members=50).rows < Budget.for_job(small, 0, 20).rows
    # Called layer by layer, a recurrent layer takes milliseconds for each step.
    slow = make_config(
        [{"type": "Bidirectional", "layer": {"type": "GRU", "units": 4}}, dense(3)], (200, 1)
    )
    assert Budget.for_job(slow, 1000, 1).rows == 0
