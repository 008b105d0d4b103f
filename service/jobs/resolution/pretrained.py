"""Finding the pretrained model that a job names, and the inputs that go through it."""

from typing import Any, NamedTuple

from fitd.errors import InvalidInputError
from fitd.preprocessing.inputs import Arrays, augmented_inputs
from fitd.pretrained.architectures import ImageEncoder, TextEncoder
from fitd.protocol.plan import Backbone, PretrainedModel
from fitd.spec.data import Text
from fitd.spec.job import JobSpec
from fitd.spec.model import FromPretrained, Stack
from fitd.spec.pretrained import AUTO
from service import pretrained
from service.context import Service
from service.datasets import intake
from service.jobs.resolution.inheritance import ParentJob
from service.preparation import identify_content
from service.preparation.interface import PreparationRequest, PreparedData, TokenizerRequirements
from service.weights.records import is_weights_id

_MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
_AUTOMATIC_MODELS = {
    "english": ("sentence-transformers/all-MiniLM-L6-v2", _MULTILINGUAL),
    "other_languages": (_MULTILINGUAL, "FacebookAI/xlm-roberta-base"),
    "images": ("timm/resnet18.a1_in1k", "facebook/dinov2-small"),
}
"""What `auto` means, the best first. They are small, and their frozen features are good."""


class WithBackbone(NamedTuple):
    spec: JobSpec
    """Its model has the name and the commit of the backbone."""
    request: PreparationRequest
    backbone: Backbone | None


def tunable_model(spec: JobSpec) -> FromPretrained | Stack | None:
    """Return the spec's model, if it names a pretrained one."""
    model = spec.model
    return model if isinstance(model, FromPretrained | Stack) and model.pretrained else None


async def add_backbone(
    service: Service, spec: JobSpec, parent: ParentJob | None, request: PreparationRequest
) -> WithBackbone:
    """Look up the spec's pretrained model, and tell the preparation what that takes."""
    model = tunable_model(spec)
    if parent and (model or parent.backbone):
        backbone = _inherit(service, model, parent)
    elif model is None:
        return WithBackbone(spec, request, None)
    else:
        backbone = await _find(service, spec, model, request)
    assert model
    if isinstance(model, Stack) and not model.layers:
        message = "An encoder needs an output layer. Give one, or leave out `layers` to get one."
        raise InvalidInputError(message, pointer="/model/layers")
    model = model.model_copy(update={"pretrained": backbone.name, "revision": backbone.commit})
    architecture, requirements = backbone.architecture, request.requirements
    update: dict[str, Any] = {}
    if isinstance(architecture, ImageEncoder):
        if spec.data.image and spec.data.image.size:
            architecture = architecture.resized(spec.data.image.size)
        pixels = {"full_range": True, "image_size": architecture.image_size}
        inputs = {name: one.model_copy(update=pixels) for name, one in requirements.inputs.items()}
        update["requirements"] = requirements.model_copy(update={"inputs": inputs})
    elif backbone.tokenizer:
        if request.train.profile.kind != "table":
            raise _nothing_to_read(backbone.name, "texts")
        tokenizer = TokenizerRequirements(
            sha256=backbone.tokenizer.sha256,
            vocabulary_size=architecture.vocabulary_size,
            max_length=architecture.max_length,
            pad_id=architecture.pad_id,
        )
        text = _text_options(spec.data.text, architecture)
        update["requirements"] = requirements.model_copy(update={"tokenizer": tokenizer})
        update["data"] = request.data.model_copy(update={"text": text})
        update["tokenizer_path"] = await pretrained.local_path(service, backbone.tokenizer)
    return WithBackbone(
        spec.model_copy(update={"model": model}),
        request.model_copy(update=update),
        backbone.model_copy(update={"architecture": architecture}),
    )


def refuse_upload(spec: JobSpec) -> None:
    if is_weights_id(spec.init_from):
        message = "A pretrained model brings its own weights. Leave this out, or name a job."
        raise InvalidInputError(message, pointer="/init_from")


