"""Every change that fitd makes to Keras's behaviour.

Importing this module checks that the installed Keras still has what the patches rely on. It then
applies the patches that hold for the whole process, plugins' layers included. Those stop Keras from
choosing an accelerator's own kernels where they fail or compute something else.

`patch_layers` changes the layers of one model, so that they read the current `StepContext`. Without
it, a layer sees only its replica's rows of a batch, counts padding rows, and keeps its own random
state. The same spec would then train differently on a CPU and on a TPU.
"""

import inspect
from collections.abc import Callable
from functools import cache, partial, reduce, wraps
from typing import Any

import keras
from keras import ops

from fitd.errors import UnavailableError
from workers.modeling.step_context import current_context
from workers.modeling.tensors import Tensor

_ON_TENSORFLOW = keras.backend.backend() == "tensorflow"

# Each function that a patch relies on, with the parameters that it must take and the attributes
# that it must use. Callers are listed too: a replacement does nothing once Keras stops calling it.
_TARGETS = {
    "src.backend.ops.nn.dot_product_attention": ["flash_attention"],
    "layers.MultiHeadAttention._compute_attention": ["nn", "dot_product_attention"],
    "src.backend.rnn.lstm": ["mask"],
    "src.backend.rnn.gru": ["mask", "bias"],
    "src.backend.rnn.bidirectional_lstm": [],
    "layers.LSTM.inner_loop": ["rnn", "lstm", "NotImplementedError"],
    "layers.GRU.inner_loop": ["rnn", "gru", "NotImplementedError"],
    "layers.Bidirectional._call_fused_lstm": ["rnn", "bidirectional_lstm"],
    "Layer._flatten_layers": ["include_self", "recursive"],
    "Optimizer.add_optimizer_variables": ["add_variable_from_reference"],
    "random.SeedGenerator.next": ["ordered"],
    "layers.BatchNormalization._moments": ["inputs", "mask"],
    "layers.BatchNormalization.call": ["_moments"],
    "layers.Normalization.finalize_state": ["adapt_mean", "adapt_variance", "_broadcast_shape"],
    "layers.Normalization.call": ["invert"],
    "layers.TimeDistributed.call": ["inputs"],
    "layers.EinsumDense.call": ["kernel", "bias", "activation"],
    "src.saving.saving_lib.get_attr_skipset": ["obj_type"],
    "src.saving.saving_lib._walk_saveable": ["get_attr_skipset"],
    # `backbones` relies on these.
    "layers.Dense.call": ["activation"],
    "layers.Conv2D.call": ["activation"],
    "Layer._lock_state": ["_tracker", "lock"],
    "Variable._deferred_initialize": ["_initializer"],
    "StatelessScope.__exit__": ["initialize_all_variables"],
}
if _ON_TENSORFLOW:
    _TARGETS["Optimizer._backend_update_step"] = ["_all_reduce_sum_gradients"]


def check_targets() -> None:
    """Raise UnavailableError if this version of Keras lacks something that a patch relies on."""
    for path, names in _TARGETS.items():
        try:
            code = inspect.unwrap(reduce(getattr, path.split("."), keras)).__code__
        except AttributeError:
            raise _unsupported(f"keras.{path} is gone") from None
        if missing := set(names) - {*code.co_varnames, *code.co_names, *code.co_cellvars}:
            raise _unsupported(f"keras.{path} no longer has `{min(missing)}`")


def _unsupported(reason: str) -> UnavailableError:
    return UnavailableError(
        f"fitd cannot train correctly with Keras {keras.__version__}: {reason}. Install the "
        "version of Keras that fitd's requirements name."
    )


def _disable_unsafe_kernels() -> None:
    backend = keras.src.backend
    backend.ops.nn.dot_product_attention = _without_flash(backend.ops.nn.dot_product_attention)
    if _ON_TENSORFLOW:
        # cuDNN asserts, at run time, that rows are padded on the right and that none is empty.
        for name in ("lstm", "gru"):
            _use_plain_loop(name, when=lambda arguments: arguments["mask"] is not None)
    else:
        # JAX's cuDNN LSTM has no bfloat16, cannot be sharded across devices, and returns the
        # steps of `go_backwards` in a different order than the plain loop does.
        for name in ("lstm", "bidirectional_lstm"):
            _use_plain_loop(name, when=lambda arguments: True)
        # For a GRU with no bias Keras creates a float32 one, which fails with a bfloat16 state.
        _use_plain_loop("gru", when=lambda arguments: arguments["bias"] is None)


