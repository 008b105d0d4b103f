"""Requests that arrive together share one call of the model, and nothing else."""

import json
import queue
import threading

import numpy as np

from fitd.preprocessing.document import Preprocessing
from fitd.preprocessing.features import Number
from fitd.preprocessing.inputs import Table
from fitd.preprocessing.outputs import Numbers
from fitd.protocol.inference import AnswerOptions
from tests.support.stand_in_models import stand_in_predictor
from workers.serving.batching import Batcher, Request, answer_all


class Doubler:
    """It waits for `proceed`, records the sizes of its batches, and fails on a 13."""

    def __init__(self):
        self.sizes, self.entered, self.proceed = [], threading.Event(), threading.Event()
        feature = Number(column="x", fill=0, mean=0, std=1, seen=(0, 20))
        output = Numbers(sources=[], shape=[1])
        preprocessing = Preprocessing.unnamed(Table(features=[feature], columns=2), output)
        self.predictor = stand_in_predictor(self, preprocessing)

    def predict_on_batch(self, x):
        self.entered.set()
        self.proceed.wait()
        self.sizes.append(len(x))
        assert 13 not in x
        return 2 * np.asarray(x)


def request_for(cells, reply):
    body = json.dumps({"rows": [{"x": cell} for cell in cells]}).encode()
    return Request(body, AnswerOptions(), 100, reply)


def values(answer):
    return [one["value"] for one in json.loads(answer)["predictions"]]


def test_waiting_requests_make_one_batch_and_keep_their_own_errors_and_warnings():
    model, replies = Doubler(), queue.SimpleQueue()
    batcher = Batcher(model.predictor)
    for number, cells in enumerate([[1], [2, 3], ["many"], [99], [1e300], [], [4] * 101]):
        batcher.submit(request_for(cells, lambda answer, n=number: replies.put((n, answer))))
        model.entered.wait()
    batcher.close()
    model.proceed.set()
    answers = dict(replies.get(timeout=10) for _ in range(7))

    assert model.sizes == [1, 3]
    assert [values(answers[n]) for n in (0, 1, 3, 5)] == [[2], [4, 6], [198], []]
    assert [len(json.loads(answers[n])["warnings"]) for n in (1, 3)] == [0, 1]
    assert [answers[n].code for n in (2, 4, 6)] == ["invalid", "invalid", "too_large"]


def test_a_batch_is_bounded_and_each_request_gets_one_reply_if_the_model_fails():
    model, replies = Doubler(), []
    model.proceed.set()
    model.predictor.batch_size = 3
    requests = [request_for(cells, replies.append) for cells in ([13], [1], [1, 2], [1, 2, 3, 4])]

    answer_all(model.predictor, requests)

    assert model.sizes == [2, 3, 1, 2]
    assert [failure.code for failure in replies[:2]] == ["training_error"] * 2
    assert [*map(values, replies[2:])] == [[2, 4, 6, 8], [2, 4]]
