"""What the model was compiled with, for the fields that the spec leaves out."""

from typing import Any

from fitd.spec.base import OneOf
from fitd.spec.job import JobSpec
from fitd.spec.losses import LOSSES
from fitd.spec.metrics import METRICS
from fitd.spec.optimizers import OPTIMIZERS
from service.jobs.resolution.keras_json.components import component
from service.jobs.resolution.keras_json.entries import Entry

_FROM_THE_TARGET = (
    "from_logits",
    "num_classes",
    "sparse_y_true",
    "sparse_y_pred",
    "target_class_ids",
)
"""A metric's arguments that the target and the output layer settle."""


def compiled(root: Entry, spec: JobSpec) -> dict[str, Any]:
    config = root.value.get("compile_config") or {}
    readers = {"optimizer": _optimizer, "loss": _loss, "metrics": _metrics}
    return {
        field: read(root.child("compile_config", field))
        for field, read in readers.items()
        if config.get(field) and field not in spec.model_fields_set
    }


def _optimizer(entry: Entry) -> Any:
    if isinstance(entry.value, dict) and entry.kind == "LossScaleOptimizer":
        return _optimizer(entry.child("config", "inner_optimizer"))
    optimizer = _named(entry, entry.value, OPTIMIZERS)
    if isinstance(optimizer, dict) and "learning_rate" in optimizer:
        if isinstance(rate := optimizer["learning_rate"], dict):
            raise entry.refusal("Its learning rate is a schedule. Give `optimizer` and `schedule`.")
        optimizer["learning_rate"] = float(f"{rate:.7g}")  # It was kept in float32.
    return optimizer


def _loss(entry: Entry) -> Any:
    (loss,) = _listed(entry.value)
    return _named(entry, loss, LOSSES)


def _metrics(entry: Entry) -> list[Any]:
    return [_named(entry, metric, METRICS) for metric in _listed(entry.value)]


def _listed(given: Any) -> list[Any]:
    """Keras takes one, or a list, or either for each output in a list or a map."""
    if isinstance(given, dict) and "class_name" not in given:
        given = list(given.values())
    return [one for each in given for one in _listed(each)] if isinstance(given, list) else [given]


def _named(entry: Entry, given: Any, table: OneOf[Any]) -> Any:
    if isinstance(given, str):
        return given
    if given["class_name"] == "function":
        return given["config"]
    config = given["config"]
    if table is METRICS:
        config = {k: v for k, v in config.items() if v is not None and k not in _FROM_THE_TARGET}
    return component(entry, table, given["class_name"], config)
