import inspect

import pytest

import fitd
from fitd.client import types
from fitd.protocol.training import Failure, Result
from service.datasets.profile import ReadOptions
from service.datasets.records import DatasetView
from service.fleet import WorkerView
from service.jobs.deletion import Deletion, Refusal
from service.jobs.records import DeviceView, EpochView, JobView, ProgressView
from service.operations.usage import StorageItem, StorageView
from service.sweeps.records import SweepView, TrialView
from service.weights.records import TensorView, WeightsView


@pytest.mark.parametrize(
    ("client_type", "service_model"),
    [
        (fitd.Job, JobView),
        (fitd.Dataset, DatasetView),
        (fitd.Sweep, SweepView),
        (fitd.Weights, WeightsView),
        (types.Deletion, Deletion),
        (types.Refusal, Refusal),
        (types.Storage, StorageView),
        (types.StorageItem, StorageItem),
        (types.Device, DeviceView),
        (types.Epoch, EpochView),
        (types.Failure, Failure),
        (types.Progress, ProgressView),
        (types.ReadOptions, ReadOptions),
        (types.Result, Result),
        (types.Tensor, TensorView),
        (types.Trial, TrialView),
        (types.Worker, WorkerView),
    ],
)
def test_the_client_declares_only_fields_that_the_service_sends(client_type, service_model):
    fields = set(inspect.get_annotations(client_type))
    assert fields
    assert fields <= set(service_model.model_fields)
