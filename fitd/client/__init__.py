"""The Python client. It loads NumPy, Arrow or Keras only for a call that needs them."""

from fitd.client.client import Client
from fitd.client.jobs import Job
from fitd.client.records import Dataset, JobFailedError
from fitd.client.sweeps import Sweep

__all__ = ["Client", "Dataset", "Job", "JobFailedError", "Sweep"]
