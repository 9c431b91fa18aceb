"""These convolutions equal those of Keras, but avoid the shapes on which a CPU is slow."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops
from keras.backend import standardize_dtype

from ssl_trainers.models.windows import product_over_windows, window_taps
from ssl_trainers.models.winograd import best_tile, convolve_tiles
from ssl_trainers.utils.deferred import Tensor
from ssl_trainers.utils.tower import current_tower

_SMALL_MAP, _GATHERED_MAP = 8, 64  # cells of the output
_LEAST_GATHERED_CHANNELS = {"bfloat16": 32, "float32": 128}
_WIDEST_FAST_DEPTHWISE = 3
_LARGEST_DIRECT_PATCH = 2  # pixels; larger windows that do not overlap are faster as a product


class Conv2D(keras.layers.Conv2D):
    """The layer runs by `convolve`. It takes neither groups nor a dilation."""

    def convolution_op(self, inputs: Tensor, kernel: Tensor) -> Tensor:
        return convolve(inputs, kernel, self.strides, self.padding)


class DepthwiseConv2D(keras.layers.DepthwiseConv2D):
    """The layer takes no bias, activation or dilation."""

    def call(self, inputs: Tensor) -> Tensor:
        return self.convolution_op(inputs, self.kernel)

    def convolution_op(self, inputs: Tensor, kernel: Tensor) -> Tensor:
        is_centred = self.padding == "same" and all(size % 2 for size in self.kernel_size)
        keeps_shape = is_centred and self.strides == (1, 1) and self.depth_multiplier == 1
        is_wide = self.kernel_size[1] > _WIDEST_FAST_DEPTHWISE
        if current_tower().trains_on_cpu and keeps_shape and is_wide:
            return _wide_depthwise(inputs, kernel)
        inputs, padding = _padded_beforehand(inputs, self.kernel_size, self.strides, self.padding)
        return ops.depthwise_conv(inputs, kernel, self.strides, padding)


class GroupedConv(keras.layers.Conv2D):
    """Each group is one convolution, as on a CPU Keras sends grouped ones slowly through XLA."""

    def convolution_op(self, inputs: Tensor, kernel: Tensor) -> Tensor:
        pairs = zip(
            ops.split(inputs, self.groups, axis=-1),
            ops.split(kernel, self.groups, axis=-1),
            strict=True,
        )
        return ops.concatenate(
            [convolve(part, weights, self.strides, self.padding) for part, weights in pairs],
            axis=-1,
        )


def convolve(maps: Tensor, kernel: Tensor, strides: Sequence[int], padding: str) -> Tensor:
    """Convolve images [B, H, W, C] or clips [B, T, H, W, C] in the way that suits the device."""
    tower = current_tower()
    if not tower.is_on_cpu or None in tuple(maps.shape):
        return ops.conv(maps, kernel, strides, padding)
    (count, *sides, channels), (*window, _, filters) = maps.shape, kernel.shape
    taps = [window_taps(*axis, padding) for axis in zip(sides, window, strides, strict=True)]
    outputs, dtype = (count, *map(len, taps)), standardize_dtype(maps.dtype)
    cells = math.prod(outputs[1:])
    # oneDNN rearranges the kernel in each call, which outweighs the work on few outputs.
    has_few_outputs = cells <= _SMALL_MAP or count * cells <= filters
    is_tileable = cells > _SMALL_MAP and dtype == "float32"
    if is_tileable and (tile := best_tile(kernel.shape, strides, outputs, tower.trains_on_cpu)):
        return convolve_tiles(maps, kernel, strides[0], taps, tile)
    is_patches = window[-1] == strides[-1] > _LARGEST_DIRECT_PATCH
    # Its gradient of the kernel is slower than a product, in bfloat16 four times. Gathering pays
    # if the windows hardly overlap.
    is_wide = channels >= _LEAST_GATHERED_CHANNELS.get(dtype, math.inf)
    is_cheap_to_gather = is_wide and window[-1] < 2 * strides[-1] and cells <= _GATHERED_MAP
    is_pointwise = math.prod((*window, *strides)) == 1
    trains_faster = tower.trains_on_cpu and (is_cheap_to_gather or is_pointwise)
    if has_few_outputs or is_patches or trains_faster:
        return product_over_windows(maps, kernel, taps)
    maps, padding = _padded_beforehand(maps, window, strides, padding)
    return ops.conv(maps, kernel, strides, padding)


def _wide_depthwise(maps: Tensor, kernel: Tensor) -> Tensor:
    """oneDNN has no fast gradient for a wide kernel, so convolutions compute both gradients."""
    (count, height, width, channels), window = maps.shape, kernel.shape[:2]

    @ops.custom_gradient
    def convolved(maps: Tensor, kernel: Tensor) -> tuple[Tensor, Callable[..., Any]]:
        def gradients(upstream: Tensor) -> tuple[Tensor, Tensor]:
            # With the images side by side as channels, the upstream gradient serves as a kernel.
            x, dy = (
                ops.reshape(ops.transpose(values, (1, 2, 0, 3)), (height, width, -1))
                for values in (maps, upstream)
            )
            x = ops.pad(x, [*((size // 2, size // 2) for size in window), (0, 0)])
            by_image = ops.depthwise_conv(ops.expand_dims(x, 0), ops.expand_dims(dy, -1))
            return (
                ops.depthwise_conv(upstream, ops.flip(kernel, (0, 1)), padding="same"),
                ops.sum(ops.reshape(by_image, (*window, count, channels, 1)), axis=2),
            )

        return ops.depthwise_conv(maps, kernel, padding="same"), gradients

    return convolved(maps, ops.convert_to_tensor(kernel))


def _padded_beforehand(
    maps: Tensor, window: Sequence[int], strides: Sequence[int], padding: str
) -> tuple[Tensor, str]:
    """oneDNN's gradient may be 50 times slower if it must pad time, or a side below the window."""
    sides = maps.shape[1:-1]
    if not current_tower().trains_on_cpu or (len(sides) == 2 and not np.less(sides, window).any()):
        return maps, padding
    ends = []
    for side, size, stride in zip(sides, window, strides, strict=True):
        taps = window_taps(side, size, stride, padding)
        ends.append((-int(taps[0, 0]), max(int(taps[-1, -1]) + 1 - side, 0)))
    return ops.pad(maps, [(0, 0), *ends, (0, 0)]), "valid"
