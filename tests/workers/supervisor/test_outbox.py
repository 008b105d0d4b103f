"""Delivery to a real service, over a connection that fails."""

import threading

import pytest

from fitd.protocol.training import Epoch, Succeeded
from service.jobs import leases
from tests.support.cluster import until
from tests.support.fake_worker import epoch, success
from tests.support.network import Relay
from tests.support.samples import codes, upload_arrays
from workers.messages import Finished, Saved
from workers.supervisor.api_client import ApiClient
from workers.supervisor.outbox import Outbox
from workers.threads import in_background


@pytest.fixture
def api(serve):
    return serve({"upload_bytes": 10_000})


@pytest.fixture
def relay(api):
    relay = Relay(api.base_url.port)
    yield relay
    relay.close()


@pytest.fixture
def claimed(api, relay, device):
    """A claimed job's id, and its outbox, which sends through the relay."""
    job = api.submit({"data": {"dataset": upload_arrays(api)}})
    _, lease = ApiClient(relay.url, None).claim_job(device)
    return job, Outbox(lease, on_lost=lambda: None)


def write_file(path, size):
    path.write_bytes(path.name.encode().ljust(size))
    return path


def test_messages_queued_during_an_outage_arrive_once_and_in_order(api, relay, claimed, tmp_path):
    job, outbox = claimed
    relay.cut = True
    for number in range(1, 451):
        outbox.post(Epoch(**epoch(number)))
        if number % 100 == 0:
            outbox.post_checkpoint(Saved(write_file(tmp_path / f"{number}.npz", 100), number))
    assert len(list(tmp_path.glob("*.npz"))) <= 2
    relay.replies_to_lose, relay.cut = 3, False
    outbox.upload_and_finish(
        Finished(Succeeded(**success(epochs=450)), [write_file(tmp_path / "model.keras", 100)])
    )

    assert relay.replies_lost == 3
    assert [row["epoch"] for row in api.epochs(job)] == list(range(1, 451))
    assert api.get(f"/v1/jobs/{job}/events").text.count("event: epoch") == 450
    assert api.artifact(job, "model.keras").startswith(b"model.keras")


def test_files_that_the_service_refuses_are_reported(api, claimed, tmp_path):
    job, outbox = claimed
    outbox.post_checkpoint(Saved(write_file(tmp_path / "large.npz", 20_000), 1))
    until(lambda: "checkpoint_failed" in codes(api.job(job)))
    sent = outbox.upload_and_finish(
        Finished(Succeeded(**success()), [write_file(tmp_path / "model.keras", 20_000)])
    )
    error = api.job(job)["error"]
    assert sent.failure.code == error["code"] == "delivery_refused"
    assert "FITD_MAX_UPLOAD_BYTES" in error["message"]


def test_a_report_that_the_service_refuses_ends_the_job(api, claimed):
    job, outbox = claimed
    outbox.post(Epoch(**{**epoch(1), "seconds": float("inf")}))
    assert api.job(job, wait=30)["error"]["code"] == "delivery_refused"


@pytest.fixture
def with_heartbeats(serve, device, monkeypatch):
    """A service, a claimed job's id and its outbox, with a heartbeat every tenth of a second."""
    monkeypatch.setattr("service.settings.Settings.poll_seconds", 0.1)
    monkeypatch.setattr("workers.supervisor.api_client._MAX_SERVICE_ERRORS", 3)
    api, ended = serve(), threading.Event()
    job = api.submit({"data": {"dataset": upload_arrays(api)}})
    _, lease = ApiClient(str(api.base_url), None).claim_job(device)

    def send_heartbeats():
        while not ended.is_set():
            lease.heartbeat("continue", 30)

    sending = in_background(send_heartbeats)
    yield api, job, Outbox(lease, on_lost=lambda: None)
    ended.set()
    sending.exception(30)  # Once the service has stopped, a heartbeat would be retried for ever.


def test_a_report_that_always_gets_a_500_ends_the_job(with_heartbeats, monkeypatch):
    api, job, outbox = with_heartbeats
    real = leases._apply_message
    monkeypatch.setattr(
        leases, "_apply_message", lambda *args: 1 / 0 if args[1].kind == "epoch" else real(*args)
    )
    outbox.post(Epoch(**epoch(1)))
    error = api.job(job, wait=30)["error"]
    assert error["code"] == "service_error"
    assert f"500 to POST /internal/jobs/{job}/reports" in error["message"]


def test_an_outage_in_which_everything_gets_a_500_is_survived(with_heartbeats, monkeypatch):
    api, job, outbox = with_heartbeats
    tries = []
    with monkeypatch.context() as outage:
        outage.setattr(leases, "renew", lambda *_: 1 / 0)
        outage.setattr(leases, "apply_report", lambda *_: tries.append(1) or 1 / 0)
        outbox.post(Epoch(**epoch(1)))
        until(lambda: len(tries) >= 6 or api.job(job)["done"])
    outbox.upload_and_finish(Finished(Succeeded(**success())))
    assert (api.job(job)["status"], len(api.epochs(job))) == ("succeeded", 1)


def test_files_that_cannot_be_read_are_reported(api, claimed, tmp_path, caplog):
    job, outbox = claimed
    outbox.post_checkpoint(Saved(tmp_path / "gone.npz", 1))
    outbox.upload_and_finish(Finished(Succeeded(**success()), [tmp_path / "gone.keras"]))
    assert "checkpoint_failed" in codes(api.job(job))
    assert "Attempt 1 was lost. The worker met an unexpected error" in api.log(job)
    assert "No such file or directory: 'gone.keras'" in api.log(job)
    assert caplog.text.count("Traceback") == 2
