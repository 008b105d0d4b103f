"""Reading request bodies, within their limits."""

import json
from collections.abc import AsyncIterator
from typing import Any

import pydantic_core
import yaml
from fastapi import Request

from fitd.errors import InvalidInputError, TooLargeError
from fitd.spec.base import MOST_ITEMS
from fitd.specfile import from_yaml
from service.context import Service
from service.limits import Limits

_MOST_YAML_VALUES = 120_000
"""YAML is read hundreds of times slower than JSON. This many hold 1 MiB of a Keras model."""


async def chunks(request: Request, limit: int, name: str) -> AsyncIterator[bytes]:
    """The body, piece by piece. `name` is the limit's."""
    declared, received = request.headers.get("content-length", ""), 0
    too_large = TooLargeError(
        f"The body is larger than {limit:,} bytes. Send less, or raise FITD_MAX_{name.upper()}."
    )
    if declared.isdigit() and int(declared) > limit:
        raise too_large
    async for chunk in request.stream():
        received += len(chunk)
        if received > limit:
            raise too_large
        yield chunk


async def read_bytes(request: Request, limit: int) -> bytes:
    return b"".join([chunk async for chunk in chunks(request, limit, "body_bytes")])


async def read_document(request: Request, limits: Limits) -> Any:
    """JSON whatever the content type says, since `curl -d` says something else; or YAML."""
    body = await read_bytes(request, limits.body_bytes)
    is_yaml = "yaml" in request.headers.get("content-type", "").lower()
    service: Service = request.app.state.service
    return await service.compute(_decode, body, is_yaml, limits)


def _decode(body: bytes, is_yaml: bool, limits: Limits) -> Any:
    try:
        text = body.decode(json.detect_encoding(body))
        if is_yaml:
            _check_yaml(text, limits)
            text = json.dumps(from_yaml(text))
        # This holds the GIL, and would four times as long if it cached every string.
        document = pydantic_core.from_json(text, allow_inf_nan=False, cache_strings="keys")
    except InvalidInputError:
        raise
    except (ValueError, TypeError, LookupError, AttributeError, yaml.YAMLError) as error:
        if "recursion limit" in str(error) or "nesting depth" in str(error):
            raise _too_deep(limits) from None
        hint = "With curl, send a file as -d @job.json, or YAML with its Content-Type."
        raise InvalidInputError(
            f"The body is not {'YAML' if is_yaml else 'JSON'}: {error}. {hint}", code="malformed"
        ) from None
    _check_size(document, limits)
    return document


def described(schema: str, example: Any) -> dict[str, Any]:
    """For the OpenAPI document: the body of a route that reads it with `read_document`."""
    content = {"schema": {"$ref": f"#/components/schemas/{schema}"}, "example": example}
    return {"requestBody": {"required": True, "content": {"application/json": content}}}


def _check_yaml(text: str, limits: Limits) -> None:
    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    depth = values = 0
    for event in yaml.parse(text, loader):
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        if depth > limits.nesting:
            raise _too_deep(limits)
        if (values := values + isinstance(event, yaml.NodeEvent)) > _MOST_YAML_VALUES:
            raise InvalidInputError(
                f"The YAML has over {_MOST_YAML_VALUES:,} keys and values. Send it as JSON.",
                code="limit_exceeded",
            )


def _check_size(document: Any, limits: Limits) -> None:
    level = [[document]]
    for _ in range(limits.nesting + 1):
        if any(len(items) > MOST_ITEMS for items in level):
            raise InvalidInputError(
                f"A list or object in the body has over {MOST_ITEMS:,} items. Give fewer.",
                code="limit_exceeded",
            )
        level = [
            list(item.values()) if isinstance(item, dict) else item
            for items in level
            for item in items
            if isinstance(item, (dict, list))
        ]
    if level:
        raise _too_deep(limits)


def _too_deep(limits: Limits) -> InvalidInputError:
    return InvalidInputError(
        f"The body nests deeper than {limits.nesting} levels, which no spec needs.",
        code="limit_exceeded",
    )
