"""These convolutions equal those of Keras, but avoid the shapes on which a CPU is slow."""

from collections.abc import Sequence

import keras
import numpy as np
from keras import ops

from ssl_trainers.utils.deferred import Tensor
from ssl_trainers.utils.tower import current_tower

_SMALL_MAP = 16  # cells of the input


class Conv2D(keras.layers.Conv2D):
    """The layer runs by `convolve`. It takes neither groups nor a dilation."""

    def convolution_op(self, inputs: Tensor, kernel: Tensor) -> Tensor:
        return convolve(inputs, kernel, self.strides, self.padding)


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


def convolve(images: Tensor, kernel: Tensor, strides: Sequence[int], padding: str) -> Tensor:
    """Convolve `images` [B, H, W, C]. On a CPU, a small map takes a matrix product instead.

    oneDNN rearranges the kernel in each call, which outweighs the work if there are fewer outputs
    than filters. With AVX2, its gradient is 50 times slower on a map smaller than the kernel.
    """
    if current_tower().trains_on_cpu:
        count, height, width, _ = images.shape
        rows = _taps(height, kernel.shape[0], strides[0], padding)
        columns = _taps(width, kernel.shape[1], strides[1], padding)
        is_small = (
            height * width <= _SMALL_MAP or height < rows.shape[1] or width < columns.shape[1]
        )
        if is_small or count * len(rows) * len(columns) <= kernel.shape[-1]:
            return _product_over_windows(images, kernel, rows, columns)
    return ops.conv(images, kernel, strides, padding)


def _product_over_windows(
    images: Tensor, kernel: Tensor, rows: np.ndarray, columns: np.ndarray
) -> Tensor:
    """Multiply each window by the kernel, without the taps that meet nothing but padding."""
    count, height, width, channels = images.shape
    filters, padding = kernel.shape[-1], count * height * width
    rows, columns = rows[:, None, :, None], columns[None, :, None, :]  # [h, w, 3, 3] together
    cells = np.arange(count).reshape(-1, 1, 1, 1, 1) * (height * width) + rows * width + columns
    shape = *cells.shape[:3], filters
    cells = np.where((rows < 0) | (columns < 0), padding, cells).reshape(-1, cells[0, 0, 0].size)
    is_used = (cells < padding).any(axis=0)
    kernel = _take(ops.reshape(kernel, (len(is_used), -1)), np.flatnonzero(is_used))
    cells, flat = cells[:, is_used], ops.reshape(images, (-1, channels))
    if (cells == padding).any():
        flat = ops.pad(flat, ((0, 1), (0, 0)))
    windows = ops.reshape(_take(flat, cells.ravel()), (len(cells), -1))
    return ops.reshape(ops.matmul(windows, ops.reshape(kernel, (-1, filters))), shape)


def _take(matrix: Tensor, rows: np.ndarray) -> Tensor:
    is_whole = np.array_equal(rows, np.arange(matrix.shape[0]))
    return matrix if is_whole else ops.take(matrix, rows.astype(np.int32), axis=0)


def _taps(length: int, size: int, stride: int, padding: str) -> np.ndarray:
    """Return the cells [outputs, size] that the windows read along an axis, with −1 for padding."""
    starts = np.arange(0, length if padding == "same" else length - size + 1, stride)
    cells = starts[:, None] + np.arange(size) - max(starts[-1] + size - length, 0) // 2
    return np.where((cells >= 0) & (cells < length), cells, -1)
