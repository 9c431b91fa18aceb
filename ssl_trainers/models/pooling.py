"""Max pooling whose gradient suits XLA.

XLA's own gradient is a scatter. TensorFlow refuses it when operations must be deterministic, and
JAX then runs it as a serial loop. The gradient of slices is padding, which fuses into one pass.
"""

from collections.abc import Sequence

import keras
from keras import ops

from ssl_trainers.utils.deferred import Tensor
from ssl_trainers.utils.tower import current_tower


class MaxPool(keras.layers.MaxPooling2D):
    """The layer gives the values of Keras's `MaxPooling2D`, and trains under `--deterministic`."""

    def call(self, inputs: Tensor) -> Tensor:
        return max_pool(inputs, self.pool_size, self.strides, self.padding)


def max_pool(images: Tensor, size: Sequence[int], strides: Sequence[int], padding: str) -> Tensor:
    """Pool [B, H, W, C]. Among equal values, the first in reading order gets the gradient."""
    if not current_tower().trains_under_xla:
        return ops.max_pool(images, size, strides, padding)
    for axis in (2, 1):  # within rows first, which gives ties to the same cell as the kernels do
        images = _pool_along(images, axis, size[axis - 1], strides[axis - 1], padding)
    return images


def _pool_along(x: Tensor, axis: int, size: int, stride: int, padding: str) -> Tensor:
    length = x.shape[axis]
    last_start = (length - (1 if padding == "same" else size)) // stride * stride
    if (missing := last_start + size - length) > 0:
        widths = [(0, 0)] * 4
        widths[axis] = (missing // 2, missing - missing // 2)
        x = ops.pad(x, widths, constant_values=float("-inf"))
    before = (slice(None),) * axis
    highest, *others = (x[*before, tap : tap + last_start + 1 : stride] for tap in range(size))
    for other in others:  # On JAX, `maximum` would share the gradient among equal values.
        highest = ops.where(other > highest, other, highest)
    return highest
