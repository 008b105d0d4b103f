"""Jobs, sweeps, datasets and models, written out for people."""

import itertools
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from fitd.cli import figures, options, output

if TYPE_CHECKING:
    from fitd import Dataset, Job, Sweep
    from fitd.client.shapes import Epoch, Notice, Trial

_STOPS = {"early_stopping": ", stopped early", "max_seconds": ", stopped at its time limit"}


def warn(notice: "Notice") -> None:
    output.note(f"Warning: {notice['message']}", "yellow")


def listing(
    records: Iterator[Any],
    limit: int,
    as_json: bool,
    noun: str,
    header: Sequence[str],
    row: Callable[[Any], Sequence[object]],
) -> None:
    found = list(itertools.islice(records, limit or None))
    if as_json:
        output.say_json([each.json for each in found])
    elif found:
        output.say_table(header, [row(each) for each in found])
    else:
        output.note(f"There are no {noun} to show.")
    if not options.was_typed("limit") and next(records, None):
        output.note(f"These are the newest {limit}. --limit 0 shows all.", "dim")


def epoch_line(row: "Epoch", epochs: int) -> str:
    return f"Epoch {row['epoch']:{len(str(epochs))}}/{epochs}  {figures.scores(row['metrics'])}"


def loss(shown: "Job") -> float | None:
    """Of the kept weights, or else the latest epoch; on the validation rows if there are any."""
    if shown.result:
        parts = shown.result["scores"]
        return parts.get("validation", parts.get("train", {})).get("loss")
    metrics = shown.metrics or {}
    return metrics.get("val_loss", metrics.get("loss"))


def job(shown: "Job") -> None:
    progress, device, error = shown.progress, shown.device, shown.error
    eta = progress["eta_seconds"]
    left = f", {figures.duration(eta)} left" if eta else ""
    output.say_fields(
        {
            "Job": shown.id,
            "Name": shown.name,
            "Status": shown.status,
            "Queue": shown.queue["reason"] if shown.queue else None,
            "Error": f"{error['message']} {error['hint']} ({error['code']})" if error else None,
            "Owner": shown.owner,
            "Metadata": ", ".join(f"{key}={value}" for key, value in shown.metadata.items()),
            "Sweep": shown.sweep,
            "Retry of": shown.retry_of,
            "Dataset": shown.spec["data"]["dataset"],
            "Device": device and f"{device['replicas']} x {device['kind']}, {device['precision']}",
            "Attempt": str(shown.attempt) if shown.attempt > 1 else None,
            "Epochs": f"{progress['epoch']} of {progress['epochs']}{left}",
            "Metrics": None if shown.result else figures.scores(shown.metrics or {}),
            "Created": figures.local_time(shown.created_at),
        }
    )
    if shown.result:
        output.say()
        result(shown)


def result(shown: "Job") -> None:
    assert shown.result
    assert shown.finished_at
    seconds = (shown.finished_at - (shown.started_at or shown.created_at)).total_seconds()
    stop = _STOPS.get(shown.result["stop_reason"], "")
    output.say(
        f"Succeeded in {figures.duration(seconds)}{stop}, with the weights of epoch "
        f"{shown.result['epoch']}.",
        "green",
    )
    parts, rows = shown.result["scores"], shown.result["rows"]
    names = list(dict.fromkeys(name for scores in parts.values() for name in scores))
    output.say_table(
        ["PART", "ROWS", *names],
        [[part, rows.get(part), *map(scores.get, names)] for part, scores in parts.items()],
    )


def sweep(shown: "Sweep") -> None:
    objective = shown.spec["objective"]
    output.say_fields(
        {
            "Sweep": shown.id,
            "Name": shown.name,
            "Status": shown.status,
            "Owner": shown.owner,
            "Search": f"{shown.spec['method']}, to {shown.spec['direction']} {objective}",
            "Trials": f"{len(shown.trials)} of {shown.spec['trials']}",
            "Best": best(shown),
            "Created": figures.local_time(shown.created_at),
        }
    )
    output.say()
    output.say_table(
        ["JOB", *shown.spec["parameters"], "OUTCOME"],
        [
            [t["job"], *map(_setting, t["parameters"].values()), outcome(t, objective)]
            for t in shown.trials
        ],
    )


def best(shown: "Sweep") -> str | None:
    if not (trial := shown.best):
        return None
    return f"{trial['job']}  {settings(trial)}  {outcome(trial, shown.spec['objective'])}"


def outcome(trial: "Trial", objective: str) -> str | None:
    """None while the trial is under way."""
    if trial["pruned"]:
        return "pruned"
    if trial["objective"] is None:
        return trial["error"]
    return f"{objective} {figures.number(trial['objective'])}"


def settings(trial: "Trial") -> str:
    return " ".join(f"{path}={_setting(value)}" for path, value in trial["parameters"].items())


def _setting(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.4g}"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def dataset(shown: "Dataset") -> None:
    parts = ", ".join(f"{rows:,} {part}" for part, rows in (shown.parts or {}).items())
    classes = shown.classes or []
    more = f" and {len(classes) - 20:,} more" if len(classes) > 20 else ""
    dialect = (shown.dialect or {}).items()
    output.say_fields(
        {
            "Dataset": shown.id,
            "Name": shown.name,
            "Status": shown.status,
            "Error": shown.error["message"] if shown.error else None,
            "Owner": shown.owner,
            "Kind": shown.kind,
            "Rows": parts,
            "Size": figures.size(shown.bytes) if shown.bytes else None,
            "Read as": ", ".join(f"{key} {value!r}" for key, value in dialect if value is not None),
            "Sample": _shape(shown.sample_shape or []),
            "Classes": ", ".join(classes[:20]) + more,
            "Created": figures.local_time(shown.created_at),
        }
    )
    if shown.columns:
        output.say()
        output.say_table(
            ["COLUMN", "TYPE", "MISSING", "DISTINCT"],
            [[c["name"], c["type"], c["missing"], c["distinct"]] for c in shown.columns],
        )


def contents(shown: "Dataset") -> str:
    rows = figures.count(shown.rows or 0, "image" if shown.kind == "images" else "row")
    if shown.columns:
        return f"{rows} and {figures.count(len(shown.columns), 'column')}"
    return f"{rows} of {_shape(shown.sample_shape or [])}"


def summary(validation: Mapping[str, Any]) -> None:
    spec, model = validation["spec"], validation["summary"]
    output.say_table(
        ["LAYER", "TYPE", "OUTPUT", "PARAMETERS"],
        [
            [at["name"], at["type"], _shape(at["output_shape"]), at["parameters"]]
            for at in model["layers"]
        ],
    )
    output.say()
    output.say_fields(
        {
            "Input": _shape(spec["model"].get("input_shape") or []),
            "Parameters": f"{model['parameters']:,}",
            "Loss": spec["loss"]["type"],
            "Optimizer": f"{spec['optimizer']['type']} at {spec['optimizer']['learning_rate']:g}",
            "Epochs": f"{'at most ' * bool(spec['early_stopping'])}{spec['epochs']}",
        }
    )


def _shape(sides: list[int]) -> str:
    return " x ".join(map(str, sides))
