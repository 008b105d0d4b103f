"""Sweeps, with a fake worker that reports whichever losses a test needs."""

import pytest

from tests.support.cluster import temporary, until
from tests.support.fake_worker import FakeWorker, epoch, failure, success
from tests.support.samples import refusal, upload_arrays

RATE = "optimizer.learning_rate"


def start_sweep(api, spec, parameters, **sweep):
    body = {"job": {**spec, "epochs": 5}, "parameters": parameters, "seed": 0, **sweep}
    return api.json("POST", "/v1/sweeps", json=body)["id"]


def epoch_messages(loss, epochs=5):
    return [{**epoch(n), "metrics": {"loss": loss, "val_loss": loss}} for n in range(1, epochs + 1)]


def run_trial(worker, loss_of):
    spec = worker.claim()["spec"]
    worker.report(*epoch_messages(loss_of(spec)), success(epochs=5))
    return spec


def test_a_grid_tries_every_point_on_the_same_data_and_seed(api, spec, worker):
    parameters = {"optimizer": {"values": ["sgd", "adam"]}, RATE: {"values": [0.1, 0.2]}}
    sweep = start_sweep(api, spec, parameters, method="grid")
    tried = [run_trial(worker, lambda spec: -spec["optimizer"]["learning_rate"]) for _ in range(3)]
    assert refusal(api.delete(f"/v1/jobs/{worker.job}"), 409)[0] == "in_use"
    worker.claim()
    worker.report(failure(retry=False))

    ended = api.json("GET", f"/v1/sweeps/{sweep}?wait=60")
    assert [trial["optimizer"]["type"] for trial in tried] == ["SGD", "SGD", "Adam"]
    (seed,) = {trial["seed"] for trial in tried}
    assert seed is not None
    assert [trial["objective"] for trial in ended["trials"]] == [-0.1, -0.2, -0.1, None]
    assert (ended["status"], ended["best"]["parameters"]) == (
        "succeeded",
        {"optimizer": "sgd", RATE: 0.2},
    )
    assert len(api.json("GET", f"/v1/jobs?sweep={sweep}")["data"]) == 4
    assert refusal(api.post(f"/v1/sweeps/{sweep}/cancel"), 409)[0] == "ended"


@pytest.mark.parametrize(
    ("parameters", "given", "expected_runs"),
    [
        ({RATE: {"low": 0.1, "high": 0.2}, "seed": {"values": [1, 2]}}, {}, 12),
        ({RATE: {"low": 0.1, "high": 0.2}, "batch_size": {"values": [4, 8, 16]}}, {}, 4),
        ({"optimizer.weight_decay": {"low": 0.1, "high": 0.2}}, {}, 1),
        ({RATE: {"low": 0.1, "high": 0.2}}, {"expected_runs": 2}, 2),
    ],
)
def test_a_trial_knows_how_many_share_its_compiled_step(
    api, spec, worker, parameters, given, expected_runs
):
    start_sweep(api, spec | given, parameters, trials=12)
    assert worker.claim()["spec"]["expected_runs"] == expected_runs


def test_tpe_gets_closer_to_the_optimum_than_random_search(api, spec, worker):
    def late_median_loss(method):
        def loss_of(spec):
            return abs(spec["optimizer"]["learning_rate"] - 0.9)

        start_sweep(api, spec, {RATE: {"low": 0.001, "high": 1.0}}, method=method, trials=30)
        losses = [loss_of(run_trial(worker, loss_of)) for _ in range(30)]
        return sorted(losses[15:])[7]

    assert late_median_loss("tpe") < late_median_loss("random") / 2


def test_a_poor_trial_is_pruned_and_a_good_one_is_not(api, spec, worker):
    sweep = start_sweep(api, spec, {"batch_size": {"low": 8, "high": 64}}, trials=6, prune=True)
    for _ in range(4):
        assert isinstance(run_trial(worker, lambda spec: 0.5)["batch_size"], int)
    good = FakeWorker(api)
    good.claim()
    good.report(*epoch_messages(0.1, epochs=3))
    worker.claim()
    worker.report(*epoch_messages(0.9, epochs=3))
    until(lambda: api.job(worker.job)["status"] == "cancelled")
    good.report(*epoch_messages(0.1), success(epochs=5))

    ended = api.json("GET", f"/v1/sweeps/{sweep}?wait=60")
    assert [trial["pruned"] for trial in ended["trials"]] == [False] * 5 + [True]
    assert ended["best"]["job"] == good.job


def test_cancelling_a_sweep_cancels_its_trials_and_frees_its_dataset(api, spec, worker):
    sweep, dataset = (
        start_sweep(api, spec, {RATE: {"low": 0.1, "high": 1}}),
        spec["data"]["dataset"],
    )
    assert refusal(api.delete(f"/v1/datasets/{dataset}"), 409)[0] == "in_use"
    worker.claim()
    assert api.json("POST", f"/v1/sweeps/{sweep}/cancel")["status"] == "cancelled"
    assert {job["status"] for job in api.json("GET", "/v1/jobs")["data"]} == {"cancelled"}
    assert api.delete(f"/v1/datasets/{dataset}").status_code == 204


@pytest.mark.parametrize(
    ("change", "pointer"),
    [
        (
            {"parameters": {"optimizer.learnin_rate": {"values": [1]}}},
            "/parameters/optimizer.learnin_rate",
        ),
        ({"parameters": {"batch_size": {"values": [8, 0]}}}, "/parameters/batch_size"),
        ({"parameters": {RATE: {"low": -1.0, "high": 1.0}}}, f"/parameters/{RATE}"),
        ({"parameters": {RATE: {"low": 0, "high": 1, "log": True}}}, f"/parameters/{RATE}/low"),
        ({"parameters": {RATE: {"low": 0.1, "high": 1}}, "method": "grid"}, f"/parameters/{RATE}"),
        ({"objective": "val_auc"}, "/objective"),
        ({"job": {"data": {"dataset": "nothing"}}}, "/job/data/dataset"),
    ],
)
def test_a_sweep_that_would_make_an_invalid_job_is_refused(api, spec, change, pointer):
    body = {"job": spec, "parameters": {RATE: {"values": [0.1]}}, **change}
    assert refusal(api.post("/v1/sweeps", json=body))[1] == pointer
    assert api.json("GET", "/v1/sweeps")["data"] == []


def test_a_sweep_survives_a_killed_service():
    with temporary() as cluster:
        api, service = cluster.api, cluster.serve()
        worker, spec = FakeWorker(api), {"data": {"dataset": upload_arrays(api)}}
        sweep = start_sweep(api, spec, {RATE: {"low": 0.1, "high": 1.0}}, trials=5)
        run_trial(worker, lambda spec: 1)
        service.kill()
        service.wait()
        cluster.serve()
        for _ in range(4):
            run_trial(worker, lambda spec: 1)
        trials = api.json("GET", f"/v1/sweeps/{sweep}?wait=60")["trials"]
        assert len({trial["parameters"][RATE] for trial in trials}) == len(trials) == 5
