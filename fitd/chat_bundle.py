"""The files in a chat model's `bundle.zip`.

bundle.json          as in any bundle, with the `ChatModel` under `chat_model`
preprocessing.json
model/               a folder that Transformers loads: safetensors, tokenizer and settings
adapter/             with LoRA, a folder that PEFT loads. `model/` then has the frozen weights
"""

import json
import math
import zipfile
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Self

from fitd import memory
from fitd.chat import weights
from fitd.protocol.plan import ChatModel
from fitd.spec.pretrained import Lora

MODEL_FOLDER, ADAPTER_FOLDER = "model", "adapter"


def read_model(path: str | PathLike[str]) -> ChatModel | None:
    """Return what a bundle says about its chat model, or None if this is no chat model's bundle."""
    try:
        with zipfile.ZipFile(path) as archive:
            described = json.loads(archive.read("bundle.json")).get("chat_model")
    except (zipfile.BadZipFile, KeyError):
        return None
    return ChatModel.model_validate(described) if described else None


def weight_bytes(model: ChatModel) -> int:
    """Return the memory that a model takes to generate. That is in float32, whatever is stored."""
    return 4 * model.architecture.parameters


def loading_bytes(model: ChatModel) -> int:
    """Return the peak while it is loaded, as its largest tensor is read, converted and merged."""
    return weight_bytes(model) + 3 * 4 * max(map(math.prod, model.architecture.shapes().values()))


def require_memory(model: ChatModel) -> None:
    """Raise UnavailableError unless this host has the memory to load the model."""
    memory.require_free(
        loading_bytes(model),
        f"A chat model of {model.architecture.parameters:,} parameters",
        "Use a machine with more memory, or take the model to a serving engine such as vLLM.",
    )


@dataclass(frozen=True)
class UnpackedBundle:
    folder: Path
    model: ChatModel
    lora: Lora | None

    @classmethod
    def unpack(cls, path: str | PathLike[str], folder: Path) -> Self:
        """Extract a bundle into `folder`, which must last as long as its weights are read."""
        with zipfile.ZipFile(path) as archive:
            archive.extractall(folder)
        manifest = json.loads((folder / "bundle.json").read_bytes())
        lora = manifest["spec"]["model"].get("lora")
        model = ChatModel.model_validate(manifest["chat_model"])
        return cls(folder, model, Lora.model_validate(lora) if lora else None)

    @property
    def model_folder(self) -> Path:
        return self.folder / MODEL_FOLDER

    def base_weights(self) -> weights.Tensors:
        files = sorted(self.model_folder.glob("*.safetensors"))
        return weights.read_tensors(files, self.model.architecture.shapes())

    def adapters(self) -> dict[str, weights.Floats]:
        if self.lora is None:
            return {}
        return weights.read_adapters(
            self.folder / ADAPTER_FOLDER, self.model.architecture, self.lora
        )

    def merged_weights(self) -> weights.Tensors:
        """Yield the weights of the tuned model, with any adapters merged into them."""
        base = self.base_weights()
        return weights.merge_adapters(base, self.adapters(), self.lora) if self.lora else base
