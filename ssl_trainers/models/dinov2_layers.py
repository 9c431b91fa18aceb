"""In DINOv2's layers, the class token [B, D] travels beside the grid of patches [B, h, w, D]."""

import math
from typing import Any

import keras
import numpy as np
from keras import ops

from ssl_trainers.models.convolution import Conv2D
from ssl_trainers.models.transformer_layers import attention
from ssl_trainers.utils.deferred import Tensor

_HEAD_CHANNELS, _EXPANSION = 64, 4
_CUBIC = -0.75  # PyTorch's coefficient


class DINOv2Tokens(keras.layers.Layer):
    """The layer embeds each patch, and adds positions that it resizes from `cells` by `cells`."""

    def __init__(self, channels: int, patch: int, cells: int, **options: Any) -> None:
        super().__init__(**options)
        self.conv = Conv2D(channels, patch, patch, name="conv")
        self.token_initializer = self.positions_initializer = keras.initializers.TruncatedNormal(
            stddev=0.02
        )
        self.token = self.add_weight((channels,), self.token_initializer, name="token")
        self.positions = self.add_weight(
            (cells, cells, channels), self.positions_initializer, name="positions"
        )

    def build(self, input_shape: tuple[Any, ...]) -> None:
        self.conv.build(input_shape)

    def call(self, images: Tensor) -> tuple[Tensor, Tensor]:
        grid, cells = self.conv(images), self.positions.shape[0]
        rows, columns = (ops.cast(_bicubic(n, cells), self.compute_dtype) for n in grid.shape[1:3])
        by_row = ops.reshape(
            ops.matmul(rows, ops.reshape(self.positions, (cells, -1))), (rows.shape[0], cells, -1)
        )
        token = 0 * ops.mean(grid, axis=(1, 2)) + self.token.value  # for a batch of any size
        return token, grid + ops.matmul(columns, by_row)

    def compute_output_shape(self, input_shape: tuple[Any, ...]) -> tuple[Any, ...]:
        grid = self.conv.compute_output_shape(input_shape)
        return (grid[0], grid[-1]), grid


class DINOv2Block(keras.layers.Layer):
    """A block adds λ₁·attention(norm(x)), then λ₂·MLP(norm(x)). The last one ends with a norm."""

    def __init__(self, channels: int, is_last: bool, **options: Any) -> None:
        super().__init__(**options)
        self.is_last = is_last
        self.heads = math.gcd(channels, max(1, channels // _HEAD_CHANNELS))
        self.norms = [
            keras.layers.LayerNormalization(epsilon=1e-6, name=f"norm{number}")
            for number in ((1, 2, 3) if is_last else (1, 2))
        ]
        # The softmax cancels a key's bias.
        self.query, self.key, self.value, self.merge, self.contract = (
            keras.layers.Dense(channels, use_bias=name != "key", name=name)
            for name in ("query", "key", "value", "merge", "contract")
        )
        self.expand = keras.layers.Dense(_EXPANSION * channels, name="expand")
        self.scales = [self.add_weight((channels,), "ones", name=f"scale{n}") for n in (1, 2)]

    def build(self, token_shape: tuple[Any, ...], grid_shape: tuple[Any, ...]) -> None:
        for layer in (*self.norms, self.query, self.key, self.value, self.merge, self.expand):
            layer.build(token_shape)
        self.contract.build((None, self.expand.units))

    def call(self, token: Tensor, grid: Tensor) -> tuple[Tensor, Tensor]:
        _, height, width, channels = grid.shape
        parts = [ops.expand_dims(token, 1), ops.reshape(grid, (-1, height * width, channels))]
        x = ops.concatenate(parts, axis=1)
        normed = self.norms[0](ops.reshape(x, (-1, channels)))
        k, v = (self._by_head(layer(normed), x.shape[1]) for layer in (self.key, self.value))
        if self.is_last:  # Apart, the grid costs nothing if only the token is asked for.
            first, rest = (self._updated(part, None, k, v) for part in parts)
        else:
            first, rest = ops.split(self._updated(x, normed, k, v), [1], axis=1)
        return ops.reshape(first, (-1, channels)), ops.reshape(rest, (-1, height, width, channels))

    def compute_output_shape(
        self, token_shape: tuple[Any, ...], grid_shape: tuple[Any, ...]
    ) -> tuple[Any, ...]:
        return token_shape, grid_shape

    def _updated(self, tokens: Tensor, normed: Tensor | None, k: Tensor, v: Tensor) -> Tensor:
        """Take `tokens` [B, count, D] through the block. They attend to all the keys `k`."""
        _, count, channels = tokens.shape
        x = ops.reshape(tokens, (-1, channels))
        q = self._by_head(self.query(self.norms[0](x) if normed is None else normed), count)
        x = x + self.merge(ops.reshape(attention(q, k, v), (-1, channels))) * self.scales[0].value
        hidden = self.expand(self.norms[1](x))
        # oneDNN knows GELU in this form, and fuses it. ONNX lacks the erfc that `ops.gelu` uses.
        gelu = (hidden * 0.5) * (ops.erf(hidden * 0.5**0.5) + 1.0)
        x = x + self.contract(gelu) * self.scales[1].value
        return ops.reshape(self.norms[2](x) if self.is_last else x, (-1, count, channels))

    def _by_head(self, x: Tensor, count: int) -> Tensor:
        shape = -1, count, self.heads, x.shape[-1] // self.heads
        return ops.transpose(ops.reshape(x, shape), (0, 2, 1, 3))


def _bicubic(length: int, cells: int) -> np.ndarray:
    """Return PyTorch's bicubic resampling [length, cells], which does not widen as it shrinks."""
    centres = (np.arange(length) + 0.5) * cells / length - 0.5
    taps = np.floor(centres)[:, None] + np.arange(-1, 3)
    t, a = np.abs(taps - centres[:, None]), _CUBIC
    weights = np.where(t <= 1, ((a + 2) * t - a - 3) * t**2 + 1, a * (((t - 5) * t + 8) * t - 4))
    is_tap = taps.clip(0, cells - 1)[..., None] == np.arange(cells)
    return (weights[..., None] * is_tap).sum(axis=1).astype(np.float32)
