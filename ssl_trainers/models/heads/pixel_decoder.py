"""MAE's decoder predicts the pixels of every patch from the visible tokens and their places."""

from dataclasses import replace
from typing import Any

import keras
from keras import ops

from ssl_trainers.models.backbones.transformer import VisionTransformer
from ssl_trainers.models.catalog import Architecture
from ssl_trainers.models.transformer_layers import positions
from ssl_trainers.utils.deferred import Tensor

_VIT12_CHANNELS = 192


class PixelDecoder(keras.Model):
    def __init__(
        self, architecture: Architecture, depth: int, width: float, outputs: int, **options: Any
    ) -> None:
        super().__init__(**options)
        family: Any = architecture.family
        if not isinstance(family, VisionTransformer):  # It gets the blocks of vit12.
            architecture = Architecture("vit12", family.channels / _VIT12_CHANNELS)
        narrower = VisionTransformer(replace(architecture, width=architecture.width * width))
        channels = narrower.channels
        self.narrow = keras.layers.Dense(channels, name="narrow")
        self.mask_token = self.add_weight((channels,), "zeros", name="mask_token")
        self.blocks = narrower.blocks(depth)
        self.pixels = keras.layers.Dense(outputs, dtype="float32", name="pixels")
        self.narrow.build((None, family.channels))
        for layer in (*self.blocks, self.pixels):
            layer.build((None, channels))
        self.built = True

    def call(self, visible: Tensor, places: Tensor) -> Tensor:
        """`visible` [B, K, D] and one-hot `places` [B, K, h, w] give [B, h, w, outputs]."""
        _, count, height, width = places.shape
        to_grid = ops.swapaxes(ops.reshape(places, (-1, count, height * width)), 1, 2)
        x = ops.matmul(to_grid, self.narrow(visible) - self.mask_token) + self.mask_token
        x = ops.reshape(x, (-1, height, width, x.shape[-1]))
        x += ops.cast(positions(*x.shape[1:]), x.dtype)
        for block in self.blocks:
            x = block(x)
        return self.pixels(x)
