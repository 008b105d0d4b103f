"""The supervisor's handle on the online process, and its choice of the models to hold there."""

import asyncio
import itertools
import logging
import math
import tempfile
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from fitd import chat_bundle, memory
from fitd.protocol.files import StoredFile
from fitd.protocol.inference import AnswerOptions
from fitd.protocol.online import ServedModel
from fitd.protocol.training import Failure
from workers import failures
from workers.child import Child, ChildDiedError
from workers.engines.devices import hardware
from workers.engines.devices.options import BackendName
from workers.messages import Abandon, Generated, Load, Predict, Reply, Unload
from workers.supervisor.api_client import ApiClient, FileSource
from workers.supervisor.file_cache import FileCache
from workers.threads import in_background

log = logging.getLogger(__name__)

_MAX_RECENT_MODELS, _MAX_RECENT_BYTES = 16, 2**32
_MAX_WARM_MODELS, _WARM_SHARE_OF_MEMORY = 64, 1 / 4
_MEMORY_PER_BUNDLE_BYTE, _MEMORY_PER_MODEL = 4, 2**25
_LOAD_SECONDS, _ANSWER_SECONDS, _IDLE_SECONDS, _RETRY_SECONDS = 600, 120, 600, 60
_NOT_LOADED = Failure(code="worker_lost", message="The model was unloaded meanwhile.", hint="")


@dataclass
class _Pending:
    outcome: asyncio.Future[bytes | Failure]
    deadline: float
    message: Load | Predict
    on_text: Callable[[str], None] | None


