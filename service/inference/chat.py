"""One answer of a chat model, as a stream of events."""

import json
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing

import anyio
import pydantic_core

from fitd.chat.messages import Message
from fitd.chat.sampling import Delta, Finish, Sampling
from fitd.errors import InvalidInputError
from fitd.protocol import online
from fitd.protocol.inference import AnswerOptions
from fitd.protocol.online import ServedModel
from service.context import Service
from service.datasets.profile import ReadOptions
from service.inference.requests import open_inference
from service.inference.served import read_preprocessing

_OPTIONS = AnswerOptions(keep_last_turn=True)


async def generate(
    service: Service, model: ServedModel, messages: Sequence[Message], sampling: Sampling
) -> AsyncGenerator[Delta | Finish]:
    """Yield the pieces of the assistant's next turn, none of them empty, and then a `Finish`.

    Closing the generator, or cancelling its task, stops the worker. If no worker can answer online,
    the queue does, and the whole text comes as one piece.

    Raises:
        InvalidInputError: The model is not a chat model, or cannot read these messages.
        UnavailableError: No worker can run the model, or the worker was lost after the first piece.
    """
    if (await service.db.read(read_preprocessing, model.id)).kind != "chat":
        raise InvalidInputError(
            "This is not a chat model. Send its rows to /predict instead.", pointer="/model"
        )
    body = pydantic_core.to_json({"rows": [{"messages": messages, **sampling.model_dump()}]})
    answer = None
    try:
        if len(body) <= online.MAX_BODY_BYTES:
            stream = service.online.stream(model, body, _OPTIONS, service.limits.answer_values)
            async with aclosing(stream):
                async for item in stream:
                    if isinstance(item, str):
                        yield Delta(text=item)
                    else:
                        answer = item
        (prediction,) = json.loads(answer or await _queue(service, model, body))["predictions"]
    except InvalidInputError as error:  # The caller knows of no rows.
        pointer = next(iter(error.faults), "").removeprefix("/rows/0")
        detail = error.detail.removeprefix("Row 1: ")
        raise InvalidInputError(detail, pointer=pointer or None) from None
    if not answer and (text := prediction["message"]["content"]):
        yield Delta(text=text)
    usage = prediction["usage"]
    yield Finish(
        reason=prediction["finish_reason"],
        prompt_tokens=usage["prompt_tokens"],
        completion_tokens=usage["completion_tokens"],
    )


async def _queue(service: Service, model: ServedModel, body: bytes) -> bytes:
    async def is_disconnected() -> bool:
        return False  # A caller who leaves cancels the task.

    async with open_inference(service, model, is_disconnected) as inference:
        with service.files.scratch() as folder:
            await anyio.Path(path := folder / "rows.json").write_bytes(body)
            answer = await inference.predict(path, ReadOptions(), _OPTIONS)
        return await anyio.to_thread.run_sync(
            lambda: b"".join(service.files.store.read(answer.key))
        )
