"""Sorting, filtering, renaming and tagging jobs, and the spec that a job was submitted with."""

import shutil
from pathlib import Path

from service.settings import HostAllowlist
from tests.support.cluster import until
from tests.support.samples import blobs, finish_job, list_job_ids, npz, refusal, upload


def read_pages(api, size, **query):
    ids, page = [], {"has_more": True}
    while page["has_more"]:
        cursor = {"after": ids[-1]} if ids else {}
        page = api.json("GET", "/v1/jobs", params={**query, **cursor, "limit": size})
        ids += [job["id"] for job in page["data"]]
    return ids


def test_jobs_sort_by_a_score_in_pages_of_any_size_and_those_without_it_come_last(
    api, spec, worker
):
    def finish(loss, **fields):
        return finish_job(worker, spec | fields, validation={"loss": loss}, test={"loss": 9})

    tagged = {"metadata": {"team": "a"}}
    nan, high, tie, zero, later_tie = (
        finish(None),
        finish(2, **tagged),
        finish(0.1),
        finish(0),
        finish(0.1, **tagged),
    )
    trained = finish_job(worker, spec, train={"loss": 5})
    queued = api.submit(spec | tagged)

    rest = [queued, trained, nan]
    for size in (1, 2, 4, 7):
        assert read_pages(api, size, sort="val_loss") == [zero, tie, later_tie, high, *rest]
        assert read_pages(api, size, sort="-val_loss") == [high, later_tie, tie, zero, *rest]
    assert read_pages(api, 1, sort="val_loss", **{"metadata.team": "a"}) == [
        later_tie,
        high,
        queued,
    ]
    assert list_job_ids(api, sort="loss")[0] == trained
    assert list_job_ids(api, sort="test_loss")[0] == nan
    assert list_job_ids(api, sort="val_mae") == list_job_ids(api)
    for sort in ("", "-", "--loss", " loss", "-created_at"):
        assert refusal(api.get("/v1/jobs", params={"sort": sort}))[1] == "/sort"


def test_jobs_are_found_by_time_by_dataset_and_by_part_of_a_name_or_id(api, spec):
    content = npz(**dict(zip("xy", blobs(), strict=True)))
    may, june = (upload(api, content, name="sales") for _ in range(2))
    first = api.submit({"data": {"dataset": may}, "name": "Große ÉTUDE 50%"})
    second = api.submit({"data": {"dataset": "sales"}, "name": "a_b\\c/d"})
    third = api.submit({"data": spec["data"] | {"test_dataset": may}, "name": "500 a-b"})

    time = api.job(second)["created_at"]
    for query, expected in [
        ({"created_after": time}, [third]),
        ({"created_before": time}, [first]),
        ({"created_before": time.removesuffix("Z")}, [first]),
        ({"created_before": time.replace("Z", "+01:00")}, []),
        ({"created_after": "2020-01-31"}, [third, second, first]),
        ({"dataset": may}, [third, first]),
        ({"dataset": june}, [second]),
        ({"dataset": "sales"}, [third, second, first]),
        ({"dataset": "other"}, []),
        ({"search": "grosse étude"}, [first]),
        ({"search": "50%"}, [first]),
        ({"search": "A_B"}, [second]),
        ({"search": "\\c/"}, [second]),
        ({"search": third[5:16].upper()}, [third]),
        ({"search": "\x00"}, []),
    ]:
        assert list_job_ids(api, **query) == expected, query
    assert "created_after" in refusal(api.get("/v1/jobs?created_after=monday"))[2]


def test_a_job_is_renamed_and_tagged_and_the_filters_follow(api, spec):
    submitted = spec | {"name": "draft", "metadata": {"a": "1", "b": "2", "c": "3"}}
    job = api.submit(submitted)
    path = f"/v1/jobs/{job}"

    tagged = api.json("PATCH", path, json={"metadata": {"a": None, "b": "9", "d": "", "e": None}})
    assert (tagged["name"], tagged["metadata"]) == ("draft", {"b": "9", "c": "3", "d": ""})
    renamed = api.json("PATCH", path, json={"name": "Final"})
    assert (renamed["spec"]["name"], renamed["metadata"]) == ("Final", tagged["metadata"])
    assert renamed["submitted_spec"] == submitted
    for query in ({"name": "Final"}, {"search": "fin"}, {"metadata.b": "9"}):
        assert list_job_ids(api, **query) == [job]
    for query in ({"name": "draft"}, {"search": "draft"}, {"metadata.a": "1"}, {"metadata.b": "2"}):
        assert list_job_ids(api, **query) == []

    for body, pointer in [
        ({"nmae": "x"}, "/nmae"),
        ({"metadata": {"n": 1}}, "/metadata/n"),
        ({"name": "x", "metadata": dict.fromkeys(map(str, range(62)), "")}, "/metadata"),
    ]:
        assert refusal(api.patch(path, json=body))[1] == pointer
    assert api.json("PATCH", path, json={})["name"] == "Final"
    assert api.json("PATCH", path, json={"name": None})["name"] is None


def test_jobs_retries_and_trials_keep_the_submitted_spec_without_the_webhook(serve):
    api = serve(webhook_hosts=HostAllowlist.parse("127.0.0.1"))
    spec = {"data": {"dataset": "digits"}, "optimizer": "adam"}
    webhook = {"url": str(api.base_url.join("/hidden-path")), "secret": "hidden-secret-of-length"}
    job = api.submit(spec | {"webhook": webhook})
    api.act(job, "cancel")
    assert api.job(job)["submitted_spec"] == api.act(job, "retry")["submitted_spec"] == spec

    body = {"job": spec | {"webhook": webhook}, "parameters": {"epochs": {"values": [7]}}}
    sweep = api.json("POST", "/v1/sweeps", json=body)["id"]
    (trial,) = until(lambda: api.json("GET", f"/v1/jobs?sweep={sweep}")["data"])
    pinned = {"seed": trial["spec"]["seed"], "expected_runs": 20}
    assert trial["submitted_spec"] == spec | {"epochs": 7, **pinned}
    assert "hidden" not in api.get("/v1/jobs").text


def test_the_jobs_of_an_older_release_are_sorted_found_and_measured(serve, tmp_path):
    shutil.unpack_archive(
        Path(__file__).parents[2] / "acceptance/folders/0001.zip", tmp_path / "old"
    )
    api = serve(data_dir=tmp_path / "old", database_url=None, storage_url=None)
    paused, finished = api.json("GET", "/v1/jobs")["data"]
    assert (finished["submitted_spec"], finished["has_weights"]) == (None, True)
    assert list_job_ids(api, sort="-val_loss") == [finished["id"], paused["id"]]
    assert list_job_ids(api, search="PAUS") == [paused["id"]]
    kinds = api.json("GET", "/v1/storage")["kinds"]
    assert kinds["jobs"] == sum(f.stat().st_size for f in tmp_path.glob("old/files/jobs/*/*"))
    (split,) = tmp_path.glob("old/files/datasets/*/prepared/" + "?" * 64)
    assert kinds["splits"] == split.stat().st_size
