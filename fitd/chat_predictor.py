"""Answers rows of messages with a chat model's bundle. It needs NumPy, and no Keras."""

import tempfile
from array import array
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from fitd.chat import generation
from fitd.chat.decoder import Weights
from fitd.chat.messages import parse_row
from fitd.chat.sampling import Delta, Finish, Sampling
from fitd.chat.tokenizer import ChatTokenizer
from fitd.chat_bundle import UnpackedBundle, require_memory
from fitd.errors import InvalidInputError, UnavailableError
from fitd.notice import Notice
from fitd.predictor import Choices, Record
from fitd.preprocessing.samples import names_in
from fitd.preprocessing.subwords import TOKENIZER_FILE
from fitd.pretrained import extra
from fitd.protocol.plan import ChatModel
from fitd.spec.parsing import parse

_FIELDS = ("messages", *Sampling.model_fields)


class Prompt(NamedTuple):
    ids: Sequence[int]
    sampling: Sampling


@dataclass
class ChatPredictor:
    """A tuned model in memory, in float32. Threads may share it."""

    model: ChatModel
    weights: Weights
    tokenizer_json: str

    @classmethod
    def load(cls, path: str | PathLike[str], model: ChatModel, scratch: Path | None = None) -> Self:
        """Load the bundle of `model`. Meanwhile it is unpacked in `scratch`, or else in TMPDIR.

        Raises UnavailableError if the extra is missing, or the model does not fit in memory.
        """
        if not extra.has(extra.TO_CHAT):
            message = f"A chat model needs the extra `pretrained`. {extra.INSTALL}"
            raise UnavailableError(message, code="extra_missing")
        decoder = model.architecture
        require_memory(model)
        # One block goes back to the system when the model is dropped. Many small ones might not.
        block, weights = np.empty(decoder.parameters, np.float32), {}
        with tempfile.TemporaryDirectory(dir=scratch) as folder:
            unpacked = UnpackedBundle.unpack(path, Path(folder))
            for name, values in unpacked.merged_weights():
                weights[name] = block[: values.size].reshape(values.shape)
                weights[name][...], block = values, block[values.size :]
            tokenizer_json = (unpacked.model_folder / TOKENIZER_FILE).read_text(encoding="utf-8")
        return cls(model, weights, tokenizer_json)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.model, self.weights, self.tokenizer_json)

    @cached_property
    def tokenizer(self) -> ChatTokenizer:
        return ChatTokenizer(self.model.template, self.tokenizer_json)

    def check(self, rows: Iterable[Any], *, keep_last_turn: bool = False) -> Iterator[Prompt]:
        """Validate and tokenize rows. Take them all first, so that a bad one is refused at once.

        A final turn of the assistant is left off, as a table's target is, unless `keep_last_turn`.
        """
        for index, row in enumerate(rows):
            try:
                yield self._to_prompt(row, keep_last_turn)
            except InvalidInputError as error:
                pointer = f"/rows/{index}{next(iter(error.faults), '')}"
                raise InvalidInputError(
                    f"Row {index + 1}: {error.detail}", pointer=pointer
                ) from None

    def generate(self, prompt: Prompt) -> Iterator[Delta | Finish]:
        return generation.generate(self.model.architecture, self.weights, self.tokenizer, *prompt)

    def predict(self, prompt: Prompt) -> Record:
        return to_prediction([*self.generate(prompt)])

    def _to_prompt(self, row: Any, keep_last_turn: bool) -> Prompt:
        messages, decoder = parse_row(row, for_training=False), self.model.architecture
        sampling = parse(Sampling, {key: row[key] for key in Sampling.model_fields if key in row})
        if messages[-1].role == "assistant" and not keep_last_turn:
            messages.pop()
        try:
            if not messages:
                raise InvalidInputError("There is nothing to answer. Add a message from the user.")
            ids = self.tokenizer.encode_prompt(messages)
        except InvalidInputError as error:
            pointer = "/messages" + next(iter(error.faults), "")
            raise InvalidInputError(error.detail, pointer=pointer) from None
        if len(ids) >= decoder.max_length:
            raise InvalidInputError(
                f"The messages make {len(ids):,} tokens, and the model's context holds "
                f"{decoder.max_length:,}, with the answer. Shorten them.",
                pointer="/messages",
            )
        if max(ids) >= decoder.vocabulary_size:
            raise InvalidInputError(
                f"The messages have the token {self.tokenizer.decode([max(ids)])!r}, which the "
                "tokenizer knows and the model does not. Remove it.",
                pointer="/messages",
            )
        return Prompt(array("i", ids), sampling)


def to_prediction(events: Sequence[Delta | Finish]) -> Record:
    """Return the prediction that all the events of one answer add up to."""
    finish = events[-1]
    assert isinstance(finish, Finish)
    content = "".join(event.text for event in events if isinstance(event, Delta))
    usage = finish.model_dump(exclude={"reason"})
    return {
        "message": {"role": "assistant", "content": content},
        "finish_reason": finish.reason,
        "usage": usage | {"total_tokens": finish.prompt_tokens + finish.completion_tokens},
    }


def refuse_choices(choices: Choices) -> None:
    for name, value in choices._asdict().items():
        if value is not None:
            raise InvalidInputError(
                f"`{name}` is for models that give classes. Leave it out. A chat model takes "
                f"{', '.join(Sampling.model_fields)} in each row."
            )


def warn_of_unused(rows: Iterable[Mapping[str, Any]], kept: Collection[str] = ()) -> list[Notice]:
    """Warn of fields that nothing reads, since one may be a misspelled setting."""
    if not (unused := [name for name in names_in(rows) if name not in (*_FIELDS, *kept)]):
        return []
    shown = ", ".join(repr(str(name)[:60]) for name in unused[:5])
    message = f"These fields are ignored: {shown}. A chat model reads {', '.join(_FIELDS)}."
    return [Notice(code="unused_fields", message=message)]
