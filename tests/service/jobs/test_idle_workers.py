"""Which of the workers that wait for a job are woken by one."""

from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from unittest import mock

import pytest

from service.jobs import queue, states
from tests.support.cluster import until
from tests.support.fake_worker import FakeWorker


@pytest.fixture
def idle(api, monkeypatch):
    """A function that starts a worker's long poll, and returns the worker and its future claim."""
    monkeypatch.setattr("service.settings.Settings.poll_seconds", 600)
    monkeypatch.setattr(queue, "claim", mock.Mock(wraps=queue.claim))

    def start(accelerator="cpu"):
        worker, waiting = FakeWorker(api, accelerator), len(api.workers("idle"))
        claim = pool.submit(worker.claim)
        until(lambda: len(api.workers("idle")) > waiting)
        return worker, claim

    with ThreadPoolExecutor(10) as pool:
        yield start
        api.service.notifier.close()


def test_a_job_wakes_one_worker_of_each_kind(api, spec, idle):
    (_, on_gpu), *on_cpus = idle("gpu"), *(idle() for _ in range(8))
    queue.claim.reset_mock()
    job = api.submit({**spec, "accelerator": "gpu"})
    assert on_gpu.result(30)["job"] == job
    job = api.submit(spec)
    (claim,) = wait([claim for _, claim in on_cpus], 30, FIRST_COMPLETED).done
    assert claim.result()["job"] == job
    assert queue.claim.call_count <= 4
    assert len(api.service.notifier._subscribers[states.QUEUE_TOPIC]) == 7


def test_a_worker_that_has_signed_off_does_not_keep_a_job_from_the_others(api, spec, idle):
    (_, claim), (leaver, last_claim) = idle(), idle()
    leaver.call("DELETE", f"/workers/{leaver.id}")
    job = api.submit(spec)
    assert (claim.result(30)["job"], last_claim.result(30)) == (job, None)