async def _find(
    service: Service, spec: JobSpec, model: FromPretrained | Stack, request: PreparationRequest
) -> Backbone:
    refuse_upload(spec)
    if spec.data.forecast:
        message = "A forecast cannot use a pretrained model. Leave `model` out."
        raise InvalidInputError(message, pointer="/model/pretrained")
    name = str(model.pretrained)
    if name == AUTO:
        async with intake.on_disk(service, request.train):
            content = await service.preparation_runner.run(identify_content, request)
        if content == "neither":
            raise _nothing_to_read("A pretrained model", "texts or images")
        name = await pretrained.choose_available(service, _AUTOMATIC_MODELS[content])
    return await pretrained.find_backbone(service, name, model.revision)


def _inherit(service: Service, model: FromPretrained | Stack | None, parent: ParentJob) -> Backbone:
    """Return the parent's backbone. Its files are in the parent's bundle, so no hub is asked."""
    if not (backbone := parent.backbone):
        message = "The earlier job has no pretrained model. Leave out `model` or `init_from`."
        raise InvalidInputError(message, pointer="/init_from")
    check_same_model(service, model, backbone)
    return backbone.without_files()


def check_same_model(
    service: Service, model: FromPretrained | Stack | None, earlier: PretrainedModel
) -> None:
    """Refuse a job unless it names the model that its parent tuned, and that is still allowed."""
    names = AUTO, earlier.name.casefold()
    is_same = model and str(model.pretrained).casefold() in names
    if not (model and is_same and model.revision in (None, earlier.commit)):
        raise InvalidInputError(
            f"The earlier job tuned {earlier.name} at {earlier.commit}. Name the same model "
            "here, or leave out `model` or `init_from`.",
            pointer="/model",
        )
    pretrained.check_allowed(service, earlier.name)


def _text_options(given: Text | None, architecture: TextEncoder) -> Text:
    """Return `data.text` for a pretrained tokenizer, which keeps a text's start by default."""
    fixed = Text(padding="post", truncating="post")
    text = fixed.model_copy(update=given.model_dump(exclude_unset=True)) if given else fixed
    for field in ("tf_idf", "max_tokens", "padding"):
        if getattr(text, field) != getattr(fixed, field):
            message = "A pretrained model has a tokenizer of its own. Leave this out."
            raise InvalidInputError(message, pointer=f"/data/text/{field}")
    if text.sequence_length and not 4 <= text.sequence_length <= architecture.max_length:
        message = f"This model takes from 4 to {architecture.max_length} tokens."
        raise InvalidInputError(message, pointer="/data/text/sequence_length")
    return text


def find_inputs(backbone: Backbone, prepared: PreparedData) -> Backbone:
    """Return the backbone with its `inputs`: every text that it has tokenized, or every image."""
    inputs = prepared.preprocessing.inputs
    if isinstance(backbone.architecture, TextEncoder):
        names, wanted = list(prepared.preprocessing.subwords()), "texts"
    else:
        images = augmented_inputs(inputs)
        names, wanted = [n for n in images if inputs[n].shape[2:] in ([], [1], [3])], "images"
    if not names:
        raise _nothing_to_read(backbone.name, wanted)
    return backbone.model_copy(update={"inputs": names})


def as_features(prepared: PreparedData, backbone: Backbone | None) -> PreparedData:
    """Return the data as the spec's layers see it, with features for the backbone's inputs."""
    if backbone is None:
        return prepared
    features = Arrays(kind="arrays", shape=[backbone.architecture.features])
    inputs = prepared.preprocessing.inputs | dict.fromkeys(backbone.inputs, features)
    preprocessing = prepared.preprocessing.model_copy(update={"inputs": inputs})
    return prepared.model_copy(update={"preprocessing": preprocessing})


def _nothing_to_read(subject: str, wanted: str) -> InvalidInputError:
    hint = " If a column holds texts, give it the type `text` in `data.types`."
    return InvalidInputError(
        f"{subject} reads {wanted}, and this job's data has none. Choose another model, or leave "
        f"`model` out.{hint * ('texts' in wanted)}",
        pointer="/model/pretrained",
    )
