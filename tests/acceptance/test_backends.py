"""Workers on JAX, on several hosts, and with plugins."""

import io
import json

import h5py
import numpy as np
import pytest

from benchmarks.cluster import free_port, trainer_of, until
from tests.recipes import assert_close, dense
from tests.samples import codes, refusal

BACKENDS = ["tensorflow", "jax"]
SMOOTH = {
    "data": {"dataset": "digits"},
    "model": {
        "layers": [
            "Flatten",
            dense(16, "linear", use_bias=False),
            "BatchNormalization",
            dense(10, "softmax"),
        ]
    },
    "optimizer": {"type": "SGD", "momentum": 0.9, "global_clipnorm": 1},
    "batch_size": 201,
    "epochs": 2,
    "seed": 0,
}
"""18 steps, with a batch that no replica count divides."""


def weights(api, job):
    with h5py.File(io.BytesIO(api.artifact(job["id"], "model.weights.h5"))) as file:
        return [each[...] for layer in file["layers"].values() for each in layer["vars"].values()]


def await_steps(api, job, beyond):
    until(lambda: api.job(job)["progress"]["step"] > beyond, 240)
    return api.job(job)["progress"]["step"]


@pytest.mark.long
def test_jax_agrees_with_tensorflow_resumes_its_checkpoint_and_runs_a_plugin(cluster, plugin):
    api = cluster.api
    cluster.serve()
    first = cluster.worker("--backend=tensorflow")
    waiting = api.submit({"data": {"dataset": "digits"}, "model": {"plugin": "gated"}, "epochs": 8})
    start = api.train(SMOOTH)
    onwards = {"init_from": start["id"], "epochs": 2, "seed": 1}
    theirs = api.train(onwards)
    assert api.job(waiting)["queue"]["reason"] == "no worker has the plugin gated"

    endless = api.submit({**SMOOTH, "optimizer": "adam", "epochs": 1, "steps_per_epoch": 10**9})
    await_steps(api, endless, 500)
    first.terminate()
    first.wait()
    stopped = api.job(endless)["progress"]["step"]
    cluster.worker("--backend=jax", "--replicas=8", PYTHONPATH=str(plugin))
    await_steps(api, endless, stopped)
    assert "resumed_differently" in codes(api.act(endless, "cancel"))
    assert f"Resuming at step {stopped}," in api.get(f"/v1/jobs/{endless}/logs").text

    ours = api.train(onwards)
    assert (ours["device"]["backend"], ours["device"]["replicas"]) == ("jax", 8)
    assert_close(weights(api, ours), weights(api, theirs), 1e-4)

    scores = api.finish(waiting)["result"]["scores"]["validation"]
    assert scores["accuracy"] > 0.9
    blank = api.act(waiting, "predict", json={"rows": np.zeros((1, 8, 8)).tolist()})
    assert len(blank["predictions"][0]["probabilities"]) == 10
    unfit = {"data": {"dataset": "digits"}, "model": {"plugin": "gated", "args": {"unit": 1}}}
    assert api.job(api.submit(unfit), wait=120)["error"]["code"] == "plugin_failed"


@pytest.mark.by_hand
@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.timeout(600)
def test_two_hosts_train_as_one_and_outlive_the_loss_of_either(cluster, backend):
    api, flags = cluster.api, [f"--backend={backend}", "--checkpoint-seconds=0.1"]
    cluster.serve("--lease-seconds=3", "--max-attempts=5")
    alone = cluster.worker(*flags)
    expected = weights(api, api.train(SMOOTH))
    alone.terminate()
    alone.wait()

    addresses = [f"127.0.0.1:{free_port()}" for _ in range(2)]

    def host(member):
        if backend == "jax":
            return cluster.worker(*flags, f"--group={','.join(addresses)}", f"--member={member}")
        task = {"type": "worker", "index": member}
        return cluster.worker(
            *flags, TF_CONFIG=json.dumps({"cluster": {"worker": addresses}, "task": task})
        )

    hosts = [host(0), host(1)]
    together = api.train(SMOOTH)
    assert [worker["replicas"] for worker in api.workers("idle", "busy")] == [2]
    assert_close(weights(api, together), expected, 1e-4)

    longer = {**SMOOTH, "epochs": 1, "steps_per_epoch": {"tensorflow": 400, "jax": 2000}[backend]}
    undisturbed, job, step = api.train(longer), api.submit(longer), 0
    for attempt, member in enumerate((1, 0), start=2):
        step = await_steps(api, job, step + 30)
        for process in (trainer_of(hosts[member]), hosts[member]):
            process.kill()
        hosts[member] = host(member)
        until(lambda n=attempt: api.job(job)["attempt"] >= n, 240)
    assert_close(weights(api, api.finish(job)), weights(api, undisturbed), 0)
    assert "Resuming at step" in api.get(f"/v1/jobs/{job}/logs").text


@pytest.mark.by_hand
@pytest.mark.parametrize("backend", BACKENDS)
def test_the_doctor_times_and_verifies_a_device(cluster, backend):
    replicas = {"tensorflow": 2, "jax": 8}[backend]
    flags = ["--accelerator=cpu", f"--replicas={replicas}", f"--backend={backend}"]
    report = cluster.run("doctor", *flags, "--bench", "--verify")
    assert (report.returncode, report.stdout.count("Passed ")) == (0, 6), report.stdout
    assert "TFLOP/s cold" in report.stdout


def test_the_doctor_names_what_is_wrong(cluster):
    report = cluster.run("doctor", "--accelerator=tpu", "--backend=jax")
    assert report.returncode == 1
    assert "Problem   A TPU was asked for" in report.stdout


@pytest.mark.by_hand
def test_an_application_trains_its_head_on_a_frozen_base(api, keras, download):
    model = {"application": "MobileNetV3Small", "trainable": False}
    spec = {"data": {"dataset": "digits"}, "model": model, "epochs": 1, "steps_per_epoch": 3}
    job = api.train(spec)
    assert [layer["type"] for layer in job["spec"]["model"]["layers"]] == [
        "Resizing",
        "Application",
        "Dropout",
        "Dense",
    ]
    stock = keras.saving.load_model(download(job, "model.keras"))
    assert (len(stock.trainable_weights), stock.output_shape) == (2, (None, 10))
    assert refusal(api.post("/v1/jobs", json={**spec, "model": {**model, "weights": "w.h5"}}))
