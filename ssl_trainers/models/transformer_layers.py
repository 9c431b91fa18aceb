"""A vision transformer's tokens keep their grid [B, h, w, D], so that every layer gives a map."""

import math
from typing import Any

import keras
import numpy as np
from keras import ops

from ssl_trainers.models.layers import LayerNorm
from ssl_trainers.preprocess.patches import patchify
from ssl_trainers.utils.deferred import Tensor

_FASTEST_WAVE, _SLOWEST_WAVE = 4 * math.pi, math.pi / 8  # radians across the image


class PatchEmbedding(keras.layers.Layer):
    """The layer maps each patch linearly, and adds its position."""

    def __init__(self, channels: int, patch: int, **options: Any) -> None:
        super().__init__(**options)
        self.channels, self.patch = channels, patch
        self.kernel_initializer = keras.initializers.LecunUniform()

    def build(self, input_shape: tuple[Any, ...]) -> None:
        shape = self.patch, self.patch, input_shape[-1], self.channels
        self.kernel = self.add_weight(shape, self.kernel_initializer, name="kernel")
        self.bias = self.add_weight(shape[-1:], "zeros", name="bias")

    def call(self, images: Tensor) -> Tensor:
        patches = patchify(images, self.patch)
        rows = ops.reshape(patches, (-1, patches.shape[-1]))
        tokens = ops.matmul(rows, ops.reshape(self.kernel, (-1, self.channels))) + self.bias
        grid = (*patches.shape[1:3], self.channels)
        return ops.reshape(tokens, (-1, *grid)) + ops.cast(positions(*grid), tokens.dtype)

    def compute_output_shape(self, input_shape: tuple[Any, ...]) -> tuple[Any, ...]:
        sides = (side and math.ceil(side / self.patch) for side in input_shape[1:3])
        return input_shape[0], *sides, self.channels


class TransformerBlock(keras.layers.Layer):
    """A block adds attention(norm(x)), then MLP(norm(x)). The last of a stack ends with a norm."""

    def __init__(
        self, channels: int, head_channels: int, expansion: int, is_last: bool, **options: Any
    ) -> None:
        super().__init__(**options)
        self.heads = math.gcd(channels, max(1, channels // head_channels))
        self.norms = [
            LayerNorm(epsilon=1e-6, name=f"norm{number}")
            for number in ((1, 2, 3) if is_last else (1, 2))
        ]
        # No biases here: a key's has no effect, so an optimizer would amplify its rounding.
        self.qkv = keras.layers.Dense(3 * channels, use_bias=False, name="qkv")
        self.merge = keras.layers.Dense(channels, name="merge")
        self.expand = keras.layers.Dense(expansion * channels, name="expand")
        self.contract = keras.layers.Dense(channels, name="contract")

    def build(self, input_shape: tuple[Any, ...]) -> None:
        for layer in (*self.norms, self.qkv, self.merge, self.expand):
            layer.build((None, input_shape[-1]))
        self.contract.build((None, self.expand.units))

    def call(self, tokens: Tensor) -> Tensor:
        x = ops.reshape(tokens, (-1, tokens.shape[-1]))
        x += self.merge(self._attend(self.norms[0](x), math.prod(tokens.shape[1:-1])))
        x += self.contract(ops.relu(self.expand(self.norms[1](x))))
        for norm in self.norms[2:]:
            x = norm(x)
        return ops.reshape(x, (-1, *tokens.shape[1:]))

    def compute_output_shape(self, input_shape: tuple[Any, ...]) -> tuple[Any, ...]:
        return input_shape

    def _attend(self, x: Tensor, count: int) -> Tensor:
        """Attend among the `count` tokens of each image."""
        d = x.shape[-1] // self.heads
        qkv = ops.reshape(self.qkv(x), (-1, count, 3, self.heads, d))
        q, k, v = ops.unstack(ops.transpose(qkv, (2, 0, 3, 1, 4)))  # [B, heads, count, d]
        return ops.reshape(attention(q, k, v), (-1, x.shape[-1]))


def attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """Compute softmax(QKᵀ/√d)·V, from [B, heads, count, d] to [B, count, heads, d]."""
    weights = ops.softmax(ops.matmul(q * q.shape[-1] ** -0.5, ops.swapaxes(k, 2, 3)))
    return ops.swapaxes(ops.matmul(weights, v), 1, 2)


def positions(height: int, width: int, channels: int) -> np.ndarray:
    """Return sines and cosines [h, w, channels] of shares of the sides, so that any size fits."""
    waves = np.geomspace(_FASTEST_WAVE, _SLOWEST_WAVE, channels // 4)
    shares = (np.moveaxis(np.indices((height, width)), 0, -1) + 0.5) / (height, width)
    angles = (shares[..., None] * waves).reshape(height, width, -1)
    return np.concatenate([np.sin(angles), np.cos(angles)], axis=-1).astype(np.float32)
