"""A chat model's answers through the service: online, streamed, and from the queue."""

import csv
import gzip
import io
import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, aclosing, contextmanager
from http.client import HTTPConnection

import pytest

import fitd
from fitd import chat_bundle, memory
from fitd.chat.messages import Message
from fitd.chat.sampling import Delta, Finish, Sampling
from fitd.errors import InvalidInputError, UnavailableError
from fitd.protocol import online
from service.inference.chat import generate
from service.inference.served import find_job_model
from tests.support import chat_jobs, chat_worker, tiny_decoders
from tests.support.cluster import until
from tests.support.conversations import as_lines, sums
from tests.support.fake_worker import FakeOnlineWorker, FakeWorker
from tests.support.online_worker import running_online_worker
from tests.support.samples import refusal, upload, upload_arrays
from workers.supervisor import online_process
from workers.supervisor.api_client import ApiClient

QUESTION = {"role": "user", "content": "Hello?"}
ROW = {"messages": [QUESTION], "max_tokens": 20, "temperature": 1, "seed": 3}
ENDLESS = {"messages": [QUESTION], "max_tokens": 200_000}


class Chat:
    """A service with a finished chat job, whose model never ends its turn."""

    def __init__(self, serve, folder, context=2**18):
        self.folder = folder
        self.base = tiny_decoders.write(folder / "models/chat", max_position_embeddings=context)
        self.api = serve(model_dir=self.base.parent)
        self.client, self.worker = ApiClient(str(self.api.base_url), None), FakeWorker(self.api)
        self.worker.device["pretrained"] = True
        self.dataset = upload(self.api, as_lines(sums(20)))
        self.job, self.bundle = self.finish_job(seed=0)
        self.path, self.offline = f"/v1/jobs/{self.job}/predict", fitd.load(self.bundle).predict

    def finish_job(self, seed):
        job = self.api.submit({"data": {"dataset": self.dataset}, "model": {"pretrained": "chat"}})
        self.worker.claim()
        bundle = chat_jobs.write_bundle(
            self.folder / f"{seed}.zip", self.base, seed, never_stops=True
        )
        self.worker.succeed(bundle.read_bytes())
        return job, bundle

    def generate(self, row=ROW, on_delta=lambda: None, job=None):
        """Return the events for a row. It hangs up once `on_delta` returns True."""

        async def collect():
            service, events = self.api.service, []
            model = await service.db.read(find_job_model, job or self.job)
            messages = [Message(**message) for message in row["messages"]]
            sampling = Sampling(**{key: row[key] for key in row.keys() - {"messages"}})
            async with aclosing(generate(service, model, messages, sampling)) as stream:
                async for event in stream:
                    events.append(event)
                    if isinstance(event, Delta) and on_delta():
                        break
            return events

        return self.api.call_in_loop(collect)

    @contextmanager
    def online(self):
        with running_online_worker(self.client, self.folder, chat_worker.__name__) as process:
            until(lambda: self.api.service.online._connections)
            yield process

    @contextmanager
    def queue(self):
        """Answer one request, which the block must send."""
        with ThreadPoolExecutor() as pool:
            answering = pool.submit(chat_worker.answer_next_in_queue, self.client, self.folder)
            yield
            answering.result()

    @contextmanager
    def endless_request(self):
        connection = HTTPConnection(self.api.base_url.host, self.api.base_url.port)
        try:
            connection.request("POST", self.path, json.dumps({"rows": [ENDLESS]}))
            yield
        finally:
            connection.close()


@pytest.fixture
def chat(serve, tmp_path):
    return Chat(serve, tmp_path)


def as_events(prediction):
    usage = {key: prediction["usage"][key] for key in ("prompt_tokens", "completion_tokens")}
    finish = Finish(reason=prediction["finish_reason"], **usage)
    return [Delta(text=prediction["message"]["content"]), finish]


def test_online_answers_equal_the_bundles_streamed_or_not(chat):
    api, rows = chat.api, [ROW, ROW | {"seed": 4}]
    expected = chat.offline(rows)
    with chat.online() as process:
        api.json("POST", "/v1/models/helper/versions", json={"job": chat.job})

        answer = api.json("POST", chat.path, json={"rows": rows})
        assert answer == {"predictions": expected, "warnings": []}
        answer = api.json("POST", "/v1/models/helper:predict", json={"instances": rows})
        assert answer == {"predictions": expected}
        *deltas, finish = chat.generate()
        assert len(deltas) > 3
        assert all(delta.text for delta in deltas)
        assert [Delta(text="".join(d.text for d in deltas)), finish] == as_events(expected[0])

        path = "/v1/models/helper/predict?format=csv&keep=id"
        response = api.post(path, json={"rows": [ROW | {"id": "007"}]})
        assert response.headers["fitd-warnings"] == "0"
        (record,) = csv.DictReader(io.StringIO(response.text, newline=""))
        assert record == {
            "id": "007",
            "content": expected[0]["message"]["content"],
            "finish_reason": expected[0]["finish_reason"],
            **{key: str(count) for key, count in expected[0]["usage"].items()},
        }

        for query, body, words in [
            ("?top_k=2", {"rows": rows}, "`top_k` is for"),
            ("?threshold=0.5", {"rows": rows}, "`threshold` is for"),
            ("?keep=id", {"rows": rows}, "No column 'id'"),
            ("", {"rows": rows, "max_tokens": 5}, "`max_tokens` in each row"),
            ("", ROW, '{"rows": [{"messages"'),
            ("", {"rows": [ROW, "Hello?"]}, "Row 2: Expected an object"),
        ]:
            assert words in api.post(chat.path + query, json=body).json()["detail"]
        with pytest.raises(InvalidInputError, match=r"^Message 1.*special") as raised:
            chat.generate({"messages": [QUESTION | {"content": "<end>"}]})
        assert [*raised.value.faults] == ["/messages/0/content"]

        answered = ROW | {"messages": [QUESTION, {"role": "assistant", "content": "Hi."}]}
        assert chat.generate(answered)[-1].prompt_tokens > finish.prompt_tokens
        assert [path.name for path in process._cache.scratch.iterdir()] == ["lock"]


