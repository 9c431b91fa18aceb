"""This module crops people with their poses [..., J, 3]: x, y, and 1 or 0 for a joint present."""

import math
from typing import NamedTuple

import numpy as np

from ssl_trainers.datasets.poses.people import BEYOND_JOINTS, CONTEXT, WIDEST_ZOOM
from ssl_trainers.datasets.poses.skeletons import Skeleton
from ssl_trainers.preprocess.random import Random, choose
from ssl_trainers.preprocess.resample import Size, pixel_grid, sample_bilinear
from ssl_trainers.utils.deferred import Tensor, ops

_ZOOM_DEVIATION, _TURNED_SHARE, _TURN_DEVIATION = 0.3, 0.6, math.radians(40)
_LEAST_ZOOM = 0.15  # for a pose whose joints all but coincide


class Cropped(NamedTuple):
    images: Tensor
    poses: Tensor  # [B, P, J, 3]
    zoom: Tensor  # [B]: how much more of the picture each side shows


def random_crop(
    patches: Tensor,
    poses: Tensor,
    random: Random,
    size: Size,
    skeleton: Skeleton,
    around: Tensor | None = None,
) -> Cropped:
    """Zoom, turn and mirror at random. `poses` are in the pixels of the central crop.

    With a pose `around` [B, J, 3], the crop frames its turned joints, much as `refine` does.
    """
    zoom = ops.clip(1 + _ZOOM_DEVIATION * random.normal(), 2 - WIDEST_ZOOM, WIDEST_ZOOM)
    is_turned = random.coin(_TURNED_SHARE)
    angle = ops.where(is_turned, _TURN_DEVIATION * ops.clip(random.normal(), -2, 2), 0)
    mirrors = random.coin()
    cos, sin, sign = ops.cos(angle), ops.sin(angle), ops.where(mirrors, -1.0, 1.0)
    # From the centre, a crop's point (x, y) shows the patch's point zoom·(x, y)·turn.
    turn = ops.reshape(ops.stack([sign * cos, sign * sin, -sin, cos], axis=1), (-1, 2, 2))
    centre, patch_centre = (
        np.array(s[::-1], np.float32) / 2 - 0.5 for s in (size, tuple(patches.shape[1:3]))
    )
    target = centre
    if around is not None:
        target, fitting = _framing(around, turn, centre, size)
        zoom = fitting * ops.sqrt(zoom)
    zooms = ops.reshape(zoom, (-1, 1, 1))
    offsets = pixel_grid(size)[..., ::-1].reshape(-1, 2) - centre
    shown = ops.matmul(offsets, zooms * turn) + (patch_centre + (target - centre))
    images = sample_bilinear(patches, ops.reshape(ops.flip(shown, -1), (-1, *size, 2)))

    points, present = ops.split(ops.reshape(poses, (poses.shape[0], -1, 3)), [2], axis=-1)
    points = ops.matmul(points - target, ops.transpose(turn / zooms, (0, 2, 1))) + centre
    within = ops.all((points >= 0) & (points < np.array(size[::-1], np.float32)), -1, keepdims=True)
    poses = ops.reshape(ops.concatenate([points, ops.where(within, present, 0)], -1), poses.shape)
    return Cropped(images, choose(mirrors, with_sides_swapped(poses, skeleton), poses), zoom)


def _framing(pose: Tensor, turn: Tensor, centre: np.ndarray, size: Size) -> tuple[Tensor, Tensor]:
    """Return the middle [B, 1, 2] and the zoom [B] of a turned crop around the present joints."""
    points, present = ops.split(pose, [2], axis=2)
    turned = ops.matmul(points - centre, ops.transpose(turn, (0, 2, 1)))
    low = ops.min(ops.where(present > 0, turned, 1e6), axis=1, keepdims=True)
    high = ops.max(ops.where(present > 0, turned, -1e6), axis=1, keepdims=True)
    filled = ops.max((high - low) / np.array(size[::-1], np.float32), axis=(1, 2))
    zoom = ops.maximum(CONTEXT * BEYOND_JOINTS * filled, _LEAST_ZOOM)
    return centre + ops.matmul((low + high) / 2, turn), zoom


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
