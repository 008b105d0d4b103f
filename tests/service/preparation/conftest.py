import io

import numpy as np
import pytest

from tests.support.samples import as_csv, upload
from workers.data.job_data import row_numbers


@pytest.fixture
def prepare(api, worker):
    """A function that submits and claims a job on a list of rows, or on a dataset's id.

    It returns the job, its preprocessing and each part's row numbers, as a worker receives them.
    It also checks that resolving the job's resolved spec changes nothing.
    """

    def prepare(rows, **data):
        dataset = rows if isinstance(rows, str) else upload(api, as_csv(rows))
        job = api.json("POST", "/v1/jobs", json={"data": {"dataset": dataset, **data}})
        plan = worker.claim()["data"]
        split = worker.call("GET", f"/jobs/{job['id']}/files/{plan['split']['sha256']}").content
        revalidated = api.json("POST", "/v1/jobs/validate", json=job["spec"])
        assert revalidated["spec"] == job["spec"]
        stored = np.load(io.BytesIO(split)).items()
        parts = {part: rows if part == "folds" else row_numbers(rows) for part, rows in stored}
        return job, plan["preprocessing"], parts

    return prepare
