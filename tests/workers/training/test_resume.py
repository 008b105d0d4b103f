"""A job stopped at any point resumes to the very same end. No process needs killing for this."""

import numpy as np
import pytest

from fitd.protocol.training import HandedBack, Succeeded
from tests.support.local_jobs import LocalJob
from tests.support.samples import assert_finite

pytestmark = pytest.mark.engine


@pytest.mark.parametrize("engine", ["one", "eight"])
def test_stopping_at_every_chance_changes_nothing(request, api, spec, worker, tmp_path, engine):
    engine = request.getfixturevalue(engine)
    model = {"preset": "mlp", "units": [4], "dropout": 0.3}
    spec = {**spec, "model": model, "epochs": 2, "batch_size": 16, "keep": "best"}
    job = LocalJob(api, worker, spec, tmp_path)

    expected = job.run(engine)
    assert_finite([expected.ending.result.scores, expected.history])
    steps = []
    for pings in range(1, 100):
        stopped = job.run(engine, stop_at_ping=pings)
        if isinstance(stopped.ending, Succeeded):
            break
        assert isinstance(stopped.ending, HandedBack)
        (checkpoint,) = stopped.checkpoints
        resumed = job.run(engine, checkpoint=checkpoint)
        assert resumed.ending.result.scores == expected.ending.result.scores
        assert stopped.history | resumed.history == expected.history
        steps.append(np.load(checkpoint)["position"].tobytes())
    # After each epoch's steps, in its validation, and while scoring with no step left.
    assert len(steps) >= 6
    assert b'"stop_reason":"epochs"' in steps[-1]
