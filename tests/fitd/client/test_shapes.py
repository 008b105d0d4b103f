import inspect

import pytest

import fitd
from fitd import protocol
from fitd.client import shapes
from service.datasets.profile import ReadOptions
from service.datasets.records import DatasetView
from service.fleet import WorkerView
from service.jobs.records import DeviceView, EpochView, JobView, ProgressView
from service.sweeps.records import SweepView, TrialView


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (fitd.Job, JobView),
        (fitd.Dataset, DatasetView),
        (fitd.Sweep, SweepView),
        (shapes.Device, DeviceView),
        (shapes.Epoch, EpochView),
        (shapes.Failure, protocol.Failure),
        (shapes.Progress, ProgressView),
        (shapes.ReadOptions, ReadOptions),
        (shapes.Result, protocol.Result),
        (shapes.Trial, TrialView),
        (shapes.Worker, WorkerView),
    ],
)
def test_the_client_promises_only_fields_that_the_service_has(ours, theirs):
    promised = set(inspect.get_annotations(ours))
    assert promised
    assert promised <= set(theirs.model_fields)
