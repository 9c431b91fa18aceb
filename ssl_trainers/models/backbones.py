"""Backbones: from images in [-1, 1], of any size, to the maps conv1, conv2, ... and `features`."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np

from ssl_trainers.deferred import Tensor
from ssl_trainers.models.alexnet import alexnet_lrn_stages, alexnet_stages
from ssl_trainers.models.autoencoder import encoder_stages
from ssl_trainers.models.catalog import FEATURES, TRANSFORMERS, Architecture
from ssl_trainers.models.gan import dcgan_stages, sngan_stages
from ssl_trainers.models.inception_backbone import inception_stages
from ssl_trainers.models.layers import SmallMapConv, conv_block, scaled
from ssl_trainers.models.mobilenet import mobilenet_stages
from ssl_trainers.models.resnet import resnet20_stages, resnet_stages
from ssl_trainers.models.transformer import transformer_stages

_SCALINGS: dict[str, tuple[Any, Any]] = {  # mean and deviation
    "imagenet": ((123.675, 116.28, 103.53), (58.395, 57.12, 57.375)),
    "vgg": ((123.68, 116.78, 103.94), 1),
    "unit": (0, 255),
    "signed": (127.5, 127.5),
}


def backbone(architecture: Architecture, channels: int, name: str = "backbone") -> keras.Model:
    """A model with a dictionary of outputs."""
    model, width, halvings = architecture.model, architecture.width, architecture.halvings or 0
    scaling = architecture.input_scaling
    inner_channels = 3 if scaling else channels
    if model == "convnet4":
        stages = _convnet4_stages(width)
    elif model == "alexnet":
        stages = alexnet_stages(inner_channels, width)
    elif model == "alexnet-lrn":
        stages = alexnet_lrn_stages(inner_channels, width)
    elif model == "encoder5":
        stages = encoder_stages(width)
    elif model == "dcgan":
        stages = dcgan_stages(halvings, width)
    elif model == "sngan":
        stages = sngan_stages(halvings, width)
    elif model in TRANSFORMERS:
        stages = transformer_stages(architecture)
    elif model == "mobilenet":
        stages = mobilenet_stages(width)
    elif model == "inception-v3":
        stages = inception_stages(inner_channels, width)
    elif model == "resnet20":
        stages = resnet20_stages(width)
    else:
        stages = resnet_stages(model, width, architecture.resnet_variant)
    return _tapped(stages, channels, scaling, name)


class _InputScaling(keras.layers.Layer):
    """From [-1, 1] to (RGB − mean)/deviation, on a scale to 255. Grey becomes three channels."""

    def __init__(self, scaling: str) -> None:
        super().__init__(dtype="float32")
        mean, deviation = (np.broadcast_to(np.float32(v), 3) for v in _SCALINGS[scaling])
        self._gain, self._offset = 127.5 / deviation, (127.5 - mean) / deviation

    def call(self, images: Tensor) -> Tensor:
        return images * self._gain + self._offset

    def compute_output_shape(self, input_shape: tuple[Any, ...]) -> tuple[Any, ...]:
        return *input_shape[:-1], 3


def _tapped(
    stages: Sequence[keras.Layer], channels: int, scaling: str | None, name: str
) -> keras.Model:
    images = keras.Input((None, None, channels))
    x = _InputScaling(scaling)(images) if scaling else images
    outputs = {}
    for stage in stages:
        x = outputs[stage.name] = stage(x)
    outputs[FEATURES] = keras.layers.GlobalAveragePooling2D(dtype="float32")(x)
    return keras.Model(images, outputs, name=name)


def _convnet4_stages(width: float) -> list[keras.Layer]:
    return [
        conv_block(f"conv{number}", scaled(filters, width), 3, stride, conv=SmallMapConv)
        for number, (filters, stride) in enumerate([(32, 1), (64, 2), (128, 2), (256, 2)], 1)
    ]
