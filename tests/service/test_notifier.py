"""Waiting for a notification."""

import asyncio

from service.db.notifier import wait_for_event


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
