"""This module finds the training images closest to a few others, in one pass over the set."""

import numpy as np

from ssl_trainers.datasets.image_set import ImageSet
from ssl_trainers.utils.console import with_progress

_VALUES_PER_BLOCK = 1 << 22


def nearest_images(
    queries: np.ndarray, images: ImageSet, count: int, mirrored: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """Return the nearest positions and distances [Q, count] for `queries` [Q, H, W, C] in [0, 1].

    A distance is the root mean square over the pixels. With `mirrored`, a mirror image counts too.
    """
    views = [queries, queries[:, :, ::-1]] if mirrored else [queries]
    flat = np.stack(views).reshape(len(views), len(queries), -1).astype(np.float64)
    positions: np.ndarray = np.empty((len(queries), 0), np.int64)
    distances: np.ndarray = np.empty((len(queries), 0))
    size = max(1, _VALUES_PER_BLOCK // flat.shape[-1])
    starts = range(0, len(images), size)
    for start in with_progress(starts, "Searching the training images", len(starts)):
        rows = np.arange(start, min(start + size, len(images)))
        block = images.take(rows).reshape(len(rows), -1).astype(np.float64) / images.white
        squares = np.sum(flat**2, axis=2)[..., None] - 2 * flat @ block.T + np.sum(block**2, axis=1)
        found = np.sqrt(np.maximum(squares.min(axis=0), 0) / flat.shape[-1])
        distances = np.concatenate([distances, found], axis=1)
        positions = np.concatenate([positions, np.broadcast_to(rows, found.shape)], axis=1)
        best = np.argsort(distances, axis=1, kind="stable")[:, :count]
        positions = np.take_along_axis(positions, best, axis=1)
        distances = np.take_along_axis(distances, best, axis=1)
    return positions, distances
