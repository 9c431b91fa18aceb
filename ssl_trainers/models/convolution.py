"""These convolutions equal those of Keras, but avoid the shapes on which a CPU is slow."""

import math
from collections.abc import Sequence

import keras
import numpy as np
from keras import ops
from keras.backend import standardize_dtype

from ssl_trainers.utils.deferred import Tensor
from ssl_trainers.utils.tower import current_tower

_SMALL_MAP = 8  # cells of the output
_SMALL_MAP_IN_BFLOAT16, _LEAST_GATHERED_CHANNELS = 64, 32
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
    taps = [_taps(*axis, padding) for axis in zip(sides, window, strides, strict=True)]
    # oneDNN rearranges the kernel in each call, which outweighs the work on few outputs.
    cells = math.prod(map(len, taps))
    is_patches = window[-1] == strides[-1] > _LARGEST_DIRECT_PATCH
    # In bfloat16, its gradient of the kernel is four times slower than a product. Gathering pays
    # if the windows hardly overlap.
    is_cheap_to_gather = channels >= _LEAST_GATHERED_CHANNELS and window[-1] < 2 * strides[-1]
    trains_in_bfloat16 = tower.trains_on_cpu and standardize_dtype(maps.dtype) == "bfloat16"
    small = _SMALL_MAP_IN_BFLOAT16 if trains_in_bfloat16 and is_cheap_to_gather else _SMALL_MAP
    if cells <= small or count * cells <= filters or is_patches:
        return _product_over_windows(maps, kernel, taps)
    maps, padding = _padded_beforehand(maps, window, strides, padding)
    return ops.conv(maps, kernel, strides, padding)


def _padded_beforehand(
    maps: Tensor, window: Sequence[int], strides: Sequence[int], padding: str
) -> tuple[Tensor, str]:
    """oneDNN's gradient may be 50 times slower if it must pad time, or a side below the window."""
    sides = maps.shape[1:-1]
    if not current_tower().trains_on_cpu or (len(sides) == 2 and not np.less(sides, window).any()):
        return maps, padding
    ends = []
    for side, size, stride in zip(sides, window, strides, strict=True):
        taps = _taps(side, size, stride, padding)
        ends.append((-int(taps[0, 0]), max(int(taps[-1, -1]) + 1 - side, 0)))
    return ops.pad(maps, [(0, 0), *ends, (0, 0)]), "valid"


def _product_over_windows(maps: Tensor, kernel: Tensor, taps: Sequence[np.ndarray]) -> Tensor:
    """Multiply each window by the kernel, without the taps that meet nothing but padding."""
    count, *sides, channels = maps.shape
    # Each output lists the rows of `flat` that it reads. The row `outside` is padding.
    flat, outside = ops.reshape(maps, (-1, channels)), count * math.prod(sides)
    cells = np.arange(count)[:, None]
    for own, side in zip(taps, sides, strict=True):
        earlier, later = cells[:, None, :, None], own[None, :, None, :]
        cells = np.where((earlier < 0) | (later < 0) | (later >= side), -1, earlier * side + later)
        cells = cells.reshape(len(earlier) * len(own), -1)
    is_used = (cells >= 0).any(axis=0)
    cells, used_taps = cells[:, is_used], np.flatnonzero(is_used)
    if (cells < 0).any():
        flat, cells = ops.pad(flat, ((0, 1), (0, 0))), np.where(cells < 0, outside, cells)
    windows = ops.reshape(_take(flat, cells.ravel()), (len(cells), -1))
    used = _take(ops.reshape(kernel, (is_used.size, -1)), used_taps)
    outputs = ops.matmul(windows, ops.reshape(used, (-1, kernel.shape[-1])))
    return ops.reshape(outputs, (count, *map(len, taps), -1))


def _take(matrix: Tensor, rows: np.ndarray) -> Tensor:
    is_whole = np.array_equal(rows, np.arange(matrix.shape[0]))
    return matrix if is_whole else ops.take(matrix, rows.astype(np.int32), axis=0)


def _taps(length: int, size: int, stride: int, padding: str) -> np.ndarray:
    """Return the cells [outputs, size] that the windows read along an axis, or beyond its ends."""
    starts = np.arange(0, length if padding == "same" else length - size + 1, stride)
    return starts[:, None] + np.arange(size) - max(starts[-1] + size - length, 0) // 2
