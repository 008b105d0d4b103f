"""Reads the rows of a request for predictions, and writes the body of its answer."""

from collections.abc import Iterable, Iterator
from itertools import repeat
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import polars as pl
import pydantic_core

from fitd import forecaster, spreadsheet
from fitd.chat.sampling import Sampling
from fitd.errors import InvalidInputError, TooLargeError
from fitd.notice import Notice
from fitd.predictor import Choices, Predictor, Record
from fitd.preprocessing.document import Preprocessing
from fitd.preprocessing.samples import as_records, names_in, names_to_keep
from fitd.protocol.inference import AnswerOptions, Prediction

_CHAT_ROW = '{"messages": [...]}'


def read_rows(
    question: Prediction, path: Path, preprocessing: Preprocessing
) -> tuple[Any, Iterator[Record]]:
    """Return the rows to predict, and for each row the columns that `keep` asks to echo."""
    keep = question.options.keep
    check_can_keep(keep, preprocessing, has_files=question.form == "images")
    match question.form:
        case "table":
            table = pl.read_parquet(path)
            return table["inputs"].struct.unnest(), iter(table["kept"] if keep else repeat({}))
        case "images":
            table, echoed = pl.read_parquet(path), names_to_keep(keep, ["file"])
            return table["image"].to_list(), (dict.fromkeys(echoed, n) for n in table["name"])
        case "arrays":
            return np.load(path, mmap_mode="r"), repeat({})
    return read_json_rows(path.read_bytes(), question.options, preprocessing)


def read_json_rows(
    body: bytes, options: AnswerOptions, preprocessing: Preprocessing
) -> tuple[list[Any], Iterator[Record]]:
    check_can_keep(keep := options.keep, preprocessing, has_files=False)
    rows = parse_rows(body, options)
    if not (keep and rows):
        return rows, repeat({})
    names = names_to_keep(keep, names_in(as_records(rows)))
    return rows, ({name: row.get(name) for name in names} for row in rows)


def check_can_keep(keep: list[str], preprocessing: Preprocessing, *, has_files: bool) -> None:
    has_columns = preprocessing.kind == "table" and not preprocessing.series
    if keep and not (has_columns or has_files):
        raise InvalidInputError(
            "`keep` echoes the columns of a table's rows, or the `file` of each image in an "
            "archive. Leave it out here."
        )


def parse_rows(content: bytes, options: AnswerOptions, *, is_chat: bool = False) -> list[Any]:
    key = "instances" if options.format == "instances" else "rows"
    try:
        body = pydantic_core.from_json(content.removeprefix(b"\xef\xbb\xbf"))
    except ValueError as error:
        raise InvalidInputError(
            f"The body is not JSON: {error}. Send a file as the multipart field `file`."
        ) from None
    if not isinstance(body, dict) or not isinstance(rows := body.get(key), list):
        other = ' The service also takes {"dataset": ID}.' * (key == "rows")
        shape = f'{{"{key}": [{_CHAT_ROW if is_chat else "..."}]}}'
        raise InvalidInputError(f"The body must be {shape}.{other}", pointer=f"/{key}")
    if is_chat and (name := next((name for name in Sampling.model_fields if name in body), None)):
        raise InvalidInputError(
            f"Give `{name}` in each row, beside `messages`.", pointer=f"/{name}"
        )
    return rows


def check_answer_size(predictor: Predictor, rows: Any, options: AnswerOptions, limit: int) -> None:
    """Refuse an answer of over `limit` numbers."""
    preprocessing, count = predictor.preprocessing, len(rows)
    if preprocessing.series and count:
        count = forecaster.count_series(preprocessing, rows)
    if (values := predictor.answer_values(count, to_choices(options))) > limit:
        raise TooLargeError(
            f"The answer would hold {values:,} numbers, and the limit is {limit:,}. Ask for the "
            "likeliest classes with `top_k`, send fewer rows, or raise FITD_MAX_ANSWER_VALUES."
        )


def to_choices(options: AnswerOptions) -> Choices:
    return Choices(options.top_k, options.threshold)


def write(
    out: BinaryIO,
    batches: Iterable[list[Record]],
    kept: Iterator[Record],
    warnings: list[Notice],
    options: AnswerOptions,
) -> None:
    """Write JSON or CSV a batch at a time, so that the whole answer is never in memory.

    CSV is preceded by a line of warnings in JSON, which the service turns into a header.
    """
    if options.format != "csv":
        out.write(b'{"predictions":[')
        for number, batch in enumerate(batches):
            records = [_with_kept_columns(next(kept), prediction) for prediction in batch]
            out.write(b"," * (number > 0) + _json(records)[1:-1])
        rest = _json({"warnings": warnings, **options.about})
        out.write(b"]}" if options.format == "instances" else b"]," + rest[1:])
        return
    out.write(_json(warnings) + b"\n")
    for number, batch in enumerate(batches):
        records = [
            _with_kept_columns(_as_text(next(kept)), _to_columns(prediction, options))
            for prediction in batch
        ]
        table = pl.DataFrame(records, infer_schema_length=None, strict=False)
        out.write(spreadsheet.to_csv(table, header=number == 0))


def _with_kept_columns(kept: Record, prediction: Record) -> Record:
    if not kept:
        return prediction
    echoed = {f"input_{name}" if name in prediction else name: cell for name, cell in kept.items()}
    return echoed | prediction


def _as_text(kept: Record) -> Record:
    """Turn echoed cells into strings, so that a 1 in a column with 2.5 does not become 1.0."""
    return {
        name: cell if cell is None or isinstance(cell, str) else _json(cell).decode()
        for name, cell in kept.items()
    }


def _to_columns(prediction: Record, options: AnswerOptions) -> Record:
    if "message" not in prediction:
        return _flatten(prediction, ranked=bool(options.top_k))
    content, usage = prediction["message"]["content"], prediction["usage"]
    return {"content": content, "finish_reason": prediction["finish_reason"], **usage}


def _flatten(prediction: Record, *, ranked: bool) -> Record:
    """Turn a prediction into CSV columns. With `ranked`, labels differ by row and go by rank."""
    flat: Record = {}
    for key, value in prediction.items():
        if key == "outputs":
            for name, own in value.items():
                flat |= {f"{name}_{k}": v for k, v in _flatten(own, ranked=ranked).items()}
        elif key == "probabilities" and ranked:
            for rank, (label, probability) in enumerate(value.items(), 1):
                flat |= {f"label_{rank}": label, f"probability_{rank}": probability}
        elif key == "probabilities":
            flat |= {f"probability_{label}": item for label, item in value.items()}
        elif key in ("series", "values", "quantiles"):
            flat |= _by_column(key, prediction)
        elif key == "value" and isinstance(value, list):
            flat |= {f"value_{index}": item for index, item in enumerate(np.ravel(value).tolist())}
        else:
            flat[key] = _json(value).decode() if isinstance(value, list | dict) else value
    return flat


def _by_column(key: str, prediction: Record) -> Record:
    """Return the CSV columns of a field that is keyed by the table's columns."""
    value: Record = prediction[key]
    if key == "series":
        return {"input_" * (name in prediction) + name: v for name, v in _as_text(value).items()}
    if key == "quantiles":
        return {f"{name}_quantile_{q}": v for name, own in value.items() for q, v in own.items()}
    return value


def _json(body: object) -> bytes:
    return pydantic_core.to_json(body, inf_nan_mode="null")
