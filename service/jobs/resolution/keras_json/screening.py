"""Refusing code and references to it, wherever they are: also in parts that are never read."""

import re
from typing import Any

from fitd.spec.base import MOST_ITEMS
from service.jobs.resolution.keras_json.entries import PLUGIN, Entry

_KERAS = re.compile(r"(keras|tf_keras|tensorflow\.keras|tensorflow\.python\.keras)(\.\w+)*")
_NAMED_FUNCTIONS = re.compile(r"(tf_)?keras\.(src\.)?(losses|metrics|activations)(\.\w+)*")
_CODE = {"Lambda", "__lambda__", "TFSMLayer", "TorchModuleWrapper", "JaxLayer", "FlaxLayer"}
_PLACE = re.compile(r"://|^\s*([/\\~]|\.\.?[/\\]|[A-Za-z]:[/\\]|(file|data):)|[/\\].*\.\w+$")


def screen(entry: Entry, levels: int) -> None:
    value = entry.value
    if isinstance(value, str) and _PLACE.search(value[:1000]):
        raise entry.refusal(
            "It names a file or an address, and fitd opens none. Upload data as a dataset, and "
            "start from trained weights with `init_from`."
        )
    if not isinstance(value, dict | list):
        return
    if not levels:
        raise entry.refusal("It nests deeper than any model does.", "limit_exceeded")
    if len(value) > MOST_ITEMS:
        raise entry.refusal(f"It lists over {MOST_ITEMS:,} items. Give fewer.", "limit_exceeded")
    if isinstance(value, dict) and (fault := _fault(value)):
        raise entry.refusal(f"{fault}, and a spec runs no code. Use Keras's own layers, {PLUGIN}")
    for key in value if isinstance(value, dict) else range(len(value)):
        if isinstance(value[key], str | dict | list):
            screen(entry.child(key), levels - 1)


def _fault(thing: dict[str, Any]) -> str | None:
    kind, module = str(thing.get("class_name")), thing.get("module")
    if kind in _CODE:
        return f"{kind.strip('_').replace('lambda', 'A lambda')} holds code"
    if kind == "function" and not _NAMED_FUNCTIONS.fullmatch(str(module)):
        return f"It names the function {str(thing.get('config'))[:100]!r}"
    if module is not None and not _KERAS.fullmatch(str(module)):
        return f"It comes from the module {str(module)[:100]!r}"
    registered = thing.get("registered_name")
    if ">" in kind or (registered and (module is None or ">" in str(registered))):
        return f"{str(registered or kind)[:100]!r} is a custom class"
    return None
