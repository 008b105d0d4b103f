"""Rewrites a model's layers so that one set of them computes several members at once.

A *member* is one of the copies of a model that `folds` trains. In a *stacked* model every weight
and every activation has an axis for the members, so a Dense layer becomes one batched matrix
product. Members never affect each other.
"""

from dataclasses import replace
from string import ascii_lowercase

from fitd.spec import optimizers
from fitd.spec.layers import calls, core, merging, reshaping
from fitd.spec.layers.base import Layer, Node

_WITHOUT_WEIGHTS = (
    core.Identity, core.Activation, core.ReLU, core.LeakyReLU, core.ELU, core.Softmax,
    core.Rescaling, core.Dropout, core.AlphaDropout, core.GaussianDropout, core.GaussianNoise,
    reshaping.Flatten, reshaping.Reshape, merging.Concatenate, calls.Operation,
)  # fmt: skip
_COUPLING_ARGUMENTS = ("activity_regularizer", "kernel_constraint", "bias_constraint")


def why_not_stackable(node: Node) -> str | None:
    """Return what keeps a layer from being stacked, or None if nothing does."""
    layer = node.layer
    match layer:
        case core.Dense() | core.EinsumDense():
            return next((name for name in _COUPLING_ARGUMENTS if getattr(layer, name, None)), None)
        case merging.ElementwiseMerge():
            suits = len({len(shape) for shape in node.input_shapes}) == 1
        case _:
            suits = type(layer) in _WITHOUT_WEIGHTS
    return None if suits else layer.type


def why_members_would_interact(optimizer: optimizers.Optimizer) -> str | None:
    """Return the optimizer's setting that takes a norm over a whole weight, if it has one."""
    if isinstance(optimizer, optimizers.Lamb | optimizers.Adafactor):
        return optimizer.type
    return next(
        (name for name in ("clipnorm", "global_clipnorm") if getattr(optimizer, name)), None
    )


def stack(node: Node, members: int, *, members_first: bool) -> Node:
    """Return a layer for activations of shape `(rows, members, ...)`.

    With `members_first` they are `(members, rows, ...)`, which needs no transposes between matrix
    products. Either way a weight holds the members' values one after the other.
    """
    layer = node.layer
    if isinstance(layer, core.Dense):
        layer = _as_einsum(layer, len(node.shape))
    second_axis = None if members_first else members
    match layer:
        case core.EinsumDense():
            layer = _add_member_axis(layer, members_first=members_first)
        case reshaping.Flatten() | reshaping.Reshape():
            layer = reshaping.Reshape.model_construct(
                type="Reshape", target_shape=[second_axis or -1, *node.shape]
            )
        case merging.Concatenate(axis=axis) | calls.Operation(axis=axis) if axis > 0:
            layer = layer.model_copy(update={"axis": axis + 1})
    return replace(node, layer=layer, shape=(second_axis, *node.shape))  # type: ignore[arg-type]


def _as_einsum(dense: core.Dense, rank: int) -> core.EinsumDense:
    axes = "bstuv"[:rank]
    shared = {name: value for name, value in dense if name in core.EinsumDense.model_fields}
    return core.EinsumDense(
        **shared,
        equation=f"{axes}f,fd->{axes}d",
        output_shape=dense.units,
        bias_axes="d" if dense.use_bias else None,
    )


def _add_member_axis(layer: core.EinsumDense, *, members_first: bool) -> Layer:
    member = next(letter for letter in ascii_lowercase if letter not in layer.equation)
    inputs, kernel, outputs = layer.equation.replace("->", ",").split(",")
    leading = member + inputs[0] if members_first else inputs[0] + member
    update = {
        "equation": f"{leading}{inputs[1:]},{member}{kernel}->{leading}{outputs[1:]}",
        "bias_axes": layer.bias_axes and member + layer.bias_axes,
        # The members' own initial weights replace these.
        "kernel_initializer": "zeros",
        "bias_initializer": "zeros",
    }
    return layer.model_copy(update=update)
