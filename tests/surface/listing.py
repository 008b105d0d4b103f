"""Lists every name that a user's program or stored data can depend on, one to a line.

After a deliberate addition, run `python -m tests.surface.listing`, which adds it to `pinned.txt`.
A line that has been released is never removed.
"""

import ast
import inspect
import re
import tempfile
from contextlib import closing
from functools import cache
from pathlib import Path

import click

import fitd
import fitd.cli
import fitd.errors
import service.__main__
import workers.__main__
from fitd.protocol.plan import DataPlan
from service.api.app import create_app
from service.context import Service
from service.limits import Limits
from service.settings import Settings
from workers.training.checkpoint import TrainerState

ROOT = Path(fitd.__file__).parents[1]
OTHER_FORMS = {
    "preprocessing.inputs": "preprocessing.input",
    "preprocessing.outputs": "preprocessing.output",
    "parts.shards.files": "parts.files",
}
"""Stored keys that validators read under a second name, which a schema does not show."""
PINNED = Path(__file__).with_name("pinned.txt")


def surface():
    with tempfile.TemporaryDirectory() as folder, closing(Service(Settings(Path(folder)))) as empty:
        openapi = create_app(empty).openapi()
    sections = {
        "route": routes(openapi),
        "json": json_fields(openapi),
        "code": codes(),
        "command": commands(),
        "variable": variables(),
        "python": python_names(),
        "metric": prometheus_metrics(),
        "stored": stored_keys(),
    }
    return {f"{title} {line}" for title, lines in sections.items() for line in lines}


def pinned():
    return set(PINNED.read_text().splitlines())


def routes(openapi):
    for path, methods in openapi["paths"].items():
        for method, operation in methods.items():
            route = f"{method.upper()} {path}"
            yield f"{route} is {operation['operationId']}"
            yield from (f"{route} -> {s}" for s in operation["responses"] if s.startswith("2"))
            for kind, body in operation.get("requestBody", {}).get("content", {}).items():
                yield f"{route} takes {kind}"
                yield from (f"{route} field {n}" for n in body["schema"].get("properties", []))
            for parameter in operation.get("parameters", []):
                name = f"{route} {parameter['in']} {parameter['name']}"
                yield name
                yield from (f"{name} = {value}" for value in choices(parameter["schema"]))


def json_fields(openapi):
    """Yield the fields of requests and responses by schema title, which names generated classes."""
    for key, schema in openapi["components"]["schemas"].items():
        title = schema.get("title", key)
        yield from (f"{title} = {value}" for value in choices(schema))
        for name, field in schema.get("properties", {}).items():
            yield f"{title}.{name}"
            yield from (f"{title}.{name} = {value}" for value in choices(field))


def choices(schema):
    """Yield the fixed values that a JSON Schema allows, except those behind a reference."""
    yield from schema.get("enum", [schema["const"]] if "const" in schema else [])
    for inner in inner_schemas(schema):
        yield from choices(inner)


def inner_schemas(schema):
    several = [sub for key in ("anyOf", "oneOf", "prefixItems") for sub in schema.get(key, [])]
    single = [schema.get(key) for key in ("items", "additionalProperties", "propertyNames")]
    return [sub for sub in [*several, *single] if isinstance(sub, dict)]


def stored_keys():
    """Yield the keys of stored JSON by path, since the classes' names are private.

    A plan includes the content of `preprocessing.json`.
    """

    def paths(schema, path, definitions):
        if "$ref" in schema:
            schema = definitions[schema["$ref"].rpartition("/")[2]]
        yield from (f"{path} = {value}" for value in choices(schema))
        for name, field in schema.get("properties", {}).items():
            yield f"{path}.{name}"
            yield from paths(field, f"{path}.{name}", definitions)
        for inner in inner_schemas(schema):
            yield from paths(inner, path, definitions)

    for name, model in {"plan": DataPlan, "checkpoint.position": TrainerState}.items():
        schema = model.model_json_schema()
        for path in paths(schema, name, schema["$defs"]):
            yield path
            yield from (path.replace(*pair) for pair in OTHER_FORMS.items() if pair[0] in path)


@cache
def source_nodes():
    files = [
        path for name in ("fitd", "service", "workers") for path in ROOT.glob(f"{name}/**/*.py")
    ]
    return [node for path in files for node in ast.walk(ast.parse(path.read_text()))]


def codes():
    """Return the error and warning codes: each string that is passed or assigned as a `code`."""
    values = list(values_named_code())
    values += [side for v in values if isinstance(v, ast.IfExp) for side in (v.body, v.orelse)]
    texts = [value.value for value in values if isinstance(value, ast.Constant)]
    return [text for text in texts if isinstance(text, str) and text.isidentifier()]


