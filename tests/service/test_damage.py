"""Stored files that are missing, truncated or changed, in a folder or in a bucket."""

import hashlib
from concurrent.futures import ThreadPoolExecutor

import pytest

from service.files.stores import FolderStore
from tests.support.fake_worker import failure
from tests.support.samples import as_csv, blobs, codes, customers, npz, refusal, upload


@pytest.fixture
def damages(api, tmp_path):
    """Functions that each damage the file at a key in a different way."""
    store = api.service.files.store

    def rewriting(change):
        def damage(key):
            (tmp_path / "damaged").write_bytes(change(b"".join(store.read(key))))
            store.put(key, tmp_path / "damaged")

        return damage

    # In a bucket the service checks only a file's size, so it would miss this one.
    changed = [rewriting(lambda content: bytes(len(content)))] * isinstance(store, FolderStore)
    return [*changed, rewriting(lambda content: content[: len(content) // 2]), store.remove]


def fetch(worker, file):
    return worker.call("GET", f"/jobs/{worker.job}/files/{file['sha256']}")


def is_served(worker, file):
    return hashlib.sha256(fetch(worker, file).content).hexdigest() == file["sha256"]


def test_a_built_in_dataset_and_its_preparation_are_made_again(api, worker, damages):
    spec, files = {"data": {"dataset": "digits"}}, api.service.files
    api.submit(spec)
    plan = worker.claim()["data"]
    samples, split = plan["parts"]["train"]["shards"][0]["files"]["x"], plan["split"]
    (cached,) = (
        name for name in files.store.list_names("datasets/digits/prepared") if ".json" in name
    )
    for damage in damages:
        for file in (samples, split):
            damage(file["key"])
            assert is_served(worker, file)
    for key in (samples["key"], split["key"], f"datasets/digits/prepared/{cached}"):
        original = files.read(key)
        damages[-2](key)
        assert api.json("POST", "/v1/jobs/validate", json=spec)["sample_dtype"]
        assert api.submit(spec)
        assert files.read(key) == original


@pytest.mark.parametrize("kind", ["arrays", "table"])
def test_a_damaged_dataset_is_reported_and_uploading_it_again_repairs_it(
    api, worker, damages, kind
):
    content = as_csv(customers(40)) if kind == "table" else npz(x=blobs()[0], y=blobs()[1])
    dataset = upload(api, content)
    spec = {"data": {"dataset": dataset, "target": "churn" if kind == "table" else None}}
    api.submit(spec)
    file = next(iter(worker.claim()["data"]["parts"]["train"]["shards"][0]["files"].values()))
    for damage in damages:
        damage(file["key"])
        for path in ("/v1/jobs", "/v1/jobs/validate"):
            code, pointer, detail = refusal(api.post(path, json=spec), 409)
            assert (code, pointer) == ("data_damaged", "/data/dataset")
            assert f"Upload the file of dataset {dataset} again" in detail
        assert refusal(fetch(worker, file), 404)[0] == "data_damaged"
        upload(api, content)
        assert is_served(worker, file)
    assert api.submit(spec)


def test_a_damaged_checkpoint_or_model_is_never_used(api, spec, worker, damages):
    for damage in damages:
        failed = api.submit(spec)
        worker.claim()
        damage((checkpoint := worker.checkpoint())["key"])
        assert refusal(fetch(worker, checkpoint), 404)[0] == "data_damaged"
        worker.report(failure(retry=False))
        retried = api.act(failed, "retry")
        assert "checkpoint_lost" in codes(retried)

        assert worker.claim()["checkpoint"] is None
        key = worker.put(b"weights").json()["key"]
        worker.succeed(b"weights")
        assert api.artifact(worker.job, "bundle.zip") == b"weights"
        damage(key)
        for headers in ({}, {"Range": "bytes=0-1"}):
            response = api.get(f"/v1/jobs/{worker.job}/weights", headers=headers)
            assert refusal(response, 404)[0] == "data_damaged"
        response = api.post("/v1/jobs", json={"init_from": worker.job})
        assert refusal(response, 409)[:2] == ("data_damaged", "/init_from")


def test_a_prediction_with_a_damaged_model_says_so(api, spec, worker):
    job = api.submit(spec)
    worker.claim()
    worker.succeed()
    api.service.files.remove(f"jobs/{job}")
    with ThreadPoolExecutor() as pool:
        predicting = pool.submit(api.post, f"/v1/jobs/{job}/predict", json={"rows": [[0] * 4]})
        inference = worker.call("POST", "/inferences/claim", json={"lease": worker.lease}).json()
        path = f"/inferences/{inference['id']}"
        assert refusal(worker.call("GET", f"{path}/files/{inference['bundle']['sha256']}"), 404)
        worker.call("POST", f"{path}/failure", json=failure(retry=False)["failure"])
        problem = predicting.result().json()
    assert (problem["code"], "from a backup" in problem["detail"]) == ("data_damaged", True)
