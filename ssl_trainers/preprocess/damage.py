"""These functions mask the cells of an autoencoder's code, and so damage it."""

import numpy as np

from ssl_trainers.preprocess.random import Random
from ssl_trainers.preprocess.resample import Size
from ssl_trainers.preprocess.transformations import quarter_turn, turn_each
from ssl_trainers.utils.deferred import Tensor, ops


def damage(code: Tensor, kept: Tensor, filling: Tensor) -> Tensor:
    """Replace the cells of `code` [B, h, w, c] where `kept` is zero by those of `filling`."""
    return ops.where(kept > 0, code, filling)


def local_mean(code: Tensor) -> Tensor:
    """Return the mean of each cell's 3×3."""
    exact = ops.cast(code, "float32")
    count, height, width, channels = code.shape
    # A mean that ignores the padding is separable, and a matrix product on every device.
    blurred = ops.matmul(_mean_of_three(height), ops.reshape(exact, (count, height, -1)))
    blurred = ops.matmul(_mean_of_three(width), ops.reshape(blurred, (-1, width, channels)))
    return ops.cast(ops.reshape(blurred, code.shape), code.dtype)


def turned(images: Tensor, random: Random) -> Tensor:
    """Turn each image by one to three quarters, or by a half if it is not square."""
    if images.shape[1] != images.shape[2]:
        return quarter_turn(images, 2)
    return turn_each(images, random.integers(1, 3))


def quadrant_mask(random: Random, keep_rate: float, size: Size) -> Tensor:
    """Return [B, h, w, 1], in which the cells of each quadrant are kept or dropped together."""
    kept = ops.cast(random.coin(keep_rate, (2, 2, 1)), "float32")
    for axis, length in enumerate(size, 1):
        kept = ops.take(kept, 2 * np.arange(length, dtype=np.int32) // length, axis=axis)
    return kept


def away_from_seams(kept: Tensor) -> Tensor:
    """Mark the cells of `kept` [B, h, w, 1] whose whole 3×3 is kept, or dropped."""
    return ops.cast(ops.abs(local_mean(kept) - kept) < 0.05, "float32")  # else it is 1/9 or more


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
