"""From a chat job's spec to its resolved spec and its plan.

1. The fields that mean nothing for a chat model are refused.
2. The model is looked up and pinned to a commit, or is taken from the job of `init_from`.
3. The conversations are split and tokenized by `service/preparation/chat/`, unless that is cached.
4. The training settings are filled in.
"""

import anyio

from fitd.errors import InvalidInputError
from fitd.protocol.plan import ChatModel, Inheritance
from fitd.spec.data import Text
from fitd.spec.job import JobSpec, ResolvedSpec
from fitd.spec.model import FromPretrained, Stack
from fitd.spec.pretrained import AUTO
from service import pretrained
from service.context import Service
from service.jobs.resolution import inheritance, training_defaults
from service.jobs.resolution.chat import defaults, fields
from service.jobs.resolution.chat.tuning import resolve_tuning
from service.jobs.resolution.datasets import JobDatasets
from service.jobs.resolution.inheritance import ParentJob
from service.jobs.resolution.preparation_cache import load_or_prepare
from service.jobs.resolution.pretrained import check_same_model, refuse_upload, tunable_model
from service.jobs.resolution.resolved import Resolved
from service.limits import Limits
from service.preparation.interface import (
    ChatRequirements,
    PreparationRequest,
    PreparedData,
    Requirements,
)


async def resolve_chat(
    service: Service, spec: JobSpec, parent: ParentJob | None, found: JobDatasets, *, store: bool
) -> Resolved:
    """Resolve a job whose dataset is a chat dataset, or whose parent is a chat job."""
    if parent:
        found.train.require_kind(parent.preprocessing.kind, "/data/dataset")
        spec = inheritance.inherit_fields(spec, parent, "model")
    for part, dataset in found.held_out.items():
        dataset.require_kind("chat", f"/data/{part}_dataset")
    if (given := tunable_model(spec)) is None:
        raise InvalidInputError(
            'A chat dataset tunes a pretrained chat model. Give "model": {"pretrained": NAME}, '
            f'with a name such as {defaults.AUTOMATIC_MODELS[0]}, or "auto".',
            pointer="/model",
        )
    refuse_upload(spec)
    fields.refuse_other_fields(spec, given)

    model = await _find_model(service, given, parent)
    tuning = await service.compute(resolve_tuning, given, model, parent, service.limits)
    length = _sequence_length(spec, model)
    tokenizer = await _read_tokenizer(service, model, parent)
    chat = await service.compute(ChatRequirements.of, model, length, tokenizer)
    request = PreparationRequest(
        data=found.data.model_copy(update={"text": Text(sequence_length=length)}),
        train=found.train,
        held_out=found.held_out,
        requirements=Requirements(model="given", inputs={}, targets={}, chat=chat),
    )
    preparation = await load_or_prepare(service, request, store=store)
    prepared = preparation.data

    data = request.data.model_copy(update=prepared.filled_in)
    spec = spec.model_copy(update={"data": data, "model": tuning})
    resolved = _with_defaults(spec, tuning, parent, prepared, service.limits)
    assert prepared.preprocessing.chat
    model = model.model_copy(update={"template": prepared.preprocessing.chat.template})
    inherited = parent and Inheritance(bundle=parent.bundle, layers={})
    plan = prepared.plan(preparation.split, found.train.sha256)
    plan = plan.model_copy(update={"chat_model": model, "inheritance": inherited})
    return Resolved(resolved, plan, prepared.warnings, preparation.cached_files)


async def _find_model(
    service: Service, given: FromPretrained | Stack, parent: ParentJob | None
) -> ChatModel:
    if parent and parent.chat_model:
        check_same_model(service, given, parent.chat_model)
        return parent.chat_model.without_files()
    name = str(given.pretrained)
    if name == AUTO:
        name = await pretrained.choose_available(service, defaults.AUTOMATIC_MODELS)
    return await pretrained.find_chat_model(service, name, given.revision)


async def _read_tokenizer(service: Service, model: ChatModel, parent: ParentJob | None) -> bytes:
    if parent:
        return await pretrained.read_bundled_tokenizer(service, parent.bundle)
    assert model.tokenizer
    return await anyio.Path(await pretrained.local_path(service, model.tokenizer)).read_bytes()


def _sequence_length(spec: JobSpec, model: ChatModel) -> int:
    given, most = spec.data.text and spec.data.text.sequence_length, model.architecture.max_length
    if given and given > most:
        message = f"This model takes at most {most:,} tokens. Lower this, or leave it out."
        raise InvalidInputError(message, pointer="/data/text/sequence_length")
    return given or min(most, defaults.MAX_DEFAULT_SEQUENCE_LENGTH)


def _with_defaults(
    spec: JobSpec, model: Stack, parent: ParentJob | None, prepared: PreparedData, limits: Limits
) -> ResolvedSpec:
    if parent:
        inherited = "batch_size", "gradient_accumulation", "optimizer"
        spec = inheritance.inherit_settings(spec, parent, *inherited)
    keep = spec.keep or ("best" if "validation" in prepared.parts else "last")
    recipe = defaults.chat_recipe("lora" if model.lora else "all", prepared.parts["train"].rows)
    spec = training_defaults.apply_recipe(spec, recipe, prepared, limits)
    settings = training_defaults.resolve_training_settings(spec, fields.METRICS, prepared, limits)
    fixed = {"loss": fields.LOSS, "metrics": fields.METRICS, "keep": keep}
    return ResolvedSpec.model_validate(dict(spec) | settings | fixed)
