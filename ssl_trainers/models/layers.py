"""These layers replace those of Keras that are slow, tied to one engine or another algorithm."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from ssl_trainers.models.convolution import Conv2D
from ssl_trainers.utils.deferred import Tensor
from ssl_trainers.utils.tower import current_tower


class BatchNorm(keras.layers.BatchNormalization):
    """This batch norm, over the last axis, can span towers, and uses the engine's fused kernel."""

    spans_towers = True

    def __init__(self, momentum: float = 0.975, epsilon: float = 1e-3, **options: Any) -> None:
        super().__init__(momentum=momentum, epsilon=epsilon, **options)

    def call(self, inputs: Tensor, training: bool | None = None) -> Tensor:
        scale = self.gamma.value if self.scale else ops.ones(inputs.shape[-1:])
        offset = self.beta.value if self.center else ops.zeros(inputs.shape[-1:])
        if not (training and self.trainable):
            gain = scale * ops.rsqrt(self.moving_variance + self.epsilon)
            outputs = ops.cast(inputs, "float32") * gain + (offset - self.moving_mean * gain)
            return ops.cast(outputs, inputs.dtype)
        outputs, mean, variance = current_tower().batch_norm(
            inputs, scale, offset, self.epsilon, self.spans_towers
        )
        for moving, observed in ((self.moving_mean, mean), (self.moving_variance, variance)):
            moving.assign(self.momentum * moving + (1 - self.momentum) * observed)
        return outputs


class SpectralNorm(keras.layers.Layer):
    """This runs a convolution or dense layer with W/σ. The gradient passes through σ; W stays.

    The power iteration is saved by calls with `training=True` only.
    """

    def __init__(self, layer: keras.layers.Layer, **options: Any) -> None:
        super().__init__(**options)
        self.layer = layer
        self.u_initializer = keras.initializers.RandomNormal(stddev=1.0)

    def build(self, input_shape: tuple[int | None, ...]) -> None:
        self.layer.build(input_shape)
        outputs = self.layer.kernel.shape[-1]
        self.u = self.add_weight(
            shape=(outputs, 1),
            initializer=self.u_initializer,
            name="u",
            trainable=False,
            autocast=False,
        )

    def call(self, inputs: Tensor, training: bool | None = None) -> Tensor:
        kernel, u = self.normalised_kernel()
        if training and self.trainable:
            self.u.assign(u)
        apply = getattr(self.layer, "convolution_op", ops.matmul)
        bias = ops.cast(self.layer.bias.value, inputs.dtype)
        return apply(inputs, ops.cast(kernel, inputs.dtype)) + bias

    def normalised_kernel(self) -> tuple[Tensor, Tensor]:
        """Return W/σ, and u after one more step of the power iteration."""
        kernel, u = (ops.cast(weight.value, "float32") for weight in (self.layer.kernel, self.u))
        matrix = ops.reshape(kernel, (-1, kernel.shape[-1]))
        v = ops.stop_gradient(_unit(ops.matmul(matrix, u)))
        image = ops.matmul(ops.transpose(v), matrix)  # vᵀW
        u = ops.stop_gradient(_unit(ops.transpose(image)))
        return kernel / ops.matmul(image, u)[0, 0], u

    def compute_output_shape(self, input_shape: tuple[int | None, ...]) -> tuple[int | None, ...]:
        return self.layer.compute_output_shape(input_shape)


class LocalResponseNorm(keras.layers.Layer):
    """The layer gives x / (1 + 2e-5·Σx²)^0.75, with the sum over the five nearest channels."""

    def call(self, inputs: Tensor) -> Tensor:
        channels = np.arange(inputs.shape[-1])
        neighbours = (np.abs(channels[:, None] - channels) <= 2).astype(np.float32)
        x = ops.cast(inputs, "float32")
        root = ops.rsqrt(1 + 2e-5 * ops.conv(ops.square(x), neighbours[None, None]))
        return ops.cast(x * root * ops.sqrt(root), inputs.dtype)

    def compute_output_shape(self, input_shape: tuple[Any, ...]) -> tuple[Any, ...]:
        return input_shape


class DoubleSize(keras.layers.Layer):
    """The layer doubles bilinearly. On some devices, XLA has no gradient for TensorFlow's own."""

    def call(self, inputs: Tensor) -> Tensor:
        _, height, width, channels = inputs.shape
        x = _doubled_along_1(ops.reshape(inputs, (-1, width, channels)))
        x = _doubled_along_1(ops.reshape(x, (-1, height, 2 * width * channels)))
        return ops.reshape(x, (-1, 2 * height, 2 * width, channels))

    def compute_output_shape(self, input_shape: tuple[Any, ...]) -> tuple[Any, ...]:
        count, height, width, channels = input_shape
        return count, 2 * height, 2 * width, channels


def conv_block(
    name: str,
    filters: int,
    kernel: int | tuple[int, ...],
    stride: int | tuple[int, ...] = 1,
    *,
    slope: float | None = 0.0,
    conv: Callable[..., keras.layers.Layer] = Conv2D,
    norm: Callable[..., keras.layers.Layer] = BatchNorm,
    before: tuple[keras.layers.Layer, ...] = (),
    **options: Any,
) -> keras.Sequential:
    """Build a convolution, batch norm and, unless `slope` is None, a ReLU that leaks by it."""
    options = {"padding": "same", **options}
    layers = [
        *before,
        conv(filters, kernel, stride, use_bias=False, name="conv", **options),
        norm(name="norm"),
    ]
    if slope is not None:
        layers.append(keras.layers.LeakyReLU(slope) if slope else keras.layers.ReLU())
    return keras.Sequential(layers, name=name)


def dense_layers(units: Sequence[int], initializer: Any = "glorot_uniform") -> list[keras.Layer]:
    """Build a dense layer with batch norm and a ReLU for each number of `units`."""
    layers = []
    for n, count in enumerate(units, 1):
        options = {"use_bias": False, "kernel_initializer": initializer, "name": f"dense{n}"}
        layers += [
            keras.layers.Dense(count, **options),
            BatchNorm(name=f"norm{n}"),
            keras.layers.ReLU(),
        ]
    return layers


def _unit(vector: Tensor) -> Tensor:
    return vector / (ops.sqrt(ops.sum(ops.square(vector))) + 1e-12)


def _doubled_along_1(x: Tensor) -> Tensor:
    previous = ops.concatenate([x[:, :1], x[:, :-1]], axis=1)
    following = ops.concatenate([x[:, 1:], x[:, -1:]], axis=1)
    pairs = ops.concatenate([0.75 * x + 0.25 * previous, 0.75 * x + 0.25 * following], axis=2)
    return ops.reshape(pairs, (-1, 2 * x.shape[1], x.shape[2]))
