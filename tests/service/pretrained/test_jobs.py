"""A job with a pretrained model, from the queue to the files that its training process is given."""

import queue
import time
from types import SimpleNamespace

import pytest

from fitd.protocol.training import Device, HandedBack
from service.operations.backup import backup, restore
from tests.support import tiny_models
from tests.support.cluster import until
from tests.support.fake_worker import FakeWorker
from tests.support.mock_hub import TOKEN
from tests.support.samples import as_csv, customers, refusal, upload
from workers.messages import Finished
from workers.supervisor.api_client import ApiClient
from workers.supervisor.attempt import Attempt, Intervals
from workers.supervisor.file_cache import FileCache
from workers.threads import in_background

NAME = "acme/bert"


@pytest.fixture
def api(serve, hub, bert, model_dir):
    hub.publish(NAME, bert)
    return serve(lease_seconds=1.5, max_attempts=2, model_dir=model_dir)


@pytest.fixture
def spec(api):
    rows = [{"note": row["note"], "churn": row["churn"]} for row in customers(60)]
    data = {"dataset": upload(api, as_csv(rows), "notes.csv"), "target": "churn"}
    return {"data": data, "model": {"pretrained": NAME, "tune": "head"}}


@pytest.fixture
def start_attempt(api, tmp_path):
    """A function that starts a real attempt, whose training process only notes what it is sent.

    It returns a function that must be called to finish the attempt.
    """
    client, cache = ApiClient(str(api.base_url), None), FileCache(tmp_path / "cache")
    device = Device(**FakeWorker(api).device, pretrained=True)

    def start():
        sent = queue.SimpleQueue()
        child = SimpleNamespace(
            send=sent.put, poll=lambda _: not sent.empty(), receive=lambda: Finished(HandedBack())
        )
        process = SimpleNamespace(ensure_started=lambda: (child, device))
        attempt = Attempt(*client.claim_job(device), cache, Intervals(30, 900))
        running = in_background(lambda: attempt.run(process).result())

        def finish():
            """Wait for the attempt to end, and return the first message that it sent, if any."""
            running.result(30)
            return None if sent.empty() else sent.get()

        return finish

    return start


def test_a_job_its_retry_and_its_predictions_need_a_worker_with_the_extra(api, spec):
    plain, equipped = FakeWorker(api), FakeWorker(api)
    equipped.device["pretrained"] = True
    api.act(first := api.submit(spec), "cancel")
    job = api.act(first, "retry")["id"]
    assert api.job(job)["queue"]["reason"] == "no worker is running"
    other = api.submit({"data": spec["data"]})
    assert plain.claim()["job"] == other
    assert api.job(job)["queue"]["reason"] == "no worker has the extra pretrained"
    assert equipped.claim()["job"] == job
    listed = {worker["id"]: worker["pretrained"] for worker in api.workers("busy")}
    assert listed == {plain.id: False, equipped.id: True}
    equipped.succeed()

    def claim_inference(pretrained):
        body = {"lease": "x" * 16, "pretrained": pretrained}
        return plain.call("POST", "/inferences/claim", json=body).status_code

    rows = {"rows": [{"note": "fine"}]}
    asking = in_background(lambda: api.post(f"/v1/jobs/{job}/predict", json=rows))
    assert claim_inference(False) == 204
    assert claim_inference(True) == 200
    equipped.call("DELETE", f"/workers/{equipped.id}")
    plain.heartbeat()
    for response in (api.post(f"/v1/jobs/{job}/predict", json=rows), asking.result(30)):
        assert "No worker with the extra pretrained" in refusal(response, 503)[2]


def test_a_slow_download_can_be_left_and_joined_and_uses_no_attempt(
    api, spec, hub, bert, start_attempt
):
    hub.sending_weights.clear()
    cancelled, job = api.submit(spec), api.submit(spec)
    for job_id, action in ((cancelled, "cancel"), (job, "pause")):
        finish = start_attempt()
        until(hub.downloads, 30)
        api.act(job_id, action)
        finish()
    assert [api.job(cancelled)["status"], api.job(job)["status"]] == ["cancelled", "paused"]

    api.act(job, "resume")
    finish = start_attempt()
    time.sleep(2.5 * api.service.settings.poll_seconds)  # The worker has to ask three times.
    hub.sending_weights.set()
    request = finish()
    contents = [request.paths[file].read_bytes() for file in request.claim.data.backbone.files()]
    assert contents == [(bert / n).read_bytes() for n in ("model.safetensors", "tokenizer.json")]
    assert (request.claim.attempt, hub.downloads()) == (1, 1)


@pytest.mark.parametrize(
    ("status", "attempts", "code"), [(503, 2, "hub_unavailable"), (403, 1, "model_gated")]
)
def test_a_hub_that_fails_after_the_submit_fails_the_job(
    api, spec, hub, start_attempt, monkeypatch, status, attempts, code
):
    monkeypatch.setattr("huggingface_hub.utils._http.time", SimpleNamespace(sleep=lambda _: None))
    job = api.submit(spec)
    hub.status = status
    for _ in range(attempts):
        finish = start_attempt()
        finish()
    error = api.job(job)["error"]
    assert (error["code"], NAME in error["message"], bool(error["hint"])) == (code, True, True)
    for route in ("", "/logs", "/events"):
        assert TOKEN not in api.get(f"/v1/jobs/{job}{route}").raise_for_status().text


def test_a_folder_that_changes_fails_the_job_until_it_is_put_back(
    api, spec, model_dir, start_attempt
):
    tiny_models.write(model_dir / NAME, "bert")
    job = api.submit(spec)
    tiny_models.write(model_dir / NAME, "bert", seed=1)
    finish = start_attempt()
    finish()
    assert api.job(job)["error"]["code"] == "model_changed"

    tiny_models.write(model_dir / NAME, "bert")
    api.act(job, "retry")
    finish = start_attempt()
    assert finish().claim.data.backbone.name == NAME


def test_a_backup_restores_without_the_model_and_a_retry_obeys_the_new_list(
    api, spec, serve, tmp_path
):
    api.act(job := api.submit(spec), "cancel")
    backup(api.service.settings, tmp_path / "backup")
    restore(tmp_path / "backup", tmp_path / "restored")
    urls = {"database_url": None, "storage_url": None}
    restored = serve(data_dir=tmp_path / "restored", allowed_models=("other/*",), **urls)
    assert refusal(restored.post(f"/v1/jobs/{job}/retry"))[0] == "model_not_allowed"
