"""The `model` field, in each of its forms. The service turns every one into a `Stack`."""

from typing import Annotated, Any, Literal

from pydantic import Discriminator, Field, Tag

from fitd.errors import InvalidInputError, pointer_to
from fitd.spec.base import Count, Fraction, Identifier, LongMap, Section, Shape
from fitd.spec.layers import containers, core, graph, reshaping
from fitd.spec.layers.base import Layer, Node, ShapeError
from fitd.spec.layers.catalog import Layers
from fitd.spec.layers.convolution import Convolution
from fitd.spec.layers.external import APPLICATIONS, Application, ApplicationName, Arguments, Plugin
from fitd.spec.presets import PRESETS, InputShape, Preset, Samples


class Stack(Section):
    """Layers in order, the output layer last. Each takes the one before, or its `inputs`."""

    layers: Layers
    input_shape: InputShape | None = None

    def trace(self, shape: Shape = ()) -> list[Node]:
        """On `input_shape`, or else on `shape`. Raises InvalidInputError at the first fault."""
        try:
            return graph.trace(self.layers, tuple(self.input_shape or shape))
        except ShapeError as error:
            raise InvalidInputError(str(error), pointer=pointer_to("model", *error.path)) from None

    @property
    def plugin(self) -> str | None:
        return next((layer.plugin for layer in self.layers if isinstance(layer, Plugin)), None)

    @property
    def has_grouped_convolution(self) -> bool:
        """TensorFlow cannot run one on a TPU. What a plugin holds is not known."""
        return any(
            (isinstance(layer, Convolution) and layer.groups > 1)
            or (isinstance(layer, Application) and layer.application.startswith("ConvNeXt"))
            for layer in containers.leaves(self.layers)
        )


class FromKeras(Section):
    keras: LongMap[Any] | str = Field(description="What `model.to_json()` gives.")
    input_shape: InputShape | None = None


class FromApplication(Preset):
    application: ApplicationName
    weights: Literal["imagenet"] | None = None
    trainable: bool | None = Field(None, description="The base. By default, unless it has weights.")
    size: Count | None = Field(None, description="Resize images to this, a side, in the model.")
    dropout: Fraction = 0.2

    def hidden_layers(self, samples: Samples) -> list[Layer]:
        smallest, size = APPLICATIONS[self.application].smallest, samples.shape[:2]
        wanted = tuple(self.size or max(side, smallest) for side in size)
        trainable = self.weights is None if self.trainable is None else self.trainable
        return [
            *([] if wanted == size else [reshaping.Resizing(height=wanted[0], width=wanted[-1])]),
            Application(application=self.application, weights=self.weights, trainable=trainable),
            core.Dropout(rate=self.dropout),
        ]


class FromPlugin(Section):
    plugin: Identifier
    args: Arguments = {}
    input_shape: InputShape | None = None


_FORMS = {
    "preset": Preset,
    "keras": FromKeras,
    "application": FromApplication,
    "plugin": FromPlugin,
}


def _form(given: Any) -> str:
    """Tags have spaces, so that an error's location cannot take one for a field."""
    if isinstance(given, dict):
        return next((f"by {key}" for key in _FORMS if key in given), "by layers")
    kinds = (f"by {key}" for key, kind in reversed(_FORMS.items()) if isinstance(given, kind))
    return "by preset" if isinstance(given, str) else next(kinds, "by layers")


AnyModel = Annotated[
    Annotated[Stack, Tag("by layers")]
    | Annotated[Preset, PRESETS, Tag("by preset")]
    | Annotated[FromKeras, Tag("by keras")]
    | Annotated[FromApplication, Tag("by application")]
    | Annotated[FromPlugin, Tag("by plugin")],
    Discriminator(_form),
]
