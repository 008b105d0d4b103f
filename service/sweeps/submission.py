"""Submitting a sweep, after checking that each of its parameters gives a job that can run."""

import math
import re
import secrets
from collections.abc import Collection, Mapping
from typing import Any

from fitd.errors import FitdError, InvalidInputError, pointer_to, suggest
from fitd.spec.job import ResolvedSpec
from fitd.spec.parsing import parse
from fitd.spec.sweep import MAX_TRIALS, Parameter, SweepSpec
from service.access import Caller
from service.context import Service
from service.db.database import Transaction
from service.db.idempotency import IdempotencyKey
from service.db.tables import new_id, sweeps
from service.errors import OutageError
from service.jobs import submission as job_submission
from service.jobs.resolution.resolved import Resolved
from service.jobs.resolution.training_defaults import measured
from service.sweeps import controller, records
from service.sweeps.records import SweepView, apply_parameters

_DEFAULT_TRIALS = 20
_DATASET_FIELDS = {"dataset", "validation_dataset", "test_dataset"}
_STEP_INPUTS = re.compile(
    r"(optimizer\.learning_rate|schedule|class_weight|seed|epochs|early_stopping)(\..+)?"
)
"""The paths of the fields that a worker can change without compiling again."""


async def submit(service: Service, caller: Caller, key: str | None, document: Any) -> SweepView:
    """Create a sweep from the JSON of a spec. `key` is the request's `Idempotency-Key`, if any."""
    idempotency = IdempotencyKey.for_document(caller.owner, key, {"sweep": document})
    if key and (saved := await service.db.read(idempotency.find_response)):
        return SweepView.model_validate_json(saved)
    service.db.reserve.require_space()
    requested = await service.compute(parse, SweepSpec, document)
    spec, datasets = await _resolve(service, caller, requested)

    def create(tx: Transaction) -> SweepView:
        if saved := idempotency.find_response(tx):
            return SweepView.model_validate_json(saved)
        row: dict[str, Any] = {"id": new_id("swp"), "owner": caller.owner, "created_at": tx.now}
        fields = spec.model_dump(mode="json")
        webhook = fields["job"].pop("webhook", None)  # It is stored apart, and never shown.
        row |= {"spec": fields, "webhook": webhook, "datasets": sorted(datasets)}
        insert = sweeps.insert().values(status="running", **row).returning(sweeps)
        sweep = records.to_view(tx, tx.run(insert).one())
        idempotency.save_response(tx, sweep.model_dump_json())
        return sweep

    sweep = await service.db.write(create)
    controller.start(service, sweep.id)
    return sweep


async def _resolve(service: Service, caller: Caller, spec: SweepSpec) -> tuple[SweepSpec, set[str]]:
    """Validate a sweep, and return its spec with the defaults filled in and its datasets' ids.

    Each listed value of a parameter, or each end of its range, is tried while the other parameters
    keep their first values.
    """
    _refuse_webhook_parameters(spec)
    trials = _count_trials(spec)
    first = {path: param.extremes[0] for path, param in spec.parameters.items()}
    base = await _resolve_trial(service, caller, spec, first, None)
    objective = spec.objective or ("val_loss" if "validation" in base.plan.parts else "loss")
    higher_is_better = _check_objective(objective, base)
    datasets, parameters = base.spec.data.datasets, dict(spec.parameters)
    for path, param in spec.parameters.items():
        tried = [base.spec.data]
        for value in param.extremes[1:]:
            trial = await _resolve_trial(service, caller, spec, {**first, path: value}, path)
            _check_objective(objective, trial)
            tried.append(trial.spec.data)
            datasets |= trial.spec.data.datasets
        if (field := path.removeprefix("data.")) in _DATASET_FIELDS:
            parameters[path] = Parameter(values=[getattr(data, field) for data in tried])
    job = await service.compute(_pin_choices, spec.job, base.spec, parameters)
    filled_in = {
        "parameters": parameters,
        "job": {"expected_runs": _count_trials_per_program(parameters, trials), **job},
        "trials": trials,
        "objective": objective,
        "direction": spec.direction or ("maximize" if higher_is_better else "minimize"),
        "seed": secrets.randbelow(2**31) if spec.seed is None else spec.seed,
    }
    return spec.model_copy(update=filled_in), datasets


