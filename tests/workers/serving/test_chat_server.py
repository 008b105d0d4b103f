"""A chat model in `fitd serve-model`, and in the process that answers the queue."""

import gc
import json
import queue
import weakref
from contextlib import closing
from http.client import HTTPConnection
from threading import Event

import pytest

import fitd
from fitd.protocol.files import StoredFile
from fitd.protocol.inference import AnswerOptions, Inference, Prediction
from tests.support import chat_jobs, tiny_decoders
from tests.support.cluster import Api, until
from tests.support.threaded_server import serve_in_thread
from workers.messages import Infer
from workers.serving import generating
from workers.serving.app import ModelServer
from workers.serving.batching import Request
from workers.serving.loading import load_predictor, start_scheduler

ROW = {"messages": [{"role": "user", "content": "Hello?"}], "max_tokens": 5}


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    folder = tmp_path_factory.mktemp("chat")
    model = tiny_decoders.write(folder / "model", max_position_embeddings=2**18)
    return chat_jobs.write_bundle(folder / "bundle.zip", model, never_stops=True)


def body(**changes):
    return json.dumps({"rows": [ROW | changes]}).encode()


def test_the_server_answers_beside_a_long_answer_and_drops_that_with_its_caller(bundle):
    server = ModelServer(None, 2**20, 2**20)
    server.switch_to(load_predictor(bundle), None)
    scheduler = server._loaded.small
    with serve_in_thread(server.app) as (url, _), Api(base_url=url, trust_env=False) as api:
        with closing(HTTPConnection(api.base_url.host, api.base_url.port)) as connection:
            connection.request("POST", "/predict", body(max_tokens=200_000))
            until(lambda: scheduler._is_running, 10)
            answer = api.json("POST", "/predict", content=body())
            assert scheduler._is_running
        until(lambda: not scheduler._is_running, 10)

    assert answer["predictions"] == fitd.load(bundle).predict([ROW])


def test_requests_past_the_limit_wait_and_an_idle_model_is_freed_at_once(bundle, monkeypatch):
    monkeypatch.setattr(generating, "_MAX_ACTIVE", 2)
    predictor, ended, all_submitted = load_predictor(bundle), queue.SimpleQueue(), Event()
    scheduler, alive = start_scheduler(predictor), weakref.ref(predictor)
    gc.disable()
    try:
        for count in (40, 20, 1, 0):  # The last is refused.
            request = Request(
                body(max_tokens=count),
                AnswerOptions(),
                max_values=100,
                reply=lambda _, count=count: ended.put(count),
                on_text=lambda _: all_submitted.wait(),
            )
            scheduler.submit(request)
        all_submitted.set()
        assert [ended.get(timeout=30) for _ in range(4)] == [20, 1, 0, 40]
        del predictor, scheduler
        until(lambda: not alive(), 10)
    finally:
        gc.enable()


def test_the_inference_process_keeps_chat_models_by_their_real_size(bundle, one, tmp_path):
    from workers.inference.model_runner import ModelRunner

    stored, samples = (StoredFile(key=key, sha256=key * 64, bytes=1) for key in "ab")
    question = Prediction(samples=samples, form="json", options=AnswerOptions(), max_values=5)
    paths = {stored: bundle, samples: tmp_path / "rows"}
    paths[samples].write_bytes(body())
    inference, runner = Inference(id="", bundle=stored, question=question), ModelRunner(one, None)
    request = Infer(inference, paths, tmp_path / "answer", None)

    runner.answer(request)

    assert json.loads(request.answer.read_text())["predictions"] == fitd.load(bundle).predict([ROW])
    size = 4 * runner.load(request).model.architecture.parameters
    assert runner._models._used_bytes() == runner.prepare(request).weight_bytes == size
    assert {path.name for path in tmp_path.iterdir()} == {"rows", "answer"}
