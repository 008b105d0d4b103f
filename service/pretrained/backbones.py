"""From a name to a `Backbone` or a `ChatModel`, and from one of its files to a local path."""

import asyncio
import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

from fitd.errors import FitdError, InvalidInputError, UnavailableError, suggest
from fitd.pretrained import extra
from fitd.protocol.files import StoredFile
from fitd.protocol.plan import Backbone, ChatModel
from service.context import Service
from service.pretrained import folders, hub, hub_errors, names
from service.pretrained.repository import NAME_POINTER, REVISION_POINTER, FileKey, describe

T = TypeVar("T")

_BRANCH_SECONDS = 300
"""How long the commit of a branch or a tag is remembered."""
_MAX_ANSWERS = 256
_MAX_WAIT_SECONDS = 60


async def find_backbone(service: Service, name: str, revision: str | None) -> Backbone:
    """Return an encoder, for a dataset of texts or images. Its `inputs` are left empty."""
    if isinstance(model := await _find(service, name, revision), Backbone):
        return model
    raise InvalidInputError(
        f"{name} is a chat model, and the dataset is not a chat dataset. Upload JSON Lines of "
        '{"messages": […]} with the option `kind` set to `chat`, or choose an encoder.',
        pointer=NAME_POINTER,
    )


async def find_chat_model(service: Service, name: str, revision: str | None) -> ChatModel:
    """Return a chat model. Its template has not been tried yet, and may lack some stop ids."""
    if isinstance(model := await _find(service, name, revision), ChatModel):
        return model
    raise InvalidInputError(
        f"{name} is an encoder, which writes no text, and the dataset is a chat dataset. Choose a "
        'chat model of the Llama, Qwen or Gemma families, or "auto".',
        pointer=NAME_POINTER,
    )


async def _find(service: Service, name: str, revision: str | None) -> Backbone | ChatModel:
    """Return a model at one commit, from `--model-dir` or the hub, without getting its weights."""
    names.check_allowed(service, name)
    _require_extra()
    key = f"{name}@{revision}"
    if model := await _run_once(service, key, partial(_in_model_dir, service, name, revision)):
        return model

    if model := _recall(service, name, revision):
        return model
    lookup = _run_once(service, f"hub {key}", partial(_on_hub, service, name, revision))
    try:
        found, is_from_hub = await asyncio.wait_for(lookup, _MAX_WAIT_SECONDS)
    except TimeoutError:
        raise hub_errors.unavailable(name, f"no answer in {_MAX_WAIT_SECONDS} s") from None
    except FitdError as error:
        raise await _with_suggestion(service, name, error) from None
    _remember(service, name, revision, found, commit_for_good=is_from_hub)
    return found


async def local_path(service: Service, file: StoredFile) -> Path:
    """Return the path of one of a model's files, after checking its hash.

    The file is downloaded if need be. That goes on if the caller is cancelled, and a later call
    joins it.
    """
    if FileKey.parse(file.key).origin == "hub":
        _require_extra()
        find = partial(hub.checked_path, file)
    else:
        find = partial(folders.checked_path, service.settings.model_dir, file)
    return await _run_once(service, f"{file.key} {file.sha256}", find)


def _in_model_dir(service: Service, name: str, revision: str | None) -> Backbone | ChatModel | None:
    try:
        folder = folders.find_folder(service.settings.model_dir, name)
        model = describe(folder, service.limits) if folder else None
    except PermissionError:
        raise InvalidInputError(
            f"The service may not read the files of {name} under --model-dir. Have the operator "
            "make them readable for the service's user.",
            code="model_unreadable",
            pointer=NAME_POINTER,
        ) from None
    if model and revision not in (None, model.commit):
        raise InvalidInputError(
            f"The files of {name} under --model-dir are revision {model.commit}, and not "
            f"{revision}. Leave `revision` out to use them as they are now.",
            code="model_changed",
            pointer=REVISION_POINTER,
        )
    return model


def _on_hub(service: Service, name: str, revision: str | None) -> tuple[Backbone | ChatModel, bool]:
    """Ask the hub or, if it is out of reach, its cache. Also return whether it was the hub."""
    if revision and ".." in revision:  # Git forbids this, and the local cache makes it a path.
        raise hub_errors.revision_not_found(name, revision)
    try:
        repository = hub.HubModel(name, revision)
        if not names.is_allowed(service.settings, repository.name):
            cause = f"{name} is now named {repository.name}, which this service does not allow."
            raise names.not_allowed(service.settings, cause)
        model = _recall(service, repository.name, repository.sha) or describe(
            repository, service.limits
        )
        repository.prepare_for_outage()
    except FitdError as error:
        if error.code in ("hub_unavailable", "hub_offline"):
            with suppress(InvalidInputError):
                if cached := hub.find_cached(name, revision):
                    return describe(cached, service.limits), False
        raise
    return model, True


def _recall(service: Service, name: str, revision: str | None) -> Backbone | ChatModel | None:
    expires_at, model = service.hub_answers.get((name.lower(), revision), (0, None))
    return model if time.monotonic() < expires_at else None


def _remember(
    service: Service,
    name: str,
    revision: str | None,
    model: Backbone | ChatModel,
    *,
    commit_for_good: bool,
) -> None:
    answers, soon = service.hub_answers, time.monotonic() + _BRANCH_SECONDS
    answers[name.lower(), revision] = soon, model
    for known_as in (name, model.name):
        answers[known_as.lower(), model.commit] = math.inf if commit_for_good else soon, model
    for oldest in list(answers)[:-_MAX_ANSWERS]:
        del answers[oldest]


async def _with_suggestion(service: Service, name: str, error: FitdError) -> FitdError:
    """Add the nearest name under `--model-dir` to an error that a misspelling could cause."""
    if error.code not in ("model_not_found", "model_gated", "hub_offline", "hub_unavailable"):
        return error
    detail = f"{error.detail} {suggest(name, await names.list_local(service))}".strip()
    return type(error)(detail, code=error.code, pointer=NAME_POINTER)


def _run_once(service: Service, key: str, work: Callable[[], T]) -> asyncio.Future[T]:
    """Start or join blocking work.

    It has a daemon thread of its own. In a pool, a slow hub would hold up other work and the exit.
    """

    def run(future: Future[T]) -> None:
        try:
            future.set_result(work())
        except BaseException as error:  # A panic in a Rust library is not an Exception.
            future.set_exception(error)

    def start() -> asyncio.Future[T]:
        future: Future[T] = Future()
        future.set_running_or_notify_cancel()
        threading.Thread(target=run, args=(future,), daemon=True).start()
        return asyncio.wrap_future(future)

    return service.single_flight.start(f"pretrained {key}", start)


def _require_extra() -> None:
    if not extra.has(extra.TO_SUBMIT):
        raise UnavailableError(
            f"A pretrained model needs the extra `pretrained` on the service. {extra.INSTALL}",
            code="extra_missing",
            pointer=NAME_POINTER,
        )
