"""Specs as users keep them: JSON or YAML files, saved by any editor."""

import json
import math
import re
import sys
from collections.abc import Iterable
from os import PathLike
from pathlib import Path
from typing import Any

import yaml

from fitd.errors import InvalidInputError

_MOST_BYTES = 2**24
_WORDS = {"true": True, "false": False, "null": None, "~": None, "": None}
_WHOLE = re.compile(r"[-+]?(0|[1-9][0-9]*)")
_FRACTION = re.compile(r"[-+]?((0|[1-9][0-9]*)(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?")
_PASTED = {
    "^```": "Remove the lines with ```.",
    "\xa0": "Replace the no-break spaces there with plain ones.",
    "[\u201c\u201d]": "Use straight quotes.",
}
_SLIPS = {
    "JSON": {
        r"(^|\s)(//|/\*|#)": "JSON has no comments, though YAML has.",
        r",\s*[]}]": "Remove the comma before the closing bracket.",
        **_PASTED,
        "'": "Use double quotes.",
    },
    "YAML": {r"^ *\t": "Indent with spaces, not tabs.", **_PASTED},
}
"""What to say if the line that a parser stopped at, or the one before, matches."""
_UNSAID = {"optimizer": "adam", "schedule": "constant"}


def read_spec(path: str | PathLike[str]) -> dict[str, Any]:
    """The document in a file, or in standard input for `-`. Its fields are not checked."""
    name = "Standard input" if path == "-" else str(path)
    try:
        text = _decode(_read(path))
        suffix = Path(path).suffix.lower()
        looks_like_json = suffix not in (".yaml", ".yml") and text.lstrip().startswith(("{", "["))
        parse = _from_json if suffix == ".json" or looks_like_json else from_yaml
        document = parse(text) if text.strip() else None
    except OSError as error:
        raise InvalidInputError(f"{name} cannot be read: {error.strerror}.") from None
    except ValueError as error:
        raise InvalidInputError(f"{name}: {error}", code="malformed") from None
    if not isinstance(document, dict):
        raise InvalidInputError(
            f"{name} {'is empty' if document is None else 'holds no fields'}. A spec is JSON or "
            'YAML, such as {"data": {"dataset": "digits"}}.',
            code="malformed",
        )
    return document


def read_value(text: str) -> Any:
    """A value as typed in a shell: `3`, `null`, `[64, 32]`, or else the text itself."""
    return from_yaml(text) if text.startswith(("[", "{", '"', "'")) else _bare(text)


def set_field(spec: dict[str, Any], path: str, value: Any) -> None:
    """Sets a field by its dotted path, such as `model.layers.0.units`, making its parents."""
    node: Any = spec
    *parents, last = path.split(".")
    for step in parents:
        key = _key(node, step, path)
        child = node[key] if isinstance(node, list) else node.get(key) or _UNSAID.get(step, {})
        if isinstance(child, str):
            child = {"preset" if step == "model" else "type": child}
        node[key] = node = child
    node[_key(node, last, path)] = value


def _key(node: Any, step: str, path: str) -> Any:
    if isinstance(node, dict):
        return step
    if isinstance(node, list) and step in map(str, range(len(node))):
        return int(step)
    raise InvalidInputError(f"The spec has nothing at {step!r} in {path!r}. Lists count from 0.")


def _read(path: str | PathLike[str]) -> bytes:
    if path == "-":
        return sys.stdin.buffer.read(_MOST_BYTES + 1)
    with Path(path).open("rb") as file:
        return file.read(_MOST_BYTES + 1)


def _decode(content: bytes) -> str:
    if len(content) > _MOST_BYTES:
        raise ValueError("It is too large to be a spec. Upload data as a dataset, and name that.")
    encoding = json.detect_encoding(content)
    try:
        text = content.decode(encoding)
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise ValueError(f"Line {line} is not {encoding.upper()}. Save it as UTF-8.") from None
    # Some tools add a second byte order mark, or end a file with Ctrl-Z or padding.
    return re.sub(r"\r+\n|\r", "\n", text.lstrip("\ufeff").rstrip("\x1a\0"))


def _from_json(text: str) -> Any:
    try:
        return json.loads(
            text, object_pairs_hook=_fields, parse_float=_finite, parse_constant=_finite
        )
    except json.JSONDecodeError as error:
        raise _misread("JSON", text, error.lineno, error.colno, error.msg) from None
    except RecursionError:
        raise ValueError("It nests deeper than any spec does.") from None


def from_yaml(text: str) -> Any:
    """Raises ValueError. The service reads YAML through this too."""
    try:
        root = yaml.compose(text, yaml.BaseLoader)
        return root and _value(root, set())
    except yaml.MarkedYAMLError as error:
        line, column = (at.line + 1, at.column + 1) if (at := error.problem_mark) else (1, 1)
        why = ", ".join(filter(None, [error.context, error.problem]))
        raise _misread("YAML", text, line, column, why) from None
    except yaml.YAMLError:
        raise ValueError("It is not text. A spec is JSON or YAML.") from None
    except RecursionError:
        raise ValueError("It nests deeper than any spec does.") from None


def _misread(language: str, text: str, line: int, column: int, why: str) -> ValueError:
    near = "\n".join(text.split("\n")[max(line - 2, 0) : line])
    slips = _SLIPS[language].items()
    remedy = next(
        (f" {remedy}" for slip, remedy in slips if re.search(slip, near, re.MULTILINE)), ""
    )
    return ValueError(f"Line {line}, column {column} is not {language}: {why}.{remedy}")


def _value(node: yaml.Node, seen: set[yaml.Node]) -> Any:
    """PyYAML's own types are YAML 1.1's, where the label `no` is false and `1e-3` is text."""
    if node in seen:  # A few lines of aliases can expand to gigabytes.
        raise ValueError("YAML aliases are not read. Write the repeated part out.")
    seen.add(node)
    if isinstance(node, yaml.ScalarNode):
        return node.value if node.style else _bare(node.value)
    if isinstance(node, yaml.SequenceNode):
        return [_value(each, seen) for each in node.value]
    for key, _ in node.value:
        if not isinstance(key, yaml.ScalarNode):
            raise ValueError(f"Line {key.start_mark.line + 1} has a key that is not a name.")
    return _fields((key.value, _value(each, seen)) for key, each in node.value)


def _bare(text: str) -> Any:
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    if _WHOLE.fullmatch(text):
        return int(text)
    return _finite(text) if _FRACTION.fullmatch(text) else text


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text} is not a finite number. If it is text, put it in quotes.")
    return number


def _fields(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for name, value in pairs:
        if name in fields:
            raise ValueError(f"The field {name!r} is given twice. Keep one.")
        fields[name] = value
    return fields
