"""These functions mask the cells of an autoencoder's code, and so damage it."""

import numpy as np

from ssl_trainers.utils.deferred import Tensor, ops


def damage(code: Tensor, kept: Tensor) -> Tensor:
    """Replace the cells of `code` [B, h, w, c] where `kept` is zero by the mean of their 3×3."""
    exact = ops.cast(code, "float32")
    count, height, width, channels = code.shape
    # A mean that ignores the padding is separable, and a matrix product on every device.
    blurred = ops.matmul(_mean_of_three(height), ops.reshape(exact, (count, height, -1)))
    blurred = ops.matmul(_mean_of_three(width), ops.reshape(blurred, (-1, width, channels)))
    return ops.cast(kept * exact + (1 - kept) * ops.reshape(blurred, code.shape), code.dtype)


def enlarge(mask: Tensor, like: Tensor) -> Tensor:
    """Enlarge `mask` [B, h, w, 1] to the grid of `like`, by nearest neighbour."""
    count, height, width, _ = mask.shape
    down, across = like.shape[1] // height, like.shape[2] // width
    cells = ops.reshape(mask, (count, height, 1, width, 1))
    blocks = ops.broadcast_to(cells, (count, height, down, width, across))
    return ops.reshape(blocks, (count, height * down, width * across, 1))


def _mean_of_three(length: int) -> np.ndarray:
    cells = np.arange(length)
    near = np.abs(cells[:, None] - cells) <= 1
    return (near / near.sum(axis=1, keepdims=True)).astype(np.float32)
