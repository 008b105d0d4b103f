"""On a full disk the service stores nothing new, but users can still cancel and delete."""

import contextlib
import shutil
import subprocess
from types import SimpleNamespace

import pytest
import sqlalchemy as sa

from fitd.errors import DiskFullError
from service.db import disk_reserve
from service.errors import disk_full
from tests.support.fake_worker import FakeWorker, epoch
from tests.support.samples import refusal, upload_arrays, upload_weights, weights_file


class SimulatedDisk:
    """A disk that, once full, has only the space that the reserve releases. Writes need some."""

    def __init__(self, folder):
        self.folder, self._size = folder, 2**40

    def _used(self):
        return sum(path.stat().st_size for path in self.folder.rglob("*.reserve"))

    def usage(self, _path):
        return SimpleNamespace(free=self._size - self._used())

    def execute(self, _connection, _cursor, statement, *_):
        if (
            statement.startswith(("INSERT", "UPDATE", "DELETE"))
            and not self.usage(self.folder).free
        ):
            raise disk_full()

    def fill(self):
        self._size = self._used()

    def free(self):
        self._size = 2**40


class MountedDisk:
    """A real, small file system."""

    def __init__(self, folder):
        self.folder = folder

    def fill(self):
        with contextlib.suppress(OSError), (self.folder / "filler").open("ab", 0) as filler:
            while True:
                filler.write(bytes(4096))

    def free(self):
        (self.folder / "filler").unlink()


@pytest.fixture(params=["simulated", pytest.param("mounted", marks=pytest.mark.by_hand)])
def disk(request, tmp_path, monkeypatch):
    if request.param == "mounted":  # It needs root.
        monkeypatch.setattr(disk_reserve, "BLOCK_BYTES", 2**20)
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=32m", "tmpfs", tmp_path], check=True)
        yield MountedDisk(tmp_path)
        subprocess.run(["umount", "--lazy", tmp_path], check=True)
    else:
        simulated = SimulatedDisk(tmp_path)
        monkeypatch.setattr(shutil, "disk_usage", simulated.usage)
        sa.event.listen(sa.Engine, "before_cursor_execute", simulated.execute)
        yield simulated
        sa.event.remove(sa.Engine, "before_cursor_execute", simulated.execute)


@pytest.fixture
def urls():
    return {}


def test_a_full_disk_takes_nothing_new_and_can_be_emptied(disk, serve):
    api = serve()
    spec = {"data": {"dataset": upload_arrays(api)}}
    running, queued, cancelled = (api.submit(spec) for _ in range(3))
    api.act(cancelled, "cancel")
    uploaded, worker = upload_weights(api), FakeWorker(api)
    worker.claim()

    disk.fill()
    sweep = {"job": spec, "parameters": {"epochs": {"values": [1]}}}
    for response in (
        api.post("/v1/datasets", content=b"a,b\n1,2\n"),
        api.post("/v1/weights", content=weights_file()),
        api.post("/v1/jobs", json=spec),
        api.post("/v1/sweeps", json=sweep),
        api.post(f"/v1/jobs/{cancelled}/retry"),
        worker.put(b"state"),
    ):
        assert refusal(response, 507)[0] == "disk_full"
    assert worker.report(epoch(1)).status_code == 204

    # Another program takes all the space that is released, until ordinary writes get no more.
    for _ in range(disk_reserve.BLOCKS):
        disk.fill()
        worker.heartbeat()
    for job in (running, queued):
        disk.fill()
        assert api.act(job, "cancel")["status"] == "cancelled"
    api.stop()
    disk.fill()
    api = serve()
    for path in (f"jobs/{running}", f"weights/{uploaded}", f"datasets/{spec['data']['dataset']}"):
        disk.fill()
        assert api.delete(f"/v1/{path}").status_code == 204

    disk.free()
    assert api.submit({"data": {"dataset": upload_arrays(api)}})
    reserve = api.service.settings.data_dir / "fitd.db.reserve"
    assert reserve.stat().st_size == disk_reserve.BLOCKS * disk_reserve.BLOCK_BYTES

    api.stop()
    reserve.unlink()
    disk.fill()
    with pytest.raises(DiskFullError):
        serve()
