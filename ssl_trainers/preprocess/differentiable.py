"""Zhao et al., "Differentiable Augmentation for Data-Efficient GAN Training", NeurIPS 2020.

Real and generated images are changed alike and the gradient passes through, so the discriminator
cannot learn a small set by heart, while the generator does not learn the changes.
"""

import numpy as np

from ssl_trainers.preprocess.random import Random
from ssl_trainers.preprocess.resample import crop
from ssl_trainers.utils.deferred import Tensor, ops

_LONGEST_SHIFT, _HOLE = 1 / 8, 1 / 2  # of a side


def differentiable_augment(images: Tensor, random: Random, colour: bool = True) -> Tensor:
    return cut_out(translate(recolour(images, random) if colour else images, random), random)


def recolour(images: Tensor, random: Random) -> Tensor:
    """Vary brightness by ±0.5, saturation ×0 to 2 and contrast ×0.5 to 1.5, with no clipping."""
    one = (1, 1, 1)
    shift, saturation = random.uniform(one, -0.5, 0.5), random.uniform(one, 0.0, 2.0)
    contrast = random.uniform(one, 0.5, 1.5)
    # All three are affine: together, one matrix on the channels and one offset per image.
    count, _, _, channels = images.shape
    mixing = contrast * (
        saturation * np.eye(channels, dtype=np.float32) + (1 - saturation) / channels
    )
    mixed = ops.matmul(ops.reshape(images, (count, -1, channels)), mixing[:, 0])
    mean = ops.mean(images, axis=(1, 2, 3), keepdims=True)
    return ops.reshape(mixed, images.shape) + (shift + (1 - contrast) * mean)


def translate(images: Tensor, random: Random) -> Tensor:
    """Shift by whole pixels, up to an eighth of each side. Zeros move in."""
    size = images.shape[1], images.shape[2]
    down, across = (int(side * _LONGEST_SHIFT + 0.5) for side in size)
    padded = ops.pad(images, ((0, 0), (down, down), (across, across), (0, 0)))
    corners = [random.integers(0, 2 * down), random.integers(0, 2 * across)]
    return crop(padded, ops.stack(corners, axis=1), size)


def cut_out(images: Tensor, random: Random) -> Tensor:
    """Zero a box of half of each side, whose centre is anywhere in the image."""
    inside = []
    for side in images.shape[1:3]:
        extent = int(side * _HOLE + 0.5)
        start = random.integers(0, side - extent % 2, (1,)) - extent // 2
        offsets = np.arange(side, dtype=np.int32) - start
        inside.append(ops.cast(ops.logical_and(offsets >= 0, offsets < extent), "float32"))
    rows, columns = inside
    return images * (1 - rows[:, :, None, None] * columns[:, None, :, None])
