"""These layers replace those of Keras that are slow, tied to one engine or another algorithm."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from ssl_trainers.models.convolution import Conv2D, DepthwiseConv2D
from ssl_trainers.models.doubling import DoubleSize, convolve_doubled
from ssl_trainers.utils.deferred import Tensor
from ssl_trainers.utils.tower import current_tower


class BatchNorm(keras.layers.BatchNormalization):
    """This batch norm, over the last axis, can span towers, and uses the engine's fused kernel."""

    spans_towers = True

    def __init__(self, momentum: float = 0.975, epsilon: float = 1e-3, **options: Any) -> None:
        super().__init__(momentum=momentum, epsilon=epsilon, **options)

    def call(self, inputs: Tensor, training: bool | None = None) -> Tensor:
        if not (training and self.trainable):
            gain, bias = self.gain_and_bias()
            return ops.cast(ops.cast(inputs, "float32") * gain + bias, inputs.dtype)
        outputs, mean, variance = current_tower().batch_norm(
            inputs, *self._scale_and_offset(), self.epsilon, self.spans_towers
        )
        for moving, observed in ((self.moving_mean, mean), (self.moving_variance, variance)):
            moving.assign(self.momentum * moving + (1 - self.momentum) * observed)
        return outputs

    def gain_and_bias(self) -> tuple[Tensor, Tensor]:
        """Return the linear map of each channel that the stored statistics give."""
        scale, offset = self._scale_and_offset()
        gain = scale * ops.rsqrt(self.moving_variance + self.epsilon)
        return gain, offset - self.moving_mean * gain

    def _scale_and_offset(self) -> tuple[Tensor, Tensor]:
        shape = self.moving_mean.shape
        scale = self.gamma.value if self.scale else ops.ones(shape)
        return scale, self.beta.value if self.center else ops.zeros(shape)


class LayerNorm(keras.layers.LayerNormalization):
    """This layer norm, over the last axis, is fused where the engine does not do so by itself."""

    def call(self, inputs: Tensor) -> Tensor:
        gamma, beta = self.gamma.value, self.beta.value
        outputs = current_tower().fused(
            ops.layer_normalization, inputs, gamma, beta, epsilon=self.epsilon
        )
        return ops.cast(outputs, self.compute_dtype)


class ConvBlock(keras.Sequential):
    """A block holds a layer `conv` and its `norm`. On a CPU, it joins neighbouring layers.

    In inference, the batch norm is folded into the kernel, and oneDNN then adds the bias, a
    shortcut and the activation while it convolves.
    """

    def call(self, inputs: Tensor, training: bool | None = None, mask: Any = None) -> Tensor:
        tower = current_tower()
        if not tower.is_on_cpu:
            return super().call(inputs, training=training, mask=mask)
        conv, norm = self.get_layer("conv"), self.get_layer("norm")
        x, layers = inputs, list(self.layers)
        is_fixed = isinstance(norm, BatchNorm) and not (training and norm.trainable)
        is_convolution = isinstance(conv, keras.layers.Conv2D | DepthwiseConv2D)
        folds = tower.infers_on_cpu and is_fixed and is_convolution
        while layers:
            layer = layers.pop(0)
            if isinstance(layer, DoubleSize) and layers[0] is conv and _gains_by_joining(conv, x):
                dtype = layers.pop(0).compute_dtype
                x = convolve_doubled(ops.cast(x, dtype), ops.cast(conv.kernel, dtype))
            elif layer is conv and folds:
                x = _folded(conv, layers.pop(0), ops.cast(x, conv.compute_dtype))
            else:
                x = layer(x, training=training)
        return x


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


class AtLeastCells(keras.layers.Layer):
    """The layer pads the end of a side that a small image has left shorter than the next window."""

    def __init__(self, least: int, **options: Any) -> None:
        super().__init__(**options)
        self.least = least

    def call(self, x: Tensor) -> Tensor:
        missing = [(0, max(self.least - (side or self.least), 0)) for side in x.shape[1:3]]
        return ops.pad(x, [(0, 0), *missing, (0, 0)]) if np.any(missing) else x

    def compute_output_shape(self, input_shape: tuple[Any, ...]) -> tuple[Any, ...]:
        sides = (side and max(side, self.least) for side in input_shape[1:3])
        return input_shape[0], *sides, input_shape[3]


class PooledNorm(keras.layers.Layer):
    """The layer shifts and scales a map, so that its mean is the layer norm of its former mean.

    A network that ends with that norm then has its features as the mean of its last map.
    """

    def __init__(self, epsilon: float, **options: Any) -> None:
        super().__init__(dtype="float32", **options)
        self.epsilon = epsilon

    def build(self, input_shape: tuple[Any, ...]) -> None:
        self.gamma = self.add_weight(input_shape[-1:], "ones", name="gamma")
        self.beta = self.add_weight(input_shape[-1:], "zeros", name="beta")

    def call(self, x: Tensor) -> Tensor:
        pooled = ops.mean(x, axis=tuple(range(1, x.ndim - 1)), keepdims=True)
        mean = ops.mean(pooled, axis=-1, keepdims=True)
        variance = ops.mean(ops.square(pooled - mean), axis=-1, keepdims=True)
        return (x - mean) * ops.rsqrt(variance + self.epsilon) * self.gamma.value + self.beta.value

    def compute_output_shape(self, input_shape: tuple[Any, ...]) -> tuple[Any, ...]:
        return input_shape


def gelu(x: Tensor) -> Tensor:
    tower = current_tower()
    return tower.fused(_gelu, x) if tower.trains_on_cpu else _gelu(x)


def _gelu(x: Tensor) -> Tensor:
    """In inference, oneDNN fuses this form into a product. ONNX lacks the erfc of `ops.gelu`."""
    return (x * 0.5) * (ops.erf(x * 0.5**0.5) + 1.0)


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
    return ConvBlock(layers, name=name)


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


def _gains_by_joining(conv: keras.Layer, inputs: Tensor) -> bool:
    """Say whether `convolve_doubled` can serve, and would take at most two thirds of the work."""
    is_usual = (conv.kernel_size, conv.strides, conv.padding) == ((3, 3), (1, 1), "same")
    return type(conv) is Conv2D and is_usual and 2 * max(inputs.shape[1:3]) <= inputs.shape[3]


def _folded(conv: keras.Layer, norm: BatchNorm, x: Tensor) -> Tensor:
    gain, bias = norm.gain_and_bias()
    gain = ops.reshape(gain, conv.kernel.shape[2:]) if isinstance(conv, DepthwiseConv2D) else gain
    kernel = ops.cast(ops.cast(conv.kernel, "float32") * gain, x.dtype)
    return ops.add(conv.convolution_op(x, kernel), ops.cast(bias, x.dtype))


def _unit(vector: Tensor) -> Tensor:
    return vector / (ops.sqrt(ops.sum(ops.square(vector))) + 1e-12)
