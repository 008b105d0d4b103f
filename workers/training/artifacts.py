"""Writing what a finished job leaves behind."""

from pathlib import Path
from typing import Any

import keras
import polars as pl
import pydantic_core

from fitd import bundle, spreadsheet
from fitd.preprocessing.outputs import Classes
from fitd.protocol import Claim
from workers.training.network import instantiate


def write_artifacts(
    folder: Path,
    claim: Claim,
    model: keras.Model,
    report: dict[str, Any],
    predictions: list[pl.DataFrame],
) -> list[Path]:
    folder.mkdir()
    model.save_weights(folder / "model.weights.h5")
    _compile_for_evaluation(model, claim)
    model.save(folder / "model.keras")

    (folder / "report.json").write_bytes(
        pydantic_core.to_json(report, indent=1, inf_nan_mode="null")
    )
    (folder / "preprocessing.json").write_bytes(
        pydantic_core.to_json(claim.data.preprocessing, indent=1)
    )
    if predictions:
        (folder / "predictions.csv").write_bytes(spreadsheet.to_csv(pl.concat(predictions)))
    bundle.write(
        folder / "bundle.zip",
        folder / "model.keras",
        folder / "preprocessing.json",
        claim.spec.model_dump(mode="json"),
    )
    return sorted(folder.iterdir())


def _compile_for_evaluation(model: keras.Model, claim: Claim) -> None:
    """So that `model.evaluate` works on the download as it is."""
    metric = "accuracy" if isinstance(claim.data.preprocessing.output, Classes) else "mae"
    model.compile(optimizer=None, loss=instantiate(claim.spec.loss), metrics=[metric])
