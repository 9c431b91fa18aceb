"""These narrow transformers predict something for hidden patches from the visible tokens."""

from dataclasses import replace
from typing import Any

import keras
from keras import ops

from ssl_trainers.models.backbones.transformer import VisionTransformer
from ssl_trainers.models.catalog import Architecture
from ssl_trainers.models.transformer_layers import positions
from ssl_trainers.utils.deferred import Tensor

_VIT12_CHANNELS = 192


class _PatchDecoder(keras.Model):
    """`width` is a share of the encoder's channels, and `last` is the dense layer at the end."""

    def __init__(
        self, architecture: Architecture, depth: int, width: float, last: Any, **options: Any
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
        self.last = last
        self.narrow.build((None, family.channels))
        for layer in (*self.blocks, self.last):
            layer.build((None, channels))
        self.built = True

    def _decode(self, tokens: Tensor) -> Tensor:
        for block in self.blocks:
            tokens = block(tokens)
        return tokens


class PixelDecoder(_PatchDecoder):
    """MAE's decoder predicts the pixels of every patch."""

    def __init__(
        self, architecture: Architecture, depth: int, width: float, outputs: int, **options: Any
    ) -> None:
        pixels = keras.layers.Dense(outputs, dtype="float32", name="pixels")
        super().__init__(architecture, depth, width, pixels, **options)

    def call(self, visible: Tensor, places: Tensor) -> Tensor:
        """`visible` [B, K, D] and one-hot `places` [B, K, h, w] give [B, h, w, outputs]."""
        _, count, height, width = places.shape
        to_grid = ops.swapaxes(ops.reshape(places, (-1, count, height * width)), 1, 2)
        x = ops.matmul(to_grid, self.narrow(visible) - self.mask_token) + self.mask_token
        x = ops.reshape(x, (-1, height, width, x.shape[-1]))
        x += ops.cast(positions(*x.shape[1:]), x.dtype)
        return self.last(self._decode(x))


class TokenPredictor(_PatchDecoder):
    """I-JEPA's predictor estimates the encoder's tokens, for each target block by itself."""

    def __init__(
        self, architecture: Architecture, depth: int, width: float, **options: Any
    ) -> None:
        family: Any = architecture.family
        widen = keras.layers.Dense(family.channels, dtype="float32", name="widen")
        super().__init__(architecture, depth, width, widen, **options)

    def call(
        self, visible: Tensor, context: Tensor, targets: Tensor, *, grid: tuple[int, int]
    ) -> Tensor:
        """Return [B, M, T, D] for `visible` [B, K, D].

        `context` [B, K, patches] and `targets` [B, M, T, patches] are one-hot places in the `grid`.
        """
        (_, blocks, count, patches), channels = targets.shape, self.narrow.units
        places = ops.cast(positions(*grid, channels).reshape(patches, channels), context.dtype)
        known = self.narrow(visible) + ops.matmul(context, places)
        asked = ops.matmul(targets, places) + self.mask_token
        x = ops.concatenate([ops.stack([known] * blocks, axis=1), asked], axis=2)
        x = self._decode(ops.reshape(x, (-1, *x.shape[2:])))
        return ops.reshape(self.last(x[:, -count:]), (-1, blocks, count, self.last.units))
