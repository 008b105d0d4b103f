"""The HTTP routes of `fitd serve-model`."""

import asyncio
import time
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from http import HTTPStatus
from typing import Any

import pydantic_core
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from fitd import __version__
from fitd.answers import VERSION_HEADER, PredictionQuery, to_error, to_response, unless_disconnected
from fitd.errors import (
    FitdError,
    InvalidInputError,
    NotFoundError,
    TooLargeError,
    UnavailableError,
    suggest,
)
from fitd.protocol import online
from fitd.protocol.training import Failure
from fitd.spec.parsing import parse
from workers.serving import batching
from workers.serving.loading import AnyPredictor, Scheduler, start_scheduler

_BUCKETS = (0.001, 0.0025, 0.005, 0.025, 0.1, 0.5, 2.5, 10, 60)


@dataclass(frozen=True)
class Loaded:
    """A model in memory. Large requests have their own thread, so that small ones need not wait."""

    version: int | None
    small: Scheduler
    large: Scheduler


class ModelServer:
    """Answers with one model at a time. `name` is None for a bundle from a file."""

    def __init__(self, name: str | None, max_body_bytes: int, max_answer_values: int) -> None:
        self._name = name
        self._loaded: Loaded | None = None
        self._max_body_bytes, self._max_answer_values = max_body_bytes, max_answer_values
        registry = self._registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self._requests = Counter(
            "fitd_predictions", "Requests for predictions.", ["status"], registry=registry
        )
        self._seconds = Histogram(
            "fitd_prediction_seconds", "Time to answer them.", buckets=_BUCKETS, registry=registry
        )
        self._version = Gauge("fitd_model_version", "The version that answers.", registry=registry)
        self.is_following = Gauge(
            "fitd_model_following", "1 if the last check of the alias succeeded.", registry=registry
        )
        routes = [
            Route("/predict", partial(self._measured, instances=False), methods=["POST"]),
            Route("/healthz", self._health),
            Route("/readyz", self._readiness),
            Route("/metrics", self._metrics),
            Route(
                "/v1/models/{name}:predict",
                partial(self._measured, instances=True),
                methods=["POST"],
            ),
            Route("/v1/models/{name}", self._readiness),
        ]
        handlers = dict.fromkeys((FitdError, HTTPException), _to_problem)
        self.app = Starlette(routes=routes, exception_handlers=handlers)

    def switch_to(self, predictor: AnyPredictor, version: int | None) -> None:
        """Answer later requests with this model. Call it on the event loop."""
        old, self._loaded = self._loaded, Loaded(version, *map(start_scheduler, [predictor] * 2))
        self._version.set(version or 0)
        if old:
            old.small.close()
            old.large.close()

    async def _measured(self, request: Request, *, instances: bool) -> Response:
        started = time.perf_counter()
        try:
            response = await self._predict(request, instances)
        except FitdError as error:
            response = await _to_problem(request, error)
        except ClientDisconnect:
            response = Response(status_code=400)
        self._requests.labels(response.status_code).inc()
        self._seconds.observe(time.perf_counter() - started)
        return response

    async def _predict(self, request: Request, instances: bool) -> Response:
        query, body = _parse_query(request), await self._read_body(request)
        # Nothing is awaited from here until the request is submitted, so the model cannot change.
        loaded = self._require_model(request)
        about: dict[str, Any] = (
            {"model": self._name, "version": loaded.version} if loaded.version else {}
        )
        options = query.to_options(about, instances=instances)
        scheduler = loaded.small if len(body) <= online.MAX_BODY_BYTES else loaded.large
        outcome = Future[bytes | Failure]()
        outcome.set_running_or_notify_cancel()
        work = batching.Request(body, options, self._max_answer_values, outcome.set_result)
        scheduler.submit(work)
        try:
            answer = await unless_disconnected(
                asyncio.wrap_future(outcome), request.is_disconnected
            )
        finally:
            work.cancelled.set()
        if isinstance(answer, Failure):
            raise to_error(answer)
        response = to_response(answer, options)
        if loaded.version:
            response.headers[VERSION_HEADER] = str(loaded.version)
        return response

    async def _read_body(self, request: Request) -> bytes:
        if request.headers.get("content-type", "").lower().startswith("multipart/"):
            raise InvalidInputError(
                'This server takes JSON, as {"rows": [...]}. Send files to the fitd service.'
            )
        declared, body = request.headers.get("content-length", ""), bytearray()
        size = int(declared) if declared.isdigit() else 0
        if size <= self._max_body_bytes:
            async for chunk in request.stream():
                body += chunk
                if (size := len(body)) > self._max_body_bytes:
                    break
        if size > self._max_body_bytes:
            raise TooLargeError(
                f"The body is larger than {self._max_body_bytes:,} bytes. Send fewer rows, or "
                "raise --max-predict-bytes."
            )
        return bytes(body)

    def _require_model(self, request: Request) -> Loaded:
        if self._name and (name := request.path_params.get("name", self._name)) != self._name:
            raise NotFoundError(f"This server has the model {self._name!r}, and not {name!r}.")
        if not self._loaded:
            raise UnavailableError("The model is still being loaded. Try again in a moment.")
        return self._loaded

    async def _health(self, _: Request) -> Response:
        return _json({"status": "ok", "version": __version__})

    async def _readiness(self, request: Request) -> Response:
        version = self._require_model(request).version
        name = request.path_params.get("name", self._name)
        return _json({"status": "ok", "ready": True, "name": name, "version": version})

    async def _metrics(self, _: Request) -> Response:
        return Response(generate_latest(self._registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)


def _parse_query(request: Request) -> PredictionQuery:
    query, known = request.query_params, PredictionQuery.model_fields
    if unknown := [name for name in query if name not in known]:
        raise InvalidInputError(f"Unknown parameter {unknown[0]!r}. {suggest(unknown[0], known)}")
    return parse(PredictionQuery, {**query, "keep": query.getlist("keep")})


def _json(document: object, status: int = 200, media_type: str = "application/json") -> Response:
    return Response(pydantic_core.to_json(document), status, media_type=media_type)


async def _to_problem(request: Request, error: Exception) -> Response:
    """Return an error in the same form as the service does."""
    if isinstance(error, FitdError):
        status, code, detail, faults = (
            HTTPStatus(error.status),
            error.code,
            error.detail,
            error.faults,
        )
    else:
        assert isinstance(error, HTTPException)
        status, faults = HTTPStatus(error.status_code), {}
        code = status.name.lower()
        detail = f"{error.detail}: {request.method} {request.url.path}. POST rows to /predict."
    errors = [{"pointer": pointer, "detail": message} for pointer, message in faults.items()]
    problem = {"status": status, "title": status.phrase, "code": code, "detail": detail}
    return _json(problem | {"errors": errors}, status, "application/problem+json")
