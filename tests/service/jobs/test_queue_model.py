"""Compares the queue with a simple model, as users, workers and the clock act in any order."""

import contextlib
import itertools
import json
from dataclasses import dataclass

import pytest
import sqlalchemy as sa
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule
from hypothesis.stateful import run_state_machine_as_test as run

from fitd.errors import ConflictError
from fitd.protocol.training import Claim, ClaimRequest, Device, Report
from service import fleet
from service.access import ANONYMOUS_ADMIN
from service.db import tables
from service.db.database import Database
from service.jobs import control, leases, queue, records, states, submission
from service.jobs.resolution.resolved import Resolved
from tests.support.fake_worker import HANDED_BACK, epoch, failure, success

ENDINGS = {
    "success": success(),
    "crash": failure(True),
    "mistake": failure(False),
    "back": HANDED_BACK,
}


@dataclass
class Expected:
    """The model of one job."""

    priority: int
    accelerator: str
    status: str = "queued"
    lease: str | None = None
    expiry: float = 0
    lost: int = 0
    pausing: bool = False

    def release(self, lost):
        self.lost += lost
        self.status = "failed" if self.lost == 3 else "paused" if self.pausing else "queued"
        self.lease, self.pausing = None, False


class QueueMachine(RuleBasedStateMachine):
    def __init__(self, template, settings):
        super().__init__()
        self.template, self.now, self.numbers = template, 0.0, itertools.count(1)
        self.settings = settings
        self.db = Database(self.settings.database, clock=lambda: self.now)
        self.jobs, self.leases = {}, []
        with self.db.writing() as tx:
            for table in (tables.jobs, tables.turns, tables.workers):
                tx.run(table.delete())

    def teardown(self):
        self.db.close()

    def write(self, work, *arguments):
        with self.db.writing() as tx:
            return work(tx, *arguments)

    @rule(
        owner=st.sampled_from("ab"),
        priority=st.integers(0, 1),
        accelerator=st.sampled_from(["any", "tpu"]),
    )
    def submit(self, owner, priority, accelerator):
        job = f"job_{next(self.numbers)}"
        spec = self.template.spec.model_copy(
            update={"priority": priority, "accelerator": accelerator}
        )
        self.write(
            submission.enqueue,
            job,
            owner,
            Resolved(spec, self.template.data, []),
            self.settings.limits,
        )
        self.jobs[job] = Expected(priority, accelerator)

    @rule(accelerator=st.sampled_from(["cpu", "tpu"]))
    def claim(self, accelerator):
        lease = f"{next(self.numbers):016}"
        device = Device(accelerator=accelerator, kind="", replicas=1, backend="", bfloat16=False)
        self.write(fleet.check_in, lease, None, device, 30)
        claim = self.write(
            queue.claim, lease, ClaimRequest(lease=lease, device=device), self.settings
        )
        runnable = {
            name: job
            for name, job in self.jobs.items()
            if job.status == "queued" and job.accelerator in ("any", accelerator)
        }
        assert bool(claim) == bool(runnable)
        if claim:
            job = runnable[claim.job]
            assert job.priority == max(other.priority for other in runnable.values())
            assert claim.attempt == job.lost + 1
            job.status, job.lease, job.expiry = "running", lease, self.now + 30
            self.leases.append((claim.job, lease))

    @precondition(lambda self: self.leases)
    @rule(data=st.data(), what=st.sampled_from(["heartbeat", "epoch", *ENDINGS]))
    def call_with_any_lease_ever_issued(self, data, what):
        name, lease = data.draw(st.sampled_from(self.leases[::-1]))
        job = self.jobs[name]
        report = Report(number=next(self.numbers), messages=[ENDINGS.get(what, epoch(1))])
        has_lease = job.lease == lease
        with contextlib.nullcontext() if has_lease else pytest.raises(ConflictError):
            if what == "heartbeat":
                self.write(leases.renew, name, lease, self.settings)
            else:
                self.write(leases.apply_report, name, lease, report, self.settings)
        if has_lease and what == "heartbeat":
            job.expiry = self.now + 30
        elif has_lease and what in ("crash", "back"):
            job.release(lost=what == "crash")
        elif has_lease and what != "epoch":
            job.status, job.lease = "succeeded" if what == "success" else "failed", None

    @precondition(lambda self: self.jobs)
    @rule(data=st.data(), action=st.sampled_from(["pause", "resume", "cancel"]))
    def control_job(self, data, action):
        name = data.draw(st.sampled_from(list(self.jobs)))
        job = self.jobs[name]
        if job.status not in states.ACTIVE and (action, job.status) != ("cancel", "cancelled"):
            with pytest.raises(ConflictError):
                self.write(getattr(control, action), name, ANONYMOUS_ADMIN)
            return
        self.write(getattr(control, action), name, ANONYMOUS_ADMIN)
        if action == "cancel":
            job.status, job.lease = "cancelled", None
        elif job.status == "running":
            job.pausing = action == "pause"
        else:
            job.status = "paused" if action == "pause" else "queued"

    @rule(seconds=st.sampled_from([20, 31]))
    def let_time_pass(self, seconds):
        self.now += seconds
        self.write(leases.expire, self.settings)
        for job in self.jobs.values():
            if job.status == "running" and job.expiry < self.now:
                job.release(lost=True)

    @invariant()
    def the_database_and_its_events_agree_with_the_model(self):
        with self.db.reading() as tx:
            for name, expected in self.jobs.items():
                job, events = records.list_events(tx, name, 0)
                assert (job.status, job.lease) == (expected.status, expected.lease)
                assert [event.number for event in events] == list(range(1, job.events + 1))
                path = [json.loads(e.data)["status"] for e in events if e.type == "status"]
                assert all(b in states.TRANSITIONS[a] for a, b in itertools.pairwise(path))
                assert path[-1] == job.status
            assert tx.scalar(sa.select(sa.func.count(tables.jobs.c.id))) == len(self.jobs)


@pytest.fixture
def new_queue(api, spec, worker):
    """A function that creates a state machine on the database of a service that has stopped."""
    api.submit(spec)
    template = Claim.model_validate(worker.claim())
    api.stop()
    return lambda: QueueMachine(template, api.service.settings)


def test_the_queue_behaves_as_its_model(new_queue):
    run(new_queue, settings=settings(max_examples=40, stateful_step_count=40))


def test_owners_take_turns(new_queue):
    with contextlib.ExitStack() as stack:
        machine = new_queue()
        stack.callback(machine.teardown)
        for owner in "aaaa":
            machine.submit(owner, 0, "any")
        machine.claim("cpu")
        for owner in "bbc":
            machine.submit(owner, 0, "any")
        for _ in range(6):
            machine.claim("cpu")
        with machine.db.reading() as tx:
            assert "".join(records.find(tx, job).owner for job, _ in machine.leases) == "abcabaa"
