"""Delivery to a real service, through a line that fails."""

import pytest

from benchmarks.cluster import until
from benchmarks.network import Relay
from benchmarks.serving import claim
from fitd.protocol import Epoch, Succeeded
from tests.samples import codes, upload_arrays
from tests.stand_in import epoch, success
from workers.connection import Connection
from workers.messages import Finished, Saved
from workers.outbox import Outbox


@pytest.fixture
def api(serve):
    return serve({"upload_bytes": 10_000})


@pytest.fixture
def relay(api):
    relay = Relay(api.base_url.port)
    yield relay
    relay.close()


@pytest.fixture
def held(api, relay):
    api.submit({"data": {"dataset": upload_arrays(api)}})
    job, lease = claim(Connection(relay.url, None))
    return job, Outbox(lease, on_lost=lambda: None)


def file(path, size):
    path.write_bytes(path.name.encode().ljust(size))
    return path


def test_all_that_waited_out_an_outage_arrives_once_and_in_order(api, relay, held, tmp_path):
    job, outbox = held
    relay.cut = True
    for number in range(1, 451):
        outbox.post(Epoch(**epoch(number)))
        if number % 100 == 0:
            outbox.post_checkpoint(Saved(file(tmp_path / f"{number}.npz", 100), number))
    assert len(list(tmp_path.glob("*.npz"))) <= 2
    relay.replies_to_lose, relay.cut = 3, False
    outbox.close(Finished(Succeeded(**success(epochs=450)), [file(tmp_path / "model.keras", 100)]))

    assert relay.replies_lost == 3
    assert [row["epoch"] for row in api.epochs(job)] == list(range(1, 451))
    assert api.get(f"/v1/jobs/{job}/events").text.count("event: epoch") == 450
    assert api.artifact(job, "model.keras").startswith(b"model.keras")


def test_files_that_the_service_refuses_are_told_of(api, held, tmp_path):
    job, outbox = held
    outbox.post_checkpoint(Saved(file(tmp_path / "large.npz", 20_000), 1))
    until(lambda: "checkpoint_failed" in codes(api.job(job)))
    outbox.close(Finished(Succeeded(**success()), [file(tmp_path / "model.keras", 20_000)]))
    error = api.job(job)["error"]
    assert (error["code"], "FITD_MAX_UPLOAD_BYTES" in error["message"]) == (
        "delivery_refused",
        True,
    )


def test_a_report_that_the_service_refuses_ends_the_job(api, held):
    job, outbox = held
    outbox.post(Epoch(**{**epoch(1), "seconds": float("inf")}))
    assert api.job(job, wait=30)["error"]["code"] == "delivery_refused"
