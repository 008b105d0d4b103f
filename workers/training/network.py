"""Keras objects from a recipe. Only classes named by the spec's own tables are ever made."""

import random
from collections.abc import Mapping
from typing import Any

import keras

from fitd.spec.base import Component
from fitd.spec.layers.base import Layer
from fitd.spec.layers.normalization import BatchNormalization
from workers.training.recipe import Recipe
from workers.training.step import SharedBatchNormalization, seed_from_steps

Substitutes = Mapping[type[Layer], Any]
"""Classes to make instead of Keras's own. They have the same arguments and weights."""


def instantiate(
    component: Component, substitutes: Substitutes | None = None, **overrides: Any
) -> Any:
    inherited = {"dtype": overrides["dtype"]} if "dtype" in overrides else {}
    arguments = {
        name: instantiate(value, substitutes, **(inherited if isinstance(value, Layer) else {}))
        if isinstance(value, Component)
        else value
        for name, value in component.arguments().items()
    }
    kind = getattr(getattr(keras, component.module), component.type)
    if substitutes and isinstance(component, Layer):
        kind = substitutes.get(type(component), kind)
    return kind(**arguments | overrides)


def stock_model(recipe: Recipe, seed: int) -> keras.Model:
    """What users download: plain float32 Keras, with the initial weights that `seed` gives."""
    random.seed(seed)  # Keras's initializers take their seeds from here.
    names = [layer.name for layer in recipe.summary().layers]
    with keras.device("cpu"):
        layers = zip(recipe.model.layers, names, strict=True)
        return _assemble(recipe, [instantiate(layer, name=name) for layer, name in layers])


def training_model(recipe: Recipe, substitutes: Substitutes) -> keras.Model:
    """The same weights in the recipe's precision, to be trained inside a `Step`."""
    sizes = [layer.parameters for layer in recipe.summary().layers]
    head = max(index for index, size in enumerate(sizes) if size)
    layers = [
        instantiate(
            layer,
            {BatchNormalization: SharedBatchNormalization, **substitutes},
            dtype=recipe.precision if index < head else "float32",
        )
        for index, layer in enumerate(recipe.model.layers)
    ]
    model = _assemble(recipe, layers)
    seed_from_steps(model)
    return model


def _assemble(recipe: Recipe, layers: list[keras.Layer]) -> keras.Model:
    """Scaling and reshaping have no weights, so the weights file fits the bare stack too."""
    front = [keras.Input(recipe.sample_shape, dtype=recipe.sample_dtype, name="fitd_input")]
    if scaling := recipe.scaling:
        scale, offset = (v[0] if len(v) == 1 else v for v in (scaling.scale, scaling.offset))
        front.append(keras.layers.Rescaling(scale, offset, name="fitd_scaling"))
    if recipe.input_shape != recipe.sample_shape:
        front.append(keras.layers.Reshape(recipe.input_shape, name="fitd_reshape"))
    return keras.Sequential([*front, *layers], name="model")