class OnlineProcess:
    """It holds the models that stay warm, and recently used ones. Use it on one event loop."""

    def __init__(
        self, client: ApiClient, cache: FileCache, backend: BackendName, max_growth_bytes: int
    ) -> None:
        self._client, self._cache = client, cache
        self._backend, self._max_growth_bytes = backend, max_growth_bytes
        self._child: Child | None = None
        self._initial_bytes: int | None = None
        self._numbers, self._pending = itertools.count(), dict[int, _Pending]()
        self.loaded: dict[str, int] = {}
        """The memory of each loaded model by its bundle's hash, the least recently used first."""
        self._chat_bytes: dict[str, int] = {}
        """The memory of each chat model seen so far, which its bundle's size does not tell."""
        self._loading: dict[str, asyncio.Task[Failure | None]] = {}
        self._warm: set[str] = set()
        self._retry_at: dict[str, float] = {}
        self._used_at = -math.inf

    async def predict(
        self,
        model: ServedModel,
        body: bytes,
        options: AnswerOptions,
        max_values: int,
        on_text: Callable[[str], None] | None = None,
    ) -> bytes | Failure:
        """`on_text` gets a chat model's text as it comes. Cancelling this stops the generating."""
        if failure := await self.load(model):
            return failure
        if (sha256 := model.bundle.sha256) not in self.loaded:
            return _NOT_LOADED
        self.loaded[sha256], self._used_at = self.loaded.pop(sha256), time.monotonic()
        return await self._ask(
            lambda n: Predict(n, sha256, body, options, max_values), _ANSWER_SECONDS, on_text
        )

    async def load(self, model: ServedModel) -> Failure | None:
        return None if model.bundle.sha256 in self.loaded else await self._start_loading(model)

    def keep_warm(self, models: Iterable[ServedModel]) -> None:
        """Load the first of these that fit, and hold them until a later call leaves them out."""
        distinct = {model.bundle.sha256: model for model in models}
        budget, self._warm = hardware.memory_bytes() * _WARM_SHARE_OF_MEMORY, set()
        for sha256, model in itertools.islice(distinct.items(), _MAX_WARM_MODELS):
            if (size := self._memory_of(model.bundle)) <= budget:
                budget -= size
                self._warm.add(sha256)
                if sha256 not in self.loaded and time.monotonic() > self._retry_at.get(sha256, 0):
                    self._start_loading(model)

    def kill_if_due(self) -> None:
        """Kill a process that hangs, has long been idle, or has grown. It is started on demand."""
        if not (child := self._child):
            return
        now = time.monotonic()
        if any(pending.deadline < now for pending in self._pending.values()):
            log.warning("Replacing the online process, which has stopped answering")
            child.kill()
        elif self._pending or self._loading:
            return
        elif not self._warm and now - self._used_at > _IDLE_SECONDS:
            child.kill()
        elif self._initial_bytes and self._growth(child) > self._max_growth_bytes:
            log.info("Replacing the online process, which has grown")
            child.kill()

    def kill(self) -> None:
        """This may be called on any thread."""
        if child := self._child:
            child.kill()

    def _memory_of(self, bundle: StoredFile) -> int:
        return self._chat_bytes.get(bundle.sha256, _MEMORY_PER_BUNDLE_BYTE * bundle.bytes)

    def _growth(self, child: Child) -> int:
        of_models = sum(_MEMORY_PER_MODEL + size for size in self.loaded.values())
        return child.memory_bytes() - (self._initial_bytes or 0) - of_models

    def _start_loading(self, model: ServedModel) -> asyncio.Future[Failure | None]:
        if (sha256 := model.bundle.sha256) not in self._loading:
            task = self._loading[sha256] = asyncio.create_task(self._load(model))
            task.add_done_callback(lambda _: self._loading.pop(sha256))
        return asyncio.shield(self._loading[sha256])

    async def _load(self, model: ServedModel) -> Failure | None:
        file, source = model.bundle, FileSource(self._client, f"/bundles/{model.id}")
        self._ensure_started()  # It starts up while the bundle is downloaded.
        with ExitStack() as in_use:
            try:
                fetching = in_background(partial(self._cache.fetch, source, [file], in_use))
                path = (await asyncio.wrap_future(fetching))[file]
                if chat_model := chat_bundle.read_model(path):
                    self._chat_bytes[file.sha256] = chat_bundle.weight_bytes(chat_model)
                    self._make_room(chat_bundle.loading_bytes(chat_model))
                folder = tempfile.TemporaryDirectory(dir=self._cache.scratch)
                scratch = Path(in_use.enter_context(folder))
            except Exception as error:
                outcome: bytes | Failure = failures.from_supervisor_error(error).failure
            else:
                outcome = await self._ask(
                    lambda n: Load(n, file.sha256, path, scratch), _LOAD_SECONDS
                )
        if isinstance(outcome, Failure):
            log.warning("Could not load the model of %s. %s", model.id, outcome.message)
            self._retry_at[file.sha256] = time.monotonic() + _RETRY_SECONDS
            return outcome
        if not self._child:
            return _NOT_LOADED
        if not self._initial_bytes:
            self._initial_bytes = self._child.memory_bytes() - self._chat_bytes.get(file.sha256, 0)
        self.loaded[file.sha256], self._used_at = self._memory_of(file), time.monotonic()
        self._evict()
        return None

    def _evict(self) -> None:
        recent = {sha256: size for sha256, size in self.loaded.items() if sha256 not in self._warm}
        for sha256 in self._idle(list(recent)[:-1]):
            if len(recent) > _MAX_RECENT_MODELS or sum(recent.values()) > _MAX_RECENT_BYTES:
                del recent[sha256]
                self._unload(sha256)

    def _make_room(self, size: int) -> None:
        """Unload recently used models, if that lets one of this size be loaded."""
        lacking, idle = size - memory.free_bytes(), self._idle(self.loaded)
        if lacking <= sum(self.loaded[sha256] for sha256 in idle):
            for sha256 in idle:
                if lacking > 0:
                    lacking -= self.loaded[sha256]
                    self._unload(sha256)

    def _idle(self, hashes: Iterable[str]) -> list[str]:
        """Leave out the warm models, and those at work, whose memory unloading would not free."""
        held = self._warm | {pending.message.sha256 for pending in self._pending.values()}
        return [sha256 for sha256 in hashes if sha256 not in held]

    def _unload(self, sha256: str) -> None:
        del self.loaded[sha256]
        self._ensure_started().send(Unload(sha256))

    async def _ask(
        self,
        to_message: Callable[[int], Load | Predict],
        seconds: float,
        on_text: Callable[[str], None] | None = None,
    ) -> bytes | Failure:
        message, child = to_message(next(self._numbers)), self._ensure_started()
        outcome: asyncio.Future[bytes | Failure] = asyncio.get_running_loop().create_future()
        pending = _Pending(outcome, time.monotonic() + seconds, message, on_text)
        self._pending[message.number] = pending
        child.send(message)
        try:
            return await outcome
        except asyncio.CancelledError:
            child.send(Abandon(message.number))
            raise

    def _ensure_started(self) -> Child:
        if not self._child:
            self._child = child = Child("workers.serving", hardware.blas_threads())
            child.send(self._backend)
            asyncio.get_running_loop().add_reader(child, self._receive, child)
        return self._child

    def _receive(self, child: Child) -> None:
        try:
            messages: list[Reply | Generated] = [child.receive()]
        except ChildDiedError as death:
            asyncio.get_running_loop().remove_reader(child)
            self._child, self._initial_bytes, self.loaded = None, None, {}
            failure = failures.crashed(death.exit_code, "online").failure
            messages = [Reply(number, failure) for number in self._pending]
        for message in messages:
            if isinstance(message, Generated):
                self._on_generated(self._pending[message.number], message.text)
            elif not (outcome := self._pending.pop(message.number).outcome).cancelled():
                outcome.set_result(message.outcome)

    def _on_generated(self, pending: _Pending, text: str) -> None:
        """Each step shows that the model is alive, also to the requests that wait their turn."""
        for other in self._pending.values():
            if other.message.sha256 == pending.message.sha256:
                other.deadline = time.monotonic() + _ANSWER_SECONDS
        if text and pending.on_text:
            pending.on_text(text)