def values_named_code():
    positions = code_positions()
    for node in source_nodes():
        match node:
            case ast.keyword(arg="code") | ast.Assign(targets=[ast.Name(id="code")]):
                yield node.value
            case ast.Assign(targets=[ast.Tuple(elts=names)], value=ast.Tuple(elts=values)):
                pairs = zip(names, values, strict=False)
                yield from (value for name, value in pairs if ast.unparse(name) == "code")
            case ast.FunctionDef(args=ast.arguments(args=[*_, ast.arg(arg="code")])):
                yield from node.args.defaults[-1:]
            case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name)) if name in positions:
                yield from node.args[positions[name] :][:1]


def code_positions():
    """Map each function or class that takes a `code` to the index of that argument."""
    functions = [(node.name, node) for node in source_nodes() if isinstance(node, ast.FunctionDef)]
    constructors = [
        (node.name, method)
        for node in source_nodes()
        if isinstance(node, ast.ClassDef)
        for method in node.body
        if getattr(method, "name", "") == "__init__"
    ]
    positions = {}
    for name, function in [*functions, *constructors]:
        arguments = [param.arg for param in function.args.args if param.arg != "self"]
        if "code" in arguments and name != "__init__":
            positions[name] = arguments.index("code")
    return positions


def all_commands():
    """Yield every command with its full name, including the service's and the worker's."""

    def walk(name, command):
        yield name, command
        for inner_name, inner in getattr(command, "commands", {}).items():
            yield from walk(f"{name} {inner_name}", inner)

    delegated = service.__main__.commands.commands | workers.__main__.commands.commands
    yield "fitd", fitd.cli.main
    for name, command in fitd.cli.main.commands.items():
        yield from walk(f"fitd {name}", delegated.get(name, command))


def commands():
    for name, command in all_commands():
        yield name
        arguments = [param for param in command.params if isinstance(param, click.Argument)]
        yield from (f"{name} argument {n}: {param.name}" for n, param in enumerate(arguments, 1))
        for option in command.params:
            if isinstance(option, click.Option) and not option.hidden:
                yield from (f"{name} {flag}" for flag in [*option.opts, *option.secondary_opts])
                values = getattr(option.type, "choices", [])
                yield from (f"{name} {option.opts[-1]} = {value}" for value in values)


def variables():
    yield from (p.envvar for _, command in all_commands() for p in command.params if p.envvar)
    yield from (f"FITD_MAX_{name.upper()}" for name in Limits.model_fields)
    constants = (node.value for node in source_nodes() if isinstance(node, ast.Constant))
    yield from (text for text in map(str, constants) if re.fullmatch(r"FITD(_[A-Z]+)+", text))


def prometheus_metrics():
    for node in source_nodes():
        match node:
            case ast.Call(
                func=ast.Name(id="Counter" | "Histogram" | "gauge"),
                args=[ast.Constant(value=name), _, *labels],
            ):
                yield name
                for part in (part for label in labels for part in ast.walk(label)):
                    if isinstance(part, ast.Constant):
                        yield f"{name} by {part.value}"


def python_names():
    for name in fitd.__all__:
        public = getattr(fitd, name)
        yield f"fitd.{name}"
        if inspect.isfunction(public) or name in ("Client", "FitdError"):  # fitd makes the others.
            yield from parameters(f"fitd.{name}", public)
        if inspect.isclass(public):
            yield from members(f"fitd.{name}", public)
    for name, error in inspect.getmembers(fitd.errors, inspect.isclass):
        if issubclass(error, fitd.FitdError):
            yield from (f"fitd.errors.{name} is a {base.__name__}" for base in error.__bases__)


def members(prefix, cls):
    for base in (base for base in cls.__mro__ if base.__module__.startswith("fitd.")):
        assigned = re.findall(r"self\.(\w+) = ", inspect.getsource(base))
        for name in [*vars(base), *inspect.get_annotations(base), *assigned]:
            if not name.startswith("_"):
                yield f"{prefix}.{name}"
                if inspect.isfunction(method := getattr(cls, name, None)):
                    yield from parameters(f"{prefix}.{name}", method)


def parameters(prefix, function):
    params = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    for number, param in enumerate(params, 1):
        position = f"{number}: " if param.kind < param.VAR_POSITIONAL else ""
        yield f"{prefix}({position}{param.replace(annotation=param.empty)})"


if __name__ == "__main__":
    PINNED.write_text("".join(f"{line}\n" for line in sorted(pinned() | surface())))
