"""Chat models' bundles, made without training."""

import hashlib
import tempfile
from pathlib import Path

from fitd import bundle
from fitd.chat.template import ChatTemplate
from fitd.chat.weights import write_adapters
from fitd.preprocessing.chat import Chat
from fitd.preprocessing.document import Preprocessing
from fitd.protocol.plan import ChatModel
from fitd.spec.pretrained import Lora
from tests.support import tiny_decoders


def describe(folder):
    """Return the `ChatModel` and the preprocessing of a folder from `tiny_decoders.write`."""
    decoder = tiny_decoders.read_architecture(folder)
    template = ChatTemplate(
        source=tiny_decoders.GEMMA_TEMPLATE if decoder.is_gemma else tiny_decoders.TEMPLATE,
        special_tokens={"bos_token": "<bos>"},
        stop_ids=(tiny_decoders.EOS_ID, tiny_decoders.END_OF_TURN_ID),
    )
    about = {"name": folder.name, "commit": "0" * 40, "license": "apache-2.0"}
    sha256 = hashlib.sha256((folder / "tokenizer.json").read_bytes()).hexdigest()
    chat = Chat(template=template, tokenizer_sha256=sha256)
    model = ChatModel(**about, architecture=decoder, template=template)
    return model, Preprocessing(inputs={}, outputs={}, chat=chat)


def write_bundle(path, folder, seed=0, never_stops=False):
    """Write the bundle of the model in `folder` with random adapters, and return `path`."""
    model, preprocessing = describe(folder)
    if never_stops:
        template = model.template.model_copy(update={"stop_ids": ()})
        model = model.model_copy(update={"template": template})
    lora = model.architecture.complete_lora(Lora(rank=2, alpha=1))
    adapters = tiny_decoders.random_weights(model.architecture.adapter_shapes(lora), seed)
    tuned = {"pretrained": model.name, "tune": "lora", "lora": lora.model_dump(), "layers": []}
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        write_adapters(scratch / "adapter", adapters, lora, None)
        (scratch / "preprocessing.json").write_text(preprocessing.model_dump_json())
        files = {str(file.relative_to(scratch)): file for file in scratch.rglob("*.*")}
        files |= {f"model/{file.name}": file for file in folder.iterdir()}
        bundle.write(path, files, {"model": tuned}, chat_model=model.describe())
    return path
