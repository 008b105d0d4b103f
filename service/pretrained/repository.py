"""What the hub and a folder have in common: a model's files, and how to describe them."""

import json
import re
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol, Self

import yaml

from fitd.chat.config import is_decoder, read_decoder
from fitd.errors import InvalidInputError
from fitd.pretrained.architectures import CONFIG_FILES, read_architecture
from fitd.protocol.files import StoredFile
from fitd.protocol.plan import Backbone, ChatModel
from service.limits import MIB, Limits
from service.pretrained import chat_files

NAME_POINTER, REVISION_POINTER = "/model/pretrained", "/model/revision"
CONFIG, TOKENIZER, README = "config.json", "tokenizer.json", "README.md"
WEIGHTS, INDEX = "model.safetensors", "model.safetensors.index.json"

MAX_TOKENIZER_BYTES, _MAX_TEXT_BYTES = 64 * MIB, 4 * MIB
_MAX_SHARDS, _MAX_BYTES_PER_PARAMETER = 100, 8
_SHARD_NAME = re.compile(r"\w[\w.-]{0,200}\.safetensors", re.ASCII)
_LICENSE_ENTRY = re.compile(r"^license:.*(?:\n *- .*)*", re.MULTILINE)


class FileKey(NamedTuple):
    """The parts of a model file's `StoredFile.key`. No key in the store begins like these."""

    origin: Literal["hub", "model-dir"]
    name: str
    filename: str
    commit: str = ""
    """Only for the hub."""

    def __str__(self) -> str:
        return ":".join(self).rstrip(":")

    @classmethod
    def parse(cls, key: str) -> Self:
        origin, *others = key.split(":")
        return cls("hub" if origin == "hub" else "model-dir", *others)


def is_model_file(file: StoredFile) -> bool:
    """Return whether this is one of a pretrained model's files, which are not in the store."""
    return file.key.startswith(("hub:", "model-dir:"))


class Repository(Protocol):
    """One version of a model's files. Every method may block."""

    name: str

    def has(self, filename: str) -> bool: ...

    def size(self, filename: str) -> int: ...

    def path(self, filename: str) -> Path:
        """Return a local copy of a small file."""

    def stored_file(self, filename: str) -> StoredFile:
        """Return a file's key, hash and size. Large files are not downloaded for this."""

    def commit(self, filenames: list[str]) -> str:
        """Return the version of the model that these files make up."""

    def license(self) -> str | None: ...


def describe(repository: Repository, limits: Limits) -> Backbone | ChatModel:
    """Read a model's small files, and check that it can be fine-tuned within the limits."""
    name = repository.name
    if not repository.has(CONFIG):
        raise InvalidInputError(
            f"{name} has no {CONFIG}. Choose a model that was saved by Transformers or timm.",
            code="model_unreadable",
            pointer=NAME_POINTER,
        )
    configs = {file: _read_json(repository, file) for file in CONFIG_FILES if repository.has(file)}
    if is_decoder(configs[CONFIG]):
        return _describe_chat_model(repository, configs[CONFIG], limits)
    architecture = read_architecture(name, configs)
    weights = _find_weights_within(repository, architecture.parameters, limits, "parameters")
    tokenizer = _find_tokenizer(repository) if architecture.modality == "text" else None
    return Backbone(
        name=name,
        commit=repository.commit([*configs, *weights, *([TOKENIZER] if tokenizer else [])]),
        license=repository.license(),
        architecture=architecture,
        weights=[repository.stored_file(file) for file in weights],
        tokenizer=tokenizer,
    )


def _describe_chat_model(
    repository: Repository, config: dict[str, Any], limits: Limits
) -> ChatModel:
    """The limit on the parameters that are trained is left to the job, which says how many are."""
    name, has = repository.name, repository.has
    decoder = read_decoder(name, config)
    parsed = {file: _read_json(repository, file) for file in chat_files.JSON_FILES if has(file)}
    settings, source = list(parsed), None
    if has(file := chat_files.TEMPLATE_FILE):
        settings.append(file)
        source = _small_file(repository, file, _MAX_TEXT_BYTES).read_text("utf-8-sig", "replace")
    template = chat_files.read_template(name, parsed, source)
    weights = _find_weights_within(repository, decoder.parameters, limits, "frozen_parameters")
    tokenizer = _find_tokenizer(repository)
    return ChatModel(
        name=name,
        commit=repository.commit([*settings, *weights, TOKENIZER]),
        license=repository.license(),
        architecture=decoder,
        template=template,
        weights=[repository.stored_file(file) for file in weights],
        tokenizer=tokenizer,
        settings={file: repository.stored_file(file) for file in settings},
    )


