"""The routes that submit jobs and return their results."""

import hashlib
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.fake_worker import epoch, progress, success
from tests.support.samples import events, refusal


def test_the_smallest_spec_is_queued_with_every_default_filled_in(api):
    response = api.post(
        "/v1/jobs",
        content='{"data": {"dataset": "digits"}}',
        headers={"Content-Type": "application/x-www-form-urlencoded"},
    )
    job = response.json()
    assert (response.status_code, response.headers["Location"]) == (201, f"/v1/jobs/{job['id']}")
    assert (job["status"], job["done"], job["attempt"]) == ("queued", False, 0)
    assert job["queue"] == {"position": 1, "reason": "no worker is running"}
    assert job["created_at"].endswith("Z")
    spec = job["spec"]
    assert spec["model"]["layers"][-1]["units"] == 10
    assert spec["loss"]["type"] == "SparseCategoricalCrossentropy"
    assert (spec["early_stopping"]["monitor"], spec["keep"]) == ("val_loss", "best")
    assert api.json("POST", "/v1/jobs", json=spec)["spec"] == spec


def test_a_spec_may_be_yaml_or_have_a_byte_order_mark(api, spec):
    dataset = spec["data"]["dataset"]
    text = f"data: {{dataset: {dataset}}}\noptimizer: {{type: sgd, learning_rate: 1e-3}}"
    job = api.json("POST", "/v1/jobs", content=text, headers={"Content-Type": "application/yaml"})
    assert job["spec"]["optimizer"]["learning_rate"] == 0.001
    for encoding in ("utf-8-sig", "utf-16"):
        assert api.post("/v1/jobs", content=json.dumps(spec).encode(encoding)).status_code == 201


@pytest.mark.parametrize("body", [b"", b"{", b"\xff\xfe\x00", b'{"name": "\\ud800"}', b"[NaN]"])
def test_a_malformed_body_says_so(api, body):
    assert refusal(api.post("/v1/jobs", content=body))[0] == "malformed"


def test_validation_gives_the_summary_and_makes_no_job(api, spec):
    spec["model"] = {"preset": "mlp", "units": [5], "dropout": 0}
    summary = api.json("POST", "/v1/jobs/validate", json=spec)["summary"]
    assert summary == {
        "parameters": 43,
        "layers": [
            {
                "name": "dense",
                "type": "Dense",
                "inputs": ["input"],
                "output_shape": [5],
                "parameters": 25,
            },
            {
                "name": "dense_1",
                "type": "Dense",
                "inputs": ["dense"],
                "output_shape": [3],
                "parameters": 18,
            },
        ],
    }
    assert api.json("GET", "/v1/jobs") == {"data": [], "has_more": False}
    assert api.service.files.store.list_names(f"datasets/{spec['data']['dataset']}/prepared") == []


def test_jobs_are_listed_newest_first_in_pages_and_filtered(api, spec):
    awkward_key = "a\"b'; --"
    ids = [
        api.submit({**spec, "name": f"n{i % 2}", "metadata": {awkward_key: str(i)}})
        for i in range(5)
    ]
    api.act(ids[1], "cancel")

    def listed(**query):
        page = api.json("GET", "/v1/jobs", params=query)
        return [ids.index(job["id"]) for job in page["data"]], page["has_more"]

    assert listed(limit=3) == ([4, 3, 2], True)
    assert listed(limit=3, after=ids[2]) == ([1, 0], False)
    assert listed(name="n1", status="queued") == ([3], False)
    assert listed(**{f"metadata.{awkward_key}": "2"}) == ([2], False)
    assert "'status'" in refusal(api.get("/v1/jobs?staus=failed"))[2]


def test_a_repeated_idempotency_key_gets_the_first_response(api, spec, worker):
    def post(body):
        return api.post("/v1/jobs", json=body, headers={"Idempotency-Key": "once"})

    with ThreadPoolExecutor(4) as pool:
        first, *others = pool.map(post, [spec] * 4)
    worker.claim()
    for again in [*others, post(spec)]:
        assert (again.status_code, again.json()) == (201, first.json())
    assert len(api.json("GET", "/v1/jobs")["data"]) == 1
    assert refusal(post({**spec, "epochs": 2}))[0] == "idempotency_key_reused"


def test_a_wait_returns_when_the_job_ends_or_the_time_is_up(api, spec, worker):
    job = api.submit(spec)
    assert api.job(job, wait=0.05)["status"] == "queued"
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(api.job, job, 600)
        worker.claim()
        worker.succeed()
        assert waiting.result()["status"] == "succeeded"


