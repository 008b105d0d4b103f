"""Models, and chat completions from a worker that the test plays."""

import contextlib
import json
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
from openai import BadRequestError, NotFoundError

from fitd.protocol import online
from tests.support.fake_worker import FakeOnlineWorker
from tests.support.openai_sdk import refused

HELLO = [{"role": "user", "content": "Hello"}]
USAGE = {"prompt_tokens": 7, "completion_tokens": 2, "total_tokens": 9}


class Chat:
    """Sends a request from another thread, and plays the worker that answers it."""

    def __init__(self, api, client, model, stack):
        self.worker = FakeOnlineWorker(api, stack, pretrained=True)
        self._pool = stack.enter_context(ThreadPoolExecutor(1))
        self._create, self._fields = client.chat.completions.create, {"model": model}

    def ask(self, **fields):
        """Return the row that the worker gets. `response` is the future of the client's call."""
        fields = {"messages": HELLO} | self._fields | fields
        self.response = self._pool.submit(self._create, **fields)
        self.question, body = self.worker.receive()
        return json.loads(body)["rows"][0]

    def say(self, text):
        self.worker.socket.send(online.pack(online.Piece(number=self.question.number, text=text)))

    def finish(self, text, reason="stop"):
        message = {"role": "assistant", "content": text}
        prediction = {"message": message, "finish_reason": reason, "usage": USAGE}
        self.worker.answer(self.question, json.dumps({"predictions": [prediction]}).encode())


@pytest.fixture
def chat(api, connect, tuned):
    with contextlib.ExitStack() as stack:
        yield Chat(api, connect(max_retries=0), tuned.fine_tuned_model, stack)


def test_an_answer_comes_whole_with_the_sampling_that_was_asked_for(chat, tuned):
    no_ops = {"n": 1, "tools": [], "frequency_penalty": 0.0, "logprobs": False, "user": "ada"}
    row = chat.ask(**no_ops, response_format={"type": "text"}, stop=None, model=tuned.id)
    assert (row["messages"], row["temperature"], row["stop"]) == (HELLO, 1, [])
    chat.say("Hi")
    chat.say(" there")
    chat.finish("Hi there", "length")
    completion = chat.response.result()
    (choice,) = completion.choices
    assert (choice.message.content, choice.finish_reason) == ("Hi there", "length")
    assert (completion.model, completion.usage.to_dict()) == (tuned.fine_tuned_model, USAGE)

    sampling = {"temperature": 0, "top_p": 0.5, "seed": -3}
    for limit in ("max_tokens", "max_completion_tokens"):
        row = chat.ask(**sampling, **{limit: 5}, stop="\n")
        assert row == {"messages": HELLO, **sampling, "max_tokens": 5, "stop": ["\n"]}
        chat.finish("")
        assert chat.response.result().choices[0].message.content == ""


def test_a_stream_delivers_each_piece_as_it_comes_and_may_end_or_break_off(chat):
    def begin(**fields):
        chat.ask(stream=True, **fields)
        chat.say("Hi\n\n")
        stream = chat.response.result()
        assert next(stream).choices[0].delta.role == "assistant"
        assert next(stream).choices[0].delta.content == "Hi\n\n"
        return stream

    for include_usage in (True, False):
        stream = begin(stream_options={"include_usage": include_usage})
        chat.finish("Hi\n\n")
        last, *rest = stream
        assert last.choices[0].finish_reason == "stop"
        assert [(c.choices, c.usage.to_dict()) for c in rest] == [([], USAGE)] * include_usage

    stream = begin()
    chat.worker.answer(chat.question, code="crashed")
    with pytest.raises(openai.APIError, match="It broke") as caught:
        next(stream)
    assert (caught.value.code, caught.value.type) == ("crashed", "server_error")

    begin().close()
    assert chat.worker.receive()[0] == online.Cancel(number=chat.question.number)

    chat.ask(stream=True)
    chat.worker.answer(chat.question, code="invalid")
    assert refused(BadRequestError, chat.response.result)[2] == "It broke."


def test_what_is_wrong_or_unsupported_is_refused_by_name(client):
    image = [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "a.png"}}]}]
    for changes, param in [
        ({"tools": [{"type": "function", "function": {"name": "f"}}]}, "tools"),
        ({"n": 2}, "n"),
        ({"logprobs": True}, "logprobs"),
        ({"response_format": {"type": "json_object"}}, "response_format"),
        ({"presence_penalty": 0.5}, "presence_penalty"),
        ({"temperature": 3}, "temperature"),
        ({"max_completion_tokens": 0}, "max_completion_tokens"),
        ({"stop": list("abcde")}, "stop"),
        ({"extra_body": {"top_k": 5}}, "top_k"),
        ({"messages": []}, "messages"),
        ({"messages": [*HELLO, {"role": "tool", "content": "4"}]}, "messages[1].role"),
        ({"messages": image}, "messages[0].content[0]"),
    ]:
        fields = {"model": "any", "messages": HELLO} | changes
        assert refused(BadRequestError, client.chat.completions.create, **fields)[0] == param


def test_the_models_are_those_that_can_be_chatted_with(api, client, tuned, worker, spec):
    table_job = api.submit(spec)
    worker.claim()
    worker.succeed()
    fields = {"model": "acme/chat", "training_file": tuned.training_file}
    queued = client.fine_tuning.jobs.create(**fields).id
    for name, job in {"support": tuned.id, "churn": table_job}.items():
        api.json("POST", f"/v1/models/{name}/versions", json={"job": job})
    api.json("PUT", "/v1/models/support/aliases/live", json={"version": 1})
    api.json("PATCH", f"/v1/jobs/{tuned.id}", json={"name": "renamed"})

    names = {tuned.fine_tuned_model, "support", "support@live"}
    assert {model.id for model in client.models.list()} == names
    assert all(client.models.retrieve(name).id == name for name in [*names, "support@1"])
    versions = "support@old", "support@0", f"support@{10**30}"
    for name in ("gpt-4o-mini", "acme/chat", "churn", table_job, queued, *versions):
        found = refused(NotFoundError, client.chat.completions.create, model=name, messages=HELLO)
        assert found[:2] == ("model", "model_not_found"), name

    assert "/v1/models/support" in refused(BadRequestError, client.models.delete, "support")[2]
    assert client.models.delete(tuned.fine_tuned_model).deleted
    assert api.get(f"/v1/jobs/{tuned.id}").status_code == 404
    assert {model.id for model in client.models.list()} == {"support", "support@live"}
    with contextlib.ExitStack() as stack:
        chat = Chat(api, client, "support@live", stack)
        chat.ask()
        chat.finish("")
        assert chat.response.result().model == "support@live"
