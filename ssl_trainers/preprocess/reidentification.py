"""This module augments pictures of people in the usual way, and moves their targets to match."""

import math

import numpy as np

from ssl_trainers.datasets.poses.skeletons import COCO
from ssl_trainers.datasets.sources.arrays import LUMA
from ssl_trainers.preprocess import warps
from ssl_trainers.preprocess.distortions import gaussian_blurring
from ssl_trainers.preprocess.random import Random, choose
from ssl_trainers.preprocess.resample import Size, separable
from ssl_trainers.preprocess.warps import Warp
from ssl_trainers.utils.deferred import Tensor, ops

_BLOTCHED, _BLOTCH_GRID = 0.01, 0.1  # share of the cells; cells per pixel
_JOINT_DEVIATION = 1 / 24  # of the picture's mean side


def heavy_augment(images: Tensor, random: Random, *first: Tensor) -> tuple[Tensor, Warp]:
    """Apply up to three of four changes of tone, the homographies `first`, then up to five more."""
    count, height, width, _ = images.shape
    x = _retoned(images, random)
    *moves, blotched = ops.unstack(some_of(random, 5, most=5), axis=1)
    steps = [
        warps.flip(random),
        warps.perspective(random, 0.075),
        warps.affine(random, (height, width), scales=(0.8, 1.0), degrees=5, shift=0.1),
        warps.trimming(random, 0.125),
    ]
    warp = Warp.of(count, *first, *map(warps.only_where, moves, steps))
    x = warp(x, (height, width))
    return choose(blotched, _blotches(x, random), x), warp


def some_of(random: Random, options: int, most: int) -> Tensor:
    """Return a mask [B, options] with none to `most` chosen, each number being as likely."""
    lots = random.uniform((options,))
    places = ops.sum(ops.cast(lots[:, :, None] > lots[:, None], "int32"), axis=2)
    return places < random.integers(0, most, (1,))


def heat_maps(keypoints: Tensor, warp: Warp, size: Size) -> Tensor:
    """Draw [B, h, w, 17] from `keypoints` [B, 17, 3]. In a mirror image, left and right swap."""
    swapped = ops.take(keypoints, np.array(COCO.mirrored, np.int32), axis=1)
    joints = ops.reshape(choose(warp.mirrors, swapped, keypoints), (-1, 1, 1, *keypoints.shape[1:]))
    *places, is_marked = ops.unstack(joints, axis=-1)
    deviation = _JOINT_DEVIATION * math.sqrt(math.prod(size))
    axes = zip(ops.split(warp.sources(size), 2, -1), places, size, strict=True)
    squares = sum(ops.square((shown - place) * (side / deviation)) for shown, place, side in axes)
    return is_marked * ops.exp(-squares / 2)


def _retoned(x: Tensor, random: Random) -> Tensor:
    on = ops.reshape(ops.cast(some_of(random, 4, most=3), "float32"), (-1, 4, 1, 1, 1))
    ranges = np.array([[0, -0.1, 0, -0.1], [1, 0.1, 0.2, 0.1]], np.float32)
    lowest, highest = ranges.reshape(2, 4, 1, 1, 1)
    amounts = on * (lowest + (highest - lowest) * random.uniform((4, 1, 1, 1)))
    blur, contrast, greying, gain = ops.unstack(amounts, axis=1)
    blur = ops.reshape(blur, (-1, 1, 1))  # in pixels
    x = separable(x, *(gaussian_blurring(blur / side, side) for side in x.shape[1:3]))
    x = ops.clip(x * (1 + contrast), -1.0, 1.0)
    if x.shape[-1] == 3:
        x += greying * (ops.matmul(x, LUMA[:, None]) - x)
    return ops.clip((x + 1) * (1 + gain) - 1, -1.0, 1.0)


def _blotches(x: Tensor, random: Random) -> Tensor:
    grid = [max(1, round(side * _BLOTCH_GRID)) for side in x.shape[1:3]]
    dark = random.coin(_BLOTCHED, (*grid, 1))
    for axis, cells in enumerate(grid, 1):
        nearest = np.arange(x.shape[axis], dtype=np.int32) * cells // x.shape[axis]
        dark = ops.take(dark, nearest, axis)
    return ops.where(dark, -1.0, x)
