"""Pretext tasks ask a network to recognise these transformations."""

import numpy as np

from ssl_trainers.preprocess.random import Random, choose
from ssl_trainers.preprocess.resample import pixel_grid, sample_bilinear
from ssl_trainers.utils.deferred import Tensor, ops

_WARP_POINTS = 16
_WARP_SHIFT = 1 / 16  # of the side
_ERASE_NOISE = 0.1
# Far below any visible effect; without it two coinciding points make the spline unsolvable.
_SPLINE_RIDGE = 1e-6


def quarter_turn(images: Tensor, turns: int) -> Tensor:
    """Turn anticlockwise."""
    if turns % 2:
        images = ops.transpose(images, (0, 2, 1, 3))
    flipped_axes = [None, 1, (1, 2), 2][turns % 4]
    return images if flipped_axes is None else ops.flip(images, flipped_axes)


def turn_each(images: Tensor, turns: Tensor) -> Tensor:
    """Give every square image its own number of quarter turns [B]."""
    images = choose(turns >= 2, quarter_turn(images, 2), images)
    return choose(ops.equal(ops.mod(turns, 2), 1), quarter_turn(images, 1), images)


def tilt_and_crop(images: Tensor, angles: Tensor, corners: Tensor, side: int) -> Tensor:
    """Rotate about the centre by `angles` [B] (radians, zero fill), then crop at `corners`."""
    centre = (np.array(images.shape[1:3], np.float32) - 1) / 2
    offsets = ops.cast(corners, "float32")[:, None, None] + (pixel_grid((side, side)) - centre)
    down, right = ops.unstack(offsets, axis=-1)
    cos, sin = ops.cos(angles)[:, None, None], ops.sin(angles)[:, None, None]
    positions = ops.stack([cos * down + sin * right, cos * right - sin * down], axis=-1)
    return sample_bilinear(images, positions + centre, zero_fill=True)


def random_warp(images: Tensor, random: Random) -> Tensor:
    sides = np.array(images.shape[1:3], np.float32)
    points = random.uniform((_WARP_POINTS, 2)) * (sides - 1)
    shifts = random.uniform((_WARP_POINTS, 2), -_WARP_SHIFT, _WARP_SHIFT) * sides
    return thin_plate_warp(images, points, shifts)


def thin_plate_warp(images: Tensor, points: Tensor, shifts: Tensor) -> Tensor:
    """Move `points` [B, n, 2] by `shifts`: output(q) = x(q − f(q)), where f(p + d) = d."""
    count, height, width, _ = images.shape
    scale = np.float32(max(height, width))  # the spline is the same at any scale, float32 is not
    knots = (points + shifts) / scale - 0.5
    terms = knots.shape[1] + 3

    at_knots = _spline_basis(knots, knots)  # [B, n, n + 3]
    affine = ops.transpose(at_knots[:, :, -3:], (0, 2, 1))
    system = ops.concatenate([at_knots, ops.pad(affine, ((0, 0), (0, 0), (0, 3)))], axis=1)
    system += _SPLINE_RIDGE * np.eye(terms, dtype=np.float32)
    weights = ops.solve(system, ops.pad(shifts, ((0, 0), (0, 3), (0, 0))))

    grid = pixel_grid((height, width))
    queries = ops.broadcast_to(grid.reshape(1, -1, 2) / scale - 0.5, (count, height * width, 2))
    flow = ops.matmul(_spline_basis(queries, knots), weights)
    return sample_bilinear(images, grid - ops.reshape(flow, (count, height, width, 2)))


def border_mask(side: int, border: int) -> np.ndarray:
    """Return [side, side, 1], with one on the outer `border` pixels and zero inside."""
    inner = side - 2 * border
    return np.pad(np.zeros((inner, inner), np.float32), border, constant_values=1)[..., None]


def erase_centre(patches: Tensor, random: Random, border: int) -> Tensor:
    """Replace all but the border by noise."""
    mask = border_mask(patches.shape[1], border)
    return patches * mask + random.normal(tuple(patches.shape[1:]), _ERASE_NOISE) * (1 - mask)


def _spline_basis(queries: Tensor, knots: Tensor) -> Tensor:
    """Return [B, queries, n + 3]: r² log r to each knot, then the query's row, its column and 1."""
    squared = sum(
        ops.square(queries[:, :, None, axis] - knots[:, None, :, axis]) for axis in range(2)
    )
    radial = 0.5 * squared * ops.log(ops.maximum(squared, 1e-20))
    return ops.concatenate([radial, queries, ops.ones_like(queries[:, :, :1])], axis=2)
