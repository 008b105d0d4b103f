"""A service or a database that dies."""

import time

from benchmarks.drill.lane import Lane
from benchmarks.drill.rig import LEASE_SECONDS


def kill_service(lane: Lane) -> bool:
    """The oldest process, which is the one that does the background duties."""
    lane.await_any_moment()
    with lane.rig.outage():
        port = next(iter(lane.rig.services))
        service = lane.rig.services.pop(port)
        service.kill()
        service.wait()
        lane.rig.services[port] = lane.rig.serve(port)
    return True


def crash_database(lane: Lane) -> bool:
    lane.await_any_moment()
    with lane.rig.outage():
        lane.rig.postgres.crash()
        time.sleep(lane.random.choice([0, LEASE_SECONDS + 1]))
        lane.rig.postgres.start()
    return True
