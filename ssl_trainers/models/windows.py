"""A convolution becomes a matrix product once the cells that each window reads are gathered."""

import math
from collections.abc import Sequence

import numpy as np
from keras import ops

from ssl_trainers.utils.deferred import Tensor


def window_taps(length: int, size: int, stride: int, padding: str) -> np.ndarray:
    """Return the cells [outputs, size] that the windows read along an axis, or beyond its ends."""
    starts = np.arange(0, length if padding == "same" else length - size + 1, stride)
    return starts[:, None] + np.arange(size) - max(starts[-1] + size - length, 0) // 2


def window_cells(shape: Sequence[int], taps: Sequence[np.ndarray]) -> np.ndarray:
    """Return [windows, taps], which counts cells through maps of this `shape`. Padding is -1."""
    count, *sides, _ = shape
    cells = np.arange(count)[:, None]
    for own, side in zip(taps, sides, strict=True):
        earlier, later = cells[:, None, :, None], own[None, :, None, :]
        cells = np.where((earlier < 0) | (later < 0) | (later >= side), -1, earlier * side + later)
        cells = cells.reshape(len(earlier) * len(own), -1)
    return cells


def gathered(maps: Tensor, cells: np.ndarray) -> Tensor:
    """Return a row of channels for each of the `cells`, with zeros for padding."""
    rows = ops.reshape(maps, (-1, maps.shape[-1]))
    if (cells < 0).any():
        rows, cells = ops.pad(rows, ((0, 1), (0, 0))), np.where(cells < 0, rows.shape[0], cells)
    if np.array_equal(cells.ravel(), np.arange(rows.shape[0])):
        return rows
    return ops.take(rows, cells.ravel().astype(np.int32), axis=0)


def product_over_windows(maps: Tensor, kernel: Tensor, taps: Sequence[np.ndarray]) -> Tensor:
    """Multiply each window by the kernel, without the taps that meet nothing but padding."""
    cells = window_cells(maps.shape, taps)
    used = np.flatnonzero((cells >= 0).any(axis=0))
    windows = ops.reshape(gathered(maps, cells[:, used]), (len(cells), -1))
    weights = gathered(ops.reshape(kernel, (math.prod(kernel.shape[:-2]), -1)), used)
    outputs = ops.matmul(windows, ops.reshape(weights, (-1, kernel.shape[-1])))
    return ops.reshape(outputs, (maps.shape[0], *map(len, taps), -1))