def test_metrics_have_every_epoch_once(api, spec, worker):
    job = api.submit(spec)
    worker.claim()
    worker.report(epoch(1), epoch(2), epoch(3, loss=None))
    worker.report(epoch(2, loss=0.25))

    page = api.json("GET", f"/v1/jobs/{job}/metrics?after=1&limit=1")
    assert ([row["metrics"] for row in page["data"]], page["has_more"]) == ([{"loss": 0.25}], True)
    assert api.get(f"/v1/jobs/{job}/metrics?format=csv").text.splitlines() == [
        "epoch,attempt,loss,learning_rate,seconds,examples_per_second",
        "1,1,0.5,0.001,1.0,10.0",
        "2,1,0.25,0.001,1.0,10.0",
        "3,1,,0.001,1.0,10.0",
    ]
    worker.report(success(epochs=2))
    assert [row["epoch"] for row in api.epochs(job)] == [1, 2]


def test_events_come_live_and_replay_from_any_point(api, spec, worker):
    job = api.submit(spec)
    path = f"/v1/jobs/{job}/events"
    with api.stream("GET", path) as stream:
        live = events(stream.iter_lines())
        assert next(live)[2]["status"] == "queued"
        worker.claim()
        assert next(live)[2]["status"] == "running"
        worker.report(epoch(1), progress(epoch=1))
        assert next(live)[:2] == ("3", "epoch")
        assert next(live)[:2] == (None, "progress")
        worker.succeed()
        assert [data["status"] for *_, data in live] == ["succeeded"]

    replayed = events(api.get(path, headers={"Last-Event-ID": "2"}).iter_lines())
    assert [event[:2] for event in replayed] == [("3", "epoch"), ("4", "status")]
    assert api.get(path, headers={"Last-Event-ID": "4"}).status_code == 204


def test_weights_come_with_their_hash_and_in_ranges(api, spec, worker):
    job = api.submit(spec)
    path, sha256 = f"/v1/jobs/{job}/weights", hashlib.sha256(b"0123456789").hexdigest()
    assert refusal(api.get(path), 409)[0] == "not_ready"
    worker.claim()
    worker.succeed(b"0123456789")

    whole = api.get(path)
    assert (whole.content, whole.headers["ETag"]) == (b"0123456789", f'"{sha256}"')
    for headers, status, content, span in [
        ({"Range": "bytes=7-"}, 206, b"789", "bytes 7-9/10"),
        ({"Range": "bytes=-2"}, 206, b"89", "bytes 8-9/10"),
        ({"Range": "bytes=1-2", "If-Range": f'"{sha256}"'}, 206, b"12", "bytes 1-2/10"),
        ({"Range": "bytes=8-99"}, 206, b"89", "bytes 8-9/10"),
        ({"Range": "bytes=1-2", "If-Range": '"other"'}, 200, b"0123456789", None),
        ({"Range": "bytes=10-"}, 416, b"", "bytes */10"),
    ]:
        part = api.get(path, headers=headers)
        assert (part.status_code, part.content) == (status, content)
        assert part.headers.get("Content-Range") == span
    assert whole.headers["Accept-Ranges"] == "bytes"
    assert whole.headers["Content-Disposition"] == 'attachment; filename="model.weights.h5"'
    assert api.get(path, headers={"If-None-Match": whole.headers["ETag"]}).status_code == 304
    listed = api.json("GET", f"/v1/jobs/{job}/artifacts")["data"]
    assert {"name": "model.weights.h5", "bytes": 10, "sha256": sha256} in listed
    assert "bundle.zip" in refusal(api.get(f"/v1/jobs/{job}/artifacts/bundle.zap"), 404)[2]


def test_a_job_is_deleted_with_its_files_once_it_has_ended(api, spec, worker):
    job = api.submit(spec)
    worker.claim()
    assert refusal(api.delete(f"/v1/jobs/{job}"), 409)[0] == "not_ended"
    worker.succeed()
    assert api.delete(f"/v1/jobs/{job}").status_code == 204
    assert refusal(api.get(f"/v1/jobs/{job}"), 404)[0] == "not_found"
    assert api.service.files.store.list_names("jobs") == []


def test_predicting_without_a_worker_is_refused_at_once(api, spec, worker):
    job = api.submit(spec)
    worker.claim()
    worker.succeed()
    worker.call("DELETE", f"/workers/{worker.id}")
    assert refusal(api.post(f"/v1/jobs/{job}/predict", json={"rows": []}), 503)[0] == "no_worker"


def test_the_catalog_lists_what_a_spec_may_name(api):
    catalog = api.json("GET", "/v1/catalog")
    assert catalog["presets"] == [
        "tabular",
        "mlp",
        "cnn",
        "lstm",
        "gru",
        "resnet",
        "transformer",
        "forecaster",
    ]
    assert "Bidirectional" in catalog["layers"]
    assert catalog["limits"]["layers"] == 1000
    assert catalog["schema"]["$defs"]["Dense"]["required"] == ["units"]


def test_unknown_routes_and_methods_are_problems_too(api):
    assert refusal(api.get("/v1/job"), 404)[0] == "not_found"
    assert refusal(api.put("/v1/jobs"), 405)[0] == "method_not_allowed"
