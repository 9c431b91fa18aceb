"""This module crops people with their poses [..., J, 3]: x, y, and 1 or 0 for a joint present."""

import math
from typing import NamedTuple

import numpy as np

from ssl_trainers.datasets.poses.people import WIDEST_ZOOM
from ssl_trainers.datasets.poses.skeletons import Skeleton
from ssl_trainers.preprocess.random import Random, choose
from ssl_trainers.preprocess.resample import Size, pixel_grid, sample_bilinear
from ssl_trainers.utils.deferred import Tensor, ops

_ZOOM_DEVIATION, _TURNED_SHARE, _TURN_DEVIATION = 0.3, 0.6, math.radians(40)


class Cropped(NamedTuple):
    images: Tensor
    poses: Tensor  # [B, P, J, 3]
    zoom: Tensor  # [B]: how much more of the picture each side shows


def random_crop(
    patches: Tensor, poses: Tensor, random: Random, size: Size, skeleton: Skeleton
) -> Cropped:
    """Zoom, turn and mirror at random. `poses` are in the pixels of the central crop."""
    zoom = ops.clip(1 + _ZOOM_DEVIATION * random.normal(), 2 - WIDEST_ZOOM, WIDEST_ZOOM)
    is_turned = random.coin(_TURNED_SHARE)
    angle = ops.where(is_turned, _TURN_DEVIATION * ops.clip(random.normal(), -2, 2), 0)
    mirrors = random.coin()
    cos, sin, sign = ops.cos(angle), ops.sin(angle), ops.where(mirrors, -1.0, 1.0)
    # From the centre, a crop's point (x, y) shows the patch's point zoom·(x, y)·turn.
    turn = ops.reshape(ops.stack([sign * cos, sign * sin, -sin, cos], axis=1), (-1, 2, 2))
    zooms = ops.reshape(zoom, (-1, 1, 1))
    centre, patch_centre = (
        np.array(s[::-1], np.float32) / 2 - 0.5 for s in (size, tuple(patches.shape[1:3]))
    )
    offsets = pixel_grid(size)[..., ::-1].reshape(-1, 2) - centre
    shown = ops.matmul(offsets, zooms * turn) + patch_centre
    images = sample_bilinear(patches, ops.reshape(ops.flip(shown, -1), (-1, *size, 2)))

    points, present = ops.split(ops.reshape(poses, (poses.shape[0], -1, 3)), [2], axis=-1)
    points = ops.matmul(points - centre, ops.transpose(turn / zooms, (0, 2, 1))) + centre
    within = ops.all((points >= 0) & (points < np.array(size[::-1], np.float32)), -1, keepdims=True)
    poses = ops.reshape(ops.concatenate([points, ops.where(within, present, 0)], -1), poses.shape)
    return Cropped(images, choose(mirrors, with_sides_swapped(poses, skeleton), poses), zoom)


def with_sides_swapped(poses: Tensor, skeleton: Skeleton) -> Tensor:
    return ops.take(poses, np.array(skeleton.mirrored, np.int32), axis=poses.ndim - 2)


def mirrored(poses: Tensor, width: int, skeleton: Skeleton) -> Tensor:
    sign, shift = np.array([[-1, 1, 1], [width - 1, 0, 0]], np.float32)
    return with_sides_swapped(poses * sign + shift, skeleton)


def squared_offsets(poses: Tensor, size: Size, stride: int = 1) -> tuple[Tensor, Tensor, Tensor]:
    """Return each joint's offsets² to rows [B, h, 1, J] and columns [B, 1, w, J], and presence."""
    x, y, present = (ops.reshape(v, (-1, 1, 1, poses.shape[1])) for v in ops.unstack(poses, axis=2))
    rows, columns = (np.arange(0, side, stride, dtype=np.float32) for side in size)
    return ops.square(y - rows[:, None, None]), ops.square(x - columns[:, None]), present


def heat_maps(poses: Tensor, size: Size, deviation: float) -> Tensor:
    """Draw a Gaussian around each present joint, as [B, H, W, J] from −1 to 1 like images."""
    down, across, present = squared_offsets(poses, size)
    down, across = (ops.exp(ops.maximum(d / (-2 * deviation**2), -30)) for d in (down, across))
    return (2 * present * down) * across - 1  # the floor above keeps out slow denormal numbers