async def _resolve_trial(
    service: Service,
    caller: Caller,
    spec: SweepSpec,
    values: Mapping[str, Any],
    changed: str | None,
) -> Resolved:
    """Resolve the sweep's job with these values.

    An error points at the parameter that was `changed`, or else at the parameter whose field it
    concerns, or else into the job.
    """
    job = await service.compute(apply_parameters, spec.job, values)
    try:
        return await job_submission.parse_and_resolve(service, caller, job)
    except OutageError:
        raise
    except FitdError as error:
        at = next(iter(error.faults), "")
        inside = (path for path in values if _pointers_overlap(at, pointer_to(*path.split("."))))
        if culprit := changed or next(inside, None):
            detail = f"With {culprit} = {values[culprit]!r:.200}: {error.detail}"
            faults = {pointer_to("parameters", culprit): detail}
        else:
            detail = error.detail
            faults = {f"/job{pointer}": message for pointer, message in error.faults.items()}
        raise type(error)(detail, code=error.code, faults=faults) from None


def _pointers_overlap(fault: str, parameter: str) -> bool:
    """Return whether one of two JSON pointers lies inside the other."""
    shorter, longer = sorted((f"{fault}/", f"{parameter}/"), key=len)
    return bool(fault) and longer.startswith(shorter)


def _refuse_webhook_parameters(spec: SweepSpec) -> None:
    for path in spec.parameters:
        if path.partition(".")[0] == "webhook":
            raise InvalidInputError(
                "A webhook is write-only, and parameters are shown. Put it in `job` instead.",
                pointer=pointer_to("parameters", path),
            )


def _count_trials(spec: SweepSpec) -> int:
    if spec.method != "grid":
        return spec.trials or _DEFAULT_TRIALS
    for path, param in spec.parameters.items():
        if param.values is None:
            raise InvalidInputError(
                "A grid takes `values`. List them, or use the method random or tpe.",
                pointer=pointer_to("parameters", path),
            )
    size = math.prod(len(param.extremes) for param in spec.parameters.values())
    if size > MAX_TRIALS:
        raise InvalidInputError(
            f"The grid has {size:,} points, but a sweep has at most {MAX_TRIALS:,} trials. List "
            "fewer values, or use the method random or tpe.",
            pointer="/parameters",
        )
    return min(spec.trials or size, size)


def _count_trials_per_program(parameters: Mapping[str, Parameter], trials: int) -> int:
    """Return about how many trials differ only in what a compiled step takes as its inputs."""
    programs = math.prod(
        len(param.values) if param.values else trials
        for path, param in parameters.items()
        if not _STEP_INPUTS.fullmatch(path)
    )
    return max(trials // programs, 1)


def _check_objective(objective: str, trial: Resolved) -> bool:
    """Raise unless the trial measures `objective`, and return whether higher is better."""
    metrics = measured(trial.spec.metrics, validated="validation" in trial.plan.parts)
    if objective not in metrics:
        raise InvalidInputError(
            f"The job will not measure {objective!r}. {suggest(objective, metrics)}",
            pointer="/objective",
        )
    return metrics[objective]


def _pin_choices(
    job: dict[str, Any], resolved: ResolvedSpec, varied: Collection[str]
) -> dict[str, Any]:
    """Return the job with its data, seed and pretrained model fixed, so only `varied` differ."""
    data = resolved.data.model_dump(include=_DATASET_FIELDS, exclude_none=True)
    pinned = {f"data.{field}": dataset_id for field, dataset_id in data.items()}
    if "model" in job and resolved.model.pretrained and "model.pretrained" not in varied:
        model = resolved.model
        pinned |= {"model.pretrained": model.pretrained, "model.revision": model.revision}
        pinned |= {"model.tune": model.tune} if "model.tune" not in varied else {}
    chooses_tune = {"model.tune", "model.pretrained"} & {*varied}
    if resolved.model.pretrained and chooses_tune and "folds" not in {*job, *varied}:
        pinned["folds"] = None  # Only some trials could have them, and would score other rows.
    return apply_parameters(job, {"seed": resolved.seed, **pinned})
