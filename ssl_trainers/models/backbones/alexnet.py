"""The AlexNets of LCI and of spot-artifacts.

A pool opens the next stage, so that each map is tapped before it is pooled.
"""

from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
from keras import ops

from ssl_trainers.models.layers import BatchNorm, GroupedConv, conv_block, scaled
from ssl_trainers.utils.deferred import Tensor

_IMAGENET_MEANS = (123.68, 116.78, 103.94)
_LAYOUT = [  # filters, kernel, stride, groups
    (96, 11, 4, 1),
    (256, 5, 1, 2),
    (384, 3, 1, 1),
    (384, 3, 1, 2),
    (256, 3, 1, 2),
]
_POOLED = ("conv2", "conv3")


class LocalResponseNorm(keras.layers.Layer):
    """x / (1 + 2e-5·Σx²)^0.75, with the sum over the five nearest channels."""

    def call(self, inputs: Tensor) -> Tensor:
        channels = np.arange(inputs.shape[-1])
        neighbours = (np.abs(channels[:, None] - channels) <= 2).astype(np.float32)
        x = ops.cast(inputs, "float32")
        root = ops.rsqrt(1 + 2e-5 * ops.conv(ops.square(x), neighbours[None, None]))
        return ops.cast(x * root * ops.sqrt(root), inputs.dtype)

    def compute_output_shape(self, input_shape: tuple[Any, ...]) -> tuple[Any, ...]:
        return input_shape


def alexnet_stages(channels: int, width: float) -> list[keras.Layer]:
    """LCI's: batch norm in place of local response normalisation."""
    return [
        conv_block(name, *shape, conv=conv, before=before, **options)
        for name, before, conv, shape, options in _convolutions(channels, width)
    ]


def alexnet_lrn_stages(channels: int, width: float) -> list[keras.Layer]:
    """Spot-artifacts': a response norm after each pool, and batch norm in conv5 alone."""
    stages = []
    for name, before, conv, shape, options in _convolutions(channels, width):
        layers = [*before, LocalResponseNorm()] if name in _POOLED else list(before)
        bias = {"use_bias": name != "conv5", "bias_initializer": keras.initializers.Constant(0.1)}
        layers.append(conv(*shape, "same", name="conv", **bias, **options))
        if name == "conv5":
            layers.append(BatchNorm(scale=False, name="norm"))
        stages.append(keras.Sequential([*layers, keras.layers.ReLU()], name=name))
    return stages


def _convolutions(channels: int, width: float) -> Iterator[tuple[Any, ...]]:
    """Each stage's name, what comes first in it, and its convolution's class and arguments."""
    means = _IMAGENET_MEANS if channels == 3 else (sum(_IMAGENET_MEANS) / 3,) * channels
    before = {name: (keras.layers.MaxPooling2D(3, 2, "same"),) for name in _POOLED}
    before["conv1"] = (keras.layers.Rescaling(127.5, [127.5 - mean for mean in means]),)
    for number, (filters, kernel, stride, groups) in enumerate(_LAYOUT, 1):
        name, initializer = f"conv{number}", keras.initializers.TruncatedNormal(stddev=0.01)
        yield (
            name,
            before.get(name, ()),
            GroupedConv if groups > 1 else keras.layers.Conv2D,
            (scaled(filters, width), kernel, stride),
            {"groups": groups, "kernel_initializer": initializer},
        )
