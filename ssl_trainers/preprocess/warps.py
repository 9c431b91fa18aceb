"""Random changes of geometry are composed into one homography, so an image is resampled once.

A homography [B, 3, 3] takes a point (row, column, 1) of the result to the point of the source that
it shows. Both coordinates run from −½ to ½ across the picture.
"""

import math
from functools import reduce
from typing import NamedTuple

import numpy as np

from ssl_trainers.preprocess.random import Random, choose
from ssl_trainers.preprocess.resample import Size, pixel_grid, sample_bilinear
from ssl_trainers.utils.deferred import Tensor, ops

_IDENTITY = np.eye(3, dtype=np.float32)
_MIRROR = np.diag(np.array([1, -1, 1], np.float32))


class Warp(NamedTuple):
    homography: Tensor

    @classmethod
    def of(cls, count: int, *steps: Tensor) -> "Warp":
        """Compose `steps`, which are in the order in which they change the image."""
        return cls(reduce(ops.matmul, steps, ops.broadcast_to(_IDENTITY, (count, 3, 3))))

    @property
    def mirrors(self) -> Tensor:
        """The mask [B] marks the warps that swap left and right."""
        a, b, _, c, d, *_ = ops.unstack(ops.reshape(self.homography, (-1, 9)), axis=1)
        return a * d < b * c

    def sources(self, size: Size) -> Tensor:
        """Return [B, h, w, 2]: what each pixel of the result shows, as shares of the sides."""
        centres = (pixel_grid(size).reshape(-1, 2) + 0.5) / np.array(size, np.float32) - 0.5
        points = np.concatenate([centres, np.ones_like(centres[:, :1])], axis=1)
        moved, depth = ops.split(ops.matmul(self.homography, points.T), [2], axis=1)
        return ops.reshape(ops.transpose(moved / depth + 0.5, (0, 2, 1)), (-1, *size, 2))

    def __call__(self, images: Tensor, size: Size) -> Tensor:
        """Resample the images to `size`. Beyond the border, the edge repeats."""
        return sample_bilinear(
            images, self.sources(size) * np.array(images.shape[1:3], np.float32) - 0.5
        )


def only_where(chosen: Tensor, homography: Tensor) -> Tensor:
    return choose(chosen, homography, _IDENTITY)


def flip(random: Random) -> Tensor:
    return ops.where(random.coin(shape=(1, 1)), _MIRROR, _IDENTITY)


def quarter_turns(random: Random) -> Tensor:
    """Turn none to three times. An oblong image is stretched back into its frame."""
    angle = math.pi / 2 * ops.cast(random.integers(0, 3), "float32")
    cos, sin = ops.round(ops.cos(angle)), ops.round(ops.sin(angle))
    return _matrix(cos, -sin, 0, sin, cos, 0)


def window(random: Random, size: Size, whole: Size) -> Tensor:
    """Cut `size` pixels out of `whole`, at a whole-numbered corner."""
    down, right = (
        (ops.cast(random.integers(0, all_ - own), "float32") - (all_ - own) / 2) / all_
        for own, all_ in zip(size, whole, strict=True)
    )
    return _matrix(size[0] / whole[0], 0, down, 0, size[1] / whole[1], right)


def trimming(random: Random, most: float) -> Tensor:
    """Up to `most` of the picture comes off each side."""
    top, bottom, left, right = ops.unstack(random.uniform((4,), 0, most), axis=1)
    return _matrix(1 - top - bottom, 0, (top - bottom) / 2, 0, 1 - left - right, (left - right) / 2)


def affine(
    random: Random,
    size: Size,
    scales: tuple[float, float],
    degrees: float,
    shift: float,
    shear: float = 0.0,
) -> Tensor:
    """The content is scaled along each axis, sheared, turned and shifted, in that order."""
    tall, wide = ops.unstack(random.uniform((2,), *scales), axis=1)
    down, right = ops.unstack(random.uniform((2,), -shift, shift), axis=1)
    angle, slant = math.radians(degrees) * random.uniform((), -1, 1), random.uniform((), -1, 1)
    cos, sin, aspect = ops.cos(angle), ops.sin(angle), size[1] / size[0]
    undone = [
        _matrix(1 / tall, 0, 0, shear * slant / (aspect * wide), 1 / wide, 0),
        _matrix(cos, -sin * aspect, 0, sin / aspect, cos, 0),
        _matrix(1, 0, -down, 0, 1, -right),
    ]
    return reduce(ops.matmul, undone)


def perspective(random: Random, most: float) -> Tensor:
    """Each corner moves inwards by half-normal shares, of a deviation that is up to `most`."""
    inwards = ops.minimum(ops.abs(random.normal((8,))) * random.uniform((1,), 0, most), 0.2)
    corners = np.array([-1, -1, 1, -1, 1, 1, -1, 1], np.float32) * (0.5 - inwards)
    y0, x0, y1, x1, y2, x2, y3, x3 = ops.unstack(corners, axis=1)
    # Heckbert's map of the unit square onto a quadrilateral.
    skew_y, skew_x = y0 - y1 + y2 - y3, x0 - x1 + x2 - x3
    area = (y1 - y2) * (x3 - x2) - (y3 - y2) * (x1 - x2)
    g = (skew_y * (x3 - x2) - (y3 - y2) * skew_x) / area
    h = ((y1 - y2) * skew_x - skew_y * (x1 - x2)) / area
    rows = y1 - y0 + g * y1, y3 - y0 + h * y3, y0, x1 - x0 + g * x1, x3 - x0 + h * x3, x0
    return ops.matmul(
        _matrix(*rows, g, h), np.array([[1, 0, 0.5], [0, 1, 0.5], [0, 0, 1]], np.float32)
    )


def _matrix(*entries: Tensor) -> Tensor:
    """Fill a matrix by rows, from numbers and tensors [B]. The last row defaults to (0, 0, 1)."""
    zero = 0 * next(entry for entry in entries if not isinstance(entry, int | float))
    filled = (*entries, *(0, 0, 1)[len(entries) - 6 :])
    return ops.reshape(ops.stack([zero + entry for entry in filled], axis=1), (-1, 3, 3))
