"""Tokenizes the conversations of a job's parts, and refuses those that cannot be trained on."""

from array import array
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from fitd.chat.messages import Message
from fitd.chat.stored import CONVERSATIONS, read_conversations
from fitd.chat.tokenizer import ChatTokenizer
from fitd.chat.tokens import Conversations
from fitd.errors import InvalidInputError
from fitd.protocol.plan import Part
from service.datasets.faults import Faults
from service.datasets.stored import Subset
from service.preparation.interface import ChatRequirements

_LENGTH_POINTER = "/data/text/sequence_length"


@dataclass
class _Buffers:
    """A `Conversations` that is still growing."""

    tokens: "array[int]" = field(default_factory=lambda: array("i"))
    is_target: bytearray = field(default_factory=bytearray)
    lengths: list[int] = field(default_factory=list)

    def append(self, ids: list[int], is_target: list[bool]) -> None:
        self.tokens.extend(ids)
        self.is_target.extend(is_target)
        self.lengths.append(len(ids))

    def finish(self) -> Conversations:
        tokens, is_target = np.asarray(self.tokens, np.int32), np.frombuffer(self.is_target, bool)
        return Conversations(tokens, is_target, np.array(self.lengths, np.int32))


def encode_parts(
    parts: Mapping[Part, Subset], tokenizer: ChatTokenizer, model: ChatRequirements
) -> dict[Part, Conversations]:
    """Return each part's conversations in the order of its rows. Each dataset is read once."""
    encoded: dict[Part, Conversations] = {}
    for dataset_id in dict.fromkeys(rows.dataset.id for rows in parts.values()):
        own = {part: rows for part, rows in parts.items() if rows.dataset.id == dataset_id}
        encoded |= _encode_dataset(own, tokenizer, model, f" in {dataset_id}" if encoded else "")
    return {part: encoded[part] for part in parts}


def _encode_dataset(
    parts: Mapping[Part, Subset], tokenizer: ChatTokenizer, model: ChatRequirements, where: str
) -> dict[Part, Conversations]:
    first = next(iter(parts.values()))
    path = first.dataset.root / first.dataset.files[CONVERSATIONS].key
    numbers = {part: set(rows.indices.tolist()) for part, rows in parts.items()}
    buffers = {part: _Buffers() for part in parts}
    faults, too_long, longest = Faults(), Faults(), 0
    for number, (_, place, messages) in enumerate(read_conversations(path)):
        if not (wanted := [part for part in parts if number in numbers[part]]):
            continue
        try:
            ids, is_target = _encode(messages, tokenizer, model)
        except InvalidInputError as error:
            faults.add(place + where, error.detail)
            continue
        if len(ids) > model.sequence_length:
            too_long.add(place + where, f"The conversation has {len(ids):,} tokens.")
            longest = max(longest, len(ids))
            continue
        for part in wanted:
            buffers[part].append(ids, is_target)
    faults.raise_if_any(code="invalid_conversation", pointer=first.pointer)
    too_long.raise_if_any(
        code="conversation_too_long",
        pointer=_LENGTH_POINTER if longest <= model.max_length else first.pointer,
        hint=_explain_length(longest, model),
    )
    return {part: buffer.finish() for part, buffer in buffers.items()}


def _encode(
    messages: list[Message], tokenizer: ChatTokenizer, model: ChatRequirements
) -> tuple[list[int], list[bool]]:
    """Return a conversation's tokens and targets. If it is too long, only its length is right."""
    *earlier, last = [index for index, message in enumerate(messages) if message.is_trained]
    if earlier and sum(len(message.content) for message in messages) > 4 * model.sequence_length:
        # Finding each turn takes a pass over the text, so first see whether it is too long.
        context = [message.model_copy(update={"weight": 0}) for message in messages[:last]]
        ids, is_target = tokenizer.encode_conversation([*context, messages[last]])
        if len(ids) > model.sequence_length:
            return ids, is_target
    ids, is_target = tokenizer.encode_conversation(messages)
    if max(ids) >= model.vocabulary_size:
        raise InvalidInputError(
            f"The tokenizer gives the id {max(ids):,}, and the model has only "
            f"{model.vocabulary_size:,} tokens. Remove the text of that token, or choose a model "
            "whose tokenizer.json suits its config.json."
        )
    return ids, is_target


def _explain_length(longest: int, model: ChatRequirements) -> str:
    limit, shorten = model.sequence_length, "Shorten, split or remove what is longer"
    if longest > model.max_length:
        return f"The job takes at most {limit:,} tokens in a conversation. {shorten}."
    return (
        f"`data.text.sequence_length` is {limit:,}. {shorten}, or raise it to {longest:,}, which "
        "takes more memory."
    )
