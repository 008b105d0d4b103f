"""Reading request bodies, within their limits."""

import json
from collections.abc import AsyncIterator
from typing import Any

import pydantic_core
import yaml
from fastapi import Request

from fitd.errors import InvalidInputError, TooLargeError
from fitd.specfile import from_yaml
from service.limits import Limits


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
    try:
        text = body.decode(json.detect_encoding(body))
        if is_yaml:
            _check_nesting(text, limits)
            text = json.dumps(from_yaml(text))
        document = pydantic_core.from_json(text, allow_inf_nan=False)
    except InvalidInputError:
        raise
    except (ValueError, TypeError, LookupError, AttributeError, yaml.YAMLError) as error:
        if "recursion limit" in str(error) or "nesting depth" in str(error):
            raise _too_deep(limits) from None
        hint = "With curl, send a file as -d @job.json, or YAML with its Content-Type."
        raise InvalidInputError(
            f"The body is not {'YAML' if is_yaml else 'JSON'}: {error}. {hint}", code="malformed"
        ) from None
    if _depth(document) > limits.nesting:
        raise _too_deep(limits)
    return document


def described(schema: str, example: Any) -> dict[str, Any]:
    """For the OpenAPI document: the body of a route that reads it with `read_document`."""
    content = {"schema": {"$ref": f"#/components/schemas/{schema}"}, "example": example}
    return {"requestBody": {"required": True, "content": {"application/json": content}}}


def _check_nesting(text: str, limits: Limits) -> None:
    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    depth = 0
    for event in yaml.parse(text, loader):
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        if depth > limits.nesting:
            raise _too_deep(limits)


def _depth(node: Any) -> int:
    if not isinstance(node, dict | list):
        return 0
    return 1 + max(map(_depth, node.values() if isinstance(node, dict) else node), default=0)


def _too_deep(limits: Limits) -> InvalidInputError:
    return InvalidInputError(
        f"The body nests deeper than {limits.nesting} levels, which no spec needs.",
        code="limit_exceeded",
    )
