"""The ResNets follow He et al., "Deep Residual Learning for Image Recognition", CVPR 2016."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

from ssl_trainers import models
from ssl_trainers.models.backbones import resnet_weights
from ssl_trainers.models.backbones.base import Backbone, Imported, Layer, numbered
from ssl_trainers.models.backbones.resnet_weights import BOTTLENECK_EXPANSION, SIZES
from ssl_trainers.models.backbones.weight_table import (
    Arrays,
    Counterpart,
    Description,
    Head,
    Library,
    WeightTable,
)
from ssl_trainers.utils.deferred import Tensor, keras

SMALL_STEM_UP_TO = 64  # pixels


class ResNet(Backbone):
    """The variant `torchvision` halves the map in the first unit of a stage, and `slim` in the last
    of the stage before. `small` is the former with a stem of one 3x3 convolution, with no stride or
    pool. `posefix` is the former with that paper's batch norm.
    """

    names = tuple(SIZES)
    title = "a plain ResNet-18, 34, 50, 101 or 152"
    library_names = "|".join(["resnet", *SIZES])

    @cached_property
    def stride(self) -> int:  # type: ignore[override]
        return 8 if self.config.resnet_variant == "small" else 32

    def defaults(self, side: int) -> dict[str, Any]:
        return {"resnet_variant": "small" if side <= SMALL_STEM_UP_TO else "torchvision"}

    def stages(self, channels: int) -> list[Layer]:
        (depths, bottleneck), variant = SIZES[self.config.model], self.config.resnet_variant
        conv = partial(_conv, variant=variant)
        channels = self.scaled(64)
        stages = [conv("conv1", channels, *((3, 1) if variant == "small" else (7, 2)))]
        for index, units in enumerate(depths):
            x = inputs = keras.Input((None, None, channels))
            if index == 0 and variant == "slim":
                x = models.MaxPool(3, 2, "same")(x)
            elif index == 0 and variant != "small":  # after a ReLU, zeros pad as -inf would
                x = models.MaxPool(3, 2)(keras.layers.ZeroPadding2D(1)(x))
            for unit in range(units):
                is_first, is_last = index > 0 and unit == 0, index < 3 and unit == units - 1
                stride = 2 if (is_last if variant == "slim" else is_first) else 1
                filters = self.scaled(64 * 2**index)
                projects = is_first or (bottleneck and unit == 0)
                x = _unit(x, f"unit{unit + 1}", filters, stride, conv, bottleneck, projects)
            stages.append(keras.Model(inputs, x, name=f"conv{index + 2}"))
            channels = x.shape[-1]
        return stages

    def weight_tables(self) -> list[WeightTable]:
        return resnet_weights.tables(self.config.model)

    @classmethod
    def imported(cls, stored: Arrays, description: Description) -> Imported | None:
        return resnet_weights.read(stored, description)

    def counterpart(
        self, library: Library, weights: Arrays, size: Sequence[int], head: Head | None
    ) -> Counterpart:
        return resnet_weights.write(self.config, library, weights, head)


class ResNet20(Backbone):
    """This is the paper's network for CIFAR-10, whose shortcuts have no weights."""

    names = ("resnet20",)
    layers = numbered("conv", 4)
    stride = 4

    def stages(self, channels: int) -> list[Layer]:
        channels = self.scaled(16)
        stages = [_conv("conv1", channels, 3)]
        for index in range(3):
            x = inputs = keras.Input((None, None, channels))
            channels = self.scaled(16 * 2**index)
            for unit in range(3):
                stride = 2 if index > 0 and unit == 0 else 1
                x = _unit(x, f"unit{unit + 1}", channels, stride, _conv)
            stages.append(keras.Model(inputs, x, name=f"conv{index + 2}"))
        return stages


def norm_of(variant: str | None) -> Callable[..., Layer]:
    momentum, epsilon = (0.99, 1e-9) if variant == "posefix" else (0.9, 1e-5)
    return partial(models.BatchNorm, momentum=momentum, epsilon=epsilon)


def _unit(
    x: Tensor,
    name: str,
    filters: int,
    stride: int,
    conv: Callable[..., Any],
    bottleneck: bool = False,
    projects: bool = False,
) -> Tensor:
    shortcut = inputs = keras.Input(x.shape[1:])
    if bottleneck:
        branch = conv("a", filters, 1)(inputs)
        branch = conv("b", filters, 3, stride)(branch)
        branch = conv("c", filters * BOTTLENECK_EXPANSION, 1, relu=False)(branch)
    else:
        branch = conv("a", filters, 3, stride)(inputs)
        branch = conv("b", filters, 3, relu=False)(branch)
    if projects:
        shortcut = conv("shortcut", branch.shape[-1], 1, stride, relu=False)(inputs)
    elif stride > 1:  # every other cell
        shortcut = models.MaxPool(1, stride, "same")(inputs)
    if added := branch.shape[-1] - shortcut.shape[-1]:
        shortcut = keras.ops.pad(shortcut, ((0, 0), (0, 0), (0, 0), (0, added)))
    outputs = keras.layers.ReLU()(keras.layers.Add()([branch, shortcut]))
    return keras.Model(inputs, outputs, name=name)(x)


def _conv(
    name: str,
    filters: int,
    kernel: int,
    stride: int = 1,
    relu: bool = True,
    variant: str | None = None,
) -> Layer:
    # With a stride, "same" pads the end more than the start; torchvision pads both alike.
    explicit = stride > 1 and kernel > 1
    return models.conv_block(
        name,
        filters,
        kernel,
        stride,
        slope=0.0 if relu else None,
        norm=norm_of(variant),
        before=(keras.layers.ZeroPadding2D(kernel // 2),) if explicit else (),
        padding="valid" if explicit else "same",
        kernel_initializer=keras.initializers.VarianceScaling(2.0, "fan_out"),
    )
