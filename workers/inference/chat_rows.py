"""Reads the rows of a request to a chat model, and answers those that come through the queue."""

from collections.abc import Iterable, Iterator
from itertools import tee
from pathlib import Path
from typing import Any, NamedTuple

from fitd import chat_predictor
from fitd.chat.stored import CONVERSATIONS, read_conversations
from fitd.chat_predictor import ChatPredictor, Prompt
from fitd.errors import TooLargeError
from fitd.notice import Notice
from fitd.predictor import Record
from fitd.preprocessing.samples import names_in, names_to_keep
from fitd.protocol.inference import AnswerOptions, DatasetPrediction, Prediction
from workers.data.files import JobFiles
from workers.inference import bodies


class ChatRows(NamedTuple):
    prompts: list[Prompt]
    kept: Iterator[Record]
    """For each row, the fields that `keep` asks to echo."""
    warnings: list[Notice]


def check(
    predictor: ChatPredictor, given: Iterable[Any], options: AnswerOptions, max_tokens: int
) -> ChatRows:
    """Refuse bad rows, and a request whose answers may have over `max_tokens` in all."""
    chat_predictor.refuse_choices(bodies.to_choices(options))
    prompts, tokens, context = [], 0, predictor.model.architecture.max_length
    to_check, checked = tee(given)  # A dataset is read only as far as the limit.
    for prompt in predictor.check(to_check, keep_last_turn=options.keep_last_turn):
        prompts.append(prompt)
        tokens += min(prompt.sampling.max_tokens, context - len(prompt.ids))
        if tokens > max_tokens:
            raise TooLargeError(
                f"The answers could hold over {max_tokens:,} tokens, which is the limit. Lower "
                "each row's `max_tokens`, send fewer rows, or raise FITD_MAX_ANSWER_VALUES."
            )
    rows = list(checked)
    names = names_to_keep(options.keep, names_in(rows)) if rows else []
    kept = ({name: row.get(name) for name in names} for row in rows)
    return ChatRows(prompts, kept, chat_predictor.warn_of_unused(rows, names))


def predict(
    predictor: ChatPredictor,
    question: Prediction | DatasetPrediction,
    files: JobFiles,
    answer: Path,
) -> None:
    """Write the response body to the file `answer`."""
    rows = check(predictor, _read(question, files), question.options, question.max_values)
    batches = ([predictor.predict(prompt)] for prompt in rows.prompts)
    with answer.open("wb") as out:
        warnings = [*question.warnings, *rows.warnings]
        bodies.write(out, batches, rows.kept, warnings, question.options)


def _read(question: Prediction | DatasetPrediction, files: JobFiles) -> Iterator[Any]:
    if isinstance(question, Prediction):
        options = question.options if question.form == "json" else AnswerOptions()
        yield from bodies.parse_rows(
            files.paths[question.samples].read_bytes(), options, is_chat=True
        )
        return
    (shard,) = question.data.shards
    with files.open(shard.files[CONVERSATIONS], lambda: None) as (path, _):
        for row in read_conversations(path, question.start, question.start + question.data.rows):
            yield {"messages": [message.model_dump() for message in row.messages]}
