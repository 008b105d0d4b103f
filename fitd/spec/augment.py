"""Random changes to training images: Keras's own layers, run on the host."""

from typing import Annotated, ClassVar, Literal

from pydantic import Field

from fitd.spec.base import Component, OneOf, Probability

_Signed = Annotated[float, Field(ge=-1, le=1)]
Factor = Probability | tuple[_Signed, _Signed]


class Augmentation(Component):
    module: ClassVar = "layers"


class RandomFlip(Augmentation):
    mode: Literal["horizontal", "vertical", "horizontal_and_vertical"] = "horizontal_and_vertical"


class Warp(Augmentation):
    fill_mode: Literal["reflect", "constant", "wrap", "nearest"] = "reflect"
    interpolation: Literal["bilinear", "nearest"] = "bilinear"


class RandomRotation(Warp):
    factor: Factor = 0.05


class RandomTranslation(Warp):
    height_factor: Factor = 0.1
    width_factor: Factor = 0.1


class RandomZoom(Warp):
    height_factor: Factor = 0.1
    width_factor: Factor | None = None


class Tone(Augmentation):
    factor: Probability = 0.2
    value_range: tuple[float, float] | None = Field(None, description="By default, the data's.")


class RandomContrast(Tone):
    pass


class RandomBrightness(Tone):
    pass


AUGMENTATIONS: OneOf[Augmentation] = OneOf(
    "augmentation", [RandomFlip, *Warp.__subclasses__(), *Tone.__subclasses__()]
)
AnyAugmentation = Annotated[Augmentation, AUGMENTATIONS]
