"""How much of a pretrained model a job trains, and the defaults for that."""

import math
from typing import NamedTuple

from fitd.errors import InvalidInputError
from fitd.notice import Notice
from fitd.pretrained.architectures import Architecture, TextEncoder
from fitd.pretrained.encoders import ResNet
from fitd.pretrained.head import head_recipe
from fitd.protocol.plan import Backbone
from fitd.spec.job import JobSpec
from fitd.spec.optimizers import AdamW
from fitd.spec.pretrained import Lora, Tune
from service import fleet
from service.context import Service
from service.db.database import Transaction
from service.jobs.resolution.pretrained import find_inputs, tunable_model
from service.jobs.resolution.requirements import DEFAULT_FOLDS
from service.jobs.resolution.training_defaults import (
    Recipe,
    apply_recipe,
    training_rows,
)
from service.limits import Limits
from service.preparation.interface import PreparationRequest, PreparedData

_MAX_WORK_ON_CPUS, _MAX_WORK_PER_ACCELERATOR = 1e14, 3e16
"""The multiplications that `auto` may spend on fine-tuning: some tens of minutes on either."""
_MAX_PARAMETERS_FOR_ALL = 200_000_000
"""With gradients and Adam's state, training more would take over 3 GB before any activations."""
_MIN_TEXTS_PER_CLASS = 20
"""With fewer, fine-tuning does no better than a head with folds, and takes far longer."""
_MAX_ROWS_FOR_FOLDS = 2000
_MAX_WORK_PER_BATCH = 2e11
"""The forward multiplications of one replica's batch, which its memory is about proportional to."""


class Hardware(NamedTuple):
    """The least that a job can count on."""

    is_accelerator: bool
    replicas: int


class Tuning(NamedTuple):
    """What is settled about a job's pretrained model, once its data has been prepared."""

    backbone: Backbone
    hardware: Hardware
    tune: Tune
    warnings: list[Notice]


async def plan_tuning(
    service: Service, spec: JobSpec, backbone: Backbone, prepared: PreparedData
) -> Tuning:
    backbone, model = find_inputs(backbone, prepared), tunable_model(spec)
    hardware = await service.db.read(_find_hardware, spec)
    if model and model.tune not in ("auto", None):
        return Tuning(backbone, hardware, model.tune, [])
    tune, reason = _choose_tune(spec, backbone, prepared, hardware)
    message = f'"tune" is "{tune}", since {reason}. Set `model.tune` to choose otherwise.'
    return Tuning(backbone, hardware, tune, [Notice(code="tune_chosen", message=message)])


def with_default_folds(
    request: PreparationRequest, spec: JobSpec, tuning: Tuning, prepared: PreparedData
) -> PreparationRequest:
    """Give a head on few rows folds, so that it need not lose any of them to validation."""
    is_free = spec.data.can_fold and not (spec.init_from or "folds" in spec.model_fields_set)
    is_small = prepared.parts["train"].rows <= _MAX_ROWS_FOR_FOLDS
    if not (is_free and is_small and tuning.tune == "head") or spec.data.augment:
        return request
    folds = {"folds": DEFAULT_FOLDS, "folds_are_optional": True, "on_features": True}
    return request.model_copy(
        update={"requirements": request.requirements.model_copy(update=folds)}
    )


def _find_hardware(tx: Transaction, spec: JobSpec) -> Hardware:
    """Judge by the live workers that could take the job. With none, go by `accelerator`."""
    devices = [worker.device for worker in fleet.list_alive(tx)]
    devices = [
        device
        for device in devices
        if device.get("pretrained") and spec.accelerator in ("any", device["accelerator"])
    ]
    kinds = {device["accelerator"] for device in devices} or {spec.accelerator}
    if kinds <= {"gpu", "tpu"}:
        return Hardware(True, min((device["replicas"] for device in devices), default=1))
    return Hardware(False, 1)


