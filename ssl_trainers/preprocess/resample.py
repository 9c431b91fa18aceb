"""These functions crop and resample differentiably, by operations that compile on any device.

Positions are (row, column), and pixel centres lie on whole numbers.
"""

import math

import numpy as np
from PIL import Image

from ssl_trainers.utils.deferred import Tensor, ops
from ssl_trainers.utils.errors import UserError

Size = tuple[int, int]
PILLOW_CUBIC, PYTORCH_CUBIC = -0.5, -0.75


def crop_sides(images: Tensor, size: int | Size) -> Size:
    """Return `size` as a height and a width, and refuse a crop that the images cannot hold."""
    height, width = np.broadcast_to(size, 2).tolist()
    if not (0 < height <= images.shape[1] and 0 < width <= images.shape[2]):
        raise UserError(
            f"A crop of {height} by {width} does not fit into images of {images.shape[1]} by "
            f"{images.shape[2]}. Change its size, or --image-size."
        )
    return height, width


def crop_and_resize(
    images: Tensor, corners: Tensor, extents: Tensor, size: Size, cubic: Tensor | None = None
) -> Tensor:
    """Resize each image's box, given by `corners` and `extents` [B, 2], to `size`.

    Bilinear, or bicubic for the examples marked in `cubic`.
    """
    matrices = []
    for axis, length in enumerate(size):
        positions = _box_positions(corners, extents, axis, length)
        matrices.append(interpolation(positions, images.shape[axis + 1], cubic))
    return separable(images, *matrices)


def crop_nearest(maps: Tensor, corners: Tensor, extents: Tensor, size: Size) -> Tensor:
    """Do what `crop_and_resize` does by nearest neighbour, so that no new value arises."""
    matrices = []
    for axis, old in enumerate(maps.shape[1:3]):
        positions = _box_positions(corners, extents, axis, size[axis])
        matrices.append(ops.one_hot(ops.cast(ops.clip(positions + 0.5, 0, old - 1), "int32"), old))
    return separable(maps, *matrices)


def _box_positions(corners: Tensor, extents: Tensor, axis: int, length: int) -> Tensor:
    centres = (np.arange(length, dtype=np.float32) + 0.5) / length
    return _column(corners, axis) + _column(extents, axis) * centres - 0.5


def smooth_resize(images: Tensor, size: Size) -> Tensor:
    return separable(images, *map(resize_matrix, images.shape[1:3], size))


def resize_matrix(old: int, new: int) -> np.ndarray:
    """Return [new, old], which resizes bilinearly as Pillow does: it smooths when it shrinks."""
    distance = np.abs((np.arange(new)[:, None] + 0.5) * (old / new) - (np.arange(old) + 0.5))
    weights = np.maximum(0, 1 - distance / max(1, old / new))
    return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)


def bicubic_matrix(old: int, new: int) -> np.ndarray:
    """Return [new, old], which is Pillow's bicubic resize along one axis."""
    identity = Image.fromarray(np.eye(old, dtype=np.float32))
    return np.array(identity.resize((old, new), Image.Resampling.BICUBIC))


def fitted(images: Tensor, size: Size, stretch: bool, is_cubic: bool) -> Tensor:
    """Scale images of a size that need not be known yet, as decoding does with Pillow.

    Unless they are to `stretch`, the longer side is cropped about its centre.
    """
    sides = ops.shape(images)[1:3]
    scales = [ops.cast(old, "float32") / new for old, new in zip(sides, size, strict=True)]
    scales = scales if stretch else [ops.minimum(*scales)] * 2
    for old, new, scale in zip(sides, size, scales, strict=True):
        weights = resizing(old, new, scale, PILLOW_CUBIC if is_cubic else None)
        count, along, across, channels = ops.shape(images)
        mixed = ops.matmul(weights, ops.reshape(images, (count, along, across * channels)))
        images = ops.transpose(ops.reshape(mixed, (count, new, across, channels)), (0, 2, 1, 3))
    return images


def resizing(
    old: Tensor, new: Tensor, scale: Tensor, cubic: float | None, antialias: bool = True
) -> Tensor:
    """Return [new, old] for lengths that may be tensors. An output spans `scale` inputs.

    `cubic` is the coefficient of Keys' kernel, and None is linear. With `antialias`, this is
    Pillow's resize. Without, it is PyTorch's, which repeats the edges and needs a known `old`.
    """
    margin = 0 if antialias else 2
    taps, outputs = (ops.cast(ops.arange(n), "float32") for n in (old + 2 * margin, new))
    old_middle, new_middle = ((ops.cast(n, "float32") - 1) / 2 for n in (old, new))
    centres = margin + old_middle + scale * (outputs - new_middle)
    t = ops.abs(ops.expand_dims(centres, 1) - taps) / (ops.maximum(scale, 1.0) if antialias else 1)
    weights = ops.relu(1 - t)
    if cubic is not None:
        outer = cubic * (t - 1) * ops.square(ops.relu(2 - t))
        weights = ops.where(t <= 1, ((cubic + 2) * t - cubic - 3) * t * t + 1, outer)
    weights /= ops.sum(weights, axis=1, keepdims=True)
    if antialias:
        return weights
    return ops.matmul(weights, np.pad(np.eye(old, dtype=np.float32), ((2, 2), (0, 0)), "edge"))


