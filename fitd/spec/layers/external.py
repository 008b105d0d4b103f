"""Whole networks that are defined elsewhere: Keras Applications, and the operator's plugins."""

from collections.abc import Sequence
from typing import Annotated, ClassVar, Literal, NamedTuple

from pydantic import AfterValidator, Field, JsonValue

from fitd.errors import suggest
from fitd.spec.base import Count, Identifier, Shape
from fitd.spec.layers.base import Extent, Layer, ShapeError


class Base(NamedTuple):
    """An application without its top."""

    parameters: int
    features: int
    scaling: Literal["caffe", "tf", "torch"] | None
    """Keras's name for what its `preprocess_input` does. None where the network does it itself."""
    smallest: int = 32


APPLICATIONS = {
    "ConvNeXtBase": Base(87_566_464, 1024, None),
    "ConvNeXtLarge": Base(196_230_336, 1536, None),
    "ConvNeXtSmall": Base(49_454_688, 768, None),
    "ConvNeXtTiny": Base(27_820_128, 768, None),
    "ConvNeXtXLarge": Base(348_147_968, 2048, None),
    "DenseNet121": Base(7_037_504, 1024, "torch"),
    "DenseNet169": Base(12_642_880, 1664, "torch"),
    "DenseNet201": Base(18_321_984, 1920, "torch"),
    "EfficientNetB0": Base(4_049_571, 1280, None),
    "EfficientNetB1": Base(6_575_239, 1280, None),
    "EfficientNetB2": Base(7_768_569, 1408, None),
    "EfficientNetB3": Base(10_783_535, 1536, None),
    "EfficientNetB4": Base(17_673_823, 1792, None),
    "EfficientNetB5": Base(28_513_527, 2048, None),
    "EfficientNetB6": Base(40_960_143, 2304, None),
    "EfficientNetB7": Base(64_097_687, 2560, None),
    "EfficientNetV2B0": Base(5_919_312, 1280, None),
    "EfficientNetV2B1": Base(6_931_124, 1280, None),
    "EfficientNetV2B2": Base(8_769_374, 1408, None),
    "EfficientNetV2B3": Base(12_930_622, 1536, None),
    "EfficientNetV2L": Base(117_746_848, 1280, None),
    "EfficientNetV2M": Base(53_150_388, 1280, None),
    "EfficientNetV2S": Base(20_331_360, 1280, None),
    "InceptionResNetV2": Base(54_336_736, 1536, "tf", 75),
    "InceptionV3": Base(21_802_784, 2048, "tf", 75),
    "MobileNet": Base(3_228_864, 1024, "tf"),
    "MobileNetV2": Base(2_257_984, 1280, "tf"),
    "MobileNetV3Large": Base(2_996_352, 960, None),
    "MobileNetV3Small": Base(939_120, 576, None),
    "NASNetLarge": Base(84_916_818, 4032, "tf"),
    "NASNetMobile": Base(4_269_716, 1056, "tf"),
    "ResNet101": Base(42_658_176, 2048, "caffe"),
    "ResNet101V2": Base(42_626_560, 2048, "tf"),
    "ResNet152": Base(58_370_944, 2048, "caffe"),
    "ResNet152V2": Base(58_331_648, 2048, "tf"),
    "ResNet50": Base(23_587_712, 2048, "caffe"),
    "ResNet50V2": Base(23_564_800, 2048, "tf"),
    "VGG16": Base(14_714_688, 512, "caffe"),
    "VGG19": Base(20_024_384, 512, "caffe"),
    "Xception": Base(20_861_480, 2048, "tf", 71),
}


def _known_application(name: str) -> str:
    for known in APPLICATIONS:
        if known.casefold() == name.replace("_", "").casefold():
            return known
    raise ValueError(f"Unknown application {name!r}. {suggest(name, APPLICATIONS)}")


ApplicationName = Annotated[str, AfterValidator(_known_application)]
Arguments = Annotated[dict[Identifier, JsonValue], Field(max_length=100, fail_fast=True)]


class External(Layer):
    weighted: ClassVar = True


class Application(External):
    """From pixels of 0 to 255, grey or RGB, through its own scaling to its pooled features."""

    input_rank: ClassVar = 3

    application: ApplicationName
    weights: Literal["imagenet"] | None = None

    @property
    def base(self) -> Base:
        return APPLICATIONS[self.application]

    def extent(self, shapes: Sequence[Shape]) -> Extent:
        *size, channels = shapes[0]
        if channels not in (1, 3) or min(size) < self.base.smallest:
            raise ShapeError(
                f"{self.application} takes grey or RGB images of at least {self.base.smallest} "
                f"pixels a side, and gets {list(shapes[0])}."
            )
        return Extent((self.base.features,), self.base.parameters)


class Plugin(External):
    """Only a worker that has it knows its size."""

    plugin: Identifier
    args: Arguments = {}
    output_shape: Annotated[list[Count], Field(min_length=1, max_length=5)]

    def shape_after(self, shape: Shape) -> Shape:
        return tuple(self.output_shape)


LAYERS: list[type[Layer]] = [Application, Plugin]
