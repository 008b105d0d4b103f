"""What keeps a short job, and a sweep of them, from doing work twice."""

import hashlib

import pytest

from fitd.protocol.files import StoredFile
from fitd.protocol.training import Log
from tests.support.local_jobs import LocalJob
from tests.support.training import dense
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


@pytest.mark.parametrize(
    ("noise", "is_compiled"),
    [({"type": "Dropout", "rate": 0.5}, True), ({"type": "GaussianNoise", "stddev": 1}, False)],
)
def test_expected_runs_change_only_the_rounding(
    api, spec, worker, tmp_path, one, noise, is_compiled
):
    model = {"layers": [dense(8), noise, dense(3, "softmax")]}
    spec = {**spec, "model": model, "epochs": 2, "seed": 0, "optimizer": "sgd"}
    job = LocalJob(api, worker, spec, tmp_path)
    alone = job.run(one)
    shared = job.claim.spec.model_copy(update={"expected_runs": 5000})
    job.claim = job.claim.model_copy(update={"spec": shared})
    among_many = job.run(one)
    assert among_many.history[2] == pytest.approx(alone.history[2], abs=1e-5)
    compiled = [any(". XLA" in log.text for log in job.of_type(Log)) for job in (alone, among_many)]
    assert compiled == ([True, True] if one.device.backend == "jax" else [False, is_compiled])
