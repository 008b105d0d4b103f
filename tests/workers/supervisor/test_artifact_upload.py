"""Artifacts that share their stored bytes, from the worker's folder to a user's download."""

import hashlib
import random
import zipfile

import pytest

from fitd import bundle
from fitd.protocol.training import Report, Succeeded
from tests.support.fake_worker import success
from tests.support.samples import upload_arrays
from workers.supervisor.api_client import ApiClient
from workers.supervisor.artifact_upload import upload_artifacts

TENSORS = random.Random(0).randbytes(3 * 2**20)


@pytest.fixture
def artifacts(tmp_path):
    """The weights differ from the Keras file's at the start, in the middle and at the end."""
    folder = tmp_path / "artifacts"
    folder.mkdir()
    half = len(TENSORS) // 2
    with zipfile.ZipFile(folder / "model.keras", "w") as model:
        model.writestr("config.json", "{}")
        with model.open("model.weights.h5", "w", force_zip64=True) as member:
            member.write(b"A" + TENSORS[:half] + b"B" + TENSORS[half:] + b"optimizer")
    (folder / "model.weights.h5").write_bytes(b"a" + TENSORS[:half] + b"b" + TENSORS[half:] + b"c")
    (folder / "report.json").write_text('{"loss": 1}')
    (folder / "empty.txt").touch()
    (folder / "predictions.csv").write_bytes(b"1,2\n" * 2**19)
    bundle.write(folder / "bundle.zip", {"model.keras": folder / "model.keras"}, {})
    return {path.name: path for path in sorted(folder.iterdir())}


@pytest.fixture
def job(api, device, artifacts):
    job = api.submit({"data": {"dataset": upload_arrays(api)}})
    _, lease = ApiClient(str(api.base_url), None).claim_job(device)
    ending = Succeeded(**success(upload_artifacts([*artifacts.values()], lease.upload)))
    lease.report(Report(number=1, messages=[ending]))
    return job


def test_the_weights_are_stored_once_and_every_artifact_comes_back_whole(api, job, artifacts):
    for listed in api.json("GET", f"/v1/jobs/{job}/artifacts")["data"]:
        content = artifacts.pop(listed["name"]).read_bytes()
        assert api.artifact(job, listed["name"]) == content
        assert listed["bytes"] == len(content)
        assert listed["sha256"] == hashlib.sha256(content).hexdigest()
    assert not artifacts

    store = api.service.files.store
    sizes = sorted(store.size(f"jobs/{job}/{name}") for name in store.list_names(f"jobs/{job}"))
    empty, pack, predictions, bundled = sizes
    assert (empty, predictions) == (0, 2**21)
    assert pack < 10_000
    assert len(TENSORS) < bundled < len(TENSORS) + 1000


def test_any_range_of_a_composite_artifact_can_be_downloaded(api, job, artifacts):
    content, draw = artifacts["model.weights.h5"].read_bytes(), random.Random(0)
    edges = [0, 1, 4095, 4096, 4097, len(content) // 2, len(content) - 2, len(content) - 1]
    for _ in range(20):
        first, last = sorted(draw.choices(edges, k=2))
        response = api.get(f"/v1/jobs/{job}/weights", headers={"Range": f"bytes={first}-{last}"})
        assert response.headers["Content-Range"] == f"bytes {first}-{last}/{len(content)}"
        assert (response.status_code, response.content) == (206, content[first : last + 1])


def test_a_composite_artifact_has_the_headers_of_a_whole_one(api, job):
    composite, whole = (
        api.get(f"/v1/jobs/{job}/artifacts/{name}").headers
        for name in ("model.keras", "bundle.zip")
    )
    assert set(composite) == set(whole)


def test_damage_to_the_bundle_is_reported_for_the_artifacts_inside_it(api, job, artifacts):
    sha256 = hashlib.sha256(artifacts["bundle.zip"].read_bytes()).hexdigest()
    api.service.files.remove(f"jobs/{job}/{sha256}")
    assert api.get(f"/v1/jobs/{job}/weights").json()["code"] == "data_damaged"
    assert api.artifact(job, "report.json") == b'{"loss": 1}'


@pytest.mark.parametrize(
    ("extent", "status"),
    [({"stop": 4}, 422), ({"start": 1}, 422), ({"key": "jobs/job_other/"}, 409), ({}, 204)],
    ids=["past the end", "too few bytes", "another job's file", "valid"],
)
def test_a_workers_extents_are_checked(api, worker, extent, status):
    api.submit({"data": {"dataset": upload_arrays(api)}})
    worker.claim()
    file = worker.put(b"abc").json()
    file["key"] = extent.get("key", f"jobs/{worker.job}/") + file["sha256"]
    extents = [{"file": file, "start": 0, "stop": 3} | extent]
    composite = {"sha256": file["sha256"], "bytes": extent.get("stop", 3), "extents": extents}
    assert worker.report(success({"report.json": composite})).status_code == status
