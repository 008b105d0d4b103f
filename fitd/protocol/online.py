"""The messages of online predictions, which pass through memory only. They are not public.

A worker keeps a WebSocket open to each service process. Every second it sends an `Offer`, and
gets a `Status`. In between, the service sends each `Question` as it arrives, and the worker sends
an `Answer` to each, in any order. A chat model's text may come ahead of that, in a `Piece` at a
time. A message is one line of JSON, followed by any HTTP body.
"""

from typing import Annotated, Literal

from pydantic import BaseModel, Field, TypeAdapter

from fitd.protocol.files import StoredFile
from fitd.protocol.inference import AnswerOptions
from fitd.protocol.training import Failure

PATH = "/internal/online"
MAX_BODY_BYTES = 2**18
"""A request with a larger body is not an online prediction."""
MAX_ANSWER_VALUES, MAX_ANSWER_BYTES = 2**18, 2**23


class ServedModel(BaseModel, frozen=True):
    """A bundle that can be predicted with, and the software that it needs."""

    id: str
    """The id of the job, or of the named model's version, that has the bundle."""
    bundle: StoredFile
    plugin: str | None
    pretrained: bool


class Offer(BaseModel):
    kind: Literal["offer"] = "offer"
    worker: str
    plugins: tuple[str, ...]
    pretrained: bool
    loaded: set[str]
    """The hashes of the bundles that are in memory."""

    def can_run(self, model: ServedModel) -> bool:
        return model.plugin in (None, *self.plugins) and (self.pretrained or not model.pretrained)


class Status(BaseModel):
    kind: Literal["status"] = "status"
    process: str
    """The id of the service process at the other end."""
    processes: int
    keep_warm: list[ServedModel]


class Question(BaseModel):
    """Asks for predictions on the rows in the body or, without `options`, to load the model."""

    kind: Literal["question"] = "question"
    number: int
    model: ServedModel
    options: AnswerOptions | None = None
    max_values: int = 0
    stream: bool = False
    """Whether to send a chat model's text as it is generated."""


class Cancel(BaseModel):
    """Says that nobody waits for a question's answer any more."""

    kind: Literal["cancel"] = "cancel"
    number: int


class Piece(BaseModel):
    kind: Literal["piece"] = "piece"
    number: int
    text: str


class Answer(BaseModel):
    kind: Literal["answer"] = "answer"
    number: int
    failure: Failure | None = None


Message = Offer | Status | Question | Cancel | Piece | Answer
_MESSAGE = TypeAdapter[Message](Annotated[Message, Field(discriminator="kind")])


def pack(message: Message, body: bytes = b"") -> bytes:
    return b"\n".join([message.model_dump_json().encode(), body])


def unpack(frame: bytes) -> tuple[Message, bytes]:
    line, _, body = frame.partition(b"\n")
    return _MESSAGE.validate_json(line), body
