"""The worker's HTTP client for the service's `/internal` routes.

Every call is idempotent, so each is retried until the service answers it.
"""

import hashlib
import logging
import math
import secrets
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import httpx
import tenacity
from pydantic import BaseModel
from websockets.asyncio.client import connect

from fitd import protocol
from fitd.errors import DiskFullError
from fitd.hashing import sha256_of
from fitd.protocol import online
from fitd.protocol.files import StoredFile
from fitd.protocol.inference import Inference, InferenceRequest
from fitd.protocol.training import Claim, ClaimRequest, Device, Directive, Failure, Report
from workers.failures import (
    DamagedFileError,
    LeaseLostError,
    ModelFileError,
    RefusedError,
    ServiceError,
)

log = logging.getLogger(__name__)
T = TypeVar("T")

_MAX_SERVICE_ERRORS = 5
_WARN_AFTER_TRIES = 5


class ApiClient:
    """One worker's connection to the service. Its threads share it."""

    def __init__(self, url: str, token: str | None) -> None:
        self.worker_id = f"wrk_{secrets.token_hex(8)}"
        self._worker_path = f"/workers/{self.worker_id}"
        self.delivered_at = time.monotonic()
        """When the service last accepted a report, or a new chunk of an upload."""
        self._succeeded_at = -math.inf
        """When any call last succeeded."""
        headers = {protocol.VERSION_HEADER: str(protocol.VERSION)}
        if token:
            headers["Authorization"] = f"Bearer {token}"
        is_local = httpx.URL(url).host in ("127.0.0.1", "localhost", "::1")
        self.connect_online = partial(
            connect,
            f"ws{url.removeprefix('http').rstrip('/')}{online.PATH}",
            additional_headers=headers,
            proxy=None if is_local else True,
            compression=None,
            max_size=None,
            ping_interval=None,
            close_timeout=1,
        )
        """Opens the WebSocket for online predictions. It is not retried."""
        self._http = httpx.Client(
            base_url=f"{url.rstrip('/')}/internal",
            headers=headers,
            timeout=httpx.Timeout(30, connect=5),
            trust_env=not is_local,  # A proxy for the outside world cannot reach our loopback.
        )

    def claim_job(self, device: Device) -> "tuple[Claim, Lease] | None":
        """Long-poll for a job that `device` can run. Return None if there is none yet."""
        request = ClaimRequest(lease=secrets.token_hex(16), device=device)
        if not (content := self._claim(f"{self._worker_path}/claim", request)):
            return None
        claim = Claim.model_validate_json(content)
        return claim, Lease(self, f"/jobs/{claim.job}", claim.lease)

    def claim_inference(
        self, plugins: tuple[str, ...], pretrained: bool
    ) -> "tuple[Inference, Lease] | None":
        """Long-poll for a prediction or an evaluation. Return None if there is none yet."""
        request = InferenceRequest(
            lease=secrets.token_hex(16), plugins=plugins, pretrained=pretrained
        )
        if not (content := self._claim("/inferences/claim", request)):
            return None
        inference = Inference.model_validate_json(content)
        return inference, Lease(self, f"/inferences/{inference.id}", request.lease)

    def sign_off(self) -> None:
        """Tell the service that this worker is exiting. There is one try, so as not to delay that.

        The service then also takes back any job whose claim was still on its way here.
        """
        try:
            self._http.delete(self._worker_path, timeout=1)
        except httpx.TransportError as error:
            log.warning("Could not sign off from the service: %s", error)

    def post(
        self, path: str, body: BaseModel | None, lease: str = "", **options: Any
    ) -> httpx.Response:
        """POST `body` as JSON, with retries. The `options` are those of `httpx.post`."""
        options["headers"] = {protocol.LEASE_HEADER: lease}
        if body is not None:
            options["headers"]["Content-Type"] = "application/json"
            options["content"] = body.model_dump_json()
        return self.call_with_retries(lambda http: _check_status(http.post(path, **options)))

    def call_with_retries(self, send: Callable[[httpx.Client], T]) -> T:
        """Call `send` until it succeeds, through an outage of any length.

        Raises ServiceError if the service is up but keeps answering 500 to this request. In an
        outage every call fails, so a 500 counts only if another call, such as a heartbeat, has
        succeeded since the last 500 that counted. The statuses 502, 503, 504 and 507 never count,
        since they say that the trouble will pass.
        """
        count, counted_at = 0, time.monotonic()

        def keeps_getting_500(state: tenacity.RetryCallState) -> bool:
            nonlocal count, counted_at
            error = _last_error(state)
            is_500 = isinstance(error, httpx.HTTPStatusError) and error.response.status_code == 500
            if is_500 and self._succeeded_at > counted_at:
                count, counted_at = count + 1, time.monotonic()
            return count == _MAX_SERVICE_ERRORS

        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type((httpx.TransportError, httpx.HTTPStatusError)),
            wait=tenacity.wait_random_exponential(multiplier=0.05, min=0.05, max=1),
            stop=keeps_getting_500,
            before_sleep=self._warn_of_outage,
            reraise=True,
        )
        try:
            result = retrying(send, self._http)
        except httpx.HTTPStatusError as error:
            route = f"{error.request.method} {error.request.url.path}"
            raise ServiceError(f"The service is up, but keeps answering 500 to {route}.") from error
        self._succeeded_at = time.monotonic()
        return result

    def _warn_of_outage(self, state: tenacity.RetryCallState) -> None:
        if state.attempt_number == _WARN_AFTER_TRIES:
            url = self._http.base_url
            log.warning("No answer from %s (%r); still trying", url, _last_error(state))

    def _claim(self, path: str, request: BaseModel) -> bytes:
        """POST a claim. This never gives up, since there is no job to fail yet."""
        # The `tenacity.retry` decorator would share its statistics between the claiming threads.
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(ServiceError),
            before_sleep=lambda state: log.warning("%s Still trying.", _last_error(state)),
        )
        return retrying(self.post, path, request).content


