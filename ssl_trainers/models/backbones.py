"""Backbones: from images in [-1, 1], of any size, to the maps conv1, conv2, ... and `features`."""

from collections.abc import Sequence

import keras

from ssl_trainers.models.autoencoder import encoder_stages
from ssl_trainers.models.catalog import FEATURES
from ssl_trainers.models.layers import GroupedConv, conv_block, scaled
from ssl_trainers.models.resnet import resnet_stages

_IMAGENET_MEANS = (123.68, 116.78, 103.94)


def backbone(
    name: str, channels: int, width: float = 1.0, variant: str | None = None
) -> keras.Model:
    """A model with a dictionary of outputs. `width` multiplies every layer's channels."""
    if name == "convnet4":
        stages = _convnet4_stages(width)
    elif name == "alexnet":
        stages = _alexnet_stages(channels, width)
    elif name == "encoder5":
        stages = encoder_stages(width)
    else:
        stages = resnet_stages(name, width, small_stem=variant == "small")
    return _tapped(stages, channels)


def _tapped(stages: Sequence[keras.Layer], channels: int) -> keras.Model:
    x = images = keras.Input((None, None, channels))
    outputs = {}
    for stage in stages:
        x = outputs[stage.name] = stage(x)
    outputs[FEATURES] = keras.layers.GlobalAveragePooling2D(dtype="float32")(x)
    return keras.Model(images, outputs, name="backbone")


def _convnet4_stages(width: float) -> list[keras.Layer]:
    return [
        conv_block(f"conv{number}", scaled(filters, width), 3, stride)
        for number, (filters, stride) in enumerate([(32, 1), (64, 2), (128, 2), (256, 2)], 1)
    ]


def _alexnet_stages(channels: int, width: float) -> list[keras.Layer]:
    """LCI's AlexNet: batch norm in place of local response normalisation.

    A pool opens the next stage, so that each map is tapped before it is pooled.
    """
    means = _IMAGENET_MEANS if channels == 3 else (sum(_IMAGENET_MEANS) / 3,) * channels
    to_centred_bytes = keras.layers.Rescaling(127.5, [127.5 - mean for mean in means])
    layout = [  # filters, kernel, stride, groups, what comes first
        (96, 11, 4, 1, (to_centred_bytes,)),
        (256, 5, 1, 2, (keras.layers.MaxPooling2D(3, 2, "same"),)),
        (384, 3, 1, 1, (keras.layers.MaxPooling2D(3, 2, "same"),)),
        (384, 3, 1, 2, ()),
        (256, 3, 1, 2, ()),
    ]
    return [
        conv_block(
            f"conv{number}",
            scaled(filters, width),
            kernel,
            stride,
            conv=GroupedConv if groups > 1 else keras.layers.Conv2D,
            groups=groups,
            before=before,
            kernel_initializer=keras.initializers.TruncatedNormal(stddev=0.01),
        )
        for number, (filters, kernel, stride, groups, before) in enumerate(layout, 1)
    ]
