"""Prepares a chat dataset for training, or for evaluating a tuned model.

Unlike other data, conversations are encoded here and not on the worker. Their tokens go into the
split file, so that a job is refused at submit if any of them cannot be trained on.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from fitd.chat.tokens import Conversations
from fitd.notice import Notice
from fitd.preprocessing.chat import Chat, TokenCounts
from fitd.preprocessing.document import Preprocessing
from fitd.protocol.plan import Part, Selection
from service.datasets.stored import StoredDataset, Subset
from service.preparation import splits, upload_warnings
from service.preparation.chat.encoding import encode_parts
from service.preparation.chat.template import open_tokenizer
from service.preparation.interface import ChatRequirements, PreparationRequest, PreparedData

_MIN_VALIDATION_ROWS, _MAX_VALIDATION_ROWS = 10, 1000
"""By default a tenth is held out, but none if that is fewer, and no more than about the most."""


def fit_chat(request: PreparationRequest, split_file: Path) -> PreparedData:
    model, rows = request.requirements.chat, request.train.profile.parts["train"]
    assert model
    default = min(0.1, float(f"{_MAX_VALIDATION_ROWS / rows:.2g}"))
    plan = splits.plan_split(request, default=default * (default * rows >= _MIN_VALIDATION_ROWS))
    drawn = splits.split_at_random(plan.pool, plan.fractions, [], request.data.split_seed)
    prepared = _encode(splits.order_parts(drawn | plan.predefined), model, split_file)
    prepared.filled_in = plan.filled_in
    prepared.warnings += plan.warnings
    for dataset in {dataset.id: dataset for dataset in request.datasets}.values():
        prepared.warnings += upload_warnings.for_job(dataset, prepared.preprocessing)
    return prepared


def prepare_chat_evaluation(
    dataset: StoredDataset, model: ChatRequirements, split_file: Path
) -> PreparedData:
    """Tokenize the dataset's test part if it has one, and otherwise its `train` part."""
    dataset.require_kind("chat", "/dataset")
    return _encode({"test": dataset.part_or_train("test", "/dataset")}, model, split_file)


def _encode(parts: Mapping[Part, Subset], model: ChatRequirements, path: Path) -> PreparedData:
    """Write the file that `DataPlan.split` describes."""
    tokenizer = open_tokenizer(model)
    encoded = encode_parts(parts, tokenizer, model)
    arrays: dict[str, Any] = {}
    for part, rows in parts.items():
        arrays |= {part: rows.indices.astype(np.int32), **encoded[part].to_arrays(part)}
    np.savez(path, **arrays)
    counts = {str(part): _count(conversations) for part, conversations in encoded.items()}
    chat = Chat(template=tokenizer.template, tokenizer_sha256=model.tokenizer_sha256, counts=counts)
    sentences = [_describe(part, len(rows), counts[part]) for part, rows in parts.items()]
    return PreparedData(
        preprocessing=Preprocessing(inputs={}, outputs={}, chat=chat),
        parts={part: Selection(shards=[], rows=len(rows)) for part, rows in parts.items()},
        warnings=[Notice(code="token_counts", message=" ".join(sentences))],
    )


def _count(conversations: Conversations) -> TokenCounts:
    return TokenCounts(
        tokens=len(conversations.tokens),
        trained_tokens=int(conversations.is_target.sum()),
        longest=int(conversations.lengths.max()),
    )


def _describe(part: Part, rows: int, counts: TokenCounts) -> str:
    return (
        f"The {part} part has {counts.tokens:,} tokens in {rows:,} conversation{'s' * (rows > 1)}; "
        f"the loss counts {counts.trained_tokens:,}, and the longest has {counts.longest:,}."
    )
