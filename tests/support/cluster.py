"""Real fitd processes on loopback, and a client for their API. Benchmarks use them too."""

import contextlib
import os
import socket
import ssl
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import httpx
import psutil

T = TypeVar("T")

FITD = str(Path(sys.executable).with_name("fitd"))
DATA = Path(os.environ.get("FITD_TEST_DATA", Path(__file__).parents[3] / "shared" / "data"))
FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def until(condition: Callable[[], T], seconds: float = 120) -> T:
    """Poll `condition` until it returns a true value, and return that. Raises TimeoutError."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"Still waiting after {seconds} s")
        time.sleep(0.03)
    return value


class Api(httpx.Client):
    """An HTTP client with shortcuts for fitd's most used routes."""

    def __init__(self, **options: Any) -> None:
        # It speaks only plain HTTP, and loading the system's certificates takes 25 ms.
        super().__init__(verify=ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), **options)

    def json(self, method: str, path: str, **request: Any) -> Any:
        """Send a request and return the parsed response. Raise unless it succeeded."""
        response = self.request(method, path, **request)
        if not response.is_success:
            raise RuntimeError(f"{method} {path}: {response.status_code} {response.text}")
        return response.json()

    def upload(self, *paths: Path, **fields: str) -> dict[str, Any]:
        """Upload files as one dataset, and return it once it has been read."""
        with contextlib.ExitStack() as stack:
            files = [("file", (path.name, stack.enter_context(path.open("rb")))) for path in paths]
            dataset = self.json("POST", "/v1/datasets", files=files, data=fields)
        return self.json("GET", f"/v1/datasets/{dataset['id']}?wait=3600")

    def submit(self, spec: dict[str, Any]) -> str:
        """Submit a job, and return its id."""
        return self.json("POST", "/v1/jobs", json=spec)["id"]

    def job(self, job_id: str, wait: float = 0) -> dict[str, Any]:
        return self.json("GET", f"/v1/jobs/{job_id}", params={"wait": wait} if wait else None)

    def act(self, job_id: str, action: str, **request: Any) -> dict[str, Any]:
        """POST to one of a job's actions, such as "cancel" or "predict"."""
        return self.json("POST", f"/v1/jobs/{job_id}/{action}", **request)

    def finish(self, job_id: str, wait: float = 3600) -> dict[str, Any]:
        """Wait for the job to end, and return it. Raise with its log unless it succeeded."""
        job = self.job(job_id, wait)
        if job["status"] != "succeeded":
            raise RuntimeError(f"{job_id} is {job['status']}: {job['error']}\n{self.log(job_id)}")
        return job

    def train(self, spec: dict[str, Any]) -> dict[str, Any]:
        """Submit a job, and return it once it has succeeded."""
        return self.finish(self.submit(spec))

    def epochs(self, job_id: str) -> list[dict[str, Any]]:
        return self.json("GET", f"/v1/jobs/{job_id}/metrics?limit=100000")["data"]

    def log(self, job_id: str) -> str:
        return self.get(f"/v1/jobs/{job_id}/logs").raise_for_status().text

    def artifact(self, job_id: str, name: str) -> bytes:
        return self.get(f"/v1/jobs/{job_id}/artifacts/{name}").raise_for_status().content

    def workers(self, *statuses: str) -> list[dict[str, Any]]:
        return [w for w in self.json("GET", "/v1/workers")["data"] if w["status"] in statuses]


class Cluster:
    """Starts fitd processes that share a folder, and kills them all on `close`.

    A service that is started again comes back on the same port and with the same data.
    """

    def __init__(self, folder: Path, **environment: str) -> None:
        self.folder, self.data_dir, self.port = folder, folder / "data", free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.api = Api(base_url=self.url, timeout=3700, trust_env=False)
        inherited = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("FITD_", "TPU_", "COLAB_", "AWS_"))
        }
        self.environment = {
            **inherited,
            # A closed port, so that no built-in dataset is downloaded from the internet.
            "FITD_DATASET_MIRROR": f"http://127.0.0.1:{free_port()}",
            "KERAS_HOME": str(folder / "keras"),
            "FITD_DATA_DIR": str(self.data_dir),
            "FITD_CACHE_DIR": str(folder / "cache"),
            "FITD_PORT": str(self.port),
            "FITD_URL": self.url,
            **environment,
        }
        self._processes: list[psutil.Popen] = []

    def serve(
        self, *flags: str, command: str = "serve", port: int | None = None, **environment: str
    ) -> psutil.Popen:
        """Start a service, and wait until it is ready. Each further process needs a `port`."""
        port = port or self.port
        service = self.start(command, *flags, FITD_PORT=str(port), **environment)

        def is_ready() -> bool:
            if service.poll() is not None:
                raise RuntimeError(f"The service exited:\n{self.output()}")
            with contextlib.suppress(httpx.TransportError):
                return self.api.get(f"http://127.0.0.1:{port}/readyz").is_success
            return False

        until(is_ready)
        return service

    def up(self, *flags: str) -> psutil.Popen:
        """Start `fitd up`, and wait until its worker is listed."""
        service = self.serve("--accelerator=cpu", *flags, command="up")
        until(lambda: self.api.workers("idle", "busy"))
        return service

    def worker(self, *flags: str, **environment: str) -> psutil.Popen:
        """Start a worker without waiting for it. It is listed some seconds later."""
        return self.start("worker", "--accelerator=cpu", *flags, **environment)

    def start(self, *arguments: str, log: str = "output.log", **environment: str) -> psutil.Popen:
        """Start any fitd command in the background, and append its output to `log`."""
        with (self.folder / log).open("ab") as out:
            process = psutil.Popen(
                [FITD, *arguments], env=self.environment | environment, stdout=out, stderr=out
            )
        self._processes.append(process)
        return process

    def run(self, *arguments: str, **environment: str) -> subprocess.CompletedProcess[str]:
        """Run a fitd command to its end, and capture its output."""
        return subprocess.run(
            [FITD, *arguments],
            env=self.environment | environment,
            capture_output=True,
            text=True,
            timeout=900,
        )

    def output(self, last: int = 0) -> str:
        """Return all that the processes have written, or the `last` characters of each log."""
        return "".join(log.read_text()[-last:] for log in sorted(self.folder.glob("*.log")))

    def close(self) -> None:
        for process in self._processes:
            with contextlib.suppress(psutil.NoSuchProcess):
                for member in [process, *process.children(recursive=True)]:
                    with contextlib.suppress(psutil.NoSuchProcess):
                        member.kill()
            process.wait()
        self.api.close()


@contextlib.contextmanager
def temporary(**environment: str) -> Iterator[Cluster]:
    """Yield a cluster in a temporary folder, with no process started yet."""
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder,
        contextlib.closing(Cluster(Path(folder), **environment)) as cluster,
    ):
        yield cluster


def find_training_process(process: psutil.Process) -> psutil.Process | None:
    """Return the training process under a worker or under `fitd up`, if one is running."""
    for child in process.children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):
            if "workers.training" in child.cmdline():
                return child
    return None
