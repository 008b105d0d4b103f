"""The files that a chat job starts from, and those that it leaves for download."""

import json
import tempfile
import time
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import pydantic_core

from fitd import bundle
from fitd.chat import weights
from fitd.chat_bundle import ADAPTER_FOLDER, MODEL_FOLDER, UnpackedBundle
from fitd.preprocessing.subwords import TOKENIZER_FILE
from fitd.protocol.plan import ChatModel
from fitd.protocol.training import Claim
from workers.data.dataset import Array
from workers.messages import Train

_WEIGHTS, _INDEX = "model.safetensors", "model.safetensors.index.json"
_SHARD_BYTES = 2**31
"""A merged model is written in files of about this size, so that no host holds all of it."""

Files = dict[str, Path]
"""By their names in a folder or an archive."""


@dataclass(frozen=True)
class StartingModel:
    """The pretrained model's files, or those in the bundle of `init_from`."""

    model: ChatModel
    weight_files: list[Path]
    settings: Files
    """The tokenizer, `config.json` and the like."""
    parent: UnpackedBundle | None = None

    @classmethod
    def of(cls, request: Train) -> Self:
        plan, paths = request.claim.data, request.paths
        model = plan.chat_model
        assert model
        if plan.inheritance:
            parent = UnpackedBundle.unpack(
                paths[plan.inheritance.bundle], request.folder / "parent"
            )
            files = sorted(parent.model_folder.iterdir())
            settings = {f.name: f for f in files if ".safetensors" not in f.name}
            return cls(model, [f for f in files if f.suffix == ".safetensors"], settings, parent)
        assert model.tokenizer
        settings = {name: paths[file] for name, file in model.settings.items()}
        settings[TOKENIZER_FILE] = paths[model.tokenizer]
        return cls(model, [paths[file] for file in model.weights], settings)

    def base_weights(self) -> weights.Tensors:
        return weights.read_tensors(self.weight_files, self.model.architecture.shapes())


@dataclass(frozen=True)
class ChatArtifacts:
    claim: Claim
    start: StartingModel
    scratch: Path

    def write_weights(self, trained: Mapping[str, Array], path: Path, epoch: int) -> None:
        """Write what becomes `adapter.zip`, or without LoRA `model.safetensors`."""
        # The time gives each file a hash of its own, as in `export_model.save_weights`.
        metadata = {"epoch": str(epoch), "saved_at": str(time.time())}
        if not self.claim.spec.model.lora:
            weights.write_tensors(path, trained, metadata)
            return
        with self._temporary_folder() as folder:
            _write_zip(path, self._write_adapters(folder, trained, metadata))

    def write_model(self, folder: Path, trained: Mapping[str, Array], epoch: int) -> None:
        """Write the weights, `preprocessing.json` and `bundle.zip`."""
        claim, lora = self.claim, self.claim.spec.model.lora
        preprocessing = folder / "preprocessing.json"
        preprocessing.write_bytes(pydantic_core.to_json(claim.data.preprocessing, indent=1))
        self.write_weights(trained, own := folder / ("adapter.zip" if lora else _WEIGHTS), epoch)
        with self._temporary_folder() as scratch:
            if lora:
                model = self.start.settings | _name_shards(self.start.weight_files, scratch)
                adapter = self._write_adapters(scratch, trained, {})
            else:
                model, adapter = self._float32_settings(scratch) | {_WEIGHTS: own}, {}
            files = {preprocessing.name: preprocessing}
            files |= {f"{MODEL_FOLDER}/{name}": file for name, file in model.items()}
            files |= {f"{ADAPTER_FOLDER}/{name}": file for name, file in adapter.items()}
            spec, described = claim.spec.model_dump(mode="json"), self.start.model.describe()
            bundle.write(folder / "bundle.zip", files, spec, chat_model=described)

    def write_merged(self, path: Path, tensors: weights.Tensors) -> None:
        """Write `huggingface.zip`. It is in float32, since bfloat16 would round adapters away."""
        with self._temporary_folder() as scratch:
            shards: list[Path] = []
            for index, shard in enumerate(_group_into_shards(tensors)):
                shards.append(scratch / f"{index}.safetensors")
                weights.write_tensors(shards[-1], shard)
            _write_zip(path, self._float32_settings(scratch) | _name_shards(shards, scratch))

    def _write_adapters(
        self, scratch: Path, adapters: Mapping[str, Array], metadata: Mapping[str, str]
    ) -> Files:
        lora, model, folder = self.claim.spec.model.lora, self.start.model, scratch / ADAPTER_FOLDER
        assert lora
        base: weights.BaseName | None = weights.BaseName(model.name, model.commit)
        if parent := self.start.parent:  # Weights that an earlier job changed are on no hub.
            base = weights.read_base(parent.folder / ADAPTER_FOLDER) if parent.lora else None
        weights.write_adapters(folder, adapters, lora, base, metadata)
        return {file.name: file for file in folder.iterdir()}

    def _float32_settings(self, scratch: Path) -> Files:
        """Return the settings for weights in float32, with which generating ends with the turn."""
        settings = dict(self.start.settings)
        changes: dict[str, dict[str, object]] = {
            "config.json": {"dtype": "float32", "torch_dtype": "float32"},
            "generation_config.json": {"eos_token_id": self.start.model.template.stop_ids},
        }
        for name, changed in changes.items():
            values = json.loads(settings[name].read_bytes()) if name in settings else {}
            values.pop("_from_model_config", None)  # With it, config.json would take precedence.
            settings[name] = scratch / name
            settings[name].write_text(json.dumps(values | changed, indent=2), encoding="utf-8")
        return settings

    @contextmanager
    def _temporary_folder(self) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(dir=self.scratch) as name:
            yield Path(name)


def _group_into_shards(tensors: weights.Tensors) -> Iterator[dict[str, Array]]:
    shard: dict[str, Array] = {}
    for name, values in tensors:
        if sum(array.nbytes for array in shard.values()) > _SHARD_BYTES:
            yield shard
            shard = {}
        shard[name] = values
    yield shard


def _name_shards(shards: Sequence[Path], scratch: Path) -> Files:
    """Return safetensors files by the names that Transformers expects, with any index."""
    import safetensors

    if len(shards) == 1:
        return {_WEIGHTS: shards[0]}
    files = {f"model-{n:05}-of-{len(shards):05}.safetensors": s for n, s in enumerate(shards, 1)}
    weight_map: dict[str, str] = {}
    for name, shard in files.items():
        with safetensors.safe_open(shard, framework="numpy") as opened:
            weight_map |= dict.fromkeys(opened.keys(), name)
    metadata = {"total_size": sum(shard.stat().st_size for shard in shards)}
    (scratch / _INDEX).write_text(json.dumps({"metadata": metadata, "weight_map": weight_map}))
    return files | {_INDEX: scratch / _INDEX}


def _write_zip(path: Path, files: Files) -> None:
    with zipfile.ZipFile(path, "w", strict_timestamps=False) as archive:
        for name, file in files.items():
            archive.write(file, name)
