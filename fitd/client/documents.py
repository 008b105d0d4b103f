"""Specs and rows as JSON, with the objects that a notebook has at hand."""

import json
from collections.abc import Mapping
from datetime import date, time
from decimal import Decimal
from typing import Any

from fitd.client.records import Dataset, Record
from fitd.client.shapes import Json
from fitd.errors import InvalidInputError


def job_spec(spec: Any, fields: Json) -> Json:
    """`spec` is a mapping, a Keras model or None. `fields` replace its own."""
    if _is_model(spec):
        spec = {"model": spec}
    if not isinstance(spec, Mapping | None):
        raise InvalidInputError(
            f"A spec is a dict or a Keras model, and this is a {type(spec).__name__}."
        )
    job = {**(spec or {}), **fields}
    if isinstance(job.get("data"), Dataset | str):
        job["data"] = {"dataset": job["data"]}
    return job


def as_request(document: Json, allow_nan: bool = False) -> Json:
    """The arguments that send `document` as a request's body."""
    try:
        content = json.dumps(_plain(document), allow_nan=allow_nan)
    except (TypeError, ValueError) as error:
        raise InvalidInputError(
            f"{error}. Use numbers, text, lists and dicts. An optimizer, loss or metric is a name, "
            'or a dict such as {"type": "Adam", "learning_rate": 0.01}.'
        ) from None
    return {"content": content, "headers": {"Content-Type": "application/json"}}


def _is_model(thing: Any) -> bool:
    return hasattr(thing, "layers") and hasattr(thing, "to_json") and hasattr(thing, "fit")


def _plain(thing: Any) -> Any:
    """Keys too, since class weights are often keyed by NumPy's integers."""
    if isinstance(thing, str | int | float | None):
        return thing
    if isinstance(thing, Mapping):
        return {_plain(key): _plain(value) for key, value in thing.items()}
    if isinstance(thing, list | tuple | range):
        return [_plain(each) for each in thing]
    return _stand_in(thing)


def _stand_in(thing: Any) -> Any:
    if isinstance(thing, Record):
        return thing.id
    if _is_model(thing):
        return {"keras": json.loads(thing.to_json())}
    if type(thing).__name__ in ("NAType", "NaTType"):
        return None
    if isinstance(thing, date | time):
        return thing.isoformat()
    if isinstance(thing, Decimal):
        return float(thing)
    if type(thing).__name__ == "datetime64":  # Its `tolist` may give nanoseconds.
        return _plain(thing.astype("datetime64[us]").tolist())
    if hasattr(thing, "to_dict"):
        return _plain(thing.to_dict())
    return _plain(thing.tolist()) if hasattr(thing, "tolist") else thing
