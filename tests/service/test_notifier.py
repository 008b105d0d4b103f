"""Waiting for a notification."""

import asyncio
from functools import partial

from service.db.notifier import Notifier, wait_for_event


def test_a_waiter_that_is_woken_and_cancelled_at_once_is_cancelled():
    """Stopping the service does both to its background tasks, and then waits for them to end."""

    async def wake_and_cancel():
        waiter = asyncio.create_task(wait_for_event(changed := asyncio.Event(), 60))
        await asyncio.sleep(0.01)
        changed.set()
        waiter.cancel()
        await asyncio.wait([waiter])
        return waiter.cancelled()

    assert asyncio.run(wake_and_cancel())


class Claimants:
    """Waiters that take work from one list. One of the group "cpu" can take only "cpu" work."""

    def __init__(self):
        self.notifier, self.work, self.tries, self.tasks = Notifier(), [], [], {}

    async def join(self, *names, seconds=60):
        for name in names:
            claim = partial(self._claim, name)
            waiting = self.notifier.wait_to_claim("queue", name[:3], claim, seconds)
            self.tasks[name] = asyncio.create_task(waiting)
        await self.settle()
        self.tries.clear()

    async def add(self, *work):
        self.work += work
        self.notifier.notify(["queue"])
        await self.settle()

    async def settle(self):
        for _ in range(100):
            await asyncio.sleep(0)

    def served(self):
        return {name for name, task in self.tasks.items() if task.done() and task.result()}

    async def _claim(self, name):
        self.tries.append(name)
        await asyncio.sleep(0)
        if name == "cpu_broken" and self.work:
            raise OSError
        return self.work.pop(self.work.index(name[:3])) if name[:3] in self.work else None


def with_claimants(scenario):
    return lambda: asyncio.run(scenario(Claimants()))


@with_claimants
async def test_work_wakes_the_newest_claimant_of_each_group(claimants):
    await claimants.join(*(f"{kind}{number}" for number in range(9) for kind in ("cpu", "gpu")))
    await claimants.add("cpu")
    assert claimants.served() == {"cpu8"}
    assert sorted(claimants.tries) == ["cpu7", "cpu8", "gpu8"]  # cpu7 looked for more.


@with_claimants
async def test_one_notification_may_stand_for_much_work(claimants):
    await claimants.join(*(f"cpu{number}" for number in range(9)))
    await claimants.add(*["cpu"] * 5)
    assert len(claimants.served()) == 5


@with_claimants
async def test_a_claimant_that_fails_or_is_cancelled_passes_its_turn_on(claimants):
    await claimants.join("cpu0", "cpu_broken", "cpu_cancelled")
    claimants.work.append("cpu")
    claimants.notifier.notify(["queue"])
    await asyncio.sleep(0)
    claimants.tasks.pop("cpu_cancelled").cancel()
    await claimants.settle()
    assert isinstance(claimants.tasks.pop("cpu_broken").exception(), OSError)
    assert claimants.served() == {"cpu0"}


@with_claimants
async def test_a_claimant_whose_time_is_up_passes_on_only_a_turn_that_it_has(claimants):
    await claimants.join("cpu0")
    late = partial(claimants.notifier.wait_to_claim, "queue", "cpu", seconds=0)
    await late(claimants.settle)
    await claimants.settle()
    assert claimants.tries == []
    await late(partial(claimants.add, "cpu"))  # Work comes just after it has looked.
    await claimants.settle()
    assert claimants.served() == {"cpu0"}


@with_claimants
async def test_closing_ends_every_claimants_wait(claimants):
    await claimants.join("cpu0", "cpu1", "cpu2")
    claimants.notifier.close()
    await claimants.settle()
    assert all(task.done() for task in claimants.tasks.values())