def crop(images: Tensor, corners: Tensor, size: Size) -> Tensor:
    """Cut `size` out of each image at its whole-numbered corner [B, 2]."""
    return separable(images, *_selections(corners, size, images.shape[1:3]))


def paste(images: Tensor, patches: Tensor, corners: Tensor) -> Tensor:
    """Lay each patch over its image, as the inverse of `crop`."""
    rows, columns = (
        ops.transpose(selection, (0, 2, 1))
        for selection in _selections(corners, patches.shape[1:3], images.shape[1:3])
    )
    covered = ops.sum(rows, axis=2)[:, :, None, None] * ops.sum(columns, axis=2)[:, None, :, None]
    return images * (1 - covered) + separable(patches, rows, columns)


def pixel_grid(size: Size) -> np.ndarray:
    """Return the position of every pixel, as [H, W, 2]."""
    return np.moveaxis(np.indices(size, dtype=np.float32), 0, -1)


def sample_bilinear(images: Tensor, positions: Tensor, *, zero_fill: bool = False) -> Tensor:
    """Read `positions` [B, h, w, 2]. Beyond the border, the edge repeats or zeros do."""
    if zero_fill:
        images, positions = ops.pad(images, ((0, 0), (1, 1), (1, 1), (0, 0))), positions + 1
    count, height, width, channels = images.shape
    last = np.array([height - 1, width - 1], np.float32)
    positions = ops.minimum(ops.maximum(positions, 0.0), last)
    before = ops.minimum(ops.floor(positions), last - 1)
    down, right = ops.split(positions - before, 2, axis=-1)
    before = ops.cast(before, "int32")
    starts = np.arange(count, dtype=np.int32)[:, None, None] * (height * width)
    top_left = starts + before[..., 0] * width + before[..., 1]
    neighbours = np.array([0, 1, width, width + 1], np.int32)[:, None, None, None]
    a, b, c, d = ops.unstack(
        ops.take(ops.reshape(images, (-1, channels)), top_left + neighbours, axis=0)
    )
    top, bottom = a + right * (b - a), c + right * (d - c)
    return top + down * (bottom - top)


def interpolation(positions: Tensor, length: int, cubic: Tensor | None = None) -> Tensor:
    """Return weights [B, outputs, length] that read `positions` [B, outputs] along one axis."""
    distance = ops.abs(positions[:, :, None] - np.arange(length, dtype=np.float32))
    weights = ops.relu(1 - distance)
    if cubic is not None:  # Keys' kernel, a = -1/2
        outer = 0.5 * (1 - distance) * ops.square(ops.relu(2 - distance))
        inner = ops.square(weights) * (2 * distance - 1)
        weights += ops.reshape(ops.cast(cubic, "float32"), (-1, 1, 1)) * (outer + inner - weights)
    return weights * (1 / ops.sum(weights, axis=2, keepdims=True))


def _selections(corners: Tensor, size: Size, lengths: Size) -> list[Tensor]:
    return [
        ops.one_hot(_column(corners, axis) + np.arange(size[axis], dtype=np.int32), lengths[axis])
        for axis in range(2)
    ]


def _column(pairs: Tensor, axis: int) -> Tensor:
    """Return [B, 1]. In `stack(...)[:, axis, None]`, TensorFlow's optimizer drops the new axis."""
    return ops.split(pairs, 2, axis=1)[axis]


def separable(images: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """Apply `rows` [B, h, H] and `columns` [B, w, W], as two batched matrix products."""
    for matrix in (rows, columns):
        _, along, across, channels = images.shape
        mixed = ops.matmul(matrix, ops.reshape(images, (-1, along, across * channels)))
        shape = -1, matrix.shape[-2], across, channels
        images = ops.transpose(ops.reshape(mixed, shape), (0, 2, 1, 3))
    return images


def grid_means(maps: Tensor, grid: Size) -> Tensor:
    """Return the means over equal areas, as [B, rows · columns · C], for maps of any size."""
    matrices = []
    for length, cells in zip(maps.shape[1:3], grid, strict=True):
        covered = np.clip(np.linspace(0, length, cells + 1)[:, None] - np.arange(length), 0, 1)
        matrices.append(np.diff(covered, axis=0).astype(np.float32) * (cells / length))
    if tuple(maps.shape[1:3]) != grid:
        maps = separable(ops.cast(maps, "float32"), *matrices)
    return ops.reshape(maps, (-1, math.prod(maps.shape[1:])))
