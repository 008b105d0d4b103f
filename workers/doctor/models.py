"""The small models that `--verify` trains: every preset, and what accelerators run differently."""

from typing import Any

from fitd.forecaster_layers import build_layers
from fitd.preprocessing.features import Number
from fitd.preprocessing.horizon import Horizon
from fitd.preprocessing.panel import Panel
from fitd.spec.base import INPUT, OUTPUT, Shape
from fitd.spec.presets import PRESETS, Samples
from workers.modeling.model_config import ModelConfig

VOCABULARY_SIZE = 20

_VECTOR = Samples((12,), is_sequence=False)
_IMAGE = Samples((8, 8, 3), is_sequence=False)
_SERIES = Samples((6, 4), is_sequence=True)
_TOKENS = Samples((128,), is_sequence=True, vocabulary=VOCABULARY_SIZE)
"""At a multiple of 128 steps, Keras would take a TPU's own attention kernel."""

PANEL = Panel(
    features=[Number(column=name, fill=0, mean=0, std=1) for name in ("sales", "price", "size")],
    targets=1,
    keys=[],
    known=["price"],
    static=["size"],
    clock=None,
    cycles=["week"],
    window=6,
    ahead=2,
)
HORIZON = Horizon(steps=[1, 2], relative=True, every_step=False, season=3, quantiles=[0.9])

_PRESETS: dict[str, tuple[Samples, dict[str, Any]]] = {
    "tabular": (_VECTOR, {"units": [16], "input_dropout": 0}),
    "mlp": (_VECTOR, {"units": [16]}),
    "cnn": (_IMAGE, {"filters": [8], "units": 16, "batch_normalization": True}),
    "lstm": (_SERIES, {"units": [8]}),
    "gru": (_SERIES, {"units": [8]}),
    "resnet": (_IMAGE, {"filters": [8], "blocks": 1}),
    "transformer": (_SERIES, {"units": 16, "heads": 2, "blocks": 1}),
}
_EMBEDDING = {"type": "Embedding", "input_dim": VOCABULARY_SIZE, "output_dim": 8}
_ATTENTION = [
    # Large values, so that wrongly scaled or masked scores change the outputs clearly.
    {**_EMBEDDING, "embeddings_initializer": {"type": "RandomNormal", "stddev": 2}},
    {"type": "MultiHeadAttention", "num_heads": 2, "key_dim": 8},
    # Keep one step, and do not pool: on a CPU, TensorFlow's bfloat16 sum of 128 is too inexact.
    {"type": "Cropping1D", "cropping": [63, 64]},
    "Flatten",
]
_MASKED = [
    {**_EMBEDDING, "mask_zero": True},
    {"type": "LSTM", "units": 8},
    {"type": "GRU", "units": 8, "inputs": "embedding"},
    {"type": "Concatenate", "inputs": ["lstm", "gru"]},
]


def configs() -> dict[str, ModelConfig]:
    """Return the models by title. None has dropout, since its masks differ between devices."""
    return {
        **{f"The preset {name}": _preset(name, dropout=0) for name in PRESETS.members},
        "Attention over 128 steps": _model_config(_TOKENS.shape, "int32", _ATTENTION),
        "A masked LSTM and GRU": _model_config((10,), "int32", _MASKED),
    }


def with_dropout() -> ModelConfig:
    return _preset("cnn", dropout=0.3)


def _preset(name: str, dropout: float) -> ModelConfig:
    if name == "forecaster":
        return _model_config(
            tuple(PANEL.shape), "float32", build_layers(PANEL, HORIZON, [16], dropout, 4)
        )
    samples, arguments = _PRESETS[name]
    preset = PRESETS.members[name].model_validate({"preset": name, "dropout": dropout, **arguments})
    return _model_config(samples.shape, "float32", preset.hidden_layers(samples))


def _model_config(shape: Shape, dtype: str, layers: list[Any]) -> ModelConfig:
    output = {
        "target": {"kind": "classes", "source": {"column": "label"}, "labels": [*"abc"]},
        "loss": "sparse_categorical_crossentropy",
        "metrics": ["accuracy"],
    }
    return ModelConfig.model_validate(
        {
            "inputs": {INPUT: {"shape": shape, "dtype": dtype}},
            "model": {"layers": [*layers, {"type": "Dense", "units": 3, "activation": "softmax"}]},
            "outputs": {OUTPUT: output},
            "optimizer": {"type": "SGD", "momentum": 0.9},
            "precision": "float32",
        }
    )
