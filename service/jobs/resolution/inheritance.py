"""What a job inherits from its parent, the earlier job that its `init_from` names."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from fitd.errors import ConflictError, InvalidInputError, NotFoundError, pointer_to
from fitd.notice import Notice
from fitd.preprocessing.document import Preprocessing
from fitd.protocol.files import StoredFile
from fitd.protocol.plan import Backbone, ChatModel, Inheritance
from fitd.spec.data import Data
from fitd.spec.job import JobSpec, ResolvedSpec
from fitd.spec.layers import graph
from fitd.spec.layers.base import Node
from service.db.database import Transaction
from service.jobs import queue, records
from service.weights.matching import check_fresh_layers

_PREPROCESSING_FIELDS = (
    "scale", "image", "features", "exclude", "types", "verbatim", "missing_values", "replace",
    "bins", "text", "forecast", "inputs",
)  # fmt: skip


@dataclass(frozen=True)
class ParentJob:
    """The job that `init_from` names. Its trained model is in `bundle`."""

    spec: ResolvedSpec
    preprocessing: Preprocessing
    bundle: StoredFile
    backbone: Backbone | None
    chat_model: ChatModel | None


def find_parent(tx: Transaction, job_id: str) -> ParentJob:
    """Return the job, or refuse `init_from` if there is no such job or it has no trained model."""
    try:
        bundle = records.bundle(tx, job_id)
    except (NotFoundError, ConflictError) as error:
        raise InvalidInputError(error.detail, code=error.code, pointer="/init_from") from None
    spec = ResolvedSpec.model_validate(records.find(tx, job_id).spec)
    plan = queue.load_plan(tx, job_id)
    return ParentJob(spec, plan.preprocessing, bundle, plan.backbone, plan.chat_model)


def inherit_data(document: dict[str, Any], parent: ParentJob) -> dict[str, Any]:
    """Return the unparsed spec, with the parent's values for the `data` fields that it leaves out.

    Values that belong to a dataset, a split or a target that the spec changes are not inherited.
    """
    given, inherited = document.get("data", {}), parent.spec.data.model_dump(mode="json")
    if not isinstance(given, dict):
        return document
    new_dataset = given.get("dataset", inherited["dataset"]) != inherited["dataset"]
    new_target = any(given.get(f, inherited[f]) != inherited[f] for f in ("target", "outputs"))
    for part in ("validation", "test"):
        if new_dataset or given.get(f"{part}_split"):
            del inherited[f"{part}_dataset"]
        if given.get(f"{part}_dataset"):
            del inherited[f"{part}_split"]
    if given.get("split_by") or given.get("split_by_time"):
        del inherited["split_by"], inherited["split_by_time"]
    if new_dataset or new_target:
        del inherited["positive_class"]
    if new_dataset:
        del inherited["shuffle_shards"]
    if new_target:
        del inherited["task"], inherited["target"], inherited["outputs"]
    if inherited["forecast"] and isinstance(given.get("forecast"), dict):
        given = given | {"forecast": inherited["forecast"] | given["forecast"]}
    return {**document, "data": inherited | given}


def check_data_unchanged(data: Data, parent: ParentJob) -> None:
    """Refuse a change to any field of `data` that shaped the parent's preprocessing."""
    for field in _PREPROCESSING_FIELDS:
        if getattr(data, field) != getattr(parent.spec.data, field):
            raise InvalidInputError(
                f"The weights depend on the earlier job's `data.{field}`. Leave it out.",
                pointer=pointer_to("data", field),
            )


def inherit_fields(spec: JobSpec, parent: ParentJob, *fields: str) -> JobSpec:
    """Return the spec with the parent's values for those of `fields` that it leaves out."""
    unset = {f for f in fields if f not in spec.model_fields_set or getattr(spec, f) is None}
    if spec.batch_size_per_replica:
        unset.discard("batch_size")
    if "batch_size" not in unset:
        unset.discard("gradient_accumulation")
    return spec.model_copy(update={field: getattr(parent.spec, field) for field in unset})


