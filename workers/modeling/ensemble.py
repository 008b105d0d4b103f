"""The model that a job with `folds` leaves for download: the mean of its members' outputs.

It is made of Keras's own layers. If the members' layers can be stacked, it has each layer once,
with an axis for the members. Otherwise it holds a nested model for each: `fold_1`, `fold_2`, …
"""

from collections.abc import Mapping

import keras

from workers.data.dataset import Array
from workers.modeling import builder
from workers.modeling.model_config import ModelConfig
from workers.modeling.stacking import why_not_stackable
from workers.modeling.tensors import on_host, one_or_list
from workers.modeling.variable_paths import weights_by_path


def build_ensemble(member: ModelConfig, members: int) -> keras.Model:
    """Build the averaged model. Its weights mean nothing until `set_member_weights` is called."""
    with on_host():
        if not any(map(why_not_stackable, member.nodes())):
            return builder.build_stacked_mean(member, members)
        models = [builder.build_export_model(member, 0, _member_name(i)) for i in range(members)]
        inputs = [keras.Input(x.shape[1:], dtype=x.dtype, name=x.name) for x in models[0].inputs]
        by_member = [keras.tree.flatten(model(one_or_list(inputs))) for model in models]
        means = [
            keras.layers.Average(name=builder.mean_layer_name(name))(list(values))
            for name, values in zip(member.outputs, zip(*by_member, strict=True), strict=True)
        ]
        return keras.Model(one_or_list(inputs), one_or_list(means), name="model")


def set_member_weights(ensemble: keras.Model, weights: Mapping[str, Array]) -> None:
    """Assign weights that are keyed by their paths in a member, and have the members on axis 0."""
    nested = _nested_members(ensemble)
    for index, model in enumerate(nested):
        for path, variable in weights_by_path(model).items():
            variable.assign(weights[path][index])
    for path, variable in {} if nested else weights_by_path(ensemble).items():
        variable.assign(weights[path].reshape(variable.shape))


def get_layer_weights(ensemble: keras.Model, layer: str, member: int) -> list[Array]:
    """Return one member's weights of a layer. They may have further axes of length 1."""
    if nested := _nested_members(ensemble):
        return list(nested[member].get_layer(layer).get_weights())
    return [weight[member] for weight in ensemble.get_layer(layer).get_weights()]


def _nested_members(ensemble: keras.Model) -> list[keras.Model]:
    return [layer for layer in ensemble.layers if isinstance(layer, keras.Model)]


def _member_name(index: int) -> str:
    return f"fold_{index + 1}"
