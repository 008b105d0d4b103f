"""What keeps a short job, and a sweep of them, from doing work twice."""

import hashlib

import pytest

from fitd.protocol import Log, StoredFile
from tests.support.local_jobs import LocalJob
from workers.supervisor.artifact_upload import upload_artifacts

pytestmark = pytest.mark.engine


def test_the_three_files_of_a_model_take_the_space_of_one(api, spec, worker, tmp_path, one):
    model = {"preset": "mlp", "units": [512, 512]}
    folder = (
        LocalJob(api, worker, {**spec, "model": model, "epochs": 1}, tmp_path).run(one).artifacts
    )
    uploaded = []

    def upload(path):
        uploaded.append(size := path.stat().st_size)
        return StoredFile(key="", sha256=hashlib.sha256(path.read_bytes()).hexdigest(), bytes=size)

    weights = upload_artifacts(sorted(folder.iterdir()), upload)["model.weights.h5"]
    assert len(uploaded) == 2
    assert 2**20 < weights.bytes < sum(uploaded) < 1.1 * weights.bytes


@pytest.mark.parametrize(("expected_runs", "is_compiled"), [(1, False), (5000, True)])
def test_many_expected_runs_repay_compiling(
    api, spec, worker, tmp_path, one, expected_runs, is_compiled
):
    fields = {"model": {"preset": "mlp", "units": [4]}, "epochs": 1, "expected_runs": expected_runs}
    log = LocalJob(api, worker, spec | fields, tmp_path).run(one).of_type(Log)
    assert any(". XLA" in line.text for line in log) == (is_compiled or one.device.backend == "jax")
