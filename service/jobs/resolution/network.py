"""From `model`, or from nothing, to a stack of layers that fits the data."""

import math

from fitd.errors import InvalidInputError, pointer_to
from fitd.preprocessing.features import Tokens
from fitd.preprocessing.inputs import Arrays, Input, Series, Table
from fitd.preprocessing.outputs import Classes, Numbers
from fitd.spec import losses
from fitd.spec.base import Shape
from fitd.spec.job import JobSpec
from fitd.spec.layers.base import Layer
from fitd.spec.layers.convolution import Convolution, GlobalPooling, Pooling
from fitd.spec.layers.core import Dense, Embedding, Rescaling
from fitd.spec.layers.recurrent import Bidirectional, Recurrent
from fitd.spec.layers.reshaping import Flatten, Permute, Reshape
from fitd.spec.model import Cnn, Mlp, Preset, Rnn, Samples, Stack
from fitd.spec.summary import Summary, summarize, with_channel_axis
from service.jobs.preparation import Fitted, Wants
from service.limits import Limits

_SMALLEST_PICTURE = 16


def wants(spec: JobSpec) -> Wants:
    model = spec.model
    first = model.layers[0] if isinstance(model, Stack) else None
    embedding = first if isinstance(first, Embedding) else None
    return Wants(
        default_model=model is None,
        ids="always" if embedding else "never" if isinstance(model, Stack | Mlp) else "if_suited",
        ids_below=embedding.input_dim if embedding else None,
        scales_itself=isinstance(first, Rescaling),
        target_in_own_units=isinstance(spec.loss, losses.NEED_OWN_UNITS),
    )


def check_length(spec: JobSpec, limits: Limits) -> None:
    if isinstance(spec.model, Stack):
        _check_limit(len(spec.model.layers), limits, "layers", "/model/layers")


def resolve(spec: JobSpec, fitted: Fitted, limits: Limits) -> tuple[Stack, Summary]:
    samples = fitted.preprocessing.input
    model = spec.model or _default(samples)
    shape = _input_shape(model, tuple(samples.shape))
    layers = _expand(model, spec, fitted, shape) if isinstance(model, Preset) else model.layers
    if model.input_shape is None:
        shape = with_channel_axis(layers, shape)
    try:
        summary = summarize(layers, shape)
        _check_layers(layers, spec, samples)
    except InvalidInputError as error:
        if isinstance(model, Stack):
            raise
        raise InvalidInputError(
            f"The preset {model.preset!r} does not suit samples of shape {list(shape)}. "
            f"{error.detail}",
            pointer="/model/preset",
        ) from None
    if not summary.parameters:
        raise InvalidInputError("The model has no weights. Add a Dense layer.", pointer="/model")
    _check_limit(summary.parameters, limits, "parameters", "/model")
    _check_limit(summary.activations(), limits, "activations", "/model")
    return Stack(layers=layers, input_shape=list(shape)), summary


def _default(samples: Input) -> Preset:
    if _vocabulary(samples):
        return Cnn()
    if isinstance(samples, Series):
        return Rnn(preset="gru")
    shape = samples.shape
    is_picture = (len(shape) == 2 or (len(shape) == 3 and shape[2] <= 4)) and (
        min(shape[:2]) >= _SMALLEST_PICTURE
    )
    return Cnn() if is_picture or samples.kind == "images" else Mlp()


def _vocabulary(samples: Input) -> int | None:
    if isinstance(samples, Table) and isinstance(text := samples.features[0], Tokens):
        return max(len(text.tokenizer.vocabulary), 3)
    return samples.ids_below if isinstance(samples, Arrays) else None


def _input_shape(model: Stack | Preset, shape: Shape) -> Shape:
    if model.input_shape and math.prod(model.input_shape) != math.prod(shape):
        raise InvalidInputError(
            f"A sample has shape {list(shape)}, and its {math.prod(shape)} numbers do not fill "
            f"{model.input_shape}.",
            pointer="/model/input_shape",
        )
    return tuple(model.input_shape or shape)


def _expand(preset: Preset, spec: JobSpec, fitted: Fitted, shape: Shape) -> list[Layer]:
    samples, output = fitted.preprocessing.input, fitted.preprocessing.output
    every_step = isinstance(output, Numbers) and bool(output.horizon and output.horizon.every_step)
    if every_step and isinstance(preset, Cnn):
        raise InvalidInputError(
            "`train_every_step` needs an output at each step. Use the preset gru or lstm.",
            pointer="/model/preset",
        )
    vocabulary = _vocabulary(samples)
    if vocabulary and (text := fitted.filled_in.get("text")):
        vocabulary = text["max_tokens"]
    is_sequence = isinstance(samples, Series) or len(shape) == 1
    hidden = preset.hidden_layers(Samples(shape, is_sequence, vocabulary, every_step))
    if isinstance(output, Classes):
        return [*hidden, _class_head(spec.loss, len(output.labels))]
    if every_step or len(output.shape) == 1:
        return [*hidden, Dense(units=output.shape[-1])]
    return [*hidden, Dense(units=math.prod(output.shape)), Reshape(target_shape=output.shape)]


def _class_head(loss: losses.Loss | None, classes: int) -> Dense:
    single = classes == 2 and (loss is None or loss.needs == "flags")
    raw = isinstance(loss, losses.Hinge | losses.CategoricalHinge) or (
        isinstance(loss, losses.Crossentropy) and loss.from_logits
    )
    independent = single or isinstance(loss, losses.BinaryCrossentropy)
    activation = "linear" if raw else "sigmoid" if independent else "softmax"
    return Dense(units=1 if single else classes, activation=activation)


def _check_layers(layers: list[Layer], spec: JobSpec, samples: Input) -> None:
    forecast = spec.data.forecast
    for index, layer in enumerate(layers):
        if forecast and forecast.train_every_step and _looks_ahead(layer):
            raise InvalidInputError(
                f"With `train_every_step`, this {layer.type} would see the rows that it is to "
                'predict. Use a layer that runs forwards, or "padding": "causal".',
                pointer=pointer_to("model", "layers", index),
            )
        if isinstance(layer, Embedding) and (index or not _vocabulary(samples)):
            raise InvalidInputError(
                "An Embedding must come first, and takes text or arrays of whole numbers.",
                pointer=pointer_to("model", "layers", index),
            )
        if isinstance(layer, Convolution) and layer.groups > 1 and spec.accelerator == "tpu":
            raise InvalidInputError(
                "Grouped convolutions do not run under TPUStrategy. Use groups 1, or a GPU.",
                pointer=pointer_to("model", "layers", index, "groups"),
            )


def _looks_ahead(layer: Layer) -> bool:
    if isinstance(layer, Convolution):
        return layer.padding != "causal" and layer.kernel_size not in (1, [1])
    mixes_steps = isinstance(layer, Bidirectional | Pooling | GlobalPooling | Flatten | Permute)
    return mixes_steps or (isinstance(layer, Recurrent) and layer.go_backwards)


def _check_limit(count: int, limits: Limits, name: str, pointer: str) -> None:
    if count > (limit := getattr(limits, name)):
        raise InvalidInputError(
            f"The model has {count:,} {name}, and the limit is {limit:,}. Make it smaller, or "
            f"raise FITD_MAX_{name.upper()}.",
            code="limit_exceeded",
            pointer=pointer,
        )
