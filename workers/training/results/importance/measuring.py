"""Measures importance at the end of a job, for `report.json`."""

import functools
import traceback
from collections.abc import Mapping
from typing import Any

import keras
import numpy as np

from fitd.model_call import one_or_list
from fitd.protocol.plan import Part, Selection
from fitd.protocol.training import Claim
from workers.data.dataset import Array, Dataset, Rows
from workers.data.job_data import shard_starts
from workers.modeling.model_config import ModelConfig
from workers.modeling.tensors import on_host
from workers.modeling.variable_paths import refresh_normalizations, weights_by_path
from workers.training.folds import FoldAssignment
from workers.training.reporter import Reporter, StoppedError
from workers.training.results.importance.budget import Budget
from workers.training.results.importance.permutation import (
    Predict,
    find_columns,
    permutation_importance,
)

_MAX_SHARDS = 4
"""A worker that streams a dataset may have to download each shard again."""


def predict_on_host(model: keras.Model, config: ModelConfig) -> Predict:
    """Return a function that calls a plain Keras model layer by layer, without compiling it."""

    def predict(inputs: dict[str, Array], _rows: Rows) -> dict[str, Array]:
        arrays = [inputs[name].astype(one.dtype, copy=False) for name, one in config.inputs.items()]
        with on_host():
            outputs = keras.tree.flatten(model(one_or_list(arrays), training=False))
        return dict(zip(config.outputs, map(np.asarray, outputs), strict=True))

    return predict


def predict_out_of_fold(
    model: keras.Model, config: ModelConfig, weights: Mapping[str, Array], folds: FoldAssignment
) -> Predict:
    """Return a function that gives each row to the member that left it out.

    `model` is one member, which takes each one's `weights` in turn.
    """
    predict_member, variables = predict_on_host(model, config), weights_by_path(model)
    shapes = config.output_shapes

    @functools.lru_cache(maxsize=1)  # Consecutive calls mostly need the same member.
    def load(member: int) -> None:
        with on_host():
            for path, variable in variables.items():
                variable.assign(weights[path][member].reshape(variable.shape))
            refresh_normalizations(model)

    def predict(inputs: dict[str, Array], rows: Rows) -> dict[str, Array]:
        row_folds = folds.folds_of(rows)
        outputs = {name: np.empty((len(rows), *shapes[name]), np.float32) for name in shapes}
        for member in np.unique(row_folds).tolist():
            load(member)
            own = row_folds == member
            # It gets the whole batch, since JAX compiles again for each new shape.
            for name, values in predict_member(inputs, rows).items():
                outputs[name][own] = values[own]
        return outputs

    return predict


def report_importance(
    claim: Claim,
    config: ModelConfig,
    predict: Predict,
    datasets: Mapping[Part, Dataset],
    trained_rows: int,
    reporter: Reporter,
    folds: FoldAssignment | None = None,
) -> dict[str, Any]:
    """Return the report's fields on importance, or none if the job has no columns to measure.

    It uses the validation rows, so that choosing columns by it leaves the test rows unseen, and
    the test rows only without those. `trained_rows` is as for `Budget.for_job`.
    """
    preprocessing = claim.data.preprocessing
    part: Part = "validation" if "validation" in datasets else "test"
    if part not in datasets or not (columns := find_columns(preprocessing, claim.data.backbone)):
        return {}

    def predict_or_stop(inputs: dict[str, Array], rows: Rows) -> dict[str, Array]:
        reporter.ping_or_stop()
        return predict(inputs, rows)

    dataset, member_of = datasets[part], folds.folds_of if folds else None
    budget = Budget.for_job(config, trained_rows, len(columns), folds.count if folds else 1)
    rows = _rows_of_a_few_shards(
        dataset.rows, claim.data.parts.get(part, claim.data.parts["train"])
    )
    try:
        importance = permutation_importance(
            predict_or_stop,
            dataset,
            columns,
            preprocessing.outputs,
            budget,
            claim.spec.seed,
            rows,
            member_of,
        )
    except StoppedError:
        raise
    except Exception:  # A plugin may not run on a CPU, and that must not cost the job its model.
        reporter.log(
            f"The columns' importance could not be measured.\n{traceback.format_exc()}".rstrip()
        )
        return {}
    if importance is None:
        reporter.log(
            "The columns' importance is left out: the model is too slow on a CPU for a job of this "
            f"length, or the {part} rows give too few finite predictions."
        )
        return {}
    return {
        "importance": [{"column": name, "value": v} for name, v in importance.values.items()],
        "importance_sample": {"part": part, "rows": importance.rows, "columns": len(columns)},
    }


def _rows_of_a_few_shards(rows: Rows, selection: Selection) -> Rows:
    """Return the rows that lie in some evenly spaced shards, whether or not they are streamed."""
    if len(selection.shards) == 1:
        return rows
    pieces = np.split(rows, rows.searchsorted(shard_starts(selection.slices())))
    pieces = [piece for piece in pieces if len(piece)]
    chosen = np.unique(np.linspace(0, len(pieces) - 1, _MAX_SHARDS).round().astype(int))
    return np.concatenate([pieces[index] for index in chosen])
