"""Bilinear doubling of a map, by itself and joined with the convolution that follows it."""

from typing import Any

import keras
import numpy as np
from keras import ops

from ssl_trainers.utils.deferred import Tensor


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


def convolve_doubled(images: Tensor, kernel: Tensor) -> Tensor:
    """Equal a `same` convolution of the doubled `images` [B, H, W, C] with a 3x3 `kernel`.

    Each tap mixes the channels before the doubling, on a quarter of the cells. Two matrices then
    double and shift the results, at a cost that grows with the side of the map.
    """
    _, height, width, channels = images.shape
    filters, cells = kernel.shape[-1], ops.reshape(images, (-1, channels))
    across = ops.cast(_shifted_doublings(width).reshape(2 * width, -1), images.dtype)
    down = ops.cast(_shifted_doublings(height).swapaxes(1, 2).reshape(2 * height, -1), images.dtype)
    rows = []
    for taps in ops.unstack(ops.swapaxes(kernel, 1, 2)):  # each [C, 3, filters]
        mixed = ops.matmul(cells, ops.reshape(taps, (channels, -1)))
        wide = ops.matmul(across, ops.reshape(mixed, (-1, 3 * width, filters)))
        rows.append(ops.reshape(wide, (-1, height, 2 * width * filters)))
    outputs = ops.matmul(down, ops.concatenate(rows, axis=1))
    return ops.reshape(outputs, (-1, 2 * height, 2 * width, filters))


def _shifted_doublings(length: int) -> np.ndarray:
    """Return the share [2·length, length, 3] of each cell in what each output's three taps see."""
    centres = np.clip(np.arange(2 * length) / 2 - 0.25, 0, length - 1)
    doubling = np.clip(1 - np.abs(centres[:, None] - np.arange(length)), 0, None)
    padded = np.pad(doubling, ((1, 1), (0, 0))).astype(np.float32)
    return np.stack([padded[tap : tap + 2 * length] for tap in range(3)], axis=-1)


def _doubled_along_1(x: Tensor) -> Tensor:
    previous = following = x
    if (length := x.shape[1]) > 1:  # On a CPU, the gradient of a slice is slower than a split's.
        (first, later), (earlier, last) = (ops.split(x, [at], axis=1) for at in (1, length - 1))
        previous = ops.concatenate([first, earlier], axis=1)
        following = ops.concatenate([later, last], axis=1)
    pairs = ops.concatenate([0.75 * x + 0.25 * previous, 0.75 * x + 0.25 * following], axis=2)
    return ops.reshape(pairs, (-1, 2 * length, x.shape[2]))
