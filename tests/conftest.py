import contextlib
import importlib
import os
import threading

import hypothesis
import pytest
import uvicorn

from benchmarks.cluster import DATA, Api, free_port, until
from service.api.app import create_app
from service.context import Service
from service.limits import Limits
from service.settings import Settings
from tests import samples
from tests.stand_in import StandIn
from workers.engines.engine import Engine
from workers.engines.interface import EngineOptions

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _offline(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FITD_DATASET_MIRROR", f"http://127.0.0.1:{free_port()}")
        patch.setenv("KERAS_HOME", str(tmp_path_factory.mktemp("keras")))
        yield


@pytest.fixture(scope="session")
def public_data():
    if not DATA.is_dir():
        pytest.skip(f"The public data is not at {DATA}; set FITD_TEST_DATA.")
    return DATA


@pytest.fixture(scope="session")
def backend():
    """Keras takes one for the life of a process, so the engine tests run once for each."""
    return os.environ.get("FITD_TEST_BACKEND", "tensorflow")


@pytest.fixture(scope="session")
def finder(backend):
    """With 8 logical devices, which must be made before the backend runs anything."""
    os.environ["KERAS_BACKEND"] = backend
    options = EngineOptions(accelerator="cpu", replicas=8, backend=backend)
    finder = importlib.import_module(f"workers.engines.{backend}").load(options, None)
    finder.cpu(8)
    return finder


@pytest.fixture(scope="session")
def eight(finder):
    return Engine(finder.cpu(8), "")


@pytest.fixture(scope="session")
def one(finder):
    return Engine(finder.cpu(1), "")


@pytest.fixture(scope="session")
def keras(finder):
    import keras

    return keras


@pytest.fixture
def serve(tmp_path):
    """Starts a service in this process, on a real port. Its client has it as `.service`."""
    with contextlib.ExitStack() as running:

        def start(limits=None, data_dir=tmp_path / "data", **settings):
            service = Service(Settings(data_dir, limits=Limits(**limits or {}), **settings))
            running.callback(service.close)
            port = free_port()
            config = uvicorn.Config(create_app(service), port=port, log_level="warning")
            server = uvicorn.Server(config)
            thread = threading.Thread(target=server.run)
            thread.start()
            running.callback(thread.join)
            running.callback(setattr, server, "should_exit", True)
            running.callback(service.signals.close)
            until(lambda: server.started)
            api = Api(base_url=f"http://127.0.0.1:{port}", timeout=60, trust_env=False)
            api.service = service
            return running.enter_context(api)

        yield start


@pytest.fixture
def api(serve):
    return serve()


@pytest.fixture
def spec(api):
    """The least job, on a small dataset that is already uploaded."""
    return {"data": {"dataset": samples.upload_arrays(api)}}


@pytest.fixture
def worker(api):
    return StandIn(api)
