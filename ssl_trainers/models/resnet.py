"""ResNet-18 and ResNet-50, with torchvision's strides and padding."""

from functools import partial

import keras

from ssl_trainers.deferred import Tensor
from ssl_trainers.models.layers import BatchNorm, conv_block, scaled

_UNITS = {"resnet18": (2, 2, 2, 2), "resnet50": (3, 4, 6, 3)}
_BOTTLENECK_EXPANSION = 4


def resnet_stages(name: str, width: float, small_stem: bool) -> list[keras.Layer]:
    """The small stem is one 3x3 convolution, with no stride and no pool."""
    channels = scaled(64, width)
    stages = [_conv("conv1", channels, *((3, 1) if small_stem else (7, 2)))]
    for index, units in enumerate(_UNITS[name]):
        x = inputs = keras.Input((None, None, channels))
        if index == 0 and not small_stem:  # after a ReLU, zeros pad a maximum as -inf would
            x = keras.layers.MaxPooling2D(3, 2)(keras.layers.ZeroPadding2D(1)(x))
        for unit in range(units):
            stride = 2 if index > 0 and unit == 0 else 1
            x = _unit(
                x, f"unit{unit + 1}", scaled(64 * 2**index, width), stride, name == "resnet50"
            )
        stages.append(keras.Model(inputs, x, name=f"conv{index + 2}"))
        channels = x.shape[-1]
    return stages


def _unit(x: Tensor, name: str, filters: int, stride: int, bottleneck: bool) -> Tensor:
    shortcut = inputs = keras.Input(x.shape[1:])
    if bottleneck:
        branch = _conv("a", filters, 1)(inputs)
        branch = _conv("b", filters, 3, stride)(branch)
        branch = _conv("c", filters * _BOTTLENECK_EXPANSION, 1, relu=False)(branch)
    else:
        branch = _conv("a", filters, 3, stride)(inputs)
        branch = _conv("b", filters, 3, relu=False)(branch)
    if stride > 1 or branch.shape[-1] != x.shape[-1]:
        shortcut = _conv("shortcut", branch.shape[-1], 1, stride, relu=False)(inputs)
    outputs = keras.layers.ReLU()(keras.layers.Add()([branch, shortcut]))
    return keras.Model(inputs, outputs, name=name)(x)


def _conv(name: str, filters: int, kernel: int, stride: int = 1, relu: bool = True) -> keras.Layer:
    # With a stride, "same" pads the end more than the start; torchvision pads both alike.
    explicit = stride > 1 and kernel > 1
    return conv_block(
        name,
        filters,
        kernel,
        stride,
        slope=0.0 if relu else None,
        norm=partial(BatchNorm, momentum=0.9, epsilon=1e-5),
        before=(keras.layers.ZeroPadding2D(kernel // 2),) if explicit else (),
        padding="valid" if explicit else "same",
        kernel_initializer=keras.initializers.VarianceScaling(2.0, "fan_out"),
    )
