"""The queue of predictions and evaluations, which together are called inferences.

An HTTP request stores its input, adds a row, and waits. A worker leases the row as it would a job,
and uploads the answer. When the request ends, the row and its files are removed. Small predictions
come here only if `service/online.py` cannot answer them.
"""

import contextlib
import functools
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import anyio
import sqlalchemy as sa

from fitd.answers import to_error
from fitd.errors import UnavailableError
from fitd.notice import Notice
from fitd.preprocessing.document import Preprocessing
from fitd.protocol.files import StoredFile
from fitd.protocol.inference import (
    AnswerOptions,
    DatasetPrediction,
    Evaluation,
    Inference,
    InferenceRequest,
    Prediction,
)
from fitd.protocol.online import ServedModel
from fitd.protocol.plan import Part
from fitd.protocol.training import Failure
from service import fleet, preparation
from service.context import Service
from service.datasets import intake
from service.datasets.profile import ReadOptions, Upload
from service.db import leader_election
from service.db.database import Transaction
from service.db.tables import inferences, new_id
from service.errors import OutageError, lease_lost
from service.inference.served import read_chat_requirements, read_preprocessing
from service.settings import Settings

TOPIC = "inferences"
"""Notified when an inference is queued."""
_MAX_AGE_SECONDS = 24 * 3600


@dataclass
class PendingInference:
    """The inference of one HTTP request. Create it with `open_inference`."""

    service: Service
    model: ServedModel
    preprocessing: Preprocessing
    is_disconnected: Callable[[], Awaitable[bool]]
    id: str = field(default_factory=lambda: new_id("inf"))

    async def predict(
        self, rows: Path | Upload, read_options: ReadOptions, options: AnswerOptions
    ) -> StoredFile:
        """Return the file of predictions that a worker makes for `rows`.

        `rows` is the path of a JSON body, which only the worker parses, or an uploaded file, which
        is first read here in a child process.
        """
        service = self.service
        with service.files.scratch() as folder:
            form: Literal["json", "table", "arrays", "images", "chat"] = "json"
            warnings: list[Notice] = []
            if isinstance(rows, Upload):
                form, rows, warnings = await service.inference_runner.run(
                    preparation.read_rows,
                    rows,
                    folder,
                    read_options,
                    service.limits,
                    self.preprocessing,
                    options.keep,
                )
            question = Prediction(
                samples=await self._put("samples", rows),
                form=form,
                options=options,
                max_values=service.limits.answer_values,
                warnings=warnings,
            )
        return await self._wait_for_answer(question)

    async def predict_dataset(
        self, dataset: str, part: Part | None, options: AnswerOptions
    ) -> StoredFile:
        """Return the file of predictions that a worker makes for a stored dataset's rows."""
        service = self.service
        stored = await intake.get_ready(service, dataset, "/dataset")
        async with intake.on_disk(service, stored):
            data, start, warnings = await service.inference_runner.run(
                preparation.prepare_prediction, stored, self.preprocessing, part, options.keep
            )
        question = DatasetPrediction(
            data=data,
            start=start,
            options=options,
            max_values=service.limits.answer_values,
            warnings=warnings,
        )
        return await self._wait_for_answer(question)

    async def evaluate(self, dataset: str) -> StoredFile:
        """Return the file of scores that a worker computes on a dataset."""
        service = self.service
        stored = await intake.get_ready(service, dataset, "/dataset")
        prepare = functools.partial(preparation.prepare_evaluation, stored, self.preprocessing)
        if self.preprocessing.chat:
            model = await read_chat_requirements(service, self.model)
            prepare = functools.partial(preparation.prepare_chat_evaluation, stored, model)
        with service.files.scratch() as folder:
            async with intake.on_disk(service, stored):
                fitted = await service.inference_runner.run(prepare, folder / "split.npz")
            split = await self._put("split", folder / "split.npz")
        return await self._wait_for_answer(Evaluation(data=fitted.plan(split, stored.sha256)))

    async def _put(self, name: str, path: Path) -> StoredFile:
        key = f"inferences/{self.id}/{name}"
        return await anyio.to_thread.run_sync(self.service.files.put, key, path)

    async def _wait_for_answer(
        self, question: Prediction | DatasetPrediction | Evaluation
    ) -> StoredFile:
        """Queue the inference, and wait for a worker's answer."""
        service = self.service
        inference = Inference(id=self.id, bundle=self.model.bundle, question=question)
        await service.db.write(_insert, inference, service.id, self.model)
        read_answer = functools.partial(service.db.read, _read_answer, self.id)
        while not (await self.is_disconnected() or service.notifier.closing):
            if answer := await service.notifier.wait_until(self.id, read_answer, 1):
                return answer
        raise UnavailableError("The service is stopping. Try again in a moment.")