def test_a_long_answer_holds_nothing_up_and_ends_with_its_caller(chat):
    with chat.online() as process:
        chat.generate()
        child = process._child
        with chat.endless_request():
            (endless,) = until(lambda: [*process._pending.values()], 20)
            first_deadline = endless.deadline
            assert chat.generate()[-1].completion_tokens == 20
            assert endless.deadline > first_deadline
            assert [*process._pending.values()] == [endless]
        until(lambda: not process._pending, 10)

        assert len(chat.generate(ENDLESS, on_delta=lambda: True)) == 1
        until(lambda: not process._pending, 10)
        assert process._child is child

        with pytest.raises(UnavailableError, match=r"broke off.*process died"):
            chat.generate(ENDLESS, on_delta=child.kill)


def test_models_count_four_bytes_a_parameter_and_make_room_for_each_other(chat, monkeypatch):
    model, (other, _) = chat_bundle.read_model(chat.bundle), chat.finish_job(seed=1)
    size = 4 * model.architecture.parameters
    with chat.online() as process:
        chat.generate()
        (first,) = process.loaded
        assert process.loaded[first] == size

        monkeypatch.setattr(memory, "free_bytes", lambda: chat_bundle.loading_bytes(model) - 1)
        chat.generate(job=other)
        assert first not in process.loaded

        monkeypatch.setattr(memory, "free_bytes", lambda: 2**40)
        monkeypatch.setattr(online_process, "_MAX_RECENT_BYTES", 2 * size)
        chat.generate()
        assert len(process.loaded) == 2


def test_a_lost_worker_is_replaced_by_the_queue_only_before_the_first_piece(chat):
    with chat.queue():
        assert chat.generate() == (expected := as_events(chat.offline([ROW])[0]))

    def lose_worker(pieces):
        with ExitStack() as stack:
            worker = FakeOnlineWorker(chat.api, stack, pretrained=True)
            events = pool.submit(chat.generate)
            question, _ = worker.receive()
            for text in pieces:
                worker.socket.send(online.pack(online.Piece(number=question.number, text=text)))
        return events.result()

    with ThreadPoolExecutor() as pool:
        with chat.queue():
            assert lose_worker([]) == expected
        with pytest.raises(UnavailableError, match=r"broke off.*connection to the worker"):
            lose_worker(["Hel"])


def test_a_model_too_large_for_memory_is_a_clear_error(chat, monkeypatch):
    monkeypatch.setattr(memory, "free_bytes", lambda: 1000)
    with chat.queue():
        response = chat.api.post(chat.path, json={"rows": [ROW]})

    assert (response.status_code, response.json()["code"]) == (503, "out_of_memory")
    assert "Use a machine with more memory" in response.json()["detail"]


def test_another_kind_of_model_does_not_chat(chat):
    job = chat.api.submit({"data": {"dataset": upload_arrays(chat.api)}})
    chat.worker.claim()
    chat.worker.succeed()
    with pytest.raises(InvalidInputError, match="not a chat model"):
        chat.generate(job=job)


def test_files_and_datasets_are_answered_without_their_last_turn(serve, tmp_path):
    chat = Chat(serve, tmp_path, context=64)
    api, rows = chat.api, json.loads(b"[%s]" % b",".join(as_lines(sums(5)).splitlines()))
    expected = chat.offline([{"messages": row["messages"][:-1]} for row in rows])

    lines = [json.dumps(row | {"id": number}) for number, row in enumerate(rows)]
    content = gzip.compress("\r\n\r\n".join(lines).encode("utf-16"))
    with chat.queue():
        answer = api.json("POST", f"{chat.path}?keep=id", files={"file": ("a.jsonl.gz", content)})
    assert answer["predictions"] == [{"id": n} | one for n, one in enumerate(expected)]

    parts = [("train.jsonl", lines[:3]), ("test.jsonl", lines[3:])]
    files = [("file", (name, "\n".join(own))) for name, own in parts]
    dataset = api.json("POST", "/v1/datasets", files=files, data={"kind": "chat"})["id"]
    with chat.queue():
        answer = api.json("POST", f"{chat.path}?keep=messages", json={"dataset": dataset})
    assert answer["predictions"] == [rows[n] | expected[n] for n in (3, 4)]

    for content, words in [
        (f'{lines[0]}\n\n{{"messages": [{{"role": "robot"}}]}}', "Line 3, message 1"),
        ("question\nHello?", "Line 1: It is not valid JSON"),
    ]:
        assert words in str(refusal(api.post(chat.path, files={"file": ("rows", content)})))
    assert "kind is arrays" in api.post(chat.path, json={"dataset": upload_arrays(api)}).text


def test_answers_that_could_be_too_long_are_refused(chat):
    with chat.queue():
        response = chat.api.post(chat.path, json={"rows": [ENDLESS] * 101})
    assert response.status_code == 413
    assert "Lower each row's `max_tokens`" in response.json()["detail"]
