"""Writing what a finished job leaves behind."""

from pathlib import Path
from typing import Any

import keras
import polars as pl
import pydantic_core

from fitd import bundle, spreadsheet
from fitd.preprocessing.outputs import Classes, Numbers
from fitd.protocol import Claim
from workers.training.examples import Array
from workers.training.network import instantiate
from workers.training.recipe import Recipe


def write_model(
    folder: Path, claim: Claim, recipe: Recipe, model: keras.Model, weights: list[Array]
) -> None:
    preprocessing = claim.data.preprocessing
    model.set_weights(weights)
    model.save_weights(folder / "model.weights.h5")
    # Compiled, so that `evaluate` works on the download as it is. Keras cannot load that without
    # an optimizer, and plain SGD has no state to add to the file.
    output = preprocessing.output
    metric = "mae" if isinstance(output, Numbers) else "accuracy"
    if isinstance(output, Classes) and output.multi_label:
        metric = "binary_accuracy"
    model.compile(keras.optimizers.SGD(), instantiate(recipe.stock_loss), metrics=[metric])
    model.optimizer.build(model.trainable_variables)
    model.save(folder / "model.keras")
    (folder / "preprocessing.json").write_bytes(pydantic_core.to_json(preprocessing, indent=1))
    bundle.write(
        folder / "bundle.zip",
        folder / "model.keras",
        folder / "preprocessing.json",
        claim.spec.model_dump(mode="json"),
    )


def write_findings(folder: Path, report: dict[str, Any], predictions: list[pl.DataFrame]) -> None:
    (folder / "report.json").write_bytes(
        pydantic_core.to_json(report, indent=1, inf_nan_mode="null")
    )
    if predictions:
        (folder / "predictions.csv").write_bytes(spreadsheet.to_csv(pl.concat(predictions)))
