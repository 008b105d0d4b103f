"""The response bodies of `/predict` and `/evaluate`."""

from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import pydantic_core

from fitd import bundle, spreadsheet
from fitd.errors import InvalidInputError, suggest
from fitd.preprocessing.columns import match_name
from fitd.preprocessing.samples import as_records
from fitd.protocol import Evaluation, Prediction
from fitd.spec.job import ResolvedSpec
from workers.engines.engine import Engine
from workers.engines.shelf import Shelf
from workers.messages import Infer
from workers.training.encoding import Encoder
from workers.training.recipe import Recipe
from workers.training.scoring import total_tally

_EVALUATION_ROWS = 32


class Oracle:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._bundles: Shelf[bundle.Bundle] = Shelf(room=2**30, most=16)

    def answer(self, order: Infer) -> bytes:
        file, question = order.inference.bundle, order.inference.question
        model = self._bundles.get(file.sha256, file.bytes, lambda: bundle.load(order.paths[file]))
        if isinstance(question, Evaluation):
            return _json(self._evaluate(model, question, order))
        rows = _read_rows(question, order.paths[question.samples])
        predictions = model.predict(rows)
        if question.keep and predictions:
            _echo(question.keep, rows, predictions)
        if question.format == "json":
            return _json({"predictions": predictions})
        flat = [_flatten(prediction) for prediction in predictions]
        table = pl.DataFrame(flat, infer_schema_length=None, strict=False)
        return spreadsheet.to_csv(table) if flat else b""

    def _evaluate(self, model: bundle.Bundle, question: Evaluation, order: Infer) -> dict[str, Any]:
        examples = Encoder(question.data, order.paths, order.cache, lambda: None).parts()["test"]
        spec = ResolvedSpec.model_validate(model.spec)
        recipe = Recipe.of(spec, question.data.preprocessing, "float32")
        recipe = recipe.model_copy(update={"optimizer": None})
        feed = self._engine.load(recipe, {"test": examples})["test"]
        trainer = self._engine.trainer(recipe, feed.layout, _EVALUATION_ROWS, steps=0)
        trainer.restore(model.model.get_weights(), [])
        tally = total_tally(trainer, feed)
        return {"rows": len(examples), "scores": trainer.objective.scores(tally, own_units=True)}


def _read_rows(question: Prediction, path: Path) -> Any:
    match question.form:
        case "table":
            return pl.read_parquet(path)
        case "images":
            return pl.read_parquet(path)["image"].to_list()
        case "arrays":
            return np.load(path, mmap_mode="r")
    try:
        body = pydantic_core.from_json(path.read_bytes().removeprefix(b"\xef\xbb\xbf"))
    except ValueError as error:
        raise InvalidInputError(
            f"The body is not JSON: {error}. Send a file as the multipart field `file`."
        ) from None
    if not isinstance(body, dict) or not isinstance(body.get("rows"), list):
        raise InvalidInputError('The body must be {"rows": [...]}.', pointer="/rows")
    return body["rows"]


def _echo(keep: list[str], rows: Any, predictions: list[dict[str, Any]]) -> None:
    has_columns = isinstance(rows, pl.DataFrame) or isinstance(rows[0], dict)
    if not has_columns or "step" in predictions[0]:
        raise InvalidInputError("`keep` echoes the columns of a table's rows. Leave it out here.")
    records = as_records(rows)
    names = list(dict.fromkeys(name for record in records for name in record))
    for wanted in keep:
        if (name := match_name(wanted, names)) is None:
            raise InvalidInputError(f"No column {wanted!r} to keep. {suggest(wanted, names)}")
        key = f"input_{name}" if name in predictions[0] else name
        for index, record in enumerate(records):
            predictions[index] = {key: record.get(name), **predictions[index]}


def _flatten(prediction: dict[str, Any]) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in prediction.items():
        if key == "probabilities":
            flat |= {f"probability_{label}": chance for label, chance in value.items()}
        elif key == "values":
            flat |= value
        elif key == "value" and isinstance(value, list):
            flat |= {f"value_{index}": each for index, each in enumerate(np.ravel(value).tolist())}
        else:
            flat[key] = _json(value).decode() if isinstance(value, list | dict) else value
    return flat


def _json(body: object) -> bytes:
    return pydantic_core.to_json(body, inf_nan_mode="null")