@contextlib.asynccontextmanager
async def open_inference(
    service: Service, model: ServedModel, is_disconnected: Callable[[], Awaitable[bool]]
) -> AsyncIterator[PendingInference]:
    """Yield an inference with a model, and remove its row and its files afterwards."""

    def create(tx: Transaction) -> PendingInference:
        _require_worker(tx, model.plugin, model.pretrained)
        return PendingInference(service, model, read_preprocessing(tx, model.id), is_disconnected)

    inference = await service.db.read(create)
    try:
        yield inference
    finally:
        with anyio.CancelScope(shield=True), contextlib.suppress(OutageError):
            await service.db.write(_delete, inference.id)
            await anyio.to_thread.run_sync(service.files.remove, f"inferences/{inference.id}")


def claim(tx: Transaction, request: InferenceRequest, settings: Settings) -> Inference | None:
    """Give a worker the lease on the oldest inference that it can answer, if there is one.

    An inference is available if it has no lease, an expired lease, or this request's own lease.
    """
    columns = inferences.c
    unleased = columns.lease.is_(None) | (columns.lease_expires_at < tx.now)
    query = sa.select(inferences).where(
        columns.answer.is_(None) & columns.failure.is_(None),
        columns.plugin.is_(None) | columns.plugin.in_(request.plugins),
        unleased | (columns.lease == request.lease),
    )
    if not request.pretrained:
        query = query.where(~columns.pretrained)
    if (row := tx.first(query.order_by(columns.created_at).limit(1))) is None:
        return None
    values = {"lease": request.lease, "lease_expires_at": tx.now + settings.lease_seconds}
    tx.run(inferences.update().where(columns.id == row.id), values)
    return Inference.model_validate_json(row.inference)


def require_lease(tx: Transaction, inference_id: str, lease: str) -> Inference:
    """Return the inference, or raise a `lease_lost` error unless `lease` is its current lease."""
    is_leased = (inferences.c.id == inference_id) & (inferences.c.lease == lease)
    if stored := tx.scalar(sa.select(inferences.c.inference).where(is_leased)):
        return Inference.model_validate_json(stored)
    raise lease_lost()


def renew(tx: Transaction, inference_id: str, lease: str, settings: Settings) -> None:
    _update_leased(tx, inference_id, lease, lease_expires_at=tx.now + settings.lease_seconds)


def finish(tx: Transaction, inference_id: str, lease: str, outcome: StoredFile | Failure) -> None:
    """Record a worker's answer or failure, and wake the request that waits for it."""
    column = "failure" if isinstance(outcome, Failure) else "answer"
    _update_leased(tx, inference_id, lease, **{column: outcome.model_dump()})
    tx.topics.add(inference_id)


def remove_abandoned(tx: Transaction) -> None:
    """Remove the inferences whose process has left, or could not remove them during an outage."""
    old = inferences.c.created_at < tx.now - _MAX_AGE_SECONDS
    abandoned = leader_election.has_left(inferences.c.asker) | old
    for row in tx.all(sa.select(inferences.c.id).where(abandoned)):
        _delete(tx, row.id)


def _update_leased(tx: Transaction, inference_id: str, lease: str, **values: object) -> None:
    is_leased = (inferences.c.id == inference_id) & (inferences.c.lease == lease)
    if not tx.run(inferences.update().where(is_leased), values).rowcount:
        raise lease_lost()


def _insert(tx: Transaction, inference: Inference, member: str, model: ServedModel) -> None:
    values = {"id": inference.id, "inference": inference.model_dump_json(), "created_at": tx.now}
    software = model.model_dump(include={"plugin", "pretrained"})
    tx.run(inferences.insert(), {**values, **software, "asker": member})
    tx.topics.add(TOPIC)


def _delete(tx: Transaction, inference_id: str) -> None:
    tx.run(inferences.delete().where(inferences.c.id == inference_id))
    tx.topics.add(inference_id)


def _read_answer(tx: Transaction, inference_id: str) -> StoredFile | None:
    """Return the answer's file, or None if it is still to come. Raise if it never will."""
    row = tx.first(sa.select(inferences).where(inferences.c.id == inference_id))
    if row is None:
        raise UnavailableError("The service stalled and dropped this request. Send it again.")
    if row.answer:
        return StoredFile.model_validate(row.answer)
    if row.failure:
        raise to_error(Failure.model_validate(row.failure))
    _require_worker(tx, row.plugin, row.pretrained)
    return None


def _require_worker(tx: Transaction, plugin: str | None, pretrained: bool) -> None:
    if not any(fleet.has_software(worker, plugin, pretrained) for worker in fleet.list_alive(tx)):
        software = fleet.describe_software(plugin, pretrained)
        raise UnavailableError(
            f"No worker{software and f' with {software}'} is alive to run the model. "
            "Start one with `fitd worker`, or download bundle.zip and use `fitd.load`.",
            code="no_worker",
        )
