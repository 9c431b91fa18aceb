"""A vision transformer's tokens travel as a list of parts: the class token [B, D] and the
registers [B, R, D], if it has them, and last the grid of patches [B, h, w, D].
"""

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

import keras
from keras import ops

from ssl_trainers.models.backbones.vit.layout import Layout
from ssl_trainers.models.convolution import Conv2D
from ssl_trainers.models.layers import LayerNorm, PooledNorm, gelu
from ssl_trainers.models.transformer_layers import attention
from ssl_trainers.utils.deferred import Tensor

Shape = tuple[Any, ...]
_ACTIVATIONS = {"gelu": gelu, "quick_gelu": lambda x: x * ops.sigmoid(x * 1.702), "relu": ops.relu}


class ViTTokens(keras.layers.Layer):
    """The layer embeds each patch, and adds positions that it resizes to their grid."""

    def __init__(self, layout: Layout, **options: Any) -> None:
        super().__init__(**options)
        self.layout, channels = layout, layout.channels
        self.conv = Conv2D(
            channels, layout.patch, layout.patch, use_bias=not layout.pre_norm, name="conv"
        )
        self.norms = [_norm(layout, "norm")] if layout.pre_norm else []
        small = keras.initializers.TruncatedNormal(stddev=0.02)
        self.token_initializer = self.registers_initializer = self.positions_initializer = small
        self.tokens = []
        if layout.class_token:
            self.tokens.append(self.add_weight((channels,), small, name="token"))
        if layout.registers:
            shape = layout.registers, channels
            self.tokens.append(self.add_weight(shape, small, name="registers"))
        self.positions = self.add_weight((*layout.grid, channels), small, name="positions")

    def build(self, input_shape: Shape) -> None:
        self.conv.build(input_shape)
        for norm in self.norms:
            norm.build((None, self.layout.channels))

    def call(self, images: Tensor) -> list[Tensor]:
        grid, (height, width, channels) = self.conv(images), self.positions.shape
        matrices = self.layout.resizing(ops.shape(grid)[1:3])
        rows, columns = (ops.cast(matrix, self.compute_dtype) for matrix in matrices)
        by_row = ops.matmul(rows, ops.reshape(self.positions, (height, -1)))
        positions = ops.matmul(columns, ops.reshape(by_row, (-1, width, channels)))
        zeros = 0 * ops.mean(grid, axis=(1, 2))  # for a batch of any size
        parts = [
            (zeros if token.ndim == 1 else ops.expand_dims(zeros, 1)) + token.value
            for token in self.tokens
        ]
        parts.append(grid + ops.expand_dims(positions, 0))  # tf2onnx misplaces a missing axis.
        for norm in self.norms:
            parts = [_on_rows(norm, part) for part in parts]
        return parts

    def compute_output_shape(self, input_shape: Shape) -> list[Shape]:
        grid = self.conv.compute_output_shape(input_shape)
        return [*((grid[0], *token.shape) for token in self.tokens), grid]


class ViTBlock(keras.layers.Layer):
    """A block adds λ₁·attention(norm(x)), then λ₂·MLP(norm(x)). The last one ends with a norm."""

    def __init__(self, layout: Layout, is_last: bool, **options: Any) -> None:
        super().__init__(**options)
        self.layout, self.is_last, channels = layout, is_last, layout.channels
        self.norms = [_norm(layout, "norm1"), _norm(layout, "norm2")]
        if is_last and layout.pooling == "mean_then_norm":
            self.norms.append(PooledNorm(layout.epsilon, name="norm3"))
        elif is_last:
            self.norms.append(_norm(layout, "norm3"))
        # The softmax cancels a key's bias.
        self.query, self.key, self.value, self.merge, self.contract = (
            keras.layers.Dense(channels, use_bias=name != "key", name=name)
            for name in ("query", "key", "value", "merge", "contract")
        )
        self.expand = keras.layers.Dense(layout.hidden, name="expand")
        names = ("scale1", "scale2") if layout.layer_scale else ()
        self.scales = [self.add_weight((channels,), "ones", name=name) for name in names]

    def build(self, parts_shape: Sequence[Shape]) -> None:
        for layer in (*self.norms, self.query, self.key, self.value, self.merge, self.expand):
            layer.build((None, self.layout.channels))
        self.contract.build((None, self.expand.units))

    def call(self, parts: Sequence[Tensor]) -> list[Tensor]:
        shapes = [ops.shape(part)[1:] for part in parts]  # In an ONNX file, sides are tensors.
        channels, counts = self.layout.channels, [math.prod(shape[:-1]) for shape in shapes]
        flat = [ops.reshape(p, (-1, n, channels)) for p, n in zip(parts, counts, strict=True)]
        x = ops.concatenate(flat, axis=1) if flat[1:] else flat[0]
        normed = self.norms[0](ops.reshape(x, (-1, channels)))
        k, v = (self._by_head(layer(normed), sum(counts)) for layer in (self.key, self.value))
        if self.is_last:  # Apart, the grid costs nothing if only the token is asked for.
            flat = [self._normed(self._updated(part, None, k, v)) for part in flat]
        else:
            x = self._updated(x, normed, k, v)
            flat = [x[:, start:end] for start, end in pairwise([0, *accumulate(counts[:-1]), None])]
        return [ops.reshape(x, (-1, *shape)) for x, shape in zip(flat, shapes, strict=True)]

    def compute_output_shape(self, parts_shape: Sequence[Shape]) -> list[Shape]:
        return list(parts_shape)

    def _updated(self, tokens: Tensor, normed: Tensor | None, k: Tensor, v: Tensor) -> Tensor:
        """Take `tokens` [B, count, D] through the block. They attend to all the keys `k`."""
        _, count, channels = ops.shape(tokens)
        x = ops.reshape(tokens, (-1, channels))
        q = self._by_head(self.query(self.norms[0](x) if normed is None else normed), count)
        x = x + self._scaled(self.merge(ops.reshape(attention(q, k, v), (-1, channels))), 0)
        hidden = _ACTIVATIONS[self.layout.activation](self.expand(self.norms[1](x)))
        return ops.reshape(x + self._scaled(self.contract(hidden), 1), (-1, count, channels))

    def _scaled(self, x: Tensor, branch: int) -> Tensor:
        return x * self.scales[branch].value if self.scales else x

    def _normed(self, tokens: Tensor) -> Tensor:
        norm = self.norms[2]
        return norm(tokens) if isinstance(norm, PooledNorm) else _on_rows(norm, tokens)

    def _by_head(self, x: Tensor, count: int) -> Tensor:
        heads = self.layout.head_count
        return ops.transpose(ops.reshape(x, (-1, count, heads, x.shape[-1] // heads)), (0, 2, 1, 3))


def _norm(layout: Layout, name: str) -> keras.Layer:
    return LayerNorm(epsilon=layout.epsilon, name=name)


def _on_rows(layer: keras.Layer, x: Tensor) -> Tensor:
    return ops.reshape(layer(ops.reshape(x, (-1, x.shape[-1]))), (-1, *ops.shape(x)[1:]))