def _without_flash(attention: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Wrap Keras's attention function so that it never uses flash attention.

    On a TPU that is the Splash kernel. It cannot be sharded across chips, and the way Keras calls
    it makes it causal and unscaled. Keras's own switch applies to one thread only.
    """

    @wraps(attention)
    def patched(*args: Any, **kwargs: Any) -> Tensor:
        return attention(*args, **kwargs | {"flash_attention": False})

    return patched


def _use_plain_loop(kernel: str, *, when: Callable[[dict[str, Any]], bool]) -> None:
    """Make a fused recurrent kernel raise NotImplementedError for the arguments that `when` picks.

    The Keras layer then falls back on a plain loop over its cell.
    """
    fused = getattr(keras.src.backend.rnn, kernel)

    @wraps(fused)
    def patched(*args: Any, **kwargs: Any) -> Any:
        if when(inspect.signature(fused).bind(*args, **kwargs).arguments):
            raise NotImplementedError
        return fused(*args, **kwargs)

    setattr(keras.src.backend.rnn, kernel, patched)


def _cache_saving_attributes() -> None:
    """Keras looks up the attributes that saving skips under another key than it stores them.

    It therefore builds a new layer or optimizer for each object that it saves, to list them again.
    """
    saving = keras.src.saving.saving_lib
    saving.get_attr_skipset = cache(saving.get_attr_skipset)


def patch_optimizer(optimizer: keras.Optimizer) -> None:
    """Stop the optimizer from all-reducing gradients, which `TrainStep` has already done."""
    optimizer._all_reduce_sum_gradients = lambda gradients_and_variables: gradients_and_variables


def patch_layers(root: keras.Layer) -> None:
    """Make a layer and its sublayers read the current `StepContext`. No weight is changed."""
    for layer in root._flatten_layers():
        for generator in vars(layer).values():
            if isinstance(generator, keras.random.SeedGenerator):
                generator.next = partial(_next_seed, unsigned=generator.state.dtype == "uint32")
        if layer.activity_regularizer:
            layer.activity_regularizer = partial(_masked_penalty, layer.activity_regularizer)
        if getattr(layer, "use_cudnn", None) is True:
            layer.use_cudnn = "auto"  # Otherwise the plain loop would be an error.
        match layer:
            case keras.layers.BatchNormalization():
                layer._moments = partial(_global_moments, layer)
            case keras.layers.Normalization(input_mean=None):
                layer.call = partial(_normalize, layer)
            case keras.layers.TimeDistributed(layer=keras.layers.Dense() as dense):
                # Keras would call it once for each time step, but Dense takes them all at once.
                layer.call = lambda inputs, dense=dense, **_: dense.call(inputs)
            case keras.layers.EinsumDense(bias_axes=None) if shape := _broadcast_shape(layer):
                # As an einsum, this would be a matrix product of size 1 for each weight.
                layer.call = partial(_scale, layer, shape)


def _broadcast_shape(layer: keras.layers.EinsumDense) -> list[int] | None:
    """Return the kernel's shape for a plain multiplication, if that is all that the layer does."""
    inputs, kernel, outputs = layer.equation.replace("->", ",").split(",")
    if inputs != outputs or "." in inputs or [a for a in inputs if a in kernel] != list(kernel):
        return None
    return [layer.kernel.shape[kernel.index(axis)] if axis in kernel else 1 for axis in inputs]


def _scale(layer: keras.layers.EinsumDense, shape: list[int], inputs: Tensor, **_: Any) -> Tensor:
    return layer.activation(inputs * ops.reshape(layer.kernel, shape))


def _next_seed(ordered: bool = True, *, unsigned: bool) -> Tensor:
    return ops.cast(current_context().next_seed(), "uint32" if unsigned else "int32")


def _row_mask(like: Tensor) -> Tensor:
    """Return the mask of real rows, shaped `(rows, 1, ...)` to broadcast against `like`."""
    return ops.reshape(current_context().mask, (-1,) + (1,) * (len(like.shape) - 1))


def _masked_penalty(penalty: Callable[[Tensor], Tensor], outputs: Tensor) -> Tensor:
    """Penalize the real rows only. Keras then divides by all rows, so this compensates for it."""
    row_mask = _row_mask(outputs)
    total = penalty(ops.cast(outputs, "float32") * row_mask)
    return total * outputs.shape[0] / ops.maximum(ops.sum(row_mask), 1)


def _normalize(layer: keras.Layer, inputs: Tensor) -> Tensor:
    """Normalize with the layer's current weights. Keras uses a copy that a restore would miss."""
    mean, variance = (
        ops.reshape(ops.cast(weight, layer.compute_dtype), layer._broadcast_shape)
        for weight in (layer.adapt_mean, layer.adapt_variance)
    )
    inputs = ops.cast(inputs, layer.compute_dtype)
    deviation = ops.maximum(ops.sqrt(variance), keras.config.epsilon())
    return mean + inputs * deviation if layer.invert else (inputs - mean) / deviation


def _global_moments(layer: keras.Layer, inputs: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    """Return batch normalization's mean and variance over the real rows of all replicas."""
    rank, row_mask = len(inputs.shape), _row_mask(inputs)
    inner_axes = [axis for axis in range(1, rank) if axis != layer.axis % rank]
    step_mask = None if mask is None else ops.cast(mask[..., None], inputs.dtype)

    def global_sum(values: Tensor) -> Tensor:
        values = values if step_mask is None else values * step_mask
        # Masking each row's sum, and not each value, saves a pass over the activations.
        rows = ops.sum(values, inner_axes, keepdims=True) if inner_axes else values
        return current_context().all_reduce(ops.sum(rows * row_mask, axis=0, keepdims=True))

    positions = [size if axis in inner_axes else 1 for axis, size in enumerate(inputs.shape)]
    real = global_sum(ops.ones(positions, inputs.dtype))
    count = ops.maximum(real, 1)
    mean = global_sum(inputs) / count
    # The variance's derivative with respect to the mean is zero, so none needs to be computed.
    variance = global_sum(ops.square(inputs - ops.stop_gradient(mean))) / count
    # With accumulation, a batch may be all padding. It must leave the moving averages as they are.
    is_empty = ops.reshape(real, (-1,)) == 0
    return (
        ops.where(is_empty, ops.cast(layer.moving_mean, mean.dtype), ops.reshape(mean, (-1,))),
        ops.where(
            is_empty, ops.cast(layer.moving_variance, mean.dtype), ops.reshape(variance, (-1,))
        ),
    )


check_targets()
_disable_unsafe_kernels()
_cache_saving_attributes()
