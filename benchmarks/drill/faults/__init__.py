"""The faults. Each returns whether it met its mark, and leaves nothing broken however it ends.

Each says what must follow from it. Beyond that, every job must end as an undisturbed one does.
"""

from collections.abc import Callable

from benchmarks.drill.faults import damage, disks, network, service, stops, workers
from benchmarks.drill.lane import Lane

Fault = Callable[[Lane], bool]

_ON_ANY_STORE: list[Fault] = [
    *(workers.kill_trainer, workers.kill_in_checkpoint, workers.hang_step, workers.kill_worker),
    *(workers.freeze_worker, stops.stop_worker, stops.pause, stops.cancel_compile),
    *(network.cut_network, network.lose_replies, damage.damage_cache, disks.fill_worker_disk),
]
LOCAL: list[Fault] = [
    *(service.kill_service, disks.fill_service_disk),
    *(damage.damage_checkpoint, damage.damage_dataset, *_ON_ANY_STORE),
]
SHARED: list[Fault] = [service.kill_service, service.crash_database, *_ON_ANY_STORE]
"""The shortest drill has the first ones, which only a shared one can meet."""
