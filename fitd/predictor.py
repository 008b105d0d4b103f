"""From raw rows to predictions. Bundles and the service both predict through this."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl

from fitd.errors import InvalidInputError
from fitd.notice import Notice
from fitd.preprocessing import doubts, repairs, samples
from fitd.preprocessing.document import Preprocessing
from fitd.preprocessing.features import Matrix
from fitd.preprocessing.inputs import Arrays, Series, Table, history_length
from fitd.preprocessing.outputs import Classes, Numbers

_MOST_STEPS_A_ROW = 4
_NUMBERS_A_BATCH = 2**18


class Predictor:
    """Runs a Keras model on raw rows, and gives its outputs in the target's own terms."""

    def __init__(self, model: Any, preprocessing: Preprocessing, top_k: int | None) -> None:
        output = preprocessing.output
        if top_k is not None:
            if not isinstance(output, Classes) or (output.shape and not output.multi_label):
                raise InvalidInputError("This model gives no probabilities. Leave `top_k` out.")
            if top_k < 1:
                raise InvalidInputError("`top_k` must be 1 or more.")
        self._model, self._preprocessing, self._top_k = model, preprocessing, top_k

    def check(self, rows: Any) -> tuple[Any, list[Notice]]:
        """The rows as `batches` takes them, and the doubts about them."""
        expected = self._preprocessing.input
        if len(rows) == 0 or isinstance(expected, Arrays):
            return rows, []
        columns = [source.column for source in self._preprocessing.input_sources()]
        table = samples.as_table(rows, columns)
        notices = doubts.about(self._preprocessing, lambda _: table)
        return table, notices + repairs.in_history(self._preprocessing, table)

    def answer_values(self, rows: int) -> int:
        """How many numbers the predictions for so many rows hold."""
        output = self._preprocessing.output
        each = math.prod(output.shape)
        if isinstance(output, Classes) and not output.shape:
            each = len(output.labels)
        if isinstance(self._preprocessing.input, Series):
            return each
        return rows * min(each, self._top_k or each)

    def batches(self, rows: Any) -> Iterator[list[dict[str, Any]]]:
        """The predictions in order, few enough at a time to need little memory."""
        expected = self._preprocessing.input
        if len(rows) == 0:
            return
        if isinstance(expected, Series):
            yield self._forecast(expected, rows)
            return
        if isinstance(expected, Arrays) and expected.kind == "arrays":
            rows = samples.as_array(rows, expected)
        width = max(math.prod(expected.shape), math.prod(self._model.output_shape[1:]))
        size = int(np.clip(_NUMBERS_A_BATCH // width, 8, 4096))
        if isinstance(expected, Table):
            # Encoding has a cost for each column, which the rows of several batches share.
            for some in rows.iter_slices(size * 32):
                inputs = expected.encode(some)
                for start in range(0, len(inputs), size):
                    yield self._answer(inputs[start : start + size])
        else:
            for start in range(0, len(rows), size):
                some = samples.as_array(rows[start : start + size], expected)
                yield self._answer(some.astype(expected.dtype))

    def _run(self, inputs: Matrix) -> Matrix:
        if not np.isfinite(inputs).all():
            raise InvalidInputError("A value is too large for float32. Check it.", pointer="/rows")
        return np.asarray(self._model.predict_on_batch(inputs))

    def _answer(self, inputs: Matrix) -> list[dict[str, Any]]:
        output, raw = self._preprocessing.output, self._run(inputs)
        if isinstance(output, Classes):
            return [_classified(output, row, self._top_k) for row in output.decode(raw)]
        values = output.decode(raw, inputs)
        if len(output.sources) > 1:
            return [{"values": _by_column(output, row)} for row in values]
        return [{"value": row.item() if row.size == 1 else row.tolist()} for row in values]

    def _forecast(self, series: Series, history: pl.DataFrame) -> list[dict[str, Any]]:
        output = self._preprocessing.output
        assert isinstance(output, Numbers)
        assert output.horizon
        times, arranged = series.arrange(history)
        end = history_length(arranged, output.sources) or len(arranged)
        arranged = arranged.head(end)
        covered = min(len(arranged), _MOST_STEPS_A_ROW * len(history))
        if covered < series.window:
            raise InvalidInputError(
                f"The forecast needs the last {series.window} steps of history, and the rows "
                f"cover {covered}. Send more of them.",
                pointer="/rows",
            )
        for target in output.sources:
            if not target.numbers(arranged.tail(series.window)).count():
                raise InvalidInputError(
                    f"{target.column!r} is empty in the last {series.window} steps. Send its "
                    "history.",
                    pointer="/rows",
                )
        past = None if times is None else times.head(end)
        window = series.encode(past, arranged)[None, -series.window :]
        values = output.decode(self._run(window), window)[0]
        steps = output.horizon.steps
        ahead: list[Any] = [None] * len(steps)
        if times is not None and series.clock:
            ahead = series.clock.forecast_times(times.slice(end - 1), steps)
        return [
            {"step": step, "time": time, "values": _by_column(output, row)}
            for step, time, row in zip(steps, ahead, values, strict=True)
        ]


def _classified(output: Classes, probabilities: Matrix, top_k: int | None) -> dict[str, Any]:
    if output.multi_label:
        present = probabilities[:, 1]
        labels = [str(index) for index in range(len(present))]
        chosen = [labels[index] for index in np.flatnonzero(present > 0.5)]
        return {"labels": chosen, "probabilities": _by_label(labels, present, top_k)}
    if output.shape:
        return {"value": np.array(output.labels, int)[probabilities.argmax(axis=-1)].tolist()}
    label = output.labels[probabilities.argmax()]
    return {"label": label, "probabilities": _by_label(output.labels, probabilities, top_k)}


def _by_label(labels: list[str], probabilities: Matrix, top_k: int | None) -> dict[str, float]:
    if top_k is None:
        return dict(zip(labels, probabilities.tolist(), strict=True))
    count = min(top_k, len(labels))
    # All that tie with the last are candidates, so that the first of them wins, as for `label`.
    top = np.flatnonzero(~(probabilities < np.partition(probabilities, -count)[-count]))
    top = top[np.argsort(-probabilities[top], kind="stable")][:count]
    return {labels[index]: float(probabilities[index]) for index in top}


def _by_column(output: Numbers, row: Matrix) -> dict[str, float]:
    return dict(zip((source.column for source in output.sources), row.tolist(), strict=True))
