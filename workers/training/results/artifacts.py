"""Writes the files that a finished job leaves for download."""

import math
import time
from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import keras
import polars as pl
import pydantic_core
from tensorboardX import RecordWriter
from tensorboardX.proto.event_pb2 import Event

from fitd import bundle, spreadsheet
from fitd.preprocessing.subwords import TOKENIZER_FILE
from fitd.protocol.training import Claim
from workers.data.dataset import Array
from workers.modeling.backbone_inputs import of_head
from workers.modeling.ensemble import set_member_weights
from workers.modeling.export_model import save_export_model
from workers.modeling.tensors import on_host
from workers.modeling.variable_paths import refresh_normalizations, weights_by_path
from workers.training.checkpoint import EpochLogs


def set_weights(model: keras.Model, claim: Claim, weights: Mapping[str, Array]) -> keras.Model:
    """Assign the weights of the spec's layers, or with folds of all members. Return the model."""
    with on_host():
        if claim.spec.folds:
            set_member_weights(model, weights)
        else:
            for path, variable in of_head(weights_by_path(model)).items():
                variable.assign(weights[path])
        refresh_normalizations(model)
    return model


def write_model(folder: Path, claim: Claim, model: keras.Model) -> None:
    """Write `model.keras`, `model.weights.h5`, `preprocessing.json` and `bundle.zip`.

    A pretrained model of texts has `tokenizer.json` too.
    """
    preprocessing, backbone = claim.data.preprocessing, claim.data.backbone
    files = [folder / "preprocessing.json", folder / "model.keras"]
    files[0].write_bytes(pydantic_core.to_json(preprocessing, indent=1))
    save_export_model(model, files[1], folder / "model.weights.h5")
    if text := next(iter(preprocessing.subwords().values()), None):
        files.append(folder / TOKENIZER_FILE)
        files[-1].write_text(text.tokenizer_json, encoding="utf-8")
    spec = claim.spec.model_dump(mode="json")
    named = {file.name: file for file in files}
    bundle.write(folder / "bundle.zip", named, spec, pretrained=backbone and backbone.describe())


def write_report(folder: Path, report: Mapping[str, Any]) -> None:
    content = pydantic_core.to_json(report, indent=1, inf_nan_mode="null")
    (folder / "report.json").write_bytes(content)


def write_predictions(folder: Path, tables: Sequence[pl.DataFrame]) -> None:
    """Write `predictions.csv`, if any rows were held out."""
    if tables:
        table = pl.concat(tables, how="diagonal")  # One part's dataset may lack the id columns.
        (folder / "predictions.csv").write_bytes(spreadsheet.to_csv(table))


def write_tensorboard_events(folder: Path, history: Sequence[EpochLogs]) -> None:
    """Write each epoch's scores under tags such as `loss/train` and `loss/validation`."""
    events = [
        Event(wall_time=history[0].time if history else time.time(), file_version="brain.Event:2")
    ]
    for epoch, logs in enumerate(history, start=1):
        events.append(event := Event(wall_time=logs.time, step=epoch))
        for key, score in logs.scores.items():
            name = key.removeprefix("val_")
            tag = f"{name}/{'train' if name == key else 'validation'}"
            event.summary.value.add(tag=tag, simple_value=math.nan if score is None else score)
        event.summary.value.add(tag="learning_rate", simple_value=logs.learning_rate)
    with closing(RecordWriter(str(folder / "events.out.tfevents.fitd"))) as writer:
        for event in events:
            writer.write(event.SerializeToString())