def read_license(repository: Repository) -> str | None:
    """Return the licence that the front matter of the model's README.md names."""
    if not repository.has(README) or repository.size(README) > _MAX_TEXT_BYTES:
        return None
    text = repository.path(README).read_text("utf-8-sig", errors="replace").lstrip()
    front_matter = text.partition("\n---")[0] if text.startswith("---") else ""
    # Only this entry is parsed, since benchmark results often make the rest very long.
    entry = _LICENSE_ENTRY.search(front_matter)
    try:
        names = yaml.load(entry[0][:500], yaml.BaseLoader)["license"] if entry else None
    except (yaml.YAMLError, TypeError, RecursionError):
        return None
    return format_license(names)


def format_license(names: object) -> str | None:
    """Return a model card's `license`, which is a name or a list of names, as one short line."""
    listed = names if isinstance(names, list) else [names]
    return ", ".join(n for n in listed if isinstance(n, str) and n.isprintable())[:200] or None


def unreadable(name: str, filename: str, fault: str) -> InvalidInputError:
    return InvalidInputError(
        f"The file {filename} of {name} {fault}. Choose another model or revision. If the model "
        "is under --model-dir, have the operator copy it there again.",
        code="model_unreadable",
        pointer=NAME_POINTER,
    )


def _find_weights_within(
    repository: Repository, parameters: int, limits: Limits, limit: str
) -> list[str]:
    """Do `_find_weights`, unless the model is over `limit`, the name of a field of `Limits`."""
    name, most = repository.name, getattr(limits, limit)
    cause = f"{name} has {parameters:,} parameters"
    if parameters <= most:
        weights = _find_weights(repository)
        if (size := sum(map(repository.size, weights))) <= _MAX_BYTES_PER_PARAMETER * most:
            return weights
        cause = f"The weights of {name} take {size:,} bytes"
    raise InvalidInputError(
        f"{cause}, and the limit is {most:,} parameters. Choose a smaller model, or raise "
        f"FITD_MAX_{limit.upper()}.",
        code="limit_exceeded",
        pointer=NAME_POINTER,
    )


def _find_weights(repository: Repository) -> list[str]:
    """Return the names of the safetensors files."""
    name = repository.name
    if repository.has(WEIGHTS):
        return [WEIGHTS]
    if not repository.has(INDEX):
        raise InvalidInputError(
            f"{name} has no {WEIGHTS}. fitd reads no other format, since a pickle such as "
            "pytorch_model.bin can run code. Choose a model or a revision with safetensors, or "
            "convert this one and put it under the service's --model-dir.",
            code="safetensors_missing",
            pointer=NAME_POINTER,
        )
    weight_map = _read_json(repository, INDEX).get("weight_map")
    listed = list(weight_map.values()) if isinstance(weight_map, dict) else []
    if not listed or not all(isinstance(s, str) and _SHARD_NAME.fullmatch(s) for s in listed):
        raise unreadable(name, INDEX, "does not list safetensors files in its own folder")
    if len(shards := sorted(set(listed))) > _MAX_SHARDS:
        raise unreadable(name, INDEX, f"lists more than {_MAX_SHARDS} files")
    if missing := [shard for shard in shards if not repository.has(shard)]:
        raise unreadable(name, missing[0], "is missing")
    return shards


def _find_tokenizer(repository: Repository) -> StoredFile:
    if not repository.has(TOKENIZER):
        raise InvalidInputError(
            f"{repository.name} has no {TOKENIZER}. Choose a model that has one, or save its "
            "tokenizer again with Transformers and put the model under the service's --model-dir.",
            code="tokenizer_missing",
            pointer=NAME_POINTER,
        )
    _small_file(repository, TOKENIZER, MAX_TOKENIZER_BYTES)
    return repository.stored_file(TOKENIZER)


def _read_json(repository: Repository, filename: str) -> dict[str, Any]:
    content = _small_file(repository, filename, _MAX_TEXT_BYTES).read_bytes()
    try:
        document = json.loads(content)
    except (ValueError, RecursionError) as error:
        line = f" at line {error.lineno}" if isinstance(error, json.JSONDecodeError) else ""
        raise unreadable(repository.name, filename, f"is not valid JSON{line}") from None
    if not isinstance(document, dict):
        raise unreadable(repository.name, filename, "is not a JSON object")
    return document


def _small_file(repository: Repository, filename: str, max_bytes: int) -> Path:
    if repository.size(filename) > max_bytes:
        raise unreadable(repository.name, filename, f"is larger than {max_bytes // MIB} MiB")
    return repository.path(filename)
