"""Looking up the datasets that a spec names."""

from typing import NamedTuple

from fitd.protocol.plan import Part
from fitd.spec.data import Data
from service.context import Service
from service.datasets import intake
from service.datasets.stored import StoredDataset


class JobDatasets(NamedTuple):
    data: Data
    """The spec's, with the datasets' ids in place of any names."""
    train: StoredDataset
    held_out: dict[Part, StoredDataset]


async def find_datasets(service: Service, data: Data) -> JobDatasets:
    train = await intake.get_ready(service, data.dataset, "/data/dataset")
    names: dict[Part, str | None] = {
        "validation": data.validation_dataset,
        "test": data.test_dataset,
    }
    held_out = {
        part: await intake.get_ready(service, name, f"/data/{part}_dataset")
        for part, name in names.items()
        if name is not None
    }
    ids = {"dataset": train.id} | {f"{part}_dataset": d.id for part, d in held_out.items()}
    return JobDatasets(data.model_copy(update=ids), train, held_out)