def with_tuning_defaults(
    spec: JobSpec, tuning: Tuning, prepared: PreparedData, limits: Limits
) -> JobSpec:
    """Return the spec with its `tune`, and with training settings that suit that."""
    (backbone, hardware, tune, _), model = tuning, tunable_model(spec)
    architecture, rows = backbone.architecture, training_rows(prepared)
    assert model
    lora = architecture.complete_lora(model.lora or Lora()) if tune == "lora" else None
    model = model.model_copy(update={"tune": tune, "lora": lora})
    keep = spec.keep or ("best" if "validation" in prepared.parts else "last")
    spec = spec.model_copy(update={"model": model, "keep": keep})
    if not spec.trains_through_backbone:
        return apply_recipe(spec, Recipe(*head_recipe(rows), max_epochs=200), prepared, limits)
    if spec.folds:
        raise InvalidInputError(
            'With a pretrained model, `folds` needs "tune": "head" and no augmentation, so that '
            "all members share its features.",
            pointer="/folds",
        )
    recipe = _fine_tuning_recipe(tune, architecture, rows)
    given = spec.batch_size or spec.batch_size_per_replica
    if not (given or "gradient_accumulation" in spec.model_fields_set):
        fits = hardware.replicas * _MAX_WORK_PER_BATCH / _work(backbone, prepared, longest=True)
        size = min(2 ** int(math.log2(max(fits, 1))), recipe.batch_size)
        batches = {"batch_size": size, "gradient_accumulation": recipe.batch_size // size}
        spec = spec.model_copy(update=batches)
    return apply_recipe(spec, recipe, prepared, limits)


def _work(backbone: Backbone, prepared: PreparedData, *, longest: bool = False) -> float:
    """Return the multiplications in the forward pass of a usual row, or of the longest."""
    if not isinstance(architecture := backbone.architecture, TextEncoder):
        return len(backbone.inputs) * architecture.multiplications()
    text = prepared.preprocessing.subwords()[backbone.inputs[0]]
    tokens = text.width if longest else text.mean_length
    return len(backbone.inputs) * architecture.multiplications(tokens)


def _choose_tune(
    spec: JobSpec, backbone: Backbone, prepared: PreparedData, hardware: Hardware
) -> tuple[Tune, str]:
    """Return the choice and its reason."""
    architecture, rows = backbone.architecture, prepared.parts["train"].rows
    if (model := tunable_model(spec)) and model.lora:
        return "lora", "`model.lora` is given"
    if prepared.folds:
        return "head", "the job has folds"
    classes = max(map(len, prepared.class_counts.values()), default=1)
    if isinstance(architecture, TextEncoder) and rows < _MIN_TEXTS_PER_CLASS * classes:
        return "head", f"{rows:,} texts are too few to improve the pretrained weights"
    recipe = _fine_tuning_recipe("all", architecture, rows)
    epochs = min(max(recipe.steps * recipe.batch_size / rows, recipe.min_epochs), recipe.max_epochs)
    device, budget = "a CPU", _MAX_WORK_ON_CPUS
    if hardware.is_accelerator:
        device, budget = "the accelerator", _MAX_WORK_PER_ACCELERATOR * hardware.replicas
    if 3 * _work(backbone, prepared) * rows * (spec.epochs or epochs) > budget:
        return "head", f"training through the model on {rows:,} rows would take long on {device}"
    if architecture.parameters > _MAX_PARAMETERS_FOR_ALL:
        return "lora", f"the model has {architecture.parameters:,} parameters"
    return "all", f"training the whole model on {rows:,} rows is affordable on {device}"


def _fine_tuning_recipe(tune: Tune, architecture: Architecture, rows: int) -> Recipe:
    """Return a few passes at a low rate. The wider a transformer, the lower it must be."""
    if isinstance(architecture, ResNet):
        rate = 5e-4 if tune == "all" else 2e-3
    else:
        rate = min(round(0.02 / architecture.width, 6), 1e-3) if tune == "all" else 5e-4
    optimizer = AdamW(learning_rate=rate, weight_decay=0.01, global_clipnorm=1)
    batch_size = 16 if rows < 2000 else 32
    return Recipe(batch_size, 150, optimizer, max_epochs=10, min_epochs=3, is_costly=True)