class FileSource:
    """The stored files under one of the service's paths."""

    def __init__(self, client: ApiClient, path: str, headers: dict[str, str] | None = None) -> None:
        self._client, self._path, self._headers = client, path, headers or {}

    def download(self, file: StoredFile, path: Path) -> None:
        """Write a stored file to `path`. Raises DamagedFileError if two tries miss its hash."""

        def get_and_hash(http: httpx.Client) -> str | None:
            url = f"{self._path}/files/{file.sha256}"
            while True:
                with http.stream("GET", url, headers=self._headers) as response:
                    if response.status_code == httpx.codes.NOT_FOUND:
                        return None
                    # A 202 means that the service is still getting a pretrained model's file.
                    if response.status_code != httpx.codes.ACCEPTED:
                        return _save(_check_status(response), path)

        if not any(self._client.call_with_retries(get_and_hash) == file.sha256 for _ in range(2)):
            raise DamagedFileError(
                f"The stored file {file.key} is missing or does not match its hash."
            )


class Lease(FileSource):
    """The calls that only the holder of a job or an inference may make.

    Each raises LeaseLostError once the work is no longer this worker's.
    """

    def __init__(self, client: ApiClient, path: str, token: str) -> None:
        super().__init__(client, path, {protocol.LEASE_HEADER: token})
        self._token = token

    def heartbeat(self, known: Directive, timeout: float) -> Directive:
        """Renew the lease, and return what the service wants the worker to do.

        This is a long poll. It returns early only if the directive differs from `known`.
        """
        url, query = f"{self._path}/heartbeat", {"known": known}
        response = self._client.post(url, None, self._token, params=query, timeout=timeout)
        directive: Directive = response.json()
        return directive

    def report(self, report: Report) -> None:
        """Send a numbered batch of a job's messages."""
        self._client.post(f"{self._path}/reports", report, self._token)
        self._client.delivered_at = time.monotonic()

    def fail_inference(self, failure: Failure) -> None:
        self._client.post(f"{self._path}/failure", failure, self._token)

    def upload(self, path: Path) -> StoredFile:
        """Store a file on the service, under its hash."""
        sha256 = sha256_of(path)
        max_sent = 0  # Sending the same chunks again in a retry does not count as progress.

        def read_chunks() -> Iterator[bytes]:
            nonlocal max_sent
            with path.open("rb") as file:
                while chunk := file.read(2**20):
                    yield chunk
                    if file.tell() > max_sent:
                        max_sent, self._client.delivered_at = file.tell(), time.monotonic()

        def put(http: httpx.Client) -> httpx.Response:
            url = f"{self._path}/files/{sha256}"
            headers = {**self._headers, "Content-Length": str(path.stat().st_size)}
            return _check_status(http.put(url, content=read_chunks(), headers=headers, timeout=300))

        return StoredFile.model_validate_json(self._client.call_with_retries(put).content)


def _save(response: httpx.Response, path: Path) -> str:
    """Write a response's body to `path`, and return its SHA-256."""
    digest = hashlib.sha256()
    with path.open("wb") as out:
        for chunk in response.iter_bytes():
            digest.update(chunk)
            out.write(chunk)
    return digest.hexdigest()


def _last_error(state: tenacity.RetryCallState) -> BaseException | None:
    return state.outcome.exception() if state.outcome else None


def _check_status(response: httpx.Response) -> httpx.Response:
    """Return a successful response. Otherwise raise, with HTTPStatusError if a retry may help."""
    if response.is_success:
        return response
    response.read()
    problem = response.json() if "problem+json" in response.headers.get("content-type", "") else {}
    status = response.status_code
    if problem.get("code") == "lease_lost":
        raise LeaseLostError(problem["detail"])
    if status == httpx.codes.FAILED_DEPENDENCY and problem:
        raise ModelFileError(problem["code"], problem["detail"])
    if status == DiskFullError.status and response.request.method == "PUT":
        raise DiskFullError(problem.get("detail", ""))
    if response.is_server_error or status in (408, 429) or problem.get("code") == "garbled":
        response.raise_for_status()
    raise RefusedError(problem.get("detail") or f"{response.url} answers {status}.")