def inherit_settings(spec: JobSpec, parent: ParentJob, *fields: str) -> JobSpec:
    """Do `inherit_fields`, unless the job trains another part of a pretrained model.

    A head's learning rate would ruin the backbone's weights.
    """
    is_alike = getattr(spec.model, "tune", None) == parent.spec.model.tune
    return inherit_fields(spec, parent, *fields) if is_alike else spec


def match_layers(
    nodes: list[Node],
    parent: ParentJob,
    new_outputs: Collection[str],
    fresh: Sequence[str],
    warnings: list[Notice],
) -> Inheritance:
    """Decide which layers start from the weights of which of the parent's, and warn of the others.

    Layers with weights pair up in order if both models have the same types in the same order, and
    otherwise by name. `new_outputs` are the parent's outputs whose targets have changed. The last
    such layer before each of them is not used. The `fresh` layers take no weights.
    """
    parent_nodes, new_head = parent.spec.model.trace(), bool(new_outputs)
    new_nodes, old_nodes = _with_weights(nodes), _with_weights(parent_nodes)
    check_fresh_layers([node.name for node in new_nodes], fresh)
    old_heads = {
        node.name
        for output, layer in parent.spec.model.output_layers(parent_nodes).items()
        if output in new_outputs
        for node in _with_weights(graph.leading_to(parent_nodes, layer))[-1:]
    }
    if [node.layer.type for node in new_nodes] == [node.layer.type for node in old_nodes]:
        pairs = list(zip(new_nodes, old_nodes, strict=True))
    else:
        pairs = [(new, old) for new in new_nodes for old in old_nodes if new.name == old.name]
    layers = {
        new.name: old.name
        for new, old in pairs
        if _signature(new) == _signature(old)
        and old.name not in old_heads
        and new.name not in fresh
    }
    if not (layers or parent.backbone):
        raise InvalidInputError(
            "No layer's weights fit this model and its target. Leave out `model` to keep the "
            "earlier one, or give layers the names and sizes in its spec.",
            pointer="/init_from",
        )
    accounted_for = {*layers, *fresh}
    if unmatched := [node.name for node in new_nodes if node.name not in accounted_for]:
        message = f"These layers start afresh: {', '.join(unmatched)}."
        if new_head:
            message = f"The target differs from the earlier job's. {message}"
        warnings.append(Notice(code="new_head" if new_head else "fresh_layers", message=message))
    return Inheritance(bundle=parent.bundle, layers=layers)


def needs_new_head(spec: JobSpec, parent: ParentJob, dataset_id: str) -> bool:
    """Return whether a fine-tuning job would validate on rows that its parent's folds trained on.

    No epoch could then validate better than the inherited head.
    """
    shares_rows = dataset_id == parent.spec.data.dataset and not spec.data.validation_dataset
    return bool(parent.spec.folds and shares_rows and spec.epochs and spec.trains_through_backbone)


def only_backbone(parent: ParentJob, warnings: list[Notice]) -> Inheritance:
    message = "The head starts afresh, since the earlier job trained on the validation rows."
    warnings.append(Notice(code="fresh_layers", message=message))
    return Inheritance(bundle=parent.bundle, layers={})


def warn_of_lost_members(spec: JobSpec, parent: ParentJob) -> list[Notice]:
    """Warn if the parent has members that none of this job's will start from."""
    kept, members = spec.folds or 1, parent.spec.folds or 1
    message = (
        f"The earlier job's model is the mean of {members} members, and this job starts from "
        f"{'the first' if kept == 1 else kept} of them. To go on with all, leave out `folds` and "
        "the validation rows, and give any held-out rows as the test part."
    )
    return [Notice(code="members_left_out", message=message)] if kept < members else []


def _with_weights(nodes: list[Node]) -> list[Node]:
    return [node for node in nodes if node.layer.weighted and not node.shares]


def _signature(node: Node) -> object:
    """Return a value that is equal for two layers only if their weights have the same shapes."""
    names = ("application", "plugin", "args", "kernel_size", "num_heads")
    options = [getattr(node.layer, name, None) for name in names]
    return node.layer.type, node.parameters, node.shape[-1], options, [*map(_signature, node.inner)]
