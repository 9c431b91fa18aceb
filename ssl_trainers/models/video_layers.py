"""These layers take clips [B, T, H, W, C], and avoid 3D kernels' slow gradients on a CPU."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from ssl_trainers.models.convolution import convolve
from ssl_trainers.models.pooling import max_pool
from ssl_trainers.utils.deferred import Tensor
from ssl_trainers.utils.tower import current_tower

Triple = tuple[int, int, int]  # time, height, width
_CHANGE_GAIN = 4.0  # brings the change between frames to about the scale of the colours
_LEAST_VARIANCE = 1e-4  # about one grey level


class Conv3D(keras.layers.Conv3D):
    """XLA trains it on a CPU as a 2D convolution. Its padding must be `same`."""

    def convolution_op(self, inputs: Tensor, kernel: Tensor) -> Tensor:
        tower = current_tower()
        if tower.trains_on_cpu and tower.trains_under_xla:
            return stacked_conv(inputs, kernel, self.strides)
        return convolve(inputs, kernel, self.strides, self.padding)


def stacked_conv(clips: Tensor, kernel: Tensor, strides: Sequence[int]) -> Tensor:
    """Convolve in 2D, after joining the frames that one output sees on their channels."""
    taps, height, width, inputs, outputs = kernel.shape
    stacked = ops.concatenate(frames_per_tap(clips, taps, strides[0]), axis=-1)
    flat = ops.reshape(
        ops.transpose(kernel, (1, 2, 0, 3, 4)), (height, width, taps * inputs, outputs)
    )
    return per_frame(lambda images: convolve(images, flat, strides[1:], "same"), stacked)


def frames_per_tap(clips: Tensor, taps: int, stride: int) -> list[Tensor]:
    """Return, for each tap of a kernel in time, the frames that it meets."""
    length = clips.shape[1]
    span = (math.ceil(length / stride) - 1) * stride + 1
    if padding := max(span - 1 + taps - length, 0):
        clips = ops.pad(clips, ((0, 0), (padding // 2, padding - padding // 2), *[(0, 0)] * 3))
    if taps == stride == 1:
        return [clips]
    if clips.shape[0] is None:  # An ONNX file takes batches of any size.
        return [clips[:, tap : tap + span : stride] for tap in range(taps)]
    # Whole frames are gathered: on a CPU, that is ten times as fast as a strided slice.
    count, length, *frame = clips.shape
    frames = ops.reshape(clips, (count * length, -1))
    firsts = length * np.arange(count)[:, None] + np.arange(0, span, stride)
    chosen = (ops.take(frames, np.int32(firsts.ravel() + tap), axis=0) for tap in range(taps))
    return [ops.reshape(values, (count, -1, *frame)) for values in chosen]


def per_frame(function: Any, clips: Tensor) -> Tensor:
    results = function(ops.reshape(clips, (-1, *clips.shape[2:])))
    return ops.reshape(results, (-1, clips.shape[1], *results.shape[1:]))


class MaxPool3D(keras.layers.MaxPooling3D):
    """The layer pools in 2D and then over time. It pads with zeros, so it must follow a ReLU."""

    def call(self, inputs: Tensor) -> Tensor:
        size, strides = self.pool_size, self.strides
        pooled = per_frame(lambda x: max_pool(x, size[1:], strides[1:], self.padding), inputs)
        highest, *others = frames_per_tap(pooled, size[0], strides[0])
        for other in others:
            highest = ops.maximum(highest, other)
        return highest


class ColourAndChange(keras.layers.Layer):
    """The layer standardises each clip, and adds the change of brightness as a channel.

    Dark footage then looks like any other, and motion need not be dug out of a still background.
    """

    def call(self, inputs: Tensor) -> Tensor:
        axes = (1, 2, 3, 4)
        centred = inputs - ops.mean(inputs, axes, keepdims=True)
        x = centred * ops.rsqrt(
            ops.mean(ops.square(centred), axes, keepdims=True) + _LEAST_VARIANCE
        )
        grey = ops.matmul(x, ops.full((x.shape[-1], 1), _CHANGE_GAIN / x.shape[-1], x.dtype))
        before = ops.take(grey, np.arange(-1, x.shape[1] - 1, dtype=np.int32).clip(0), axis=1)
        return ops.concatenate([x, grey - before], axis=-1)

    def compute_output_shape(self, input_shape: tuple[Any, ...]) -> tuple[Any, ...]:
        return *input_shape[:-1], input_shape[-1] + 1


class ResidualUnit3D(keras.layers.Layer):
    """The unit adds two convolutions to a shortcut, which has weights only if it has a stride."""

    def __init__(
        self, block: Callable[..., Any], filters: int, kernel: Triple, stride: Triple, name: str
    ) -> None:
        super().__init__(name=name)
        first, second = block("a", filters, kernel, stride), block("b", filters, kernel, slope=None)
        self.branch = keras.Sequential([first, second], name="branch")
        self.shortcut = None
        if max(stride) > 1:
            options = {"slope": None, "conv": Conv3D}
            self.shortcut = block("shortcut", filters, 1, stride, **options)

    def build(self, input_shape: tuple[Any, ...]) -> None:
        for path in filter(None, (self.branch, self.shortcut)):
            path.build(input_shape)

    def call(self, inputs: Tensor, training: bool | None = None) -> Tensor:
        shortcut = self.shortcut(inputs, training=training) if self.shortcut else inputs
        return keras.ops.relu(shortcut + self.branch(inputs, training=training))

    def compute_output_shape(self, input_shape: tuple[Any, ...]) -> tuple[Any, ...]:
        return self.branch.compute_output_shape(input_shape)
