"""A ConvNeXt's block mixes places by a depthwise convolution, and then channels by an MLP."""

from typing import Any

import keras
from keras import ops

from ssl_trainers.models.convolution import Conv2D, DepthwiseConv2D
from ssl_trainers.models.layers import LayerNorm, gelu
from ssl_trainers.utils.deferred import Tensor

_FIRST_SCALE = 0.1  # From the paper's 1e-6, the blocks would hardly count in a short run.


class ConvNeXtBlock(keras.layers.Layer):
    """The block adds λ·MLP(norm(depthwise(x)))."""

    def __init__(self, channels: int, **options: Any) -> None:
        super().__init__(**options)
        self.depthwise = DepthwiseConv2D(7, padding="same", use_bias=False, name="depthwise")
        # A run looks up the initializer under the name of the variable.
        self.depthwise.kernel_initializer = self.depthwise.depthwise_initializer
        self.bias = self.add_weight((channels,), "zeros", name="bias")
        self.norm = LayerNorm(epsilon=1e-6, name="norm")
        self.expand = Conv2D(4 * channels, 1, name="expand")
        self.contract = Conv2D(channels, 1, name="contract")
        start = keras.initializers.Constant(_FIRST_SCALE)
        self.scale = self.add_weight((channels,), start, name="scale")

    def build(self, input_shape: tuple[Any, ...]) -> None:
        self.depthwise.build(input_shape)
        self.norm.build((None, input_shape[-1]))
        self.expand.build(input_shape)
        self.contract.build((*input_shape[:-1], self.expand.filters))

    def call(self, x: Tensor) -> Tensor:
        rows = ops.reshape(self.depthwise(x), (-1, x.shape[-1])) + self.bias.value
        rows = _as_dense(self.contract, gelu(_as_dense(self.expand, self.norm(rows))))
        return x + ops.reshape(rows * self.scale.value, (-1, *ops.shape(x)[1:]))

    def compute_output_shape(self, input_shape: tuple[Any, ...]) -> tuple[Any, ...]:
        return input_shape


def _as_dense(conv: Conv2D, rows: Tensor) -> Tensor:
    """Apply a 1x1 convolution as a product, into which oneDNN can fuse the bias and a GELU."""
    return ops.add(ops.matmul(rows, ops.squeeze(conv.kernel, (0, 1))), conv.bias)
